import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import optim

from streampred import Classes, InputError, Linear, backtest
from streampred.data.pairs import NO_PAIRS, PairCounts
from streampred.data.scores import Outcome, ScoreAccumulator
from streampred.models.linear.allocation import MetricIndex
from support import reference
from support.streams import simulate_school

SEEDS, CLASS_COUNTS = st.integers(0, 2**32), st.sampled_from([1, 3])


def create_random_index(rng, class_count):
    """Return an index of 4 metrics and 30 pairs, the pairs' classes, and weights for it."""
    values = (rng.exponential(size=(4, 30)) * (rng.random((4, 30)) < 0.6)).astype(np.float32)
    values[3] = 0
    classes = rng.integers(class_count, size=30).astype(np.uint8)
    index = MetricIndex(values, classes, class_count) if class_count > 1 else MetricIndex(values)
    return index, classes, rng.uniform(0.1, 1, (class_count, 4))


@given(SEEDS, CLASS_COUNTS, st.floats(0.1, 1e6))
def test_allocation_matches_the_reference_and_sums_to_the_total(seed, class_count, total):
    index, classes, alpha = create_random_index(np.random.default_rng(seed), class_count)
    links = index.allocate_links(alpha, total)
    expected = reference.allocate_links(index.values.tolist(), classes, alpha, total)
    np.testing.assert_allclose(links, expected, 1e-6)
    assert links.sum() == pytest.approx(total, rel=1e-9)


@given(SEEDS, CLASS_COUNTS)
def test_score_and_gradient_match_central_differences_of_the_reference(seed, class_count):
    rng = np.random.default_rng(seed)
    index, classes, alpha = create_random_index(rng, class_count)
    counts = rng.poisson(1.5, 30) * ((classes != 1) | (seed % 2))
    rows = np.flatnonzero(counts).astype(np.int32)
    unlisted_links, total = 3, int(counts.sum()) + 3
    outcome = Outcome(PairCounts(NO_PAIRS, counts[rows], total), rows, ScoreAccumulator())

    def compute_reference_score(alpha):
        links, inverses = index.allocate_links(alpha, total), []
        for label in range(class_count):
            in_class = classes == label
            if appeared := counts[in_class].sum() + unlisted_links * (label == 0):
                true_positives = np.minimum(links, counts)[in_class].sum()
                f_score = 2 * true_positives / (links[in_class].sum() + appeared)
                inverses.append(1 / (f_score + 0.01))
        return 1 / np.mean(inverses) - 0.01

    score, gradient = index.build_example(outcome, float(total)).compute_score(alpha)
    assert score == pytest.approx(compute_reference_score(alpha))
    step = rng.normal(size=alpha.shape) * 1e-7
    upper, lower = (compute_reference_score(alpha * np.exp(sign * step)) for sign in (1, -1))
    assert (gradient * step).sum() == pytest.approx((upper - lower) / 2, rel=1e-3, abs=1e-13)


def test_online_learning_raises_the_weight_of_the_predictive_metric():
    # The pair that links in the last second of a window has most links of the next window.
    links = []
    for window in range(40):
        links += [(100 * window + i, window, 1000) for i in range(8)]
        links.append((100 * window + 99, window + 1, 1000))
    trained = backtest(links, 100, model=Linear("pae,pae5s"))
    frozen = backtest(links, 100, model=Linear("pae,pae5s"), freeze_at=0)
    assert frozen.weights == {"pae": 0.5, "pae5s": 0.5}
    assert trained.weights["pae5s"] > 0.9
    assert trained.f_score > frozen.f_score + 0.2


def test_the_configured_river_optimizer_updates_the_weights():
    links = simulate_school(days=1)
    zero_rate = backtest(links, "1h", model=Linear("pae,pae10l", optim.SGD(0.0)))
    adam = backtest(links, "1h", model=Linear("pae,pae10l", optim.Adam(0.1)))
    assert zero_rate.weights == {"pae": 0.5, "pae10l": 0.5} != adam.weights


def test_classes_predicts_new_pairs_better_than_linear():
    links = simulate_school(days=10)
    linear, classes = (backtest(links, "2h", model=model) for model in (Linear(), Classes()))
    assert classes.scores.classes["C1"].f_score > 2 * linear.scores.classes["C1"].f_score
    assert set(classes.weights) == {"C1", "C2", "C3"}


def test_the_constructor_rejects_an_optimizer_without_array_support():
    with pytest.raises(InputError, match="AdaGrad does not support arrays"):
        Linear(optimizer=optim.AdaGrad())
