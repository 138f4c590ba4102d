"""The input of a model at a boundary, and the sliding window state that produces it."""

from functools import cached_property

import numpy as np

from streampred.data import Links, Names, Pairs
from streampred.errors import InputError, log
from streampred.graph.sliding_window import LINK_COUNT, RING_HEAD, SPAN_COUNTS, SlidingWindow
from streampred.graph.snapshot import Graph
from streampred.metrics.neighbourhood import NeighbourhoodCalculator
from streampred.metrics.paths import (
    MAX_CANDIDATES,
    NO_DEGREE_LIMIT,
    count_candidates,
    find_first_hops,
)
from streampred.metrics.registry import Metric, MetricSet, MetricTable
from streampred.native import (
    FAR_DISTANCE,
    Float32s,
    Int32s,
    Int64s,
    Mask,
    Slots,
    compile_kernel,
    prefetch_item,
    to_unsigned,
)
from streampred.times import SECOND_US


class Observer:
    """Maintains a sliding window of at most `max_period_us`, and computes `metrics` on demand."""

    def __init__(
        self,
        metrics: MetricSet,
        max_period_us: int,
        *,
        directed: bool = False,
        max_candidates: int = MAX_CANDIDATES,
        capacity: int = 256,
    ) -> None:
        if max_candidates < 0:
            raise InputError(f"max_candidates must not be negative, not {max_candidates}")
        self.window = SlidingWindow(
            directed=directed,
            spans_us=[span_us for span_us in metrics.spans_us.values() if span_us < max_period_us],
            ring_size=max(metrics.link_counts.values(), default=0),
            capacity=capacity,
        )
        self._metrics, self._max_candidates = metrics, max_candidates
        self._temporal_plan = _build_temporal_plan(metrics, self.window)
        self._neighbourhood = NeighbourhoodCalculator()
        self._graph: Graph | None = None

    def add_links(self, links: Links) -> None:
        self.window.add_links(links)
        self._graph = None

    def expire_links(self, start_us: int) -> None:
        self._slide_window(start_us, self.window.end_us)

    def erase_nodes(self, node_keys: Int64s) -> None:
        self.window.erase_nodes(node_keys)
        self._graph = None

    def build_graph(self, start_us: int, end_us: int) -> Graph:
        """Slide the window to `[start_us, end_us)` and return its graph."""
        if self._graph is None or (start_us, end_us) != (self.window.start_us, self.window.end_us):
            self._slide_window(start_us, end_us)
        self._graph = self._graph or Graph(self.window)
        return self._graph

    def copy_window(self, length_us: int) -> Observer:
        """Return an independent observer with the same links, for a period of `length_us`."""
        directed, budget = self.window.directed, self._max_candidates
        observer = Observer(self._metrics, length_us, directed=directed, max_candidates=budget)
        observer.add_links(self.window.copy_links())
        return observer

    def compute_metrics(self, graph: Graph, bipartite: bool = False) -> MetricTable:
        """Return the metrics of `graph`, which must be the window's current graph.

        If `bipartite`, only linked pairs are candidates: nodes with a common neighbour never link.
        """
        metrics, window, pairs, hub_count = self._metrics, self.window, graph.linked.pairs, 0
        if metrics.proposes_new_pairs and not bipartite:
            hops = find_first_hops(graph)
            pair_count, max_degree = count_candidates(graph, hops, self._max_candidates)
            values = np.empty((len(metrics.names), pair_count), np.float32)
            codes, linked_rows = self._neighbourhood.compute_metrics(
                graph, hops, max_degree, metrics.neighbourhood_rows, values
            )
            pairs = Pairs(graph.nodes, codes)
            if max_degree != NO_DEGREE_LIMIT:
                hub_count = int(np.count_nonzero(graph.degree > max_degree))
        else:
            values = np.zeros((len(metrics), pairs.size), np.float32)
            linked_rows = np.arange(pairs.size, dtype=np.int32)
        _compute_temporal_metrics(
            window.pairs.rows,
            window.ring_size,
            window.end_us,
            self._temporal_plan,
            graph.slots,
            linked_rows,
            values,
        )
        table = MetricTable(graph, pairs, linked_rows, metrics.names, values, hub_count, bipartite)
        for row in metrics.custom_metrics:
            values[row] = np.nan  # a metric that reads a later custom metric then fails validation
        for row, metric in metrics.custom_metrics.items():
            values[row] = _compute_custom_metric(metric, metrics.names[row], table)
        return table

    def _slide_window(self, start_us: int, end_us: int) -> None:
        row_count = len(self.window)
        self.window.slide_to(start_us, end_us)
        if len(self.window) < row_count:
            self._graph = None


