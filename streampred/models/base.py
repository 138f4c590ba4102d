"""The model interface."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from river import base

from streampred.data import Links, Outcome, Prediction, State, is_serializable
from streampred.errors import InputError
from streampred.event_time import Period, Schedule
from streampred.metrics import MAX_CANDIDATES, MetricsOption, Observation
from streampred.models.factories import replace_lambdas
from streampred.models.parameters import get_parameter_names
from streampred.native import Int64s

IDLE_TIMEOUT_WINDOWS = 16

# By the model's id. As an attribute, a lock would become part of the model's state and pickle.
_weights_locks: dict[int, AbstractContextManager[Any]] = {}


@dataclass(frozen=True)
class StreamContext:
    schedule: Schedule
    directed: bool = False
    seed: int = 0
    max_candidates: int = MAX_CANDIDATES
    keeps_self_loops: bool = False
    has_ranker: bool = False
    is_scored_only: bool = False  # whether forecasts are only scored, so extra tables go unread


class Model(base.Base, ABC):
    """The base class of models. Only `predict` is required.

    >>> class Half(Model):
    ...     def predict(self, observation):
    ...         return Prediction(observation.linked.pairs, observation.linked.counts / 2)

    As in River, the constructor only stores the configuration, each parameter in an attribute of
    the same name. The engine copies the model and calls `start` once. It then calls `observe` as
    links arrive and, at each boundary, `learn` for a predicted period that has ended, then `tick`,
    then `predict`.

    Links, pair counts, metrics, outcomes and predictions have `to_polars`, `to_pandas` and
    `to_dict`, and iterate as rows, all in the user's own ids. Their arrays identify nodes by int64
    node keys, and times by integer microseconds since the Unix epoch. A period includes its start
    and excludes its end.

    Attributes:
        metrics: The names or `Metric` instances to compute for `observation.metrics`.
        choices: The constructor parameters that `Engine` may set from its own keywords.
        accepts_counts: Whether `observe` reads `links.counts`. Otherwise a row with a count is
            passed to it as that many rows.
    """

    metrics: MetricsOption = ()
    choices: tuple[str, ...] = ()
    accepts_counts = False

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if isinstance(weights := vars(cls).get("weights"), property) and weights.fget:
            type.__setattr__(cls, "weights", weights.getter(_lock_getter(weights.fget)))

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def __getstate__(self) -> object:
        state = super().__getstate__()
        if is_built_in(type(self)):
            return state
        return replace_lambdas(state, get_parameter_names(type(self)))

    def start(self, stream: StreamContext) -> None:
        """Initialise the per-stream state. Called once, before the first link and any `restore`.

        Args:
            stream: Has `directed`, `keeps_self_loops`, `seed`, `max_candidates` and `schedule`,
                whose `window_us`, `step_us`, `observe_us` and `lead_us` are the configured
                durations.
        """

    def observe(self, links: Links) -> None:
        """Add `links` to the model's own history, if it needs more than the observation period.

        The resulting state must not depend on how the stream is split into batches.

        Args:
            links: A non-empty batch. `t_us`, `u` and `v` are int64 arrays of equal length, with the
                time and the two node keys of each row. `counts` is None if each row is one link,
                and otherwise holds the number of links in each row.
        """

    def tick(self, observation: Observation) -> None:
        """Advance the model's own history to the boundary `observation.time_us`.

        Called before `predict` at each boundary with a forecast, also when learning is frozen. It
        is not called for `Engine.forecast`.

        Args:
            observation: The same object that `predict` receives next.
        """

    @abstractmethod
    def predict(self, observation: Observation) -> Prediction:
        """Predict the links in `[observation.start_us, observation.end_us)`.

        It must not modify the model, because `Engine.forecast` may call it at any time.

        Args:
            observation: The observation period `[from_us, time_us)`, valid only during this call.
                `linked` has the `pairs` that linked, their link `counts` and the `total`.
                `metrics` has the candidate `pairs`, and `metrics[name]` one value for each.
                `stretch` is the length of the predicted period divided by that of the observed one.

        Returns:
            `Prediction(pairs, links)` with the predicted link count of each pair, or a `Prediction`
            of a dict or a data frame. Optional fields are `probability` (of at least one link, per
            pair), `expected` (the mean link count, per pair) and `memo` (any data for `learn`,
            which is skipped if `memo` is None).
            Link counts must be finite and at least 0.
        """

    def predict_horizon(
        self, observation: Observation, periods_us: Sequence[Period], training_mask: Sequence[bool]
    ) -> list[Prediction]:
        """Return a prediction for each of several periods. The default calls `predict` for each.

        Args:
            observation: As for `predict`. Its period is the first of `periods_us`.
            periods_us: Consecutive windows, as `(start_us, end_us)`. While `streampred.predict`
                trains, it passes only the first and those that train.
            training_mask: By period, whether `learn` will receive its prediction. The others need
                no `memo`.
        """
        if not hasattr(self.predict, "ignores_start"):
            return [self.predict(observation.with_period(period_us)) for period_us in periods_us]
        distinct_us = {end_us - start_us: (start_us, end_us) for start_us, end_us in periods_us}
        by_length = {
            length_us: self.predict(observation.with_period(period_us))
            for length_us, period_us in distinct_us.items()
        }
        return [by_length[end_us - start_us] for start_us, end_us in periods_us]

    def nothing(self) -> Prediction:
        """Return a prediction with no pairs and the same columns as the result of `predict`.

        It replaces `predict` before the first link and after the idle timeout, `patience_us`.
        """
        return Prediction.create_empty()

    def learn(self, prediction: Prediction, outcome: Outcome) -> None:
        """Update the model when a predicted period has ended, unless learning is frozen.

        If the step is shorter than the window, at most four predictions per window are passed.
        With a horizon, each comes with about three of the later leads' predictions.

        Args:
            prediction: An earlier result of `predict` whose `memo` is not None. After a restore or
                an erasure it is a plain `Prediction`, so store all training data in `memo`.
            outcome: `appeared` has the `pairs` that linked in the period, their link `counts` and
                the `total`. `rows[i]` is the row of appeared pair `i` in `prediction`, or negative
                if it was not listed. `observed` has the link counts of the observation period, and
                `tally` the scores of the prediction.
        """

    def fit(self, prediction: Prediction, outcome: Outcome, rng: np.random.Generator) -> None:
        """Train on the single training period of `experiment`. The default calls `learn` once.

        Args:
            prediction: As for `learn`.
            outcome: As for `learn`.
            rng: The seeded generator to use for random initialisation.
        """
        self.learn(prediction, outcome)

    def patience_us(self, schedule: Schedule) -> int:
        """Return the idle timeout: the microseconds after the last link until `predict` is skipped.

        Called once, with the stream's `schedule`. The default is the observation period plus 16
        windows.
        """
        return schedule.observe_us + IDLE_TIMEOUT_WINDOWS * schedule.window_us

    def node_keys(self) -> Int64s:
        """Return the node keys in the model's own history, as an int64 array that may repeat keys.

        The engine retains the ids of these nodes, so that forecasts can name them. Without this
        hook, it retains those of all nodes that a model with a history has seen.
        """
        return np.empty(0, np.int64)

    def forget(self, keys: Int64s) -> None:
        """Erase from the model's own history all data on the nodes in the int64 array `keys`.

        `keys.ids` is the set of their own ids. Without this hook, the engine removes those ids from
        the model's attributes, or raises an `InputError` if it cannot do so safely.
        """

    def narrow(self, memo: Any, rows: Int64s) -> Any:
        """Restrict the memo of a pending prediction after nodes were erased.

        Args:
            memo: The `memo` of a prediction whose period has not ended.
            rows: The ascending indices of the prediction's pairs that remain.

        Returns:
            The memo for only those pairs, or None (the default) to skip `learn` for the prediction.
        """
        return None

    def state(self) -> State:
        """Return a dict with everything that `restore` needs, for checkpoints and pickling.

        Values may be numbers, strings, None, times, arrays and data frames, nested in the standard
        containers. The default returns all attributes except the stream context, the schedule and
        constructor parameters that are not plain values.
        """
        parameter_names = get_parameter_names(type(self))
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(value, StreamContext | Schedule)
            and (name not in parameter_names or is_serializable(value))
        }

    def restore(self, state: State) -> None:
        """Load the dict that `state` returned. Called after `start`, before the first link."""
        vars(self).update(state)

    @property
    def weights(self) -> dict[str, object]:
        """A JSON-serialisable summary of the learned parameters, for reports and the dashboard."""
        return {}


def ignores_start[F: Callable[..., Prediction]](predict: F) -> F:
    """Mark a `predict` that uses only its period's length, so a horizon needs just one call."""
    vars(predict)["ignores_start"] = True
    return predict


