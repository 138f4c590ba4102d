"""Checksummed frames: a header, JSON, the raw arrays that the JSON refers to, and a CRC-32C.

In the JSON, keys that start with `$` tag the types that JSON lacks. An array that occurs again
has the index of its first occurrence instead of a layout, and no data.
"""

import io
import json
import math
import os
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta, timezone, tzinfo
from itertools import islice
from typing import IO, Any
from zoneinfo import ZoneInfo

import crc32c
import numpy as np
from numpy.typing import NDArray

from streampred.checkpoint.migrations import FORMAT_VERSION, Document, migrate_document
from streampred.checkpoint.schema import RECORD_SCHEMAS
from streampred.data import PLAIN_TYPES, is_numeric_array
from streampred.errors import InputError

_MAGIC = b"streampred\0\0"
_HEADER = struct.Struct("<12sIQQ")  # magic, format version, JSON size, array data size
_CHECKSUM = struct.Struct("<I")


def encode_frame(value: Any) -> bytes:
    return b"".join(append_checksum(_encode_parts(value)))


def take_snapshot(value: Any) -> memoryview:
    """Return the frame of `value` without its checksum. It shares no memory with `value`."""
    # Several times as fast as `bytes.join` on a large state, since NumPy asks for huge pages.
    return np.concatenate([np.frombuffer(part, np.uint8) for part in _encode_parts(value)]).data


def append_checksum(parts: Iterable[memoryview]) -> Iterator[memoryview]:
    checksum = 0
    for part in parts:
        checksum = crc32c.crc32c(part, checksum)  # which releases the GIL for a large part
        yield part
    yield memoryview(_CHECKSUM.pack(checksum))


def _encode_parts(value: Any) -> list[memoryview]:
    arrays: list[Any] = []
    flat = flatten_value(value, arrays)
    layout: list[object] = []
    data, first_indices = [], dict[int, int]()
    for index, array in enumerate(arrays):
        if (first_index := first_indices.setdefault(id(array), index)) < index:
            layout.append(first_index)
        else:
            layout.append((array.dtype.str, array.shape))
            data.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    text = json.dumps({"value": flat, "arrays": layout}, separators=(",", ":")).encode()
    header = _HEADER.pack(_MAGIC, FORMAT_VERSION, len(text), sum(map(len, data)))
    return [memoryview(header + text), *data]


def decode_frame(frame: bytes) -> Any:
    """Return the value in `frame`, or None if the frame is damaged."""
    return next(read_frames(io.BytesIO(frame)), None)


def read_frames(file: IO[bytes]) -> Iterator[Any]:
    """Yield values until the end of `file`, or until the first damaged or truncated frame."""
    start, file_size = file.tell(), file.seek(0, os.SEEK_END)
    file.seek(start)
    while len(header := file.read(_HEADER.size)) == _HEADER.size:
        magic, format_version, text_size, data_size = _HEADER.unpack(header)
        if magic != _MAGIC or text_size + data_size + _CHECKSUM.size > file_size - file.tell():
            return
        text, data = file.read(text_size), file.read(data_size)
        checksum = crc32c.crc32c(data, crc32c.crc32c(header + text))
        if file.read(_CHECKSUM.size) != _CHECKSUM.pack(checksum):
            return
        yield build_value(*migrate_document(_parse_document(text, data), format_version))


def read_intact_frames(file: IO[bytes], offset: int) -> Iterator[Any]:
    """Yield the value of every intact frame from `offset` on, skipping damaged bytes."""
    file.seek(offset)
    for match in re.finditer(re.escape(_MAGIC), file.read()):
        file.seek(offset + match.start())
        yield from islice(read_frames(file), 1)


def _parse_document(text: bytes, data: bytes) -> Document:
    parsed, arrays, offset = json.loads(text), list[NDArray[Any]](), 0
    for layout in parsed["arrays"]:
        if isinstance(layout, int):
            arrays.append(arrays[layout])
            continue
        dtype, shape = layout
        arrays.append(np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape).copy())
        offset += arrays[-1].nbytes
    return Document(parsed["value"], arrays)


_SCHEMAS_BY_TYPE = frozendict((schema.record_type, schema) for schema in RECORD_SCHEMAS)
_SCHEMAS_BY_TAG = frozendict((schema.tag, schema) for schema in RECORD_SCHEMAS)


def flatten_value(value: Any, arrays: list[NDArray[Any]], name: str = "") -> Any:
    """Return `value` as JSON, appending each array to `arrays` and referring to it by index.

    `name` is the key under which `value` is stored, for the error message.

    >>> flatten_value({"sums": (1, np.zeros(2))}, [])
    {'sums': {'$tuple': [1, {'$array': 0}]}}
    """
    kind = type(value)
    if kind in PLAIN_TYPES:
        return value
    if is_numeric_array(value):
        arrays.append(np.asarray(value))
        return {"$array" if isinstance(value, np.ndarray) else "$scalar": len(arrays) - 1}
    if kind in (list, tuple, set):
        items = [flatten_value(item, arrays, name) for item in value]
        return items if kind is list else {f"${kind.__name__}": items}
    if kind is dict:
        if all(type(key) is str and key[:1] != "$" for key in value):
            return {key: flatten_value(item, arrays, key) for key, item in value.items()}
        return {"$dict": [flatten_value(list(item), arrays, name) for item in value.items()]}
    if schema := _SCHEMAS_BY_TYPE.get(kind):
        fields = {stored: getattr(value, field) for stored, field in schema.stored_fields.items()}
        return {"$record": [schema.tag, flatten_value(fields, arrays)]}
    if isinstance(value, ZoneInfo):
        return {"$zone": value.key}
    if isinstance(value, tzinfo) and (offset := value.utcoffset(None)) is not None:
        return {"$offset": offset.total_seconds()}
    raise InputError(
        f"cannot save the {kind.__name__} in {name!r}: a checkpoint holds only numbers, text,"
        " times, arrays and data frames, in the containers of the standard library. Give the model"
        " its own state() and restore()"
    )


def build_value(flat: Any, arrays: list[NDArray[Any]]) -> Any:
    """Return the value that `flatten_value` converted to `flat`."""
    if isinstance(flat, list):
        return [build_value(item, arrays) for item in flat]
    if not isinstance(flat, dict):
        return flat
    values = {key: build_value(item, arrays) for key, item in flat.items()}
    tag = next(iter(values), "")
    if tag in ("$array", "$scalar"):
        return arrays[values[tag]] if tag == "$array" else arrays[values[tag]][()]
    return _BUILDERS[tag](values[tag]) if tag in _BUILDERS else values


def _build_record(tag: str, fields: dict[str, Any]) -> Any:
    schema = _SCHEMAS_BY_TAG[tag]
    return schema.record_type(**{schema.stored_fields[name]: fields[name] for name in fields})


_BUILDERS: frozendict[str, Callable[[Any], Any]] = frozendict(
    {
        "$tuple": tuple,
        "$set": set,
        "$dict": dict,
        "$record": lambda record: _build_record(*record),
        "$zone": ZoneInfo,
        "$offset": lambda seconds: timezone(timedelta(seconds=seconds)),
    }
)
