"""Incremental decoding of JSON lines or delimited rows from a byte stream."""

import codecs
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import tzinfo
from typing import IO

from streampred.config import InputFormatConfig
from streampred.data import (
    MAX_RECORD_BYTES,
    OVERSIZED_RECORD_REASON,
    Links,
    RejectedRecord,
    SourceBatch,
    State,
)
from streampred.errors import InputError, log
from streampred.times import AmbiguousDateOrderError
from streampred_connectors.decoding.link_decoder import DecodedLinks
from streampred_connectors.decoding.records import RecordDecoder
from streampred_connectors.files import byte_scan
from streampred_connectors.files.finished_file import FinishedFileError, check_content
from streampred_connectors.files.layout import Layout, is_data_field
from streampred_connectors.files.live_table import DIGIT_PATTERN, LiveTable, infer_live_layout

READ_BYTES = MAX_RECORD_BYTES  # with reads of this size, only their first line can be too long

_JSON_OBJECT = re.compile(rb'\s*\{\s*"')
_SAMPLE_LINES, _SAMPLE_TIMEOUT_S = 200, 0.5
_MAX_UNRECOGNIZED_ROWS = 20  # beyond this, a sample without a valid layout is an error


class LineDecoder:
    """Buffers the first lines for up to 0.5 s, to infer the format from more than one row.

    `check_sample` receives the links of those lines, and whether the input ends with them. A reader
    that `gets_small_reads` waits for `READ_BYTES`, so that the size of its reads has no effect.
    """

    def __init__(
        self,
        name: str,
        input_format: InputFormatConfig,
        zone: tzinfo,
        check_sample: Callable[[Links, bool], None] | None = None,
        *,
        gets_small_reads: bool = False,
    ) -> None:
        self._name, self._format, self._zone = name, input_format, zone
        self._check_sample, self._gets_small_reads = check_sample, gets_small_reads
        self._json_decoder = RecordDecoder(input_format, zone, name, uses_values=True)
        self._is_json = False
        self._table: LiveTable | None = None  # of the previous file, until `_has_layout`
        self._has_layout = self._is_skipping_line = self._has_warned = False
        self._newline = b"\n"
        self._waiting_since: float | None = None  # for more of the sample, or for a closing quote
        self._logged_inferences: list[str] = []
        self.line_number, self.pending = 1, b""  # the next line, and the bytes not yet decoded

    @property
    def has_started(self) -> bool:
        """Whether the format of any file has been detected."""
        return self._is_json or self._table is not None

    def decode_bytes(self, data: bytes, *, is_final: bool = False) -> SourceBatch:
        """Append `data` and decode all complete rows. If `is_final`, so is the last line."""
        try:
            return self._decode_text(self.pending + data, is_final)
        except InputError as error:
            if isinstance(error, FinishedFileError):
                raise FinishedFileError(error.cause, f"{self._name}: {error}") from None
            raise InputError(f"{self._name}: {error}") from None

    def skip_lines(self, file: IO[bytes], line_count: int) -> int:
        """Detect the format of `file`, and return the offset after its first `line_count` lines."""
        head, self._check_sample = self._normalize_newlines(file.read(READ_BYTES)), None
        self.decode_bytes(head[: head.rfind(b"\n") + 1] or head, is_final=True)
        offset, remaining_count = file.seek(0), line_count
        while remaining_count and (data := file.read(READ_BYTES)):
            *lines, rest = data.split(self._newline, remaining_count)
            remaining_count -= len(lines)
            offset += len(data) - (0 if remaining_count else len(rest))
        # The last line may have no newline yet.
        self.line_number = 1 + line_count - remaining_count
        self.pending, self._is_skipping_line = b"", bool(remaining_count)
        return offset

    def start_file(self) -> None:
        """Reset for the next file, which keeps the current layout unless it has a header."""
        self._has_layout, self._waiting_since = False, None
        self.line_number, self.pending, self._is_skipping_line = 1, b"", False

    def export_state(self) -> State:
        return {
            "line": self.line_number,
            "skipping": self._is_skipping_line,
            "json": self._is_json,
            "json_decoder": self._json_decoder.export_state() if self._is_json else None,
            "has_layout": self._has_layout,
            "newline": self._newline.decode(),
        } | (self._table.export_state() if self._table else {"layout": None})

    def import_state(self, state: State, head: bytes = b"") -> None:
        """`head` is the start of the file, which has the header that an old `state` lacks."""
        self.line_number, self._is_skipping_line = state["line"], state["skipping"]
        self._is_json, self._newline = state["json"], state["newline"].encode()
        if self._is_json:
            self._json_decoder.import_state(state.get("json_decoder"))
        if not state["layout"]:
            return
        if "header" not in state:
            with suppress(InputError):
                text = head.replace(self._newline, b"\n").removeprefix(codecs.BOM_UTF8)
                if layout := infer_live_layout(text, self._format, 1):
                    state = state | {"header": layout.columns.header}
        self._table = LiveTable.from_state(state, self._format, self._zone)
        self._has_layout = state["has_layout"]

    def _decode_text(self, text: bytes, is_final: bool) -> SourceBatch:
        batch = SourceBatch()
        if not self.has_started:
            check_content(text, is_final)
        text = self._drop_long_line(self._normalize_newlines(text), batch.rejects)
        if is_final and text and not text.endswith(b"\n"):
            text += b"\n"
        self.pending, stop = text, text.rfind(b"\n") + 1
        chunk = text[:stop].removeprefix(codecs.BOM_UTF8 if self.line_number == 1 else b"")
        if not chunk:
            return batch
        if self._is_json or self._has_layout:
            result: tuple[DecodedLinks, int] | None = self._decode_chunk(chunk, is_final)
        else:
            result = self._decode_sample(chunk, is_final)
        if result:
            decoded, byte_count = result
            self.pending = text[stop - len(chunk) + byte_count :] if byte_count else text
            self.line_number += byte_scan.count_characters(chunk[:byte_count], "\n")
            decoded.add_to_batch(batch)
            if self._table and self._table.inferences not in ([], self._logged_inferences):
                self._logged_inferences = self._table.inferences
                log.info("%s: reading %s", self._name, ", and ".join(self._logged_inferences))
        return batch

    def _decode_chunk(
        self, chunk: bytes, is_final: bool, has_full_sample: bool = False
    ) -> tuple[DecodedLinks, int]:
        """Return the links of the complete rows in `chunk`, and the byte count of those rows."""
        if not self._table:
            lines = chunk.split(b"\n")[:-1]
            line_numbers = range(self.line_number, self.line_number + len(lines))
            is_whole = is_final and not self._is_json
            try:
                decoded = self._json_decoder.decode_records(lines, line_numbers, is_final=is_whole)
            except AmbiguousDateOrderError as error:
                cause = "its first dates may be day or month first"
                raise FinishedFileError(cause, str(error)) if has_full_sample else error from None
            return decoded, len(chunk)
        rows, byte_count = self._table.splitter.split_chunk(
            chunk, self.line_number, is_final, self._has_layout and self._has_timed_out()
        )
        if self._has_layout and byte_count:
            self._waiting_since = None
        return self._table.decode_rows(rows, has_full_sample), byte_count

    def _decode_sample(self, chunk: bytes, is_final: bool) -> tuple[DecodedLinks, int] | None:
        """Detect the format of a file and decode `chunk`. Return None if more lines are needed."""
        previous, is_full = self._table, len(self.pending) >= READ_BYTES
        lines = chunk.split(b"\n", 25 * _SAMPLE_LINES)
        # Every row has a time, so a line without a digit is a header or noise, unless it is JSON.
        rows = [line for line in lines if DIGIT_PATTERN.search(line) or _JSON_OBJECT.match(line)]
        is_json = not previous and 2 * sum(map(bool, map(_JSON_OBJECT.match, rows))) > len(rows)
        is_complete = is_final or is_full
        if not self._gets_small_reads:
            is_complete |= is_json or len(rows) >= _SAMPLE_LINES
        is_headerless = bool(previous) and _is_data_line(lines[0])
        if not (is_complete or is_headerless or (rows and self._has_timed_out())):
            return None
        try:
            if not is_json:
                if not (layout := self._find_layout(chunk, is_headerless)):
                    if is_full:
                        raise InputError("no row of its first megabyte has a time and two nodes")
                    return None
                self._table = LiveTable(layout, self._format, self._zone, previous)
            decoded, byte_count = self._decode_chunk(chunk, is_final, is_full and not is_final)
        except InputError as error:
            self._table = previous
            if is_complete or len(rows) > _MAX_UNRECOGNIZED_ROWS:
                raise
            if not self._has_warned:
                log.warning("%s: waiting for more rows, since so far %s", self._name, error)
            self._has_warned = True
            return None
        if self._check_sample and not previous and len(links := decoded.links):
            assert links.positions is not None
            last_line = chunk.count(b"\n", 0, READ_BYTES)
            is_sampled = links.positions <= max(last_line, links.positions[0])
            self._check_sample(links[is_sampled], is_final and not is_full)
        self._is_json, self._has_layout, self._waiting_since = is_json, not is_json, None
        return decoded, byte_count

    def _find_layout(self, chunk: bytes, is_headerless: bool) -> Layout | None:
        if not self._table:
            return infer_live_layout(chunk, self._format, self.line_number)
        with suppress(InputError):
            layout = not is_headerless and infer_live_layout(chunk, self._format, self.line_number)
            if layout and layout.columns.header:
                return layout
        return replace(self._table.layout, first_line=1)

    def _has_timed_out(self) -> bool:
        """Start the timeout, unless it is running, and return whether it has expired."""
        self._waiting_since = self._waiting_since or time.monotonic()
        return time.monotonic() - self._waiting_since >= _SAMPLE_TIMEOUT_S

    def _normalize_newlines(self, text: bytes) -> bytes:
        if self.line_number == 1 and b"\n" not in text and b"\r" in text.rstrip(b"\r"):
            self._newline = b"\r"
        return text.replace(self._newline, b"\n")

    def _drop_long_line(self, text: bytes, rejects: list[RejectedRecord]) -> bytes:
        """Return `text` without the content of an oversized line, which is added to `rejects`."""
        start = self.pending.rfind(b"\n") + 1
        end = text.find(b"\n", start)
        if not self._is_skipping_line:
            if (len(text) if end < 0 else end) - start <= MAX_RECORD_BYTES:
                return text
            line_number = self.line_number + text.count(b"\n", 0, start)
            rejects.append(
                RejectedRecord.from_bytes(0, line_number, OVERSIZED_RECORD_REASON, text[start:])
            )
        self._is_skipping_line = end < 0
        return text[:start] + (b"" if end < 0 else text[end:])


def _is_data_line(line: bytes) -> bool:
    """Return whether `line` holds values, as opposed to headers or a comment."""
    fields = re.split(r'[\s,;|"]+', line.decode(errors="replace"))
    return any(map(is_data_field, fields)) and line[:1] not in b"#%"
