"""Inferences about times that need a scan of a whole table, or of the other tables."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from threading import Lock
from typing import Protocol

import polars as pl

from streampred.errors import InputError
from streampred.native import Int64s
from streampred.times import AmbiguousDateOrderError, infer_date_order, needs_date_order
from streampred_connectors.decoding.repeated_hours import resolve_table
from streampred_connectors.decoding.rows import Rows
from streampred_connectors.decoding.times import TimeDecoder
from streampred_connectors.inference.columns import Columns

_READ_ERRORS = (InputError, pl.exceptions.PolarsError)  # each is raised when its table is read


class Table(Protocol):
    columns: Columns | None
    sample: Rows

    def create_tasks(self) -> Iterator[Callable[[], Rows]]: ...


class TimeScanner:
    """Scans a table only on demand, and at most once for each inference."""

    def __init__(
        self,
        openers: Sequence[Callable[[], Table]],
        create_decoder: Callable[[], TimeDecoder],
    ) -> None:
        self._openers, self._create_decoder, self._lock = openers, create_decoder, Lock()
        self._infer_date_order = cache(self._scan_date_order)
        self._get_date_orders = cache(self._collect_date_orders)
        self._get_context = cache(self._scan_context)
        self._get_choices = cache(self._resolve_repeated_times)
        self._get_joint_choices = cache(self._resolve_concatenated_tables)

    def find_date_order(self, table_index: int) -> str | None:
        """Return the table's own date order or, if that is ambiguous, that of all the others."""
        order = self._infer_date_order(table_index)
        if not isinstance(order, AmbiguousDateOrderError):
            return order
        if len(orders := self._get_date_orders()) > 1:
            raise InputError(
                "the dates may have the day or the month first, and the other files have both"
                " orders: read each kind separately, with --time-format dmy or --time-format mdy"
            )
        if not orders:
            raise order
        return min(orders)

    def choose_occurrences(self, table_index: int, positions: Int64s) -> pl.Series:
        """Return whether each row's repeated time is the second, or null. This is thread-safe."""
        with self._lock:
            choices = self._get_choices(table_index).unique("positions")
        rows = pl.DataFrame({"positions": positions})
        return rows.join(choices, "positions", "left", maintain_order="left")["is_second"]

    def _scan_date_order(self, table_index: int) -> str | AmbiguousDateOrderError | None:
        table = self._openers[table_index]()
        if not (table.columns and needs_date_order(table.sample.get_times())):
            return None
        try:
            return infer_date_order(
                task().get_times().cast(pl.String) for task in table.create_tasks()
            )
        except AmbiguousDateOrderError as error:
            return error.with_traceback(None)  # whose frames hold the rows

    def _collect_date_orders(self) -> set[str]:
        orders = set()
        for table_index in range(len(self._openers)):
            with suppress(*_READ_ERRORS):
                orders.add(self._infer_date_order(table_index))
        return {order for order in orders if isinstance(order, str)}

    def _resolve_repeated_times(self, table_index: int) -> pl.DataFrame:
        choices = resolve_table(self._get_context(table_index))
        if choices["is_second"].has_nulls() and len(self._openers) > 1:
            # Logs that are rotated often divide the repeated hour among files.
            joint_choices = self._get_joint_choices().filter(table_index=table_index)
            choices = choices.with_columns(
                pl.col("is_second").fill_null(joint_choices["is_second"])
            )
        return choices

    def _resolve_concatenated_tables(self) -> pl.DataFrame:
        contexts: list[pl.DataFrame] = []
        for table_index in range(len(self._openers)):
            with suppress(*_READ_ERRORS):
                contexts += self._get_context(table_index)
        return resolve_table(contexts, is_exact=True)

    def _scan_context(self, table_index: int) -> list[pl.DataFrame]:
        table, decoder = self._openers[table_index](), self._create_decoder()
        if table.columns is None:
            return []
        decoder.infer_format(table.sample, table.columns, lambda: self.find_date_order(table_index))
        return [
            decoder.parse_occurrences(task()).select_context().with_columns(table_index=table_index)
            for task in table.create_tasks()
        ]
