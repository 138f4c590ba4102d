"""The network's float32 kernels, compared with float64 reference implementations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import optim

from streampred.features.schema import PAIR_SCHEMA
from streampred.models.neural import counts
from streampred.models.neural.network import Network, allocate_matrices
from streampred.models.neural.passes import EMBEDDING_SIZE, Layers
from streampred.models.neural.trainer import Examples, Trainer
from streampred.models.weights import load_network
from streampred.native import multiply_matrices

SEEDS = st.integers(0, 2**32)
NO_AVERAGING = np.empty(0, np.float32), np.zeros(1)


def compute_reference_tail(outputs, count):
    """Return `P(X >= count)` for each row of `outputs`."""
    outputs = outputs.astype(float)
    locations, weights = outputs[:, 2:5], np.exp(outputs[:, 5:8])
    scales = 0.015 + 1 / (1 + np.exp(-outputs[:, 8:11]))
    log_value = np.log(np.maximum(np.reshape(count, (-1, 1)) - 1, 1e-30))
    tails = 1 / (1 + np.exp(np.minimum((log_value - locations) / scales, 700)))
    conditional_tail = (weights * tails).sum(1) / weights.sum(1)
    return np.where(np.asarray(count) > 0, conditional_tail / (1 + np.exp(-outputs[:, 0])), 1)


def compute_reference_log_likelihood(outputs, count):
    return np.log(
        compute_reference_tail(outputs, count) - compute_reference_tail(outputs, count + 1)
    )


def compute_reference_mean_loss(outputs, count):
    """Return the antiderivative of `0.3 * (1 - count / (1 + e)) * (e + 0.1) / (1 + e)`.

    That is the specified gradient of the `LOG_MEAN` output `m`, with `e = exp(m)`.
    """
    log_mean = outputs[:, counts.LOG_MEAN]
    softplus, sigmoid = np.logaddexp(0, log_mean), 1 / (1 + np.exp(-log_mean))
    count_factor = 0.1 * (log_mean - softplus) + 0.9 * sigmoid
    return 0.3 * (0.1 * log_mean + 0.9 * softplus - count * count_factor) * (count > 0)


def compute_reference_loss(network, layers, examples, embeddings=None):
    """Return the batch loss for the float64 parameters `layers`."""
    features, row_count = examples.features.astype(float), len(examples.counts)
    if embeddings is None:
        embeddings = np.tile(30 * layers.stream_embedding, (row_count, 1))
    z_scores = ((features - network.centre) * network.scale).clip(-6, 6)
    inputs = np.column_stack([z_scores, embeddings, np.ones(row_count)])
    first = np.maximum(inputs @ layers.first, 0)
    second = np.maximum(first @ layers.second + layers.second_bias, 0)
    outputs = second @ layers.outputs + inputs @ layers.shortcut
    outputs[:, 1:5] += features[:, :1] / 1024
    losses = compute_reference_mean_loss(outputs, examples.counts)
    losses -= compute_reference_log_likelihood(outputs, examples.counts.astype(float))
    return np.mean(examples.weights * losses)


def compute_central_differences(compute_loss, values, step=1e-6):
    """Return the gradient of `compute_loss()`, which must read the float64 array `values`."""
    gradient = np.empty(values.shape)
    for index, value in np.ndenumerate(values):
        values[index] = value + step
        upper = compute_loss()
        values[index] = value - step
        gradient[index] = (upper - compute_loss()) / (2 * step)
        values[index] = value
    return gradient


def create_random_outputs(rng, row_count):
    outputs = rng.normal(0, 0.5, (row_count, counts.OUTPUT_COUNT)).astype(np.float32)
    outputs[:, 2:5] += 1
    return outputs


def create_training_problem(rng, row_count):
    """Return a network and examples for which no gradient reaches its clipping bound."""
    features = rng.integers(-1000, 1000, (row_count, 6)).astype(np.int16)
    network = Network.create_random(features, (8, 5), rng)
    network.weights[:] += rng.normal(0, 0.02, len(network.weights)).astype(np.float32)
    targets, weights = rng.integers([[0], [1]], 4, (2, row_count)).astype(np.float32)
    return network, Examples(features, targets, weights)


@given(SEEDS)
def test_quantile_is_the_largest_count_whose_tail_exceeds_the_threshold(seed):
    rng = np.random.default_rng(seed)
    outputs, threshold = create_random_outputs(rng, 50), rng.uniform(0.001, 0.8)
    probabilities = counts.compute_link_probability(outputs)
    quantiles = counts.compute_upper_quantile(outputs, probabilities, threshold)
    assert (compute_reference_tail(outputs, quantiles) > threshold - 1e-6).all()
    assert (compute_reference_tail(outputs, quantiles + 1) < threshold + 1e-6).all()
    tails = probabilities * counts.compute_conditional_tail(outputs, 4)
    np.testing.assert_allclose(tails, compute_reference_tail(outputs, 4), 1e-5)


@given(SEEDS)
def test_loss_and_clipped_output_gradients_match_the_reference(seed):
    rng = np.random.default_rng(seed)
    outputs, targets = create_random_outputs(rng, 20), rng.integers(8, size=20).astype(np.float32)
    weights, gradients = rng.random(20).astype(np.float32), np.zeros_like(outputs)
    loss = counts.compute_loss_gradients(outputs, targets, weights, gradients)
    expected_loss = -weights @ compute_reference_log_likelihood(outputs, targets)
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    for column, step in enumerate(np.eye(counts.OUTPUT_COUNT) * 1e-5):
        upper, lower = (
            compute_reference_mean_loss(point, targets)
            - compute_reference_log_likelihood(point, targets)
            for point in (outputs + step, outputs - step)
        )
        expected = weights * ((upper - lower) / 2e-5).clip(-4, 4)
        np.testing.assert_allclose(gradients[:, column], expected, 1e-4, 1e-5)


def test_the_mean_gradient_is_zero_at_the_sample_mean():
    targets = np.random.default_rng(0).geometric(0.2, 5000).astype(np.float32)
    outputs, gradients = np.zeros((2, 5000, counts.OUTPUT_COUNT), np.float32)
    outputs[:, counts.LOG_MEAN] = np.log(targets.mean() - 1)
    counts.compute_loss_gradients(outputs, targets, np.ones(5000, np.float32), gradients)
    assert gradients[:, counts.LOG_MEAN].mean() == pytest.approx(0, abs=1e-5)
    assert gradients[targets.argmax(), counts.LOG_MEAN] < 0


@pytest.mark.parametrize("group", Layers._fields)
def test_every_parameter_gradient_matches_central_differences(group):
    network, examples = create_training_problem(np.random.default_rng(0), 40)
    trainer = Trainer(network)
    trainer.run_steps(examples, np.arange(40)[None], 0.0, *NO_AVERAGING)
    layers = network.with_weights(network.weights.astype(float)).layers
    expected = compute_central_differences(
        lambda: compute_reference_loss(network, layers, examples), getattr(layers, group)
    )
    assert np.median(np.abs(expected)) > 1e-3  # far above the absolute tolerance
    np.testing.assert_allclose(getattr(trainer.gradient.layers, group), expected, 1e-4, 1e-6)


def test_per_example_embedding_gradients_match_central_differences():
    network, examples = create_training_problem(rng := np.random.default_rng(0), 10)
    embeddings = rng.normal(0, 0.5, (10, EMBEDDING_SIZE)).astype(np.float32)
    gradients = Trainer(network).run_steps(
        examples, np.arange(10)[None], 0.0, *NO_AVERAGING, embeddings
    )
    layers = network.with_weights(network.weights.astype(float)).layers
    values = embeddings.astype(float)
    expected = compute_central_differences(
        lambda: compute_reference_loss(network, layers, examples, values), values
    )
    np.testing.assert_allclose(network.compute_embedding_gradients(gradients), expected, 1e-4, 1e-6)


@given(SEEDS, st.booleans())
def test_matrix_product_matches_numpy_and_writes_only_to_its_output(seed, is_transposed):
    rng = np.random.default_rng(seed)
    row_count, inner_count, column_count = rng.integers(1, 40, 3).tolist()
    left_shape = (inner_count, row_count) if is_transposed else (row_count, inner_count)
    shapes = [left_shape, (inner_count, column_count), (row_count, column_count), (1, 9)]
    left, right, out, guard = allocate_matrices(shapes)
    for matrix in (left, right, out, guard):
        matrix[:] = rng.normal(size=matrix.shape)
    left, expected_guard = left.T if is_transposed else left, guard.copy()
    multiply_matrices(left, right, out)
    np.testing.assert_allclose(out, left @ right, atol=1e-4)
    assert (guard == expected_guard).all()


def test_outputs_of_a_row_are_independent_of_the_batch():
    network = load_network("pairs", PAIR_SCHEMA.ids)
    features = np.random.default_rng(0).integers(-3000, 3000, (250, len(network.centre)), np.int16)
    row_by_row = np.concatenate(
        [network.compute_outputs(features[row : row + 1]) for row in range(250)]
    )
    assert (network.compute_outputs(features) == row_by_row).all()


def test_a_sequence_of_steps_matches_river_adam():
    network, examples = create_training_problem(rng := np.random.default_rng(0), 90)
    batch_rows, optimizer = rng.integers(90, size=(20, 16)), optim.Adam(0.01, eps=1e-3)
    trainer, stepwise_trainer = Trainer(network, 1e-3), Trainer(network, 1e-3)
    average, expected, expected_average = (network.weights.copy() for _ in range(3))
    trainer.run_steps(examples, batch_rows, 0.01, average, np.full(20, 0.25))
    for rows in batch_rows:
        stepwise_trainer.run_steps(examples, rows[None], 0.01, *NO_AVERAGING)
        optimizer.step(expected, stepwise_trainer.gradient.weights)
        expected_average += (expected - expected_average) / 4
    np.testing.assert_allclose(trainer.network.weights, expected, atol=1e-5)
    np.testing.assert_allclose(average, expected_average, atol=1e-5)
