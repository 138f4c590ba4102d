"""A sink that writes links, or forecasts and alerts in transactions, to a Kafka topic."""

import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain, cycle
from typing import override

import polars as pl
from kafka import errors

from streampred.data import State
from streampred.errors import InputError, log
from streampred.protocols import OutputBatch, Sink
from streampred_connectors.address import Address
from streampred_connectors.encoding.formats import (
    MAX_PACKED_BYTES,
    encode_json_lines,
    encode_messages,
    pack_lines,
)
from streampred_connectors.kafka.client import TopicClient
from streampred_connectors.kafka.markers import MarkerSet
from streampred_connectors.kafka.producer import (
    RECORD_OVERHEAD_BYTES,
    Producer,
    Record,
    RecordTooLargeError,
)

_MAX_BATCH_BYTES = 1 << 18
_STALL_WARNING_S, _RETRY_INTERVAL_S = 10, 0.5
_WRITER_HEADER, _START_HEADER = "streampred-writer", "streampred-start-us"
_KEY_HEADER = "streampred-key"
_FORECAST_PARTITION = 0  # one partition keeps forecasts in order, and each marker after its rows
_FATAL_ERRORS = (
    errors.ClusterAuthorizationFailedError,
    errors.TopicAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailedError,
    errors.InvalidRecordError,
    errors.InvalidTransactionTimeoutError,
    errors.UnsupportedVersionError,
)


def _raise_if_fatal(error: Exception) -> None:
    """Transaction errors arrive wrapped in a generic KafkaError, or only named in its message."""
    for error_type in _FATAL_ERRORS:
        if isinstance(error, error_type):
            raise error
        if error_type.__name__ in str(error):
            raise error_type


