"""The links of the observation period, as counters and recent timestamps by pair."""

from collections.abc import Iterable

import numpy as np

from streampred.data import ALL_ONES, Links, State, get_count, orient_pair
from streampred.event_time import MAX_TIME_US, MIN_TIME_US
from streampred.native import (
    FAR_DISTANCE,
    FIRST_VALUE,
    KEY_BLOCK_SIZE,
    HashTable,
    Int64s,
    Slots,
    clear_table,
    compile_inline,
    compile_kernel,
    count_free_slots,
    find_lower_bound,
    insert_key_block,
    prefetch_item,
    remove_slot_block,
    to_int64s,
    to_unsigned,
)

# Columns of a pair's row: its link count, the ring buffer index of its latest timestamp, and its
# link count in each span (a suffix of the window). The ring buffer follows them.
LINK_COUNT, RING_HEAD, SPAN_COUNTS = range(FIRST_VALUE, FIRST_VALUE + 3)
# Columns of a span's row. The span counts the links in [_START_US, _END_US).
_LENGTH_US, _START_US, _END_US = range(3)
_CLEARED_SLOTS_PER_LINK = 8  # clearing this many slots takes less time than expiring a link


class LinkLog:
    """A deque of `(time, pair slot, count)`, stored in the rows `[start:stop]` of three columns."""

    def __init__(self, capacity: int) -> None:
        self.times_us: Int64s = np.empty(capacity, np.int64)
        self.slots: Slots = np.empty(capacity, np.uint32)
        self.counts = ALL_ONES  # until a batch has counts
        self.start = self.stop = 0

    def get_columns(self) -> tuple[Int64s, Slots, Int64s]:
        rows = slice(self.start, self.stop)
        return self.times_us[rows], self.slots[rows], self.counts[rows]

    def reserve_capacity(self, links: Links) -> None:
        """Ensure that `links` can be appended. Amortised O(1) per row."""
        if links.counts is not None and not len(self.counts):
            self.counts = np.ones(len(self.slots), np.int64)
        if self.stop + len(links.t_us) <= len(self.slots):
            return
        times_us, slots, counts = self.get_columns()
        if 3 * (len(slots) + len(links)) > 2 * len(self.slots):
            capacity = 2 * (len(slots) + len(links))
            self.times_us, self.slots = np.empty(capacity, np.int64), np.empty(capacity, np.uint32)
            self.counts = np.empty(capacity, np.int64) if len(self.counts) else ALL_ONES
        self.start, self.stop = 0, len(slots)
        self.times_us[: self.stop], self.slots[: self.stop] = times_us, slots
        self.counts[: self.stop] = counts

    def sort_suffix(self, from_us: int) -> None:
        """Sort the links at or after `from_us`. All earlier links must already be in order."""
        times_us, slots, counts = self.get_columns()
        start = times_us.searchsorted(from_us)
        order = start + np.argsort(times_us[start:], kind="stable")
        times_us[start:], slots[start:] = times_us[order], slots[order]
        if len(counts):
            counts[start:] = counts[order]


