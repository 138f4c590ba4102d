"""Starts the server process and sends it the run's updates.

The server is a separate process, so that requests do not compete with the run for the GIL. It reads
updates from a pipe, and exits when the pipe closes. Its requests for recommendations come back on
another pipe, and posted links on a `LinkChannel`.
"""

import ipaddress
import pickle
import queue
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import IO, NamedTuple, Self

from streampred import extras
from streampred.config import DEFAULT_PORT
from streampred.errors import InputError, log
from streampred.web.link_channel import LinkChannel
lazy from streampred.data import RecommendationRequest, Recommendations
lazy from streampred.protocols import RunUpdate
lazy from streampred.protocols.updates import RecommendationReply, SinkStatus
lazy from streampred.runner.monitoring import sink_monitor

type Recommend = Callable[[RecommendationRequest], Recommendations]

ADDRESS_PATTERN = re.compile(
    r"(?:(?P<host>\[[\da-fA-F:.]+\]|[\w.-]*):)?(?P<port>\d+)"
    r"|(?P<host_only>localhost|\d+(?:\.\d+){3})"
)

_MIN_INTERVAL_S, _MAX_INTERVAL_S = 0.2, 5.0  # between updates
_SINK_POLL_INTERVAL_S = 0.25
_EXIT_TIMEOUT_S = 1.5  # for the responses to the last posts
_INTERVAL_TO_COST_RATIO = 30  # limits updates to about 3% of the run's time


