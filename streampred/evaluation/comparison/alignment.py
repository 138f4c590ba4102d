"""Matches the windows of outside predictions with those of a schedule."""

import math
from itertools import pairwise

from streampred.errors import InputError
from streampred.event_time import Schedule
from streampred.times import format_duration
from streampred_connectors.predictions import PredictionTable, WindowTimes

_MIN_SPACING_EVIDENCE = 5  # distinct windows


def align_windows(table: PredictionTable, schedule: Schedule) -> list[int]:
    """Return the start of each of `table.windows`, or raise an error that names the mismatch."""
    starts_us: list[int] = []
    for window in table.windows:
        matches_us = [
            time_us for time_us in window.starts_us if _is_aligned(time_us, window, schedule)
        ]
        if not matches_us:
            raise InputError(_explain_mismatch(table, window, schedule))
        # A local time that occurs twice is the second occurrence if the first has just passed.
        is_repeated = bool(starts_us) and matches_us[0] <= starts_us[-1] < matches_us[-1]
        starts_us.append(matches_us[-1 if is_repeated else 0])
    if not table.windows[0].ends_us:
        _check_spacing(sorted(set(starts_us)), schedule)
    return starts_us


def find_window(time_us: int, schedule: Schedule) -> tuple[int, int]:
    """Return the last window that starts at or before `time_us`."""
    index = schedule.find_first_starting_from(time_us + 1) - 1
    return schedule.get_window_bounds_us(schedule.get_boundary_us(index))


def _is_aligned(time_us: int, window: WindowTimes, schedule: Schedule) -> bool:
    start_us, end_us = find_window(time_us, schedule)
    return start_us == time_us and end_us in (window.ends_us or [end_us])


def _explain_mismatch(table: PredictionTable, window: WindowTimes, schedule: Schedule) -> str:
    time_us = window.starts_us[0]
    start_us, end_us = find_window(time_us, schedule)
    subject = f"misaligned windows: the one from {table.style.format_time(time_us)}"
    if window.ends_us and (length_us := window.ends_us[0] - time_us) != end_us - start_us:
        if length_us <= 0:
            return f"{subject} does not end after it starts"
        return (
            f"{subject} is {format_duration(length_us)} long, but --window is"
            f" {format_duration(schedule.window_us)}"
        )
    return (
        f"{subject} starts {format_duration(time_us - start_us)} after the start of a window of"
        f" {format_duration(schedule.window_us)}: give the --window, --step, --origin, --lead and"
        " --timezone that the predictions were made with"
    )


def _check_spacing(starts_us: list[int], schedule: Schedule) -> None:
    """Without ends, only their spacing shows that the windows are longer than the schedule's."""
    indices = list(map(schedule.find_first_starting_from, starts_us))
    step_count = math.gcd(*(later - earlier for earlier, later in pairwise(indices)))
    if len(indices) >= _MIN_SPACING_EVIDENCE and step_count > 1:
        if step_count % 1000 == 0:
            raise InputError("misaligned windows: start must be in seconds, not in a smaller unit")
        spacing, step = map(format_duration, (step_count * schedule.step_us, schedule.step_us))
        raise InputError(
            f"misaligned windows: they start every {spacing}, but the compared ones every {step}."
            f" Give --window {spacing} if that is their length, or else --step {spacing} or a"
            " column named end"
        )
