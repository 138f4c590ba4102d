"""A sink that publishes links or forecasts to an MQTT topic."""

import threading
from collections.abc import Iterable
from typing import Any, override

import polars as pl

from streampred.errors import InputError
from streampred.protocols import POLL_TIMEOUT_S, OutputBatch, Sink
from streampred_connectors.address import Address
from streampred_connectors.encoding.formats import (
    MAX_PACKED_BYTES,
    encode_json_lines,
    encode_messages,
    pack_lines,
)
from streampred_connectors.mqtt.session import MqttSession, create_client_id

_MAX_IN_FLIGHT = 20  # paho's own limit
_MAX_RESEND_COUNT = 5  # on successive connections, without any acknowledgement
_HEADER_BYTES = 32


class MqttSink(Sink):
    """Publishes links or forecasts to a topic, at least once."""

    def __init__(self, address: Address, rows_per_message: int) -> None:
        if {"#", "+"} & set(address.topic):
            raise InputError(f"cannot publish to {address}: an output topic cannot have wildcards")
        self.name, self._topic = str(address), address.topic
        self._rows_per_message = rows_per_message
        self._session = MqttSession(
            address, create_client_id(address, None), on_publish=self._handle_puback
        )
        self._session.connect_to_broker()
        limits = self._session.broker_limits
        self._slot_count = min(getattr(limits, "ReceiveMaximum", _MAX_IN_FLIGHT), _MAX_IN_FLIGHT)
        self._free_slots = threading.Semaphore(self._slot_count)  # one per in-flight message
        packet_bytes = getattr(limits, "MaximumPacketSize", 2 * MAX_PACKED_BYTES)
        self._max_bytes = min(
            packet_bytes - len(self._topic.encode()) - _HEADER_BYTES, MAX_PACKED_BYTES
        )

    @override
    def write_frame(self, frame: pl.DataFrame) -> None:
        self._publish_payloads(
            pack_lines(encode_json_lines(frame), self._rows_per_message, self._max_bytes)
        )

    @override
    def write_batch(self, batch: OutputBatch) -> None:
        messages = encode_messages(batch, self._rows_per_message, self._max_bytes)
        self._publish_payloads(message.value for message in messages)

    @override
    def close(self, succeeded: bool) -> None:
        self._session.close()

    def _publish_payloads(self, payloads: Iterable[bytes]) -> None:
        """Publish `payloads`, and wait until the broker has acknowledged all of them."""
        for payload in payloads:
            self._acquire_slot()
            self._session.client.publish(self._topic, payload, qos=1)
        for _ in range(self._slot_count):
            self._acquire_slot()
        self._free_slots.release(self._slot_count)
        self._session.raise_if_refused()

    def _acquire_slot(self) -> None:
        first_connection = self._session.connection_count
        while not self._free_slots.acquire(timeout=POLL_TIMEOUT_S):
            # MQTT 3.1.1 has no error response: a broker refuses a message by disconnecting.
            if self._session.connection_count > first_connection + _MAX_RESEND_COUNT:
                self._session.record_refusal(
                    "it disconnects at every attempt to publish, so the topic is not permitted or"
                    " the message is too large"
                )
            self._session.raise_if_refused()

    def _handle_puback(
        self, client: Any, userdata: Any, message_id: int, reason: Any, properties: Any
    ) -> None:
        if reason.is_failure:
            self._session.record_refusal(reason)
        self._free_slots.release()
