"""A source that subscribes to an MQTT topic filter."""

import math
import queue
import time
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any, NamedTuple, override

from streampred.config import InputFormatConfig
from streampred.data import MAX_RECORD_BYTES, SourceBatch, State
from streampred.errors import log
from streampred.protocols import POLL_TIMEOUT_S, AcknowledgingSource, SourceStatus
from streampred_connectors.address import Address
from streampred_connectors.decoding.records import RecordDecoder
from streampred_connectors.mqtt.loss_detector import DeliveryState, LossDetector
from streampred_connectors.mqtt.session import MqttSession, create_client_id, matches_filter

_MAX_QUEUED_BYTES, _MESSAGE_OVERHEAD_BYTES = 64 << 20, 200
_MAX_BATCH_BYTES = 4 << 20
_PAUSE_S = 1.0  # without a message, after which the broker's queue is taken to be empty
# Each subscription to this topic is answered with a retained message. Its payload identifies
# mosquitto, and its packet id reveals a loss that no later message has revealed yet.
_VERSION_TOPIC = "$SYS/broker/version"
_MIN_BURST_MESSAGES = 20  # fewer messages are unlikely to have filled a queue


class _Message(NamedTuple):
    connection: int
    packet_id: int  # 0 at QoS 0
    is_resent: bool
    is_retained: bool
    topic: str
    payload: bytes


class _Connected(NamedTuple):
    connection: int
    has_session: bool


@dataclass(slots=True)
class _Entry:
    """An event that has been checked for a loss, and awaits its batch."""

    follows_gap: bool
    state: DeliveryState  # after this event
    message: _Message | None = None
    has_links: bool = False  # whether the message is to be decoded


