"""The calls from a stream to the hooks of a user's model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any, override

import numpy as np

from streampred.data import Links, Names, Outcome, Prediction, State
from streampred.data.id_pairs import IdPairs
from streampred.data.stream_ids import NamedLinks, StreamIds
from streampred.errors import InputError, log
from streampred.event_time import Period
from streampred.metrics import Observation
from streampred.metrics.named_observation import NamedObservation
from streampred.models.base import Model, StreamContext, check_prediction, is_built_in
from streampred.models.driver import ModelDriver
from streampred.models.parameters import get_parameter_names
from streampred.models.user.erased_nodes import ErasedNodes
from streampred.models.user.erasure import (
    AmbiguousIntegersError,
    ColumnPath,
    NodeEraser,
    UnsafeErasureError,
)
from streampred.models.user.id_probe import RunModel, probe_id_columns
from streampred.models.user.importing import locate_error
from streampred.models.user.saved_model import SavedModel
from streampred.models.user.saved_objects import export_attributes, import_attributes, import_value
from streampred.native import FIRST_KEY, HashTable, Int64s


def create_driver(
    model: Model, context: StreamContext, run_model: RunModel | None = None
) -> ModelDriver:
    """An erasure needs `run_model` to find small integer ids in a user's model."""
    if is_built_in(type(model)) and not isinstance(model, SavedModel):
        return ModelDriver(model, context)
    return UserModelDriver(model, context, run_model)


