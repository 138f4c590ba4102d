"""An open-addressing hash table in flat arrays, from two integer keys to a row of integers.

Checkpoints store the rows, so their layout must not change.
"""

from typing import NamedTuple

import numpy as np

from streampred.native.arrays import Int32s, Int64s, Slots, pad_rows
from streampred.native.intrinsics import FAR_DISTANCE, NEAR_DISTANCE, prefetch_item, to_signed
from streampred.native.jit import compile_inline, compile_kernel

FIRST_KEY, SECOND_KEY, FIRST_VALUE = 0, 1, 2  # columns of a row
KEY_BLOCK_SIZE = 512  # keys processed together: few enough for their rows to stay in the CPU cache

_PREFETCH_MIN_BUCKETS = 1 << 15  # a smaller table fits in the CPU cache
_LOW_BITS = 0x7FFFFFFF  # masking also proves to the compiler that an index is not negative


class HashTable(NamedTuple):
    """A row keeps its slot until it is removed, and freed slots are reused.

    Finding, inserting and removing a key cost amortised O(1).
    """

    buckets: Int64s  # linear probing: hash << 32 | slot, or 0 if empty
    rows: Int64s  # by slot: the two keys, then the values
    slots: Slots  # the live slots, then the free slots
    slot_indices: Slots  # by slot: its index in `slots`
    live_count: Int64s  # one element, the number of live slots, so that kernels can update it

    @staticmethod
    def create_empty(value_count: int, capacity: int) -> HashTable:
        """Return a table with `value_count` value columns. `capacity` must be a power of two."""
        return HashTable(
            np.zeros(4 * capacity, np.int64),
            np.zeros((capacity, FIRST_VALUE + value_count), np.int64),
            np.arange(capacity, dtype=np.uint32),
            np.arange(capacity, dtype=np.uint32),
            np.zeros(1, np.int64),
        )

    @staticmethod
    def from_rows(rows: Int64s) -> HashTable:
        """Return a table with `rows[i]` in slot `i`. The keys must be distinct."""
        table = HashTable.create_empty(
            rows.shape[1] - FIRST_VALUE, 1 << max(len(rows), 63).bit_length()
        )
        table, _ = table.insert_keys(rows[:, FIRST_KEY].copy(), rows[:, SECOND_KEY].copy())
        table.rows[: len(rows)] = rows
        return table

    @property
    def row_count(self) -> int:
        return self.live_count.item()

    @property
    def capacity(self) -> int:
        return len(self.slots)

    def get_live_slots(self) -> Slots:
        return self.slots[: self.live_count.item()]

    def copy_live_rows(self) -> Int64s:
        """Return a copy of the live rows, in the order of `slots`."""
        return self.rows.take(self.get_live_slots(), axis=0)

    def copy_live_keys(self) -> Int64s:
        return self.rows[self.get_live_slots(), :FIRST_VALUE]

    def scan_for_keys(self, keys: Int64s, column_count: int = 2) -> Slots:
        """Return the live slots with any of `keys` in the first `column_count` columns. O(n)."""
        slots = self.get_live_slots()
        return np.compress(np.isin(self.rows[slots, :column_count], keys).any(axis=1), slots)

    def sort_first_keys(self) -> tuple[Int64s, Slots]:
        """Return the live rows' first keys, sorted, and their slots. The keys must be distinct."""
        size = self.row_count
        packed, keys = np.empty(size, np.int64), np.empty(size, np.int64)
        slots = np.empty(size, np.uint32)
        # A sort is three times as fast as an argsort, so each slot is packed below its key.
        slot_bits = (self.capacity - 1).bit_length()
        _pack_keys(self, slot_bits, keys, packed)
        packed.sort()
        if not _unpack_keys(self.rows, slot_bits, packed, keys, slots):
            order = keys.argsort(kind="stable")
            return keys[order], slots[order]
        return keys, slots

    def grow_capacity(self) -> HashTable:
        """Return this table or, if it is nearly full, a copy with twice the capacity."""
        is_full = self.capacity - self.row_count <= self.capacity // 16 + 1
        return self.double_capacity() if is_full else self

    def double_capacity(self) -> HashTable:
        """Return a larger copy, in which every row keeps its slot."""
        capacity = 2 * self.capacity
        new_slots = np.arange(self.capacity, capacity, dtype=np.uint32)
        buckets = np.zeros(4 * capacity, np.int64)
        _rehash_buckets(self.buckets, buckets)
        return HashTable(
            buckets,
            pad_rows(self.rows, capacity),
            np.concatenate([self.slots, new_slots]),
            np.concatenate([self.slot_indices, new_slots]),
            self.live_count.copy(),
        )

    def find_slots(self, first_keys: Int64s, second_keys: Int64s) -> Int32s:
        """Return the slot of each key, or -1 if it is absent."""
        slots = np.empty(len(first_keys), np.int32)
        _find_slots(self, first_keys, second_keys, slots)
        return slots

    def insert_keys(self, first_keys: Int64s, second_keys: Int64s) -> tuple[HashTable, Slots]:
        """Insert missing keys and return `(table, slots)`; `table` is new after a resize."""
        table, start, slots = self, 0, np.empty(len(first_keys), np.uint32)
        hashes, stop = np.empty(KEY_BLOCK_SIZE, np.int64), len(slots)
        while (
            start := _insert_blocks(table, first_keys, second_keys, start, hashes, slots)
        ) < stop:
            table = table.grow_capacity()
        return table, slots

    def remove_slots(self, slots: Slots) -> None:
        """Remove the rows in `slots` and zero their values."""
        self.rows[slots, FIRST_VALUE:] = 0
        _remove_blocks(self, slots)


