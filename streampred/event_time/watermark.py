"""The two watermarks of a source, which follow the clocks of its partitions."""

from streampred.data import SourceBatch, State
from streampred.event_time.event_clock import MIN_TIME_US
from streampred.event_time.source_clock import ClockEvents, SourceClock
from streampred.times import DAY_US

MAX_BUFFERED_LINKS = 1 << 19  # from this size on, only the slowest partitions are read
MAX_PROVISIONAL_LINKS = 1 << 22  # from this size on, no idle partition's backlog is awaited


class Watermark:
    """Tracks two times, each of which trails a partition's clock by the allowed lateness.

    `time_us` follows the slowest partition, even an idle one, and commits event time.
    `provisional_us` ignores idle partitions, and follows the wall clock if all are idle.
    """

    def __init__(self) -> None:
        self.clock = SourceClock()
        self.provisional_us = MIN_TIME_US
        self._active_partitions: list[int] = []
        self._idle_clock_us = MIN_TIME_US  # the latest clock plus the idle time since it moved

    @property
    def time_us(self) -> int:
        return self.clock.watermark_us

    def advance_to(self, time_us: int) -> None:
        self.clock.watermark_us = max(self.time_us, time_us)

    def add_batch(self, batch: SourceBatch) -> ClockEvents:
        """Pass `batch` to the clock, and then advance the watermarks."""
        clock, self._active_partitions = self.clock, batch.active_partitions
        previous_us = self._sum_clocks_us()
        yield from clock.add_batch(batch)
        if self._sum_clocks_us() != previous_us:
            self._idle_clock_us = MIN_TIME_US
        if batch.idle_us and clock.latest_us > MIN_TIME_US:
            self._idle_clock_us = max(self._idle_clock_us, clock.latest_us) + batch.idle_us
        frontier_us, lateness_us = self._find_frontier_us(batch), clock.limits.lateness_us
        committed_us = max(
            self._find_slowest_us(frontier_us),
            frontier_us - clock.limits.retain_us // 2,  # idle time must erase buffered nodes too
            batch.source_watermark_us or MIN_TIME_US,
        )
        self.advance_to(committed_us - lateness_us)
        self.provisional_us = max(self.time_us, frontier_us - lateness_us)
        if clock.has_undecided_links:
            yield from clock.expire_held_links(self.provisional_us)

    def get_paused_partitions(self) -> set[int]:
        """Return the partitions that must not be read now, so that the buffer stays bounded."""
        clocks = self.clock.partitions
        if len(self.clock.buffer) < MAX_BUFFERED_LINKS or not self._active_partitions:
            return set()
        frontier_us = min(clocks[partition].clock_us for partition in self._active_partitions)
        return {partition for partition, clock in clocks.items() if clock.clock_us > frontier_us}

    def export_state(self) -> State:
        return self.clock.export_state() | {
            "provisional_us": self.provisional_us,
            "idle_clock_us": self._idle_clock_us,
            "active_partitions": self._active_partitions,
        }

    def import_state(self, state: State) -> None:
        self.clock.import_state(state)
        self.provisional_us, self._idle_clock_us = state["provisional_us"], state["idle_clock_us"]
        self._active_partitions = state["active_partitions"]

    def _sum_clocks_us(self) -> int:
        return sum(clock.clock_us - MIN_TIME_US for clock in self.clock.partitions.values())

    def _find_frontier_us(self, batch: SourceBatch) -> int:
        """Return the event time that the partitions which are not idle have reached."""
        clocks = self.clock.partitions
        frontier_us = min(
            (clocks[partition].clock_us for partition in self._active_partitions),
            default=max(self.clock.latest_us, self._idle_clock_us),
        )
        # A partition with a fast clock must not lead while those with right ones are idle.
        wall_us = max(self.clock.wall_us, batch.wall_us) + self.clock.limits.wall_slack_us
        for clock in clocks.values() if len(clocks) > 1 else ():
            if clock.is_real_time and not clock.is_abandoned:
                frontier_us = min(frontier_us, clock.compute_expected_us(wall_us))
        return max(frontier_us, batch.provisional_us or MIN_TIME_US)

    def _find_slowest_us(self, frontier_us: int) -> int:
        """Return the earliest clock, after giving up on those that the others have left behind."""
        slowest_us, is_full = frontier_us, len(self.clock.buffer) >= MAX_PROVISIONAL_LINKS
        for clock in self.clock.partitions.values():
            if clock.clock_us > MIN_TIME_US and not clock.is_abandoned:
                max_lag_us = DAY_US if clock.is_real_time else self.clock.limits.max_behind_us
                lag_us = min(frontier_us, self.clock.latest_us) - clock.clock_us
                if self._active_partitions and lag_us > (0 if is_full else max_lag_us):
                    clock.is_abandoned = True
                else:
                    slowest_us = min(slowest_us, clock.clock_us)
        # A clock that is far ahead of the others may be about to retreat to its held links.
        for clock in self.clock.partitions.values():
            if clock.undecided and clock.clock_us - slowest_us > self.clock.limits.max_behind_us:
                times_us = clock.undecided.t_us
                is_near = times_us >= slowest_us - self.clock.limits.max_behind_us
                slowest_us = int(times_us[is_near].min(initial=slowest_us))
        return slowest_us
