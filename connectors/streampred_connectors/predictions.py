"""The reader for a table of predictions, which has the columns that a run writes."""

from collections.abc import Iterator
from datetime import tzinfo
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streampred.config import InputFormatConfig
from streampred.data.id_pairs import VALUE_COLUMNS
from streampred.errors import InputError
from streampred.native import Int64s
from streampred.times import (
    TimeFormat,
    TimeStyle,
    create_time_format,
    explain_invalid_time,
    infer_date_order,
    infer_time_format,
    parse_numbers,
    parse_times,
)
from streampred_connectors.bounded.frames import FrameReader, is_frame
from streampred_connectors.bounded.tables import TableReader, run_tasks
from streampred_connectors.bounded_input import get_paths
from streampred_connectors.decoding.ids import IdDecoder, find_invalid_ids
from streampred_connectors.decoding.rows import Rows
from streampred_connectors.files.opening import TableOpener, expand_paths
from streampred_connectors.inference.filter_columns import EXTRA_ROLE_PREFIX
from streampred_connectors.inference.headers import ColumnNameError

_COLUMN_ADVICE = "predictions have the columns start, u, v and any of links, expected, probability"


class WindowTimes(NamedTuple):
    """The possible bounds of a window. A local time has two readings when clocks go back."""

    starts_us: list[int]
    ends_us: list[int]  # empty if the table has no ends


class PredictionTable(NamedTuple):
    name: str
    rows: pl.DataFrame  # u, v and those of `VALUE_COLUMNS` that it has
    windows: list[WindowTimes]  # one for each run of rows with the same bounds
    window_indices: Int64s  # by row
    style: TimeStyle


def read_predictions(
    name: str, origin: Any, trace_format: InputFormatConfig, zone: tzinfo
) -> PredictionTable:
    """Read `origin`, a path, a glob or a frame. Its ids are normalised as those of the trace."""
    config = InputFormatConfig(
        time="start",
        source="u",
        target="v",
        split="none" if trace_format.split else None,
        normalize_ids=trace_format.normalize_ids,
        extra_columns=("end", *VALUE_COLUMNS),
    )
    try:
        parts = [*_read_rows(table, config) for table in _open_tables(origin, config)]
        if not sum(map(len, parts)):
            raise InputError(f"there are no rows; {_COLUMN_ADVICE}")
        rows = pl.concat(parts, how="vertical_relaxed")
        run_lengths, distinct_bounds = _find_runs(rows)
        # Rows that are sorted by pair have few distinct bounds, but a run for each row.
        if len(run_lengths) > 2 * distinct_bounds.n_unique() + 8:
            rows = rows.sort(distinct_bounds.struct.fields)
            run_lengths, distinct_bounds = _find_runs(rows)
        windows, style = _parse_windows(distinct_bounds.struct.unnest(), zone, trace_format)
    except InputError as error:
        message = str(error).replace("see --encoding", "save it as UTF-8")  # that is the trace's
        raise InputError(f"{name}: {message}") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"{name}: cannot be read: {str(error).splitlines()[0][:200]}") from None
    indices = np.repeat(np.arange(len(windows)), run_lengths.to_numpy())
    return PredictionTable(name, rows.drop("start", "end", strict=False), windows, indices, style)


def _find_runs(rows: pl.DataFrame) -> list[pl.Series]:
    """Return the length and the bounds of each run of rows with the same bounds."""
    bounds = rows.select(pl.selectors.by_name("start", "end", require_all=False)).to_struct()
    return bounds.rle().struct.unnest().get_columns()


def _open_tables(origin: Any, config: InputFormatConfig) -> Iterator[TableReader]:
    opener = TableOpener(config)
    try:
        if paths := get_paths(origin):
            yield from map(opener.open_table, expand_paths(paths))
        elif is_frame(origin):
            yield FrameReader(origin, config)
        else:
            raise InputError(f"expected a path or a data frame, not {type(origin).__name__}")
    except ColumnNameError as error:
        cause = str(error).split(" ", 1)[1].replace("give --columns", "add one")
        raise InputError(
            f"{cause.removeprefix('names a column, but ')}; {_COLUMN_ADVICE}"
        ) from None


