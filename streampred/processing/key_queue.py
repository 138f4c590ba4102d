"""The queue of batches of one stream key, and how a processor consumes it.

A key's forecasts depend only on its own batches, in order. Its processor can therefore be evicted,
or moved to another process, between any two outputs.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from typing import Any, NamedTuple

import numpy as np

from streampred.data import SourceBatch, encode_user_and_item
from streampred.event_time import MAX_SILENCE_US, MAX_TIME_US, MIN_TIME_US, EventTimeLimits
from streampred.processing.stream_processor import StreamProcessor
from streampred.protocols import Output


class KeyedRuntimeConfig(NamedTuple):
    """The settings that may change on a resume and that affect how batches are processed."""

    source_id: str
    limits: EventTimeLimits
    idle_us: int
    is_bounded: bool
    retain_us: int | None
    retire_us: int | None
    max_keys: int
    zones: dict[str, tzinfo] | None


@dataclass
class KeyMetadata:
    """What is known about a stream key while its processor is evicted."""

    stream_key: str
    zone_name: str
    frame_id: int = 0  # of its processor's state in a key state store; 0 if it has none
    queue: list[SourceBatch] = field(default_factory=list)
    is_processing: bool = False  # whether the processor may have outputs left to emit
    partitions: set[int] = field(default_factory=set)
    latest_us: int = MIN_TIME_US
    due_us: int = MAX_TIME_US  # the watermark at which the processor next has work
    idle_us: int = 0  # wall-clock time since its clock last advanced
    was_active: bool = False  # since idle time was last added
    has_undecided_links: bool = False  # that a silence of the source may yet decide

    @property
    def has_work(self) -> bool:
        return self.is_processing or bool(self.queue)

    def __copy__(self) -> KeyMetadata:
        return replace(self, queue=list(self.queue), partitions=set(self.partitions))

    def convert_idle_time(
        self, batch: SourceBatch, runtime: KeyedRuntimeConfig
    ) -> SourceBatch | None:
        """Return `batch` with its idle time as event time, or None if it would have no effect."""
        committed_us, provisional_us = batch.source_watermark_us, batch.provisional_us
        if batch.idle_us:
            self.idle_us = 0 if self.was_active else self.idle_us + batch.idle_us
            self.was_active = False
            if self.idle_us >= runtime.idle_us and self.latest_us > MIN_TIME_US:
                provisional_us = self.latest_us + self.idle_us
        links, lateness_us = batch.links.get(0), runtime.limits.lateness_us
        reached_us = provisional_us if committed_us is None else committed_us
        if reached_us is not None and runtime.retire_us:
            latest_us = max(self.latest_us, int(links.t_us.max())) if links else self.latest_us
            if reached_us >= (retirement_us := latest_us + runtime.retire_us + lateness_us):
                reached_us, committed_us, provisional_us = retirement_us, retirement_us, None
        is_due = reached_us is not None and reached_us - lateness_us >= self.due_us
        if not (links or batch.gaps or is_due or (batch.drained_us and self.has_undecided_links)):
            return None
        return replace(
            batch, idle_us=0, source_watermark_us=committed_us, provisional_us=provisional_us
        )

    def process_next_batch(
        self, processor: StreamProcessor, runtime: KeyedRuntimeConfig
    ) -> Iterator[Output]:
        processor.select_source(runtime.source_id, runtime.limits)
        clock = processor.clock
        if not self.is_processing:
            if runtime.retire_us and runtime.is_bounded:
                self._split_at_retirement(runtime.retire_us)
            if (batch := self.convert_idle_time(self.queue.pop(0), runtime)) is None:
                return
            # Links that repeat one time must not keep windows open.
            if (links := batch.links.get(0)) and clock.shows_progress(0, links, batch.wall_us):
                self.idle_us, self.was_active = 0, True
            processor.add_batch(batch)
            is_recent = batch.drained_us - clock.wall_us < MAX_SILENCE_US
            self.has_undecided_links = is_recent and clock.has_undecided_links
            self.is_processing, self.latest_us = True, clock.latest_us
            if self.should_retire(processor, runtime.retire_us):
                clock.reject_links_from(clock.watermark_us + 1)
        yield from processor.emit_outputs()
        self.is_processing, self.latest_us = False, clock.latest_us
        self.due_us = self._find_due_time(processor, runtime.retire_us)

    def should_retire(self, processor: StreamProcessor, retire_us: int | None) -> bool:
        inactive_us = processor.watermark.time_us - self.latest_us
        return bool(retire_us and inactive_us >= retire_us)

    def erase_queued_links(self, node: Any) -> bool:
        """Remove the node's links from the queue, and return whether there were any."""
        node_keys, was_present = encode_user_and_item(node), False
        for index, batch in enumerate(self.queue):
            if (links := batch.links.get(0)) and not (
                mask := links.mask_out_nodes(node_keys)
            ).all():
                remaining = {0: links[mask].compact_labels()} if mask.any() else {}
                self.queue[index], was_present = replace(batch, links=remaining), True
        return was_present

    def _find_due_time(self, processor: StreamProcessor, retire_us: int | None) -> int:
        if self.latest_us == MIN_TIME_US:
            return MAX_TIME_US
        # A boundary that was passed without a forecast is in a gap, which only a link ends.
        due_us = processor.timeline.due_us
        due_us = due_us if due_us > processor.watermark.provisional_us else MAX_TIME_US
        retirement_us = self.latest_us + retire_us if retire_us else MAX_TIME_US
        due_us = min(due_us, processor.timeline.next_link_alert_us)
        return min(due_us, processor.scheduler.stream_state.next_expiry_us, retirement_us)

    def _split_at_retirement(self, retire_us: int) -> None:
        """Split the next batch at a gap of `retire_us`, so that batch sizes do not matter."""
        batch = self.queue[0]
        if links := batch.links.get(0):
            previous_us = links.t_us[0] if self.latest_us == MIN_TIME_US else self.latest_us
            for row in np.flatnonzero(np.diff(links.t_us, prepend=previous_us) >= retire_us)[:1]:
                head = SourceBatch(
                    {0: links[:row]} if row else {}, source_watermark_us=int(links.t_us[row])
                )
                self.queue[:1] = head, replace(batch, links={0: links[row:]})