class UserModelDriver(ModelDriver):
    """Gives the hooks the stream's own ids, and checks, saves and erases what the model holds."""

    def __init__(self, model: Model, context: StreamContext, run_model: RunModel | None) -> None:
        self.model, self._run_model = model, run_model
        self._id_columns: dict[ColumnPath, bool] | None = None
        with self._locate_errors("start"):
            super().__init__(model, context)
        # A model with a history that does not list its nodes may hold any node that it has seen.
        self._tracks_nodes = self._defines_hook("observe", "tick", "learn")
        self._tracks_nodes &= not self._defines_hook("node_keys")
        self._seen_nodes = HashTable.create_empty(0, capacity=64)
        self._erased_keys = np.empty(0, np.int64)
        self._has_warned = False
        # The ids that a model has stored must still match after the stream's first string id.
        self._has_seen_integers = False

    @override
    def observe_links(self, links: Links, names: Names) -> None:
        self._track_nodes(np.append(links.u, links.v))
        self._has_seen_integers |= not names.has_string_ids
        if is_built_in(self.model.observe):
            self.model.observe(links)
            return
        for batch in [links] if self.model.accepts_counts else links.expand_counts():
            with self._locate_errors("observe"):
                self.model.observe(NamedLinks.from_links(batch, self._get_ids(names)))

    @override
    def prepare_observation(self, observation: Observation) -> Observation:
        return NamedObservation(observation, self._get_ids(observation.names))

    @override
    def advance_model(self, observation: Observation) -> None:
        with self._locate_errors("tick"):
            self.model.tick(observation)

    @override
    def predict_periods(
        self, observation: Observation, periods_us: Sequence[Period], training_mask: Sequence[bool]
    ) -> list[Prediction]:
        with self._locate_errors("predict"):
            predictions = super().predict_periods(observation, periods_us, training_mask)
        predictions = [self._encode_prediction(item, observation.names) for item in predictions]
        if self.has_unverified_erasure:
            self._verify_erasure(predictions)
        return predictions

    @override
    def predict_nothing(self, names: Names) -> Prediction:
        return self._encode_prediction(check_prediction(self.model.nothing(), self.model), names)

    @override
    def train_model(
        self,
        prediction: Prediction,
        outcome: Outcome,
        names: Names,
        rng: np.random.Generator | None = None,
    ) -> None:
        prediction = copy(prediction)
        prediction.ids = ids = self._get_ids(names)
        if not (is_built_in(self.model.learn) and is_built_in(self.model.fit)):
            outcome = outcome.attach_ids(ids)
        with self._locate_errors("learn"):
            super().train_model(prediction, outcome, names, rng)

    @override
    def get_node_keys(self) -> Int64s:
        return np.append(self.model.node_keys(), self._seen_nodes.copy_live_rows()[:, FIRST_KEY])

    @override
    def erase_nodes(
        self, node_keys: Int64s, names: Names, memos: list[Any], name: str | None
    ) -> list[Any]:
        nodes = ErasedNodes(node_keys, name, names, self.get_node_keys(), self._has_seen_integers)
        if self._defines_hook("node_keys"):
            with self._locate_errors("forget"):
                return super().erase_nodes(nodes.create_hook_argument(), names, memos, name)
        # Where the user has written the erasure, only certain references to a node count.
        get_id_columns = partial(self._get_id_columns, nodes)
        eraser = NodeEraser(nodes, None if self._defines_hook("forget") else get_id_columns)
        try:
            self._erase_history(eraser)
        except UnsafeErasureError as error:
            if isinstance(self.model, SavedModel) and isinstance(error, AmbiguousIntegersError):
                raise self.model.create_error(str(error)) from None
            raise self._create_erasure_error(str(error)) from None
        if isinstance(self.model, SavedModel):
            if not names.has_string_ids and self.model.has_arrays:
                raise self.model.create_error("it has arrays that node ids may index")
        elif self._tracks_nodes:
            self.has_unverified_erasure = True
            self._erased_keys = np.append(self._erased_keys, node_keys)
        self._seen_nodes.remove_slots(self._seen_nodes.scan_for_keys(node_keys, column_count=1))
        if self._defines_hook("narrow"):
            return memos
        return [None if eraser.holds_nodes(None, memo) else memo for memo in memos]

    @override
    def export_state(self) -> State:
        return {
            "model": export_attributes(self.model.state(), self._get_parameter_names()),
            "user_model": {
                "node_keys": self._seen_nodes.copy_live_rows()[:, FIRST_KEY],
                "has_seen_integers": self._has_seen_integers,
                "has_default_erasure": not self._defines_hook(
                    "state", "restore", "node_keys", "forget", "narrow"
                ),
            },
        }

    @override
    def import_state(self, state: State) -> None:
        saved = state.get("user_model")
        if isinstance(self.model, SavedModel) and not (saved and saved["has_default_erasure"]):
            raise self.model.create_error("it may have its own hooks for checkpoints or erasure")
        if saved:
            self._track_nodes(saved["node_keys"])
            self._has_seen_integers = saved.get("has_seen_integers", False)
        elif "node_counter" in state:  # the best record of the model's nodes before format 6
            self._track_nodes(state["node_counter"]["keys"])
        with self._locate_errors("restore"):
            self.model.restore(import_attributes(state["model"], vars(self.model)))

    @override
    def export_memo(self, memo: Any) -> Any:
        return export_attributes({"memo": memo}, self._get_parameter_names())["memo"]

    @override
    def import_memo(self, saved: Any) -> Any:
        return import_value(saved)

    def _get_id_columns(self, nodes: ErasedNodes) -> dict[ColumnPath, bool]:
        if self._id_columns is None and self._run_model:
            self._id_columns = probe_id_columns(self.model, self.context, nodes, self._run_model)
        return self._id_columns or {}

    def _erase_history(self, eraser: NodeEraser) -> None:
        model = self.model
        if self._defines_hook("forget"):
            with self._locate_errors("forget"):
                model.forget(eraser.nodes.create_hook_argument())
        elif not self._defines_hook("state", "restore"):
            vars(model).update(eraser.erase_attributes(vars(model)))
            return
        elif changes := eraser.erase_attributes(state := dict(model.state())):
            model.start(self.context)  # `restore` expects a model that has just started
            model.restore(state | changes)
        for name, value in model.state().items():
            if eraser.holds_nodes(name, value):
                raise UnsafeErasureError(f"its attribute {name!r} still holds the id")

    def _verify_erasure(self, predictions: list[Prediction]) -> None:
        """Find what no search of the attributes can, such as ids that index a matrix."""
        keys, self._erased_keys = self._erased_keys, np.empty(0, np.int64)
        self.has_unverified_erasure = False
        keys = keys[self._seen_nodes.find_slots(keys, np.zeros_like(keys)) < 0]  # no new link
        if any(np.isin(keys, prediction.pairs.nodes).any() for prediction in predictions):
            raise self._create_erasure_error("it still predicts links for the node")

    def _create_erasure_error(self, cause: str) -> InputError:
        return InputError(
            f"the node cannot be erased from {type(self.model).__name__}: {cause}. Give the model"
            " a method forget(keys) that removes the nodes in keys.ids"
        )

    def _encode_prediction(self, prediction: Prediction, names: Names) -> Prediction:
        pairs: object = prediction.pairs
        if not isinstance(pairs, IdPairs):
            return prediction
        hook = f"{type(self.model).__name__}.predict"
        try:
            encoded, has_conflict = self._get_ids(names).encode_prediction(
                prediction, pairs, self.context.keeps_self_loops
            )
        except InputError as error:
            raise InputError(f"{hook} returned an invalid prediction: {error}") from None
        if has_conflict and not self._has_warned:
            self._has_warned = True
            order = "" if self.context.directed else ", in either order,"
            log.warning("%s repeats a pair%s with different values: using the largest", hook, order)
        return encoded

    def _track_nodes(self, node_keys: Int64s) -> None:
        if self._tracks_nodes:
            keys = np.ascontiguousarray(node_keys)
            self._seen_nodes, _ = self._seen_nodes.insert_keys(keys, np.zeros_like(keys))

    def _get_ids(self, names: Names) -> StreamIds:
        return StreamIds(names, self.context.directed, self._has_seen_integers)

    def _get_parameter_names(self) -> list[str]:
        return get_parameter_names(type(self.model))

    def _defines_hook(self, *hooks: str) -> bool:
        """Return whether the model replaces the default of any of `hooks`."""
        return any(
            getattr(getattr(self.model, hook), "__func__", None) is not getattr(Model, hook)
            for hook in hooks
        )

    @contextmanager
    def _locate_errors(self, hook: str) -> Iterator[None]:
        """Add the user's line to the errors that a command prints without a traceback."""
        try:
            yield
        except (InputError, OSError) as error:
            if location := locate_error(error):
                suffix = f", in {type(self.model).__name__}.{hook}{location}"
                if isinstance(error, OSError) and error.strerror:
                    error.strerror += suffix
                else:
                    error.args = (f"{error}{suffix}",)
            raise
