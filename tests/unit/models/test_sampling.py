import pickle
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import networkx as nx
import numpy as np
import polars as pl
import pytest

from streampred import Engine, InputError, KeyedEngine
from streampred.data import encode_ids
from streampred.models.adaptive.recent_windows import RecentWindows
from support.streams import simulate_school, to_columns

HOUR, DAY = 3600, 86400
NODE_COUNT, HOUR_COUNT = 60, 30


def simulate_links(clique_size, *, hours_per_meeting=1, burst_size=1):
    """Return the columns of 48 pairs an hour in random cliques, with links 20 seconds apart."""
    rng, rows = np.random.default_rng(0), []
    first, second = np.triu_indices(clique_size, 1)
    for hour in range(HOUR_COUNT):
        if not hour % hours_per_meeting:
            cliques = [rng.permutation(NODE_COUNT)[:clique_size] for _ in range(48 // len(first))]
        for nodes in cliques:
            for u, v in zip(nodes[first], nodes[second], strict=True):
                start = hour * HOUR + 20 * rng.integers(180 - burst_size) + 5
                rows += [(start + 20 * index, u, v) for index in range(burst_size)]
    return np.array(sorted(rows)).T


def forecast_hours(columns, hour_count, **options):
    engine = Engine("1h", **options)
    engine.update_many(*columns)
    engine.advance(HOUR_COUNT * HOUR)
    return engine.forecast_horizon(hour_count * HOUR)


def compute_transitivity(frame):
    samples = frame.partition_by("sample")
    return np.mean([nx.transitivity(nx.Graph(sample["u", "v"].rows())) for sample in samples])


def compute_repeated_share(frame):
    pairs = frame.select("sample", "u", "v", hour=pl.col("t") // HOUR).unique()
    later_pairs = pairs.filter(pl.col("hour") > HOUR_COUNT).with_columns(pl.col("hour") - 1)
    return len(later_pairs.join(pairs, on=pairs.columns)) / len(later_pairs)


@pytest.fixture(scope="module")
def horizon():
    return forecast_hours(simulate_links(4, hours_per_meeting=2, burst_size=5), 4)


@pytest.fixture(scope="module")
def frame(horizon):
    return horizon.sample_links(1000, seed=0)


def test_rows_are_sorted_links_within_the_horizon(horizon, frame):
    assert frame.schema == dict.fromkeys(["sample", "t", "u", "v"], pl.Int64)
    assert frame["sample", "t"].equals(frame["sample", "t"].sort("sample", "t"))
    assert frame["sample"].unique().to_list() == list(range(1000))
    assert frame["t"].is_between(horizon.start, horizon.end, closed="left").all()
    assert (frame["u"] < frame["v"]).all()


def test_the_seed_alone_determines_the_samples(horizon):
    frame = horizon.sample_links(3, seed=1)
    assert not frame.equals(horizon.sample_links(3, seed=2))
    assert frame.equals(pickle.loads(pickle.dumps(horizon)).sample_links(3, seed=1))
    link_counts = horizon[0].sample_links(1, seed=1).group_by("u", "v").len()
    assert sorted(link_counts.rows()) == sorted(horizon[0].sample(1).rows())


@pytest.mark.parametrize("uses_groups", [False, True])
def test_samples_have_the_means_and_the_total_interval_of_the_forecast(uses_groups):
    columns = to_columns([link for link in simulate_school() if link[0] < 58 * HOUR])
    engine = Engine("1h", groups={node: node // 10 for node in range(40)} if uses_groups else None)
    engine.update_many(*columns)
    engine.advance(58 * HOUR)
    _, forecast = horizon = engine.forecast_horizon("2h")
    links = horizon.sample_links(1000, seed=0).filter(pl.col("t") >= forecast.start)
    means = links.group_by("u", "v").agg(
        frequency=pl.col("sample").n_unique() / 1000, mean=pl.len() / 1000
    )
    table = forecast.to_polars().join(means, on=["u", "v"], how="left").fill_null(0)
    assert (table["frequency"] - table["probability"]).abs().max() < 0.055
    for part in table.sort("expected").iter_slices(len(table) // 2 + 1):
        assert part["frequency"].sum() == pytest.approx(part["probability"].sum(), rel=0.08)
        assert part["mean"].sum() == pytest.approx(part["expected"].sum(), rel=0.08)
    assert len(links) / 1000 == pytest.approx(table["expected"].sum() + forecast.unlisted, rel=0.06)
    totals = np.bincount(links["sample"], minlength=1000)
    width = np.ptp(np.quantile(totals, [0.1, 0.9]))
    assert width == pytest.approx(np.ptp(forecast.total_interval), rel=0.35)


def test_samples_have_triangles_only_if_the_stream_has():
    with_triangles, without_triangles = (
        compute_transitivity(forecast_hours(simulate_links(size), 1).sample_links(40, seed=0))
        for size in (4, 2)
    )
    assert with_triangles > 0.35  # the stream has 0.6
    assert without_triangles < 0.05  # its density is 0.03


def test_pairs_persist_only_if_they_do_in_the_stream(frame):
    assert compute_repeated_share(frame) == pytest.approx(0.6, abs=0.12)
    assert compute_repeated_share(forecast_hours(simulate_links(4), 4).sample_links(40, 0)) < 0.1


def test_times_have_the_resolution_and_the_bursts_of_the_stream(frame):
    assert (frame["t"] % 20 == 5).all()
    gaps = frame.select(pl.col("t").diff().over("sample", "u", "v", pl.col("t") // HOUR))["t"]
    assert (gaps == 20).mean() > 0.95
    assert not frame.is_duplicated().any()


@pytest.mark.parametrize("hours", [[0], [9, 10, 11]])
def test_times_keep_the_hours_of_the_day_after_a_clock_change(hours):
    zone, rng = ZoneInfo("Europe/Paris"), np.random.default_rng(0)
    times = [
        datetime(2024, 3, day, hour, tzinfo=zone) for day in range(24, 30) for hour in hours * 20
    ]
    engine = Engine("1d", timezone="Europe/Paris")
    engine.update_many(sorted(times), *rng.integers(12, size=(2, len(times))).astype(str))
    frame = engine.forecast_horizon(timedelta(days=4)).sample_links(20, seed=0)
    assert frame["t"].dtype == pl.Datetime("us", "Europe/Paris")
    for day in (30, 1, 2):
        day_times = frame["t"].filter(frame["t"].dt.day() == day)
        assert day_times.dt.strftime("%H:%M").unique().sort().to_list() == [
            f"{hour:02}:00" for hour in hours
        ]


def test_a_bipartite_stream_links_only_users_to_items():
    t, u, v = simulate_links(2)
    links = pl.DataFrame({"t": t, "u": [f"user{i}" for i in u], "v": [f"item{i}" for i in v]})
    engine = Engine("1h")
    list(engine.run(links, bipartite=True))
    frame = engine.forecast_horizon("3h").sample_links(20, seed=0)
    assert len(frame) > 1000
    assert (frame["u"].str.starts_with("user") & frame["v"].str.starts_with("item")).all()


def test_self_loops_and_large_counts_keep_their_means():
    t, u, v = np.indices((HOUR_COUNT, 5, 5)).reshape(3, -1)
    engine = Engine("1h", directed=True, self_loops="keep")
    engine.update_many(t * HOUR, u, v, count=np.random.default_rng(0).poisson(5 + 30 * u))
    horizon = engine.forecast_horizon("1h")
    frame = horizon.sample_links(300, seed=0)
    table = horizon.to_polars().join(frame.group_by("u", "v").len(), on=["u", "v"])
    assert (len(table), frame["t"].unique().to_list()) == (25, [HOUR_COUNT * HOUR])
    assert (table["len"] / 300).to_numpy() == pytest.approx(table["expected"].to_numpy(), rel=0.15)


def test_each_key_has_its_own_samples():
    t, u, v = simulate_links(2).repeat(2, axis=1)
    forecasts = KeyedEngine("1h").update_many(["a", "b"] * (len(t) // 2), t, u, v)
    latest = {forecast.key: forecast for forecast in forecasts}
    first, second = (latest[key].sample_links(2, seed=0) for key in "ab")
    assert first.columns == ["key", "sample", "t", "u", "v"]
    assert second["key"].unique().to_list() == ["b"]
    assert not first.drop("key").equals(second.drop("key"))


def test_an_empty_forecast_has_empty_samples():
    frame = Engine("1h").forecast_horizon("2h").sample_links(3)
    assert (frame.columns, len(frame)) == (["sample", "t", "u", "v"], 0)


@pytest.mark.parametrize(
    ("sample_count", "seed", "message"),
    [
        (0, 0, "sample_count must be a positive integer, not 0"),
        (2.5, 0, "sample_count must be a positive integer, not 2.5"),
        (1, -1, "seed must be None or an integer of at least 0, not -1"),
        (10**30, 0, "the limit is 50,000,000 in total; request at most [0-9,]+ samples"),
    ],
)
def test_an_invalid_request_is_refused(horizon, sample_count, seed, message):
    with pytest.raises(InputError, match=message):
        horizon.sample_links(sample_count, seed)


def test_another_model_cannot_draw_samples():
    with pytest.raises(InputError, match="cannot draw samples"):
        Engine("1h", model="ewma").forecast().sample_links(1)


def test_recent_windows_are_saved_and_erased(tmp_path):
    engine = Engine("1h", step="20m", observe="2h")
    t, u, v = simulate_links(4)
    engine.update_many(t, u, v)
    engine.forget(7)
    recent = engine.forecast().prediction.recent_windows
    assert recent.indices == tuple(range(HOUR_COUNT))
    assert max(pairs.size for pairs in recent.graphs) < 2 * 48
    assert set(recent.get_node_keys()) == set(encode_ids(np.setdiff1d([u, v], 7))[0])
    engine.save(tmp_path)
    samples = Engine.load(tmp_path).forecast().sample_links(3, seed=0)
    assert samples.equals(engine.forecast().sample_links(3, seed=0))
    assert RecentWindows.from_state(RecentWindows().export_state()).graphs == ()


@pytest.mark.parametrize(("count", "has_repeats"), [(1, False), (5, True)])
def test_a_pair_has_several_links_at_one_time_only_if_the_stream_does(count, has_repeats):
    t = np.arange(0, 30 * 3600, 300).repeat(3)
    u, engine = np.arange(len(t)) % 3, Engine("1h")
    engine.update_many(t, u, u + 1, np.full(len(t), count))
    samples = engine.finish()[0].sample_links(100, seed=0)
    assert samples.is_duplicated().any() == has_repeats
    assert len(samples) == pytest.approx(100 * 36 * count, rel=0.15)
