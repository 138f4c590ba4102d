"""A workaround for https://github.com/python/cpython/issues/148594.

A failed TLS write leaves its error in OpenSSL's queue for the thread, and the next read that would
block reports it, on any connection. All of Dask's connections in a process share one thread.
"""

import ssl
from contextlib import suppress
from functools import cache
from typing import Any

lazy from tornado.iostream import SSLIOStream


@cache
def clear_tls_errors_on_close() -> None:
    """Make Tornado empty the error queue whenever it closes a stream, as it does after an error."""
    close, context = SSLIOStream.close, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def close_stream(stream: SSLIOStream, exc_info: Any = False) -> None:
        close(stream, exc_info)
        with suppress(ssl.SSLError):
            context.set_ciphers("no-such-cipher")  # `ssl` empties the queue when it raises

    SSLIOStream.close = close_stream  # type: ignore[assignment,method-assign]
