"""Replacement of a `defaultdict`'s lambda, which can be neither pickled nor saved, by its value."""

import numbers
from collections import defaultdict, deque
from collections.abc import Collection
from copy import copy, deepcopy
from dataclasses import dataclass
from types import FunctionType
from typing import Any

_CONSTRUCTOR_NAMES = frozenset({
    *("collections", "defaultdict", "Counter", "OrderedDict", "deque", "dict", "list", "set"),
    *("int", "float", "math", "inf", "nan", "np", "numpy", "zeros", "ones", "full", "array"),
})  # fmt: skip


@dataclass(frozen=True)
class ConstantFactory:
    value: Any

    def __call__(self) -> Any:
        return deepcopy(self.value)


def is_constant_factory(factory: object, parameter_names: Collection[str]) -> bool:
    """Return whether a function reads only constructors, constants and the model's parameters.

    >>> is_constant_factory(lambda: deque(maxlen=3), ()), is_constant_factory(lambda: input(), ())
    (True, False)
    """
    if not isinstance(factory, FunctionType):
        return False
    code = factory.__code__
    cells = zip(code.co_freevars, factory.__closure__ or (), strict=True)
    return all(
        name in _CONSTRUCTOR_NAMES or name in parameter_names or name.isupper()
        for name in code.co_names
    ) and all(
        name == "self" or isinstance(cell.cell_contents, numbers.Number) for name, cell in cells
    )


def replace_lambdas(value: Any, parameter_names: Collection[str]) -> Any:
    """Return `value`, or a copy of it in which each constant factory is a `ConstantFactory`."""
    if not isinstance(value, dict | list | deque):
        return value
    result = value
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if (replaced := replace_lambdas(item, parameter_names)) is not item:
            result = copy(value) if result is value else result
            result[key] = replaced
    factory: Any = getattr(value, "default_factory", None)
    if isinstance(result, defaultdict) and is_constant_factory(factory, parameter_names):
        result = copy(result)
        result.default_factory = ConstantFactory(replace_lambdas(factory(), parameter_names))
    return result
