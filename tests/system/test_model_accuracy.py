"""The accuracy of the learned models on simulated streams of many windows."""

import numpy as np
import pytest

from streampred import Adaptive, Engine, backtest
from support.streams import simulate_school

HOUR, DAY = 3600, 86400


@pytest.fixture(scope="module")
def school():
    return simulate_school(nodes=80, days=12, group_size=20)


def test_adaptive_is_the_default_model_and_outperforms_the_others(school):
    report = backtest(school, "1h")
    assert report.model == "adaptive"
    assert report.calibration_error < 0.03
    for model in ("linear", "ewma", "persistence"):
        baseline = backtest(school, "1h", model=model)
        assert report.f_score > 1.3 * baseline.f_score
        assert report.average_precision > 1.3 * baseline.average_precision


def test_online_training_learns_a_period_of_three_windows():
    links = [
        (100 * window + 50, u, u + 1)
        for window in range(300)
        for u in range(window % 3 * 2, 120, 6)
    ]
    options = {"window": 100, "score_from": 20_000}
    assert backtest(links, **options).f_score > 0.95
    assert backtest(links, freeze_at=0, **options).f_score < 0.8


def test_accuracy_recovers_after_the_node_ids_are_permuted(school):
    new_ids = np.random.default_rng(0).permutation(1000).tolist()
    links = [(t, new_ids[u], new_ids[v]) if t > 7 * DAY else (t, u, v) for t, u, v in school]
    report = backtest(links, "1h", score_from=9 * DAY)
    assert report.f_score > 0.85 * backtest(school, "1h", score_from=9 * DAY).f_score > 0


@pytest.mark.parametrize(
    "options", [{"model": Adaptive()}, {"model": "linear", "total": "learned"}]
)
def test_the_total_follows_daily_and_weekly_seasonality(options):
    links = simulate_school(nodes=30, days=28)
    forecasts = {
        forecast.start // HOUR: forecast for forecast in Engine("1h", **options).run(links)
    }
    totals = np.bincount(np.array(links)[:, 0] // HOUR, minlength=28 * 24)
    assert forecasts[22 * 24 + 8].total > 0.5 * totals[22 * 24 + 8], "Tuesday morning"
    assert forecasts[22 * 24 + 19].total == 0, "Tuesday evening"
    assert forecasts[19 * 24 + 10].total < 0.05 * totals[18 * 24 + 10], "Saturday"
    is_covered = [
        forecast.total_interval[0] <= totals[hour] <= forecast.total_interval[1]
        for hour, forecast in forecasts.items()
        if totals[hour]
    ]
    assert 0.65 < np.mean(is_covered) < 0.95


def test_linear_scores_higher_with_the_learned_total(school):
    constant_score, learned_score = (
        backtest(school, "1h", model="linear", total=total).f_score
        for total in ("constant", "learned")
    )
    assert learned_score > 1.02 * constant_score


def test_community_probabilities_rank_better_than_persistence_and_are_calibrated():
    links = simulate_school(nodes=100, days=5)
    report, baseline = (backtest(links, "1h", model=name) for name in ("community", "persistence"))
    assert report.average_precision > 1.3 * baseline.average_precision
    assert report.calibration_error < 0.05
