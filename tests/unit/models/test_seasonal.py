"""The seasonal baselines, and the default model on scheduled and dense streams."""

import numpy as np
import polars as pl
import pytest

from streampred import Engine, backtest

HOUR, DAY = 3600, 86400
MONDAY = 1_704_067_200  # 1 January 2024


@pytest.mark.parametrize(
    ("day_count", "naive", "mean"),
    [(1, 1, 1), (3, 3, 2), (6, 6, 6), (7, 1, 1), (16, 10, 6.5), (50, 44, 30)],
)
def test_the_baselines_use_earlier_weeks_or_else_days_of_the_same_type(day_count, naive, mean):
    days = np.arange(day_count)
    for model, expected in (("seasonal_naive", naive), ("seasonal_mean", mean)):
        engine = Engine("1h", model=model)
        engine.update_many(MONDAY + days * DAY + 100, days * 0, days * 0 + 1, days + 1)
        assert engine.advance(MONDAY + day_count * DAY)[-1].top() == [
            (0, 1, pytest.approx(expected))
        ]
        assert not engine.advance(MONDAY + day_count * DAY + HOUR)[-1].top()


@pytest.mark.parametrize("model", ["seasonal_naive", "seasonal_mean"])
def test_the_baselines_start_as_persistence_and_evict_expired_pairs(model):
    engine = Engine("1h", model=model)
    assert engine.update_many([1, 2, HOUR], [1, 1, 3], [2, 2, 4])[0].top() == [(1, 2, 2)]
    engine.update_many(np.arange(1, 60) * DAY, [3] * 59, [4] * 59)
    assert set(engine.model.node_keys().tolist()) == {3, 4}


@pytest.mark.parametrize(
    ("start", "hourly_noise"),
    [(MONDAY, 0), (MONDAY + 3 * DAY, 100), (MONDAY + 5 * DAY, 3), (0, 20)],
)
def test_a_nightly_job_is_expected_after_six_nights_and_only_at_its_time(start, hourly_noise):
    rng, due = np.random.default_rng(0), 6 * DAY + 2 * HOUR
    noise_count = hourly_noise * due // HOUR
    t = np.r_[np.arange(6) * DAY + 2 * HOUR + 300, rng.integers(due, size=noise_count)]
    u, v = (np.r_[[node] * 6, rng.integers(40, size=noise_count)] for node in (100, 101))
    order, engine = np.argsort(t), Engine("1h")
    engine.update_many(start + t[order], u[order], v[order])
    engine.advance(start + due)
    due_forecast, *later_forecasts = engine.forecast_horizon("12h")
    assert due_forecast.chance(100, 101) >= 0.8
    assert max(forecast.chance(100, 101) for forecast in later_forecasts) < 0.2


def test_a_scheduled_pair_is_listed_in_a_large_graph():
    rng, link_count = np.random.default_rng(0), 100 * 73
    t = np.r_[np.arange(3) * DAY + HOUR, rng.integers(73 * HOUR, size=link_count)]
    ring = 2 + rng.integers(3000, size=link_count)
    u, v, order = np.r_[[0] * 3, ring], np.r_[[1] * 3, ring + 1], np.argsort(t)
    engine = Engine("1h")
    engine.update_many(t[order], u[order], v[order])
    [forecast] = engine.finish()
    assert len(forecast) < engine.model.store.history.pairs.row_count
    assert (0, 1) in forecast.to_polars().select("u", "v").rows()


def test_the_default_model_is_near_the_noise_floor_of_a_dense_matrix():
    rng, hours = np.random.default_rng(0), np.arange(10 * 24)
    u, v = np.nonzero(~np.eye(12, dtype=bool))
    peaks = np.cos((hours[:, None] - rng.uniform(0, 24, len(u))) * np.pi / 12)
    daily_levels = rng.lognormal(0, 0.15, (10, 12)).repeat(24, axis=0)
    rates = rng.lognormal(4, 1, len(u)) * np.exp(peaks) * daily_levels[:, u]
    counts = rng.poisson(rates)
    rows, pairs = np.nonzero(counts)
    table = pl.DataFrame(
        {"t": rows * HOUR, "u": u[pairs], "v": v[pairs], "count": counts[rows, pairs]}
    )
    adaptive, baseline = (
        backtest(table, "1h", model=model, directed=True, count="count", score_from=7 * DAY)
        for model in ("adaptive", "seasonal_mean")
    )
    poisson_rmse = np.sqrt(rates[7 * 24 :].mean())  # unreachable, since levels change at midnight
    assert adaptive.rmse < 2 * poisson_rmse < 0.6 * baseline.rmse
    assert adaptive.f_score > 1.03 * baseline.f_score


@pytest.mark.parametrize("options", [{}, {"horizon": "6h"}])
def test_a_named_closure_does_not_lower_the_next_workday(options):
    rng, hours = np.random.default_rng(0), np.arange(9 * 24)
    u, v = np.nonzero(~np.eye(10, dtype=bool))
    rates = rng.lognormal(3, 1, len(u)) * (hours % 24 >= 6)[:, None]
    counts = rng.poisson(rates) * (hours // 24 != 8)[:, None]
    rows, pairs = np.nonzero(counts)
    engine = Engine("1h", directed=True, calendar={"2024-01-09": "closure"}, **options)
    engine.update_many(MONDAY + rows * HOUR, u[pairs], v[pairs], counts[rows, pairs])
    engine.advance(MONDAY + 9 * DAY)
    table = engine.forecast_horizon("24h").to_polars()
    assert table["expected"].sum() == pytest.approx(rates[:24].sum(), rel=0.3)


def test_groups_that_match_no_node_cause_one_warning(caplog):
    Engine("1h", groups={"x": 1}).update_many(np.arange(4) * HOUR, ["a"] * 4, ["b"] * 4)
    assert caplog.text.count("no node of the first window is in a group") == 1
