"""The work of the `run` and `predict` commands, which write forecasts to sinks."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from copy import replace
from functools import partial
from typing import Any

from streampred.api import factory
from streampred.checkpoint.directory import CheckpointDirectory
from streampred.checkpoint.key_store import SqliteKeyStateStore
from streampred.checkpoint.persistence import (
    check_alerts,
    check_calendar,
    get_saved_expiry,
    read_checkpoint,
    restore_processor,
)
from streampred.config import RunConfig
from streampred.data import Forecast, Horizon, State, list_forecasts
from streampred.errors import InputError, log
from streampred.event_time import Schedule
from streampred.processing import ProcessorFactory
from streampred.protocols import OutputPosition, Processor, ProcessorStats, Source, UpdateSubscriber
from streampred.runner.log_throttle import ThrottledLogger
from streampred.runner.monitoring import RunMonitor
from streampred.runner.output_tables import OutputFormatter
from streampred.runner.publisher import Publisher
from streampred.runner.runner import Runner
from streampred.runner.shutdown import ShutdownHandler
from streampred.times import SECOND_US, format_duration
from streampred_connectors.sink_registry import SinkTarget
lazy from streampred.cluster.coordinator import ShardCoordinator
lazy from streampred.cluster.dask.connection import connect_cluster
lazy from streampred.cluster.dask.pool import DaskWorkerPool
lazy from streampred.cluster.shard_client import WorkerPool

type ShowForecast = Callable[[Forecast], None]

_MAX_DEFAULT_LATENESS_US = 60 * SECOND_US


def run_stream(
    sources: Sequence[str],
    config: RunConfig,
    *,
    source: Source | None = None,
    show_forecast: ShowForecast | None = None,
    open_progress: Callable[[], AbstractContextManager[factory.OnProgress | None]] = nullcontext,
    subscriber: UpdateSubscriber | None = None,
    shutdown: ShutdownHandler | None = None,
    pool: WorkerPool | None = None,
    before_end: Callable[[], object] | None = None,
    on_end: Callable[[Processor], None] | None = None,
) -> ProcessorStats:
    """Publish forecasts until the source ends or a shutdown is requested.

    `source` is given instead of `sources` if it has no path or URL.
    `show_forecast` displays a forecast if stdout is a terminal. A keyed run uses `pool`, by default
    the workers that `config` describes. Once the sinks are closed, `before_end` is called before
    `subscriber` learns of the end, and `on_end` after that but before the processor is released.
    """
    config, keyed = _add_default_lateness(config), config.input_format.keyed
    runtime, append = config.runtime, factory.is_continuous(sources, config)
    public_config = _create_processor_config(config)
    processors = ProcessorFactory(public_config)
    whole_times = processors.schedule.whole_seconds
    inputs = factory.list_inputs(sources, config)
    targets, formatter = _create_outputs(config, inputs, bool(show_forecast), whole_times)
    alert_formatter = factory.create_alert_formatter(config, whole_times)
    hides_progress = append or formatter.to_terminal or config.output.alerts == "-"
    config, runtime = public_config, public_config.runtime
    processor: Processor = processors.template  # which validates the model
    with ExitStack() as stack:
        progress = nullcontext() if hides_progress else open_progress()
        create_source = partial(factory.open_source, sources, config, keyed=keyed)
        source = source or create_source(on_progress=stack.enter_context(progress))
        factory.limit_windows(source, processors, config)
        directory = state = None
        if runtime.state is not None:
            directory = stack.enter_context(CheckpointDirectory(runtime.state))
            state = read_checkpoint(directory)
        if state and (inherited := _find_inherited_options(state, config)):
            processors = ProcessorFactory(replace(config, runtime=replace(runtime, **inherited)))
            processor = processors.template
        if keyed:
            store = directory.key_store if directory else SqliteKeyStateStore()
            stack.callback(store.close)
            pool = pool or _create_pool(config, stack)
            coordinator = ShardCoordinator(processors, pool, store, formatter, bool(subscriber))
            processor = stack.enter_context(closing(coordinator))
            source = coordinator.plan_reads(source, create_source)
        elif subscriber:  # before the journal is replayed, so that its windows are recorded
            processors.template.timeline.recorder.start_history()
        if directory and state:
            check_calendar(state, processors.calendar)
            position = restore_processor(processor, directory, state)
            check_alerts(state, config, position.alert_ledger)
            # A changed value needs a new checkpoint at once, or a crash would undo it.
            durations_us = processors.retain_us, processors.retire_us
            durations = [length_us and format_duration(length_us) for length_us in durations_us]
            saved, settings = state["settings"], processors.template.settings
            is_resumed = True
            has_new_settings = (
                durations != list(get_saved_expiry(state).values())
                or settings.get_calendar_state() != saved.get_calendar_state()
                or settings.model.get("groups") != saved.model.get("groups")
                or any(
                    settings.runtime.get(name) != saved.runtime.get(name)
                    for name in ("alert_rate", "accept_after")
                )
            )
            log.info("resuming after %s links", f"{processor.get_stats().link_count:,}")
            del state  # which would keep the checkpoint's arrays alive for the whole run
        else:
            position, is_resumed, has_new_settings = OutputPosition(), False, False
            processor.resume_output(position)
        position.has_normalized_ids |= config.input_format.normalize_ids
        ledger = position.alert_ledger
        monitor = RunMonitor(subscriber, source, processor, ledger) if subscriber else None
        runner = Runner(
            source,
            processor,
            runtime,
            publisher=Publisher(
                targets, formatter, position, directory, show_forecast, append, alert_formatter
            ),
            is_resumed=is_resumed,
            has_new_settings=has_new_settings,
            logger=ThrottledLogger(source.name, processor.get_stats().late_link_count),
            monitor=monitor,
            shutdown=shutdown,
        )
        deque(runner.stream_outputs(), maxlen=0)
        stats = processor.get_stats()._replace(alert_count=ledger.incident_count)
        if before_end:
            before_end()
        if monitor:
            monitor.send_update(has_ended=True)
        _log_summary(stats, has_alerts="alerts" in targets)
        if on_end:
            on_end(processor)
    return stats


def check_run(sources: Sequence[str], config: RunConfig) -> None:
    """Raise the error with which `run_stream` would refuse its options. Nothing is written."""
    ProcessorFactory(_create_processor_config(config))
    _create_outputs(config, factory.list_inputs(sources, config), False, True)


def _create_processor_config(config: RunConfig) -> RunConfig:
    """Turn the detector on for `--alerts`, and omit that sink, whose URL may be secret."""
    runtime = config.runtime
    if not config.input_format.keyed and (runtime.workers or runtime.scheduler or runtime.retire):
        raise InputError("--workers, --scheduler and --retire are for keys: give --key too")
    if config.output.alerts is not None:
        config = replace(config, output=replace(config.output, alerts=None))
        return factory.add_default_alert_rate(config)
    if runtime.alert_rate is not None or runtime.accept_after is not None:
        raise InputError("--alert-rate and --accept-after are for alerts: give --alerts too")
    return config


def _create_outputs(
    config: RunConfig, inputs: Sequence[str], is_terminal: bool, whole_times: bool
) -> tuple[dict[str, SinkTarget], OutputFormatter]:
    """Return a run's sinks in the order of opening, and the formatter of its forecasts."""
    targets, output = factory.create_sink_targets(config, inputs), config.output
    if output.alerts == output.to == "-":  # the alerts replace the forecasts
        del targets["forecasts"]
        is_terminal = False
    formatter = factory.create_formatter(config, targets, is_terminal, whole_times)
    if rejects_target := factory.create_rejects_target(config, inputs):
        targets["rejects"] = rejects_target
    if output.alerts is not None:  # it closes last, because a webhook waits for its receiver
        target = factory.create_alerts_target(output.alerts, config, inputs, targets.values())
        targets = {"alerts": target} | targets
    return targets, formatter


