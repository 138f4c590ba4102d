"""The pandas objects in a user's model as arrays and lists. It needs no pyarrow."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
lazy import pandas


def is_pandas_table(value: object) -> bool:
    return "pandas" in sys.modules and isinstance(value, pandas.DataFrame | pandas.Series)


def export_pandas_object(value: Any) -> tuple[Any, ...] | None:
    """Return a key of `PANDAS_IMPORTERS` and its arguments, or None for any other object."""
    if "pandas" not in sys.modules:
        return None
    if isinstance(value, pandas.DataFrame):
        columns = [_export_column(column) for _, column in value.items()]
        return "pandas_frame", columns, value.columns, value.index
    if isinstance(value, pandas.Series):
        return "pandas_series", _export_column(value), value.index, value.name
    if isinstance(value, pandas.RangeIndex):
        return "pandas_range", value.start, value.stop, value.step, value.name
    if isinstance(value, pandas.Index):
        levels = [_export_column(value.get_level_values(level)) for level in range(value.nlevels)]
        return "pandas_index", levels, list(value.names)
    if isinstance(value, pandas.Timestamp):
        return "pandas_time", value.value, value.tz
    return None


def _export_column(column: Any) -> tuple[Any, ...]:
    """Return the values, their type and their time zone. Unused categories are dropped."""
    if isinstance(column.dtype, pandas.DatetimeTZDtype):
        return column.array.tz_convert(None).to_numpy(), None, column.dtype.tz
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy(), column.dtype.name, None
    return column.array.to_numpy(dtype=object, na_value=None), str(column.dtype), None


def _import_column(values: Any, dtype: str | None, zone: Any) -> Any:
    column = pandas.Series(values, dtype=dtype)
    return column if zone is None else column.dt.tz_localize("UTC").dt.tz_convert(zone)


def _import_frame(columns: list[Any], labels: Any, index: Any) -> Any:
    by_position = {position: _import_column(*column) for position, column in enumerate(columns)}
    frame = pandas.DataFrame(by_position, index=range(len(index)))
    return frame.set_axis(labels, axis="columns").set_axis(index)


def _import_series(column: Any, index: Any, name: Any) -> Any:
    series = _import_column(*column).set_axis(index)
    series.name = name
    return series


def _import_index(levels: list[Any], names: list[Any]) -> Any:
    columns = [_import_column(*level) for level in levels]
    if len(columns) == 1:
        return pandas.Index(columns[0], name=names[0])
    return pandas.MultiIndex.from_arrays(columns, names=names)


PANDAS_IMPORTERS: frozendict[str, Callable[..., Any]] = frozendict(
    pandas_frame=_import_frame,
    pandas_series=_import_series,
    pandas_range=lambda start, stop, step, name: pandas.RangeIndex(start, stop, step, name=name),
    pandas_index=_import_index,
    pandas_time=lambda time_ns, zone: pandas.Timestamp(time_ns, tz=zone),
)
