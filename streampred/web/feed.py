"""The arrival of rows by the wall clock, as the server sees it in the run's updates."""

import time
from itertools import pairwise
from typing import NamedTuple

from streampred.protocols.updates import RunUpdate

_MAX_SAMPLES = 64
_RATE_INTERVAL_S = 5.0
_MIN_STALL_S, _STALL_TO_GAP_RATIO = 10.0, 3


class Arrivals(NamedTuple):
    """The latest changes of a counter. It is immutable, so that any thread can read it."""

    samples: tuple[tuple[float, int], ...] = ()  # monotonic time and count

    @property
    def latest_count(self) -> int:
        return self.samples[-1][1] if self.samples else 0

    def add_count(self, now: float, count: int) -> Arrivals:
        if count <= self.latest_count:  # a restarted shard repeats its counts
            return self
        return Arrivals((*self.samples[1 - _MAX_SAMPLES :], (now, count)))

    def compute_idle_s(self, now: float) -> float | None:
        """Return the time since the counter last grew, or None if it is 0."""
        return max(now - self.samples[-1][0], 0) if self.samples else None

    def compute_rate(self, now: float) -> float:
        """Return the increase per second, over about the last `_RATE_INTERVAL_S`."""
        if not self.samples:
            return 0.0
        earlier = (
            sample for sample in reversed(self.samples) if sample[0] <= now - _RATE_INTERVAL_S
        )
        sampled_at, count = next(earlier, self.samples[0])
        elapsed_s = min(now - sampled_at, _RATE_INTERVAL_S)
        return (self.latest_count - count) / elapsed_s if elapsed_s > 0 else 0.0

    def is_stalled(self, now: float, window_s: float) -> bool:
        """Return whether the idle time is far above the recent gaps, or above a whole window."""
        gaps_s = (later[0] - earlier[0] for earlier, later in pairwise(self.samples))
        timeout_s = min(_STALL_TO_GAP_RATIO * max(gaps_s, default=0), window_s)
        return (self.compute_idle_s(now) or 0) > max(timeout_s, _MIN_STALL_S)


class RowCounts(NamedTuple):
    link_count: int = 0
    rejected_count: int = 0
    filtered_count: int = 0

    def subtract_counts(self, earlier: RowCounts) -> RowCounts:
        return RowCounts(*(max(now - then, 0) for now, then in zip(self, earlier, strict=True)))


class FeedTracker:
    """One thread records the updates, and any thread may read the attributes."""

    def __init__(self) -> None:
        self.updated_at = time.monotonic()
        self.run_arrivals = Arrivals()
        self.stream_arrivals: dict[str | None, Arrivals] = {}
        self.since_link = RowCounts()  # the rows after the latest update that had a new link
        self.recent = RowCounts()  # the rows of the latest updates that had any
        self._history: list[tuple[float, RowCounts]] = []
        self._counts_at_link = RowCounts()

    def record_update(self, update: RunUpdate) -> None:
        now = time.monotonic()
        for stream_update in update.stream_updates:
            arrivals = self.stream_arrivals.get(key := stream_update.stream_key, Arrivals())
            self.stream_arrivals[key] = arrivals.add_count(now, stream_update.status.link_count)
        for key in update.retired_keys:
            self.stream_arrivals.pop(key, None)
        counts = RowCounts(update.link_count, update.rejected_count, update.filtered_count)
        if not self._history:  # the rejected records of a resumed state have no reasons
            new_count = sum(count for _, count in update.reject_reasons)
            self._history.append((now, RowCounts(rejected_count=update.rejected_count - new_count)))
        if counts.link_count > self.run_arrivals.latest_count:
            self._counts_at_link = counts
        self.run_arrivals = self.run_arrivals.add_count(now, counts.link_count)
        self.since_link = counts.subtract_counts(self._counts_at_link)
        self._record_counts(now, counts)
        self.updated_at = now

    def _record_counts(self, now: float, counts: RowCounts) -> None:
        history = self._history
        if counts != history[-1][1]:
            history.append((now, counts))
            while history[1][0] < now - _RATE_INTERVAL_S:
                del history[0]
            self.recent = counts.subtract_counts(history[0][1])
