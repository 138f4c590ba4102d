"""Times for people to read, in headings, captions and pages.

Machine-readable output uses `TimeStyle.format_time`, which keeps the input's representation.
"""

from datetime import datetime

from streampred.times.durations import DAY_US, SECOND_US
from streampred.times.zones import MIN_UNIX_SECONDS, TimeStyle, to_datetime


def is_calendar_time(style: TimeStyle, time_us: int) -> bool:
    """Return whether `time_us` is a date or a Unix time, rather than an elapsed time."""
    return style.dated or style.has_epoch or abs(time_us) >= MIN_UNIX_SECONDS * SECOND_US


def format_display_time(style: TimeStyle, time_us: int, *, names_zone: bool = True) -> str:
    """Format `time_us` as a local time or as an elapsed time.

    Without `names_zone`, only a time that occurs twice has a zone, which is its abbreviation.

    >>> format_display_time(TimeStyle(), 1_700_000_000 * SECOND_US)
    '2023-11-14 22:13:20 UTC'
    >>> format_display_time(TimeStyle(), 349_200 * SECOND_US)
    '4 d 01:00'
    """
    if not is_calendar_time(style, time_us):
        return _format_elapsed_time(time_us)
    local_time = to_datetime(time_us, style.zone)
    text = _format_local_time(local_time)
    if names_zone:
        return text + _format_zone_suffix(style, local_time)
    is_repeated = local_time.utcoffset() != local_time.replace(fold=1 - local_time.fold).utcoffset()
    return f"{text} {local_time.tzname()}" if is_repeated else text


def format_display_period(style: TimeStyle, start_us: int, end_us: int) -> str:
    """Format the period from `start_us` to `end_us`, and name its zone once.

    >>> format_display_period(TimeStyle(), 0, 90 * SECOND_US)
    '0 d 00:00 to 0 d 00:01:30'
    """
    if not is_calendar_time(style, start_us):
        return f"{_format_elapsed_time(start_us)} to {_format_elapsed_time(end_us)}"
    start, end = (to_datetime(time_us, style.zone) for time_us in (start_us, end_us))
    start_zone = "" if start.utcoffset() == end.utcoffset() else f" {start.tzname()}"
    return (
        f"{_format_local_time(start)}{start_zone} to {_format_local_time(end)}"
        + _format_zone_suffix(style, end)
    )


def _format_zone_suffix(style: TimeStyle, local_time: datetime) -> str:
    name, abbreviation = str(style.zone), local_time.tzname()
    if name == "UTC" and style.dated and not style.zoned:  # local times in an unknown zone
        return ""
    return f" {name}" if abbreviation == name else f" {abbreviation} ({name})"


def _format_local_time(local_time: datetime) -> str:
    return f"{local_time.date().isoformat()} {_format_time_of_day(local_time)}"


def _format_elapsed_time(time_us: int) -> str:
    day_count, remainder_us = divmod(abs(time_us), DAY_US)
    time_of_day = _format_time_of_day(to_datetime(remainder_us, TimeStyle().zone))
    return f"{'-' * (time_us < 0)}{day_count} d {time_of_day}"


def _format_time_of_day(time: datetime) -> str:
    if time.microsecond:
        return f"{time:%H:%M:%S.%f}".rstrip("0")
    return f"{time:%H:%M:%S}" if time.second else f"{time:%H:%M}"
