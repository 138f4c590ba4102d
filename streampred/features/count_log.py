"""The link count of each pair in each recent window."""

from typing import NamedTuple

import numpy as np

from streampred.data import Links, State, get_count
from streampred.event_time import MAX_TIME_US, MIN_TIME_US
from streampred.native import (
    Float32s,
    Int32s,
    Int64s,
    Mask,
    Slots,
    Vector,
    compile_inline,
    compile_kernel,
    load_vector,
    pad_rows,
    store_vector,
)

MAX_ENTRIES = 1 << 23  # of 8 bytes each; beyond it, the oldest windows are dropped early

# Columns of a window: its start in local time, the end of its entries, and its link count.
_START_US, _STOP, _TOTAL = range(3)
# Indices into `LogArrays.cursor`. The log is complete from `FIRST_US` on, in local time.
_WINDOW_COUNT, _LATEST_INDEX, FIRST_US = range(3)
_IS_COUNT_COLUMN = np.array([1, 1, 1, 0], np.float32)  # of the sums of `add_period_counts`


class LogArrays(NamedTuple):
    """An entry is a pair's slot and its link count in one window. Only nonempty windows have rows.

    Row 0 of `windows` is a sentinel without entries.
    """

    slots: Slots
    counts: Float32s
    windows: Int64s
    cursor: Int64s
    window_us: int


