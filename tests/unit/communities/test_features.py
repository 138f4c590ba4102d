"""Features, candidates and forecasts, compared with NetworkX and non-incremental references."""

from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import networkx_features
from streampred.communities.candidates import CandidateConfig, Candidates
from streampred.communities.cover import Cover
from streampred.communities.features import FEATURES, compute_features
from streampred.communities.proposals import propose_all_pairs, propose_nearby_pairs
from streampred.communities.snapshot import Snapshot
from streampred.communities.tracking import build_community_graph
from support.streams import index_by_pair

NODES = range(-3, 9)
EDGES = st.lists(st.sampled_from([(u, v) for u in NODES for v in NODES if u != v]), max_size=40)
GROUPS = st.lists(st.sets(st.sampled_from(NODES)), max_size=4)
STEPS = st.lists(st.tuples(EDGES, GROUPS, st.sampled_from([0, 0, 0, 1, 5])), max_size=7)


def build_cover(edges, groups, directed=False):
    u, v = np.array(edges, np.int64).reshape(-1, 2).T.copy()
    snapshot = Snapshot.from_links(u, v, directed)
    memberships = [
        (label, index)
        for label, members in enumerate(groups)
        for index, node_key in enumerate(snapshot.nodes.tolist())
        if node_key in members
    ]
    return Cover(snapshot, *np.array(memberships, np.int64).reshape(-1, 2).T)


def to_set(pairs):
    return set(index_by_pair(pairs, pairs.codes))


def compute_all_features(cover):
    return index_by_pair(*compute_features(cover, propose_all_pairs(cover, 10**6).pairs))


def assert_features_match_networkx(graph, groups):
    cover = build_cover(list(graph.edges), groups)
    pairs = propose_all_pairs(Cover.create_single_community(cover.snapshot), 10**6).pairs
    actual = index_by_pair(*compute_features(cover, pairs))
    expected = networkx_features.compute_features(graph, groups, tolerance=1e-10)
    assert actual.keys() == expected.keys() == to_set(propose_all_pairs(cover, 10**6).pairs)
    np.testing.assert_allclose([actual[pair] for pair in expected], list(expected.values()), 1e-5)


@given(EDGES, GROUPS)
def test_features_match_networkx_on_overlapping_communities(edges, groups):
    assert_features_match_networkx(nx.Graph(edges), groups)


def test_features_match_networkx_on_a_power_law_graph():
    graph = nx.powerlaw_cluster_graph(150, 3, 0.5, seed=0)
    groups = [*nx.community.louvain_communities(graph, seed=0), range(75)]
    assert_features_match_networkx(graph, groups)


@given(EDGES, GROUPS)
def test_structural_features_are_the_same_without_the_others(edges, groups):
    cover = build_cover(edges, groups)
    pairs = propose_all_pairs(cover, 10**6).pairs
    actual = compute_features(cover, pairs, is_structural_only=True).values
    np.testing.assert_array_equal(actual, compute_features(cover, pairs).values[:, :4])


@given(EDGES, GROUPS)
def test_both_directions_of_a_pair_have_the_same_features(edges, groups):
    undirected = compute_all_features(build_cover(edges, groups))
    directed = compute_all_features(build_cover(edges, groups, directed=True))
    assert directed == undirected | {(v, u): values for (u, v), values in undirected.items()}


def extrapolate_linearly(series):
    if len(series) == 1:
        return series[0]
    slope, intercept = np.polyfit(np.arange(len(series)), series, 1)
    return intercept + slope * len(series)


REFERENCE_FORECASTERS = {
    "lv": lambda series: series[-1],
    "av": lambda series: series.mean(axis=0),
    "ma": lambda series: series[-4:].mean(axis=0),
    "ma2": lambda series: series[-2:].mean(axis=0),
    "lr": extrapolate_linearly,
}


@given(STEPS)
def test_incremental_forecasts_match_those_of_the_complete_series(steps):
    candidates, history = dict.fromkeys(REFERENCE_FORECASTERS, Candidates()), []
    for edges, groups, gap in steps:
        cover = build_cover(edges, groups)
        history += [{}] * gap + [compute_all_features(cover)]
        expected_pairs, zeros = sorted({*table for table in history}), [0] * len(FEATURES)
        series = np.array(
            [[*table.get(pair, zeros) for pair in expected_pairs] for table in history]
        )
        for name, forecast_reference in REFERENCE_FORECASTERS.items():
            config = CandidateConfig.from_options(name, 100, 10**6)
            candidates[name] = candidates[name].add_snapshot(cover, config, gap)
            pairs = candidates[name].select_unexpired()
            assert to_set(pairs) == set(expected_pairs), name
            if pairs.size:
                actual = candidates[name].forecast_features(config, pairs).ravel()
                np.testing.assert_allclose(
                    actual, forecast_reference(series), 1e-4, 1e-4, err_msg=name
                )