def _read_rows(table: TableReader, config: InputFormatConfig) -> Iterator[pl.DataFrame]:
    if table.columns is None:
        return
    if not any(EXTRA_ROLE_PREFIX + name in table.columns.selection for name in VALUE_COLUMNS):
        raise InputError(f"there is no column of predicted values; {_COLUMN_ADVICE}")
    id_decoder = IdDecoder(config)
    id_decoder.infer_format(table.sample)
    for rows in run_tasks(table.create_tasks(), id_decoder.decode_ids):
        yield _convert_rows(rows, table.position_unit)


def _convert_rows(rows: Rows, position_unit: str) -> pl.DataFrame:
    def raise_error(row: int, reason: str) -> None:
        raise InputError(f"{position_unit} {rows.positions[row]}: {reason}")

    if rows.rejects:
        raise InputError(f"{position_unit} {rows.rejects[0].position}: {rows.rejects[0].reason}")
    for role in "uv":
        if (is_empty := find_invalid_ids(rows, role)[0]) is not None and is_empty.any():
            raise_error(int(is_empty.argmax()), f"{role} is empty")
    columns = {"start": rows.get_times(), "u": rows.columns["u"], "v": rows.columns["v"]}
    if (ends := rows.columns.get(f"{EXTRA_ROLE_PREFIX}end")) is not None:
        columns["end"] = ends
    for name in VALUE_COLUMNS:
        if (cells := rows.columns.get(EXTRA_ROLE_PREFIX + name)) is not None:
            columns[name] = values = _parse_values(cells, rows.prefers_decimal_comma)
            is_probability = name == "probability"
            is_valid = values.is_between(0, 1 if is_probability else np.finfo(float).max)
            if (row := is_valid.fill_null(False).not_().arg_true().first()) is not None:
                assert isinstance(row, int)
                expected = "from 0 to 1" if is_probability else "a finite number, at least 0"
                cell = "empty" if cells[row] in (None, "") else f"{cells[row]!r:.60}"
                raise_error(row, f"{name} must be {expected}, but is {cell}")
    return pl.DataFrame(columns)


def _parse_values(cells: pl.Series, prefers_decimal_comma: bool) -> pl.Series:
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        return cells.cast(pl.Float64)
    texts = cells.cast(pl.String).str.strip_chars()
    if prefers_decimal_comma:
        texts = texts.str.replace(",", ".", literal=True)
    return texts.cast(pl.Float64, strict=False)


def _parse_windows(
    bounds: pl.DataFrame, zone: tzinfo, trace_format: InputFormatConfig
) -> tuple[list[WindowTimes], TimeStyle]:
    """A number's magnitude gives its unit. Of the trace's format, only a date order applies."""
    date_order = trace_format.time_format if trace_format.time_format in ("dmy", "mdy") else None
    time_format = create_time_format(zone, date_format=date_order)
    if (starts := bounds["start"]).dtype == pl.String and parse_numbers(starts, None).has_nulls():
        time_format = infer_time_format(
            time_format, starts, "start", False, lambda: infer_date_order([starts])
        )
    starts_us, style = _parse_readings(starts, time_format)
    if "end" not in bounds:
        return [WindowTimes(readings_us, []) for readings_us in starts_us], style
    ends_us, _ = _parse_readings(bounds["end"], time_format)
    return list(map(WindowTimes, starts_us, ends_us, strict=True)), style


def _parse_readings(
    values: pl.Series, time_format: TimeFormat
) -> tuple[list[list[int]], TimeStyle]:
    first, last = (
        parse_times(values, time_format._replace(occurrence=occurrence))
        for occurrence in ("earliest", "latest")
    )
    if first.invalid is not None and first.invalid.any():
        value = values[int(first.invalid.argmax())]
        cause = "is empty" if value in (None, "") else explain_invalid_time(value, time_format)
        raise InputError(f"{values.name} {str(value or '')[:60]!r} {cause}")
    pairs_us = zip(first.t_us.tolist(), last.t_us.tolist(), strict=True)
    return [sorted({*pair_us}) for pair_us in pairs_us], first.style
