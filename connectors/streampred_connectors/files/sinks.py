"""Sinks that write to pipes, text files and Parquet directories."""

import math
import os
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO, override

import polars as pl

from streampred.data import State
from streampred.errors import log
from streampred.filesystem import compute_fingerprint, sync_directory, write_all
from streampred.protocols import Sink
from streampred_connectors.encoding.formats import encode_parquet, encode_text
from streampred_connectors.files.rotation import list_rotated_files

_MIN_IDENTIFYING_BYTES = 100
_MAX_RECENT_BYTES = 8 << 20  # of output kept in memory, in case a copy-and-truncate misses it


class PipeSink(Sink):
    """Writes to an open file without a position, such as standard output, a pipe or a device."""

    def __init__(self, name: str, file: IO[bytes], separator: str | None) -> None:
        self.name, self._file, self._separator, self._needs_header = name, file, separator, True

    @override
    def write_frame(self, frame: pl.DataFrame) -> None:
        write_all(self._file, encode_text(frame, self._separator, self._needs_header))
        self._needs_header = False

    @override
    def write_header(self, frame: pl.DataFrame) -> None:
        self.write_frame(frame)

    @override
    def close(self, succeeded: bool) -> None:
        if self.name != "-":
            self._file.close()


class TextFileSink(Sink):
    """Appends to the file at `path`, and starts a new one after a rotation or a removal.

    Opening it discards the output after `position`, and renames a file with other output.
    """

    def __init__(self, path: Path, separator: str | None, position: State | None = None) -> None:
        self.name, self._path, self._separator = str(path), path, separator
        self._has_unreported_rotation = False
        if position:
            _truncate_rotated_file(path, position)
        self._open_file(position)

    @override
    def write_frame(self, frame: pl.DataFrame) -> None:
        self._follow_rotation()
        length = self._file.seek(0, os.SEEK_END)
        data, self._is_synced = encode_text(frame, self._separator, not length), False
        try:
            write_all(self._file, data)
        except BaseException:
            self._file.truncate(length)  # readers must not see a partial forecast
            raise
        self._recent_output += data
        del self._recent_output[:-_MAX_RECENT_BYTES]
        self._update_position(length + len(data))

    @override
    def write_header(self, frame: pl.DataFrame) -> None:
        self.write_frame(frame)

    @override
    def reopen_if_rotated(self) -> bool:
        """Also report a rotation that another call has found.

        After `commit_position`, only a checkpoint that is still being written may have recorded it.
        """
        self._follow_rotation()
        has_rotated, self._has_unreported_rotation = self._has_unreported_rotation, False
        return has_rotated

    @override
    def commit_position(self) -> State:
        self._follow_rotation()
        if not self._is_synced:
            os.fsync(self._file.fileno())
            self._is_synced = True
        return self._position

    @override
    def close(self, succeeded: bool) -> None:
        self._file.close()

    def _follow_rotation(self) -> None:
        """Start a new file if the open one was renamed, removed or truncated."""
        status = os.fstat(self._file.fileno())
        if status.st_size < self._position["length"]:
            self._complete_copy()
        else:
            with suppress(FileNotFoundError):
                if os.path.samestat(status, self._path.stat()):
                    return
        os.fsync(self._file.fileno())
        self._file.close()
        self._open_file(self._position)
        self._has_unreported_rotation = True

    def _open_file(self, position: State | None) -> None:
        path = self._path
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and path.stat().st_size:
            if position and _matches_position(path, position):
                os.truncate(path, position["length"])
            else:
                _rename_to_backup(path)
        elif position and position["length"]:
            _log_missing_output(path)
        self._file = path.open("a+b", buffering=0)
        sync_directory(path.parent)
        self._recent_output, self._is_synced = bytearray(), False
        self._update_position(self._file.seek(0, os.SEEK_END))

    def _update_position(self, length: int) -> None:
        status = os.fstat(self._file.fileno())
        self._position: State = {
            "path": self.name,
            "inode": status.st_ino,
            "mtime_ns": status.st_mtime_ns,
            "length": length,
            "fingerprint": compute_fingerprint(self._file, length),
        }

    def _complete_copy(self) -> None:
        """Append to the rotated copy what was written between the copy and the truncation."""
        length = self._position["length"]
        start = length - len(self._recent_output)
        for copy in list_rotated_files(self._path)[-1:]:
            if copy.is_file() and start < copy.stat().st_size < length:
                with copy.open("a+b", buffering=0) as file:
                    file.seek(start)
                    if self._recent_output.startswith(copied := file.read()):
                        write_all(file, bytes(self._recent_output[len(copied) :]))
                        os.fsync(file.fileno())


