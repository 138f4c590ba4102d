"""`Ranker`, and the ranker inside an engine."""

import pickle
from datetime import UTC, datetime

import numpy as np
import pytest

from streampred import Engine, InputError, KeyedEngine, Ranker
from streampred.ranking import recommender

NODES = [f"n{index}" for index in range(30)]


def generate_links(link_count=900):
    rng = np.random.default_rng(0)
    u = rng.integers(0, 30, link_count)
    v = (u + np.minimum(rng.geometric(0.6, link_count), 8)) % 30
    t = np.sort(rng.integers(0, 36_000, link_count))
    return t.tolist(), [NODES[node] for node in u], [NODES[node] for node in v]


LINKS = generate_links()


def create_ranker(**options):
    ranker = Ranker(**{"directed": True} | options)
    ranker.update_many(*LINKS)
    return ranker


def get_nodes(recommendations):
    return [node for node, _ in recommendations]


def score_all(ranker):
    us, vs = np.repeat(NODES, 30), NODES * 30
    return [*ranker.score_targets(us, vs), *ranker.score_pairs(us, vs)]


@pytest.fixture(scope="module")
def ranker():
    return create_ranker()


def test_recommendations_are_the_highest_target_scores(ranker):
    recommendations, others = ranker.recommend("n3", k=5), [node for node in NODES if node != "n3"]
    scores = ranker.score_targets(["n3"] * 29, others)
    assert get_nodes(recommendations) == [others[index] for index in np.argsort(-scores)[:5]]
    assert recommendations[0][0] == "n4"
    assert 0.6 < sum(probability for _, probability in recommendations) <= 1
    assert not recommendations.is_fallback


def test_recommend_applies_its_options(ranker):
    partners = {v for u, v in zip(*LINKS[1:], strict=True) if u == "n3"}
    assert set(get_nodes(ranker.recommend("n3", 99))) == set(NODES) - {"n3"}
    assert (
        set(get_nodes(ranker.recommend("n3", 99, new_only=True))) == set(NODES) - {"n3"} - partners
    )
    assert (
        get_nodes(ranker.recommend("n3", 2, exclude=["n4"]))
        == get_nodes(ranker.recommend("n3", 3))[1:]
    )
    assert get_nodes(ranker.recommend("n3", 1, direction="in")) == ["n2"]
    assert ranker.recommend("n3", 0) == []


def test_an_unseen_node_gets_the_recently_popular_nodes():
    ranker = Ranker(directed=True)
    assert ranker.recommend("ann") == []
    ranker.update_many(range(30), NODES, ["old"] * 30)
    ranker.update_many(range(10**6, 10**6 + 20), NODES[:20], ["new"] * 20)
    recommendations = ranker.recommend("ann", 2)
    assert (get_nodes(recommendations), recommendations.is_fallback) == (["new", "old"], True)
    assert "popularity" in repr(recommendations)


def test_the_latest_link_counts_at_once_but_not_for_its_own_time():
    ranker, t = create_ranker(), LINKS[0][-1] + 5
    before = ranker.score_targets(["n3"], ["n20"], t)
    ranker.update(t, "n3", "n20")
    assert "n20" in get_nodes(ranker.recommend("n3", 2))
    scores = ranker.score_targets(["n3"] * 2, ["n20"] * 2, [t + 1, t])
    assert scores[0] > 10 * scores[1]
    assert scores[1] == pytest.approx(before[0], rel=0.1)


def test_single_links_with_queries_between_them_equal_one_batch(ranker):
    other = Ranker(directed=True)
    for index, (t, u, v) in enumerate(zip(*LINKS, strict=True)):
        other.update(datetime.fromtimestamp(t, UTC) if index % 100 == 0 else t, u, v)
        if index % 7 == 0:
            other.recommend(u)
    assert (score_all(other), other.links) == (score_all(ranker), 900)


