"""Encoding of node ids as node keys.

Two ids are equal if their text is equal. A node key is a 64-bit integer that depends only on that
text: the value of a canonical decimal integer, and a hash of any other text. Later stages order
nodes by key, so results do not depend on the order in which nodes first appeared. Checkpoints store
node keys, so the encoding must not change.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streampred.data.id_spellings import normalize_address
from streampred.errors import InputError
from streampred.native import (
    PADDING_BYTES,
    Bytes,
    CodedStrings,
    FlatStrings,
    Int64s,
    Slots,
    compile_inline,
    compile_kernel,
    flatten_strings,
    load_word,
    mix_bits,
    to_int64s,
)

_MINUS, _ZERO, _NINE = b"-09"
NUMBER_TYPES = int, float, np.number, np.bool_  # whose whole values are integer ids
ITEM_PREFIX = 0xFF  # precedes an item's id in a bipartite stream; never occurs in UTF-8


class Labels(NamedTuple):
    """The ids of `keys`, as null-terminated UTF-8 strings in one buffer."""

    keys: Int64s
    text: Bytes
    starts: Int64s  # `len(keys) + 1` offsets into `text`

    def slice_rows(self, rows: slice) -> Labels:
        start, stop, _ = rows.indices(len(self.keys))
        starts = self.starts[start : max(start, stop) + 1]
        return Labels(self.keys[rows], self.text[starts[0] : starts[-1]], starts - starts[0])

    def select_rows(self, rows: Int64s) -> Labels:
        lengths = self.starts[rows + 1] - self.starts[rows]
        starts = np.cumulative_sum(lengths, include_initial=True)
        offsets = np.arange(starts[-1]) + np.repeat(self.starts[rows] - starts[:-1], lengths)
        return Labels(self.keys[rows], self.text[offsets], starts)

    def to_list(self) -> list[str]:
        return self.text.tobytes().replace(bytes([ITEM_PREFIX]), b"").decode().split("\0")[:-1]


def format_id(node: object) -> str:
    """Return the canonical text of the id `node`. Raise `InputError` if it is missing.

    None, an empty string, and any NaN, NaT or NA are missing.

    >>> format_id(7), format_id(7.0), format_id("007")
    ('7', '7', '007')
    """
    if isinstance(node, str):
        if not node:
            raise InputError("a node id is missing")
        return node.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
    if isinstance(node, bytes):
        return node.decode(errors="backslashreplace").replace("\0", "\\x00")
    if isinstance(node, Collection):
        raise InputError(f"a node id must be text or a number, not of type {type(node).__name__}")
    if is_null(node):
        raise InputError("a node id is missing")
    if isinstance(node, bool | np.bool_) or (
        isinstance(node, float | np.floating) and node.is_integer()
    ):
        return str(int(node))
    return format_id(str(node))


def encode_ids(ids: Any) -> tuple[Int64s, Labels | None]:
    """Return the node keys of the column `ids`, and their labels unless all ids are integers."""
    if isinstance(ids, pl.Series):
        return _encode_series(ids)
    if isinstance(ids, FlatStrings):  # none of which may contain a null byte
        return _encode_buffer(*ids)
    if isinstance(ids, CodedStrings):  # whose labels are those of the dictionary
        keys, labels = encode_ids(ids.dictionary)
        return _select_keys(keys, ids.codes), labels
    if isinstance(ids, list | tuple):
        return _encode_objects(ids)
    array = np.asarray(ids)
    if array.ndim != 1:
        raise InputError(f"node ids must be a flat sequence, not {array.ndim}-dimensional")
    if array.dtype.kind == "i":
        return to_int64s(array), None
    if array.dtype.kind in "uf":
        with np.errstate(invalid="ignore"):
            keys = to_int64s(array)
        if (keys == array).all():
            return keys, None
    return _encode_objects(array.tolist())


def encode_items(ids: Any) -> tuple[Int64s, Labels]:
    """Return the keys and labels of item `ids`. An item's key differs from that of a user."""
    if isinstance(ids, CodedStrings):
        keys, item_labels = encode_items(ids.dictionary)
        return _select_keys(keys, ids.codes), item_labels
    keys, labels = encode_ids(ids)
    _, text, starts = labels or (keys, *flatten_strings(pl.Series(keys).cast(pl.String)))
    encoded = _encode_joined(np.insert(text, starts[:-1], ITEM_PREFIX)[:-1].data, len(keys))
    assert encoded is not None
    return encoded


def encode_user_and_item(node: Any) -> Int64s:
    """Return the keys that the id `node` can have: as a user and as an item.

    A mail address also has those of its lower-case form, under which an input file's is stored.
    """
    spellings = list(dict.fromkeys([text := format_id(node), normalize_address(text)]))
    return np.append(encode_ids(spellings)[0], encode_items(spellings)[0])


