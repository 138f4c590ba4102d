"""Date syntax: ISO 8601 and strftime formats, and predicates for every syntax.

Each column parser returns null for a value that does not match its syntax.
"""

import re
from datetime import datetime, tzinfo

import polars as pl

from streampred.errors import InputError
from streampred.times.locale_dates import is_locale_date
from streampred.times.numbers import is_number
from streampred.times.zone_texts import ZONE_PATTERN, Occurrence, convert_to_utc
from streampred.times.zones import parse_time_text

MIN_TYPICAL_SHARE = 0.95  # of a sample, so that a few outliers do not change its inferred syntax
TIME_OF_DAY_PATTERN = re.compile(
    r"(\d+):(\d\d)(?::(\d\d(?:[.,]\d+)?))?(?: ?[AaPp][Mm])?"
    r"(?: ?Z| ?[+-]\d\d:?\d\d| [A-Z]{3,5})?"
)

_FIXED_WIDTH_ISO_PATTERN = re.compile(
    r"[\d-]{10}([T ])[\d:]{8}((?:\.(?:\d{3}){1,3})?)(Z|[+-][01]\d:?[0-5]\d|)"
)
_ISO_FORMATS = [
    f"%Y-%m-%d{separator}{time_of_day}{offset}"
    for separator in "T "
    for time_of_day in ("%H:%M:%S%.f", "%H:%M")
    for offset in ("", "%#z")
] + ["%Y-%m-%d", "%Y%m%dT%H%M%S%.f", "%Y%m%dT%H%M%S%.f%#z"]
# The directives that determine a field, and the directive and value to use without any of them.
_FIELD_DEFAULTS = (
    ("djeFDsUVW", "%d", "01"),
    ("mbBhjFDsUVW", "%m", "01"),
    ("YyGgFDs", "%Y", "1970"),
)


def is_date(text: str) -> bool:
    return not is_number(text) and (
        is_locale_date(text) or isinstance(parse_time_text(text), datetime)
    )


def is_time(text: str) -> bool:
    """Return whether `text` is a number, a date or a time of day."""
    return is_number(text) or is_date(text) or bool(TIME_OF_DAY_PATTERN.fullmatch(text))


def matches_time_format(text: str, date_format: str) -> bool:
    """Return whether `text` is a date in the syntax of the --time-format `date_format`.

    >>> matches_time_format("14|04|25", "%d|%m|%y"), matches_time_format("14", "%d|%m|%y")
    (True, False)
    """
    if "%" not in date_format:
        return is_date(text)
    if not any(map(str.isdigit, text)):
        return False
    times, _ = parse_formatted_dates(pl.Series([text]), date_format)
    return not times.has_nulls()


def parse_iso_dates(
    texts: pl.Series, zone: tzinfo, occurrence: Occurrence
) -> tuple[pl.Series, bool]:
    """Return `texts` in UTC, and whether any has an offset. Naive times are in `zone`."""
    # polars is several times faster with a fixed-width format and a literal offset.
    if match := _FIXED_WIDTH_ISO_PATTERN.fullmatch(texts[0] or ""):
        separator, fraction, offset = match.groups("")
        fraction_format = f".%{len(fraction) - 1}f" if fraction else ""
        times = _parse_datetimes(texts, f"%Y-%m-%d{separator}%H:%M:%S{fraction_format}{offset}")
        utc_offset = datetime.fromisoformat(f"2000-01-01T00:00{offset}").utcoffset()
        has_offset = utc_offset is not None
        utc_times = (
            (times - utc_offset).dt.replace_time_zone("UTC")
            if has_offset
            else convert_to_utc(times, zone, occurrence)
        )
    else:
        utc_times, has_offset = create_null_datetimes(len(texts)), False
    for iso_format in _ISO_FORMATS:
        if not utc_times.has_nulls():
            break
        times = _parse_datetimes(texts.set(utc_times.is_not_null(), None), iso_format)
        is_aware = iso_format.endswith("z")
        has_offset |= is_aware and times.null_count() < len(texts)
        utc_times = utc_times.fill_null(
            times if is_aware else convert_to_utc(times, zone, occurrence)
        )
    return utc_times, has_offset


def create_null_datetimes(row_count: int) -> pl.Series:
    return pl.repeat(None, row_count, dtype=pl.Datetime("us", "UTC"), eager=True)


def parse_formatted_dates(texts: pl.Series, date_format: str) -> tuple[pl.Series, pl.Series | None]:
    """Parse `texts` with a strftime format. Omitted fields default to 1 January 1970.

    Also return the texts that match `%Z`, if the times are naive and the format has it.
    """
    if re.search("[\ud800-\udfff]", date_format):  # as undecodable arguments have
        raise InputError("--time-format is not valid Unicode text")
    zone_texts = None
    if "%Z" in date_format:  # polars would skip the zone
        prefix, _, suffix = date_format.partition("%Z")
        fields = texts.str.extract_groups(
            f"(?i)^(?P<prefix>{_convert_to_pattern(prefix)}){ZONE_PATTERN}"
            f"(?P<suffix>{_convert_to_pattern(suffix)})$"
        ).struct.unnest()
        texts, date_format = fields["prefix"] + "|" + fields["suffix"], f"{prefix}|{suffix}"
        zone_texts = None if re.search("%[:#]*z", date_format) else fields["zone"]
    elif re.fullmatch(r"(%3?[A-Za-z])+", date_format):  # a column of floats, as in 20240131.0
        texts = texts.str.strip_suffix(".0")
    # polars reads a bare %f as a count of nanoseconds, not as a fraction.
    if ",%f" in date_format:
        texts = texts.str.replace(r"(\d\d:\d\d:\d\d),", "${1}.")
    date_format = re.sub("[.,]%f", "%.f", date_format).replace("%f", "%6f").replace("%z", "%#z")
    defaults = [
        (directive, value)
        for equivalents, directive, value in _FIELD_DEFAULTS
        if not _has_directive(date_format, equivalents)
    ]
    if _has_directive(date_format, "HIkl") and not _has_directive(date_format, "M"):
        defaults.append(("%M", "00"))
    if _has_directive(date_format, "UVW") and not _has_directive(date_format, "aAuwde"):
        defaults.append(("%u", "7" if "%U" in date_format else "1"))
    for directive, value in defaults:
        date_format, texts = f"{directive}|{date_format}", f"{value}|" + texts
    try:
        return _parse_datetimes(texts, date_format), zone_texts
    except pl.exceptions.PolarsError:
        raise InputError(
            "--time-format has an unknown directive or an incomplete time: write a format such as"
            " %d/%m/%Y %H:%M"
        ) from None


def _has_directive(date_format: str, letters: str) -> bool:
    return bool(re.search(f"%[-_0]?[{letters}]", date_format))


def _convert_to_pattern(date_format: str) -> str:
    """Return a regular expression that matches at least the texts that `date_format` does."""
    return "".join(
        "[ap]m" if token in ("%p", "%P") else ".+?" if len(token) > 1 else pl.escape_regex(token)
        for token in re.findall(r"%[^A-Za-z%+]*.|.", date_format)
    )


def _parse_datetimes(texts: pl.Series, date_format: str) -> pl.Series:
    return texts.str.to_datetime(date_format, time_unit="us", strict=False)
