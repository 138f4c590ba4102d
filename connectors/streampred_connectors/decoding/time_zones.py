"""Application of a column of time zones to naive times."""

from datetime import UTC
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from streampred.native import Int64s, Mask
from streampred.times import ParsedTimes, TimeFormat, TimeStyle, apply_zone_texts, parse_times

# An offset such as -240 is excluded, because it may be in minutes or in hhmm.
_ZONE_PATTERN = (
    r"(?i)^((utc|gmt)? ?[+-](\d\d?(:\d\d)?|\d{4})|[a-z]{2,5}|z|[a-z]+/[\w/+-]+)( ?\(.*\))?$"
)
INVALID_ZONE_CAUSE = (
    "has a zone that is neither a UTC offset such as -04:00, an abbreviation nor a name such as"
    " America/New_York: correct it, or skip its column with _ in --columns and give --timezone"
)


def clean_zones(zones: pl.Series) -> pl.Series:
    """Return `zones` as text, with null for each value that has no supported syntax."""
    return zones.cast(pl.String).str.strip_chars().str.extract(_ZONE_PATTERN, 1)


def mask_naive_times(values: pl.Series, utc_us: Int64s, time_format: TimeFormat) -> Mask:
    """`utc_us` is `values` parsed in UTC. Only a naive time differs in another default zone."""
    other_format = time_format._replace(zone=ZoneInfo("Etc/GMT-1"))
    return np.not_equal(utc_us, parse_times(values, other_format).t_us)


def parse_zoned_times(values: pl.Series, zones: pl.Series, time_format: TimeFormat) -> ParsedTimes:
    """Parse `values`, reading each naive time in the zone that `zones` has on its row."""
    t_us, invalid, _ = parse_times(values, time_format._replace(zone=UTC))
    is_naive = mask_naive_times(values, t_us, time_format)
    if not is_naive.any():
        return parse_times(values, time_format)
    zones, local_times = clean_zones(zones), pl.Series(t_us).cast(pl.Datetime("us"))
    utc_times = apply_zone_texts(local_times, zones, time_format.zone, time_format.occurrence)
    is_unresolved = is_naive & (utc_times.is_null() | zones.is_null()).to_numpy()
    invalid = is_unresolved if invalid is None else invalid | is_unresolved
    return ParsedTimes(
        np.where(is_naive, utc_times.dt.epoch("us").fill_null(0).to_numpy(), t_us),
        invalid if invalid.any() else None,
        TimeStyle(True, True, time_format.zone),
    )
