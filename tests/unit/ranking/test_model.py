"""The ranking model: what a score may depend on, and what its tables hold."""

import copy
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streampred.checkpoint.codec import decode_frame, encode_frame
from streampred.data import Links
from streampred.features.quantization import STEPS_PER_UNIT
from streampred.models.neural.network import Network
from streampred.ranking import Queries, RankingModel, model, store
from streampred.ranking.features import FEATURE_IDS
from streampred.times import SECOND_US


def generate_links(seed, link_count=600, node_count=12, tick_count=200, start=0):
    """Return sorted links, many of which share a time."""
    rng = np.random.default_rng(seed)
    t = start + np.sort(rng.integers(0, tick_count, link_count))
    u = rng.integers(0, node_count, link_count)
    return Links(t * SECOND_US, u, (u + rng.geometric(0.5, link_count)) % node_count)


def to_queries(links):
    return Queries.from_keys(links.t_us, links.u, links.v)


def score_with_links(links, queries, directed=True, batch_size=10**6):
    ranker, queries = RankingModel(directed=directed), to_queries(queries)
    unanswered = queries
    for start in range(0, len(links), batch_size):
        later_times_us = links.t_us[start + batch_size :]
        query_count = unanswered.t_us.searchsorted(later_times_us.min(initial=2**62), "right")
        ranker.add_links(links[start : start + batch_size], unanswered.select_rows(0, query_count))
        unanswered = unanswered.select_rows(query_count)
    ranker.answer_queries(unanswered)
    return queries.outputs


def score_all_pairs(ranker, node_count=14):
    u, v = np.divmod(np.arange(node_count**2), node_count)
    ranker.answer_queries(queries := Queries.from_keys(np.full(len(u), ranker.latest_us + 1), u, v))
    return queries.outputs


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(0, 200), st.booleans(), st.sampled_from([0, 300]))
def test_changing_or_removing_later_links_changes_no_score(seed, time, directed, later_count):
    links, queries = generate_links(seed), generate_links(seed + 1, 100, 14, time + 1)
    later_links = generate_links(seed + 2, later_count, start=time)
    changed = Links.concatenate_columns([links[links.t_us < time * SECOND_US], later_links])
    assert np.array_equal(
        score_with_links(links, queries, directed), score_with_links(changed, queries, directed)
    )


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.booleans(), st.integers(3, 200))
def test_a_score_depends_neither_on_batches_nor_on_other_queries(seed, directed, batch_size):
    links, queries = generate_links(seed), generate_links(seed + 1, 200, 14, 220)
    expected = score_with_links(links, queries, directed)[::7]
    assert np.array_equal(
        score_with_links(links, queries[np.arange(0, 200, 7)], directed, batch_size), expected
    )


def test_blocks_of_queries_and_split_runs_give_the_same_scores(monkeypatch):
    monkeypatch.setattr(model, "MAX_RUN_LINKS", 16)
    links, queries = generate_links(1, tick_count=4), generate_links(2, 200, 14, 6)
    expected = score_with_links(links, queries)
    monkeypatch.setattr(model, "_QUERY_BLOCK_SIZE", 8)
    assert np.array_equal(score_with_links(links, queries, batch_size=50), expected)


@pytest.mark.parametrize("duplicate", ["checkpoint", "deepcopy"])
def test_a_copy_continues_exactly_even_after_slots_were_reused(duplicate):
    links, original = generate_links(3, 1200), RankingModel(directed=True)
    original.add_links(links[:300])
    original.erase_nodes(np.array([0, 5]))
    original.add_links(links[300:555])
    score_all_pairs(original)
    if duplicate == "checkpoint":
        restored = RankingModel(directed=True)
        restored.import_state(decode_frame(encode_frame(original.export_state())))
    else:
        restored = copy.deepcopy(original)
    for ranker in (original, restored):
        ranker.erase_nodes(np.array([3]))
        ranker.add_links(links[555:])
    assert np.array_equal(score_all_pairs(original), score_all_pairs(restored))


