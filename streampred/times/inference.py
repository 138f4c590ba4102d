"""Inference of a `TimeFormat` from the first rows of a table."""

import re
from collections.abc import Callable
from statistics import median_low

import numpy as np
import polars as pl

from streampred.errors import InputError
from streampred.times import dates, numbers
from streampred.times.calendar_numbers import match_calendar_format
from streampred.times.locale_dates import needs_date_order
from streampred.times.parser import TimeFormat
from streampred.times.zones import create_time_error

_EXCEL_DAY_RANGE = (30_000, 60_000)  # 1982 to 2064
_YEAR_RANGE = (1900, 2050)


def infer_time_format(
    time_format: TimeFormat,
    sample: pl.Series,
    column_name: str,
    prefers_decimal_comma: bool,
    find_date_order: Callable[[], str | None],
) -> TimeFormat:
    """Return `time_format` with its unspecified properties inferred from `sample`.

    `find_date_order` may scan the entire input, so it is called only if the order matters.
    """
    sample = sample.drop_nulls()
    if time_format.date_format or not len(sample):
        return time_format
    if sample.dtype != pl.String and not sample.dtype.is_numeric():
        time_format = time_format._replace(is_dated=sample.dtype != pl.Duration)
    else:
        texts = sample.cast(pl.String)
        is_numeric = list(map(numbers.is_number, texts))
        if all(is_numeric) or sum(map(dates.is_date, texts[:100])) <= sum(is_numeric[:100]):
            prefers_comma = prefers_decimal_comma and sample.dtype == pl.String
            return _infer_number_format(
                time_format, texts.filter(is_numeric), column_name, prefers_comma
            )
        time_format = time_format._replace(is_dated=True)
        if not time_format.date_order and needs_date_order(texts):
            time_format = time_format._replace(date_order=find_date_order(), is_inferred=True)
    if time_format.is_dated and (time_format.unit or time_format.epoch_style):
        raise InputError("--time-unit and --epoch are for numbers, but the times are dates")
    return time_format


def find_mixed_unit_time(sample: pl.Series, time_format: TimeFormat) -> str | None:
    """Return a Unix time in `sample` whose unit differs from the one inferred in `time_format`."""
    if not time_format.checks_unit:
        return None
    texts = sample.cast(pl.String)
    for text, number in zip(
        texts, numbers.parse_numbers(texts, time_format.decimal_mark), strict=True
    ):
        if numbers.find_unix_unit(number or 0) not in (None, time_format.unit):
            return str(text)
    return None


def _infer_number_format(
    time_format: TimeFormat, texts: pl.Series, column_name: str, prefers_comma: bool
) -> TimeFormat:
    may_be_dates = not (time_format.unit or time_format.epoch_style)
    if may_be_dates and (match := match_calendar_format(texts)):
        if not (match.is_certain or (match.date_format == "%Y" and "year" in column_name.lower())):
            raise create_time_error(texts[0], match.cause)
        return time_format._replace(date_format=match.date_format, is_dated=True, is_inferred=True)
    texts = texts.filter(~texts.str.contains(numbers.UNIX_TIME_PAIR_PATTERN))
    mark = time_format.decimal_mark or numbers.infer_decimal_mark(texts.to_list(), prefers_comma)
    time_format = time_format._replace(is_dated=False, decimal_mark=mark)
    magnitudes = numbers.parse_numbers(texts, mark).drop_nulls().cast(pl.Float64).abs()
    if (
        may_be_dates
        and magnitudes.is_between(*_EXCEL_DAY_RANGE).sum()
        > dates.MIN_TYPICAL_SHARE * len(magnitudes)
        and ("date" in column_name.lower() or texts.str.contains(r"[.,]\d{5}").any())
    ):
        raise InputError(
            f"time {texts[0]!r} may be a spreadsheet's serial date: give --time-unit excel,"
            " or --time-unit s"
        )
    if (
        may_be_dates
        and re.search("(?i)date|year|month|quarter", column_name)
        and magnitudes.is_between(*_YEAR_RANGE).sum() > dates.MIN_TYPICAL_SHARE * len(magnitudes)
    ):
        raise create_time_error(
            texts[0], "may be a year with a fraction: convert it to a date, or give --time-unit s"
        )
    median = median_low(magnitudes.to_list() or [0])
    unit = numbers.EPOCH_UNITS[np.searchsorted(numbers.EPOCH_UNIT_THRESHOLDS, median, "right")]
    checks_unit = numbers.find_unix_unit(median) == (time_format.unit or unit)
    time_format = time_format._replace(checks_unit=checks_unit)
    if time_format.unit:
        return time_format
    return time_format._replace(unit=unit, is_inferred=unit != "s")
