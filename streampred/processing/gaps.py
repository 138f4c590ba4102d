"""The periods in which a source lost records, which are therefore unobserved."""

from streampred.data import State
from streampred.event_time import MAX_TIME_US, MIN_TIME_US, BufferedLinks, SourceClock


class OpenGaps:
    """A gap runs from its partition's last link to the next one that is not behind the clock."""

    def __init__(self, clock: SourceClock) -> None:
        self._clock = clock
        # By partition: the clock and the last link's time when the gap opened, and its end so far.
        self._times_us: dict[int, list[int]] = {}

    def open_gaps(self, partitions: list[int]) -> None:
        """Ignore a gap before the stream's first link, since nothing is scored before that."""
        for partition in partitions:
            clock = self._clock.partitions[partition]
            clock_us = self._clock.earliest_us if clock.clock_us == MIN_TIME_US else clock.clock_us
            last_us = max(clock_us, int(clock.undecided.t_us[-1])) if clock.undecided else clock_us
            if clock_us < MAX_TIME_US:
                self._times_us.setdefault(partition, [clock_us, last_us, 0])[2] = MAX_TIME_US

    def add_part(self, part: BufferedLinks) -> None:
        if times_us := self._times_us.get(part.partition):
            link_times_us = part.links.t_us[part.links.t_us >= times_us[0]]
            times_us[2] = int(link_times_us.min(initial=times_us[2]))

    def close_gaps(self, has_ended: bool = False) -> list[tuple[int, int]]:
        """Remove and return the gaps whose end is certain."""
        periods_us = []
        for partition, (clock_us, last_us, end_us) in list(self._times_us.items()):
            limit_us = MAX_TIME_US - 1 if has_ended else self._clock.partitions[partition].clock_us
            if end_us <= limit_us:
                del self._times_us[partition]
                # A last link after the end of the gap had a wrong time.
                start_us = last_us if last_us <= end_us else clock_us
                periods_us.append((start_us - self._clock.limits.lateness_us, end_us))
        return [(start_us, end_us) for start_us, end_us in periods_us if start_us < end_us]

    def export_state(self) -> State:
        return {"times_us": self._times_us}

    def import_state(self, state: State) -> None:
        self._times_us = state["times_us"]
