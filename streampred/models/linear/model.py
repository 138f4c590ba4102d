"""The `linear` model: the method of Arnoux, Tabourier and Latapy, trained online."""

import math
from typing import Any, override

import numpy as np
lazy from river.optim.base import Optimizer

from streampred.data import Links, Names, Outcome, Prediction, State
from streampred.errors import InputError
from streampred.event_time import Schedule
from streampred.metrics import (
    NEIGHBOURHOOD_METRICS,
    PAPER_METRICS,
    MetricSet,
    MetricsOption,
    Observation,
)
from streampred.models.base import Model, StreamContext
from streampred.models.linear.allocation import LinearPrediction, MetricIndex, TrainingExample
from streampred.models.parameters import get_parameter_names
from streampred.models.total import TotalForecaster, get_weekend_timeout_us
from streampred.native import Float64s, Int64s, compile_kernel
lazy from streampred.models.linear import optimizers

TOTALS = ("constant", "learned")

# Neighbourhood metrics are nonzero for many pairs that never link, so their weights start low.
_NEIGHBOURHOOD_LOG_ALPHA = -5.0
_MIN_LOG_ALPHA = -12.0  # relative to the largest weight; the bound keeps gradients from vanishing
_FIT_RESTARTS, _FIT_STEPS = 4, 400


