"""The event time and link counters of one stream."""

from streampred.data import Links, State, get_count
from streampred.native import Int64s, compile_kernel, to_unsigned
from streampred.times import SECOND_US

MIN_TIME_US, MAX_TIME_US = -(2**62), 2**62  # earlier and later than every valid time


class EventClock:
    """Counts the processed links and tracks the latest of their times."""

    def __init__(self) -> None:
        self.link_count = 0
        self.row_count = 0  # since this object was created
        self.late_link_count = 0  # arrived after a forecast that should have included them
        self.latest_us = MIN_TIME_US
        self.closed_us = MIN_TIME_US  # every boundary up to this time has been processed
        self._has_whole_seconds = True

    def count_links(self, links: Links, release_times_us: Int64s, start: int, due_us: int) -> int:
        """Count the rows from index `start` on, while `release_times_us` has times before `due_us`.

        Return the index of the first row that was not counted.
        """
        stop, self.latest_us, link_count, late_count, self._has_whole_seconds = _compute_link_stats(
            links.t_us,
            links.kernel_counts,
            release_times_us,
            start,
            due_us,
            self.closed_us,
            self.latest_us,
            self._has_whole_seconds,
        )
        self.row_count += stop - start
        self.link_count += link_count
        self.late_link_count += late_count
        return stop

    @property
    def now_us(self) -> int:
        """`closed_us` if no link has reached it, else one time unit after the latest link.

        The unit is a second if every time so far is a whole second, and a microsecond otherwise.
        """
        if self.closed_us > self.latest_us:
            return self.closed_us
        return self.latest_us + (SECOND_US if self._has_whole_seconds else 1)

    def export_state(self) -> State:
        return {
            "link_count": self.link_count,
            "late_link_count": self.late_link_count,
            "latest_us": self.latest_us,
            "closed_us": self.closed_us,
            "whole_seconds": self._has_whole_seconds,
        }

    def import_state(self, state: State) -> None:
        self.link_count, self.late_link_count = state["link_count"], state["late_link_count"]
        self.latest_us, self.closed_us = state["latest_us"], state["closed_us"]
        self._has_whole_seconds = state["whole_seconds"]


@compile_kernel
def _compute_link_stats(
    times_us: Int64s,
    counts: Int64s,
    release_times_us: Int64s,
    start: int,
    due_us: int,
    closed_us: int,
    latest_us: int,
    has_whole_seconds: bool,
) -> tuple[int, int, int, int, bool]:
    stop, link_count, late_count = start, 0, 0
    while stop < len(release_times_us) and release_times_us[to_unsigned(stop)] < due_us:
        stop += 1
    times_us, counts = times_us[start:stop], counts[start:stop]
    for i in range(len(times_us)):
        latest_us = max(latest_us, times_us[i])
        link_count += get_count(counts, i)
        late_count += get_count(counts, i) * (times_us[i] < closed_us)
    for i in range(len(times_us) if has_whole_seconds else 0):
        has_whole_seconds &= not to_unsigned(abs(times_us[i])) % to_unsigned(SECOND_US)
    return stop, latest_us, link_count, late_count, has_whole_seconds
