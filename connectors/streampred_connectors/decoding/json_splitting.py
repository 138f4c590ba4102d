"""Splitting of JSON records into one column per role."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from streampred.data import MAX_RECORD_BYTES, RejectedRecord
from streampred.native import Int64s
from streampred_connectors.decoding.json_scan import LineScanner
from streampred_connectors.decoding.json_values import (
    create_column,
    get_field,
    get_item_types,
    parse_record,
    remove_frame_header,
)
from streampred_connectors.decoding.rows import ID_ROLES, REASON_ROLE, Rows
from streampred_connectors.inference.filter_columns import FILTER_ROLE_PREFIX

_MIN_SCANNED_BYTES = 4096  # for less text, the kernel's fixed cost exceeds its gain
_ROLE_NOUNS = frozendict(t="time", u="source", v="target")
_SCALAR_TYPES = frozenset({int, float, str, type(None)})


class RecordSplitter:
    """`field_names` maps roles to dotted field names."""

    def __init__(self, field_names: dict[str, str]) -> None:
        self._field_names = field_names
        self._names = list(dict.fromkeys(field_names.values()))
        self.scanner = LineScanner(self._names)

    def split_records(
        self, records: Sequence[bytes], positions: Sequence[int], partition: int = 0
    ) -> Rows:
        """Split `records`, each of which holds any number of objects or arrays of objects."""
        sizes = list(map(len, records))
        if sum(sizes) >= _MIN_SCANNED_BYTES and max(sizes) <= MAX_RECORD_BYTES:
            text, payloads = b"\n".join([*records, b""]), records
            if b"\0" in text:
                payloads = list(map(remove_frame_header, records))
                text, sizes = b"\n".join([*payloads, b""]), list(map(len, payloads))
            newline_offsets = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))
            end_offsets = np.cumsum(np.add(sizes, 1))
            line_counts = np.diff(newline_offsets.searchsorted(end_offsets), prepend=0)
            if rows := self._scan_lines(text, np.repeat(positions, line_counts), partition):
                return _attach_records(rows, lambda: zip(positions, records, strict=True))
        return self._parse_records(records, positions, partition)

    def split_chunk(self, chunk: bytes, first_line: int) -> Rows:
        """Split JSON Lines. `chunk` ends in a newline."""
        if len(chunk) >= _MIN_SCANNED_BYTES:
            line_count = np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n"))
            line_numbers = np.arange(first_line, first_line + line_count)
            if rows := self._scan_lines(chunk, line_numbers, 0):
                return _attach_records(rows, lambda: enumerate(chunk.split(b"\n"), first_line))
        lines = chunk.split(b"\n")[:-1]
        return self._parse_records(lines, range(first_line, first_line + len(lines)), 0)

    def _scan_lines(self, text: bytes, line_positions: Int64s, partition: int) -> Rows | None:
        if not (lines := self.scanner.scan_lines(text, len(line_positions))):
            return None
        columns = {}
        for role, name in self._field_names.items():
            field, allows_floats = self._names.index(name), _allows_floats(role)
            if (column := lines.read_scalars(field, allows_floats)) is None:
                if _find_type_errors(role, values := lines.read_values(field)):
                    return None
                column = create_column(values, allows_floats)
            columns[role] = column
        return Rows(columns, line_positions[lines.line_indices], partition=partition)

    def _parse_records(
        self, records: Sequence[bytes], positions: Sequence[int], partition: int
    ) -> Rows:
        objects, row_positions, rejects = [], [], []
        for record, position in zip(records, positions, strict=True):
            record_objects, errors = parse_record(record)
            objects += record_objects
            row_positions += [position] * len(record_objects)
            for reason, text in errors:
                rejects.append(RejectedRecord.from_bytes(partition, position, reason, text))
        columns, reasons = {}, dict[int, str]()
        for role, name in self._field_names.items():
            if "." in name:
                values = [get_field(item, name) for item in objects]
            else:
                values = [item.get(name) for item in objects]
            for row, reason in _find_type_errors(role, values).items():
                values[row] = None
                reasons.setdefault(row, reason)
            columns[role] = create_column(values, _allows_floats(role))
        if reasons:  # the rows are rejected later, unless --where excludes them
            columns[REASON_ROLE] = pl.Series(map(reasons.get, range(len(objects))), dtype=pl.String)
        rows = Rows(columns, np.array(row_positions, np.int64), rejects, partition=partition)
        return _attach_records(rows, lambda: zip(positions, records, strict=True))


def _attach_records(rows: Rows, list_records: Callable[[], Iterable[tuple[int, bytes]]]) -> Rows:
    """Make each record the raw text of its row, unless any record holds several rows."""
    if np.diff(rows.positions).all():
        get_records = cache(lambda: dict(list_records()))
        rows.get_raw_record = lambda position: get_records()[position]
    return rows


def _allows_floats(role: str) -> bool:
    """A float column would round the integers among its values."""
    return role not in ID_ROLES and not role.startswith(FILTER_ROLE_PREFIX)


def _find_type_errors(role: str, values: list[Any]) -> dict[int, str]:
    """Return the reason for each row whose value has a type that `role` cannot have."""
    types = set(map(type, values))
    if list in types and role in ("u", "v"):
        types = (types - {list}) | get_item_types(values)
    if role.startswith(FILTER_ROLE_PREFIX) or types <= _SCALAR_TYPES:
        return {}
    causes = {
        bool: "a boolean, not text or a number",
        dict: "an object: give the dotted name of one of its fields",
        list: "a list of lists"
        if role in ("u", "v")
        else "a list: each link must be its own object, and not be wrapped in another",
    }
    reasons = {}
    for row, value in enumerate(values):
        items = [value]
        for _ in range(2 if role in ("u", "v") else 0):
            items = [*(item if type(item) is list else [item]) for item in items]
        if cause := next(filter(None, map(causes.get, map(type, items))), None):
            reasons[row] = f"the {_ROLE_NOUNS.get(role, role)} field holds {cause}"
    return reasons
