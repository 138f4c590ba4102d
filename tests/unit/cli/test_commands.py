import csv
import io
import json

import polars as pl
import pytest

import streampred
from support.streams import simulate_school, to_csv

LINKS_CSV = "t,u,v\n1,ann,bob\n2,bob,ann\n3,bob,007\n12,ann,bob\n"
PERSISTENCE_OPTIONS = ("--window", "10", "--model", "persistence")
SCORE_NAMES = {"predicted", "appeared", "precision", "recall", "f_score"}


@pytest.fixture
def trace_path(write_file):
    return write_file(to_csv(simulate_school(days=1)), "school.csv")


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_run_writes_the_rows_of_each_window(run_command, write_file):
    assert run_command("run", write_file(LINKS_CSV), *PERSISTENCE_OPTIONS).stdout.splitlines() == [
        "start,end,u,v,links",
        "10,20,ann,bob,2.0",
        "10,20,007,bob,1.0",
        "20,30,ann,bob,1.0",
    ]


def test_run_validates_the_entire_file_before_writing(run_command, write_file):
    path = write_file(LINKS_CSV + "99,a,b\nlater,a,b\n")
    result = run_command("run", path, *PERSISTENCE_OPTIONS, status=2)
    assert result.stdout == ""
    assert "links.csv: line 7: time 'later'" in result.stderr


def test_predict_writes_dates_for_input_with_dates(run_command, write_file):
    path = write_file("time,from,to\n2024-03-30T12:00:00+01:00,a,b\n")
    options = ("--window", "1d", "--timezone", "Europe/Paris", "--at", "next", "--json")
    assert json.loads(run_command("predict", path, "--model", "persistence", *options).stdout) == {
        "start": "2024-03-31T00:00:00+01:00",
        "end": "2024-04-01T00:00:00+02:00",
        "u": "a",
        "v": "b",
        "links": 0.9583333,
    }


def test_rows_are_filtered_by_links_and_floats_have_seven_digits(run_command, trace_path):
    def predict_links(*options):
        arguments = ("--window", "5m", "--observe", "8h", "--model", "linear", *options)
        result = run_command("predict", trace_path, *arguments)
        return [row["links"] for row in parse_csv(result.stdout)]

    values = predict_links("--min-links", "0")
    assert predict_links() == [value for value in values if float(value) >= 0.01] != values
    assert predict_links("--top", "3") == sorted(values, key=float, reverse=True)[:3]
    assert all("." in value and float(value) == float(f"{float(value):.7g}") for value in values)


