"""Local time, for daily and weekly seasonality."""

from datetime import timedelta
from typing import NamedTuple

import numpy as np

from streampred.event_time.day_calendar import WORKDAY, DayCalendar
from streampred.event_time.schedule import Schedule
from streampred.native import Int64s, compile_inline
from streampred.times import DAY_US, MIN_UNIX_SECONDS, SECOND_US, to_datetime

_MIN_DATED_DAY = MIN_UNIX_SECONDS * SECOND_US // DAY_US
_PAST_DAY_COUNT = 72  # in `DayTypes`
_DEFAULT_CALENDAR = DayCalendar(None, {})


class DayTypes(NamedTuple):
    """The types of consecutive local days, for kernels. The arrays must not be modified.

    Every day has 24 hours at one UTC offset, so subtracting whole days from a time keeps its local
    time of day.
    """

    first_us: int  # the start of the first day
    types: Int64s
    regular_types: Int64s  # by the day of the week alone: `WORKDAY` or `WEEKEND`


@compile_inline
def get_day_type(days: DayTypes, time_us: int) -> int:
    """Return the type of the day that contains `time_us`, or of the nearest day in `days`."""
    return int(days.types[min(max((time_us - days.first_us) // DAY_US, 0), len(days.types) - 1)])


class LocalClock:
    """Converts to local time, which is 0 at the schedule's origin and follows daylight saving."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._origin_shift_us = self._get_utc_offset_us(schedule.origin_us) + schedule.origin_us
        self._days_key: tuple[int, int, int, DayCalendar | None] | None = None
        self._days: DayTypes

    def __reduce__(self) -> tuple[type[LocalClock], tuple[Schedule]]:
        return LocalClock, (self._schedule,)  # a copy omits the cache

    def get_shift_us(self, time_us: int) -> int:
        """Return the offset that converts times near `time_us` to local time."""
        return self._get_utc_offset_us(time_us) - self._origin_shift_us

    def get_window_shift_us(self, time_us: int) -> int:
        """Return the offset that aligns tumbling windows near `time_us` to multiples of `step`."""
        schedule = self._schedule
        return self.get_shift_us(time_us) if schedule.follows_calendar else -schedule.origin_us

    def get_day_types(self, time_us: int, end_us: int) -> DayTypes:
        """Return the types of the days from ten weeks before `time_us` to the day after `end_us`.

        The days have the UTC offset of `time_us`. If that is not a date, every day is a workday.
        """
        offset_us, calendar = (
            self._get_utc_offset_us(time_us),
            self._schedule.calendar,
        )
        day, last_day = (time_us + offset_us) // DAY_US, (end_us + offset_us) // DAY_US + 1
        if (key := (day, last_day, offset_us, calendar)) != self._days_key:
            days = range(day - _PAST_DAY_COUNT, last_day + 1)
            if day >= _MIN_DATED_DAY or (calendar and calendar.lists_date_near(day)):
                types, regular_types = (calendar or _DEFAULT_CALENDAR).compute_types(days)
            else:
                types = regular_types = np.full(len(days), WORKDAY)
                if calendar:
                    calendar.warn_undated()
            self._days_key = key
            self._days = DayTypes(days[0] * DAY_US - offset_us, types, regular_types)
        return self._days

    def _get_utc_offset_us(self, time_us: int) -> int:
        zone = self._schedule.zone
        offset = zone.utcoffset(None)  # None unless the zone has a fixed offset
        if offset is None:
            offset = to_datetime(time_us, zone).utcoffset() or timedelta()
        return (offset.days * 86400 + offset.seconds) * SECOND_US
