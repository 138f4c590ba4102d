"""The spread of the link counts of nodes and groups around their forecasts, by lead class.

Learning only stores a bounded sample of recent cells. The distribution is fitted to that sample
when an interval is requested, so a run without aggregates does not pay for it.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streampred.data import State, Total
from streampred.data.cells import EXPECTED, GROUP
from streampred.models.adaptive.count_intervals import CountModel
from streampred.native import Float32s, Float64s, Int64s

# The prior weight of each term of the excess variance. Three are independent between pairs: the
# mean, bursts, and each pair's own factor. Four are correlated: the factors of a node, of the whole
# cell and of the stream, and the error of a model that has seen few days.
_PRIOR = CountModel(np.log([0.2, 5.0, 0.15, 0.12, 0.04, 0.3, 2.0]))
# Added to the log weights for each lead class beyond the one that they were fitted to.
_LEAD_CLASS_STEP = np.array([0, 0.03, 0.05, 0.1, 0.1, 0.0, 0.1])
_MIN_MEAN = 1e-9
MIN_SAMPLED_MEAN = 0.5  # a smaller count is nearly always 0, and shows little about the spread
_MAX_CELLS, _CELLS_PER_WINDOW, _FIRST_CELLS = 768, 24, 160


class CellSample(NamedTuple):
    """Scored cells, oldest first."""

    columns: Float32s  # the mean, the variance terms, the actual count and the sampling weight
    node_keys: Int64s  # for erasure; 0 for a pair of groups


@dataclass(frozen=True, eq=False)
class CellSamples:
    """Immutable, so that forecasts can share it. The keys are `(kind of cell, lead class)`."""

    samples: dict[tuple[int, int], CellSample] = field(default_factory=dict)
    _models: dict[tuple[int, int], CountModel] = field(default_factory=dict)

    def fit_model(self, kind: int, lead_class: int) -> CountModel:
        """Return a model whose prior is that of the shortest lead with a sample."""
        if (key := (kind, lead_class)) not in self._models:
            first_class = min(
                (other for other_kind, other in self.samples if other_kind == kind), default=0
            )
            model, steps = _PRIOR, lead_class
            if lead_class != first_class:
                model, steps = self.fit_model(kind, first_class), lead_class - first_class
            model = model._replace(log_weights=model.log_weights + steps * _LEAD_CLASS_STEP)
            if key in self.samples and (columns := self.samples[key].columns.astype(float)).size:
                weights = columns[-1] / columns[-1].mean()
                model = model.fit_counts(columns[0], columns[1:-2], columns[-2], weights)
            self._models[key] = model
        return self._models[key]

    def drop_nodes(self, node_keys: Int64s) -> CellSamples:
        samples = {}
        for (kind, lead_class), (columns, keys) in self.samples.items():
            is_retained = ~np.isin(keys, node_keys) | (kind == GROUP)
            samples[kind, lead_class] = CellSample(columns[:, is_retained], keys[is_retained])
        return CellSamples(samples)

    def export_state(self) -> list[State]:
        return [
            {"kind": kind, "lead_class": lead_class, "columns": columns, "node_keys": keys}
            for (kind, lead_class), (columns, keys) in self.samples.items()
        ]

    @staticmethod
    def from_state(state: list[State]) -> CellSamples:
        return CellSamples(
            {
                (item["kind"], item["lead_class"]): CellSample(item["columns"], item["node_keys"])
                for item in state
            }
        )


class Dispersion(NamedTuple):
    """The spread of the cells of one forecast."""

    samples: CellSamples
    lead_class: int = 0
    age: float = 0.0  # of the stream when the forecast was issued, in days or longer windows

    @staticmethod
    def from_state(state: State) -> Dispersion:
        samples = CellSamples.from_state(state["samples"])
        return Dispersion(samples, state["lead_class"], state["age"])

    def export_state(self) -> State:
        samples = self.samples.export_state()
        return {"samples": samples, "lead_class": self.lead_class, "age": self.age}

    def drop_nodes(self, node_keys: Int64s) -> Dispersion:
        return self._replace(samples=self.samples.drop_nodes(node_keys))

    def compute_bounds(
        self, kind: int, moments: Float64s, total: Total | None, level: float
    ) -> tuple[Int64s, Int64s]:
        columns = self._compute_columns(moments, total)
        model = self.samples.fit_model(kind, self.lead_class)
        return model.compute_bounds(columns[0], columns[1:], level)

    def add_cells(
        self,
        kind: int,
        moments: Float64s,
        total: Total | None,
        counts: Float64s,
        node_keys: Int64s,
        window_count: int,
    ) -> Dispersion:
        """Return a copy that has learned from some of the cells of a scored window.

        `window_count` is the number of windows learned so far. The first contribute more cells.
        """
        rows = np.flatnonzero(moments[EXPECTED] >= MIN_SAMPLED_MEAN)
        if not (cell_count := len(rows)):
            return self
        if cell_count > (limit := max(_CELLS_PER_WINDOW, _FIRST_CELLS // (window_count + 1))):
            # A systematic sample, with an offset that varies between windows.
            offset = window_count * math.pi % 1
            rows = rows[((np.arange(limit) + offset) * (cell_count / limit)).astype(np.int64)]
        weights = np.full(len(rows), cell_count / len(rows))
        columns = self._compute_columns(moments[:, rows], total)
        sample = CellSample(
            np.vstack([columns, counts[rows], weights], dtype=np.float32), node_keys[rows]
        )
        samples, key = self.samples.samples, (kind, self.lead_class)
        if key in samples:
            old = samples[key]
            sample = CellSample(
                np.hstack([old.columns, sample.columns])[:, -_MAX_CELLS:],
                np.append(old.node_keys, sample.node_keys)[-_MAX_CELLS:],
            )
        return self._replace(samples=CellSamples(samples | {key: sample}))

    def _compute_columns(self, moments: Float64s, total: Total | None) -> Float64s:
        """Return the means, and then the terms of the excess variance."""
        assert total is not None
        means = np.maximum(moments[EXPECTED], _MIN_MEAN)
        log_deviation = (math.log1p(total.high) - math.log1p(total.low)) / 2.563  # 80% of a normal
        factors = 1.0, log_deviation**2, 1 / (1 + self.age) ** 2
        return np.vstack([means, means, moments[1:], np.outer(factors, means**2)])
