"""The fast path for regular ISO 8601 times, which avoids the fixed cost of several polars queries.

It accepts a column only if every value is regular. `dates.parse_iso_dates` defines the semantics.
"""

import re
from datetime import tzinfo

import numpy as np
import polars as pl

from streampred.native import Bytes, Int64s, compile_inline, compile_kernel, flatten_strings
from streampred.times.durations import SECOND_US
from streampred.times.zones import TimeStyle

_MIN_ROW_COUNT, _MAX_ROW_COUNT = 100, 20_000  # as in a batch of a live source
_FIRST_VALUE_PATTERN = re.compile(r"[\d-]{10}[T ][\d:]{8}[.\d]*(?P<offset>Z|[+-]\d\d:\d\d)?")
_SECONDS_END, _MAX_FRACTION_DIGITS = len("2024-01-31T12:00:00"), 9
_MIN_YEAR, _MAX_YEAR = 1970, 2099  # in which every fourth year is a leap year
_MONTH_START_DAYS = (0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365)
_ZERO, _NINE, _MINUS, _PLUS, _COLON, _DOT, _SPACE, _LETTER_T, _LETTER_Z = b"09-+:. TZ"


def scan_iso_dates(texts: pl.Series, zone: tzinfo) -> tuple[Int64s, TimeStyle] | None:
    """Return the times and their style, or None unless all have an offset, or all are in UTC."""
    if not _MIN_ROW_COUNT <= len(texts) <= _MAX_ROW_COUNT or texts.has_nulls():
        return None
    if not (match := _FIRST_VALUE_PATTERN.fullmatch(texts[0])):
        return None
    if not (is_zoned := bool(match["offset"])) and str(zone) != "UTC":
        return None
    times_us = np.empty(len(texts), np.int64)
    is_regular = _scan_dates(*flatten_strings(texts), is_zoned, times_us)
    return (times_us, TimeStyle(True, is_zoned, zone)) if is_regular else None


@compile_inline
def _read_number(text: Bytes, start: int, digit_count: int, maximum: int) -> int:
    """Return -1 unless the digits at `start` are a number up to `maximum`."""
    value = 0
    for offset in range(start, start + digit_count):
        if not _ZERO <= text[offset] <= _NINE:
            return -1
        value = 10 * value + (text[offset] - _ZERO)
    return value if value <= maximum else -1


@compile_inline
def _read_days(text: Bytes, start: int) -> int:
    """Return the days since 1970 of the YYYY-MM-DD at `start`, or -1."""
    year, month = _read_number(text, start, 4, _MAX_YEAR), _read_number(text, start + 5, 2, 12)
    if year < _MIN_YEAR or month < 1 or text[start + 4] != _MINUS or text[start + 7] != _MINUS:
        return -1
    month_start = _MONTH_START_DAYS[month - 1] + (year % 4 == 0 and month > 2)
    month_end = _MONTH_START_DAYS[month] + (year % 4 == 0 and month >= 2)
    day = _read_number(text, start + 8, 2, month_end - month_start)
    year_start = 365 * (year - _MIN_YEAR) + (year - _MIN_YEAR + 1) // 4
    return year_start + month_start + day - 1 if day > 0 else -1


@compile_inline
def _read_minutes(text: Bytes, start: int) -> int:
    """Return the minutes of the hh:mm at `start`, or -1."""
    hour, minute = _read_number(text, start, 2, 23), _read_number(text, start + 3, 2, 59)
    return 60 * hour + minute if min(hour, minute) >= 0 and text[start + 2] == _COLON else -1


@compile_kernel
def _scan_dates(text: Bytes, starts: Int64s, is_zoned: bool, times_us: Int64s) -> bool:
    for row in range(len(times_us)):
        start, end = starts[row], starts[row + 1] - 1  # `text[end]` is a null byte
        if end - start < _SECONDS_END or text[start + 10] not in (_LETTER_T, _SPACE):
            return False
        days, minutes = _read_days(text, start), _read_minutes(text, start + 11)
        seconds = _read_number(text, start + 17, 2, 59)
        if min(days, minutes, seconds) < 0 or text[start + 16] != _COLON:
            return False
        offset, fraction_us = start + _SECONDS_END, 0
        if text[offset] == _DOT:
            offset, scale = offset + 1, SECOND_US
            while _ZERO <= text[offset] <= _NINE:
                scale //= 10
                fraction_us, offset = fraction_us + scale * (text[offset] - _ZERO), offset + 1
            if not 0 < offset - start - _SECONDS_END - 1 <= _MAX_FRACTION_DIGITS:
                return False
        if is_zoned and end - offset == len("+00:00") and text[offset] in (_PLUS, _MINUS):
            zone_minutes = _read_minutes(text, offset + 1)
            if zone_minutes < 0:
                return False
            minutes += zone_minutes if text[offset] == _MINUS else -zone_minutes
        elif end - offset != is_zoned or (is_zoned and text[offset] != _LETTER_Z):
            return False
        times_us[row] = ((days * 24 * 60 + minutes) * 60 + seconds) * SECOND_US + fraction_us
    return True
