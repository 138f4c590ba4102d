"""Calls of a kernel without numba's dispatch on the types of its arguments."""

from collections.abc import Callable
from typing import Any, cast

import numba

from streampred.native.jit import Kernel


def compile_bound_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `compile_kernel`, but every call must have the types of the first, as in `bind_kernel`.

    Use it for a kernel that takes several named tuples in each window, and no array of a caller's.
    """
    return cast(F, BoundKernel(function))


class BoundKernel(Kernel):
    _call_bound: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any) -> Any:
        if self._call_bound is None:
            self._call_bound = bind_kernel(self, *arguments)
        return self._call_bound(*arguments)


def bind_kernel[F: Callable[..., Any]](kernel: F, *arguments: Any) -> F:
    """Return `kernel` for the types of `arguments`, which every call must have: none is checked.

    For named tuples of many arrays, dispatch takes several times as long as the call itself.
    """
    compiled = cast(Any, kernel).compile(tuple(map(cast(Any, numba.typeof), arguments)))

    # River sizes an estimator by walking its references, up to a Python function. `compiled` refers
    # to all of numba's state, in which that walk can fail on a dead weak reference.
    def call_kernel(*values: Any) -> Any:
        return compiled(*values)

    return cast(F, call_kernel)
