"""The boundaries at which forecasts are made, and their windows and observation periods."""

import copy
from collections.abc import Iterable
from datetime import datetime, timedelta, tzinfo
from itertools import pairwise

from streampred.errors import InputError
from streampred.event_time.day_calendar import DayCalendar
from streampred.event_time.leads import Period
from streampred.times import (
    DAY_US,
    SECOND_US,
    WEEK_US,
    Duration,
    Instant,
    find_zone,
    format_duration,
    from_datetime,
    parse_duration_us,
    parse_instant_us,
    to_datetime,
)

MAX_PENDING_FORECASTS = 100_000  # forecasts whose window has not closed yet
MAX_HORIZON_WINDOWS = 1000

Exclusion = str | tuple[Instant, Instant]


class Schedule:
    """A grid of boundaries, `step` apart, where boundary 0 is at `origin`.

    The forecast made at a boundary observes the preceding `observe`, and covers the `window` that
    starts `lead` after the boundary. `step` and `observe` default to `window`. The periods in
    `exclude` are neither scored nor learned from. With a `horizon`, a boundary also forecasts the
    following windows, `lead_count` in all.

    With a `timezone` and a `step` of whole days, `follows_calendar` is true: every duration of
    whole days then counts calendar days in that zone, across daylight saving changes.

    >>> hourly = Schedule("1h")
    >>> hourly.get_boundary_us(hourly.find_index_after(0))
    3600000000
    """

    def __init__(
        self,
        window: Duration,
        *,
        step: Duration | None = None,
        observe: Duration | None = None,
        lead: Duration = 0,
        horizon: Duration | None = None,
        origin: Instant | None = None,
        timezone: str | tzinfo | None = None,
        exclude: Exclusion | Iterable[Exclusion] = (),
        calendar: DayCalendar | None = None,
    ) -> None:
        self.window_us = parse_duration_us(window, "window")
        self.step_us = self.window_us if step is None else parse_duration_us(step, "step")
        self.observe_us = (
            self.window_us if observe is None else parse_duration_us(observe, "observe")
        )
        self.lead_us = parse_duration_us(lead, "lead", allow_zero=True)
        self.horizon_us = None if horizon is None else self.parse_horizon_us(horizon)
        self.lead_count = -(-(self.horizon_us or 1) // self.window_us)
        self._check_pending_count()
        self.zone, self.calendar = find_zone(timezone), calendar
        self.timezone = None if timezone is None else self.zone
        self.follows_calendar = timezone is not None and self.step_us % DAY_US == 0
        if origin is not None:
            self.origin_us = parse_instant_us(origin, self.zone)
        elif self.follows_calendar:
            day = 5 if self.step_us % WEEK_US == 0 else 1  # 5 January 1970 was a Monday
            self.origin_us = from_datetime(datetime(1970, 1, day, tzinfo=self.zone))
        else:
            self.origin_us = 0
        self.excluded_us = _merge_periods(_parse_periods(exclude, self.zone))

    @property
    def whole_seconds(self) -> bool:
        """Whether every forecast window starts and ends on a whole second."""
        lengths_us = (self.origin_us, self.step_us, self.lead_us, self.window_us)
        return not any(length_us % SECOND_US for length_us in lengths_us)

    def parse_horizon_us(self, horizon: Duration) -> int:
        """Return `horizon` in microseconds, if it has a valid number of windows."""
        horizon_us, window_us = parse_duration_us(horizon, "horizon"), self.window_us
        if not window_us <= horizon_us <= MAX_HORIZON_WINDOWS * window_us:
            raise InputError(
                f"horizon must be from 1 to {MAX_HORIZON_WINDOWS:,} windows of"
                f" {format_duration(window_us)}, not {format_duration(horizon_us)}"
            )
        return horizon_us

    def select_lead(self, lead_index: int) -> Schedule:
        """Return the schedule whose only window is the one at `lead_index` in this horizon."""
        if not self.horizon_us:
            return self
        schedule = copy.copy(self)
        schedule.lead_us += lead_index * self.window_us
        schedule.horizon_us, schedule.lead_count = None, 1
        return schedule

    def create_grid(self) -> Schedule:
        """Return the schedule whose boundaries separate consecutive windows like this one's."""
        grid = copy.copy(self)
        grid.origin_us, _ = self.get_window_bounds_us(self.origin_us)
        grid.step_us, grid.lead_us, grid.horizon_us, grid.lead_count = self.window_us, 0, None, 1
        grid.follows_calendar = self.timezone is not None and self.window_us % DAY_US == 0
        return grid

    def get_boundary_us(self, index: int) -> int:
        if self.follows_calendar:
            return self._add_duration(self.origin_us, index * self.step_us)
        return self.origin_us + index * self.step_us

    def find_index_after(self, time_us: int) -> int:
        """Return the index of the first boundary later than `time_us`."""
        index = (time_us - self.origin_us) // self.step_us + 1
        if self.follows_calendar:
            while self.get_boundary_us(index) <= time_us:
                index += 1
            while self.get_boundary_us(index - 1) > time_us:
                index -= 1
        return index

    def get_window_bounds_us(self, time_us: int) -> tuple[int, int]:
        """Return the start and end of the window of a forecast made at `time_us`."""
        if not self.follows_calendar:
            return time_us + self.lead_us, time_us + self.lead_us + self.window_us
        return self._add_from_boundary(time_us, self.lead_us), self._add_from_boundary(
            time_us, self.lead_us + self.window_us
        )

    def list_periods_us(self, time_us: int, horizon_us: int | None) -> list[Period]:
        """Return the consecutive windows that cover `horizon_us`, for forecasts made at `time_us`.

        A horizon of calendar days has a window more or less when daylight saving changes.
        """
        start_us, end_us = self.get_window_bounds_us(time_us)
        if horizon_us is None:
            return [(start_us, end_us)]
        lead_us, window_us = self.lead_us, self.window_us
        window_count = -(-horizon_us // window_us)
        if self.follows_calendar and window_us % DAY_US == 0:
            return list(
                pairwise(
                    self._add_from_boundary(time_us, lead_us + index * window_us)
                    for index in range(window_count + 1)
                )
            )
        if self.follows_calendar and horizon_us % DAY_US == 0:
            horizon_end_us = self._add_from_boundary(time_us, lead_us + horizon_us)
            window_count += round((horizon_end_us - end_us + window_us - horizon_us) / window_us)
        later_ends_us = range(end_us + window_us, end_us + window_count * window_us, window_us)
        return list(pairwise([start_us, end_us, *later_ends_us]))

    def get_observation_start_us(self, time_us: int) -> int:
        if not self.follows_calendar:
            return time_us - self.observe_us
        return self._add_from_boundary(time_us, -self.observe_us)

    def find_first_starting_from(self, time_us: int) -> int:
        """Return the index of the first boundary whose window starts at or after `time_us`."""
        index = self.find_index_after(time_us - self.lead_us) - 2
        while self.get_window_bounds_us(self.get_boundary_us(index))[0] < time_us:
            index += 1
        return index

    def find_first_ending_after(self, time_us: int) -> int:
        """Return the index of the first boundary whose window ends after `time_us`."""
        index = self.find_index_after(time_us - self.lead_us - self.window_us) - 2
        while self.get_window_bounds_us(self.get_boundary_us(index))[1] <= time_us:
            index += 1
        return index

    def exclude_periods(self, periods_us: Iterable[tuple[int, int]]) -> None:
        self.excluded_us = _merge_periods([*self.excluded_us, *periods_us])

    def find_exclusion(self, start_us: int, end_us: int) -> tuple[int, int] | None:
        """Return the first excluded period that overlaps `[start_us, end_us)`, or None."""
        for period in self.excluded_us:
            if period[0] < end_us and start_us < period[1]:
                return period
        return None

    def list_unscored_periods_us(self) -> list[tuple[int, int]]:
        """Return the excluded periods, widened to the starts of the windows that overlap them."""

        def get_start_us(index: int) -> int:
            return self.get_window_bounds_us(self.get_boundary_us(index))[0]

        return _merge_periods(
            [
                (
                    min(start_us, get_start_us(self.find_first_ending_after(start_us))),
                    get_start_us(self.find_first_starting_from(end_us)),
                )
                for start_us, end_us in self.excluded_us
            ]
        )

    def compute_included_us(self, start_us: int, end_us: int) -> int:
        """Return the duration of `[start_us, end_us)` that lies outside the excluded periods."""
        overlaps = (min(end_us, end) - max(start_us, start) for start, end in self.excluded_us)
        return end_us - start_us - sum(overlap for overlap in overlaps if overlap > 0)

    def count_included(self, first: int, stop: int) -> int:
        """Count the boundaries in `range(first, stop)` whose window overlaps no excluded period."""
        count = 0
        for start_us, end_us in self.excluded_us:
            count += max(0, min(stop, self.find_first_ending_after(start_us)) - first)
            first = max(first, self.find_first_starting_from(end_us))
        return count + max(0, stop - first)

    def _check_pending_count(self) -> None:
        mean_delay_us = self.lead_us + (self.lead_count + 1) * self.window_us // 2
        if self.lead_count * mean_delay_us // self.step_us > MAX_PENDING_FORECASTS:
            raise InputError(
                f"a step of {format_duration(self.step_us)} would keep more than"
                f" {MAX_PENDING_FORECASTS:,} forecasts pending: choose a longer step"
                + (" or a shorter horizon" if self.horizon_us else "")
            )

    def _add_from_boundary(self, time_us: int, delta_us: int) -> int:
        """Like `_add_duration`, but keep the origin's time of day if `time_us` is a boundary.

        The results differ when daylight saving skips that time of day, as at midnight in Santiago.
        """
        index = self.find_index_after(time_us) - 1
        if delta_us % DAY_US == 0 and self.get_boundary_us(index) == time_us:
            return self._add_duration(self.origin_us, index * self.step_us + delta_us)
        return self._add_duration(time_us, delta_us)

    def _add_duration(self, time_us: int, delta_us: int) -> int:
        """Add `delta_us` to `time_us`: whole days as calendar days, the rest as elapsed time."""
        days, remainder_us = divmod(abs(delta_us), DAY_US)
        sign = 1 if delta_us >= 0 else -1
        if days:
            time_us = from_datetime(to_datetime(time_us, self.zone) + timedelta(days=sign * days))
        return time_us + sign * remainder_us


def _parse_periods(exclude: Exclusion | Iterable[Exclusion], zone: tzinfo) -> list[tuple[int, int]]:
    periods = []
    for item in [exclude] if isinstance(exclude, str) else exclude:
        bounds = item.split("..") if isinstance(item, str) else item
        if not isinstance(bounds, list | tuple) or len(bounds) != 2:
            raise InputError(f"exclude {item!r} is not a period: write START..END")
        start_us, end_us = (parse_instant_us(bound, zone) for bound in bounds)
        if end_us <= start_us:
            raise InputError(f"exclude {item!r} must end after it starts")
        periods.append((start_us, end_us))
    return periods


def _merge_periods(periods: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start_us, end_us in sorted(periods):
        if merged and start_us <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end_us)
        else:
            merged.append((start_us, end_us))
    return merged
