"""The commands rank and recommend."""

import io
import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from streampred import Ranker
from streampred.evaluation.ranking.negatives import Trace, sample_negatives
from streampred.evaluation.ranking.scoring import compute_batch_scores

RNG = np.random.default_rng(0)
T, U = np.sort(RNG.integers(0, 20_000, 1500)), RNG.integers(0, 40, 1500)
V = (U + np.minimum(RNG.geometric(0.5, 1500), 20)) % 40


@pytest.fixture
def links_path(write_file):
    return write_file(pl.DataFrame({"sender": U, "recipient": V, "time": T}).write_csv())


def read_output(result):
    return pl.read_csv(io.StringIO(result.stdout))


@pytest.mark.parametrize("header", ["v,t,u", "recipient,time,sender"])
@pytest.mark.parametrize("directed", [False, True])
def test_rank_scores_each_query_in_order_as_a_ranker_would(
    header, directed, run_command, links_path, write_file
):
    queries = [(int(T[900]), 3, 4), (30_000, 5, 5), (-5, 1, 2), (int(T[900]), 3, 4), (9000, 77, 1)]
    path = write_file("\n".join([header, *(f"{v},{t},{u}" for t, u, v in queries)]), "queries.csv")
    options = [
        "--time",
        "time",
        "--source",
        "sender",
        "--target",
        "recipient",
        *["--directed"] * directed,
    ]
    frame = read_output(run_command("rank", links_path, "--queries", path, *options))
    assert frame.select("t", "u", "v").rows() == queries
    for t, u, v, *scores in frame.rows():
        ranker = Ranker(directed=directed)
        ranker.update_many(T[t > T], U[t > T], V[t > T])
        expected = [*ranker.score_targets([u], [v], t), *ranker.score_pairs([u], [v], t)]
        assert scores == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "either --queries"),
        (["--queries", "queries.csv"], "row 3 is not a valid query"),
        (["--queries", "queries.csv", "--to", "queries.csv"], "is the input"),
        (["--protocol", "tgb", "--freeze-at", "5"], "--freeze-at is for --queries"),
    ],
)
def test_rank_refuses_bad_usage(options, message, run_command, links_path, write_file):
    write_file("t,u,v\n1,2,3\n2,,3\n", "queries.csv")
    assert message in run_command("rank", links_path, *options, status=2).stderr


@pytest.mark.parametrize(("protocol", "held_out_count"), [("dyglib", 4), ("tgb", 0)])
def test_a_protocol_compares_the_ranker_with_the_baselines(
    protocol, held_out_count, run_command, links_path
):
    arguments = "rank", links_path, "--directed", "--protocol", protocol
    result = json.loads(run_command(*arguments, "--json").stdout)
    assert (result["test_links"], result["held_out_nodes"]) == (225, held_out_count)
    mrrs = {method: subsets["all"]["mrr"] for method, subsets in result["scores"].items()}
    assert mrrs["target_score"] > mrrs["recency"] > mrrs["edgebank"]
    ranks, new_count = [], 0
    for row in range(1275, 1500):
        is_earlier, latest = (U[row] == U) & (T[row] > T), np.full(40, -1)
        np.maximum.at(latest, V[is_earlier], T[is_earlier])
        others = np.delete(latest, V[(U[row] == U) & (T[row] == T)])
        ranks.append(1 + ((others > latest[V[row]]).sum() + (others >= latest[V[row]]).sum()) / 2)
        new_count += latest[V[row]] < 0
    assert mrrs["recency"] == pytest.approx(np.mean(1 / np.array(ranks)), abs=1e-6)
    assert result["new_test_links"] == new_count
    assert len(read_output(run_command(*arguments))) == 4 * 3


def test_average_precision_and_auc_equal_those_of_scikit_learn():
    positives, negatives = RNG.integers(2, 9, 200) * 1.0, RNG.integers(0, 7, 200) * 1.0
    arguments = np.repeat([1, 0], 200), np.append(positives, negatives)
    assert compute_batch_scores(positives, negatives, np.ones(200, bool)) == pytest.approx(
        (average_precision_score(*arguments), roc_auc_score(*arguments))
    )


def test_historical_negatives_are_earlier_pairs_that_are_absent_from_their_batch():
    rng = np.random.default_rng(1)
    trace = Trace(T, U, rng.integers(0, 40, 1500), 1100)
    negatives = sample_negatives(trace, "historical", rng)
    for start in (1100, 1300):
        batch = set(negatives[start - 1100 : start - 900])
        assert len(batch) == 200
        assert batch <= set(trace.codes[T[start] >= T]) - set(trace.codes[start : start + 200])


def test_recommend_writes_a_rankers_recommendations(run_command, links_path):
    ranker = Ranker(directed=True)
    ranker.update_many(T, U, V)
    frame = read_output(run_command("recommend", links_path, "--directed", "--top", 3))
    assert frame["node"].to_list() == np.repeat(np.arange(40), 3).tolist()
    assert frame["partner"].to_list() == [
        node for u in range(40) for node, _ in ranker.recommend(u, 3)
    ]
    result = run_command("recommend", links_path, "--node", "7", "--node", "a, b")
    assert read_output(result)["fallback"].to_list() == [False] * 10 + [True] * 10
    assert "recently popular" in result.stderr


def test_recommend_lists_only_users_of_a_bipartite_file(run_command, write_file):
    frame = read_output(run_command("recommend", write_file("t,user,item\n1,1,1\n2,2,7\n")))
    assert sorted(frame.select("node", "partner").rows()) == [(1, 1), (1, 7), (2, 1), (2, 7)]
