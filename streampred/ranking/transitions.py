"""How often each target has followed each context, such as the source's previous target.

The counts are in a set-associative cache, which holds only hashes. Those are computed from node
serials, so an entry cannot be traced to a node once the node's row is gone.
"""

from typing import Any, NamedTuple

import numpy as np

from streampred.native import (
    Float32s,
    Int64s,
    Records,
    Slots,
    compile_inline,
    compile_kernel,
    count_leading_zeros,
    mix_bits,
    prefetch_item,
    to_signed,
)
from streampred.ranking.rows import SOURCE, get_age_index

CONTEXTS = ("previous", "previous_2", "pause", "own_previous")
CONTEXT_COUNT, WAY_COUNT = len(CONTEXTS), 4
FAST, SLOW = 1, 3  # indices into `LINK_CONSTANTS`

# A context's entry has its link count as `stamp`. A target's entry has its shares of the context's
# links, as of the time when that count was `stamp`.
ENTRY = np.dtype([("tag", "u4"), ("stamp", "u4"), ("fast", "f4"), ("slow", "f4")])


class UndoLog(NamedTuple):
    """The previous contents of the transition cache's sets, in the order of their changes."""

    set_indices: Int64s  # empty if changes are not logged
    sets: Records
    size: Int64s  # one element


def create_cache(set_count: int) -> Records:
    return np.zeros((set_count, WAY_COUNT), ENTRY)


def create_undo_log(link_count: int) -> UndoLog:
    set_count = 2 * CONTEXT_COUNT * link_count
    return UndoLog(np.empty(set_count, np.int64), create_cache(set_count), np.zeros(1, np.int64))


NO_UNDO_LOG = create_undo_log(0)


def grow_cache(cache: Records) -> Records:
    """Return the entries of `cache` in twice as many sets."""
    grown = np.tile(cache.view(np.int64), (2, 1)).view(ENTRY)
    grown[(grown["tag"] ^ np.arange(len(grown))[:, None]) & len(cache) != 0] = 0
    return grown


@compile_inline
def hash_contexts(source: Any, time_us: int) -> tuple[int, ...]:
    """Return a hash for each of `CONTEXTS`, for a link of the node row `source` at `time_us`."""
    # All links of one event have the context from before it.
    pause_us = time_us - source.latest_us[SOURCE]
    start, pause_us = (0, pause_us) if pause_us else (1, to_signed(source.gap_us[SOURCE]))
    previous = mix_bits(source.history[start] + 1)
    pause_class = count_leading_zeros(max(pause_us, 0) | 1 << 20) >> 1  # a power of 4 of seconds
    return (
        previous,
        mix_bits(previous + source.history[start + 1]),
        mix_bits(previous - pause_class),
        mix_bits(~previous + source.serial),
    )


@compile_inline
def compute_tag(context_hash: int, target_serial: int) -> int:
    """Return a non-zero tag, whose low bits select a set. The serial 0 gives the context's own."""
    product = (context_hash ^ target_serial * 0x2545F4914F6CDD1D) * 0x5851F42D4C957F2D
    return int(product >> 32 & 0xFFFFFFFF | 1 << 31)


@compile_inline
def find_way(entries: Records, tag: int) -> int:
    """Return the index of `tag` in one set's `entries`, or -1."""
    way = -1
    for i in range(WAY_COUNT):
        way = i if entries[i].tag == tag else way
    return way


@compile_inline
def _insert_entry(cache: Records, tag: int, log: UndoLog) -> Any:
    """Return the entry of `tag`, which replaces the least used of its set if it is absent."""
    index = tag & (len(cache) - 1)
    entries = cache[index]
    if len(log.set_indices):
        for way in range(WAY_COUNT):
            log.sets[log.size[0], way] = entries[way]
        log.set_indices[log.size[0]] = index
        log.size[0] += 1
    way = find_way(entries, tag)
    if way < 0:
        way = 0
        for i in range(1, WAY_COUNT):
            way = i if entries[i].slow < entries[way].slow else way
        aging = np.float32(0.9 if entries[way].tag else 1)  # so that stale entries leave too
        for i in range(WAY_COUNT):
            entries[i].slow *= aging
        entry = entries[way]
        entry.tag, entry.stamp, entry.fast, entry.slow = tag, 0, 0, 0
    return entries[way]


@compile_inline
def decay_entry(entry: Any, context_count: int, link_decays: Float32s) -> tuple[Any, Any]:
    decays = link_decays[get_age_index(context_count - to_signed(entry.stamp))]
    return entry.fast * decays[FAST], entry.slow * decays[SLOW]


@compile_kernel
def count_transitions(cache: Records, tags: Slots, link_decays: Float32s, log: UndoLog) -> None:
    """Each row of `tags` has a context's tag and a target's tag for each of `CONTEXTS`."""
    for i in range(len(tags)):
        for tag in tags[min(i + 3, len(tags) - 1)]:
            prefetch_item(cache, tag & (len(cache) - 1), 0)
        for j in range(CONTEXT_COUNT):
            entry = _insert_entry(cache, to_signed(tags[i, 2 * j]), log)
            entry.stamp += 1
            entry.slow += np.float32(1)
            context_count = to_signed(entry.stamp)
            entry = _insert_entry(cache, to_signed(tags[i, 2 * j + 1]), log)
            fast, slow = decay_entry(entry, context_count, link_decays)
            entry.stamp, entry.fast, entry.slow = context_count, fast + 1, slow + 1


@compile_inline
def prefetch_entries(cache: Records, source: Any, target: Any, time_us: int) -> None:
    for context in hash_contexts(source, time_us):
        for serial in (0, target.serial):
            prefetch_item(cache, compute_tag(context, serial) & (len(cache) - 1), 0)