@pytest.mark.parametrize(
    ("name", "read_frame"),
    [("out.csv", pl.read_csv), ("out.jsonl", pl.read_ndjson), ("out.parquet", pl.read_parquet)],
)
def test_output_file_is_replaced_atomically(run_command, write_file, tmp_path, name, read_frame):
    options = (*PERSISTENCE_OPTIONS, "--to", name)
    run_command("run", write_file("t,u,v\n500,x,y\n"), *options)
    run_command("run", write_file(LINKS_CSV), *options)
    run_command("run", write_file(LINKS_CSV + "bad\n"), *options, status=2)
    assert read_frame(tmp_path / name).rows() == [
        (10, 20, "ann", "bob", 2),
        (10, 20, "007", "bob", 1),
        (20, 30, "ann", "bob", 1),
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["links.csv", name]


def test_formulas_are_escaped_and_read_back(run_command, write_file, tmp_path):
    path = write_file('t,u,v\n1,=1+1,@me\n1,-5,"a,b"\n')
    run_command("run", path, *PERSISTENCE_OPTIONS, "--directed", "--to", "out.csv")
    output = (tmp_path / "out.csv").read_text()
    assert "10,20,'=1+1,'@me,1.0" in output
    assert '10,20,-5,"a,b",1.0' in output
    forecast = streampred.predict(
        tmp_path / "out.csv", 10, columns="t,_,u,v", model="persistence", directed=True
    )
    assert sorted(forecast.top()) == [("-5", "a,b", 1), ("=1+1", "@me", 1)]


def test_backtest_prints_a_line_for_each_model(run_command, trace_path, tmp_path):
    options = ("--model", "linear", "--model", "ewma", "--json", "--per-window", "windows.csv")
    result = run_command("backtest", trace_path, "--window", "1h", *options)
    linear, ewma = map(json.loads, result.stdout.splitlines())
    assert (linear["model"], ewma["model"]) == ("linear", "ewma")
    assert SCORE_NAMES | {"windows", "new", "recurrent", "classes", "tp", "fp", "fn"} <= set(linear)
    expected = streampred.backtest(trace_path, "1h", model="linear")
    assert linear["f_score"] == pytest.approx(expected.f_score)
    windows = pl.read_csv(tmp_path / "windows.csv").filter(model="linear")
    assert (len(windows), windows["tp"].sum()) == (linear["windows"], pytest.approx(linear["tp"]))


def test_backtest_writes_only_the_requested_model_to_a_pipe(run_command, trace_path):
    [row] = parse_csv(run_command("backtest", trace_path, "--window", "1h").stdout)
    assert 0 < float(row["calibration_error"]) < float(row["average_precision"]) < 1


def test_experiment_prints_its_scores_and_analyses(run_command, trace_path):
    options = ("--start", 30000, "--window", "1h", "--model", "classes", "--json")
    analyses = ("--runs", 2, "--mix", "pae1000s,cn", "--correlations", "--true-total")
    result = json.loads(run_command("experiment", trace_path, *options, *analyses).stdout)
    other_names = {"model", "windows", "recall_known", "f_score_known", "weights"}
    assert SCORE_NAMES | other_names <= set(result)
    assert all(set(result["classes"][name]) >= SCORE_NAMES for name in ("C1", "C2", "C3"))
    assert (len(result["mix"]), len(result["correlations"])) == (51, 14)


def test_metrics_prints_the_raw_values(run_command, write_file):
    result = run_command("metrics", write_file(LINKS_CSV), "--start", 0, "--end", 12)
    header, *rows = result.stdout.splitlines()
    assert header.split(",") == ["u", "v", *streampred.PAPER_METRICS]
    assert (
        "007,ann,1.0,1.0,1.0,1.442695,0.5,2.0,1.0,0.9102392,0.3333333,0.0,0.0,0.0,0.0,0.0" in rows
    )
    assert len(rows) == 3


def test_simulated_links_can_be_piped_into_a_backtest(run_command):
    links = run_command("simulate", "--nodes", 30, "--days", 2).stdout
    [row] = parse_csv(run_command("backtest", "-", "--window", "1h", input=links).stdout)
    assert float(row["f_score"]) > 0.05


def test_default_model_writes_probabilities(run_command, trace_path):
    rows = pl.read_csv(io.StringIO(run_command("run", trace_path, "--window", "1h").stdout))
    assert rows.columns == ["start", "end", "u", "v", "links", "probability", "expected"]
    assert rows["links"].min() == 0
    assert rows["probability"].min() >= 0.01


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("backtest missing.csv --window 1h", "missing.csv: no such file"),
        ("backtest . --window 1h", "is a directory"),
        ("backtest links.csv --window soon", "--window 'soon' is not a duration"),
        ("backtest links.csv", "--window"),
        ("backtest links.csv --window 1h --detector luvain", "did you mean 'louvain'?"),
        ("backtest links.csv --window 1h --max-keys 5", "give --key too"),
        ("predict links.csv --window 1h --at 0", "no links before 0"),
        ("predict links.csv --window 1h --min-links -1", "--min-links must be at least 0"),
        ("predict links.csv --window 1h --key u --key-timezone UTC", "takes KEY=ZONE"),
        ("run links.csv --window 1h --to ./links.csv", "is the input"),
        ("run links.csv --window 1h --to out.xyz", "cannot write to out.xyz"),
        ("simulate --to nowhere/out.csv", "no such file or directory"),
        ("metrics links.csv --start 5 --end 5", "must be after"),
    ],
)
def test_user_error_exits_with_status_2(run_command, write_file, command_line, message):
    path = write_file(LINKS_CSV)
    assert message in run_command(*command_line.split(), status=2).stderr
    assert path.read_text() == LINKS_CSV
