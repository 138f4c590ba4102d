"""The receiver of a webhook. Only this module sees the URL, whose path and query may be secret."""

import ipaddress
import logging
import threading
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from itertools import islice
from pathlib import Path
from typing import NamedTuple
lazy import ssl

lazy import httpx

from streampred.errors import InputError
from streampred.version import VERSION
from streampred_connectors import property_rules
lazy from streampred_connectors.client_properties import read_client_properties

REQUEST_TIMEOUT_S = 10

_MAX_RESPONSE_CHUNKS = 16
_TRANSIENT_STATUSES = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.TOO_EARLY,
    HTTPStatus.TOO_MANY_REQUESTS,
)
# These log a request's URL, or a response's headers, which may repeat it.
_LIBRARY_LOGGER_NAMES = ("httpx", "httpcore.http11")
_thread_state = threading.local()


class PostFailure(NamedTuple):
    cause: str  # safe to log
    is_rejection: bool = False  # the same request is unlikely to succeed later
    retry_after_s: float = 0.0


class WebhookEndpoint:
    """A validated http:// or https:// URL. Its `name` omits the user info, path and query."""

    def __init__(self, url: str, client_properties: str | None = None) -> None:
        if (parsed_url := _parse_url(url)) is None:
            raise InputError(
                "write the webhook's URL as https://[USER:PASSWORD@]HOST[:PORT]/PATH, and"
                " percent-encode spaces and any of /?#@ in the user and the password"
            )
        self._url, self.name = parsed_url, f"{parsed_url.scheme}://{parsed_url.netloc.decode()}"
        self._tls_context = (
            _create_tls_context(client_properties) if parsed_url.scheme == "https" else True
        )

    def create_client(self) -> httpx.Client:
        for name in _LIBRARY_LOGGER_NAMES:
            logging.getLogger(name).addFilter(_is_unrelated_record)
        try:
            return httpx.Client(
                headers={"Content-Type": "application/json", "User-Agent": f"streampred/{VERSION}"},
                timeout=REQUEST_TIMEOUT_S,
                follow_redirects=False,
                verify=self._tls_context,
                trust_env=not _is_loopback(self._url.host),  # a proxy has another loopback
            )
        except ValueError, ImportError, httpx.InvalidURL:  # the message may hold a proxy's password
            raise InputError(
                "HTTP_PROXY, HTTPS_PROXY and ALL_PROXY must be http:// or https:// URLs"
            ) from None

    def post_json(self, client: httpx.Client, body: bytes, request_key: str) -> PostFailure | None:
        """Post `body` once with the Idempotency-Key `request_key`. Return None on success."""
        headers = {"Idempotency-Key": request_key}
        _thread_state.is_posting = True
        try:
            with (
                client.stream("POST", self._url, content=body, headers=headers) as response,
                suppress(httpx.HTTPError),  # the status alone decides
            ):
                # A connection can be reused only after its response was read.
                list(islice(response.iter_raw(), _MAX_RESPONSE_CHUNKS))
        except httpx.ConnectError as error:
            return PostFailure(f"cannot connect: {error}")
        except httpx.TimeoutException:
            return PostFailure(f"no response in {REQUEST_TIMEOUT_S} s")
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            return PostFailure(type(error).__name__)  # the message may quote the response
        finally:
            _thread_state.is_posting = False
        return None if response.is_success else _describe_response(response)


def parse_retry_after(value: str) -> float:
    """Return the delay in seconds that a Retry-After header requests, or 0 if it is invalid.

    >>> [parse_retry_after(value) for value in ("120", "Sun, 06 Nov 1994 08:49:37 GMT", "nan")]
    [120.0, 0.0, 0.0]
    """
    with suppress(ValueError, OverflowError):
        if value[:1].isdigit():
            return float(value)
        retry_at = parsedate_to_datetime(value)
        delay = retry_at.replace(tzinfo=retry_at.tzinfo or UTC) - datetime.now(UTC)
        return max(0.0, delay.total_seconds())
    return 0.0


def _describe_response(response: httpx.Response) -> PostFailure:
    status = response.status_code
    cause = f"status {status} {httpx.codes.get_reason_phrase(status)}".rstrip()
    return PostFailure(
        cause + ", and redirects are not followed" * response.is_redirect,
        response.is_client_error and status not in _TRANSIENT_STATUSES,
        parse_retry_after(response.headers.get("Retry-After", "")),
    )


def _parse_url(text: str) -> httpx.URL | None:
    """Return None instead of raising, so that no traceback has an exception that quotes `text`."""
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text.strip())
        url.raw_host.decode().encode("idna")  # as the resolver does, which refuses an empty label
        if url.host and "%" not in url.host and (url.port is None or 0 < url.port < 1 << 16):
            return url
    return None


def _create_tls_context(client_properties: str | None) -> ssl.SSLContext:
    """Trust the default CAs and that of `client_properties`. The rest of it is for brokers."""
    properties = (
        read_client_properties(Path(client_properties), "https") if client_properties else {}
    )
    try:
        context = httpx.create_ssl_context()  # from SSL_CERT_FILE, SSL_CERT_DIR or certifi
        context.load_default_certs()
        for ca_path in filter(None, map(properties.get, property_rules.CA_NAMES)):
            context.load_verify_locations(ca_path)
    except OSError as error:
        raise InputError(
            f"cannot load the CA certificates for the webhook ({error.strerror}): SSL_CERT_FILE and"
            " ssl.ca.location must be PEM files"
        ) from None
    return context


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _is_unrelated_record(record: logging.LogRecord) -> bool:
    return not getattr(_thread_state, "is_posting", False)