@pytest.mark.parametrize("forecaster", REFERENCE_FORECASTERS)
def test_candidates_expire_and_their_nodes_are_evicted(forecaster):
    config = CandidateConfig.from_options(forecaster, 3, 100)
    later_cover = build_cover([(7, 8)], [{7, 8}])
    candidates = Candidates().add_snapshot(build_cover([(1, 2), (2, 3)], [{1, 2, 3}]), config)
    for snapshot_index in range(80):
        assert ((1, 3) in to_set(candidates.select_unexpired())) == (snapshot_index < 3)
        candidates = candidates.add_snapshot(later_cover, config)
    assert set(candidates.get_node_keys()) == {7, 8}


@given(EDGES, st.integers(1, 3))
def test_nearby_pairs_match_networkx_path_lengths(edges, hops):
    proposal = propose_nearby_pairs(build_cover(edges, [NODES]), 10**6, hops)
    lengths = nx.all_pairs_shortest_path_length(nx.Graph(edges), hops)
    assert to_set(proposal.pairs) == {(u, v) for u, targets in lengths for v in targets if u < v}
    assert proposal.is_complete


def test_max_candidates_truncates_a_large_community_but_not_a_small_one():
    star = [(0, leaf) for leaf in range(1, 10_000)]
    path = [(-1, -2), (-2, -3), (-3, -4), (-4, -5)]
    cover = build_cover([*star, (1, -9), *path], [range(-5, 0), {-9, *range(10_000)}])
    candidates = Candidates().add_snapshot(
        cover, config := CandidateConfig.from_options("ma", 4, 30_000)
    )
    expected = {*star, (-9, 1), (-9, 0), *combinations(range(-5, 0), 2)}
    assert candidates.is_truncated
    assert to_set(candidates.select_unexpired()) == expected
    forecast = candidates.forecast_features(config, candidates.pairs)
    features = index_by_pair(candidates.pairs, forecast)
    assert features[-9, 0][:4] == pytest.approx([1, 1 / 9_999, 1 / np.log(2), 9_999])


def test_above_the_sparse_threshold_a_large_community_proposes_only_nearby_pairs():
    path = [(node, node + 1) for node in range(24)]
    cover = build_cover(path, [range(5), range(5, 25)])
    proposal = propose_all_pairs(cover, 10**6, sparse_threshold=199)
    nearby = {(u, v) for u, v in combinations(range(5, 25), 2) if v - u <= 2}
    assert to_set(proposal.pairs) == {*combinations(range(5), 2), *nearby}
    assert proposal.is_complete
    assert propose_all_pairs(cover, 10**6, sparse_threshold=200).pairs.size == 200
    assert not propose_all_pairs(cover, 40, sparse_threshold=20).is_complete


def test_eviction_removes_the_oldest_candidates_and_retains_linked_pairs():
    config, candidates = CandidateConfig.from_options("av", 100, 100), Candidates()
    for start in range(0, 50, 10):
        cycle = [(start + i, start + (i + 1) % 10) for i in range(10)]
        candidates = candidates.add_snapshot(build_cover(cycle, [range(50)]), config)
    retained = to_set(candidates.pairs)
    assert len(retained) == 100
    assert retained > {*combinations(range(40, 50), 2), (0, 1), (0, 9), (10, 11)}
    assert all(u >= 30 or v - u in (1, 9) for u, v in retained)


@given(EDGES, GROUPS)
def test_the_community_graph_counts_edges_between_cores(edges, groups):
    cover, graph = build_cover(edges, groups), nx.Graph(edges)
    cores = {
        label: min(subgraph, key=lambda node: (-subgraph.degree[node], node))
        for label, subgraph in enumerate(map(graph.subgraph, groups))
        if subgraph
    }
    expected = {(a, b): 1 for a, b in combinations(cores, 2) if graph.has_edge(cores[a], cores[b])}
    assert index_by_pair(*build_community_graph(cover, cover.labels).linked[:2]) == expected


@pytest.mark.parametrize(("node_count", "core_size"), [(2, 1), (20, 1), (21, 2), (60, 3)])
def test_the_core_is_the_top_five_percent_by_degree(node_count, core_size):
    edges = [(u, v) for u, v in combinations(range(node_count), 2) if u + v >= node_count - 1]
    cover = build_cover(edges, [range(node_count)])
    degrees = cover.internal_degrees
    assert sorted(degrees[cover.is_core]) == sorted(degrees)[-core_size:]
