"""The per-window history of a stream's scores and model weights, for charts."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streampred.data import Forecast, Outcome, ScoreAccumulator, State, Total
from streampred.models.base import Model
from streampred.native import Float64s

SCORE_COLUMNS = (
    "start_us",
    "end_us",
    "tp",
    "predicted",
    "appeared",
    "persistence_tp",
    "persistence_predicted",
    "total",
    "low",
    "high",
)

_SAMPLE_INTERVAL_DIVISOR = 32


class WindowScore(NamedTuple):
    start_us: int
    end_us: int
    scores: ScoreAccumulator
    hubs_skipped: int
    total: Total | None
    persistence: ScoreAccumulator | None = None

    @staticmethod
    def from_outcome(forecast: Forecast, outcome: Outcome) -> WindowScore:
        return WindowScore(
            forecast.start_us,
            forecast.end_us,
            outcome.tally,
            forecast.hubs_skipped,
            forecast.prediction.total,
            outcome.persistence,
        )


def create_score_table(windows: Sequence[WindowScore]) -> Float64s:
    """Return one row of `SCORE_COLUMNS` per window. Missing values are NaN."""
    table = np.full((len(windows), len(SCORE_COLUMNS)), np.nan)
    if windows:
        table[:, :2] = [window[:2] for window in windows]
        table[:, 2:5] = np.array([window.scores.sums for window in windows]).sum(axis=1)
        if baselines := [window.persistence.sums for window in windows if window.persistence]:
            table[:, 5:7] = np.array(baselines).sum(axis=1)[:, :2]
        table[:, 7:] = [window.total[:3] if window.total else [np.nan] * 3 for window in windows]
        table[:, 7] = np.where(np.isnan(table[:, 7]), table[:, 3], table[:, 7])
    return table


class WeightHistory:
    """Samples of a model's weights, at an interval that grows with the number of windows."""

    def __init__(self, window_count: int = 0) -> None:
        self.samples: list[tuple[int, dict[str, float]]] = []
        self._window_count, self._next_sample_at = window_count, 0

    @staticmethod
    def from_state(state: State) -> WeightHistory:
        history = WeightHistory(state["window_count"])
        history._next_sample_at = state["next_sample_at"]
        for time_us, row in zip(state["times_us"].tolist(), state["values"].tolist(), strict=True):
            items = zip(state["names"], row, strict=True)
            weights = {name: value for name, value in items if not math.isnan(value)}
            history.samples.append((time_us, weights))
        return history

    def record_window(self, model: Model, time_us: int) -> None:
        """Count a scored window, and sample the weights of `model` if a sample is due."""
        self._window_count += 1
        if self._window_count >= self._next_sample_at:
            self._next_sample_at = (
                self._window_count + self._window_count // _SAMPLE_INTERVAL_DIVISOR
            )
            self.sample_weights(model, time_us)

    def sample_weights(self, model: Model, time_us: int) -> None:
        """Sample the weights of `model`, replacing an earlier sample at `time_us`."""
        if self.samples and self.samples[-1][0] == time_us:
            self.samples.pop()
        if weights := flatten_weights(model.weights):
            self.samples.append((time_us, weights))

    def list_samples(self, model: Model, time_us: int) -> list[tuple[int, dict[str, float]]]:
        """Return the samples before `time_us`, and then the current weights of `model`."""
        earlier = [sample for sample in self.samples if sample[0] < time_us]
        weights = flatten_weights(model.weights)
        return [*earlier, (time_us, weights)] if weights else earlier

    def drop_after(self, time_us: int) -> None:
        self.samples = [sample for sample in self.samples if sample[0] <= time_us]

    def retain_names(self, model: Model) -> None:
        """Drop the weights that `model` no longer has from all samples."""
        names = flatten_weights(model.weights).keys()
        self.samples = [
            (time_us, {name: value for name, value in weights.items() if name in names})
            for time_us, weights in self.samples
        ]

    def export_state(self) -> State:
        names = list(dict.fromkeys(name for _, weights in self.samples for name in weights))
        rows = [[weights.get(name, math.nan) for name in names] for _, weights in self.samples]
        return {
            "window_count": self._window_count,
            "next_sample_at": self._next_sample_at,
            "names": names,
            "times_us": np.array([time_us for time_us, _ in self.samples], np.int64),
            "values": np.array(rows),
        }


def flatten_weights(weights: dict[str, Any], prefix: str = "") -> dict[str, float]:
    """Return the numeric leaves of nested `weights`, keyed by their space-separated path.

    >>> flatten_weights({"C1": {"cn": 0.5}, "note": "text"})
    {'C1 cn': 0.5}
    """
    flattened: dict[str, float] = {}
    for name, value in weights.items():
        if isinstance(value, dict):
            flattened |= flatten_weights(value, f"{prefix}{name} ")
        elif isinstance(value, int | float):
            flattened[f"{prefix}{name}"] = float(value)
    return flattened
