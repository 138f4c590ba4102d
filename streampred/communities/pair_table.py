"""An immutable table with one row of values per node pair."""

from typing import NamedTuple

import numpy as np

from streampred.data import Pairs
from streampred.native import Float32s, Int32s, Int64s, compile_kernel

type WeightedTables = list[tuple[float, PairTable]]


class PairTable(NamedTuple):
    pairs: Pairs
    values: Float32s  # one row per pair; an unlisted pair counts as a row of zeros

    def get_values(self, pairs: Pairs) -> Float32s:
        return sum_tables([(1.0, self)], pairs, self.values.shape[1])

    def select_rows(self, rows: Int64s) -> PairTable:
        return PairTable(self.pairs.select_rows(rows), self.values.take(rows, axis=0))

    def drop_nodes(self, node_keys: Int64s) -> PairTable:
        return self.select_rows(self.pairs.drop_nodes(node_keys)[1])


def sum_tables(terms: WeightedTables, pairs: Pairs, column_count: int) -> Float32s:
    """Return the sum of `weight * table` over `terms`, with one row for each of `pairs`."""
    total = np.zeros((pairs.size, column_count), np.float32)
    for weight, table in terms:
        _add_weighted_rows(table.values, pairs.find_rows(table.pairs), np.float32(weight), total)
    return total


@compile_kernel
def _add_weighted_rows(values: Float32s, rows: Int32s, weight: np.float32, total: Float32s) -> None:
    for i in range(len(rows)):
        if rows[i] >= 0:
            source, target = values[i], total[rows[i]]
            for column in range(len(source)):
                target[column] += weight * source[column]
