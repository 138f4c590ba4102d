"""The signatures that kernels are called with, which numba itself learns only from a call.

scripts/record_signatures.py generates signatures.tsv, and a test fails if that is outdated.
"""

import ast
import json
import pkgutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import numba
import numpy as np
from numba import types

SIGNATURES_PATH = Path(__file__).with_name("signatures.tsv")


class Specialization(NamedTuple):
    """A kernel for one tuple of argument types."""

    module: str
    name: str
    argument_types: str  # as JSON

    @classmethod
    def from_call(cls, function: Callable[..., Any], signature: Iterable[Any]) -> Self:
        text = json.dumps([_encode_type(item) for item in signature], separators=(",", ":"))
        return cls(function.__module__, function.__name__, text)

    def compile_code(self) -> bool:
        """Load or compile the code, and return whether it is in the cache."""
        kernel = pkgutil.resolve_name(f"{self.module}:{self.name}")
        signature = tuple(map(_decode_type, json.loads(self.argument_types)))
        kernel.compile(signature)
        return bool(kernel.is_cached(signature))


def read_specializations() -> dict[Specialization, list[str]]:
    """Map each specialization, in order of first use, to the commands that normally use it."""
    rows = (line.split("\t") for line in SIGNATURES_PATH.read_text("utf-8").splitlines())
    return {
        Specialization(module, name, text): commands.split()
        for module, name, commands, text in rows
    }


def _encode_type(numba_type: Any) -> Any:
    """Return a scalar's name, or a list of a tag and the arguments of the type's constructor."""
    if isinstance(numba_type, types.Array):
        fields = numba_type.ndim, numba_type.layout, not numba_type.mutable
        return ["array", _encode_type(numba_type.dtype), *fields]
    if isinstance(numba_type, types.Record):
        return ["record", str(numba_type.dtype)]
    if isinstance(numba_type, types.BaseTuple):
        cls = getattr(numba_type, "instance_class", tuple)
        return [f"{cls.__module__}:{cls.__qualname__}", *map(_encode_type, cast(Any, numba_type))]
    return str(numba_type)


def _decode_type(encoded: Any) -> Any:
    match encoded:
        case ["array", dtype, *fields]:
            return types.Array(_decode_type(dtype), *fields)
        case ["record", description]:
            return cast(Any, numba.from_dtype)(np.dtype(ast.literal_eval(description)))
        case [class_name, *items]:
            item_types = list(map(_decode_type, items))
            return cast(Any, types.BaseTuple).from_types(
                item_types, pkgutil.resolve_name(class_name)
            )
    return getattr(types, encoded)
