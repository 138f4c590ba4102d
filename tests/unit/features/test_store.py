"""The contract of pair queries, tested through the adaptive model's store."""

import pickle

import numpy as np
import pytest

from streampred import Adaptive, Engine, InputError
from streampred.event_time.schedule import Schedule
from streampred.features.store import PairQuery, PairScorer
from streampred.models.base import StreamContext
from support.streams import simulate_school, to_columns

SECOND_US, HOUR, DAY = 1_000_000, 3600, 86400
HOUR_US = HOUR * SECOND_US
NOW = DAY + 10 * HOUR + 1200
LINKS = simulate_school(days=2)
U_KEYS, V_KEYS = np.random.default_rng(0).integers(45, size=(2, 300))  # nodes 40-44 have no links


def build_engine(directed=False, end=NOW):
    engine = Engine("1h", directed=directed)
    engine.update_many(*to_columns([link for link in LINKS if link[0] < end]))
    return engine


@pytest.fixture(scope="module", params=[False, True], ids=["undirected", "directed"])
def model(request):
    return build_engine(request.param).model


def compute_features(model, query):
    aggregates = model.store.compute_aggregates(query.time_us)
    return model.store.compute_features(query, aggregates).select_period(0)[:]


@pytest.mark.parametrize("delay", [0, HOUR, 5 * DAY, 400 * DAY])
def test_a_query_leaves_every_stored_byte_unchanged(model, delay):
    assert isinstance(model, PairScorer)
    # The model refers to the sliding window, so this covers both, including unused table rows.
    stored_bytes = pickle.dumps(model)
    scores = model.score_pairs(PairQuery(U_KEYS, V_KEYS, (NOW + delay) * SECOND_US))
    assert pickle.dumps(model) == stored_bytes
    assert ((scores > 0) == (U_KEYS != V_KEYS)).all()


def test_a_forecast_leaves_the_history_unchanged():
    engine = build_engine(end=DAY)
    engine.advance(DAY - 1800)
    stored_bytes = pickle.dumps(engine.model.store.candidates)
    assert len(engine.forecast().to_polars())
    assert pickle.dumps(engine.model.store.candidates) == stored_bytes


def test_features_and_scores_do_not_depend_on_the_other_pairs_or_their_order(model):
    query, rng = PairQuery(U_KEYS, V_KEYS, NOW * SECOND_US), np.random.default_rng(1)
    features, scores = compute_features(model, query), model.score_pairs(query)
    for size in [0, *[1] * 20, 2, 7, 50, len(U_KEYS)]:
        rows = rng.permutation(len(U_KEYS))[:size]
        subset = query._replace(u=U_KEYS[rows], v=V_KEYS[rows])
        np.testing.assert_array_equal(compute_features(model, subset), features[rows])
        np.testing.assert_array_equal(model.score_pairs(subset), scores[rows])


def test_the_order_of_two_nodes_matters_only_in_a_directed_stream(model):
    scores = [
        model.score_pairs(PairQuery(*keys, NOW * SECOND_US))
        for keys in ((U_KEYS, V_KEYS), (V_KEYS, U_KEYS))
    ]
    assert np.array_equal(*scores) != model.store.history.directed


@pytest.mark.parametrize("directed", [False, True])
def test_scores_equal_the_probabilities_of_a_forecast_at_the_same_time(directed):
    engine = build_engine(directed)
    engine.advance(NOW)
    prediction = engine.forecast().prediction
    query = PairQuery(*prediction.pairs.keys(), NOW * SECOND_US, HOUR_US)
    assert prediction.pairs.size > 50
    np.testing.assert_array_equal(compute_features(engine.model, query), prediction.features[:])
    np.testing.assert_array_equal(engine.model.score_pairs(query), prediction.probability)


def test_earlier_aggregates_can_be_reused_after_more_links():
    engine = build_engine()
    aggregates = engine.model.store.compute_aggregates(NOW * SECOND_US)
    query = PairQuery(np.array([0, 100]), np.array([39, 101]), NOW * SECOND_US)
    old_scores = engine.model.score_pairs(query, aggregates)
    engine.update_many([NOW + 1] * 6, [0, 100] * 3, [39, 101] * 3)
    query = query._replace(time_us=(NOW + 1) * SECOND_US)  # exactly the time of the latest link
    assert (engine.model.score_pairs(query, aggregates) > old_scores).all()


def test_a_time_before_the_latest_link_is_rejected(model):
    latest_us = max(t for t, _, _ in LINKS if t < NOW) * SECOND_US
    aggregates = model.store.compute_aggregates(latest_us)
    query = PairQuery(U_KEYS, V_KEYS, latest_us - 1)
    for run_query in (
        lambda: model.store.compute_aggregates(query.time_us),
        lambda: model.store.compute_features(query, aggregates),
        lambda: model.score_pairs(query),
    ):
        with pytest.raises(InputError, match=f"time_us {latest_us - 1} is before the latest"):
            run_query()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"horizon_us": 2 * HOUR_US}, "horizon_us must equal"),
        ({"v": V_KEYS[:1]}, "differ in length"),
    ],
)
def test_an_invalid_query_is_rejected(model, fields, message):
    with pytest.raises(InputError, match=message):
        model.score_pairs(PairQuery(U_KEYS, V_KEYS, NOW * SECOND_US)._replace(**fields))


def test_a_query_without_a_sliding_window_is_rejected():
    (model := Adaptive()).start(StreamContext(Schedule("1h")))
    with pytest.raises(InputError, match="need a sliding window"):
        model.score_pairs(PairQuery(U_KEYS, V_KEYS, 0))


def test_scores_are_the_same_after_a_checkpoint(tmp_path):
    engine, query = build_engine(), PairQuery(U_KEYS, V_KEYS, NOW * SECOND_US)
    engine.save(tmp_path)
    actual = Engine.load(tmp_path).model.score_pairs(query)
    np.testing.assert_array_equal(actual, engine.model.score_pairs(query))