class ParquetDirectorySink(Sink):
    """Writes one numbered part file per frame, after deleting the parts beyond `position`.

    If `recreate` is true, a directory that is renamed or removed is created again, and the
    numbering continues.
    """

    def __init__(self, path: Path, position: State | None = None, *, recreate: bool = True) -> None:
        self.name, self._path, self._recreate = str(path), path, recreate
        self._temporary_path = path.with_name(f".{path.name}.part")
        self._part_count: int = position["parts"] if position else 0
        self._last_part_bytes: int = position["size"] if position else 0
        last_part = path / _format_part_name(self._part_count - 1)
        if (
            not position
            or path.is_file()
            or (last_part.exists() and last_part.stat().st_size != self._last_part_bytes)
        ):
            self._part_count = 0
            if path.is_file() or any(path.glob("*")):
                _rename_to_backup(path)
        elif not last_part.exists():
            if self._part_count and not any(path.glob("*")):
                _log_missing_output(path)
            for rotated in list_rotated_files(path):
                if rotated.stat().st_ino == position.get("inode"):
                    self._delete_uncommitted_parts(rotated)
        path.mkdir(exist_ok=True)
        self._delete_uncommitted_parts(path)

    @override
    def write_frame(self, frame: pl.DataFrame) -> None:
        if frame.is_empty() and self._part_count:
            return
        self.reopen_if_rotated()
        self._last_part_bytes = self._write_next_part(frame)
        self._part_count += 1

    @override
    def write_header(self, frame: pl.DataFrame) -> None:
        """The first rows replace this part, because only they show the type of their times."""
        if not self._part_count:
            self._write_next_part(frame)

    @override
    def reopen_if_rotated(self) -> bool:
        if is_missing := self._recreate and not self._path.exists():
            _log_missing_output(self._path)
            self._path.mkdir(parents=True, exist_ok=True)
            sync_directory(self._path.parent)
        return is_missing

    @override
    def commit_position(self) -> State:
        self.reopen_if_rotated()
        sync_directory(self._path)
        inode = self._path.stat().st_ino
        return {"parts": self._part_count, "size": self._last_part_bytes, "inode": inode}

    @override
    def close(self, succeeded: bool) -> None:
        self._temporary_path.unlink(missing_ok=True)

    def _write_next_part(self, frame: pl.DataFrame) -> int:
        """Return the size of the part in bytes."""
        size_bytes = self._temporary_path.write_bytes(encode_parquet(frame))
        with self._temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        self._temporary_path.replace(self._path / _format_part_name(self._part_count))
        return size_bytes

    def _delete_uncommitted_parts(self, directory: Path) -> None:
        for part in directory.glob("part-*.parquet"):
            if part.name >= _format_part_name(self._part_count):
                part.unlink()


class AtomicFileSink(Sink):
    """Writes to a temporary path, which replaces `path` only if the sink closes successfully.

    A frame is written while the caller computes the next, so its error is raised by the next call.
    """

    def __init__(self, path: Path, separator: str | None, is_parquet: bool) -> None:
        self.name, self._path, self._temporary_path = str(path), path, _create_temporary_path(path)
        self._sink = (
            ParquetDirectorySink(self._temporary_path, recreate=False)
            if is_parquet
            else PipeSink(self.name, self._temporary_path.open("wb", buffering=0), separator)
        )
        self._writer = ThreadPoolExecutor(1, "streampred-writer")
        self._last_write = self._writer.submit(lambda: None)

    @override
    def write_frame(self, frame: pl.DataFrame) -> None:
        self._last_write.result()
        self._last_write = self._writer.submit(self._sink.write_frame, frame)

    @override
    def write_header(self, frame: pl.DataFrame) -> None:
        self._last_write.result()
        self._sink.write_header(frame)

    @override
    def close(self, succeeded: bool) -> None:
        try:
            self._writer.shutdown()
            self._sink.close(succeeded)
            if succeeded:
                self._last_write.result()
                _replace_path(self._path, self._temporary_path)
        finally:
            _remove_path(self._temporary_path)


def write_atomically(path: Path, data: bytes) -> None:
    temporary_path = _create_temporary_path(path := path.resolve())
    try:
        temporary_path.write_bytes(data)
        _replace_path(path, temporary_path)
    finally:
        _remove_path(temporary_path)


def contains_only_parts(directory: Path) -> bool:
    """Return whether `directory` holds nothing but the part files of a ParquetDirectorySink."""
    return all(entry.match("part-*.parquet") and entry.is_file() for entry in directory.iterdir())


def _matches_position(path: Path, position: State) -> bool:
    """Return whether `path` starts with the output that had been written at `position`."""
    # An empty prefix or a header would also match an unrelated file at another path.
    is_ambiguous = position["path"] != str(path) and position["length"] < _MIN_IDENTIFYING_BYTES
    with path.open("rb") as file:
        return compute_fingerprint(file, position["length"]) == position["fingerprint"] and (
            not is_ambiguous or path.stat().st_size == position["length"]
        )


def _truncate_rotated_file(path: Path, position: State) -> None:
    """Discard the output after `position` from a file that was rotated before a resume."""
    length = position["length"]
    is_identifying = length >= _MIN_IDENTIFYING_BYTES
    if is_identifying and path.exists() and _matches_position(path, position):
        return
    for rotated in filter(Path.is_file, reversed(list_rotated_files(path))):
        status = rotated.stat()
        if (
            status.st_mtime_ns >= position.get("mtime_ns", math.inf)  # not an earlier run's backup
            and (is_identifying or status.st_ino == position["inode"])
            and _matches_position(rotated, position | {"path": str(rotated)})
        ):
            if status.st_size > length:
                os.truncate(rotated, length)
                log.warning("%s is truncated to the saved position of the output", rotated.name)
            return


def _log_missing_output(path: Path) -> None:
    log.warning(
        "%s was rotated or removed: starting a new one, without the output already published", path
    )


def _format_part_name(index: int) -> str:
    return f"part-{index:010d}.parquet"


def _create_temporary_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")


def _replace_path(path: Path, replacement: Path) -> None:
    if path.exists():
        if path.is_dir() == replacement.is_dir():
            shutil.copymode(path, replacement)
        if replacement.is_dir():
            _remove_path(path)
    replacement.replace(path)


def _rename_to_backup(path: Path) -> None:
    """Rename `path` to the first free `path.N`, since live output cannot be regenerated."""
    candidates = (path.with_name(f"{path.name}.{number}") for number in count(1))
    backup = path.rename(next(candidate for candidate in candidates if not candidate.exists()))
    log.warning("%s holds other output, which is kept as %s", path.name, backup.name)


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
