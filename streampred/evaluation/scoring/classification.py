"""Binary classification scores for the probability that a candidate pair links."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from streampred.features.quantization import Features
from streampred.models.community.classifiers import FittedClassifier, sample_rows
from streampred.native import Float64s, Int64s, Mask

LIFT_FRACTION = 0.1

_MAX_POSITIVES, _MAX_NEGATIVES = 2000, 6000  # sample sizes for permutation importance


class RocCurve(NamedTuple):
    """The vertices of a ROC curve, as counts. Tied probabilities form one straight segment."""

    false_positives: Int64s
    true_positives: Int64s

    @staticmethod
    def from_probabilities(probabilities: Float64s, labels: Mask) -> RocCurve:
        """Sort each class once. scikit-learn would rank all rows again for each score."""
        thresholds = np.unique(probabilities[labels])

        def count_selected(mask: Mask) -> Int64s:
            values = np.sort(probabilities[mask])
            ranks = np.column_stack(
                [values.searchsorted(thresholds, side) for side in ("left", "right")]
            )
            return np.concatenate([[0], len(values) - ranks.ravel()[::-1], [len(values)]])

        return RocCurve(count_selected(~labels), count_selected(labels))

    def compute_auc(self) -> float:
        false_rates, true_rates = self._compute_rates()
        return float(np.trapezoid(true_rates, false_rates))

    def compute_average_precision(self) -> float:
        precisions = self.true_positives / np.maximum(self.true_positives + self.false_positives, 1)
        return float(np.diff(self._compute_rates()[1]) @ precisions[1:])

    def compute_lifts(self, fractions: Float64s) -> Float64s:
        """Return the lift of the top `fractions` of the ranking."""
        counts = self.true_positives + self.false_positives
        return np.interp(fractions, counts / counts[-1], self._compute_rates()[1]) / fractions

    def sample_curves(self) -> dict[str, Any]:
        # Sampling evenly by L1 arc length preserves the steep start of the ROC curve.
        rates, fractions = self._compute_rates(), np.arange(1, 101) / 100
        arc_lengths, samples = rates[0] + rates[1], np.linspace(0, 2, 401)
        return {
            "roc": [np.interp(samples, arc_lengths, axis).round(5).tolist() for axis in rates],
            "lift": (fractions.tolist(), self.compute_lifts(fractions).tolist()),
        }

    def _compute_rates(self) -> list[Float64s]:
        return [counts / counts[-1] for counts in self]


@dataclass(repr=False)
class ClassificationScores:
    """`auc`, `average_precision` and `lift` are None unless both classes are present."""

    candidates: int
    positives: int
    auc: float | None
    average_precision: float | None
    accuracy: float | None
    precision: float
    recall: float
    lift: float | None  # the positive rate in the top decile, divided by the overall rate
    coverage: float  # the fraction of the pairs that linked that were candidates
    link_coverage: float  # `coverage`, with each pair weighted by its link count
    curves: dict[str, tuple[list[float], list[float]]]  # "roc" and "lift"; empty if `auc` is None

    @staticmethod
    def from_probabilities(
        probabilities: Float64s, labels: Mask, coverage: float, link_coverage: float
    ) -> ClassificationScores:
        positive_count, predicted = int(labels.sum()), probabilities > 0.5
        true_positive_count = int((predicted & labels).sum())
        roc = (
            RocCurve.from_probabilities(probabilities, labels)
            if 0 < positive_count < len(labels)
            else None
        )
        return ClassificationScores(
            candidates=len(labels),
            positives=positive_count,
            auc=roc.compute_auc() if roc else None,
            average_precision=roc.compute_average_precision() if roc else None,
            accuracy=float(np.mean(predicted == labels)) if len(labels) else None,
            precision=true_positive_count / max(int(predicted.sum()), 1),
            recall=true_positive_count / max(positive_count, 1),
            lift=float(roc.compute_lifts(np.array(LIFT_FRACTION))) if roc else None,
            coverage=coverage,
            link_coverage=link_coverage,
            curves=roc.sample_curves() if roc else {},
        )

    def to_dict(self) -> dict[str, Any]:
        """Return every score by name, without the `curves`."""
        names = (field.name for field in fields(ClassificationScores))
        return {name: getattr(self, name) for name in names if name != "curves"}


def compute_permutation_importance(
    classifier: FittedClassifier, features: Features, labels: Mask, rng: np.random.Generator
) -> dict[str, float]:
    """Return the decrease in AUC when each feature is shuffled, largest first."""
    if labels.all() or not labels.any():
        return {}
    rows, _ = sample_rows(labels, _MAX_POSITIVES, _MAX_NEGATIVES, rng)
    features, labels = features[rows], labels[rows]

    def compute_auc(sample: Features) -> float:
        probabilities = classifier.predict_probabilities(sample)
        return RocCurve.from_probabilities(probabilities, labels).compute_auc()

    auc, decreases = compute_auc(features), {}
    for column, name in enumerate(classifier.feature_names, 1):
        shuffled = features.copy()
        rng.shuffle(shuffled[:, column])
        decreases[name] = auc - compute_auc(shuffled)
    return dict(sorted(decreases.items(), key=lambda item: -item[1]))
