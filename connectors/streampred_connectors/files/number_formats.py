"""Spreadsheet number formats that spell an id, such as `000`, `"P-"0` or `000-0000`.

Formats for quantities are not applied, because they would round times and add units to them.
"""

import operator
import re
from functools import lru_cache
from typing import NamedTuple

_TOKEN_PATTERN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|General|.', re.DOTALL | re.IGNORECASE)
_CONDITION_PATTERN = re.compile(r"\[(<>|[<>]=?|=) *(-?\d+(?:\.\d+)?)\]")
_QUANTITY_PATTERN = re.compile(r'(?i:[.,%?@edmyhs]|General)|["\\]?[$€£¥].*')
_COMPARISONS = frozendict(
    {
        "<": operator.lt,
        "<=": operator.le,
        ">": operator.gt,
        ">=": operator.ge,
        "=": operator.eq,
        "<>": operator.ne,
    }
)
_PLACEHOLDERS = frozendict({"0": "0", "#": ""})  # what each one shows in the absence of a digit


class _Section(NamedTuple):
    condition: tuple[str, float] | None
    tokens: list[str]  # placeholders and literals; empty if the section formats a quantity


def is_id_format(number_format: str) -> bool:
    return any(section.tokens for section in _parse_sections(number_format))


def apply_id_format(value: int, number_format: str) -> str | None:
    """Return the non-negative `value` as displayed, or None if `number_format` is for a quantity.

    >>> apply_id_format(7, "000"), apply_id_format(5551234, "[<=9999999]###-####;(###) ###-####")
    ('007', '555-1234')
    """
    if not (tokens := _select_tokens(value, _parse_sections(number_format))):
        return None
    indices = [index for index, token in enumerate(tokens) if token in _PLACEHOLDERS]
    parts, digits = list(map(_get_literal, tokens)), list(str(value).lstrip("0"))
    for index in reversed(indices):
        parts[index] = digits.pop() if digits else _PLACEHOLDERS[tokens[index]]
    parts.insert(indices[0], "".join(digits))
    return "".join(parts).strip() or None


def _select_tokens(value: int, sections: list[_Section]) -> list[str]:
    if value == 0 and len(sections) > 2 and not sections[0].condition:
        return sections[2].tokens
    for condition, tokens in sections:
        if not condition or _COMPARISONS[condition[0]](value, condition[1]):
            return tokens
    return []


@lru_cache(1024)
def _parse_sections(number_format: str) -> list[_Section]:
    token_lists: list[list[str]] = [[]]
    for token in _TOKEN_PATTERN.findall(number_format):
        if token == ";":
            token_lists.append([])
        else:
            token_lists[-1].append(token)
    return list(map(_parse_section, token_lists))


def _parse_section(tokens: list[str]) -> _Section:
    match = next(filter(None, map(_CONDITION_PATTERN.fullmatch, tokens)), None)
    tokens = [token for token in tokens if token[0] not in "[_*"]  # colors, locales and padding
    pattern = "".join(token if token in _PLACEHOLDERS else "x" for token in tokens)
    # An id has leading zeros, or a literal before a digit. A literal after all digits is a unit.
    is_id = re.search("0.*0|x[0#]", pattern) and not any(map(_QUANTITY_PATTERN.fullmatch, tokens))
    return _Section((match[1], float(match[2])) if match else None, tokens if is_id else [])


def _get_literal(token: str) -> str:
    return token[1:-1] if token[0] == '"' else token[-1]
