"""Splitting of a request's body into JSON Lines with one object for each row."""

import codecs
import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import chain

import msgspec
from msgspec import Raw

from streampred.errors import InputError
from streampred.protocols.requests import MAX_BODY_ROWS
from streampred_connectors.decoding.json_values import JSON_ERRORS, parse_values
from streampred_connectors.http_input.array_scan import insert_keys

type JsonText = bytes | Raw

_ENVELOPE_FIELD = "links"
_decode_values = msgspec.json.Decoder(Raw).decode_lines
_decode_array = msgspec.json.Decoder(list[Raw]).decode
_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode


class TooManyRowsError(InputError):
    def __init__(self) -> None:
        super().__init__(f"the body has more than {MAX_BODY_ROWS:,} rows: send smaller batches")


def split_body(body: bytes, is_json_lines: bool, field_names: Collection[str]) -> tuple[bytes, int]:
    """Return a line for each row of `body`, and their number. Invalid lines are unchanged.

    An object that has one of `field_names` is a row, even if it also has a field `links`.

    >>> split_body(b'{"links": [{"t": 1}, [2, 3, 4]]}', False, "tuv")[0].splitlines()
    [b'{"t": 1}', b'[2, 3, 4]']
    """
    rows = _find_rows(body.removeprefix(codecs.BOM_UTF8).strip(), is_json_lines, field_names)
    _check_row_count(rows)
    text = b"\n".join([*rows, b""])
    if b"\n" in body and text.count(b"\n") > len(rows):
        text = b"".join(bytes(row).replace(b"\n", b" ") + b"\n" for row in rows)
    return text, len(rows)


def convert_arrays(
    text: bytes, line_count: int, roles: Sequence[str], names: Mapping[str, str]
) -> tuple[bytes, dict[int, bytes]]:
    """Convert each line of `text` that is an array to an object.

    `roles` has the role of each element, and `names` the field of each role. An array of another
    length leaves a blank line, and is returned by its index.

    >>> convert_arrays(b"[1,2]\\n[1]\\n", 2, "tu", {"t": "time", "u": "from"})
    (b'{"time":1,"from":2}\\n\\n', {1: b'[1]'})
    """
    if b"[" not in text or not (text.startswith(b"[") or b"\n[" in text):
        return text, {}
    keys = [json.dumps(names.get(role, "_")).encode() for role in roles]
    prefixes = [(b"," if index else b"{") + key + b":" for index, key in enumerate(keys)]
    if objects := insert_keys(text, line_count, prefixes):
        return objects, {}
    lines, invalid_arrays = text.split(b"\n"), {}
    for index, line in enumerate(lines):
        if line.startswith(b"[") and (elements := _split_array(line)) is not None:
            if len(elements) == len(roles):
                lines[index] = b"".join([*chain(*zip(prefixes, elements, strict=True)), b"}"])
            else:
                lines[index], invalid_arrays[index] = b"", line
    return b"\n".join(lines), invalid_arrays


def _find_rows(body: bytes, is_json_lines: bool, names: Collection[str]) -> Sequence[JsonText]:
    if body.startswith(b"[") and (elements := _split_array(body)) is not None:
        _check_row_count(elements)
        has_rows = any(bytes(element).startswith((b"{", b"[")) for element in elements)
        return elements if has_rows or not elements else [body]
    if (values := _split_values(body)) is None:
        return _split_lines(body, is_json_lines)
    if len(values) == 1 and body.startswith(b"{"):
        return _unwrap_object(body, names)
    if len(values) < 2 and not is_json_lines:
        raise InputError(
            'the body must have JSON objects or arrays, such as [{"t": 1, "u": "a", "v": "b"}]'
        )
    return values


def _split_values(text: bytes) -> Sequence[JsonText] | None:
    """Return the consecutive JSON values in `text`, or None if it is invalid."""
    with suppress(*JSON_ERRORS):
        return _decode_values(text)
    with suppress(*JSON_ERRORS):  # it may have NaN or a lone surrogate
        return [json.dumps(value).encode() for value in parse_values(text)]
    return None


def _split_array(text: bytes) -> Sequence[JsonText] | None:
    with suppress(*JSON_ERRORS):
        return _decode_array(text)
    with suppress(*JSON_ERRORS):
        return [json.dumps(value).encode() for value in json.loads(text)]
    return None


def _split_object(text: bytes) -> Mapping[str, JsonText]:
    with suppress(*JSON_ERRORS):
        return _decode_object(text)
    with suppress(*JSON_ERRORS):
        return {key: json.dumps(value).encode() for key, value in json.loads(text).items()}
    return {}


def _unwrap_object(text: bytes, field_names: Collection[str]) -> Sequence[JsonText]:
    fields = _split_object(text)
    is_row = any(name in fields or name.partition(".")[0] in fields for name in field_names)
    if is_row or not (links := bytes(fields.get(_ENVELOPE_FIELD, b""))).startswith(b"["):
        return [text]
    return _split_array(links) or []


def _split_lines(body: bytes, is_json_lines: bool) -> Sequence[JsonText]:
    """Split a body that has invalid JSON, unless it is a broken document rather than lines."""
    lines = body.split(b"\n", 2 * MAX_BODY_ROWS)  # the limit bounds the memory for short lines
    if len(lines) > 2 * MAX_BODY_ROWS:
        raise TooManyRowsError
    _check_row_count(lines := [stripped for line in lines if (stripped := line.strip())])
    line_values = list(map(_split_values, lines))
    valid_count = len(lines) - line_values.count(None)
    if not (is_json_lines or (lines and line_values[0]) or 2 * valid_count > len(lines)):
        raise InputError(
            "the body is neither JSON nor JSON Lines in UTF-8: it is malformed, truncated or nested"
            " too deeply"
        )
    return [*(values or [line]) for line, values in zip(lines, line_values, strict=True)]


def _check_row_count(rows: Collection[JsonText]) -> None:
    if len(rows) > MAX_BODY_ROWS:
        raise TooManyRowsError
