"""The tables of the ranker: insertion, temporary updates, eviction and erasure."""

from functools import partial

import numpy as np

from streampred.data import Links, State
from streampred.native import (
    FIRST_KEY,
    FIRST_VALUE,
    HashTable,
    Int32s,
    Int64s,
    Records,
    Slots,
    compile_kernel,
    pad_rows,
    run_in_background,
)
from streampred.ranking import transitions
from streampred.ranking.rows import LINK_DECAYS, NODE, PAIR, STREAM, TIME_DECAYS, Tables
from streampred.ranking.undo import UndoStack, pop_links, push_links
from streampred.ranking.updates import IndexedLinks, update_rows

# Just below a power of two, less what the links between two sweeps can add.
MAX_NODES, MAX_PAIRS, MAX_IDLE_LINKS = 1_200_000, 3_500_000, 8_000_000
SWEEP_INTERVAL = 420_000  # in links

_MIN_SET_COUNT, _MAX_SET_COUNT, _SETS_PER_LINK = 1 << 8, 1 << 20, 2
_LINKS_PER_TASK = 4096
_NO_NODE, _NO_PAIR = np.zeros(1, NODE), np.zeros(1, PAIR)


class RankingStore:
    """Owns `tables`, which it replaces when one grows.

    After `apply_temporarily`, only reads may follow until `undo_changes`.
    """

    tables: Tables

    def __init__(self) -> None:
        self.undo_stack = UndoStack.create_empty()
        node_table, pair_table = (
            HashTable.create_empty(dtype.itemsize // 8 - FIRST_VALUE, 64) for dtype in (NODE, PAIR)
        )
        cache = transitions.create_cache(_MIN_SET_COUNT)
        self._set_tables(node_table, pair_table, np.zeros(1, STREAM), np.zeros(0, np.int32), cache)

    @property
    def link_count(self) -> int:
        return int(self.tables.stream["link_count"][0])

    def insert_links(self, links: Links) -> IndexedLinks:
        """Insert the keys of `links`, whose rows stay empty until the links are applied."""
        tables, node_keys = self.tables, np.column_stack([links.u, links.v]).ravel()
        node_table, node_slots = tables.node_table.insert_keys(node_keys, np.zeros_like(node_keys))
        pair_table, pair_slots = tables.pair_table.insert_keys(links.u, links.v)
        self._replace_hash_tables(node_table, pair_table)
        tags = np.empty((len(links), 2 * transitions.CONTEXT_COUNT), np.uint32)
        return IndexedLinks(
            links.t_us, links.kernel_counts, node_slots.reshape(-1, 2), pair_slots, tags
        )

    def apply_links(self, links: IndexedLinks) -> None:
        """A second thread counts the transitions of one block while the next updates the rows."""
        tables, task, link_count = self.tables, None, len(links.t_us)
        for start in range(0, link_count, _LINKS_PER_TASK):
            update_rows(tables, links, start, stop := min(start + _LINKS_PER_TASK, link_count))
            tags = links.tags[start:stop]
            arguments = tables.transitions, tags, tables.link_decays, transitions.NO_UNDO_LOG
            if task:
                task.result()
            task = run_in_background(
                partial(transitions.count_transitions, *arguments), stop < link_count
            )

    def find_nodes(self, node_keys: Int64s) -> Int32s:
        return self.tables.node_table.find_slots(node_keys, np.zeros_like(node_keys))

    def get_node_keys(self) -> Int64s:
        table = self.tables.node_table
        return table.rows[:, FIRST_KEY][table.get_live_slots()]

    def reserve_temporary_links(self, link_count: int) -> None:
        """Let `undo_stack` hold `link_count` links, and the tables the keys of one more link."""
        self.undo_stack, tables = self.undo_stack.grow_capacity(link_count), self.tables
        self._replace_hash_tables(
            tables.node_table.grow_capacity(), tables.pair_table.grow_capacity()
        )

    def apply_temporarily(self, links: Links) -> None:
        indexed = self.insert_links(links)
        self.undo_stack = self.undo_stack.grow_capacity(self.undo_stack.depth + len(links))
        push_links(self.tables, self.undo_stack, indexed, 0, len(links))

    def undo_changes(self) -> None:
        """Restore the state from before every temporary link, including the order of slots."""
        tables = self.tables
        if self.undo_stack.depth:
            pop_links(tables, self.undo_stack, 0)
        for table, name in ((tables.node_table, "node_count"), (tables.pair_table, "pair_count")):
            if len(new_slots := table.get_live_slots()[tables.stream[name][0] :]):
                table.remove_slots(new_slots[::-1].copy())

    def release_undo_stack(self) -> None:
        self.undo_stack = UndoStack.create_empty()

    def grow_cache(self) -> None:
        cache = self.tables.transitions
        while len(cache) < min(_SETS_PER_LINK * self.link_count, _MAX_SET_COUNT):
            cache = transitions.grow_cache(cache)
        self.tables = self.tables._replace(transitions=cache)

    def evict_rows(self) -> None:
        """Remove the rows that are idle, and the least recently used above the limits. O(rows)."""
        tables, min_index = self.tables, self.link_count - MAX_IDLE_LINKS
        if (
            min_index <= 0
            and tables.node_table.row_count <= MAX_NODES
            and tables.pair_table.row_count <= MAX_PAIRS
        ):
            return
        expired_slots = []
        # A pair is never more recent than its nodes, so it goes with them.
        for table, rows, limit in (
            (tables.node_table, tables.nodes, MAX_NODES),
            (tables.pair_table, tables.pairs, MAX_PAIRS),
        ):
            indices = rows["latest_index"][slots := table.get_live_slots()]
            if len(slots) > limit:
                min_index = max(min_index, np.partition(indices, -limit - 1)[-limit - 1])
            expired_slots.append(slots[indices <= min_index])
        self._remove_rows(*expired_slots)

    def erase_nodes(self, node_keys: Int64s) -> None:
        self.release_undo_stack()  # which has copies of the nodes' rows
        tables = self.tables
        if len(node_slots := tables.node_table.scan_for_keys(node_keys, column_count=1)):
            self._remove_rows(node_slots, tables.pair_table.scan_for_keys(node_keys))

    def export_state(self) -> State:
        tables = self.tables
        node_rows, stream = tables.node_table.copy_live_rows(), tables.stream.copy()
        indices = tables.node_table.slot_indices.astype(np.int32)  # the slots after `import_state`
        references = np.append(np.int32(0), indices + 1)
        for column in (node_rows.view(NODE)["partners"], stream["recent"], stream["popular"]):
            column[:] = references[column]
        return {
            "nodes": node_rows,
            "pairs": tables.pair_table.copy_live_rows(),
            "stream": stream.view(np.int64),
            "target_slots": indices[tables.target_slots[: stream["target_count"][0]]],
            "transitions": tables.transitions.view(np.int64).copy(),
        }

    def import_state(self, state: State) -> None:
        self._set_tables(
            HashTable.from_rows(state["nodes"]),
            HashTable.from_rows(state["pairs"]),
            state["stream"].view(STREAM),
            state["target_slots"],
            state["transitions"].view(transitions.ENTRY),
        )

    def __getstate__(self) -> State:
        return self.export_state()  # a copy of `tables` would not be views of its own rows

    def __setstate__(self, state: State) -> None:
        self.undo_stack = UndoStack.create_empty()
        self.import_state(state)

    def _replace_hash_tables(self, node_table: HashTable, pair_table: HashTable) -> None:
        tables = self.tables
        if node_table is not tables.node_table or pair_table is not tables.pair_table:
            self._set_tables(
                node_table, pair_table, tables.stream, tables.target_slots, tables.transitions
            )

    def _set_tables(
        self,
        node_table: HashTable,
        pair_table: HashTable,
        stream: Records,
        target_slots: Int32s,
        cache: Records,
    ) -> None:
        self.tables = Tables(
            node_table,
            pair_table,
            node_table.rows.view(NODE).reshape(-1),
            pair_table.rows.view(PAIR).reshape(-1),
            stream,
            pad_rows(target_slots, node_table.capacity),
            cache,
            _NO_NODE,
            _NO_PAIR,
            TIME_DECAYS,
            LINK_DECAYS,
        )

    def _remove_rows(self, node_slots: Slots, pair_slots: Slots) -> None:
        tables, stream = self.tables, self.tables.stream[0]
        tables.pair_table.remove_slots(pair_slots)
        tables.node_table.remove_slots(node_slots)
        stream["node_count"], stream["pair_count"] = (
            tables.node_table.row_count,
            tables.pair_table.row_count,
        )
        if not len(node_slots):
            return
        is_removed = np.zeros(tables.node_table.capacity + 1, bool)  # by slot + 1
        is_removed[node_slots + 1] = True
        target_slots = tables.target_slots[: stream["target_count"]]
        target_slots = target_slots[~is_removed[target_slots + 1]]
        stream["target_count"], tables.target_slots[: len(target_slots)] = (
            len(target_slots),
            target_slots,
        )
        for references in (stream["recent"], stream["popular"]):
            references[is_removed[references]] = 0
        _drop_partners(tables.nodes, is_removed)


@compile_kernel
def _drop_partners(nodes: Records, is_removed: np.ndarray) -> None:
    for node in nodes:
        partners, partner_count = node.partners, 0
        for i in range(len(partners)):
            partner, partners[i] = partners[i], 0
            if not is_removed[partner]:
                partners[partner_count] = partner
                partner_count += 1
