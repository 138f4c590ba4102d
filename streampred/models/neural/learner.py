"""Online training from a replay buffer of recent examples."""

from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, override

import numpy as np
from numpy.typing import NDArray

from streampred.data import Outcome, Prediction, State
from streampred.event_time import LEAD_CLASS_COUNT
from streampred.features.quantization import FeatureRows, Features
from streampred.models.neural.counts import compute_upper_quantile
from streampred.models.neural.network import Network
from streampred.models.neural.prediction import compute_ablation_importance
from streampred.models.neural.trainer import Examples, Trainer
from streampred.native import (
    Float32s,
    Float64s,
    Int32s,
    Int64s,
    compile_kernel,
    pad_rows,
    run_in_background,
)

_IMPORTANCE_SAMPLE_SIZE, _MIN_BACKGROUND_STEPS = 128, 2
_MAX_EXAMPLES = 2048  # the expected number of pairs sampled per window
_PRIOR_F_SCORE, _PRIOR_LINK_COUNT, _F_SCORE_DECAY = 0.3, 100, 0.99
_F_SCORE_LOSS = 0.15  # from one lead class to the next, which is the prior if F is low
_THRESHOLD_MARGIN = 1.06  # compensates for the upward bias of the highest estimated probabilities


class TrainingConfig(NamedTuple):
    learning_rate: float
    adam_epsilon: float  # weights whose gradients are smaller than this barely change
    batch_size: int
    replay_capacity: int  # in examples
    recency_exponent: float  # above 1, newer examples are sampled more often
    initial_replay_ratio: float  # the mean number of times that an example is sampled
    final_replay_ratio: float
    warmup_steps: int  # the step count at which the replay ratio is halfway to its final value
    max_steps: int  # per call of `Learner.learn`
    averaging_steps: int  # the time constant of the moving average of the weights


