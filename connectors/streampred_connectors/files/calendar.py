"""The reader for a table that assigns a type to dates or to ranges of dates."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date
from typing import Any, NamedTuple

import polars as pl

from streampred.errors import InputError
from streampred.times import (
    DAY_US,
    create_time_format,
    infer_date_order,
    is_date,
    is_number,
    parse_times,
)
from streampred_connectors.files.layout import LineError, split_rows
from streampred_connectors.files.small_tables import NumberedRows, read_table_text, split_table

_DEFAULT_TYPE = "holiday"  # of a table that has only dates
_MAX_RANGE_DAYS = 3660
_RANGE_PATTERN = re.compile(r"\s*(?:\.\.+|\u2013|\s-\s|\sto\s)\s*|(?<=-\d\d)/(?=\d{4}-)")
_COMPACT_DATE_PATTERN = re.compile(r"^((?:19|20)\d\d)([01]\d)([0-3]\d)$")
_TYPE_COLUMN_PATTERN = re.compile(r"(?i)(day[\W_]*)?(type|kind|category)([\W_]*of[\W_]*day)?")
_ISO_ADVICE = "write dates as YYYY-MM-DD"


class _Entry(NamedTuple):
    location: str  # for error messages
    first_date: str
    last_date: str
    day_type: str


def read_calendar(path: str) -> dict[int, str]:
    """Return the type of each listed day, by the number of days since 1970."""
    try:
        rows = split_table(text := read_table_text(path, "calendar"))
        if not any(map(_has_date, rows)):  # one column, of dates such as Dec 24, 2026
            rows = list(split_rows(text.splitlines(), "\t", 1))
        return _expand_entries(_parse_rows(rows))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def convert_calendar(day_types: Mapping[Any, Any]) -> dict[int, str]:
    """Like `read_calendar`, for a mapping from dates, or from ranges of dates, to types."""
    entries = []
    for key, day_type in day_types.items():
        bounds = key if isinstance(key, tuple) else [key]
        texts = [f"{bound:%F}" if isinstance(bound, date) else str(bound) for bound in bounds]
        dates = _split_dates("..".join(texts))
        if not dates or not isinstance(day_type, str) or not day_type.strip():
            raise InputError(f"calendar must map dates to type names, not {key!r} to {day_type!r}")
        entries.append(_Entry("calendar", dates[0], dates[-1], day_type))
    return _expand_entries(entries)


def _split_dates(field: str) -> list[str]:
    """Return the date in `field`, or the two dates of a range, or nothing."""
    texts = [_COMPACT_DATE_PATTERN.sub(r"\1-\2-\3", text) for text in _RANGE_PATTERN.split(field)]
    return texts if len(texts) <= 2 and all(map(is_date, texts)) else []


def _has_date(row: tuple[int, list[str]]) -> bool:
    return any(map(_split_dates, row[1]))


def _parse_rows(rows: NumberedRows) -> list[_Entry]:
    is_dated = list(map(_has_date, rows))
    if not any(is_dated):
        raise InputError("expected a date and its type on each line, such as 2026-12-24,holiday")
    header_count = is_dated.index(True)  # the header, and any captions above it
    header = rows[header_count - 1][1] if header_count else []
    if header and re.match(r"\d+[-/.]\d", header[0]):  # an invalid date, not a header
        header_count, header = header_count - 1, []
    rows = rows[header_count:]
    date_columns = {i for _, row in rows for i, field in enumerate(row) if _split_dates(field)}
    if len(date_columns) > 2:
        raise InputError("expected one column of dates, or two for the first and the last date")
    first_column, last_column = min(date_columns), max(date_columns)
    type_column = _find_type_column(header, [row for _, row in rows], date_columns)
    entries = []
    for line_number, row in rows:
        fields = dict(enumerate(row))
        first_field = fields.get(first_column, "")
        dates = []
        for field in (first_field, fields.get(last_column) or first_field):
            if not (field_dates := _split_dates(field)):
                raise LineError(line_number, f"{field!r} is not a date: {_ISO_ADVICE}")
            dates += field_dates
        day_type = _DEFAULT_TYPE if type_column is None else fields.get(type_column)
        if not day_type:
            raise LineError(line_number, "the type of day is missing")
        if "\n" in day_type:
            raise LineError(line_number, "a quote is not closed")
        entries.append(_Entry(f"line {line_number}", dates[0], dates[-1], day_type))
    return entries


def _find_type_column(
    header: list[str], rows: list[list[str]], date_columns: set[int]
) -> int | None:
    """Return the column that `header` names, or else the first with text, or else with numbers."""
    for column, name in enumerate(header):
        if _TYPE_COLUMN_PATTERN.fullmatch(name):
            return column
    candidates = [
        (is_number(field), column < min(date_columns), column)
        for row in rows
        for column, field in enumerate(row)
        if field and column not in date_columns
    ]
    return min(candidates)[2] if candidates else None


def _expand_entries(entries: Sequence[_Entry]) -> dict[int, str]:
    """Return the type of each day. Where entries overlap, the shorter one applies."""
    days = _parse_days(text for entry in entries for text in (entry.first_date, entry.last_date))
    lengths_and_types: dict[int, tuple[int, str]] = {}
    for location, first_date, last_date, name in entries:
        for text in (first_date, last_date):
            if text not in days:
                raise InputError(f"{location}: {text!r} is not a valid date: {_ISO_ADVICE}")
        length = days[last_date] - days[first_date]
        if not 0 <= length <= _MAX_RANGE_DAYS:
            raise InputError(
                f"{location}: the range from {first_date} to {last_date} must end after it starts,"
                " and within ten years"
            )
        day_type = re.sub(r"[\s_-]+", "_", name.strip(". ").casefold())
        for day in range(days[first_date], days[last_date] + 1):
            other_length, other_type = lengths_and_types.setdefault(day, (length, day_type))
            if length < other_length:
                lengths_and_types[day] = length, day_type
            elif length == other_length and day_type != other_type:
                raise InputError(
                    f"{location}: {first_date} has two types, {other_type} and {day_type}"
                )
    return {day: day_type for day, (_, day_type) in lengths_and_types.items()}


def _parse_days(dates: Iterable[str]) -> dict[str, int]:
    """Return the number of days since 1970 of each valid date."""
    # The date is taken as written, so a time of day with a UTC offset must not shift it.
    texts = list(dict.fromkeys(dates))
    if not texts:
        return {}
    series = pl.Series(texts).str.replace(r"[T ]\d\d:\d\d(:\d\d(\.\d+)?)?( ?[Z+-][\d:]*)?$", "")
    try:
        date_order = infer_date_order([series])
    except InputError as error:
        raise InputError(f"{str(error).partition(': give')[0]}: {_ISO_ADVICE}") from None
    time_format = create_time_format(UTC)._replace(is_dated=True, date_order=date_order)
    times_us, invalid, _ = parse_times(series, time_format)
    return {
        text: int(times_us[i]) // DAY_US
        for i, text in enumerate(texts)
        if invalid is None or not invalid[i]
    }
