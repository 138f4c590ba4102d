"""`AnomalyScorer` and `score_anomalies`."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

import streampred
from streampred import InputError
from support import reference_link_scores

HOUR, DAY = 3600, 86_400


def generate_links(seed=0, link_count=2000, node_count=60, max_gap=5):
    """Return `t`, `u`, `v` and `count`, with ties, self-loops, skewed nodes and large counts."""
    rng = np.random.default_rng(seed)
    t = (rng.integers(max_gap, size=link_count) * (rng.random(link_count) < 0.3)).cumsum() - 50
    u, v = (node_count * rng.random((2, link_count)) ** 3).astype(np.int64)
    return t, u, v, rng.choice([1, 2, 500], link_count, p=[0.9, 0.08, 0.02])


def to_rows(columns):
    return list(zip(*(np.asarray(column).tolist() for column in columns), strict=True))


def create_trained_scorer(window=60, window_count=200, **options):
    """Return a scorer that has seen each of ten nodes link to the next once a window."""
    scorer = streampred.AnomalyScorer(window, directed=True, **options)
    u = np.tile(np.arange(10), window_count)
    scorer.update_many(np.arange(window_count).repeat(10) * window, u, (u + 1) % 10)
    return scorer


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(
    ("window", "max_gap"),
    [(10, 5), (DAY, 2 * DAY), (1, 1500)],
    ids=["dense", "lasting_incidents", "long_gaps_and_decay"],
)
def test_scores_match_the_reference(window, max_gap, directed):
    columns = generate_links(max_gap=max_gap)
    scores = streampred.AnomalyScorer(window, directed=directed).update_many(*columns)
    expected = reference_link_scores.compute_scores(to_rows(columns), window, directed)
    np.testing.assert_allclose(scores, expected, rtol=1e-9)


@pytest.mark.parametrize(
    "options",
    [{}, {"directed": True}, {"bipartite": True}, {"max_pairs": 50}, {"origin": 3}],
    ids=str,
)
@pytest.mark.parametrize("format_id", [int, "n{}".format], ids=["integers", "text"])
def test_batches_single_links_previews_and_pickling_give_the_same_scores(options, format_id):
    t, u, v, count = generate_links(link_count=1500, node_count=300)
    t[::97] -= 300  # late links
    columns = t, [*map(format_id, u)], [*map(format_id, v)], count
    expected = streampred.AnomalyScorer(10, **options).update_many(*columns).tolist()

    scorer, batch_scores = streampred.AnomalyScorer(10, **options), []
    for start in range(0, len(t), 113):
        batch_scores += list(scorer.update_many(*(each[start : start + 113] for each in columns)))
        scorer = pickle.loads(pickle.dumps(scorer))
    assert batch_scores == expected

    scorer, rows = streampred.AnomalyScorer(10, **options), to_rows(columns)
    previews, scores = zip(
        *((scorer.score(*row), scorer.update(*row)) for row in rows), strict=True
    )
    assert list(scores) == expected
    np.testing.assert_allclose(previews, expected, rtol=1e-12)


def test_score_changes_no_state():
    scorer = create_trained_scorer()
    state = pickle.dumps(scorer)
    for link in [(10**7, 0, 1), (0, "ann", "bob", 50), (12_000, 3, 3), (12_000, 77, 77)]:
        scorer.score(*link)
    assert pickle.dumps(scorer) == state


@pytest.mark.parametrize(
    ("u", "v"),
    [([0] * 40, [1] * 40), ([0] * 40, range(100, 140)), (range(100, 140), [0] * 40)],
    ids=["burst", "scan", "fan_in"],
)
def test_an_incident_scores_far_above_usual_links(u, v):
    scorer = create_trained_scorer()
    scores = scorer.update_many([12_000] * 40, list(u), list(v))
    assert scores[-1] > 2 * scorer.update(12_000, 5, 6)


def test_an_incident_joins_the_baseline_only_after_a_week():
    scorer, window_count = create_trained_scorer(HOUR), 2 * 168
    t = (200 + np.arange(window_count)) * HOUR
    scores = scorer.update_many(t, [0] * window_count, [1] * window_count, 1000)
    assert scores[168] > scores[0] > scores[-1] + 10


def test_a_count_scores_like_the_last_of_as_many_rows_and_zero_is_no_link():
    expected = create_trained_scorer().update_many([12_000] * 30, [0] * 30, [1] * 30)[-1]
    scorer = create_trained_scorer()
    assert scorer.update(10**6, 0, 1, 0) == scorer.score(10**6, 0, 1, 0) == 0
    scores = scorer.update_many([10**6, 12_000], [0, 0], [1, 1], [0, 30])
    assert scores.tolist() == [0, pytest.approx(expected)]


def test_scores_recover_from_a_wrong_time_far_ahead():
    scorer, u = create_trained_scorer(), np.tile(np.arange(10), 400)
    usual = scorer.score(12_000, 0, 1)
    scorer.update(4 * 10**9, 0, 1)
    scores = scorer.update_many((200 + np.arange(400).repeat(10)) * 60, u, (u + 1) % 10)
    assert scores[-1] < 1.5 * usual


def test_memory_is_bounded_and_eviction_keeps_active_pairs():
    scorer = create_trained_scorer(max_pairs=1000)
    for window in range(200, 300):
        nodes = 1000 * window + np.arange(100)
        scores = scorer.update_many([60 * window] * 101, [*nodes, 0], [*-nodes, 1])
    assert len(pickle.dumps(scorer)) < 1000 * 300
    assert scores[-1] < scores[0] / 2
    assert scorer.forget(0)
    assert not scorer.forget(5)


@pytest.mark.parametrize("bipartite", [False, True])
def test_forget_erases_a_node_in_every_role(bipartite):
    node, scorer = 0x1122334455667788, streampred.AnomalyScorer(60, bipartite=bipartite)
    scorer.update_many([0, 60, 120], [node, 1, 1], [2, node, 2])
    assert node.to_bytes(8, "little") in pickle.dumps(scorer)
    assert scorer.forget(str(node))
    assert node.to_bytes(8, "little") not in pickle.dumps(scorer)
    assert scorer.score(180, 1, node) == scorer.score(180, 1, 99) > scorer.score(180, 1, 2)
    assert not scorer.forget(node)


@pytest.mark.parametrize("node", [7, "7", 7.0, np.int32(7), 2**70, "é\0", b"x", True, -(2**63)])
def test_an_id_is_the_same_node_alone_and_in_a_column(node):
    scorer = streampred.AnomalyScorer(60)
    scorer.update_many([0], [node], ["bob"])
    assert scorer.score(60, node, "bob") < scorer.score(60, "other", "bob")


def test_days_follow_the_time_zone_across_daylight_saving():
    first_s = int(datetime(2024, 3, 29, 22, 30, tzinfo=UTC).timestamp())  # 23:30 in Paris
    t = pl.from_epoch(pl.Series(first_s + HOUR * np.arange(96))).dt.replace_time_zone("UTC")
    days = t.dt.convert_time_zone("Europe/Paris").dt.date().cast(pl.Int64)
    expected = streampred.AnomalyScorer(1).update_many(days, [1] * 96, [2] * 96).tolist()
    scorers = [streampred.AnomalyScorer("1d", timezone="Europe/Paris") for _ in range(2)]
    assert scorers[0].update_many(t, [1] * 96, [2] * 96).tolist() == expected
    assert [scorers[1].update(time.isoformat(), 1, 2) for time in t] == expected


@pytest.mark.parametrize(
    ("link", "message"),
    [
        (("noon", 1, 2, 1), "noon"),
        ((1, None, 2, 1), "missing"),
        ((1, 1, "", 1), "missing"),
        ((1, 1, 2, -1), "count"),
        ((1, 1, 2, 0.5), "count"),
        ((1e15, 1, 2, 1), "range"),
    ],
)
def test_an_invalid_link_is_refused_and_changes_nothing(link, message):
    scorer = create_trained_scorer()
    state = pickle.dumps(scorer)
    for method in (scorer.update, scorer.score):
        with pytest.raises(InputError, match=message):
            method(*link)
    with pytest.raises(InputError, match=message):
        scorer.update_many(*zip((12_000, 0, 1, 1), link, strict=True))
    assert pickle.dumps(scorer) == state


def test_columns_are_refused_as_one_link_and_may_be_empty():
    scorer = streampred.AnomalyScorer(60)
    with pytest.raises(InputError, match="update_many"):
        scorer.update([1], [1], [2])
    assert scorer.update_many([], [], []).tolist() == []


def test_concurrent_updates_lose_no_link():
    scorer = create_trained_scorer()
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda _: scorer.update(12_000, 0, 1), range(2000)))
    expected = create_trained_scorer().score(12_000, 0, 1, 2001)
    assert scorer.score(12_000, 0, 1) == pytest.approx(expected, rel=1e-9)


def test_score_anomalies_sorts_stably_and_keeps_every_row_as_given():
    frame = pl.DataFrame(generate_links()[:3], ["t", "u", "v"]).sample(
        fraction=1, shuffle=True, seed=0
    )
    expected = frame.sort("t", maintain_order=True)
    expected = expected.with_columns(score=streampred.AnomalyScorer(10).update_many(*expected))
    assert streampred.score_anomalies(frame, 10).equals(expected)


def test_each_key_is_scored_as_a_separate_stream():
    t, u, v, _ = generate_links()
    frame = pl.DataFrame({"t": t, "u": u, "v": v, "site": ["east", "west"] * 1000})
    result = streampred.score_anomalies(frame, 10, key="site")
    assert result["key"].equals(frame["site"])
    for site, rows in frame.partition_by("site", as_dict=True, include_key=False).items():
        assert result.filter(key=site[0]).drop("key").equals(streampred.score_anomalies(rows, 10))
