"""`POST /api/links`: the checks on a request, before the run decodes its body."""

import asyncio
import gzip
import io
import re
import zlib
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect

from streampred.protocols.requests import MAX_BODY_BYTES, MAX_BODY_ROWS
from streampred.web import responses
from streampred.web.link_queue import MAX_QUEUED_BYTES, MAX_QUEUED_REQUESTS, LinkQueue
from streampred.web.routes import check_parameter_names

LINKS_PATH = "/api/links"

_MAX_KEY_LENGTH = 255
_BODY_TIMEOUT_S = 60  # after which a stalled upload releases its part of the queue
_RETRY_HEADERS = {"Retry-After": "1"}
# A browser sends none of these types to another origin without a CORS preflight.
_JSON_TYPE_PATTERN = re.compile(r"(application|text)/[\w.+-]*json[\w.+-]*|")
_JSON_LINES_PATTERN = re.compile(r"ndjson|ldjson|json-?l|json-?stream|stream\+json")
_BODY_LIMIT = f"{MAX_BODY_BYTES >> 20} MiB"
_QUEUE_LIMIT = f"{MAX_QUEUED_REQUESTS} requests or {MAX_QUEUED_BYTES >> 20} MiB"

_ERROR_DESCRIPTIONS = {
    400: "The body is not JSON or JSON Lines, or a header is invalid",
    403: "The request comes from a web page of another origin",
    413: f"The body has more than {_BODY_LIMIT} or {MAX_BODY_ROWS:,} rows",
    415: "The content type or the content encoding is not supported",
    422: "The idempotency key was used with a different body",
    429: f"{_QUEUE_LIMIT} are waiting for the run",
    503: "The run is shutting down",
}
_ROW_SCHEMA = {"anyOf": [{"type": "object"}, {"type": "array", "items": {}}]}
_OPENAPI_REQUEST: dict[str, Any] = {
    "parameters": [
        {
            "name": "Idempotency-Key",
            "in": "header",
            "required": False,
            "description": "A unique name for this batch, with which a retry counts once",
            "schema": {"type": "string", "minLength": 1, "maxLength": _MAX_KEY_LENGTH},
        }
    ],
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {
                "schema": {"anyOf": [{"type": "array", "items": _ROW_SCHEMA}, {"type": "object"}]},
                "example": [{"t": "2024-01-02T09:00:00Z", "u": "ann", "v": "bob"}],
            },
            "application/x-ndjson": {"schema": {"type": "string"}},
        },
    },
}

router = APIRouter()


@router.post(
    LINKS_PATH,
    name="links",
    response_model=responses.Receipt,
    responses={status: {"description": text} for status, text in _ERROR_DESCRIPTIONS.items()},
    openapi_extra=_OPENAPI_REQUEST,
)
async def post_links(request: Request) -> Response:
    """Add links, as JSON or JSON Lines. With --state, the response follows the journal's sync."""
    queue: LinkQueue = request.app.state.link_queue
    headers, reserved_bytes = request.headers, 0
    _check_origin(headers)
    check_parameter_names(request)
    is_json_lines, is_gzip = _parse_content_type(headers), _parse_content_encoding(headers)
    idempotency_key = _parse_idempotency_key(headers)
    _check_body_size(int(headers.get("content-length", 0)))

    def reserve_bytes(body_size: int) -> None:
        nonlocal reserved_bytes
        _check_body_size(body_size)
        if not queue.has_capacity(added_bytes := body_size - reserved_bytes):
            raise HTTPException(429, f"{_ERROR_DESCRIPTIONS[429]}: retry later", _RETRY_HEADERS)
        queue.byte_count += added_bytes
        reserved_bytes = body_size

    try:
        body = await _read_body(request, reserve_bytes)
        if is_gzip:
            reserve_bytes(len(body := _decompress_body(body)))
        reply = await queue.submit_body(body, is_json_lines, idempotency_key)
    finally:
        queue.byte_count -= reserved_bytes
    if reply is None:
        raise HTTPException(
            503, "the run is shutting down, and did not count these links", _RETRY_HEADERS
        )
    reply_headers = {"Idempotent-Replayed": "true"} if reply.is_replayed else None
    return Response(reply.body, reply.status_code, reply_headers, "application/json")


async def refuse_links() -> None:
    raise HTTPException(404, "this run reads another source: use streampred serve to post links")


def _check_origin(headers: Headers) -> None:
    """Browsers add these headers to every POST, and a page cannot change them."""
    origin, host = headers.get("origin"), headers.get("host")
    is_own_origin = origin in (None, f"http://{host}", f"https://{host}")
    if not is_own_origin or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        raise HTTPException(403, "a web page from another origin cannot post links")


def _parse_content_type(headers: Headers) -> bool:
    """Return whether the content type, which may be absent, declares JSON Lines."""
    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    if not _JSON_TYPE_PATTERN.fullmatch(media_type):
        raise HTTPException(
            415,
            "send Content-Type: application/json, or application/x-ndjson for JSON Lines. With"
            " curl, use --json instead of -d",
        )
    return bool(_JSON_LINES_PATTERN.search(media_type))


def _parse_content_encoding(headers: Headers) -> bool:
    """Return whether the body is compressed with gzip."""
    encoding = headers.get("content-encoding", "").strip().lower()
    if encoding not in ("", "identity", "gzip", "x-gzip"):
        detail = "Content-Encoding must be gzip or absent"
        raise HTTPException(415, detail, {"Accept-Encoding": "gzip"})
    return encoding.endswith("gzip")


def _parse_idempotency_key(headers: Headers) -> str | None:
    key = headers.get("idempotency-key")
    if key is not None and not 0 < len(key) <= _MAX_KEY_LENGTH:
        raise HTTPException(400, f"Idempotency-Key must have 1 to {_MAX_KEY_LENGTH} characters")
    return key


def _check_body_size(body_size: int) -> None:
    if body_size > MAX_BODY_BYTES:
        raise HTTPException(413, f"the body is larger than {_BODY_LIMIT}: send smaller batches")


async def _read_body(request: Request, reserve_bytes: Callable[[int], None]) -> bytes:
    """Call `reserve_bytes` with the size so far after each chunk."""
    chunks, body_size = [], 0
    try:
        async with asyncio.timeout(_BODY_TIMEOUT_S):
            async for chunk in request.stream():
                reserve_bytes(body_size := body_size + len(chunk))
                chunks.append(chunk)
    except TimeoutError, ClientDisconnect:
        raise HTTPException(408, f"the body did not arrive within {_BODY_TIMEOUT_S} s") from None
    return b"".join(chunks)


def _decompress_body(body: bytes) -> bytes:
    """Return at most one byte more than `MAX_BODY_BYTES`."""
    try:
        with gzip.open(io.BytesIO(body)) as file:
            return file.read(MAX_BODY_BYTES + 1)
    except OSError, EOFError, zlib.error:
        raise HTTPException(400, "the body is not valid gzip, or is truncated") from None