class KafkaSink(Sink):
    """Writes each forecast and each alert exactly once.

    A forecast's rows and marker are committed in one transaction. After a restart or a failure, the
    markers that `run_id` wrote after `position` show which forecasts to skip. An alert is one
    record without a marker, and its record key identifies it.
    """

    def __init__(
        self, address: Address, rows_per_message: int, position: State | None, run_id: str | None
    ) -> None:
        self.name, self._rows_per_message = str(address), rows_per_message
        self._transactional_id = f"streampred-{run_id or uuid.uuid4().hex}"
        self._producers: dict[str | None, Producer] = {}  # by transactional id
        self._client = client = TopicClient(address)
        with ExitStack() as on_failure, client.translate_errors():
            on_failure.callback(client.close)
            topic = client.call_with_reconnects(client.ensure_topic)
            # A limit may be unreadable or may change, so each refusal by the broker lowers it.
            limits = client.call_with_reconnects(client.fetch_size_limits)
            self._limit_bytes, self._max_request_bytes = limits
            on_failure.pop_all()
        self._partitions = cycle(topic.partitions)
        position = position or {"topic_id": topic.id, "offset": None}
        self._topic_id = position["topic_id"]
        # Each marker before `_offset` is in `_published`, or the run has passed its forecast.
        self._offset: int | None = position["offset"]
        self._published = MarkerSet(position.get("published", ()))
        self._published_alerts: set[str] = set(position.get("published_alerts", ()))

    @override
    def write_frame(self, frame: pl.DataFrame) -> None:
        """Partition by the "key" column or else round-robin, so every partition's time advances."""
        records = self._encode_frame(frame)
        with self._client.translate_errors():
            while True:
                try:
                    self._ensure_producer(None).send_records(records)
                    break
                except RecordTooLargeError as error:
                    self._reduce_record_size(error.record)
                    records = self._repack_records(chain([error.record], records))
        self._reduce_batch_size_if_split()

    @override
    def write_batch(self, batch: OutputBatch) -> None:
        self._write_transaction(partial(self._commit_batch, batch))

    @override
    def write_alerts(self, frame: pl.DataFrame) -> None:
        self._write_transaction(partial(self._commit_alerts, frame))

    @override
    def commit_position(self) -> State:
        if self._transactional_id not in self._producers:
            self._commit_with_retries(None)
        return {
            "topic_id": self._topic_id,
            "offset": self._offset,
            "published": self._published.export_ranges(),
            "published_alerts": sorted(self._published_alerts),
        }

    @override
    def close(self, succeeded: bool) -> None:
        self._close_producers()
        self._client.close()

    def _encode_frame(self, frame: pl.DataFrame) -> Iterator[Record]:
        lines = encode_json_lines(frame)
        if "key" not in frame.columns:
            for value in self._pack_lines(lines):
                yield Record(value, partition=next(self._partitions))
            return
        lines_by_key: defaultdict[str, list[bytes]] = defaultdict(list)
        for key, line in zip(frame["key"], lines, strict=True):
            lines_by_key[key].append(line)
        for key, lines in lines_by_key.items():
            yield from (Record(value, key.encode()) for value in self._pack_lines(lines))

    def _repack_records(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            for value in self._pack_lines(record.value.split(b"\n")):
                yield record._replace(value=value)

    def _pack_lines(self, lines: list[bytes]) -> list[bytes]:
        return pack_lines(lines, self._rows_per_message, self._get_max_packed_bytes())

    def _get_max_packed_bytes(self) -> int:
        return min(MAX_PACKED_BYTES, self._limit_bytes - RECORD_OVERHEAD_BYTES)

    def _reduce_record_size(self, record: Record) -> None:
        """Pack fewer rows than the refused `record` has, or raise InputError if it has only one."""
        if b"\n" not in record.value:
            raise InputError(
                f"{self.name}: a record of {record.size_bytes} bytes with a single row or marker"
                " exceeds the size limit: increase the topic's max.message.bytes"
            ) from None
        self._limit_bytes = min(self._limit_bytes, len(record.value) // 2)
        self._close_producers()

    def _reduce_batch_size_if_split(self) -> None:
        if any(producer.has_split_batch for producer in self._producers.values()):
            self._limit_bytes = min(self._limit_bytes, _MAX_BATCH_BYTES) // 2
            self._close_producers()

    def _ensure_producer(self, transactional_id: str | None) -> Producer:
        if transactional_id not in self._producers:
            self._producers[transactional_id] = producer = Producer(
                self._client,
                min(self._limit_bytes, _MAX_BATCH_BYTES),
                self._max_request_bytes,
                transactional_id,
            )
            if transactional_id:
                producer.init_transactions()
                self._load_markers()
        return self._producers[transactional_id]

    def _close_producers(self) -> None:
        while self._producers:
            self._producers.popitem()[1].close()

    def _write_transaction(self, commit: Callable[[Producer], None]) -> None:
        # kafka-python retries without logging while the broker is down.
        timer = threading.Timer(_STALL_WARNING_S, log.warning, ["still waiting for %s", self.name])
        timer.daemon = True
        timer.start()
        try:
            self._commit_with_retries(commit)
        finally:
            timer.cancel()
        self._reduce_batch_size_if_split()

    def _commit_with_retries(self, commit: Callable[[Producer], None] | None) -> None:
        """A failed commit may have succeeded, so each retry starts a producer and reads markers."""
        has_failed = False
        with self._client.translate_errors():
            while True:
                try:
                    producer = self._ensure_producer(self._transactional_id)
                    if commit:
                        commit(producer)
                    break
                except RecordTooLargeError as error:
                    self._reduce_record_size(error.record)
                except errors.KafkaError as error:
                    _raise_if_fatal(error)
                    if not has_failed:
                        log.warning("cannot write to %s (%s): retrying", self.name, error)
                    has_failed = True
                    self._close_producers()
                    time.sleep(_RETRY_INTERVAL_S)
        if has_failed:
            log.info("%s is reachable again", self.name)

    def _load_markers(self) -> None:
        """Note the markers and alerts that earlier producers committed after `_offset`."""
        client, topic_id = self._client, self._client.ensure_topic().id
        if topic_id != self._topic_id:
            self._topic_id, self._offset, self._published = topic_id, 0, MarkerSet()
            self._published_alerts.clear()
        with client.create_consumer(isolation_level="read_uncommitted") as consumer:
            first_offset, end_offset = (
                client.fetch_offsets(method, [_FORECAST_PARTITION])[_FORECAST_PARTITION]
                for method in (consumer.beginning_offsets, consumer.end_offsets)
            )
        if self._offset is not None and max(self._offset, first_offset) < end_offset:
            self._read_markers(max(self._offset, first_offset), end_offset)
        self._offset = end_offset

    def _read_markers(self, first_offset: int, end_offset: int) -> None:
        partition = self._client.get_partition(_FORECAST_PARTITION)
        with self._client.create_consumer(fetch_max_wait_ms=50) as consumer:
            consumer.assign([partition])
            consumer.seek(partition, first_offset)
            while consumer.position(partition) < end_offset:
                for record in consumer.poll(100, 10_000).get(partition, ()):
                    headers = dict(record.headers)
                    if headers.get(_WRITER_HEADER) != self._transactional_id.encode():
                        continue
                    if _START_HEADER in headers:
                        stream_key = (headers.get(_KEY_HEADER) or b"").decode()
                        self._published.add_markers([(stream_key, int(headers[_START_HEADER]))])
                    else:
                        self._published_alerts.add(record.key.decode())

    def _commit_alerts(self, frame: pl.DataFrame, producer: Producer) -> None:
        keys = encode_json_lines(frame.select("id", "status"))  # so compaction keeps both rows
        headers = [(_WRITER_HEADER, self._transactional_id.encode())]
        records = [
            Record(value, key, headers, _FORECAST_PARTITION)
            for key, value in zip(keys, encode_json_lines(frame), strict=True)
            if key.decode() not in self._published_alerts
        ]
        if records:
            self._offset = 1 + producer.commit_records(iter(records))
        self._published_alerts.difference_update(key.decode() for key in keys)

    def _commit_batch(self, batch: OutputBatch, producer: Producer) -> None:
        forecasts = list(zip(batch.stream_keys, batch.starts_us, strict=True))
        unpublished = {
            (stream_key, start_us)
            for stream_key, start_us in forecasts
            if (stream_key or "", start_us) not in self._published
        }
        if unpublished:
            messages = encode_messages(batch, self._rows_per_message, self._get_max_packed_bytes())
            self._offset = 1 + producer.commit_records(
                Record(
                    value,
                    key,
                    self._create_headers(stream_key, start_us) if is_marker else None,
                    _FORECAST_PARTITION,
                )
                for stream_key, start_us, key, value, is_marker in messages
                if (stream_key, start_us) in unpublished
            )
        for stream_key, start_us in forecasts:
            self._published.drop_passed_ranges(stream_key or "", start_us)

    def _create_headers(self, stream_key: str | None, start_us: int) -> list[tuple[str, bytes]]:
        headers = [
            (_WRITER_HEADER, self._transactional_id.encode()),
            (_START_HEADER, b"%d" % start_us),
        ]
        return headers if stream_key is None else [*headers, (_KEY_HEADER, stream_key.encode())]
