"""The anomaly scores of one stream's links, by node key."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from streampred.alerts.link_scores_kernel import (
    COUNTER_COLUMNS,
    RECENT_WINDOWS,
    SOURCE,
    STREAM,
    TARGET,
    Scratch,
    Tables,
    add_links,
    preview_link,
)
from streampred.data import Links, State
from streampred.event_time import Schedule
from streampred.native import FIRST_KEY, SECOND_KEY, Float64s, HashTable, Int64s, to_int64s
from streampred.native.binding import bind_kernel
from streampred.times import WEEK_US

_MIN_CAPACITY = 64


class LinkScorer:
    """Scores each link from that link and the earlier ones, in amortised O(1).

    When it holds `max_pairs` pairs, it evicts the half whose latest links are the oldest.
    """

    def __init__(self, schedule: Schedule, directed: bool, max_pairs: int) -> None:
        self._schedule, self._max_pairs, stream = schedule, max_pairs, np.zeros(1, STREAM)
        stream["directed"], stream["max_pairs"] = directed, max_pairs
        stream["max_incident_windows"] = max(WEEK_US // schedule.window_us, RECENT_WINDOWS)
        self._tables = Tables.from_tables(
            stream,
            HashTable.create_empty(COUNTER_COLUMNS, _MIN_CAPACITY),
            HashTable.create_empty(2 * COUNTER_COLUMNS, _MIN_CAPACITY),
        )
        self._scratch = Scratch.create_empty()
        self._target_role = TARGET if directed else SOURCE
        self._row, self._row_score = np.empty(4, np.int64), np.empty(1)  # for single links
        self._row_columns = tuple(self._row[:, np.newaxis])
        self._boundary_index = self._start_us = self._end_us = 0  # of the latest single link

    @property
    def pair_count(self) -> int:
        return self._tables.pair_table.row_count

    def add_links(self, links: Links) -> Float64s:
        """Add `links` in their order, and return their scores."""
        scores, start = np.empty(len(links)), 0
        columns = self._find_boundary_indices(links.t_us), links.u, links.v, links.kernel_counts
        while start < len(scores):
            start = add_links(self._tables, self._scratch, *columns, start, scores)
            self._reserve_slots()
        return scores

    def add_link(self, time_us: int, u: int, v: int, count: int) -> float:
        """Like `add_links`, for one row with a positive `count`."""
        row, tables = self._row, self._tables
        row[0], row[1], row[2], row[3] = self._find_boundary_index(time_us), u, v, count
        pair_count = self.pair_count
        self._add_row(tables, self._scratch, *self._row_columns, 0, self._row_score)
        if self.pair_count > pair_count:  # only a new pair can have new nodes
            self._reserve_slots()
        return self._row_score.item()

    def preview_link(self, time_us: int, u: int, v: int, count: int) -> float:
        """Return what `add_link` would, without adding the link."""
        index = self._find_boundary_index(time_us)
        return self._preview_row(self._tables, self._scratch, index, u, v, count)

    def erase_nodes(self, keys: Int64s) -> bool:
        """Remove the nodes `keys` and their pairs, and return whether any was stored."""
        pair_table, node_table = self._tables.pair_table, self._tables.node_table
        pair_table.remove_slots(pair_table.scan_for_keys(keys))
        node_table.remove_slots(node_slots := node_table.scan_for_keys(keys, column_count=1))
        return len(node_slots) > 0

    def export_state(self) -> State:
        return {
            "stream": self._tables.stream.view(np.int64).copy(),
            "pairs": self._tables.pair_table.copy_live_rows(),
            "nodes": self._tables.node_table.copy_live_rows(),
        }

    def import_state(self, state: State) -> None:
        self._tables = Tables.from_tables(
            np.array(state["stream"]).view(STREAM),
            HashTable.from_rows(state["pairs"]),
            HashTable.from_rows(state["nodes"]),
        )
        self._reserve_slots()

    @cached_property
    def _add_row(self) -> Callable[..., int]:
        arguments = *self._row_columns, 0, self._row_score
        return bind_kernel(add_links, self._tables, self._scratch, *arguments)

    @cached_property
    def _preview_row(self) -> Callable[..., float]:
        return bind_kernel(preview_link, self._tables, self._scratch, 0, 0, 0, 0)

    def _reserve_slots(self) -> None:
        """Evict pairs or grow the tables, so that the next link fits."""
        if self.pair_count >= self._max_pairs:
            self._evict_pairs()
        stream, pair_table, node_table = self._tables[:3]
        pairs, nodes = pair_table.grow_capacity(), node_table.grow_capacity()
        if pairs is not pair_table or nodes is not node_table:
            self._tables = Tables.from_tables(stream, pairs, nodes)

    def _evict_pairs(self) -> None:
        """Keep the more recent half of the pairs, and the nodes that are in any of those."""
        pair_table, node_table = self._tables.pair_table, self._tables.node_table
        slots = pair_table.get_live_slots()
        order = np.argsort(self._tables.pair_links["window"][slots], kind="stable")
        pair_table.remove_slots(slots[np.sort(order[: len(slots) // 2])])
        slots, has_pair = pair_table.get_live_slots(), np.zeros(node_table.capacity, bool)
        for column, role in ((FIRST_KEY, SOURCE), (SECOND_KEY, self._target_role)):
            keys = pair_table.rows[slots, column]
            has_pair[node_table.find_slots(keys, np.full_like(keys, role))] = True
        slots = node_table.get_live_slots()
        node_table.remove_slots(slots[~has_pair[slots]])

    def _find_boundary_index(self, time_us: int) -> int:
        """Return the index of the last boundary at or before `time_us`."""
        if not self._start_us <= time_us < self._end_us:
            self._boundary_index = index = self._schedule.find_index_after(time_us) - 1
            self._start_us = self._schedule.get_boundary_us(index)
            self._end_us = self._schedule.get_boundary_us(index + 1)
        return self._boundary_index

    def _find_boundary_indices(self, t_us: Int64s) -> Int64s:
        schedule = self._schedule
        indices = t_us - schedule.origin_us
        indices //= schedule.step_us
        if not schedule.follows_calendar:
            return indices
        # A change of the zone's offset moves a boundary by at most one step.
        nearby = np.unique(np.unique(indices)[:, np.newaxis] + [-1, 0, 1])
        boundaries_us = np.array([schedule.get_boundary_us(index) for index in nearby.tolist()])
        return to_int64s(nearby[boundaries_us.searchsorted(t_us, "right") - 1])
