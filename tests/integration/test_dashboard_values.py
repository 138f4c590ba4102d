"""The dashboard draws the values and times that the commands write, across a clock change."""

import json
from datetime import datetime
from types import SimpleNamespace

import polars as pl
import pytest
from playwright.sync_api import expect

import streampred
from ports import find_free_port
from support import drawn_charts
from support.dashboard import ignore_console_errors, open_dashboard, retry_assertions
from support.dashboard_stream import (
    HOUR_COUNT,
    HOUR_S,
    MODEL_OPTIONS,
    REPEATED_HOUR,
    RUN_OPTIONS,
    START_S,
    TEAMS,
    ZONE,
    format_local_time,
    generate_links,
    write_inputs,
)
from support.processes import run_in_process
from support.sites import to_keyed_csv

LINKS = generate_links(range(HOUR_COUNT))
LAST_BOUNDARY_S = START_S + HOUR_COUNT * HOUR_S
PAIR = "Müller", "Zoë"


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """The commands' output for LINKS, and an engine for the values that no command writes."""
    write_inputs(directory := tmp_path_factory.mktemp("outputs"), LINKS)

    def read_output(command, *options):
        result = run_in_process([command, "links.csv", *options], directory)
        assert result.returncode == 0, result.stderr
        return pl.read_csv(result.stdout.encode(), infer_schema_length=None)

    def read_windows(model):
        windows = read_output("backtest", *MODEL_OPTIONS, "--model", model, "--per-window", "-")
        return windows.filter(lead=0)

    forecasts = read_output("run", *MODEL_OPTIONS, "--alerts", "alerts.jsonl", "--min-links", "0")
    groups = read_output("predict", *MODEL_OPTIONS, "--at", "next", "--aggregate", "group")
    engine = streampred.Engine(
        "1h", horizon="6h", timezone=ZONE.key, groups=directory / "groups.csv"
    )
    return SimpleNamespace(
        forecasts=forecasts.filter(pl.col("issued_at") == pl.col("start")),
        windows=read_windows("adaptive"),
        baseline_windows=read_windows("persistence"),
        groups=groups.filter(start=LAST_BOUNDARY_S),
        recommendations=read_output("recommend", "--node", "Zoë", "--timezone", ZONE.key),
        alerts=list(map(json.loads, (directory / "alerts.jsonl").read_text().splitlines())),
        engine_forecasts=list(engine.run(LINKS)),
        weights=engine.model.weights,
    )


def assert_series(points, times, values, tolerance=0.05):
    assert [time for time, _ in points] == list(times)
    assert [value for _, value in points] == pytest.approx(list(values), abs=tolerance)


def assert_table(locator, frame):
    """Numbers are shown with at least three significant digits, or three decimals."""
    rows = drawn_charts.read_table(locator)
    for column in frame.iter_columns():
        cells = [row[column.name] for row in rows]
        if column.dtype.is_numeric():
            assert list(map(float, cells)) == pytest.approx(column.to_list(), rel=5e-3, abs=6e-4)
        else:
            assert cells == column.to_list()


def assert_totals(chart, forecasts):
    series, times = drawn_charts.read_series(chart), [forecast.start for forecast in forecasts]
    lows, highs = zip(*(forecast.total_interval for forecast in forecasts), strict=True)
    assert_series(series["forecast total"], times, [forecast.total for forecast in forecasts])
    assert_series(series["80% interval low"], times, lows)
    assert_series(series["80% interval high"], times, highs)


