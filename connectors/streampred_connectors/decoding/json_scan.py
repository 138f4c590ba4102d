"""The fast path for JSON Lines: a kernel that validates each line and locates its fields.

It accepts only lines with a single interpretation. For any other, such as one with a duplicate
key, the caller parses the batch with `json_values`, which defines the semantics.
"""

import json
from collections.abc import Sequence

import numpy as np
import polars as pl

from streampred.data import MAX_RECORD_BYTES
from streampred.native import (
    PADDING_BYTES,
    Bytes,
    FlatStrings,
    Int32s,
    Int64s,
    compile_inline,
    compile_kernel,
)

# The kinds of value, as bit flags. An absent field is _NULL.
_NULL, _INTEGER, _FLOAT, _PLAIN_STRING, _OTHER = 0, 1, 2, 4, 8
_MAX_DEPTH, _MAX_INTEGER_DIGITS, _MAX_NUMBER_BYTES = 64, 19, 100
_MAX_PYTHON_SPLIT_ROWS = 4000  # up to here, a polars query costs more than it saves
_NO_MATCH, _ROOT = 0, 1  # nodes of the trie of field names

_TAB, _NEWLINE, _RETURN, _SPACE, _QUOTE, _BACKSLASH, _COMMA, _COLON = b'\t\n\r "\\,:'
_OPEN_OBJECT, _OPEN_ARRAY, _DOT, _PLUS, _MINUS, _ZERO, _NINE = b"{[.+-09"
_LETTER_A, _LETTER_E, _LETTER_F, _LETTER_U = b"aefu"
_LOWERCASE_BIT, _CLOSING_OFFSET = 32, 2  # a closing bracket is its opening one plus 2
_ESCAPES, _TRUE, _FALSE, _NULL_WORD = map(tuple, (b'"\\/bfnrt', b"true", b"false", b"null"))


class ScannedLines:
    """The location of each field in each non-blank line of `text`."""

    def __init__(self, text: Bytes, line_indices: Int64s, spans: Int64s) -> None:
        self._text, self.line_indices, self._spans = text, line_indices, spans

    def read_scalars(self, field: int, allows_floats: bool) -> pl.Series | None:
        """Return the column of `field`, or None if it needs `read_values`."""
        kinds, starts, ends, integers = self._spans[field]
        all_kinds = np.bitwise_or.reduce(kinds)
        if all_kinds == _INTEGER:
            values = pl.Series(integers.copy())
        elif all_kinds & _OTHER or (
            all_kinds & _FLOAT and (all_kinds & _PLAIN_STRING or not allows_floats)
        ):
            return None
        else:
            is_quoted = kinds == _PLAIN_STRING
            text = self._join_spans(starts + is_quoted, ends - is_quoted, _NEWLINE)
            if len(kinds) <= _MAX_PYTHON_SPLIT_ROWS:
                values = pl.Series(text.split("\n"), dtype=pl.String)
            else:
                values = pl.Series([text]).str.split("\n")[0]
            values = values.cast(pl.Float64, strict=False) if all_kinds & _FLOAT else values
        return values if kinds.all() else values.scatter(np.flatnonzero(kinds == _NULL), None)

    def read_flat_strings(self, field: int) -> FlatStrings | None:
        """Return the column of `field`, if every value is a string without an escape."""
        kinds, starts, ends, _ = self._spans[field]
        if not (kinds == _PLAIN_STRING).all():
            return None
        offsets = np.zeros(len(kinds) + 1, np.int64)
        np.cumsum(ends - starts - 1, out=offsets[1:])  # a terminator replaces the two quotes
        text = np.empty(offsets[-1] + PADDING_BYTES, np.uint8)[: offsets[-1]]
        _copy_spans(self._text, starts + 1, ends - 1, 0, text)
        return FlatStrings(text, offsets)

    def read_values(self, field: int) -> list[object]:
        kinds, starts, ends, _ = self._spans[field]
        is_present = kinds != _NULL
        text = self._join_spans(starts[is_present], ends[is_present], _COMMA)
        values: list[object] = json.loads(f"[{text}]")
        if is_present.all():
            return values
        iterator = iter(values)
        return [next(iterator) if kind else None for kind in kinds.tolist()]

    def _join_spans(self, starts: Int64s, ends: Int64s, separator: int) -> str:
        output = np.empty((ends - starts).sum() + len(starts), np.uint8)
        _copy_spans(self._text, starts, ends, separator, output)
        return str(output[:-1].data, "utf-8")


