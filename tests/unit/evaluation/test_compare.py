import json
import logging
import math
import pickle
from collections import Counter
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score

import streampred
from streampred import InputError, compare_models

HOUR = 3600
SCORES = ("f_score", "average_precision", "rmse", "log_loss")


def generate_links(hours, seed=0, names="n{}"):
    """Return links among 8 nodes, in which a few pairs are much more active than the others."""
    rng = np.random.default_rng(seed)
    pairs = [(u, v) for u in range(8) for v in range(8) if u != v]
    rates = rng.gamma(0.3, 1, len(pairs))
    return sorted(
        (hour * HOUR + int(rng.integers(HOUR)), names.format(u), names.format(v))
        for hour in hours
        for (u, v), count in zip(pairs, rng.poisson(rates), strict=True)
        for _ in range(count)
    )


def format_csv(links, header="t,u,v"):
    return f"{header}\n" + "".join(f"{t},{u},{v}\n" for t, u, v in links)


def create_predictions(rows, columns="start,u,v,links"):
    return pl.DataFrame(rows, columns.split(","), orient="row")


def get_scores(entry):
    return {name: value for name, value in entry.to_dict().items() if name.startswith(SCORES)}


LINKS = generate_links(range(30))
WITH_GAP = generate_links([*range(10), *range(500, 510)])
# Naive local times, among which 02:00 to 03:00 occurs twice.
AUTUMN = [
    (datetime(2024, 10, 26, 20) + timedelta(seconds=t - HOUR * (t >= 7 * HOUR)), u, v)
    for t, u, v in LINKS
]
ROUND_TRIPS = {
    "default": (LINKS, "t,u,v", ""),
    "directed": (LINKS, "t,u,v", "--directed"),
    "integer ids": (generate_links(range(30), names="{}"), "t,u,v", ""),
    "ids like formulas": (generate_links(range(30), names="={}"), "t,u,v", ""),
    "bipartite": (LINKS, "t,user,item", ""),
    "self-loops": ([(t, u, min(u, v)) for t, u, v in LINKS], "t,u,v", "--self-loops keep"),
    "step and lead": (LINKS, "t,u,v", "--step 30m --lead 15m --observe 2h"),
    "gap": (WITH_GAP, "t,u,v", ""),
    "score from a gap": (WITH_GAP, "t,u,v", f"--score-from {20 * HOUR}"),
    "exclusion": (LINKS, "t,u,v", f"--exclude {5 * HOUR}..{9 * HOUR}"),
    "milliseconds": ([(t * 1000, u, v) for t, u, v in LINKS], "t,u,v", "--time-unit ms"),
    "clock change": (AUTUMN, "t,u,v", "--timezone Europe/Paris"),
    "clock change, short step": (AUTUMN, "t,u,v", "--timezone Europe/Paris --step 20m"),
}


@pytest.fixture
def run_compare(run_command):
    def run_compare(*arguments):
        stdout = run_command("compare", "links.csv", "--window", "1h", "--json", *arguments).stdout
        return list(map(json.loads, stdout.splitlines()))

    return run_compare


@pytest.mark.parametrize("case", ROUND_TRIPS)
@pytest.mark.parametrize(("model", "path"), [("adaptive", "out.csv"), ("ewma", "out.parquet")])
def test_output_of_a_run_scores_like_its_model(
    run_command, run_compare, write_file, case, model, path
):
    links, header, options = ROUND_TRIPS[case]
    write_file(format_csv(links, header))
    options = options.split()
    run_command("run", "links.csv", "--window", "1h", "--model", model, "--to", path, *options)
    # The first model skips the gap sooner than the second.
    models = "--model", "persistence", "--model", model
    _, own, outside = run_compare(*models, "--predictions", path, *options)
    assert (own["model"], outside["model"], outside["unknown_ids"]) == (model, path, 0)
    for name in own.keys() - {"model", "missing_windows", "unscored_windows"}:
        assert outside[name] == pytest.approx(own[name], rel=1e-4, abs=1e-7), name


@pytest.mark.parametrize("path", ["out.jsonl", "out.tsv"])
def test_complete_output_scores_like_a_backtest(run_command, run_compare, write_file, path):
    write_file(format_csv(LINKS))
    run_command("run", "links.csv", "--window", "1h", "--min-links", "0", "--to", path)
    report = streampred.backtest(LINKS, "1h")
    for entry in run_compare("--predictions", path):
        assert entry["difference_lower"] == entry["difference_upper"] == 0
        for name in ("f_score", "average_precision", "rmse", "windows"):
            assert entry[name] == pytest.approx(getattr(report, name), rel=1e-5)


@pytest.mark.parametrize("links", [LINKS, WITH_GAP, generate_links(range(200))])
def test_models_score_as_in_a_backtest(links):
    models = ["ewma", "persistence", "seasonal_naive"]
    reports = streampred.backtest(links, "1h", model=models)
    entries = compare_models(reversed(links), "1h", models)
    for entry, report in zip(entries, reports, strict=True):
        assert (entry.model, entry.windows) == (report.model, report.windows)
        assert entry.difference == pytest.approx(report.f_score - reports[0].f_score)
        assert entry.difference_lower <= entry.difference <= entry.difference_upper
        for name in ("f_score", "average_precision", "rmse"):
            value, lower, upper = entry.estimates[name]
            assert lower < value == pytest.approx(getattr(report, name))
            assert value < upper