class SlidingWindow:
    """Counts links per pair over a moving period. Adding or expiring a link costs O(1).

    For each length in `spans_us`, it also counts the links in the suffix of that length.
    `ring_size` is the number of latest timestamps stored per pair.

    >>> window = SlidingWindow(directed=False)
    >>> window.add_links(Links.from_columns([1, 2, 3], [7, 8, 7], [8, 7, 9]))
    >>> window.slide_to(2_000_000, 4_000_000)
    >>> len(window), window.pairs.row_count
    (2, 2)
    """

    def __init__(
        self,
        *,
        directed: bool,
        spans_us: Iterable[int] = (),
        ring_size: int = 0,
        capacity: int = 256,
    ) -> None:
        self.directed, self.spans_us, self.ring_size = directed, sorted(set(spans_us)), ring_size
        self._reset_tables(capacity)

    def _reset_tables(self, capacity: int) -> None:
        self.start_us = self.end_us = self._latest_us = MIN_TIME_US
        self.pairs = HashTable.create_empty(2 + len(self.spans_us) + self.ring_size, capacity)
        self._log = LinkLog(capacity)
        self._spans = np.full((len(self.spans_us), 3), MIN_TIME_US, np.int64)
        self._spans[:, _LENGTH_US] = self.spans_us
        self._unsorted_from_us = MAX_TIME_US  # the earliest out-of-order link in the log

    def __len__(self) -> int:
        return self._log.stop - self._log.start

    def add_links(self, links: Links) -> None:
        """Add `links`, in any order. Links before `start_us` are ignored."""
        log, offset = self._log, 0
        log.reserve_capacity(links)
        while True:
            offset, log.stop, self._latest_us, self._unsorted_from_us = _insert_links(
                self.pairs,
                self._spans,
                log.times_us,
                log.slots,
                log.counts,
                log.stop,
                links.t_us,
                links.u,
                links.v,
                links.kernel_counts,
                offset,
                self.directed,
                self.start_us,
                self._latest_us,
                self._unsorted_from_us,
                np.empty((3, KEY_BLOCK_SIZE), np.int64),
            )
            if offset == len(links.t_us):
                return
            self.pairs = self.pairs.grow_capacity()

    def slide_to(self, start_us: int, end_us: int) -> None:
        """Expire the links before `start_us`, and move every span to end at `end_us`."""
        log = self._log
        if self._unsorted_from_us != MAX_TIME_US:
            log.sort_suffix(self._unsorted_from_us)
            self._unsorted_from_us = MAX_TIME_US
        self.start_us, self.end_us = max(start_us, self.start_us), end_us
        if log.start == log.stop:
            return
        log.start = _expire_links(
            self.pairs,
            self._spans,
            log.times_us,
            log.slots,
            log.counts,
            log.start,
            log.stop,
            self.start_us,
            end_us,
            np.empty(KEY_BLOCK_SIZE, np.uint32),
        )

    def count_links_since(self, time_us: int) -> Int64s:
        """Return the link count from `time_us` on, by pair slot. `slide_to` must precede it."""
        times_us, slots, counts = self._log.get_columns()
        start = times_us.searchsorted(time_us)
        weights = counts[start:] if len(counts) else None
        return to_int64s(np.bincount(slots[start:], weights, self.pairs.capacity))

    def copy_links(self) -> Links:
        times_us, slots, counts = self._log.get_columns()
        u, v = self.pairs.rows[slots, :FIRST_VALUE].T.copy()
        return Links(times_us.copy(), u, v, counts=counts.copy() if len(counts) else None)

    def get_node_keys(self) -> Int64s:
        """Return the keys of both nodes of each pair."""
        return self.pairs.copy_live_keys().ravel()

    def erase_nodes(self, node_keys: Int64s) -> None:
        """Remove every link of `node_keys`. O(links) if any is in the window, else O(pairs)."""
        if len(self.pairs.scan_for_keys(node_keys)):
            state = self.export_state()
            is_retained = ~np.isin(state["pairs"], node_keys).any(axis=1).take(state["rows"])
            names = state.keys() & {"times_us", "rows", "counts"}
            self.import_state(state | {name: state[name][is_retained] for name in names})

    def export_state(self) -> State:
        # Only the links are stored: `import_state` rebuilds the counters.
        times_us, slots, counts = self._log.get_columns()
        return {
            "period_us": [self.start_us, self.end_us],
            "pairs": self.pairs.copy_live_keys(),
            "times_us": times_us.copy(),
            "rows": self.pairs.slot_indices.take(slots),
        } | ({"counts": counts.copy()} if len(counts) else {})

    def import_state(self, state: State) -> None:
        self._reset_tables(self.pairs.capacity)
        self.slide_to(*state["period_us"])
        u, v = (node_keys[state["rows"]] for node_keys in state["pairs"].T)
        self.add_links(Links(state["times_us"], u, v, counts=state.get("counts")))


