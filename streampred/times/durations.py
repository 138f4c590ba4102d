"""Parsing and formatting of durations, represented as integer microseconds."""

import re
from datetime import timedelta
from decimal import Decimal
from typing import Any

lazy import numpy as np

from streampred.errors import InputError

SECOND_US = 1_000_000
HOUR_US = 3600 * SECOND_US
DAY_US = 24 * HOUR_US
WEEK_US = 7 * DAY_US
MAX_DURATION_US = 1000 * 365 * DAY_US

Duration = str | float | timedelta

_UNITS_US = frozendict(w=WEEK_US, d=DAY_US, h=HOUR_US, m=60 * SECOND_US, s=SECOND_US, ms=1000, us=1)
_TERM_PATTERN = re.compile(
    r"(?<!\d)((?:\d++(?:\.\d*+)?|\.\d++)(?:e[-+]?\d{1,2})?) ?(ms|us|[wdhms]|$)"
)


def parse_duration_us(value: Duration, setting: str, *, allow_zero: bool = False) -> int:
    """Return `value` in microseconds. `setting` names the option in error messages.

    >>> parse_duration_us("1h30m", "window"), parse_duration_us(0.5, "step")
    (5400000000, 500000)
    """
    # Text is excluded first, so that the command line does not import numpy.
    if not isinstance(value, str | int | float | timedelta) and isinstance(value, np.timedelta64):
        value = str(value) if (length := convert_timedelta64(value)) is None else length
    if isinstance(value, timedelta):
        length_us = value // timedelta(microseconds=1)
    else:
        text = str(value).strip()
        if not text or _TERM_PATTERN.sub("", text):
            raise InputError(
                f"{setting} {text!r} is not a duration: write 90s, 15m, 1h, 1d, 1w or a number"
                " of seconds"
            )
        terms = _TERM_PATTERN.findall(text)
        length_us = round(sum(Decimal(number) * _UNITS_US[unit or "s"] for number, unit in terms))
    if length_us < 0 or (length_us == 0 and not allow_zero):
        raise InputError(f"{setting} must be at least a microsecond, not {value}")
    if length_us > MAX_DURATION_US:
        raise InputError(f"{setting} must be at most 1,000 years, not {value}")
    return length_us


def has_fixed_unit(dtype: np.dtype[Any]) -> bool:
    """Return whether the unit of a timedelta64 `dtype` has a fixed length."""
    return np.datetime_data(dtype)[0] not in ("Y", "M", "generic")


def convert_timedelta64(value: np.timedelta64[Any]) -> timedelta | None:
    """Return None if `value` is NaT or has no fixed length."""
    length = value.astype("m8[us]").item() if has_fixed_unit(value.dtype) else None
    return length if isinstance(length, timedelta) else None


def format_duration(length_us: int) -> str:
    """Format `length_us` exactly, in the largest unit that divides it.

    >>> format_duration(5400 * SECOND_US)
    '90m'
    """
    unit = next(unit for unit, unit_us in _UNITS_US.items() if length_us % unit_us == 0)
    return f"{length_us // _UNITS_US[unit]}{unit}" if length_us else "0"


def format_rounded_duration(length_us: int) -> str:
    """Format `length_us` for display, rounded to at least two significant digits.

    >>> format_rounded_duration(200_000 * SECOND_US)
    '2.3d'
    """
    unit = next((unit for unit in ("d", "h", "m") if length_us >= 2 * _UNITS_US[unit]), "s")
    value = length_us / _UNITS_US[unit]
    return f"{value:,.0f}{unit}" if value >= 10 else f"{value:.2g}{unit}"
