"""The exact link counts of the most active pairs, pooled over windows in bounded memory."""

import io
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import polars as pl

from streampred.data import Forecast, Names, Outcome, decode_pair_ids

MAX_PAIR_COUNT = 1_000_000  # in memory; above this, the sums are spilled to a temporary file
TOP_PAIR_COUNT = 200

_MAX_BUFFERED_ROWS = 1 << 21
_WINDOW_OVERHEAD_ROWS = 64  # accounts for the fixed memory of one window's arrays
_PARTITION_COUNT = 64
_SUM_COLUMNS = ("appeared", "predicted", "tp")
_HAS_LINKED = pl.col("appeared") > 0


class PairScoreAccumulator:
    """Sums the actual, predicted and true positive links of each pair over all windows."""

    def __init__(self) -> None:
        self._buffer: list[tuple[np.ndarray, ...]] = []
        self._buffered_row_count = 0
        self._names, self._directed = Names(), False
        self._sums = pl.DataFrame(
            schema={"u": pl.Int64, "v": pl.Int64} | dict.fromkeys(_SUM_COLUMNS, pl.Float64)
        )
        self._spill_file: _SpillFile | None = None

    def add_window(self, forecast: Forecast, outcome: Outcome) -> None:
        prediction, appeared = forecast.prediction, outcome.appeared
        rows, is_listed = np.flatnonzero(prediction.links), outcome.rows >= 0
        true_positives, zeros = np.zeros(len(is_listed)), np.zeros(len(rows))
        true_positives[is_listed] = np.minimum(
            prediction.links[outcome.rows[is_listed]], appeared.counts[is_listed]
        )
        actual_links = appeared.counts.astype(float)
        self._buffer += [
            (*prediction.pairs.keys(rows), zeros, prediction.links[rows], zeros),
            (*appeared.pairs.keys(), actual_links, np.zeros_like(actual_links), true_positives),
        ]
        if forecast.names.has_string_ids:  # copied, because the processor prunes unused names
            self._names.add_labels(forecast.names.get_labels(appeared.pairs.nodes))
        self._directed = forecast.directed
        self._buffered_row_count += len(rows) + len(is_listed) + _WINDOW_OVERHEAD_ROWS
        if self._buffered_row_count > _MAX_BUFFERED_ROWS:
            self._flush_buffer()

    def compute_most_active(self) -> pl.DataFrame:
        """Return `u, v, appeared, predicted, f_score` of the `TOP_PAIR_COUNT` most active pairs."""
        self._flush_buffer()
        sums = self._sums
        if self._spill_file:
            self._spill_sums()
            sums = pl.concat(map(self._merge_partition, range(_PARTITION_COUNT)))
        pairs = _select_most_active(sums)
        u, v = decode_pair_ids(
            self._names, pairs["u"].to_numpy(), pairs["v"].to_numpy(), self._directed
        )
        return pairs.with_columns(
            u=u.cast(pl.String),
            v=v.cast(pl.String),
            f_score=2 * pl.col("tp") / (pl.col("predicted") + pl.col("appeared")),
        ).drop("tp")

    def _flush_buffer(self) -> None:
        if not self._buffer:
            return
        columns = map(np.concatenate, zip(*self._buffer, strict=True))
        buffered = pl.DataFrame(dict(zip(self._sums.columns, columns, strict=True)))
        self._sums = _sum_by_pair(self._sums, buffered)
        self._buffer, self._buffered_row_count = [], 0
        if len(self._sums) > MAX_PAIR_COUNT:
            self._spill_sums()

    def _spill_sums(self) -> None:
        self._spill_file = self._spill_file or _SpillFile()
        self._spill_file.write_rows(self._sums)
        self._sums = self._sums.clear()

    def _merge_partition(self, index: int) -> pl.DataFrame:
        """Return the most active pairs of a spilled partition.

        Most predicted pairs never link, so only the pairs that linked are held in memory.
        """
        assert self._spill_file is not None
        sums = self._sums.clear()
        for rows in self._spill_file.read_partition(index):
            sums = _sum_by_pair(sums, rows.filter(_HAS_LINKED))
        sums = _select_most_active(sums)
        for rows in self._spill_file.read_partition(index):
            sums = _sum_by_pair(sums, rows.filter(~_HAS_LINKED).join(sums, ["u", "v"], "semi"))
        return sums


class _SpillFile:
    """An unnamed temporary file of Parquet blocks, partitioned by the hash of the pair."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._blocks: dict[int, list[tuple[int, int]]] = defaultdict(list)  # (offset, size)

    def write_rows(self, rows: pl.DataFrame) -> None:
        partition_index = pl.struct("u", "v").hash() % _PARTITION_COUNT
        for (index,), partition in rows.group_by(partition_index.alias("partition")):
            partition.write_parquet(block := io.BytesIO())
            offset = self._file.seek(0, io.SEEK_END)
            self._blocks[index].append((offset, self._file.write(block.getbuffer())))

    def read_partition(self, index: int) -> Iterator[pl.DataFrame]:
        for offset, size in self._blocks[index]:
            self._file.seek(offset)
            yield pl.read_parquet(self._file.read(size))


def _sum_by_pair(*tables: pl.DataFrame) -> pl.DataFrame:
    return pl.concat(tables).group_by("u", "v").sum()


def _select_most_active(sums: pl.DataFrame) -> pl.DataFrame:
    order = pl.col("appeared"), -pl.col("tp"), "u", "v"
    return sums.filter(_HAS_LINKED).top_k(TOP_PAIR_COUNT, by=order).sort(order, descending=True)
