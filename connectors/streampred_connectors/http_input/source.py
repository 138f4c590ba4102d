"""A source that reads the requests of a server, and replies to each once its links are durable."""

import traceback
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import tzinfo
from http import HTTPStatus
from typing import override

import crc32c
import msgspec
import numpy as np
from polars.exceptions import PanicException

from streampred.config import InputFormatConfig
from streampred.data import Links, RejectedRecord, SourceBatch, State
from streampred.data.position_log import attach_log_lines, read_log_lines
from streampred.errors import InputError, log
from streampred.native import Mask
from streampred.protocols.requests import LinkReply, LinkRequest, ReplyingSource, RequestChannel
from streampred_connectors.http_input.body import TooManyRowsError
from streampred_connectors.http_input.body_decoder import BodyDecoder
from streampred_connectors.http_input.receipts import Receipt, ReceiptStore, hash_key

# The requests that are waiting share one batch, and so one sync of the journal, up to these limits.
_MAX_BATCH_BYTES, _MAX_BATCH_REQUESTS = 4 << 20, 256


@dataclass(slots=True)
class _Submission:
    """A decoded body whose reply has not been sent."""

    request_ids: list[int]  # the first request, and its retries
    key_digest: str | None
    first_position: int
    receipt: Receipt
    is_accepted: Mask  # by row
    is_acknowledged: bool = False
    is_amended: bool = False  # whether the journal lacks a change to the receipt

    def reject_row(self, index: int, reason: str) -> None:
        if index < self.receipt.row_count and index not in self.receipt.reasons:
            self.receipt.reasons[index] = reason
            self.receipt.accepted_count -= int(self.is_accepted[index])
            self.is_amended = self.is_acknowledged and self.key_digest is not None


