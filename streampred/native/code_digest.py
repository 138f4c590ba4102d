"""A digest of a function and of everything that it uses, which identifies its machine code.

It does not depend on paths, line numbers or the rest of a module, so an edit or an upgrade compiles
only the kernels that it changes.
"""

import dis
import enum
import functools
import hashlib
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_LOAD_GLOBAL = dis.opmap["LOAD_GLOBAL"]


def compute_digest(value: Any) -> str:
    """Return a digest of `value` that is equal in every process.

    >>> compute_digest([1, np.arange(3)]) == compute_digest([1.0, np.arange(3)])
    False
    """
    return hashlib.sha256(repr(_describe_value(value, frozenset())).encode()).hexdigest()[:24]


def _describe_value(value: Any, names: frozenset[str]) -> object:
    """`names` are the attributes that the code which uses `value` may read from a module."""
    if callable(value) and hasattr(value, "__wrapped__"):  # such as a kernel or an intrinsic
        return type(value).__name__, _describe_value(value.__wrapped__, names)
    match value:
        case FunctionType() | type() if not _is_project_module(value.__module__):
            return value.__module__, value.__qualname__
        case FunctionType():
            return _compute_function_digest(value)
        case type():
            return value.__module__, value.__qualname__, _describe_class(value)
        case CodeType():
            constants = _describe_value(value.co_consts, names)
            return value.co_code, value.co_argcount, value.co_varnames, value.co_names, constants
        case ModuleType() if _is_project_module(value.__name__):
            used_names = sorted(names.intersection(vars(value)))
            return [_describe_value(getattr(value, name), names - {name}) for name in used_names]
        case ModuleType():
            return value.__name__
        case np.ndarray():
            return (
                value.dtype.descr,
                value.shape,
                value.strides,
                hashlib.sha256(value.tobytes()).digest(),
            )
        case tuple() | list():
            return [_describe_value(item, names) for item in (type(value), *value)]
        case frozenset() | set():
            return sorted(map(repr, value))
    return repr(value)


def _describe_class(cls: type) -> object:
    if issubclass(cls, enum.Enum):
        return repr(list(cls))
    if issubclass(cls, tuple):
        return getattr(cls, "_fields", ()), repr(getattr(cls, "_field_defaults", {}))
    return compute_file_digest(inspect.getfile(cls))  # a numba type's layout is defined beside it


def list_code_objects(function: FunctionType) -> list[CodeType]:
    """Return the code of `function` and of the functions nested in it."""
    codes = [function.__code__]
    for code in codes:  # which appends the nested functions as it iterates
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return codes


@functools.cache
def _compute_function_digest(function: FunctionType) -> str:
    codes = list_code_objects(function)
    names = frozenset(name for code in codes for name in code.co_names)
    global_names = {name for code in codes for name in _list_global_names(code)}
    values = [function.__globals__.get(name) for name in sorted(global_names)]
    values += [cell.cell_contents for cell in function.__closure__ or ()]
    parts = [function.__code__, function.__defaults__, *values]
    return compute_digest([_describe_value(part, names) for part in parts])


def _list_global_names(code: CodeType) -> Iterator[str]:
    """Unlike `co_names`, this omits attributes. `dis` would take longer than loading the kernel."""
    high_bits = 0
    for opcode, low_bits in zip(code.co_code[::2], code.co_code[1::2], strict=True):
        if opcode == _LOAD_GLOBAL:
            yield code.co_names[(high_bits | low_bits) >> 1]
        high_bits = (high_bits | low_bits) << 8 if opcode == dis.EXTENDED_ARG else 0


def _is_project_module(name: str) -> bool:
    """Return False for Python and the libraries, whose versions identify their code."""
    package = name.partition(".")[0]
    return package not in sys.stdlib_module_names and package not in ("numba", "numpy", "llvmlite")


@functools.cache
def compute_file_digest(path: str) -> str:
    return compute_digest(Path(path).read_bytes())
