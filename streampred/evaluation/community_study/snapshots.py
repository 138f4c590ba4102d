"""Splits a bounded input into graph snapshots."""

from functools import partial
from typing import NamedTuple

import numpy as np

from streampred.api.periods import read_periods
from streampred.api.window_limit import create_limit_error, suggest_duration_us
from streampred.communities import Snapshot, get_last_quarter_start_us
from streampred.data import Names
from streampred.errors import log
from streampred.event_time import MAX_TIME_US, MIN_TIME_US, Schedule
from streampred.native import Int64s
from streampred.times import TimeStyle, format_duration
from streampred_connectors.bounded_input import BoundedInput

_MAX_SNAPSHOTS, _MIN_LOGGED_SNAPSHOTS, _SUGGESTED_SNAPSHOTS = 50_000, 5000, 1000


class TimedSnapshot(NamedTuple):
    period_index: int
    start_us: int
    end_us: int
    snapshot: Snapshot


def read_snapshots(
    source: BoundedInput,
    periods: Schedule | int,
    last: int | None,
    directed: bool,
    max_windows: int | None = None,
) -> tuple[list[TimedSnapshot], Names, TimeStyle]:
    """Return the non-empty snapshots in time order, the node names and the time style.

    `periods` is a schedule of windows, or the number of equal intervals to split the time span
    into. If `last` is given, only that many final periods are used.
    """
    [links], names = read_periods(source, [MIN_TIME_US, MAX_TIME_US])
    if not len(links):
        raise source.create_no_links_error()
    _check_snapshot_count(links.t_us, periods, last, max_windows or _MAX_SNAPSHOTS)
    find_period = (
        partial(_find_window, periods)
        if isinstance(periods, Schedule)
        else partial(_find_interval, int(links.t_us[0]), int(links.t_us[-1]), periods)
    )
    snapshots: list[TimedSnapshot] = []
    while len(links):
        index, start_us, end_us = find_period(int(links.t_us[-1]))
        if snapshots and last is not None and index <= snapshots[0].period_index - last:
            break
        first_row, late_row = links.t_us.searchsorted(
            [start_us, get_last_quarter_start_us(start_us, end_us)]
        )
        links, period_links = links[:first_row], links[first_row:]
        snapshot = Snapshot.from_links(
            period_links.u, period_links.v, directed, late_row - first_row, period_links.counts
        )
        snapshot.items = names.are_items(snapshot.nodes) if names.bipartite else None
        snapshots.append(TimedSnapshot(index, start_us, end_us, snapshot))
    return snapshots[::-1], names, links.style


def _check_snapshot_count(
    t_us: Int64s, periods: Schedule | int, last: int | None, limit: int
) -> None:
    """Raise an `InputError` if more than `limit` periods have links."""
    span_us = max(int(t_us[-1] - t_us[0]), 1)
    if isinstance(periods, Schedule):
        indices = (t_us - periods.origin_us) // periods.step_us
        cause = f"--window {format_duration(periods.window_us)}"
    else:
        indices = np.minimum((t_us - t_us[0]) / span_us * periods // 1, periods - 1)
        cause = f"--snapshots {periods}"
    indices = indices if last is None else indices[indices > indices[-1] - last]
    if (count := 1 + int(np.count_nonzero(np.diff(indices)))) > limit:
        window_us = suggest_duration_us(span_us, min(_SUGGESTED_SNAPSHOTS, limit - 2))
        raise create_limit_error(count, limit, cause, f"--window {format_duration(window_us)}")
    if count >= _MIN_LOGGED_SNAPSHOTS:
        log.info("%s computes %s windows", cause, f"{count:,}")


def _find_window(schedule: Schedule, time_us: int) -> tuple[int, int, int]:
    """Return the index, start and end of the window that contains `time_us`."""
    index = schedule.find_index_after(time_us)
    return index, schedule.get_boundary_us(index - 1), schedule.get_boundary_us(index)


def _find_interval(
    first_us: int, last_us: int, interval_count: int, time_us: int
) -> tuple[int, int, int]:
    """Like `_find_window`, for equal intervals from `first_us` to `last_us` inclusive."""
    span_us = max(last_us - first_us, 1)
    index = min((time_us - first_us) * interval_count // span_us, interval_count - 1)
    start_us, end_us = (
        first_us - (-boundary * span_us // interval_count) for boundary in (index, index + 1)
    )
    return index, start_us, end_us
