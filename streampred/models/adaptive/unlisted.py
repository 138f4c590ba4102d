"""The distribution of the pairs that a forecast does not list.

Each such pair has a Poisson number of bursts, of geometric size. Its rate is a constant times the
activity of its two nodes, times an affinity if they share a group. An inactive pair adds its share
of the recurrences. The nodes not yet seen are pooled by group, so sums need no list of pairs.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampred.data import Pairs, State, find_indices
from streampred.data.cells import SOURCE, TARGET, NodeIndex, sum_by_cell
from streampred.models.adaptive.known_nodes import MIN_ACTIVITY, KnownNodes
from streampred.native import Float64s, Int64s, Mask

_MAX_RATE = 1.0  # of a pair of average nodes, however few pairs remain unlisted
# Unseen members of groups may have this share of the known nodes' activity, or more while the
# stream shows such arrivals. The limit keeps a long list of absent nodes from taking all links.
_UNSEEN_MEMBER_SHARE = 0.1


class UnlistedShares(NamedTuple):
    """How the unlisted pairs that link are divided."""

    recurring: float = 0.0  # the share that have linked before
    unseen: tuple[float, float] = (0.0, 0.0)  # of the others, by role: the share with a new node
    group_affinity: float = 1.0  # multiplies the rate of two nodes of one group


@dataclass(eq=False)
class UnlistedPairs:
    pair_count: float  # the expected number that link
    link_count: float  # their expected number of links
    nodes: KnownNodes
    shares: UnlistedShares

    @property
    def node_index(self) -> NodeIndex:
        return self.nodes.index

    @property
    def links_per_pair(self) -> float:
        return max(self.link_count / self.pair_count, 1.0) if self.pair_count else 1.0

    @property
    def unallocated_links(self) -> float:
        allocated_count = self._recurring_count + self._rate * self._total_product
        return max(self.pair_count - allocated_count, 0.0) * self.links_per_pair

    def export_state(self) -> State:
        return {
            "pair_count": self.pair_count,
            "link_count": self.link_count,
            "nodes": self.nodes.export_state(),
            "shares": tuple(self.shares),
        }

    def can_link(self, u_keys: Int64s, v_keys: Int64s) -> Mask:
        return np.asarray((u_keys != v_keys) | self.nodes.keeps_self_loops)

    def compute_rates(self, u_keys: Int64s, v_keys: Int64s) -> Float64s:
        """Return the mean number of bursts of each pair, which must be unlisted and possible."""
        nodes, (pairs, rows) = self.nodes, Pairs.factorize_keys(u_keys, v_keys)
        ranks, groups = find_indices(nodes.index.keys, pairs.nodes), nodes.find_groups(pairs.nodes)
        activity = self._unseen_activity[0][:, groups]
        activity[:, ranks >= 0] = nodes.activity[:, ranks[ranks >= 0]]
        u, v = nodes.index.orient_ranks(pairs)
        rates = self._rate * activity[SOURCE][u] * activity[TARGET][v]
        rates *= self._get_affinities(groups[u], groups[v])
        if not nodes.index.has_roles:
            rates *= 1 + (u != v)
        if self._recurring_count:
            recurring_pairs, shares = nodes.recurring_pairs
            matches = recurring_pairs.find_rows(pairs)
            rates[matches >= 0] += self._recurring_count * shares[matches[matches >= 0]]
        return np.asarray(rates[rows])

    def compute_probabilities(self, min_count: int, u_keys: Int64s, v_keys: Int64s) -> Float64s:
        """Return each pair's probability of at least `min_count` links, with a geometric tail."""
        rates = self.compute_rates(u_keys, v_keys)
        probabilities = -np.expm1(-rates)
        stop_probabilities = probabilities / np.maximum(rates * self.links_per_pair, 1e-300)
        return np.asarray(probabilities * (1 - stop_probabilities) ** (min_count - 1))

    def compute_node_links(self, role: int) -> Float64s:
        nodes, index = self.nodes, self.nodes.index
        partner_sums = self._sum_partners(self._group_activity[1 - role])
        products = np.append(
            nodes.activity[role] * partner_sums[nodes.node_groups],
            self._unseen_activity[1][role] @ partner_sums,
        )
        if not index.has_roles:  # both orders of a pair count, but a self-loop has only one
            products *= 2
            affinities = self._get_affinities(nodes.node_groups, nodes.node_groups)
            products[:-1] -= nodes.activity[role] ** 2 * affinities
        u, v, corrections = self._corrections
        rates = self._rate * products + index.sum_by_node(u, v, corrections[None], role)[0]
        return np.asarray(np.maximum(rates, 0) * self.links_per_pair)

    def approximate_node_links(self, role: int) -> Float64s:
        """Like `compute_node_links` but quicker, by ignoring groups and which pairs are listed."""
        nodes, unseen_share = self.nodes, self.shares.unseen[role]
        weights = nodes.activity[role]
        shares = np.append(weights * ((1 - unseen_share) / (weights.sum() or 1)), unseen_share)
        return np.asarray(shares * (self.link_count * (1 if nodes.index.has_roles else 2)))

    def compute_block_links(self, group_blocks: Int64s) -> Float64s:
        block_count, activity = int(group_blocks[-1]) + 1, self._group_activity
        products = np.outer(*sum_by_cell(group_blocks, activity, block_count))
        within_products = (self.shares.group_affinity - 1) * activity[:, :-1].prod(axis=0)
        products += np.diag(np.bincount(group_blocks[:-1], within_products, block_count))
        u, v, corrections = self._corrections
        blocks = group_blocks[self.nodes.node_groups]
        sums = np.bincount(blocks[u] * block_count + blocks[v], corrections, block_count**2)
        rates = self.node_index.fold_blocks(self._rate * products + sums.reshape(products.shape))
        return np.asarray(np.maximum(rates, 0) * self.links_per_pair)

    def compute_within_share(self) -> float:
        """Return the share of new pairs of known nodes within a group, at an affinity of 1."""
        (u, v, products), groups = self.nodes.excluded_pairs, self.nodes.node_groups
        activity, is_within = self._known_activity, self._is_within(groups[u], groups[v])
        within_product = activity[:, :-1].prod(axis=0).sum() - products[is_within].sum()
        total_product = activity.sum(axis=1).prod() - products.sum()
        return float(np.clip(within_product / max(total_product, 1e-9), 0, 1))

    def sample_pairs(self, pair_count: int, rng: np.random.Generator) -> tuple[Int64s, Int64s]:
        """Return `(u_keys, v_keys)` of independent draws of known nodes, which replace unseen ones.

        The draws have this distribution once the caller has rejected listed and impossible pairs.
        """
        keys, (full_product, product) = self.nodes.index.keys, self._known_products
        if not (full_product and self.pair_count):
            return keys[:0], keys[:0]
        u, v = (keys[ranks] for ranks in self._draw_products(pair_count, rng))
        if recurring_count := self._recurring_count * product / full_product:
            pairs, shares = self.nodes.recurring_pairs
            share = recurring_count / (recurring_count + self.pair_count - self._recurring_count)
            is_recurring = rng.random(pair_count) < share
            rows = _draw_indices(shares, int(is_recurring.sum()), rng)
            u[is_recurring], v[is_recurring] = pairs.keys(rows)
        return u, v

    def _draw_products(self, pair_count: int, rng: np.random.Generator) -> tuple[Int64s, Int64s]:
        """Draw ordered pairs of ranks in proportion to their activities times their affinity."""
        order = np.argsort(self.nodes.node_groups, kind="stable")  # makes each group one range
        groups, activity = self.nodes.node_groups[order], self.nodes.activity[:, order]
        sums = self._known_activity[TARGET]
        partner_sums = self._sum_partners(sums)
        u = _draw_indices(activity[SOURCE] * partner_sums[groups], pair_count, rng)
        # The target is drawn from a range in which the source's group is scaled by the affinity.
        groups, starts = groups[u], np.cumsum(sums) - sums
        positions = rng.random(pair_count) * partner_sums[groups]
        affinities = self._get_affinities(groups, groups)
        offsets = np.clip(positions - starts[groups], 0, sums[groups] * affinities)
        positions -= offsets * (1 - 1 / affinities)
        return order[u], order[np.cumsum(activity[TARGET])[:-1].searchsorted(positions, "right")]

    def _is_within(self, u_groups: Int64s, v_groups: Int64s) -> Mask:
        return np.asarray((u_groups == v_groups) & (u_groups < self.nodes.group_count))

    def _get_affinities(self, u_groups: Int64s, v_groups: Int64s) -> Float64s:
        return np.where(self._is_within(u_groups, v_groups), self.shares.group_affinity, 1.0)

    def _sum_partners(self, group_activity: Float64s) -> Float64s:
        """Return for a node of each group the sum of all nodes' activity times their affinity."""
        sums = (self.shares.group_affinity - 1) * group_activity
        sums[-1] = 0
        return np.asarray(sums + group_activity.sum())

    @cached_property
    def _recurring_count(self) -> float:
        can_recur = self.nodes.inactive_pairs and self.nodes.recurring_pairs[1].any()
        return self.pair_count * self.shares.recurring if can_recur else 0.0

    @cached_property
    def _excluded_products(self) -> Float64s:
        (u, v, products), groups = self.nodes.excluded_pairs, self.nodes.node_groups
        if self.nodes.groups is None:
            return products
        return products * self._get_affinities(groups[u], groups[v])

    @cached_property
    def _known_activity(self) -> Float64s:
        """By role and group."""
        return sum_by_cell(self.nodes.node_groups, self.nodes.activity, self.nodes.group_count + 1)

    @cached_property
    def _known_products(self) -> tuple[float, float]:
        return self._sum_products(self._known_activity)

    def _sum_products(self, activity: Float64s) -> tuple[float, float]:
        """Return the sums of activity products times affinities: of all pairs, and of unlisted."""
        full_product = float(activity[SOURCE] @ self._sum_partners(activity[TARGET]))
        product = full_product - float(self._excluded_products.sum())
        return full_product, product if product > 1e-9 * full_product else 0.0

    @cached_property
    def _unseen_activity(self) -> tuple[Float64s, Float64s]:
        """By role and group, the activity of one unseen node, and the sum over all of them."""
        nodes, known = self.nodes, self._known_activity
        source_sum, target_sum = known_sums = known.sum(axis=1)
        source_share, target_share = self.shares.unseen
        # Solves for the activity that gives the unseen nodes their share of each role.
        product = self._known_products[1] / ((1 - source_share) * (1 - target_share))
        source = target = 0.0
        for _ in range(8 if product else 0):
            source = source_share * product / (target_sum + target)
            target = target_share * product / (source_sum + source)
        arriving, single = np.array([source, target]), np.full(known.shape, MIN_ACTIVITY)
        if nodes.groups is None:
            return single, arriving[:, None]
        sizes = sum_by_cell(nodes.node_groups, nodes.has_role.astype(float), nodes.group_count + 1)
        ungrouped = arriving * sizes[:, -1] / np.maximum(sizes.sum(axis=1), 1)
        known_counts = np.bincount(nodes.node_groups, minlength=nodes.group_count + 1)
        unseen_counts = np.maximum(nodes.groups.count_members() - known_counts[:-1], 0)
        means = np.where(sizes, known / np.maximum(sizes, 1), 1.0)[:, :-1]
        if nodes.index.is_item is not None:
            means[TARGET] = 0  # a group's members are users
        limits = np.maximum(arriving - ungrouped, _UNSEEN_MEMBER_SHARE * known_sums)
        scales = np.minimum(limits / np.maximum(means @ unseen_counts, 1e-12), 1)
        single[:, :-1] = means * scales[:, None]
        return single, np.column_stack([single[:, :-1] * unseen_counts, ungrouped])

    @cached_property
    def _group_activity(self) -> Float64s:
        return self._known_activity + self._unseen_activity[1]

    @cached_property
    def _total_product(self) -> float:
        return self._sum_products(self._group_activity)[1]

    @cached_property
    def _rate(self) -> float:
        """The rate of an ordered pair whose activities and affinity are 1."""
        new_count = self.pair_count - self._recurring_count
        return min(new_count / self._total_product, _MAX_RATE) if self._total_product else 0.0

    @cached_property
    def _corrections(self) -> tuple[Int64s, Int64s, Float64s]:
        """The ranks of the pairs whose rate is not the product's, and the differences."""
        u, v, _ = self.nodes.excluded_pairs
        parts = [(u, v, -self._rate * self._excluded_products)]
        if self._recurring_count:
            pairs, shares = self.nodes.recurring_pairs
            parts.append((*self.node_index.find_endpoints(pairs), self._recurring_count * shares))
        u, v, differences = map(np.concatenate, zip(*parts, strict=True))
        return u, v, differences


def _draw_indices(weights: Float64s, count: int, rng: np.random.Generator) -> Int64s:
    bounds = np.cumsum(weights)
    return np.asarray(bounds[:-1].searchsorted(rng.random(count) * bounds[-1], "right"))
