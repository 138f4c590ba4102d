"""A source that follows a growing file, across rotation by renaming or by copy and truncate.

A position is a byte offset and a fingerprint of the bytes before it, so it can be located after
the file has been renamed.
"""

import os
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import tzinfo
from pathlib import Path
from typing import IO, override

from streampred.config import InputFormatConfig
from streampred.data import SourceBatch, State
from streampred.errors import InputError, log
from streampred.filesystem import compute_fingerprint
from streampred.protocols import GapError, Source
from streampred_connectors.bounded.position import (
    FOLLOW_SOURCE_PREFIX,
    TRACE_SOURCE_ID,
    get_next_generation,
    list_file_positions,
)
from streampred_connectors.files.compression import is_compressed
from streampred_connectors.files.finished_file import OrderMonitor
from streampred_connectors.files.handover import find_first_unread_line, match_trace
from streampred_connectors.files.lines import READ_BYTES, LineDecoder
from streampred_connectors.files.rotation import list_rotated_files

_POLL_INTERVAL_S = 0.02


class FollowedFileSource(Source):
    def __init__(
        self,
        path: str,
        input_format: InputFormatConfig,
        zone: tzinfo,
        accept_gap: bool,
        order: OrderMonitor | None = None,
    ) -> None:
        self._path, self.name = Path(path), path
        self.source_id = FOLLOW_SOURCE_PREFIX + os.path.abspath(path)
        self._format, self._zone, self._generation = input_format, zone, 1
        self._order, self._accept_gap = order or OrderMonitor(), accept_gap
        self._decoder = self._create_decoder()
        self._file: IO[bytes] | None = None
        self._offset = self._fingerprint = 0  # of the next byte to read
        self._previous_mtime_ns = 2**63  # of the file that was read before the current one
        self._gaps: list[int] = []
        self._last_us: int | None = None  # of the link that was read last
        self._has_only_rejects = False  # the whole state; for positions without "has_links"
        self._has_links = False  # whether any was read from the current file
        self._reported_line = 0  # up to which a trace has reported the current file's bad rows
        self._stored_line = 1  # the line number in the last position

    @override
    def select_position(self, positions: Mapping[str, State]) -> State | None:
        """Return the latest position in this file, under any name, or of a trace that read it."""
        self._generation = get_next_generation(positions)
        for source_id, position in list_file_positions(positions):
            if source_id == self.source_id:
                return position
            paths = [self._path, *reversed(list_rotated_files(self._path))]
            if source_id != TRACE_SOURCE_ID:
                if any(find_first_unread_line(str(path), position) for path in paths):
                    return position
            elif converted := self._convert_trace_position(position, paths):
                return converted
        return None

    @override
    def prepare_resume(self, has_only_rejects: bool) -> None:
        self._has_only_rejects = has_only_rejects

    @override
    @contextmanager
    def open_at(self, position: State | None, run_id: str | None) -> Iterator[None]:
        if self._path.is_dir() or not self._path.parent.is_dir():
            raise InputError(
                f"cannot follow {self.name}: it is a directory, or its directory is missing"
            )
        try:
            if position:
                self._seek_position(position)
                self._rewind_without_links()
            if not self._file and not self._path.exists():
                log.info("waiting for %s to appear", self.name)
            yield
        finally:
            self._close_file()

    @override
    def poll_batch(self, timeout_s: float, paused: Collection[int]) -> SourceBatch:
        if not self._file:
            self._open_file(self._path)
        data, next_path = self._read_chunk(), None
        if not data and (next_path := self._find_next_file()):
            # The writer may have appended to the old file between the read and the rotation.
            data = self._read_chunk()
            if data or self._switch_to_copy(next_path):
                next_path = None
        batch = self._decoder.decode_bytes(data, is_final=next_path is not None)
        batch.gaps, self._gaps = self._gaps, []
        batch.rejects = [item for item in batch.rejects if item.position > self._reported_line]
        self._has_links |= bool(batch.links)
        if links := batch.links.get(0):
            self._last_us = int(links.t_us[-1])
            self._order.warn_if_unsorted(self.name, links)
        if self._file and next_path:
            self._previous_mtime_ns = os.fstat(self._file.fileno()).st_mtime_ns
            self._open_file(next_path)
        if self._file and (next_path or batch or self._decoder.line_number != self._stored_line):
            batch.position = self._export_position(self._file)
            self._stored_line = self._decoder.line_number
        if not (data or next_path):
            time.sleep(min(timeout_s, _POLL_INTERVAL_S))
        return batch

    @override
    def find_drained_partitions(self) -> Collection[int]:
        has_unread = self._file and os.fstat(self._file.fileno()).st_size > self._offset
        return [] if has_unread else self.partitions

    def _create_decoder(self) -> LineDecoder:
        return LineDecoder(self.name, self._format, self._zone, self._order.check_not_descending)

    def _export_position(self, file: IO[bytes]) -> State:
        offset = max(self._offset - len(self._decoder.pending), 0)
        return {
            "offset": offset,
            "fingerprint": compute_fingerprint(file, offset),
            "after_ns": self._previous_mtime_ns,
            "decoder": self._decoder.export_state(),
            "generation": self._generation,
            "last_us": self._last_us,
            "has_links": self._has_links,
            "reported_line": self._reported_line,
        }

    def _convert_trace_position(self, position: State, paths: list[Path]) -> State | None:
        """Return the equivalent position in the first of `paths` that the trace was, if any."""
        overlaps = False
        for path in filter(Path.is_file, paths):
            match = match_trace(str(path), position, self._format, self._zone)
            if match.line_count is not None:
                with path.open("rb") as file:
                    if is_compressed(file.peek()):
                        continue
                    self._offset = self._decoder.skip_lines(file, match.line_count)
                    self._last_us, self._has_links = position["last_us"], True
                    self._reported_line = match.reported_line
                    return self._export_position(file)
            overlaps |= match.overlaps and path == self._path
        if overlaps:
            raise InputError(
                f"{self.name} overlaps the trace that the state was reading, but does not start"
                " with the links that were read. If that run was interrupted, finish it without"
                " --follow; otherwise follow a later file, or use a new state directory"
            )
        return None

    def _seek_position(self, position: State) -> None:
        self._last_us = position.get("last_us")
        self._has_links = position.get("has_links", not self._has_only_rejects)
        self._reported_line = position.get("reported_line", 0)
        self._offset, self._fingerprint = position["offset"], position["fingerprint"]
        self._previous_mtime_ns = position["after_ns"]
        is_found = bool(self._offset) and self._reopen_at_offset()
        head = b""
        if self._file:
            self._file.seek(0)
            head = self._file.read(READ_BYTES)
        self._decoder.import_state(position["decoder"], head)
        if not self._offset:
            self._open_file(self._find_rotated_after(self._previous_mtime_ns) or self._path)
        elif not is_found:
            if not self._accept_gap:
                raise GapError(f"{self.name} was rotated, and the file that was being read is gone")
            self._gaps = [0]
            self._open_file(self._path)

    def _rewind_without_links(self) -> None:
        """Read the file again if no line gave a link, since the format options may be corrected."""
        if self._file and self._last_us is None and not self._has_links:
            reported_line = max(self._reported_line, self._decoder.line_number - 1)
            self._decoder = self._create_decoder()
            self._open_file(Path(self._file.name))
            self._reported_line = reported_line

    def _read_chunk(self) -> bytes:
        if (
            self._file
            and not self._matches_fingerprint(self._file)
            and not self._reopen_at_offset()
        ):
            log.warning("%s was truncated: reading it from its start", self.name)
            self._open_file(self._path)
        if not self._file:
            return b""
        self._file.seek(self._offset)
        if data := self._file.read(READ_BYTES):
            if not self._offset and is_compressed(data):
                raise InputError(f"cannot follow {self.name}: it is compressed")
            self._offset += len(data)
            self._fingerprint = compute_fingerprint(self._file, self._offset)
        return data

    def _switch_to_copy(self, path: Path) -> bool:
        """Reopen at the same offset, and return True, if `path` is a copy of the current file.

        rsync and editors append to a file by replacing it with a longer copy.
        """
        with suppress(FileNotFoundError), path.open("rb") as file:
            if not (self._offset and self._matches_fingerprint(file)):
                return False
        return self._reopen_at_offset()

    def _open_file(self, path: Path) -> None:
        """Start reading `path` from its first byte, if it exists."""
        self._close_file()
        self._decoder.start_file()
        self._offset = self._fingerprint = self._reported_line = 0
        self._has_links = False
        with suppress(FileNotFoundError):
            self._file = path.open("rb", buffering=0)

    def _close_file(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _matches_fingerprint(self, file: IO[bytes]) -> bool:
        return compute_fingerprint(file, self._offset) == self._fingerprint

    def _reopen_at_offset(self) -> bool:
        """Open the newest file that matches the fingerprint, and return whether there is one."""
        self._close_file()
        for path in [self._path, *reversed(list_rotated_files(self._path))]:
            with suppress(FileNotFoundError):
                self._file = path.open("rb", buffering=0)
                if self._matches_fingerprint(self._file):
                    return True
                self._close_file()
        return False

    def _find_next_file(self) -> Path | None:
        """Return the successor of the current file, or None if the writer has not moved to one."""
        with suppress(FileNotFoundError):
            if self._file and not os.path.samestat(
                current := os.fstat(self._file.fileno()), newest := self._path.stat()
            ):
                rotated_path = self._find_rotated_after(current.st_mtime_ns)
                return rotated_path or (self._path if newest.st_size else None)
        return None

    def _find_rotated_after(self, mtime_ns: int) -> Path | None:
        paths = list_rotated_files(self._path)
        return next((path for path in paths if path.stat().st_mtime_ns > mtime_ns), None)
