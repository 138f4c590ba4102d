"""The nodes in the model's history at one time, and their activity outside the listed pairs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streampred.data import NO_GROUP, Names, NodeGroups, Pairs, State, merge_distinct
from streampred.data.cells import SOURCE, TARGET, NodeIndex
from streampred.features.candidates import InactivePairs
from streampred.native import Float32s, Float64s, Int64s, Mask

MIN_ACTIVITY = 0.01  # of any node, known or not, relative to the mean of the known nodes

_SCORE_HALVING_WINDOWS = 64  # of the hyperbolic decay of an inactive pair's activity score


@dataclass(eq=False)
class KnownNodes:
    """Every stored pair is listed or inactive, so those two sets have all nodes of the history.

    The tables are built on first use, and are shared by the forecasts of one horizon.
    """

    listed_pairs: Pairs
    propensity: Float32s  # to link with a new partner, by role and node of `listed_pairs`
    directed: bool
    keeps_self_loops: bool = False
    groups: NodeGroups | None = None
    inactive_pairs: tuple[InactivePairs, ...] = ()  # oldest first
    window_index: int = 0
    names: Names | None = None  # only of a bipartite stream, to tell items from users
    listed_items: Mask | None = None  # replaces `names` if there are no inactive pairs

    def drop_nodes(self, node_keys: Int64s) -> KnownNodes:
        return replace(
            self,
            listed_pairs=self.listed_pairs.drop_nodes(node_keys)[0],
            propensity=self.propensity[:, ~np.isin(self.listed_pairs.nodes, node_keys)],
            inactive_pairs=tuple(part.drop_nodes(node_keys) for part in self.inactive_pairs),
            names=None if self.names is None else self.names.drop_nodes(node_keys),
        )

    def export_state(self) -> State:
        """Omit what the stream and the model have: the settings, the groups and the names."""
        return {
            "listed_pairs": self.listed_pairs,
            "propensity": self.propensity,
            "inactive_pairs": self.inactive_pairs,
            "window_index": self.window_index,
        }

    @cached_property
    def index(self) -> NodeIndex:
        keys = self.listed_pairs.nodes
        if self.inactive_pairs:
            keys = merge_distinct([keys, self._inactive_scores[0].nodes])
        is_item = self.listed_items if self.names is None else self.names.are_items(keys)
        return NodeIndex(keys, self.directed, is_item)

    @property
    def group_count(self) -> int:
        return 0 if self.groups is None else len(self.groups.names)

    @cached_property
    def node_groups(self) -> Int64s:
        return self.find_groups(self.index.keys)

    def find_groups(self, keys: Int64s) -> Int64s:
        """Return the group of each of `keys`, or `group_count` for a node in no group."""
        if self.groups is None:
            return np.zeros(len(keys), np.int64)
        groups = self.groups.find_groups(keys)
        return np.where(groups == NO_GROUP, self.group_count, groups)

    @cached_property
    def activity(self) -> Float64s:
        """By role and rank. Its mean is about 1, over the nodes that can have the role."""
        index, node_count = self.index, len(self.index.keys)
        activity = np.zeros((2, node_count))
        if not self.inactive_pairs:
            activity[:] = self.propensity
        else:
            activity[:, index.find_ranks(self.listed_pairs.nodes)] = self.propensity
            pairs, scores = self._inactive_scores
            u, v = index.find_endpoints(pairs)
            for role in (SOURCE, TARGET):
                node_scores = index.sum_by_node(u, v, scores[None], role)[0, :-1]
                np.maximum(activity[role], node_scores, out=activity[role])
        has_role = self.has_role
        activity *= has_role
        means = activity.sum(axis=1) / np.maximum(has_role.sum(axis=1), 1)
        return np.asarray((activity / (means[:, None] + 1e-12) + MIN_ACTIVITY) * has_role)

    @cached_property
    def has_role(self) -> Mask:
        """By role and rank: false only for an item as a source, and for a user as a target."""
        if (is_item := self.index.is_item) is None:
            return np.ones((2, len(self.index.keys)), bool)
        return np.array([~is_item, is_item])

    @cached_property
    def excluded_pairs(self) -> tuple[Int64s, Int64s, Float64s]:
        """The ranks and the activity products of the listed pairs and of impossible self-loops."""
        u, v = self.index.find_endpoints(self.listed_pairs)
        if not self.keeps_self_loops:
            ranks = np.arange(len(self.index.keys))
            u, v = np.concatenate([u, ranks]), np.concatenate([v, ranks])
        products = self.activity[SOURCE][u] * self.activity[TARGET][v]
        return u, v, products if self.index.has_roles else products * (1 + (u != v))

    @cached_property
    def recurring_pairs(self) -> tuple[Pairs, Float64s]:
        """The inactive pairs that are not listed again, and each one's share of recurrences."""
        pairs, scores = self._inactive_scores
        u, v = self.index.find_endpoints(pairs)
        factors = self.activity / (1 + self.activity)
        scores = scores * np.sqrt(factors[SOURCE][u] * factors[TARGET][v])
        scores[self.listed_pairs.find_rows(pairs) >= 0] = 0
        return pairs, scores / (scores.sum() or 1.0)

    @cached_property
    def _inactive_scores(self) -> tuple[Pairs, Float64s]:
        parts = self.inactive_pairs
        pairs, rows = Pairs.factorize_keys(
            np.concatenate([part.u for part in parts]), np.concatenate([part.v for part in parts])
        )
        scores = np.empty(pairs.size)
        scores[rows] = np.concatenate(  # a pair's latest score is assigned last
            [
                part.activity_scores
                / (1 + (self.window_index - part.window_index) / _SCORE_HALVING_WINDOWS)
                for part in parts
            ]
        )
        return pairs, scores
