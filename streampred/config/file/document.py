"""Reads a config file as a TOML document. Errors quote no line, which could contain a secret."""

import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from streampred.errors import InputError

MAX_FILE_BYTES = 1 << 20

_TABLE_PATTERN = re.compile(r"\s*\[\s*([\w-]+)\s*\]")
_LOG_FORMAT_PATTERN = re.compile(r"""\s*log[-_]format\s*=\s*["']([^"']*)""")
# The first pattern that matches the line of a syntax error selects the advice.
_SYNTAX_ADVICE = frozendict(
    {
        r"^[^\"']*[“”‘’„]": "replace the typographic quotes with \" or '",  # noqa: RUF001
        r"[\xa0\u200b\ufeff]": "the line contains an invisible character, such as a no-break space",
        r'".*\\': "write a Windows path in single quotes, or with / instead of \\",
        r"^\s*(;|//)": "a comment starts with #",
        r"^\s*[{]|^[^=\[\"']*(:|$)": "each line of a TOML file has the form key = value",
        r"=\s*(True|False|TRUE|FALSE|yes|no|on)\b": "a boolean is true or false, in lower case",
        r"=\s*\[?\s*[^\s\"'\[]": 'put a string in quotes, as in window = "1h"',
    }
)


def read_document(path: str) -> dict[str, Any]:
    text = _read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        advice = _find_advice(error.msg, text.split("\n")[error.lineno - 1])
        raise InputError(
            f"{path}: line {error.lineno}, column {error.colno}: not valid TOML ({error.msg})"
            + (f": {advice}" if advice else "")
        ) from None
    except RecursionError, ValueError:
        raise InputError(f"{path}: a value is too long or is nested too deeply") from None


def find_log_format(path: str, command: str) -> str | None:
    """Return the file's `log-format` without parsing it, so that its errors have that format."""
    try:
        text = _read_text(path) if os.path.isfile(path) else ""  # a pipe can be read only once
    except InputError:
        return None
    log_format, table = None, command
    for line in text.split("\n"):
        if match := _TABLE_PATTERN.match(line):
            table = match[1]
        elif table == command and (match := _LOG_FORMAT_PATTERN.match(line)):
            log_format = os.path.expandvars(match[1])
    return log_format


def _read_text(path: str) -> str:
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        cause = str(error.strerror).lower()
        raise InputError(f"cannot read the config file {path}: {cause}") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} exceeds {MAX_FILE_BYTES:,} bytes, the limit for a config file")
    encoding = json.detect_encoding(content)
    try:
        return re.sub(r"\r\n?", "\n", content.decode(encoding))
    except UnicodeDecodeError as error:
        line_number = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}: line {line_number} is not {encoding.upper()} text: save the file as UTF-8"
        ) from None


def _find_advice(message: str, line: str) -> str | None:
    if message.startswith(("Cannot overwrite", "Cannot declare")):
        return (
            "this name is already defined; a key with the name of a table, such as serve, belongs"
            " in the table of its own command"
        )
    matches = (advice for pattern, advice in _SYNTAX_ADVICE.items() if re.search(pattern, line))
    return next(matches, None) if line.strip() else None
