"""The feature store: the long-term history of a stream, and read-only feature queries on it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from streampred.data import Links, Names, NodeGroups, Pairs, Total, find_indices, orient_pairs
from streampred.errors import InputError
from streampred.event_time import Period, Schedule, get_lead_class
from streampred.features import node, schema
from streampred.features.candidates import CandidateSet
from streampred.features.groups import BlockTable, add_group_features, compute_block_table
from streampred.features.history import History, PairSlots
from streampred.features.pair import fill_pair_features
from streampred.features.period import PeriodInputs, fill_period_features
from streampred.features.quantization import FeatureBlocks, get_row_cost, quantize_logs
from streampred.features.records import Rows
from streampred.features.regression import INPUT_COUNT, ProfileRegression
from streampred.features.schema import PAIR_SCHEMA
from streampred.features.stream import FeatureContext, Periods, compute_context
from streampred.metrics import MetricTable, Observation, Observer
from streampred.native import Float32s, Float64s, Int64s, run_in_blocks, to_int64s


class PairQuery(NamedTuple):
    """The pairs of node keys `(u[i], v[i])` at `time_us`, in any order and possibly repeated."""

    u: Int64s
    v: Int64s
    time_us: int
    horizon_us: int | None = None  # the length of the predicted period; one window by default


@runtime_checkable
class PairScorer(Protocol):
    """An optional model capability: scoring any pair at any time from the latest link on."""

    def score_pairs(self, query: PairQuery) -> Float64s:
        """Return one score per pair, independent of the other pairs, without changing state."""


class NodeAggregates(NamedTuple):
    """The feature inputs that depend on the whole graph, as of `context.time_us`.

    They share no memory with the store, so later links do not change them.
    """

    context: FeatureContext
    totals: Sequence[Total]  # by predicted period
    lead_classes: list[int]  # likewise
    metrics: MetricTable  # of the observation period
    pairs: Pairs  # the candidates
    nodes: node.NodeFeatures  # of `pairs.nodes`, with the sums over `pairs`
    blocks: BlockTable | None


class FeatureStore:
    """Computes the features in `schema`. The `compute_` methods never modify stored data.

    `predict_total` returns the forecast of an observation's total as its first element.
    """

    schema = PAIR_SCHEMA

    def __init__(
        self,
        schedule: Schedule,
        predict_total: Callable[[Observation], tuple[Total, object]],
        *,
        directed: bool,
        groups: NodeGroups | None = None,
    ) -> None:
        self._schedule, self._predict_total, self._groups = schedule, predict_total, groups
        self.history = History(schedule, directed=directed)
        self.candidates = CandidateSet(self.history)
        self.regression = ProfileRegression()
        self._observer: Observer | None = None
        self._bipartite = False

    def add_links(self, links: Links) -> None:
        self.candidates.add_links(links)

    def attach_window(self, observer: Observer, bipartite: bool) -> None:
        """Set the sliding window that `compute_aggregates` reads. Its owner adds links to it."""
        self._observer, self._bipartite = observer, bipartite

    def start_window(self, observation: Observation) -> None:
        """Apply the UTC offset, residuals and candidate limits at `observation`'s boundary."""
        self.attach_window(observation.observer, observation.bipartite)
        self.history.set_clock(observation.time_us)
        self.history.seasons.start_window(observation.time_us)
        self.history.seasons.update_residuals(observation.time_us)
        self.candidates.enforce_limits(observation.time_us)

    def compute_aggregates(self, time_us: int) -> NodeAggregates:
        """Return the aggregates over the candidate set at `time_us`.

        The metrics come from a copy of the sliding window, so the cost is O(links in the window +
        candidates). Raises `InputError` if `time_us` is before the latest link.
        """
        time_us = self._validate_time(time_us)
        if self._observer is None:
            raise InputError("pair queries need a sliding window, which the next boundary attaches")
        from_us, names = self._schedule.get_observation_start_us(time_us), Names()
        observer, names.bipartite = self._observer.copy_window(time_us - from_us), self._bipartite
        period_us = self._schedule.get_window_bounds_us(time_us)
        observation = Observation(observer, from_us, time_us, period_us, names)
        totals = [self._predict_total(observation)[0]]
        return self.compute_candidate_features(observation, [period_us], totals, [False])[0]

    def compute_features(self, query: PairQuery, aggregates: NodeAggregates) -> FeatureBlocks:
        """Return the features of each pair of `query`, for one period. O(n log n) for n pairs.

        The history features are those at `query.time_us`, while `aggregates` may be older. Raises
        `InputError` if `query.time_us` is before the latest link.
        """
        history, directed, window_us = self.history, self.history.directed, self._schedule.window_us
        if query.horizon_us not in (None, window_us):
            raise InputError(
                f"horizon_us must equal the window, {window_us}, not {query.horizon_us}"
            )
        if len(query.u) != len(query.v):
            raise InputError(f"u and v differ in length: {len(query.u)} and {len(query.v)}")
        time_us = self._validate_time(query.time_us)
        pairs, rows = Pairs.factorize_keys(
            *orient_pairs(to_int64s(query.u), to_int64s(query.v), directed)
        )
        metrics, periods_us = aggregates.metrics, [self._schedule.get_window_bounds_us(time_us)]
        periods, records = self._look_up_pairs(
            history.find_pair_slots(pairs), metrics, time_us, periods_us, aggregates.totals
        )
        context = compute_context(
            history, time_us, periods, metrics.graph.linked.total, aggregates.context.window_ratio
        )
        # The queried pairs are excluded from the sums, which are copied from `aggregates`.
        no_records = records._replace(codes=records.codes[:0])
        nodes = node.compute_node_features(history, context, pairs.nodes, no_records)
        nodes.copy_sums(aggregates.nodes, find_indices(aggregates.pairs.nodes, pairs.nodes))
        features, _ = self._compute_blocks(context, nodes, records, metrics, periods, [False])
        by_period, shared, stream = features
        if self._groups and aggregates.blocks:
            add_group_features(self._groups, aggregates.blocks, pairs, shared, directed)
        return FeatureBlocks(by_period.take(rows, axis=1), shared[rows], stream)

    def compute_candidate_features(
        self,
        observation: Observation,
        periods_us: Sequence[Period],
        totals: Sequence[Total],
        training_mask: Sequence[bool],
    ) -> tuple[NodeAggregates, FeatureBlocks, Float32s]:
        """Return the aggregates for ascending periods, and the features of their `pairs`.

        The third result holds the inputs of `regression`, for each period in `training_mask`.
        """
        history, metrics, groups = self.history, observation.metrics, self._groups
        start_us = periods_us[0][0]  # the pairs are the same for any subset of the horizon
        end_us = max(periods_us[-1][1], start_us + (self._schedule.horizon_us or 0))
        pairs, _ = candidates = self.candidates.select_pairs(metrics, (start_us, end_us), groups)
        periods, records = self._look_up_pairs(
            candidates, metrics, observation.time_us, periods_us, totals
        )
        context = compute_context(
            history, observation.time_us, periods, observation.linked.total, observation.stretch
        )
        nodes = node.compute_node_features(history, context, pairs.nodes, records)
        features, inputs = self._compute_blocks(
            context, nodes, records, metrics, periods, training_mask
        )
        blocks = None
        if groups:
            blocks = compute_block_table(groups, pairs, features.shared, history.directed)
            add_group_features(groups, blocks, pairs, features.shared, history.directed)
        lead_classes = periods.lead_classes.tolist()
        aggregates = NodeAggregates(context, totals, lead_classes, metrics, pairs, nodes, blocks)
        return aggregates, features, inputs

    def _compute_blocks(
        self,
        context: FeatureContext,
        nodes: node.NodeFeatures,
        pairs: node.PairRecords,
        metrics: MetricTable,
        periods: Periods,
        training_mask: Sequence[bool],
    ) -> tuple[FeatureBlocks, Float32s]:
        """Return the features, and the regression's inputs for each period in `training_mask`."""
        period_count, pair_count = len(training_mask), len(pairs.codes)
        features = FeatureBlocks(
            np.empty((period_count, pair_count, schema.PERIOD_WIDTH), np.int16),
            np.empty((pair_count, schema.SHARED_WIDTH), np.int16),
            np.empty((period_count, schema.STREAM_WIDTH), np.int16),
        )
        inputs = np.empty((sum(training_mask), pair_count, INPUT_COUNT), np.float32)
        coefficients = self.regression.coefficients.take(periods.lead_classes, axis=0)
        by_period = PeriodInputs(periods.summaries, coefficients, np.array(training_mask))

        def fill_block(rows: slice) -> None:  # the second call finds the history rows in the cache
            fill_pair_features(context, nodes, pairs, metrics.values, rows, features.shared)
            fill_period_features(context, nodes, pairs, by_period, rows, features.period, inputs)

        run_in_blocks(pair_count, fill_block, get_row_cost(period_count))
        quantize_logs(context.stream_features, features.stream)
        return features, inputs

    def _look_up_pairs(
        self,
        pair_slots: PairSlots,
        metrics: MetricTable,
        time_us: int,
        periods_us: Sequence[Period],
        totals: Sequence[Total],
    ) -> tuple[Periods, node.PairRecords]:
        """Return the periods, and the stored data of the pairs."""
        history, seasons, window_us = self.history, self.history.seasons, self._schedule.window_us
        windows_us, indices = _add_adjacent_windows(periods_us, window_us)
        lookback, bounds_us, weights, summaries = seasons.compute_weights(time_us, windows_us)
        pairs, slots = pair_slots
        records = node.PairRecords(
            pairs.codes,
            slots,
            history.find_pair_slots(pairs, is_reversed=True).slots if history.directed else slots,
            metrics.pairs.find_rows(pairs),
            Rows.from_ints(history.pairs.rows),
            seasons.residuals,
            seasons.compute_profiles(slots, lookback, bounds_us, weights, summaries),
            indices,
        )
        lead_classes = np.array(
            [get_lead_class(start_us - time_us, window_us) for start_us, _ in periods_us]
        )
        periods = Periods(
            bounds_us.take(indices, axis=0),
            lead_classes,
            np.array([(total.mean, total.chance) for total in totals], np.float64),
            summaries.take(indices, axis=0),
            self.regression.errors.take(lead_classes),
        )
        return periods, records

    def _validate_time(self, time_us: int) -> int:
        """Return the exclusive end of the links that a query at `time_us` includes."""
        if time_us < (latest_us := self.history.latest_us):
            raise InputError(
                f"time_us {time_us} is before the latest processed link, at {latest_us}"
            )
        return max(int(time_us), latest_us + 1)


def _add_adjacent_windows(
    periods_us: Sequence[Period], window_us: int
) -> tuple[list[Period], Int64s]:
    """Return the periods with a window before and after each, and the index of each period."""
    windows_us: list[Period] = []
    indices = []
    for start_us, end_us in periods_us:
        if windows_us and windows_us[-1][0] == start_us:
            windows_us.pop()
        else:
            windows_us.append((start_us - window_us, start_us))
        indices.append(len(windows_us))
        windows_us += (start_us, end_us), (end_us, end_us + window_us)
    return windows_us, np.array(indices)
