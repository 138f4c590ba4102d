"""The counters behind link scores, and the kernels that update them. See docs/alerts.md.

A counter of zeros has no links, so it also stands for a pair or a node that is not stored.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streampred.data.link_counts import get_count
from streampred.data.pairs import orient_pair
from streampred.native import (
    FIRST_VALUE,
    KEY_BLOCK_SIZE,
    NEAR_DISTANCE,
    Float64s,
    HashTable,
    Int64s,
    Records,
    Slots,
    compile_inline,
    compile_kernel,
    count_free_slots,
    find_slot,
    insert_key_block,
    prefetch_item,
    to_signed,
)

RECENT_WINDOWS = 20  # the time constant of a recent count
BASELINE_WINDOWS = 100_000  # the time constant of a baseline
INCIDENT_RATIO = 20  # of a recent count to its baseline
MAX_GAP_WINDOWS = 1000  # a longer gap, which may be a wrong time, must not erase the baselines
MAX_LATE_LINKS = 256  # after this many consecutive late links, it is the clock that was wrong

SOURCE, TARGET = range(2)  # a node's role; in an undirected stream, every node is a source
# The kinds of counter. A node's kind is `_LINKS + role` or `_PARTNERS + role`.
_LINKS, _PARTNERS, _PAIR, _KIND_COUNT = 0, 2, 4, 5
_RECENT_DECAYS = (1 - 1 / RECENT_WINDOWS) ** np.arange(MAX_GAP_WINDOWS + 1)

_COUNTER = np.dtype(
    [
        ("window", "i8"),  # the stream's `window` at the latest link
        ("incident_start", "i8"),  # the first window of the open incident, or 0
        ("count", "f8"),  # in `window`
        ("recent_count", "f8"),  # the decayed sum of counts, as of `window`
        ("total", "f8"),  # the baseline: the sum of earlier counts outside incidents
        ("active_count", "f8"),  # the number of windows in `total`
    ]
)
COUNTER_COLUMNS = _COUNTER.itemsize // 8
STREAM = np.dtype(
    [
        ("directed", "i8"),
        ("max_pairs", "i8"),
        ("max_incident_windows", "i8"),
        ("boundary_index", "i8"),  # the schedule's index of the current window
        ("window", "i8"),  # counts from 1, and never decreases
        ("late_count", "i8"),
        ("log_sums", "f8", _KIND_COUNT),  # of the counts of closed windows, by kind
        ("closed_counts", "f8", _KIND_COUNT),
        ("priors", "f8", _KIND_COUNT),  # the geometric mean of those counts
    ]
)


class Scratch(NamedTuple):
    keys: Int64s  # the first keys, the second keys and the hashes of a block
    slots: Slots  # of a block's pairs, and of its nodes
    terms: Float64s  # of a block's scores
    saved_rows: Int64s  # of a pair and its nodes
    saved_stream: Records

    @staticmethod
    def create_empty() -> Scratch:
        return Scratch(
            np.empty((3, 2 * KEY_BLOCK_SIZE), np.int64),
            np.empty((2, 2 * KEY_BLOCK_SIZE), np.uint32),
            np.empty((KEY_BLOCK_SIZE, 3)),
            np.empty((3, FIRST_VALUE + 2 * COUNTER_COLUMNS), np.int64),
            np.empty(1, STREAM),
        )


class Tables(NamedTuple):
    stream: Records  # one element
    pair_table: HashTable  # by two node keys: a counter of links
    node_table: HashTable  # by node key and role: a counter of links, and one of new partners
    pair_links: Records  # these three are views of the tables' counters
    node_links: Records
    node_partners: Records

    @staticmethod
    def from_tables(stream: Records, pair_table: HashTable, node_table: HashTable) -> Tables:
        pair_counters, node_counters = (
            table.rows[:, FIRST_VALUE:].view(_COUNTER) for table in (pair_table, node_table)
        )
        return Tables(stream, pair_table, node_table, *pair_counters.T, *node_counters.T)


@compile_kernel
def add_links(
    tables: Tables,
    scratch: Scratch,
    boundary_indices: Int64s,
    u: Int64s,
    v: Int64s,
    counts: Int64s,
    start: int,
    scores: Float64s,
) -> int:
    """Add and score links from index `start` until a table is full, and return the next index."""
    pair_table, node_table, stream = tables.pair_table, tables.node_table, tables.stream[0]
    first_keys, second_keys, hashes = scratch.keys[0], scratch.keys[1], scratch.keys[2]
    pair_slots, node_slots, terms = scratch.slots[0], scratch.slots[1], scratch.terms
    while True:
        size = min(len(u) - start, KEY_BLOCK_SIZE, _count_addable_links(tables))
        if size <= 0:
            return start
        for i in range(size):
            first_keys[i], second_keys[i] = orient_pair(u[start + i], v[start + i], stream.directed)
        insert_key_block(pair_table, first_keys[:size], second_keys, hashes, pair_slots)
        for i in range(size):
            first_keys[2 * i], first_keys[2 * i + 1] = orient_pair(
                u[start + i], v[start + i], stream.directed
            )
            second_keys[2 * i], second_keys[2 * i + 1] = SOURCE, _get_target_role(stream)
        insert_key_block(node_table, first_keys[: 2 * size], second_keys, hashes, node_slots)
        for i in range(size):
            _prefetch_nodes(node_table, node_slots, min(i + NEAR_DISTANCE, size - 1))
            slots = pair_slots[i], node_slots[2 * i], node_slots[2 * i + 1]
            _advance_clock(stream, boundary_indices[start + i])
            count = float(get_count(counts, start + i))
            terms[i, 0], terms[i, 1], terms[i, 2] = _add_link(tables, slots, count)
        for i in range(size):  # in a loop of their own, the logarithms overlap in the CPU
            scores[start + i] = _compute_score(terms[i, 0], terms[i, 1], terms[i, 2])
        start += size


@compile_kernel
def preview_link(
    tables: Tables, scratch: Scratch, boundary_index: int, u: int, v: int, count: int
) -> float:
    """Return the score that `add_links` would give a link, and restore all that it changed."""
    pair_table, node_table, stream = tables.pair_table, tables.node_table, tables.stream[0]
    u, v = orient_pair(u, v, stream.directed)
    slots = (
        _find_or_spare_slot(pair_table, u, v, 0),
        _find_or_spare_slot(node_table, u, SOURCE, 0),
        _find_or_spare_slot(node_table, v, _get_target_role(stream), stream.directed or u != v),
    )
    rows = pair_table.rows[slots[0]], node_table.rows[slots[1]], node_table.rows[slots[2]]
    scratch.saved_stream[0] = stream
    for i in range(3):
        _copy_row(rows[i], scratch.saved_rows[i])
    _advance_clock(stream, boundary_index)
    excess, size, rarity = _add_link(tables, slots, float(count))
    for i in range(3):
        _copy_row(scratch.saved_rows[i], rows[i])
    tables.stream[0] = scratch.saved_stream[0]
    return _compute_score(excess, size, rarity)


@compile_inline
def _count_addable_links(tables: Tables) -> int:
    """Return how many links surely fit, leaving the spare slots that `preview_link` uses."""
    limit: int = tables.stream[0].max_pairs - tables.pair_table.live_count[0]
    return min(
        limit, count_free_slots(tables.pair_table) - 1, count_free_slots(tables.node_table) // 2 - 1
    )


@compile_inline
def _find_or_spare_slot(table: HashTable, first_key: int, second_key: int, spare_index: int) -> int:
    slot = find_slot(table, first_key, second_key)
    return slot if slot >= 0 else to_signed(table.slots[table.live_count[0] + spare_index])


@compile_inline
def _copy_row(source: Int64s, destination: Int64s) -> None:
    for column in range(min(len(source), len(destination))):
        destination[column] = source[column]


@compile_inline
def _prefetch_nodes(node_table: HashTable, node_slots: Slots, link_index: int) -> None:
    """Prefetch the rest of the counters of links, of which insertion has read the start."""
    for index in (2 * link_index, 2 * link_index + 1):
        prefetch_item(node_table.rows, node_slots[index], FIRST_VALUE + COUNTER_COLUMNS - 1)
        prefetch_item(node_table.rows, node_slots[index], FIRST_VALUE + 2 * COUNTER_COLUMNS - 1)


@compile_inline
def _get_target_role(stream: Any) -> int:
    return TARGET if stream.directed else SOURCE


@compile_inline
def _advance_clock(stream: Any, boundary_index: int) -> None:
    """Start a new window if a link at `boundary_index` needs one. A late link does not."""
    gap = boundary_index - stream.boundary_index
    stream.late_count = stream.late_count + 1 if gap < -RECENT_WINDOWS else 0
    if stream.window == 0 or stream.late_count > MAX_LATE_LINKS:
        gap, stream.late_count = 1, 0
    if gap > 0:
        stream.boundary_index = boundary_index
        stream.window += min(gap, MAX_GAP_WINDOWS)
        for kind in range(_KIND_COUNT):
            stream.priors[kind] = math.exp(stream.log_sums[kind] / (stream.closed_counts[kind] + 1))


@compile_inline
def _add_link(
    tables: Tables, slots: tuple[int, int, int], count: float
) -> tuple[float, float, float]:
    """Add `count` links to the counters in `slots`. Return the arguments of `_compute_score`."""
    stream, pair = tables.stream[0], tables.pair_links[slots[0]]
    is_new_pair = pair.window == 0
    size, rarity = _add_count(stream, _PAIR, pair, count)
    excess = 0.0
    for side in range(1 if slots[1] == slots[2] else 2):
        role = _get_target_role(stream) if side else SOURCE
        node = tables.node_links[slots[1 + side]]
        node_size, node_rarity = _add_count(stream, _LINKS + role, node, count)
        size, rarity = size + node_size, rarity * node_rarity
        if role == SOURCE:
            excess = max(excess, node.recent_count / _expect_recent(stream, _LINKS, node))
        if is_new_pair:
            partners = tables.node_partners[slots[1 + side]]
            node_size, node_rarity = _add_count(stream, _PARTNERS + role, partners, 1.0)
            size, rarity = size + node_size, rarity * node_rarity
    return excess if stream.window > 1 else 0.0, size, rarity  # the first window has no baseline


@compile_inline
def _compute_score(excess: float, size: float, rarity: float) -> float:
    """`size` is the sum of the counters' sizes, and `rarity` the product of their rarities."""
    surprise = size + math.log(rarity)
    return math.log(1 + excess * surprise * surprise * surprise)


