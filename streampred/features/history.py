"""The history rows of all pairs, all nodes and the stream, updated per link."""

from typing import NamedTuple

import numpy as np

from streampred.data import NO_PAIRS, Links, Pairs, State, get_count, orient_pairs
from streampred.event_time import MIN_TIME_US, LocalClock, Schedule
from streampred.features import records
from streampred.features.profiles import SeasonalHistory
from streampred.features.records import (
    MAX_PHASE_COUNT,
    NODE_SLOTS,
    PHASE_COUNTS,
    RATE_COUNT,
    Rows,
    TimeBuckets,
    advance_window,
    count_link,
)
from streampred.native import (
    FAR_DISTANCE,
    FIRST_KEY,
    FIRST_VALUE,
    NEAR_DISTANCE,
    SECOND_KEY,
    Float32s,
    HashTable,
    Int32s,
    Int64s,
    Mask,
    Slots,
    compile_inline,
    compile_kernel,
    load_vector,
    prefetch_item,
    run_in_blocks,
    store_vector,
)

# The rows of `History.stream`: the links by phase, with a pair's layout, and all other statistics,
# with a node's layout.
STREAM_PHASE_ROW, STREAM_NODE_ROW = range(2)
_LOOKUP_COST = 0.1  # of a slot, relative to the features of a pair


class PairSlots(NamedTuple):
    """Pairs, and the slot of each in `History.pairs`. A pair without history has slot -1."""

    pairs: Pairs
    slots: Int32s

    def merge_disjoint(self, other: PairSlots) -> PairSlots:
        pairs, order = self.pairs.merge_disjoint(other.pairs)
        return PairSlots(pairs, np.concatenate([self.slots, other.slots])[order])


_NO_SLOTS = PairSlots(NO_PAIRS, np.empty(0, np.int32))


