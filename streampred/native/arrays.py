"""Array types, and functions that resize, convert and sort arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Mask = NDArray[np.bool_]
Int32s = NDArray[np.int32]
Slots = NDArray[np.uint32]  # unsigned, so that kernels omit the check for negative indices
Int64s = NDArray[np.int64]
Float32s = NDArray[np.float32]
Float64s = NDArray[np.float64]
Records = NDArray[Any]  # of a structured dtype


def pad_rows[T: np.generic](array: NDArray[T], length: int) -> NDArray[T]:
    """Return a copy of `array`, padded with zeros to `length` rows."""
    padded = np.zeros((length, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def to_int64s(values: Any) -> Int64s:
    """Return `values` as a contiguous, writable int64 array, copying only if necessary.

    Any other layout would make numba compile a second specialisation of each kernel.
    """
    array = np.asarray(values, np.int64, order="C")  # several times as fast as np.require
    return array if array.flags.writeable else array.copy()


def argsort_descending(values: Float64s) -> Int64s:
    """Return the stable descending order of non-negative `values`, faster than `np.argsort`.

    >>> argsort_descending(np.array([1.0, 3.0, 1.0, 1.0000000000000002])).tolist()
    [1, 3, 0, 2]
    """
    # Non-negative floats sort like their bit patterns. The row index replaces the lowest bits.
    mask = (1 << len(values).bit_length()) - 1
    order = ~values.view(np.int64) & ~mask | np.arange(len(values))
    order.sort()
    order &= mask
    sorted_values = values[order]
    if (sorted_values[1:] > sorted_values[:-1]).any():  # some differ only in the replaced bits
        order = order[np.argsort(-sorted_values, kind="stable")]
    return order