class MqttSource(AcknowledgingSource):
    """Acknowledges only the messages that are durable. Resuming relies on the broker's session."""

    def __init__(self, address: Address, input_format: InputFormatConfig, zone: tzinfo) -> None:
        self._address, self.name, self.source_id = address, str(address), f"mqtt {address.topic}"
        self._decoder = RecordDecoder(input_format, zone, self.name)
        self._backlog_decoder = RecordDecoder(input_format, zone, self.name)
        self._is_reachable = True

    @override
    @contextmanager
    def open_at(self, position: State | None, run_id: str | None) -> Iterator[None]:
        self._queue: queue.SimpleQueue[_Message | _Connected] = queue.SimpleQueue()
        self._enqueued_bytes = self._dequeued_bytes = 0  # each is written by one thread only
        self._entries: deque[_Entry] = deque()
        self._unacknowledged: list[_Message] = []
        self._payload_hashes: dict[int, int] = {}  # by packet id
        self._burst_count, self._paused_at = 0, math.inf
        self._has_logged_foreign_topic = False
        self._subscription_id: int | None = 0  # of the SUBSCRIBE packet; None once it is answered
        saved = position or {}
        if "decoder" in saved or saved.get("messages"):
            for decoder in (self._decoder, self._backlog_decoder):
                decoder.import_state(saved.get("decoder"))
        self._message_count: int = saved.get("messages", 0)
        self._expects_session = bool(run_id and position)
        self._detector = LossDetector(self.name, DeliveryState(**saved.get("delivery", {})))
        # A position without this key belongs to a session that was not specific to its topic.
        self._has_own_session: bool = saved.get("has_own_session", not position)
        self._shared_client_id = self._find_shared_client_id(run_id)
        self._session = MqttSession(
            self._address,
            self._shared_client_id or create_client_id(self._address, run_id),
            run_id is not None,
            self._handle_connect,
            on_message=self._handle_message,
            on_subscribe=self._handle_suback,
        )
        self._session.connect_to_broker()
        with closing(self._session):
            try:
                yield
            finally:
                self._detector.log_losses()

    @override
    def poll_batch(self, timeout_s: float, paused: Collection[int]) -> SourceBatch:
        self._session.raise_if_refused()
        if not self._entries:
            self._read_events(timeout_s)
        if not self._entries:
            return SourceBatch()
        # A batch's gap precedes its first link, so the batch ends before the next gap.
        entries = [self._entries.popleft()]
        while self._entries and not self._entries[0].follows_gap:
            entries.append(self._entries.popleft())
        messages = [(entry.message, entry.has_links) for entry in entries if entry.message]
        self._unacknowledged += (message for message, _ in messages if message.packet_id)
        batch = SourceBatch(gaps=[0] if entries[0].follows_gap else [])
        if payloads := [message.payload for message, has_links in messages if has_links]:
            first_number = self._message_count + 1
            self._message_count += len(payloads)
            self._decoder.decode_records(
                payloads, range(first_number, self._message_count + 1)
            ).add_to_batch(batch)
        batch.position = {
            "messages": self._message_count,
            "has_own_session": self._has_own_session,
            "delivery": entries[-1].state._asdict(),
            "decoder": self._decoder.export_state(),
        }
        return batch

    @override
    def get_status(self) -> SourceStatus:
        return SourceStatus(self._is_reachable)

    @override
    def find_drained_partitions(self) -> Collection[int] | None:
        self._is_reachable = self._session.client.is_connected()
        if not self._is_reachable:
            return None
        is_unverified = self._detector.state.has_unverified_backlog
        return [] if self._entries or is_unverified or not self._queue.empty() else self.partitions

    @property
    @override
    def has_unacknowledged(self) -> bool:
        return bool(self._unacknowledged)

    @override
    def acknowledge_batches(self) -> None:
        for message in self._unacknowledged:
            # After a reconnection the broker resends the message, and may reuse its id.
            if message.connection == self._session.connection_count:
                self._session.client.ack(message.packet_id, qos=1)
        self._unacknowledged.clear()

    def _find_shared_client_id(self, run_id: str | None) -> str | None:
        """Return the client id to use, if its session may hold other subscriptions."""
        properties = self._address.properties
        if client_id := properties.get("mqtt.client.id"):
            return client_id
        if run_id and not self._has_own_session:
            return properties.get("client.id") or f"streampred-{run_id}"
        return None

    def _read_events(self, timeout_s: float) -> None:
        """Move up to one batch of events from the network thread's queue to `_entries`."""
        entries, stop_bytes = self._entries, self._dequeued_bytes + _MAX_BATCH_BYTES
        with suppress(queue.Empty):
            while self._dequeued_bytes < stop_bytes:
                event = self._queue.get(not entries, timeout_s)
                if isinstance(event, _Message):
                    entries.append(self._check_message(event))
                else:
                    entries.append(self._check_connection(event))
        if entries or not self._session.client.is_connected():
            self._paused_at = math.inf
            if self._detector.is_reading_backlog:
                self._mark_time_jumps()
        else:
            self._paused_at = min(self._paused_at, time.monotonic())
            if time.monotonic() >= self._paused_at + _PAUSE_S:
                self._check_pause()

    def _check_connection(self, event: _Connected) -> _Entry:
        detector = self._detector
        if not event.has_session:
            self._payload_hashes.clear()
            if detector.state.is_mosquitto and event.connection > 1:
                self._request_version()
        follows_gap = detector.record_connection(event.has_session, self._expects_session)
        self._expects_session = True
        self._burst_count = _MIN_BURST_MESSAGES * event.has_session
        return _Entry(follows_gap, detector.state)

    def _check_message(self, message: _Message) -> _Entry:
        detector, follows_gap, is_duplicate = self._detector, False, False
        self._dequeued_bytes += len(message.payload) + _MESSAGE_OVERHEAD_BYTES
        self._burst_count += 1
        if message.packet_id and detector.state.is_mosquitto:  # whose ids are rarely reused
            previous_hash = self._payload_hashes.get(message.packet_id)
            self._payload_hashes[message.packet_id] = payload_hash = hash(message.payload)
            is_duplicate = message.is_resent and payload_hash == previous_hash
        if message.packet_id and not is_duplicate:
            follows_gap = detector.record_packet(message.packet_id, message.is_resent)
        if is_version := message.topic == _VERSION_TOPIC:
            detector.identify_broker(message.payload)
        # A retained message is an old one, which the broker repeats at every subscription.
        is_skipped = is_duplicate or is_version or message.is_retained
        if has_links := not (is_skipped or self._is_foreign(message.topic)):
            follows_gap |= detector.record_message()
        return _Entry(follows_gap, detector.state, message, has_links)

    def _is_foreign(self, topic: str) -> bool:
        """Return whether `topic` was sent for another subscription in a shared session."""
        if not self._shared_client_id or matches_filter(self._address.topic, topic):
            return False
        if not self._has_logged_foreign_topic:
            log.warning(
                "%s: ignoring the messages of another subscription in the broker's session."
                " Set mqtt.client.id to a new name to start a separate session",
                self.name,
            )
        self._has_logged_foreign_topic = True
        return True

    def _check_pause(self) -> None:
        detector = self._detector
        if detector.record_pause():
            self._entries.append(_Entry(True, detector.state))
        if detector.state.is_mosquitto and self._burst_count >= _MIN_BURST_MESSAGES:
            self._burst_count = 0
            self._request_version()

    def _mark_time_jumps(self) -> None:
        entries = [entry for entry in self._entries if entry.has_links]
        if payloads := [entry.message.payload for entry in entries if entry.message]:
            links = self._backlog_decoder.decode_records(payloads, range(len(payloads))).links
            if links.positions is not None:
                for index in links.positions[self._detector.find_time_jumps(links.t_us)]:
                    entries[index].follows_gap = True

    def _request_version(self) -> None:
        self._session.client.subscribe(_VERSION_TOPIC, qos=1)

    def _handle_connect(self, has_session: bool) -> None:
        connection = self._session.connection_count
        # Only on the first connection, because some brokers disconnect a client that requests it.
        if connection == 1 and not (has_session and self._detector.state.is_mosquitto):
            self._request_version()
        self._queue.put(_Connected(connection, has_session))
        try:
            _, self._subscription_id = self._session.client.subscribe(self._address.topic, qos=1)
        except ValueError as error:
            self._subscription_id = None
            self._session.record_refusal(error)

    def _handle_suback(
        self, client: Any, userdata: Any, message_id: int, reasons: Any, properties: Any
    ) -> None:
        if message_id != self._subscription_id:
            return
        self._subscription_id = None
        if reasons[0].is_failure:
            self._session.record_refusal(reasons[0])
        else:
            log.info("subscribed to %s", self.name)

    def _handle_message(self, client: Any, userdata: Any, message: Any) -> None:
        """Enqueue `message`. Blocking while the queue is full applies backpressure."""
        while self._enqueued_bytes - self._dequeued_bytes > _MAX_QUEUED_BYTES:
            if self._session.is_closed:
                return
            time.sleep(POLL_TIMEOUT_S)
        payload = message.payload[: MAX_RECORD_BYTES + 1]
        self._enqueued_bytes += len(payload) + _MESSAGE_OVERHEAD_BYTES
        connection, packet_id = self._session.connection_count, message.mid if message.qos else 0
        self._queue.put(
            _Message(connection, packet_id, message.dup, message.retain, message.topic, payload)
        )
