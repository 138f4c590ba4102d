"""The count log, the residual sums, the regression and the group features."""

import numpy as np
import pytest

from streampred import Engine
from streampred.features import count_log
from streampred.features.quantization import STEPS_PER_UNIT
from streampred.features.regression import INPUT_COUNT, ProfileRegression
from streampred.features.schema import PAIR_SCHEMA
from support.streams import to_columns

HOUR, DAY = 3600, 86400
MONDAY = 1_704_067_200  # 1 January 2024
EXAM_DAYS = {"2024-01-02": "exam", "2024-01-08": "exam"}


def get_features(forecast, u, v):
    prediction = forecast.prediction
    rows = prediction.pairs.find_rows_by_keys(*forecast.encode_pairs([u], [v]))
    assert rows[0] >= 0
    values = np.exp(prediction.features[rows][0] / STEPS_PER_UNIT)
    return dict(zip(PAIR_SCHEMA.ids, values.tolist(), strict=True))


def get_profile_mean(forecast, u, v):
    features = get_features(forecast, u, v)
    return features["profile.mean_ratio"] * (features["profile.forecast"] + 0.24) - 0.25


def forecast_noon(daily_counts, **options):
    """Return the forecast for noon of the day after `daily_counts`, which start on a Monday."""
    engine, day_count = Engine("1h", **options), len(daily_counts)
    t = MONDAY + 12 * HOUR + DAY * np.arange(day_count)
    engine.update_many(t, ["a"] * day_count, ["b"] * day_count, daily_counts)
    return engine.advance(MONDAY + day_count * DAY + 12 * HOUR)[-1]


@pytest.mark.parametrize(
    ("daily_counts", "options", "expected"),
    [
        ([10] * 5 + [2] * 2, {}, 10),
        ([10] * 5 + [2], {}, 2),
        ([10] * 5, {}, 10),
        ([10, 20], {}, (20 + 0.9 * 10) / 1.9),
        ([10] * 5 + [2] * 2, {"calendar": {"2024-01-08": "holiday"}}, 2),
        ([1] + [10] * 4 + [2] * 2, {"holidays": "US"}, 10),
        ([10, 5, 10, 10, 10, 2, 2], {"calendar": EXAM_DAYS}, 5),
        ([10, 1, 10], {"exclude": "2024-01-02..2024-01-03"}, 10),
    ],
)
def test_a_profile_averages_the_observed_days_of_the_most_similar_type(
    daily_counts, options, expected
):
    forecast = forecast_noon(daily_counts, **options)
    assert get_profile_mean(forecast, "a", "b") == pytest.approx(expected, rel=0.01)


def test_residuals_compare_recent_windows_with_their_profiles():
    engine, hours = Engine("1h"), np.arange(27)
    counts = np.r_[[10] * 24, 10, 40, 20]
    engine.update_many(hours * HOUR, hours * 0, hours * 0 + 1, counts)
    features = get_features(engine.finish()[0], 0, 1)
    assert features["residual.pair_0"] == pytest.approx(21 / 11, rel=0.01)
    assert features["residual.pair_0.9"] == pytest.approx((20 + 36 + 8.1 + 1) / 28.1, rel=0.01)
    assert features["residual.nodes_0.6"] == pytest.approx((49.6 / 21.6) ** 2, rel=0.01)


def test_an_erased_pair_leaves_no_profile_for_the_next_pair_in_its_slot():
    engine = Engine("1h")
    engine.update_many([0, 1, DAY], ["a", "x", "a"], ["b", "y", "b"], [50, 7, 50])
    engine.forget("a")
    engine.update(DAY + 2 * HOUR, "c", "d")
    forecast = engine.advance(2 * DAY)[-1]
    assert get_profile_mean(forecast, "c", "d") == pytest.approx(0, abs=0.01)
    assert get_profile_mean(forecast, "x", "y") == pytest.approx(7 * 0.9 / 1.9, rel=0.01)


@pytest.mark.parametrize(("max_entries", "max_length"), [(count_log.MAX_ENTRIES, 90), (16, 18)])
def test_the_log_is_bounded_and_its_dropped_days_are_not_read_as_idle(
    monkeypatch, max_entries, max_length
):
    monkeypatch.setattr(count_log, "MAX_ENTRIES", max_entries)
    engine = Engine("1d")
    engine.update_many(*to_columns([(day * DAY, u, 9) for day in range(90) for u in (1, 2)]))
    assert get_profile_mean(engine.finish()[0], 1, 9) == pytest.approx(1, rel=0.01)
    assert len(engine.model.store.history.seasons.log.get_slots()) <= max_length


def test_the_regression_recovers_its_coefficients_and_passes_them_to_longer_leads():
    rng, regression = np.random.default_rng(0), ProfileRegression()
    initial, coefficients = regression.coefficients.copy(), rng.normal(0, 0.3, INPUT_COUNT)
    for _ in range(100):
        inputs = rng.uniform(1, 50, (200, INPUT_COUNT)).astype(np.float32)
        counts = inputs[:, 0] + inputs @ coefficients + rng.normal(size=200)
        regression.learn_counts(1, inputs, counts.astype(np.float32))
    np.testing.assert_allclose(regression.coefficients[1], coefficients, atol=0.03)
    np.testing.assert_array_equal(regression.coefficients[0], initial[0])
    assert regression.coefficients[5, 1] == regression.coefficients[1, 1]


def test_group_features_describe_the_block_and_unseen_pairs_of_a_group_are_listed():
    groups = {node: node // 10 for node in range(20)}
    links = [(t, u, u + 1) for t in range(0, 5 * HOUR, 600) for u in [*range(9), 10, 12, 30]]
    engine = Engine("1h", groups=groups)
    engine.update_many(*to_columns(sorted([*links, (0, 0, 10)])))
    [forecast] = engine.finish()
    dense, sparse, across, ungrouped = (
        get_features(forecast, *pair) for pair in ((0, 7), (10, 13), (0, 10), (30, 31))
    )
    assert dense["group.is_same"] == sparse["group.is_same"] > 1 > across["group.is_same"]
    assert dense["group.known_share"] == pytest.approx(0.01 + 9 / (45 + 4), rel=0.01)
    assert across["group.density"] < 1 < dense["group.density"]
    assert across["group.trend"] < dense["group.trend"]
    assert {value for key, value in ungrouped.items() if key.startswith("group")} == {1}
