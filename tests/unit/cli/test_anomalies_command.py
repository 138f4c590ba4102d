"""`streampred anomalies`."""

import io
import json

import numpy as np
import polars as pl
import pytest

import streampred


@pytest.fixture(scope="module")
def labelled_links():
    """Small integer times, and nodes whose ids are larger, as in published benchmarks."""
    rng = np.random.default_rng(0)
    u, v = 5000 + 100 * rng.integers(30, size=(2, 600))
    return pl.DataFrame({"t": np.arange(600) // 4, "u": u, "v": v, "label": (u > 7000) * 1})


def score_text(run_command, text, *options):
    return run_command("anomalies", "-", "--window", 10, *options, input=text).stdout


def format_rows(frame):
    return frame.write_csv(include_header=False, separator="\t")


@pytest.mark.parametrize("has_header", [False, True])
def test_a_label_column_changes_no_score(run_command, labelled_links, has_header):
    frames = [
        labelled_links,
        labelled_links.drop("label"),
        labelled_links.with_columns(pl.col("label").shuffle(seed=1)),
        labelled_links.with_columns(label=1),
    ]
    texts = [frame.write_csv(include_header=has_header) for frame in frames]
    [output] = {score_text(run_command, text, "--directed") for text in texts}
    result, links = pl.read_csv(io.StringIO(output)), labelled_links.drop("label")
    assert result.drop("score").equals(links)
    expected = streampred.AnomalyScorer(10, directed=True).update_many(*links)
    np.testing.assert_allclose(result["score"], expected, rtol=1e-6)


def test_a_prefix_has_the_same_scores(run_command, labelled_links):
    output = score_text(run_command, format_rows(labelled_links))
    assert output.startswith(score_text(run_command, format_rows(labelled_links[:301])))


def test_rows_are_sorted_stably_and_written_as_given(run_command):
    text = "t,u,v\n30,bob,ann\n1.5,cy,cy\n30,ann,bob\n30,bob,ann\n20,007,7\n"
    rows = [line.rpartition(",")[0] for line in score_text(run_command, text).splitlines()]
    assert rows == [
        *("t,u,v", "1.5,cy,cy", "20.0,007,7"),
        *("30.0,bob,ann", "30.0,ann,bob", "30.0,bob,ann"),
    ]


def test_a_counted_row_is_written_once(run_command):
    output = score_text(run_command, "t,u,v,n\n1,a,b,1\n20,a,b,500\n", "--count", "n", "--json")
    _, row = map(json.loads, output.splitlines())
    expected = streampred.AnomalyScorer(10).update_many([1, 20], [1, 1], [2, 2], [1, 500])[1]
    assert row == {"t": 20, "u": "a", "v": "b", "score": pytest.approx(expected)}


def test_an_invalid_row_leaves_no_output_unless_it_is_rejected(run_command, write_file, tmp_path):
    write_file("t,u,v\n1,a,b\n20,a,b\nnever,a,b\n")
    arguments = "anomalies", "links.csv", "--window", 10, "--to", "scores.parquet"
    assert "never" in run_command(*arguments, status=2).stderr
    assert not (tmp_path / "scores.parquet").exists()
    run_command(*arguments, "--rejects", "rejects.csv")
    assert pl.read_parquet(tmp_path / "scores.parquet")["t"].to_list() == [1, 20]


def test_the_input_is_not_overwritten(run_command, write_file):
    path = write_file(text := "t,u,v\n1,a,b\n")
    run_command("anomalies", path, "--window", 10, "--to", path, status=2)
    assert path.read_text() == text
