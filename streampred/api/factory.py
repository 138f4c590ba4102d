"""Creation of the sources and sinks that a configuration describes. It is cheap to import."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import replace
from pathlib import Path
from typing import Any

from streampred.config import DEFAULT_ALERT_RATE, OutputConfig, RunConfig, SourceConfig
from streampred.errors import InputError
from streampred.times import find_zone
lazy from streampred.api.window_limit import WindowLimit
lazy from streampred.data import Links
lazy from streampred.processing import ProcessorFactory, find_key_zones
lazy from streampred.protocols import Output, Processor, Source
lazy from streampred.protocols.requests import RequestChannel
lazy from streampred.runner.alert_tables import AlertFormatter
lazy from streampred.runner.log_throttle import OnRejects
lazy from streampred.runner.output_tables import OutputFormatter
lazy from streampred.runner.runner import Runner
lazy from streampred_connectors.bounded.trace import LinkBatchSource, SortedSource
lazy from streampred_connectors.bounded_input import BoundedInput, get_paths
lazy from streampred_connectors.http_input.source import HttpSource
lazy from streampred_connectors.pipe import PipeSource
lazy from streampred_connectors.registry import create_source
lazy from streampred_connectors.sink_registry import SinkTarget

type OnProgress = Callable[[float], None]


def is_continuous(sources: Sequence[str], config: RunConfig) -> bool:
    """Return whether a run writes its output window by window, and stops on a signal.

    `sources` is empty for a run that reads HTTP requests.
    """
    is_live = list(sources) in ([], ["-"]) or "://" in sources[0] or config.source.follow
    return is_live or config.source.speed not in (None, "max") or bool(config.runtime.state)


def list_inputs(sources: Sequence[str], config: RunConfig) -> list[str]:
    """Return the paths and URLs that no output may overwrite."""
    files = config.model.groups, config.runtime.calendar, *config.compare.predictions
    return [*sources, *(os.fspath(file) for file in files if isinstance(file, str | os.PathLike))]


def open_source(
    origin: Any,
    config: RunConfig,
    *,
    keyed: bool = False,
    on_progress: OnProgress | None = None,
    on_rejects: OnRejects | None = None,
) -> Source:
    """With `on_rejects` or a rejects file, a finished file's invalid rows do not raise an error."""
    source = create_source(
        origin,
        _complete_input_format(config),
        find_zone(config.stream.timezone),
        keyed=keyed,
        lenient=bool(on_rejects or config.source.rejects),
        on_progress=on_progress,
        on_rejects=on_rejects,
    )
    if not get_paths(origin) and config.source == SourceConfig():
        source.source_id = None  # a table in memory has no position, with keys or without
    time_passes = source.advances_when_idle or source.is_bounded or config.source.until_end
    if config.runtime.retire and not time_passes:
        raise InputError(f"no time passes for an idle key on {source.name}, so none can --retire")
    return source


def limit_windows(source: Source, processors: ProcessorFactory, config: RunConfig) -> None:
    """Make an unpaced finished trace refuse a schedule with too many windows."""
    if isinstance(source, SortedSource | PipeSource) and config.source.speed in (None, "max"):
        source.check_batches = WindowLimit(processors, config.runtime.max_windows).check_batches


def create_http_source(channel: RequestChannel, config: RunConfig) -> Source:
    input_format = _complete_input_format(config).input_format
    input_format.check_keys(allowed=True, in_records=False)
    return HttpSource(channel, input_format, find_zone(config.stream.timezone))


def open_bounded_input(
    origin: Any,
    config: RunConfig,
    *,
    keyed: bool = False,
    on_progress: OnProgress | None = None,
    on_rejects: OnRejects | None = None,
) -> BoundedInput:
    return BoundedInput(
        origin,
        _complete_input_format(config).input_format,
        find_zone(config.stream.timezone),
        window=None if config.input_format.keyed else config.stream.window,
        keyed=keyed,
        on_progress=on_progress,
        on_rejects=on_rejects,
    )


