"""Dates such as 31/01/24 or 31 Jan 2024, and those of mail headers and of logs.

Each column parser returns null for a value that does not match its syntax.
"""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
lazy from email.utils import parsedate_to_datetime

import polars as pl

from streampred.errors import InputError
from streampred.times.zone_texts import ZONE_PATTERN

DATE_ORDERS = frozendict(dmy="day first", mdy="month first")

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH_NAME = f"(?:{'|'.join(_MONTHS)})[a-z]*"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[\s.,]+)?"
_TIME = (
    r"(?P<hour>\d\d?)[:.h](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r"(?:\s*(?P<meridiem>[ap])\.?m\b\.?)?"
)
_ZONE = rf"(?:\s*{ZONE_PATTERN})?"
_ASCTIME_PREFIX = (
    rf"(?i)^{_WEEKDAY}(?P<first>\d\d?|{_MONTH_NAME})\s+(?P<middle>\d\d?|{_MONTH_NAME})\s+{_TIME}"
)
# `first`, `middle` and `last` are the year, month and day, in an order that is not known yet.
_DATE_FIELDS = ("first", "middle", "last")
_DATE_PATTERNS = (
    rf"(?i)^{_WEEKDAY}(?P<first>\d{{4}}|\d\d?|{_MONTH_NAME})(?:st|nd|rd|th)?[-/. ]{{1,2}}"
    rf"(?P<middle>\d\d?|{_MONTH_NAME})(?:st|nd|rd|th)?[-/., ]{{1,3}}(?P<last>\d{{4}}|\d\d?)\.?"
    rf"(?:[\sT,_]+(?:at )?{_TIME}{_ZONE})?$",
    # The Common Log Format: [14/Apr/2025:03:38:36 -0600]
    rf"(?i)^\[?(?P<first>\d\d?)/(?P<middle>{_MONTH_NAME})/(?P<last>\d{{4}}):{_TIME}{_ZONE}\]?$",
    rf"{_ASCTIME_PREFIX}{_ZONE}\s+(?P<last>\d{{4}})$",  # Mon Apr 14 03:38:36 UTC 2025
    rf"{_ASCTIME_PREFIX}\s+(?P<last>\d{{4}}){_ZONE}$",  # Mon Apr 14 03:38:36 2025 -0600
)
# RFC 5322 defines these abbreviations, so they are certain in a date of its syntax.
_MAIL_DATE_PATTERN = (
    rf"(?i)^{_WEEKDAY}\d\d?\s+{_MONTH_NAME}\s+(?:\d\d){{1,2}}\s+\d\d?:\d\d(?::\d\d)?\s+"
    r"(?:[+-]\d\d[0-5]\d(?:\s|$)|[ecmp][sd]t(?:\s+\(|$))"
)
_MAX_DATE_LENGTH = 200  # limits the backtracking of `re`
_NUMERIC_DATE_PATTERN = rf"(?i)^{_WEEKDAY}\d\d?[-/. ]+\d"


class AmbiguousDateOrderError(InputError):
    """The dates are valid both with the day first and with the month first."""


def is_locale_date(text: str) -> bool:
    is_candidate = len(text) <= _MAX_DATE_LENGTH and bool(re.search(r"\d", text))
    return is_candidate and any(
        re.match(pattern, text) for pattern in (*_DATE_PATTERNS, _MAIL_DATE_PATTERN)
    )


def needs_date_order(texts: pl.Series) -> bool:
    """Return whether any of `texts` starts with two numbers that may be a day and a month."""
    return texts.cast(pl.String).str.contains(_NUMERIC_DATE_PATTERN).any()


