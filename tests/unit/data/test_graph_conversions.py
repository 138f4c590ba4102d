"""`to_pandas`, `to_networkx` and `to_scipy` of forecasts, horizons and samples."""

import copy
import pickle
import sys
from collections import Counter
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest

import streampred
from streampred import Engine, InputError, KeyedEngine

# The persistence model forecasts these counts again.
PAIRS = [(10, 2), (10, 2), (2, 10), (2, 7), (7, 7), (7, 7), (7, 7), (7, 7)]


def repeat_pairs(pairs=PAIRS, **options):
    links = [(t, u, v) for t, (u, v) in enumerate(pairs)]
    return streampred.predict(
        links, 60, at="next", model="persistence", self_loops="keep", columns="t,u,v", **options
    )


@pytest.fixture(
    scope="module",
    params=[(False, False), (True, False), (False, True), (True, True)],
    ids=["undirected", "directed", "bipartite", "directed-bipartite"],
)
def horizon(request):
    directed, bipartite = request.param
    endpoints = np.random.default_rng(0).integers(12, size=(300, 2)).tolist()
    links = [(4 * t, f"n{u}", f"n{v}") for t, (u, v) in enumerate(endpoints)]
    return streampred.predict(
        links, 60, horizon=180, directed=directed, bipartite=bipartite, self_loops="keep"
    )


def is_bipartite(result):
    return isinstance(result.nodes, tuple)


def build_dense_matrix(horizon, nodes, weighted_pairs):
    rows, columns = nodes if is_bipartite(horizon) else (nodes, nodes)
    matrix = np.zeros((len(rows), len(columns)))
    for u, v, weight in weighted_pairs:
        matrix[rows.index(u), columns.index(v)] += weight
        if not (horizon[0].directed or is_bipartite(horizon) or u == v):
            matrix[rows.index(v), columns.index(u)] += weight
    return matrix


def convert_with_networkx(graph, nodes):
    if not isinstance(nodes, tuple):
        return nx.to_scipy_sparse_array(graph, nodes).toarray()
    users, items = [("user", node) for node in nodes[0]], [("item", node) for node in nodes[1]]
    return nx.bipartite.biadjacency_matrix(graph, users, items).toarray()


def test_an_undirected_matrix_is_symmetric_with_self_loops_counted_once():
    forecast = repeat_pairs()
    assert forecast.nodes == [2, 7, 10]
    assert forecast.to_scipy().toarray().tolist() == [[0, 1, 3], [1, 4, 0], [3, 0, 0]]


def test_a_directed_matrix_has_sources_in_rows():
    matrix = repeat_pairs(directed=True).to_scipy()
    assert matrix.toarray().tolist() == [[0, 1, 1], [0, 4, 0], [2, 0, 0]]
    assert (matrix.format, matrix.indices.dtype) == ("csr", np.int32)


def test_a_user_and_an_item_with_one_id_stay_distinct():
    forecast = repeat_pairs(bipartite=True)
    assert forecast.nodes == (["10", "2", "7"], ["10", "2", "7"])
    assert forecast.to_scipy(([2, 7], [10, 7, 3])).toarray().tolist() == [[1, 1, 0], [0, 4, 0]]
    graph = forecast.to_networkx()
    assert graph[("user", "7")][("item", "7")]["weight"] == 4
    assert [side for _, side in graph.nodes(data="bipartite")] == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("ids", [(2**62 + 1, -5), ("007", "é x")])
def test_ids_keep_their_type_and_value(ids):
    forecast = repeat_pairs([ids], directed=True)
    assert list(forecast.to_networkx().edges(data=True)) == [(*ids, {"links": 1, "weight": 1})]
    assert {type(node) for node in forecast.to_networkx()} == {type(ids[0])}
    assert forecast.to_pandas()[["u", "v"]].to_numpy().tolist() == [list(ids)]


@pytest.mark.parametrize("convert", [list, tuple, np.array, pl.Series, pd.Index, iter])
def test_nodelist_orders_omits_and_adds_nodes(convert):
    forecast = repeat_pairs(directed=True)
    matrix = forecast.to_scipy(nodelist=convert([10, 99, 2]))
    assert matrix.toarray().tolist() == [[0, 0, 2], [0, 0, 0], [1, 0, 0]]
    graph = forecast.to_networkx(nodelist=convert([10, 99, 2]))
    assert (list(graph), list(graph.edges)) == ([10, 99, 2], [(10, 2), (2, 10)])


def test_nodelist_matches_ids_as_indexing_does():
    forecast = repeat_pairs([(1, "ann@example.org")])
    assert forecast.to_scipy([1, "Ann@Example.org"])[0, 1] == forecast[1, "Ann@Example.org"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nodelist": [2, 7, "2"]}, "repeats the node 2"),
        ({"nodelist": "ann"}, "a list of node ids, not 'ann'"),
        ({"nodelist": 3}, "a list of node ids, not 3"),
        ({"nodelist": [2, None]}, "missing"),
        ({"nodelist": ([2], [7])}, "not bipartite"),
        ({"weight": "count"}, "weight must be 'expected', 'links' or 'probability', not 'count'"),
        ({"weight": "probability"}, "this model does not forecast it"),
    ],
)
def test_invalid_arguments_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        repeat_pairs().to_scipy(**options)


def test_a_bipartite_nodelist_needs_both_sides():
    with pytest.raises(InputError, match=r"\(users, items\)"):
        repeat_pairs(bipartite=True).to_scipy([2, 7])


