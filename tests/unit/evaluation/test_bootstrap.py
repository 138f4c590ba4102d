import math

import numpy as np
import pytest
from scipy.signal import lfilter

from streampred.evaluation.comparison.bootstrap import BlockBootstrap, Estimate


def estimate_mean(bootstrap, values):
    means = bootstrap.weights @ values / bootstrap.weights.sum(axis=1)
    return bootstrap.estimate_interval(means, -math.inf, math.inf)


@pytest.mark.parametrize(
    ("segment_count", "correlation"), [(2, 0), (5, 0), (33, 0), (33, 0.5), (64, 0), (64, 0.7)]
)
def test_interval_covers_the_mean_of_a_correlated_series(segment_count, correlation):
    noise = np.random.default_rng(0).normal(size=(1500, 50 + segment_count))
    series = lfilter([1], [1, -correlation], noise)[:, 50:]
    bootstrap = BlockBootstrap(segment_count, 0.95, seed=0)
    intervals = [estimate_mean(bootstrap, values) for values in series]
    assert 0.92 <= np.mean([lower <= 0 <= upper for _, lower, upper in intervals]) <= 0.98


def test_interval_of_independent_values_is_close_to_the_normal_one():
    bootstrap = BlockBootstrap(64, 0.95, seed=0)
    series = np.random.default_rng(1).normal(size=(300, 64))
    widths = [upper - lower for _, lower, upper in (estimate_mean(bootstrap, x) for x in series)]
    assert np.mean(widths) < 1.25 * 2 * 1.96 / math.sqrt(64)


def test_one_segment_has_no_interval():
    assert estimate_mean(BlockBootstrap(1, 0.95, 0), np.array([3.0])) == (3, None, None)


@pytest.mark.parametrize(
    ("estimate", "expected"),
    [
        (Estimate(0.02, 0.01, 0.03), "+0.020 [+0.010, +0.030], significant"),
        (Estimate(-0.02, -0.05, 0.01), "-0.020 [-0.050, +0.010]"),
        (Estimate(0.0, 0.0, 0.0), "0 [0, 0]"),
        (Estimate(0.5, None, None), "+0.50"),
    ],
)
def test_difference_is_significant_if_its_interval_excludes_zero(estimate, expected):
    assert estimate.format_difference() == expected
