"""A paho-mqtt session, which negotiates the protocol version and reconnects automatically."""

import hashlib
import ssl
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from streampred import extras
from streampred.errors import InputError, log
from streampred_connectors.address import (
    CONNECT_TIMEOUT_S,
    Address,
    BrokerError,
    create_tls_context,
)
from streampred_connectors.property_rules import is_mqtt_tls_enabled

try:
    from paho.mqtt import client as mqtt
    from paho.mqtt.enums import CallbackAPIVersion
    from paho.mqtt.packettypes import PacketTypes
    from paho.mqtt.properties import Properties
except ImportError:
    raise extras.create_missing_error("mqtt", "MQTT") from None

_PERSISTENT_EXPIRY_S, _TEMPORARY_EXPIRY_S = 7 * 86400, 600
_CONNACK_TIMEOUT_S = 10
_UNSUPPORTED_VERSION_CODE = 0x84
_LIMIT_REASON_CODES = (0x93, 0x95, 0x9B)  # too many in flight, packet too large, QoS not supported
_RECEIVE_MAXIMUM = 65_535  # the protocol's limit; brokers drop what they cannot send or queue
_TLS_PORT = 8883


def create_client_id(address: Address, run_id: str | None) -> str:
    """Return an id that no other run or topic has, because the id selects the broker's session.

    By default it has 23 characters, the most that every broker must accept.
    """
    digest = hashlib.sha256(f"{run_id or uuid.uuid4()} {address.topic}".encode()).hexdigest()
    return f"{address.properties.get('client.id') or 'streampred'}-{digest[:12]}"


def matches_filter(topic_filter: str, topic: str) -> bool:
    if topic_filter.startswith("$share/"):
        topic_filter = topic_filter.split("/", 2)[-1]
    return mqtt.topic_matches_sub(topic_filter, topic)


class MqttSession:
    """If `is_persistent`, the broker keeps the subscription and queues its messages between runs.

    `callbacks` are paho's, such as `on_message`. They and `on_connect`, which is told whether the
    broker still had the session, are called on the network thread.
    """

    def __init__(
        self,
        address: Address,
        client_id: str,
        is_persistent: bool = False,
        on_connect: Callable[[bool], None] = lambda has_session: None,
        **callbacks: Callable[..., None],
    ) -> None:
        self._address, self._client_id, self._is_persistent = address, client_id, is_persistent
        self._on_connect, self._callbacks = on_connect, callbacks
        self.connection_count = 0
        self.broker_limits: Any = None  # the CONNACK properties, which paho does not enforce
        self._handshake_ended, self._refusal, self.is_closed = threading.Event(), "", False

    def connect_to_broker(self) -> None:
        """Connect with MQTT 5, or else with 3.1.1. A failure leaves no connection open."""
        address = self._address
        if address.hosts[0][1] == _TLS_PORT and "mqtt.tls" not in address.properties:
            raise InputError(
                f"{address}: port {_TLS_PORT} is for TLS, so set mqtt.tls in --client-properties"
            )
        # Some 3.1.1 brokers refuse version 5 by closing the connection. So does a proxy whose
        # broker is still starting, which is why version 5 is tried twice.
        for protocol in (mqtt.MQTTv5, mqtt.MQTTv5, mqtt.MQTTv311):
            self.client, self.connection_count = self._create_client(protocol), 0
            try:
                self._open_connection()
                self._handshake_ended.wait(_CONNACK_TIMEOUT_S)
            finally:
                if not (is_connected := self.connection_count > 0):
                    self._stop_client()
            if is_connected:
                if protocol != mqtt.MQTTv5:
                    log.info("%s does not accept MQTT 5: using MQTT 3.1.1", address)
                return
            self.raise_if_refused()
        raise BrokerError(
            f"{address} accepts neither MQTT 5 nor 3.1.1: does it need mqtt.tls=true, or a client"
            " certificate?"
        )

    def record_refusal(self, reason: object) -> None:
        """Store a failure from the network thread, for `raise_if_refused` to raise."""
        self._refusal = str(reason).lower()

    def raise_if_refused(self) -> None:
        if self._refusal:
            raise InputError(f"{self._address} refused: {self._refusal}; check --client-properties")

    def close(self) -> None:
        self.is_closed = True
        self._stop_client()

    def _create_client(self, protocol: Any) -> mqtt.Client:
        properties = self._address.properties
        client = mqtt.Client(
            CallbackAPIVersion.VERSION2,
            self._client_id,
            # A 3.1.1 session has no expiry, so it is kept only if a later run will resume it.
            clean_session=None if protocol == mqtt.MQTTv5 else not self._is_persistent,
            protocol=protocol,
            manual_ack=True,
        )
        if username := properties.get("mqtt.username"):
            client.username_pw_set(username, properties.get("mqtt.password"))
        if is_mqtt_tls_enabled(properties):
            client.tls_set_context(create_tls_context(properties))
        client.reconnect_delay_set(1, 2)
        client.on_connect, client.on_disconnect = self._handle_connect, self._handle_disconnect
        for name, callback in self._callbacks.items():
            setattr(client, name, callback)
        return client

    def _open_connection(self) -> None:
        options: dict[str, Any] = {}
        if self.client.protocol == mqtt.MQTTv5:
            options["properties"] = properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.ReceiveMaximum = _RECEIVE_MAXIMUM
            properties.SessionExpiryInterval = _TEMPORARY_EXPIRY_S
            if self._is_persistent:
                options["clean_start"] = False
                properties.SessionExpiryInterval = _PERSISTENT_EXPIRY_S
        deadline, has_logged = time.monotonic() + CONNECT_TIMEOUT_S, False
        while True:
            try:
                self.client.connect(*self._address.hosts[0], **options)
                break
            except ssl.SSLError as error:
                raise InputError(f"{self._address}: TLS failed ({error.reason})") from None
            except OSError as error:
                if time.monotonic() > deadline:
                    raise BrokerError(f"cannot reach {self._address}: {error}") from None
                if not has_logged:
                    log.info("waiting up to %d s for %s", CONNECT_TIMEOUT_S, self._address)
                has_logged = True
                time.sleep(0.5)
        self._handshake_ended.clear()
        self.client.loop_start()

    def _stop_client(self) -> None:
        self.client.disconnect()
        with suppress(AttributeError):  # paho clears its thread attribute when the thread exits
            self.client.loop_stop()

    def _handle_connect(
        self, client: Any, userdata: Any, flags: Any, reason: Any, properties: Any
    ) -> None:
        if not reason.is_failure:
            if self.connection_count:
                log.info("%s is reachable again", self._address)
            self.broker_limits = properties
            self.connection_count += 1
            self._on_connect(flags.session_present)
        elif self.connection_count:
            log.warning("%s refuses to reconnect: %s", self._address, str(reason).lower())
        elif reason.value != _UNSUPPORTED_VERSION_CODE:
            self.record_refusal(reason)
        self._handshake_ended.set()

    def _handle_disconnect(
        self, client: Any, userdata: Any, flags: Any, reason: Any, properties: Any
    ) -> None:
        if reason.value in _LIMIT_REASON_CODES:
            self.record_refusal(reason)
        elif self.connection_count and not self.is_closed:
            log.warning("%s cannot be reached: waiting for it", self._address)
        if not self.connection_count:
            client.loop_stop()  # so that paho does not repeat the failed handshake
        self._handshake_ended.set()
