"""The text that follows a local time to give its zone: `-0600`, `GMT+2`, `EDT` or `-0600 (MDT)`."""

import re
from datetime import tzinfo
from functools import cache
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

import polars as pl

_OFFSET = r"(?:z|utc?|gmt)?\s*[+-]\d\d?:?(?:\d\d)?"
_NAME = r"(?:[a-z]+/[\w/+-]+|[a-z]{2,5}|z)"
_COMMENT = r"(?:\(.*\)|\[.*\])"
ZONE_PATTERN = (
    rf"(?P<zone>{_OFFSET}(?:\s*{_NAME})?(?:\s*{_COMMENT})?"
    rf'|"?{_NAME}"?(?:\s*{_COMMENT})?|\({_NAME}\))'
)

_OFFSET_PATTERN = re.compile(r"[a-z\s]*([+-])(\d\d?):?(\d\d)?(?!\d)", re.ASCII)
_UTC_PATTERN = re.compile(r'[("]?(z|utc?|gmt|etc/utc)(?![\w/])')

type Occurrence = Literal["earliest", "latest", "null"]  # of a local time that occurs twice


def convert_to_utc(local_times: pl.Series, zone: tzinfo, occurrence: Occurrence) -> pl.Series:
    """Convert naive times in `zone` to UTC. Nonexistent times become null."""
    aware_times = local_times.cast(pl.Datetime("us")).dt.replace_time_zone(
        str(zone), ambiguous=occurrence, non_existent="null"
    )
    return aware_times.dt.convert_time_zone("UTC")


def apply_zone_texts(
    local_times: pl.Series, zone_texts: pl.Series, zone: tzinfo, occurrence: Occurrence
) -> pl.Series:
    """Convert `local_times` to UTC by their `zone_texts`, or in `zone` where those are null.

    An abbreviation such as CST has several meanings, so its time is null unless `zone` uses it.
    """
    if zone_texts.null_count() == len(zone_texts):
        return convert_to_utc(local_times, zone, occurrence)
    zone_texts = zone_texts.str.to_lowercase()
    offsets_us = {text: parse_offset_us(text) for text in zone_texts.drop_nulls().unique()}
    offsets = zone_texts.replace_strict(offsets_us, return_dtype=pl.Int64).cast(pl.Duration("us"))
    utc_times = (local_times - offsets).dt.replace_time_zone("UTC")
    if not utc_times.has_nulls():
        return utc_times
    names = zone_texts.str.extract(r"([\w/+-]+)")
    is_local = (names == str(zone).lower()).fill_null(True)
    candidates = [(convert_to_utc(local_times, zone, occurrence), is_local)]
    for name in names.drop_nulls().unique():
        if named_zone := find_named_zone(name):
            candidates.append((convert_to_utc(local_times, named_zone, occurrence), names == name))
    for times in (convert_to_utc(local_times, zone, side) for side in ("earliest", "latest")):
        abbreviations = times.dt.convert_time_zone(str(zone)).dt.to_string("%Z")
        candidates.append((times, abbreviations.str.to_lowercase() == names))
    return pl.select(
        pl.coalesce(utc_times, *(pl.when(matches).then(times) for times, matches in candidates))
    ).to_series()


def find_named_zone(zone_text: str) -> ZoneInfo | None:
    """Return the zone if `zone_text` is an IANA name such as Europe/Paris, in any case."""
    name = "/" in zone_text and _get_zone_names().get(zone_text.lower())
    return ZoneInfo(name) if name else None


@cache
def _get_zone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def parse_offset_us(zone_text: str) -> int | None:
    """Return the UTC offset that the lowercase `zone_text` states, if any.

    >>> parse_offset_us("gmt-1 (x)"), parse_offset_us("utc"), parse_offset_us("edt")
    (-3600000000, 0, None)
    """
    if match := _OFFSET_PATTERN.match(zone_text):
        sign, hours, minutes = match.groups("0")
        is_valid = int(hours) < 24 and int(minutes) < 60
        return int(f"{sign}60000000") * (60 * int(hours) + int(minutes)) if is_valid else None
    return 0 if _UTC_PATTERN.match(zone_text) else None