@pytest.mark.parametrize("selection", [{}, {"top": 5}, {"min_links": 0.2}, {"all_pairs": True}])
@pytest.mark.parametrize("weight", [None, "links"])
def test_graphs_and_matrices_hold_the_rows_of_the_table(horizon, weight, selection):
    options = selection | ({"weight": weight} if weight else {})
    for result in (horizon[0], horizon):
        table = result.to_polars(**selection).select("u", "v", weight or "expected")
        expected = build_dense_matrix(horizon, result.nodes, table.rows())
        assert result.to_scipy(**options).toarray() == pytest.approx(expected)
        assert result.to_scipy(**options).nnz == np.count_nonzero(expected)
        graph = result.to_networkx(result.nodes, **options)
        assert convert_with_networkx(graph, result.nodes) == pytest.approx(expected)
        assert graph.number_of_edges() == table.n_unique(["u", "v"]) > 0
        assert type(graph) is (nx.DiGraph if horizon[0].directed else nx.Graph)


def test_a_graph_of_the_top_pairs_has_only_their_nodes():
    assert list(repeat_pairs().to_networkx(top=1)) == [7]


def test_probabilities_are_not_added_over_windows(horizon):
    [(*_, attributes)] = horizon[0].to_networkx(weight="probability", top=1).edges(data=True)
    assert attributes["weight"] == attributes["probability"] != attributes["expected"]
    for *_, attributes in horizon.to_networkx(top=1).edges(data=True):
        assert attributes.keys() == {"links", "expected", "weight"}
    with pytest.raises(InputError, match="do not add up"):
        horizon.to_scipy(weight="probability")


def test_samples_convert_to_link_counts(horizon):
    outcome, futures = horizon[0].sample(seed=1), horizon.sample_links(3, seed=1)
    link_counts = Counter((u, v) for _, _, u, v in futures.rows())
    last_counts = Counter((u, v) for sample, _, u, v in futures.rows() if sample == 2)
    for frame, options, pairs in (
        (outcome, {}, outcome.rows()),
        (futures, {}, [(*pair, count) for pair, count in link_counts.items()]),
        (futures, {"sample": 2}, [(*pair, count) for pair, count in last_counts.items()]),
    ):
        expected = build_dense_matrix(horizon, frame.nodes, pairs)
        assert expected.any()
        assert np.array_equal(frame.to_scipy(**options).toarray(), expected)
        graph = frame.to_networkx(**options)
        assert np.array_equal(convert_with_networkx(graph, frame.nodes), expected)
        assert graph.is_directed() == horizon[0].directed


def test_frames_derived_from_samples_convert_alike(horizon):
    futures = horizon.sample_links(3, seed=1)
    expected = futures.to_networkx(horizon.nodes, sample=0)
    first = futures.filter(pl.col("sample") == 0)
    for frame in (
        first,
        futures.head(len(first)),
        futures.partition_by("sample")[0],
        copy.deepcopy(first),
        pickle.loads(pickle.dumps(first)),
    ):
        graph = frame.to_networkx(horizon.nodes)
        assert type(graph) is type(expected)
        assert nx.utils.graphs_equal(graph, expected)


def test_samples_are_polars_frames(horizon):
    futures = horizon.sample_links(2, seed=1)
    assert isinstance(futures, pl.DataFrame)
    assert pl.concat([futures, pl.DataFrame(futures)]).height == 2 * len(futures.to_pandas())
    assert str(futures.to_pandas(use_pyarrow_extension_array=True)["sample"].dtype).endswith("w]")
    assert streampred.inspect(futures.drop("sample")[:], self_loops="keep").links == len(futures)


@pytest.mark.parametrize("sample", [3, -1, 0.5])
def test_a_sample_that_was_not_drawn_is_refused(sample):
    with pytest.raises(InputError, match="sample must be"):
        Engine(60).forecast().sample_links(3).to_scipy(sample=sample)


def test_results_without_pairs_convert():
    horizon = Engine(60).forecast_horizon(120)
    for result in (horizon, horizon[0], horizon[0].sample(), horizon.sample_links(2)):
        assert (result.nodes, len(result.to_networkx()), len(result.to_pandas())) == ([], 0, 0)
        assert result.to_scipy().shape == (0, 0)
        assert result.to_scipy(["ann", "bob"]).toarray().tolist() == [[0, 0], [0, 0]]
        assert result.to_scipy((["ann"], [1, 2])).shape == (1, 2)
    assert repeat_pairs([("ann", "bob")]).to_scipy(top=0).shape == (2, 2)
    assert repeat_pairs([("ann", "bob")]).to_scipy([]).shape == (0, 0)
    with pytest.raises(InputError, match="0 windows"):
        horizon[:0].to_scipy()


def test_each_key_converts_separately():
    engine = KeyedEngine(60, model="persistence")
    engine.update_many(["lyon", "oslo"], [1, 2], ["ann", "cy"], ["bob", "di"])
    forecasts = {forecast.key: forecast for forecast in engine.finish()}
    assert list(forecasts["oslo"].to_networkx().edges) == [("cy", "di")]
    assert forecasts["lyon"].to_pandas()["key"].tolist() == ["lyon"]


def test_pandas_times_are_in_the_zone_of_the_stream():
    start = datetime(2024, 10, 27, 1, 30, tzinfo=ZoneInfo("Europe/Paris"))
    engine = Engine("1h", timezone="Europe/Paris", model="persistence")
    engine.update(start, "ann", "bob")
    frame = engine.forecast_horizon("3h", at="next").to_pandas(top=1)
    assert [time.isoformat()[11:] for time in frame["start"]] == [
        "02:00:00+02:00",
        "02:00:00+01:00",
        "03:00:00+01:00",
    ]
    assert set(frame["end"] - frame["start"]) == {timedelta(hours=1)}


def test_a_missing_networkx_is_reported_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "networkx", None)
    with pytest.raises(InputError, match=r'pip install "\.\[networkx\]"'):
        repeat_pairs().to_networkx()
    assert repeat_pairs().to_scipy().nnz == 5