def process_links(
    batches: Iterable[Links], processor: Processor, finish: bool = False
) -> Iterator[Output]:
    """Run sorted `batches` through `processor`, and then end the stream if `finish` is true."""
    return Runner(LinkBatchSource(batches), processor).stream_outputs(finish)


def create_sink_target(to: str, config: RunConfig, inputs: Sequence[str] = ()) -> SinkTarget:
    output = config.output
    return SinkTarget(to, output.json, inputs, config.source.client_properties, output.pack)


def create_sink_targets(config: RunConfig, inputs: Sequence[str]) -> dict[str, SinkTarget]:
    """Return the sink of each output table."""
    output = config.output
    sinks = {"forecasts": output.to, "communities": output.communities, "between": output.between}
    targets = {
        table: create_sink_target(to, config, inputs)
        for table, to in sinks.items()
        if to is not None
    }
    if targets.keys() - {"forecasts"} and config.model.model != "community":
        raise InputError("--communities and --between need --model community")
    if len({target.name for target in targets.values()}) < len(targets):
        raise InputError("--to, --communities and --between each need a sink of their own")
    for target in targets.values():
        create_rejects_target(config, inputs, target.to)
    return targets


def create_rejects_target(
    config: RunConfig, inputs: Sequence[str], to: str | None = None
) -> SinkTarget | None:
    """Return the sink of rejected records, if there is one. It must differ from the sink `to`."""
    if (path := config.source.rejects) is None:
        return None
    if "://" in path or path == "-" or (to and Path(path).resolve() == Path(to).resolve()):
        raise InputError("--rejects needs a file of its own")
    return SinkTarget(path, True, inputs)


def add_default_alert_rate(config: RunConfig) -> RunConfig:
    """Return `config` with the detector turned on."""
    alert_rate = config.runtime.alert_rate or DEFAULT_ALERT_RATE
    return replace(config, runtime=replace(config.runtime, alert_rate=alert_rate))


def create_alerts_target(
    to: str, config: RunConfig, inputs: Sequence[str], others: Iterable[SinkTarget]
) -> SinkTarget:
    """Return the sink of alerts, which must differ from the sinks `others`."""
    target = SinkTarget(
        to,
        config.output.json,
        inputs,
        config.source.client_properties,
        is_for_alerts=True,
        state_directory=config.runtime.state,
    )
    if any(target.name == other.name for other in others):
        raise InputError(f"--alerts needs a sink of its own, but {target.name} has other output")
    return target


def create_alert_formatter(config: RunConfig, whole_times: bool) -> AlertFormatter:
    """A Parquet column has one type and zone, and a later alert may have a fractional time."""
    is_parquet = str(config.output.alerts).lower().endswith(".parquet")
    in_utc = is_parquet and bool(config.runtime.timezones)
    return AlertFormatter(config.input_format.keyed, whole_times and not is_parquet, in_utc)


def create_formatter(
    config: RunConfig, targets: dict[str, SinkTarget], is_terminal: bool, whole_times: bool = True
) -> OutputFormatter:
    """`targets` are the output tables' sinks, and `is_terminal` says that stdout is a terminal."""
    output = config.output
    to_terminal = is_terminal and output.to == "-" and not output.json
    has_parquet = any(target.to.lower().endswith(".parquet") for target in targets.values())
    in_utc = has_parquet and bool(config.runtime.timezones)
    is_complete = output.all_pairs and output.min_links == OutputConfig().min_links
    min_links = 0.0 if is_complete else output.min_links
    return OutputFormatter(
        tuple(targets), output.top, min_links, whole_times, to_terminal, in_utc, output.all_pairs
    )


def _complete_input_format(config: RunConfig) -> RunConfig:
    input_format = replace(
        config.input_format,
        zones=find_key_zones(config) or None,
        is_directed=config.stream.directed,
        keeps_self_loops=config.stream.self_loops == "keep",
    )
    return replace(config, input_format=input_format)
