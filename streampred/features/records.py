"""The fixed-size history row of a pair, a node or the stream, and its updates.

A row is viewed both as int64 (`ints`) and as float32 (`floats`). Its decayed sums refer to the
start of the window of its latest link, so only a new link modifies it. The column layout is part of
the checkpoint format.
"""

import math
from typing import NamedTuple

import numpy as np

from streampred.native import (
    FIRST_VALUE,
    Float32s,
    Int64s,
    Vector,
    compile_inline,
    load_vector,
    prefetch_item,
    store_vector,
)
from streampred.times import DAY_US, HOUR_US, WEEK_US

# In windows. The first eight apply to sums of links, the last four to sums of active windows.
TIME_CONSTANTS = np.array([1 / 64, 1 / 16, 1 / 4, 1, 4, 16, 64, 512, 2, 8, 64, 1024])
RATE_COUNT, ACTIVE_COUNT, SUM_COUNT = 8, 4, len(TIME_CONSTANTS)
RATE_1_16, RATE_1, RATE_4, RATE_16, RATE_64 = 1, 3, 4, 5, 6  # indices into `TIME_CONSTANTS`
ACTIVE_2, ACTIVE_8, ACTIVE_64 = 8, 9, 10
# One row per number of elapsed windows, one column per time constant.
DECAY_TABLE = np.exp(-np.arange(8192)[:, None] / TIME_CONSTANTS).astype(np.float32)
DECAY_TABLE[DECAY_TABLE < 1e-30] = DECAY_TABLE[-1] = 0
PHASE_TIME_CONSTANT = 8  # of the links by phase, in days or weeks

# Integer columns. The activity bitmap is a ring buffer with one bit per time bucket, set if the
# bucket had a link. It covers the `BITMAP_BITS` buckets up to `BUCKET_INDEX`.
LATEST_US, FIRST_US, WINDOW_INDEX, BUCKET_INDEX, BITMAP = range(FIRST_VALUE, FIRST_VALUE + 5)
BITMAP_WORDS, BITMAP_BITS = 8, 512
# Float columns: one decayed sum per time constant; the link counts of the latest window and of the
# one before it; two decayed sums of square roots of earlier counts; their decayed peak.
SUMS = 2 * (BITMAP + BITMAP_WORDS)
LINK_COUNT, PREVIOUS_COUNT, ROOT_SUM, RECENT_ROOT_SUM, PEAK_COUNT, _EXTRA = (
    SUMS + SUM_COUNT + i for i in range(6)
)
# Further columns of a pair: the latest gap between its links in windows, whether it is a listed
# candidate, the slots of its two nodes (integer columns), and its decayed link count by phase.
LATEST_GAP, IS_LISTED = _EXTRA, _EXTRA + 1
NODE_SLOTS = IS_LISTED // 2 + 1
PHASE_COUNTS, MAX_PHASE_COUNT = 2 * (NODE_SLOTS + 2), 24
# Further columns of a node: decayed sums of its active pairs per window, at the last four time
# constants; then, at `ACTIVE_64`, of those that were new and those also active a window earlier.
PARTNERS_2, PARTNERS_8, PARTNERS_64, _, NEW_PARTNERS, REPEAT_PARTNERS = range(_EXTRA, _EXTRA + 6)
# The widths of the rows, in integer columns.
PAIR_WIDTH, NODE_WIDTH = (PHASE_COUNTS + MAX_PHASE_COUNT) // 2, REPEAT_PARTNERS // 2 + 1

