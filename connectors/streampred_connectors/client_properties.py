"""Reads the `--client-properties` file. Values are secret, so no message contains one."""

import codecs
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import javaproperties

from streampred.errors import InputError, log
from streampred_connectors import property_rules

_NAME_PATTERN = re.compile(r"\w[\w-]*(\.[\w-]+)+|[A-Z]+(_[A-Z]+)+|[a-z]+(_[a-z]+)+")
_ASSIGNMENT_PATTERN = re.compile(r"\s*[^\s=:]+\s*[=:]\s*[^\s=]")
_TRAILING_SPACE_PATTERN = re.compile(r"(?<!\\)[ \t\f]+(?=[\r\n]*\Z)")


def read_client_properties(path: Path, scheme: str) -> dict[str, str]:
    """Return the supported properties in `path`, with lower-case names separated by dots.

    Raise InputError if a connection to a `scheme` broker would be less secure than `path` implies.
    """
    try:
        content = path.read_bytes() if path.is_file() else _read_pipe(path, path.stat().st_ino)
    except OSError as error:
        raise InputError(f"cannot read {path}: {str(error.strerror).lower()}") from None
    properties = dict(_parse_properties(path.absolute(), content))
    if conflict := property_rules.find_conflict(properties, scheme):
        raise InputError(f"{path}: {conflict}")
    return properties


@cache  # the source and each sink read the properties, but a pipe delivers them only once
def _read_pipe(path: Path, inode: int) -> bytes:
    return path.read_bytes()


@cache  # so that the warning is logged once
def _parse_properties(path: Path, content: bytes) -> dict[str, str]:
    properties, ignored_labels = {}, []
    for line_number, entry in _parse_entries(path, _decode_text(content)):
        name = entry.key.lower().replace("_", ".")
        # Kafka's clients trim values. An escaped space is intentional, so it is kept.
        value = entry.value.removesuffix("".join(_TRAILING_SPACE_PATTERN.findall(entry.source)))
        is_supported = name in property_rules.SUPPORTED_NAMES
        # Java reads any line as a name, even the second half of a wrapped password.
        is_printable = is_supported or (
            _ASSIGNMENT_PATTERN.match(entry.source)
            or (value and _NAME_PATTERN.fullmatch(entry.key))
        )
        label = ascii(entry.key) if is_printable else "the property"
        if problem := property_rules.find_problem(name, entry.key, value):
            raise InputError(f"{path}: line {line_number}: {label} {problem}")
        if is_supported:
            properties[name] = value
        else:
            ignored_labels.append(label if is_printable else f"line {line_number}")
    if ignored_labels:
        log.warning("%s: ignoring unsupported properties: %s", path, ", ".join(ignored_labels))
    return properties


def _decode_text(content: bytes) -> str:
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeError:
        return content.decode("latin-1")  # Java's encoding


def _parse_entries(path: Path, text: str) -> Iterator[tuple[int, javaproperties.KeyValue]]:
    """Yield each property with the number of its first line."""
    if "\0" in text or text.lstrip().startswith(("<", "{", "-----BEGIN")):
        raise InputError(f"{path} is not a properties file: write one name=value on each line")
    line_number = 1
    try:
        for element in javaproperties.parse(text):
            if isinstance(element, javaproperties.KeyValue):
                yield line_number, element
            line_number += len(re.findall(r"\r\n?|\n", element.source))
    except javaproperties.InvalidUEscapeError:
        raise InputError(
            rf"{path}: line {line_number} has an invalid \u escape: write a backslash as \\"
        ) from None
