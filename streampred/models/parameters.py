"""Introspection of classes whose constructor parameters are their configuration, as in River."""

import inspect
from annotationlib import Format
from copy import deepcopy
from typing import Any


def get_parameter_names(cls: type) -> list[str]:
    # The default format raises NameError for an annotation that is imported only for type checking.
    return list(inspect.signature(cls, annotation_format=Format.FORWARDREF).parameters)


def create_instance[T](original: T, **overrides: Any) -> T:
    """Return a new instance with copies of the parameters of `original`, and none of its state."""
    parameters = {name: getattr(original, name) for name in get_parameter_names(type(original))}
    return type(original)(**deepcopy(parameters) | overrides)
