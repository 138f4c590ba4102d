"""The reader for typed tables: polars, pandas, Arrow, NumPy and Parquet."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, override

import numpy as np
import polars as pl
from msgspec.structs import replace

from streampred.config import InputFormatConfig
from streampred.data import format_id
from streampred.errors import InputError
from streampred_connectors.bounded.tables import (
    SAMPLE_ROW_COUNT,
    OnProgress,
    ReadTask,
    TableReader,
)
from streampred_connectors.bounded.tuples import is_missing
from streampred_connectors.decoding.rows import Rows
from streampred_connectors.inference.columns import ROLES, infer_columns
from streampred_connectors.inference.link_order import (
    ORDER_SAMPLE_ROW_COUNT,
    check_link_order,
    format_cells,
)

_BATCH_ROW_COUNT = 1 << 17  # larger batches cost more in page faults than they save in calls


def is_frame(source: object) -> bool:
    return isinstance(source, np.ndarray | pl.DataFrame | pl.LazyFrame) or any(
        hasattr(source, name) for name in ("columns", "__arrow_c_stream__")
    )


class FrameReader(TableReader):
    position_unit = "row"

    def __init__(
        self, source: Any, config: InputFormatConfig, format_name: str = "a data frame"
    ) -> None:
        self.format_name, has_header = format_name, True
        if isinstance(source, np.ndarray) and not source.dtype.names:
            if source.ndim != 2:
                raise InputError(
                    f"an array must have two dimensions, with a row per link, not {source.ndim}"
                )
            source, has_header = dict(enumerate(source.T)), False
        elif isinstance(source, list):
            source, has_header = pl.DataFrame(_transpose_rows(source)), False
        frame = _convert_to_polars(source)
        fields = list(_flatten_schema(frame.collect_schema()))
        if len(fields) < 3:
            raise InputError(
                f"a time and two nodes need three columns, but there are {len(fields)}"
            )
        head = frame.head(SAMPLE_ROW_COUNT).lazy().collect()
        if head.height:
            header = [name for name, _ in fields] if has_header else []
            cells = head.select(field.alias(str(index)) for index, (_, field) in enumerate(fields))
            cells = cells if has_header or len(fields) > 3 else cells.head(ORDER_SAMPLE_ROW_COUNT)
            rows = format_cells(zip(*(column.to_list() for column in cells), strict=True))
            if not has_header and len(fields) == 3 and config.columns is None:
                config = _set_default_columns(config, rows)
            self.columns = infer_columns(config, header, rows)
        if self.columns:
            selection = {role: fields[column][1] for role, column in self.columns.selection.items()}
            self._frame = frame.select(**selection)
            self.sample = _convert_to_rows(head.select(**selection), 0)

    @override
    def create_tasks(self, on_progress: OnProgress = None) -> Iterator[ReadTask]:
        row_count, row_offset = self._frame.lazy().select(pl.len()).collect().item(), 0
        batches = (
            self._frame.iter_slices(_BATCH_ROW_COUNT)
            if isinstance(self._frame, pl.DataFrame)
            else self._frame.collect_batches(chunk_size=_BATCH_ROW_COUNT)
        )
        for batch in batches:
            yield partial(_convert_to_rows, batch, row_offset)
            row_offset += len(batch)
            if on_progress:
                on_progress(row_offset / row_count)


def _set_default_columns(config: InputFormatConfig, rows: list[list[str]]) -> InputFormatConfig:
    """Return `config` for three unnamed columns, which are t, u and v unless `rows` disagree."""
    if config.time or config.source or config.target or config.every is not None:
        return config
    check_link_order(rows)
    return replace(config, columns="t,u,v")


def _transpose_rows(rows: list[Sequence[Any]]) -> dict[str, pl.Series]:
    try:
        columns = list(zip(*rows, strict=True)) if rows else [()] * 3
    except TypeError, ValueError:
        raise InputError("the links must be sequences of equal length, such as (t, u, v)") from None
    return {str(index): _convert_objects(column) for index, column in enumerate(columns)}


def _flatten_schema(schema: pl.Schema) -> Iterator[tuple[str, pl.Expr]]:
    """Yield the name and the expression of each column. A struct's fields have dotted names."""

    def flatten_column(name: str, column: pl.Expr, dtype: Any) -> Iterator[tuple[str, pl.Expr]]:
        if isinstance(dtype, pl.Struct):
            for index, field in enumerate(dtype.fields):
                yield from flatten_column(f"{name}.{field.name}", column.struct[index], field.dtype)
        else:
            yield name, column.arr.to_list() if isinstance(dtype, pl.Array) else column

    for index, (name, dtype) in enumerate(schema.items()):
        yield from flatten_column(name, pl.nth(index), dtype)


