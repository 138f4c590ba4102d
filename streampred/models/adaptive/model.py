"""The `adaptive` model."""

from collections.abc import Sequence
from typing import Any, NamedTuple, override

import numpy as np
from numpy.typing import NDArray

from streampred.communities import (
    GroupsOption,
    load_node_groups,
    resolve_groups_path,
    warn_if_ungrouped,
)
from streampred.data import (
    NO_GROUP,
    NO_PAIRS,
    ZERO_TOTAL,
    Links,
    Names,
    Outcome,
    Prediction,
    State,
    Total,
)
from streampred.event_time import Period, Schedule, get_lead_class
from streampred.features.quantization import FeatureRows, Features
from streampred.features.schema import METRICS, PAIR_SCHEMA
from streampred.features.store import FeatureStore, NodeAggregates, PairQuery
from streampred.metrics import Observation
from streampred.models.adaptive.aggregate_model import AggregateModel
from streampred.models.adaptive.blend import Blend
from streampred.models.adaptive.dispersion import Dispersion
from streampred.models.adaptive.migration import upgrade_memo, upgrade_state
from streampred.models.adaptive.prediction import Distribution
from streampred.models.adaptive.punctuality import PunctualityFloor
from streampred.models.adaptive.recent_windows import RecentWindows
from streampred.models.adaptive.reconciliation import Reconciliation, compute_count_shift
from streampred.models.base import Model, StreamContext
from streampred.models.neural.counts import (
    compute_expected,
    compute_link_probability,
    shift_log_counts,
)
from streampred.models.neural.learner import PairLearner, TrainingConfig
from streampred.models.neural.network import Network
from streampred.models.total import TotalForecaster, get_weekend_timeout_us
from streampred.models.weights import load_network
from streampred.native import Float32s, Float64s, Int64s

_TRAINING_CONFIG = TrainingConfig(
    learning_rate=5e-4,
    adam_epsilon=3e-3,
    batch_size=256,
    replay_capacity=1 << 16,
    recency_exponent=2.0,
    initial_replay_ratio=12,
    final_replay_ratio=3,
    warmup_steps=500,
    max_steps=24,
    averaging_steps=24,
)
_LATER_LEAD_SHARE = 0.4  # of their examples, since a horizon's leads share their outcomes


class _PairCounts(NamedTuple):
    links: Float64s
    probability: Float64s
    expected: Float64s
    log_shift: float
    blend_differences: Float32s
    blend_share: float


