"""When each subject has been active: a bitmap of time buckets, and its evenly spaced arrivals."""

from typing import Any

import numpy as np

from streampred.alerts.subjects import ACTIVITY_BITS
from streampred.native import Int64s, Mask, Records, compile_inline
from streampred.times import DAY_US, HOUR_US

_PERIOD_TOLERANCE = 0.1  # the share by which a gap may differ from the period
_MIN_PERIOD_COUNT, _MAX_PERIOD_WEIGHT = 5, 16
# A series is trusted once it has spanned a night or, if its period is long, part of a weekend.
_MAX_SHORT_PERIOD_US, _MIN_SHORT_SPAN_US, _MIN_LONG_SPAN_US = 2 * HOUR_US, DAY_US, 118 * HOUR_US


@compile_inline
def record_bucket(row: Any, bucket: int) -> None:
    for skipped in range(max(row.last_bucket + 1, bucket - ACTIVITY_BITS), bucket):
        row.activity[skipped % ACTIVITY_BITS // 8] &= ~(1 << skipped % 8)
    row.activity[bucket % ACTIVITY_BITS // 8] |= 1 << bucket % 8
    row.last_bucket = bucket


def was_active(rows: Records, buckets: Int64s) -> Mask:
    """Return whether each row had a link in each of `buckets`, whose last axis is the result's."""
    ages, indices = rows["last_bucket"][:, None] - buckets, buckets % ACTIVITY_BITS
    bits = rows["activity"][np.arange(len(rows))[:, None], indices // 8] >> indices % 8 & 1
    return np.asarray((bits > 0) & (ages >= 0) & (ages < ACTIVITY_BITS))


@compile_inline
def record_arrival(row: Any, window_us: int, is_interrupted: bool) -> None:
    """Extend or restart the series. If `is_interrupted`, the latest gap says nothing about it."""
    gap_us = row.first_link_us - row.arrival_us
    error_us = gap_us - row.period_us
    if row.period_count and gap_us < _PERIOD_TOLERANCE * row.period_us:
        return  # the same arrival, which spans several windows
    tolerance = _PERIOD_TOLERANCE
    if row.count > 1 and gap_us < 1.5 * window_us:  # a link may have slipped across the boundary
        tolerance = min(max(tolerance, 1.5 / row.count), 0.5)
    if row.active_count and not is_interrupted:
        if abs(error_us) <= tolerance * row.period_us:
            row.period_count += 1
            weight = min(row.period_count, _MAX_PERIOD_WEIGHT)
            row.period_us += error_us // weight
            row.jitter_us += (abs(error_us) - row.jitter_us) // max(weight - 1, 1)
        else:
            # The arrivals of a short series, before a long gap, count as one.
            span_us = row.period_us * row.period_count
            gap_us += span_us if span_us < _PERIOD_TOLERANCE * gap_us else 0
            row.period_us, row.jitter_us, row.period_count = gap_us, 0, 1
    row.arrival_us = row.first_link_us


def is_periodic(period_us: Int64s, period_count: Int64s) -> Mask:
    min_span_us = np.where(period_us <= _MAX_SHORT_PERIOD_US, _MIN_SHORT_SPAN_US, _MIN_LONG_SPAN_US)
    return (period_count >= _MIN_PERIOD_COUNT) & (period_us * period_count >= min_span_us)