class Linear(Model):
    """Distributes a predicted total over the pairs, by a weighted sum of normalised `metrics`.

    After each window, the River `optimizer` takes one step on the logarithms of the weights.
    `total="constant"` extrapolates the observed link rate, and `total="learned"` forecasts the
    total with daily and weekly seasonality.
    """

    choices: tuple[str, ...] = ("metrics", "total")
    _class_names: tuple[str, ...] = ("all",)

    def __init__(
        self,
        metrics: MetricsOption = PAPER_METRICS,
        optimizer: Optimizer | None = None,
        total: str = "constant",
    ) -> None:
        self.metrics = metrics if isinstance(metrics, str) else tuple(metrics)
        self.optimizer, self.total = optimizer, total
        if total not in TOTALS:
            raise InputError(f"unknown total {total!r}: choose from {', '.join(TOTALS)}")
        if optimizer is not None:
            optimizers.check_array_support(optimizer)
        self._metric_names = MetricSet(self.metrics).names
        if not self._metric_names:
            raise InputError(f"the {self.name} model needs at least one metric")

    @override
    def start(self, stream: StreamContext) -> None:
        log_alpha = [
            _NEIGHBOURHOOD_LOG_ALPHA * (name in NEIGHBOURHOOD_METRICS)
            for name in self._metric_names
        ]
        self._set_log_alpha(np.tile(log_alpha, (len(self._class_names), 1)))
        self._optimizer = (
            self.optimizer.clone() if self.optimizer else optimizers.create_online_optimizer()
        )
        self._total_forecaster = (
            TotalForecaster(stream.schedule, np.random.default_rng(stream.seed % 2**64))
            if self.total == "learned"
            else None
        )

    @override
    def observe(self, links: Links) -> None:
        if self._total_forecaster:
            self._total_forecaster.add_links(links)

    @override
    def tick(self, observation: Observation) -> None:
        if self._total_forecaster:
            self._total_forecaster.set_clock(observation.time_us)

    @override
    def predict(self, observation: Observation) -> Prediction:
        forecaster = self._total_forecaster
        if not (observation.linked.total or forecaster):
            return Prediction.create_empty()
        total, total_memo = forecaster.predict_total(observation) if forecaster else (None, None)
        total_links = total.median if total else observation.linked.total * observation.stretch
        index = self._build_index(observation)
        return LinearPrediction(
            observation.metrics.pairs,
            index.allocate_links(self._alpha, total_links),
            total=total,
            memo=(index, total_memo),
            index=index,
            alpha=self._alpha,
            metric_names=self._metric_names,
        )

    @override
    def learn(self, prediction: Prediction, outcome: Outcome) -> None:
        if self._total_forecaster:
            self._total_forecaster.learn_total(prediction.memo[1], outcome.appeared.total)
        example = self._build_example(prediction.memo[0], outcome)
        if example.linked_count:
            self._apply_gradient_step(self._optimizer, example)

    @override
    def fit(self, prediction: Prediction, outcome: Outcome, rng: np.random.Generator) -> None:
        example = self._build_example(prediction.memo[0], outcome)
        best_score, best_log_alpha = 0.0, self._log_alpha.copy()
        for _ in range(_FIT_RESTARTS):
            self._set_log_alpha(np.log(rng.uniform(0.01, 1, self._alpha.shape)))
            optimizer = optimizers.create_holdout_optimizer()
            for _ in range(_FIT_STEPS):
                log_alpha = self._log_alpha.copy()
                if (score := self._apply_gradient_step(optimizer, example)) > best_score:
                    best_score, best_log_alpha = score, log_alpha
        self._set_log_alpha(best_log_alpha)

    @override
    def patience_us(self, schedule: Schedule) -> int:
        weekend_us = get_weekend_timeout_us(schedule) if self.total == "learned" else 0
        return max(super().patience_us(schedule), weekend_us)

    @override
    def narrow(self, memo: Any, rows: Int64s) -> Any:
        return memo[0].select_pairs(rows), memo[1]

    @override
    def state(self) -> State:
        parameter_names = get_parameter_names(type(self._optimizer))
        return {
            "log_alpha": self._log_alpha,
            "optimizer": {
                name: value
                for name, value in vars(self._optimizer).items()
                if name not in parameter_names
            },
            "totals": self._total_forecaster and self._total_forecaster.export_state(),
        }

    @override
    def restore(self, state: State) -> None:
        self._set_log_alpha(state["log_alpha"].copy())
        vars(self._optimizer).update(state["optimizer"])
        if self._total_forecaster:
            self._total_forecaster.import_state(state["totals"])

    def import_model_data(self, prediction: Prediction, state: State, names: Names) -> Prediction:
        return LinearPrediction(**vars(prediction), **state, metric_names=self._metric_names)

    def recover_model_data(self, prediction: Prediction, issued_us: int) -> State:
        return {"index": prediction.memo[0], "alpha": self._alpha}

    @property
    @override
    def weights(self) -> dict[str, object]:
        by_class = [
            dict(zip(self._metric_names, row, strict=True))
            for row in (self._alpha / self._alpha.sum()).tolist()
        ]
        return (
            by_class[0]
            if len(by_class) == 1
            else dict(zip(self._class_names, by_class, strict=True))
        )

    def _build_index(self, observation: Observation) -> MetricIndex:
        return MetricIndex(observation.metrics.values)

    def _build_example(self, index: MetricIndex, outcome: Outcome) -> TrainingExample:
        return index.build_example(outcome, float(outcome.appeared.total))

    def _apply_gradient_step(self, optimizer: Optimizer, example: TrainingExample) -> float:
        """Update the weights, and return the score before the update."""
        score, gradient = example.compute_score(self._alpha)
        optimizer.step(self._log_alpha, -gradient)
        self._set_log_alpha(self._log_alpha)
        return score

    def _set_log_alpha(self, log_alpha: Float64s) -> None:
        self._log_alpha, self._alpha = log_alpha, np.empty(log_alpha.shape)
        _normalize_weights(log_alpha, self._alpha)


@compile_kernel
def _normalize_weights(log_alpha: Float64s, alpha: Float64s) -> None:
    """Shift `log_alpha` to a maximum of 0, bound it, and write its exponential to `alpha`."""
    maximum = log_alpha[0, 0]
    for value in log_alpha.flat:
        maximum = max(maximum, value)
    for index, value in np.ndenumerate(log_alpha):
        log_alpha[index] = max(value - maximum, _MIN_LOG_ALPHA)
        alpha[index] = math.exp(log_alpha[index])
