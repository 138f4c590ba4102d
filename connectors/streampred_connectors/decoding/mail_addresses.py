"""Extraction of the mail addresses in a cell, such as a To header."""

import re
from contextlib import suppress
from functools import lru_cache
lazy from email.utils import getaddresses

import polars as pl

from streampred.data import ADDRESS_PATTERN, INTERNET_ADDRESS_PATTERN, normalize_address

# The repetition is bounded, so that unclosed quotes cannot make a scan quadratic.
_QUOTED = r'"(?:[^"\\]|\\.){0,500}+"'
# A mailbox and its terminator. Mail clients also end one with a semicolon.
_MAILBOX = re.compile(rf"((?:{_QUOTED}|\([^()]*+\)|<[^<>]*+>|[^,;])*+)([,;]?)")
_ADDRESS = re.compile(rf"{ADDRESS_PATTERN}|{_QUOTED}@[\w.-]+")
_ENCLOSED_ADDRESSES = [
    re.compile(rf"{start}\s*+['\"]?(?:(?i:mailto|smtp):)?({ADDRESS_PATTERN})['\"]?\s*{end}")
    for start, end in (("<", ">"), (r"\[", r"\]"), (r"\(", r"\)"))
]
_NO_RECIPIENT = re.compile(
    r'(?i)\s*(<>|[^@:;]+:\s*;|[<"]*undisclosed[- ]recipients?[">:;\s]*(<>)?)\s*'
)
_GROUP_NAME = re.compile(rf'(?:^|(?<=[,;]))\s*+(?:{_QUOTED}|[^@<>(),;:"]++):(?=[^;:]*+;)')

_SIMPLE_ADDRESS = r"[A-Za-z0-9][A-Za-z0-9._+-]*@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+"
_SIMPLE_MAILBOX = rf'(?:{_SIMPLE_ADDRESS}|(?:"[^"\\@]*" ?|[\w .-]*)<{_SIMPLE_ADDRESS}>)'
_SIMPLE_LIST_PATTERN = rf"^{_SIMPLE_MAILBOX}(?:[,;]\s*{_SIMPLE_MAILBOX})*$"


def parse_simple_address_lists(cells: pl.Series) -> pl.Series:
    """Return the result of `parse_addresses` for each cell of a common form, and otherwise null."""
    is_simple = cells.str.contains(_SIMPLE_LIST_PATTERN)
    return cells.set(~is_simple, None).str.to_lowercase().str.extract_all(_SIMPLE_ADDRESS)


def parse_addresses(cell: str) -> list[str] | None:
    """Return the recipients in `cell`, or None unless it is a list of mail addresses.

    >>> parse_addresses('Lee, Ann <Ann@X.com>; "Ray, Bo" <bo@x.com>; root')
    ['ann@x.com', 'bo@x.com', 'root']
    """
    if (";" in cell or "<" in cell) and _NO_RECIPIENT.fullmatch(cell):
        return []
    if "@" not in cell:
        return None
    if cell[0] + cell[-1] == "{}" or (cell[0] + cell[-1] == "[]" and cell.count("[") == 1):
        cell = cell[1:-1]
    if ":" in cell and not re.match(r"(?i)sips?:", cell):
        cell = _GROUP_NAME.sub("", cell)
    addresses, names, pending_names = list[str](), list[str](), list[str]()
    for mailbox, terminator in _MAILBOX.findall(cell):
        mailbox = " ".join(mailbox.split())
        if mailbox_addresses := _parse_mailbox(mailbox):
            addresses += mailbox_addresses
            if not _ADDRESS.match(mailbox.lstrip("<'")) and mailbox[0] != '"':
                pending_names.clear()  # the unquoted surname in Lee, Ann <ann@x.com>
        elif "@" in mailbox:
            names.append(mailbox)
        elif mailbox and not _NO_RECIPIENT.fullmatch(mailbox):
            pending_names.append(mailbox)
        if pending_names and (mailbox_addresses or terminator != ","):
            names.append(", ".join(pending_names).strip("\"'"))
            pending_names.clear()
    # A name such as "Cafe@Home, Main Street" is not a list.
    if not addresses or (names and not re.search(INTERNET_ADDRESS_PATTERN, " ".join(addresses))):
        return None
    return [*map(normalize_address, addresses), *names]


def _parse_mailbox(mailbox: str) -> tuple[str, ...]:
    if "@" not in mailbox:
        return ()
    return (_find_addresses if len(mailbox) < 300 else _find_addresses.__wrapped__)(mailbox)


@lru_cache(1 << 14)
def _find_addresses(mailbox: str) -> tuple[str, ...]:
    with suppress(RecursionError):  # deeply nested comments
        # The parser would take the scheme of a URI, such as sip:ann@x.com, for a group's name.
        if ":" not in mailbox and _ADDRESS.fullmatch(address := getaddresses([mailbox])[0][1]):
            return (address,)
    # The remaining forms violate RFC 5322, but mail clients write them.
    if addresses := _ENCLOSED_ADDRESSES[0].findall(mailbox):
        return tuple(addresses)
    words = re.sub(r"\([^()]*+\)|(?i:\bmailto:)", " ", mailbox).split()
    words = [word.strip("\"'") for word in words]
    if words and all(re.fullmatch(INTERNET_ADDRESS_PATTERN, word) for word in words):
        return tuple(words)
    return tuple([*pattern.findall(mailbox) for pattern in _ENCLOSED_ADDRESSES[1:]])
