"""A source that reads standard input or a named pipe incrementally."""

import io
import math
import os
import queue
import select
import stat
import sys
import tempfile
import threading
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from datetime import tzinfo
from functools import partial
from typing import Any, override

from streampred.config import InputFormatConfig
from streampred.data import Links, RejectedRecord, SourceBatch, State
from streampred.errors import InputError, log
from streampred.protocols import POLL_TIMEOUT_S, Source
from streampred_connectors.bounded.tables import MultiTableReader, OnRejects
from streampred_connectors.bounded.trace import TraceSource
from streampred_connectors.bounded_input import BoundedInput
from streampred_connectors.files.compression import DECOMPRESSION_ERRORS, wrap_decompressor
from streampred_connectors.files.finished_file import (
    FinishedFileError,
    OrderMonitor,
    list_file_options,
)
from streampred_connectors.files.lines import READ_BYTES, LineDecoder
from streampred_connectors.files.opening import TableOpener

_MAX_CHUNKS = 16  # in one batch, and in the queue
_MAX_HEAD_BYTES = 4 * READ_BYTES  # only oversized lines can delay the first row this far
_JOIN_TIMEOUT_S = 1  # expires only on a platform that cannot poll the file, such as Windows
# Opening a named pipe waits for a writer. On Linux, polling it can do that instead.
_OPEN_FLAGS = os.O_NONBLOCK if sys.platform == "linux" else 0


class _CancellableFile(io.FileIO):
    """Reads `path`, or standard input for `-`, and reports end of file once `cancelled` is set."""

    def __init__(self, path: str, cancelled: threading.Event) -> None:
        super().__init__(
            sys.stdin.fileno() if path == "-" else path,
            closefd=path != "-",
            opener=lambda name, flags: os.open(name, flags | _OPEN_FLAGS),
        )
        self._cancelled = cancelled

    @override
    def readinto(self, buffer: Any, /) -> int:
        while not self._cancelled.is_set():
            if self._wait_until_readable() and (byte_count := super().readinto(buffer)) is not None:
                return byte_count
        return 0

    def _wait_until_readable(self) -> bool:
        if not hasattr(select, "poll"):
            return True
        poller = select.poll()
        poller.register(self, select.POLLIN)
        return bool(poller.poll(1000 * POLL_TIMEOUT_S)) and not self._cancelled.is_set()


