import io
import json
from unittest import mock

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import streampred
from streampred.processing.window_scheduler import WindowScheduler

START = 1_704_067_200
NODES = ["ann", "bob", "cy", "di", "ed"]
LINKS = [
    (START + 300 * index, NODES[index % 5], NODES[(index + 1) % 5])
    for index in range(96)
    if index % 7
]
GROUPS = {"ann": "A", "bob": "A", "cy": "B", "di": "B", "ed": "B"}
OPTIONS = ("--window", "1h", "--horizon", "3h", "--at", "next")


@pytest.fixture
def predict(run_command, write_file):
    write_file("t,u,v\n" + "".join(f"{t},{u},{v}\n" for t, u, v in LINKS))
    write_file("".join(f"{node},{group}\n" for node, group in GROUPS.items()), "groups.csv")
    return lambda *options, status=0: run_command(
        "predict", "links.csv", *OPTIONS, *options, status=status
    )


@pytest.fixture(scope="module")
def horizon():
    return streampred.predict(LINKS, "1h", horizon="3h", at="next", groups=GROUPS, seed=5)


def assert_csv_equals(text, expected):
    actual = pl.read_csv(io.StringIO(text), schema_overrides=expected.schema)
    assert_frame_equal(actual, expected, rel_tol=1e-6)


@pytest.mark.parametrize("by", ["group", "source", "target"])
def test_aggregates_equal_those_in_python(predict, horizon, by):
    result = predict("--groups", "groups.csv", "--seed", 5, "--aggregate", by, "--level", 0.5)
    assert result.stdout.startswith("start,end,u,v,expected,lower,upper\n")
    assert_csv_equals(result.stdout, horizon.aggregate_links(by, level=0.5))


def test_samples_equal_those_in_python_with_the_same_seed(predict, horizon):
    result = predict("--groups", "groups.csv", "--seed", 5, "--samples", 4)
    assert_csv_equals(result.stdout, horizon.sample_links(4, seed=5))


def test_samples_accept_a_negative_seed(predict):
    lines = predict("--seed", -1, "--samples", 2, "--json").stdout.splitlines()
    assert {json.loads(line)["sample"] for line in lines} == {0, 1}


def test_top_selects_the_largest_aggregates_of_each_window(predict):
    rows, top_rows = (
        pl.read_csv(io.StringIO(predict("--aggregate", "source", *options).stdout))
        for options in ((), ("--top", 1))
    )
    largest = rows.group_by("start", maintain_order=True).agg(pl.max("expected"))
    assert top_rows["start", "expected"].equals(largest)


def test_simple_model_has_sums_by_node_without_intervals(predict):
    result = predict("--aggregate", "source", "--directed", "--model", "persistence")
    rows = pl.read_csv(io.StringIO(result.stdout))
    assert rows["expected"].sum() == 3 * sum(t >= START + 7 * 3600 for t, _, _ in LINKS)
    assert rows["lower"].null_count() == len(rows)


@pytest.mark.parametrize(("options", "pair_count"), [((), 10), (("--directed",), 20)])
def test_all_pairs_are_limited_over_the_whole_horizon(predict, options, pair_count):
    options = ("--all-pairs", "--min-links", 0, *options, "--max-candidates")
    rows = pl.read_csv(io.StringIO(predict(*options, 3 * pair_count).stdout))
    assert len(rows.unique(["start", "u", "v"])) == len(rows) == 3 * pair_count
    with mock.patch.object(WindowScheduler, "add_links", side_effect=AssertionError):
        result = predict(*options, 3 * pair_count - 1, status=2)
    assert f"{pair_count} pairs in each of 3 windows" in result.stderr


@pytest.mark.parametrize("options", [("--aggregate", "target"), ("--samples", 2), ("--all-pairs",)])
def test_keys_in_different_zones_share_a_parquet_table(run_command, write_file, tmp_path, options):
    times = [f"2024-01-01T{hour:02}:{minute}9:00Z" for hour in range(4) for minute in range(6)]
    rows = "".join(f"x,{t},a,b\ny,{t},1,2\n" for t in times)
    options = (*options, "--key", "site", "--key-timezone", "y=Asia/Tokyo", "--to", "out.parquet")
    run_command("predict", write_file(f"site,t,u,v\n{rows}"), *OPTIONS, *options)
    table = pl.read_parquet(tmp_path / "out.parquet")
    assert table.columns[0] == "key"
    assert {("x", "b"), ("y", "2")} <= set(table["key", "v"].rows())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--samples 2 --aggregate source", "--samples cannot be combined with --aggregate"),
        ("--samples 2 --top 0", "--samples cannot be combined with --top"),
        ("--all-pairs --aggregate source", "--aggregate cannot be combined with --all-pairs"),
        ("--all-pairs --min-links 0.01", "--all-pairs cannot be combined with --min-links"),
        ("--level 0.9", "--level applies to the intervals of --aggregate"),
        ("--aggregate source --level 80", "--level must be above 0 and below 1"),
        ("--aggregate groups", "did you mean 'group'"),
        ("--aggregate group", "--aggregate group needs --groups"),
        ("--aggregate group --model ewma", "--aggregate group needs --model adaptive"),
        ("--aggregate source --level 0.9 --model ewma", "--level needs --model adaptive"),
        ("--samples 2 --model linear", "--samples needs --model adaptive"),
        ("--samples 0", "--samples must be at least 1"),
        ("--samples 2 --calendar days.csv --to days.csv", "days.csv is the input"),
    ],
)
def test_invalid_options_are_refused_before_the_input_is_read(run_command, options, message):
    result = run_command("predict", "missing.csv", "--window", "1h", *options.split(), status=2)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("--aggregate", "group", "--groups", "groups.csv"), "80% intervals"),
        (("--aggregate", "target", "--top", 2), "2 of "),
        (("--samples", 2), "links in 2 samples"),
    ],
)
def test_terminal_shows_a_table(predict, options, expected):
    with (
        mock.patch("streampred.cli.predictions.is_terminal", return_value=True),
        mock.patch("streampred.cli.display.is_terminal", return_value=True),
    ):
        assert expected in predict(*options).stdout
