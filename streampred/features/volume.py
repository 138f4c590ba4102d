"""The stream's link volume over the last weeks, and its rate in any past period."""

import math
from typing import NamedTuple

import numpy as np

from streampred.data import get_count
from streampred.event_time import MIN_TIME_US, DayTypes
from streampred.native import Float64s, Int64s, compile_inline, compile_kernel
from streampred.times import DAY_US, HOUR_US, SECOND_US, WEEK_US

TIME_CONSTANTS = np.array([1 / 64, 1 / 16, 1 / 4, 1, 4, 16, 64])  # in windows
FIRST_US, LATEST_US, _LATEST_BIN = range(3)  # indices into `Volume.bounds`

_MINUTE_US = 60 * SECOND_US
_MAX_BIN_COUNT = 10_200  # five weeks of 5-minute bins, or one week of 1-minute bins
_MIN_WINDOW_COUNT = 72


class Volume(NamedTuple):
    bins: Float64s  # a ring buffer of the cumulative link count at each bin's end, by local time
    decayed_sums: Float64s  # link sums by time constant, as of the latest link
    bounds: Int64s
    bin_us: int
    window_us: int

    @staticmethod
    def create_empty(window_us: int) -> Volume:
        bins_per_window = 1 if window_us < 20 * _MINUTE_US else 4 if window_us < 3 * HOUR_US else 12
        bin_us = window_us // bins_per_window
        is_seasonal = _MAX_BIN_COUNT * bin_us > DAY_US
        span_us = max(10 * WEEK_US * is_seasonal, _MIN_WINDOW_COUNT * window_us)
        bins = np.zeros(min(span_us // bin_us + 2, _MAX_BIN_COUNT))
        bounds = np.full(3, MIN_TIME_US)
        return Volume(bins, np.zeros(len(TIME_CONSTANTS)), bounds, bin_us, window_us)

    @staticmethod
    def from_link_counts(stored: Volume, shift_us: int) -> Volume:
        """Convert a volume of checkpoint format 4, whose bins hold link counts at another size."""
        volume = Volume.create_empty(stored.window_us)
        first_us, latest_us, latest_bin = stored.bounds.tolist()
        if first_us == MIN_TIME_US:
            return volume
        indices = np.arange(latest_bin - len(stored.bins) + 1, latest_bin + 1)
        ends_us = (indices + 1) * stored.bin_us
        first_us = max(first_us, int(ends_us[0]) - stored.bin_us - shift_us)
        ends_us[-1] = max(min(ends_us[-1], latest_us + shift_us + 1), ends_us[-2] + 1)
        sums = stored.bins[indices % len(indices)].cumsum()
        latest_bin = (int(ends_us[-1]) - 1) // volume.bin_us
        indices = np.arange(latest_bin - len(volume.bins) + 1, latest_bin + 1)
        volume.bins[indices % len(indices)] = np.interp(
            (indices + 1) * volume.bin_us, ends_us, sums, 0
        )
        volume.decayed_sums[:] = stored.decayed_sums
        volume.bounds[:] = first_us, latest_us, latest_bin
        return volume


class VolumeContext(NamedTuple):
    """The inputs of the features at `time_us`. Adding `shift_us` converts a time to local time."""

    volume: Volume
    excluded_us: Int64s  # one `(start, end)` row per unobserved period
    days: DayTypes
    shift_us: int
    time_us: int


@compile_kernel
def update_volume(volume: Volume, times_us: Int64s, counts: Int64s, shift_us: int) -> None:
    """Count links at `times_us`. Adding `shift_us` converts a time to local time."""
    bins, sums, bounds, bin_us, window_us = volume
    if bounds[FIRST_US] == MIN_TIME_US:
        bounds[FIRST_US] = bounds[LATEST_US] = times_us[0]
        bounds[_LATEST_BIN] = (times_us[0] + shift_us) // bin_us
    ring_index, later_bin_count = 0, 0
    for i in range(len(times_us)):
        elapsed_us, count = times_us[i] - bounds[LATEST_US], get_count(counts, i)
        if i == 0 or times_us[i] != times_us[i - 1]:
            bin_index, latest_bin = (times_us[i] + shift_us) // bin_us, bounds[_LATEST_BIN]
            if bin_index > latest_bin:
                total = bins[latest_bin % len(bins)]
                for new_bin in range(max(latest_bin, bin_index - len(bins)) + 1, bin_index + 1):
                    bins[new_bin % len(bins)] = total
                bounds[_LATEST_BIN] = latest_bin = bin_index
            ring_index = bin_index % len(bins)
            later_bin_count = latest_bin - bin_index
        if later_bin_count < len(bins):
            bins[ring_index] += count
            for offset in range(1, later_bin_count + 1):  # only for a link that is out of order
                bins[(ring_index + offset) % len(bins)] += count
        if elapsed_us == 0:
            for j in range(len(sums)):
                sums[j] += count
            continue
        # Each time constant is a quarter of the next, so one exponential gives every decay factor.
        decay = math.exp(-abs(elapsed_us) / (window_us * TIME_CONSTANTS[-1]))
        for j in range(len(sums) - 1, -1, -1):
            sums[j] = sums[j] * decay + count if elapsed_us > 0 else sums[j] + decay * count
            decay = decay**4 if decay > 1e-30 else 0.0
        bounds[LATEST_US] = max(bounds[LATEST_US], times_us[i])


@compile_inline
def get_oldest_us(context: VolumeContext) -> int:
    """Return the earliest time that the ring buffer covers."""
    bins, _, bounds, bin_us, _ = context.volume
    return int((bounds[_LATEST_BIN] - len(bins) + 2) * bin_us - context.shift_us)


@compile_inline
def _count_links_before(context: VolumeContext, time_us: int) -> float:
    """Interpolate the cumulative link count. The current bin ends at `context.time_us`."""
    bins, _, bounds, bin_us, _ = context.volume
    bin_index, offset_us = divmod(time_us + context.shift_us, bin_us)
    if bin_index > bounds[_LATEST_BIN]:
        return float(bins[bounds[_LATEST_BIN] % len(bins)])
    ring_index = bin_index % len(bins)
    fraction = offset_us / max(min(bin_us, context.time_us - time_us + offset_us), 1)
    return float(bins[ring_index - 1] + fraction * (bins[ring_index] - bins[ring_index - 1]))


@compile_kernel
def compute_rate(context: VolumeContext, start_us: int, length_us: int, until_us: int) -> float:
    """Return the links per window in the part of a period that precedes `until_us`.

    Returns -1 if that overlaps an exclusion, or if less than half of the period is recorded.
    """
    volume, excluded_us = context.volume, context.excluded_us
    end_us = min(start_us + length_us, until_us)
    first_us = max(start_us, volume.bounds[FIRST_US], get_oldest_us(context))
    if 2 * (end_us - first_us) < length_us:
        return -1.0
    for i in range(len(excluded_us)):
        if excluded_us[i, 0] < end_us and first_us < excluded_us[i, 1]:
            return -1.0
    link_count = _count_links_before(context, end_us)
    if first_us > volume.bounds[FIRST_US]:
        link_count -= _count_links_before(context, first_us)
    return max(link_count, 0.0) * volume.window_us / (end_us - first_us)


@compile_kernel
def compute_recent_rate(context: VolumeContext, length_us: int, until_us: int) -> float:
    """Return the links per window in the `length_us` before `until_us`, or in a recorded part."""
    window_us = context.volume.window_us
    first_us = max(context.volume.bounds[FIRST_US], get_oldest_us(context))
    for i in range(len(context.excluded_us) - 1, -1, -1):
        start_us, end_us = context.excluded_us[i, 0], context.excluded_us[i, 1]
        if start_us < until_us and until_us <= end_us + window_us // 2:
            until_us = start_us
        elif end_us < until_us:
            first_us = max(first_us, end_us)
    recorded_us = min(length_us, until_us - first_us)
    if recorded_us <= 0:
        return 0.0
    # A part of one window is not extrapolated, because its links may share one time.
    rate = compute_rate(context, until_us - recorded_us, recorded_us, until_us)
    return max(rate, 0.0) * min(recorded_us / min(length_us, window_us), 1.0)
