"""Conversions from each checkpoint format to the next, applied before any object is built.

Format 2 renames record tags, fields and dictionary keys. Records are recognised by their tag,
wherever they are. Dictionaries are recognised by their path or by their complete set of keys, so
that the keys of a user's own model are not changed.

Format 3 adds the state that undoes wrong jumps and runs ahead of idle partitions. New record fields
need no conversion, because they have defaults.

Format 4 adds link counts, filtered rows, the rule for self-loops and the ranker.

Format 5 adds horizons, calendars and the adaptive model's groups, and stores a shared array once.
Components accept the absence of their new keys.

Format 6 adds the containers of a user's model and the nodes that it has seen, which may be absent.

Format 7 adds two flags with defaults: whether ids were normalized, and whether times have an epoch.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from streampred.errors import InputError
from streampred.event_time import MAX_TIME_US, MIN_TIME_US

FORMAT_VERSION = 7


class Document(NamedTuple):
    """The contents of one frame: JSON, and the arrays that it refers to by index."""

    value: Any
    arrays: list[NDArray[Any]]


# Each function converts from the format version that is its key to the next version.
MIGRATIONS: frozendict[int, Callable[[Document], Document]] = frozendict(
    {
        1: lambda document: document._replace(value=_rename_format_1(document.value)),
        2: lambda document: document._replace(value=_convert_format_2(document.value)),
        3: lambda document: document._replace(value=_convert_format_3(document.value)),
        4: lambda document: document._replace(value=_convert_format_4(document.value)),
        5: lambda document: document,
        6: lambda document: document,
    }
)


def migrate_document(document: Document, format_version: int) -> Document:
    """Convert a document from `format_version` to `FORMAT_VERSION`."""
    if format_version > FORMAT_VERSION:
        raise InputError(
            f"this state was written by a newer streampred, in format {format_version}: upgrade to"
            " open it"
        )
    for version in range(format_version, FORMAT_VERSION):
        document = MIGRATIONS[version](document)
    return document


# Each rename is written `old:new`. The first one renames the tag, and the rest the fields.
_RECORD_RENAMES = (
    "Candidates:Candidates length:snapshot_count sums:pair_sums lives:ttls nodes:node_sums"
    " over_budget:is_truncated",
    "Card:KeyMetadata key:stream_key zone:zone_name frame:frame_id draining:is_processing"
    " silent_us:idle_us heard:was_active",
    "Cold:InactivePairs heat:activity_scores cell:window_index",
    "Delivery:SourceBatch awaited:active_partitions quiet_us:idle_us"
    " reached_us:source_watermark_us",
    "Index:MetricIndex",
    "Keys:StreamKeys",
    "Limits:CandidateLimits proposed:max_proposed listed:max_listed remembered:max_stored",
    "Links:Links places:positions",
    "Manifest:KeyedState cards:keys rules:runtime figures:counters self_loops:self_loop_count"
    " rejected:rejected_count spread:keys_span_partitions",
    "Memo:TotalMemo guesses:estimates mixes:member_totals",
    "Network:Network hidden:hidden_sizes",
    "Outlook:SnapshotState",
    "Partition:PartitionClock refuted:refuting_link_count",
    "Progress:OutputPosition identity:run_id rejects:rejected_count sinks:sink_positions",
    "Reject:RejectedRecord",
    "Rules:KeyedRuntimeConfig source:source_id tolerance:limits recorded:is_bounded",
    "Settings:Settings defining:stream operating:runtime",
    "Tolerance:EventTimeLimits ahead_us:max_ahead_us behind_us:max_behind_us"
    " holding_us:hold_timeout_us duplicates:allows_duplicates",
    "Tracks:CommunityTracks cores:is_core absences:absence_counts issued:next_id",
    "Volume:Volume decayed:decayed_sums marks:bounds",
    "Waiting:BufferedLinks batch:batch_number turns_us:release_times_us",
)

# All keys of the states that can be at any path: a user's subclass may wrap its model's state.
_KEYS_BY_CLASS = frozendict(
    Adaptive="hits size unlisted_sums shortlist totals learner",
    Community="kept tracks judge between",
    Learner="network seen steps steps_owed replay owners trained optimizer rng",
    LineDecoder="line skipping json layout settled newline",
    PairClassifier="hits size learner own",
    TotalForecaster="volume shift_us left_out mix_errors errors learner",
)

# Key renames by a dictionary's format 1 path, from the frame's root or from one of those classes.
_KEY_RENAMES = frozendict(
    {
        "": "loop:scheduler intake:input progress:output_position",
        "/loop": "index:boundary_index self_loops:self_loop_count periods:sliding_windows",
        "/loop/clock": "links:link_count late_links:late_link_count",
        "/intake": "source:source_id rejected:rejected_count gaps:gap_partitions unfed:unprocessed"
        " deduper:deduplicator",
        "/intake/deduper": "seen:rows sweep_at:eviction_threshold",
        "/intake/watermark": "tolerance:limits drifted_us:idle_clock_us anchor_us:reference_us"
        " started:is_first_link_checked first_places:first_positions awaited:active_partitions",
        "/intake/watermark/buffer": "batches:batch_count",
        "Adaptive": "hits:true_positives size:link_count shortlist:candidates",
        "Adaptive/shortlist": "cold:inactive_pairs",
        "Community": "kept:committed judge:pair_classifier",
        "Community/between": "asked:pending answered:labelled judge:pair_classifier",
        "PairClassifier": "hits:true_positives size:link_count own:custom_classifier",
        "PairClassifier/own": "owners:node_pairs used:fitted_count",
        "Learner": "seen:example_count steps:step_count steps_owed:step_credit owners:node_pairs"
        " trained:trained_weights",
        "LineDecoder": "settled:has_layout",
        "TotalForecaster": "left_out:tail_mass mix_errors:ensemble_errors",
    }
)


def _parse_renames(text: str) -> dict[str, str]:
    return dict(rename.split(":") for rename in text.split())


_RENAMES_BY_TAG = frozendict((text.split(":")[0], _parse_renames(text)) for text in _RECORD_RENAMES)


def _rename_format_1(value: Any, path: str = "") -> Any:
    """Return the format 2 JSON for the format 1 JSON `value`, which is at `path` in its frame."""
    if isinstance(value, list):
        return [_rename_format_1(item, f"{path}/*") for item in value]
    if not isinstance(value, dict):
        return value
    if "$record" not in value:
        classes = (name for name, keys in _KEYS_BY_CLASS.items() if value.keys() >= {*keys.split()})
        path = next(classes, path)
        return _rename_keys(value, _parse_renames(_KEY_RENAMES.get(path, "")), path)
    tag, fields = value["$record"]
    renames = _RENAMES_BY_TAG.get(tag, {})
    fields = _rename_keys(fields, renames, f"{path}/{tag}")
    if tag == "Progress":
        fields["starts_us"] = _merge_starts(fields.pop("published_us"), fields.pop("by_key", {}))
    return {"$record": [renames.get(tag, tag), fields]}


def _rename_keys(value: dict[str, Any], renames: dict[str, str], path: str) -> dict[str, Any]:
    return {
        renames.get(key, key): _rename_format_1(item, f"{path}/{key}")
        for key, item in value.items()
    }


def _merge_starts(unkeyed_us: int, by_key: dict[str, Any]) -> dict[str, Any]:
    """Format 1 stored the latest published window separately for an unkeyed stream."""
    unkeyed = [[None, unkeyed_us]] if unkeyed_us > MIN_TIME_US else []
    return {"$dict": [*unkeyed, *by_key.get("$dict", map(list, by_key.items()))]}


# The format 2 fields that were renamed, or removed if the new name is empty, by record tag.
_FORMAT_3_FIELDS = frozendict(
    EventTimeLimits={"hold_timeout_us": "retain_us"},
    PartitionClock={"held": "undecided", "refuting_link_count": ""},
)


def _convert_format_2(value: Any) -> Any:
    """Return the format 3 JSON for the format 2 JSON `value`, which is a whole frame."""
    value = _rename_format_2_fields(value)
    if not (isinstance(value, dict) and "input" in value):
        return value
    watermark = value["watermark"] = value["input"].pop("watermark")
    if unprocessed := value["input"].pop("unprocessed"):
        watermark["buffer"]["parts"].append(unprocessed)
    has_start = not watermark["partitions"] and watermark["latest_us"] > MIN_TIME_US
    watermark |= dict.fromkeys(("wall_us", "link_count", "skewed_link_count"), 0) | {
        "provisional_us": watermark["time_us"],
        "start_us": watermark["latest_us"] if has_start else None,
        "jumps": [],
    }
    gap_partitions = value["input"].pop("gap_partitions")["$set"]
    gaps = [
        [partition, [watermark["time_us"]] * 2 + [MAX_TIME_US]]
        for partition in gap_partitions
        if watermark["time_us"] > MIN_TIME_US
    ]
    value["timeline"] = (
        dict.fromkeys(("fork", "savepoint", "unfinished"))
        | dict.fromkeys(("rollback_count", "sequence_offset_us", "discarded_link_count"), 0)
        | dict.fromkeys(("emitted_us", "scored_us"), MIN_TIME_US)
        | {"peak_us": watermark["time_us"], "gaps": {"times_us": {"$dict": gaps}}}
    )
    return value


def _rename_format_2_fields(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_rename_format_2_fields, value))
    if not isinstance(value, dict):
        return value
    value = {key: _rename_format_2_fields(item) for key, item in value.items()}
    if "$record" not in value:
        return value
    tag, fields = value["$record"]
    renames = _FORMAT_3_FIELDS.get(tag, {})
    fields = {renames.get(name, name): item for name, item in fields.items()}
    if tag == "EventTimeLimits":  # the journal is replayed as it was processed
        fields["tolerance_us"] = fields["max_ahead_us"]
    return {"$record": [tag, {name: item for name, item in fields.items() if name}]}


def _convert_format_3(value: Any) -> Any:
    if isinstance(value, dict) and "settings" in value:
        _, settings = value["settings"]["$record"]
        settings["stream"] |= {"self_loops": "drop", "rank": False}
    return value


def _convert_format_4(value: Any) -> Any:
    if isinstance(value, dict) and "settings" in value:
        _, settings = value["settings"]["$record"]
        settings["stream"] |= {"horizon": None, "holidays": None}
        if settings["stream"]["model"] == "adaptive":
            settings["model"]["groups"] = None
    return value
