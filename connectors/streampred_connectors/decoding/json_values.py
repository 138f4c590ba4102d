"""The semantics of JSON input: the objects in a record, their dotted fields, and cell values."""

import codecs
import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec
import polars as pl

from streampred.data import MAX_RECORD_BYTES, OVERSIZED_RECORD_REASON, format_id

type JsonObject = dict[str, Any]

JSON_ERRORS = (ValueError, RecursionError)
MALFORMED_REASON = "JSON is malformed, truncated or nested too deeply"
NOT_OBJECT_REASON = "the record is neither a JSON object nor an array of objects"

_FRAMED_REASON = (
    "the record has a Schema Registry header, but is not JSON: Avro and Protobuf are not supported"
)
_FRAME_HEADER_BYTES = 5  # Confluent's magic byte 0 and a schema id
_MAX_FIELD_COUNT, _MAX_FIELD_DEPTH = 1000, 32
_NON_SPACE_PATTERN = re.compile(r"[^ \t\r\n]")
_decode_values, _decode_value_at = (
    msgspec.json.Decoder().decode_lines,
    json.JSONDecoder().raw_decode,
)


def remove_frame_header(record: bytes) -> bytes:
    return record[_FRAME_HEADER_BYTES:] or record if record.startswith(b"\0") else record


def parse_values(text: bytes) -> list[Any]:
    """Return the consecutive JSON values in `text`. The last of duplicate keys applies."""
    with suppress(*JSON_ERRORS):
        return _decode_values(text)
    # Only the standard library accepts NaN and lone surrogates, which exporters do write.
    values, offset, string = [], 0, text.decode()
    while match := _NON_SPACE_PATTERN.search(string, offset):
        value, offset = _decode_value_at(string, match.start())
        values.append(value)
    return values


def parse_record(record: bytes) -> tuple[list[JsonObject], list[tuple[str, bytes]]]:
    """Return the objects in `record`, and the reason and the text of each invalid part."""
    if len(record) > MAX_RECORD_BYTES:
        return [], [(OVERSIZED_RECORD_REASON, record)]
    payload = remove_frame_header(record).removeprefix(codecs.BOM_UTF8)
    if not isinstance(result := _parse_objects(payload), str):
        return result, []
    objects, errors = [], []
    for line in payload.splitlines():
        if isinstance(line_result := _parse_objects(line), str):
            errors.append((line_result, line))
        else:
            objects += line_result
    if objects:
        return objects, errors
    is_framed = record.startswith(b"\0") and len(record) > _FRAME_HEADER_BYTES
    return [], [(_FRAMED_REASON if is_framed and payload[:2] != b'{"' else result, record)]


def get_field(value: Any, name: str) -> Any:
    """Return the field `name`, whose dots are parts of keys or separate them, or None.

    >>> get_field({"id.orig": {"ip": 1}}, "id.orig.ip"), get_field({"a": [{"b": 1}]}, "a.b")
    (1, [1])
    """
    if type(value) is list:
        return [get_field(item, name) for item in value if type(item) is dict]
    if type(value) is not dict:
        return None
    result, end = value.get(name), len(name)
    while result is None and (end := name.rfind(".", 0, end)) >= 0:
        if (child := value.get(name[:end])) is not None:
            result = get_field(child, name[end + 1 :])
    return result


def tabulate_objects(objects: Sequence[JsonObject]) -> tuple[list[str], list[list[str]]]:
    """Return the dotted field names of `objects`, and a row of texts for each, for inference."""
    records = [dict(_flatten_value(item, "", 0)) for item in objects]
    names = dict.fromkeys(name for record in records for name in record)
    # A null or an empty list in one record may be an object in another.
    parents = {name[: dot.start()] for name in names for dot in re.finditer(r"\.", name)}
    header = [
        name for name in names if name not in parents or any(record.get(name) for record in records)
    ][:_MAX_FIELD_COUNT]
    return header, [[record.get(name, "") for name in header] for record in records]


def create_column(values: list[Any], allows_floats: bool) -> pl.Series:
    """Return integers, floats, texts or lists of texts: the first type that fits all `values`."""
    types = set(map(type, values)) - {type(None)}
    if list in types:
        return _create_list_column(values)
    with suppress(TypeError, OverflowError, UnicodeError):
        if types == {int}:
            return pl.Series(values, dtype=pl.Int64)
        if types == {str}:
            return pl.Series(values, dtype=pl.String)
        if allows_floats and float in types and types <= {int, float}:
            return pl.Series(values, dtype=pl.Float64).fill_nan(None)
    return pl.Series(list(map(_format_scalar, values)), dtype=pl.String)


def get_item_types(values: list[Any]) -> set[type]:
    """Return the types of the elements of the lists among `values`."""
    return set(map(type, chain.from_iterable(value for value in values if type(value) is list)))


def escape_text(text: str) -> str:
    """Return `text` with escape sequences in place of lone surrogates."""
    return text.encode(errors="backslashreplace").decode()


def _parse_objects(text: bytes) -> list[JsonObject] | str:
    """Return the objects in `text`, including those in arrays, or the reason for rejecting it."""
    try:
        values = parse_values(text)
    except JSON_ERRORS as error:
        is_binary = isinstance(error, UnicodeError)
        return "the record is not UTF-8 text" if is_binary else MALFORMED_REASON
    if len(values) == 1 and type(values[0]) is dict:
        return values
    objects = [*(value if type(value) is list else [value]) for value in values]
    return objects if all(type(item) is dict for item in objects) else NOT_OBJECT_REASON


def _flatten_value(value: Any, name: str, depth: int) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each scalar. A list is represented by its first element."""
    if depth > _MAX_FIELD_DEPTH:
        return
    if type(value) is dict:
        for key, child in value.items():
            yield from _flatten_value(child, f"{name}.{key}" if depth else key, depth + 1)
    elif type(value) is list:
        yield from _flatten_value(value[0] if value else None, name, depth + 1)
    else:
        yield escape_text(name), _format_scalar(value) or ""


def _create_list_column(values: list[Any]) -> pl.Series:
    """polars parses the JSON text of lists many times faster than it converts Python lists."""
    lists = [value if value is None or type(value) is list else [value] for value in values]
    text = None
    if get_item_types(lists) <= {str}:
        with suppress(UnicodeError):
            text = msgspec.json.encode(lists)
    text = text or msgspec.json.encode([items and _format_items(items) for items in lists])
    column: pl.Series = pl.Series([text.decode()]).str.json_decode(pl.List(pl.List(pl.String)))[0]
    return column


def _format_items(items: list[Any]) -> list[str | None]:
    # A path through two levels of lists gives a list of lists.
    return list(map(_format_scalar, [*(item if type(item) is list else [item]) for item in items]))


def _format_scalar(value: Any) -> str | None:
    if value is None or (type(value) is float and math.isnan(value)):
        return None
    if type(value) is bool:
        return "true" if value else "false"
    if type(value) is str:
        return escape_text(value)
    # Only --where sees a container here, for which it is enough that it is not null.
    return "{}" if type(value) in (dict, list) else format_id(value)
