"""Readers for finite text files, in chunks of lines."""

import codecs
import io
from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import override

from streampred.config import InputFormatConfig
from streampred.data import MAX_RECORD_BYTES
from streampred.errors import InputError
from streampred_connectors.bounded.tables import (
    SAMPLE_ROW_COUNT,
    OnProgress,
    ReadTask,
    TableReader,
)
from streampred_connectors.decoding.rows import Rows
from streampred_connectors.files import byte_scan
from streampred_connectors.files.compression import open_decompressed
from streampred_connectors.files.layout import WHITESPACE, LineError, infer_layout
from streampred_connectors.files.splitting import DelimitedSplitter

_SEPARATOR_NAMES = frozendict(
    {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", WHITESPACE: "blanks"}
)
SAMPLE_BYTES, SAMPLE_LINE_COUNT = 1 << 18, 2 * SAMPLE_ROW_COUNT
_FIRST_CHUNK_BYTES = 1 << 19

type SplitChunk = Callable[[bytes, int], Rows]  # takes a chunk and the number of its first line


class TextTableReader(TableReader):
    allows_quotes, chunk_bytes = True, 6 << 20

    def __init__(self, path: str, encoding: str, config: InputFormatConfig) -> None:
        self._read_chunks = partial(_read_chunks, path, encoding, self.allows_quotes)
        for chunk, first_line in self._read_chunks(SAMPLE_BYTES):
            if split_chunk := self._infer_format(chunk, first_line, config):
                sample_lines = chunk.split(b"\n", SAMPLE_LINE_COUNT)[:-1]
                self._split_chunk = split_chunk
                self.sample = split_chunk(b"\n".join([*sample_lines, b""]), first_line)
                self.format_name += "" if encoding == "utf-8" else f", in {encoding}"
                return

    @override
    def create_tasks(self, on_progress: OnProgress = None) -> Iterator[ReadTask]:
        return (
            partial(self._split_chunk, chunk, first_line)
            for chunk, first_line in self._read_chunks(self.chunk_bytes, on_progress)
        )

    @abstractmethod
    def _infer_format(
        self, chunk: bytes, first_line: int, config: InputFormatConfig
    ) -> SplitChunk | None:
        """Set `columns` and return a function that splits chunks, or None if `chunk` has no row."""


class DelimitedTextReader(TextTableReader):
    @override
    def _infer_format(
        self, chunk: bytes, first_line: int, config: InputFormatConfig
    ) -> SplitChunk | None:
        if not (layout := infer_layout(chunk, config, first_line)):
            return None
        self.columns = layout.columns
        self.format_name = f"text with {_SEPARATOR_NAMES[layout.separator]}"
        return DelimitedSplitter(layout, line_by_line=False).split_chunk


def _read_chunks(
    path: str, encoding: str, allows_quotes: bool, chunk_bytes: int, on_progress: OnProgress = None
) -> Iterator[tuple[bytes, int]]:
    """Yield UTF-8 chunks of up to about `chunk_bytes`, each with the number of its first line.

    Every chunk ends in a newline. If `allows_quotes`, that newline is outside a quoted field.
    """
    with open_decompressed(path) as (stream, get_fraction_read):
        read_block: Callable[[int], bytes] = stream.read
        if not encoding.startswith("utf-8"):
            text = io.TextIOWrapper(stream, encoding, newline="")  # type: ignore[type-var]
            read_block = lambda size: text.read(size).encode()  # noqa: E731
        try:
            for numbered_chunk in _split_chunks(read_block, chunk_bytes, allows_quotes):
                if on_progress:
                    on_progress(get_fraction_read())
                yield numbered_chunk
        except UnicodeError:
            raise InputError(f"the file is not valid {encoding} text: see --encoding") from None


def _split_chunks(
    read_block: Callable[[int], bytes], chunk_bytes: int, allows_quotes: bool
) -> Iterator[tuple[bytes, int]]:
    # Large chunks start smaller, so that the processor has its first links sooner.
    block_bytes = min(chunk_bytes, _FIRST_CHUNK_BYTES)
    block = read_block(block_bytes + len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
    has_cr_newlines = b"\n" not in block and b"\r" in block[:-1]
    remainder, line_number = b"", 1
    while block:
        block = block.replace(b"\r", b"\n") if has_cr_newlines else block
        end = block.rfind(b"\n") + 1
        chunk = b"".join((remainder, memoryview(block)[:end])) if end else b""
        remainder = block[end:] if end else remainder + block
        if allows_quotes and b'"' in chunk and (start := _find_unterminated_row(chunk)) is not None:
            chunk, remainder = chunk[:start], chunk[start:] + remainder
        if chunk:
            yield chunk, line_number
            line_number += byte_scan.count_characters(chunk, "\n")
        if len(remainder) > MAX_RECORD_BYTES:
            raise LineError(
                line_number,
                f"a row is longer than {MAX_RECORD_BYTES >> 20} MB, or a quote is not closed",
            )
        block = read_block(block_bytes := min(2 * block_bytes, chunk_bytes))
    if remainder:
        yield remainder.removesuffix(b"\n") + b"\n", line_number


def _find_unterminated_row(chunk: bytes) -> int | None:
    """Return the offset of the last row if `chunk` ends inside one of its quoted fields."""
    if chunk.count(b'"') % 2 == 0:
        return None
    start, quote_count = len(chunk), 0
    while quote_count % 2 == 0:
        end, start = start, chunk.rfind(b"\n", 0, start - 1) + 1
        quote_count += chunk.count(b'"', start, end)
        if len(chunk) - start > MAX_RECORD_BYTES // 2:
            return None  # an unmatched quote, which the splitter reads literally or rejects
    return start
