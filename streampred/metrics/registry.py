"""The metric interface, the table of metric values, and the parser of metric names."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampred.data import Pairs
from streampred.errors import InputError
from streampred.graph.snapshot import Graph
from streampred.native import Float32s, Int32s, Int64s
from streampred.times import MAX_DURATION_US, SECOND_US

NEIGHBOURHOOD_METRICS = ("cn", "ji", "si", "aa", "ra", "wcn", "wsi", "waa", "wra")
PAPER_METRICS = (*NEIGHBOURHOOD_METRICS, "pae", "pae10l", "pae100s", "pae1000s", "pae10000s")

_MAX_RING_SIZE = 1000
_TEMPORAL_NAME = re.compile(r"pae(?:([1-9]\d*)([sl]))?")


@dataclass(slots=True)
class MetricTable:
    """Raw metric values of the candidates: linked pairs, and pairs with a common neighbour."""

    graph: Graph
    pairs: Pairs
    linked_rows: Int32s  # the index in `pairs` of each pair in `graph.linked`
    names: list[str]
    values: Float32s  # one row per metric, one column per pair
    hubs_skipped: int  # nodes that added no candidates because of `max_candidates`
    bipartite: bool

    def __getitem__(self, name: str) -> Float32s:
        if name not in self.names:
            raise InputError(f"the metric {name!r} was not computed: add it to `metrics`")
        row: Float32s = self.values[self.names.index(name)]
        return row

    @property
    def counts(self) -> Int64s:
        """The link count of each of `pairs` in the observation period."""
        counts = np.zeros(self.pairs.size, np.int64)
        counts[self.linked_rows] = self.graph.linked.counts
        return counts


class Metric(ABC):
    """Base class of user-defined metrics. Pass an instance in a model's `metrics`.

    >>> class Attachment(Metric):
    ...     name = "pa"
    ...     def compute(self, table):
    ...         return table.graph.degree[table.pairs.u] * table.graph.degree[table.pairs.v]
    """

    name: str

    @abstractmethod
    def compute(self, table: MetricTable) -> Any:
        """Return one finite, non-negative value for each of `table.pairs`."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


MetricsOption = str | Iterable[str | Metric]


class MetricSet:
    """A validated list of metrics. A metric's index is its row in `MetricTable.values`."""

    def __init__(self, metrics: MetricsOption) -> None:
        self.names: list[str] = []
        self.custom_metrics: dict[int, Metric] = {}  # these three dicts are keyed by row
        self.spans_us: dict[int, int] = {}  # δ of pae<δ>s; for pae, longer than any period
        self.link_counts: dict[int, int] = {}  # k of pae<k>l
        # The row of each neighbourhood metric, or -1 if it is not requested.
        self.neighbourhood_rows = np.full(len(NEIGHBOURHOOD_METRICS), -1, np.int64)
        for row, metric in enumerate(metrics.split(",") if isinstance(metrics, str) else metrics):
            if isinstance(metric, Metric):
                self.custom_metrics[row] = metric
                name = getattr(metric, "name", type(metric).__name__.lower())
            elif isinstance(metric, type):
                raise InputError(
                    f"metrics takes an instance, not a class: pass {metric.__name__}()"
                )
            else:
                self._add_built_in(row, name := str(metric).strip().lower())
            if name in self.names:
                raise InputError(f"metric {name!r} is listed twice")
            self.names.append(name)
        self.proposes_new_pairs = bool(self.custom_metrics or (self.neighbourhood_rows >= 0).any())

    def __len__(self) -> int:
        return len(self.names)

    def _add_built_in(self, row: int, name: str) -> None:
        if name in NEIGHBOURHOOD_METRICS:
            self.neighbourhood_rows[NEIGHBOURHOOD_METRICS.index(name)] = row
        elif not (match := _TEMPORAL_NAME.fullmatch(name)):
            raise InputError(
                f"unknown metric {name!r}: choose from {', '.join(NEIGHBOURHOOD_METRICS)}, pae,"
                " pae<seconds>s and pae<links>l"
            )
        elif match[2] != "l":
            span_us = int(match[1]) * SECOND_US if match[1] else 2 * MAX_DURATION_US
            self.spans_us[row] = min(span_us, 2 * MAX_DURATION_US)
        elif int(match[1]) <= _MAX_RING_SIZE:
            self.link_counts[row] = int(match[1])
        else:
            raise InputError(f"metric {name!r} exceeds the limit of {_MAX_RING_SIZE:,} links")
