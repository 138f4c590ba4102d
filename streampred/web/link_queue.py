"""The server's queue of posted bodies that await the run's reply."""

import asyncio
import pickle
import socket
from contextlib import suppress
from itertools import count

from streampred.protocols.requests import LinkReply, LinkRequest
from streampred.web.link_channel import SIZE_PREFIX, encode_message

MAX_QUEUED_REQUESTS, MAX_QUEUED_BYTES = 256, 64 << 20


class LinkQueue:
    """The server's end of a `LinkChannel`. Only the event loop may use it."""

    def __init__(self) -> None:
        self.is_closed = False
        self.byte_count = 0  # of the bodies that are being received or await a reply
        self._request_ids = count()
        self._futures: dict[int, asyncio.Future[LinkReply | None]] = {}

    def has_capacity(self, added_bytes: int) -> bool:
        has_free_slot = len(self._futures) < MAX_QUEUED_REQUESTS
        return has_free_slot and self.byte_count + added_bytes <= MAX_QUEUED_BYTES

    async def connect_socket(self, connection: socket.socket) -> None:
        self._reader, self._writer = await asyncio.open_connection(sock=connection)

    async def submit_body(
        self, body: bytes, is_json_lines: bool, idempotency_key: str | None
    ) -> LinkReply | None:
        """Return the run's reply, or None if the run has stopped without reading the request."""
        if self.is_closed:
            return None
        request = LinkRequest(next(self._request_ids), body, is_json_lines, idempotency_key)
        self._futures[request.request_id] = future = asyncio.Future[LinkReply | None]()
        self._writer.write(encode_message(request))
        return await asyncio.shield(future)

    async def receive_replies(self) -> bool:
        """Return when the run stops: true if it has replied to every request that it read."""
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while fields := await self._receive_message():
                reply = LinkReply(*fields)
                self._futures.pop(reply.request_id).set_result(reply)
            self.is_closed = True
            while self._futures:
                self._futures.popitem()[1].set_result(None)
        self._writer.transport.abort()
        return self.is_closed

    async def _receive_message(self) -> tuple[int, int, bytes, bool] | None:
        [size] = SIZE_PREFIX.unpack(await self._reader.readexactly(SIZE_PREFIX.size))
        return pickle.loads(await self._reader.readexactly(size))  # type: ignore[no-any-return]
