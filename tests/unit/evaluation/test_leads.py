import csv
import io
import json

import pytest

import streampred
from support.streams import simulate_school, to_csv

LINKS = simulate_school(days=1)
OPTIONS = ("--window", "1h", "--horizon", "3h", "--model", "ewma")


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture
def trace_path(write_file):
    return write_file(to_csv(LINKS))


def test_each_lead_equals_a_backtest_with_that_lead():
    report = streampred.backtest(LINKS, "1h", lead="1h", horizon="3h", model="ewma")
    assert list(report.by_lead) == [3600, 7200, 10_800]
    assert report.to_dict() == report.by_lead[3600].to_dict()
    for lead, lead_report in report.by_lead.items():
        expected = streampred.backtest(LINKS, "1h", lead=lead, model="ewma")
        assert list(expected.by_lead) == [lead]
        assert lead_report.to_dict() == expected.to_dict()
        assert lead_report.per_window().drop("lead").equals(expected.per_window())
        assert report.per_window().filter(lead=lead).equals(lead_report.per_window())


def test_command_prints_a_line_for_each_model_and_lead(run_command, trace_path):
    arguments = ("backtest", trace_path, *OPTIONS, "--model", "persistence")
    lines = list(map(json.loads, run_command(*arguments, "--json").stdout.splitlines()))
    expected = [(model, lead) for model in ("ewma", "persistence") for lead in (0, 3600, 7200)]
    assert [(line["model"], line["lead"]) for line in lines] == expected
    rows = parse_csv(run_command(*arguments).stdout)
    assert [(row["model"], int(row["lead"])) for row in rows] == expected
    assert [float(row["f_score"]) for row in rows] == [line["f_score"] for line in lines]
    windows = parse_csv(run_command(*arguments, "--per-window", "-").stdout)
    assert [(row["model"], int(row["lead"])) for row in windows] == [
        *[(line["model"], line["lead"])] * line["windows"] for line in lines
    ]


def test_table_has_no_lead_without_a_horizon(run_command, trace_path):
    for options in ((), ("--per-window", "-")):
        result = run_command("backtest", trace_path, "--window", "1h", "--model", "ewma", *options)
        assert "lead" not in parse_csv(result.stdout)[0]


def test_each_key_and_window_has_its_own_leads(run_command, write_file):
    rows = "".join(f"{key},{t},a,b\n" for key in "xy" for t in range(0, 600, 10))
    options = ("--key", "site", "--window", 60, "--window", 120, "--horizon", 120)
    path = write_file(f"site,t,u,v\n{rows}")
    rows = parse_csv(run_command("backtest", path, *options, "--model", "persistence").stdout)
    assert [(row["key"], row["window"], row["lead"], row["windows"]) for row in rows] == [
        (key, *case)
        for key in "xy"
        for case in (("1m", "0", "9"), ("1m", "60", "8"), ("2m", "0", "4"))
    ]


def test_report_charts_the_scores_by_lead():
    report = streampred.backtest(LINKS, "1h", horizon="3h", model="ewma", details=True)
    charts = {section["title"]: section["data"] for section in report.to_document()["sections"]}
    f_scores = [lead_report.f_score for lead_report in report.by_lead.values()]
    assert charts["F by lead"]["curves"][0] == ("ewma", [0, 1, 2], f_scores)
    assert charts["F by lead"]["x"] == "lead in hours"
    expected = streampred.backtest(LINKS, "1h", model="ewma", details=True)
    assert report.most_active_pairs.equals(expected.most_active_pairs)