class History:
    """Hash tables of history rows.

    `pairs` is keyed by `(u, v)` and `nodes` by `(node key, role)`. The role is 1 for the target of
    a directed link, and 0 otherwise.
    """

    def __init__(self, schedule: Schedule, *, directed: bool) -> None:
        self.buckets, self.directed = TimeBuckets.from_window(schedule.window_us), directed
        self._clock, self._has_shifts = LocalClock(schedule), False
        self.pairs = HashTable.create_empty(records.PAIR_WIDTH - FIRST_VALUE, capacity=64)
        self.nodes = HashTable.create_empty(records.NODE_WIDTH - FIRST_VALUE, capacity=64)
        self.stream = np.zeros((2, records.PAIR_WIDTH), np.int64)
        self.seasons = SeasonalHistory(schedule)
        self._sorted_pairs = _NO_SLOTS  # of a prefix of the live slots, which insertions keep

    @property
    def latest_us(self) -> int:
        row = self.stream[STREAM_NODE_ROW]
        has_links = row.view(np.float32)[records.LINK_COUNT]
        return int(row[records.LATEST_US]) if has_links else MIN_TIME_US

    def set_clock(self, time_us: int) -> None:
        """Use the UTC offset in effect at `time_us`.

        Call it only at boundaries, so that results do not depend on batch sizes.
        """
        self._set_shifts(
            self._clock.get_window_shift_us(time_us), self._clock.get_shift_us(time_us)
        )

    def add_links(self, links: Links) -> Slots:
        """Update the rows, mark each linked pair as listed, and return the newly listed slots."""
        if not self._has_shifts:
            self.set_clock(int(links.t_us[0]))
        old_pair_count = self.pairs.row_count
        self.pairs, slots = self.pairs.insert_keys(*orient_pairs(links.u, links.v, self.directed))
        if self.pairs.row_count > old_pair_count:
            new_slots = self.pairs.slots[old_pair_count : self.pairs.row_count]
            roles = np.zeros((len(new_slots), 2), np.int64)
            roles[:, 1] = self.directed
            self.nodes, node_slots = self.nodes.insert_keys(
                self.pairs.rows[new_slots, :FIRST_VALUE].ravel(), roles.ravel()
            )
            self.pairs.rows[new_slots, NODE_SLOTS : NODE_SLOTS + 2] = node_slots.reshape(-1, 2)
        self.seasons.add_links(links, slots, self.pairs)
        listed_slots = np.empty(len(links), np.uint32)
        listed_count = _update_rows(
            Rows.from_ints(self.pairs.rows),
            Rows.from_ints(self.nodes.rows),
            Rows.from_ints(self.stream),
            self.buckets,
            records.DECAY_TABLE,
            slots,
            links.t_us,
            links.kernel_counts,
            np.empty(RATE_COUNT, np.float32),
            listed_slots,
        )
        return listed_slots[:listed_count]

    def get_window_index(self, time_us: int) -> int:
        """Return the index of the window that contains `time_us - 1`."""
        return (time_us - 1 + self.buckets.window_shift_us) // self.buckets.window_us

    def get_pair_keys(self, slots: Slots) -> tuple[Int64s, Int64s]:
        node_keys = np.empty((2, len(slots)), np.int64)
        _gather_pair_keys(self.pairs.rows, slots, node_keys)
        return node_keys[0], node_keys[1]

    def find_pair_slots(self, pairs: Pairs, is_reversed: bool = False) -> PairSlots:
        """Return the slot of each pair `(u, v)` or, if `is_reversed`, that of `(v, u)`."""
        slots = np.empty(pairs.size, np.int32)

        def fill_block(rows: slice) -> None:
            slots[rows] = self.pairs.find_slots(*pairs.keys(rows)[:: -1 if is_reversed else 1])

        run_in_blocks(pairs.size, fill_block, _LOOKUP_COST)
        return PairSlots(pairs, slots)

    def sort_pairs(self) -> None:
        """Sort the pairs that are new since the last call, so that `list_all_pairs` need not."""
        self._sorted_pairs = self._list_stored_pairs()

    def list_all_pairs(self, u_keys: Int64s, v_keys: Int64s) -> PairSlots:
        """Return the stored pairs together with the given ones."""
        stored = self._list_stored_pairs()
        [rows] = (self.pairs.find_slots(u_keys, v_keys) < 0).nonzero()
        if not len(rows):
            return stored
        unknown = Pairs.from_keys(u_keys[rows], v_keys[rows])
        return stored.merge_disjoint(PairSlots(unknown, np.full(unknown.size, -1, np.int32)))

    def get_node_keys(self) -> Int64s:
        return self.nodes.rows[:, FIRST_KEY][self.nodes.get_live_slots()]

    def remove_pairs(self, slots: Slots) -> None:
        """Remove the pairs in `slots`, and every node left without a pair. O(stored pairs)."""
        self.pairs.remove_slots(slots)
        self._sorted_pairs = _NO_SLOTS
        self.seasons.remove_pairs(slots)
        is_referenced, node_slots = np.zeros(self.nodes.capacity, bool), self.nodes.get_live_slots()
        _mark_referenced_nodes(self.pairs.rows, self.pairs.get_live_slots(), is_referenced)
        self.nodes.remove_slots(node_slots[~is_referenced[node_slots]])

    def export_state(self) -> State:
        pair_rows = self.pairs.copy_live_rows()
        node_slots = pair_rows[:, NODE_SLOTS : NODE_SLOTS + 2]
        node_slots[:] = self.nodes.slot_indices[node_slots]  # the slots after `import_state`
        return {
            "pairs": pair_rows,
            "nodes": self.nodes.copy_live_rows(),
            "stream": self.stream.copy(),
            "seasons": self.seasons.export_state(self.pairs),
            "shifts_us": self.buckets[-2:] if self._has_shifts else None,
        }

    def import_state(self, state: State) -> None:
        self.pairs, self.nodes = map(HashTable.from_rows, (state["pairs"], state["nodes"]))
        self.stream, self._sorted_pairs = state["stream"], _NO_SLOTS
        self.seasons.import_state(state.get("seasons"), self.pairs)
        if state["shifts_us"]:
            self._set_shifts(*state["shifts_us"])

    def _list_stored_pairs(self) -> PairSlots:
        new_slots = self.pairs.get_live_slots()[len(self._sorted_pairs.slots) :]
        if not len(new_slots):
            return self._sorted_pairs
        new_pairs = Pairs.from_keys(*self.get_pair_keys(new_slots))
        return self._sorted_pairs.merge_disjoint(self.find_pair_slots(new_pairs))

    def _set_shifts(self, window_shift_us: int, shift_us: int) -> None:
        self.buckets = TimeBuckets(*self.buckets[:-2], window_shift_us, shift_us)
        self._has_shifts = True


@compile_kernel
def _gather_pair_keys(rows: Int64s, slots: Slots, node_keys: Int64s) -> None:
    for i in range(len(slots)):
        prefetch_item(rows, slots[min(i + FAR_DISTANCE, len(slots) - 1)], FIRST_KEY)
        node_keys[0, i], node_keys[1, i] = rows[slots[i], FIRST_KEY], rows[slots[i], SECOND_KEY]


@compile_kernel
def _mark_referenced_nodes(rows: Int64s, slots: Slots, is_referenced: Mask) -> None:
    for i in range(len(slots)):
        prefetch_item(rows, slots[min(i + FAR_DISTANCE, len(slots) - 1)], NODE_SLOTS)
        for side in range(2):
            is_referenced[rows[slots[i], NODE_SLOTS + side]] = True


