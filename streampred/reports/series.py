"""Scores and weights over time, as the JSON columns of the HTTP API and the charts."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from streampred.event_time import Period
from streampred.native import Float64s, Int64s
from streampred.processing.score_history import SCORE_COLUMNS
from streampred.times import TimeStyle, is_calendar_time

IN_SECONDS = TimeStyle()  # for reports, since local times without an offset can be ambiguous


def format_json_time(style: TimeStyle, time_us: int) -> Any:
    """Return `time_us` as a number or as ISO 8601 text, according to the input's `style`."""
    return style.format_time(time_us) if style.dated else style.convert_time(time_us)


def describe_times(style: TimeStyle, first_us: int) -> dict[str, Any]:
    """Return the `time_style` with which a page displays a stream that starts at `first_us`.

    >>> describe_times(TimeStyle(), 1_700_000_000_000_000)
    {'zone': 'UTC', 'relative': False}
    """
    zone = re.sub("^UTC(?=[+-])", "", str(style.zone))  # browsers name a fixed offset +02:00
    return {"zone": zone, "relative": not is_calendar_time(style, first_us)}


def create_excluded_periods(periods_us: Sequence[Period], style: TimeStyle) -> list[list[Any]]:
    """Return `periods_us` as the `excluded` list of a chart."""
    return [
        [format_json_time(style, start_us), format_json_time(style, end_us), "excluded"]
        for start_us, end_us in periods_us
    ]


def downsample_scores(
    tables: Sequence[Float64s], step_us: int, excluded_us: Sequence[Period], max_points: int
) -> tuple[list[Float64s], int]:
    """Return the score `tables` in about `max_points` rows each, and the windows summed in a row.

    A row sums the windows that start in one period of equal length, rather than adjacent rows, so
    that it never spans a gap or an excluded period. Summed rows have no interval bounds.
    """
    longest = max(tables, key=len)
    if len(longest) <= max_points:
        return list(tables), 1
    exclusion_starts_us = [start_us for start_us, _ in excluded_us]

    def find_first_rows(table: Float64s, window_count: int) -> Int64s:
        buckets = np.rint((table[:, 0] - longest[0, 0]) / step_us) // window_count
        segments = np.searchsorted(exclusion_starts_us, table[:, 0])
        return np.flatnonzero(np.diff(buckets, prepend=np.nan) + np.diff(segments, prepend=0))

    window_count = -(-len(longest) // max_points)
    while len(find_first_rows(longest, window_count)) > max_points + len(excluded_us):
        window_count += 1 + window_count // 8
    summed = [_sum_rows(table, find_first_rows(table, window_count)) for table in tables]
    return summed, window_count


def _sum_rows(table: Float64s, first_rows: Int64s) -> Float64s:
    periods_us = table[first_rows, 0], np.maximum.reduceat(table[:, 1], first_rows)
    summed = np.column_stack([*periods_us, np.add.reduceat(table[:, 2:], first_rows)])
    summed[:, [SCORE_COLUMNS.index("low"), SCORE_COLUMNS.index("high")]] = np.nan
    return summed


def create_score_series(table: Float64s, style: TimeStyle) -> dict[str, list[Any]]:
    """Return the columns of a score `table` by name, with None for NaN."""
    return {
        name.removesuffix("_us"): [format_json_time(style, int(time_us)) for time_us in values]
        if name.endswith("_us")
        else [None if value != value else value for value in values]
        for name, values in zip(SCORE_COLUMNS, table.round(4).T.tolist(), strict=True)
    }


def create_weight_series(
    samples: Sequence[tuple[int, dict[str, float]]], style: TimeStyle
) -> dict[str, Any]:
    """Return `(time_us, weights)` samples as one column per weight of the last sample."""
    return {
        "time": [format_json_time(style, time_us) for time_us, _ in samples],
        "weights": {
            name: [round(weights.get(name, 0), 5) for _, weights in samples]
            for name in (samples[-1][1] if samples else ())
        },
    }
