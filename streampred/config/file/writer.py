"""Formats the effective settings of a command as a config file, without secrets."""

import os
from collections.abc import Mapping
from typing import Any

import tomlkit
from tomlkit.items import Item

from streampred.config.file.keys import FILE_OPTIONS, get_key, is_table_only
from streampred.config.file.paths import is_output, resolve_paths
from streampred.config.file.shared_outputs import SERVICE_COMMANDS, is_continuous
from streampred.config.file.values import Setting
from streampred.config.file.variables import escape_text, list_variables, map_strings
from streampred.config.option import HelpGroup, Option
from streampred.config.redaction import is_http_url, split_url


def format_config(command: str, options: Mapping[str, Any], settings: Mapping[str, Setting]) -> str:
    """Return the TOML of the effective `options`, of which `settings` came from a config file."""
    document, table = tomlkit.document(), tomlkit.table()
    document.add(tomlkit.comment(f"The effective configuration of 'streampred {command}'."))
    # At the top level, the outputs would then be those of `run`.
    has_table_outputs = command not in SERVICE_COMMANDS and is_continuous(options)
    for group in HelpGroup:
        group_options = [each for each in FILE_OPTIONS[command].values() if each.group == group]
        if group_options:
            document.add(tomlkit.nl()).add(tomlkit.comment(group))
        for option in group_options:
            key, value = get_key(option), options.get(option.name, option.default)
            if value in (None, ()):
                state = "required" if option.required else "not set"
                document.add(tomlkit.comment(f"{key}: {state}"))
                continue
            setting = settings.get(option.name) or Setting(value, map_strings(escape_text, value))
            is_in_table = is_table_only(command, option) or (
                has_table_outputs and is_output(option)
            )
            (table if is_in_table else document).add(key, _create_item(option, setting))
    if table:
        document.add(command, table)
    return tomlkit.dumps(document)


def _create_item(option: Option, setting: Setting) -> Item:
    if _has_literal_secret(option, setting):
        variable = option.environment_variable or f"STREAMPRED_{option.name.upper()}"
        comment = "the value is secret"
        if is_http_url(setting.value) and not list_variables(setting.template):
            comment = "a secret URL on {scheme}{host}".format_map(split_url(setting.value))
        return tomlkit.string(f"${{{variable}}}").comment(comment)
    template = resolve_paths(option, setting.template, os.getcwd(), option.flag)
    if isinstance(template, dict):  # a table with a header would capture the following keys
        table = tomlkit.inline_table()
        table.update(template)
        return table
    item: Item = tomlkit.item(template)
    return item


def _has_literal_secret(option: Option, setting: Setting) -> bool:
    """In a URL, a variable after the host or in the password marks the part that is secret."""
    if not is_http_url(setting.value):
        return bool(option.environment_variable) and not list_variables(setting.template)
    parts = split_url(setting.template)
    if parts["user_info"]:
        return not list_variables(parts["user_info"].rpartition(":")[2])
    return parts["resource"] not in ("", "/") and not list_variables(parts["resource"])