_ACTIVE_WINDOW = np.array(
    [0] * RATE_COUNT + [1] * ACTIVE_COUNT, np.float32
)  # its addend to the sums
_BUCKET_LENGTHS_US = [HOUR_US // 2, *(hours * HOUR_US for hours in (1, 2, 3, 4, 6, 12, 24))]
# Row n is a bitmap whose lowest n bits are set.
_PREFIX_MASKS = np.packbits(np.tri(BITMAP_BITS, k=-1, dtype=bool), 1, "little").view(np.int64)


class Rows(NamedTuple):
    ints: Int64s
    floats: Float32s

    @staticmethod
    def from_ints(ints: Int64s) -> Rows:
        return Rows(ints, ints.view(np.float32))


class TimeBuckets(NamedTuple):
    """The division of local time into windows, bitmap buckets and phases.

    A phase is an hour of the day or, for windows of at least a day, a day of the week.
    """

    window_us: int
    bucket_us: int
    phase_us: int
    phase_count: int
    window_shift_us: int = 0  # added to a time to align windows to multiples of `window_us`
    shift_us: int = 0  # added to a time to convert it to local time

    @staticmethod
    def from_window(window_us: int) -> TimeBuckets:
        lengths_us = [length_us for length_us in _BUCKET_LENGTHS_US if length_us <= window_us]
        bucket_us = max(lengths_us, default=HOUR_US // 2) if window_us < WEEK_US else window_us
        return TimeBuckets(
            window_us, bucket_us, *((HOUR_US, 24) if window_us < DAY_US else (DAY_US, 7))
        )


@compile_inline
def prefetch_row(rows: Rows, slot: int) -> None:
    for column in range(0, rows.ints.shape[1] + 7, 8):
        prefetch_item(rows.ints, slot, column)


@compile_inline
def clamp_decay_index(elapsed_windows: int) -> int:
    return min(max(elapsed_windows, 0), len(DECAY_TABLE) - 1)


@compile_inline
def compute_phase_decay(buckets: TimeBuckets, elapsed_windows: int) -> np.float32:
    time_constant_us = PHASE_TIME_CONSTANT * buckets.phase_count * buckets.phase_us
    return np.float32(np.exp(np.float32(-elapsed_windows * (buckets.window_us / time_constant_us))))


@compile_inline
def fill_link_weights(offset: float, weights: Float32s) -> None:
    """Compute what a link adds to each sum of links, `offset` windows after its window's start."""
    weights[RATE_COUNT - 1] = weight = math.exp(offset / TIME_CONSTANTS[RATE_COUNT - 1])
    weight *= weight  # the last time constant is 8 times the one before, and the others 4 times
    for i in range(RATE_COUNT - 2, -1, -1):
        weights[i] = weight = weight**4


@compile_inline
def set_bucket_bit(bitmap: Int64s, bucket_index: int) -> None:
    bitmap[(bucket_index >> 6) & (BITMAP_WORDS - 1)] |= 1 << (bucket_index & 63)


@compile_inline
def copy_activity_bitmap(ints: Int64s, bucket_index: int, bitmap: Int64s) -> None:
    """Write the activity bitmap of the row `ints`, as of `bucket_index`, to `bitmap`.

    The bits of the buckets after the row's latest still hold the previous cycle of the ring
    buffer, so they are masked.
    """
    start = (ints[BUCKET_INDEX] + 1) & (BITMAP_BITS - 1)
    stop = start + min(max(bucket_index - ints[BUCKET_INDEX], 0), BITMAP_BITS)
    inversion = 0 if stop >= BITMAP_BITS else -1  # a range that wraps around is the complement
    for word in range(BITMAP_WORDS):
        range_mask = _PREFIX_MASKS[start, word] ^ _PREFIX_MASKS[stop & (BITMAP_BITS - 1), word]
        bitmap[word] = ints[BITMAP + word] & (range_mask ^ inversion)


@compile_inline
def advance_window(
    ints: Int64s,
    floats: Float32s,
    decay_table: Float32s,
    time_us: int,
    window_index: int,
    bucket_index: int,
) -> int:
    """Decay a row to `window_index`; return the number of elapsed windows, or -1 for a new row."""
    if not floats[LINK_COUNT]:
        ints[LATEST_US] = ints[FIRST_US] = time_us
        ints[WINDOW_INDEX], ints[BUCKET_INDEX] = window_index, bucket_index
        for i in range(ACTIVE_COUNT):
            floats[SUMS + RATE_COUNT + i] = 1
        return -1
    elapsed_windows: int = window_index - ints[WINDOW_INDEX]
    if elapsed_windows <= 0:
        return 0
    decay, link_count = decay_table[clamp_decay_index(elapsed_windows)], floats[LINK_COUNT]
    sums = load_vector(floats, SUMS, SUM_COUNT) * load_vector(decay, 0, SUM_COUNT)
    store_vector(floats, SUMS, sums + load_vector(_ACTIVE_WINDOW, 0, SUM_COUNT))
    floats[ROOT_SUM] = (floats[ROOT_SUM] + math.sqrt(link_count)) * decay[ACTIVE_64]
    floats[RECENT_ROOT_SUM] = (floats[RECENT_ROOT_SUM] + math.sqrt(link_count)) * decay[ACTIVE_8]
    floats[PEAK_COUNT] = max(floats[PEAK_COUNT], link_count) * math.sqrt(decay[ACTIVE_64])
    floats[PREVIOUS_COUNT] = link_count if elapsed_windows == 1 else 0
    floats[LINK_COUNT], ints[WINDOW_INDEX] = 0, window_index
    return elapsed_windows


@compile_inline
def count_link(
    ints: Int64s,
    floats: Float32s,
    decay_table: Float32s,
    addends: Vector,
    count: np.float32,
    time_us: int,
    window_index: int,
    bucket_index: int,
) -> None:
    """Add `count` links, which add `addends` to the sums as of `window_index`."""
    if window_index == ints[WINDOW_INDEX]:
        floats[LINK_COUNT] += count
    else:
        decay = decay_table[clamp_decay_index(ints[WINDOW_INDEX] - window_index)]
        addends = addends * load_vector(decay, 0, RATE_COUNT)
    store_vector(floats, SUMS, load_vector(floats, SUMS, RATE_COUNT) + addends)
    ints[LATEST_US] = max(ints[LATEST_US], time_us)
    if bucket_index > ints[BUCKET_INDEX]:
        copy_activity_bitmap(ints, bucket_index, ints[BITMAP:])
        ints[BUCKET_INDEX] = bucket_index
    if bucket_index > ints[BUCKET_INDEX] - BITMAP_BITS:
        set_bucket_bit(ints[BITMAP:], bucket_index)
