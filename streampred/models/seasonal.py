"""Seasonal baselines, which repeat a pair's links at the same time on earlier days."""

from typing import override

import numpy as np

from streampred.data import Links, Pairs, Prediction, State, orient_pairs
from streampred.event_time import Schedule
from streampred.features.profiles import DAY_COUNT, WEEKLY_MEAN, SeasonalHistory
from streampred.metrics import Observation
from streampred.models.base import StreamContext
from streampred.models.baselines import Persistence
from streampred.native import FIRST_KEY, SECOND_KEY, Float32s, HashTable, Int64s, Slots
from streampred.times import WEEK_US

_MAX_IDLE_WINDOWS = 1500  # so that a gap costs bounded time with very short windows


class SeasonalMean(Persistence):
    """Predicts each pair's mean link count at the same time in the last five weeks.

    Only days of the predicted type count. Without a whole week, it averages earlier days, and
    without an earlier day it equals `Persistence`.
    """

    @property
    @override
    def name(self) -> str:
        return "seasonal_mean" if type(self) is SeasonalMean else super().name

    @override
    def start(self, stream: StreamContext) -> None:
        self._table = HashTable.create_empty(value_count=0, capacity=64)
        self._seasons, self._directed = SeasonalHistory(stream.schedule), stream.directed

    @override
    def observe(self, links: Links) -> None:
        pair_keys = orient_pairs(links.u, links.v, self._directed)
        self._table, slots = self._table.insert_keys(*pair_keys)
        self._seasons.add_links(links, slots, self._table)

    @override
    def tick(self, observation: Observation) -> None:
        if self._seasons.start_window(observation.time_us):
            self._remove_pairs(
                np.setdiff1d(self._table.get_live_slots(), self._seasons.log.get_slots())
            )

    @override
    def predict(self, observation: Observation) -> Prediction:
        lookback, bounds_us, weights, summaries = self._seasons.compute_weights(
            observation.time_us, [(observation.start_us, observation.end_us)]
        )
        if not summaries[0, DAY_COUNT]:
            return super().predict(observation)
        weights[0] = self._weight_cycles(weights[0, :, WEEKLY_MEAN])[:, None]
        slots = self._table.get_live_slots().astype(np.int32)
        profiles = self._seasons.compute_profiles(slots, lookback, bounds_us, weights, summaries)
        counts = profiles[0, :-1, WEEKLY_MEAN]
        rows = self._table.rows[slots[counts > 0]]
        pairs, indices = Pairs.factorize_keys(rows[:, FIRST_KEY], rows[:, SECOND_KEY])
        links = np.empty(pairs.size)
        links[indices] = counts[counts > 0]
        return Prediction(pairs, links)

    @override
    def patience_us(self, schedule: Schedule) -> int:
        week_us = min(WEEK_US, _MAX_IDLE_WINDOWS * schedule.window_us)
        return super().patience_us(schedule) + week_us

    @override
    def node_keys(self) -> Int64s:
        return self._table.copy_live_keys().ravel()

    @override
    def forget(self, keys: Int64s) -> None:
        self._remove_pairs(self._table.scan_for_keys(keys))

    @override
    def state(self) -> State:
        table = self._table
        return {"pairs": table.copy_live_rows(), "seasons": self._seasons.export_state(table)}

    @override
    def restore(self, state: State) -> None:
        self._table = HashTable.from_rows(state["pairs"])
        self._seasons.import_state(state["seasons"], self._table)

    def _weight_cycles(self, weights: Float32s) -> Float32s:
        """Return the weight of each earlier cycle, latest first, given those of the weekly mean."""
        return np.asarray((weights > 0) / np.count_nonzero(weights), np.float32)

    def _remove_pairs(self, slots: Slots) -> None:
        self._table.remove_slots(slots)
        self._seasons.remove_pairs(slots)


class SeasonalNaive(SeasonalMean):
    """Like `SeasonalMean`, but repeats only the latest of those weeks or days."""

    @property
    @override
    def name(self) -> str:
        return "seasonal_naive" if type(self) is SeasonalNaive else super().name

    @override
    def _weight_cycles(self, weights: Float32s) -> Float32s:
        return np.asarray(np.arange(len(weights)) == (weights > 0).argmax(), np.float32)
