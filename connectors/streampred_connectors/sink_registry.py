"""Selects the sink for an output path or URL."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from streampred.config.redaction import is_http_url
from streampred.data import State
from streampred.errors import InputError
from streampred.protocols import Sink
from streampred_connectors.address import Address, is_url
from streampred_connectors.files.opening import expand_paths
from streampred_connectors.files.sinks import (
    AtomicFileSink,
    ParquetDirectorySink,
    PipeSink,
    TextFileSink,
    contains_only_parts,
)
lazy from streampred_connectors.kafka.sink import KafkaSink
lazy from streampred_connectors.mqtt import MqttSink
lazy from streampred_connectors.webhook.endpoint import WebhookEndpoint
lazy from streampred_connectors.webhook.sink import WebhookSink

_SEPARATORS = frozendict({".csv": ",", ".tsv": "\t", ".jsonl": None, ".parquet": None})
_SCHEMES = "kafka://", "mqtt://"
_INVALID_ALERTS_SINK = (
    "--alerts must be -, an http://, https://, kafka:// or mqtt:// URL, or a .csv, .tsv, .jsonl or"
    " .parquet path. In a config file, write an environment variable as ${NAME}"
)


@dataclass
class SinkTarget:
    """A validated destination: `-`, a .csv, .tsv, .jsonl or .parquet path, or a URL."""

    to: str
    json: bool = False  # write JSON lines to `-`, or to a path with any other suffix
    inputs: Sequence[str] = ()  # paths and URLs that must not be overwritten
    client_properties: str | None = None
    pack: int = 1  # rows per broker message
    is_for_alerts: bool = False  # which alone may go to a webhook
    state_directory: str | os.PathLike[str] | None = None  # for a webhook's undelivered alerts

    def __post_init__(self) -> None:
        self._webhook: WebhookEndpoint | None = None
        if is_http_url(self.to):
            self._parse_webhook()
            return
        if self.is_for_alerts and is_url(self.to) and not self.to.lower().startswith(_SCHEMES):
            raise InputError(_INVALID_ALERTS_SINK)
        address = Address.from_url(self.to, self.client_properties) if is_url(self.to) else None
        self._address, self._path = address, Path(self.to).resolve()
        self._suffix = Path(self.to).suffix.lower()
        self.name = str(address or (self.to if self.to == "-" else self._path))
        # The position is stored under this id, which omits the host or directory so they can move.
        self.sink_id = f"{address.scheme} {address.topic}" if address else self._path.name
        input_addresses = map(Address.from_url, filter(is_url, self.inputs))
        if address and any(map(address.is_same_topic, input_addresses)):
            raise InputError(f"{address} is the input: write somewhere else")
        if address or self.to == "-":
            return
        is_supported = self._suffix in _SEPARATORS or (self.json and self._path.parent.is_dir())
        if self.is_for_alerts and not is_supported:  # it may be a secret URL with a mistyped scheme
            raise InputError(_INVALID_ALERTS_SINK)
        if self._suffix not in _SEPARATORS and not self.json:
            raise InputError(
                f"cannot write to {self.to}: give -, a kafka:// or mqtt:// URL, or a .csv, .tsv,"
                " .jsonl or .parquet path"
            )
        check_output_path(self.to, self.inputs)
        if self._path.is_dir() and not (
            self._suffix == ".parquet" and contains_only_parts(self._path)
        ):
            raise InputError(f"{self.to} is a directory that streampred did not write")

    def open_sink(
        self, *, append: bool = False, position: State | None = None, run_id: str | None = None
    ) -> Sink:
        """Open the destination.

        With `append`, a file grows with each write, starting from `position` if one is given.
        Otherwise it is replaced atomically when the sink closes. `run_id` identifies the writer to
        Kafka across restarts.
        """
        if self._webhook:
            directory = self.state_directory
            return WebhookSink(self._webhook, None if directory is None else Path(directory))
        if self._address and self._address.scheme == "kafka":
            return KafkaSink(self._address, self.pack, position, run_id)
        if self._address:
            return MqttSink(self._address, self.pack)
        if self.to == "-":
            # Unbuffered, so that a stalled reader cannot block the flush at exit.
            sys.stdout.flush()
            stdout = getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)
            return PipeSink("-", stdout, None if self.json else ",")
        path, separator = self._path, _SEPARATORS.get(self._suffix)
        try:
            if path.exists() and not (path.is_file() or path.is_dir()):
                return PipeSink(self.name, path.open("wb", buffering=0), separator)
            if not append:
                return AtomicFileSink(path, separator, self._suffix == ".parquet")
            if self._suffix == ".parquet":
                return ParquetDirectorySink(path, position)
            return TextFileSink(path, separator, position)
        except PermissionError:
            raise InputError(f"cannot write to {self.to}: permission denied") from None

    def _parse_webhook(self) -> None:
        if not self.is_for_alerts:
            raise InputError(
                "only --alerts can post to an http:// or https:// URL: give -, a kafka:// or"
                " mqtt:// URL, or a path"
            )
        self._webhook = WebhookEndpoint(self.to, self.client_properties)
        self.to = self.name = self._webhook.name  # without the URL's secrets
        self.sink_id = "webhook"


def check_output_path(to: str, inputs: Sequence[str]) -> None:
    """Raise InputError if writing to `to` would overwrite `inputs`, or its directory is missing."""
    path = Path(to).resolve()
    input_paths = expand_paths(name for name in inputs if not is_url(name))
    if any(_is_same_file(path, name) for name in [*inputs, *input_paths]) or any(
        Path(name).resolve().parent == path for name in input_paths
    ):
        raise InputError(f"{to} is the input: write somewhere else")
    if not path.parent.is_dir():
        raise InputError(f"cannot write to {to}: no such file or directory")


def _is_same_file(path: Path, input_path: str) -> bool:
    if input_path == "-":
        return path.is_file() and os.path.samestat(path.stat(), os.fstat(0))
    return path == Path(input_path).resolve() or (
        path.exists() and os.path.exists(input_path) and path.samefile(input_path)
    )