@compile_inline
def _append_timestamp(row: Int64s, ring_start: int, time_us: int) -> None:
    """Add a link to `row`, replacing the oldest timestamp of its ring buffer `row[ring_start:]`."""
    # A new pair starts at index 0, in the same cache line as its counters.
    index = row[RING_HEAD] + 1
    index *= (ring_start + index < len(row)) & (row[LINK_COUNT] > 0)
    row[RING_HEAD], row[to_unsigned(ring_start + index)] = index, time_us
    row[LINK_COUNT] += 1


@compile_inline
def _insert_timestamps(row: Int64s, ring_start: int, time_us: int, count: int) -> None:
    """Add `count` links to `row`, keeping the latest timestamps in order in its ring buffer."""
    ring, total = row[ring_start:], row[LINK_COUNT] + count
    for _ in range(min(count, len(ring))):
        if row[LINK_COUNT] >= len(ring) and time_us < ring[row[RING_HEAD] + 1 - len(ring)]:
            break
        _append_timestamp(row, ring_start, time_us)
        index = row[RING_HEAD]
        for _ in range(min(row[LINK_COUNT], len(ring)) - 1):
            if ring[index - 1] <= time_us:
                break
            ring[index], ring[index - 1] = ring[index - 1], time_us
            index = index - 1 if index else len(ring) - 1
    row[LINK_COUNT] = total


@compile_inline
def _drop_expired(start_us: int, times_us: Int64s, counts: Int64s, keys: Int64s) -> int:
    """Move the links from `start_us` on to the front of each column, and return their number."""
    link_count = 0
    for i, time_us in enumerate(times_us):
        times_us[link_count] = time_us
        keys[0, link_count], keys[1, link_count] = keys[0, i], keys[1, i]
        if len(counts):
            counts[link_count] = counts[i]
        link_count += time_us >= start_us
    return link_count


@compile_kernel
def _insert_links(
    pairs: HashTable,
    spans: Int64s,
    log_times_us: Int64s,
    log_slots: Slots,
    log_counts: Int64s,
    log_stop: int,
    times_us: Int64s,
    u_keys: Int64s,
    v_keys: Int64s,
    counts: Int64s,
    offset: int,
    directed: bool,
    start_us: int,
    latest_us: int,
    unsorted_from_us: int,
    scratch: Int64s,
) -> tuple[int, int, int, int]:
    """Insert the links from index `offset` on, stopping early if `pairs` is full.

    Returns the updated `offset`, `log_stop`, `latest_us` and `unsorted_from_us`.
    """
    rows, ring_start = pairs.rows, SPAN_COUNTS + len(spans)
    has_ring = ring_start < rows.shape[1]
    spans_end_us = spans[0, _END_US] if len(spans) else MIN_TIME_US
    while offset < len(times_us) and count_free_slots(pairs):
        block_size = min(len(times_us) - offset, KEY_BLOCK_SIZE, count_free_slots(pairs))
        first_keys, second_keys = scratch[0], scratch[1]
        block_us, block_u, block_v = times_us[offset:], u_keys[offset:], v_keys[offset:]
        logged_us, logged_counts = log_times_us[log_stop:], log_counts[log_stop:]
        is_in_order = block_us[0] >= max(latest_us, start_us, spans_end_us)
        for i in range(block_size):
            first_keys[i], second_keys[i] = orient_pair(block_u[i], block_v[i], directed)
            logged_us[i] = block_us[i]
        for i in range(block_size - 1):
            is_in_order &= block_us[i] <= block_us[i + 1]
        for i in range(block_size if len(logged_counts) else 0):
            logged_counts[i] = get_count(counts, offset + i)
        link_count = block_size
        if not is_in_order:
            link_count = _drop_expired(start_us, logged_us[:block_size], logged_counts, scratch)
        slots = log_slots[log_stop : log_stop + link_count]
        # A reused slot needs no clearing: it was freed only when all its counters reached 0.
        insert_key_block(pairs, first_keys[:link_count], second_keys, scratch[2], slots)
        if is_in_order and has_ring and not len(counts):
            for i in range(len(slots)):
                _append_timestamp(rows[slots[i]], ring_start, logged_us[i])
            latest_us = logged_us[link_count - 1]
        else:
            for i in range(len(slots)):
                time_us, row, count = logged_us[i], rows[slots[i]], get_count(logged_counts, i)
                _insert_timestamps(row, ring_start, time_us, count)
                for span in range(len(spans) if time_us < spans_end_us else 0):
                    row[SPAN_COUNTS + span] += count * (time_us >= spans[span, _START_US])
                if time_us < latest_us:
                    unsorted_from_us = min(unsorted_from_us, time_us)
                latest_us = max(latest_us, time_us)
        offset, log_stop = offset + block_size, log_stop + link_count
    return offset, log_stop, latest_us, unsorted_from_us


