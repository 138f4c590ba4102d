"""Joining of a time that is split over several columns."""

from collections.abc import Collection, Mapping

import polars as pl

from streampred_connectors.decoding.missing import MISSING_MARKS
from streampred_connectors.inference.time_roles import MIDNIGHT_PATTERN, MONTH_NAMES, get_part_roles

# Each role's length in seconds, and the largest value that it has after a longer unit.
_UNITS = frozendict(hour=(3600, 24), minute=(60, 59), second=(1, 59), millisecond=(0.001, 999))
_DAY_SECONDS = 86_400


def join_time_parts(columns: Mapping[str, pl.Series]) -> pl.Series:
    """Return each row's time as text, which is null if a part is missing."""
    roles = get_part_roles(columns)
    frame = pl.DataFrame({role: columns[role].cast(pl.String) for role in roles})
    if "t" in roles:
        date = pl.col("date")
        if frame["date"].str.contains(":", literal=True).any():
            date = date.str.replace(MIDNIGHT_PATTERN, "${1}")
        time = date + " " + pl.col("t")
    else:
        # No date syntax accepts the fallback, so the row is rejected with its parts as the value.
        time = _format_time(roles).fill_null(pl.concat_str(roles, separator=" + "))
    is_missing = pl.any_horizontal(pl.all().is_in(["", *MISSING_MARKS]).fill_null(True))
    return frame.select(t=pl.when(~is_missing).then(time)).to_series()


def join_fraction(seconds: pl.Series, fractions: pl.Series, digit_count: int) -> pl.Series:
    """Return decimal seconds as text, which is null if a part is missing."""
    seconds, fractions = (
        values.cast(pl.String).str.strip_suffix(".0") for values in (seconds, fractions)
    )
    is_valid = fractions.str.contains(rf"^\d{{1,{digit_count}}}$")
    suffixes = ("." + fractions.str.zfill(digit_count)).zip_with(is_valid, " + " + fractions)
    return seconds + suffixes


def _format_time(roles: Collection[str]) -> pl.Expr:
    date = _format_date(roles)
    if "clock" in roles:
        clock = pl.when(pl.col("clock").str.contains(":", literal=True)).then("clock")
    elif (seconds := _compute_seconds(roles)) is not None:
        # 2400 is the midnight that ends a day.
        next_date = date.str.to_date("%Y-%m-%d", strict=False) + pl.duration(days=1)
        date = pl.when(seconds == _DAY_SECONDS).then(next_date.cast(pl.String)).otherwise(date)
        nanoseconds = (1e6 * (seconds % _DAY_SECONDS)).round().cast(pl.Int64, strict=False) * 1000
        clock = pl.when(seconds.is_between(0, _DAY_SECONDS)).then(
            nanoseconds.cast(pl.Time, strict=False).dt.to_string("%H:%M:%S%.f")
        )
    else:
        return date
    time = date + " " + (clock + " " + pl.col("ampm") if "ampm" in roles else clock)
    # A column whose sampled times were all midnight may have complete times later.
    return pl.when(date.str.contains(r"[T ]\d+:\d\d")).then(date).otherwise(time)


def _format_date(roles: Collection[str]) -> pl.Expr:
    """Omitted parts default to 1 January 1970. Without a month, `day` counts from that day on."""
    if "date" in roles:
        # pandas writes a date to JSON as the Unix time of its midnight.
        seconds = pl.col("date").str.extract(r"^(1[0-9]{9})(?:000){0,3}$").cast(pl.Int64)
        date = pl.from_epoch(seconds).dt.to_string("%F %TZ").fill_null(pl.col("date"))
        date = date.str.replace(MIDNIGHT_PATTERN, "${1}")
        return date.str.replace(r"^(\d{4})(\d\d)(\d\d)(?:\.0)?$", "${1}-${2}-${3}")
    year = _parse_integers("year") if "year" in roles else pl.lit(1970)
    year = pl.when(year < 100).then(1969 + (year + 31) % 100).otherwise(year)
    day = _parse_integers("day") if "day" in roles else pl.lit(1)
    if "month" not in roles:
        new_year = pl.format("{}-1-1", year).str.to_date("%Y-%m-%d", strict=False)
        return (new_year + pl.duration(days=day - 1)).cast(pl.String)
    month_numbers = {name: number for number, name in enumerate(MONTH_NAMES, 1)}
    month_name = pl.col("month").str.to_lowercase().str.head(3)
    month = _parse_integers("month").fill_null(
        month_name.replace_strict(month_numbers, default=None)
    )
    text = pl.format("{}-{}-{}", year, month, day)
    return text.str.to_date("%Y-%m-%d", strict=False).cast(pl.String)


def _compute_seconds(roles: Collection[str]) -> pl.Expr | None:
    """Return the seconds since midnight, or None if `roles` has no part of a time of day."""
    parts = {}
    if "hhmmss" in roles:
        number = _parse_integers("hhmmss")
        parts = {"hour": number // 10_000, "minute": number // 100 % 100, "second": number % 100}
    elif "hhmm" in roles:
        number = _parse_integers("hhmm")
        parts = {"hour": number // 100, "minute": number % 100}
    parts |= {role: _parse_integers(role) for role in _UNITS if role in roles}
    if "second" in roles:
        parts["second"] = pl.col("second").str.replace(",", ".").cast(pl.Float64, strict=False)
    total: pl.Expr | None = None
    for role, value in parts.items():
        unit_seconds, max_value = _UNITS[role]
        is_valid = value >= 0 if total is None else value.is_between(0, max_value + 1, "left")
        seconds = pl.when(is_valid).then(value.cast(pl.Float64) * unit_seconds)
        total = seconds if total is None else total + seconds
    return total


def _parse_integers(role: str) -> pl.Expr:
    text = pl.col(role).str.replace(":", "", literal=True) if role == "hhmm" else pl.col(role)
    return text.str.extract(r"^([0-9]{1,6})(?:\.0|:00)?$").cast(pl.Int64)
