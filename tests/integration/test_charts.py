"""Each kind of chart, drawn from a document and read back from its marks."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

import browsing
from streampred.reports.document import create_section
from streampred.reports.html import render_html, render_iframe
from support import accessibility, drawn_charts
from support.drawn_charts import find_chart
from support.html_injection import IMAGE_PAYLOAD, SCRIPT_PAYLOAD

HOUR = 3600
PARIS = ZoneInfo("Europe/Paris")
MIDNIGHT = int(datetime(2024, 10, 27, tzinfo=PARIS).timestamp())  # 02:00 occurs twice on this day
LONG_NAME = "the mean number of common neighbours in the communities of the last snapshots, "
MODELS = ["adaptive", "persistence", *(f"model {index}" for index in range(12))]


def list_times(*hours):
    return [MIDNIGHT + HOUR * hour for hour in hours]


HOURS = [0, 1, 2, 3, 4, 9, 10, 11, 14, 15]  # a gap, and an exclusion from 11 to 14
SCORES = {
    "start": list_times(*HOURS),
    "end": list_times(*(hour + 1 for hour in HOURS)),
    "appeared": [10, 20, 30, 40, 50, 60, 70, 0, 80, 90],
    "predicted": [10, 20, 30, 40, 50, 60, 70, 0, 80, 90],
    "tp": [5, 10, 15, 2, 25, 30, 35, 0, 40, 45],
    "total": [11, 21, 31, 41, 51, 61, 71, 0, 81, 91],
    "low": [1, 2, 3, 4, 5, 6, 7, 0, 8, 9],
    "high": [20, 30, 40, 50, 60, 70, 80, 0, 90, 100],
    "excluded": [[*list_times(11, 14), "holiday"]],
    "model": "adaptive",
}
LOCAL_TIMES = [f"2024-10-27T{hour:02}:00:00" for hour in (1, 2, 2, 3, 4)]
HISTORY = {"start": LOCAL_TIMES[:-1], "end": LOCAL_TIMES[1:], "appeared": [1, 2, 0, 4]}
PAIRS = [{"u": IMAGE_PAYLOAD, "v": LONG_NAME * 2, "links": 0.022}, {"u": "b", "v": "c", "links": 2}]
NETWORK = {
    "nodes": [{"id": f"n{index}", "group": [*"abc", None][index % 4]} for index in range(40)],
    "links": [
        {"u": f"n{index}", "v": f"n{(index + offset) % 40}", "links": index, "new": offset == 1}
        for index in range(40)
        for offset in (4, 8 if index % 10 else 1)
    ],
}
CHART_DATA = {
    "table": [{"model": LONG_NAME, **{f"score_{index}": 0.022 for index in range(16)}}],
    "totals": SCORES,
    "fScores": {"models": [[name, SCORES] for name in MODELS[:2]], "excluded": SCORES["excluded"]},
    "weights": {
        "time": [0, 349_200],
        "weights": {f"weight {index}": [index / 55, 0.1 * (index > 0)] for index in range(11)},
        "time_style": {"relative": True},
    },
    "pairHistory": HISTORY | {"predicted": [0.5, 1.5, 2.5, 3.5]},
    "horizon": {"start": list_times(0, 1), "total": [5, 7], "low": [2, 3], "high": [9, 12]},
    "bars": {
        "names": [LONG_NAME + "first", LONG_NAME + "second", SCRIPT_PAYLOAD],
        "series": [["persistence", [0.3, -0.1, None]], ["adaptive", [0.5, 0.2, 0.022]]],
        "x": "F-score",
    },
    "observedExpected": {"rows": [{"name": "ann and bob", "observed": 41, "expected": 1.5}]},
    "intervals": {"x": "F-score", "rows": [[name, 0.5, 0.4, 0.7] for name in MODELS]},
    "curves": {
        "x": "recall",
        "y": "precision",
        "curves": [["model 11", [0, 0.5, 1], [1, 0.75, 0.25]]],
        "reference": ["random", [0, 1], [0.1, 0.1]],
    },
    "matrix": {
        "nodes": [LONG_NAME, IMAGE_PAYLOAD],
        "links": [[1, -0.4], [None, 0]],
        "signed": True,
    },
    "network": NETWORK,
}
CASES = [
    {"name": f"Zoë {index}", "sections": [create_section("Case", "", "text", f"case {index}")]}
    for index in range(300)
]
DOCUMENT = {
    "title": "Charts",
    "subtitle": IMAGE_PAYLOAD,
    "summary": "An opening sentence.",
    "definitions": [["F", "The harmonic mean of precision and recall."]],
    "time_style": {"zone": "Europe/Paris", "relative": False},
    "models": MODELS,
    "tiles": [["F", 0.5, "adaptive"]],
    "sections": [
        *(create_section(kind, "", kind, data) for kind, data in CHART_DATA.items()),
        create_section("Overview", "", "table", [{"key": "last", "_case": 299}]),
        create_section("Command", "", "text", SCRIPT_PAYLOAD),
    ],
    "cases": CASES,
    "case_label": "Key",
}


@pytest.fixture(scope="module")
def report(browser, tmp_path_factory):
    path = tmp_path_factory.mktemp("charts") / "report.html"
    path.write_text(render_html(DOCUMENT))
    with browsing.open_monitored_page(browser, timezone_id="Asia/Tokyo") as page:
        page.goto(path.as_uri())
        page.wait_for_selector("[data-drawn]")
        yield page
        assert not page.errors


@pytest.fixture
def panel(report):
    """An empty element. `draw_panel` draws in it, and `selections` lists what was selected."""
    report.evaluate("""() => {
      window.selections = [];
      document.body.prepend(createElement("div", { id: "panel" }));
    }""")
    yield report.locator("#panel")
    report.evaluate("panel.remove()")


def draw_panel(panel, kind, data):
    script = "(panel, [kind, data]) => charts[kind](panel, data, (item) => selections.push(item))"
    panel.evaluate(script, [kind, data])


def assert_points(points, xs, ys):
    assert [x for x, _ in points] == pytest.approx(xs, abs=1e-4)
    assert [y for _, y in points] == pytest.approx(ys, abs=1e-4)


def test_totals_drop_to_zero_in_gaps_and_break_at_exclusions(report):
    chart = find_chart(report, "totals")
    before, after = drawn_charts.read_segments(chart, "actual")
    assert_points(
        before, list_times(0, 1, 2, 3, 4, 5, 8, 9, 10), [10, 20, 30, 40, 50, 0, 0, 60, 70]
    )
    assert_points(after, list_times(14, 15), [80, 90])
    series = drawn_charts.read_series(chart)
    assert_points(series["80% interval low"][-2:], list_times(14, 15), [8, 9])
    assert_points(series["80% interval high"][-2:], list_times(14, 15), [90, 100])
    assert_points(series["predicted on listed pairs"][:1], list_times(0), [10])
    assert drawn_charts.read_excluded(chart) == [(*list_times(11, 14), "holiday")]
    assert drawn_charts.read_axis_titles(chart) == ["Time (Europe/Paris)", "Links per window"]


def test_windows_that_a_step_separates_have_no_gap(panel):
    data = {"start": [0, 60, 120], "end": [10, 70, 130], "appeared": [1, 2, 3], "total": [1, 2, 3]}
    draw_panel(panel, "totals", data | {"step": 60})
    assert_points(drawn_charts.read_series(panel)["actual"], [0, 60, 120], [1, 2, 3])


def test_f_scores_show_each_window_and_a_pooled_line(report):
    chart = find_chart(report, "fScores")
    points = drawn_charts.read_series(chart)["adaptive, each window"]
    assert_points(points[2:5], list_times(2, 3, 4), [0.5, 0.05, 0.5])
    first, *others = drawn_charts.read_segments(chart, "adaptive")
    assert_points(first, list_times(0, 1, 2, 3, 4), [0.5, 0.5, 0.5, 0.32, 0.38])
    assert len(others) == 2


def test_times_are_local_on_both_sides_of_a_clock_change(report):
    for kind in ("totals", "pairHistory"):
        ticks = drawn_charts.read_time_ticks(find_chart(report, kind))
        assert len(ticks) > 2
        for seconds, label in ticks:
            assert label.startswith(f"{datetime.fromtimestamp(seconds, PARIS):%H:%M}")
    chart = find_chart(report, "pairHistory")
    series = drawn_charts.read_series(chart)
    assert_points(series["actual"], list_times(1, 2, 3, 4), [1, 2, 0, 4])
    assert_points(series["predicted"], list_times(1, 2, 3, 4), [0.5, 1.5, 2.5, 3.5])
    times = [row["Time (Europe/Paris)"] for row in drawn_charts.read_data_table(chart)]
    assert times[1:3] == ["2024-10-27 02:00 CEST", "2024-10-27 02:00 CET"]
    period = report.evaluate("([start, end]) => formatPeriod(start, end)", list_times(3, 4))
    assert period == "2024-10-27 02:00 to 03:00 CET"


def test_weights_sum_the_smallest_and_use_elapsed_time(report):
    chart = find_chart(report, "weights")
    series = drawn_charts.read_series(chart)
    assert_points(series["weight 10"], [0, 349_200], [10 / 55, 0.1])
    assert_points(series["other"], [0, 349_200], [1 / 55, 0.1])
    assert (86_400, "1 d") in drawn_charts.read_time_ticks(chart)
    assert "4 d 01:00" in drawn_charts.read_data_table(chart)[1].values()


def test_horizon_has_its_interval(report):
    series = drawn_charts.read_series(find_chart(report, "horizon"))
    assert_points(series["forecast total"], list_times(0, 1), [5, 7])
    assert_points(series["80% interval low"], list_times(0, 1), [2, 3])
    assert_points(series["80% interval high"], list_times(0, 1), [9, 12])


def test_bars_and_intervals_keep_whole_labels(report):
    labels, values = zip(*drawn_charts.read_bars(find_chart(report, "bars")), strict=True)
    assert list(labels) == CHART_DATA["bars"]["names"]
    for name, expected in CHART_DATA["bars"]["series"]:
        assert [row[name] for row in values] == pytest.approx(expected, abs=1e-3)
    assert drawn_charts.read_bars(find_chart(report, "observedExpected")) == [
        ("ann and bob", pytest.approx({"observed": 41, "expected": 1.5}, abs=0.02))
    ]
    first_row, *_ = drawn_charts.read_intervals(find_chart(report, "intervals"))
    assert first_row == pytest.approx(("adaptive", 0.5, 0.4, 0.7), abs=1e-3)


def test_curves_show_values_on_hover(report):
    chart = find_chart(report, "curves")
    assert_points(drawn_charts.read_series(chart)["model 11"], [0, 0.5, 1], [1, 0.75, 0.25])
    chart.locator(".plot").hover()
    expect(chart.locator(".tooltip")).to_have_text("model 11recall0.500precision0.750")


def test_matrix_colours_match_the_legend(report, panel):
    values = drawn_charts.read_matrix(find_chart(report, "matrix"))
    assert list(values.values()) == pytest.approx([1, -0.4, None, 0], abs=0.01)
    assert list(values)[1] == (LONG_NAME, IMAGE_PAYLOAD)
    draw_panel(panel, "matrix", {"nodes": ["a"], "columns": ["b", LONG_NAME], "links": [[0.5, 7]]})
    expected = {("a", "b"): 0.5, ("a", LONG_NAME): 7}
    assert drawn_charts.read_matrix(panel) == pytest.approx(expected, abs=0.05)
    panel.locator(".cell").first.click()
    for key in ("ArrowRight", "Enter"):
        report.keyboard.press(key)
    assert report.evaluate("selections") == [{"u": "a", "v": "b"}, {"u": "a", "v": LONG_NAME}]


def test_network_marks_groups_and_new_pairs(report):
    assert drawn_charts.read_network(find_chart(report, "network")) == {
        "nodes": {node["id"]: node["group"] for node in NETWORK["nodes"]},
        "links": {(link["u"], link["v"]): link["new"] for link in NETWORK["links"]},
    }


def test_a_directed_network_separates_opposite_pairs_and_shortens_long_labels(panel):
    nodes = [{"id": node, "group": None} for node in ("a", LONG_NAME)]
    links = [{"u": u["id"], "v": v["id"], "links": 1} for u, v in (nodes, nodes[::-1])]
    draw_panel(panel, "network", {"nodes": nodes, "links": links, "directed": True})
    first, second = (edge.bounding_box() for edge in panel.locator(".edge").all())
    assert abs(first["x"] - second["x"]) + abs(first["y"] - second["y"]) > 6
    expect(panel.locator(".arrowhead")).to_have_count(2)
    assert panel.locator(".node-label", has_text="…").bounding_box()["width"] < 170


def test_matrix_rows_have_one_height_and_isolate_right_to_left_names(panel):
    nodes = ["محمد", LONG_NAME * 4, LONG_NAME, *"abcdefghij"]
    draw_panel(panel, "matrix", {"nodes": nodes, "links": [[1] * len(nodes)] * len(nodes)})
    heights = panel.locator(".cell").evaluate_all("cells => cells.map(cell => cell.offsetHeight)")
    assert max(heights) - min(heights) <= 1
    expect(panel.locator(".row-label").first).to_have_text("\u2068محمد\u2069 #1")
    expect(panel.locator(".row-footnote").first).to_contain_text(f"[2] {LONG_NAME * 4}")


def test_a_long_table_says_that_it_scrolls_and_skips_unselectable_rows(report, panel):
    rows = [{"index": index, "kind": "burst", "_unselectable": index == 0} for index in range(30)]
    draw_panel(panel, "table", rows)
    expect(panel.locator(".scroll-hint")).to_have_text("Scroll the table to see all 30 rows.")
    for index in (0, 1):
        panel.locator("tbody tr").nth(index).click()
    assert report.evaluate("selections") == [rows[1]]
    expect(panel.locator("button[tabindex='0']")).to_have_text(["1"])
    panel.locator("table").evaluate("table => table.className = 'compact'")
    expect(panel.locator("td.text").first).to_have_css("padding-left", "12px")


def test_network_layout_is_deterministic_and_stable(report, panel):
    def draw_layout(network):
        draw_panel(panel, "network", network)
        return panel.locator(".node").evaluate_all("""(nodes) => Object.fromEntries(nodes.flatMap(
          ({ dataset, transform }) => ["e", "f"].map(
            (axis) => [dataset.label + axis, transform.baseVal[0].matrix[axis]])))""")

    reversed_layout = draw_layout({name: items[::-1] for name, items in NETWORK.items()})
    report.evaluate("showPlaceholder(panel, '')")
    layout = draw_layout(NETWORK)
    assert layout == reversed_layout
    assert draw_layout(NETWORK | {"links": NETWORK["links"][3:]}) == pytest.approx(layout, abs=25)
    for key in ("ArrowRight", "Enter"):
        panel.locator(".plot").press(key)
    assert report.evaluate("selections") == [NETWORK["links"][-2]]


def test_a_model_has_one_colour_which_follows_the_scheme(report):
    colours = drawn_charts.read_colours(find_chart(report, "intervals"))
    assert len(set(colours.values())) == len(MODELS)
    for kind in ("bars", "fScores", "curves"):
        chart_colours = drawn_charts.read_colours(find_chart(report, kind))
        names = chart_colours.keys() & colours.keys()
        assert names
        assert all(chart_colours[name] == colours[name] for name in names)
    report.emulate_media(color_scheme="dark")
    dark_colours = drawn_charts.read_colours(find_chart(report, "intervals"))
    report.emulate_media(media="print")
    printed_colours = drawn_charts.read_colours(find_chart(report, "intervals"))
    report.emulate_media(media="null", color_scheme="light")
    assert dark_colours["adaptive"] != colours["adaptive"]
    assert printed_colours == colours


def test_zoom_works_by_keyboard_and_mouse_and_survives_an_update(report, panel):
    def draw_line(count):
        series = {"name": "adaptive", "time": list_times(*range(count)), "values": [*range(count)]}
        draw_panel(panel, "timeSeries", {"y": "Links", "series": [series]})

    def measure_tick_span():
        ticks = drawn_charts.read_time_ticks(panel)
        return (ticks[-1][0] - ticks[0][0]) / HOUR

    draw_line(1000)
    for key in ["End", *"+++++", "ArrowLeft"]:
        panel.locator(".plot").press(key)
    draw_line(1001)
    assert measure_tick_span() < 32
    expect(panel.locator(".plot")).to_be_focused()
    expect(panel.locator(".tooltip")).to_contain_text("adaptive998")
    report.keyboard.press("0")
    assert measure_tick_span() > 700
    positions = {"source_position": {"x": 200, "y": 99}, "target_position": {"x": 300, "y": 99}}
    panel.locator(".plot").drag_to(panel.locator(".plot"), **positions)
    expect(panel.get_by_role("button", name="Reset zoom")).to_be_visible()
    assert measure_tick_span() < 100
    assert len(drawn_charts.read_data_table(panel)) == 500
    panel.get_by_role("button", name="Previous").press("Enter")
    assert [row["adaptive"] for row in drawn_charts.read_data_table(panel)] == ["1,000"]


def test_table_rows_work_by_keyboard_and_keep_the_focus(report, panel):
    draw_panel(panel, "table", PAIRS)
    panel.locator("button").first.press("Tab")
    draw_panel(panel, "table", [PAIRS[1] | {"links": 3}, PAIRS[0]])
    for key in ("Enter", "ArrowDown", "Space", "Tab"):
        report.keyboard.press(key)
    assert report.evaluate("selections") == [PAIRS[1] | {"links": 3}, PAIRS[0]]
    assert not panel.locator(":focus").count()


def test_case_chooser_draws_only_the_chosen_case(report):
    case_text = find_chart(report, "Case").locator("pre")
    expect(case_text).to_have_text("case 0")
    report.get_by_label("Filter").fill("zoe 27 ")
    expect(case_text).to_have_text("case 27")
    report.locator("#case").press("ArrowDown")
    expect(case_text).to_have_text("case 270")
    find_chart(report, "Overview").get_by_role("button").press("Enter")
    expect(case_text).to_have_text("case 299")


def test_page_is_accessible_and_fits_a_phone(report):
    assert not report.locator("img, a").count()
    accessibility.assert_accessible(report)
    accessibility.resize_page(report, browsing.PHONE_VIEWPORT)
    cells = find_chart(report, "table").locator("td")
    assert cells.evaluate_all("""(cells) => cells.every((cell) =>
      cell.getBoundingClientRect().right <= innerWidth && cell.scrollWidth <= cell.clientWidth)""")
    picture = find_chart(report, "totals").locator(".picture")
    assert picture.evaluate("(picture) => picture.viewBox.baseVal.width") < 390
    accessibility.resize_page(report, browsing.LAPTOP_VIEWPORT)


def test_views_are_fitted_to_the_paper_for_printing(report):
    report.evaluate("""() => addEventListener("beforeprint", () => {
      const pictures = [...document.querySelectorAll(".picture")];
      const widths = pictures.map(({ viewBox }) => viewBox.baseVal.width);
      const tables = [...document.querySelectorAll(".scroll:not(.tall) table")];
      window.printed = [[...new Set(widths)], tables.map(({ className }) => className)];
    })""")
    report.pdf(format="A4")
    assert report.evaluate("printed") == [[660], ["stacked", ""]]
    assert not report.locator(".printing, .definitions[open]").count()


def test_accessibility_check_finds_a_violation(page):
    page.set_content('<html lang="en"><title>Page</title><button></button></html>')
    with pytest.raises(AssertionError, match="button-name"):
        accessibility.assert_accessible(page)


def test_notebook_display_is_small_with_a_long_series(page):
    series = {"name": "a", "time": list_times(*range(30_000)), "values": [1, 2.125] * 15_000}
    section = create_section("Long", "", "timeSeries", {"y": "Links", "series": [series]})
    markup = render_iframe({"title": "Long", "subtitle": "", "sections": [section]})
    assert len(markup) < 500_000
    page.set_content(markup)
    points = drawn_charts.read_series(page.frame_locator("iframe").locator("section"))["a"]
    assert_points(points[-2:], list_times(29_998, 29_999), [1, 2.125])
