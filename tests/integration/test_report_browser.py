"""Compares what each report draws with the output of the command that wrote it."""

import json
import random
import shlex
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

import streampred
from support import html_injection
from support.accessibility import assert_accessible
from support.drawn_charts import (
    find_chart,
    read_axis_titles,
    read_bars,
    read_colours,
    read_data_table,
    read_excluded,
    read_intervals,
    read_matrix,
    read_segments,
    read_series,
    read_table,
    read_time_ticks,
)

HOUR, DAY = 3600, 86_400
PARIS = ZoneInfo("Europe/Paris")
START = int(datetime(2024, 10, 26, tzinfo=PARIS).timestamp())  # clocks go back 27 hours later
LINKS = html_injection.generate_links(30)
# From Saturday to Wednesday, with a gap that `linear` skips.
DATED_LINKS = [
    (START + t, u, v)
    for t, u, v in html_injection.generate_links(50) + html_injection.generate_links(20, 90)
]


@pytest.fixture
def open_report(run_command, page, tmp_path):
    """Runs a command with --json and --report, opens the report, and returns the JSON lines."""

    def open_report(*arguments):
        arguments = [*arguments, "--json", "--report", "out.html"]
        stdout = run_command(*arguments).stdout
        assert (tmp_path / "out.html").stat().st_size < 1_000_000
        page.goto((tmp_path / "out.html").as_uri())
        page.wait_for_selector("[data-drawn]")
        assert shlex.split(page.locator("pre").inner_text()) == ["streampred", *arguments]
        assert not page.locator("img, a, header b, section b, select b").count()
        return list(map(json.loads, stdout.splitlines()))

    return open_report


@pytest.fixture
def write_links(write_file):
    return lambda links, name="<b>links.jsonl": str(
        write_file(html_injection.to_json_lines(links), name)
    )


def assert_points(points, xs, ys):
    """Times must be exact, and other values within the precision of a chart's geometry."""
    for drawn, expected in zip(zip(*points, strict=True), (list(xs), list(ys)), strict=True):
        tolerance = 0 if isinstance(expected[0], int) and max(expected) >= HOUR else 2e-3
        assert list(drawn) == pytest.approx(expected, rel=0, abs=tolerance * max(1, *expected))


def parse_number(text):
    return float(text.replace(",", ""))


def assert_rows(rows, expected_rows, columns):
    """`columns` maps each header of the drawn `rows` to its field in `expected_rows`."""
    for row, expected in zip(rows, expected_rows, strict=True):
        for header, field in columns.items():
            assert parse_number(row[header]) == pytest.approx(expected[field], rel=5e-3, abs=6e-4)


def assert_bars(chart, series_name, expected):
    bars = {label: values[series_name] for label, values in read_bars(chart)}
    assert list(bars) == list(expected)
    assert bars == pytest.approx(expected, abs=1e-3)


def assert_pair_classes(page, result):
    subsets = {name: result[name] for name in ("new", "recurrent")}
    subsets |= {f"class {name}": scores for name, scores in result["classes"].items()}
    f_scores = {name: scores["f_score"] for name, scores in subsets.items()}
    assert_bars(find_chart(page, "New against recurrent pairs"), result["model"], f_scores)


def assert_average_precision(page, result):
    recall, precision = np.transpose(
        read_series(find_chart(page, "Precision and recall"))[result["model"]]
    )
    area = np.diff(recall, prepend=0) @ precision
    assert area == pytest.approx(result["average_precision"], abs=0.01)


def assert_windows(page, windows, zone):
    """Compare the charts over time with `windows`, the rows of --per-window for one model."""
    model, totals = windows["model"][0], find_chart(page, "Links in each window")
    active = windows.filter(pl.col("predicted") + pl.col("appeared") > 0)
    points = read_series(find_chart(page, "F over time"))[f"{model}, each window"]
    assert_points(points, active["start"], active["f_score"])
    series, starts = read_series(totals), set(windows["start"])
    predicted = series.get("predicted on listed pairs", series["forecast total"])
    for points, column in ((series["actual"], "appeared"), (predicted, "predicted")):
        scored_points = [point for point in points if point[0] in starts]
        assert_points(scored_points, windows["start"], windows[column].cast(float))
    if zone:
        assert read_axis_titles(totals)[0] == f"Time ({zone})"
        times = {row[f"Time ({zone})"] for row in read_data_table(totals)}
        assert times >= {format_time(start, zone) for start in starts}


def format_time(seconds, zone):
    return f"{datetime.fromtimestamp(seconds, zone):%Y-%m-%d %H:%M %Z}"


def read_windows(tmp_path):
    return pl.read_csv(tmp_path / "windows.csv", infer_schema_length=None)


