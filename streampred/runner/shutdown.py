"""SIGTERM and SIGINT as a request to shut down."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

_SHUTDOWN_TIMEOUT_S = 8  # container runtimes send SIGKILL after 10
_RESEND_DELAY_S = 0.1  # for the hook to return, because its exceptions are discarded too
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(BaseException):
    """Exits at once, which is as safe for the stored state as a crash."""


def resend_lost_signal(unraisable: sys.UnraisableHookArgs) -> None:
    """A `sys.unraisablehook`, since a signal handler's exception is discarded in a finalizer."""
    if isinstance(unraisable.exc_value, Interrupted | SystemExit):
        _schedule_signal(signal.SIGTERM, _RESEND_DELAY_S)
    elif isinstance(unraisable.exc_value, KeyboardInterrupt):
        _schedule_signal(signal.SIGINT, _RESEND_DELAY_S)
    else:
        sys.__unraisablehook__(unraisable)


def _schedule_signal(number: int, delay_s: float) -> threading.Timer:
    timer = threading.Timer(delay_s, os.kill, (os.getpid(), number))
    timer.daemon = True
    timer.start()
    return timer


class ShutdownHandler:
    """While it is entered, a signal sets `is_requested` and raises `Interrupted`."""

    def __init__(self) -> None:
        self.is_requested = self._is_deferring = False
        self._timer: threading.Timer | None = None

    def __enter__(self) -> Self:
        self._previous_handlers = [
            signal.signal(number, self._handle_signal) for number in _SIGNALS
        ]
        return self

    def __exit__(self, *_: object) -> None:
        if self._timer:
            self._timer.cancel()
        for number, handler in zip(_SIGNALS, self._previous_handlers, strict=True):
            signal.signal(number, signal.SIG_IGN if self.is_requested else handler)

    @contextmanager
    def defer_interrupt(self) -> Iterator[None]:
        """Within this context, the first signal only sets `is_requested`."""
        self._is_deferring = True
        try:
            yield
        finally:
            self._is_deferring = False

    def _handle_signal(self, *_: object) -> None:
        is_deferred, self.is_requested = self._is_deferring and not self.is_requested, True
        if self._timer:
            self._timer.cancel()
        # A second signal follows, so that a blocked sink cannot keep the process alive.
        self._timer = _schedule_signal(signal.SIGTERM, _SHUTDOWN_TIMEOUT_S if is_deferred else 1)
        if not is_deferred:
            raise Interrupted
