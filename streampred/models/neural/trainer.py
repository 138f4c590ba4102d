"""Minibatch training with Adam. A sequence of steps is one kernel call, which releases the GIL."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streampred.data import State
from streampred.features.quantization import Features
from streampred.models.neural import contrast, counts
from streampred.models.neural.network import Network
from streampred.models.neural.passes import (
    EMBEDDING_SIZE,
    Activations,
    Gradients,
    Layers,
    compute_inputs,
    run_backward_pass,
    run_forward_pass,
)
from streampred.native import (
    NEAR_DISTANCE,
    Float32s,
    Float64s,
    Int64s,
    compile_inline,
    compile_kernel,
    prefetch_item,
)

_BETA_1, _BETA_2 = 0.9, 0.999
_NO_EMBEDDINGS = np.empty((0, EMBEDDING_SIZE), np.float32)

# Flat vectors: the weights, their gradient, Adam's two moments, and the weights' moving average.
type _Vectors = tuple[Float32s, Float32s, Float32s, Float32s, Float32s]


class Examples(NamedTuple):
    features: Features
    counts: Float32s  # the training targets
    weights: Float32s

    @staticmethod
    def allocate_rows(row_count: int, feature_count: int) -> Examples:
        features = np.empty((row_count, feature_count), np.int16)
        return Examples(features, np.empty(row_count, np.float32), np.empty(row_count, np.float32))

    @staticmethod
    def concatenate_rows(parts: Iterable[Examples]) -> Examples:
        return Examples(*map(np.concatenate, zip(*parts, strict=True)))

    def select_rows(self, rows: Int64s) -> Examples:
        return Examples(self.features.take(rows, axis=0), self.counts[rows], self.weights[rows])


class Trainer:
    """Trains a copy of `network`. Until the first step, it shares the weights, to save memory."""

    def __init__(self, network: Network, adam_epsilon: float = 1e-8) -> None:
        self.network, self._adam_epsilon, self._step_count = network, adam_epsilon, 0
        self._moments = network.weights[:0], network.weights[:0]  # first and second

    @property
    def gradient(self) -> Network:
        """The parameter gradients of the calling thread's latest step."""
        return self.network.get_gradient_buffer()

    def run_steps(
        self,
        examples: Examples,
        batch_rows: Int64s,
        learning_rate: float,
        averaged_weights: Float32s,
        averaging_rates: Float64s,
        embeddings: Float32s = _NO_EMBEDDINGS,
    ) -> Gradients:
        """Take one step per row of `batch_rows`, and return the last step's layer gradients.

        Args:
            examples: The training set.
            batch_rows: Indices into `examples`, with shape `(step count, batch size)`.
            learning_rate: Adam's step size.
            averaged_weights: A moving average of the weights, updated in place. It may be empty.
            averaging_rates: Per step, the weight of the new value in that average.
            embeddings: Per example of a batch, inputs that replace the network's stream embedding.
        """
        if not self._step_count:
            self.network = self.network.with_weights(self.network.weights.copy())
            self._moments = np.zeros_like(self.network.weights), np.zeros_like(self.network.weights)
        network, gradient, (step_count, batch_size) = self.network, self.gradient, batch_rows.shape
        activations, gradients = network.get_buffers(batch_size)
        _run_steps(
            network.layers,
            gradient.layers,
            (network.weights, gradient.weights, *self._moments, averaged_weights),
            network.centre,
            network.scale,
            examples,
            batch_rows,
            embeddings,
            Examples.allocate_rows(batch_size, len(network.centre)),
            activations,
            gradients,
            self._step_count,
            learning_rate,
            self._adam_epsilon,
            averaging_rates,
        )
        self._step_count += step_count
        return gradients

    def export_state(self) -> State:
        return {"n_iterations": self._step_count, "m": self._moments[0], "v": self._moments[1]}

    def import_state(self, weights: Float32s, state: State) -> None:
        self.network, self._step_count = self.network.with_weights(weights), state["n_iterations"]
        if self._step_count:
            self._moments = state["m"], state["v"]


@compile_inline
def _gather_batch(examples: Examples, rows: Int64s, batch: Examples) -> None:
    for i in range(len(rows)):
        next_row = rows[min(i + NEAR_DISTANCE, len(rows) - 1)]
        for column in range(0, examples.features.shape[1] + 31, 32):
            prefetch_item(examples.features, next_row, column)
        source, target = examples.features[rows[i]], batch.features[i]
        for column in range(len(source)):
            target[column] = source[column]
        batch.counts[i] = examples.counts[rows[i]]
        batch.weights[i] = examples.weights[rows[i]] / np.float32(len(rows))


@compile_kernel
def _apply_adam_step(
    vectors: _Vectors, step: float, learning_rate: float, epsilon: float, averaging_rate: float
) -> None:
    weights, gradient, first_moments, second_moments, averaged_weights = vectors
    step_size = np.float32(learning_rate * np.sqrt(1 - _BETA_2**step) / (1 - _BETA_1**step))
    for i in range(len(weights)):
        first_moments[i] += np.float32(1 - _BETA_1) * (gradient[i] - first_moments[i])
        second_moments[i] += np.float32(1 - _BETA_2) * (
            gradient[i] * gradient[i] - second_moments[i]
        )
        weights[i] -= (
            step_size * first_moments[i] / (np.sqrt(second_moments[i]) + np.float32(epsilon))
        )
    for i in range(len(averaged_weights)):
        averaged_weights[i] += np.float32(averaging_rate) * (weights[i] - averaged_weights[i])


@compile_kernel
def _run_steps(
    layers: Layers,
    layer_gradients: Layers,
    vectors: _Vectors,
    centre: Float32s,
    scale: Float32s,
    examples: Examples,
    batch_rows: Int64s,
    embeddings: Float32s,
    batch: Examples,
    activations: Activations,
    gradients: Gradients,
    completed_steps: int,
    learning_rate: float,
    epsilon: float,
    averaging_rates: Float64s,
) -> None:
    for step in range(len(batch_rows)):
        _gather_batch(examples, batch_rows[step], batch)
        compute_inputs(
            batch.features, centre, scale, layers.stream_embedding[0], activations.inputs
        )
        for row in range(len(embeddings)):
            for i in range(EMBEDDING_SIZE):
                activations.inputs[row, len(centre) + i] = embeddings[row, i]
        run_forward_pass(layers, batch.features, activations, activations.outputs)
        gradients.outputs.reshape(-1)[:] = 0
        arguments = activations.outputs, batch.counts, batch.weights, gradients.outputs
        if activations.outputs.shape[1] == contrast.OUTPUT_COUNT:
            contrast.compute_loss_gradients(*arguments)
        else:
            counts.compute_loss_gradients(*arguments)
        run_backward_pass(layers, activations, gradients, layer_gradients)
        _apply_adam_step(
            vectors, completed_steps + step + 1.0, learning_rate, epsilon, averaging_rates[step]
        )
