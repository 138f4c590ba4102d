"""Conversion of a polars string column to flat arrays, directly from its Arrow buffers."""

from typing import Any, NamedTuple

import nanoarrow
import numpy as np
import polars as pl
from numpy.typing import NDArray

from streampred.native.arrays import Bytes, Int32s, Int64s, Slots
from streampred.native.intrinsics import load_word, store_word, to_unsigned
from streampred.native.jit import compile_inline, compile_kernel

PADDING_BYTES = 16  # allocated after a text buffer, because kernels access it in 8-byte words

# An Arrow string view has four int32 fields. A short string is stored inline in the last three.
_LENGTH, _BUFFER, _OFFSET, _MAX_INLINE_BYTES = 0, 2, 3, 12
_VIEW_BYTES, _MAX_BUCKET_BITS = 16, 16


class FlatStrings(NamedTuple):
    text: Bytes  # the null-terminated strings
    starts: Int64s  # their offsets, and the length of `text`


class CodedStrings(NamedTuple):
    """A dictionary-encoded column. The dictionary is in order of occurrence and may repeat."""

    dictionary: FlatStrings
    codes: Slots  # each row's index in `dictionary`


class _Views(NamedTuple):
    views: Bytes
    buffer_addresses: Int64s


def flatten_strings(strings: pl.Series) -> FlatStrings:
    chunks = list(nanoarrow.c_array_stream(strings))  # these references keep the buffers alive
    return _flatten_views(list(map(_get_views, chunks)))


def encode_strings(strings: pl.Series) -> CodedStrings:
    """Merge the rows whose views are equal, without reading their text.

    Equal strings have equal views if they are short, or come from one entry of a dictionary, as in
    a Parquet file or a categorical column.
    """
    chunks = list(nanoarrow.c_array_stream(strings))
    codes, parts, row, code = np.empty(len(strings), np.uint32), [], 0, 0
    for views, addresses in map(_get_views, chunks):
        row_count, distinct = len(views) // _VIEW_BYTES, np.empty_like(views)
        buckets = np.zeros(1 << min(row_count.bit_length() + 1, _MAX_BUCKET_BITS), np.uint16)
        count = _merge_views(views, buckets, code, distinct, codes[row : row + row_count])
        distinct.flags.writeable = False  # like `views`, so that the kernels are compiled once
        parts.append(_Views(distinct[: count * _VIEW_BYTES], addresses))
        row, code = row + row_count, code + count
    return CodedStrings(_flatten_views(parts), codes)


def _get_views(chunk: Any) -> _Views:
    views = np.frombuffer(chunk.view().buffer(1), np.uint8)[_VIEW_BYTES * chunk.offset :]
    return _Views(views[: _VIEW_BYTES * chunk.length], np.array(chunk.buffers[2:-1], np.int64))


def _flatten_views(parts: list[_Views]) -> FlatStrings:
    fields_by_part = [part.views.view(np.int32).reshape(-1, 4) for part in parts]
    row_count = sum(map(len, fields_by_part))
    size_bytes = row_count + sum(map(_sum_lengths, fields_by_part))
    text = np.empty(size_bytes + PADDING_BYTES, np.uint8)
    starts, row = np.zeros(row_count + 1, np.int64), 0
    for (views, addresses), fields in zip(parts, fields_by_part, strict=True):
        _copy_strings(views, fields, addresses - views.ctypes.data, text, starts[row:])
        row += len(fields)
    return FlatStrings(text[:size_bytes], starts)


@compile_inline
def copy_text(source: Bytes, start: int, target: Bytes, target_start: int, length: int) -> None:
    """Copy `length` bytes. No other byte is accessed, so neither buffer needs padding."""
    if length < 8:
        for offset in range(length):
            target[target_start + offset] = source[start + offset]
    else:
        for offset in range(0, length, 8):
            clamped = min(offset, length - 8)
            store_word(target, target_start + clamped, load_word(source, start + clamped))


@compile_kernel
def _merge_views(
    views: Bytes, buckets: NDArray[np.uint16], first_code: int, distinct: Bytes, codes: Slots
) -> int:
    """Fill `distinct` and `codes`, and return the number of views in `distinct`.

    `buckets` is a zeroed hash set of 1-based indices into `distinct`. Once it is half full, it
    takes no more views, and is searched only while most rows have matched.
    """
    mask, count, is_searched = len(buckets) - 1, 0, True
    for i in range(len(codes)):
        low, high = load_word(views, _VIEW_BYTES * i), load_word(views, _VIEW_BYTES * i + 8)
        folded = (low ^ low >> 32) * 0x2545F4914F6CDD1D + high
        bucket = ((folded ^ folded >> 32) * 0x5851F42D4C957F2D >> 40) & mask
        while is_searched and buckets[to_unsigned(bucket)]:
            offset = _VIEW_BYTES * (buckets[to_unsigned(bucket)] - 1)
            if load_word(distinct, offset) == low and load_word(distinct, offset + 8) == high:
                codes[i] = first_code + buckets[to_unsigned(bucket)] - 1
                break
            bucket = (bucket + 1) & mask
        else:
            store_word(distinct, _VIEW_BYTES * count, low)
            store_word(distinct, _VIEW_BYTES * count + 8, high)
            codes[i], count = first_code + count, count + 1
            if 2 * count <= mask:
                buckets[to_unsigned(bucket)] = count
            else:
                is_searched = i > 2 * count
    return count


@compile_kernel
def _sum_lengths(fields: Int32s) -> int:
    total = 0
    for i in range(len(fields)):
        total += fields[i, _LENGTH]
    return total


@compile_kernel
def _copy_strings(
    views: Bytes, fields: Int32s, buffer_offsets: Int64s, text: Bytes, starts: Int64s
) -> None:
    offset = starts[0]
    for i in range(len(fields)):
        length = fields[i, _LENGTH]
        if length <= _MAX_INLINE_BYTES:
            store_word(text, offset, load_word(views, 16 * i + 4))
            store_word(text, offset + 4, load_word(views, 16 * i + 8))
        else:
            start = buffer_offsets[fields[i, _BUFFER]] + fields[i, _OFFSET]
            copy_text(views, start, text, offset, length)
        text[offset + length] = 0
        offset += length + 1
        starts[i + 1] = offset