def set_weights_lock(model: Model, lock: AbstractContextManager[Any]) -> Model:
    """Return `model`, whose `weights` now hold `lock`, so that any thread may read them."""
    if id(model) not in _weights_locks:
        _weights_locks[id(model)] = lock
        weakref.finalize(model, _weights_locks.pop, id(model), None)
    return model


def predict_periods(
    model: Model,
    observation: Observation,
    periods_us: Sequence[Period],
    training_mask: Sequence[bool],
) -> list[Prediction]:
    """Return the checked predictions of `model`, from `predict` if there is only one period."""
    if len(periods_us) == 1:
        return [check_prediction(model.predict(observation), model)]
    predictions = model.predict_horizon(observation, periods_us, training_mask)
    if not isinstance(predictions, list | tuple) or len(predictions) != len(periods_us):
        raise InputError(
            f"{type(model).__name__}.predict_horizon must return a list with one Prediction for"
            f" each of its {len(periods_us)} periods"
        )
    return [check_prediction(prediction, model) for prediction in predictions]


def check_prediction(prediction: object, model: Model) -> Prediction:
    """Return the result of `model.predict`, or raise an `InputError` if it cannot be scored."""
    if is_built_in(type(model)):
        return cast(Prediction, prediction)
    hook = f"{type(model).__name__}.predict"
    if not isinstance(prediction, Prediction):
        raise InputError(
            f"{hook} must return a Prediction(pairs, links), not {type(prediction).__name__}"
        )
    try:
        prediction.check_values()
    except InputError as error:
        raise InputError(f"{hook} returned an invalid prediction: {error}") from None
    return prediction


def is_built_in(definition: object) -> bool:
    return definition.__module__.startswith("streampred.")


def _lock_getter(getter: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def get_weights(model: Model) -> Any:
        with _weights_locks.get(id(model), nullcontext()):
            return getter(model)

    return get_weights