@compile_inline
def _add_count(stream: Any, kind: int, counter: Any, count: float) -> tuple[float, float]:
    """Return the count over its mean in active windows, and the rarity of an active window."""
    if counter.window != stream.window:
        if counter.window:
            _close_window(stream, kind, counter)
        counter.window = stream.window
    counter.count += count
    counter.recent_count += count
    # The prior is one more active window, with the stream's typical count.
    active_count = counter.active_count + 1
    return (
        counter.count * active_count / (counter.total + stream.priors[kind]),
        1 + min(stream.window, BASELINE_WINDOWS) / active_count,
    )


@compile_inline
def _expect_recent(stream: Any, kind: int, counter: Any) -> float:
    """Return the recent count that the baseline predicts in the counter's window."""
    total: float = counter.total + stream.priors[kind]
    return RECENT_WINDOWS * total / min(int(counter.window), BASELINE_WINDOWS)


@compile_inline
def _close_window(stream: Any, kind: int, counter: Any) -> None:
    """Add the counter's window to its baseline unless it is anomalous, and decay the sums."""
    stream.log_sums[kind] += math.log(counter.count) if counter.count > 1 else 0.0
    stream.closed_counts[kind] += 1
    limit = INCIDENT_RATIO * (_expect_recent(stream, kind, counter) + stream.priors[kind])
    if counter.recent_count < limit or counter.window == 1:
        counter.incident_start = 0
    elif not counter.incident_start:
        counter.incident_start = counter.window
    is_lasting = counter.window - counter.incident_start >= stream.max_incident_windows
    if is_lasting or not counter.incident_start:
        counter.total += counter.count
        counter.active_count += 1
    counter.count = 0.0
    counter.recent_count *= _RECENT_DECAYS[min(stream.window - counter.window, MAX_GAP_WINDOWS)]
    if stream.window > BASELINE_WINDOWS:  # until then, a baseline is the mean of all windows
        decay = math.exp((max(counter.window, BASELINE_WINDOWS) - stream.window) / BASELINE_WINDOWS)
        counter.total *= decay
        counter.active_count *= decay
