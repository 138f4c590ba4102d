"""The socket on which the server passes posted links to the run, and the run replies.

The server's event loop and the run's thread use it directly, so no request waits for a thread
switch. Each message is a pickled tuple after its size. The run's last message is None.
"""

import pickle
import select
import socket
import struct
from contextlib import suppress
from typing import Any

lazy from streampred.protocols.requests import LinkReply, LinkRequest

SIZE_PREFIX = struct.Struct("<I")


def encode_message(message: tuple[Any, ...] | None) -> bytes:
    payload = pickle.dumps(message and tuple(message))
    return SIZE_PREFIX.pack(len(payload)) + payload


class LinkChannel:
    """The run's end, which is a `RequestChannel`. The server process inherits `server_socket`."""

    def __init__(self) -> None:
        self._socket, self.server_socket = socket.socketpair()
        self._poller = select.poll()
        self._poller.register(self._socket, select.POLLIN)

    def has_request(self, timeout_s: float = 0) -> bool:
        return bool(self._poller.poll(1000 * timeout_s))

    def receive_request(self) -> LinkRequest:
        [size] = SIZE_PREFIX.unpack(self._receive_bytes(SIZE_PREFIX.size))
        return LinkRequest(*pickle.loads(self._receive_bytes(size)))

    def send_reply(self, reply: LinkReply) -> None:
        with suppress(ConnectionError):  # which the next `receive_request` reports
            self._socket.sendall(encode_message(reply))

    def refuse_requests(self) -> None:
        """Tell the server that the requests without a reply were not read."""
        with suppress(OSError):
            self._socket.send(encode_message(None), socket.MSG_DONTWAIT)

    def close(self) -> None:
        self._socket.close()
        self.server_socket.close()

    def _receive_bytes(self, size: int) -> bytearray:
        remaining = memoryview(buffer := bytearray(size))
        while remaining:
            if not (count := self._socket.recv_into(remaining)):
                raise OSError("the server has stopped")
            remaining = remaining[count:]
        return buffer
