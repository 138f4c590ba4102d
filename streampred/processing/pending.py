"""The forecasts whose windows have not closed, and the choice of those that train the model."""

import random
from dataclasses import dataclass, replace
from typing import Any, Self

from streampred.data import Forecast, PairCounts, Prediction, State, find_indices
from streampred.event_time import Schedule
from streampred.models.base import Model
from streampred.models.driver import ModelDriver
from streampred.native import Int64s

MAX_TRAINING_BOUNDARIES = 4  # per window length, which bounds the work when the step is short
LATER_TRAINING_LEADS = 3  # per training boundary, or per window length if the step is longer


def select_training_leads(schedule: Schedule, boundary_index: int, lead_count: int) -> set[int]:
    """Return the indices of the leads of a boundary that the model will learn from.

    >>> select_training_leads(Schedule("1h"), 0, 7)
    {0, 2, 4, 6}
    """
    window_us, step_us = schedule.window_us, schedule.step_us
    if boundary_index % -(-window_us // (MAX_TRAINING_BOUNDARIES * step_us)):
        return set()
    sample_size = LATER_TRAINING_LEADS * max(step_us // window_us, 1)
    if lead_count <= 1 + sample_size:
        return set(range(lead_count))
    # The offset is random, because a fixed rotation would tie each lead to certain times of day.
    offset, stride = random.Random(boundary_index).random(), (lead_count - 1) / sample_size
    return {0, *(1 + int((stratum + offset) * stride) for stratum in range(sample_size))}


@dataclass(slots=True)
class PendingForecast:
    forecast: Forecast
    observed: PairCounts  # the links in its observation period
    training_prediction: Prediction | None = None  # with its memo, if the model will learn from it

    @classmethod
    def from_prediction(
        cls, forecast: Forecast, prediction: Prediction, observed: PairCounts, trains: bool
    ) -> Self:
        """`prediction` is that of `forecast`, with its memo. Only a first lead keeps model data."""
        memo = prediction.memo if trains else None
        if trains and not forecast.lead_index:
            return cls(forecast, observed, None if memo is None else prediction)
        if type(prediction) is not Prediction:
            forecast = forecast.replace_prediction(_copy_scored_values(prediction))
        return cls(forecast, observed, _attach_memo(forecast.prediction, memo))

    @classmethod
    def from_state(cls, state: State, forecast: Forecast, driver: ModelDriver) -> Self:
        forecast.hubs_skipped = state["hubs_skipped"]
        memo = driver.import_memo(state["memo"])
        return cls(forecast, state["observed"], _attach_memo(forecast.prediction, memo))

    @property
    def memo(self) -> Any:
        return self.training_prediction.memo if self.training_prediction else None

    def export_state(self, driver: ModelDriver) -> State:
        forecast = self.forecast
        return {
            "period_us": [forecast.start_us, forecast.end_us],
            "issued_us": forecast.issued_us,
            "lead_index": forecast.lead_index,
            "prediction": forecast.prediction.drop_model_data(),
            "hubs_skipped": forecast.hubs_skipped,
            "observed": self.observed,
            "memo": driver.export_memo(self.memo),
        }

    def get_node_keys(self) -> tuple[Int64s, Int64s]:
        """Return the nodes of the predicted and of the observed pairs."""
        return self.forecast.prediction.pairs.nodes, self.observed.pairs.nodes

    def drop_nodes(self, node_keys: Int64s, model: Model, memo: Any) -> PendingForecast:
        """Return a copy without model data, or the pairs that contain any of `node_keys`."""
        prediction = self.forecast.prediction
        # The leads of a horizon share their arrays, so only those that change are copied.
        is_predicted, is_observed = (_has_any(nodes, node_keys) for nodes in self.get_node_keys())
        if is_predicted:
            prediction, rows = prediction.drop_nodes(node_keys)
            memo = None if memo is None else model.narrow(memo, rows)
        else:
            prediction = prediction.drop_model_data()
        return PendingForecast(
            self.forecast.replace_prediction(prediction),
            self.observed.drop_nodes(node_keys) if is_observed else self.observed,
            _attach_memo(prediction, memo),
        )


def _copy_scored_values(prediction: Prediction) -> Prediction:
    """Like `drop_model_data`, but retain no array that has the values of all leads."""
    plain = prediction.drop_model_data()
    for name, values in plain.get_columns().items():
        if values.base is not None:
            setattr(plain, name, values.copy())
    return plain


def _has_any(sorted_keys: Int64s, node_keys: Int64s) -> bool:
    return bool((find_indices(sorted_keys, node_keys) >= 0).any())


def _attach_memo(prediction: Prediction, memo: Any) -> Prediction | None:
    return None if memo is None else replace(prediction, memo=memo)