def test_scores_equal_an_independent_computation():
    links = [(0, f"n{u}", f"n{u + 1}") for u in range(7)] + LINKS  # so every node is known
    counts = Counter((t - t % HOUR, *sorted(pair)) for t, *pair in links)
    cells = [
        (hour * HOUR, f"n{u}", f"n{v}") for hour in range(1, 30) for v in range(8) for u in range(v)
    ]
    actual, rng = np.array([counts[cell] for cell in cells]), np.random.default_rng(0)
    expected = (actual + 1) * rng.random(len(cells))
    probability = np.maximum((expected / (1 + expected)).round(1), 0.001)
    table = create_predictions(cells, "start,u,v").with_columns(
        links=expected.round(), expected=expected, probability=probability
    )
    [entry] = compare_models(links, "1h", [], table.sample(fraction=1, shuffle=True, seed=0))
    true_positives = np.minimum(actual, expected.round()).sum()
    assert entry.f_score == pytest.approx(2 * true_positives / (actual + expected.round()).sum())
    assert entry.average_precision == pytest.approx(
        average_precision_score(actual > 0, probability)
    )
    assert entry.rmse == pytest.approx(np.sqrt(np.mean((actual - expected) ** 2)))
    likelihoods = np.where(actual > 0, probability, 1 - probability)
    assert entry.log_loss == pytest.approx(-np.log(likelihoods).mean())


def test_log_loss_of_counts_is_poisson_and_limited():
    links = [(0, "a", "b"), (1, "b", "c"), (HOUR, "a", "b"), (HOUR, "a", "c")]
    table = create_predictions([(HOUR, "a", "b", 2.0), (HOUR, "b", "c", 0.5)], "start,u,v,expected")
    [entry] = compare_models(links, "1h", [], table)
    losses = -math.log(1 - math.exp(-2)), 0.5, -math.log(1e-6)
    assert entry.log_loss == pytest.approx(sum(losses) / 3)
    assert entry.log_loss_lower is entry.difference_upper is None  # there is only one window


def test_models_are_named_by_a_dict():
    entries = compare_models(LINKS, "1h", {"slow": streampred.Ewma(0.9), "last": "persistence"})
    assert entries["last"].f_score == streampred.backtest(LINKS, "1h", model="persistence").f_score


def test_paired_difference_is_tighter_than_the_scores():
    _, entry = compare_models(LINKS, "1h", [streampred.Ewma(), streampred.Ewma(0.6)])
    assert entry.model == "ewma 2"
    width = entry.f_score_upper - entry.f_score_lower
    assert 0 < entry.difference_upper - entry.difference_lower < width


def test_missing_windows_and_unknown_ids_are_reported(caplog):
    rows = [(hour * HOUR, hour * HOUR + HOUR, "n1", "n2", 1) for hour in (0, *range(10, 31))]
    rows += [(10 * HOUR, 11 * HOUR, "n1", "stranger", 3)]
    with caplog.at_level(logging.WARNING):
        [entry] = compare_models(
            LINKS, "1h", [], {"theirs": create_predictions(rows, "start,end,u,v,links")}
        )
    assert (entry.missing_windows, entry.unscored_windows, entry.unknown_ids) == (9, 2, 1)
    assert (entry.windows, entry.predicted) == (29, 23)
    assert "theirs: 9 missing window(s)" in caplog.text
    assert "1 unknown id(s)" in caplog.text
    assert "'stranger'" in caplog.text


def test_predictions_within_a_long_gap_are_false_positives():
    table = create_predictions([(hour * HOUR, "n1", "n2", 5) for hour in (200, 301)])
    _, entry = compare_models(WITH_GAP, "1h", ["persistence"], table)
    assert (entry.predicted, entry.f_score) == (10, 0)