def is_null(value: object) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError, ArithmeticError:  # pandas' NA has no truth value, and a Decimal may signal
        return True


def _select_keys(keys: Int64s, codes: Slots) -> Int64s:
    if len(keys) == len(codes):  # no rows were merged
        return keys
    _gather_keys(keys, codes, selected := np.empty(len(codes), np.int64))
    return selected


def _encode_series(ids: pl.Series) -> tuple[Int64s, Labels | None]:
    if ids.has_nulls():
        raise InputError(f"the node id at position {ids.is_null().arg_max()} is missing")
    if ids.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return encode_ids(ids.to_numpy())
    text, starts = flatten_strings(ids if ids.dtype == pl.String else ids.cast(pl.String))
    if len(text) - np.count_nonzero(text) != len(ids):  # an id contains a null byte
        return _encode_objects(ids.to_list())
    return _encode_buffer(text, starts)


def _encode_objects(ids: list[Any] | tuple[Any, ...]) -> tuple[Int64s, Labels | None]:
    if not ids:
        return np.empty(0, np.int64), None
    try:
        if isinstance(ids[0], str):
            if encoded := _encode_joined("\0".join(ids).encode(), len(ids)):
                return encoded
        elif isinstance(ids[0], int | np.integer):
            if len(ids) == 1:  # a series would take a third of an unbuffered `update`
                return np.array([int(ids[0])], np.int64), None
            return _encode_series(pl.Series(ids, dtype=pl.Int64))
    except InputError:
        raise
    except TypeError, OverflowError, ValueError:
        pass  # mixed types, large integers or surrogates: convert each id separately
    keys, labels = _encode_objects([format_id(node) for node in ids])
    assert labels is not None
    are_numbers = all(isinstance(node, NUMBER_TYPES) for node in ids)
    return keys, None if are_numbers and not has_non_integer_id(labels) else labels


def _encode_joined(joined: bytes | memoryview, id_count: int) -> tuple[Int64s, Labels] | None:
    """Encode ids separated by null bytes. Return None if an id itself contains a null byte."""
    text = np.zeros(len(joined) + 1 + PADDING_BYTES, np.uint8)[: len(joined) + bool(id_count)]
    text[: len(joined)] = np.frombuffer(joined, np.uint8)
    starts = np.concatenate(([0], (text == 0).nonzero()[0] + 1))
    return _encode_buffer(text, starts) if len(starts) == id_count + 1 else None


def _encode_buffer(padded_text: Bytes, starts: Int64s) -> tuple[Int64s, Labels]:
    labels = Labels(np.empty(len(starts) - 1, np.int64), padded_text, starts)
    if _compute_node_keys(labels):
        raise InputError(f"the node id at position {np.diff(starts).argmin()} is missing")
    return labels.keys, labels


@compile_inline
def _parse_integer(text: Bytes, start: int, stop: int) -> tuple[bool, int]:
    """Return whether `text[start:stop]` is an int64 as Python prints it, and its value."""
    is_negative = text[start] == _MINUS
    first = start + is_negative
    if not 0 < stop - first < 20 or (text[first] == _ZERO and stop - start > 1):
        return False, 0
    value = 0
    for i in range(first, stop):
        digit = text[i] - _ZERO
        if not 0 <= digit <= 9:
            return False, 0
        value = value * 10 + digit
    if is_negative:
        return (value >> 63 == 0) or value == -(2**63), -value
    return value >> 63 == 0, value


@compile_kernel
def _compute_node_keys(labels: Labels) -> bool:
    """Fill `labels.keys`, and return whether any id is empty."""
    keys, text, starts = labels
    has_empty_id = False
    for i in range(len(keys)):
        start, stop = starts[i], starts[i + 1] - 1
        has_empty_id |= start == stop
        is_integer, key = (
            _parse_integer(text, start, stop)
            if load_word(text, start) & 0xFF <= _NINE
            else (False, 0)
        )
        if not is_integer:
            key = mix_bits(0x51ED270B + stop - start)
            while stop - start >= 8:
                key, start = mix_bits(key ^ load_word(text, start)), start + 8
            key = mix_bits(key ^ (load_word(text, start) & ((1 << 8 * (stop - start)) - 1)))
        keys[i] = key
    return has_empty_id


@compile_kernel
def _gather_keys(keys: Int64s, codes: Slots, selected: Int64s) -> None:
    for i in range(len(codes)):  # `np.take` would first convert the codes to 64 bits
        selected[i] = keys[codes[i]]


@compile_kernel
def has_non_integer_id(labels: Labels) -> bool:
    for i in range(len(labels.keys)):
        if not _parse_integer(labels.text, labels.starts[i], labels.starts[i + 1] - 1)[0]:
            return True
    return False
