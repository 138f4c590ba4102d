"""The calls from a stream to its model's hooks."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from streampred.data import Links, Names, Outcome, Prediction, State
from streampred.errors import InputError
from streampred.event_time import Period
from streampred.metrics import Observation
from streampred.models.base import Model, StreamContext, predict_periods
from streampred.native import Int64s


@runtime_checkable
class ModelDataImporter(Protocol):
    """A model whose predictions keep their explanations and distributions in a checkpoint."""

    def import_model_data(self, prediction: Prediction, state: State, names: Names) -> Prediction:
        """Return the plain `prediction` with the `state` that its `export_model_data` returned."""

    def recover_model_data(self, prediction: Prediction, issued_us: int) -> State:
        """Return that state from the memo of the latest `prediction`, for formats before 6."""


class ModelDriver:
    """Starts a built-in model, and passes its arguments and results unchanged."""

    has_unverified_erasure = False  # whether the next prediction must show that nodes are gone

    def __init__(self, model: Model, context: StreamContext) -> None:
        self.model, self.context = model, context
        model.start(context)

    def observe_links(self, links: Links, names: Names) -> None:
        self.model.observe(links)

    def prepare_observation(self, observation: Observation) -> Observation:
        """Return the argument of `advance_model` and `predict_periods`."""
        return observation

    def advance_model(self, observation: Observation) -> None:
        self.model.tick(observation)

    def predict_periods(
        self, observation: Observation, periods_us: Sequence[Period], training_mask: Sequence[bool]
    ) -> list[Prediction]:
        return predict_periods(self.model, observation, periods_us, training_mask)

    def predict_nothing(self, names: Names) -> Prediction:
        return self.model.nothing()

    def train_model(
        self,
        prediction: Prediction,
        outcome: Outcome,
        names: Names,
        rng: np.random.Generator | None = None,
    ) -> None:
        """Call `learn`, or `fit` if there is an `rng`."""
        if rng is None:
            self.model.learn(prediction, outcome)
        else:
            self.model.fit(prediction, outcome, rng)

    def get_node_keys(self) -> Int64s:
        """Return the nodes whose ids the stream must keep for the model."""
        return self.model.node_keys()

    def erase_nodes(
        self, node_keys: Int64s, names: Names, memos: list[Any], name: str | None
    ) -> list[Any]:
        """Erase the nodes, and return `memos` with None for each one that must be discarded.

        `name` is the id in an explicit request, and None if the nodes have expired.
        """
        self.model.forget(node_keys)
        if name is not None and np.isin(node_keys, self.model.node_keys()).any():
            raise InputError(f"the {self.model.name} model kept the node: give it a forget method")
        return memos

    def export_state(self) -> State:
        return {"model": self.model.state()}

    def import_state(self, state: State) -> None:
        self.model.restore(state["model"])

    def export_memo(self, memo: Any) -> Any:
        return memo

    def import_memo(self, saved: Any) -> Any:
        return saved