def test_retrieval_finds_the_exhaustive_result_and_always_fills_k(monkeypatch):
    rng, ranker = np.random.default_rng(0), Ranker(directed=True)
    u = rng.integers(0, 2000, 10_000)
    ranker.freeze()
    ranker.update_many(
        np.arange(len(u)), u, np.where(u % 4, (u + rng.integers(1, 6, len(u))) % 2000, u % 7)
    )
    expected = [set(get_nodes(ranker.recommend(node))) for node in range(100, 130)]
    monkeypatch.setattr(recommender, "MAX_EXHAUSTIVE_NODES", 0)
    actual = [set(get_nodes(ranker.recommend(node))) for node in range(100, 130)]
    assert sum(map(len, map(set.intersection, actual, expected, strict=True))) >= 0.9 * 300
    assert len(ranker.recommend(100, 1500)) == 1500


def test_a_bipartite_ranker_recommends_only_the_other_side():
    ranker = Ranker(bipartite=True)
    ranker.update_many([1, 2, 3], [1, 2, 3], [1, 1, 7])
    ranker.update(4, 1, 8)
    assert sorted(get_nodes(ranker.recommend(1))) == [1, 7, 8]
    assert sorted(get_nodes(ranker.recommend(7, direction="in"))) == [1, 2, 3]
    assert ranker.recommend(7).is_fallback
    ranker = pickle.loads(pickle.dumps(ranker))
    assert sorted(get_nodes(ranker.recommend(1))) == [1, 7, 8]
    ranker.update(5, 1, "book")
    assert sorted(get_nodes(ranker.recommend(1))) == ["1", "7", "8", "book"]


def test_a_late_link_counts_at_the_latest_time():
    late, punctual = create_ranker(), create_ranker()
    late.update(LINKS[0][0], "a", "b")
    punctual.update(LINKS[0][-1], "a", "b")
    assert score_all(late) == score_all(punctual)
    with pytest.raises(InputError, match="before the last link, by 1 s"):
        late.score_targets(["a"], ["b"], LINKS[0][-1] - 1)


@pytest.mark.parametrize(("jump_s", "link_count"), [(10**8, 1), (86_400, 257)])
def test_a_link_with_a_future_time_does_not_stop_the_clock(jump_s, link_count):
    ranker, end = create_ranker(), LINKS[0][-1]
    ranker.update(end + jump_s, "a", "b")
    for offset in range(link_count):
        ranker.update(end + offset, "n3", "n4")
    assert ranker.score_targets(["n3"], ["n4"], end + link_count)[0] > 0.1


def test_undirected_pairs_have_one_score_and_self_loops_are_optional():
    ranker = create_ranker(directed=False)
    assert len(set(ranker.score_pairs(["n1", "n2"], ["n2", "n1"]))) == 1
    assert set(get_nodes(ranker.recommend("n3", 2))) == {"n2", "n4"}
    for self_loops, expected in (("drop", (0, 5, [])), ("keep", (5, 0, ["a"]))):
        ranker = Ranker(self_loops=self_loops)
        ranker.update(1, "a", "a", count=5)
        assert (ranker.links, ranker.self_loops, get_nodes(ranker.recommend("a"))) == expected


def test_the_seed_and_the_time_zone_apply(ranker):
    assert score_all(create_ranker(seed=1)) != score_all(ranker)
    ranker = Ranker(timezone="Asia/Tokyo")
    ranker.update("1970-01-01T09:00:10", 1, 2)
    assert ranker.score_targets([1], [2], 11) == ranker.score_targets([1], [2])


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_saved_or_pickled_ranker_continues_exactly(is_frozen, tmp_path):
    original = create_ranker(timezone="Europe/Paris")
    if is_frozen:
        original.freeze()
    original.save(tmp_path)
    rankers = [original, Ranker.load(tmp_path), pickle.loads(pickle.dumps(original))]
    network = original._model.network
    for ranker in rankers:
        ranker.update_many(np.add(LINKS[0], 36_000), *LINKS[1:])
    assert score_all(rankers[0]) == score_all(rankers[1]) == score_all(rankers[2])
    assert rankers[1].recommend("n1") == original.recommend("n1")
    assert (original._model.network is network) == is_frozen


