"""Kernels for the network's forward and backward passes."""

from typing import NamedTuple

import numpy as np

from streampred.features.quantization import STEPS_PER_UNIT, FeatureBlocks, Features
from streampred.models.neural.counts import LOG_COUNT_COLUMNS
from streampred.native import (
    NO_FLOOR,
    Float32s,
    apply_layer,
    compile_bound_kernel,
    compile_inline,
    compile_kernel,
    multiply_matrices,
)

# The input row is the features, a learned stream embedding, and a constant 1 for the biases.
# Pretraining uses one embedding per stream, so the network adapts to a new stream mostly by
# fitting these few values.
EMBEDDING_SIZE = 8

_EMBEDDING_GAIN = 30  # scales the embedding, which raises its effective learning rate
_MAX_Z_SCORE, _RELU = np.float32(6), np.float32(0)

type _Products = tuple[Float32s, Float32s]  # with the weights of the first layer and the shortcut


class Layers(NamedTuple):
    """The parameter matrices, in the order of the flat weight vector."""

    first: Float32s
    second: Float32s
    outputs: Float32s
    shortcut: Float32s  # from the inputs directly to the outputs
    second_bias: Float32s
    stream_embedding: Float32s


class Activations(NamedTuple):
    inputs: Float32s
    first: Float32s
    second: Float32s
    shortcut: Float32s  # has `LANE_COUNT` columns, so that whole vectors are stored
    outputs: Float32s


class Gradients(NamedTuple):
    """The loss gradients of each layer's pre-activations, and buffers for transposed weights."""

    outputs: Float32s
    second: Float32s
    first: Float32s
    transposed_outputs: Float32s
    transposed_second: Float32s


@compile_kernel
def _standardize_features(
    features: Features, centre: Float32s, scale: Float32s, inputs: Float32s
) -> None:
    """Fill the first columns of `inputs`. `centre` and `scale` start at the same feature."""
    for row in range(len(features)):
        source, target = features[row], inputs[row]
        for i in range(len(source)):
            z_score = (np.float32(source[i]) - centre[i]) * scale[i]
            target[i] = min(max(z_score, -_MAX_Z_SCORE), _MAX_Z_SCORE)


@compile_inline
def _append_constant_inputs(embedding: Float32s, inputs: Float32s) -> None:
    for i in range(EMBEDDING_SIZE):
        inputs[i] = _EMBEDDING_GAIN * embedding[i]
    inputs[EMBEDDING_SIZE] = 1


@compile_kernel
def compute_inputs(
    features: Features, centre: Float32s, scale: Float32s, embedding: Float32s, inputs: Float32s
) -> None:
    _standardize_features(features, centre, scale, inputs)
    for row in range(len(features)):
        _append_constant_inputs(embedding, inputs[row, len(centre) :])


@compile_inline
def _multiply_inputs(
    layers: Layers,
    columns: tuple[int, int],
    bias: _Products,
    addends: _Products,
    floor: np.float32,
    activations: Activations,
    row_count: int,
) -> _Products:
    """Multiply `activations.inputs` by the weights of a range of `columns` of the input row."""
    (start, stop), inputs = columns, activations.inputs
    first, shortcut = activations.first[:row_count], activations.shortcut[:row_count]
    apply_layer(inputs, layers.first[start:stop], bias[0], addends[0], floor, first)
    apply_layer(inputs, layers.shortcut[start:stop], bias[1], addends[1], NO_FLOOR, shortcut)
    return first, shortcut


@compile_kernel
def _finish_forward_pass(
    layers: Layers, features: Features, activations: Activations, outputs: Float32s
) -> None:
    """Compute `outputs` from `activations.first` and `activations.shortcut`."""
    second, shortcut = activations.second[: len(features)], activations.shortcut
    for row in range(len(features)):
        # Feature 0 is the logarithm of a baseline count; the network predicts the residual.
        baseline = features[row, 0] * np.float32(1 / STEPS_PER_UNIT)
        for i in LOG_COUNT_COLUMNS:
            shortcut[row, i] += baseline
    apply_layer(activations.first, layers.second, layers.second_bias, second[:0], _RELU, second)
    apply_layer(second, layers.outputs, second[:0], shortcut, NO_FLOOR, outputs)


@compile_kernel
def run_forward_pass(
    layers: Layers, features: Features, activations: Activations, outputs: Float32s
) -> None:
    """Compute `outputs` from the first `len(features)` rows of `activations.inputs`."""
    empty = outputs[:0], outputs[:0]
    _multiply_inputs(
        layers, (0, len(layers.first)), empty, empty, _RELU, activations, len(features)
    )
    _finish_forward_pass(layers, features, activations, outputs)


