"""The files of compiled code. A failure to read or write one only causes a compilation."""

import functools
import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from streampred.errors import log

log_once = functools.cache(log.warning)


def read_entry(directories: Sequence[Path], name: str) -> bytes | None:
    """Return the first intact entry `name` in `directories`, which may be read-only."""
    for directory in directories:
        with suppress(OSError):
            data = (directory / name).read_bytes()
            if data[:4] == _compute_checksum(name, payload := data[4:]):
                return payload
            log_once("a file in the cache of compiled code is damaged: compiling it again")
    return None


def write_entry(directories: Sequence[Path], name: str, payload: bytes) -> None:
    """Write the entry to the first writable one of `directories`."""
    for directory in directories:
        partial_path = directory / f"{name}.{os.urandom(4).hex()}.part"
        with suppress(OSError):
            try:
                directory.mkdir(parents=True, exist_ok=True)
                partial_path.write_bytes(_compute_checksum(name, payload) + payload)
                partial_path.replace(directory / name)
                return
            finally:
                partial_path.unlink(missing_ok=True)
    log_once("no writable cache directory: set NUMBA_CACHE_DIR to cache compiled code")


def _compute_checksum(name: str, payload: bytes) -> bytes:
    """LLVM crashes on damaged machine code."""
    return zlib.crc32(payload, zlib.crc32(name.encode())).to_bytes(4)
