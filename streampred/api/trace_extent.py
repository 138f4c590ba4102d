"""The time up to which a finished trace has observed its stream."""

from collections.abc import Iterable, Iterator

import numpy as np

from streampred.data import Links
from streampred.event_time import MIN_TIME_US, Schedule
from streampred.times import SECOND_US

_MAX_FINAL_GAP_SHARE = 0.1  # of a window


class TraceExtent:
    """The latest time of a trace over all its keys, and the resolution of its times."""

    def __init__(self) -> None:
        self._latest_us = MIN_TIME_US
        self._tick_us = 0  # the greatest common divisor of the differences between times

    def record_batches(self, batches: Iterable[Links]) -> Iterator[Links]:
        """Yield the sorted `batches` unchanged."""
        for links in batches:
            if links:
                previous_us = links.t_us[0] if self._latest_us == MIN_TIME_US else self._latest_us
                differences_us = np.diff(links.t_us, prepend=previous_us)
                self._tick_us = int(np.gcd.reduce(differences_us, initial=self._tick_us))
                self._latest_us = max(self._latest_us, int(links.t_us[-1]))
            yield links

    def find_observed_end_us(self, schedule: Schedule, at_us: int) -> int:
        """Return the earlier of `at_us` and the end of the trace.

        The trace ends just after its last link, or at the next boundary if that is within one tick
        or a tenth of a window: a trace that was cut at a boundary has observed the time up to it.
        """
        latest_us = self._latest_us
        boundary_us = schedule.get_boundary_us(schedule.find_index_after(latest_us))
        end_us = min(at_us, boundary_us)
        if end_us - latest_us <= max(self._tick_us, _MAX_FINAL_GAP_SHARE * schedule.window_us):
            return end_us
        has_whole_seconds = not (latest_us % SECOND_US or self._tick_us % SECOND_US)
        return min(end_us, latest_us + (SECOND_US if has_whole_seconds else 1))
