"""The part of the adaptive model that covers unlisted pairs and sums over pairs."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streampred.data import (
    NO_PAIRS,
    Names,
    NodeGroups,
    Outcome,
    Prediction,
    State,
    cells,
    find_indices,
)
from streampred.data.cells import GROUP
from streampred.event_time import Period
from streampred.event_time.leads import LEAD_CLASS_COUNT, get_lead_class
from streampred.features.history import STREAM_NODE_ROW
from streampred.features.node import PROPENSITY
from streampred.features.records import FIRST_US
from streampred.features.store import FeatureStore, NodeAggregates
from streampred.metrics import Observation
from streampred.models.adaptive.dispersion import MIN_SAMPLED_MEAN, CellSamples, Dispersion
from streampred.models.adaptive.known_nodes import KnownNodes
from streampred.models.adaptive.unlisted import UnlistedPairs, UnlistedShares
from streampred.models.adaptive.unlisted_rates import UnlistedRates
from streampred.models.base import StreamContext
from streampred.native import Float32s, Float64s, Int64s, Mask
from streampred.times import DAY_US

_WARMUP_WINDOWS, _MIN_SAMPLED_SHARE = 8, 1 / 20
_GROUPS_FACTOR = 3  # a window has few pairs of groups, so they need more windows
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_MAX_BLOCKS = 32  # groups whose pairs are scored in one window


class AggregateForecast(NamedTuple):
    unlisted_pairs: UnlistedPairs
    dispersion: Dispersion
    memo: Any = None  # for `learn_outcome`; it has no node keys, and `narrow` may pass it unchanged


class _Memo(NamedTuple):
    """It is stored as a plain tuple. Only a sampled window has the last two fields."""

    lead_class: int
    time_us: int = 0  # of issue
    propensity: Float32s | None = None  # by role and listed node
    is_item: Mask | None = None


class AggregateModel:
    """Learns the amount of unlisted links from every window, and the rest from a sample of them."""

    def __init__(
        self, stream: StreamContext, store: FeatureStore, groups: NodeGroups | None
    ) -> None:
        self._store, self._groups, self._window_us = store, groups, stream.schedule.window_us
        self._directed, self._keeps_self_loops = stream.directed, stream.keeps_self_loops
        self._lead_class = get_lead_class(stream.schedule.lead_us, self._window_us)
        self._rates, self._cell_samples = UnlistedRates(self._lead_class), CellSamples()
        self._is_scored_only = stream.is_scored_only
        self._window_counts = [0] * LEAD_CLASS_COUNT  # of the sampled windows that had links

    def predict_periods(
        self, observation: Observation, aggregates: NodeAggregates, periods_us: Sequence[Period]
    ) -> list[AggregateForecast]:
        """Return a forecast for each period. All list `aggregates.pairs`."""
        names, time_us = observation.names if observation.bipartite else None, observation.time_us
        nodes = KnownNodes(
            aggregates.pairs,
            aggregates.nodes.get_values_by_role(self._directed)[:, :, PROPENSITY].copy(),
            self._directed,
            self._keeps_self_loops,
            self._groups,
            self._store.candidates.inactive_pairs,
            aggregates.context.window_index,
            names,
        )
        forecasts, age, is_item = [], self._compute_age(time_us), None
        for i, (start_us, _) in enumerate(periods_us):
            total, lead_class = aggregates.totals[i], aggregates.lead_classes[i]
            memo: tuple[Any, ...] = (lead_class,)
            if self._is_sampled(start_us, lead_class):
                if names is not None and is_item is None:
                    is_item = names.are_items(aggregates.pairs.nodes)
                memo = lead_class, time_us, nodes.propensity, is_item
            unlisted = self._rates.predict_pairs(nodes, lead_class, total.mean, observation.linked)
            dispersion = Dispersion(self._cell_samples, lead_class, age)
            forecasts.append(AggregateForecast(unlisted, dispersion, memo))
        return forecasts

    def create_empty(self) -> AggregateForecast:
        propensity = np.empty((1, 0), np.float32)
        nodes = KnownNodes(NO_PAIRS, propensity, self._directed, groups=self._groups)
        unlisted = UnlistedPairs(0.0, 0.0, nodes, UnlistedShares())
        return AggregateForecast(unlisted, Dispersion(CellSamples()))

    def import_unlisted_pairs(self, state: State, names: Names) -> UnlistedPairs:
        """Invert `UnlistedPairs.export_state`."""
        nodes = KnownNodes(
            **state["nodes"],
            directed=self._directed,
            keeps_self_loops=self._keeps_self_loops,
            groups=self._groups,
            names=names if names.bipartite else None,
        )
        shares = UnlistedShares(*state["shares"])
        return UnlistedPairs(state["pair_count"], state["link_count"], nodes, shares)

    def recover_forecast(
        self, prediction: Prediction, lead_class: int, issued_us: int
    ) -> AggregateForecast:
        """Approximate that of `prediction`: the nodes' activity includes the links since."""
        assert prediction.total is not None
        aggregates = self._store.compute_aggregates(max(issued_us, self._store.history.latest_us))
        ranks = find_indices(aggregates.pairs.nodes, prediction.pairs.nodes)
        propensity = aggregates.nodes.get_values_by_role(self._directed)[:, :, PROPENSITY]
        nodes = KnownNodes(
            prediction.pairs,
            np.pad(propensity, ((0, 0), (0, 1)))[:, ranks],  # 0 for a node that has no rank
            self._directed,
            inactive_pairs=self._store.candidates.inactive_pairs,
            window_index=aggregates.context.window_index,
        )
        unlisted = self._rates.predict_pairs(nodes, lead_class, prediction.total.mean)
        pair_count = prediction.unlisted / unlisted.links_per_pair
        return AggregateForecast(
            UnlistedPairs(pair_count, prediction.unlisted, nodes, unlisted.shares),
            Dispersion(self._cell_samples, lead_class, self._compute_age(issued_us)),
        )

    def learn_outcome(self, memo: Any, prediction: Prediction, outcome: Outcome) -> None:
        """Learn from a scored period. `memo` is None for a forecast from checkpoint format 4."""
        assert prediction.total is not None
        lead_class, time_us, propensity, is_item = _Memo(*memo or (self._lead_class,))
        self._rates.learn_amounts(lead_class, prediction.total.mean, outcome)
        # After an erasure, the memo's columns no longer match the prediction's nodes.
        if propensity is None or propensity.shape[1] != len(prediction.pairs.nodes):
            return
        if not outcome.appeared.total and prediction.total.mean < MIN_SAMPLED_MEAN:
            return
        nodes = KnownNodes(
            prediction.pairs,
            propensity,
            self._directed,
            self._keeps_self_loops,
            self._groups,
            listed_items=is_item,
        )
        unlisted = self._rates.approximate_pairs(nodes, lead_class, prediction.unlisted)
        self._rates.learn_composition(lead_class, unlisted, outcome, self._store.history, time_us)
        dispersion = Dispersion(self._cell_samples, lead_class, self._compute_age(time_us))
        for kind, moments, counts, keys in self._sum_cells(
            prediction, unlisted, outcome, lead_class
        ):
            dispersion = dispersion.add_cells(
                kind, moments, prediction.total, counts, keys, self._window_counts[lead_class]
            )
        self._cell_samples = dispersion.samples
        self._window_counts[lead_class] += 1

    def erase_nodes(self, node_keys: Int64s) -> None:
        self._cell_samples = self._cell_samples.drop_nodes(node_keys)

    def export_state(self) -> State:
        """Return entries to merge into the model's state."""
        return {
            "unlisted_rates": self._rates.export_state(),
            "cell_samples": self._cell_samples.export_state(),
            "sampled_window_counts": list(self._window_counts),
        }

    def import_state(self, state: State) -> None:
        """Load the entries of `export_state` from the model's whole `state`."""
        if "unlisted_rates" not in state:
            self._rates.import_amounts(state["unlisted_sums"])
            return
        self._rates.import_state(state["unlisted_rates"])
        self._cell_samples = CellSamples.from_state(state["cell_samples"])
        self._window_counts = list(state["sampled_window_counts"])

    def _sum_cells(
        self, prediction: Prediction, unlisted: UnlistedPairs, outcome: Outcome, lead_class: int
    ) -> Iterator[tuple[int, Float64s, Float64s, Int64s]]:
        """Yield each kind of cell, with the cells' moments, actual counts and node keys."""
        index = unlisted.node_index
        appeared, counts = outcome.appeared.pairs, outcome.appeared.counts
        endpoints, values = index.find_endpoints(appeared), counts[None].astype(np.float64)
        for role in range(1 + index.has_roles):
            unlisted_links = unlisted.approximate_node_links(role)
            moments = cells.compute_node_moments(prediction, unlisted, role, unlisted_links)
            actual = index.sum_by_node(*endpoints, values, role)
            yield role, moments[:, :-1], actual[0, :-1], index.keys
        if (groups := self._groups) is not None:
            # Of many groups, each window takes another subset, and discards the last block.
            group_count, offset = len(groups.names), self._window_counts[lead_class] * _MAX_BLOCKS
            blocks = np.append((np.arange(group_count) + offset) % max(group_count, 1), group_count)
            blocks = np.minimum(blocks, _MAX_BLOCKS)
            moments = cells.compute_block_moments(prediction, unlisted, groups, blocks)
            actual = cells.sum_by_block(appeared, values, index, groups, blocks)[0]
            if group_count > _MAX_BLOCKS:
                moments, actual = moments[:, :-1, :-1], actual[:-1, :-1]
            keys = np.zeros(actual.size, np.int64)
            yield GROUP, moments.reshape(-1, actual.size), actual.ravel(), keys

    def _compute_age(self, time_us: int) -> float:
        first_us = self._store.history.stream.item(STREAM_NODE_ROW, FIRST_US)
        return float(max(time_us - first_us, 0) / max(self._window_us, DAY_US))

    def _is_sampled(self, start_us: int, lead_class: int) -> bool:
        """Return whether to analyse a window in detail. All are at first, and then ever fewer."""
        if self._is_scored_only:  # the analysis serves only queries
            return False
        share = (_WARMUP_WINDOWS / (self._window_counts[lead_class] + 1)) ** 2
        share = max(share, _MIN_SAMPLED_SHARE) * (1 if self._groups is None else _GROUPS_FACTOR)
        # An irrational stride spreads the windows evenly over the times of day and of week.
        return start_us / self._window_us * _GOLDEN_RATIO % 1 < share
