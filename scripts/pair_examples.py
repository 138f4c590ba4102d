"""Records the pair network's training examples from one stream, without running that network."""

from collections import deque

import numpy as np

from streampred import Adaptive, Engine, Prediction
from streampred.data import Pairs, orient_pairs
from streampred.features.profiles import SeasonalHistory
from streampred.features.quantization import STEPS_PER_UNIT, FeatureRows
from streampred.features.schema import PAIR_SCHEMA, PUNCTUALITY, find_column
from streampred.models.neural.trainer import Examples
from streampred.times import SECOND_US
from training_streams import TrainingStream, generate_stream

EXAMPLES_PER_STREAM = 12_000
RECORDED_WINDOWS = 110  # per stream, since computing features is the main cost
LEAD_SHARE = 0.4  # of those windows, in which a longer lead is recorded too


class ExampleRecorder(Adaptive):
    """Forecasts only the total, and labels the features of a sample of windows from `stream`."""

    rows_per_window = 400

    def start_recording(self, stream: TrainingStream, rng: np.random.Generator) -> None:
        self.stream, self.rng, self.batches, self.unlearned = stream, rng, [], deque()
        self.window_rate = RECORDED_WINDOWS / len(np.unique(stream.t // stream.settings["window"]))

    def predict(self, observation):
        while self.unlearned and self.unlearned[0][0] <= observation.time_us:
            self.store.regression.learn_counts(0, *self.unlearned.popleft()[1:])
        prediction = Prediction.create_empty()
        prediction.total, prediction.memo = self._totals.predict_total(observation)
        if self.rng.random() < min(self.window_rate, 1) * max(prediction.total.chance, 0.3):
            self.unlearned.append((observation.end_us, *self.record_period(observation)))
            if self.rng.random() < LEAD_SHARE:
                lead_us = int(np.exp(self.rng.uniform(0, 4.2))) * self._schedule.window_us
                period_us = observation.start_us + lead_us, observation.end_us + lead_us
                if period_us[0] <= self.stream.t[-1] * SECOND_US:
                    self.record_period(observation.with_period(period_us))
        return prediction

    def learn(self, prediction, outcome):
        self._totals.learn_total(prediction.memo, outcome.appeared.total)

    def record_period(self, observation) -> tuple[np.ndarray, np.ndarray]:
        """Add the examples of the predicted period; return the regression's inputs and targets."""
        period_us = observation.start_us, observation.end_us
        total, _ = self._totals.predict_total(observation)
        aggregates, features, [inputs] = self.store.compute_candidate_features(
            observation, [period_us], [total], [True]
        )
        features, counts = features.select_period(0), self.count_links(aggregates.pairs, period_us)
        # Negatives that are clearly inactive are subsampled, and weighted to compensate.
        rates = np.where(counts, 1, np.minimum(0.02 + 2 * estimate_activity(features), 1))
        # Punctual pairs are rare, so they are oversampled, which leaves their odds unchanged.
        is_punctual = features.period[:, PUNCTUALITY] > 2 * STEPS_PER_UNIT
        is_rare = is_punctual & (is_punctual.sum() < 0.05 * rates.sum())
        thinning = min(self.rows_per_window / (rates.sum() + 1), 1) * np.where(is_rare, 10, 1)
        rows = np.flatnonzero(self.rng.random(len(rates)) < rates * np.minimum(thinning, 1))
        weights = 1 / rates[rows].astype(np.float32)
        self.batches.append(Examples(features[rows], counts[rows], weights))
        return inputs, counts

    def count_links(self, pairs: Pairs, period_us: tuple[int, int]) -> np.ndarray:
        t, u, v, settings, count = self.stream
        links = slice(*t.searchsorted(np.array(period_us) // SECOND_US))
        rows = pairs.find_rows_by_keys(
            *orient_pairs(u[links].copy(), v[links].copy(), settings.get("directed", False))
        )
        weights = None if count is None else count[links][rows >= 0]
        return np.bincount(rows[rows >= 0], weights, pairs.size).astype(np.float32)


def estimate_activity(features: FeatureRows) -> np.ndarray:
    """Return a rough probability that each pair links."""
    columns = map(find_column, ("pair.allocation_1", "pair.allocation_64", "profile.forecast"))
    logs = features.period[:, list(columns)].max(axis=1)
    share_logs = features.shared[:, find_column("pair.active_share_8")]
    return np.exp(np.minimum(logs, (logs + share_logs) / 2) / STEPS_PER_UNIT)


def compute_importance(examples: Examples) -> np.ndarray:
    """Favour busy pairs, and discount predictable streams, whose gradients would dominate."""
    baselines, errors = np.exp(
        examples.features[:, [0, PAIR_SCHEMA.ids.index("stream.profile_error")]].T / STEPS_PER_UNIT
    )
    by_size = (1 + baselines) ** 0.3
    by_size /= np.average(by_size, weights=examples.weights)
    return (by_size * np.clip(errors / 0.75, 0.2, 1) ** 1.5).astype(np.float32)


def record_examples(stream_index: int) -> Examples | None:
    stream, rng = generate_stream(stream_index), np.random.default_rng([3, stream_index])
    if not len(stream.t):
        return None
    engine = Engine(model=ExampleRecorder(), **stream.settings)
    (model := engine.model).start_recording(stream, rng)
    history = model.store.history
    # Some streams lose their profiles midway, as a checkpoint of an older format does.
    reset_row = int(rng.integers(len(stream.t))) * (rng.random() < 0.08)
    for rows in (slice(reset_row), slice(reset_row, None)):
        history.seasons = SeasonalHistory(engine.schedule)
        history.seasons.import_state(None, history.pairs)
        count = None if stream.count is None else stream.count[rows]
        engine.update_many(stream.t[rows], stream.u[rows], stream.v[rows], count)
    if not any(len(batch.counts) for batch in model.batches):
        return None
    examples = Examples.concatenate_rows(model.batches)
    examples = examples.select_rows(rng.permutation(len(examples.counts))[:EXAMPLES_PER_STREAM])
    return examples._replace(weights=examples.weights * compute_importance(examples))
