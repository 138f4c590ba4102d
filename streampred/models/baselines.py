"""Baseline models, which have no learned parameters."""

import math
from typing import override

import numpy as np

from streampred.data import Links, Pairs, Prediction, State, get_count, orient_pairs
from streampred.errors import InputError
from streampred.event_time import Schedule
from streampred.metrics import Observation
from streampred.models.base import IDLE_TIMEOUT_WINDOWS, Model, StreamContext, ignores_start
from streampred.native import (
    FIRST_KEY,
    FIRST_VALUE,
    SECOND_KEY,
    Float64s,
    HashTable,
    Int64s,
    Slots,
    compile_kernel,
)

# Columns of a pair's row in `Ewma`: the time of its latest link and, as a float64 valid at that
# time, the sum of `exp(-age / time constant)` over its links.
_LATEST_US, _SUM = FIRST_VALUE, FIRST_VALUE + 1
_MIN_SUM = 1e-3  # a pair with a smaller sum is omitted from forecasts and evicted


class Persistence(Model):
    """Extrapolates each pair's link rate in the observation period, by default the last window."""

    @override
    @ignores_start
    def predict(self, observation: Observation) -> Prediction:
        linked = observation.linked
        return Prediction(linked.pairs, np.multiply(linked.counts, observation.stretch))


class Ewma(Model):
    """Extrapolates each pair's exponentially weighted link rate.

    `memory` is the time constant, in windows.
    """

    def __init__(self, memory: float = 1.0) -> None:
        if not 0 < memory < np.inf:
            raise InputError(f"memory must be a positive number of windows, not {memory}")
        self.memory = memory

    @override
    def start(self, stream: StreamContext) -> None:
        self._time_constant_us = float(self.memory * stream.schedule.window_us)
        self._table = HashTable.create_empty(value_count=2, capacity=256)
        self._directed = stream.directed

    @override
    def observe(self, links: Links) -> None:
        self._table, slots = self._table.insert_keys(
            *orient_pairs(links.u, links.v, self._directed)
        )
        rows = self._table.rows
        _update_sums(
            rows,
            rows.view(np.float64),
            slots,
            links.t_us,
            links.kernel_counts,
            self._time_constant_us,
        )

    @override
    def tick(self, observation: Observation) -> None:
        sums = self._decay_sums(self._table.copy_live_rows(), observation.time_us)
        self._table.remove_slots(self._table.get_live_slots()[sums < _MIN_SUM])

    @override
    @ignores_start
    def predict(self, observation: Observation) -> Prediction:
        rows = self._table.copy_live_rows()
        sums = self._decay_sums(rows, observation.time_us)
        rows, sums = rows[sums >= _MIN_SUM], sums[sums >= _MIN_SUM]
        pairs, indices = Pairs.factorize_keys(rows[:, FIRST_KEY], rows[:, SECOND_KEY])
        links, length_us = np.empty(len(sums)), observation.end_us - observation.start_us
        links[indices] = sums * (length_us / self._time_constant_us)
        return Prediction(pairs, links)

    @override
    def patience_us(self, schedule: Schedule) -> int:
        return round(IDLE_TIMEOUT_WINDOWS * max(self.memory, 1) * schedule.window_us)

    @override
    def node_keys(self) -> Int64s:
        return self._table.copy_live_keys().ravel()

    @override
    def forget(self, keys: Int64s) -> None:
        self._table.remove_slots(self._table.scan_for_keys(keys))

    @override
    def state(self) -> State:
        return {"pairs": self._table.copy_live_rows()}

    @override
    def restore(self, state: State) -> None:
        self._table = HashTable.from_rows(state["pairs"])

    def _decay_sums(self, rows: Int64s, time_us: int) -> Float64s:
        decay = np.exp((rows[:, _LATEST_US] - time_us) / self._time_constant_us)
        return rows.view(np.float64)[:, _SUM] * decay


@compile_kernel
def _update_sums(
    ints: Int64s,
    floats: Float64s,
    slots: Slots,
    times_us: Int64s,
    counts: Int64s,
    time_constant_us: float,
) -> None:
    for i in range(len(slots)):
        slot, count = slots[i], get_count(counts, i)
        age_us = ints[slot, _LATEST_US] - times_us[i] if floats[slot, _SUM] else 0
        if age_us > 0:  # an out-of-order link
            floats[slot, _SUM] += count * math.exp(-age_us / time_constant_us)
        else:
            floats[slot, _SUM] = floats[slot, _SUM] * math.exp(age_us / time_constant_us) + count
            ints[slot, _LATEST_US] = times_us[i]
