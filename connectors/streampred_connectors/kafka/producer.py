"""A Kafka producer with bounded memory, bounded waits, and precise errors for oversized records."""

import threading
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from kafka import KafkaProducer, errors

from streampred_connectors.kafka.client import TopicClient

RECORD_OVERHEAD_BYTES = 500  # generous for a batch header and a key, or for a record's objects

_MAX_UNSENT_BYTES = 8 << 20  # kafka-python's own buffer is unbounded
_RESPONSE_TIMEOUT_S = 30
_CLOSE_TIMEOUT_S = 0.5
_TRANSACTION_OPTIONS = frozendict(
    transaction_timeout_ms=10 * 60_000,
    request_timeout_ms=8000,  # a host that crashes does not close its connections
    retry_backoff_ms=10,
)
_SIZE_ERRORS = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)


class Record(NamedTuple):
    """The arguments of `KafkaProducer.send`, in its order."""

    value: bytes
    key: bytes | None = None
    headers: list[tuple[str, bytes]] | None = None
    partition: int | None = None

    @property
    def size_bytes(self) -> int:
        size_bytes = len(self.value) + len(self.key or b"")
        for name, value in self.headers or ():
            size_bytes += len(name) + len(value)
        return size_bytes


class RecordTooLargeError(Exception):
    """`record` was refused. All earlier records were written, and no later one was sent."""

    def __init__(self, record: Record) -> None:
        self.record = record


class Producer:
    """Writes to the topic of `client`. After any exception, close it and create another."""

    def __init__(
        self,
        client: TopicClient,
        max_batch_bytes: int,
        max_request_bytes: int,
        transactional_id: str | None = None,
    ) -> None:
        self._topic, self._max_acknowledged_bytes = client.topic, 0
        # Only a transaction is safe to repeat. Other writes rely on kafka-python's retries.
        self._timeout_s = _RESPONSE_TIMEOUT_S if transactional_id else None
        self._producer = client.create_client(
            _SplitDetectingProducer,
            transactional_id=transactional_id,
            batch_size=max_batch_bytes,
            max_request_size=max_request_bytes,
            linger_ms=20,
            metrics_enabled=False,
            **(_TRANSACTION_OPTIONS if transactional_id else {}),
        )

    @property
    def has_split_batch(self) -> bool:
        """Whether the broker refused a batch as too large, so that it was resent in parts."""
        return bool(self._producer.has_split_batch)

    def init_transactions(self) -> None:
        """Fence the previous producer with this transactional id, which ends its transaction."""
        self._producer.init_transactions()

    def commit_records(self, records: Iterable[Record]) -> int:
        """Send `records` in one transaction, and return the last offset."""
        self._producer.begin_transaction()
        last_offset = self.send_records(records)
        result: Future[None] = Future()

        def commit_transaction() -> None:
            try:
                result.set_result(self._producer.commit_transaction())
            except Exception as error:
                result.set_exception(error)

        # kafka-python's commit has no timeout.
        threading.Thread(target=commit_transaction, daemon=True).start()
        try:
            result.result(self._timeout_s)
        except TimeoutError:
            raise errors.KafkaTimeoutError(f"no commit within {self._timeout_s} s") from None
        return last_offset

    def send_records(self, records: Iterable[Record]) -> int:
        """Send `records`, wait for the acknowledgements, and return the last offset or -1."""
        futures: list[Any] = []
        unsent_bytes, last_offset = 0, -1
        for record in records:
            size_bytes = record.size_bytes
            is_largest = size_bytes > self._max_acknowledged_bytes
            if futures and (is_largest or unsent_bytes > _MAX_UNSENT_BYTES):
                self._wait_for_futures(futures)
                futures, unsent_bytes = [], 0
            if is_largest:
                last_offset = self._send_alone(record)
            else:
                futures.append(self._producer.send(self._topic, *record))
                unsent_bytes += size_bytes + RECORD_OVERHEAD_BYTES
        return self._wait_for_futures(futures) if futures else last_offset

    def close(self) -> None:
        self._producer.close(_CLOSE_TIMEOUT_S)

    def _send_alone(self, record: Record) -> int:
        """A refusal fails every pending record, including those that the broker has written."""
        try:
            offset = self._wait_for_futures([self._producer.send(self._topic, *record)])
        except _SIZE_ERRORS:
            raise RecordTooLargeError(record) from None
        self._max_acknowledged_bytes = record.size_bytes
        return offset

    def _wait_for_futures(self, futures: list[Any]) -> int:
        self._producer.flush(self._timeout_s)
        for future in futures:
            metadata = future.get(self._timeout_s)
        return int(metadata.offset)


class _SplitDetectingProducer(KafkaProducer):  # type: ignore[misc]
    has_split_batch = False

    def flush(self, timeout: float | None = None) -> None:
        """Never raise: the futures report failures, and `close` would leave its thread running."""
        with suppress(errors.KafkaTimeoutError):
            try:
                super().flush(timeout)
            except errors.UnknownError:  # a batch that it waited for was replaced by its halves
                self.has_split_batch = True
