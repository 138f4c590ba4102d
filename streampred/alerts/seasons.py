"""Decides whether a subject is usually active at this time, on a day of this type."""

import numpy as np

from streampred.alerts.arrivals import was_active
from streampred.event_time import HOLIDAY, WEEKEND, LocalClock, Schedule
from streampred.native import Float64s, Int64s, Mask, Records
from streampred.times import DAY_US, HOUR_US, WEEK_US

_DAY_COUNT = 14
_MIN_SIMILAR_DAYS, _MIN_ACTIVE_SHARE = 2, 0.75
_MIN_PUNCTUAL_DAYS = 5
_ANY_DAY_COUNT = 6  # so many consecutive days include a weekend


class Seasons:
    """Compares a window with the same local time on earlier days, in buckets of at least an hour.

    A window that is longer than a day is compared with the preceding windows.
    """

    def __init__(self, grid: Schedule) -> None:
        self._clock, self._window_us = LocalClock(grid), grid.window_us
        self._bucket_us = max(grid.window_us, HOUR_US)
        days_us = np.arange(1, _DAY_COUNT + 1) * float(max(grid.window_us, DAY_US))
        self._lags = np.round(days_us / self._bucket_us).astype(np.int64)  # of each earlier day

    def get_bucket(self, time_us: int) -> int:
        return (time_us + self._clock.get_shift_us(time_us)) // self._bucket_us

    def is_special_day(self, time_us: int) -> bool:
        """Return whether `time_us` is on a holiday, or on a day of one of the calendar's types."""
        return bool(self._get_day_types(time_us)[0][0] >= HOLIDAY)

    def has_changed_offset(self, time_us: int) -> bool:
        """Return whether daylight saving time has started or ended in the last week."""
        return self._clock.get_shift_us(time_us) != self._clock.get_shift_us(time_us - WEEK_US)

    def assess_rows(self, rows: Records, start_us: int) -> tuple[Mask, Float64s]:
        """Return whether each subject is due, and the evidence that it is due just now."""
        buckets = self.get_bucket(start_us) - self._lags
        existed = rows["first_active_us"][:, None] <= start_us - self._lags * self._bucket_us
        is_active = was_active(rows, buckets)
        if self._window_us < self._bucket_us:  # part of a bucket may be outside the working hours
            is_active &= was_active(rows, buckets - 1) & was_active(rows, buckets + 1)
        types, has_weekends = self._get_day_types(start_us)
        is_similar = existed & (types[1:] == types[0])
        similar_count, active_count = is_similar.sum(1), (is_similar & is_active).sum(1)
        is_due = similar_count >= (_MIN_SIMILAR_DAYS if has_weekends else _ANY_DAY_COUNT + 1)
        is_due &= active_count >= _MIN_ACTIVE_SHARE * similar_count * (1 if has_weekends else 5 / 7)
        is_daily = is_active[:, :_ANY_DAY_COUNT].all(1)
        is_due |= is_daily | (self._is_continuous(rows, start_us) & (types[0] < HOLIDAY))
        is_due &= ~self.is_weekly_pause(rows, np.full(len(rows), start_us), 0)

        is_counted = is_active & (is_similar | is_daily[:, None])
        day_count = is_counted.sum(1)
        nearby_counts = [(was_active(rows, buckets + lag) & is_counted).sum(1) for lag in (-2, 2)]
        nearby_share = (np.maximum(*nearby_counts) + 0.5) / (day_count + 1)
        return is_due, -np.log(nearby_share) * day_count * (day_count >= _MIN_PUNCTUAL_DAYS)

    def is_weekly_pause(self, rows: Records, times_us: Int64s, radii_us: Int64s | int) -> Mask:
        """Return whether each subject, though active around its time on days between, was not so
        one and two weeks earlier.
        """
        if self._window_us > DAY_US or not len(rows):
            return np.zeros(len(rows), bool)
        radii = np.reshape(np.minimum(radii_us, DAY_US // 2) // self._bucket_us, (-1, 1))
        offsets = np.clip(np.arange(-radii.max(), radii.max() + 1), -radii, radii)
        shift_us = self._clock.get_shift_us(int(times_us[0]))
        buckets = ((times_us + shift_us) // self._bucket_us)[:, None, None] + offsets[:, None]
        buckets = buckets - self._lags[6:, None]
        is_active = was_active(rows, buckets.reshape(len(rows), -1)).reshape(buckets.shape).any(2)
        return np.asarray(is_active.any(1) & ~is_active[:, 0] & ~is_active[:, -1])

    def _is_continuous(self, rows: Records, start_us: int) -> Mask:
        """Return whether each subject had links in every bucket for over a day, until lately."""
        lags = np.arange(max(DAY_US // self._bucket_us + 1, _ANY_DAY_COUNT))
        is_recent = rows["last_bucket"] >= self.get_bucket(start_us) - 3
        return np.asarray(is_recent & was_active(rows, rows["last_bucket"][:, None] - lags).all(1))

    def _get_day_types(self, time_us: int) -> tuple[Int64s, bool]:
        """Return the types of this day and the earlier ones, and whether times are dates."""
        if self._window_us > DAY_US:
            return np.zeros(_DAY_COUNT + 1, np.int64), True
        days = self._clock.get_day_types(time_us, time_us)
        today = (time_us - days.first_us) // DAY_US
        return days.types[today - np.arange(_DAY_COUNT + 1)], WEEKEND in days.regular_types
