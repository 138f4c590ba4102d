"""A perceptron with two hidden layers and a linear shortcut, stored as one flat weight vector."""

import math
import threading
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from streampred.features.quantization import STEPS_PER_UNIT, FeatureBlocks, Features, get_row_cost
from streampred.models.neural.counts import LOG_COUNT_COLUMNS, OUTPUT_COUNT
from streampred.models.neural.passes import (
    EMBEDDING_SIZE,
    Activations,
    Gradients,
    Layers,
    compute_output_blocks,
    compute_period_outputs,
)
from streampred.native import LANE_COUNT, Float32s, run_in_blocks

_BLOCK_ROWS = 96  # so that the activations fit in the L1 cache


@dataclass(frozen=True)
class Network:
    centre: Float32s  # feature `i` is standardised as `(value - centre[i]) * scale[i]`
    scale: Float32s
    hidden_sizes: tuple[int, int]
    weights: Float32s
    output_count: int = OUTPUT_COUNT

    @staticmethod
    def create_random(
        features: Features,
        hidden_sizes: tuple[int, int],
        rng: np.random.Generator,
        output_count: int = OUTPUT_COUNT,
    ) -> Network:
        """Return an untrained network that standardises its inputs by the sample `features`."""
        centre = features.mean(axis=0).astype(np.float32)
        scale = (1 / np.maximum(features.std(axis=0), STEPS_PER_UNIT / 8)).astype(np.float32)
        weights = _allocate_weights(len(centre), *hidden_sizes, output_count)
        network = Network(centre, scale, hidden_sizes, weights, output_count)
        for layer, gain in zip(network.layers, (2, 2, 0.1, 0, 0, 0), strict=True):
            layer[:] = rng.normal(0, np.sqrt(gain / len(layer)), layer.shape)
        if output_count == OUTPUT_COUNT:
            network.layers.shortcut[-1, LOG_COUNT_COLUMNS] = np.linspace(
                -1, 1, len(LOG_COUNT_COLUMNS)
            )
        return network

    def with_weights(self, weights: Float32s) -> Network:
        return Network(self.centre, self.scale, self.hidden_sizes, weights, self.output_count)

    @cached_property
    def layers(self) -> Layers:
        return Layers(*_split_matrices(self.weights, _get_layer_shapes(*self._sizes)))

    def compute_outputs(self, features: Features) -> Float32s:
        outputs, layers = np.empty((len(features), self.output_count), np.float32), self.layers

        def fill_block(rows: slice) -> None:
            activations, _ = self.get_buffers(_BLOCK_ROWS)
            compute_output_blocks(
                layers, self.centre, self.scale, features[rows], activations, outputs[rows]
            )

        run_in_blocks(len(features), fill_block)
        return outputs

    def compute_period_outputs(self, features: FeatureBlocks) -> Float32s:
        """Return the outputs by period and pair."""
        (period_count, pair_count, _), layers = features.period.shape, self.layers
        outputs = np.empty((period_count, pair_count, self.output_count), np.float32)

        def fill_block(rows: slice) -> None:
            buffers = _get_period_buffers(threading.get_ident(), period_count, *self._sizes)
            compute_period_outputs(
                layers, self.centre, self.scale, features, rows.start, rows.stop, buffers, outputs
            )

        run_in_blocks(pair_count, fill_block, get_row_cost(period_count))
        return outputs

    def compute_embedding_gradients(self, gradients: Gradients) -> Float32s:
        rows = slice(-EMBEDDING_SIZE - 1, -1)  # the weights of the embedding inputs
        return (
            gradients.outputs @ self.layers.shortcut[rows].T
            + gradients.first @ self.layers.first[rows].T
        )

    def get_buffers(self, row_count: int) -> tuple[Activations, Gradients]:
        """Return the calling thread's scratch buffers, which its next pass overwrites."""
        return _get_buffers(threading.get_ident(), row_count, *self._sizes)

    def get_gradient_buffer(self) -> Network:
        """Return the calling thread's scratch network of this shape."""
        return _get_scratch_network(threading.get_ident(), *self._sizes)

    @property
    def _sizes(self) -> tuple[int, int, int, int]:
        return len(self.centre), *self.hidden_sizes, self.output_count

    def __getstate__(self) -> dict[str, object]:
        # The `layers` of a copy must be views of the copy's own weights.
        return {name: value for name, value in vars(self).items() if name != "layers"}


def allocate_matrices(shapes: list[tuple[int, int]]) -> list[Float32s]:
    """Return uninitialised matrices with the trailing padding that `multiply_matrices` requires."""
    return _split_matrices(np.empty(sum(map(math.prod, shapes)) + LANE_COUNT, np.float32), shapes)


def allocate_activations(
    row_count: int, feature_count: int, first_size: int, second_size: int, output_count: int
) -> Activations:
    widths = feature_count + EMBEDDING_SIZE + 1, first_size, second_size, LANE_COUNT, output_count
    return Activations(*allocate_matrices([(row_count, width) for width in widths]))


def _split_matrices(flat: Float32s, shapes: list[tuple[int, int]]) -> list[Float32s]:
    matrices, start = [], 0
    for shape in shapes:
        matrices.append(flat[start : (start := start + math.prod(shape))].reshape(shape))
    return matrices


@lru_cache(64)  # allocating the buffers costs as much as a small forward pass
def _get_buffers(
    thread_id: int,
    row_count: int,
    feature_count: int,
    first_size: int,
    second_size: int,
    output_count: int,
) -> tuple[Activations, Gradients]:
    activations = allocate_activations(
        row_count, feature_count, first_size, second_size, output_count
    )
    gradients = allocate_matrices(
        [(row_count, width) for width in (output_count, second_size, first_size)]
        + [(output_count, second_size), (second_size, first_size)]
    )
    return activations, Gradients(*gradients)


@lru_cache(16)
def _get_period_buffers(
    thread_id: int, period_count: int, *sizes: int
) -> tuple[Activations, Activations, Activations]:
    by_period, shared = (allocate_activations(_BLOCK_ROWS, *sizes) for _ in range(2))
    return by_period, shared, allocate_activations(period_count, *sizes)


@lru_cache(16)
def _get_scratch_network(thread_id: int, *sizes: int) -> Network:
    centre = np.empty(sizes[0], np.float32)
    return Network(centre, centre, (sizes[1], sizes[2]), _allocate_weights(*sizes), sizes[3])


def _allocate_weights(*sizes: int) -> Float32s:
    return np.zeros(sum(map(math.prod, _get_layer_shapes(*sizes))), np.float32)


def _get_layer_shapes(
    feature_count: int, first_size: int, second_size: int, output_count: int
) -> list[tuple[int, int]]:
    input_size = feature_count + EMBEDDING_SIZE + 1
    return [
        (input_size, first_size),
        (first_size, second_size),
        (second_size, output_count),
        (input_size, output_count),
        (1, second_size),
        (1, EMBEDDING_SIZE),
    ]
