"""`run --alerts` with files and standard output, and across resumes."""

import io
import json
from datetime import UTC, datetime

import polars as pl
import pytest

from support.incidents import (
    COLUMNS,
    HOURLY_EWMA,
    INCIDENT_LINKS,
    SITES,
    compute_expected_alerts,
    find_open_ids,
    read_alerts,
    select_hours,
    sort_by_key,
    to_site_csv,
)
from support.streams import find_files_with_node, to_csv

READERS = {
    "csv": pl.read_csv,
    "tsv": lambda path: pl.read_csv(path, separator="\t"),
    "parquet": pl.read_parquet,
}
STATE = ("--state", "state")
with_and_without_keys = pytest.mark.parametrize("is_keyed", [False, True])


@pytest.fixture
def run_on_links(run_command, write_file):
    def run_on_links(links, *options, is_keyed=False, **expectations):
        path = write_file((to_site_csv if is_keyed else to_csv)(links))
        key = ("--key", "site") * is_keyed
        return run_command("run", path, *HOURLY_EWMA, *key, *options, **expectations)

    return run_on_links


@pytest.mark.parametrize("state", [(), STATE])
@pytest.mark.parametrize("suffix", READERS)
def test_a_file_has_its_columns_before_the_first_alert(run_on_links, tmp_path, suffix, state):
    path = tmp_path / f"alerts.{suffix}"
    run_on_links(select_hours(0, 5), "--alerts", path, *state)
    assert (READERS[suffix](path).columns, len(READERS[suffix](path))) == (COLUMNS, 0)
    run_on_links(INCIDENT_LINKS, "--alerts", path, *state)
    actual, expected = READERS[suffix](path), pl.DataFrame(compute_expected_alerts())
    assert (
        actual.drop("observed", "expected").rows() == expected.drop("observed", "expected").rows()
    )
    assert actual["expected"].to_list() == pytest.approx(expected["expected"].to_list())


@with_and_without_keys
def test_retain_ends_an_incident_without_its_name(run_on_links, tmp_path, is_keyed):
    options = *STATE, "--alerts", "alerts.jsonl", "--retain", "5h"
    run_on_links(INCIDENT_LINKS, *options, is_keyed=is_keyed)
    rows = read_alerts(tmp_path / "alerts.jsonl")
    [*_, opened] = (row for row in rows if "host2" in row.values())
    [_, ended] = (row for row in rows if row["id"] == opened["id"])
    assert (ended["status"], ended["u"], ended["v"]) == ("resolved", None, None)
    assert not find_files_with_node("host2", tmp_path / "state")


def test_alerts_change_no_forecast_and_are_counted(run_on_links):
    with_alerts = run_on_links(INCIDENT_LINKS, "--alerts", "alerts.jsonl")
    without_alerts = run_on_links(INCIDENT_LINKS)
    assert with_alerts.stdout == without_alerts.stdout
    open_count = sum(row["status"] == "open" for row in compute_expected_alerts())
    assert f"; {open_count} alert(s)" in with_alerts.stderr
    assert "alert" not in without_alerts.stderr


def test_each_key_has_the_alerts_of_its_own_run_with_its_own_ids():
    rows, expected = compute_expected_alerts(is_keyed=True), compute_expected_alerts()
    assert list(rows[0]) == ["key", *COLUMNS]
    assert len({row["id"] for row in rows}) == len(SITES) * len({row["id"] for row in expected})
    unlabelled = [row | {"id": None, "key": site} for site in SITES for row in expected]
    assert [row | {"id": None} for row in rows] == unlabelled


def test_alerts_replace_the_forecasts_on_standard_output(run_on_links, tmp_path):
    result = run_on_links(INCIDENT_LINKS, "--alerts", "-", "--json")
    assert list(map(json.loads, result.stdout.splitlines())) == compute_expected_alerts()
    result = run_on_links(INCIDENT_LINKS, "--alerts", "-", "--to", "out.csv")
    assert pl.read_csv(io.StringIO(result.stdout)).shape == (len(compute_expected_alerts()), 9)
    assert len(pl.read_csv(tmp_path / "out.csv")) > 100


def test_times_are_written_as_in_the_input(run_on_links, tmp_path):
    def format_time(t):
        return datetime.fromtimestamp(t, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    run_on_links([(format_time(t), u, v) for t, u, v in INCIDENT_LINKS], "--alerts", "dated.jsonl")
    times = [row["time"] for row in read_alerts(tmp_path / "dated.jsonl")]
    assert times == [format_time(row["time"]) for row in compute_expected_alerts()]
    links = [(t + 0.25, u, v) for t, u, v in INCIDENT_LINKS]
    run_on_links(links, "--alerts", "alerts.parquet")
    assert set(pl.read_parquet(tmp_path / "alerts.parquet")["time"] % 1) == {0, 0.25}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--alert-rate 1/d", "give --alerts too"),
        ("--alerts out.csv --to ./out.csv", "--alerts needs a sink of its own"),
        ("--alerts out.csv --rejects out.csv", "--alerts needs a sink of its own"),
        ("--alerts - --to -", "cannot both be -"),
        ("--alerts links.csv", "is the input"),
        ("--alerts alerts.txt", ".jsonl or .parquet path"),
    ],
)
def test_conflicting_options_are_refused(run_on_links, options, message):
    assert message in run_on_links(select_hours(0, 2), *options.split(), status=2).stderr


@with_and_without_keys
def test_a_growing_file_gives_the_alerts_of_one_run(run_on_links, tmp_path, is_keyed):
    for hour in (75.1, 77, 77, 82, 86.5, 87, 98, 200):
        run_on_links(select_hours(0, hour), *STATE, "--alerts", "alerts.jsonl", is_keyed=is_keyed)
    assert sort_by_key(read_alerts(tmp_path / "alerts.jsonl")) == compute_expected_alerts(is_keyed)


@with_and_without_keys
def test_forget_ends_an_incident_without_its_name(run_on_links, run_command, tmp_path, is_keyed):
    options = *STATE, "--alerts", "alerts.jsonl"
    run_on_links(INCIDENT_LINKS, *options, is_keyed=is_keyed)
    open_ids = find_open_ids(earlier_rows := read_alerts(tmp_path / "alerts.jsonl"))
    run_command("forget", "host2", *STATE)
    assert not find_files_with_node("host2", tmp_path / "state")
    run_on_links(INCIDENT_LINKS, *options, is_keyed=is_keyed)
    rows = read_alerts(tmp_path / "alerts.jsonl")[len(earlier_rows) :]
    assert {(row["id"], row["status"], row["u"], row["v"]) for row in rows} == {
        (alert_id, "resolved", None, None) for alert_id in open_ids
    }


@with_and_without_keys
def test_alerts_can_be_turned_on_and_off_on_a_resume(run_on_links, tmp_path, is_keyed):
    def resume_run(hour, *options):
        return run_on_links(select_hours(0, hour), *STATE, *options, is_keyed=is_keyed).stderr

    resume_run(2)
    resume_run(80, "--alerts", "alerts.jsonl")
    assert find_open_ids(read_alerts(tmp_path / "alerts.jsonl"))
    assert "saved with alerts, which are now off" in resume_run(81)
    assert "alerts" not in resume_run(82)
    resume_run(83, "--alerts", "alerts.jsonl")
    assert not find_open_ids(read_alerts(tmp_path / "alerts.jsonl"))
