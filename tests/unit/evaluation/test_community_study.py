import json
from functools import cache

import numpy as np
import polars as pl
import pytest
from river import naive_bayes
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from threadpoolctl import threadpool_limits

from streampred import InputError, study_communities
from streampred.evaluation.scoring.classification import ClassificationScores
from streampred.models.community.blend import TreeEnsemble
from streampred.models.community.classifiers import FittedClassifier, sample_rows
from streampred.models.neural.trainer import Examples
from support.streams import simulate_school, to_csv

LINKS = simulate_school(nodes=120, days=5, turnover=0, encounters=6)
LAST_DAY_START = 4 * 86400
GROUPS = {node: node // 10 for node in range(120)}
FAST_OPTIONS = {"classifier": LogisticRegression(solver="newton-cholesky"), "baselines": False}


@pytest.fixture(autouse=True, scope="module")
def single_openmp_thread():
    """On inputs this small, synchronising the boosted trees' threads costs more than it saves."""
    with threadpool_limits(1, "openmp"):
        yield


@cache
def get_default_study():
    return study_communities(LINKS, "1d")


def test_the_counts_are_those_of_the_last_snapshot():
    study = study_communities(LINKS, "1d", groups=GROUPS, **FAST_OPTIONS)
    daily_nodes = [
        {node for t, *pair in LINKS if t // 86400 == day for node in pair} for day in range(4)
    ]
    candidates = {
        (u, v)
        for nodes in daily_nodes
        for u in nodes
        for v in nodes
        if u < v and u // 10 == v // 10
    }
    last_pairs = [(min(u, v), max(u, v)) for t, u, v in LINKS if t >= LAST_DAY_START]
    assert set(study.pairs["u", "v"].rows()) == candidates
    assert set(study.pairs.filter("linked")["u", "v"].rows()) == candidates & set(last_pairs)
    assert (study.candidates, study.positives) == (
        len(candidates),
        len(candidates & set(last_pairs)),
    )
    assert study.coverage == study.positives / len(set(last_pairs))
    assert study.link_coverage == sum(pair in candidates for pair in last_pairs) / len(last_pairs)


@pytest.mark.parametrize("between", [False, True])
def test_probabilities_are_independent_of_the_last_snapshot(between):
    hubs = [(u // 10 * 10, u) for u in range(120) if u % 10] + [
        (u, u + 10) for u in range(0, 110, 10)
    ]
    links = LINKS + [(t, u, v) for t in range(0, LAST_DAY_START + 1, 86400) for u, v in hubs]
    modified_links = [
        (t, u, v) if t < LAST_DAY_START else (t, u + 3, v * 2 + 200) for t, u, v in links
    ]
    first, second = (
        study_communities(trace, "1d", between=between, baselines=False).pairs.drop("linked")
        for trace in (links, modified_links)
    )
    assert len(first) > 10
    assert first.equals(second)


def test_auc_exceeds_the_baselines_and_probabilities_sum_to_the_positive_count():
    study = get_default_study()
    assert study.auc > 0.8
    assert study.auc > study.baselines["FSF"].auc > 0.55
    assert study.baselines["FSF"].candidates == study.candidates < study.baselines["SF"].candidates
    assert study.pairs["probability"].sum() == pytest.approx(study.positives, rel=0.2)
    assert any(word in next(iter(study.importance)) for word in ("links", "active"))


def test_subsampling_does_not_bias_the_probabilities():
    rng = np.random.default_rng(0)
    features = rng.integers(4096, size=(200_000, 2), dtype=np.int16)
    probabilities = 1 / (1 + np.exp(7 - features[:, 1] / 1024))
    linked = rng.random(len(probabilities)) < probabilities
    rows, weights = sample_rows(linked, 1500, 5000, rng)
    fitted = FittedClassifier(
        FAST_OPTIONS["classifier"], Examples(features[rows], linked[rows], weights), ["x"], 0
    )
    np.testing.assert_allclose(fitted.predict_probabilities(features), probabilities, 0.25)


def test_noise_cannot_be_predicted():
    u, v = np.random.default_rng(0).integers(150, size=(2, 9000)).tolist()
    study = study_communities(
        list(zip(range(9000), u, v, strict=True)), snapshots=6, baselines=False
    )
    assert study.auc == pytest.approx(0.5, abs=0.03)
    assert study.lift == pytest.approx(1, abs=0.25)


def test_balanced_keeps_the_positives_and_equally_many_negatives():
    study = study_communities(LINKS, "1d", balanced=True, **FAST_OPTIONS)
    assert study.candidates == 2 * study.positives == 2 * get_default_study().positives
    assert study.auc == pytest.approx(get_default_study().auc, abs=0.03)
    assert study.coverage == get_default_study().coverage


@pytest.mark.parametrize(
    ("features", "feature_count"),
    [("paper", 15), ("structural", 4), ("topological", 4), ("community", 7)],
)
def test_feature_set_sizes(features, feature_count):
    assert (
        len(study_communities(LINKS, "1d", features=features, **FAST_OPTIONS).importance)
        == feature_count
    )


def test_river_classifier_is_accepted():
    options = {"features": "structural", "classifier": naive_bayes.GaussianNB(), "balanced": True}
    assert study_communities(LINKS, "1d", **options, baselines=False).auc > 0.6


def test_equal_snapshots_and_last_option():
    by_day = [(t // 86400, u, v) for t, u, v in LINKS]
    intervals, windows = (
        study_communities(by_day, **options, **FAST_OPTIONS)
        for options in ({"snapshots": 5}, {"window": 1})
    )
    assert intervals.pairs["u", "v", "linked"].equals(windows.pairs["u", "v", "linked"])
    assert (intervals.snapshots["test_start"], intervals.snapshots["test_end"]) == (3.2, 4)
    truncated = study_communities([link for link in by_day if link[0] >= 2], 1, **FAST_OPTIONS)
    assert study_communities(by_day, 1, last=3, **FAST_OPTIONS).to_dict() == truncated.to_dict()


def test_training_set_extends_past_a_snapshot_that_follows_a_gap():
    study = study_communities(simulate_school(nodes=300, days=9), "1d", **FAST_OPTIONS)
    assert (study.snapshots["snapshots"], study.snapshots["training_snapshots"]) == (9, 2)


def test_scores_of_a_known_ranking():
    probabilities = np.array([0.9, 0.6, 0.6, 0.2, *[0.1] * 16])
    scores = ClassificationScores.from_probabilities(
        probabilities, np.isin(np.arange(20), [0, 1, 3, 4]), 1, 1
    )
    assert (scores.precision, scores.recall, scores.accuracy) == (2 / 3, 0.5, 0.85)
    assert scores.lift == pytest.approx(0.75 / 0.2)
    assert scores.auc == pytest.approx((16 + 15.5 + 15 + 7.5) / 64)


@pytest.mark.parametrize("decimals", [1, 3])
def test_scores_match_scikit_learn_on_tied_probabilities(decimals):
    rng = np.random.default_rng(0)
    probabilities = rng.random(500).round(decimals)
    labels = rng.random(500) < probabilities
    scores = ClassificationScores.from_probabilities(probabilities, labels, 1, 1)
    expected = [score(labels, probabilities) for score in (roc_auc_score, average_precision_score)]
    assert [scores.auc, scores.average_precision] == pytest.approx(expected, abs=1e-14)


def test_tree_ensemble_matches_scikit_learn():
    rng = np.random.default_rng(0)
    inputs = rng.integers(-500, 500, (1300, 3)) / 1024
    labels = rng.random(1300) < 0.5 + inputs[:, 0] * np.sign(inputs[:, 2])
    fitted = HistGradientBoostingClassifier(max_iter=10).fit(inputs[:1000], labels[:1000])
    actual = TreeEnsemble(fitted).compute_logits(inputs)
    np.testing.assert_allclose(actual, fitted.decision_function(inputs), atol=1e-12)


def test_no_baselines_option_omits_the_baselines(run_command, write_file):
    arguments = "--window", "1d", "--json", "--no-baselines"
    result = json.loads(run_command("communities", write_file(to_csv(LINKS)), *arguments).stdout)
    assert (result["auc"], result["baselines"]) == (pytest.approx(get_default_study().auc), {})


def test_command_writes_json_pairs_and_tables(run_command, write_file, tmp_path):
    path = write_file(to_csv(LINKS))
    result = json.loads(
        run_command("communities", path, "--window", "1d", "--json", "--to", "pairs.csv").stdout
    )
    assert result["auc"] == pytest.approx(get_default_study().auc)
    assert {"candidates", "positives", "average_precision", "accuracy", "precision"} < set(result)
    assert pl.read_csv(tmp_path / "pairs.csv")["linked"].sum() == result["positives"]
    path = write_file(to_csv(simulate_school(nodes=40, days=5, turnover=0, encounters=6)))
    arguments = "--snapshots=5", "--detector=demon", "--forecaster=LR", "--features=paper"
    scores, importance = run_command("communities", path, *arguments).stdout.split("\n\n")
    assert [line.split(",")[0] for line in scores.splitlines()] == ["method", "demon", "SF", "FSF"]
    assert len(importance.splitlines()) == 16


def test_last_snapshot_of_unseen_nodes_has_no_auc(caplog):
    study = study_communities([*LINKS, (5 * 86400, "x", "y")], "1d", **FAST_OPTIONS)
    assert (study.auc, study.positives, study.coverage) == (None, 0, 0)
    assert "no AUC" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either a window"),
        ({"window": "1d", "snapshots": 5}, "either a window"),
        ({"snapshots": 2}, "snapshots.*3"),
        ({"snapshots": 5, "origin": 0}, "origin requires window"),
        ({"window": "1d", "forecaster": None}, "forecaster"),
        ({"window": "3d"}, "links in 2 snapshot"),
        ({"window": "1d", "groups": {"x": 1, "y": 1}}, "cannot train"),
        ({"window": "1d", "between": True, "features": "community"}, "no community features"),
    ],
)
def test_invalid_study_raises_input_error(options, message):
    with pytest.raises(InputError, match=message):
        study_communities(LINKS, **options)
