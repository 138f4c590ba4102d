"""The tokens and groups of the SQL condition of --where.

polars receives only these tokens, with its own names for columns, so it cannot be made to read a
file, and a reserved or dotted word can name a column.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from streampred.errors import InputError

_TOKEN_PATTERN = re.compile(
    r"""'(?:[^']|'')*'|"(?:[^"]|"")+"|`[^`]+`|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"""
    r"|(?:[^\W\d]|@)[\w@]*(?:\.[\w@]+)*|<=>|[<>!=]=|<>|::|\|\||!?~~?\*?|\S"
)
ORDERINGS = frozenset(["<", "<=", ">", ">=", "between"])
_TEXT_OPERATORS = frozenset(["like", "ilike", "regexp", "rlike", "similar", "||"]) | {
    negation + operator for negation in ("", "!") for operator in ("~", "~*", "~~", "~~*")
}
COMPARISONS = ORDERINGS | {"=", "==", "!=", "<>", "<=>", "in", "is"} | _TEXT_OPERATORS - {"||"}
KIND_BY_TOKEN = frozendict(
    dict.fromkeys("+-*/", "number")
    | dict.fromkeys(_TEXT_OPERATORS, "text")
    | dict.fromkeys(["true", "false"], "boolean")
    | {"%": "decimal", "&": "integer", "|": "integer", "current_date": "datetime"}
)
_KIND_BY_TYPE = frozendict(
    dict.fromkeys(["date", "timestamp", "datetime", "interval"], "datetime")
    | dict.fromkeys(["text", "varchar", "char", "string"], "text")
    | {"time": "time", "boolean": "boolean", "bool": "boolean", "bigint": "decimal"}
)
# Any other word that is not a function or a type is a column, including from, user and date.
_KEYWORDS = {*COMPARISONS, *KIND_BY_TOKEN, "and", "or", "xor", "not", "null", "as", "escape"}
_KEYWORDS |= {"distinct", "case", "when", "then", "else", "both", "leading", "trailing", "for"}
_REFUSED_FUNCTION_PATTERN = re.compile(r'["`]?(read_|row_number|rand|columns|\w+_value$)')
_MAX_OPERATOR_COUNT = 32  # polars needs minutes for a few hundred
ROW_ERROR = "each row is tested alone, so it cannot have a subquery, an aggregate or a window"


@dataclass
class Node:
    """A token, a column reference, or a call or other group with its `children`."""

    text: str
    column: str | None = None
    children: list[Node] | None = None
    kind: str | None = None

    @property
    def is_operand(self) -> bool:
        is_constant = self.text in ("null", "true", "false", "current_date")
        return bool(self.column or self.kind or self.children is not None or is_constant)


def parse_condition(text: str) -> list[Node]:
    tokens = _TOKEN_PATTERN.findall(text)
    operator_count = sum(
        token in ("+", "-", "*", "/", "%", "||") and previous not in (",", "(", *COMPARISONS)
        for previous, token in pairwise(tokens)
    )
    if operator_count > _MAX_OPERATOR_COUNT:
        raise InputError(f"it has more than {_MAX_OPERATOR_COUNT} arithmetic operators")
    return _parse_nodes(tokens[::-1], None)


def split_nodes(nodes: list[Node], separators: tuple[str, ...]) -> Iterator[list[Node]]:
    """Yield the parts of `nodes`. Each part but the first starts with its separator."""
    start, is_between = 0, False
    for index, node in enumerate(nodes):
        if node.text in separators and not (is_between and node.text == "and"):
            yield nodes[start:index]
            start = index
        is_between = node.text == "between" or (is_between and node.text != "and")
    yield nodes[start:]


def _parse_nodes(
    tokens: list[str], closer: str | None, starts_with_unit: bool = False
) -> list[Node]:
    """Consume `tokens`, which are in reverse order, up to `closer`."""
    nodes: list[Node] = []
    while tokens:
        token = tokens.pop()
        word, previous = token.lower(), nodes[-1].text if nodes else ""
        following = tokens[-1].lower() if tokens else ""
        is_word = bool(re.match(r"[^\W\d]|@", token))
        follows_operand = bool(nodes) and nodes[-1].is_operand
        if word == closer and (word == ")" or follows_operand):
            return nodes
        is_call = following == "("
        if word in ("select", "over") or (is_call and _REFUSED_FUNCTION_PATTERN.match(word)):
            raise InputError(ROW_ERROR)
        if word in ("(", "case"):
            nodes.append(
                Node(word.strip("("), None, _parse_nodes(tokens, ")" if word == "(" else "end"))
            )
        elif is_word and is_call and (word == "in" or word not in _KEYWORDS):
            tokens.pop()
            nodes.append(Node(word, None, _parse_nodes(tokens, ")", word == "extract")))
        elif is_word and starts_with_unit and not nodes:
            nodes.append(Node(word, kind="datetime"))
        elif is_word and (
            previous in ("as", "::") or (following[:1] == "'" and word in _KIND_BY_TYPE)
        ):
            nodes.append(Node(word, kind=_KIND_BY_TYPE.get(word, "number")))
        elif token[0] in '"`' and len(token) > 1:
            nodes.append(Node(token, token[1:-1].replace('""', '"')))
        elif is_word and word not in _KEYWORDS:
            is_keyword = follows_operand or previous in ("distinct", "similar")
            nodes.append(Node(word) if is_keyword else Node(token, token))
        elif token[0].isdigit() or (token[0] == "." and len(token) > 1):
            is_exact = token.isdigit() and len(token) > 15  # a float may round it
            nodes.append(Node(token, kind="decimal" if is_exact else "number"))
        elif token[0] == "'" and len(token) > 1:
            nodes.append(Node(token, kind="filled_text" if token == "''" else "text"))
        elif word in _KEYWORDS or word in (",", "::"):
            nodes.append(Node(word))
        else:
            raise InputError(f"{token} is unexpected or unmatched; put text in single quotes")
    if closer:
        raise InputError(f"{closer.upper()} is missing")
    return nodes
