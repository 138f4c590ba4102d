"""Report documents: JSON-compatible tables and chart data, which `static/report.js` draws."""

import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from streampred.errors import InputError
from streampred.reports.glossary import Definition, define_terms
from streampred.reports.html import render_html, render_iframe
from streampred.version import VERSION
from streampred_connectors.bounded_input import get_paths
from streampred_connectors.files.sinks import write_atomically
from streampred_connectors.sink_registry import check_output_path

type Document = dict[str, Any]
type Section = dict[str, Any]
type Tile = tuple[Any, ...]  # a name, a value and an optional note

MAX_TABLE_ROWS, MAX_BARS = 10, 12


class HtmlResult(ABC):
    """Base class of results that can be saved as an HTML report or displayed in a notebook."""

    @abstractmethod
    def to_document(self) -> Document:
        """Return the report's content."""

    def to_html(self) -> str:
        """Return the report as a self-contained HTML page."""
        return render_html(self.to_document())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report to `path`, which must end in `.html`."""
        ReportFile(path).write_document(self.to_document())

    def _repr_html_(self) -> str:
        return render_iframe(self._create_notebook_document())

    def _create_notebook_document(self) -> Document:
        return self.to_document()


class ReportFile:
    """The output file of a report. The constructor validates `path`, so errors are raised early."""

    def __init__(self, path: str | os.PathLike[str], inputs: Sequence[str] = ()) -> None:
        self._path = Path(path)
        if self._path.suffix.lower() not in (".html", ".htm") or self._path.is_dir():
            raise InputError(f"cannot write a report to {path}: expected a file that ends in .html")
        check_output_path(os.fspath(path), inputs)

    def write_document(self, document: Document, command: Sequence[str] = ()) -> None:
        """Write `document` atomically. If given, `command` replaces its Python call."""
        if command:
            section = _create_reproduction_section(shlex.join(["streampred", *command]))
            document = document | {"sections": [*document["sections"][:-1], section]}
        write_atomically(self._path, render_html(document).encode(errors="backslashreplace"))


def format_call(function_name: str, source: object, options: Mapping[str, object]) -> str:
    """Return the Python call that reproduces a result. Options that are None are omitted.

    >>> format_call("backtest", "a.csv", {"window": "1h", "source": "from", "step": None})
    "streampred.backtest('a.csv', window='1h', source='from')"
    """
    paths = get_paths(source)
    source_text = repr(paths[0] if len(paths) == 1 else paths) if paths else "links"
    arguments = [f"[{source_text}]" if function_name == "sweep" else source_text] + [
        # A mapping of groups would disclose every node id in the report.
        f"{name}=..." if name == "groups" and isinstance(value, Mapping) else f"{name}={value!r}"
        for name, value in options.items()
        if value is not None
    ]
    return f"streampred.{function_name}({', '.join(arguments)})"


def create_document(
    title: str,
    subtitle: str,
    call: str,
    *,
    summary: str,
    tiles: Sequence[Tile],
    sections: list[Section],
    **fields: Any,
) -> Document:
    """Return a document that opens with `summary` and ends with `call`.

    The other `fields` are `time_style`, `models`, which sets the order of their colours, and those
    of a document with several cases: `cases`, `case_label` and `default_case`.
    """
    sections = [*sections, _create_reproduction_section(call)]
    heading = {"title": title, "subtitle": subtitle, "summary": summary, "tiles": tiles}
    return heading | {"sections": sections, **fields}


def create_section(
    title: str,
    note: str,
    chart: str,
    data: Any,
    *,
    wide: bool = False,
    definitions: Sequence[Definition] = (),
) -> Section:
    """Return a section that draws `data` with `chart`, a key of the page's `charts`."""
    section = {"title": title, "note": note, "chart": chart, "data": data}
    return section | {"wide": wide, "definitions": definitions}


def create_curve_section(
    title: str,
    note: str,
    axis_titles: tuple[str, str],
    curves: Mapping[str, Any],
    definitions: Sequence[Definition] = (),
    **options: Any,
) -> Section:
    """Return a line chart of `curves`, which maps each name to `(xs, ys)`.

    The `options` are `reference`, a dotted line as `(name, xs, ys)`, and the flag `markers`.
    """
    lines = [(name, *points) for name, points in curves.items() if len(points[0])]
    data = {"x": axis_titles[0], "y": axis_titles[1], "curves": lines, **options}
    return create_section(title, note, "curves", data, definitions=definitions)


def create_calibration_section(note: str, curves: Mapping[str, Any]) -> Section:
    return create_curve_section(
        "Calibration",
        f"On the diagonal, pairs link as often as their probability says. {note}",
        ("forecast probability", "share of the pairs that linked"),
        curves,
        define_terms("probability"),
        reference=("perfect", [0, 1], [0, 1]),
        markers=True,
    )


def create_bar_section(
    title: str,
    note: str,
    axis_title: str,
    series: Mapping[str, Mapping[str, float]],
    definitions: Sequence[Definition] = (),
) -> Section:
    """Return a chart of the first `MAX_BARS` categories. All `series` have the same categories."""
    categories = list(next(iter(series.values())))[:MAX_BARS]
    bars = [(name, list(values.values())[:MAX_BARS]) for name, values in series.items()]
    data = {"names": categories, "series": bars, "x": axis_title}
    return create_section(title, note, "bars", data, definitions=definitions)


def _create_reproduction_section(text: str) -> Section:
    note = f"With streampred {VERSION}."
    return create_section("Reproduce this run", note, "text", text, wide=True)
