"""A publisher, a reader and a proxy for the tests against mosquitto."""

import select
import socket
import socketserver
import threading
from contextlib import suppress

from paho.mqtt import client as mqtt

from brokers import wait_until
from contract.test_sources import RUN_ID
from support.live import fail_after, get_batch_times

GAP = "gap"
UNSUPPORTED_VERSION_CONNACK = b"\x20\x02\x00\x01"
_VERSION_OFFSET = 8  # in a CONNECT packet of under 128 bytes


def publish_records(broker, topic, records, retain=False):
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.connect("127.0.0.1", broker.port)
    client.loop_start()
    messages = [client.publish(topic, record, 1, retain) for record in records]
    wait_until(messages[-1].is_published)
    close_client(client)


def close_client(client):
    client.disconnect()
    with suppress(AttributeError):  # paho clears its thread attribute when the thread exits
        client.loop_stop()


def wait_for_subscription(source):
    """Wait for the SUBACK, which follows the session's backlog and the broker's version."""
    wait_until(lambda: source._subscription_id is None)


def read_events(source, is_complete):
    """Return the link times and each GAP, once they satisfy `is_complete`, and the position."""
    events, position = [], None
    with fail_after():
        while not is_complete(events):
            batch = source.poll_batch(0.01, ())
            events += [GAP] * len(batch.gaps) + get_batch_times(batch)
            position = batch.position or position
            source.acknowledge_batches()
    return events, position


def create_session(source, run_id=RUN_ID):
    """Subscribe `source` in a new session, and return the position to resume from."""
    with source.open_at(None, run_id):
        wait_for_subscription(source)
        position = source.poll_batch(0, ()).position
        source.acknowledge_batches()
        return position


class Version3Proxy(socketserver.ThreadingTCPServer):
    """Makes `broker` look like an MQTT 3.1.1 broker, which answers version 5 with `refusal`."""

    def __init__(self, broker, refusal=UNSUPPORTED_VERSION_CONNACK):
        super().__init__(("127.0.0.1", 0), None)
        self._broker, self._refusal = broker, refusal
        self.connections = set()
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def __exit__(self, *_):
        self.shutdown()
        self.drop_connections()
        self.server_close()

    def get_url(self, topic):
        return f"mqtt://127.0.0.1:{self.server_address[1]}/{topic}"

    def drop_connections(self):
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def finish_request(self, request, client_address):
        self.connections.add(request)
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._broker.port)) as peer:
            data, receiver = request.recv(1 << 16), peer
            if data[_VERSION_OFFSET] == 5:
                request.sendall(self._refusal)
                data = b""
            while data:
                receiver.sendall(data)
                sender = select.select([request, peer], [], [])[0][0]
                data, receiver = sender.recv(1 << 16), peer if sender is request else request
        self.connections.remove(request)
