"""The values that a checkpoint can hold."""

from dataclasses import is_dataclass
from datetime import tzinfo
from typing import Any, NamedTuple

import numpy as np

# Plain values, numeric arrays and the records of the checkpoint schema, in built-in containers.
type State = dict[str, Any]

PLAIN_TYPES = (str, int, float, bool, type(None))


class SavedObject(NamedTuple):
    """A container of a user's model, such as a `Counter`, as the arguments that rebuild it."""

    kind: str
    arguments: tuple[Any, ...]


def is_numeric_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"


def is_serializable(value: Any) -> bool:
    """Return whether `value` consists only of what a `State` may hold.

    >>> is_serializable({"sums": (1, np.zeros(2))}), is_serializable([len])
    (True, False)
    """
    if type(value) in (list, tuple, set, dict):
        return all(map(is_serializable, value.items() if type(value) is dict else value))
    is_record = type(value).__module__.startswith("streampred.") and (
        is_dataclass(value) or isinstance(value, tuple)
    )
    is_plain = type(value) in PLAIN_TYPES or isinstance(value, tzinfo)
    return is_plain or is_record or is_numeric_array(value)
