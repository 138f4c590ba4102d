"""Readers for finite JSON files: JSON Lines, and documents that span lines."""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched
from typing import Any, override

import msgspec

from streampred.config import InputFormatConfig
from streampred.data import MAX_RECORD_BYTES
from streampred.errors import InputError
from streampred_connectors.bounded.tables import (
    SAMPLE_ROW_COUNT,
    OnProgress,
    ReadTask,
    TableReader,
)
from streampred_connectors.decoding.json_fields import (
    get_field_names,
    infer_fields,
    infer_fields_by_name,
)
from streampred_connectors.decoding.json_splitting import RecordSplitter
from streampred_connectors.decoding.json_values import (
    JSON_ERRORS,
    MALFORMED_REASON,
    JsonObject,
    escape_text,
    parse_record,
    parse_values,
)
from streampred_connectors.files.compression import open_decompressed
from streampred_connectors.files.delimited import SplitChunk, TextTableReader
from streampred_connectors.files.layout import LineError
from streampred_connectors.inference.columns import Columns
from streampred_connectors.inference.filter_columns import find_filter_roles

_BATCH_RECORD_COUNT, _MAX_WRAPPER_DEPTH = 1 << 16, 8


def open_json_table(
    path: str, prefix: str, encoding: str, config: InputFormatConfig
) -> TableReader | None:
    """Return a reader if `prefix`, the file's first characters, is JSON."""
    if re.match(r"\[\s*\[", prefix):
        raise InputError("this is a JSON array of arrays: save each row as an object, or use CSV")
    if not re.match(r'\[\s*(\{|\]\s*$)|([#/`].*\n)*\{\s*"', prefix):
        return None
    if prefix[0] in "[{" and not _has_json_lines(path, encoding):
        return JsonDocumentReader(path, encoding, config)
    return JsonLinesReader(path, encoding, config)


class JsonLinesReader(TextTableReader):
    format_name, allows_quotes = "JSON Lines", False

    @override
    def _infer_format(self, chunk: bytes, first_line: int, config: InputFormatConfig) -> SplitChunk:
        # Invalid lines are rejected when they are split.
        if not (objects := _parse_sample(chunk.split(b"\n", SAMPLE_ROW_COUNT)[:-1])):
            raise LineError(first_line, MALFORMED_REASON)
        chunks = (chunk for chunk, _ in self._read_chunks(self.chunk_bytes))
        self.columns = _infer_file_fields(config, objects, chunks)
        return RecordSplitter(get_field_names(self.columns)).split_chunk


class JsonDocumentReader(TableReader):
    """Loads an array of objects, an object that wraps one, or pretty-printed objects."""

    format_name, position_unit = "JSON", "record"

    def __init__(self, path: str, encoding: str, config: InputFormatConfig) -> None:
        records = _read_records(path, encoding, config)
        self._chunks = [
            b"\n".join([*batch, b""])
            for batch in batched(records, _BATCH_RECORD_COUNT, strict=False)
        ]
        if head := list(map(bytes, records[:SAMPLE_ROW_COUNT])):
            self.columns = _infer_file_fields(config, _parse_sample(head), iter(self._chunks))
            self._splitter = RecordSplitter(get_field_names(self.columns))
            self.sample = self._splitter.split_records(head, range(1, len(head) + 1))

    @override
    def create_tasks(self, on_progress: OnProgress = None) -> Iterator[ReadTask]:
        for index, chunk in enumerate(self._chunks):
            yield partial(self._splitter.split_chunk, chunk, 1 + index * _BATCH_RECORD_COUNT)
            if on_progress:
                on_progress((index + 1) / len(self._chunks))


def _has_json_lines(path: str, encoding: str) -> bool:
    """Return whether there are several lines, and the first or the second is a whole record."""
    with open_decompressed(path) as (stream, _):
        head = stream.read(2 * MAX_RECORD_BYTES).decode(encoding, "ignore")
    lines = re.split(r"\s*[\r\n]", head.strip("\ufeff \t\r\n"), maxsplit=2)[:2]
    # A second line that is indented, or follows an opening bracket, continues the first.
    if len(lines) > 1 and (lines[1][0] != "{" or lines[0].endswith("[")):
        return bool(parse_record(lines[0].encode(errors="replace"))[0])
    return len(lines) > 1


