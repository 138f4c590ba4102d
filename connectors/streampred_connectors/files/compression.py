"""Transparent decompression. The format is detected from a file's magic bytes."""

import bz2
import gzip
import io
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from errno import EINVAL
from typing import Any

from streampred.errors import InputError
from streampred_connectors.files.signatures import check_signature

DECOMPRESSION_ERRORS = (
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zstd.ZstdError,
)

_ZIP_MAGIC = b"PK\x03\x04"
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "content.xml"}
_DECOMPRESSORS: frozendict[bytes, Callable[[Any], Any]] = frozendict(
    {
        b"\x1f\x8b": gzip.open,
        **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
        b"\xfd7zXZ\0": lzma.open,
        b"\x28\xb5\x2f\xfd": zstd.open,
    }
)


def is_compressed(prefix: bytes) -> bool:
    return prefix.startswith((*_DECOMPRESSORS, _ZIP_MAGIC))


def wrap_decompressor(file: io.BufferedReader[Any]) -> io.BufferedIOBase:
    """Return a decompressing reader, or `file` itself if it is not gzip, bzip2, xz or zstd."""
    prefix = file.peek(16)
    return next(
        (wrap(file) for magic, wrap in _DECOMPRESSORS.items() if prefix.startswith(magic)), file
    )


@contextmanager
def open_decompressed(path: str) -> Iterator[tuple[io.BufferedIOBase, Callable[[], float]]]:
    """Yield the decompressed stream, and a function that returns the fraction of the file read.

    A zip archive must contain one file, unless it is a workbook, which is not extracted.
    """
    try:
        with open(path, "rb") as file, ExitStack() as stack:
            stream, size_bytes = wrap_decompressor(file), max(os.fstat(file.fileno()).st_size, 1)
            if file.peek(4).startswith(_ZIP_MAGIC) and stream is file:
                check_signature(file.peek())  # a zip archive can be a format of its own
                archive = stack.enter_context(zipfile.ZipFile(file))
                file.seek(0)
                if _WORKBOOK_MEMBERS.isdisjoint(archive.namelist()):
                    member: Any = stack.enter_context(archive.open(_get_only_member(archive)))
                    stream = wrap_decompressor(member)
            yield stream, lambda: file.tell() / size_bytes
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(str(error.strerror).lower()) from None
    except NotImplementedError:  # such as Deflate64, which Windows uses for large files
        raise InputError("the zip archive's compression is unsupported: extract it first") from None
    except (*DECOMPRESSION_ERRORS, OSError) as error:
        # bz2 reports corruption without an errno, and a corrupt zip offset causes EINVAL.
        if isinstance(error, OSError) and error.errno not in (None, EINVAL):
            raise
        raise InputError("the compressed data is corrupt or truncated") from None


def _get_only_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir()
        and not member.filename.startswith(("__MACOSX/", "."))
        and "/." not in member.filename
    ]
    if len(members) != 1:
        names = ", ".join(ascii(member.filename) for member in members[:5])
        raise InputError(
            f"the zip archive contains {len(members)} files ({names}): extract the file of links"
        )
    if members[0].flag_bits & 1:
        raise InputError("the zip archive is encrypted: extract it first")
    return members[0]