@compile_inline
def _count_phase(
    floats: Float32s, buckets: TimeBuckets, elapsed_windows: int, phase: int, count: np.float32
) -> None:
    if elapsed_windows > 0:
        phase_counts = load_vector(floats, PHASE_COUNTS, MAX_PHASE_COUNT)
        decay = records.compute_phase_decay(buckets, elapsed_windows)
        store_vector(floats, PHASE_COUNTS, phase_counts * decay)
    floats[PHASE_COUNTS + phase] += count


@compile_inline
def _decay_partners(floats: Float32s, decay: Float32s) -> None:
    for i in range(records.ACTIVE_COUNT):
        floats[records.PARTNERS_2 + i] *= decay[records.ACTIVE_2 + i]
    for column in (records.NEW_PARTNERS, records.REPEAT_PARTNERS):
        floats[column] *= decay[records.ACTIVE_64]


@compile_inline
def _count_partner(floats: Float32s, pair_elapsed_windows: int) -> None:
    for i in range(records.ACTIVE_COUNT):
        floats[records.PARTNERS_2 + i] += 1
    floats[records.NEW_PARTNERS] += pair_elapsed_windows < 0
    floats[records.REPEAT_PARTNERS] += pair_elapsed_windows == 1


@compile_kernel
def _update_rows(
    pairs: Rows,
    nodes: Rows,
    stream: Rows,
    buckets: TimeBuckets,
    decay_table: Float32s,
    slots: Slots,
    times_us: Int64s,
    counts: Int64s,
    weights: Float32s,
    listed_slots: Slots,
) -> int:
    """Add each link to four rows: its pair's, its two nodes' and the stream's.

    Returns the number of slots written to `listed_slots`. `weights` is scratch space.
    """
    window_index = bucket_index = phase_index = phase = listed_count = 0
    for i in range(len(slots)):
        if i + NEAR_DISTANCE < len(slots):
            for column in range(0, pairs.ints.shape[1], 8):
                prefetch_item(pairs.ints, slots[i + NEAR_DISTANCE], column)
            for side in range(2):
                for column in range(0, nodes.ints.shape[1], 8):
                    prefetch_item(
                        nodes.ints,
                        pairs.ints[slots[i + NEAR_DISTANCE // 2], NODE_SLOTS + side],
                        column,
                    )
        time_us, count = times_us[i], np.float32(get_count(counts, i))
        if i == 0 or time_us != times_us[i - 1]:
            # Divisions are slow, so an index is computed only when the time leaves its interval.
            offset_us = time_us + buckets.window_shift_us - window_index * buckets.window_us
            if not 0 <= offset_us < buckets.window_us:
                window_index, offset_us = divmod(
                    time_us + buckets.window_shift_us, buckets.window_us
                )
            local_us = time_us + buckets.shift_us
            if not 0 <= local_us - bucket_index * buckets.bucket_us < buckets.bucket_us:
                bucket_index = local_us // buckets.bucket_us
            if not 0 <= local_us - phase_index * buckets.phase_us < buckets.phase_us:
                phase_index = local_us // buckets.phase_us
                phase = phase_index % buckets.phase_count
            records.fill_link_weights(offset_us / buckets.window_us, weights)
        addends = count * load_vector(weights, 0, RATE_COUNT)

        ints, floats = pairs.ints[slots[i]], pairs.floats[slots[i]]
        if not floats[records.IS_LISTED]:
            floats[records.IS_LISTED], listed_slots[listed_count] = 1, slots[i]
            listed_count += 1
        elapsed_windows = advance_window(
            ints, floats, decay_table, time_us, window_index, bucket_index
        )
        _count_phase(floats, buckets, elapsed_windows, phase, count)
        if time_us > ints[records.LATEST_US]:
            floats[records.LATEST_GAP] = (time_us - ints[records.LATEST_US]) / buckets.window_us
        count_link(ints, floats, decay_table, addends, count, time_us, window_index, bucket_index)

        for side in range(3):
            rows, slot = (nodes, ints[NODE_SLOTS + side]) if side < 2 else (stream, STREAM_NODE_ROW)
            node_ints, node_floats = rows.ints[slot], rows.floats[slot]
            node_elapsed_windows = advance_window(
                node_ints, node_floats, decay_table, time_us, window_index, bucket_index
            )
            if node_elapsed_windows > 0:
                _decay_partners(
                    node_floats, decay_table[records.clamp_decay_index(node_elapsed_windows)]
                )
            if elapsed_windows:
                _count_partner(node_floats, elapsed_windows)
            count_link(
                node_ints,
                node_floats,
                decay_table,
                addends,
                count,
                time_us,
                window_index,
                bucket_index,
            )
            if side == 2:
                _count_phase(
                    stream.floats[STREAM_PHASE_ROW], buckets, node_elapsed_windows, phase, count
                )
    return listed_count
