"""Two outside models that learn from the exported features, and their walk-forward predictions.

Each has a classifier for whether a pair links, and a regressor for its log count if it does. Both
get the same training sample and the same conversion of those outputs to `links` and `expected`.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from river import linear_model, optim, preprocessing
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from streampred.features.schema import PAIR_SCHEMA

FEATURES = list(PAIR_SCHEMA.ids)
BASELINE, LAST_COUNT = map(FEATURES.index, ("pair.baseline", "metric.pae"))
MIN_EXAMPLES = 20  # of each class; until then, a peer repeats the last window
MIN_PROBABILITY = 0.01  # below it, the regressor is skipped
UNLIKELY_LOG_COUNT = -1.0  # replaces the regressor's output, and has its own bin of residuals
BLOCK_SHARE = 1 / 300  # of the windows so far: the most that are predicted without an update


class Examples(NamedTuple):
    features: np.ndarray
    counts: np.ndarray
    weights: np.ndarray

    @staticmethod
    def concatenate_parts(parts: Iterable[Examples]) -> Examples:
        return Examples(*map(np.concatenate, zip(*parts, strict=True)))

    def select_rows(self, rows: np.ndarray) -> Examples:
        return Examples(*(column[rows] for column in self))

    def select_positives(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the features of the pairs that linked, and their log counts over the baseline."""
        features, counts, _ = self.select_rows(self.counts > 0)
        return features, np.log(counts) - features[:, BASELINE]


class GradientBoosting:
    """Refits both models whenever the number of examples has grown by `GROWTH`."""

    GROWTH, MAX_ROWS = 1.25, 120_000
    # The stream's later columns mostly identify a window, so trees overfit on them.
    COLUMNS = np.s_[:, : FEATURES.index("stream.trend")]
    PARAMETERS = frozendict(
        learning_rate=0.08,
        max_iter=80,
        l2_regularization=20.0,
        max_features=0.15,
        max_bins=63,
        early_stopping=False,
        random_state=0,
    )

    def __init__(self) -> None:
        self._parts: list[Examples] = []
        self._row_count = self._fitted_row_count = 0
        self._rng = np.random.default_rng(0)

    def learn_examples(self, examples: Examples) -> None:
        self._parts.append(examples._replace(features=examples.features[self.COLUMNS]))
        self._row_count += len(examples.counts)
        if self._row_count < self.GROWTH * self._fitted_row_count:
            return
        self._parts, self._fitted_row_count = (
            [Examples.concatenate_parts(self._parts)],
            self._row_count,
        )
        [history] = self._parts
        rows = self._rng.permutation(self._row_count)[: self.MAX_ROWS]
        features, counts, weights = history.select_rows(rows)
        self._classifier = HistGradientBoostingClassifier(**self.PARAMETERS)
        self._classifier.fit(features, counts > 0, weights)
        self._regressor = HistGradientBoostingRegressor(**self.PARAMETERS | {"max_iter": 40})
        self._regressor.fit(*(array[-self.MAX_ROWS :] for array in history.select_positives()))

    def predict_probability(self, features: np.ndarray) -> np.ndarray:
        return self._classifier.predict_proba(features[self.COLUMNS])[:, 1]

    def predict_log_ratio(self, features: np.ndarray) -> np.ndarray:
        return self._regressor.predict(features[self.COLUMNS])


class River:
    """A standard scaler, with logistic and linear regression that learn from mini-batches."""

    BATCH_SIZE, REPLAY_SIZE, LEARNING_RATE = 256, 4096, 0.003

    def __init__(self) -> None:
        self._scaler = preprocessing.StandardScaler()
        self._classifier = linear_model.LogisticRegression(
            optim.Adam(self.LEARNING_RATE), intercept_lr=0.1, intercept_init=-2
        )
        self._regressor = linear_model.LinearRegression(optim.Adam(self.LEARNING_RATE / 3))
        self._recent: list[Examples] = []
        self._rng = np.random.default_rng(0)

    def learn_examples(self, examples: Examples) -> None:
        """Mix in earlier examples, because those of one window share the stream's features."""
        self._scaler.learn_many(pl.DataFrame(examples.features, FEATURES, orient="row"))
        recent = Examples.concatenate_parts([*self._recent, examples])
        self._recent = [recent.select_rows(np.s_[-20_000:])]
        replayed = self._rng.integers(
            len(recent.counts), size=self.REPLAY_SIZE + len(examples.counts)
        )
        sample = Examples.concatenate_parts([examples, recent.select_rows(replayed)])
        sample = sample.select_rows(self._rng.permutation(len(sample.counts)))
        features, weights = (
            self._scale_features(sample.features),
            sample.weights / sample.weights.mean(),
        )
        for rows in self._split_batches(len(features)):
            labels = pl.Series(sample.counts[rows] > 0)
            self._classifier.learn_many(features[rows], labels, pl.Series(weights[rows]))
        features, targets = features.filter(sample.counts > 0), sample.select_positives()[1]
        for rows in self._split_batches(len(features)):
            self._regressor.learn_many(features[rows], pl.Series(targets[rows]))

    def predict_probability(self, features: np.ndarray) -> np.ndarray:
        return self._classifier.predict_proba_many(self._scale_features(features))[:, 1].to_numpy()

    def predict_log_ratio(self, features: np.ndarray) -> np.ndarray:
        return self._regressor.predict_many(self._scale_features(features)).to_numpy().clip(-3, 3)

    def _scale_features(self, features: np.ndarray) -> pl.DataFrame:
        return self._scaler.transform_many(pl.DataFrame(features, FEATURES, orient="row"))

    def _split_batches(self, row_count: int) -> Iterator[slice]:
        return (np.s_[i : i + self.BATCH_SIZE] for i in range(0, row_count, self.BATCH_SIZE))


