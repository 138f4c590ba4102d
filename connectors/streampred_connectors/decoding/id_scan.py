"""A fast test of a column of ids, so that plain ids skip every other step of decoding."""

from typing import NamedTuple

import numpy as np
import polars as pl

from streampred.native import (
    Bytes,
    CodedStrings,
    FlatStrings,
    Int64s,
    compile_kernel,
    encode_strings,
)
from streampred_connectors.decoding.missing import MISSING_MARKS

MAX_ID_BYTES = 4096

_MAX_JOINED_IDS = 100  # up to here, Python has less overhead than Arrow
_ONE, _SPACE, _DELETE, _CAPITAL_A, _LETTER_COUNT = np.array([*b"\x01 \x7fA", 26], np.uint8)
_AT, _COLON, _COMMA, _SEMICOLON = np.array([*b"@:,;"], np.uint8)
_LESS_THAN, _BRACKET, _BRACE, _PARENTHESIS = np.array([*b"<[{("], np.uint8)
# By first byte: a bit mask of the lengths of the default marks.
_MARK_LENGTHS = np.array(
    [sum({1 << len(mark) for mark in MISSING_MARKS if ord(mark[0]) == byte}) for byte in range(256)]
)


class IdTraits(NamedTuple):
    """What a column may contain. Only a false value is certain."""

    has_spaces: bool
    has_syntax: bool  # of a list, or of a mail address that is not in its canonical form
    has_marks: bool
    has_nul_bytes: bool
    # The column, if every id is present and short enough.
    valid_ids: FlatStrings | CodedStrings | None = None


def scan_ids(ids: pl.Series) -> IdTraits:
    if len(ids) <= _MAX_JOINED_IDS:
        texts = list(filter(None, ids.to_list()))
        text = np.frombuffer(bytearray("".join(texts), "utf-8"), np.uint8)
        return IdTraits(
            *_scan_bytes(text), not set(texts).isdisjoint(MISSING_MARKS), not text.all()
        )
    coded = encode_strings(ids.drop_nulls() if ids.has_nulls() else ids)
    traits = scan_flat_ids(coded.dictionary)
    return traits._replace(valid_ids=coded if traits.valid_ids and not ids.has_nulls() else None)


def scan_flat_ids(strings: FlatStrings) -> IdTraits:
    text, starts = strings
    has_nul_bytes = len(text) - np.count_nonzero(text) >= len(starts)  # beyond the terminators
    has_marks, has_invalid_length = _scan_lengths(text, starts, _MARK_LENGTHS)
    valid_ids = None if has_invalid_length else strings
    return IdTraits(*_scan_bytes(text), has_marks, bool(has_nul_bytes), valid_ids)


@compile_kernel
def _scan_bytes(text: Bytes) -> tuple[bool, bool]:
    has_spaces = has_syntax = has_at = has_unusual_byte = False
    for i in range(len(text)):
        byte = text[i]
        has_spaces |= (np.uint8(byte - _ONE) < _SPACE) | (byte > _DELETE)
        has_syntax |= (byte == _SEMICOLON) | (byte == _LESS_THAN) | (byte == _PARENTHESIS)
        has_syntax |= (byte == _BRACKET) | (byte == _BRACE)
        has_at |= byte == _AT
        # A typical canonical address has no capital, no colon and no byte up to the comma.
        has_unusual_byte |= (np.uint8(byte - _CAPITAL_A) < _LETTER_COUNT) | (byte == _COLON)
        has_unusual_byte |= np.uint8(byte - _ONE) < _COMMA
    return has_spaces, has_syntax or (has_at and (has_spaces or has_unusual_byte))


@compile_kernel
def _scan_lengths(text: Bytes, starts: Int64s, mark_lengths: Int64s) -> tuple[bool, bool]:
    """Return whether any id may be a mark, and whether any is empty or too long."""
    matches, has_invalid_length, stops = 0, False, starts[1:]
    for i in range(len(stops)):
        length = stops[i] - starts[i] - 1
        matches |= mark_lengths[text[np.uint64(starts[i])]] >> min(length, 63)
        has_invalid_length |= not 0 < length <= MAX_ID_BYTES
    return bool(matches & 1), has_invalid_length
