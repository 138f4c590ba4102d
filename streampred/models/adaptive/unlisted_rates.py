"""The learned amount and composition of the links of unlisted pairs, by lead class."""

from typing import Any

import numpy as np

from streampred.data import NO_COUNTS, Outcome, PairCounts, Pairs, State
from streampred.event_time.leads import LEAD_CLASS_COUNT
from streampred.features.history import History
from streampred.features.records import FIRST_US
from streampred.models.adaptive.known_nodes import KnownNodes
from streampred.models.adaptive.unlisted import UnlistedPairs, UnlistedShares
from streampred.native import HashTable, Int64s, Mask

# Per nonempty window. The decay is quicker in the first windows, whose many new pairs are atypical.
_AMOUNT_DECAY, _WARMUP_EXPONENT = 0.85, 4
# Per sampled window in which an unlisted pair linked. Sampled windows are far apart, so the earlier
# ones together count as no more than `_MAX_RETAINED_PAIRS`.
_COMPOSITION_DECAY, _MAX_RETAINED_PAIRS = 0.75, 100
# Before the first scored window: unlisted pairs per pair that links, and the links of each.
_INITIAL_PAIR_SHARE, _INITIAL_LINKS_PER_PAIR = 0.3, 3.0
# Decayed numbers of such pairs: all, and the recurring ones; by role, those with an unseen node,
# and those with a node in no listed pair; the two sums of a Mantel-Haenszel odds ratio for groups.
_INITIAL_COMPOSITION = (4.0, 0.0, 0.5, 0.5, 0.5, 0.5, 0.0, 0.0)
_PRIOR_AFFINITY, _PRIOR_AFFINITY_WEIGHT = 5.0, 0.2
_MAX_SHARE = 0.95
_MIGRATED_WINDOWS = 100  # enough to end the warm-up
_MIN_UNSEEN_SHARE = 0.01  # of the total: below it, a stream's set of nodes is considered closed

type _Sums = tuple[float, ...]


