"""Adapters for user-supplied scikit-learn and River classifiers."""

from typing import Any

import numpy as np
from river import base
lazy from scipy.special import expit
lazy from sklearn.base import clone

from streampred.data import Pairs, State
from streampred.errors import InputError
from streampred.features.quantization import STEPS_PER_UNIT, Features
from streampred.models.neural.trainer import Examples
from streampred.native import Float32s, Float64s, Int64s, Mask

_BLOCK_ROWS = 1 << 16
_MAX_EXAMPLES, _MIN_EXAMPLES_PER_CLASS = 20_000, 10
_REFIT_GROWTH = 1.25  # the growth factor of the example count that triggers a refit
_MAX_POSITIVES, _NEGATIVES_PER_POSITIVE = 500, 4  # sampled per window


def check_classifier(classifier: Any) -> None:
    has_scores = hasattr(classifier, "predict_proba") or hasattr(classifier, "decision_function")
    is_sklearn = has_scores and hasattr(classifier, "fit") and hasattr(classifier, "get_params")
    is_river = isinstance(classifier, base.Estimator) and hasattr(classifier, "predict_proba_one")
    if isinstance(classifier, type) or not (is_sklearn or is_river):
        raise InputError(
            "classifier must be an instance of a River classifier, or of a scikit-learn classifier"
            f" with predict_proba or decision_function, not {classifier!r:.60}"
        )


def sample_rows(
    labels: Mask, max_positives: int, max_negatives: int, rng: np.random.Generator
) -> tuple[Int64s, Float32s]:
    """Return a shuffled, stratified sample of row indices, and their inverse sampling rates."""
    samples, weights = [], np.empty(2, np.float32)
    for label, max_count in enumerate((max_negatives, max_positives)):
        rows = np.flatnonzero(labels == label)
        samples.append(rng.choice(rows, min(len(rows), max_count), replace=False))
        weights[label] = len(rows) / max(len(samples[label]), 1)
    rows = rng.permutation(np.concatenate(samples))
    return rows, weights[labels[rows].astype(np.intp)]


class FittedClassifier:
    """A clone of `classifier` fitted to `examples`, which must include both classes.

    Not every classifier accepts sample weights, so the predicted odds are corrected instead.
    """

    def __init__(
        self, classifier: Any, examples: Examples, feature_names: list[str], seed: int
    ) -> None:
        self.feature_names, labels, weights = feature_names, examples.counts > 0, examples.weights
        self._odds_ratio = float(weights[labels].mean() / weights[~labels].mean())
        inputs, seed = _decode_inputs(examples.features), seed % 2**32
        if isinstance(classifier, base.Estimator):
            is_unseeded = getattr(classifier, "seed", 0) is None
            self._classifier: Any = classifier.clone({"seed": seed} if is_unseeded else None)
            for row, label in zip(inputs, labels.tolist(), strict=True):
                self._classifier.learn_one(self._to_dict(row), label)  # type: ignore[attr-defined]
        else:
            seeds = {
                name: seed
                for name, value in classifier.get_params().items()
                if name.endswith("random_state") and value is None
            }
            self._classifier = clone(classifier)
            self._classifier.set_params(**seeds).fit(inputs, labels.astype(np.int64))

    def predict_probabilities(self, features: Features) -> Float64s:
        uncorrected = np.empty(len(features))
        for start in range(0, len(features), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            uncorrected[rows] = self._predict_uncorrected(_decode_inputs(features[rows]))
        return uncorrected * self._odds_ratio / (uncorrected * self._odds_ratio + 1 - uncorrected)

    def _predict_uncorrected(self, inputs: Float64s) -> Any:
        if predict_row := getattr(self._classifier, "predict_proba_one", None):
            return [predict_row(self._to_dict(row)).get(True, 0.0) for row in inputs]
        if hasattr(self._classifier, "predict_proba"):
            return self._classifier.predict_proba(inputs)[:, 1]
        return expit(self._classifier.decision_function(inputs))

    def _to_dict(self, row: Float64s) -> dict[str, float]:
        return dict(zip(self.feature_names, row.tolist(), strict=True))


class RefittingClassifier:
    """Refits `classifier` periodically to the most recent examples of a stream.

    The state holds the examples instead of the classifier, so checkpoints need no pickle and
    erasing a node also removes it from the fit. `fitted` is None until there are enough examples.
    """

    def __init__(self, classifier: Any, feature_names: list[str], seed: int) -> None:
        self._classifier, self._feature_names, self._seed = classifier, feature_names, seed
        self._examples = Examples.allocate_rows(0, 1 + len(feature_names))
        self.node_pairs = np.empty((0, 2), np.int64)  # the node keys of each example
        self._fitted_count = 0  # the length of the prefix of the examples that `fitted` used
        self.fitted: FittedClassifier | None = None

    def add_examples(
        self, features: Features, link_counts: Float32s, pairs: Pairs, rng: np.random.Generator
    ) -> None:
        positive_count = min(int(np.count_nonzero(link_counts)), _MAX_POSITIVES)
        negative_count = _NEGATIVES_PER_POSITIVE * (positive_count + 1)
        rows, weights = sample_rows(link_counts > 0, positive_count, negative_count, rng)
        sample = Examples(features[rows], link_counts[rows], weights)
        self._examples = Examples.concatenate_rows([self._examples, sample])
        self.node_pairs = np.concatenate([self.node_pairs, np.column_stack(pairs.keys(rows))])
        if len(self.node_pairs) > _REFIT_GROWTH * self._fitted_count:
            self._retain_and_refit(np.arange(len(self.node_pairs))[-_MAX_EXAMPLES:], _MAX_EXAMPLES)

    def erase_nodes(self, node_keys: Int64s) -> None:
        rows = np.flatnonzero(~np.isin(self.node_pairs, node_keys).any(axis=1))
        if len(rows) < len(self.node_pairs):
            self._retain_and_refit(rows, int(rows.searchsorted(self._fitted_count)))

    def export_state(self) -> State:
        return {
            "examples": self._examples,
            "node_pairs": self.node_pairs,
            "fitted_count": self._fitted_count,
        }

    def import_state(self, state: State) -> None:
        self._examples, self.node_pairs = state["examples"], state["node_pairs"]
        self._retain_and_refit(np.arange(len(self.node_pairs)), state["fitted_count"])

    def _retain_and_refit(self, rows: Int64s, max_fitted_count: int) -> None:
        self._examples, self.node_pairs = self._examples.select_rows(rows), self.node_pairs[rows]
        self._fitted_count = min(max_fitted_count, len(rows))
        examples, self.fitted = self._examples.select_rows(np.arange(self._fitted_count)), None
        if min(np.bincount(examples.counts > 0, minlength=2)) >= _MIN_EXAMPLES_PER_CLASS:
            self.fitted = FittedClassifier(
                self._classifier, examples, self._feature_names, self._seed
            )


def _decode_inputs(features: Features) -> Float64s:
    # Column 0 is the baseline count, which only the network uses.
    return features[:, 1:] / STEPS_PER_UNIT
