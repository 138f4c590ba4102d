"""Descriptions of a time format, and of why a time is invalid in it. None quotes the value."""

import re
from datetime import UTC, tzinfo

import polars as pl

from streampred.times import dates, locale_dates, numbers
from streampred.times.parser import INCONSISTENT_SYNTAX, TimeFormat, parse_times
from streampred.times.zone_texts import find_named_zone
from streampred.times.zones import REPEATED_LOCAL_TIME, SKIPPED_LOCAL_TIME

REPEATED_HOUR_ADVICE = (
    ", and the order of the rows does not determine which is meant: give --repeated-hour first or"
    " --repeated-hour second"
)


def describe_time_format(time_format: TimeFormat) -> str:
    if time_format.date_format:
        return f"dates as {time_format.date_format}"
    if time_format.is_dated:
        date_order = time_format.date_order
        return f"dates, {locale_dates.DATE_ORDERS[date_order]}" if date_order else "dates"
    suffix = ", with a decimal comma" if time_format.decimal_mark == "," else ""
    return numbers.UNITS[time_format.unit or "s"][1] + suffix


def explain_invalid_time(text: str, time_format: TimeFormat) -> str:
    """Return why `parse_times` masked `text` as invalid, as a cause for `create_time_error`."""
    if (match := re.match(r"(\d{4})-\d\d-\d\d", text)) and not 228 <= int(match[1]) <= 8940:
        return "is out of range: its year must be from 228 to 8940"
    if cause := _explain_zone_error(text, time_format):
        return cause
    if _is_time_list(text):
        return "is a list of times: write one row for each time"
    if time_format.date_format:
        return f"does not match --time-format {time_format.date_format}"
    if re.match(numbers.ROUNDED_NUMBER_PATTERN, text):
        return "was rounded by a spreadsheet: save the column with all its digits"
    is_number, is_date = numbers.is_number(text), dates.is_date(text)
    if (is_number and time_format.is_dated) or (is_date and time_format.is_dated is False):
        return INCONSISTENT_SYNTAX
    if is_number:
        return _explain_invalid_number(text, time_format)
    if is_date:
        description = describe_time_format(time_format)
        return f"is invalid when times are read as {description}: see --time-format"
    if dates.TIME_OF_DAY_PATTERN.fullmatch(text):
        return "has no date: if all times are on the same day, give --time-format %H:%M:%S"
    return "is neither a number nor a date: see --time-format"


def explain_invalid_zone(zone_text: str, zone: tzinfo) -> str:
    """Return why a valid local time has no instant in `zone_text`, if --timezone is `zone`."""
    if find_named_zone(zone_text):
        return (
            "is skipped or repeated when clocks change in its zone: correct it or, if it is"
            " repeated, give --timezone and --repeated-hour"
        )
    return (
        f"has a zone name that is not used in {zone} at that time: give its zone with"
        " --timezone, such as America/New_York for EST and EDT, or write UTC offsets instead"
    )


def _explain_invalid_number(text: str, time_format: TimeFormat) -> str:
    number = numbers.parse_numbers(pl.Series([text]), time_format.decimal_mark)[0]
    if number is None:
        return "has a different decimal mark: see --decimal"
    unit, description = numbers.find_unix_unit(number), describe_time_format(time_format)
    if time_format.checks_unit and unit not in (None, time_format.unit):
        return (
            f"looks like {numbers.UNITS[unit][1]} among {description}: the units are mixed, and"
            " --time-unit applies to all rows, so convert them to one unit"
        )
    return f"is out of range in {description}: see --time-unit"


def _explain_zone_error(text: str, time_format: TimeFormat) -> str | None:
    """Return a cause if `text` is a valid local time that cannot be converted to UTC."""
    texts, zone = pl.Series([text]), time_format.zone

    def is_valid(changed_format: TimeFormat) -> bool:
        invalid = parse_times(texts, changed_format).invalid
        return invalid is None or not invalid[0]

    if time_format.is_dated is False and time_format.unit != "excel":
        return None
    if not (time_format.date_format or time_format.unit == "excel" or dates.is_date(text)):
        return None
    if str(zone) != "UTC":
        if is_valid(time_format._replace(occurrence="earliest")):
            return REPEATED_LOCAL_TIME.format(zone=zone) + REPEATED_HOUR_ADVICE
        if is_valid(time_format._replace(zone=UTC)):
            return SKIPPED_LOCAL_TIME.format(zone=zone) + ": correct it, or see --timezone"
    local_times, zone_texts = (
        dates.parse_formatted_dates(texts, time_format.date_format)
        if time_format.date_format
        else locale_dates.parse_locale_dates(texts, time_format.date_order)
    )
    if (
        local_times.count()
        and zone_texts is not None
        and re.match(r'[("]?[^\W\d]', zone_texts[0] or "")
    ):
        return explain_invalid_zone(zone_texts[0], zone)
    return None


def _is_time_list(text: str) -> bool:
    """Return whether `text` holds times in brackets, or several that a separator divides."""
    match = re.fullmatch(r"[\[{(](.*)[\]})]", text := text.strip())
    for separator in (r"""["']\s*,\s*["']""", "[;|\n]", ",", r"\s+"):
        items = [item.strip("\"' ") for item in re.split(separator, match[1] if match else text)]
        # Without brackets, small numbers are more probably the parts of one time.
        if (match or len(items) > 1) and all(
            dates.is_date(item) or (numbers.is_number(item) and (match or len(item) > 3))
            for item in items
        ):
            return True
    return False
