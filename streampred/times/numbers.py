"""Numeric time syntax: units, decimal marks and digit grouping."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from streampred.errors import InputError
from streampred.native import Int64s, Mask, compile_kernel, to_int64s
from streampred.times.durations import DAY_US, HOUR_US, SECOND_US
from streampred.times.zones import EARLIEST_SECONDS, LATEST_SECONDS, MIN_UNIX_SECONDS

# Each unit's length in nanoseconds and its display name.
UNITS = frozendict(
    ns=(1, "nanoseconds"),
    us=(1000, "microseconds"),
    ms=(1000 * 1000, "milliseconds"),
    s=(1000 * SECOND_US, "seconds"),
    m=(1000 * 60 * SECOND_US, "minutes"),
    h=(1000 * HOUR_US, "hours"),
    d=(1000 * DAY_US, "days"),
    excel=(1000 * DAY_US, "a spreadsheet's days"),
)
# A Unix time of at least a threshold is in the next unit. Each threshold is in 1973 in that unit.
EPOCH_UNITS, EPOCH_UNIT_THRESHOLDS = ("s", "ms", "us", "ns"), (1e11, 1e14, 1e17)
_MAX_UNIX_SECONDS = 4_200_000_000  # 2103
# A list of two Unix times, which resembles one with a decimal comma.
UNIX_TIME_PAIR_PATTERN = r"^\d{10,},\d{10,}$"
# A long number that a spreadsheet rounded on export, such as 1.23457E+11.
ROUNDED_NUMBER_PATTERN = r"^-?\d([.,]\d{1,5})?E\+(0[89]|[1-9]\d)$"

_GROUP_SEPARATORS = " '\u00a0\u202f\u2019"
_NUMBER_PATTERN = re.compile(
    r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?"
    rf"|[-+]?\d{{1,3}}([.,{_GROUP_SEPARATORS}]\d{{3}})+([.,]\d+)?",
    re.ASCII,
)
_MAX_MAGNITUDE = 9.2e18  # just below the int64 limit


def is_number(text: str) -> bool:
    """Return whether `text` is a finite number, with any decimal mark and digit grouping.

    >>> is_number("1.353.303.380,5"), is_number("1e9"), is_number("1.2.2024"), is_number("nan")
    (True, True, False, False)
    """
    return bool(_NUMBER_PATTERN.fullmatch(text))


def estimate_number(text: str) -> float:
    """Return the value of `text`, assuming that a last, unrepeated mark is the decimal mark."""
    text = re.sub(f"[{_GROUP_SEPARATORS}]", "", text)
    for mark in ".,":
        text = text.replace(mark, "") if text.count(mark) > 1 else text
    return float(re.sub(r"[.,](?=.*[.,])", "", text).replace(",", "."))


def infer_decimal_mark(texts: Sequence[str], prefers_comma: bool) -> str | None:
    """Return the decimal mark of `texts`, or None if they need no locale-specific parsing."""
    punctuated = [
        text
        for text in texts
        if re.fullmatch(rf"[-+]?\d+([.,{_GROUP_SEPARATORS}]\d+)+", text) and is_number(text)
    ]
    is_plain = all(re.fullmatch(r"[-+]?\d+\.\d+", text) for text in punctuated)
    # If several values have a point and others have none, it may be a thousands separator.
    if not punctuated or (is_plain and not prefers_comma and not 3 <= len(punctuated) < len(texts)):
        return None
    for text in punctuated:
        marks = re.findall("[.,]", text)
        if len(marks) > 1 and len(set(marks)) == 1:
            return "," if marks[0] == "." else "."
        if marks and not re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", text):
            return None if is_plain else str(marks[-1])
    if any(mark in text for text in punctuated for mark in ".,"):
        raise InputError(
            f"time {punctuated[0]!r} may have a decimal mark or a thousands separator: give"
            " --decimal with . or ,"
        )
    return "."


def parse_numbers(texts: pl.Series, decimal_mark: str | None) -> pl.Series:
    """Return `texts` as numbers, with null for invalid values.

    The result is Int64 if every value is an integer, because a float would round nanoseconds.
    """
    if decimal_mark:
        separator = f"[{',' if decimal_mark == '.' else '.'}{_GROUP_SEPARATORS}]"
        is_valid = texts.str.contains(
            rf"^[-+]?(\d*|\d{{1,3}}({separator}\d{{3}})+)([{decimal_mark}]\d*)?([eE][-+]?\d+)?$"
        )
        texts = (
            texts.str.replace_all(separator, "")
            .str.replace(",", ".")
            .set(~is_valid.fill_null(True), None)
        )
    integers = texts.cast(pl.Int64, strict=False)
    if integers.null_count() == texts.null_count():
        return integers
    is_rounded = texts.str.contains(ROUNDED_NUMBER_PATTERN).fill_null(False)
    return texts.cast(pl.Float64, strict=False).set(is_rounded, None)


def find_unix_unit(number: float) -> str | None:
    """Return the unit in which `number` is a plausible Unix time, if any.

    >>> find_unix_unit(1.7e12), find_unix_unit(86400)
    ('ms', None)
    """
    for power, unit in enumerate(EPOCH_UNITS):
        if MIN_UNIX_SECONDS <= number / 1000**power < _MAX_UNIX_SECONDS:
            return unit
    return None


def mask_larger_units(times_us: Int64s, unit: str, invalid: Mask | None) -> Mask | None:
    """Add to `invalid` the times that were read in `unit`, but are Unix times in a larger one.

    They are in the first weeks of 1970. Those in a smaller unit are already out of range.
    """
    end_us = _MAX_UNIX_SECONDS * 1000
    if unit == "s" or times_us.min(initial=end_us) >= end_us:
        return invalid
    mask = (times_us >= MIN_UNIX_SECONDS * UNITS[unit][0] // 1000) & (times_us < end_us)
    mask |= False if invalid is None else invalid
    return mask if mask.any() else None


def convert_to_microseconds(
    numbers: pl.Series, unit: str | None, epoch_us: int = 0
) -> tuple[Int64s, Mask | None]:
    """Like `scale_to_microseconds`, for a series. Nulls are invalid.

    If `unit` is None, each value's unit is detected from its magnitude.
    """
    if numbers.dtype not in (pl.Int64, pl.Float64):
        numbers = numbers.cast(pl.Int64 if numbers.dtype.is_integer() else pl.Float64, strict=False)
    # The replacement for null is out of range in every unit.
    values = (numbers.fill_null(2**63 - 1) if numbers.has_nulls() else numbers).to_numpy()
    if unit or np.abs(values).max(initial=0) < EPOCH_UNIT_THRESHOLDS[0]:
        return scale_to_microseconds(values, unit or "s", epoch_us)
    unit_indices = np.searchsorted(EPOCH_UNIT_THRESHOLDS, values, "right")
    times_us, invalid = np.zeros(len(values), np.int64), np.zeros(len(values), bool)
    for unit_index, epoch_unit in enumerate(EPOCH_UNITS):
        rows = unit_indices == unit_index
        times_us[rows], out_of_range = scale_to_microseconds(values[rows], epoch_unit, epoch_us)
        invalid[rows] = False if out_of_range is None else out_of_range
    return times_us, invalid if invalid.any() else None


def scale_to_microseconds(
    values: np.ndarray[Any, Any], unit: str, epoch_us: int = 0
) -> tuple[Int64s, Mask | None]:
    """Convert `values`, counted in `unit` from `epoch_us`, to microseconds since the Unix epoch.

    Also return the mask of values that are NaN or out of range, or None if there are none.
    """
    unit_ns = UNITS[unit][0]
    unit_us, invalid = unit_ns // 1000, None
    minimum = max((EARLIEST_SECONDS * SECOND_US - epoch_us) * 1000 / unit_ns, -_MAX_MAGNITUDE)
    maximum = min((LATEST_SECONDS * SECOND_US - epoch_us) * 1000 / unit_ns, _MAX_MAGNITUDE)
    if unit_us and values.dtype == np.int64:
        # `to_int64s` copies a read-only array, so that copy can be scaled in place.
        integers = to_int64s(values)
        times_us = np.empty(len(values), np.int64) if values.flags.writeable else integers
        if _scale_integers(integers, unit_us, epoch_us, int(minimum), int(maximum), times_us):
            return times_us, None
    if len(values) and not minimum <= values.min() <= values.max() <= maximum:
        invalid = ~((values >= minimum) & (values <= maximum))
        values = np.where(invalid, 0, values)
    if not unit_us:
        times_us = to_int64s(values) // 1000
    elif values.dtype.kind != "f":
        times_us = to_int64s(values) * unit_us
    else:
        # Scaling the integer part separately keeps it exact beyond a double's 53 bits.
        integer_parts = np.floor(values, dtype=np.float64)
        fractions_us = np.rint((values - integer_parts) * unit_us)
        times_us = to_int64s(integer_parts) * unit_us + to_int64s(fractions_us)
    if unit == "excel":  # spreadsheets have millisecond precision
        times_us = (times_us + 500) // 1000 * 1000
    return times_us + epoch_us if epoch_us else times_us, invalid


@compile_kernel
def _scale_integers(
    values: Int64s, unit_us: int, epoch_us: int, minimum: int, maximum: int, times_us: Int64s
) -> bool:
    """Fill `times_us` and return whether all `values` are in range, in a single pass."""
    invalid_count = 0
    for i in range(len(values)):
        invalid_count += (values[i] < minimum) | (values[i] > maximum)
        times_us[i] = values[i] * unit_us + epoch_us
    return invalid_count == 0
