"""The event time of one partition, and the links whose times are still in doubt."""

from dataclasses import dataclass, replace
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from streampred.data import Links
from streampred.event_time import clock_rules as rules
from streampred.event_time.event_clock import MIN_TIME_US
from streampred.event_time.limits import EventTimeLimits
from streampred.native import Int64s, Mask

_ON_TIME_FIELDS, _VOTER_FIELDS = ("on_time_u", "on_time_v"), ("voter_u", "voter_v")


class ClockUpdate(NamedTuple):
    """The decisions of one call of the rules."""

    accepted: tuple[Links, Int64s]  # with their release times
    rejected: Links | None
    decided: tuple[Links, Int64s]  # those found on time or skewed, with their offsets
    jumps_us: list[tuple[int, int]]  # the start and end of each unexplained jump
    classified_count: int
    unread: Links | None  # the links from the one that made the clock retreat


@dataclass
class PartitionClock:
    clock_us: int = MIN_TIME_US  # the latest confirmed time
    undecided: Links | None = None  # pending or held; before the clock starts, all links
    flags: Int64s | None = None  # of the undecided links
    arrivals_us: Int64s | None = None  # their wall times
    values: Int64s | None = None  # the fields of `rules.CLOCK_STATE`, once the clock has started
    is_abandoned: bool = False  # idle for so long that no backlog is awaited

    @property
    def state(self) -> Any:
        assert self.values is not None
        return self.values.view(rules.CLOCK_STATE)[0]

    @property
    def is_real_time(self) -> bool:
        return self.values is not None and bool(self.state["is_real_time"])

    def compute_expected_us(self, wall_us: int) -> int:
        """Return the event time that the wall clock predicts."""
        return wall_us + int(self.state["wall_offset_us"])

    def start_at(self, time_us: int, wall_us: int) -> None:
        self.clock_us, self.values = time_us, np.zeros(1, rules.CLOCK_STATE).view(np.int64)
        state = self.state
        state["current_us"], state["wall_offset_us"] = time_us, time_us - wall_us
        state["anchored_at_us"] = state["advanced_at_us"] = wall_us

    def move_to(self, time_us: int) -> None:
        """Set the clock on evidence from outside this partition."""
        self.clock_us = self.state["current_us"] = time_us

    def classify_links(self, new_links: Links | None, context: rules.Context) -> ClockUpdate:
        """Apply the rules to the undecided links and `new_links`. O(links)."""
        links, arrivals_us = self._join_links(new_links, context.wall_us)
        old_flags = np.zeros(0, np.int64) if self.flags is None else self.flags
        flags, offsets_us = np.zeros((2, len(links)), np.int64)
        release_us = np.empty(len(links), np.int64)  # not a view, because buffers retain it
        pending_rows, held_rows = np.empty((2, len(links)), np.int64)
        flags[: len(old_flags)], jumps_us = old_flags, np.empty(2 * len(links), np.int64)
        table = rules.LinkTable(
            *(links.t_us, links.u, links.v, arrivals_us, flags, release_us, offsets_us, jumps_us),
            *(pending_rows, held_rows),
        )
        if context.watermark_us > self.clock_us:
            self.move_to(context.watermark_us)
        assert self.values is not None
        state, previous_us = self.state, self.clock_us
        state["clock_us"] = previous_us
        states = self.values.view(rules.CLOCK_STATE)
        stop = rules.compute_link_flags(table, len(old_flags), states, context)
        self.clock_us = int(state["clock_us"])
        self.is_abandoned &= self.clock_us == previous_us
        was_pending = np.zeros(len(links), bool)
        was_pending[: len(old_flags)], was_pending[len(old_flags) : stop] = (
            old_flags & rules.PENDING,
            True,
        )
        self.undecided, self.flags = links, flags & (rules.PENDING | rules.HELD)
        self.arrivals_us = arrivals_us
        self.filter_undecided(self.flags > 0)
        is_rejected = flags & rules.REJECTED > 0
        return ClockUpdate(
            _select_rows(links, release_us, flags & rules.ACCEPTED > 0),
            links[is_rejected] if is_rejected.any() else None,
            _select_rows(links, offsets_us, was_pending & (flags & rules.PENDING == 0)),
            list(batched(jumps_us[: 2 * state["jump_count"]].tolist(), 2, strict=True)),
            stop - len(old_flags),
            links[stop:] if stop < len(links) else None,
        )

    def append_unclassified(self, links: Links, wall_us: int) -> Links:
        """Keep `links` until the clock starts, and return all that are kept."""
        links, self.arrivals_us = self._join_links(links, wall_us)
        self.undecided = replace(links, self_loops=0)
        return self.undecided

    def get_hubs(self) -> list[int]:
        """Return the nodes that the last few on-time links all had."""
        names = _ON_TIME_FIELDS if self.values is not None else ()
        streaks = {int(self.state[name]): self.state[f"{name}_streak"] for name in names}
        return [key for key, streak in streaks.items() if streak >= rules.CONFIRMING_LINK_COUNT]

    def select_undecided(self, flag: int) -> Mask:
        """Return a mask of the undecided links with `flag`. Unclassified links count as held."""
        if self.flags is None:
            return np.full(len(self.undecided or ()), flag == rules.HELD)
        return self.flags & flag > 0

    def filter_undecided(self, is_retained: Mask) -> None:
        if self.undecided and is_retained.any():
            self.undecided = self.undecided[is_retained].compact_labels()
            self.flags, self.arrivals_us = (
                None if column is None else column[is_retained]
                for column in (self.flags, self.arrivals_us)
            )
        else:
            self.clear_undecided()

    def clear_undecided(self) -> None:
        self.undecided = self.flags = self.arrivals_us = None

    def erase_streaks(self, voters_only: bool) -> None:
        """Erase the stored node keys. With `voters_only`, erase just those of a finished vote."""
        if self.values is not None and not (voters_only and self.state["vote_count"]):
            for name in _VOTER_FIELDS if voters_only else _VOTER_FIELDS + _ON_TIME_FIELDS:
                self.state[name] = self.state[f"{name}_streak"] = 0

    def erase_nodes(self, keys: Int64s) -> bool:
        """Erase every trace of the nodes `keys`, and return whether they had undecided links."""
        self.erase_streaks(voters_only=False)
        if self.undecided is None:
            return False
        self.filter_undecided(is_retained := self.undecided.mask_out_nodes(keys))
        return not is_retained.all()

    def _join_links(self, new_links: Links | None, wall_us: int) -> tuple[Links, Int64s]:
        """Return the undecided links followed by `new_links`, and their times of arrival."""
        links = Links.concatenate_batches([part for part in (self.undecided, new_links) if part])
        arrivals_us = np.full(len(links), wall_us)
        if self.arrivals_us is not None:
            arrivals_us[: len(self.arrivals_us)] = self.arrivals_us
        return links, arrivals_us


def _select_rows(links: Links, values: Int64s, is_selected: Mask) -> tuple[Links, Int64s]:
    return (links, values) if is_selected.all() else (links[is_selected], values[is_selected])


def find_start_time(times_us: Int64s, limits: EventTimeLimits) -> int | None:
    """Return the time at which a clock starts, or None until two of its first links agree.

    >>> limits = EventTimeLimits(max_ahead_us=100, max_behind_us=100)
    >>> [find_start_time(np.array(times), limits) for times in ([0, 5000], [0, 5000, 5001])]
    [None, 5000]
    """
    first_us: list[int] = times_us[: rules.CONFIRMING_LINK_COUNT].tolist()
    for index, time_us in enumerate(first_us):
        earlier_us = first_us[:index]
        if any(abs(time_us - other_us) <= limits.max_ahead_us for other_us in earlier_us):
            return min(t for t in first_us[: index + 1] if t >= time_us - limits.max_behind_us)
    return min(first_us) if len(first_us) == rules.CONFIRMING_LINK_COUNT else None