class CountLog:
    """Refers to pairs by their slots in its owner's hash table.

    A link that arrives after one of a later window is counted in that window.
    """

    def __init__(self, window_us: int) -> None:
        windows, cursor = np.array([[MIN_TIME_US, 0, 0]]), np.array([1, MIN_TIME_US, MAX_TIME_US])
        self.arrays = LogArrays(
            np.empty(0, np.uint32), np.empty(0, np.float32), windows, cursor, window_us
        )
        # By slot: its entry in the latest window, if that entry has this slot.
        self._latest_entries = np.empty(0, np.int32)

    def add_links(
        self, links: Links, slots: Slots, slot_count: int, window_shift_us: int, shift_us: int
    ) -> None:
        """Count `links`, whose pairs are in `slots`. The shifts are those of `LocalClock`."""
        if len(self._latest_entries) < slot_count:
            self._latest_entries = pad_rows(self._latest_entries, slot_count)
        columns, start = (slots, links.t_us, links.kernel_counts), 0
        while (
            start := _append_links(
                self.arrays, self._latest_entries, *columns, start, window_shift_us, shift_us
            )
        ) < len(slots):
            entry_slots, counts, windows = self._get_live_arrays()
            entry_count, window_count = 3 * len(counts) // 2 + 64, 2 * len(windows)
            self.arrays = self.arrays._replace(
                slots=pad_rows(entry_slots, entry_count),
                counts=pad_rows(counts, entry_count),
                windows=pad_rows(windows, window_count),
            )

    def get_slots(self, start_us: int = MIN_TIME_US, end_us: int = MAX_TIME_US) -> Slots:
        """Return the slots of the entries whose windows overlap a period of local time."""
        slots, _, windows = self._get_live_arrays()
        first, stop = windows[1:, _START_US].searchsorted(
            (start_us - self.arrays.window_us + 1, end_us)
        )
        return slots[windows[first, _STOP] : windows[stop, _STOP]]

    def expire_windows(self, before_us: int) -> bool:
        """Drop the windows that start before a local time, once they are an eighth of the log.

        Returns whether any were dropped.
        """
        slots, counts, windows = self._get_live_arrays()
        eighth = windows[len(windows) // 8 + 1 :][:1]
        if len(slots) <= MAX_ENTRIES and not (len(eighth) and eighth[0, _START_US] < before_us):
            return False
        expired_count = max(
            windows[1:, _START_US].searchsorted(before_us),
            windows[:, _STOP].searchsorted(len(slots) - MAX_ENTRIES * 7 // 8),
        )
        if last := min(int(expired_count), len(windows) - 2):
            offset, windows = windows[last, _STOP], windows[last:].copy()
            self.arrays.cursor[FIRST_US] = windows[0, _START_US] + self.arrays.window_us
            windows[:, _STOP] -= offset
            windows[0] = MIN_TIME_US, 0, 0
            self._set_arrays(slots[offset:].copy(), counts[offset:].copy(), windows)
        return bool(last)

    def remove_pairs(self, is_removed: Mask) -> None:
        """Drop the entries of the slots in `is_removed`. The windows keep their totals."""
        slots, counts, windows = self._get_live_arrays()
        entries = np.flatnonzero(~is_removed[slots])
        windows[:, _STOP] = entries.searchsorted(windows[:, _STOP])
        self._set_arrays(slots[entries], counts[entries], windows)

    def export_state(self, slot_indices: Slots) -> State:
        """`slot_indices` maps each slot to the one that its pair has after `import_state`."""
        slots, counts, windows = self._get_live_arrays()
        cursor = self.arrays.cursor
        return {
            "slots": slot_indices[slots],
            "counts": counts,
            "windows": windows.copy(),
            "cursor": cursor.copy(),
        }

    def import_state(self, state: State, slot_count: int) -> None:
        self.arrays.cursor[:] = state["cursor"]
        self._latest_entries = np.zeros(slot_count, np.int32)
        self._set_arrays(state["slots"], state["counts"].copy(), state["windows"])

    def _get_live_arrays(self) -> tuple[Slots, Float32s, Int64s]:
        slots, counts, windows, cursor, _ = self.arrays
        windows = windows[: cursor[_WINDOW_COUNT]]
        entry_count = windows[-1, _STOP]
        return slots[:entry_count], counts[:entry_count], windows

    def _set_arrays(self, slots: Slots, counts: Float32s, windows: Int64s) -> None:
        self.arrays = self.arrays._replace(slots=slots, counts=counts, windows=windows)
        self.arrays.cursor[_WINDOW_COUNT] = len(windows)
        entries = np.arange(windows[max(len(windows) - 2, 0), _STOP], len(slots))
        self._latest_entries[slots[entries]] = entries


@compile_kernel
def _append_links(
    log: LogArrays,
    latest_entries: Int32s,
    slots: Slots,
    times_us: Int64s,
    counts: Int64s,
    start: int,
    window_shift_us: int,
    shift_us: int,
) -> int:
    """Add the links from index `start` until the arrays are full; return the next index."""
    windows, cursor, window_us = log.windows, log.cursor, log.window_us
    row, end_us = cursor[_WINDOW_COUNT] - 1, MIN_TIME_US
    for i in range(start, len(slots)):
        if row + 1 == len(windows) or windows[row, _STOP] == len(log.slots):
            return i
        if times_us[i] >= end_us:
            index = (times_us[i] + window_shift_us) // window_us
            end_us = (index + 1) * window_us - window_shift_us
            if index > cursor[_LATEST_INDEX]:
                # The starts stay sorted when daylight saving ends.
                start_us = max(end_us - window_us + shift_us, windows[row, _START_US])
                row += 1
                windows[row, _START_US], windows[row, _STOP] = start_us, windows[row - 1, _STOP]
                cursor[_WINDOW_COUNT], cursor[_LATEST_INDEX] = row + 1, index
                cursor[FIRST_US] = min(cursor[FIRST_US], start_us)
        slot, count, stop = slots[i], get_count(counts, i), windows[row, _STOP]
        entry = latest_entries[slot]
        if windows[row - 1, _STOP] <= entry < stop and log.slots[entry] == slot:
            log.counts[entry] += count
        else:
            log.slots[stop], log.counts[stop], latest_entries[slot] = slot, count, stop
            windows[row, _STOP] += 1
        windows[row, _TOTAL] += count
    return len(slots)


@compile_inline
def add_period_counts(
    log: LogArrays,
    period_us: tuple[int, int],
    now_us: int,
    weights: Vector,
    rows_by_slot: Int32s,
    sums: Float32s,
) -> float:
    """Add each pair's links in a period to its row of `sums`, and return the links of all pairs.

    The first three columns get the count times their weight. The fourth gets its weight if the pair
    linked. Times are local, and links are taken to be uniform within a window, up to `now_us`.
    """
    windows, window_count, (start_us, end_us) = log.windows, log.cursor[_WINDOW_COUNT], period_us
    first, stop = 1, window_count
    while first < stop:  # a binary search for the first window that ends after `start_us`
        middle = (first + stop) // 2
        is_earlier = windows[middle, _START_US] + log.window_us <= start_us
        first, stop = (middle + 1, stop) if is_earlier else (first, middle)
    total = 0.0
    for row in range(first, window_count):
        window_start_us = windows[row, _START_US]
        window_end_us = min(window_start_us + log.window_us, now_us)
        overlap_us = min(end_us, window_end_us) - max(start_us, window_start_us)
        if overlap_us <= 0:
            break
        share = overlap_us / (window_end_us - window_start_us)
        total += share * windows[row, _TOTAL]
        is_count = load_vector(_IS_COUNT_COLUMN, 0, 4)
        factors = weights * share * is_count
        constants = weights * (overlap_us / log.window_us) * (1 - is_count)
        for entry in range(np.uint64(windows[row - 1, _STOP]), np.uint64(windows[row, _STOP])):
            target = sums[np.uint32(rows_by_slot[log.slots[entry]])]
            addends = factors * log.counts[entry] + constants
            store_vector(target, 0, load_vector(target, 0, 4) + addends)
    return total
