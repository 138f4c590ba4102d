import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streampred
from streampred import PAPER_METRICS, Engine, InputError, Metric
from streampred.data.links import Links
from streampred.graph.sliding_window import LINK_COUNT, SPAN_COUNTS
from streampred.metrics.observation import Observer
from streampred.metrics.registry import MetricSet
from support import reference
from support.hash_tables import assert_table_invariants
from support.streams import (
    assert_close,
    draw_sorted_links,
    index_by_pair,
    make_links,
    simulate_school,
)

SECOND_US = 1_000_000
NAMES = [*PAPER_METRICS, "pae1s", "pae5s", "pae20s", "pae1l", "pae2l", "pae3l"]
SHORT_RING_NAMES = [name for name in NAMES if name != "pae10l"]


def assert_invariants(window):
    """Check the counters of `window` against its log of links."""
    pairs, (times_us, slots, _) = window.pairs, window._log.get_columns()
    assert_table_invariants(pairs)
    live_slots = pairs.get_live_slots()
    assert set(slots.tolist()) == set(live_slots.tolist())
    periods_us = {LINK_COUNT: (window.start_us, np.inf)}
    periods_us |= enumerate(window._spans[:, 1:].tolist(), SPAN_COUNTS)
    for column, (start_us, end_us) in periods_us.items():
        period_slots = slots[(times_us >= start_us) & (times_us < end_us)]
        link_counts = np.bincount(period_slots, minlength=pairs.capacity)
        assert (pairs.rows[live_slots, column] == link_counts[live_slots]).all()


def compute_table(observer, start, end):
    table = observer.compute_metrics(observer.build_graph(start * SECOND_US, end * SECOND_US))
    assert_invariants(observer.window)
    return table


def assert_equal_to_reference(observer, links, start, end):
    table = compute_table(observer, start, end)
    expected = reference.compute_metrics(links, start, end, table.names, table.graph.directed)
    assert_close(index_by_pair(table.pairs, table.values.T), expected)


@given(draw_sorted_links(), st.data(), st.booleans(), st.sampled_from([1, 10, 25, 200, 20000]))
def test_incremental_metrics_equal_a_recomputation(links, data, directed, observe):
    names = data.draw(st.sampled_from([NAMES, SHORT_RING_NAMES]))
    observer = Observer(MetricSet(names), observe * SECOND_US, directed=directed, capacity=2)
    stop, end = 0, links[0][0]
    while stop < len(links):
        start, stop = stop, stop + data.draw(st.integers(1, 15))
        observer.add_links(make_links(links[start:stop]))
        for _ in range(data.draw(st.integers(0, 2))):
            # `end` may pass links of later batches, which then arrive late.
            end = max(end, links[:stop][-1][0] + 1) + data.draw(st.sampled_from([0, 0, 4, 9]))
            assert_equal_to_reference(observer, links[:stop], end - observe, end)


@given(
    draw_sorted_links(nodes=4).flatmap(st.permutations), st.booleans(), st.sampled_from([30, 900])
)
def test_links_may_arrive_in_any_order(links, directed, observe):
    metrics = MetricSet(SHORT_RING_NAMES)
    observer = Observer(metrics, observe * SECOND_US, directed=directed, capacity=2)
    for stop in range(7, len(links) + 7, 7):
        observer.add_links(make_links(links[stop - 7 : stop]))
        end = max(links[:stop])[0] + 1
        assert_equal_to_reference(observer, links[:stop], end - observe, end)


@pytest.mark.parametrize("directed", [False, True])
def test_many_blocks_of_links_are_added_and_expired(directed):
    links, start = simulate_school(nodes=90, days=1, encounters=60), 0
    observer = Observer(MetricSet(NAMES), 7200 * SECOND_US, directed=directed, capacity=2)
    for end in range(9 * 3600, 19 * 3600, 5400):
        observer.add_links(make_links([link for link in links if start <= link[0] < end]))
        assert_equal_to_reference(observer, links, end - 7200, end)
        start = end


@pytest.mark.parametrize(("node_count", "edge_count"), [(12, 60), (60, 200), (5000, 6000)])
def test_structural_metrics_equal_those_of_networkx(node_count, edge_count):
    graph = nx.gnm_random_graph(node_count, edge_count, seed=node_count)
    table = streampred.measure([(0, u, v) for u, v in graph.edges], 0, 1)
    pairs = table.select("u", "v").rows()
    two_hop_pairs = {(u, v) for w in graph for u in graph[w] for v in graph[w] if u < v}
    assert set(pairs) == two_hop_pairs | {tuple(sorted(edge)) for edge in graph.edges}
    assert table["cn"].to_list() == [len(nx.common_neighbors(graph, *pair)) for pair in pairs]
    for name, compute_metric in (
        ("ji", nx.jaccard_coefficient),
        ("aa", nx.adamic_adar_index),
        ("ra", nx.resource_allocation_index),
    ):
        expected = [value for *_, value in compute_metric(graph, pairs)]
        np.testing.assert_allclose(table[name], expected, 1e-6)


