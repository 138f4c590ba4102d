"""Time zones, and conversion of single instants to and from microseconds since the Unix epoch.

This module uses only the standard library's parsers: `Engine.update` calls it for single links,
and the command line imports it at start-up. `streampred.times.parser` handles columns.
"""

import math
import numbers
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

lazy import numpy as np

from streampred.errors import InputError
from streampred.times.durations import SECOND_US, convert_timedelta64

type Instant = str | float | date | np.datetime64

# About the years 200 to 8900: the range of `datetime`, minus the maximum window length.
EARLIEST_SECONDS, LATEST_SECONDS = -55_000_000_000, 220_000_000_000

MIN_UNIX_SECONDS = 10**8  # March 1973; smaller numbers count from an unknown origin

NOT_A_TIME = "is neither a number of seconds nor an ISO 8601 time"
MISSING_TIME = "is missing"
REPEATED_LOCAL_TIME = "occurs twice when clocks change in {zone}"
SKIPPED_LOCAL_TIME = "does not exist, because it is skipped when clocks change in {zone}"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True)
class TimeStyle:
    """The representation of a stream's input times, which its output times reproduce."""

    dated: bool = False  # datetimes rather than numbers
    zoned: bool = False  # the datetimes have a UTC offset
    zone: tzinfo = UTC
    has_epoch: bool = False  # the user gave the origin, so even small numbers are Unix times

    def convert_time(self, time_us: int) -> float | datetime:
        """Return `time_us` as a datetime or as seconds; integral seconds are an `int`."""
        if not self.dated:
            return time_us / SECOND_US if time_us % SECOND_US else time_us // SECOND_US
        local_time = to_datetime(time_us, self.zone)
        return local_time if self.zoned else local_time.replace(tzinfo=None)

    def normalize_zone(self, in_utc: bool) -> TimeStyle:
        """Return this style in UTC if it has no dates, or if it has offsets and `in_utc`."""
        return replace(self, zone=UTC) if not self.dated or (self.zoned and in_utc) else self

    def format_time(self, time_us: int) -> str:
        """Format `time_us` as ISO 8601 or as exact decimal seconds."""
        if isinstance(value := self.convert_time(time_us), datetime):
            return value.isoformat().replace("+00:00", "Z")
        return f"{Decimal(time_us) / SECOND_US:f}"


def find_zone(name: str | tzinfo | None) -> tzinfo:
    if not isinstance(name, str):
        return name or UTC
    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError, RecursionError:  # an import for each slash
        raise InputError(f"unknown timezone {name!r}: use a name such as Europe/Paris") from None


def to_datetime(time_us: int, zone: tzinfo) -> datetime:
    return (_EPOCH + time_us * _MICROSECOND).astimezone(zone)


def from_datetime(aware_time: datetime) -> int:
    return (aware_time - _EPOCH) // _MICROSECOND


def parse_instant_us(value: Instant, zone: tzinfo = UTC) -> int:
    """Return seconds, ISO 8601 text or a datetime as microseconds. Naive times are in `zone`.

    >>> parse_instant_us("1970-01-01T00:01:00Z"), parse_instant_us(1.5)
    (60000000, 1500000)
    """
    return parse_instant(value, zone)[0]


def parse_instant(value: Instant, zone: tzinfo) -> tuple[int, TimeStyle]:
    """Like `parse_instant_us`, but also return the style in which `value` is written."""
    parsed: object = value
    if isinstance(value, np.datetime64):
        parsed = value.astype("datetime64[us]").item()
        parsed = parsed if isinstance(parsed, datetime) else None  # beyond the year 9999
    elif isinstance(value, np.timedelta64):  # which is an Integral too
        parsed = convert_timedelta64(value)
    elif isinstance(value, str):
        parsed = parse_time_text(value.strip())
    if isinstance(parsed, date) and not isinstance(parsed, datetime):
        parsed = datetime(parsed.year, parsed.month, parsed.day)

    if isinstance(parsed, datetime) and parsed == parsed:  # pandas.NaT is a datetime too
        is_aware = parsed.tzinfo is not None
        if not is_aware:
            parsed = parsed.replace(tzinfo=zone)
            if parsed.utcoffset() != parsed.replace(fold=1 - parsed.fold).utcoffset():
                first_us, second_us = (from_datetime(parsed.replace(fold=fold)) for fold in (0, 1))
                cause = REPEATED_LOCAL_TIME if first_us < second_us else SKIPPED_LOCAL_TIME
                cause = cause.format(zone=zone)
                raise create_time_error(value, f"{cause}: give it an offset from UTC")
        time_us, style = from_datetime(parsed), TimeStyle(True, is_aware, zone)
    elif isinstance(parsed, timedelta):
        time_us, style = parsed // _MICROSECOND, TimeStyle(zone=zone)
    elif isinstance(parsed, numbers.Integral):
        time_us, style = int(parsed) * SECOND_US, TimeStyle(zone=zone)
    elif isinstance(parsed, numbers.Real | Decimal) and math.isfinite(float(parsed) * SECOND_US):
        time_us, style = round(float(parsed) * SECOND_US), TimeStyle(zone=zone)
    else:
        is_missing = str(value) in ("None", "NaT", "<NA>", "nan")
        raise create_time_error(value, MISSING_TIME if is_missing else NOT_A_TIME)
    if not EARLIEST_SECONDS * SECOND_US <= time_us <= LATEST_SECONDS * SECOND_US:
        raise create_time_error(
            value, "is out of range: times are in seconds, not milliseconds or smaller units"
        )
    return time_us, style


def parse_time_text(text: str) -> float | datetime | None:
    """Return `text` as a number or an ISO 8601 datetime, or None if it is neither."""
    for parse_text in (int, float, datetime.fromisoformat):
        try:
            return parse_text(text)
        except ValueError:
            continue
    return None


def create_time_error(value: object, cause: str) -> InputError:
    return InputError(f"time {str(value)[:60]!r} {cause}")
