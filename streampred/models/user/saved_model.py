"""The placeholder with which nodes are erased from a checkpoint without the user's class."""

from typing import Any, ClassVar, NoReturn, override

import numpy as np

from streampred.data import State
from streampred.errors import InputError
from streampred.event_time import MAX_TIME_US, Schedule
from streampred.models.base import Model


class SavedModel(Model):
    """Holds the saved attributes of a user's model, and refuses to process links."""

    saved_parameters: ClassVar[State]

    @staticmethod
    def from_settings(class_name: str, parameters: State) -> SavedModel:
        attributes = {"saved_parameters": parameters, "metrics": parameters["metrics"] or ()}
        model: SavedModel = type(class_name, (SavedModel,), attributes)()
        return model

    @property
    def has_arrays(self) -> bool:
        return any(isinstance(value, np.ndarray) for value in vars(self).values())

    def create_error(self, cause: str) -> InputError:
        name = type(self).__name__
        return InputError(
            f"this state was saved with your own {name}, and {cause}: give --model MODULE:{name}"
        )

    def _refuse_call(self, *_: Any, **__: Any) -> NoReturn:
        raise self.create_error("it has links that the model must process first")

    observe = tick = predict = nothing = learn = _refuse_call

    @override
    def patience_us(self, schedule: Schedule) -> int:
        return MAX_TIME_US  # so that no boundary is skipped without a call of `tick`
