"""Splitting of cells that hold several node ids."""

import json
import re
from contextlib import suppress
lazy import ast

import polars as pl

from streampred.data import ADDRESS_PATTERN, format_id
from streampred_connectors.decoding.mail_addresses import (
    parse_addresses,
    parse_simple_address_lists,
)

_MAIL_SEPARATORS = (",", ";")
_MIN_VECTORIZED_CELLS = 40  # below this, compiling the patterns in polars takes longer
# The cells that `parse_cell` may change, unless it has a separator.
_STRUCTURED_PATTERN = r"[@;<]|^[\[{]|^\w*\("
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+["]"""
_SCALAR = rf"u?(?:{_STRING})|-?\d++(?:\.0*+|L)?|None|null|NULL|nan|NaN|NA(?:_[a-z]++_)?"
_ELEMENT = rf"np\.\w++\((?:{_SCALAR})\)|{_SCALAR}"
# NumPy separates elements with spaces.
_ELEMENTS = re.compile(rf"\s*+(?:(?:{_ELEMENT})(?:\s*+,\s*+|\s++|$))*+")
_BRACKETED = re.compile(
    r"(?s)\[(.*)\]|\{(.*)\}|(?:c|list)\((.*)\)|character\(0()\)"
    r"|(?:frozenset|set|array)\((?:[\[{](.*)[\]}](?:,\s*+dtype=[^,]*)?|())\)"
)
_STRING_TUPLE = re.compile(rf"\((?:\s*+u?(?:{_STRING})\s*+(?:,|(?=\))))*+\s*+\)")


def parse_cells(cells: pl.Series, separator: str | None) -> pl.Series | None:
    """Return a list of ids for each of `cells`, or None if each cell is its own id."""
    dtype = pl.List(pl.String)
    if len(cells) < _MIN_VECTORIZED_CELLS:
        parsed = [parse_cell(cell, separator) if cell else [] for cell in cells]
        return pl.Series(parsed, dtype=dtype)
    is_structured = cells.str.contains(_STRUCTURED_PATTERN)
    if separator:
        is_structured |= cells.str.contains(separator, literal=True)
    distinct = cells.filter(is_structured).unique()
    if distinct.is_empty():
        return None
    if separator in (None, *_MAIL_SEPARATORS):
        lists = parse_simple_address_lists(distinct)
    else:
        lists = pl.Series(dtype=dtype).clear(len(distinct))
    if lists.has_nulls():
        is_irregular = lists.is_null()
        irregular = distinct.filter(is_irregular)
        parsed = [parse_cell(cell, separator) for cell in irregular]
        distinct = distinct.filter(~is_irregular).append(irregular)
        lists = lists.drop_nulls().append(pl.Series(parsed, dtype=dtype))
    cell = pl.lit(cells)
    ids = cell.replace_strict(distinct, lists, default=pl.concat_list(cell), return_dtype=dtype)
    return pl.select(ids).to_series()


def parse_cell(cell: str, separator: str | None) -> list[str]:
    """Return the ids in `cell`: a list literal, mail addresses, or parts between `separator`.

    >>> parse_cell("['a', 'Bo <b@x.com>', 7]", None), parse_cell("{a|b}", "|")
    (['a', 'b@x.com', '7'], ['a', 'b'])
    """
    match = _BRACKETED.fullmatch(cell)
    content = match[match.lastindex or 0] if match else None
    # By default, a tuple with a number, such as the coordinates (3, 4), is one id.
    if cell[0] + cell[-1] == "()" and (separator or _STRING_TUPLE.fullmatch(cell)):
        content = cell[1:-1] if _ELEMENTS.fullmatch(cell[1:-1]) else None
    if content is not None and _ELEMENTS.fullmatch(content):
        parts = list(map(_parse_element, re.findall(_ELEMENT, content)))
    elif not separator:
        parts = [cell]
    elif separator in _MAIL_SEPARATORS and (addresses := _parse_only_addresses(cell)) is not None:
        return addresses  # a display name may contain the separator
    else:
        parts = (content if content and separator in content else cell).split(separator)
    ids = []
    for part in filter(None, (part if part == cell else part.strip() for part in parts)):
        addresses = parse_addresses(part)
        ids += [part] if addresses is None else addresses
    return ids


def _parse_only_addresses(cell: str) -> list[str] | None:
    ids = parse_addresses(cell)
    return ids if ids and all(re.fullmatch(ADDRESS_PATTERN, node) for node in ids) else None


def _parse_element(literal: str) -> str:
    """Return the id that the `literal` denotes, or an empty string for a null."""
    if literal.startswith("np."):
        literal = literal.partition("(")[2][:-1]
    literal = literal.removeprefix("u")  # Python 2
    if literal[0] not in "'\"":
        return "" if literal[0].isalpha() else literal.partition(".")[0].removesuffix("L")
    if "\\" in literal:
        with suppress(ValueError, SyntaxError):
            return format_id((json.loads if literal[0] == '"' else ast.literal_eval)(literal))
    return literal[1:-1]