class LineScanner:
    """Finds the fields `names`, in which a dot is either part of a key or separates two keys."""

    def __init__(self, names: Sequence[str]) -> None:
        paths = [name.encode(errors="surrogatepass") for name in names]
        self._field_count, node_count = len(names), _ROOT + 1
        self._transitions = np.zeros((node_count + sum(map(len, paths)), 256), np.int32)
        self._fields = np.full(len(self._transitions), -1, np.int32)  # by node
        for field, path in enumerate(paths):
            node = _ROOT
            for byte in path:
                if self._transitions[node, byte] == _NO_MATCH:
                    self._transitions[node, byte], node_count = node_count, node_count + 1
                node = self._transitions[node, byte]
            self._fields[node] = field

    def scan_lines(self, text: bytes, line_count: int) -> ScannedLines | None:
        """Return None unless each line of `text`, which ends in a newline, is blank or regular."""
        try:
            text.isascii() or text.decode()
        except UnicodeError:
            return None
        array, line_indices = np.frombuffer(text, np.uint8), np.empty(line_count, np.int64)
        spans = np.zeros((self._field_count, 4, line_count), np.int64)
        last_rows, stack = np.full(len(self._fields), -1), np.empty((_MAX_DEPTH, 3), np.int64)
        row_count = _scan_lines(
            array, self._transitions, self._fields, last_rows, stack, line_indices, spans
        )
        if row_count <= 0:
            return None
        return ScannedLines(array, line_indices[:row_count], spans[:, :, :row_count])


# No function below advances past a newline, so the final one is the only bounds check needed.


@compile_inline
def _skip_spaces(text: Bytes, offset: int) -> int:
    while text[offset] == _SPACE or text[offset] == _TAB or text[offset] == _RETURN:
        offset += 1
    return offset


@compile_inline
def _skip_digits(text: Bytes, offset: int) -> int:
    """Return the offset after one or more digits, or -1."""
    end = offset
    while _ZERO <= text[end] <= _NINE:
        end += 1
    return end if end > offset else -1


@compile_inline
def _skip_word(text: Bytes, offset: int, word: tuple[int, ...]) -> int:
    for byte in word:
        if text[offset] != byte:
            return -1
        offset += 1
    return offset


@compile_inline
def _scan_string(text: Bytes, start: int) -> tuple[int, int]:
    """Return the offset after the string at `start`, or -1 if it is invalid, and its kind."""
    offset, kind = start + 1, _PLAIN_STRING
    while text[offset] != _QUOTE:
        if text[offset] < _SPACE:
            return -1, kind
        if text[offset] == _BACKSLASH:
            offset, kind = offset + 1, _OTHER
            if text[offset] == _LETTER_U:
                for _ in range(4):
                    offset += 1
                    is_digit = _ZERO <= text[offset] <= _NINE
                    if not (is_digit or _LETTER_A <= text[offset] | _LOWERCASE_BIT <= _LETTER_F):
                        return -1, kind
            elif text[offset] not in _ESCAPES:
                return -1, kind
        offset += 1
    return offset + 1, kind


@compile_inline
def _scan_number(text: Bytes, start: int) -> tuple[int, int, int]:
    """Return the offset after the number at `start` or -1, its kind, and its integer part."""
    first = start + (text[start] == _MINUS)
    end, value = first, 0
    while _ZERO <= text[end] <= _NINE:
        end, value = end + 1, value * 10 + (text[end] - _ZERO)
    if end == first or (text[first] == _ZERO and end > first + 1):
        return -1, _OTHER, 0
    # 19 digits overflow only to a negative value. -0 differs from its canonical text.
    is_exact = end - first <= _MAX_INTEGER_DIGITS and value >= (first > start)
    kind = _INTEGER if is_exact else _OTHER
    if text[end] == _DOT:
        end, kind = _skip_digits(text, end + 1), _FLOAT
    if end > 0 and text[end] | _LOWERCASE_BIT == _LETTER_E:
        has_sign = text[end + 1] == _PLUS or text[end + 1] == _MINUS
        end, kind = _skip_digits(text, end + 1 + has_sign), _FLOAT
    return -1 if end - start > _MAX_NUMBER_BYTES else end, kind, -value if first > start else value


