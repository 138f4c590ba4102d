"""Quoted fields with line breaks in a live source, where a stray quote must reject one line."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from streampred.data import MAX_RECORD_BYTES
from streampred.times import is_time
from streampred_connectors.decoding.rows import Rows, concatenate_rows
from streampred_connectors.files.layout import Layout, blank_comments, create_csv_reader
from streampred_connectors.files.quoting import QuoteFinder
from streampred_connectors.files.splitting import DelimitedSplitter


class MultilineSplitter:
    """A row spans lines only if its quotes are well formed and it has the layout's columns."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._split_lines = DelimitedSplitter(layout, line_by_line=True).split_chunk
        self._split_rows = DelimitedSplitter(layout, line_by_line=False).split_chunk

    def split_chunk(
        self, chunk: bytes, first_line: int, is_final: bool, has_timed_out: bool
    ) -> tuple[Rows, int]:
        """Return the complete rows of `chunk`, and the number of bytes that they take.

        An open quote leaves its row for the next call. It counts as a stray quote instead if
        `is_final`, if the row is too long, or if it `has_timed_out` and a later line is a row.
        """
        if b'"' not in chunk or not (odd_lines := _find_odd_quote_lines(chunk)):
            return self._split_lines(chunk, first_line), len(chunk)
        lines = chunk.split(b"\n")[:-1]
        is_multiline = [False] * len(lines)
        for start in odd_lines:
            if is_multiline[start] or first_line + start < self._layout.first_line:
                continue
            line_count = self._count_row_lines(lines, start)
            if line_count is None:
                is_stray = is_final or len(b"\n".join(lines[start:])) > MAX_RECORD_BYTES // 2
                if not (is_stray or (has_timed_out and any(map(self._is_row, lines[start + 1 :])))):
                    del lines[start:], is_multiline[start:]
                    break
            elif line_count > 1:
                is_multiline[start : start + line_count] = [True] * line_count

        def select_lines(flag: bool) -> bytes:
            pairs = zip(lines, is_multiline, strict=True)
            return b"".join(line * (is_part == flag) + b"\n" for line, is_part in pairs)

        rows = self._split_lines(select_lines(False), first_line)
        if any(is_multiline):
            rows = concatenate_rows([rows, self._split_rows(select_lines(True), first_line)])
            rows = rows.select_rows(rows.positions.argsort())
            rows.get_raw_record = lambda position: lines[position - first_line].rstrip(b"\r")
            separator, columns = self._layout.separator, self._layout.columns.selection
            rows.is_quoted_id = QuoteFinder(chunk, first_line, separator, columns).is_quoted_id
        return rows, sum(map(len, lines)) + len(lines)

    def _count_row_lines(self, lines: list[bytes], start: int) -> int | None:
        """Return the line count of the row at `start`, or None if `lines` end inside it."""

        def decode_row_lines() -> Iterator[str]:
            yield from blank_comments([lines[start].decode()])
            yield from (lines[index].decode() for index in range(start + 1, len(lines)))
            raise EOFError

        try:
            fields, line_count = self._parse_row(decode_row_lines())
        except EOFError:
            return None
        except csv.Error, UnicodeError:
            return 1
        column_count = self._layout.column_count
        is_complete = len(fields) > max(self._layout.columns.selection.values())
        has_nul = any("\0" in field for field in fields)
        return line_count if is_complete and not (any(fields[column_count:]) or has_nul) else 1

    def _is_row(self, line: bytes) -> bool:
        with suppress(csv.Error, UnicodeError):
            fields, _ = self._parse_row([line.decode()])
            time_column = self._layout.columns.roles["t"]
            return len(fields) == self._layout.column_count and is_time(fields[time_column].strip())
        return False

    def _parse_row(self, lines: Iterable[str]) -> tuple[list[str], int]:
        reader = create_csv_reader(lines, self._layout.separator, strict=True)
        return next(reader), reader.line_num


def _find_odd_quote_lines(chunk: bytes) -> list[int]:
    text = np.frombuffer(chunk, np.uint8)
    quote_counts = np.flatnonzero(text == ord('"')).searchsorted(np.flatnonzero(text == ord("\n")))
    return np.flatnonzero(np.diff(quote_counts, prepend=0) % 2).tolist()