def infer_date_order(batches: Iterable[pl.Series]) -> str | None:
    """Return "dmy" or "mdy", or None if both orders give the same dates.

    Stops consuming `batches` at the first one that determines the order.
    """
    first, middle, last = map(_get_integer_field, _DATE_FIELDS)
    ambiguous_text = None
    for texts in batches:
        fields = _extract_fields(texts.drop_nulls().unique(maintain_order=True))
        fields = fields.filter(pl.col("first").str.len_bytes() < 3, middle.is_not_null())
        # If a two-digit last field varies most, it is probably the day, as in 24/01/31.
        short_dates = fields.filter(pl.col("last").str.len_bytes() < 3)
        *leading_counts, last_count = (short_dates[name].n_unique() for name in _DATE_FIELDS)
        if last_count > max(leading_counts):
            raise InputError(
                f"the year may come first in {short_dates['text'][0]!r}: give --time-format,"
                " such as %y/%m/%d %H:%M"
            )
        unambiguous = fields.filter((first > 12) != (middle > 12), last.is_not_null())
        if len(unambiguous):
            return "dmy" if 2 * len(unambiguous.filter(first > 12)) >= len(unambiguous) else "mdy"
        ambiguous_text = ambiguous_text or fields.filter(first != middle)["text"].first()
    if ambiguous_text:
        raise AmbiguousDateOrderError(
            f"{ambiguous_text!r} may have its day or its month first, and no other date determines"
            " the order: give --time-format dmy or --time-format mdy"
        )
    return None


def parse_locale_dates(texts: pl.Series, date_order: str | None) -> list[pl.Series]:
    """Return two columns: the naive local times of `texts`, and their zone texts or null.

    If `date_order` is None, a date whose value depends on the order is null.
    """
    first, middle, last = map(pl.col, _DATE_FIELDS)
    is_year_first, is_month_name_first = first.str.contains(r"^\d{4}"), first.str.contains("^[a-z]")
    is_day_first = middle.str.contains("^[a-z]") | (date_order == "dmy") & ~is_month_name_first
    is_unambiguous = (
        is_year_first
        | is_month_name_first
        | is_day_first
        | (date_order is not None)
        | (_get_integer_field("first") == _get_integer_field("middle"))
    )
    year = pl.when(is_year_first).then(first).otherwise(last)
    year_number = year.cast(pl.Int32, strict=False)
    month = pl.when(is_year_first | is_day_first).then(middle).otherwise(first)
    day = pl.when(is_year_first).then(last).when(is_day_first).then(first).otherwise(middle)
    hour, meridiem = _get_integer_field("hour").fill_null(0), pl.col("meridiem")
    normalized_text = pl.format(
        "{}-{}-{} {}:{}:{}.{}",
        pl.when(year.str.len_bytes() == 4)
        .then(year_number)
        .when(year.str.len_bytes() == 2)
        .then(year_number + pl.when(year_number < 69).then(2000).otherwise(1900)),
        month.str.head(3)
        .replace({name: str(number) for number, name in enumerate(_MONTHS, 1)})
        .str.zfill(2),
        pl.when(is_unambiguous).then(day.str.zfill(2)),
        pl.when(meridiem.is_null())
        .then(hour)
        .when(hour <= 12)
        .then(hour % 12 + 12 * (meridiem == "p"))
        .cast(pl.String)
        .str.zfill(2),
        *(pl.col(name).fill_null("00") for name in ("minute", "second", "fraction")),
    )
    return (
        _extract_fields(texts)
        .select(
            local_time=normalized_text.str.to_datetime(
                "%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False
            ),
            zone="zone",
        )
        .get_columns()
    )


def fill_mail_dates(utc_times: pl.Series, texts: pl.Series) -> pl.Series:
    """Return `utc_times` with each null replaced if its text is the date of a mail header."""
    rows = (utc_times.is_null() & texts.str.contains(_MAIL_DATE_PATTERN)).arg_true()
    mail_times = pl.Series(map(_parse_mail_date, texts.gather(rows)), dtype=utc_times.dtype)
    return utc_times.scatter(rows, mail_times) if len(rows) else utc_times


def _parse_mail_date(text: str) -> datetime | None:
    try:
        time = parsedate_to_datetime(text)
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)  # -0000 is UTC too
    except ValueError, OverflowError:
        return None


def _extract_fields(texts: pl.Series) -> pl.DataFrame:
    """Return `texts`, and the groups of the first of `_DATE_PATTERNS` that each matches."""
    lowercase = texts.str.to_lowercase()
    fields = lowercase.str.extract_groups(_DATE_PATTERNS[0]).struct.unnest()
    for pattern in _DATE_PATTERNS[1:]:
        if fields["first"].null_count() == texts.null_count():
            break
        unmatched = lowercase.set(fields["first"].is_not_null(), None)
        fields = fields.update(unmatched.str.extract_groups(pattern).struct.unnest())
    return fields.with_columns(text=texts)


def _get_integer_field(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Int32, strict=False)