def test_nodes_whose_keys_differ_only_in_the_lowest_bits_are_ranked_in_order():
    base = 2**62
    links = [(0, base + u, base + v) for u, v in [(3, 5), (2, 3), (1, 5), (0, 4), (1, 2)]]
    observer = Observer(MetricSet(NAMES), SECOND_US)
    observer.add_links(make_links(links))
    assert_equal_to_reference(observer, links, 0, 1)


def test_a_path_with_more_nodes_than_one_top_level_bitmap_word_covers():
    nodes = np.random.default_rng(0).permutation(300_000)
    observer = Observer(MetricSet(["cn"]), SECOND_US)
    observer.add_links(Links.from_columns(np.zeros(len(nodes) - 1), nodes[:-1], nodes[1:]))
    table = compute_table(observer, 0, 1)
    u, v = table.pairs.keys(np.flatnonzero(table["cn"]))
    positions = np.argsort(nodes)
    assert len(u) == len(nodes) - 2
    assert (abs(positions[u] - positions[v]) == 2).all()
    assert (np.diff(table.pairs.codes) > 0).all()


@given(draw_sorted_links(nodes=12), st.booleans(), st.integers(0, 50))
def test_a_budget_drops_only_new_pairs_through_the_largest_hubs(links, directed, budget):
    links = [(0, u, v) for _, u, v in links]
    observer = Observer(MetricSet(NAMES), SECOND_US, directed=directed, max_candidates=budget)
    observer.add_links(make_links(links))
    table = compute_table(observer, 0, 1)
    all_metrics = reference.compute_metrics(links, 0, 1, NAMES, directed)
    linked_pairs = set(reference.count_links(links, 0, 1, directed))
    graph = nx.Graph(list(linked_pairs))

    def find_candidates(max_degree):
        return linked_pairs | {
            reference.orient_pair(u, v, directed)
            for w in graph
            for u in graph[w]
            for v in graph[w]
            if u != v and graph.degree[w] <= max_degree
        }

    limit = max(budget, len(linked_pairs))
    max_degree = max(degree for degree in range(1, 13) if len(find_candidates(degree)) <= limit)
    expected = {pair: all_metrics[pair] for pair in find_candidates(max_degree)}
    assert_close(index_by_pair(table.pairs, table.values.T), expected)
    assert table.hubs_skipped == sum(degree > max_degree for _, degree in graph.degree)


def test_a_large_hub_stays_within_the_default_budget_and_is_reported(caplog):
    engine, leaves = Engine(10, model="linear"), np.arange(1, 100_001)
    engine.update_many(np.zeros(len(leaves)), np.zeros_like(leaves), leaves)
    engine.update_many([1, 1], [1, 2], [-1, -1])
    [forecast] = engine.finish()
    assert forecast.summary()["hubs_skipped"] == 1
    assert len(forecast) == 100_002 + 2
    assert forecast[1, 2] > 0
    assert forecast.total == pytest.approx(100_002)
    assert "1 largest hub" in caplog.text


class Attachment(Metric):
    name = "pa"

    def compute(self, table):
        return table.graph.degree[table.pairs.u] * table.graph.degree[table.pairs.v]


def test_a_custom_metric_is_computed_and_gets_a_learned_weight():
    links = [(0, "a", "b"), (0, "b", "c"), (0, "c", "d")]
    table = streampred.measure(links, 0, 1, metrics=[Attachment()])
    assert sorted(table.rows()) == [
        ("a", "b", 2),
        ("a", "c", 2),
        ("b", "c", 4),
        ("b", "d", 2),
        ("c", "d", 2),
    ]
    report = streampred.backtest(
        simulate_school(), "1h", model="linear", metrics=["pae", Attachment()]
    )
    assert report.weights["pa"] < report.weights["pae"]


@pytest.mark.parametrize("values", [[-1.0], [np.nan], [1e300], [1.0, 2.0]])
def test_a_custom_metric_with_invalid_values_is_rejected(values):
    class Invalid(Metric):
        def compute(self, table):
            return values

    with pytest.raises(InputError, match="'invalid' must return one finite, non-negative value"):
        streampred.measure([(0, 1, 2)], 0, 1, metrics=[Invalid()])


@pytest.mark.parametrize("names", ["pae0s", "katz", "cn,cn", "pae1001l", ""])
def test_invalid_metric_names_are_rejected(names):
    with pytest.raises(InputError, match="metric"):
        Engine("1h", model="linear", metrics=names)
