"""Aggregates, complete matrices and the model of unlisted pairs that they share."""

import itertools

import numpy as np
import polars as pl
import pytest

from streampred import Engine, InputError, predict
from streampred.data import encode_ids, orient_pairs
from streampred.data.all_pairs import expand_all_pairs
from streampred.models.adaptive.count_intervals import CountModel

GROUPS = {f"n{node}": f"g{node % 3}" for node in range(60)} | {"absent": "g0"}
LARGE_GROUPS = {f"n{node}": f"g{node % 3}" for node in range(900)}
OPTIONS = {
    "undirected": {},
    "directed": {"directed": True},
    "self_loops": {"self_loops": "keep"},
    "directed_self_loops": {"directed": True, "self_loops": "keep"},
    "bipartite": {"bipartite": True},
    "directed_bipartite": {"directed": True, "bipartite": True},
}


def generate_links(window_count=40, node_count=60):
    """Return 30 links for each window of 10 s. 80% of them are within a group."""
    rng, link_count = np.random.default_rng(0), 30 * window_count
    u, v = rng.integers(node_count, size=(2, link_count))
    v = np.where(rng.random(link_count) < 0.7, v - v % 3 + u % 3, v)
    return np.arange(link_count) // 3, [f"n{node}" for node in u], [f"n{node}" for node in v]


def create_forecast(links=None, **options):
    frame = pl.DataFrame(dict(zip("tuv", links or generate_links(), strict=True)))
    return predict(frame, window=10, **options)


def sum_expected(frame):
    return dict(frame.group_by("u").agg(pl.col("expected").sum()).rows())


@pytest.mark.parametrize("name", OPTIONS)
def test_all_pairs_and_aggregates_agree(name):
    options = OPTIONS[name]
    groups = {node: group for node, group in GROUPS.items() if node != "absent"}
    forecast = create_forecast(generate_links(80), groups=groups, **options)
    total = forecast.to_polars()["expected"].sum() + forecast.unlisted
    pairs = forecast.to_polars(all_pairs=True)
    has_roles = "directed" in options or "bipartite" in options
    pair_count = 3600 if "bipartite" in options else 1770 * (1 + has_roles)
    assert len(pairs) == pair_count + 60 * ("self_loops" in options)
    assert pairs["expected"].sum() == pytest.approx(total)
    assert pairs["probability"].to_numpy() == pytest.approx(forecast.chance(pairs["u"], pairs["v"]))

    swapped = pairs.with_columns(u="v", v="u")
    both = pl.concat([pairs, swapped.filter(pl.col("u") != pl.col("v"))])
    sources, targets = (forecast.aggregate_links(by) for by in ("source", "target"))
    assert sources["v"].is_null().all()
    assert targets["u"].is_null().all()
    assert sum_expected(sources) == pytest.approx(sum_expected(pairs if has_roles else both))
    assert sum_expected(targets.with_columns(u="v")) == pytest.approx(
        sum_expected(swapped if has_roles else both)
    )

    expected = {}
    for u, v, links in pairs.select("u", "v", "expected").rows():
        cell = groups[u], None if "bipartite" in options else groups[v]
        cell = cell if has_roles else tuple(sorted(cell))
        expected[cell] = expected.get(cell, 0) + links
    rows = forecast.aggregate_links("group").select("u", "v", "expected").rows()
    assert {(u, v): links for u, v, links in rows if links} == pytest.approx(expected)


@pytest.fixture(scope="module")
def forecast():
    return create_forecast(groups=GROUPS)


def test_rows_cover_every_pair_of_groups_and_sum_to_the_total(forecast):
    table = forecast.aggregate_links("group")
    assert table.columns == ["start", "end", "u", "v", "expected", "lower", "upper"]
    assert table.select("u", "v").rows() == [
        (f"g{u}", f"g{v}") for u in range(3) for v in range(u, 3)
    ]
    total = forecast.to_polars()["expected"].sum() + forecast.unlisted
    assert table["expected"].sum() == pytest.approx(total)
    assert forecast.aggregate_links("source")["expected"].sum() == pytest.approx(2 * total)


def test_a_null_stands_for_the_nodes_in_no_group():
    groups = {node: group for node, group in GROUPS.items() if group != "g2"}
    table = create_forecast(groups=groups, directed=True).aggregate_links("group")
    expected = {(u, v): links for u, v, links in table.select("u", "v", "expected").rows()}
    assert list(expected) == [(u, v) for u in ("g0", "g1", None) for v in ("g0", "g1", None)]
    assert expected[None, None] > expected[None, "g0"] > 0


