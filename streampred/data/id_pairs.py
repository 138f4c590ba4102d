"""Pairs in the user's node ids: reading them from a model's containers, and writing them back."""

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import polars as pl

from streampred.data.node_ids import format_id
from streampred.data.pandas_frames import PandasMixin
from streampred.errors import InputError
from streampred.native import Int64s

VALUE_COLUMNS = ("links", "probability", "expected")

type Pair = tuple[Any, Any]


class PairDecoder(Protocol):
    def decode_pairs(self, u_keys: Int64s, v_keys: Int64s) -> dict[str, pl.Series]:
        """Return the columns `u` and `v` of node ids."""

    def list_pairs(self, u_keys: Int64s, v_keys: Int64s) -> dict[str, list[Any]]:
        """Return the same columns as lists."""


@dataclass(slots=True)
class IdPairs:
    """Pairs as a model gave them. Only their stream can convert them to `Pairs`."""

    u: pl.Series
    v: pl.Series

    @property
    def size(self) -> int:
        return len(self.u)


class PairTableMixin(PandasMixin):
    """Conversions of a table whose `to_polars` has the columns `u`, `v` and `links`."""

    __slots__ = ()

    def to_polars(self) -> pl.DataFrame:
        raise NotImplementedError

    def to_dict(self, column: str = "links") -> dict[Pair, Any]:
        """Return the value of `column` by `(u, v)`."""
        columns = self._list_columns()
        if column not in columns:
            raise InputError(f"there is no column {column!r}: choose from {', '.join(columns)}")
        return dict(zip(zip(columns["u"], columns["v"], strict=True), columns[column], strict=True))

    def items(self) -> Iterable[tuple[Pair, Any]]:
        return self.to_dict().items()

    def __iter__(self) -> Iterator[Any]:
        """Yield the rows of `to_polars` as tuples."""
        return zip(*self._list_columns().values(), strict=True)

    def _list_columns(self) -> dict[str, list[Any]]:
        return self.to_polars().to_dict(as_series=False)


def read_pair_table(table: Any) -> tuple[IdPairs, dict[str, Any]]:
    """Return the pairs in a prediction's first argument, and the value columns that it has.

    >>> pairs, columns = read_pair_table({("ann", "bob"): 2})
    >>> pairs.u.to_list(), columns
    (['ann'], {'links': [2]})
    """
    if isinstance(table, PairTableMixin):
        table = table.to_polars()
    elif isinstance(table, pl.LazyFrame):
        table = table.collect()
    if hasattr(table, "columns") or (isinstance(table, Mapping) and {"u", "v"} <= table.keys()):
        return _read_frame(table)
    if hasattr(table, "items"):  # a mapping, or a pandas series that is indexed by pairs
        values = table.values() if isinstance(table, Mapping) else table
        return _read_pairs(list(table.keys()))[0], {"links": list(values)}
    if isinstance(table, str | bytes) or not isinstance(table, Iterable):
        raise InputError(
            "the pairs of a prediction must be a list of (u, v), a dict, a data frame or those of"
            f" the observation, such as observation.linked.pairs, not {type(table).__name__}"
        )
    return _read_pairs(table.tolist() if isinstance(table, np.ndarray) else list(table))


def _read_frame(frame: Any) -> tuple[IdPairs, dict[str, Any]]:
    if {"u", "v"} <= set(getattr(getattr(frame, "index", None), "names", ())):
        frame = frame.reset_index()
    names = list(getattr(frame, "column_names", getattr(frame, "columns", frame)))
    if not {"u", "v"} <= set(names):
        if not len(frame):
            return _read_pairs([])[0], {"links": []}
        raise InputError(f"a prediction's data frame needs the columns u and v, but has {names}")
    pairs = IdPairs(_read_ids(frame["u"]), _read_ids(frame["v"]))
    return pairs, {name: frame[name] for name in VALUE_COLUMNS if name in names}


def _read_pairs(rows: list[Any]) -> tuple[IdPairs, dict[str, Any]]:
    """Read rows of `(u, v)` or of `(u, v, links)`. A set of one node is a self-loop."""
    if (row_types := set(map(type, rows))) - {tuple, list}:
        rows = [(*row, *row)[:2] if isinstance(row, Set) and len(row) < 3 else row for row in rows]
        row_types = set(map(type, rows))
    are_sequences = all(issubclass(row_type, tuple | list) for row_type in row_types)
    if not are_sequences or (lengths := set(map(len, rows))) not in (set(), {2}, {3}):
        row = next(row for row in rows if not isinstance(row, tuple | list) or len(row) != 2)
        raise InputError(f"each pair of a prediction must be (u, v), not {row!r:.60}")
    pairs = IdPairs(*(_read_ids([row[index] for row in rows]) for index in (0, 1)))
    return pairs, {} if lengths == {2} else {"links": [row[2] for row in rows]}


def _read_ids(ids: Any) -> pl.Series:
    if isinstance(ids, pl.Series):
        return ids
    values = ids if isinstance(ids, list) else np.asarray(ids)
    if isinstance(values, np.ndarray):
        if values.dtype.kind == "i":
            return pl.Series(values)
        values = values.tolist()
    try:
        is_text = bool(values) and isinstance(values[0], str)
        if len(set(map(type, values))) < 2 and (is_text or not values or type(values[0]) is int):
            return pl.Series(values, dtype=pl.String if is_text else pl.Int64)
    except TypeError, OverflowError, ValueError:
        pass  # large integers or surrogates
    return pl.Series(list(map(format_id, values)), dtype=pl.String)