def test_a_forgotten_node_is_in_no_result_or_checkpoint(tmp_path):
    ranker = create_ranker()
    ranker.update(40_000, "n3", "secret")
    assert [ranker.forget("secret"), ranker.forget("secret")] == [True, False]
    ranker.save(tmp_path)
    assert "secret" not in get_nodes(ranker.recommend("n3", 99))
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ranker: ranker.update("soon", 1, 2), "time"),
        (lambda ranker: ranker.update(1, None, 2), "missing"),
        (lambda ranker: ranker.update_many([1, 2], [1], [2]), "differ in length"),
        (lambda ranker: ranker.score_targets(["n1"], []), "differ in length"),
        (lambda ranker: ranker.score_targets(["n1"], ["n2"], [10**6] * 2), "differ in length"),
        (lambda ranker: ranker.score_targets("n1", "n2"), "sequences"),
        (lambda ranker: ranker.score_pairs(["n1"], ["n2"], 5), "before the last link"),
        (lambda ranker: ranker.recommend("n1", -1), "k must"),
        (lambda ranker: ranker.recommend(["n1"]), "node id"),
        (lambda ranker: ranker.recommend("n1", direction="up"), "direction"),
        (lambda ranker: ranker.recommend("n1", exclude="n2"), "exclude"),
        (lambda ranker: ranker.forget(["n1"]), "one node"),
        (lambda _: Ranker(directd=True), "directed"),
        (lambda _: Engine(60).recommend("n1"), "rank=True"),
    ],
)
def test_bad_input_raises_an_input_error(ranker, call, message):
    with pytest.raises(InputError, match=message):
        call(ranker)
    assert ranker.links == 900


def test_each_class_names_the_one_that_opens_a_directory(ranker, tmp_path):
    ranker.save(tmp_path)
    with pytest.raises(InputError, match=r"Ranker\.load"):
        Engine.load(tmp_path)
    Engine(60).save(tmp_path)
    with pytest.raises(InputError, match=r"Engine\.load"):
        Ranker.load(tmp_path)


def test_an_engine_ranks_as_a_ranker_does_across_a_checkpoint(ranker, tmp_path):
    engine = Engine("1h", model="ewma", directed=True, rank=True)
    engine.update_many(*(column[:500] for column in LINKS))
    engine.save(tmp_path)
    engine = Engine.load(tmp_path)
    engine.update_many(*(column[500:] for column in LINKS))
    assert score_all(engine) == score_all(ranker)
    assert engine.forget("n4")
    assert "n4" not in get_nodes(engine.recommend("n3", 99))


def test_an_engine_orders_links_but_recommends_from_the_buffered_ones_too(ranker):
    engine = Engine("1h", model="ewma", directed=True, rank=True, lateness="10m")
    t, u, v = LINKS
    middle = int(np.searchsorted(t, t[450]))
    for rows in (
        slice(middle - 3),
        slice(middle, middle + 3),
        slice(middle - 3, middle),
        slice(middle + 3, None),
    ):
        engine.update_many(t[rows], u[rows], v[rows])
        engine.recommend("n3")
    engine.finish()
    assert score_all(engine) == score_all(ranker)
    engine.update(40_000, "n3", "newcomer")
    assert "newcomer" in get_nodes(engine.recommend("n3", 3))


def test_retain_freeze_at_and_keys_apply_to_the_ranker():
    engine = KeyedEngine("1h", model="ewma", directed=True, rank=True, retain="2h", freeze_at=0)
    engine.update_many("east", [0, 1], ["n3", "n3"], ["gone", "gone"])
    engine.update_many("east", *LINKS)
    engine.update_many("west", [1], ["n3"], ["other"])
    assert set(get_nodes(engine["east"].recommend("n3", 99))) == set(NODES) - {"n3"}
    assert get_nodes(engine["west"].recommend("n3")) == ["other"]
    assert engine["east"]._processor.scheduler.stream_state.ranker.export_state()["learner"] is None
