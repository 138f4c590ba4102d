"""Incremental one-step forecasts of each feature's time series.

A pair's features are zero in each snapshot in which it shares no community, including empty ones.
"""

import re
from typing import NamedTuple

from streampred.communities.pair_table import PairTable, WeightedTables, sum_tables
from streampred.data import Pairs
from streampred.errors import InputError

DEFAULT_LENGTH, MAX_LENGTH = 4, 32  # of a moving average, in snapshots

type SeriesTables = dict[int, PairTable]
# `update_tables` adds the `features` of the snapshot with 0-based `index`, and may drop rows that
# are not in `pairs`. `get_terms` returns the forecast after `snapshot_count` snapshots.
type Forecaster = MovingAverage | PolynomialTrend


class MovingAverage(NamedTuple):
    """The mean of the last `length` snapshots, whose tables are keyed by snapshot index."""

    length: int

    def update_tables(
        self, tables: SeriesTables, index: int, features: PairTable, pairs: Pairs
    ) -> SeriesTables:
        retained = {key: table for key, table in tables.items() if key > index - self.length}
        return retained | {index: features}

    def get_terms(self, tables: SeriesTables, snapshot_count: int) -> WeightedTables:
        return [(1 / min(snapshot_count, self.length), table) for table in tables.values()]


class PolynomialTrend(NamedTuple):
    """A least-squares fit to all snapshots: the mean for `degree` 0, and a line for `degree` 1.

    The table with key `power` is the sum of `features * index**power` over the snapshots.
    """

    degree: int

    def update_tables(
        self, tables: SeriesTables, index: int, features: PairTable, pairs: Pairs
    ) -> SeriesTables:
        updated = {}
        for power in range(self.degree + 1):
            terms = ([(1.0, tables[power])] if tables else []) + [(float(index**power), features)]
            updated[power] = PairTable(pairs, sum_tables(terms, pairs, features.values.shape[1]))
        return updated

    def get_terms(self, tables: SeriesTables, snapshot_count: int) -> WeightedTables:
        if self.degree == 0 or snapshot_count == 1:
            return [(1 / snapshot_count, tables[0])]
        return [
            (-2 / snapshot_count, tables[0]),
            (6 / (snapshot_count * (snapshot_count - 1)), tables[1]),
        ]


_FORECASTERS: frozendict[str, Forecaster] = frozendict(
    lv=MovingAverage(1), av=PolynomialTrend(0), lr=PolynomialTrend(1)
)


def make_forecaster(name: str) -> Forecaster:
    """Return the forecaster for a value of the `forecaster` option.

    >>> make_forecaster("Ma6")
    MovingAverage(length=6)
    """
    if (normalised_name := str(name).lower()) in _FORECASTERS:
        return _FORECASTERS[normalised_name]
    match = re.fullmatch(r"ma([1-9]\d?)?", normalised_name)
    if not match or (length := int(match[1] or DEFAULT_LENGTH)) > MAX_LENGTH:
        raise InputError(
            f"unknown forecaster {name!r}: choose from lv, av, ma, lr, ma1 to ma{MAX_LENGTH}"
        )
    return MovingAverage(length)