def assert_current_forecast(page, outputs):
    pairs = outputs.forecasts.filter(start=LAST_BOUNDARY_S)
    assert "2024-10-27 09:00" in page.inner_text("#period")
    assert "CET" in page.inner_text("#period")
    columns = "u", "v", "links", "expected", "probability"
    assert_table(page.locator("#top-pairs"), pairs.select(columns).head(12))

    expected_links = {
        frozenset((u, v)): links for u, v, links in pairs["u", "v", "expected"].rows()
    }
    cells = drawn_charts.read_matrix(page.locator("#matrix"))
    assert len(cells) == 12 * 12
    assert cells == pytest.approx(
        {cell: expected_links.get(frozenset(cell), 0) for cell in cells},
        abs=0.02 * pairs["expected"].max(),
    )

    network = drawn_charts.read_network(page.locator("#network"))
    recent_pairs = {frozenset(pair) for _, *pair in generate_links([HOUR_COUNT - 1])}
    assert network["nodes"] == {node: team for team, nodes in TEAMS.items() for node in nodes}
    assert {frozenset(pair): is_new for pair, is_new in network["links"].items()} == {
        pair: pair not in recent_pairs for pair in expected_links
    }

    cells = drawn_charts.read_matrix(page.locator("#groups"))
    for u, v, links in outputs.groups["u", "v", "expected"].rows():
        assert [cells[u, v], cells[v, u]] == pytest.approx([links] * 2, abs=0.4)
    page.locator("details:has(#group-intervals)").evaluate("details => details.open = true")
    assert_table(page.locator("#group-intervals"), outputs.groups.drop("start", "end"))

    horizon = [item for item in outputs.engine_forecasts if item.issued_at == LAST_BOUNDARY_S]
    assert len(horizon) == 6
    assert_totals(page.locator("#horizon"), horizon)


def assert_past_windows(page, outputs):
    windows, chart = outputs.windows, page.locator("#totals")
    assert_series(drawn_charts.read_series(chart)["actual"], windows["start"], windows["appeared"])
    assert_totals(chart, [item for item in outputs.engine_forecasts if not item.lead][:-1])
    for time_s, label in drawn_charts.read_time_ticks(chart):
        local_time = datetime.fromtimestamp(time_s, ZONE)
        assert (local_time.hour % 6, local_time.minute) == (0, 0)
        assert f"{local_time:%H:%M}" in label or str(local_time.day) in label
    shown_times = [next(iter(row.values())) for row in drawn_charts.read_data_table(chart)]
    assert shown_times == list(map(format_local_time, windows["start"]))
    assert shown_times[REPEATED_HOUR - 1 :][:2] == ["2024-10-27 02:00 CEST", "2024-10-27 02:00 CET"]

    series = drawn_charts.read_series(page.locator("#f-scores"))
    assert_series(series["adaptive, each window"], windows["start"], windows["f_score"], 1e-3)
    for model, scores in (("adaptive", windows), ("persistence", outputs.baseline_windows)):
        numerators, denominators = 2 * scores["tp"], scores["predicted"] + scores["appeared"]
        pooled = numerators.rolling_sum(12, min_samples=1) / denominators.rolling_sum(
            12, min_samples=1
        )
        assert_series(series[model], scores["start"], pooled, 1e-3)
        assert f"{numerators.sum() / denominators.sum():.3f}" in page.inner_text("#verdict")

    series = drawn_charts.read_series(page.locator("#weights"))
    for name in series.keys() - {"other"}:
        assert_series(series[name][-1:], [LAST_BOUNDARY_S], [outputs.weights[name]], 1e-3)
    assert sum(points[-1][1] for points in series.values()) == pytest.approx(1, abs=0.01)


def assert_node_and_pair(page, outputs):
    pairs = outputs.forecasts.filter((pl.col("u") == "Zoë") | (pl.col("v") == "Zoë"))
    neighbours = pairs.filter(start=LAST_BOUNDARY_S).select(
        "links", "expected", neighbour=pl.when(u="Zoë").then("v").otherwise("u")
    )
    assert_table(page.locator("#neighbours"), neighbours.head(8))
    recommendations = outputs.recommendations["partner", "probability"]
    assert_table(page.locator("#recommendations"), recommendations.head(8))

    series, times = drawn_charts.read_series(page.locator("#history")), outputs.windows["start"]
    predicted = dict(pairs.filter(u=PAIR[0])["start", "links"].rows())
    link_starts = [t - t % HOUR_S for t, *pair in LINKS if set(pair) == set(PAIR)]
    assert_series(series["predicted"], times, [predicted[time] for time in times])
    assert_series(series["actual"], times, map(link_starts.count, times))
    assert len(drawn_charts.read_table(page.locator("#contributions"))) == 6


