"""Temporal validation: trains a classifier on earlier snapshots and tests it on the last."""

from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from streampred.communities import CandidateConfig, Candidates, Cover, Proposer, Snapshot
from streampred.data import Pairs
from streampred.evaluation.scoring.classification import ClassificationScores
from streampred.features.quantization import Features
from streampred.models.community.classifiers import FittedClassifier, sample_rows
from streampred.models.community.features import CommunityFeatureExtractor
from streampred.models.neural.trainer import Examples
from streampred.native import Float64s, Int64s, Mask

MIN_TRAINING_POSITIVES = 500  # below this, earlier snapshots are added to the training set
MAX_TRAINING_SNAPSHOTS = 32

_MAX_POSITIVES, _MAX_NEGATIVES = 50_000, 200_000  # training examples per snapshot
_NEGATIVES_PER_POSITIVE, _MIN_NEGATIVES = 20, 2000


class SnapshotInput(NamedTuple):
    cover: Cover  # the communities on which features are computed
    proposer: Proposer
    gap: int  # the number of empty snapshots directly before this one
    eligible_nodes: Int64s | None = None  # restricts the candidates for the next snapshot


class LabelledCandidates(NamedTuple):
    """The candidate pairs before a snapshot, labelled by whether they link in it."""

    candidates: Candidates
    pairs: Pairs
    labels: Mask
    coverage: float
    link_coverage: float
    over_budget_count: int  # earlier snapshots whose candidates exceeded `max_candidates`


class Dataset(NamedTuple):
    """The training examples, and the test candidates with their `features`."""

    examples: Examples
    training_snapshot_count: int
    test_set: LabelledCandidates
    features: Features
    feature_names: list[str]


class ValidationResult(NamedTuple):
    scores: ClassificationScores
    classifier: FittedClassifier
    probabilities: Float64s


@dataclass
class TemporalValidation:
    candidate_config: CandidateConfig
    classifier: Any
    balanced: bool
    seed: int
    is_cancelled: bool = False  # set by another thread, to end `build_dataset`

    def build_dataset(
        self, inputs: Sequence[SnapshotInput], extractor: CommunityFeatureExtractor
    ) -> Dataset | None:
        """Return None if the training set does not contain both classes."""
        rng, config = np.random.default_rng(self.seed % 2**64), self.candidate_config
        # The factor 20 allows for few of the pairs that link being candidates.
        pair_counts = [entry.cover.snapshot.linked.pairs.size for entry in inputs[1:-1]]
        batch_count = _count_training_snapshots(inputs, pair_counts, 20 * MIN_TRAINING_POSITIVES)
        labelled_sets = self._label_candidates(inputs, len(inputs) - 1 - batch_count)
        batches = []
        for candidates, pairs, labels, *_ in islice(labelled_sets, batch_count):
            rows, weights = self._sample_rows(labels, rng)
            sorted_rows, ranks = np.unique(rows, return_inverse=True)
            features = extractor.extract_features(
                candidates, config, pairs.select_rows(sorted_rows)
            )
            batches.append(Examples(features[ranks], labels[rows].astype(np.float32), weights))
        positive_counts = [int(batch.counts.sum()) for batch in batches]
        snapshot_count = _count_training_snapshots(inputs, positive_counts, MIN_TRAINING_POSITIVES)
        examples = Examples.concatenate_rows(batches[-snapshot_count:])
        if examples.counts.all() or not examples.counts.any():
            return None
        test_set = next(labelled_sets)
        if self.balanced:
            rows = np.sort(self._sample_rows(test_set.labels, rng)[0])
            test_set = test_set._replace(
                pairs=test_set.pairs.select_rows(rows), labels=test_set.labels[rows]
            )
        features = extractor.extract_features(test_set.candidates, config, test_set.pairs)
        test_set = test_set._replace(candidates=Candidates())  # frees the feature series
        return Dataset(examples, snapshot_count, test_set, features, extractor.names)

    def train_and_test(self, dataset: Dataset) -> ValidationResult:
        examples, _, test_set, features, feature_names = dataset
        classifier = FittedClassifier(self.classifier, examples, feature_names, self.seed)
        probabilities = classifier.predict_probabilities(features)
        scores = ClassificationScores.from_probabilities(
            probabilities, test_set.labels, test_set.coverage, test_set.link_coverage
        )
        return ValidationResult(scores, classifier, probabilities)

    def _label_candidates(
        self, inputs: Sequence[SnapshotInput], first_index: int
    ) -> Iterator[LabelledCandidates]:
        """Yield one set per input from `first_index` on. Only its labels depend on that input."""
        config = self.candidate_config
        empty_cover = Cover.create_single_community(Snapshot.create_empty())
        candidates, over_budget_count = Candidates(), 0
        for index, (previous, target) in enumerate(pairwise(inputs), 1):
            if self.is_cancelled:
                raise CancelledError
            candidates = candidates.add_snapshot(
                previous.cover, config, previous.gap, previous.proposer
            )
            over_budget_count += candidates.is_truncated
            if index >= first_index:
                current = (
                    candidates.add_snapshot(empty_cover, config, target.gap - 1)
                    if target.gap
                    else candidates
                )
                pairs = current.select_unexpired(previous.eligible_nodes)
                appeared = target.cover.snapshot.linked
                rows, labels = pairs.find_rows(appeared.pairs), np.zeros(pairs.size, bool)
                labels[rows[rows >= 0]] = True
                yield LabelledCandidates(
                    current,
                    pairs,
                    labels,
                    int(labels.sum()) / max(len(rows), 1),
                    int(appeared.counts[rows >= 0].sum()) / max(appeared.total, 1),
                    over_budget_count,
                )

    def _sample_rows(self, labels: Mask, rng: np.random.Generator) -> tuple[Int64s, Any]:
        """Return the sampled row indices and their weights."""
        positive_count = int(labels.sum())
        if self.balanced:
            class_size = min(positive_count, len(labels) - positive_count)
            rows, _ = sample_rows(labels, class_size, class_size, rng)
            return rows, np.ones(2 * class_size, np.float32)
        negative_count = _NEGATIVES_PER_POSITIVE * positive_count + _MIN_NEGATIVES
        return sample_rows(labels, _MAX_POSITIVES, min(negative_count, _MAX_NEGATIVES), rng)


def _count_training_snapshots(
    inputs: Sequence[SnapshotInput], counts: list[int], min_total: int
) -> int:
    """Return how many snapshots before the last are needed for `counts` to sum to `min_total`.

    `counts` is aligned with the end of `inputs[:-1]`. Snapshots that follow a gap, such as a night,
    have a different distribution, so only those that match the last in this respect are summed.
    """
    matches = [bool(entry.gap) == bool(inputs[-1].gap) for entry in inputs[-1 - len(counts) : -1]]
    totals = np.cumsum(np.multiply(counts, matches)[::-1])
    return min(int(totals.searchsorted(min_total)) + 1, len(counts), MAX_TRAINING_SNAPSHOTS)
