"""Prints results to stdout: tables on a terminal, and CSV or JSON Lines otherwise."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

lazy import polars as pl
lazy from rich import box
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from streampred.config import OutputConfig
lazy from streampred.data import Forecast, format_cell
lazy from streampred_connectors.encoding.formats import SIGNIFICANT_DIGITS
lazy from streampred_connectors.sink_registry import SinkTarget

TERMINAL_ROW_COUNT = 10
SCORE_COLUMNS = ("predicted", "appeared", "precision", "recall", "f_score")

type Row = Mapping[str, Any]


def is_terminal() -> bool:
    return sys.stdout.isatty()


def print_json(rows: Iterable[Row]) -> None:
    for row in rows:
        print(json.dumps(_round_floats(row), allow_nan=False))


def print_rows(rows: Sequence[Row], title: str, caption: str | None = None) -> None:
    """Print a table with `title` and `caption` on a terminal, and otherwise only `rows` as CSV."""
    if is_terminal():
        _print_table(rows, title, caption)
        return
    with SinkTarget("-").open_sink() as sink:
        sink.write_frame(pl.DataFrame(rows, infer_schema_length=None))


def print_forecast(forecast: Forecast, output: OutputConfig) -> None:
    row_limit = TERMINAL_ROW_COUNT if output.top is None else output.top
    rows = forecast.get_display_rows(row_limit, output.min_links)
    _print_table(rows, forecast.title, forecast.format_caption(len(rows)))


def create_forecast_printer(output: OutputConfig) -> Callable[[Forecast], None] | None:
    """Return a function that prints a forecast as a table, or None if stdout is not a terminal."""
    return partial(print_forecast, output=output) if is_terminal() else None


def _print_table(rows: Sequence[Row], title: str, caption: str | None) -> None:
    console = Console()
    console.print(Text(title, "bold"))
    columns = {name: [format_cell(row[name]) for row in rows] for name in (rows[0] if rows else {})}
    label_count = len(list(takewhile(lambda name: isinstance(rows[0][name], str), columns)))
    for names in _split_columns(columns, label_count, console.width):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))
        for name in names:
            table.add_column(
                Text(name),
                justify="left" if isinstance(rows[0][name], str) else "right",
                overflow="fold",
            )
        for row in zip(*(columns[name] for name in names), strict=True):
            table.add_row(*map(Text, row))
        console.print(table)
    if caption:
        console.print(Text(caption, "dim"))
    console.print()


def _split_columns(
    columns: dict[str, list[str]], label_count: int, max_width: int
) -> list[list[str]]:
    """Split the column names into tables of `max_width`, each starting with the label columns."""
    widths = {name: 2 + max(map(len, [name, *column])) for name, column in columns.items()}
    labels = list(columns)[: max(label_count, 1)]
    tables = [list(columns)[: len(labels) + 2]] if columns else []
    for name in list(columns)[len(labels) + 2 :]:
        if sum(map(widths.__getitem__, [*tables[-1], name])) > max_width + 1:
            tables.append(list(labels))
        tables[-1].append(name)
    return tables


def _round_floats(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _round_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_round_floats(item) for item in value]
    return float(f"{value:.{SIGNIFICANT_DIGITS}g}") if isinstance(value, float) else value
