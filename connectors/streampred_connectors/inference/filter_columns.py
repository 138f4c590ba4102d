"""The columns that are read besides those of a link: for --where, and `extra_columns`."""

from collections.abc import Mapping
from datetime import UTC

from streampred.config import InputFormatConfig
from streampred.errors import InputError
from streampred_connectors.inference.headers import HeaderNames
lazy from streampred_connectors.inference.sql_condition import compile_condition

FILTER_ROLE_PREFIX = "where:"  # followed by the name of a column that the expression reads
EXTRA_ROLE_PREFIX = "extra:"


def find_extra_columns(config: InputFormatConfig, header: HeaderNames) -> dict[str, int]:
    """Return the index of each of `config.extra_columns` that is present, by its role."""
    return {
        EXTRA_ROLE_PREFIX + name: header.get_column("the column", name)
        for name in config.extra_columns
        if name in map(str.casefold, header.names)
    }


def find_filter_roles(config: InputFormatConfig) -> dict[str, str]:
    """Return the name of each column that `config.where` reads, by its role in `Rows`."""
    inputs = {} if config.where is None else compile_condition(config.where, UTC).inputs
    return {FILTER_ROLE_PREFIX + name: name for name, _ in inputs.values()}


def find_filter_columns(
    config: InputFormatConfig, header: HeaderNames, roles: Mapping[str, int], column_count: int
) -> dict[str, int]:
    """Return the index of each column that `config.where` reads, by its role in `Rows`.

    A name is a header or else a role, such as u, or a position, such as column_4.
    """
    if config.where is None:
        return {}
    aliases = {f"column_{column + 1}": column for column in range(column_count)} | dict(roles)
    aliases |= {"start": roles["t"]} if roles.keys() & {"end", "duration"} else {}
    header_names, columns = set(map(str.casefold, header.names)), {}
    for role, name in find_filter_roles(config).items():
        if name.casefold() not in header_names and name.casefold() in aliases:
            columns[role] = aliases[name.casefold()]
        elif header.names:
            columns[role] = header.get_column("--where", name)
        else:
            raise InputError(
                f"--where reads {name!r}, but there is no header: the columns are named"
                f" {', '.join(roles)}, and column_1 to column_{column_count}"
            )
    return columns
