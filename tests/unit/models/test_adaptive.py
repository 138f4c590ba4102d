from datetime import UTC, datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from streampred import Engine, InputError, backtest
from streampred.features.candidates import CandidateLimits
from streampred.features.quantization import STEPS_PER_UNIT
from streampred.features.records import BITMAP_BITS
from streampred.features.schema import PAIR_SCHEMA
from support import reference
from support.hash_tables import assert_table_invariants
from support.streams import simulate_school, to_columns, to_plain

HOUR, DAY = 3600, 86400
FRIDAY_MORNING = 11 * DAY + 10 * HOUR


def query_forecast(forecast):
    scores = forecast.score(*np.triu_indices(100, 1)).tolist()
    return scores, forecast.sample(1).rows(), forecast.explain(*forecast.top(1)[0][:2])


@pytest.fixture(scope="module")
def school():
    return simulate_school(nodes=80, days=12, group_size=20)


@pytest.fixture(scope="module")
def school_run(school):
    """One run over `school`, with the results that several tests inspect."""
    run = SimpleNamespace(predicted_total=0)

    def record_window(forecast, outcome):
        run.predicted_total += forecast.prediction.expected.sum() + forecast.unlisted

    run.engine = Engine("1h", on_score=record_window)
    split = sum(t < FRIDAY_MORNING for t, _, _ in school)
    run.early_forecast = run.engine.update_many(*to_columns(school[:20_000]))[-1]
    run.early_results = query_forecast(run.early_forecast)
    run.engine.update_many(*to_columns(school[20_000:split]))
    run.engine.advance(FRIDAY_MORNING)
    run.friday_forecast = run.engine.forecast()
    run.engine.update_many(*to_columns(school[split:]))
    return run


@pytest.fixture(scope="module")
def forecast(school_run):
    return school_run.friday_forecast


@pytest.fixture(scope="module")
def known_pairs(school):
    return reference.count_links(school, 0, FRIDAY_MORNING).keys()


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(CandidateLimits, "from_activity", lambda _: CandidateLimits(5, 40, 200))
    monkeypatch.setattr("streampred.features.candidates.SMALL_NODE_COUNT", 0)


def test_the_initial_weights_outperform_persistence():
    links = simulate_school(nodes=100, days=1, group_size=20)
    report = backtest(links, "1h", freeze_at=0)
    assert report.f_score > backtest(links, "1h", model="persistence").f_score


@pytest.mark.parametrize("link_count", [1, 10, 30_000])
def test_the_forecast_of_a_single_constant_rate_pair_converges(link_count):
    engine, zeros = Engine("1h"), np.zeros(link_count, int)
    for hour in range(60):
        engine.update_many(np.linspace(0, HOUR - 1, link_count) + hour * HOUR, zeros, zeros + 1)
    [forecast] = engine.finish()
    assert forecast.chance(0, 1) > 0.95
    assert forecast[0, 1] == pytest.approx(link_count, rel=0.1)


def test_links_is_the_largest_count_whose_probability_exceeds_a_common_threshold(forecast):
    table = forecast.to_polars()
    assert table.columns == ["start", "end", "u", "v", "links", "probability", "expected"]
    assert (table["expected"] >= table["probability"]).all()
    min_counts = range(1, int(table["links"].max()) + 2)
    tails = np.array([forecast.chance(table["u"], table["v"], count) for count in min_counts])
    np.testing.assert_allclose(tails[0], table["probability"])
    assert (np.diff(tails, axis=0) <= 0).all()
    is_predicted = np.arange(len(tails))[:, None] < table["links"].to_numpy()
    assert 0.05 < tails[~is_predicted].max() < tails[is_predicted].min() + 1e-6 < 0.3


def test_a_forecast_lists_pairs_without_history(forecast, known_pairs):
    assert set(forecast.to_polars().select("u", "v").rows()) - known_pairs


def test_a_forecast_of_a_small_graph_lists_every_known_pair(forecast, known_pairs):
    assert known_pairs <= set(forecast.to_polars().select("u", "v").rows())


def test_samples_follow_the_distribution_and_contain_new_pairs(forecast, known_pairs):
    samples, table = [forecast.sample(seed) for seed in range(300)], forecast.to_polars()
    assert samples[0].equals(forecast.sample(0))
    assert all(sample.select("u", "v").is_unique().all() for sample in samples)
    assert all(
        (sample["u"] < sample["v"]).all() and sample["links"].min() >= 1 for sample in samples
    )
    link_counts = [{(u, v): links for u, v, links in sample.rows()} for sample in samples]
    for u, v, _ in forecast.top(3):
        for min_count in (1, 5):
            frequency = np.mean([sample.get((u, v), 0) >= min_count for sample in link_counts])
            assert frequency == pytest.approx(forecast.chance(u, v, min_count), abs=0.09)
    mean_total = np.mean([sample["links"].sum() for sample in samples])
    assert mean_total == pytest.approx(table["expected"].sum() + forecast.unlisted, rel=0.2)
    assert link_counts[0].keys() - known_pairs - set(table.select("u", "v").rows())


def test_expected_and_unlisted_links_sum_to_the_actual_total(school_run):
    actual_total = school_run.engine.scores.overall.appeared
    assert school_run.predicted_total == pytest.approx(actual_total, rel=0.1)


