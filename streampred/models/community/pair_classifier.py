"""Online prediction of link probabilities and counts, for pairs of nodes or of communities."""

from typing import Any

import numpy as np

from streampred.communities import CandidateConfig, Candidates, Cover, build_community_graph
from streampred.data import (
    CLASS_THRESHOLD,
    NO_COUNTS,
    Outcome,
    PairCounts,
    Pairs,
    Prediction,
    State,
)
from streampred.features.quantization import STEPS_PER_UNIT, Features
from streampred.models.community.classifiers import RefittingClassifier
from streampred.models.community.features import CommunityFeatureExtractor
from streampred.models.neural import counts
from streampred.models.neural.learner import PairLearner, TrainingConfig
from streampred.models.neural.network import Network
from streampred.native import Int64s

TRAINING_CONFIG = TrainingConfig(
    learning_rate=3e-3,
    adam_epsilon=1e-3,
    batch_size=256,
    replay_capacity=1 << 15,
    recency_exponent=1.5,
    initial_replay_ratio=32,
    final_replay_ratio=2,
    warmup_steps=500,
    max_steps=64,
    averaging_steps=32,
)

_HIDDEN_SIZES, _INITIAL_LOGIT = (48, 24), -4.0
# The first of these features that is selected gets this initial weight in the logit.
_PRIOR_WEIGHTS = {"recent links": 2.4, "Adamic-Adar": 1.2, "smaller degree": 1.0, "density": 0.4}


class PairClassifier:
    """Predicts each pair's count distribution with a network that starts untrained.

    If `classifier` is not None, its probabilities replace the network's once it has been fitted.
    """

    def __init__(self, feature_names: list[str], classifier: Any, seed: int) -> None:
        self._rng = rng = np.random.default_rng(seed % 2**64)
        self.learner = PairLearner(_create_network(feature_names, rng), TRAINING_CONFIG, rng)
        self._custom = (
            None if classifier is None else RefittingClassifier(classifier, feature_names, seed)
        )

    def predict(self, pairs: Pairs, features: Features) -> Prediction:
        outputs = self.learner.network.compute_outputs(features)
        fitted = self._custom and self._custom.fitted
        probability = (
            fitted.predict_probabilities(features)
            if fitted
            else counts.compute_link_probability(outputs)
        )
        links = self.learner.compute_links(outputs, probability)
        return Prediction(pairs, links, probability, memo=features)

    def learn(self, prediction: Prediction, outcome: Outcome) -> None:
        link_counts = self.learner.learn_outcome(prediction, prediction.memo, outcome)
        if self._custom:
            self._custom.add_examples(prediction.memo, link_counts, prediction.pairs, self._rng)

    def get_node_keys(self) -> Int64s:
        node_keys = self.learner.get_node_keys()
        return np.append(node_keys, self._custom.node_pairs) if self._custom else node_keys

    def erase_nodes(self, node_keys: Int64s) -> None:
        self.learner.erase_nodes(node_keys)
        if self._custom:
            self._custom.erase_nodes(node_keys)

    def export_state(self) -> State:
        return self.learner.export_state() | {
            "custom_classifier": self._custom and self._custom.export_state(),
        }

    def import_state(self, state: State) -> None:
        self.learner.import_state(state)
        if self._custom:
            self._custom.import_state(state["custom_classifier"])


class InterCommunityPredictor:
    """Predicts the links between communities in the next non-empty snapshot.

    It applies the pair method to the graph of communities, so its state contains no node keys.
    """

    def __init__(self, config: CandidateConfig, features: str, classifier: Any, seed: int) -> None:
        self._config, self._candidates = config, Candidates()
        self._extractor = CommunityFeatureExtractor(features, directed=False, between=True)
        self._classifier = PairClassifier(self._extractor.names, classifier, seed)
        self._pending: Prediction | None = None  # its outcome is the next committed snapshot
        self._labelled: tuple[Prediction, PairCounts] | None = None  # the input of `learn`

    def predict(self, cover: Cover, ids: Int64s, commit: bool) -> Prediction:
        """Predict links between the community `ids` of `cover`. Only `commit` updates the state."""
        graph = build_community_graph(cover, ids)
        candidates = self._candidates.add_snapshot(
            Cover.create_single_community(graph), self._config
        )
        pairs = candidates.select_unexpired(ids)
        features = self._extractor.extract_features(candidates, self._config, pairs)
        prediction = self._classifier.predict(pairs, features)
        if commit:
            self._labelled = (self._pending, graph.linked) if self._pending else None
            self._candidates, self._pending = candidates, prediction
        return prediction.drop_memo()

    def learn(self) -> None:
        if self._labelled:
            (prediction, appeared), self._labelled = self._labelled, None
            outcome = Outcome.from_counts(
                prediction.pairs, prediction.links, NO_COUNTS, appeared, CLASS_THRESHOLD
            )
            self._classifier.learn(prediction, outcome)

    def export_state(self) -> State:
        return {
            "candidates": self._candidates,
            "pending": self._pending,
            "labelled": self._labelled,
            "pair_classifier": self._classifier.export_state(),
        }

    def import_state(self, state: State) -> None:
        self._candidates = state["candidates"]
        self._pending, self._labelled = state["pending"], state["labelled"]
        self._classifier.import_state(state["pair_classifier"])


def _create_network(feature_names: list[str], rng: np.random.Generator) -> Network:
    # Decoded features range from 0 to about 4. This sample has mean 1 and standard deviation 2.
    sample = np.repeat(
        STEPS_PER_UNIT * np.array([[-1], [3]], np.int16), 1 + len(feature_names), axis=1
    )
    network = Network.create_random(sample, _HIDDEN_SIZES, rng)
    logit_weights = network.layers.shortcut[:, counts.LOGIT]
    logit_weights[-1] = _INITIAL_LOGIT
    if name := next((name for name in _PRIOR_WEIGHTS if name in feature_names), None):
        logit_weights[1 + feature_names.index(name)] = _PRIOR_WEIGHTS[name]
        logit_weights[-1] += _PRIOR_WEIGHTS[name] / 2
    return network
