"""Conversion of times to the fields of a response."""

from collections.abc import Iterable
from typing import Any

from streampred.reports.series import format_json_time
from streampred.times import SECOND_US, TimeStyle

type JsonObject = dict[str, Any]


def format_times(style: TimeStyle, **times_us: int) -> JsonObject:
    """Return each time in the input's style, and in seconds: a local time can occur twice.

    >>> format_times(TimeStyle(dated=True), start=SECOND_US)["start_seconds"]
    1.0
    """
    return {name: format_json_time(style, time_us) for name, time_us in times_us.items()} | {
        f"{name}_seconds": time_us / SECOND_US for name, time_us in times_us.items()
    }


def convert_time_columns(**columns_us: Iterable[float]) -> JsonObject:
    """Return each column in seconds, as `format_times` names it."""
    return {
        f"{name}_seconds": [time_us / SECOND_US for time_us in times_us]
        for name, times_us in columns_us.items()
    }