class PipeSource(Source):
    """Reads on a background thread. A pipe cannot be reread, so its batches have no position.

    Input that turns out to be a finished file is copied to its end, and then read as that file. The
    source then becomes bounded, unless it `is_journaled`: a state must stay open for more links.
    """

    source_id, advances_when_idle = "pipe", False
    check_batches: Callable[[Iterator[Links]], Iterator[Links]] = staticmethod(iter)

    def __init__(
        self,
        path: str,
        input_format: InputFormatConfig,
        zone: tzinfo,
        order: OrderMonitor | None = None,
        *,
        is_journaled: bool = False,
    ) -> None:
        self._path, self.name = path, "standard input" if path == "-" else path
        self._format, self._zone, self._is_journaled = input_format, zone, is_journaled
        self._order = order or OrderMonitor()
        self._decoder = LineDecoder(
            self.name, input_format, zone, self._order.check_mostly_sorted, gets_small_reads=True
        )
        self._chunks: queue.Queue[bytes | Exception] = queue.Queue(_MAX_CHUNKS)  # b"" is the end
        self._has_ended = False

    @override
    @contextmanager
    def open_at(self, position: State | None, run_id: str | None) -> Iterator[None]:
        if self._path == "-" and sys.stdin is None:
            raise InputError("standard input is closed")
        cancelled = threading.Event()
        reader = threading.Thread(
            target=self._read_chunks, args=[cancelled], name="streampred-pipe", daemon=True
        )
        reader.start()
        try:
            with closing(self._generate_batches()) as self._batches:
                yield
        finally:  # a remaining reader would consume the input of a later run in this process
            cancelled.set()
            self._chunks.shutdown()
            reader.join(_JOIN_TIMEOUT_S)

    @override
    def poll_batch(self, timeout_s: float, paused: Collection[int]) -> SourceBatch | None:
        self._timeout_s = timeout_s
        return next(self._batches, None)

    def _generate_batches(self) -> Generator[SourceBatch]:
        head = bytearray()  # all the input, until it is known to be a live feed
        try:
            self._check_options()
            while not self._has_ended:
                data = self._receive_bytes()
                if not self._decoder.has_started and len(head) <= _MAX_HEAD_BYTES:
                    head += data
                batch = self._decoder.decode_bytes(data, is_final=self._has_ended)
                if links := batch.links.get(0):
                    self._order.warn_if_unsorted(self.name, links)
                yield batch
        except FinishedFileError as error:
            if len(head) > _MAX_HEAD_BYTES:  # it may be incomplete
                raise
            log.info("%s: reading it to its end as a file, because %s", self.name, error.cause)
            with tempfile.TemporaryDirectory(prefix="streampred-") as directory:
                path = os.path.join(directory, "input")
                yield from self._copy_input(head, path)
                yield from self._read_copy(path)

    def _check_options(self) -> None:
        if options := list_file_options(self._format):
            raise FinishedFileError(f"{options[0]} is given")
        if self._path == "-" and stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode):
            raise FinishedFileError("it is redirected from one")

    def _copy_input(self, head: bytearray, path: str) -> Iterator[SourceBatch]:
        """Yield empty batches meanwhile, so that the run can stop on a signal."""
        with open(path, "wb") as file:
            file.write(head)
            try:
                while not self._has_ended:
                    yield SourceBatch()
                    file.write(self._receive_bytes())
            except GeneratorExit:
                log.warning("%s: stopped before its end, so no row was processed", self.name)
                raise

    def _read_copy(self, path: str) -> Iterator[SourceBatch]:
        rejects: list[RejectedRecord] = []  # as on any live source, they do not stop the run
        source = TraceSource(trace := self._open_copy(path, rejects.extend), rejects, math.inf)
        source.check_batches = self.check_batches
        with ExitStack() as stack:
            try:
                stack.enter_context(source.open_at(None, None))
            except InputError:
                if rejects and trace.extent.first_us is None:  # raise the first bad row's cause
                    next(self._open_copy(path, None).read_sorted())
                raise
            self.is_bounded = not self._is_journaled
            while (batch := source.poll_batch(0, ())) is not None:
                batch.position = None
                yield batch if self.is_bounded else replace(batch, source_watermark_us=None)

    def _open_copy(self, path: str, on_rejects: OnRejects) -> BoundedInput:
        config, zone = self._format, self._zone
        trace = BoundedInput(path, config, zone, keyed=config.keyed, on_rejects=on_rejects)
        table = self.name, partial(TableOpener(config).open_table, path)
        trace.name, trace.tables = self.name, MultiTableReader([table], config, zone)
        return trace

    def _receive_bytes(self) -> bytes:
        chunks: list[bytes] = []
        with suppress(queue.Empty):
            while len(chunks) < _MAX_CHUNKS and not self._has_ended:
                chunk = self._chunks.get(block=not chunks, timeout=self._timeout_s)
                if isinstance(chunk, Exception):
                    raise InputError(f"{self.name}: {chunk}")
                chunks.append(chunk)
                self._has_ended = not chunk
        return b"".join(chunks)

    def _read_chunks(self, cancelled: threading.Event) -> None:
        with suppress(queue.ShutDown):
            try:
                with io.BufferedReader(_CancellableFile(self._path, cancelled)) as file:
                    stream = wrap_decompressor(file)
                    while chunk := stream.read1(READ_BYTES // _MAX_CHUNKS):
                        self._chunks.put(chunk)
                self._chunks.put(b"")
            except (OSError, *DECOMPRESSION_ERRORS) as error:
                self._chunks.put(error)