class UnlistedRates:
    """A lead class without data of its own uses that of the nearest class."""

    def __init__(self, lead_class: int) -> None:
        # Decayed sums of the unlisted pairs that linked, of their links and of the predicted total;
        # then the number of nonempty windows.
        self._amounts: dict[int, _Sums] = {lead_class: (1.0, 3.0, 10.0, 0)}
        self._compositions: dict[int, _Sums] = {lead_class: _INITIAL_COMPOSITION}

    def predict_pairs(
        self, nodes: KnownNodes, lead_class: int, total: float, observed: PairCounts = NO_COUNTS
    ) -> UnlistedPairs:
        """Return the distribution in a period whose predicted mean total is `total`.

        Until a window has been scored, the amount is estimated from the `observed` links.
        """
        pair_sum, link_sum, total_sum, window_count = _get_nearest(self._amounts, lead_class)
        if not window_count and observed.total:
            pair_sum, total_sum = _INITIAL_PAIR_SHARE * observed.pairs.size, observed.total
            link_sum = min(_INITIAL_LINKS_PER_PAIR * pair_sum, _INITIAL_PAIR_SHARE * total_sum)
        count, recurring, source, target, _, _, within, between = _get_nearest(
            self._compositions, lead_class
        )
        if source * link_sum < (threshold := _MIN_UNSEEN_SHARE * count * total_sum):
            source = 0.0
        if target * link_sum < threshold:
            target = 0.0
        shares = UnlistedShares(
            min((recurring + 0.5) / (count + 1), _MAX_SHARE),
            _compute_shares(source, target, count - recurring),
            (within + _PRIOR_AFFINITY * _PRIOR_AFFINITY_WEIGHT)
            / (between + _PRIOR_AFFINITY_WEIGHT),
        )
        scale = total / total_sum if total_sum else 0.0
        return UnlistedPairs(scale * pair_sum, scale * link_sum, nodes, shares)

    def approximate_pairs(self, nodes: KnownNodes, lead_class: int, links: float) -> UnlistedPairs:
        """Return a distribution of `links` in which every node outside `nodes` counts as unseen.

        It has about the same sums for listed nodes, without the cost of the inactive pairs.
        """
        unlisted = self.predict_pairs(nodes, lead_class, 1.0)
        count, _, _, _, source, target, _, _ = _get_nearest(self._compositions, lead_class)
        shares = unlisted.shares._replace(unseen=_compute_shares(source, target, count))
        return UnlistedPairs(links / unlisted.links_per_pair, links, nodes, shares)

    def learn_amounts(self, lead_class: int, total: float, outcome: Outcome) -> None:
        counts = outcome.appeared.counts[outcome.rows < 0]
        pair_sum, link_sum, total_sum, window_count = _get_nearest(self._amounts, lead_class)
        decay = 1.0
        if outcome.appeared.total:
            window_count += 1
            decay = min((window_count / (window_count + 1)) ** _WARMUP_EXPONENT, _AMOUNT_DECAY)
        self._amounts[lead_class] = (
            decay * pair_sum + len(counts),
            decay * link_sum + int(counts.sum()),
            decay * total_sum + total,
            window_count,
        )

    def learn_composition(
        self,
        lead_class: int,
        unlisted: UnlistedPairs,
        outcome: Outcome,
        history: History,
        time_us: int,
    ) -> None:
        """Classify the unlisted pairs of `outcome`, whose forecast was issued at `time_us`."""
        nodes, appeared = unlisted.nodes, outcome.appeared.pairs
        pairs = Pairs(appeared.nodes, appeared.codes[outcome.rows < 0])
        if not pairs.size:
            return
        is_new = ~_linked_before(history.pairs, *pairs.keys(), time_us)
        is_unlisted_node = is_unseen = nodes.index.find_ranks(pairs.nodes) == len(nodes.index.keys)
        for role in range(1 + history.directed):
            roles = np.full(len(pairs.nodes), role)
            is_unseen = is_unseen & ~_linked_before(history.nodes, pairs.nodes, roles, time_us)
        u, v = nodes.index.orient_ranks(pairs)
        counts = [pairs.size, pairs.size - np.count_nonzero(is_new), 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]
        for column, mask in ((2, is_unseen), (4, is_unlisted_node)):
            source, target = np.count_nonzero(mask[u]), np.count_nonzero(mask[v])
            mean = (source + target) / 2
            counts[column : column + 2] = (
                (source, target) if nodes.index.has_roles else (mean, mean)
            )
        if nodes.groups is not None:
            groups, within_share = nodes.find_groups(pairs.nodes), unlisted.compute_within_share()
            is_within = (groups[u] == groups[v]) & (groups[u] < nodes.group_count)
            is_within = is_within[is_new & ~is_unlisted_node[u] & ~is_unlisted_node[v]]
            counts[6:] = is_within.sum() * (1 - within_share), (~is_within).sum() * within_share
        sums = np.array(_get_nearest(self._compositions, lead_class))
        sums *= min(_COMPOSITION_DECAY, _MAX_RETAINED_PAIRS / sums[0])
        self._compositions[lead_class] = tuple((sums + counts).tolist())

    def export_state(self) -> State:
        return {
            "amounts": list(self._amounts.items()),
            "compositions": list(self._compositions.items()),
        }

    def import_state(self, state: State) -> None:
        self._amounts, self._compositions = dict(state["amounts"]), dict(state["compositions"])

    def import_amounts(self, sums: Any) -> None:
        """Load the three sums that checkpoint format 4 kept for the schedule's lead."""
        self._amounts = dict.fromkeys(self._amounts, (*sums.tolist(), _MIGRATED_WINDOWS))


def _get_nearest[T](by_class: dict[int, T], lead_class: int) -> T:
    """Return the value of `lead_class` or else of the nearest class, the longer one of two."""
    if lead_class in by_class:
        return by_class[lead_class]
    return by_class[min(by_class, key=lambda other: abs(other - lead_class - 1 / LEAD_CLASS_COUNT))]


def _compute_shares(source: float, target: float, count: float) -> tuple[float, float]:
    return min(source / (count + 0.5), _MAX_SHARE), min(target / (count + 0.5), _MAX_SHARE)


def _linked_before(table: HashTable, first_keys: Int64s, second_keys: Int64s, time_us: int) -> Mask:
    slots = table.find_slots(first_keys, second_keys)
    return np.asarray((slots >= 0) & (table.rows[slots, FIRST_US] < time_us))
