"""Converts the TOML value of a key to the value that the option's flag would give."""

import re
from datetime import date, time
from functools import partial
from typing import Any, NamedTuple

from streampred.config import value_types as types
from streampred.config.file.paths import check_path, is_path, resolve_paths
from streampred.config.file.variables import expand_variables, list_variables, map_strings
from streampred.config.io_options import DEFAULT_PORT
from streampred.config.loader import parse_key_timezones
from streampred.config.option import Option
from streampred.errors import InputError

_TYPE_NAMES = frozendict(
    {
        bool: "a boolean",
        int: "an integer",
        float: "a number",
        str: "a string",
        list: "an array",
        dict: "a table",
    }
)


class Setting(NamedTuple):
    value: Any
    template: Any  # `value` before its variables were expanded


def convert_value(option: Option, toml_value: Any, label: str, directory: str) -> Setting:
    """Validate `toml_value`, whose paths are relative to `directory`. Errors name `label`."""
    template = _convert_structure(option, toml_value, label)
    if is_path(option) and not isinstance(template, dict):
        map_strings(lambda path: check_path(expand_variables(path, label), label), template)
    if option.environment_variable and re.fullmatch(r"\$[A-Z_][A-Z\d_]*", template):
        raise InputError(f"{label}: write a variable with braces, as in ${{NAME}}")
    template = resolve_paths(option, template, directory, label)
    value = map_strings(partial(expand_variables, label=label), template)
    try:
        value = _parse_text(value, option.value_type.argument_type)
        option.value_type.validate_value(value, label)
    except ValueError:
        if not (names := list_variables(template)):
            raise
        # The original message contains the value, possibly truncated, which defeats redaction.
        raise InputError(
            f"{label} is not valid with the value of {' and '.join(names)}. {option.help}"
        ) from None
    return Setting(value, template)


def _convert_structure(option: Option, value: Any, label: str) -> Any:
    value_type = option.value_type
    if isinstance(value, dict) and isinstance(
        value_type, types.TimezonesByKey | types.PathOrMapping
    ):
        return {key: _convert_to_text(item, f"{label}.{key}") for key, item in value.items()}
    if isinstance(value_type, types.TimezonesByKey):
        return parse_key_timezones(_convert_items(option, value, label), label)
    if option.repeatable:
        return _convert_items(option, value, label)
    if isinstance(value, list) and isinstance(value_type, types.ListOf):
        items = _convert_items(option, value, label)
        return items if value_type.accepts_iterable else ",".join(items)
    if value is True and option.name == "serve":
        return str(DEFAULT_PORT)
    return _convert_scalar(option, value, label)


def _convert_items(option: Option, value: Any, label: str) -> list[Any]:
    def convert_item(item: Any) -> Any:
        if isinstance(item, list) and isinstance(option.value_type, types.Periods):
            return "..".join(_convert_to_text(bound, label) for bound in item)
        return _convert_scalar(option, item, label)

    return list(map(convert_item, value if isinstance(value, list) else [value]))


def _convert_scalar(option: Option, value: Any, label: str) -> Any:
    expected_type = option.value_type.argument_type
    if expected_type is str and not is_path(option):
        return _convert_to_text(value, label)
    is_number = type(value) in (int, float) and expected_type in (int, float)
    is_template = isinstance(value, str) and list_variables(value)
    if not (type(value) is expected_type or is_number or is_template):
        raise _create_type_error(label, expected_type, value)
    return value


def _convert_to_text(value: Any, label: str) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    if type(value) not in (str, int, float):
        raise _create_type_error(label, str, value)
    return str(value)


def _create_type_error(label: str, expected_type: type, value: Any) -> InputError:
    expected = "true or false" if expected_type is bool else _TYPE_NAMES[expected_type]
    actual = _TYPE_NAMES.get(type(value), "a date or a time")
    if isinstance(value, dict):
        actual += ": only commands have tables, and other keys go above the first table"
    elif isinstance(value, str):
        actual += ": write it without quotes"
    return InputError(f"{label} must be {expected}, not {actual}")


def _parse_text(value: Any, argument_type: type) -> Any:
    """Parse the expanded template of a boolean or a number, or raise a `ValueError`."""
    if argument_type is str or not isinstance(value, str):
        return value
    if argument_type is bool:
        return bool(["false", "true"].index(value.lower()))
    return argument_type(value)
