"""Selects the pairs that a forecast lists, and evicts inactive pairs from the history.

Both rank pairs by activity score, the recent share of windows in which a pair linked. The limits
scale with the mean number of active pairs per window, so time and memory follow recent activity.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streampred.data import Links, NodeGroups, Pairs, State, merge_distinct
from streampred.event_time import Period
from streampred.features import records
from streampred.features.groups import find_group_pairs
from streampred.features.history import STREAM_NODE_ROW, History, PairSlots
from streampred.features.records import SUMS, TIME_CONSTANTS, Rows
from streampred.metrics import MetricTable
from streampred.native import (
    FAR_DISTANCE,
    Float32s,
    Int64s,
    Mask,
    Slots,
    compile_kernel,
    prefetch_item,
)

# A sweep visits every stored pair. To amortise it, this many forecast rows per stored pair must
# pass between sweeps.
_ROWS_PER_SWEPT_PAIR = 8
_PINNED_SCORE = 1e9  # of a pair that linked in the last window, which is always listed
SMALL_NODE_COUNT = 600  # up to this, every stored pair is listed
_MAX_GROUP_PAIRS = 50_000


class CandidateLimits(NamedTuple):
    max_proposed: int  # pairs added to a forecast for their common neighbours
    max_listed: int  # stored pairs in a forecast
    max_stored: int  # pairs in the history

    @staticmethod
    def from_activity(active_pair_count: float) -> CandidateLimits:
        """Return limits that are large multiples of a small count, and small ones of a large."""
        return CandidateLimits(
            int(300 + active_pair_count / 8),
            int(min(300 + 7 * active_pair_count, 2500 + 1.3 * active_pair_count)),
            int(min(20_000 + 100 * active_pair_count, 300_000 + 2.5 * active_pair_count)),
        )


@dataclass(eq=False)
class InactivePairs:
    """Pairs that left the candidate set in one window, with their activity scores at that time."""

    u: Int64s
    v: Int64s
    activity_scores: Float32s
    window_index: int

    def drop_nodes(self, node_keys: Int64s) -> InactivePairs:
        mask = ~(np.isin(self.u, node_keys) | np.isin(self.v, node_keys))
        return InactivePairs(
            self.u[mask], self.v[mask], self.activity_scores[mask], self.window_index
        )


class CandidateSet:
    """The listed pairs of `history`. A link lists its pair; `enforce_limits` unlists pairs."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._slot_chunks: list[Slots] = [np.empty(0, np.uint32)]
        self._rows_since_sweep = 0
        self._limits = CandidateLimits.from_activity(0)
        self.inactive_pairs: tuple[InactivePairs, ...] = ()  # oldest first; forecasts share them

    def add_links(self, links: Links) -> None:
        if len(listed_slots := self._history.add_links(links)):
            self._slot_chunks.append(listed_slots)

    def enforce_limits(self, time_us: int) -> None:
        """Update the limits, then unlist or evict the pairs with the lowest scores at `time_us`."""
        history, listed_slots = self._history, self._get_listed_slots()
        self._slot_chunks = [listed_slots]
        stream = history.stream[STREAM_NODE_ROW].view(np.float32)
        mean_pair_count = stream[records.PARTNERS_64] / max(stream[SUMS + records.ACTIVE_64], 1)
        limits = self._limits = CandidateLimits.from_activity(float(mean_pair_count))
        self._rows_since_sweep += len(listed_slots)
        stored_count = history.pairs.row_count
        if self._is_small:
            if stored_count > len(listed_slots):
                slots, self.inactive_pairs = history.pairs.get_live_slots().copy(), ()
                history.pairs.rows.view(np.float32)[slots, records.IS_LISTED] = 1
                self._slot_chunks = [slots]
        elif stored_count > len(listed_slots) and (
            self._rows_since_sweep > _ROWS_PER_SWEPT_PAIR * stored_count
            or stored_count > 1.5 * limits.max_stored
        ):
            self._rows_since_sweep, self.inactive_pairs = 0, ()
            slots = history.pairs.get_live_slots().copy()
            scores = self._compute_scores(slots, time_us)
            is_retained = _select_top(scores, limits.max_stored)
            if not is_retained.all():
                history.remove_pairs(slots[~is_retained])
            self._list_top(slots[is_retained], scores[is_retained], time_us)
        elif len(listed_slots) > 1.1 * limits.max_listed:
            self._list_top(listed_slots, self._compute_scores(listed_slots, time_us), time_us)
        if len(self._get_listed_slots()) == history.pairs.row_count:
            history.sort_pairs()

    def select_pairs(
        self, table: MetricTable, period_us: Period, groups: NodeGroups | None
    ) -> PairSlots:
        """Return the pairs of the forecasts within `period_us`.

        They are the listed pairs, those that recur at that time, and the unlinked pairs of `table`
        with the highest resource allocation index. A directed stream adds the reverse of each
        linked pair, and a small graph all pairs within `groups`.
        """
        scores, limit = table["ra"] * (table["pae"] == 0), self._limits.max_proposed
        rows = np.flatnonzero(scores)
        if len(rows) > limit:
            rows = rows[np.argpartition(-scores[rows], limit)[:limit]]
        history, slots = self._history, self._get_listed_slots()
        parts = [table.pairs.keys(rows)]
        if history.directed and not table.bipartite:
            parts.append(table.graph.linked.pairs.keys()[::-1])
        if groups and self._is_small and not table.bipartite:
            node_keys = merge_distinct([history.get_node_keys()])
            parts.append(find_group_pairs(groups, node_keys, history.directed, _MAX_GROUP_PAIRS))
        if len(slots) == history.pairs.row_count:
            return history.list_all_pairs(*map(np.concatenate, zip(*parts, strict=True)))
        slots = np.concatenate([slots, history.seasons.find_recurring_slots(*period_us)])
        keys = map(np.concatenate, zip(*parts, history.get_pair_keys(slots), strict=True))
        return history.find_pair_slots(Pairs.from_keys(*keys))

    def erase_nodes(self, node_keys: Int64s) -> None:
        self._history.remove_pairs(self._history.pairs.scan_for_keys(node_keys))
        self.inactive_pairs = tuple(part.drop_nodes(node_keys) for part in self.inactive_pairs)
        self._reload_listed_slots()

    def export_state(self) -> State:
        return {
            "rows_since_sweep": self._rows_since_sweep,
            "limits": self._limits,
            "inactive_pairs": self.inactive_pairs,
            "history": self._history.export_state(),
        }

    def import_state(self, state: State) -> None:
        self._rows_since_sweep, self._limits = state["rows_since_sweep"], state["limits"]
        self.inactive_pairs = state["inactive_pairs"]
        self._history.import_state(state["history"])
        self._reload_listed_slots()

    @property
    def _is_small(self) -> bool:
        # A node of a directed stream has a row for each of its roles.
        return self._history.nodes.row_count <= SMALL_NODE_COUNT * (1 + self._history.directed)

    def _reload_listed_slots(self) -> None:
        pairs, slots = self._history.pairs, self._history.pairs.get_live_slots()
        self._slot_chunks = [slots[pairs.rows.view(np.float32)[slots, records.IS_LISTED] > 0]]

    def _get_listed_slots(self) -> Slots:
        chunks = self._slot_chunks
        return np.concatenate(chunks) if len(chunks) > 1 else chunks[0]

    def _compute_scores(self, slots: Slots, time_us: int) -> Float32s:
        history, scores = self._history, np.empty(len(slots), np.float32)
        _compute_activity_scores(
            Rows.from_ints(history.pairs.rows),
            records.DECAY_TABLE,
            slots,
            history.get_window_index(time_us),
            time_us - history.buckets.window_us,
            scores,
        )
        return scores

    def _list_top(self, slots: Slots, scores: Float32s, time_us: int) -> None:
        history, is_listed = self._history, _select_top(scores, self._limits.max_listed)
        history.pairs.rows.view(np.float32)[slots, records.IS_LISTED] = is_listed
        self._slot_chunks = [slots[is_listed]]
        if not is_listed.all():
            u, v = history.get_pair_keys(slots[~is_listed])
            window_index = history.get_window_index(time_us)
            self.inactive_pairs += (InactivePairs(u, v, scores[~is_listed], window_index),)


