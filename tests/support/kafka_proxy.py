"""A proxy that interrupts the connections to a Kafka broker."""

import socket
import socketserver
import struct
import threading
from contextlib import suppress


def _read_frames(connection):
    with suppress(OSError), connection.makefile("rb") as stream:
        while len(size_field := stream.read(4)) == 4:
            yield size_field + stream.read(int.from_bytes(size_field))


class DisconnectingProxy(socketserver.ThreadingTCPServer):
    """Closes the connection instead of forwarding the request numbered `failing_request`.

    A client connects to the address in the metadata, so that gets the port `advertised_port`.
    """

    daemon_threads = True

    def __init__(self, broker, failing_request):
        super().__init__(("127.0.0.1", 0), None)
        self._broker, self._failing_request = broker, failing_request
        self.advertised_port = self.server_address[1]
        self._request_count, self._lock = 0, threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def has_disconnected(self):
        return self._request_count >= self._failing_request

    def get_url(self, topic):
        return f"kafka://127.0.0.1:{self.server_address[1]}/{topic}"

    def finish_request(self, request, client_address):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._broker.port)) as peer:
            threading.Thread(target=self._forward_responses, args=[peer, request]).start()
            try:
                for frame in _read_frames(request):
                    with self._lock:
                        self._request_count += 1
                        if self._request_count == self._failing_request:
                            return
                    peer.sendall(frame)
            finally:
                peer.shutdown(socket.SHUT_RDWR)

    def _forward_responses(self, peer, client):
        broker_address, advertised_address = (
            b"127.0.0.1" + struct.pack(">i", port)
            for port in (self._broker.port, self.advertised_port)
        )
        with suppress(OSError):
            for frame in _read_frames(peer):
                client.sendall(frame.replace(broker_address, advertised_address))