class Learner:
    """Trains a network online, possibly on a background thread that readers wait for.

    `network` is a moving average of the trained weights. Training replaces it with a new instance,
    so earlier predictions can keep a reference.
    """

    def __init__(self, network: Network, config: TrainingConfig, rng: np.random.Generator) -> None:
        self._network, self._config, self._rng = network, config, rng
        self._trainer = Trainer(network, config.adam_epsilon)
        self._training: Future[Any] | None = None
        self._replay = Examples.allocate_rows(0, len(network.centre))  # a ring buffer
        self._node_pairs = np.empty((0, 2), np.int64)  # each example's node keys, if it has any
        self._example_count = self._step_count = 0
        self._step_credit = 0.0  # the fraction of a step that carries over to the next call

    @property
    def network(self) -> Network:
        self._wait_for_training()
        return self._network

    def learn(self, examples: Examples, node_pairs: tuple[Int64s, Int64s] | None = None) -> None:
        """Add `examples` to the replay buffer and train. `node_pairs` makes them erasable."""
        config, new_count = self._config, len(examples.counts)
        self._wait_for_training()
        self._add_examples(examples, node_pairs)
        warmup = config.warmup_steps / (config.warmup_steps + self._step_count)
        replay_ratio = (
            config.final_replay_ratio
            + (config.initial_replay_ratio - config.final_replay_ratio) * warmup
        )
        # The lower bound lets a new stream with very few pairs learn too.
        credit = max(new_count * replay_ratio / config.batch_size, warmup)
        self._step_credit += min(credit, config.max_steps) if new_count else 0
        if not (step_count := int(self._step_credit)):
            return
        self._step_credit -= step_count
        uniforms = self._rng.random((step_count, config.batch_size))
        rows, averaging_rates = np.empty(uniforms.shape, np.int64), np.empty(step_count)
        counts = self._example_count, self._step_count
        settings = config.replay_capacity, config.recency_exponent, config.averaging_steps
        _plan_steps(*settings, *counts, uniforms, rows, averaging_rates)
        self._step_count += step_count
        self._network = self._network.with_weights(weights := self._network.weights.copy())
        task = partial(
            self._trainer.run_steps,
            self._replay,
            rows,
            config.learning_rate,
            weights,
            averaging_rates,
        )
        self._training = run_in_background(task, step_count >= _MIN_BACKGROUND_STEPS)

    def compute_group_importance(self, groups: Sequence[str]) -> dict[str, object]:
        rows = np.flatnonzero(self._replay.weights[: self._example_count])
        sample = self._replay.features[rows[:: 1 + len(rows) // _IMPORTANCE_SAMPLE_SIZE]]
        return compute_ablation_importance(self.network, groups, sample)

    def get_node_keys(self) -> Int64s:
        node_pairs = self._node_pairs[: self._example_count]
        return np.ravel(node_pairs[self._replay.weights[: len(node_pairs)] > 0])

    def erase_nodes(self, node_keys: Int64s) -> None:
        """Overwrite these nodes' examples with zeros. An example of weight 0 has no effect."""
        self._wait_for_training()
        rows = np.flatnonzero(np.isin(self._node_pairs, node_keys).any(axis=1))
        for values in (*self._replay, self._node_pairs):
            values[rows] = 0

    def export_state(self) -> State:
        self._wait_for_training()
        return {
            "network": self._network,
            "example_count": self._example_count,
            "step_count": self._step_count,
            "step_credit": self._step_credit,
            "replay": Examples._make(values[: self._example_count] for values in self._replay),
            "node_pairs": self._node_pairs[: self._example_count],
            "trained_weights": self._trainer.network.weights,
            "optimizer": self._trainer.export_state(),
            "rng": self._rng.bit_generator.state,
        }

    def import_state(self, state: State) -> None:
        """A stored network with other inputs is discarded with its examples."""
        self._rng.bit_generator.state = state["rng"]
        if len(state["network"].centre) == len(self._network.centre):
            self._network, self._example_count = state["network"], state["example_count"]
            self._step_count, self._step_credit = state["step_count"], state["step_credit"]
            self._replay, self._node_pairs = state["replay"], state["node_pairs"]
            self._trainer = Trainer(self._network, self._config.adam_epsilon)
            self._trainer.import_state(state["trained_weights"], state["optimizer"])

    def __getstate__(self) -> dict[str, Any]:
        self._wait_for_training()
        return vars(self)

    def _wait_for_training(self) -> None:
        if self._training:
            self._training.result()
            self._training = None

    def _add_examples(self, examples: Examples, node_pairs: tuple[Int64s, Int64s] | None) -> None:
        capacity = self._config.replay_capacity
        row_count = min(self._example_count + len(examples.counts), capacity)
        if len(self._replay.counts) < row_count:
            row_count = min(row_count + row_count // 4, capacity)
            self._replay = Examples._make(pad_rows(values, row_count) for values in self._replay)
        columns: list[tuple[NDArray[Any], NDArray[Any]]] = list(
            zip(self._replay, examples, strict=True)
        )
        if node_pairs is not None:
            if len(self._node_pairs) < len(self._replay.counts):
                self._node_pairs = pad_rows(self._node_pairs, len(self._replay.counts))
            columns += zip(self._node_pairs.T, node_pairs, strict=True)
        start = 0
        while start < len(examples.counts):  # once more each time that the ring buffer wraps around
            row = self._example_count % capacity
            count = min(len(examples.counts) - start, capacity - row)
            for ring, values in columns:
                ring[row : row + count] = values[start : start + count]
            self._example_count, start = self._example_count + count, start + count


class PairLearner(Learner):
    """Trains on the outcomes of pair predictions, whose F-score it uses to choose link counts."""

    def __init__(self, network: Network, config: TrainingConfig, rng: np.random.Generator) -> None:
        super().__init__(network, config, rng)
        # By lead class, the F-score's decayed terms. The link count is predicted plus appeared.
        self._true_positives, self._link_counts = [0.0] * LEAD_CLASS_COUNT, [0.0] * LEAD_CLASS_COUNT

    def compute_links(
        self, outputs: Float32s, probability: Float64s, lead_class: int = 0
    ) -> Float64s:
        """Return the point forecast for each row of network `outputs`.

        Predicting one more link raises the F-score if its probability exceeds about F / 2.
        """
        prior = _PRIOR_F_SCORE
        for index in range(lead_class + 1):
            numerator = 2 * self._true_positives[index] + prior * _PRIOR_LINK_COUNT
            f_score = numerator / (self._link_counts[index] + _PRIOR_LINK_COUNT)
            prior = f_score * (1 - _F_SCORE_LOSS * (1 - f_score))
        threshold = _THRESHOLD_MARGIN * min(max(f_score, 0.1), 0.9) / 2
        return compute_upper_quantile(outputs, probability, threshold)

    def learn_outcome(
        self,
        prediction: Prediction,
        features: Features | FeatureRows,
        outcome: Outcome,
        lead_class: int = 0,
        share: float = 1.0,
    ) -> Float32s:
        """Train on a sample of the predicted pairs, weighted by their inverse sampling rates.

        `share` scales the size of the sample. Returns the link count of each pair of `prediction`.
        """
        assert prediction.probability is not None
        true_positives, predicted, appeared = outcome.tally.sums.sum(axis=0).tolist()
        for sums, term in (
            (self._true_positives, true_positives),
            (self._link_counts, predicted + appeared),
        ):
            sums[lead_class] = sums[lead_class] * _F_SCORE_DECAY + term
        link_counts = np.zeros(prediction.pairs.size, np.float32)
        rates = np.empty_like(link_counts)
        rate_sum = _compute_labels(
            outcome.rows, outcome.appeared.counts, prediction.probability, link_counts, rates
        )
        thinning = share * min(1.0, _MAX_EXAMPLES / max(rate_sum, 1.0))
        [rows] = (self._rng.random(len(rates), np.float32) < rates * thinning).nonzero()
        self._rng.shuffle(rows)  # replay favours later examples, and rows are sorted by node key
        examples = Examples(features[rows], link_counts[rows], np.reciprocal(rates[rows]))
        self.learn(examples, prediction.pairs.keys(rows))
        return link_counts

    @override
    def export_state(self) -> State:
        return {
            "true_positives": np.array(self._true_positives),
            "link_count": np.array(self._link_counts),
            "learner": super().export_state(),
        }

    @override
    def import_state(self, state: State) -> None:
        self._true_positives, self._link_counts = (  # format 4 stored one number for each
            pad_rows(np.atleast_1d(state[name]), LEAD_CLASS_COUNT).tolist()
            for name in ("true_positives", "link_count")
        )
        super().import_state(state["learner"])


@compile_kernel
def _plan_steps(
    capacity: int,
    exponent: float,
    averaging_steps: int,
    example_count: int,
    completed_steps: int,
    uniforms: Float64s,
    rows: Int64s,
    averaging_rates: Float64s,
) -> None:
    """Convert `uniforms` to rows of the replay buffer, and fill each step's averaging rate."""
    newest_row, row_count = (example_count - 1) % capacity, min(example_count, capacity)
    for step in range(len(rows)):
        averaging_rates[step] = 1 / min(averaging_steps, 2 + (completed_steps + step + 1) / 4)
        for i in range(rows.shape[1]):
            uniform = uniforms[step, i]
            relative_age = uniform * uniform if exponent == 2 else uniform**exponent
            row = newest_row - int(relative_age * row_count)
            rows[step, i] = row + capacity if row < 0 else row


@compile_kernel
def _compute_labels(
    rows: Int32s,
    appeared: Int64s,
    probability: Float64s,
    link_counts: Float32s,
    sampling_rates: Float32s,
) -> float:
    """Fill `link_counts` and `sampling_rates`, and return the sum of the rates."""
    # Negatives with a low predicted probability are subsampled; positives have rate 1.
    for row in range(len(sampling_rates)):
        sampling_rates[row] = min(0.02 + 2 * probability[row], 1.0)
    for i in range(len(rows)):
        if rows[i] >= 0:
            link_counts[rows[i]], sampling_rates[rows[i]] = appeared[i], 1
    rate_sum = 0.0
    for row in range(len(sampling_rates)):
        rate_sum += sampling_rates[row]
    return rate_sum