def assert_alerts(page, outputs):
    [alert] = outputs.alerts
    row = {name: alert[name] for name in ("status", "kind", "observed", "expected", "reason")}
    assert_table(page.locator("#alerts"), pl.DataFrame([row | {"subject": "gus and hal"}]))
    assert format_local_time(alert["time"]) in page.inner_text("#alerts")
    [(label, counts)] = drawn_charts.read_bars(page.locator("#alert-counts"))
    assert label == "burst: gus and hal"
    assert counts == pytest.approx({name: alert[name] for name in counts}, abs=0.01)


def assert_dashboard(page, outputs):
    expect(page.locator("#state")).to_have_text("Ended")
    page.fill("#search", "zoe")
    expect(page.locator("#selected-node")).to_have_text("Node: Zoë")
    page.locator("#neighbours tbody tr", has_text="Müller").click()
    for check in (
        assert_current_forecast,
        assert_past_windows,
        assert_node_and_pair,
        assert_alerts,
    ):
        retry_assertions(check, page, outputs)


def test_the_drawn_values_are_the_commands_output_before_and_after_a_restart(
    start_process, page, outputs, tmp_path
):
    write_inputs(tmp_path, LINKS)
    address = f"127.0.0.1:{find_free_port()}"
    arguments = "run", "links.csv", *RUN_OPTIONS, "--state", "state", "--serve", address
    process = start_process(*arguments)
    process.wait_for_log("serving on")
    open_dashboard(page, f"http://{address}")
    assert_dashboard(page, outputs)
    reasons = page.inner_text("#contributions")

    process.stop_gracefully()
    expect(page.locator("#state")).to_have_text("Disconnected")
    start_process(*arguments)
    expect(page.locator("#state")).to_have_text("Ended")
    page.reload()  # so that nothing drawn before the restart remains
    assert_dashboard(page, outputs)
    assert page.inner_text("#contributions") == reasons
    ignore_console_errors(page, "net::ERR_")


def test_a_bipartite_group_matrix_is_not_mirrored(start_server, run_command, page, tmp_path):
    write_inputs(tmp_path, generate_links(range(4)))
    arguments = "links.csv", "--window", "1h", "--bipartite", "--groups", "groups.csv"
    _, client = start_server("run", *arguments, "--to", "out.csv")
    output = run_command("predict", *arguments, "--at", "next", "--aggregate", "group").stdout
    rows = pl.read_csv(output.encode()).fill_null("(no group)")["u", "v", "expected"].rows()

    def assert_groups(page):
        cells = drawn_charts.read_matrix(page.locator("#groups"))
        assert cells == pytest.approx({(u, v): links for u, v, links in rows}, abs=0.5)

    open_dashboard(page, client.base_url)
    retry_assertions(assert_groups, page)


def test_a_key_on_a_worker_has_the_values_of_its_own_links(start_server, page, outputs, tmp_path):
    write_inputs(tmp_path, LINKS)
    rows = [("paris", *link) for link in LINKS] + [("lyon", *link) for link in LINKS[::3]]
    (tmp_path / "sites.csv").write_text(to_keyed_csv(sorted(rows, key=lambda row: row[1])))
    process, client = start_server(
        "run", "sites.csv", *RUN_OPTIONS, "--key", "site", "--workers", 2
    )
    process.wait_until(lambda: client.get("/api/status").json()["state"] == "ended")
    open_dashboard(page, client.base_url)
    expect(page.locator("#tiles")).to_contain_text(f"{len(LINKS[::3]):,} in total")
    page.select_option("#key", "paris")
    assert_dashboard(page, outputs)
    page.close()
    process.stop_gracefully()