class HttpSource(ReplyingSource):
    """A request's links and its receipt are in one journal entry, so a retry never counts twice.

    The position of a row is its number among the rows of all requests.
    """

    name, source_id = "POST /api/links", "http"

    def __init__(
        self, channel: RequestChannel, input_format: InputFormatConfig, zone: tzinfo
    ) -> None:
        self._channel, self._decoder = channel, BodyDecoder(input_format, zone, self.name)
        self.dedupe = input_format.dedupe
        self._submissions: list[_Submission] = []

    @override
    @contextmanager
    def open_at(self, position: State | None, run_id: str | None) -> Iterator[None]:
        saved = position or {}
        if "decoder" in saved:
            self._decoder.import_state(saved["decoder"])
        self._row_count: int = saved.get("rows", 0)
        self._receipts = ReceiptStore(read_log_lines(saved))
        try:
            yield
        finally:
            self._send_last_replies()

    @override
    def poll_batch(self, timeout_s: float, paused: Collection[int]) -> SourceBatch:
        self.send_replies()
        batch, parts, byte_count = SourceBatch(), list[Links](), 0
        for _ in range(_MAX_BATCH_REQUESTS):
            if byte_count >= _MAX_BATCH_BYTES or not self._channel.has_request(
                0 if self._submissions or byte_count else timeout_s
            ):
                break
            request = self._channel.receive_request()
            byte_count += len(request.body)
            if part := self._read_request(request):
                parts += part.links.values()
                batch.rejects += part.rejects
                batch.filtered_count += part.filtered_count
        if parts:
            batch.links[0] = Links.concatenate_batches(parts)
        if self._submissions:
            batch.position = self._create_position()
        return batch

    @override
    def find_drained_partitions(self) -> Collection[int]:
        return [] if self._channel.has_request() else self.partitions

    @property
    @override
    def has_unacknowledged(self) -> bool:
        return bool(self._submissions)

    @override
    def acknowledge_batches(self) -> None:
        for submission in self._submissions:
            submission.is_acknowledged, submission.is_amended = True, False

    @override
    def record_rejects(self, records: Sequence[RejectedRecord]) -> None:
        first_positions = [submission.first_position for submission in self._submissions]
        for record in records:
            if index := bisect_right(first_positions, record.position):
                submission = self._submissions[index - 1]
                submission.reject_row(record.position - submission.first_position, record.reason)

    @override
    def send_replies(self) -> None:
        """An amended receipt waits for the next batch, so that a retry gets the same reply."""
        submissions, self._submissions = self._submissions, []
        for submission in submissions:
            if submission.is_acknowledged and not submission.is_amended:
                self._send_receipt(submission)
            else:
                self._submissions.append(submission)

    def _read_request(self, request: LinkRequest) -> SourceBatch | None:
        """Return the request's rows, unless it is a retry or is refused."""
        key, checksum = request.idempotency_key, crc32c.crc32c(request.body)
        key_digest = None if key is None else hash_key(key)
        if key_digest and self._handle_retry(request.request_id, key_digest, checksum):
            return None
        first_position = self._row_count + 1
        try:
            decoded, row_count = self._decoder.decode_body(
                request.body, request.is_json_lines, first_position
            )
        except (Exception, PanicException) as error:  # no request may stop the service
            self._refuse_body(request.request_id, error)
            return None
        self._row_count += row_count
        is_accepted = np.zeros(row_count, bool)
        if decoded.links.positions is not None:
            is_accepted[decoded.links.positions - first_position] = True
        receipt = Receipt(checksum, row_count, int(np.count_nonzero(is_accepted)), {})
        self._submissions.append(
            _Submission([request.request_id], key_digest, first_position, receipt, is_accepted)
        )
        self.record_rejects(decoded.rejects)
        decoded.add_to_batch(part := SourceBatch())
        return part

    def _handle_retry(self, request_id: int, key_digest: str, body_checksum: int) -> bool:
        """Return whether the key is known, in which case the request gets a reply."""
        pending = next((item for item in self._submissions if item.key_digest == key_digest), None)
        if not (receipt := pending.receipt if pending else self._receipts.find_receipt(key_digest)):
            return False
        if receipt.body_checksum != body_checksum:
            detail = "this Idempotency-Key was used with a different body: use one key per batch"
            self._send_error(request_id, HTTPStatus.UNPROCESSABLE_CONTENT, detail)
        elif pending:
            pending.request_ids.append(request_id)
        else:
            self._channel.send_reply(LinkReply(request_id, 200, receipt.format_response(), True))
        return True

    def _create_position(self) -> State:
        lines = [
            self._receipts.save_receipt(submission.key_digest, submission.receipt)
            for submission in self._submissions
            if submission.key_digest
        ]
        position = {"rows": self._row_count, "decoder": self._decoder.export_state()}
        return attach_log_lines(position, lines)

    def _send_last_replies(self) -> None:
        for submission in self._submissions:
            if submission.is_acknowledged:
                self._send_receipt(submission)
                continue
            detail = "the run stopped while it saved these links: retry with the same key"
            for request_id in submission.request_ids:
                self._send_error(request_id, HTTPStatus.INTERNAL_SERVER_ERROR, detail)

    def _send_receipt(self, submission: _Submission) -> None:
        body = submission.receipt.format_response()
        for attempt, request_id in enumerate(submission.request_ids):
            self._channel.send_reply(LinkReply(request_id, 200, body, attempt > 0))

    def _refuse_body(self, request_id: int, error: BaseException) -> None:
        if isinstance(error, TooManyRowsError):
            self._send_error(request_id, HTTPStatus.CONTENT_TOO_LARGE, str(error))
        elif isinstance(error, InputError):
            self._send_error(request_id, HTTPStatus.BAD_REQUEST, str(error))
        else:  # the message is not logged, because it may quote a row
            frame = traceback.extract_tb(error.__traceback__)[-1]
            cause = f"{type(error).__name__} in {frame.name}"
            log.warning("%s: a body could not be decoded: %s", self.name, cause)
            self._send_error(request_id, HTTPStatus.BAD_REQUEST, f"cannot decode the body: {cause}")

    def _send_error(self, request_id: int, status: HTTPStatus, detail: str) -> None:
        body = msgspec.json.encode({"detail": detail.encode(errors="replace").decode()})
        self._channel.send_reply(LinkReply(request_id, status.value, body))
