"""Backtests of every combination of source, key, window and model, locally or on a cluster."""

import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence, Sized
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

lazy import distributed

from streampred.api.factory import open_bounded_input
from streampred.api.traces import OnProgress, OnRejects, collect_options, read_traces
from streampred.api.window_limit import WindowLimit
from streampred.config import BACKTEST_OPTIONS, SWEEP_OPTIONS, load_config
from streampred.data import Links
from streampred.errors import InputError
from streampred.evaluation.backtest.backtest import (
    backtest_models,
    create_factories,
    run_backtests,
    warn_if_unscored,
)
from streampred.evaluation.backtest.report import Report
from streampred.models.base import Model
from streampred.models.registry import DEFAULT_MODEL
from streampred.processing import ProcessorFactory
from streampred.reports.document import format_call
from streampred.times import Duration
lazy from streampred.cluster.dask.connection import connect_cluster
lazy from streampred.cluster.dask.monitor import WorkerMonitor

_RELATIVE_MODEL_COSTS = frozendict(adaptive=10, community=25)  # the other models cost 1
_WINDOW_COST = 1000  # the cost of one window, relative to one link
_POLL_INTERVAL_S = 1.0


@dataclass
class _BacktestTask:
    """One backtest. It is not a tuple or dict, because Dask searches those for nested tasks."""

    batches: list[Links]
    factory: ProcessorFactory
    stream_key: str | None
    report_fields: dict[str, Any]

    def estimate_cost(self) -> float:
        times_us = [int(time) for links in self.batches if links for time in links.t_us[[0, -1]]]
        link_count = sum(map(len, self.batches))
        window_count = (times_us[-1] - times_us[0]) / self.factory.schedule.window_us
        cost = link_count + _WINDOW_COST * min(window_count, 20 * link_count)  # gaps are skipped
        return cost * _RELATIVE_MODEL_COSTS.get(self.factory.model.name, 1)

    def run_backtest(self) -> Report:
        [report] = run_backtests(self.batches, [self.factory], self.stream_key)
        return replace(report, key=self.stream_key, **self.report_fields)


def sweep(
    sources: Sequence[Any],
    /,
    windows: Sequence[Duration],
    models: Sequence[str | Model] = (DEFAULT_MODEL,),
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    details: bool = False,
    on_progress: OnProgress = None,
    on_rejects: OnRejects = None,
    **options: Any,
) -> list[Report]:
    """Return one report per source, stream key, window and model, nested in that order.

    `workers` or `scheduler` runs the backtests on Dask. The `options` are those of `backtest`,
    plus `timezones` and `max_keys`.

    >>> links = [(0, 1, 2), (60, 1, 2), (130, 1, 3)]
    >>> [(report.window, report.windows) for report in sweep([links], [60, 120], ["persistence"])]
    [('1m', 2), ('2m', 1)]
    """
    options = collect_options(locals())
    for name, values in {"sources": sources, "windows": windows, "models": models}.items():
        if isinstance(values, str) or not isinstance(values, Sized) or not len(values):
            raise InputError(f"{name} must be a non-empty list, not {values!r:.60}")
    is_keyed = load_config(options, SWEEP_OPTIONS).input_format.keyed
    is_parallel = workers is not None or scheduler is not None
    if not (is_parallel or is_keyed or len(windows) > 1):
        # One pass per source suffices, so no source is held in memory.
        options = {name: value for name, value in options.items() if name in BACKTEST_OPTIONS}
        options |= {"on_progress": on_progress, "on_rejects": on_rejects}
        return [*backtest_models(source, windows[0], models, **options) for source in sources]
    tasks = list(create_tasks(sources, windows, models, options, {"on_rejects": on_rejects}))
    if is_parallel:
        with connect_cluster(workers, scheduler) as client:
            reports = run_on_cluster(client, tasks, on_progress)
    else:
        reports = []
        for task in tasks:
            reports.append(task.run_backtest())
            if on_progress:
                on_progress(len(reports) / len(tasks))
    warn_if_unscored(reports)
    return reports


def create_tasks(
    sources: Sequence[Any],
    windows: Sequence[Duration],
    models: Sequence[str | Model],
    options: dict[str, Any],
    callbacks: Mapping[str, Any],
) -> Iterator[_BacktestTask]:
    """Validate `options`, then read each source and yield the tasks of `sweep`.

    The `callbacks` are passed to `open_bounded_input`.
    """
    accepted = SWEEP_OPTIONS | BACKTEST_OPTIONS
    factories = [
        *create_factories(models, options | {"window": window}, accepted) for window in windows
    ]
    input_config = load_config(options, accepted)  # has no window, so none is checked
    for source in sources:
        opened = open_bounded_input(source, input_config, keyed=True, **callbacks)
        traces = read_traces(opened, factories[0])
        for factory in factories:
            WindowLimit(factory).check_traces(traces)
        for stream_key, factory in product(traces, factories):
            call_options = options | {
                **dict.fromkeys(("workers", "scheduler", "details")),
                "windows": [factory.config.stream.window],
                "models": [factory.config.model.model],
            }
            report_fields = {
                "source": opened.name,
                "call": format_call("sweep", source, call_options),
                "rejected": opened.rejected_count,
                "filtered": opened.filtered_count,
                "self_loops": opened.self_loop_count,
            }
            yield _BacktestTask(traces[stream_key], factory, stream_key, report_fields)


def run_on_cluster(
    client: Any, tasks: list[_BacktestTask], on_progress: OnProgress = None
) -> list[Report]:
    """Run `tasks` on a Dask `client`, the most expensive first, and return their reports in order.

    At most one task per worker thread is in flight. Dask retries the task of a failed worker, but
    not one that is waiting on a paused worker.
    """
    pending_indices = sorted(range(len(tasks)), key=lambda index: tasks[index].estimate_cost())
    monitor = WorkerMonitor(client)
    running_indices: dict[Any, int] = {}  # by future
    reports: dict[int, Report] = {}
    while len(reports) < len(tasks):
        monitor.poll_workers()
        for future in monitor.cancel_stalled(list(running_indices)):
            pending_indices.append(running_indices.pop(future))
        while pending_indices and len(running_indices) < max(sum(client.nthreads().values()), 1):
            index = pending_indices.pop()
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                future = client.submit(
                    tasks[index].run_backtest, key=f"backtest-{uuid.uuid4().hex}"
                )
            running_indices[future] = index
        with suppress(TimeoutError, CancelledError):  # `result` raises the latter again
            distributed.wait(list(running_indices), _POLL_INTERVAL_S, "FIRST_COMPLETED")
        for future in [future for future in running_indices if future.done()]:
            try:
                reports[running_indices.pop(future)] = future.result()
            except (distributed.KilledWorker, CancelledError) as error:
                raise OSError(f"the cluster could not finish a backtest: {error}") from None
            if on_progress:
                on_progress(len(reports) / len(tasks))
    return [reports[index] for index in range(len(tasks))]
