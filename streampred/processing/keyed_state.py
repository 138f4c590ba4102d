"""The checkpoint of a keyed run. The state of each key is a frame in a key state store."""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streampred.config import RuntimeConfig
from streampred.data import Score, SourceBatch, State
from streampred.data.position_log import merge_position
from streampred.errors import InputError
from streampred.event_time import MAX_TIME_US
from streampred.native import Float64s
from streampred.processing.key_queue import KeyedRuntimeConfig, KeyMetadata
from streampred.processing.processor_factory import ProcessorFactory
from streampred.processing.stream_processor import PYTHON_SOURCE_ID, StreamProcessor
from streampred.protocols import KeyStateStore, ProcessorStats, Source
from streampred.times import parse_duration_us

# A key's metadata, with its frame unless that is unchanged since the previous export.
type ExportedKey = tuple[KeyMetadata, bytes | None]


def get_counters(processor: StreamProcessor | None = None) -> Float64s:
    """Return the links, late links, windows, true positives, predicted and appeared links."""
    if processor is None:
        return np.zeros(6)
    clock, scores = processor.scheduler.clock, processor.scheduler.scores
    link_count = processor.timeline.link_count
    return np.array([link_count, clock.late_link_count, scores.windows, *scores.sums.sum(axis=0)])


def create_keyed_runtime(
    factory: ProcessorFactory, source: Source | None = None, runtime: RuntimeConfig | None = None
) -> KeyedRuntimeConfig:
    """Return the settings for batches from `source`, or for links that a caller passes in."""
    expiry = factory.retain_us, factory.retire_us, factory.config.runtime.max_keys, factory.zones
    if source is None or runtime is None:
        limits = factory.template.caller_limits  # which also validates the model
        return KeyedRuntimeConfig(PYTHON_SOURCE_ID, limits, MAX_TIME_US, False, *expiry)
    return KeyedRuntimeConfig(
        source.source_id or PYTHON_SOURCE_ID,
        factory.template.compute_limits(source, runtime),
        parse_duration_us(runtime.idle, "idle"),
        source.is_bounded,
        *expiry,
    )


@dataclass
class KeyedState:
    runtime: KeyedRuntimeConfig
    keys: list[KeyMetadata] = field(default_factory=list)  # as last saved
    positions: dict[str, State] = field(default_factory=dict)  # by source id
    counters: Float64s = field(default_factory=get_counters)  # summed over all keys
    self_loop_count: int = 0
    rejected_count: int = 0
    filtered_count: int = 0
    keys_span_partitions: bool = False  # whether any key has been seen in two partitions

    @classmethod
    def from_state(cls, state: State, factory: ProcessorFactory) -> Self:
        """Return the keyed part of `state`, after checking that its settings match `factory`."""
        if "keyed" not in state:
            raise InputError(
                "the state was saved without keys: resume it without --key or with Engine.load, or"
                " use a new state directory"
            )
        factory.template.settings.check_match(state["settings"])
        keyed_state: Self = state["keyed"]
        for key in keyed_state.keys:
            if key.zone_name != (zone_name := factory.get_zone_name(key.stream_key)):
                raise InputError(
                    f"the state was saved with other settings (the time zone of {key.stream_key!r}"
                    f" was {key.zone_name}, not {zone_name}): give the saved ones to resume it"
                )
        return keyed_state

    @property
    def frame_ids(self) -> set[int]:
        return {key.frame_id for key in self.keys}

    def export_state(self, factory: ProcessorFactory) -> State:
        return {
            "settings": factory.template.settings,
            "lateness_us": factory.lateness_us,
            "time_options": factory.format_time_options(),
            "keyed": self,
        }

    def set_runtime(self, runtime: KeyedRuntimeConfig, keys: Iterable[KeyMetadata]) -> bool:
        """Return whether `runtime` is new. If so, evicted `keys` are marked to be reevaluated."""
        has_changed, self.runtime = runtime != self.runtime, runtime
        for key in keys if has_changed else ():
            key.is_processing |= bool(key.frame_id)
        return has_changed

    def record_batch(self, batch: SourceBatch) -> None:
        if batch.position is not None:
            previous = self.positions.get(self.runtime.source_id)
            self.positions[self.runtime.source_id] = merge_position(previous, batch.position)
        self.self_loop_count += batch.self_loops
        self.filtered_count += batch.filtered_count

    def get_stats(
        self, counters: Float64s, self_loop_count: int, filtered_count: int
    ) -> ProcessorStats:
        link_count, late_count, window_count = map(round, counters[:3].tolist())
        f_score = Score(*counters[3:].tolist()).f_score
        return ProcessorStats(
            link_count,
            self_loop_count,
            late_count,
            self.rejected_count,
            window_count,
            f_score,
            filtered_count,
        )


def write_keys(
    exported: Iterable[ExportedKey], store: KeyStateStore, previous: Mapping[str, KeyMetadata]
) -> Iterator[KeyMetadata]:
    """Write each frame to `store`, and yield the metadata with the frame's id there.

    A key whose frame is unchanged keeps its id in `previous`.
    """
    for key, frame in exported:
        if frame:
            yield replace(key, frame_id=store.write_frame(frame))
        else:
            yield replace(key, frame_id=key.frame_id and previous[key.stream_key].frame_id)


def read_keys(keys: Iterable[KeyMetadata], store: KeyStateStore) -> Iterator[ExportedKey]:
    return ((copy(key), store.read_frame(key.frame_id) if key.frame_id else None) for key in keys)