@compile_bound_kernel
def compute_period_outputs(
    layers: Layers,
    centre: Float32s,
    scale: Float32s,
    features: FeatureBlocks,
    first_row: int,
    stop_row: int,
    buffers: tuple[Activations, Activations, Activations],
    outputs: Float32s,
) -> None:
    """Compute `outputs[:, first_row:stop_row]`, multiplying each block of features only once.

    `buffers` are for the three blocks. The last has a row per period.
    """
    by_period, shared, stream = buffers
    start, stop = features.period.shape[2], features.period.shape[2] + features.shared.shape[1]
    embedding, period_count = layers.stream_embedding[0], len(features.stream)
    empty, columns = (stream.first[:0], stream.first[:0]), (stop, len(layers.first))
    _standardize_features(features.stream, centre[stop:], scale[stop:], stream.inputs)
    for period in range(period_count):
        _append_constant_inputs(embedding, stream.inputs[period, len(centre) - stop :])
    _multiply_inputs(layers, columns, empty, empty, NO_FLOOR, stream, period_count)
    for row in range(first_row, stop_row, len(shared.inputs)):
        count = min(len(shared.inputs), stop_row - row)
        block = features.shared[row : row + count]
        _standardize_features(block, centre[start:], scale[start:], shared.inputs)
        addends = _multiply_inputs(layers, (start, stop), empty, empty, NO_FLOOR, shared, count)
        for period in range(period_count):
            block = features.period[period][row : row + count]
            _standardize_features(block, centre, scale, by_period.inputs)
            bias = stream.first[period:], stream.shortcut[period:]
            _multiply_inputs(layers, (0, start), bias, addends, _RELU, by_period, count)
            _finish_forward_pass(layers, block, by_period, outputs[period][row : row + count])


@compile_kernel
def compute_output_blocks(
    layers: Layers,
    centre: Float32s,
    scale: Float32s,
    features: Features,
    activations: Activations,
    outputs: Float32s,
) -> None:
    block_rows = max(len(activations.inputs), 1)
    for start in range(0, len(features), block_rows):
        block = features[start : start + block_rows]
        compute_inputs(block, centre, scale, layers.stream_embedding[0], activations.inputs)
        run_forward_pass(layers, block, activations, outputs[start : start + block_rows])


@compile_kernel
def _backpropagate_relu_layer(
    upstream: Float32s, weights: Float32s, transposed: Float32s, values: Float32s, out: Float32s
) -> None:
    """Compute `out = (upstream @ weights.T) * (values > 0)`."""
    for row in range(len(transposed)):
        for i in range(len(weights)):
            transposed[row, i] = weights[i, row]
    multiply_matrices(upstream, transposed, out)
    flat_out, flat_values = out.reshape(-1), values.reshape(-1)
    for i in range(len(flat_out)):
        flat_out[i] = flat_out[i] if flat_values[i] > 0 else np.float32(0)


@compile_kernel
def run_backward_pass(
    layers: Layers, activations: Activations, gradients: Gradients, out: Layers
) -> None:
    """Backpropagate `gradients.outputs`, and write the parameter gradients to `out`."""
    outputs, second, first, transposed_outputs, transposed_second = gradients
    _backpropagate_relu_layer(
        outputs, layers.outputs, transposed_outputs, activations.second, second
    )
    _backpropagate_relu_layer(second, layers.second, transposed_second, activations.first, first)
    multiply_matrices(activations.inputs.T, outputs, out.shortcut)
    multiply_matrices(activations.second.T, outputs, out.outputs)
    multiply_matrices(activations.first.T, second, out.second)
    multiply_matrices(activations.inputs.T, first, out.first)
    bias_gradient = out.second_bias[0]
    bias_gradient[:] = 0
    for row in range(len(second)):
        for i in range(len(bias_gradient)):
            bias_gradient[i] += second[row, i]
    # The last input is 1, so the last row of a weight gradient is the sum over the examples.
    for dimension in range(EMBEDDING_SIZE):
        row, total = len(layers.first) - 1 - EMBEDDING_SIZE + dimension, 0.0
        for i in range(outputs.shape[1]):
            total += layers.shortcut[row, i] * out.shortcut[-1, i]
        for i in range(layers.first.shape[1]):
            total += layers.first[row, i] * out.first[-1, i]
        out.stream_embedding[0, dimension] = _EMBEDDING_GAIN * total
