"""Detection of idle time by the wall clock, which lets event time advance without links."""

import time
from collections.abc import Callable, Collection
from typing import override

from streampred.data import SourceBatch
from streampred.event_time import MAX_SILENCE_US, Watermark
from streampred.protocols import Source
from streampred.times import SECOND_US

_GRACE_PERIOD_S = 10.0  # for a partition without any link yet, and for all after an idle period
_PARTITION_PROBE_S, _MAX_KEY_PROBE_S = 0.25, 0.5  # between queries to the source


class IdleDetector:
    """Reports the wall-clock time up to which the whole source has been read.

    Each stream key converts that to its own idle time. Neither a backlog nor an outage counts.
    """

    def __init__(self, source: Source, idle_us: int, clock: Callable[[], float]) -> None:
        self._source, self._timeout_s, self._clock = source, idle_us / SECOND_US, clock
        self._probed_at = clock()
        self._reported_until: float | None = None
        # Read once, so that a later step of the system time is not taken for elapsed time.
        self._epoch_s = time.time() - time.monotonic()

    def get_paused_partitions(self) -> Collection[int]:
        return ()

    def annotate_batch(self, batch: SourceBatch) -> None:
        """Add the wall-clock time to `batch`, and the idle time since the previous batch."""
        if self._source.source_id and not self._source.is_bounded:
            batch.wall_us = batch.wall_us or self._convert_time(self._clock())
            self._add_idle_time(batch)

    def create_last_batch(self, active_partitions: list[int]) -> SourceBatch:
        """Return a batch that says that the source, which has ended, will stay silent."""
        wall_us = self._convert_time(self._clock())
        drained_us = wall_us + MAX_SILENCE_US
        return SourceBatch(
            active_partitions=active_partitions, wall_us=wall_us, drained_us=drained_us
        )

    def _convert_time(self, clock_s: float) -> int:
        return round((self._epoch_s + clock_s) * SECOND_US)

    def _add_idle_time(self, batch: SourceBatch) -> None:
        source = self._source
        if not source.advances_when_idle:
            self._reported_until = None
            if batch.links:
                return
        if self._clock() >= self._probed_at + min(self._timeout_s / 4, _MAX_KEY_PROBE_S):
            read_until, self._probed_at = source.find_read_time(), self._clock()
            if not source.get_status().is_reachable:
                self._reported_until = None
            elif read_until is not None:
                elapsed_s = read_until - (self._reported_until or read_until)
                batch.idle_us, self._reported_until = round(elapsed_s * SECOND_US), read_until
                batch.drained_us = self._convert_time(read_until)


class PartitionIdleDetector(IdleDetector):
    """For an unkeyed stream: also reports which partitions the watermark must wait for.

    A partition is idle only while the source confirms that it has nothing left to read.
    """

    def __init__(
        self, source: Source, idle_us: int, clock: Callable[[], float], watermark: Watermark
    ) -> None:
        super().__init__(source, idle_us, clock)
        self._watermark = watermark
        self._deadlines: dict[int, float] = {}  # by partition: when it may become idle
        self._idle_partitions: set[int] = set()
        self._unreported_since, self._is_advancing = clock(), False

    @override
    def get_paused_partitions(self) -> Collection[int]:
        return self._watermark.get_paused_partitions()

    @override
    def _add_idle_time(self, batch: SourceBatch) -> None:
        source, watermark, now = self._source, self._watermark, self._clock()
        # Links that do not advance their partition's clock must not keep the watermark waiting.
        active = [
            index
            for index, links in batch.links.items()
            if watermark.clock.shows_progress(index, links, batch.wall_us)
        ]
        if active or batch.gaps:
            self._record_activity(active, now)
        for partition in source.partitions:
            if partition not in self._deadlines and not watermark.clock.has_no_links(partition):
                self._deadlines[partition] = now + self._timeout_s
        # Probing continues throughout an idle period, because an outage must not count as one.
        active_at = min(self._deadlines.values(), default=now) - self._timeout_s
        is_probe_due = now - max(self._probed_at, active_at) >= _PARTITION_PROBE_S
        if is_probe_due or (self._idle_partitions and batch.links):
            is_drained = self._probe_source(now)
            if is_drained and not batch.links and watermark.clock.has_undecided_links:
                batch.drained_us = batch.wall_us
        batch.active_partitions = [
            index for index in source.partitions if index not in self._idle_partitions
        ]
        if not source.advances_when_idle:
            batch.active_partitions = batch.active_partitions or list(source.partitions)
        elif not batch.active_partitions and (
            self._is_advancing or now >= self._unreported_since + self._timeout_s
        ):
            batch.idle_us = round((now - self._unreported_since) * SECOND_US)
            self._unreported_since, self._is_advancing = now, True

    def _record_activity(self, active_partitions: list[int], now: float) -> None:
        all_were_idle = self._idle_partitions.issuperset(self._source.partitions)
        grace_s = min(self._timeout_s, _GRACE_PERIOD_S)
        for partition in self._source.partitions:
            if all_were_idle or partition not in self._deadlines:
                is_unused = all_were_idle or self._watermark.clock.has_no_links(partition)
                self._deadlines[partition] = now + (grace_s if is_unused else self._timeout_s)
        self._deadlines |= dict.fromkeys(active_partitions, now + self._timeout_s)
        self._idle_partitions -= set(self._idle_partitions if all_were_idle else active_partitions)
        self._unreported_since, self._is_advancing = now, False

    def _probe_source(self, now: float) -> bool:
        """Update the idle partitions, and return whether the whole source has been read."""
        drained, self._probed_at = self._source.find_drained_partitions(), self._clock()
        if drained is None:
            self._deadlines = dict.fromkeys(self._deadlines, self._probed_at + self._timeout_s)
            self._unreported_since, self._is_advancing = self._probed_at, False
        self._idle_partitions = {
            partition
            for partition in drained or ()
            if self._deadlines.get(partition, now + 1) <= now
        }
        return drained is not None and len(drained) == len(self._source.partitions)