@compile_inline
def _add_to_column(
    rows: Int64s,
    column: int,
    log_slots: Slots,
    log_counts: Int64s,
    start: int,
    stop: int,
    sign: int,
) -> None:
    slots, counts = log_slots[start:stop], log_counts[start:stop]
    for i in range(len(slots)):
        prefetch_item(rows, slots[min(i + FAR_DISTANCE, len(slots) - 1)], column)
        rows[slots[i], column] += sign * get_count(counts, i)


@compile_kernel
def _expire_links(
    pairs: HashTable,
    spans: Int64s,
    times_us: Int64s,
    slots: Slots,
    counts: Int64s,
    log_start: int,
    log_stop: int,
    start_us: int,
    end_us: int,
    empty_slots: Slots,
) -> int:
    """Update the span counts, remove the links before `start_us`, and return the new log start."""
    rows, max_cleared_slots = pairs.rows, _CLEARED_SLOTS_PER_LINK * (log_stop - log_start)
    if times_us[log_stop - 1] < start_us and len(rows) <= max_cleared_slots:
        clear_table(pairs, SPAN_COUNTS + len(spans))
        log_start = log_stop
    for span in range(len(spans)):
        # A link that enters and leaves a span between two calls is never visited.
        span_start_us = max(end_us - spans[span, _LENGTH_US], start_us, spans[span, _START_US])
        old_start = find_lower_bound(times_us, log_start, log_stop, spans[span, _START_US])
        old_stop = find_lower_bound(times_us, old_start, log_stop, spans[span, _END_US])
        new_start = find_lower_bound(times_us, old_start, log_stop, span_start_us)
        new_stop = find_lower_bound(times_us, old_stop, log_stop, end_us)
        _add_to_column(
            rows, SPAN_COUNTS + span, slots, counts, old_start, min(old_stop, new_start), -1
        )
        _add_to_column(
            rows, SPAN_COUNTS + span, slots, counts, max(old_stop, new_start), new_stop, 1
        )
        spans[span, _START_US] = span_start_us
        spans[span, _END_US] = max(end_us, spans[span, _END_US])

    new_log_start = find_lower_bound(times_us, log_start, log_stop, start_us)
    for block_start in range(log_start, new_log_start, KEY_BLOCK_SIZE):
        expired_slots = slots[block_start : min(block_start + KEY_BLOCK_SIZE, new_log_start)]
        empty_count = 0
        for slot in expired_slots:
            prefetch_item(rows, slot, LINK_COUNT)
        for i, slot in enumerate(expired_slots):
            rows[slot, LINK_COUNT] -= get_count(counts, block_start + i)
            empty_slots[to_unsigned(empty_count)] = slot
            empty_count += rows[slot, LINK_COUNT] == 0
        remove_slot_block(pairs, empty_slots[:empty_count])
    return new_log_start