def test_symmetric_matrix_with_a_diagonal_counts_each_pair_once():
    rows = [(HOUR, u, v, 1) for u in ("n1", "n2") for v in ("n1", "n2")]
    assert compare_models(LINKS, "1h", [], create_predictions(rows))[0].predicted == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("start,u,v,links\n5400,n1,n2,1", "from 5400 starts 30m after the start of a window of 1h"),
        ("start,end,u,v,links\n7200,14400,n1,n2,1", "is 2h long, but --window is 1h"),
        ("start,end,u,v,links\n7200,7200,n1,n2,1", "does not end after it starts"),
        (
            "start,u,v,links\n" + "".join(f"{hour * 7200},n1,n2,1\n" for hour in range(6)),
            "start every 2h, but the compared ones every 1h",
        ),
        (
            "start,u,v,links\n" + "".join(f"{hour * 3600_000},n1,n2,1\n" for hour in range(6)),
            "start must be in seconds",
        ),
        ("start,u,v,links\n3600000,n1,n2,1", "but the scored ones cover 3600 to 108000"),
        ("start,u,v,links\n3600,n1,n2,1\n3600,n1,n2,2", "keep the rows of one lead"),
        ("start,u,v,links\n3600,n1,n2,1\n3600,n2,n1,2", "only with --directed"),
        ("start,u,v,links\n3600,n1,n2,-1", "line 2: links must be a finite number, at least 0"),
        ("start,u,v,expected\n3600,n1,n2,NaN", "expected must be a finite number"),
        ("start,u,v,probability\n3600,n1,n2,1.5", "from 0 to 1, but is '1.5'"),
        ("start,u,v,links\n3600,n1,n2,1\n3600,n1,n3,", "line 3: links must be .* but is empty"),
        ("start,u,v,links\n3600,n1,n2,1\n3600,,n3,1", "line 3: u is empty"),
        ("start,u,v,links\n3600,n1,n2,1\nsoon,n1,n3,1", "start 'soon'"),
        ("start,u,v,score\n3600,n1,n2,1", "no column of predicted values"),
        ("t,u,v,links\n3600,n1,n2,1", "'start' is not the name .* have the columns start, u, v"),
        ("start,u,v,links\n", "there are no rows"),
    ],
)
def test_invalid_predictions_are_refused_with_the_cause(write_file, text, message):
    path = write_file(text + "\n", "theirs.csv")
    with pytest.raises(InputError, match=f"theirs.csv: .*{message}"):
        compare_models(LINKS, "1h", "persistence", path)


def test_spreadsheet_text_and_pandas_give_the_same_scores(write_file):
    table = create_predictions([(HOUR, "n1", "n2", 0.5), (2 * HOUR, "n2", "n1", 1.25)])
    text = "\ufeffStart;U;V;Links\r\n01/01/1970 01:00;n1;n2;0,5\r\n01/01/1970 02:00;n2;n1;1,25\r\n"
    entries = compare_models(LINKS, "1h", [], [table, table.to_pandas(), write_file(text)])
    assert get_scores(entries[0]) == get_scores(entries[1]) == get_scores(entries[2])


def test_report_must_not_overwrite_the_predictions(run_command, write_file):
    write_file(format_csv(LINKS))
    path = write_file("start,u,v,links\n3600,n1,n2,1\n", "theirs.csv")
    arguments = "--window", "1h", "--predictions", "theirs.csv", "--rejects", "theirs.csv"
    run_command("compare", "links.csv", *arguments, status=2)
    assert path.read_text().endswith("n2,1\n")


def test_report_finds_where_each_entry_wins():
    links = [(hour * HOUR, "a", "b" if hour % 24 < 12 else "c") for hour in range(96)]
    tables = {
        v: create_predictions([(hour * HOUR, "a", v, 1) for hour in range(96)]) for v in ("b", "c")
    }
    sections = compare_models(links, "1h", [], tables).to_document()["sections"]
    [rows] = [section["data"] for section in sections if section["title"] == "By time of day"]
    assert [row["highest F"] for row in rows] == ["b"] * 4 + ["c"] * 4
    assert rows[0] == {
        "subset": "00:00 to 03:00",
        "actual links": 11,
        "b": 1,
        "c": 0,
        "highest F": "b",
    }


def test_each_table_of_subsets_covers_all_links():
    comparison = compare_models(WITH_GAP, "1h", ["persistence", "ewma"])
    document = comparison.to_document()
    tables = [item["data"] for item in document["sections"] if item["title"].startswith("By ")]
    assert [sum(row["actual links"] for row in rows) for rows in tables] == [
        comparison[0].appeared
    ] * 4
    assert "better" not in document["summary"]  # which only the significance may suggest


def test_comparison_is_a_sequence_and_a_table():
    comparison = pickle.loads(pickle.dumps(compare_models(LINKS, "1h", model=["ewma", "linear"])))
    assert comparison["linear"] is comparison[-1]
    assert comparison.to_pandas()["log_loss"].tolist() == [entry.log_loss for entry in comparison]


@pytest.mark.parametrize(
    ("links", "options", "message"),
    [
        (LINKS[:3], {}, "no window was scored"),
        ([], {}, "no links"),
        (LINKS, {"models": []}, "nothing to compare"),
        (LINKS, {"models": "ewma", "model": "ewma"}, "either models or model"),
        (LINKS, {"horizon": "3h"}, "'horizon' is not accepted"),
        (LINKS, {"predictions": 7}, "expected a path or a data frame"),
    ],
)
def test_invalid_comparison_is_refused(links, options, message):
    with pytest.raises(InputError, match=message):
        compare_models(links, "1h", **options)


def test_backtest_of_a_list_matches_the_command(run_command, write_file):
    write_file(format_csv(LINKS))
    arguments = "--model", "linear", "--model", "ewma", "--model", "linear", "--metrics", "pae"
    stdout = run_command("backtest", "links.csv", "--window", "1h", "--json", *arguments).stdout
    reports = streampred.backtest(LINKS, "1h", model=["linear", "ewma", "linear"], metrics="pae")
    for report, line in zip(reports, map(json.loads, stdout.splitlines()), strict=True):
        assert (report.model, report.f_score) == (line["model"], pytest.approx(line["f_score"]))
