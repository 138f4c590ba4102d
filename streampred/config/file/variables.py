"""References to environment variables in strings: `${NAME}`, and `$${` for a literal `${`.

A string that may contain references is a template.
"""

import os
import re
from collections.abc import Callable
from typing import Any

from streampred.errors import InputError

_REFERENCE_PATTERN = re.compile(r"(?P<escape>\$\$\{)|\$\{(?:(?P<name>[A-Za-z_]\w*)\})?", re.ASCII)


def map_strings(function: Callable[[str], Any], value: Any) -> Any:
    """Apply `function` to `value`, or to each string in its arrays and table values."""
    if isinstance(value, dict):
        return {key: map_strings(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(function, item) for item in value]
    return function(value) if isinstance(value, str) else value


def list_variables(value: Any) -> list[str]:
    """Return the names of the variables that the templates in `value` refer to."""
    names: list[str] = []
    map_strings(
        lambda text: names.extend(name for _, name in _REFERENCE_PATTERN.findall(text) if name),
        value,
    )
    return names


def escape_text(text: str) -> str:
    """Return the template that expands to `text`."""
    return text.replace("${", "$${")


def expand_variables(template: str, label: str) -> str:
    def expand_reference(match: re.Match[str]) -> str:
        if match["escape"]:
            return "${"
        if not (name := match["name"]):
            raise InputError(
                f"{label} has an invalid reference to a variable: write ${{NAME}}, or $${{ for a"
                " literal ${"
            )
        if not os.environ.get(name):
            problem = "empty" if name in os.environ else "not set"
            raise InputError(f"{label} needs the environment variable {name}, which is {problem}")
        return os.environ[name]

    return _REFERENCE_PATTERN.sub(expand_reference, template)