@compile_inline
def _scan_scalar(text: Bytes, start: int) -> tuple[int, int, int]:
    if text[start] == _QUOTE:
        end, kind = _scan_string(text, start)
        return end, kind, 0
    if text[start] <= _NINE:
        return _scan_number(text, start)
    end = _skip_word(text, start, _NULL_WORD)
    if end > 0:
        return end, _NULL, 0
    return max(_skip_word(text, start, _TRUE), _skip_word(text, start, _FALSE)), _OTHER, 0


@compile_inline
def _scan_key(text: Bytes, start: int, transitions: Int32s, node: int) -> tuple[int, int]:
    """Return the offset of the value after the key at `start` or -1, and the key's trie node."""
    if text[start] != _QUOTE:
        return -1, node
    end, _ = _scan_string(text, start)
    for offset in range(start + 1, end - 1):
        if node == _NO_MATCH:
            break
        if text[offset] == _BACKSLASH:
            return -1, node
        node = transitions[node, text[offset]]
    colon = _skip_spaces(text, max(end, start))
    if end < 0 or text[colon] != _COLON:
        return -1, node
    return _skip_spaces(text, colon + 1), node


@compile_kernel
def _scan_lines(
    text: Bytes,
    transitions: Int32s,
    fields: Int32s,
    last_rows: Int64s,
    stack: Int64s,
    line_indices: Int64s,
    spans: Int64s,
) -> int:
    """Return the number of rows, or -1. `spans[field, :, row]` is the kind, start, end and value.

    `stack` holds each open container's closing bracket, the trie node of its keys, and its field.
    """
    offset = row = 0
    for line_index in range(len(line_indices)):
        offset = _skip_spaces(text, offset)
        if text[offset] == _OPEN_OBJECT:
            line_indices[row], line_start, depth = line_index, offset, 0
            stack[0, 0], stack[0, 1], stack[0, 2] = _OPEN_OBJECT + _CLOSING_OFFSET, _ROOT, -1
            offset, is_first = offset + 1, True
            while depth >= 0:
                offset = _skip_spaces(text, offset)
                if text[offset] == stack[depth, 0]:
                    if stack[depth, 2] >= 0:
                        spans[stack[depth, 2], 2, row] = offset + 1
                    offset, depth, is_first = offset + 1, depth - 1, False
                    continue
                if not is_first:
                    if text[offset] != _COMMA:
                        return -1
                    offset = _skip_spaces(text, offset + 1)
                node = _NO_MATCH
                if stack[depth, 0] == _OPEN_OBJECT + _CLOSING_OFFSET:
                    offset, node = _scan_key(text, offset, transitions, stack[depth, 1])
                field, child = fields[node], transitions[node, _DOT]
                if offset < 0 or (last_rows[node] == row and (field >= 0 or child != _NO_MATCH)):
                    return -1
                last_rows[node], byte = row, text[offset]
                is_first = byte in (_OPEN_OBJECT, _OPEN_ARRAY)
                if is_first:
                    depth, end, kind, value = depth + 1, offset + 1, _OTHER, 0
                    if depth == _MAX_DEPTH or (byte == _OPEN_ARRAY and child != _NO_MATCH):
                        return -1
                    stack[depth, 0] = byte + _CLOSING_OFFSET
                    stack[depth, 1], stack[depth, 2] = child, field
                else:
                    end, kind, value = _scan_scalar(text, offset)
                    if end < 0:
                        return -1
                if field >= 0:
                    spans[field, 0, row], spans[field, 1, row] = kind, offset
                    spans[field, 2, row], spans[field, 3, row] = end, value
                offset = end
            offset, row = _skip_spaces(text, offset), row + 1
            if offset - line_start > MAX_RECORD_BYTES:
                return -1
        if text[offset] != _NEWLINE:
            return -1
        offset += 1
    return row


@compile_kernel
def _copy_spans(text: Bytes, starts: Int64s, ends: Int64s, separator: int, output: Bytes) -> None:
    size = 0
    for row in range(len(starts)):
        for offset in range(starts[row], ends[row]):
            output[size] = text[offset]
            size += 1
        output[size] = separator
        size += 1
