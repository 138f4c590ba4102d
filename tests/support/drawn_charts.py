"""Reads values back from the geometry and the colours of a rendered chart.

A `chart` is a Playwright locator of an element that contains one chart. Times are in seconds.
"""

from pathlib import Path

_READER_SCRIPT = Path(__file__).with_suffix(".js").read_text()


def _run_reader(chart, reader_name, selector):
    chart.locator(selector).first.wait_for(state="attached")
    return chart.evaluate(_READER_SCRIPT, reader_name)


def find_chart(page, title):
    """Return the section whose heading is `title`."""
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def read_series(chart):
    """Return the `(x, y)` points of each line, band edge, set of points or set of bars."""
    return {
        name: [tuple(point) for segment in segments for point in segment]
        for name, segments in _run_reader(chart, "segments", ".series").items()
    }


def read_segments(chart, name):
    """Return the points of the series `name`, as one list per unbroken line."""
    segments = _run_reader(chart, "segments", ".series")[name]
    return [list(map(tuple, segment)) for segment in segments]


def read_excluded(chart):
    """Return `(start, end, label)` for each shaded period."""
    return list(map(tuple, _run_reader(chart, "excluded", ".series")))


def read_time_ticks(chart):
    """Return `(seconds, label)` for each tick of the time axis."""
    return list(map(tuple, _run_reader(chart, "timeTicks", ".series")))


def read_axis_titles(chart):
    """Return the title of the x axis, then that of the y axis if there is one."""
    return chart.locator(".axis-title").all_text_contents()


def read_colours(chart):
    return dict(_run_reader(chart, "colours", ".series, .track"))


def read_bars(chart):
    """Return `(label, {series: value})` for each row."""
    return list(map(tuple, _run_reader(chart, "bars", ".track")))


def read_intervals(chart):
    """Return `(label, value, lower, upper)` for each row."""
    return [(label, *values) for label, values in _run_reader(chart, "intervals", ".track")]


def read_matrix(chart):
    """Return the value of each `(row, column)`, to about 1% of the colour scale."""
    return {(row, column): value for row, column, value in _run_reader(chart, "matrix", ".cell")}


def read_network(chart):
    """Return the legend's group of each node, and whether each link is drawn as new."""
    network = _run_reader(chart, "network", ".node")
    non_groups = ("no group", "recurrent pair")
    return {
        "nodes": {name: None if group in non_groups else group for name, group in network["nodes"]},
        "links": {(u, v): is_new for u, v, is_new in network["links"]},
    }


def read_table(table):
    """Return the text of each row by column."""
    return list(map(dict, _run_reader(table, "table", "tbody tr")))


def read_data_table(chart):
    """Open the chart's data table by keyboard, and return the rows of its current page."""
    if not chart.locator(".data-table[open]").count():
        chart.locator(".data-table summary").press("Enter")
    return read_table(chart)