class Observation:
    """The state of the stream at `time_us`. It is valid only during the call that receives it.

    `[from_us, time_us)` is the observation period, and `[start_us, end_us)` the period to predict.
    `linked` holds the pairs that linked in the observation period, with their link counts.
    """

    def __init__(
        self,
        observer: Observer,
        from_us: int,
        time_us: int,
        predicted_us: tuple[int, int],
        names: Names,
    ) -> None:
        self.observer, self.names = observer, names
        self.from_us, self.time_us = from_us, time_us
        self.start_us, self.end_us = predicted_us
        self.graph = observer.build_graph(from_us, time_us)
        self.linked, self.bipartite = self.graph.linked, names.bipartite
        self.hubs_skipped = 0  # set when `metrics` is computed
        self._original: Observation | None = None

    def with_period(self, predicted_us: tuple[int, int]) -> Observation:
        """Return this observation for another period to predict. The two share their metrics."""
        observation = object.__new__(type(self))
        vars(observation).update(vars(self))
        observation.start_us, observation.end_us = predicted_us
        observation._original = self
        return observation

    @property
    def items(self) -> Mask | None:
        """Whether each node is an item, by rank; None unless the stream is bipartite."""
        return self.names.are_items(self.graph.nodes) if self.bipartite else None

    def count_links_since(self, time_us: int) -> Int64s:
        """Return the link count from `time_us` on, for each pair in `linked`."""
        return self.observer.window.count_links_since(time_us)[self.graph.slots]

    @cached_property
    def metrics(self) -> MetricTable:
        """The metrics that the model requested, computed on first access."""
        if self._original:
            return self._original.metrics
        table = self.observer.compute_metrics(self.graph, self.bipartite)
        self.hubs_skipped = table.hubs_skipped
        return table

    @property
    def stretch(self) -> float:
        """The length of the predicted period divided by that of the observation period."""
        return (self.end_us - self.start_us) / (self.time_us - self.from_us)


def log_hub_warning(hub_count: int, period_label: str) -> None:
    log.warning(
        "%s: too many candidate pairs, so no new pairs were proposed through its %d largest"
        " hub(s); --max-candidates sets the budget",
        period_label,
        hub_count,
    )


def _compute_custom_metric(metric: Metric, name: str, table: MetricTable) -> Float32s:
    with np.errstate(over="ignore"):
        values = np.asarray(metric.compute(table), np.float32)
    if values.shape != (table.pairs.size,) or not (np.isfinite(values) & (values >= 0)).all():
        raise InputError(f"metric {name!r} must return one finite, non-negative value per pair")
    return values


def _build_temporal_plan(metrics: MetricSet, window: SlidingWindow) -> Int64s:
    """Return `(output row, source)` for each temporal metric.

    `source` is a counter's column in `window.pairs`, or -k for the rate over the latest k links.
    """
    columns = {span_us: SPAN_COUNTS + i for i, span_us in enumerate(window.spans_us)}
    counts = [(row, columns.get(span_us, LINK_COUNT)) for row, span_us in metrics.spans_us.items()]
    rates = [(row, -link_count) for row, link_count in metrics.link_counts.items()]
    return np.array(counts + rates, np.int64).reshape(-1, 2)


@compile_kernel
def _compute_temporal_metrics(
    pair_rows: Int64s,
    ring_size: int,
    end_us: int,
    plan: Int64s,
    slots: Slots,
    linked_rows: Int32s,
    values: Float32s,
) -> None:
    """Fill the rows of `values` in `plan`. Column `linked_rows[i]` is the pair in `slots[i]`."""
    ring_start = pair_rows.shape[1] - ring_size
    for metric in range(len(plan)):
        output = values[plan[metric, 0]]
        for column in range(len(output)):
            output[column] = 0.0
    for i in range(len(slots)):
        slot, next_slot = slots[i], slots[min(i + FAR_DISTANCE, len(slots) - 1)]
        prefetch_item(pair_rows, next_slot, LINK_COUNT)
        prefetch_item(pair_rows, next_slot, ring_start)
        pair_row, column = pair_rows[slot], to_unsigned(linked_rows[i])
        for metric in range(len(plan)):
            row, source = to_unsigned(plan[metric, 0]), plan[metric, 1]
            if source >= 0:
                values[row, column] = pair_row[to_unsigned(source)]
            else:
                link_count = min(pair_row[LINK_COUNT], -source)
                index = pair_row[RING_HEAD] - link_count + 1
                first_us = pair_row[to_unsigned(ring_start + index + ring_size * (index < 0))]
                has_rate = (link_count > 1) | (source == -1)
                values[row, column] = (
                    link_count * SECOND_US / (end_us - first_us) if has_rate else 0
                )
