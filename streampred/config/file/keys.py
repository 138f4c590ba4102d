"""The keys of a config file: which exist, and which option each means for a command."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from streampred.config import value_types as types
from streampred.config.common import PATH
from streampred.config.common_options import LOG_FORMAT_OPTION
from streampred.config.option import HelpGroup, Option
from streampred.config.schema import COMMAND_OPTIONS
from streampred.errors import InputError

SOURCES_OPTION = Option(
    types.ListOf(PATH, accepts_text=False),
    HelpGroup.INPUT,
    "PATH",
    "The files or URLs to read.",
    flag="--sources",
    repeatable=True,
    required=True,
    name="sources",
    default=(),
)
# The arguments of `forget` are nodes to erase, so they never come from a file.
_COMMANDS_WITHOUT_SOURCES = ("demo", "simulate", "serve", "forget", "compile")

FILE_OPTIONS = frozendict(
    (
        command,
        frozendict({} if command in _COMMANDS_WITHOUT_SOURCES else {"sources": SOURCES_OPTION})
        | options
        | {LOG_FORMAT_OPTION.name: LOG_FORMAT_OPTION},
    )
    for command, options in COMMAND_OPTIONS.items()
)


def get_key(option: Option) -> str:
    """Return the key under which `option` is documented and printed: its flag without dashes."""
    return option.positive_flag.removeprefix("--")


def _index_options(options: Mapping[str, Option]) -> dict[str, Option]:
    """Index `options` by key, and by Python keyword unless that is the key of another option."""
    by_keyword = {name.replace("_", "-"): option for name, option in options.items()}
    return {key: option for key, option in by_keyword.items() if key not in _FLAG_KEYS} | {
        get_key(option): option for option in options.values()
    }


_FLAG_KEYS = {get_key(option) for options in FILE_OPTIONS.values() for option in options.values()}
_OPTIONS_BY_KEY = {command: _index_options(options) for command, options in FILE_OPTIONS.items()}


class Entry(NamedTuple):
    """A key of a config file with its TOML value."""

    table: str | None  # a command's name, or None at the top level
    key: str  # as written
    value: Any

    @property
    def label(self) -> str:
        return f"{self.table}.{self.key}" if self.table else self.key

    def find_option(self, command: str) -> Option | None:
        """Return the option that this entry sets for `command`."""
        is_in_scope = self.table in (None, command)
        return _OPTIONS_BY_KEY[command].get(self.key.replace("_", "-")) if is_in_scope else None

    def list_options(self) -> list[Option]:
        """Return the option that this entry sets for each command that accepts it."""
        return list(filter(None, map(self.find_option, FILE_OPTIONS)))


def list_entries(document: Mapping[str, Any]) -> list[Entry]:
    """Return the entries of `document`, or raise an `InputError` for an unknown key or table."""
    entries = list(_flatten_tables(document))
    for entry in entries:
        if not entry.list_options():
            raise InputError(_describe_unknown_key(entry))
    return entries


def index_entries(entries: Collection[Entry], command: str) -> dict[str, Entry]:
    """Return the entries of `command` by option name. Its table overrides the top level."""
    entries_by_name: dict[str, Entry] = {}
    for entry in sorted(entries, key=lambda entry: entry.table is not None):
        if (option := entry.find_option(command)) and not _has_other_meaning(entry, command):
            if (previous := entries_by_name.get(option.name)) and previous.table == entry.table:
                raise InputError(f"{previous.label} and {entry.label} set the same option")
            entries_by_name[option.name] = entry
    return {name: entry for name, entry in entries_by_name.items() if not is_unset(entry)}


def is_unset(entry: Entry) -> bool:
    """Return whether `entry` is a `false` that removes the value of an option of another type."""
    option = entry.list_options()[0]
    is_removable = bool(entry.table or option.name == "serve") and not option.is_boolean
    return is_removable and entry.value is False


def is_table_only(command: str, option: Option) -> bool:
    """At the top level `key` names a column, but for `forget` it is one value of that column."""
    return (command, option.name) == ("forget", "key")


def _has_other_meaning(entry: Entry, command: str) -> bool:
    """Return whether a top-level entry is for a different option that has the same flag."""
    option = entry.find_option(command)
    assert option
    if entry.table:
        return False
    if option.name == "exclude_nodes" and entry.key == "exclude":
        items = entry.value if isinstance(entry.value, list) else [entry.value]
        return all(isinstance(item, list) or ".." in str(item) for item in items)  # periods
    if option.name == "between":
        return option.is_boolean != isinstance(entry.value, bool)
    return is_table_only(command, option)


def _flatten_tables(document: Mapping[str, Any]) -> Iterator[Entry]:
    for name, value in document.items():
        if name in FILE_OPTIONS and isinstance(value, dict):
            yield from (Entry(name, key, item) for key, item in value.items())
        else:
            yield Entry(None, name, value)


def _describe_unknown_key(entry: Entry) -> str:
    if entry.table is None and isinstance(entry.value, dict):
        suggestion = types.format_suggestion(entry.key, [*FILE_OPTIONS, "key-timezone"])
        return f"unknown table [{entry.key}]" + (
            suggestion or f": a table has the name of a command: {', '.join(FILE_OPTIONS)}"
        )
    if entry.table and entry._replace(table=None).list_options():
        return (
            f"{entry.key!r} is in the table [{entry.table}], but is not an option of that command:"
            " keys for other commands go above the first table"
        )
    commands = [entry.table] if entry.table else FILE_OPTIONS
    keys = {key for command in commands for key in _OPTIONS_BY_KEY[command]}
    if "_" in entry.key:  # suggest the spelling that the file uses
        keys = {key.replace("-", "_") for key in keys}
    location = f" in [{entry.table}]" if entry.table else ""
    suggestion = types.format_suggestion(entry.key, keys)
    return f"unknown key {entry.key!r}{location}" + (
        suggestion or ": 'streampred config COMMAND' lists the valid keys"
    )
