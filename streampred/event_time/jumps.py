"""The recent jumps of event time that may yet prove wrong."""

from typing import NamedTuple

from streampred.event_time.event_clock import MIN_TIME_US
from streampred.event_time.limits import EventTimeLimits
from streampred.times import DAY_US

DOUBT_LINK_COUNT = 4096  # links for which any jump stays in doubt

_MAX_JUMP_COUNT = 8


class Jump(NamedTuple):
    """A clock moved from `start_us` to `end_us`, and the wall clock does not explain it."""

    start_us: int  # MIN_TIME_US for the start of a clock
    end_us: int
    link_count: int  # of the stream, when it happened

    @property
    def length_us(self) -> int:
        return self.end_us - self.start_us

    @property
    def _max_offset_us(self) -> int:
        """A start has no length, so a day is assumed."""
        return DAY_US if self.start_us == MIN_TIME_US else self.length_us

    def is_in_doubt(self, clock_us: int, link_count: int) -> bool:
        """Return whether it is recent, or links at the true time would still fall inside it."""
        is_open = clock_us - self.end_us < self._max_offset_us
        return is_open or link_count - self.link_count < DOUBT_LINK_COUNT

    def explains_time(
        self, time_us: int, clock_us: int, link_count: int, limits: EventTimeLimits
    ) -> bool:
        """Return whether this jump, if wrong, would put the true time at `time_us`."""
        is_same_offset = clock_us - time_us <= self._max_offset_us + limits.lateness_us
        is_same_offset &= link_count - self.link_count < DOUBT_LINK_COUNT
        is_after_start = time_us >= self.start_us - limits.lateness_us
        return is_after_start and (time_us < self.end_us or is_same_offset)


class Retreat(NamedTuple):
    """Links at `time_us` have shown that `jump` was wrong."""

    jump: Jump
    time_us: int
    offset_us: int  # how far the clock was ahead of them
    partition: int


def select_doubtful_jumps(jumps: list[Jump], clock_us: int, link_count: int) -> list[Jump]:
    """Return the longest of the `jumps` that are still in doubt, the shortest first."""
    doubtful = [jump for jump in jumps if jump.is_in_doubt(clock_us, link_count)]
    return sorted(doubtful, key=lambda jump: jump.length_us)[-_MAX_JUMP_COUNT:]