@compile_inline
def count_free_slots(table: HashTable) -> int:
    """Return the number of free slots, or 0 if `table` is so full that it should be resized."""
    free_count: int = len(table.slots) - table.live_count[0]
    return free_count if free_count > len(table.slots) // 16 else 0


@compile_inline
def find_slot(table: HashTable, first_key: int, second_key: int) -> int:
    """Return the slot of the key, or -1 if it is absent."""
    entry = table.buckets[
        _find_bucket(table, first_key, second_key, _hash_key(first_key, second_key))
    ]
    return entry & _LOW_BITS if entry else -1


@compile_inline
def insert_key_block(
    table: HashTable, first_keys: Int64s, second_keys: Int64s, hashes: Int64s, slots: Slots
) -> None:
    """Insert missing keys and write each key's slot to `slots`. `hashes` is scratch space.

    `table` needs a free slot for every key. New slots follow the live ones in `table.slots`, and
    their values are not initialised.
    """
    buckets, rows, mask = table.buckets, table.rows, (len(table.buckets) - 1) & _LOW_BITS
    for i in range(len(first_keys)):
        hashes[i] = _hash_key(first_keys[i], second_keys[i])
        prefetch_item(buckets, hashes[i] & mask, 0)
    for i in range(len(first_keys)):
        prefetch_item(rows, buckets[hashes[i] & mask] & _LOW_BITS, 0)
    live_count = table.live_count[0] & _LOW_BITS
    for i in range(len(first_keys)):
        bucket = _find_bucket(table, first_keys[i], second_keys[i], hashes[i])
        if not buckets[bucket]:
            prefetch_item(
                rows, table.slots[min(live_count + NEAR_DISTANCE, len(table.slots) - 1)], 0
            )
            slot = table.slots[live_count]
            live_count += 1
            buckets[bucket] = hashes[i] << 32 | to_signed(slot)
            rows[slot, FIRST_KEY], rows[slot, SECOND_KEY] = first_keys[i], second_keys[i]
        slots[i] = buckets[bucket] & _LOW_BITS
    table.live_count[0] = live_count


@compile_inline
def remove_slot_block(table: HashTable, slots: Slots) -> None:
    """Remove the rows in `slots`, leaving their values in memory."""
    buckets, rows, mask = table.buckets, table.rows, (len(table.buckets) - 1) & _LOW_BITS
    for slot in slots:
        prefetch_item(buckets, _hash_key(rows[slot, FIRST_KEY], rows[slot, SECOND_KEY]) & mask, 0)
        prefetch_item(table.slot_indices, slot, 0)
    for slot in slots:
        prefetch_item(table.slots, table.slot_indices[slot], 0)
        gap = _hash_key(rows[slot, FIRST_KEY], rows[slot, SECOND_KEY]) & mask
        while buckets[gap] & _LOW_BITS != slot:
            gap = (gap + 1) & mask
        # Backward-shift deletion, which needs no tombstones.
        bucket = (gap + 1) & mask
        while buckets[bucket]:
            if (bucket - (buckets[bucket] >> 32)) & mask >= (bucket - gap) & mask:
                buckets[gap] = buckets[bucket]
                gap = bucket
            bucket = (bucket + 1) & mask
        buckets[gap] = 0
    for slot in slots:
        table.live_count[0] -= 1
        last_index, index = table.live_count[0] & _LOW_BITS, table.slot_indices[slot]
        prefetch_item(table.slot_indices, table.slots[max(last_index - NEAR_DISTANCE, 0)], 0)
        last_slot = table.slots[last_index]
        table.slots[index], table.slot_indices[last_slot] = last_slot, index
        table.slots[last_index], table.slot_indices[slot] = slot, last_index


@compile_inline
def clear_table(table: HashTable, column_count: int) -> None:
    """Remove all rows, and zero their first `column_count` columns. O(capacity)."""
    for slot in table.slots[: table.live_count[0]]:
        table.rows[slot, :column_count] = 0
    table.buckets[:] = table.live_count[0] = 0


