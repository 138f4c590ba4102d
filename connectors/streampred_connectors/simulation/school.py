"""A simulated school: seeded synthetic links with the statistics of real contact traces."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streampred.data import Links
from streampred.errors import InputError
from streampred.native import Float64s, Int64s
from streampred.times import DAY_US, SECOND_US

TICK_SECONDS = 20
FIRST_MONDAY_SECONDS = 1_704_067_200  # 1 January 2024, 00:00 UTC
MAX_NODES = 10_000_000

_CLASS, _BREAK, _LUNCH = range(3)
# The start and end minute and the type of each period of the day. Other times have no links.
_PERIODS = np.array(
    [
        (480, 500, _BREAK),
        (500, 600, _CLASS),
        (600, 620, _BREAK),
        (620, 720, _CLASS),
        (720, 810, _LUNCH),
        (810, 910, _CLASS),
        (910, 930, _BREAK),
        (930, 1020, _CLASS),
    ]
)
_ENCOUNTER_RATES = np.array([1.0, 4.0, 2.5])  # relative, by period type
# By period type, the probability of each partner type: a friend in the group, a friend outside
# it, any member of the group, any node.
_PARTNER_PROBABILITIES = np.array(
    [[0.8, 0.0, 0.19, 0.01], [0.5, 0.2, 0.22, 0.08], [0.45, 0.35, 0.1, 0.1]]
)
_FRIEND_COUNT = 4
_ABSENCE_PROBABILITY = 0.05
_MAX_ENCOUNTER_TICKS = 90


@dataclass(frozen=True)
class School:
    """Iterates over the school days of `nodes` pupils, as one time-sorted batch of links a day.

    The first of the `days` is a Monday. Each day, a pupil starts `encounters` bursts of links on
    average, and the fraction `turnover` of the pupils is replaced by new nodes. Each group of
    `group_size` pupils is absent for one afternoon a week.
    """

    nodes: int = 200
    days: int = 14
    group_size: int = 25
    encounters: float = 20.0
    turnover: float = 0.01
    seed: int = 0

    def __post_init__(self) -> None:
        if not 2 <= self.nodes <= MAX_NODES:
            raise InputError(f"nodes must be from 2 to {MAX_NODES:,}, not {self.nodes}")
        if self.days < 1 or self.group_size < 2 or not 0 < self.encounters <= 10_000:
            raise InputError(
                "days must be at least 1, group_size at least 2 and encounters in (0, 10,000],"
                f" not {self.days}, {self.group_size} and {self.encounters}"
            )
        if not 0 <= self.turnover <= 1:
            raise InputError(f"turnover must be from 0 to 1, not {self.turnover}")

    def __iter__(self) -> Iterator[Links]:
        rng = np.random.default_rng(self.seed % 2**64)
        node_ids = np.arange(self.nodes)  # by pupil index; a new node reuses an index
        activity_levels = rng.lognormal(0, 0.6, self.nodes)
        friends = self._sample_friends(rng, np.arange(self.nodes))
        for day in (day for day in range(self.days) if day % 7 < 5):
            replaced = np.flatnonzero(rng.random(self.nodes) < self.turnover * (day > 0))
            node_ids[replaced] = node_ids.max() + 1 + np.arange(len(replaced))
            friends[replaced] = self._sample_friends(rng, replaced)
            seconds, u, v = self._simulate_day(rng, day % 7, activity_levels, friends)
            t_us = (FIRST_MONDAY_SECONDS + seconds) * SECOND_US + day * DAY_US
            yield Links(t_us, node_ids[u], node_ids[v]).sort_by_time()

    def _sample_group_members(self, rng: np.random.Generator, pupils: Int64s) -> Int64s:
        group_starts = pupils // self.group_size * self.group_size
        return group_starts + rng.integers(np.minimum(self.group_size, self.nodes - group_starts))

    def _sample_friends(self, rng: np.random.Generator, pupils: Int64s) -> Int64s:
        """Return friends indexed by pupil, partner type (0 is in the group) and rank."""
        members = self._sample_group_members(rng, np.repeat(pupils[:, None], _FRIEND_COUNT, axis=1))
        return np.stack([members, rng.integers(self.nodes, size=members.shape)], axis=1)

    def _simulate_day(
        self, rng: np.random.Generator, weekday: int, activity_levels: Float64s, friends: Int64s
    ) -> tuple[Int64s, Int64s, Int64s]:
        """Return each link's seconds since midnight and its two pupil indices."""
        start_minutes, end_minutes, period_types = _PERIODS.T
        period_weights = (end_minutes - start_minutes) * _ENCOUNTER_RATES[period_types]
        encounter_counts = rng.poisson(self.encounters * activity_levels / activity_levels.mean())
        u = np.repeat(np.arange(self.nodes), encounter_counts)
        periods = rng.choice(len(_PERIODS), len(u), p=period_weights / period_weights.sum())
        thresholds = _PARTNER_PROBABILITIES.cumsum(1)[period_types[periods]]
        partner_types = (rng.random(len(u))[:, None] > thresholds).sum(1)
        friend_ranks = np.minimum(rng.geometric(0.55, len(u)) - 1, _FRIEND_COUNT - 1)
        v = np.select(
            [partner_types < 2, partner_types == 2],
            [
                friends[u, np.minimum(partner_types, 1), friend_ranks],
                self._sample_group_members(rng, u),
            ],
            rng.integers(self.nodes, size=len(u)),
        )

        is_present = rng.random(self.nodes) >= _ABSENCE_PROBABILITY
        is_afternoon = start_minutes[periods] >= end_minutes[period_types == _LUNCH]
        occurs = u != v
        for pupils in (u, v):
            has_free_afternoon = pupils // self.group_size % 5 == weekday
            occurs &= is_present[pupils] & ~(is_afternoon & has_free_afternoon)
        u, v, periods, partner_types = u[occurs], v[occurs], periods[occurs], partner_types[occurs]

        # Durations are heavy-tailed, and longer between friends.
        durations = 1 + rng.pareto(1.6, len(u)) * np.where(partner_types < 2, 2.5, 0.7)
        tick_counts = np.minimum(durations, _MAX_ENCOUNTER_TICKS).astype(np.int64)
        start_ticks = rng.integers(*_PERIODS[periods, :2].T * (60 // TICK_SECONDS))
        rows = np.repeat(np.arange(len(u)), tick_counts)
        tick_offsets = np.arange(len(rows)) - (np.cumsum(tick_counts) - tick_counts)[rows]
        return (start_ticks[rows] + tick_offsets) * TICK_SECONDS, u[rows], v[rows]