def test_nodes_not_yet_seen_have_a_row_of_their_own():
    t, _, v = generate_links()
    u = [f"new{row}" if row % 2 else f"n{row % 7}" for row in range(len(t))]
    forecast = create_forecast((t, u, v), directed=True)
    sources = sum_expected(forecast.aggregate_links("source"))
    assert sources[None] == pytest.approx(15, rel=0.3)
    assert sum(sources.values()) == pytest.approx(
        forecast.to_polars()["expected"].sum() + forecast.unlisted
    )
    assert forecast.aggregate_links("target")["v"].null_count() <= 1
    expanded = expand_all_pairs(forecast, 10**6)
    assert expanded.unlisted == pytest.approx(sources[None], rel=0.1)
    assert expanded.prediction.expected.sum() + expanded.unlisted == pytest.approx(
        sum(sources.values())
    )


@pytest.fixture(scope="module")
def large_forecast():
    """Has inactive pairs, and nodes that are in no listed pair."""
    return create_forecast(generate_links(150, 900), groups=LARGE_GROUPS | {"absent": "g0"})


def test_unlisted_pairs_have_the_streams_within_group_share(large_forecast):
    listed = large_forecast.to_polars().select("u", "v")
    unlisted = large_forecast.to_polars(all_pairs=True).join(listed, ["u", "v"], "anti")
    is_within = unlisted["u"].replace(LARGE_GROUPS) == unlisted["v"].replace(LARGE_GROUPS)
    share = unlisted.filter(is_within)["expected"].sum() / unlisted["expected"].sum()
    assert share == pytest.approx(0.8, abs=0.06)


def test_an_unseen_member_has_its_groups_typical_activity(large_forecast):
    members, chance = [f"n{node}" for node in range(0, 900, 3)], large_forecast.chance
    u, v = map(list, zip(*itertools.combinations(members, 2), strict=True))
    is_unlisted = (
        large_forecast.prediction.pairs.find_rows_by_keys(*large_forecast.encode_pairs(u, v)) < 0
    )
    typical = chance(u, v)[is_unlisted].mean()
    assert chance(["absent"] * 300, members).mean() == pytest.approx(typical, rel=0.2)
    assert chance("absent", "n1") > 10 * chance("unknown", "n1") > 0


def test_an_unseen_member_prefers_its_group_even_if_the_groups_pairs_are_listed(forecast):
    same, other = (forecast.chance(["absent"] * 20, list(GROUPS)[i:60:3]).mean() for i in (0, 1))
    assert same > 3 * other > 0


def test_known_nodes_include_those_in_no_listed_pair(large_forecast):
    _, u, v = generate_links(150, 900)
    nodes = {node for pair in zip(u, v, strict=True) if pair[0] != pair[1] for node in pair}
    assert len(large_forecast.prediction.pairs.nodes) < len(nodes)
    sources = sum_expected(large_forecast.aggregate_links("source"))
    assert sources.keys() - {None} == nodes
    pairs = large_forecast.to_polars(all_pairs=True)
    assert len(pairs) == len(nodes) * (len(nodes) - 1) // 2
    both = sum_expected(pl.concat([pairs, pairs.with_columns(u="v", v="u")]))
    assert {node: sources[node] for node in nodes} == pytest.approx(both, rel=0.02)


def test_sampled_pairs_follow_the_rates(large_forecast):
    prediction = large_forecast.prediction
    unlisted, all_pairs = prediction.unlisted_pairs, expand_all_pairs(large_forecast, 10**6)
    u, v = orient_pairs(*unlisted.sample_pairs(100_000, np.random.default_rng(0)), directed=False)
    is_unlisted = (prediction.pairs.find_rows_by_keys(u, v) < 0) & (u != v)
    pairs = all_pairs.prediction.pairs
    rates = all_pairs.prediction.expected * (prediction.pairs.find_rows(pairs) < 0)
    counts = np.bincount(pairs.find_rows_by_keys(u, v)[is_unlisted], minlength=pairs.size)
    order = np.argsort(rates)
    assert np.abs(np.cumsum((counts / counts.sum() - rates / rates.sum())[order])).max() < 0.01


def test_too_many_pairs_are_refused(forecast):
    with pytest.raises(InputError, match="60 known nodes have 1,770 pairs"):
        expand_all_pairs(forecast, 1769)