def _parse_sample(records: Sequence[bytes]) -> list[JsonObject]:
    return [*parse_record(record)[0] for record in records][:SAMPLE_ROW_COUNT]


def _infer_file_fields(
    config: InputFormatConfig, objects: list[JsonObject], chunks: Iterator[bytes]
) -> Columns:
    """A field that --where reads may be rare, so `chunks` are searched if the sample lacks it."""
    with suppress(InputError):
        return infer_fields(config, objects)
    patterns = {
        name: re.compile(rb'[".]%b"\s*:' % re.escape(escape_text(name).rpartition(".")[2].encode()))
        for name in find_filter_roles(config).values()
    }
    present_names = set[str]()
    for chunk in chunks if patterns else ():
        present_names |= {name for name, pattern in patterns.items() if pattern.search(chunk)}
        if len(present_names) == len(patterns):
            break
    return infer_fields(config, objects, sorted(present_names))


def _read_records(path: str, encoding: str, config: InputFormatConfig) -> Sequence[Any]:
    """Return the text of each record, as a bytes-like object without a newline."""
    with open_decompressed(path) as (stream, _):
        content = stream.read()
    try:
        if not encoding.startswith("utf-8"):
            content = content.decode(encoding).encode()
        content = content.removeprefix(codecs.BOM_UTF8)
        if re.match(rb"\s*\[", content):
            with suppress(*JSON_ERRORS):  # this builds no Python object for each value
                return msgspec.json.decode(content.replace(b"\n", b" "), type=list[msgspec.Raw])
        values = parse_values(content)
        if len(values) == 1 and type(values[0]) is dict:
            values = _unwrap_array(values[0], config)
        items = (*(value if type(value) is list else [value]) for value in values)
        return [json.dumps(item).encode() for item in items]
    except InputError:
        raise
    except UnicodeError:
        raise InputError(f"the file is not valid {encoding} text: see --encoding") from None
    except JSON_ERRORS as error:
        raise LineError(getattr(error, "lineno", 1), MALFORMED_REASON) from None


def _unwrap_array(document: JsonObject, config: InputFormatConfig) -> list[Any]:
    """Return the one array of links in `document`, or `document` if it is itself a link."""
    columns = [value for value in document.values() if type(value) in (dict, list)]
    is_split = type(document.get("columns")) is list and any(
        type(rows) is list and rows and type(rows[0]) is list for rows in columns
    )
    if is_split or (
        len(columns) == len(document) > 2 and all(_is_column(item, columns[0]) for item in columns)
    ):
        raise InputError(
            f"this JSON object holds a table {'as arrays of values' if is_split else 'by column'}:"
            ' save an object for each row, as pandas does with orient="records"'
        )
    arrays, filter_names = dict(_find_arrays(document, ())), find_filter_roles(config).values()
    link_arrays = [
        items
        for items in arrays.values()
        if any(infer_fields_by_name(config, item, filter_names) for item in items[:20])
    ]
    if len(link_arrays) == 1:
        return link_arrays[0]
    if not link_arrays and (not arrays or infer_fields_by_name(config, document, filter_names)):
        return [document]
    if len(arrays) == 1:
        return [*arrays.values()]
    raise InputError(
        f"this JSON object wraps several arrays ({', '.join(list(arrays)[:10]):.200}): give --time,"
        " --source and --target with the fields of one, or save that array as its own file"
    )


def _is_column(value: Any, first: Any) -> bool:
    """Return whether `value` has several scalars, with the same length or keys as `first`."""
    if type(value) is not type(first) or not 1 < len(value) == len(first):
        return False
    return value.keys() == first.keys() if type(value) is dict else type(value[0]) is not dict


def _find_arrays(value: JsonObject, keys: tuple[str, ...]) -> Iterator[tuple[str, list[Any]]]:
    """Yield each array of objects that is in no other array, with its dotted name."""
    for key, child in value.items():
        if type(child) is dict and len(keys) < _MAX_WRAPPER_DEPTH:
            yield from _find_arrays(child, (*keys, key))
        elif type(child) is list and child and all(type(item) is dict for item in child[:20]):
            yield escape_text(".".join((*keys, key))), child
