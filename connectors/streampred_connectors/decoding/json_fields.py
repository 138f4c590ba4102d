"""Assignment of roles to the fields of JSON objects."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from streampred.config import InputFormatConfig
from streampred.errors import InputError
from streampred_connectors.decoding.json_values import JsonObject, tabulate_objects
from streampred_connectors.inference.columns import Columns, infer_columns


def infer_fields(
    config: InputFormatConfig, objects: Sequence[JsonObject], optional_names: Collection[str] = ()
) -> Columns:
    """Return the roles of the fields of `objects`, which need not have the `optional_names`."""
    return _infer_columns(config, *_tabulate_fields(objects, optional_names))


def infer_fields_by_name(
    config: InputFormatConfig, item: JsonObject, optional_names: Collection[str] = ()
) -> Columns | None:
    """Return the roles if they depend neither on the order of fields nor on other objects."""
    header, [row] = _tabulate_fields([item], optional_names)
    try:
        forward, backward = (
            _infer_columns(config, header[::step], [row[::step]]) for step in (1, -1)
        )
    except InputError:
        return None
    is_by_name = not forward.is_inferred and get_field_names(forward) == get_field_names(backward)
    return forward if is_by_name else None


def get_field_names(columns: Columns) -> dict[str, str]:
    return {role: columns.header[column] for role, column in columns.selection.items()}


def _tabulate_fields(
    objects: Sequence[JsonObject], optional_names: Collection[str]
) -> tuple[list[str], list[list[str]]]:
    header, rows = tabulate_objects(objects)
    known_names = set(map(str.casefold, header))
    absent_names = [
        name for name in dict.fromkeys(optional_names) if name.casefold() not in known_names
    ]
    return header + absent_names, [row + [""] * len(absent_names) for row in rows]


def _infer_columns(config: InputFormatConfig, header: list[str], rows: list[list[str]]) -> Columns:
    if len(header) < 3:
        fields = f", but the only fields are {', '.join(header):.100}" if header else ""
        raise InputError(f"expected JSON objects with a time and two nodes{fields}")
    if {"t", "u", "v"} <= set(header) and config.columns is None and config.time is None:
        config = replace(config, time="t")  # the default field has priority over a `timestamp`
    return infer_columns(config, header, rows)
