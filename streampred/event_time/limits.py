"""The limits that a source's links are held to."""

from typing import NamedTuple

from streampred.event_time.event_clock import MAX_TIME_US
from streampred.times import SECOND_US

UNLIMITED_US = MAX_TIME_US // 2  # longer than any valid duration, and safe to add to a time


class EventTimeLimits(NamedTuple):
    """The defaults accept every link at once, as suits a sorted trace."""

    lateness_us: int = 0  # how far the watermark trails the slowest partition
    max_ahead_us: int = UNLIMITED_US  # a link further ahead of the clock is held
    max_behind_us: int = UNLIMITED_US  # a link further behind the clock is held
    retain_us: int = UNLIMITED_US  # how long a node may be stored after its last link
    allows_duplicates: bool = True  # whether several links with the same time and pair are all kept
    tolerance_us: int = UNLIMITED_US  # a link further ahead needs confirmation to move the clock
    step_us: int = UNLIMITED_US  # between two boundaries

    @property
    def wall_slack_us(self) -> int:
        """How far a link's time may differ from the one that the wall clock predicts."""
        return max(self.lateness_us, SECOND_US)

    @property
    def trusts_first_link(self) -> bool:
        return self.tolerance_us > self.lateness_us