class CountDistribution:
    """The count of a pair that links, from earlier out-of-sample errors at a similar forecast."""

    BIN_EDGES, MAX_ROWS = (-0.75, 0.25, 0.5, 1, 1.5, 2, 3), 3000

    def __init__(self) -> None:
        self._bins = [np.empty((0, 2)) for _ in range(len(self.BIN_EDGES) + 1)]

    def add_counts(self, log_counts: np.ndarray, counts: np.ndarray) -> None:
        rows, bins = np.column_stack([np.exp(log_counts), counts]), self._find_bins(log_counts)
        for index in np.unique(bins):
            self._bins[index] = np.vstack([self._bins[index], rows[bins == index]])[
                -self.MAX_ROWS :
            ]

    def predict_counts(self, log_counts: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return two rows: each pair's mean count, and its quantile at `levels`."""
        factors, bins = np.ones((2, len(levels))), self._find_bins(log_counts)
        for index, rows in enumerate(self._bins):
            if len(rows) >= MIN_EXAMPLES:
                predicted, actual = rows.T
                ratios, mask = np.sort(actual / predicted), bins == index
                factors[0, mask] = actual.sum() / predicted.sum()
                factors[1, mask] = ratios[(levels[mask] * (len(ratios) - 1)).astype(int)]
        return np.maximum(np.exp(log_counts) * factors, 1)

    def _find_bins(self, log_counts: np.ndarray) -> np.ndarray:
        return np.digitize(log_counts, self.BIN_EDGES)


class WalkForward:
    """Predicts each block of windows with `model`, and only then gives it that block's labels."""

    def __init__(self, model: GradientBoosting | River) -> None:
        self._model, self._distribution = model, CountDistribution()
        self._warm_up: list[Examples] | None = []
        self._true_positives, self._link_count = 1.5, 10.0  # a prior F of 0.3
        self._rng = np.random.default_rng(0)
        self.frames: list[pl.DataFrame] = []

    def process_block(self, block: pl.DataFrame, actual_total: int) -> None:
        """`actual_total` counts all links of the block's windows, as the F-score does."""
        features = block.select(FEATURES).to_numpy(order="c")
        probability, log_counts = self._predict_outputs(features)
        # One more link raises F exactly if its probability is above F/2.
        threshold = self._true_positives / self._link_count
        levels = 1 - threshold / np.maximum(probability, threshold)
        means, quantiles = self._distribution.predict_counts(log_counts, levels)
        links = quantiles.round() * (probability > threshold)
        values = {"links": links, "probability": probability, "expected": probability * means}
        self.frames.append(block.select("start", "end", "u", "v", **values))
        if block["label_count"].has_nulls():
            return
        counts = block["label_count"].to_numpy()
        self._true_positives += np.minimum(links, counts).sum()
        self._link_count += links.sum() + actual_total
        self._distribution.add_counts(log_counts[counts > 0], counts[counts > 0])
        rates = np.where(counts > 0, 1, np.minimum(0.02 + 5 * probability, 1))
        is_sampled = self._rng.random(len(rates)) < rates
        if is_sampled.any():
            self._learn_examples(Examples(features, counts, 1 / rates).select_rows(is_sampled))

    def _predict_outputs(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._warm_up is not None:
            return np.where(features[:, LAST_COUNT] > 0, 0.4, 0.05), features[:, BASELINE]
        probability = self._model.predict_probability(features).clip(1e-6, 1 - 1e-6)
        log_counts = np.full(len(features), UNLIKELY_LOG_COUNT)
        if len(likely := features[is_likely := probability > MIN_PROBABILITY]):
            log_counts[is_likely] = likely[:, BASELINE] + self._model.predict_log_ratio(likely)
        return probability, log_counts

    def _learn_examples(self, examples: Examples) -> None:
        if self._warm_up is not None:
            self._warm_up = [examples := Examples.concatenate_parts([*self._warm_up, examples])]
            if np.bincount(examples.counts > 0, minlength=2).min() < MIN_EXAMPLES:
                return
            self._warm_up = None
        self._model.learn_examples(examples)


def split_blocks(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Regroup the feature table into blocks of whole windows, which are single ones at first."""
    parts: list[pl.DataFrame] = []
    window_count = block_end = 0
    for frame in frames:
        for part in frame.partition_by("start"):
            if not parts or part["start"][0] != parts[-1]["start"][0]:
                if parts and window_count >= block_end:
                    yield pl.concat(parts)
                    parts, block_end = [], window_count * (1 + BLOCK_SHARE)
                window_count += 1
            parts.append(part)
    yield pl.concat(parts)
