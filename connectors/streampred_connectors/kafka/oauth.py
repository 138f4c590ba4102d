"""Access tokens for SASL OAUTHBEARER, from the OAuth 2 client credentials grant."""

import base64
import json
import ssl
import threading
import time
from contextlib import suppress
from http.client import HTTPException
from typing import Any, override
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import HTTPRedirectHandler, HTTPSHandler, Request, build_opener

from kafka import errors
from kafka.net.sasl.oauth import AbstractTokenProvider

from streampred.errors import InputError, log
from streampred_connectors.address import BrokerError

_REQUEST_TIMEOUT_S = 5
_RETRY_INTERVAL_S = 1
_DEFAULT_LIFETIME_S = 60
_REFRESH_FRACTION = 0.8  # kafka-python reauthenticates after 0.85 of a session or later
_RETRIABLE_STATUSES = frozenset({408, 429, *range(500, 600)})


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Shares one token between connections. Messages never quote the request or the response."""

    def __init__(
        self,
        url: str,
        credentials: str,
        scope: str | None,
        extensions: dict[str, str],
        tls_context: ssl.SSLContext,
    ) -> None:
        self._name = f"the token endpoint at {_get_endpoint_host(url)}"
        form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
        headers = {
            "Accept": "application/json",
            "Authorization": f"Basic {base64.b64encode(credentials.encode()).decode()}",
        }
        self._request = Request(url, urlencode(form).encode(), headers)
        self._opener = build_opener(HTTPSHandler(context=tls_context), _NoRedirectHandler)
        self._extensions, self._lock = extensions, threading.Lock()
        self._token, self._refresh_at, self._expires_at = "", 0.0, 0.0
        self._failed_at: float | None = None

    @override
    def token(self) -> str:
        """kafka-python calls this on its I/O threads, whenever a connection authenticates."""
        try:
            return self.get_token()
        except (InputError, BrokerError) as error:
            raise errors.KafkaConnectionError(str(error)) from None  # retried like an outage

    @override
    def extensions(self) -> dict[str, str]:
        return self._extensions

    def get_token(self) -> str:
        """Return a valid token. Raise InputError if it is refused, or BrokerError in an outage."""
        with self._lock:
            if time.time() < self._refresh_at:
                return self._token
            if self._failed_at is not None:  # kafka-python reconnects without a backoff
                time.sleep(max(0, self._failed_at + _RETRY_INTERVAL_S - time.monotonic()))
            try:
                self._refresh_token()
                self._failed_at = None
            except (InputError, BrokerError) as error:
                if self._token and self._failed_at is None:
                    log.warning("%s: retrying", error)
                self._failed_at = time.monotonic()
                if time.time() >= self._expires_at:
                    raise
            return self._token

    def _refresh_token(self) -> None:
        requested_at, body = time.time(), self._fetch_response()
        try:
            response = json.loads(body)
            token, lifetime_s = response["access_token"].strip(), _get_lifetime_s(response)
        except ValueError, KeyError, TypeError, AttributeError:
            raise InputError(f"{self._name} did not return JSON with an access_token") from None
        self._token, self._expires_at = token, requested_at + lifetime_s
        self._refresh_at = requested_at + _REFRESH_FRACTION * lifetime_s

    def _fetch_response(self) -> bytes:
        try:
            with self._opener.open(self._request, timeout=_REQUEST_TIMEOUT_S) as response:
                return bytes(response.read())
        except HTTPError as error:
            error.close()
            if error.code in _RETRIABLE_STATUSES:
                raise BrokerError(f"{self._name} failed with HTTP status {error.code}") from None
            raise InputError(
                f"{self._name} refused the request with HTTP status {error.code}:"
                " check the URL, client id, secret and scope in --client-properties"
            ) from None
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise InputError(
                    f"{self._name} has a certificate that cannot be verified:"
                    " check https.ca.location in --client-properties"
                ) from None
            description = getattr(cause, "strerror", None) or type(cause).__name__
            raise BrokerError(f"cannot reach {self._name} ({description})") from None


class _NoRedirectHandler(HTTPRedirectHandler):
    """urllib would send the Authorization header to the new location."""

    @override
    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def _get_endpoint_host(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        is_http = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if is_http and "@" not in parts.netloc and url.isascii() and " " not in url:
            return parts.netloc
    raise InputError(
        "sasl.oauthbearer.token.endpoint.url must be an https:// or http:// URL without credentials"
    )


def _get_lifetime_s(response: dict[str, Any]) -> float:
    """`expires_in` is optional, so fall back to the `exp` claim if the token is a JWT."""
    with suppress(KeyError, TypeError, ValueError):
        return float(response["expires_in"])
    with suppress(LookupError, TypeError, ValueError):
        claims = json.loads(base64.urlsafe_b64decode(response["access_token"].split(".")[1] + "=="))
        return float(claims["exp"]) - time.time()
    return _DEFAULT_LIFETIME_S