def test_backtest_across_a_clock_change(open_report, write_links, page, tmp_path):
    options = "--window", "1h", "--timezone", "Europe/Paris", "--per-window", "windows.csv"
    [result] = open_report("backtest", write_links(DATED_LINKS), *options)
    report, baseline = streampred.backtest(
        DATED_LINKS, "1h", model=["adaptive", "persistence"], timezone=PARIS, details=True
    )
    summary = page.locator(".summary").inner_text()
    assert f"adaptive scores F {result['f_score']:.3f}" in summary
    assert f"{baseline.f_score:.3f} of the persistence baseline" in summary
    models = read_table(find_chart(page, "Models"))
    assert [row["model"] for row in models] == ["adaptive", "linear", "persistence"]
    columns = {"F": "f_score", "predicted": "predicted", "RMSE": "rmse", "recall": "recall"}
    assert_rows(models[::2], [result, baseline.to_dict()], columns)

    assert_windows(page, windows := read_windows(tmp_path), PARIS)
    totals, f_scores = (find_chart(page, name) for name in ("Links in each window", "F over time"))
    series = read_series(totals)
    for name, index in (("forecast total", 0), ("80% interval low", 1), ("80% interval high", 2)):
        values = [float(window.total[index]) for window in report.history]
        assert_points(series[name], windows["start"], values)
    assert "differs from predicted" in totals.inner_text()
    recent = windows.filter(pl.col("appeared") > 0).tail(12).select("tp", "predicted", "appeared")
    true_positives, predicted, appeared = recent.sum().row(0)
    _, smoothed = read_series(f_scores)["adaptive"][-1]
    assert smoothed == pytest.approx(2 * true_positives / (predicted + appeared), abs=2e-3)

    worst = read_table(find_chart(page, "Worst windows"))
    by_time = {format_time(row["start"], PARIS): row for row in windows.to_dicts()}
    columns = {"F": "f_score", "appeared": "appeared", "predicted": "predicted"}
    assert_rows(worst, [by_time[row["start"]] for row in worst], columns)
    assert format_time(START + 50 * HOUR, PARIS) in [
        row["start"] for row in worst if row["F"] == "0"
    ]

    assert_pair_classes(page, result)
    assert_average_precision(page, result)
    calibration = read_series(find_chart(page, "Calibration"))["adaptive"]
    assert_points(calibration, *report.ranking.compute_calibration_curve())
    weight_chart = find_chart(page, "Weights of adaptive")
    weights = read_series(weight_chart)
    times_us, samples = zip(*report.weight_history.samples, strict=True)
    for name in weights.keys() - {"other"}:
        times = [time_us // 1_000_000 for time_us in times_us]
        assert_points(weights[name], times, [sample[name] for sample in samples])
    assert set(weight_chart.locator("dt").all_text_contents()) > set(result["weights"])
    top_pair = read_table(find_chart(page, "Most active pairs"))[0]
    assert {top_pair["u"], top_pair["v"]} == set(html_injection.NODE_IDS[:2])
    colours = [
        read_colours(chart) for chart in (f_scores, find_chart(page, "Precision and recall"))
    ]
    assert all(colours[0][row["model"]] == colours[1][row["model"]] for row in models)
    assert_accessible(page)


def test_gaps_are_zero_and_excluded_periods_are_marked(open_report, write_links, page, tmp_path):
    options = "--window", "1h", "--model", "linear", "--per-window", "windows.csv"
    exclusion = f"{START + 10 * HOUR + 1800}..{START + 20 * HOUR - 60}"
    open_report("backtest", write_links(DATED_LINKS), *options, "--exclude", exclusion)
    assert_windows(page, windows := read_windows(tmp_path), ZoneInfo("UTC"))
    totals = find_chart(page, "Links in each window")
    assert read_excluded(totals) == [(START + 10 * HOUR, START + 20 * HOUR, "excluded")]
    before, after = read_segments(totals, "actual")
    assert (before[-1][0], after[0][0]) == (START + 9 * HOUR, START + 20 * HOUR)
    assert START + 89 * HOUR not in windows["start"]
    gap = np.interp(START + HOUR * np.arange(50, 90), *np.transpose(after))
    assert gap == pytest.approx(0, abs=0.01)


def test_daily_windows_start_on_local_days(open_report, write_links, page, tmp_path):
    options = "--window", "1d", "--model", "ewma", "--timezone", "Europe/Paris"
    open_report("backtest", write_links(DATED_LINKS), *options, "--per-window", "windows.csv")
    assert_windows(page, read_windows(tmp_path), PARIS)
    chart = find_chart(page, "Links in each window")
    assert [row["Time (Europe/Paris)"] for row in read_data_table(chart)][:2] == [
        "2024-10-27 00:00 CEST",
        "2024-10-28 00:00 CET",
    ]
    ticks = dict(read_time_ticks(chart))
    assert "28 Oct" in ticks[START + 2 * DAY + HOUR]


def test_horizon_has_scores_by_lead(open_report, write_links, page):
    options = "--window", "1h", "--horizon", "3h", "--model", "ewma"
    results = open_report("backtest", write_links(LINKS), *options)
    for title, field in (("F by lead", "f_score"), ("RMSE by lead", "rmse")):
        points = read_series(find_chart(page, title))["ewma"]
        assert_points(points, [0, 1, 2], [result[field] for result in results])
    assert_accessible(page)


@pytest.mark.parametrize("workers", [(), ("--workers", "2")], ids=["local", "workers"])
def test_every_key_can_be_chosen(open_report, write_file, page, tmp_path, workers):
    rng, keys = random.Random(0), [f"site <b>{index}" for index in range(10)]
    rows = [("a tiny one", *link) for link in DATED_LINKS[:2]]
    rows += [(key, *link) for link in DATED_LINKS[:900] for key in rng.sample(keys, 3)]
    frame = pl.DataFrame(rows, ["site", "t", "u", "v"], orient="row")
    options = "--key", "site", "--window", "1h", "--model", "ewma", "--per-window", "windows.csv"
    zones = "--timezone", "Europe/Paris", "--key-timezone", f"{keys[9]}=America/New_York"
    path = str(write_file(frame.write_ndjson(), "sites.jsonl"))
    tiny, *results = open_report("backtest", path, *options, *zones, *workers)

    tiny_row, *rows = read_table(find_chart(page, "All keys"))
    assert [row["key"] for row in (tiny_row, *rows)] == [tiny["key"], *keys]
    assert_rows(rows, results, {"ewma F": "f_score", "links": "links", "windows": "windows"})
    by_size = sorted(results, key=lambda result: -result["links"])
    assert_bars(find_chart(page, "F by key"), "ewma", {r["key"]: r["f_score"] for r in by_size})
    link_count = sum(result["predicted"] + result["appeared"] for result in results)
    f_score = 2 * sum(result["tp"] for result in results) / link_count
    assert f"ewma scores F {f_score:.3f}" in page.locator(".summary").first.inner_text()
    busiest = max(results, key=lambda result: result["appeared"])
    expect(page.locator(".case-title")).to_have_text(f"Key: {busiest['key']}")

    windows = read_windows(tmp_path)
    page.get_by_role("button", name=keys[9]).press("Enter")
    assert_windows(page, windows.filter(key=keys[9]), ZoneInfo("America/New_York"))
    page.locator("#case").select_option(label=keys[8])
    assert_windows(page, windows.filter(key=keys[8]), PARIS)
    assert_pair_classes(page, results[8])
    if not workers:
        assert_accessible(page)
    page.get_by_label("Filter").fill("tiny")
    expect(page.locator("#case-content")).to_contain_text("No window has been scored")
    assert not page.locator("#case-content section").count()


def test_each_source_and_window_has_its_own_time_axis(open_report, write_links, page):
    iso_links = [(datetime.fromtimestamp(t, PARIS).isoformat(), u, v) for t, u, v in DATED_LINKS]
    traces = {"elapsed.jsonl": LINKS, "iso.jsonl": iso_links, "unix.jsonl": DATED_LINKS}
    paths = [write_links(links, name) for name, links in traces.items()]
    options = "--each", "--window", "1h", "--window", "2h", "--model", "persistence"
    results = open_report("backtest", *paths, *options)
    assert_rows(read_table(find_chart(page, "All cases")), results, {"persistence F": "f_score"})
    for index, result in enumerate(results):
        page.locator("#case").select_option(index=index)
        links = LINKS if index < 2 else DATED_LINKS
        windows = streampred.backtest(links, result["window"], model="persistence").per_window()
        assert_windows(page, windows, None if index < 2 else ZoneInfo("UTC"))
        labels = [label for _, label in read_time_ticks(find_chart(page, "F over time"))]
        assert any(("1 d" if index < 2 else "Oct") in label for label in labels)


def test_experiment(open_report, write_links, page):
    options = "--start", "0", "--window", "4h", "--model", "classes", "--true-total"
    studies = "--mix", "cn,pae", "--correlations", "--metrics", "cn,ra,pae,pae100s"
    [result] = open_report("experiment", write_links(LINKS), *options, *studies)
    assert "of the persistence baseline" in page.locator(".summary").inner_text()
    models = read_table(find_chart(page, "Models"))
    assert_rows(models[:1], [result], {"F": "f_score", "known F": "f_score_known"})
    assert_rows(models, [result, result], {"predicted": "appeared"})
    assert_pair_classes(page, result)
    weights = [
        (f"{name} {metric}", weight)
        for name, by_metric in result["weights"].items()
        for metric, weight in by_metric.items()
    ]
    bars = read_bars(find_chart(page, "Weights of classes"))
    drawn = {label: values["classes"] for label, values in bars}
    assert drawn == pytest.approx(dict(weights), abs=1e-3)
    mix_chart, mix = find_chart(page, "Two metrics mixed"), pl.DataFrame(result["mix"])
    assert read_axis_titles(mix_chart)[0] == "weight of cn; the rest goes to pae"
    series = read_series(mix_chart)
    for name in ("all", "new", "recurrent"):
        assert_points(series[name], mix["alpha"], mix[name])
    correlations = {
        (row, column): value
        for row, values in result["correlations"].items()
        for column, value in values.items()
        if value is not None
    }
    matrix = read_matrix(find_chart(page, "Correlations"))
    assert {cell: matrix[cell] for cell in correlations} == pytest.approx(correlations, abs=0.03)
    assert_accessible(page)


def test_communities(open_report, write_links, page, tmp_path):
    options = "--window", "20m", "--to", "pairs.csv"
    [result] = open_report("communities", write_links(LINKS), *options)
    methods = {"louvain": result, **result["baselines"]}
    summary = page.locator(".summary").inner_text()
    assert f"AUC of {result['auc']:.3f}" in summary
    assert f"{methods['FSF']['auc']:.3f} of the FSF baseline" in summary
    columns = {"AUC": "auc", "linked": "positives", "lift": "lift"}
    assert_rows(read_table(find_chart(page, "Methods")), methods.values(), columns)
    importance = dict(list(result["importance"].items())[:12])
    assert_bars(find_chart(page, "Importance"), "louvain", importance)
    curves, lifts = (read_series(find_chart(page, title)) for title in ("ROC", "Lift"))
    for name, scores in methods.items():
        false_rates, true_rates = np.transpose(curves[name])
        assert np.trapezoid(true_rates, false_rates) == pytest.approx(scores["auc"], abs=3e-3)
        assert np.interp(0.1, *np.transpose(lifts[name])) == pytest.approx(scores["lift"], abs=0.02)
    bins = pl.read_csv(tmp_path / "pairs.csv").group_by(bin=(pl.col("probability") * 10).floor())
    means = bins.agg(pl.col("probability", "linked").mean()).sort("bin")
    points = read_series(find_chart(page, "Calibration"))["louvain"]
    assert_points(points, means["probability"], means["linked"])
    assert_accessible(page)


def test_comparison(open_report, run_command, write_links, page):
    path = write_links(LINKS)
    run_command("run", path, "--window", "1h", "--model", "ewma", "--to", "<b>ewma.csv")
    options = "--window", "1h", "--model", "linear", "--predictions", "<b>ewma.csv"
    results = open_report("compare", path, *options)
    assert "the persistence baseline" in page.locator(".summary").inner_text()
    for title, field, difference_field in (
        ("F", "f_score", "difference"),
        ("Average precision", "average_precision", "average_precision_difference"),
        ("RMSE", "rmse", "rmse_difference"),
        ("Log loss", "log_loss", "log_loss_difference"),
    ):
        for chart_title, name, entries in (
            (title, field, results),
            (f"{title}, minus that of linear", difference_field, results[1:]),
        ):
            drawn = read_intervals(find_chart(page, chart_title))
            for (label, *values), entry in zip(drawn, entries, strict=True):
                expected = [entry[name + suffix] for suffix in ("", "_lower", "_upper")]
                assert (label, values) == (entry["model"], pytest.approx(expected, abs=2e-3))
    assert_average_precision(page, results[0])
    assert "counted from time 0" in find_chart(page, "By time of day").inner_text()
    assert_accessible(page)


def test_results_render_in_a_notebook(page):
    report = streampred.backtest(LINKS, "1h", model="linear")
    assert len(report._repr_html_().encode()) < 500_000
    page.set_content(streampred.predict(LINKS, "1h")._repr_html_() + report._repr_html_())
    assert html_injection.IMAGE_PAYLOAD in page.locator("td").all_text_contents()
    frame = page.frame_locator("iframe")
    expect(frame.locator("[data-drawn]")).to_be_attached(timeout=90_000)
    expect(frame.locator(".summary")).to_contain_text("of the persistence baseline")
    assert read_table(find_chart(frame, "Models"))[0]["F"] == f"{report.f_score:.3f}"
    reproduced = eval(frame.locator("pre").inner_text(), {"streampred": streampred, "links": LINKS})
    assert reproduced.f_score == report.f_score


def test_backtest_without_scored_windows_renders(page, tmp_path):
    streampred.backtest(LINKS[:3], "1h", details=True).save(tmp_path / "out.html")
    page.goto((tmp_path / "out.html").as_uri())
    page.wait_for_selector("[data-drawn]")
    assert "No window has been scored" in page.inner_text("main")
