"""Durable writes and file fingerprints."""

import os
import zlib
from pathlib import Path
from typing import IO

_FINGERPRINT_BYTES = 1024


def write_all(file: IO[bytes], data: bytes | memoryview) -> None:
    """Write all of `data`, retrying partial writes. An `OSError` carries the file's name."""
    remaining = memoryview(data)
    try:
        while remaining:
            remaining = remaining[file.write(remaining) :]
    except OSError as error:
        error.filename = file.name
        raise


def compute_fingerprint(file: IO[bytes], offset: int) -> int:
    """Return the CRC-32 of up to 1,024 bytes before `offset`, or -1 if `file` ends earlier.

    A resumed run compares fingerprints to detect that a file was replaced or truncated.
    """
    length = min(offset, _FINGERPRINT_BYTES)
    file.seek(offset - length)
    return zlib.crc32(data) if len(data := file.read(length)) == length else -1


def sync_directory(path: Path) -> None:
    """Make new and renamed entries of the directory `path` durable. Does nothing on Windows."""
    if os.name != "nt":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
