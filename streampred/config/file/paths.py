"""The paths in a config file."""

import glob
import os
import re
from typing import Any

from streampred.config import value_types as types
from streampred.config.file.keys import SOURCES_OPTION
from streampred.config.file.variables import escape_text, expand_variables, map_strings
from streampred.config.option import Option
from streampred.errors import InputError


def is_output(option: Option) -> bool:
    return option.metavar in ("SINK", "HTML") or option.name == "rejects"


def is_path(option: Option) -> bool:
    is_path_type = isinstance(option.value_type, types.FilePath | types.PathOrMapping)
    return is_path_type or is_output(option) or option is SOURCES_OPTION


def check_path(path: str, label: str) -> None:
    """Reject an empty path, and a Windows path that TOML or this system would misread."""
    if not path:
        raise InputError(f"{label} is an empty path")
    if re.search(r"[\0-\x1f]", path):
        raise InputError(
            f"{label} contains a control character, because a backslash in double quotes starts"
            " an escape: write a Windows path in single quotes, or with / instead of \\"
        )
    if os.name != "nt" and re.search(r"\\|^[A-Za-z]:/", path):
        raise InputError(
            f"{label} is a Windows path: on this system, write it with / and without a drive letter"
        )


def resolve_paths(option: Option, template: Any, directory: str, label: str) -> Any:
    """Return the value `template` of `option`, with `directory` before each relative path."""

    def resolve_path(path_template: str) -> str:
        path_template = os.path.expanduser(path_template)
        path = expand_variables(path_template, label)
        if path == "-" or "://" in path or os.path.isabs(path):
            return path_template
        is_pattern = (
            option is SOURCES_OPTION
            and glob.has_magic(path)
            and not os.path.exists(os.path.join(directory, path))
        )
        prefix = glob.escape(directory) if is_pattern else directory
        return os.path.join(escape_text(prefix), path_template)

    has_paths = is_path(option) and not isinstance(template, dict)
    return map_strings(resolve_path, template) if has_paths else template