def _log_summary(stats: ProcessorStats, has_alerts: bool) -> None:
    log.info(
        "%s links, %s self-loops dropped, %s late, %s rejected%s; %s%s",
        *(f"{count:,}" for count in stats[:4]),
        f", {stats.filtered_count:,} filtered" if stats.filtered_count else "",
        f"F {stats.f_score:.4f} over {stats.window_count:,} scored windows"
        if stats.window_count
        else "no window was scored",
        f"; {stats.alert_count:,} alert(s)" if has_alerts else "",
    )


def write_forecasts(
    compute_forecasts: Callable[[], Sequence[Forecast | Horizon]],
    config: RunConfig,
    inputs: Sequence[str],
    show_forecast: ShowForecast | None,
) -> None:
    """Open the sinks first, so that an invalid one fails before `compute_forecasts` is called."""
    targets = factory.create_sink_targets(config, inputs)
    formatter = factory.create_formatter(config, targets, bool(show_forecast))
    publisher = Publisher(targets, formatter, OutputPosition(), show_forecast=show_forecast)
    with ExitStack() as stack:
        publisher.open_sinks(stack)
        forecasts = [*list_forecasts(result) for result in compute_forecasts()]
        publisher.publish_batch(formatter.format_forecasts(forecasts))


def _add_default_lateness(config: RunConfig) -> RunConfig:
    if config.runtime.lateness is not None:
        return config
    step_us = Schedule(config.stream.window, step=config.stream.step).step_us
    lateness = f"{min(_MAX_DEFAULT_LATENESS_US, step_us // 10)}us"
    return replace(config, runtime=replace(config.runtime, lateness=lateness))


def _find_inherited_options(state: State, config: RunConfig) -> dict[str, Any]:
    """Return the saved `calendar`, `retain` and `retire`, unless `config` overrides them."""
    inherited: dict[str, Any] = {}
    runtime = config.runtime
    if runtime.calendar is None and (calendar := state["settings"].get_calendar_option()):
        log.info("--calendar is as saved, with %d day(s)", len(calendar))
        inherited["calendar"] = calendar
    for name, duration in get_saved_expiry(state).items():
        if duration and getattr(runtime, name) is None and name not in runtime.disabled_options:
            log.info("--%s is %s, as saved; --%s off turns it off", name, duration, name)
            inherited[name] = duration
    return inherited


def _create_pool(config: RunConfig, stack: ExitStack) -> WorkerPool:
    workers, scheduler = config.runtime.workers, config.runtime.scheduler
    if workers is None and scheduler is None:
        return WorkerPool()
    pool = DaskWorkerPool(stack.enter_context(connect_cluster(workers, scheduler)))
    log.info("running on %d worker(s)", pool.shard_count)
    return pool