def test_another_model_expects_nothing_of_unlisted_pairs_and_has_no_intervals():
    forecast = create_forecast(([1, 2, 3], ["a", "a", "c"], ["b", "b", "d"]), model="persistence")
    pairs = forecast.to_polars(all_pairs=True)
    assert pairs.select("u", "v", "expected").sort("u", "v").rows() == [
        (u, v, {"ab": 2, "cd": 1}.get(u + v, 0)) for u, v in itertools.combinations("abcd", 2)
    ]
    assert forecast.aggregate_links("target").drop("start", "end").rows() == [
        (None, node, links, None, None) for node, links in zip("abcd", (2, 2, 1, 1), strict=True)
    ]


def test_an_empty_forecast_has_zero_for_each_pair_of_groups():
    forecast = Engine(10, groups=GROUPS).forecast()
    rows = forecast.aggregate_links("group").select("expected", "lower", "upper").rows()
    assert rows == [(0, 0, 0)] * 6
    assert len(forecast.aggregate_links("source")) == len(forecast.to_polars(all_pairs=True)) == 0


@pytest.mark.parametrize(
    ("by", "level", "message"),
    [
        ("node", 0.8, "by must be 'group', 'source' or 'target'"),
        ("source", 80, "level must be above 0 and below 1"),
        ("source", float("nan"), "level must be above 0 and below 1"),
        ("group", 0.8, "pass --groups"),
    ],
)
def test_invalid_arguments_are_refused(by, level, message):
    with pytest.raises(InputError, match=message):
        Engine(10).forecast().aggregate_links(by, level)


@pytest.mark.parametrize("shape", [1.0, 1000.0])
def test_intervals_adapt_to_the_spread_of_the_stream(shape):
    """Each node's rate has a new gamma factor in each window."""
    rng, (u, v) = np.random.default_rng(0), np.nonzero(1 - np.eye(16, dtype=int))
    counts = rng.poisson(4 * rng.gamma(shape, 1 / shape, (60, 16))[:, u])
    engine, t = Engine("1d", directed=True), np.arange(60).repeat(len(u)) * 86_400
    forecasts = engine.update_many(t, np.tile(u, 60), np.tile(v, 60), counts.ravel())[-30:]
    actual = counts[-30:].reshape(-1, 15).sum(axis=1)
    for level in (0.5, 0.8, 0.95):
        table = pl.concat(forecast.aggregate_links("source", level) for forecast in forecasts)
        table = table.drop_nulls("u")
        coverage = pl.Series(actual).is_between(table["lower"], table["upper"]).mean()
        assert coverage == pytest.approx(level, abs=0.07)


@pytest.mark.parametrize(
    ("mean", "bounds"), [(0.01, (0, 0)), (1, (0, 1)), (4, (2, 6)), (1e6, None)]
)
def test_bounds_are_the_integers_with_the_closest_coverage(mean, bounds):
    model = CountModel(np.log([1e-4]))  # nearly Poisson
    [lower], [upper] = model.compute_bounds(np.array([mean], float), np.array([[mean]]), 0.8)
    assert (lower, upper) == pytest.approx(
        bounds or (1e6 - 1282, 1e6 + 1282), abs=0 if bounds else 2
    )


def test_intervals_survive_a_checkpoint_and_obey_forget(tmp_path):
    t, u, v = generate_links()
    (path := tmp_path / "groups.csv").write_text(
        "".join(map("{0[0]},{0[1]}\n".format, GROUPS.items()))
    )
    engine = Engine(10, groups=path)
    engine.update_many(t[:100], u[:100], v[:100])
    engine.save(tmp_path / "state")
    restored = Engine.load(tmp_path / "state")
    for each in (engine, restored):
        each.update_many(t[100:], u[100:], v[100:])
    for by in ("group", "source"):
        assert restored.forecast().aggregate_links(by).equals(engine.forecast().aggregate_links(by))

    def get_sampled_keys():
        return np.concatenate([item["node_keys"] for item in engine.model.state()["cell_samples"]])

    [key], _ = encode_ids(["n0"])
    assert key in get_sampled_keys()
    engine.forget("n0")
    assert key not in get_sampled_keys()
    assert "n0" not in engine.forecast().aggregate_links("source")["u"]


def test_the_first_forecast_expects_few_unlisted_pairs_if_pairs_repeat_often():
    engine = Engine(100)
    engine.update_many(range(10), range(10), range(1, 11), 200)
    [forecast] = engine.finish()
    assert 0 < forecast.unlisted < 0.01 * forecast.prediction.total.mean