def _convert_to_rows(frame: pl.DataFrame, row_offset: int) -> Rows:
    for column in frame:
        role, dtype = column.name, column.dtype
        if dtype == pl.Object:  # raises the error for its first cell that is not an id
            frame = frame.with_columns(pl.Series(role, map(_format_cell, column), pl.String))
        elif dtype.is_nested() and role in ROLES and role not in ("u", "v"):
            raise InputError(f"the column for {role} holds a list on each row, not one value")
    return Rows(frame.to_dict(), np.arange(row_offset + 1, row_offset + 1 + len(frame)))


def _convert_to_polars(source: Any) -> pl.DataFrame | pl.LazyFrame:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source
    if isinstance(source, np.ndarray):
        source = {name: source[name] for name in source.dtype.names or ()}
    elif hasattr(source, "iloc"):
        # pandas is converted by column, because polars needs pyarrow to convert an entire frame.
        source = source.reset_index() if any(source.index.names) else source
    elif not isinstance(source, dict):
        return pl.DataFrame(source)
    return pl.DataFrame({str(name): _convert_to_series(column) for name, column in source.items()})


def _convert_to_series(column: Any) -> pl.Series:
    if getattr(column.dtype, "tz", None):
        return _convert_to_series(column.dt.tz_convert(None)).dt.replace_time_zone("UTC")
    is_nullable = hasattr(column, "isna") and not isinstance(column.dtype, np.dtype)
    values = np.asarray(column, object if is_nullable else None)
    if (kind := values.dtype.kind) in "MmiufU":
        return pl.Series(values.astype(f"{kind}8[us]") if kind in "Mm" else values)
    if hasattr(column, "isna"):  # much faster than testing each item
        values = np.where(column.isna(), np.array(None), values)
    return _convert_objects(values.tolist())


def _convert_objects(items: Sequence[Any]) -> pl.Series:
    """Return Python objects as a typed series if possible, and otherwise as `pl.Object`."""
    types = set(map(type, items))
    if not (types <= {int, type(None)} or types <= {str, type(None)}):
        items = [None if is_missing(item) else _convert_list(item) for item in items]
        types = set(map(type, items))
    types.discard(type(None))
    with suppress(TypeError, OverflowError, ValueError, pl.exceptions.PolarsError):
        if types == {dict}:
            return pl.DataFrame(
                [item or {} for item in items], infer_schema_length=None
            ).to_struct()
        if list in types:
            lists = [item if isinstance(item, list | None) else [item] for item in items]
            return pl.Series(
                [cell and list(map(_format_cell, cell)) for cell in lists], dtype=pl.List(pl.String)
            )
        # A tuple is hashable, so it may be meant as one id rather than as a list of ids.
        if tuple not in types:
            return pl.Series(items)
    return pl.Series(items, dtype=pl.Object)


def _convert_list(item: Any) -> Any:
    return list(item) if isinstance(item, set | np.ndarray) else item


def _format_cell(item: Any) -> str | None:
    return None if is_missing(item) else format_id(item)
