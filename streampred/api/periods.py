"""Reads and measures fixed periods of a bounded input."""

from collections.abc import Iterable, Sequence
from datetime import tzinfo
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from streampred.api.traces import OnProgress, OnRejects, open_trace
from streampred.config import MEASURE_OPTIONS, RunConfig
from streampred.data import Links, Names, decode_pair_ids
from streampred.errors import InputError
from streampred.metrics import (
    MAX_CANDIDATES,
    PAPER_METRICS,
    MetricSet,
    MetricsOption,
    Observation,
    Observer,
    log_hub_warning,
)
from streampred.times import Instant, find_zone, parse_instant_us
from streampred_connectors.bounded_input import BoundedInput


def read_periods(source: BoundedInput, boundaries_us: Sequence[int]) -> tuple[list[Links], Names]:
    """Return the sorted links between each two consecutive `boundaries_us`, and the node names."""
    return source.process_unordered(partial(_split_periods, boundaries_us))


def _split_periods(
    boundaries_us: Sequence[int], input_batches: Iterable[Links]
) -> tuple[list[Links], Names]:
    names, batches = Names(), []
    for links in input_batches:
        selected = links[(links.t_us >= boundaries_us[0]) & (links.t_us < boundaries_us[-1])]
        if len(selected):
            names.add_labels(*selected.labels)
            selected.labels = ()
        batches.append(selected)
    links = Links.concatenate_columns(batches).sort_by_time()
    return [
        links[start:stop] for start, stop in pairwise(links.t_us.searchsorted(boundaries_us))
    ], names


def observe_period(
    links: Links, names: Names, boundaries_us: Sequence[int], metrics: MetricSet, config: RunConfig
) -> Observation:
    """Return the observation of `links` between the first two of three `boundaries_us`.

    The last two delimit the forecast window.
    """
    from_us, time_us, end_us = boundaries_us
    observer = Observer(
        metrics,
        time_us - from_us,
        directed=config.stream.directed,
        max_candidates=config.runtime.max_candidates,
    )
    observer.add_links(links)
    observation = Observation(observer, from_us, time_us, (time_us, end_us), names)
    if hub_count := observation.metrics.hubs_skipped:
        log_hub_warning(hub_count, "the observed period")
    return observation


def measure(
    source: Any,
    /,
    start: Instant,
    end: Instant,
    *,
    metrics: MetricsOption = PAPER_METRICS,
    directed: bool = False,
    timezone: str | tzinfo | None = None,
    max_candidates: int = MAX_CANDIDATES,
    on_progress: OnProgress = None,
    on_rejects: OnRejects = None,
    **options: Any,
) -> pl.DataFrame:
    """Return `u`, `v` and the raw `metrics` over `[start, end)`, for pairs with a non-zero metric.

    The `options` describe the input format.

    >>> measure([(1, "a", "b"), (2, "b", "c")], 0, 10, metrics="cn").rows()
    [('a', 'c', 1.0)]
    """
    opened, config = open_trace(locals(), MEASURE_OPTIONS)
    metric_set = MetricSet(PAPER_METRICS if config.model.metrics is None else config.model.metrics)
    start_us, end_us = (parse_instant_us(time, find_zone(timezone)) for time in (start, end))
    if end_us <= start_us:
        raise InputError(f"end ({end}) must be after start ({start})")
    [links], names = read_periods(opened, [start_us, end_us])
    table = observe_period(links, names, [start_us, end_us, end_us], metric_set, config).metrics
    rows = np.flatnonzero(table.values.any(axis=0))
    u, v = decode_pair_ids(names, *table.pairs.keys(rows), directed)
    return pl.DataFrame({"u": u, "v": v, **{name: table[name][rows] for name in table.names}})
