"""Loads the settings of one command from a config file."""

import os
from collections.abc import Collection
from typing import Any

from streampred.config.file.document import read_document
from streampred.config.file.keys import FILE_OPTIONS, Entry, index_entries, is_unset, list_entries
from streampred.config.file.shared_outputs import SERVICE_COMMANDS, find_output_owner
from streampred.config.file.values import Setting, convert_value
from streampred.config.file.variables import list_variables, map_strings
from streampred.config.option import Option
from streampred.config.redaction import Redactor
from streampred.errors import InputError, log


def load_settings(
    path: str, command: str, overridden_names: Collection[str], redactor: Redactor
) -> dict[str, Setting]:
    """Return the settings of `command` by option name, and add their secrets to `redactor`.

    The result omits `overridden_names`, so their variables need not be set.
    """
    document = read_document(path)
    map_strings(redactor.add_url, document)
    # The directory of a pipe, such as /dev/fd, is no useful base for paths.
    is_regular_file = os.path.isfile(path) and not path.startswith("/dev/")
    directory = os.path.dirname(path) if is_regular_file else ""
    settings = {}
    try:
        entries = list_entries(document)
        for name, entry in index_entries(entries, command).items():
            option = FILE_OPTIONS[command][name]
            if name in overridden_names or not _is_output_available(entries, command, option, path):
                continue
            setting = convert_value(option, entry.value, entry.label, directory)
            for variable in list_variables(setting.template):
                redactor.add_secret(os.environ[variable], f"${{{variable}}}")
            # A stated default must not conflict with other options, as an explicit flag can.
            if not _is_default(option, setting.template):
                settings[name] = setting
        for entry in entries:
            _check_entry(entry)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return settings


def _is_output_available(entries: list[Entry], command: str, option: Option, path: str) -> bool:
    if not (owner := find_output_owner(entries, command, option)):
        return True
    problem = (
        f"the top-level {option.name!r} is the output of '{owner}', so '{command}' does not use"
        f" it: give {option.flag}, or set it in [{command}]"
    )
    if command in SERVICE_COMMANDS:  # which must not start without its output
        raise InputError(problem)
    log.warning("%s: %s", path, problem)
    return False


def _is_default(option: Option, template: Any) -> bool:
    if option.default is None:
        return False
    default = list(option.default) if isinstance(option.default, tuple) else option.default
    return template in (default, str(default))


def _check_entry(entry: Entry) -> None:
    """Raise an `InputError` if the value of `entry` is invalid for every command that has it."""
    if is_unset(entry) or list_variables(entry.value):  # only their own commands need variables
        return
    errors = []
    for option in entry.list_options():
        try:
            convert_value(option, entry.value, entry.label, "")
        except InputError as error:
            errors.append(error)
        else:
            return
    raise errors[0]
