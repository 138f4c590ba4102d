"""Splitting delimited text with a known layout into columns."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import numpy as np
import polars as pl

from streampred.data import MAX_RECORD_BYTES, OVERSIZED_RECORD_REASON, RejectedRecord
from streampred.native import Int64s
from streampred.times import is_time
from streampred_connectors.decoding.rows import ID_ROLES, Rows, concatenate_rows
from streampred_connectors.encoding.formats import unescape_formulas
from streampred_connectors.files import byte_scan
from streampred_connectors.files.field_scan import scan_fields
from streampred_connectors.files.footers import SummaryDetector, is_footer_line, is_total_row
from streampred_connectors.files.layout import (
    WHITESPACE,
    Layout,
    LineError,
    blank_comments,
    create_csv_reader,
    decode_lines,
    split_rows,
)
from streampred_connectors.files.quoting import QuoteFinder

# A spreadsheet's error values, such as #N/A and #REF!, are not comments.
_COMMENT_PREFIX_PATTERN = re.compile(r"%|#(?!N/A$|[A-Z/0]+[!?]$)")
_MIN_BISECTED_BYTES = 1 << 15

# A line number, and the row's values in role order or the reason why it is rejected.
type _ParsedRow = tuple[int, list[str] | str]


class DelimitedSplitter:
    """Splits regular chunks by column, and falls back to the csv module to locate irregular rows.

    If `line_by_line`, a quoted field cannot span lines, so an unclosed quote rejects one line.
    """

    def __init__(self, layout: Layout, *, line_by_line: bool) -> None:
        self.layout, self._line_by_line = layout, line_by_line
        self._roles, self._summaries = layout.columns.selection, SummaryDetector()

    def split_chunk(self, chunk: bytes, first_line: int) -> Rows:
        """Return the rows of `chunk`, which starts on `first_line` and ends in a newline."""
        if first_line < self.layout.first_line:
            skipped_count = min(self.layout.first_line - first_line, chunk.count(b"\n"))
            chunk, first_line = chunk.split(b"\n", skipped_count)[-1], first_line + skipped_count
        text = chunk.replace(b"\t", b" ") if self.layout.separator == WHITESPACE else chunk
        batches = list(self._split_recursively(text, first_line))
        rows = batches[0] if len(batches) == 1 else concatenate_rows(batches)
        get_lines = cache(lambda: chunk.split(b"\n"))
        rows.get_raw_record = lambda position: get_lines()[position - first_line].rstrip(b"\r")
        rows.prefers_decimal_comma = self.layout.separator == ";"
        quote_finder = QuoteFinder(chunk, first_line, self.layout.separator, self._roles)
        rows.is_quoted_id = quote_finder.is_quoted_id
        for role, values in rows.columns.items():
            if role in ID_ROLES and values.dtype == pl.String and b"'" in chunk:
                rows.columns[role] = unescape_formulas(values)
        return rows

    def _split_recursively(self, chunk: bytes, first_line: int) -> Iterator[Rows]:
        """Bisect an irregular `chunk`, so that only a small part of it takes the slow path."""
        if (rows := self._split_regular(chunk, first_line)) is not None:
            yield rows
        elif (
            len(chunk) > _MIN_BISECTED_BYTES
            and (middle := chunk.rfind(b"\n", 0, len(chunk) // 2) + 1)
            and (self._line_by_line or chunk.count(b'"', 0, middle) % 2 == 0)
        ):
            yield from self._split_recursively(chunk[:middle], first_line)
            middle_line = first_line + byte_scan.count_characters(chunk[:middle], "\n")
            yield from self._split_recursively(chunk[middle:], middle_line)
        else:
            yield self._split_with_csv(chunk, first_line)

    def _split_regular(self, chunk: bytes, first_line: int) -> Rows | None:
        """Return the rows, or None unless every line is exactly one complete data row."""
        if not chunk or self._summaries.may_have_footer(chunk, first_line):
            return None
        integers = self._scan_fields(chunk)
        if integers is None and self.layout.separator == WHITESPACE and b'"' not in chunk:
            integers = self._scan_fields(chunk := byte_scan.normalize_spaces(chunk))
        if integers is None:
            return None
        columns = {
            role: pl.Series(str(column), integers[column])
            for role, column in self._roles.items()
            if column in integers
        }
        if len(integers) < self.layout.column_count:
            if (texts := self._read_text_columns(chunk, self._roles.keys() - columns)) is None:
                return None
            columns = {role: (columns | texts)[role] for role in self._roles}
        return Rows(columns, np.arange(first_line, first_line + len(columns["t"])))

    def _scan_fields(self, chunk: bytes) -> dict[int, Int64s] | None:
        layout = self.layout
        # A filter must receive the same text as from an irregular chunk.
        candidates = layout.integer_columns.difference(layout.columns.filter_roles.values())
        return scan_fields(chunk, layout.separator, layout.column_count, candidates)

    def _read_text_columns(self, chunk: bytes, roles: set[str]) -> dict[str, pl.Series] | None:
        """Return the columns of `roles`, or None if a line may not be a complete data row."""
        separator, filter_roles = self.layout.separator, self.layout.columns.filter_roles
        if b"\0" in chunk or (separator != WHITESPACE and _has_indented_quote(chunk, separator)):
            return None
        if (b"#" in chunk or b"%" in chunk) and re.search(rb'(?m)^[ "]*[#%]', chunk):
            return None
        frame = _read_columns(chunk, self.layout, {self._roles[role] for role in roles})
        if frame is None:
            return None
        columns = {role: frame[str(self._roles[role])] for role in roles}
        # 0xC2 is the first byte of a no-break space in UTF-8.
        has_spaces = any(byte in chunk for byte in b" \t\xc2" if byte != ord(separator))
        for role, values in columns.items():
            if has_spaces:
                columns[role] = values = values.str.strip_chars()
            if role in filter_roles:
                columns[role] = values.replace("", None)
            elif values.has_nulls() or (has_spaces and role == "t" and (values == "").any()):
                return None  # a row may be blank or incomplete
        return None if "t" in columns and self._has_non_data_row(columns["t"]) else columns

    def _has_non_data_row(self, times: pl.Series) -> bool:
        """Return whether `times` has a total's label, or the header of a concatenated file."""
        header = self.layout.columns.header
        if header and (times == header[self._roles["t"]]).any():
            return True
        words = times.filter(times > ":")  # the character after the digits
        return bool(len(words) and words.str.contains("(?i)total|sum").any())

    def _split_with_csv(self, chunk: bytes, first_line: int) -> Rows:
        lines = chunk.split(b"\n")[:-1]
        parsed_rows = self._parse_chunk(chunk, lines, first_line)
        rows = {number: values for number, values in parsed_rows if isinstance(values, list)}
        rejects = [
            RejectedRecord.from_bytes(0, number, reason, lines[number - first_line].rstrip(b"\r"))
            for number, reason in parsed_rows
            if isinstance(reason, str)
        ]
        schema = dict.fromkeys(self._roles, pl.String)
        frame = pl.DataFrame(list(rows.values()), schema=schema, orient="row")
        frame = frame.with_columns(
            frame[role].replace("", None) for role in self.layout.columns.filter_roles
        )
        return Rows(frame.to_dict(), np.fromiter(rows, np.int64), rejects)

    def _parse_chunk(self, chunk: bytes, lines: list[bytes], first_line: int) -> list[_ParsedRow]:
        if not self._line_by_line:
            with suppress(LineError):  # retry per line, to reject only the invalid lines
                return list(self._parse_rows(chunk, first_line))
        return [*self._parse_line(line, number) for number, line in enumerate(lines, first_line)]

    def _parse_line(self, line: bytes, line_number: int) -> list[_ParsedRow]:
        if len(line) > MAX_RECORD_BYTES:
            return [(line_number, OVERSIZED_RECORD_REASON)]
        try:
            return list(self._parse_rows(line + b"\n", line_number))
        except LineError as error:
            return [(line_number, error.cause)]

    def _parse_rows(self, chunk: bytes, first_line: int) -> Iterator[_ParsedRow]:
        layout, lines = self.layout, decode_lines(chunk, first_line)[:-1]
        header, min_field_count = list(layout.columns.header), max(self._roles.values()) + 1
        time_column = self._roles["t"]
        for line_number, fields in split_rows(
            blank_comments(lines), layout.separator, first_line, strip_fields=False
        ):
            if any("\n" in field for field in fields):
                _validate_first_row_quotes(
                    lines[line_number - first_line :], layout.separator, line_number
                )
            row = [field.strip() for field in fields]
            is_complete = len(row) >= min_field_count
            if (
                row == header
                or self._summaries.is_summary_row(line_number, row)
                or is_footer_line(lines[line_number - first_line])
            ):
                continue
            # A row that starts like a comment or a total is data if it has a valid time.
            if (_COMMENT_PREFIX_PATTERN.match(row[0]) or is_total_row(row)) and not (
                is_complete and is_time(row[time_column])
            ):
                continue
            if not is_complete or any(row[layout.column_count :]):
                yield line_number, f"expected {layout.column_count} columns, but found {len(row)}"
            else:
                yield line_number, [row[column] for column in self._roles.values()]


def _validate_first_row_quotes(lines: list[str], separator: str, line_number: int) -> None:
    try:
        next(create_csv_reader(lines, separator, strict=True))
    except csv.Error:
        raise LineError(line_number, "a quote is not closed on this line") from None


def _has_indented_quote(chunk: bytes, separator: str) -> bool:
    """Return whether spaces precede a field's opening quote, which polars would read as text."""
    pattern = f'[\n{separator}] +"'.encode()
    return b'"' in chunk and b' "' in chunk and bool(re.search(pattern, b"\n" + chunk))


def _read_columns(chunk: bytes, layout: Layout, columns: set[int]) -> pl.DataFrame | None:
    """Return `columns` as strings, or None unless `chunk` is UTF-8 text with a row per line."""
    try:
        if not columns:
            chunk.decode()
            return pl.DataFrame()
        frame = pl.read_csv(
            chunk,
            has_header=False,
            separator=layout.separator,
            schema=dict.fromkeys(map(str, range(layout.column_count)), pl.String),
            quote_char='"' if b'"' in chunk else None,
            columns=sorted(columns),
        )
    except pl.exceptions.PolarsError, UnicodeDecodeError:
        return None
    return frame if frame.height == byte_scan.count_characters(chunk, "\n") else None
