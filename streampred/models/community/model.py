"""The `community` model: the method of Rossetti et al., trained online."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self, override

import numpy as np

from streampred.communities import (
    DEFAULT_DETECTOR,
    CandidateConfig,
    Candidates,
    CommunityTracks,
    Detector,
    GroupsOption,
    Snapshot,
    log_truncation_warning,
    make_detector,
    propose_all_pairs,
    resolve_groups_path,
)
from streampred.data import (
    NO_PAIRS,
    Communities,
    FeatureContribution,
    Names,
    Outcome,
    Prediction,
    State,
)
from streampred.metrics import Observation
from streampred.models.base import Model, StreamContext
from streampred.models.community.classifiers import check_classifier
from streampred.models.community.features import CommunityFeatureExtractor
from streampred.models.community.pair_classifier import InterCommunityPredictor, PairClassifier
from streampred.models.neural.prediction import NetworkPrediction
from streampred.native import Int64s

_FIT_EPOCHS = 8
# The pairs in a snapshot's detected communities, above which the largest omit their distant pairs.
_SPARSE_THRESHOLD = 10_000


class SnapshotState(NamedTuple):
    time_us: int  # the end of the snapshot
    candidates: Candidates
    between: Prediction  # for pairs of community ids


@dataclass(kw_only=True)
class CommunityPrediction(NetworkPrediction):
    detected_communities: Communities
    extractor: CommunityFeatureExtractor

    @override
    def explain_row(self, row: int) -> list[FeatureContribution]:
        decode_value = self.extractor.decode_value
        return [
            FeatureContribution(
                name, factor, decode_value(column, value), decode_value(column, mean)
            )
            for column, (name, factor, value, mean) in enumerate(super().explain_row(row))
        ]

    @override
    def get_communities(self) -> Communities:
        return self.detected_communities

    @override
    def erase_nodes(self, node_keys: Int64s) -> Self:
        ids, nodes, cores, between, names = self.detected_communities
        mask = ~np.isin(nodes, node_keys)
        communities = Communities(ids[mask], nodes[mask], cores[mask], between, names)
        return replace(super().erase_nodes(node_keys), detected_communities=communities)

    @override
    def export_model_data(self) -> State:
        return super().export_model_data() | {"communities": self.detected_communities[:4]}


class Community(Model):
    """Classifies pairs by one-step forecasts of their features inside communities.

    Each observation period is one snapshot.

    Args:
        detector: `"louvain"` (the default), `"demon"`, `"infomap"` or a `Detector`.
        groups: Fixed communities that replace `detector`: a file path, or a mapping from each node
            to one or several groups.
        forecaster: `"lv"` (last value), `"av"` (mean), `"ma"` or `"maN"` (moving average of 4 or N
            snapshots), or `"lr"` (linear regression).
        features: A comma-separated list of `structural`, `topological`, `community`, `counts`,
            `paper` and `all`.
        classifier: A scikit-learn or River classifier that replaces the network's probabilities.
        expire: The number of non-empty snapshots without a shared community after which a pair is
            no longer a candidate.
    """

    choices = ("detector", "groups", "forecaster", "features", "classifier", "expire")

    def __init__(
        self,
        detector: str | Detector | None = None,
        groups: GroupsOption | None = None,
        forecaster: str = "ma",
        features: str = "all",
        classifier: Any = None,
        expire: int = 4,
    ) -> None:
        if groups is None and str(detector).lower() == DEFAULT_DETECTOR:
            detector = None  # so that checkpoints match whether or not the default is explicit
        self.detector, self.groups = detector, resolve_groups_path(groups)
        self.forecaster, self.features = forecaster, features
        self.classifier, self.expire = classifier, expire
        if classifier is not None:
            check_classifier(classifier)

    @override
    def start(self, stream: StreamContext) -> None:
        self._stream, self._detector = stream, make_detector(self.detector, self.groups)
        self._config = CandidateConfig.from_options(
            self.forecaster, self.expire, stream.max_candidates
        )
        self._propose = partial(
            propose_all_pairs,
            sparse_threshold=_SPARSE_THRESHOLD if self.groups is None else math.inf,
        )
        self._extractor = CommunityFeatureExtractor(self.features, stream.directed)
        self._pair_classifier = PairClassifier(self._extractor.names, self.classifier, stream.seed)
        self._inter_community = InterCommunityPredictor(
            self._config, self.features, self.classifier, stream.seed
        )
        self._tracks, self._has_warned = CommunityTracks(), False
        # With a step shorter than the observation period, only disjoint snapshots are committed.
        self._committed: SnapshotState | None = None
        self._tick_cache: tuple[Observation, SnapshotState] | None = None

    @override
    def tick(self, observation: Observation) -> None:
        if not observation.linked.total:
            return
        commit = self._committed is None or self._committed.time_us <= observation.from_us
        snapshot_state, self._tracks = self._process_snapshot(observation, commit)
        self._committed = snapshot_state if commit else self._committed
        self._tick_cache = observation, snapshot_state
        if snapshot_state.candidates.is_truncated and not self._has_warned:
            self._has_warned = True
            log_truncation_warning()

    @override
    def predict(self, observation: Observation) -> Prediction:
        snapshot_state, tracks = self._committed, self._tracks
        if self._tick_cache and self._tick_cache[0] is observation:
            snapshot_state = self._tick_cache[1]
        elif snapshot_state is None or snapshot_state.time_us != observation.time_us:
            snapshot_state, tracks = self._process_snapshot(observation, commit=False)
        _, candidates, between = snapshot_state
        features = self._extractor.extract_features(candidates, self._config, candidates.pairs)
        prediction = self._pair_classifier.predict(candidates.pairs, features)
        return self._extend_prediction(
            prediction, tracks.select_rows(tracks.absence_counts == 0), between
        )

    @override
    def nothing(self) -> Prediction:
        empty = Prediction(NO_PAIRS, np.empty(0), np.empty(0))
        return self._extend_prediction(empty, CommunityTracks(), empty)

    @override
    def learn(self, prediction: Prediction, outcome: Outcome) -> None:
        self._pair_classifier.learn(prediction, outcome)
        self._inter_community.learn()

    @override
    def fit(self, prediction: Prediction, outcome: Outcome, rng: np.random.Generator) -> None:
        for _ in range(_FIT_EPOCHS):
            self.learn(prediction, outcome)

    @override
    def node_keys(self) -> Int64s:
        parts = [self._committed.candidates.get_node_keys()] if self._committed else []
        return np.concatenate([self._tracks.nodes, self._pair_classifier.get_node_keys(), *parts])

    @override
    def forget(self, keys: Int64s) -> None:
        self._pair_classifier.erase_nodes(keys)
        self._tracks = self._tracks.select_rows(~np.isin(self._tracks.nodes, keys))
        self._tick_cache = None
        if committed := self._committed:
            self._committed = committed._replace(candidates=committed.candidates.drop_nodes(keys))

    @override
    def narrow(self, memo: Any, rows: Int64s) -> Any:
        return memo[rows]

    @property
    @override
    def weights(self) -> dict[str, object]:
        return self._pair_classifier.learner.compute_group_importance(self._extractor.groups)

    @override
    def state(self) -> State:
        return {
            "committed": self._committed,
            "tracks": self._tracks,
            "pair_classifier": self._pair_classifier.export_state(),
            "between": self._inter_community.export_state(),
        }

    @override
    def restore(self, state: State) -> None:
        self._committed, self._tracks = state["committed"], state["tracks"]
        self._pair_classifier.import_state(state["pair_classifier"])
        self._inter_community.import_state(state["between"])

    def import_model_data(self, prediction: Prediction, state: State, names: Names) -> Prediction:
        ids, nodes, cores, between = state["communities"]
        return replace(
            self._extend_prediction(prediction, CommunityTracks(), between),
            **CommunityPrediction.import_network_fields(state),
            detected_communities=Communities(ids, nodes, cores, between, self._detector.names),
        )

    def recover_model_data(self, prediction: Prediction, issued_us: int) -> State:
        tracks = self._tracks.select_rows(self._tracks.absence_counts == 0)
        between = self._committed.between if self._committed else Prediction.create_empty()
        return self._extend_prediction(prediction, tracks, between).export_model_data()

    def _extend_prediction(
        self, prediction: Prediction, tracks: CommunityTracks, between: Prediction
    ) -> CommunityPrediction:
        return CommunityPrediction(
            **vars(prediction),
            features=np.empty((0, 0), np.int16) if prediction.memo is None else prediction.memo,
            feature_names=["typical links when active", *self._extractor.names],
            network=self._pair_classifier.learner.network,
            detected_communities=Communities(*tracks[:3], between, self._detector.names),
            extractor=self._extractor,
        )

    def _process_snapshot(
        self, observation: Observation, commit: bool
    ) -> tuple[SnapshotState, CommunityTracks]:
        schedule, candidates, gap = self._stream.schedule, Candidates(), 0
        if self._committed:
            # The scheduler skips idle periods, so empty snapshots are counted from elapsed time.
            candidates = self._committed.candidates
            elapsed_us = schedule.compute_included_us(self._committed.time_us, observation.from_us)
            gap = max(round(elapsed_us / max(schedule.observe_us, schedule.step_us) - 0.01), 0)
        cover = self._detector.compute_cover(
            Snapshot.from_observation(observation), self._stream.seed
        )
        candidates = candidates.add_snapshot(cover, self._config, gap, self._propose)
        tracks, between = self._tracks, Prediction.create_empty()
        if not self._stream.is_scored_only:
            tracks, ids = tracks.add_cover(cover, self._detector.names is not None)
            between = self._inter_community.predict(cover, ids, commit)
        return SnapshotState(observation.time_us, candidates, between), tracks
