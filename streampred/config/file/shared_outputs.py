"""Keeps one command from overwriting the output of another through a top-level key."""

import os
from collections.abc import Collection, Mapping
from typing import Any

from streampred.config.file.keys import FILE_OPTIONS, Entry, index_entries
from streampred.config.file.paths import is_output
from streampred.config.option import Option
from streampred.config.redaction import is_http_url

SERVICE_COMMANDS = ("run", "serve")
_LINK_WRITING_COMMANDS = ("simulate", "replay")


def find_output_owner(entries: Collection[Entry], command: str, option: Option) -> str | None:
    """Return the other command whose output `command` would overwrite by using `option`."""
    own_entries = index_entries(entries, command)
    entry = own_entries[option.name]
    target = os.path.expandvars(str(entry.value))
    if entry.table or not is_output(option) or target == "-" or is_http_url(target):
        return None
    tables = {"run", *(other_entry.table for other_entry in entries)}
    for service in SERVICE_COMMANDS:
        if service == command or service not in tables & FILE_OPTIONS.keys():
            continue
        service_entries = index_entries(entries, service)
        if entry not in service_entries.values():
            continue
        if command in _LINK_WRITING_COMMANDS and "window" in service_entries:
            return service
        # With the same state, either service continues the other's output.
        shares_state = command in SERVICE_COMMANDS and (
            own_entries.get("state") == service_entries.get("state")
        )
        values = {name: each.value for name, each in service_entries.items()}
        if is_continuous(values) and not shares_state:
            return service
    return None


def is_continuous(values: Mapping[str, Any]) -> bool:
    """Return whether the option `values` describe a run whose output cannot be reproduced."""
    sources = values.get("sources", [])
    has_live_source = any(
        source == "-" or "://" in os.path.expandvars(str(source))
        for source in (sources if isinstance(sources, list) else [sources])
    )
    return "state" in values or bool(values.get("follow")) or has_live_source
