"""The observation that a user's model receives, whose tables convert to the stream's node ids."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, override

import polars as pl

from streampred.data.id_pairs import Pair, PairTableMixin
from streampred.data.stream_ids import NamedPairCounts, StreamIds
from streampred.metrics.observation import Observation
from streampred.metrics.registry import MetricTable


@dataclass(slots=True)
class NamedMetricTable(MetricTable, PairTableMixin):
    ids: StreamIds

    @override
    def to_polars(self) -> pl.DataFrame:
        """Return a row for each candidate pair: `u`, `v`, its observed `links` and each metric."""
        metrics = dict(zip(self.names, self.values, strict=True))
        pairs = self.ids.decode_pairs(*self.pairs.keys())
        return pl.DataFrame(pairs | {"links": self.counts} | metrics)

    @override
    def to_dict(self, column: str | None = None) -> dict[Pair, Any]:
        """Return the value of `column` by `(u, v)`, or by default a dict of all the values."""
        if column is not None:
            return PairTableMixin.to_dict(self, column)
        names = "links", *self.names
        return {(u, v): dict(zip(names, values, strict=True)) for u, v, *values in self}

    @override
    def _list_columns(self) -> dict[str, list[Any]]:
        columns = zip(("links", *self.names), (self.counts, *self.values), strict=True)
        values = {name: column.tolist() for name, column in columns}
        return self.ids.list_pairs(*self.pairs.keys()) | values


class NamedObservation(Observation):
    def __init__(self, observation: Observation, ids: StreamIds) -> None:
        vars(self).update(vars(observation))
        vars(self).pop("metrics", None)
        self.linked = NamedPairCounts.from_counts(observation.linked, ids)
        self._original, self._ids = observation, ids

    @cached_property
    @override
    def metrics(self) -> MetricTable:
        assert self._original is not None
        table = self._original.metrics
        self.hubs_skipped = table.hubs_skipped
        values = {field.name: getattr(table, field.name) for field in fields(MetricTable)}
        return NamedMetricTable(**values, ids=self._ids)
