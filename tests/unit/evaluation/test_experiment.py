from itertools import combinations

import numpy as np
import pytest

from streampred import PAPER_METRICS, InputError, experiment
from support import reference
from support.streams import simulate_school

LINKS = simulate_school(days=1)
START, HOUR = 8 * 3600 + 7, 3600


def count_links(period):
    return reference.count_links(LINKS, START + period * HOUR, START + (period + 1) * HOUR)


def test_the_second_window_predicts_the_third():
    result = experiment(LINKS, START, "1h", model="persistence", class_threshold=3)
    expected = np.array(
        reference.compute_score_sums(count_links(1), count_links(1), count_links(2), threshold=3)
    )
    np.testing.assert_allclose(result.scores.sums, expected)
    true_positives, predicted, appeared = expected[:3].sum(axis=0)
    assert result.f_score_known == pytest.approx(2 * true_positives / (predicted + appeared))
    assert result.recall_known == pytest.approx(true_positives / appeared)


@pytest.mark.parametrize("model", ["linear", "classes"])
def test_fitting_is_independent_of_the_prediction_period(model):
    truncated_links = [link for link in LINKS if link[0] < START + 2 * HOUR]
    truncated_links.append((START + 2 * HOUR, *LINKS[0][1:]))
    truncated, full = (
        experiment(links, START, "1h", model=model) for links in (truncated_links, LINKS)
    )
    assert (truncated.weights, truncated.predicted) == (full.weights, full.predicted)


def test_empty_prediction_period_is_an_error(run_command, write_file):
    path = write_file("t,u,v\n1,a,b\n61,a,b\n181,a,b\n", "links.csv")
    result = run_command("experiment", path, "--start", 0, "--window", 60, status=2)
    assert "no links in the prediction period, 0 d 00:02 to 0 d 00:03" in result.stderr
    assert not result.stdout


def test_baseline_gets_the_true_total_too():
    result = experiment(LINKS, START, "1h", model="linear", true_total=True)
    expected = experiment(LINKS, START, "1h", model="persistence", true_total=True)
    rows = result.to_document()["sections"][0]["data"]
    assert [row["predicted"] for row in rows] == pytest.approx([result.appeared] * 2)
    assert rows[1]["F"] == expected.f_score
    assert experiment(LINKS, START, "1h", model="persistence").predicted != result.appeared


def test_runs_give_the_mean_and_deviation_of_seeded_fits():
    f_scores = [
        experiment(LINKS, START, "1h", model="classes", seed=seed).f_score for seed in range(3)
    ]
    result = experiment(LINKS, START, "1h", model="classes", runs=3).to_dict()
    assert len(set(f_scores)) == 3
    assert result["f_score"] == pytest.approx(np.mean(f_scores))
    assert result["deviation"]["f_score"] == pytest.approx(np.std(f_scores))


def test_the_true_total_replaces_the_extrapolated_one():
    result = experiment(LINKS, START, "1h", model="linear", true_total=True)
    assert result.predicted == pytest.approx(count_links(2).total())


def test_mix_interpolates_from_the_second_metric_to_the_first():
    mix = experiment(LINKS, START, "1h", model="persistence", mix="pae,cn").to_dict()["mix"]
    true_positives = (count_links(0) & count_links(1)).total()
    assert (mix[0]["alpha"], mix[-1]["alpha"]) == (0, 1)
    assert mix[-1]["all"] == pytest.approx(
        2 * true_positives / (count_links(0).total() + count_links(1).total())
    )
    assert mix[-1]["new"] == 0 < mix[0]["new"]


def test_correlations_are_over_all_pairs_of_active_nodes():
    studies = experiment(LINKS, START, "1h", model="persistence", correlations=True).studies
    table = reference.compute_metrics(LINKS, START, START + HOUR, PAPER_METRICS)
    nodes = sorted({node for pair in count_links(0) for node in pair})
    expected = np.corrcoef(
        [table.get(pair, [0] * 14) for pair in combinations(nodes, 2)], rowvar=False
    )
    matrix = [list(row.values()) for row in studies["correlations"].values()]
    np.testing.assert_allclose(matrix, expected, atol=1e-6)


def test_empty_training_period_raises_input_error():
    with pytest.raises(InputError, match="no links in the training period, 0 d 00:00 to 0 d 01:00"):
        experiment(LINKS, 0, "1h")