def _select_top(scores: Float32s, limit: int) -> Mask:
    """Return a mask of at most `limit` highest `scores`, plus all pinned ones.

    Scores that tie at the cutoff are all excluded, so the result does not depend on slot order.
    """
    if len(scores) <= limit:
        return np.ones(len(scores), bool)
    cutoff = np.partition(scores, -limit - 1)[-limit - 1]
    return np.asarray((scores > cutoff) | (scores == _PINNED_SCORE))


@compile_kernel
def _compute_activity_scores(
    pairs: Rows,
    decay_table: Float32s,
    slots: Slots,
    window_index: int,
    pinned_from_us: int,
    scores: Float32s,
) -> None:
    """Average each pair's share of active windows over the three longest time constants."""
    for i in range(len(slots)):
        slot, next_slot = slots[i], slots[min(i + FAR_DISTANCE, len(slots) - 1)]
        prefetch_item(pairs.ints, next_slot, records.WINDOW_INDEX)
        prefetch_item(pairs.floats, next_slot, SUMS + records.ACTIVE_2)
        elapsed_windows = window_index - pairs.ints[slot, records.WINDOW_INDEX]
        decay, share_sum = decay_table[records.clamp_decay_index(elapsed_windows)], 0.0
        for j in range(records.ACTIVE_8, len(TIME_CONSTANTS)):
            share_sum += pairs.floats[slot, SUMS + j] * decay[j] / TIME_CONSTANTS[j]
        is_pinned = pairs.ints[slot, records.LATEST_US] >= pinned_from_us
        scores[i] = _PINNED_SCORE if is_pinned else share_sum / 3
