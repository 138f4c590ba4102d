"""Typing of the SQL condition of --where, whose columns are usually text.

Each reference to a column gets the type that its context implies, so no row affects another.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, tzinfo
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from streampred.errors import InputError
from streampred_connectors.inference.sql_syntax import (
    COMPARISONS,
    KIND_BY_TOKEN,
    ORDERINGS,
    ROW_ERROR,
    Node,
    parse_condition,
    split_nodes,
)

# In descending order of priority, where a comparison has operands of several kinds.
KIND_DTYPES: frozendict[str, pl.DataType] = frozendict(
    datetime=pl.Datetime("us"),
    time=pl.Time(),
    integer=pl.Int64(),
    decimal=pl.Decimal(38, 9),
    number=pl.Float64(),
    boolean=pl.Boolean(),
    filled_text=pl.String(),  # beside the literal '', which then equals a null
    text=pl.String(),
    presence=pl.String(),  # for IS NULL, which is also true for a missing-value mark
    list=pl.List(pl.String),
)

_DATE_PATTERN = re.compile(r"'\d{4}-\d\d-\d\d([T ].+)?'")
_LOCAL_DATE_PATTERN = re.compile(r"'(\d\d?[/.-]\d\d?[/.-]\d{4}|\d{4}/\d\d?/\d\d?)\b")
_CLOCK_PATTERN = re.compile(r"'([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?'")
_ID_COMPARISONS = frozenset(["=", "==", "!=", "<>", "<=>", "in", "is", "like"])
_VALUE_FUNCTIONS = ("", "in", "case", "coalesce", "ifnull", "nullif", "greatest", "least")


class Condition(NamedTuple):
    query: str  # selects one boolean from the table `self`
    inputs: dict[str, tuple[str, str]]  # the name and the kind of each column of that table


@dataclass
class _Operands:
    """The columns and date-like strings that await a kind, and the kinds found beside them."""

    nodes: list[Node] = field(default_factory=list)
    kinds: set[str] = field(default_factory=set)


@lru_cache
def compile_condition(
    text: str,
    zone: tzinfo,
    node_names: frozenset[str] = frozenset(),
    convert_id: Callable[[str], str] = str,
) -> Condition:
    """Raise InputError unless `text` is a valid condition. Its times are converted to `zone`.

    `convert_id` is applied to the strings that are compared with a column in `node_names`.
    """
    try:
        compiler = _Compiler(zone, node_names, convert_id)
        nodes = parse_condition(text.encode(errors="backslashreplace").decode())
        compiler.assign_condition(nodes)
        result = compiler.run_probe(nodes)
        if result is None:
            raise InputError(
                "this is not a valid SQL condition, or it compares values of different types."
                " An example is bytes > 1000 AND proto = 'tcp'"
            )
        if result.dtype != pl.Boolean:
            raise InputError("the result must be true or false, as in bytes > 1000")
        inputs: dict[str, tuple[str, str]] = {}
        return Condition(compiler.format_query(nodes, inputs), inputs)
    except (InputError, RecursionError) as error:
        cause = error if isinstance(error, InputError) else "it is nested too deeply"
        raise InputError(f"--where {text!r:.200}: {cause}") from None


def _find_strings(nodes: list[Node]) -> Iterator[Node]:
    """Yield the string literals in `nodes` and in their IN lists."""
    for node in nodes:
        if node.text == "in":
            yield from _find_strings(node.children or [])
        elif node.text.startswith("'"):
            yield node


class _Compiler:
    def __init__(
        self, zone: tzinfo, node_names: frozenset[str], convert_id: Callable[[str], str]
    ) -> None:
        self._zone, self._node_names, self._convert_id = zone, node_names, convert_id

    def assign_condition(self, nodes: list[Node]) -> None:
        self._assign_kind(self._find_operands(nodes), "boolean")

    def run_probe(self, nodes: list[Node]) -> pl.Series | None:
        """Evaluate `nodes` on two null rows, and return None if polars refuses them."""
        inputs: dict[str, tuple[str, str]] = {}
        query = self.format_query(nodes, inputs)
        schema = {alias: KIND_DTYPES[kind] for alias, (_, kind) in inputs.items()}
        try:
            result = pl.DataFrame(schema=schema | {"row": pl.Int64()}).clear(2).sql(query)
        except pl.exceptions.PolarsError, pl.exceptions.PanicException:
            return None
        if len(result) != 2:
            raise InputError(ROW_ERROR)
        return result.to_series() if result.width == 1 else None

    def format_query(self, nodes: list[Node], inputs: dict[str, tuple[str, str]]) -> str:
        return f"SELECT ({self._format_nodes(nodes, inputs)}) AS result FROM self"

    def _format_nodes(self, nodes: list[Node], inputs: dict[str, tuple[str, str]]) -> str:
        """Return the SQL of `nodes`, and add the columns that it reads to `inputs`."""
        texts: list[str] = []
        for node in nodes:
            text = node.text
            if node.column is not None:
                key = node.column, node.kind or "text"
                text = next((alias for alias in inputs if inputs[alias] == key), f"c{len(inputs)}")
                inputs[text] = key
            elif node.children is not None:
                inner = self._format_nodes(node.children, inputs)
                # A strict cast would let one row stop the run, and DATE() guesses per batch.
                templates = {"case": "CASE {} END", "cast": "TRY_CAST({})", "date": "({})::date"}
                text = templates.get(text, text + "({})").format(inner)
            elif text[0] == "'" and node.kind == "datetime":
                if texts and texts[-1] in ("timestamp", "datetime"):
                    texts.pop()
                text = text if texts[-1:] == ["date"] else self._format_time(text)
            elif text[0] == "'" and node.kind == "time":
                clock = text if text.count(":") > 1 else text[:-1] + ":00'"
                clock = re.sub(r"^'(?=\d:)", "'0", clock)
                text = clock if texts[-1:] == ["time"] else f"TIME {clock}"
            texts.append(text)
        return " ".join(texts)

    def _format_time(self, literal: str) -> str:
        try:
            time = datetime.fromisoformat(literal.strip("'"))
            time = time.astimezone(self._zone).replace(tzinfo=None) if time.tzinfo else time
        except ValueError, OverflowError:
            raise InputError(f"{literal} is not a valid ISO 8601 time") from None
        return f"TIMESTAMP '{time.isoformat(' ')}'"

    def _assign_kind(self, operands: _Operands, default: str) -> None:
        if any(node.column is None for node in operands.nodes):
            default = "datetime"
        kind = next((kind for kind in KIND_DTYPES if kind in operands.kinds), default)
        for node in operands.nodes:
            node.kind = kind

    def _find_operands(self, nodes: list[Node]) -> _Operands:
        """Assign kinds within the comparisons and calls in `nodes`, and return what remains."""
        clauses = list(split_nodes(nodes, ("and", "or", "xor")))
        if len(clauses) > 1 or (nodes and nodes[0].text == "not"):
            for clause in clauses:
                while clause and clause[0].text in ("and", "or", "xor", "not"):
                    clause = clause[1:]
                self.assign_condition(clause)
            return _Operands(kinds={"boolean"})
        operands = _Operands()
        for node in nodes:
            self._add_operand(node, operands)
        operators = {node.text for node in nodes} & COMPARISONS
        if not operators:
            return operands
        is_ordering = bool(operators & ORDERINGS)
        has_node = any(node.column in self._node_names for node in operands.nodes)
        is_plain = all(node.children is None and node.text not in ("::", "||") for node in nodes)
        has_clock = "time" in operands.kinds or (is_ordering and is_plain)
        for literal in _find_strings(nodes):
            if has_clock and _CLOCK_PATTERN.fullmatch(literal.text):
                literal.kind = "time"
                operands.kinds.add("time")
            elif has_node and operators <= _ID_COMPARISONS:
                node_id = self._convert_id(literal.text[1:-1].replace("''", "'"))
                literal.text = "'" + node_id.replace("'", "''") + "'"
        if is_ordering and len(nodes) == 3 and nodes[0].column and nodes[2].column:
            # Two columns are compared as the first kind that both values have.
            left, operator, right = nodes
            comparisons: list[Node] = []
            for kind in ("number", "datetime", "text"):
                comparisons += (
                    replace(left, kind=kind),
                    replace(operator),
                    replace(right, kind=kind),
                )
                comparisons.append(Node(","))
            left.text, left.column, left.children = "coalesce", None, comparisons[:-1]
            operator.text, right.text, right.column = "and", "true", None
        elif operators == {"is"} and nodes[-1].text == "null":
            self._assign_kind(operands, "presence")
        else:
            if is_ordering and any(_LOCAL_DATE_PATTERN.match(node.text) for node in nodes):
                raise InputError("write a date as ISO 8601, such as '2024-01-31'")
            self._assign_kind(operands, "number" if is_ordering else "text")
        return _Operands(kinds={"boolean"})

    def _add_operand(self, node: Node, operands: _Operands) -> None:
        if node.children is not None and node.text in _VALUE_FUNCTIONS:
            for part in split_nodes(node.children, (",", "when", "then", "else")):
                if part and part[0].text == "when" and node.children[0].text == "when":
                    self.assign_condition(part[1:])
                    continue
                has_separator = part and part[0].text in (",", "when", "then", "else")
                inner = self._find_operands(part[1:] if has_separator else part)
                operands.nodes += inner.nodes
                operands.kinds |= inner.kinds
        elif node.children is not None:
            operands.kinds.add(self._assign_arguments(node))
        elif node.column is not None or _DATE_PATTERN.fullmatch(node.text):
            operands.nodes.append(node)
        elif kind := node.kind or KIND_BY_TOKEN.get(node.text):
            operands.kinds.add(kind)

    def _assign_arguments(self, call: Node) -> str:
        """Give the columns in `call` the first kind that it accepts. Return its result's kind."""
        arguments = [
            self._find_operands(part[1:] if index else part)
            for index, part in enumerate(split_nodes(call.children or [], (",",)))
        ]
        kinds = ["datetime"] if call.text == "date" else ["text", "number", "datetime", "list"]
        for kind in kinds:
            for operands in arguments:
                columns = [node for node in operands.nodes if node.column is not None]
                self._assign_kind(_Operands(columns, operands.kinds), kind)
            if (result := self.run_probe([call])) is not None:
                if result.dtype.is_temporal():
                    return "time" if result.dtype == pl.Time else "datetime"
                if result.dtype.is_numeric():
                    return "number"
                return "boolean" if result.dtype == pl.Boolean else "text"
        return "text"
