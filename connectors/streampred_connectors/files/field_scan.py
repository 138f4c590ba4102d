"""One pass over delimited text, which checks that it is regular and parses its integer columns."""

from collections.abc import Collection

import numpy as np

from streampred.native import (
    Bytes,
    Int64s,
    Mask,
    compile_inline,
    compile_kernel,
    count_trailing_zeros,
    load_word,
    to_signed,
    to_unsigned,
)
from streampred_connectors.files.byte_scan import count_characters

_NEWLINE, _RETURN, _SPACE, _QUOTE, _MINUS, _ZERO = b'\n\r "-0'
_WORD_BYTES, _MAX_DIGITS = 8, 19
_EACH_BYTE, _HIGH_BITS = 0x0101010101010101, ~0x7F7F7F7F7F7F7F7F
_POWERS_OF_TEN = 10 ** np.arange(_WORD_BYTES + 1)


def scan_fields(
    chunk: bytes, separator: str, column_count: int, candidates: Collection[int]
) -> dict[int, Int64s] | None:
    r"""Return the values of those columns in `candidates` that hold only canonical integers.

    Return None unless each line has `column_count` fields. `chunk` must end in a newline.

    >>> scan_fields(b'1,"a,b",07\n-2,c,8\n', ",", 3, [0, 2])
    {0: array([ 1, -2])}
    """
    is_integer = np.zeros(column_count, bool)
    is_integer[list(candidates)] = True
    rows = is_integer.cumsum() - 1
    values = np.empty((len(candidates), count_characters(chunk, "\n")), np.int64)
    text = np.frombuffer(chunk.ljust(_WORD_BYTES), np.uint8)
    if not _scan_lines(text, ord(separator), rows, is_integer, values):
        return None
    return {column: values[rows[column]] for column in candidates if is_integer[column]}


@compile_inline
def _get_byte(text: Bytes, offset: int) -> int:
    return to_signed(text[to_unsigned(offset)])


@compile_inline
def _get_word(text: Bytes, offset: int) -> int:
    """Return the bytes from `offset` on. Those past the end of `text` are arbitrary."""
    if (len(text) - offset) >= _WORD_BYTES:
        return to_signed(load_word(text, offset))
    last_offset = len(text) - _WORD_BYTES
    return to_signed(load_word(text, last_offset) >> 8 * (offset - last_offset))


@compile_inline
def _find_in_line(text: Bytes, offset: int, byte: int) -> int:
    """Return the offset of the next `byte` or newline."""
    while True:
        word = _get_word(text, offset)
        first, second = word ^ byte * _EACH_BYTE, word ^ _NEWLINE * _EACH_BYTE
        zero_bytes = ((first - _EACH_BYTE) & ~first | (second - _EACH_BYTE) & ~second) & _HIGH_BITS
        if zero_bytes:
            return offset + to_signed(count_trailing_zeros(zero_bytes) >> 3)
        offset += _WORD_BYTES


@compile_inline
def _skip_field(text: Bytes, offset: int, separator: int) -> int:
    """Return the offset of the end of the field at `offset`, or -1 if its quote is not closed."""
    while _get_byte(text, offset) == _QUOTE:  # a doubled quote closes and opens again
        offset = _find_in_line(text, offset + 1, _QUOTE) + 1
        if _get_byte(text, offset - 1) == _NEWLINE:
            return -1
    return _find_in_line(text, offset, separator)


@compile_inline
def _parse_digits(text: Bytes, offset: int) -> tuple[int, int]:
    """Return the value of the digits at `offset`, modulo 2^64, and the offset after them."""
    value = 0
    while True:
        word = _get_word(text, offset) ^ _ZERO * _EACH_BYTE
        non_digits = ((word + (0x80 - 10) * _EACH_BYTE) | word) & _HIGH_BITS
        digit_count = count_trailing_zeros(non_digits) >> 3
        # Each multiplication merges neighbouring groups of digits.
        word = word << 4 * (_WORD_BYTES - digit_count) << 4 * (_WORD_BYTES - digit_count)
        word = (word * (10 << 8 | 1) >> 8) & 0x00FF00FF00FF00FF
        word = (word * (100 << 16 | 1) >> 16) & 0x0000FFFF0000FFFF
        value = value * _POWERS_OF_TEN[to_unsigned(digit_count)] + (word * (10000 << 32 | 1) >> 32)
        if non_digits:
            return value, offset + digit_count
        offset += _WORD_BYTES


@compile_inline
def _parse_integer(text: Bytes, offset: int, separator: int) -> tuple[int, int]:
    """Return the value of the field at `offset` and its end, which is -1 unless it is canonical."""
    sign, is_quoted = 1, False
    if _get_byte(text, offset) < _ZERO:
        while _get_byte(text, offset) == _SPACE != separator:
            offset += 1
        is_quoted = _get_byte(text, offset) == _QUOTE
        offset += is_quoted
        if _get_byte(text, offset) == _MINUS:
            sign, offset = -1, offset + 1
    value, end = _parse_digits(text, offset)
    has_leading_zero = (_get_byte(text, offset) == _ZERO) & ((end - offset > 1) | (sign < 0))
    if has_leading_zero or value < 0 or not 0 < end - offset <= _MAX_DIGITS:
        return 0, -1
    if is_quoted:
        if _get_byte(text, end) != _QUOTE:
            return 0, -1
        end += 1
    if _get_byte(text, end) == separator or _get_byte(text, end) == _NEWLINE:
        return sign * value, end
    is_line_end = _get_byte(text, end) == _RETURN and _get_byte(text, end + 1) == _NEWLINE
    return sign * value, end + 1 if is_line_end else -1


@compile_kernel
def _scan_lines(
    text: Bytes, separator: int, rows: Int64s, is_integer: Mask, values: Int64s
) -> bool:
    """Fill `values[rows[column]]`, and clear `is_integer[column]` at any other field."""
    offset = 0
    for line in range(values.shape[1]):
        for column in range(len(rows)):
            end = -1
            if is_integer[column]:
                values[to_unsigned(rows[column]), line], end = _parse_integer(
                    text, offset, separator
                )
            if end < 0:
                is_integer[column], end = False, _skip_field(text, offset, separator)
            if end < 0 or (_get_byte(text, end) == _NEWLINE) != (column == len(rows) - 1):
                return False
            offset = end + 1
    return True
