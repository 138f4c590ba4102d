"""The reader for a table that assigns nodes to groups."""

import re
from collections import Counter

import polars as pl

from streampred.errors import InputError
from streampred_connectors.decoding.ids import FLOAT_ID_PATTERN
from streampred_connectors.decoding.mail_addresses import parse_addresses
from streampred_connectors.encoding.formats import unescape_formulas
from streampred_connectors.files.layout import LineError
from streampred_connectors.files.small_tables import NumberedRows, read_table_text, split_table

# Header names in descending order of priority. A suffix, as in "group id", is ignored.
_GROUP_NAMES = (
    "group",
    "community",
    "class",
    "team",
    "department",
    "dept",
    "cluster",
    "ward",
    "unit",
)
_NODE_NAMES = (
    "node",
    "id",
    "user",
    "person",
    "member",
    "student",
    "participant",
    "badge",
    "tag",
    "name",
)
_NULL_TEXTS = {"", "na", "n/a", "nan", "null", "none", "\\n", "#n/a", "<na>"}


def read_groups(path: str) -> list[tuple[str, str]]:
    """Return `(node, group)` pairs from the columns that the header names, or the first two."""
    try:
        node_column, group_column, numbered_rows = _find_columns(_read_rows(path))
        for line_number, row in numbered_rows:
            if len(row) <= node_column or not row[node_column]:
                raise LineError(line_number, "the node is missing")
        rows = [
            row
            for _, row in numbered_rows
            if len(row) > group_column and row[group_column].lower() not in _NULL_TEXTS
        ]
        nodes, groups = (
            _normalize_ids([row[column] for row in rows]) for column in (node_column, group_column)
        )
        nodes = pl.Series(map(_extract_address, nodes), dtype=pl.String)
        if groups.n_unique() in (0, 1, len(groups)):
            raise InputError(
                f"column {group_column + 1} does not divide the nodes into groups: put the node"
                " first and its group second, or add a header with the names node and group"
            )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return list(zip(nodes, groups, strict=True))


def _read_rows(path: str) -> NumberedRows:
    rows = split_table(read_table_text(path, "groups"))
    column_counts = Counter(len(row) for _, row in rows if len(row) > 1)
    if not column_counts:
        raise InputError("expected a node and its group on each line")
    [(column_count, _)] = column_counts.most_common(1)
    while sum(map(bool, rows[0][1])) < 2 < len(rows) and not rows[0][1][0].isdigit():
        del rows[0]  # a caption above the table
    for line_number, row in rows:
        if any("\n" in field for field in row[:2]):
            raise LineError(line_number, "a quote is not closed")
        if any(row[column_count:]):
            raise LineError(
                line_number,
                f"expected {column_count} columns: quote any name that contains the separator",
            )
    return rows


def _find_columns(rows: NumberedRows) -> tuple[int, int, NumberedRows]:
    """Return the indices of the node and group columns, and `rows` without the header."""
    header = rows[0][1]
    # A field that occurs again in its column is a value, not a column name.
    names = [
        re.sub(r"[\W_]*(id|name|number|no|label)$", "", field.lower().lstrip("#%")) or field.lower()
        if all(row[column : column + 1] != [field] for _, row in rows[1:])
        else None
        for column, field in enumerate(header)
    ]
    node_column, group_column = (
        next((names.index(name) for name in known_names if name in names), None)
        for known_names in (_NODE_NAMES, _GROUP_NAMES)
    )
    if node_column is None and group_column is None:
        return 0, 1, rows
    unassigned = [
        column
        for column, field in enumerate(header)
        if field and column not in (node_column, group_column)
    ]
    if group_column is None and len(unassigned) != 1:
        raise InputError(
            f"cannot infer which of {', '.join(header)} is the group: name that column group"
        )
    if node_column is None and not unassigned:
        raise InputError("the header has no node column: name that column node")
    return (
        unassigned[0] if node_column is None else node_column,
        unassigned[0] if group_column is None else group_column,
        rows[1:],
    )


def _extract_address(node: str) -> str:
    """Return the address in `node` if it has a display name, as reading an input does."""
    addresses = parse_addresses(node) if "<" in node else None
    return addresses[0] if addresses and len(addresses) == 1 else node


def _normalize_ids(texts: list[str]) -> pl.Series:
    ids = unescape_formulas(pl.Series(texts, dtype=pl.String))
    are_floats = ids.str.contains(FLOAT_ID_PATTERN).all()
    return ids.str.replace(FLOAT_ID_PATTERN, "${1}") if are_floats else ids
