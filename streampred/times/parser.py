"""The column time parser for the Python API, files and records. `TimeFormat` selects the syntax."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streampred.errors import InputError
from streampred.native import Int64s, Mask
from streampred.times import dates, iso_scan, locale_dates, numbers
from streampred.times.durations import DAY_US, SECOND_US, has_fixed_unit
from streampred.times.zone_texts import Occurrence, apply_zone_texts, convert_to_utc
from streampred.times.zones import (
    MISSING_TIME,
    NOT_A_TIME,
    Instant,
    TimeStyle,
    create_time_error,
    parse_instant,
    parse_time_text,
)

_EXCEL_EPOCH_US = -25569 * DAY_US  # 30 December 1899
_LITERAL_ZONE_PATTERN = re.compile(r"(?<!%)(Z|\b(UTC|[A-Z]{2,3}T))\b(?!\W?%[:#]*[zZ])")
_NUMPY_TIME_TYPES = frozenset({np.datetime64, np.timedelta64})
INCONSISTENT_SYNTAX = "is not written like the times before it"


class TimeFormat(NamedTuple):
    """The syntax that `parse_times` accepts.

    The default is the strict syntax of the Python API: seconds, datetimes and ISO 8601.
    `create_time_format` and `infer_time_format` return the formats of files and records.
    """

    zone: tzinfo = UTC  # of naive times
    is_strict: bool = True
    is_dated: bool | None = None  # dates or numbers; None accepts both
    unit: str | None = "s"  # of numbers; None detects it from each value's magnitude
    epoch_us: int = 0  # the time that the number 0 denotes
    epoch_style: TimeStyle | None = None  # set if the user gave the epoch
    decimal_mark: str | None = None
    date_order: str | None = None  # "dmy" or "mdy"
    date_format: str | None = None  # a strftime format, which replaces all other date syntax
    is_inferred: bool = False  # a property was inferred that the user should be notified of
    occurrence: Occurrence = "null"  # of a local time that occurs twice; "null" makes it invalid
    checks_unit: bool = False  # a number that is a Unix time in a larger unit is invalid


class ParsedTimes(NamedTuple):
    t_us: Int64s
    invalid: Mask | None  # None if every row is valid
    style: TimeStyle


def create_time_format(
    zone: tzinfo,
    unit: str | None = None,
    date_format: str | None = None,
    epoch: Instant | None = None,
    decimal_mark: str | None = None,
) -> TimeFormat:
    """Return the format that --time-unit, --time-format, --epoch and --decimal specify.

    Without `infer_time_format`, as in a live source, each value's syntax is detected separately.
    """
    time_format = TimeFormat(zone, is_strict=False, unit=unit, decimal_mark=decimal_mark)
    if date_format in locale_dates.DATE_ORDERS:
        return time_format._replace(date_order=date_format)
    if date_format:
        if "%" not in date_format:
            raise InputError("--time-format is dmy, mdy, or a format such as %d/%m/%Y %H:%M")
        literal = _LITERAL_ZONE_PATTERN.search(date_format)
        # A zone that the format spells out must not be dropped either.
        if literal and not (str(zone) == "UTC" and literal[0] in ("Z", "UTC", "GMT")):
            date_format = _LITERAL_ZONE_PATTERN.sub("%Z", date_format, 1)
        return time_format._replace(date_format=date_format, is_dated=True)
    if epoch is not None:
        epoch_us, style = parse_instant(epoch, zone)
        epoch_style = replace(style, has_epoch=not style.dated)
        return time_format._replace(epoch_us=epoch_us, epoch_style=epoch_style)
    return time_format._replace(epoch_us=_EXCEL_EPOCH_US if unit == "excel" else 0)


def parse_times(values: pl.Series, time_format: TimeFormat) -> ParsedTimes:
    """Convert `values` to microseconds. Invalid values are masked rather than raised."""
    if (dtype := values.dtype).is_numeric() and not time_format.is_dated:
        return _convert_numbers(values, time_format)
    if dtype in (pl.Datetime, pl.Date):
        return _convert_datetimes(values, time_format)
    if dtype == pl.Duration:
        return _convert_numbers(values.dt.total_microseconds(), time_format._replace(unit="us"))
    texts = values if dtype == pl.String else values.cast(pl.String)
    if time_format.is_strict:
        # The first value determines whether the column holds dates or numbers.
        if isinstance(parse_time_text(texts[0] or ""), datetime):
            return _parse_dates(texts, time_format)
        return _convert_numbers(texts.cast(pl.Float64, strict=False), time_format)
    is_iso_allowed = time_format.is_dated is not False and not time_format.date_format
    if is_iso_allowed and (scanned := iso_scan.scan_iso_dates(texts, time_format.zone)):
        return ParsedTimes(scanned[0], None, scanned[1])
    if time_format.is_dated:
        # Consecutive rows usually share a time, so each run of equal values is parsed once.
        run_lengths, run_values = texts.rle().struct.unnest().get_columns()
        t_us, invalid, style = _parse_dates(run_values, time_format)
        repeats = run_lengths.to_numpy()
        invalid = None if invalid is None else invalid.repeat(repeats)
        return ParsedTimes(t_us.repeat(repeats), invalid, style)
    times = _convert_numbers(numbers.parse_numbers(texts, time_format.decimal_mark), time_format)
    if time_format.is_dated is False or times.invalid is None:
        return times
    rows = np.flatnonzero(times.invalid)
    times.t_us[rows], invalid, style = _parse_dates(texts.gather(rows), time_format)
    times.invalid[rows] = False if invalid is None else invalid
    return times._replace(style=style) if len(rows) == len(texts) else times


def parse_durations(values: pl.Series, time_format: TimeFormat) -> tuple[Int64s, Mask | None]:
    """Return `values` in microseconds, and the mask of invalid rows.

    A duration is h:mm:ss or a number in the unit of `time_format`, by default seconds.
    """
    unit = time_format.unit or "s"
    if values.dtype in (pl.Duration, pl.Time):
        values, unit = values.cast(pl.Duration("us")).cast(pl.Int64), "us"
    elif not values.dtype.is_numeric():
        texts = values.cast(pl.String)
        if texts.str.contains(":", literal=True).any():
            fields = texts.str.extract_groups(r"^(\d{1,9}):(\d\d):(\d\d(?:\.\d+)?)$")
            hours, minutes, seconds = fields.struct.unnest().cast(pl.Float64, strict=False)
            values, unit = 3600 * hours + 60 * minutes + seconds, "s"
        else:
            values = numbers.parse_numbers(texts, time_format.decimal_mark)
    return numbers.convert_to_microseconds(values, unit)


def encode_times(times: Any, zone: tzinfo = UTC) -> tuple[Int64s, TimeStyle]:
    """Return a sequence of times in the strict syntax as microseconds, and their style.

    Naive times are in `zone`. Raises `InputError` if any time is invalid.
    """
    if isinstance(times, np.ndarray) and times.ndim != 1:
        raise InputError("times must be a flat sequence")
    style = TimeStyle(zone=zone)
    if isinstance(times, np.ndarray) and times.dtype.kind in "iuf":
        t_us, invalid = numbers.scale_to_microseconds(times, "s")
    elif not len(times):
        return np.empty(0, np.int64), style
    elif not isinstance(times := _convert_to_series(times), pl.Series):
        instants = [parse_instant(time, zone) for time in times]
        return np.array([time_us for time_us, _ in instants], np.int64), instants[0][1]
    elif times.has_nulls():
        raise create_time_error("", MISSING_TIME)
    elif times.dtype == pl.Int64:  # the most common series, which needs no dispatch
        t_us, invalid = numbers.scale_to_microseconds(times.to_numpy(), "s")
    elif times.dtype.is_numeric() or times.dtype in (pl.String, pl.Datetime, pl.Date, pl.Duration):
        t_us, invalid, style = parse_times(times, TimeFormat(zone))
    else:
        raise create_time_error(times[0], NOT_A_TIME)
    if invalid is not None:
        # NumPy represents years that `datetime` cannot.
        value = (np.asarray(times) if style.dated else times)[int(invalid.argmax())]
        parse_instant(value, zone)  # raises if the value is also invalid in isolation
        raise create_time_error(value, INCONSISTENT_SYNTAX)
    return t_us, style


def decode_times(times_us: Int64s, style: TimeStyle, *, allow_integers: bool = True) -> pl.Series:
    """Return `times_us` as datetimes or seconds, according to `style`.

    Seconds are integers if `allow_integers` is true and no time has a fractional part.
    """
    if style.dated:
        utc_times = pl.Series(times_us).cast(pl.Datetime("us", "UTC"))
        local_times = utc_times.dt.convert_time_zone(str(style.zone))
        return local_times if style.zoned else local_times.dt.replace_time_zone(None)
    seconds, remainders_us = np.divmod(times_us, SECOND_US)
    return pl.Series(
        seconds if allow_integers and not remainders_us.any() else times_us / SECOND_US
    )


def _convert_to_series(times: Any) -> Any:
    """Return `times` as a series if possible, or else as a list or tuple of Python objects."""
    if not isinstance(times, list | tuple | pl.Series):
        array = np.asarray(times)
        if array.dtype.kind == "m":
            return pl.Series(array.astype("m8[us]")) if has_fixed_unit(array.dtype) else list(array)
        if array.dtype != object:
            return pl.Series(array.astype("datetime64[us]") if array.dtype.kind == "M" else array)
        times = array.tolist()
    if not isinstance(times, pl.Series) and not isinstance(
        times[0], date | timedelta | np.datetime64 | np.timedelta64
    ):
        number_dtypes = [pl.Int64, pl.Float64] if type(times[0]) is int else [pl.Float64]
        for dtype in [pl.String] if isinstance(times[0], str) else number_dtypes:
            # float() accepts these types, and ignores their unit.
            if dtype == pl.Float64 and not _NUMPY_TIME_TYPES.isdisjoint(map(type, times)):
                break
            with suppress(TypeError, ValueError, OverflowError):
                return pl.Series(times, dtype=dtype)
    return times


def _parse_dates(texts: pl.Series, time_format: TimeFormat) -> ParsedTimes:
    zone, occurrence = time_format.zone, time_format.occurrence
    if time_format.date_format:
        times, zone_texts = dates.parse_formatted_dates(texts, time_format.date_format)
        if zone_texts is not None:
            times = apply_zone_texts(times, zone_texts, zone, occurrence)
        return _convert_datetimes(times, time_format)
    if time_format.is_strict or re.match(r"\d{4}-|\d{8}T", str(texts.first())):
        utc_times, is_zoned = dates.parse_iso_dates(texts, zone, occurrence)
    else:
        utc_times, is_zoned = dates.create_null_datetimes(len(texts)), False
    if utc_times.has_nulls() and not time_format.is_strict:
        local_times, zone_texts = locale_dates.parse_locale_dates(texts, time_format.date_order)
        utc_times = utc_times.fill_null(apply_zone_texts(local_times, zone_texts, zone, occurrence))
        if null_count := utc_times.null_count():
            utc_times = locale_dates.fill_mail_dates(utc_times, texts)
        is_zoned |= zone_texts.count() > 0 or utc_times.null_count() < null_count
    times_us, invalid, _ = _convert_datetimes(utc_times, time_format)
    return ParsedTimes(times_us, invalid, TimeStyle(True, is_zoned, zone))


def _convert_numbers(values: pl.Series, time_format: TimeFormat) -> ParsedTimes:
    t_us, invalid = numbers.convert_to_microseconds(values, time_format.unit, time_format.epoch_us)
    if time_format.checks_unit and time_format.unit:
        invalid = numbers.mask_larger_units(t_us, time_format.unit, invalid)
    if time_format.epoch_us != _EXCEL_EPOCH_US:
        style = time_format.epoch_style or TimeStyle(zone=time_format.zone)
        return ParsedTimes(t_us, invalid, style)
    # A spreadsheet's serial dates are naive local times.
    local_times = pl.Series(t_us).cast(pl.Datetime("us"))
    return _convert_datetimes(
        local_times if invalid is None else local_times.set(pl.Series(invalid), None),
        time_format,
    )


def _convert_datetimes(times: pl.Series, time_format: TimeFormat) -> ParsedTimes:
    if not (is_aware := getattr(times.dtype, "time_zone", None) is not None):
        times = convert_to_utc(times, time_format.zone, time_format.occurrence)
    t_us, invalid = numbers.convert_to_microseconds(times.dt.epoch("us"), "us")
    return ParsedTimes(t_us, invalid, TimeStyle(True, is_aware, time_format.zone))
