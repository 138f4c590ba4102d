"""Updates of the ranker's tables that can be undone, link by link."""

from typing import NamedTuple

import numpy as np

from streampred.native import Records, Slots, compile_inline, compile_kernel, pad_rows
from streampred.ranking import transitions
from streampred.ranking.rows import NODE, PAIR, SOURCE, STREAM, TARGET, Tables
from streampred.ranking.updates import IndexedLinks, update_rows

_SETS_PER_LINK = 2 * transitions.CONTEXT_COUNT
_PAIR_COLUMN = 2


class UndoStack(NamedTuple):
    """What each temporary link overwrote. Its *depth* is the number of those links."""

    slots: Slots  # of each link's source, target and pair
    nodes: Records
    pairs: Records
    streams: Records
    log: transitions.UndoLog

    @staticmethod
    def create_empty() -> UndoStack:
        rows = np.empty((0, 2), NODE), np.empty(0, PAIR), np.empty(0, STREAM)
        return UndoStack(np.empty((0, 3), np.uint32), *rows, transitions.create_undo_log(0))

    @property
    def depth(self) -> int:
        return int(self.log.size[0]) // _SETS_PER_LINK

    def grow_capacity(self, depth: int) -> UndoStack:
        """Return this stack or, if it cannot reach `depth`, a larger copy."""
        if depth <= len(self.slots):
            return self
        capacity = max(depth, 2 * len(self.slots))
        set_indices, sets = (pad_rows(rows, _SETS_PER_LINK * capacity) for rows in self.log[:2])
        slots, nodes, pairs, streams = (pad_rows(rows, capacity) for rows in self[:4])
        log = transitions.UndoLog(set_indices, sets, self.log.size)
        return UndoStack(slots, nodes, pairs, streams, log)


@compile_inline
def get_depth(stack: UndoStack) -> int:
    return int(stack.log.size[0] // _SETS_PER_LINK)


@compile_kernel
def push_links(
    tables: Tables, stack: UndoStack, links: IndexedLinks, start: int, stop: int
) -> None:
    """Apply `links[start:stop]`, for which `stack` must have capacity."""
    for i in range(start, stop):
        depth = get_depth(stack)
        for role in (SOURCE, TARGET):
            stack.slots[depth, role] = links.node_slots[i, role]
            stack.nodes[depth, role] = tables.nodes[links.node_slots[i, role]]
        stack.slots[depth, _PAIR_COLUMN] = links.pair_slots[i]
        stack.pairs[depth] = tables.pairs[links.pair_slots[i]]
        stack.streams[depth] = tables.stream[0]
        update_rows(tables, links, i, i + 1)
        transitions.count_transitions(
            tables.transitions, links.tags[i : i + 1], tables.link_decays, stack.log
        )


@compile_kernel
def pop_links(tables: Tables, stack: UndoStack, depth: int) -> None:
    """Undo links until `stack` has `depth`. Their keys stay in the tables, with empty rows."""
    log = stack.log
    for i in range(get_depth(stack) - 1, depth - 1, -1):
        for role in (SOURCE, TARGET):
            tables.nodes[stack.slots[i, role]] = stack.nodes[i, role]
        tables.pairs[stack.slots[i, _PAIR_COLUMN]] = stack.pairs[i]
        tables.stream[0] = stack.streams[i]
        for _ in range(_SETS_PER_LINK):
            log.size[0] -= 1
            for way in range(transitions.WAY_COUNT):
                tables.transitions[log.set_indices[log.size[0]], way] = log.sets[log.size[0], way]
