"""Selects the source for a path, a URL or an in-memory input."""

import math
from datetime import tzinfo
from typing import Any

from streampred.config import RunConfig, SourceConfig
from streampred.data import RejectedRecord
from streampred.errors import InputError
from streampred.protocols import Source
from streampred.times import parse_duration_us
from streampred_connectors.address import Address, is_url
from streampred_connectors.bounded.pacing import parse_speed
from streampred_connectors.bounded.tables import OnProgress, OnRejects
from streampred_connectors.bounded.trace import LinkBatchSource, TraceSource
from streampred_connectors.bounded_input import BoundedInput, get_paths
from streampred_connectors.files.finished_file import OrderMonitor, list_file_options
from streampred_connectors.files.follow import FollowedFileSource
from streampred_connectors.files.opening import is_pipe
from streampred_connectors.pipe import PipeSource
lazy from streampred_connectors.kafka.source import KafkaSource
lazy from streampred_connectors.mqtt import MqttSource


def create_source(
    origin: Any,
    config: RunConfig,
    zone: tzinfo,
    *,
    keyed: bool = False,
    lenient: bool = False,
    on_progress: OnProgress = None,
    on_rejects: OnRejects = None,
) -> Source:
    """Return an unopened source for `origin`: paths, a broker URL, a frame or a list of links.

    An unkeyed frame or list with no source option has no position, and passes its bad rows to
    `on_rejects`. Any other bounded input is a resumable trace, whose bad rows are rejected records
    in its batches if `lenient` is true. Otherwise a bad row in a bounded input raises InputError.
    """
    input_format, options = config.input_format, config.source
    paths, speed = get_paths(origin), parse_speed(options.speed)
    path = paths[0] if len(paths) == 1 else None
    address = Address.from_url(path, options.client_properties) if path and is_url(path) else None
    is_kafka = address is not None and address.scheme == "kafka"
    input_format.check_keys(keyed, is_kafka)
    if not is_kafka and (options.start is not None or options.until_end):
        raise InputError("--from and --until-end are for a kafka:// source")
    if options.follow and (path is None or address):
        raise InputError("--follow is for one file")
    if path is not None and (address or options.follow or path == "-"):
        if speed < math.inf:
            raise InputError("--speed paces a finished file, not a live source")
        source = _create_live_source(path, address, config, zone)
        source.dedupe = input_format.dedupe
        return source
    is_resumable = bool(paths) or keyed or options != SourceConfig()
    rejects: list[RejectedRecord] = []
    if is_resumable:
        on_rejects = rejects.extend if lenient else None
    bounded = BoundedInput(
        origin,
        input_format,
        zone,
        window=config.stream.window,
        keyed=keyed,
        on_progress=on_progress,
        on_rejects=on_rejects,
    )
    if bounded.is_iterator:
        raise InputError("the options of live sources are for paths and URLs, not iterators")
    if is_resumable:
        return TraceSource(bounded, rejects, speed)
    return LinkBatchSource(bounded.read_sorted(), bounded.name, bounded)


def _create_live_source(
    path: str, address: Address | None, config: RunConfig, zone: tzinfo
) -> Source:
    input_format, options = config.input_format, config.source
    order = OrderMonitor(
        parse_duration_us(config.runtime.lateness or 0, "lateness", allow_zero=True),
        parse_duration_us(config.stream.window, "window"),
    )
    if not address and is_pipe(path):
        return PipeSource(path, input_format, zone, order, is_journaled=bool(config.runtime.state))
    if file_options := list_file_options(input_format):
        raise InputError(f"{file_options[0]} is for finished files and pipes")
    if address and address.scheme == "kafka":
        return KafkaSource(
            address, input_format, zone, options.start, options.until_end, options.accept_gap
        )
    if address:
        return MqttSource(address, input_format, zone)
    return FollowedFileSource(path, input_format, zone, options.accept_gap, order)