@compile_inline
def shift_keys(keys: Int64s, bit_count: int, shifted: Int64s) -> None:
    """Write `key << bit_count` to `shifted`, dropping low key bits if any key would overflow."""
    magnitude = dropped_bits = 0
    for i in range(len(keys)):
        magnitude |= keys[i] ^ (keys[i] >> 63)
    while magnitude >> dropped_bits >> (63 - bit_count):
        dropped_bits += 1
    for i in range(len(keys)):
        shifted[i] = keys[i] >> dropped_bits << bit_count


@compile_inline
def _hash_key(first_key: int, second_key: int) -> int:
    """Return a sign-extended 32-bit hash whose top bit is set, so that no bucket entry is 0."""
    folded = first_key * 0x2545F4914F6CDD1D + second_key
    folded ^= folded >> 32
    return ((folded * 0x5851F42D4C957F2D) >> 33) | ~_LOW_BITS


@compile_inline
def _find_bucket(table: HashTable, first_key: int, second_key: int, key_hash: int) -> int:
    """Return the bucket that contains the key, or the empty bucket where it would be inserted."""
    mask = (len(table.buckets) - 1) & _LOW_BITS
    bucket = key_hash & mask
    while table.buckets[bucket]:
        entry = table.buckets[bucket]
        if entry >> 32 == key_hash:
            row = table.rows[entry & _LOW_BITS]
            if row[FIRST_KEY] == first_key and row[SECOND_KEY] == second_key:
                break
        bucket = (bucket + 1) & mask
    return bucket & mask


@compile_kernel
def _insert_blocks(
    table: HashTable,
    first_keys: Int64s,
    second_keys: Int64s,
    start: int,
    hashes: Int64s,
    slots: Slots,
) -> int:
    """Insert keys from index `start` until `table` is full, and return the next index."""
    while start < len(first_keys) and count_free_slots(table):
        stop = start + min(len(first_keys) - start, KEY_BLOCK_SIZE, count_free_slots(table))
        insert_key_block(table, first_keys[start:stop], second_keys[start:], hashes, slots[start:])
        start = stop
    return start


@compile_kernel
def _remove_blocks(table: HashTable, slots: Slots) -> None:
    for start in range(0, len(slots), KEY_BLOCK_SIZE):
        remove_slot_block(table, slots[start : start + KEY_BLOCK_SIZE])


@compile_kernel
def _find_slots(table: HashTable, first_keys: Int64s, second_keys: Int64s, slots: Int32s) -> None:
    buckets, mask, last = table.buckets, (len(table.buckets) - 1) & _LOW_BITS, len(first_keys) - 1
    is_large = len(buckets) > _PREFETCH_MIN_BUCKETS
    for i in range(len(first_keys)):
        if is_large:
            far, near = min(i + FAR_DISTANCE, last), min(i + NEAR_DISTANCE, last)
            prefetch_item(buckets, _hash_key(first_keys[far], second_keys[far]) & mask, 0)
            near_entry = buckets[_hash_key(first_keys[near], second_keys[near]) & mask]
            prefetch_item(table.rows, near_entry & _LOW_BITS, 0)
        slots[i] = find_slot(table, first_keys[i], second_keys[i])


@compile_kernel
def _rehash_buckets(old_buckets: Int64s, new_buckets: Int64s) -> None:
    mask = (len(new_buckets) - 1) & _LOW_BITS
    for entry in old_buckets:
        if entry:
            bucket = (entry >> 32) & mask
            while new_buckets[bucket]:
                bucket = (bucket + 1) & mask
            new_buckets[bucket] = entry


@compile_kernel
def _pack_keys(table: HashTable, slot_bits: int, keys: Int64s, packed: Int64s) -> None:
    for i in range(len(keys)):
        prefetch_item(table.rows, table.slots[min(i + FAR_DISTANCE, len(keys) - 1)], FIRST_KEY)
        keys[i] = table.rows[table.slots[i], FIRST_KEY]
    shift_keys(keys, slot_bits, packed)
    for i in range(len(keys)):
        packed[i] |= to_signed(table.slots[i])


@compile_kernel
def _unpack_keys(rows: Int64s, slot_bits: int, packed: Int64s, keys: Int64s, slots: Slots) -> bool:
    """Fill `keys` and `slots`. Return False if dropped bits have left `keys` unsorted."""
    mask, is_sorted = (1 << slot_bits) - 1, True
    for i in range(len(packed)):
        prefetch_item(rows, packed[min(i + FAR_DISTANCE, len(packed) - 1)] & mask, FIRST_KEY)
        slots[i] = packed[i] & mask
        keys[i] = rows[slots[i], FIRST_KEY]
        is_sorted &= i == 0 or keys[i - 1] < keys[i]
    return is_sorted
