"""The stored tag and field names of every record type that a checkpoint may contain.

Decoding can build only the types listed here. Renaming a class or an attribute changes this table
alone; changing a stored name requires a new format and a migration.
"""

from typing import NamedTuple

from streampred.communities import Candidates, CommunityTracks, PairTable
from streampred.data import (
    Alert,
    Labels,
    Links,
    PairCounts,
    Pairs,
    Prediction,
    RejectedRecord,
    SourceBatch,
    StreamKeys,
    Total,
)
from streampred.data.state import SavedObject
from streampred.event_time import BufferedLinks, EventTimeLimits, Jump, PartitionClock
from streampred.features.candidates import CandidateLimits, InactivePairs
from streampred.features.quantization import FeatureRows
from streampred.features.volume import Volume
from streampred.models.community.model import SnapshotState
from streampred.models.linear.allocation import MetricIndex
from streampred.models.neural.network import Network
from streampred.models.neural.trainer import Examples
from streampred.models.total import TotalMemo
from streampred.processing import KeyedRuntimeConfig, KeyedState, KeyMetadata, Settings
from streampred.protocols import AlertLedger, OutputPosition, PublishedIncident, StreamIncidents
from streampred.times import TimeStyle


class RecordSchema(NamedTuple):
    tag: str
    record_type: type
    stored_fields: frozendict[str, str]  # stored name: attribute


def _define_record(tag: str, record_type: type, fields: str, /, **attributes: str) -> RecordSchema:
    """`fields` lists the stored names; `attributes` maps those whose attribute name differs."""
    stored_fields = frozendict((name, attributes.get(name, name)) for name in fields.split())
    return RecordSchema(tag, record_type, stored_fields)


RECORD_SCHEMAS = (
    _define_record(
        "Alert", Alert, "id time_us kind status u v observed expected reason key node_keys style"
    ),
    _define_record("AlertLedger", AlertLedger, "streams pending incident_count"),
    _define_record("BufferedLinks", BufferedLinks, "partition batch_number links release_times_us"),
    _define_record("CandidateLimits", CandidateLimits, "max_proposed max_listed max_stored"),
    _define_record(
        "Candidates", Candidates, "snapshot_count pair_sums ttls node_sums series is_truncated"
    ),
    _define_record("CommunityTracks", CommunityTracks, "ids nodes is_core absence_counts next_id"),
    _define_record(
        "EventTimeLimits",
        EventTimeLimits,
        "lateness_us max_ahead_us max_behind_us retain_us allows_duplicates tolerance_us step_us",
    ),
    _define_record("Examples", Examples, "features counts weights"),
    _define_record("FeatureRows", FeatureRows, "period shared stream"),
    _define_record("InactivePairs", InactivePairs, "u v activity_scores window_index"),
    _define_record("Incident", PublishedIncident, "alert rollback_count"),
    _define_record("Jump", Jump, "start_us end_us link_count"),
    _define_record(
        "KeyMetadata",
        KeyMetadata,
        "stream_key zone_name frame_id queue is_processing partitions latest_us due_us idle_us"
        " was_active has_undecided_links",
    ),
    _define_record(
        "KeyedRuntimeConfig",
        KeyedRuntimeConfig,
        "source_id limits idle_us is_bounded retain_us retire_us max_keys zones",
    ),
    _define_record(
        "KeyedState",
        KeyedState,
        "runtime keys positions counters self_loop_count rejected_count filtered_count"
        " keys_span_partitions",
    ),
    _define_record("Labels", Labels, "keys text starts"),
    _define_record("Links", Links, "t_us u v labels style self_loops positions keys counts"),
    _define_record("MetricIndex", MetricIndex, "values classes class_count"),
    _define_record("Network", Network, "centre scale hidden_sizes weights output_count"),
    _define_record(
        "OutputPosition",
        OutputPosition,
        "run_id rejected_count sink_positions starts_us alert_ledger has_normalized_ids",
    ),
    _define_record("PairCounts", PairCounts, "pairs counts total"),
    _define_record("PairTable", PairTable, "pairs values"),
    _define_record("Pairs", Pairs, "nodes codes"),
    _define_record(
        "PartitionClock",
        PartitionClock,
        "clock_us undecided flags arrivals_us values is_abandoned",
    ),
    _define_record(
        "Prediction", Prediction, "pairs links probability expected total unlisted memo"
    ),
    _define_record("RejectedRecord", RejectedRecord, "partition position reason record"),
    _define_record("SavedObject", SavedObject, "kind arguments"),
    _define_record("Settings", Settings, "stream model runtime"),
    _define_record("SnapshotState", SnapshotState, "time_us candidates between"),
    _define_record(
        "SourceBatch",
        SourceBatch,
        "links rejects position active_partitions idle_us source_watermark_us gaps wall_us"
        " drained_us provisional_us filtered_count",
    ),
    _define_record(
        "StreamIncidents", StreamIncidents, "closed_us settled_us open_incidents resolved_times_us"
    ),
    _define_record("StreamKeys", StreamKeys, "codes names"),
    _define_record("TimeStyle", TimeStyle, "dated zoned zone has_epoch"),
    _define_record("Total", Total, "median low high mean chance"),
    _define_record("TotalMemo", TotalMemo, "features estimates member_totals total"),
    _define_record("Volume", Volume, "bins decayed_sums bounds bin_us window_us"),
)
