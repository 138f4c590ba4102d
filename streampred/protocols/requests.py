"""Requests that carry links from a server to a run, and the source that replies to them."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from streampred.data import RejectedRecord
from streampred.protocols.source import AcknowledgingSource

MAX_BODY_BYTES, MAX_BODY_ROWS = 16 << 20, 200_000


class LinkRequest(NamedTuple):
    request_id: int
    body: bytes
    is_json_lines: bool = False  # whether the content type declares JSON Lines
    idempotency_key: str | None = None


class LinkReply(NamedTuple):
    request_id: int
    status_code: int
    body: bytes  # JSON
    is_replayed: bool = False  # whether it repeats the reply to an earlier request


class RequestChannel(Protocol):
    """The run's connection to the server."""

    def has_request(self, timeout_s: float = 0) -> bool:
        """Wait up to `timeout_s` until a request can be received."""

    def receive_request(self) -> LinkRequest:
        """Raise OSError if the server has stopped."""

    def send_reply(self, reply: LinkReply) -> None: ...


class ReplyingSource(AcknowledgingSource):
    """A source that tells each sender which of its rows were rejected.

    It replies to acknowledged requests in `send_replies` or, at the latest, in the next poll.
    """

    @abstractmethod
    def record_rejects(self, records: Sequence[RejectedRecord]) -> None:
        """Add `records` to the replies that are not sent yet. A record may be passed twice."""

    @abstractmethod
    def send_replies(self) -> None:
        """Reply now, because the processor has reported the rejects of the last batch."""
