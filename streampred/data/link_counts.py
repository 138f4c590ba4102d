"""The number of links that each row of a batch stands for."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampred.errors import InputError
from streampred.native import Int64s, Mask, compile_inline, to_int64s

MAX_COUNT = 10**12
INVALID_COUNT_CAUSE = f"is not an integer from 0 to {MAX_COUNT:,}"
ALL_ONES: Int64s = np.empty(0, np.int64)  # as the `counts` of a kernel: every row is one link


def find_invalid_counts(numbers: NDArray[Any]) -> Mask:
    is_valid: Mask = (numbers >= 0) & (numbers <= MAX_COUNT) & (numbers == np.floor(numbers))
    return ~is_valid


def encode_counts(count: Any, row_count: int) -> Int64s:
    """Validate `count`, which is one number for all rows or a column with one for each."""
    try:
        numbers = np.asarray(count)
        numbers = np.array(numbers.tolist()) if numbers.dtype == object else numbers
    except ValueError:
        raise InputError("count must be a number or a flat sequence") from None
    if numbers.shape not in ((), (row_count,)):
        raise InputError(f"count must be a number or have one for each of {row_count:,} link(s)")
    if numbers.dtype.kind not in "biuf":
        raise InputError(f"a count is missing or {INVALID_COUNT_CAUSE}")
    if (is_invalid := find_invalid_counts(numbers)).any():
        raise InputError(f"the count {numbers[is_invalid][0]} {INVALID_COUNT_CAUSE}")
    return to_int64s(np.broadcast_to(numbers, row_count).copy())


@compile_inline
def get_count(counts: Int64s, row: int) -> int:
    return counts[row] if len(counts) else 1