def test_an_erased_node_is_scored_as_an_unseen_one_and_leaves_no_key():
    node, links, ranker = 0x1234567890ABCDEF, generate_links(4), RankingModel(directed=True)
    links.u[links.u == 1] = links.v[links.v == 1] = node
    ranker.add_links(links)
    assert np.int64(node).tobytes() in encode_frame(ranker.export_state())
    ranker.erase_nodes(np.array([node]))
    assert np.int64(node).tobytes() not in encode_frame(ranker.export_state())
    queries = Queries.from_keys(
        np.full(4, 10**9), np.array([2, 2, node, 99]), np.array([node, 99, 2, 2])
    )
    ranker.answer_queries(queries)
    assert np.array_equal(queries.outputs[::2], queries.outputs[1::2])


@pytest.mark.parametrize("limit", ["MAX_NODES", "MAX_PAIRS", "MAX_IDLE_LINKS"])
def test_tables_stay_bounded_under_node_turnover(limit, monkeypatch):
    monkeypatch.setattr(store, limit, 300)
    monkeypatch.setattr(model, "SWEEP_INTERVAL", 100)
    monkeypatch.setattr(model, "_MAX_ROUND_LINKS", 100)
    ranker, capacities = RankingModel(directed=True), []
    for index in range(40):
        links = generate_links(index, 200, 40, start=200 * index)
        ranker.add_links(Links(links.t_us, links.u + 40 * index, links.v + 40 * index))
        tables = ranker.store.tables
        capacities.append(
            (tables.pair_table if limit == "MAX_PAIRS" else tables.node_table).capacity
        )
        pair_nodes = tables.pair_table.copy_live_rows()[:, :2]
        assert np.isin(pair_nodes, ranker.store.get_node_keys()).all()
    assert capacities[-1] == capacities[15]
    assert pair_nodes.min() > 1000


def test_features_equal_their_definitions(monkeypatch):
    links, rows = generate_links(5, node_count=5), []
    links.counts = np.random.default_rng(0).integers(1, 4, len(links))
    ranker = RankingModel(directed=True)
    ranker.freeze_weights()
    ranker.add_links(links)
    monkeypatch.setattr(
        Network, "compute_outputs", lambda _, features: rows.append(features[0]) or 0
    )
    ranker.answer_queries(
        Queries.from_keys(np.array([230 * SECOND_US]), np.array([1]), np.array([2]))
    )
    actual = dict(zip(FEATURE_IDS, np.exp(rows[0] / STEPS_PER_UNIT), strict=True))
    ages, is_pair = 230 - links.t_us / SECOND_US, (links.u == 1) & (links.v == 2)
    decayed_counts = links.counts * np.exp(-ages / 64)
    expected = {
        "baseline": 1 / 5,
        "pair.sum_64s": 0.03 + decayed_counts[is_pair].sum(),
        "pair.idle": 0.5 + ages[is_pair].min(),
        "pair.age": 0.5 + ages[is_pair].max(),
        "pair.source_events_since": 1
        + len(set(ages[(links.u == 1) & (ages < ages[is_pair].min())])),
        "reverse.links": 0.25 + ((links.u == 2) & (links.v == 1)).sum(),
        "source.degree": 0.25 + len(set(links.v[links.u == 1])),
        "source.events": 0.25 + len(set(ages[links.u == 1])),
        "target.sum_64s": 0.03 + decayed_counts[links.v == 2].sum(),
        "target_as_source.idle": 0.5 + ages[links.u == 2].min(),
        "stream.pairs": 1 + len(set(zip(links.u, links.v, strict=True))),
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=0.02)


def test_it_learns_a_pattern_that_the_initial_weights_do_not_expect():
    """Each source always takes the target that it has not used for the longest time."""
    rng, turns = np.random.default_rng(0), np.zeros(300, np.int64)
    u = rng.integers(0, 300, 12_000)
    v = np.empty_like(u)
    for index, source in enumerate(u):
        turns[source] += 1
        v[index] = 1000 + 3 * source + turns[source] % 3
    links, log_probabilities = Links(np.arange(len(u)) * SECOND_US, u, v), []
    for freeze_at_us in (0, 10**12):
        queries = to_queries(links[-500:])
        RankingModel(directed=True).add_links(links, queries, freeze_at_us)
        log_probabilities.append(queries.outputs[:, 1].mean())
    assert log_probabilities[1] > max(log_probabilities[0] + 0.3, math.log(0.5))