def test_the_factors_of_an_explanation_multiply_to_the_expected_links(forecast):
    table = forecast.to_polars().sort("expected")
    (*min_pair, min_links), (*max_pair, max_links) = table["u", "v", "expected"][[0, -1]].rows()
    min_product, max_product = (
        np.prod([reason.factor for reason in forecast.explain(*pair, top=999)])
        for pair in (min_pair, max_pair)
    )
    assert np.log(max_product / min_product) == pytest.approx(
        np.log(max_links / min_links), rel=0.1
    )
    reasons = forecast.explain(*max_pair)
    assert len(reasons) == 5
    assert reasons[0].feature in PAIR_SCHEMA.labels
    assert reasons[0].factor > 1
    assert "not listed" in forecast.explain("unknown", 1)[0].feature


def test_later_links_do_not_change_a_forecast(school_run):
    assert query_forecast(school_run.early_forecast) == school_run.early_results


@pytest.mark.usefixtures("small_limits")
def test_unlisted_pairs_are_ranked_by_their_history():
    links = [(t, 1, 2) for t in range(0, 300, 10)] + [(290, 3, 4)]
    links += [(t, u, u + 1) for t in range(300, 1000, 10) for u in range(10, 100)]
    engine = Engine(10)
    engine.update_many(*to_columns(sorted(links)))
    forecast = engine.forecast()
    assert forecast[10, 11] > 0
    assert (
        forecast.prediction.pairs.find_rows_by_keys(np.array([1, 3]), np.array([2, 4])) < 0
    ).all()
    active, many_links, one_link, no_links, one_unseen, both_unseen, self_loop = forecast.score(
        [10, 1, 3, 1, 1, "x", 10], [11, 2, 4, 3, "x", "y", 10]
    )
    assert active > many_links > one_link > no_links > one_unseen > both_unseen > self_loop == 0


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("directed", [False, True])
def test_inactive_pairs_and_nodes_are_evicted_independently_of_batch_size(directed):
    links = [(i // 20 * 10, f"n{i}", f"n{i + 1}") for i in range(2400)]
    engine = Engine(10, directed=directed)
    forecasts = engine.update_many(*to_columns(links))
    history = engine.model.store.history
    assert_table_invariants(history.pairs)
    assert history.pairs.row_count < 300
    assert history.nodes.capacity <= 1024
    assert len(forecasts[-1]) < 100
    *streamed_forecasts, _ = Engine(10, directed=directed).run(iter(links))
    assert list(map(to_plain, streamed_forecasts)) == list(map(to_plain, forecasts))


def test_a_directed_link_raises_the_probability_of_a_reply():
    rng, links = np.random.default_rng(0), []
    for window in range(60):
        for u, v in rng.integers(500, size=(30, 2)).tolist():
            links += [(100 * window + 90, u, v), (100 * window + 120, v, u)]
    engine = Engine(100, directed=True)
    engine.update_many(*to_columns(sorted(links)))
    engine.update(6090, 7, 8)
    [forecast] = engine.finish()
    assert forecast.chance(8, 7) > 0.5 > forecast.chance(7, 8)


@pytest.mark.parametrize(("timezone", "low", "high"), [("Europe/Paris", 0.9, 1.1), (None, 0, 0.2)])
def test_daily_seasonality_follows_the_timezone_through_daylight_saving(timezone, low, high):
    days = [(3, day) for day in range(20, 32)] + [(4, 1)]
    links = [
        (int(datetime(2024, *day, hour, 30, tzinfo=ZoneInfo("Europe/Paris")).timestamp()), 0, hour)
        for day in days
        for hour in range(6, 12)
    ]
    engine = Engine("1h", timezone=timezone)
    engine.update_many(*to_columns(links[:-3]))
    prediction = engine.finish()[0].prediction
    [row] = prediction.pairs.find_rows_by_keys(np.array([0]), np.array([9]))
    assert row >= 0
    feature = prediction.features[:][row, PAIR_SCHEMA.ids.index("pair.daily_activity")]
    assert low < np.exp(feature / STEPS_PER_UNIT) < high


def test_earlier_forecasts_do_not_shorten_the_activity_bitmap_when_clocks_go_back():
    # The forecast before the change is one bucket later in local time, and excludes the first link.
    change = int(datetime(2024, 10, 27, 1, tzinfo=UTC).timestamp())
    oldest_bucket_start = change - HOUR - BITMAP_BITS * HOUR // 2
    engine = Engine("30m", timezone="Europe/Paris")
    engine.update_many([oldest_bucket_start, change - 3 * HOUR], [0, 0], [1, 1])
    prediction = engine.advance(change)[-1].prediction
    [feature] = prediction.features[:][:, PAIR_SCHEMA.ids.index("coactivity.share")]
    assert np.exp(feature / STEPS_PER_UNIT) == pytest.approx((2 + 0.1) / (2 + 2), rel=0.01)


def test_models_without_a_distribution_reject_sample_and_chance():
    forecast = Engine("1h", model="linear").forecast()
    for run_query in (lambda: forecast.sample(0), lambda: forecast.chance(1, 2)):
        with pytest.raises(InputError, match="use the adaptive model"):
            run_query()


def test_an_empty_forecast_supports_queries():
    forecast = Engine("1h").forecast()
    assert (forecast.total, forecast.chance(1, 2), len(forecast.sample(0))) == (0, 0, 0)
    assert "probability" in forecast.to_polars().columns


@pytest.mark.parametrize("model", ["adaptive", "community"])
def test_a_large_forecast_does_not_depend_on_the_thread_count(monkeypatch, model):
    t, u, v = np.arange(60_000) // 10, *np.random.default_rng(0).integers(400, size=(2, 60_000))
    tables = []
    for thread_count in (1, 3):
        monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", thread_count)
        tables.append(Engine(2000, model=model).update_many(t, u, v)[-1].to_polars())
    assert len(tables[0]) > 3 * 4096  # enough rows to use three threads
    assert tables[0].equals(tables[1])
