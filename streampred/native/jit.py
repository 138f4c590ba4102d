"""Kernel decorators, and the key of their cached code.

This module and `compiler.py` are the only ones that use numba's private API. Each use has its own
test in tests/unit/native/test_jit.py; run them before raising numba's upper bound.
"""

import functools
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast, override

import llvmlite
import numba.extending
import numpy as np
from numba import types
from numba.core import caching, cgutils, config, serialize
from numba.core.compiler import CompileResult
from numba.core.registry import CPUDispatcher
from numba.misc.appdirs import AppDirs

from streampred.native import code_cache, process
from streampred.native.code_digest import compute_digest, compute_file_digest
lazy from streampred.native.compile_pool import get_compile_pool
lazy from streampred.native.compiler import KernelCompiler
lazy from streampred.native.signatures import Specialization

define_intrinsic: Callable[[Callable[..., Any]], Any] = numba.extending.intrinsic
_OPTIONS = frozendict(
    nopython=True,
    nogil=True,
    _nrt=False,
    no_cfunc_wrapper=True,
    error_model="numpy",
    fastmath={"reassoc", "contract", "nsz"},
)


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on its first call and cache the result on disk. It must not allocate.

    Without allocation there is no reference counting, which halves the compile time and removes
    the overhead of calls between kernels. Sums may be reordered, so that loops vectorise.
    """
    return cast(F, Kernel(function))


def compile_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` for inlining into kernels. Python code must not call the result."""
    return cast(F, _Callee(function, is_inlined=True))


def get_array_fields(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """In an intrinsic, return an object with the `data`, `shape` and `strides` of `array`."""
    return context.make_array(array_type)(context, builder, array)


def get_item_pointer(context: Any, builder: Any, array_type: Any, array: Any, *index: Any) -> Any:
    fields = get_array_fields(context, builder, array_type, array)
    return cgutils.get_item_pointer(context, builder, array_type, fields, index)


def _create_compiler(*arguments: Any) -> Any:
    return cast(Any, KernelCompiler)(*arguments)  # a run that compiles nothing never imports it


class _Callee(CPUDispatcher):
    """A function that is compiled only as a part of the kernels that call it."""

    def __init__(self, function: Callable[..., Any], is_inlined: bool) -> None:
        options = {**_OPTIONS, "forceinline": is_inlined, "no_cpython_wrapper": True}
        super().__init__(
            function, targetoptions=options, pipeline_class=cast(Any, _create_compiler)
        )

    @override
    def get_call_template(self, args: Any, kws: Any) -> Any:
        # numba would compile the function again for each constant argument.
        keywords = {name: types.unliteral(value) for name, value in dict(kws).items()}
        return super().get_call_template(tuple(map(types.unliteral, args)), keywords)

    @override
    def add_overload(self, cres: Any) -> None:
        self.overloads[cres.signature.args] = cres


class Kernel(CPUDispatcher):
    """A function that Python calls. A call from another kernel uses its own copy."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(
            function, targetoptions=dict(_OPTIONS), pipeline_class=cast(Any, _create_compiler)
        )
        self._cache = _KernelCache(function)
        self.typingctx._remove_global(self)  # so that numba asks for `_numba_type_`

    def is_cached(self, signature: tuple[Any, ...]) -> bool:
        location = self._cache.locate_entry(signature, self.targetctx)
        return code_cache.read_entry(*location) is not None

    @override
    def __reduce__(self) -> Any:
        return self.py_func.__name__  # pickled by name, like a function

    @functools.cached_property
    def _kernel_callee(self) -> Any:
        return _Callee(self.py_func, is_inlined=False)

    @property
    @override
    def _numba_type_(self) -> Any:
        return self._kernel_callee._numba_type_


class _KernelCache(caching.NullCache):
    """One file for each signature. numba's own key omits what a kernel uses from other modules."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @override
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        location = self.locate_entry(sig, target_context)
        if not (payload := code_cache.read_entry(*location)):
            code_cache.log_once("first use: compiling for this machine, which takes some seconds")
            if process.command_name:  # any other program may have no interpreter to start
                get_compile_pool().request_code(Specialization.from_call(self._function, sig))
                payload = code_cache.read_entry(*location)
        if payload:
            return CompileResult._rebuild(target_context, *pickle.loads(payload))
        # The name becomes a symbol, which must differ among the closures of one function.
        self._function.__qualname__ = f"{self._function.__name__}_{compute_digest(self._function)}"
        return None

    @override
    def save_overload(self, sig: Any, cres: Any) -> None:
        if not cres.library.has_dynamic_globals:  # which are addresses in this process
            payload = serialize.dumps(cres._reduce())
            code_cache.write_entry(*self.locate_entry(sig, cres.target_context), payload)

    def locate_entry(self, signature: Any, context: Any) -> tuple[list[Path], str]:
        """Return the directories that may hold the code for `signature`, and its file name."""
        function = self._function
        key = [
            function.__module__,
            function,
            _describe_compiler(context),
            _describe_type(signature),
        ]
        name = f"{function.__name__}-{compute_digest(key)}.nbc"
        if override_directory := cast(Any, config).CACHE_DIR:
            return [Path(override_directory, "streampred")], name
        user_directory = Path(AppDirs("numba", appauthor=False).user_cache_dir, "streampred")
        return [Path(function.__code__.co_filename).with_name("__pycache__"), user_directory], name


@functools.cache
def _describe_compiler(context: Any) -> str:
    versions = [sys.implementation.cache_tag, *(lib.__version__ for lib in (numba, llvmlite, np))]
    settings = [getattr(config, name) for name in ("OPT", "BOUNDSCHECK", "LOOP_VECTORIZE")]
    source_digest = compute_file_digest(os.path.join(os.path.dirname(__file__), "compiler.py"))
    processor = context.codegen().magic_tuple()
    return compute_digest([versions, settings, list(_OPTIONS.items()), source_digest, processor])


def _describe_type(numba_type: Any) -> object:
    """The name of a named tuple's type omits its fields."""
    if isinstance(numba_type, tuple | types.BaseTuple):
        item_types = [_describe_type(item) for item in cast(Any, numba_type)]
        return getattr(numba_type, "instance_class", None), item_types
    return str(numba_type)