class Adaptive(Model):
    """Predicts a distribution for each pair from its long-term history, and learns online.

    `pairs` and `totals` are initial networks that replace the packaged ones. `groups` is a file
    path, or maps each node to its group.
    """

    metrics = METRICS
    choices = ("groups",)

    def __init__(
        self,
        pairs: Network | None = None,
        totals: Network | None = None,
        groups: GroupsOption | None = None,
    ) -> None:
        self.pairs, self.totals, self.groups = pairs, totals, resolve_groups_path(groups)

    @override
    def start(self, stream: StreamContext) -> None:
        self._groups = None if self.groups is None else load_node_groups(self.groups)
        self._schedule, self._recent_windows = stream.schedule, RecentWindows()
        self._is_scored_only = stream.is_scored_only
        rng = np.random.default_rng(stream.seed % 2**64)
        self._totals = TotalForecaster(stream.schedule, rng, self.totals)
        self.store = FeatureStore(
            stream.schedule,
            self._totals.predict_total,
            directed=stream.directed,
            groups=self._groups,
        )
        network = self.pairs or load_network("pairs", PAIR_SCHEMA.ids)
        self._learner = PairLearner(network, _TRAINING_CONFIG, rng)
        self._blend, self._floor = Blend(), PunctualityFloor()
        self._reconciliation = Reconciliation()
        self._aggregate_model = AggregateModel(stream, self.store, self._groups)

    @override
    def observe(self, links: Links) -> None:
        self.store.add_links(links)
        self._totals.add_links(links)

    @override
    def tick(self, observation: Observation) -> None:
        self.store.start_window(observation)
        self._totals.set_clock(observation.time_us)
        is_first = not self._recent_windows.pair_count
        if self._groups and is_first and observation.linked.total:
            warn_if_ungrouped(self._groups.find_groups(observation.graph.nodes) != NO_GROUP)
        if is_first or not self._is_scored_only:  # only sampling reads the later windows
            self._recent_windows = self._recent_windows.add_window(observation, self._schedule)

    @override
    def predict(self, observation: Observation) -> Prediction:
        period_us = observation.start_us, observation.end_us
        return self._predict_periods(observation, [period_us], [True])[0]

    @override
    def predict_horizon(
        self, observation: Observation, periods_us: Sequence[Period], training_mask: Sequence[bool]
    ) -> list[Prediction]:
        if type(self).predict is not Adaptive.predict:  # a subclass's own method must take effect
            return super().predict_horizon(observation, periods_us, training_mask)
        return self._predict_periods(observation, periods_us, training_mask)

    def score_pairs(self, query: PairQuery, aggregates: NodeAggregates | None = None) -> Float64s:
        """Return each pair's probability of a link in the period predicted at `query.time_us`.

        For a pair that a forecast at that time would list, this is the forecast's probability.
        Passing `aggregates` from an earlier `store.compute_aggregates` avoids recomputing them.
        """
        aggregates = aggregates or self.store.compute_aggregates(query.time_us)
        features = self.store.compute_features(query, aggregates)
        [outputs] = self._learner.network.compute_period_outputs(features)
        probability = self._compute_probability(outputs, features.period[0], aggregates.totals[0])
        return np.where(np.equal(query.u, query.v), 0.0, probability)

    @override
    def nothing(self) -> Prediction:
        column, labels = np.empty(0), self.store.schema.labels
        unlisted_pairs, dispersion, _ = self._aggregate_model.create_empty()
        return Distribution(
            NO_PAIRS,
            column,
            column,
            column,
            ZERO_TOTAL,
            features=np.empty((0, len(labels)), np.int16),
            feature_names=labels,
            network=self._learner.network,
            unlisted_pairs=unlisted_pairs,
            dispersion=dispersion,
            groups=self._groups,
        )

    @override
    def learn(self, prediction: Prediction, outcome: Outcome) -> None:
        assert prediction.total is not None
        assert prediction.probability is not None
        assert prediction.expected is not None
        memo = upgrade_memo(prediction.memo, self._schedule)
        period, shared, inputs, differences = memo["by_pair"]
        lead_class, features = memo["lead_class"], FeatureRows(period, shared, memo["stream"])
        self._totals.learn_total(memo["total"], outcome.appeared.total)
        if memo["reconciliation"] is not None:
            self._reconciliation.learn_total(
                lead_class, memo["reconciliation"], outcome.appeared.total
            )
        if self._is_outage(outcome, lead_class, inputs):
            return
        is_later = lead_class > get_lead_class(self._schedule.lead_us, self._schedule.window_us)
        link_counts = self._learner.learn_outcome(
            prediction, features, outcome, lead_class, _LATER_LEAD_SHARE if is_later else 1
        )
        self.store.regression.learn_counts(lead_class, inputs, link_counts)
        self._floor.learn_counts(period, prediction.probability, link_counts)
        errors = link_counts - prediction.expected
        self._blend.learn_counts(lead_class, differences, memo["blend_share"], errors)
        self._aggregate_model.learn_outcome(memo["aggregates"], prediction, outcome)

    @override
    def patience_us(self, schedule: Schedule) -> int:
        return max(super().patience_us(schedule), get_weekend_timeout_us(schedule))

    @override
    def node_keys(self) -> Int64s:
        parts = self.store.history, self._learner, self._recent_windows
        return np.concatenate([part.get_node_keys() for part in parts])

    @override
    def forget(self, keys: Int64s) -> None:
        self.store.candidates.erase_nodes(keys)
        self._learner.erase_nodes(keys)
        self._aggregate_model.erase_nodes(keys)
        self._recent_windows = self._recent_windows.drop_nodes(keys)

    @override
    def narrow(self, memo: Any, rows: Int64s) -> Any:
        memo = upgrade_memo(memo, self._schedule)
        return memo | {"by_pair": [values[rows] for values in memo["by_pair"]]}

    @property
    @override
    def weights(self) -> dict[str, object]:
        return self._learner.compute_group_importance(self.store.schema.groups)

    @override
    def state(self) -> State:
        return self._learner.export_state() | {
            **self._aggregate_model.export_state(),
            "candidates": self.store.candidates.export_state(),
            "blend_sums": self._blend.sums.copy(),
            "floor_sums": self._floor.sums.copy(),
            "reconciliation": self._reconciliation.export_state(),
            "regression": self.store.regression.export_state(),
            "totals": self._totals.export_state(),
            "recent_windows": self._recent_windows.export_state(),
        }

    @override
    def restore(self, state: State) -> None:
        state = upgrade_state(state, self._schedule, self._learner.network)
        self.store.regression.import_state(state["regression"])
        self._reconciliation.import_state(state["reconciliation"])
        self._blend.sums[:], self._floor.sums[:] = state["blend_sums"], state["floor_sums"]
        self._aggregate_model.import_state(state)
        self.store.candidates.import_state(state["candidates"])
        self._totals.import_state(state["totals"])
        self._recent_windows = RecentWindows.from_state(state.get("recent_windows"))
        self._learner.import_state(state)

    def import_model_data(self, prediction: Prediction, state: State, names: Names) -> Prediction:
        return Distribution(
            **vars(prediction),
            **Distribution.import_network_fields(state),
            feature_names=self.store.schema.labels,
            unlisted_pairs=self._aggregate_model.import_unlisted_pairs(
                state["unlisted_pairs"], names
            ),
            dispersion=state["dispersion"] and Dispersion.from_state(state["dispersion"]),
            groups=self._groups,
            recent_windows=self._recent_windows,
        )

    def recover_model_data(self, prediction: Prediction, issued_us: int) -> State:
        memo = upgrade_memo(prediction.memo, self._schedule)
        period, shared, _, _ = memo["by_pair"]
        unlisted_pairs, dispersion, _ = self._aggregate_model.recover_forecast(
            prediction, memo["lead_class"], issued_us
        )
        return {
            "features": FeatureRows(period, shared, memo["stream"]),
            "network": self._learner.network,
            "log_count_shift": 0.0,
            "unlisted_pairs": unlisted_pairs.export_state(),
            "dispersion": dispersion.export_state(),
        }

    def _is_outage(self, outcome: Outcome, lead_class: int, inputs: Float32s) -> bool:
        """Detect an outage or a closure, which the total explains and no pair does."""
        is_empty = not outcome.appeared.total
        return is_empty and self.store.regression.expects_links(lead_class, inputs)

    def _predict_periods(
        self, observation: Observation, periods_us: Sequence[Period], training_mask: Sequence[bool]
    ) -> list[Prediction]:
        totals, total_memos = zip(
            *self._totals.predict_totals(observation, periods_us), strict=True
        )
        aggregates, features, inputs = self.store.compute_candidate_features(
            observation, periods_us, totals, training_mask
        )
        network = self._learner.network  # read last, because it waits for background training
        outputs = network.compute_period_outputs(features)
        sums = self._aggregate_model.predict_periods(observation, aggregates, periods_us)
        predictions: list[Prediction] = []
        training_inputs = iter(inputs)
        for i, (unlisted_pairs, dispersion, aggregate_memo) in enumerate(sums):
            rows, unlisted, memo = features.select_period(i), unlisted_pairs.link_count, None
            lead_class = aggregates.lead_classes[i]
            counts = self._compute_counts(outputs[i], rows.period, totals[i], lead_class, unlisted)
            total, reconciliation_memo = self._reconciliation.adjust_total(
                totals[i],
                lead_class,
                float(counts.expected.sum()) + unlisted,
                float(counts.links.sum()),
            )
            if training_mask[i]:
                arrays = rows.period, rows.shared, next(training_inputs), counts.blend_differences
                memo = {
                    "by_pair": list(map(_detach_array, arrays)),
                    "stream": rows.stream,
                    "lead_class": lead_class,
                    "blend_share": counts.blend_share,
                    "total": total_memos[i],
                    "reconciliation": reconciliation_memo,
                    "aggregates": aggregate_memo,
                }
            predictions.append(
                Distribution(
                    aggregates.pairs,
                    counts.links,
                    counts.probability,
                    counts.expected,
                    total,
                    unlisted,
                    memo,
                    features=rows,
                    feature_names=self.store.schema.labels,
                    network=network,
                    log_count_shift=counts.log_shift,
                    unlisted_pairs=unlisted_pairs,
                    dispersion=dispersion,
                    groups=self._groups,
                    recent_windows=self._recent_windows,
                )
            )
        return predictions

    def _compute_probability(self, outputs: Float32s, features: Features, total: Total) -> Float64s:
        probability = compute_link_probability(outputs)
        self._floor.raise_probability(features, total.chance, probability)
        return probability

    def _compute_counts(
        self, outputs: Float32s, features: Features, total: Total, lead_class: int, unlisted: float
    ) -> _PairCounts:
        """Decode the network's `outputs` for one period, and correct them towards its `total`."""
        probability = self._compute_probability(outputs, features, total)
        expected, expected_sum = compute_expected(outputs, probability)
        if shift := compute_count_shift(total, lead_class, expected_sum + unlisted):
            shift_log_counts(outputs, shift)
            expected, _ = compute_expected(outputs, probability)
        links = self._learner.compute_links(outputs, probability, lead_class)
        blend = self._blend.adjust_expected(features, lead_class, probability, expected)
        return _PairCounts(links, probability, expected, shift, *blend)


def _detach_array[T: np.generic](view: NDArray[T]) -> NDArray[T]:
    """Return `view`, or a copy if it is part of a larger array, which a memo must not retain."""
    return view.copy() if view.base is not None and view.size < view.base.size else view