class ServerConfig(NamedTuple):
    host: str
    port: int
    token: str | None
    accepts_links: bool = False

    @classmethod
    def from_address(cls, address: str, token: str | None) -> Self:
        """Parse the `--serve` value `address`. A host other than loopback requires `token`."""
        if not (match := ADDRESS_PATTERN.fullmatch(address)) or int(match["port"] or 0) > 65535:
            raise InputError(f"--serve must be HOST:PORT or a port up to 65535, not {address!r}")
        host = (match["host"] or match["host_only"] or "127.0.0.1").strip("[]")
        config = cls(host, int(match["port"] or DEFAULT_PORT), token)
        if token is not None and not re.fullmatch(r"[!-~]+", token):
            raise InputError(
                "a token must be ASCII letters, digits and punctuation, without spaces"
            )
        if not (token or config.is_local):
            raise InputError(
                f"{host} is not a loopback address, and forecasts may contain personal data:"
                " set STREAMPRED_TOKEN or --token, or serve on 127.0.0.1"
            )
        return config

    @property
    def is_local(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def url_host(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host


class Server:
    """An `UpdateSubscriber` and context manager that owns the server process."""

    def __init__(self, config: ServerConfig) -> None:
        for library in ("fastapi", "uvicorn", "prometheus_client"):
            extras.require_library(library, "web", "serve" if config.accepts_links else "--serve")
        self._config = config
        self._queue: queue.SimpleQueue[RunUpdate | None] = queue.SimpleQueue()
        self._requests: queue.SimpleQueue[tuple[int, RecommendationRequest]] = queue.SimpleQueue()
        self._pipe_lock = threading.Lock()
        self._queued_count = self._sent_count = 0  # each has a single writer thread
        self._next_update_at = self._polled_at = 0.0

    def __enter__(self) -> Self:
        descriptors = []
        if self._config.accepts_links:
            self.link_channel = LinkChannel()
            descriptors.append(self.link_channel.server_socket.fileno())
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", "-m", "streampred.web", *map(str, descriptors)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # only the run receives Ctrl-C
            pass_fds=descriptors,
        )
        if self._config.accepts_links:
            self.link_channel.server_socket.close()
        assert process.stdin is not None
        assert process.stdout is not None
        self._pipe = process.stdin
        self._write_message(self._config)
        port_or_error = process.stdout.readline().decode().strip()
        threading.Thread(
            target=self._read_requests,
            args=[process.stdout],
            name="streampred-requests",
            daemon=True,
        ).start()
        if not port_or_error.isdigit():
            self.__exit__()
            raise InputError(
                f"cannot serve on {self._config.url_host}:{self._config.port}: {port_or_error}."
                " Set --serve to another HOST:PORT"
            )
        self.url = f"http://{self._config.url_host}:{port_or_error}"
        log.info("serving on %s", self.url)
        threading.Thread(
            target=self._write_updates,
            args=[sink_monitor.get_status],  # so that the lazy import runs on this thread
            name="streampred-updates",
            daemon=True,
        ).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._queue.put(None)
        if self._config.accepts_links:
            with closing(self.link_channel), suppress(subprocess.TimeoutExpired):
                self.link_channel.refuse_requests()
                self._process.wait(_EXIT_TIMEOUT_S)
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._pipe.close()

    @property
    def is_update_due(self) -> bool:
        self._polled_at = time.monotonic()
        return self._sent_count == self._queued_count and self._polled_at >= self._next_update_at

    def send_update(self, update: RunUpdate) -> None:
        self._queued_count += 1
        self._queue.put(update)

    def answer_requests(self, recommend: Recommend, timeout_s: float = 0) -> None:
        """Wait up to `timeout_s` for a request, and answer it and those that are queued with it."""
        with suppress(queue.Empty):
            for _ in range(max(self._requests.qsize(), 1)):
                request_id, request = self._requests.get(bool(timeout_s), timeout_s or None)
                try:
                    reply = RecommendationReply(request_id, recommend(request))
                except InputError as error:
                    reply = RecommendationReply(request_id, str(error))
                with suppress(OSError, ValueError):  # the next update reports a closed pipe
                    self._write_message(reply)

    def serve_until_interrupted(self, recommend: Recommend | None = None) -> None:
        """Block until a signal handler raises an exception. Raise OSError if the server exits."""
        log.info("the source has ended; still serving on %s until Ctrl-C", self.url)
        # Poll, because polars' signal handler restarts a blocking wait after Ctrl-C.
        while self._process.poll() is None:
            if recommend:
                self.answer_requests(recommend, _MIN_INTERVAL_S)
            else:
                time.sleep(_MIN_INTERVAL_S)
        raise OSError("the server has stopped")

    def _read_requests(self, pipe: IO[bytes]) -> None:
        with pipe, suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._requests.put(pickle.load(pipe))

    def _write_updates(self, get_sink_status: Callable[[], SinkStatus]) -> None:
        is_pipe_open = True
        while update := self._wait_for_update(get_sink_status):
            collection_s, cpu_start_s = time.monotonic() - self._polled_at, time.thread_time()
            try:
                if is_pipe_open:
                    self._write_message(update)
            except OSError, ValueError:
                is_pipe_open = False
                if self._queue.empty():
                    log.warning("the server has stopped; the run continues without it")
            del update  # frees its arrays while this thread blocks on the queue
            interval_s = _INTERVAL_TO_COST_RATIO * (collection_s + time.thread_time() - cpu_start_s)
            self._next_update_at = time.monotonic() + min(
                max(interval_s, _MIN_INTERVAL_S), _MAX_INTERVAL_S
            )
            self._sent_count += 1

    def _wait_for_update(self, get_sink_status: Callable[[], SinkStatus]) -> RunUpdate | None:
        """Meanwhile send the sink's status, since a run that is blocked on it sends nothing."""
        while True:
            with suppress(queue.Empty):
                return self._queue.get(timeout=_SINK_POLL_INTERVAL_S)
            with suppress(OSError, ValueError):  # the next update reports a closed pipe
                self._write_message(get_sink_status())

    def _write_message(self, message: object) -> None:
        # Protocol 5 writes large arrays without copying them, and without holding the GIL.
        with self._pipe_lock:
            pickle.dump(message, self._pipe, protocol=5)
            self._pipe.flush()
