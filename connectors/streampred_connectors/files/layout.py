"""The separator, header and column roles of delimited text, inferred from its first rows."""

import csv
import re
from _csv import Reader
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from streampred.config import InputFormatConfig
from streampred.errors import InputError
from streampred.times import TIME_OF_DAY_PATTERN, is_date, is_time, matches_time_format
from streampred_connectors.bounded.tables import SAMPLE_ROW_COUNT
from streampred_connectors.files.footers import is_footer_line, is_total_row
from streampred_connectors.inference.columns import Columns, infer_columns, suggest_columns
from streampred_connectors.inference.headers import (
    EXPLICIT_TIME_WORDS,
    START_WORDS,
    TIME_WORD_TIERS,
    HeaderNames,
)
from streampred_connectors.inference.nodes import find_named_nodes

WHITESPACE = " "  # as a separator, it stands for any run of spaces and tabs
SEPARATORS = "\t;|,"  # by priority; the comma is last because it also occurs in numbers and names

# A comment, or a rule such as +----+----+ in the output of a database client.
_COMMENT_PATTERN = re.compile(r"\s*[#%]+(\s|$)|(?=[-+=|:,;\s]+$).*(---|-\+-|===)")
_FIELDS_PATTERN = re.compile(r"(?i)#fields(:|\t)")  # the header of a Zeek or W3C log
_PROSE_WORDS = frozenset({"are", "as", "at", "by", "in", "is", "of", "the", "with"})
_INTEGER_PATTERN = re.compile(r"-?\d{1,19}")


class LineError(InputError):
    def __init__(self, line_number: int, cause: str) -> None:
        super().__init__(f"line {line_number}: {cause}")
        self.line_number, self.cause = line_number, cause


@dataclass(frozen=True)
class Layout:
    separator: str
    column_count: int
    columns: Columns
    first_line: int  # the 1-based number of the first data line
    integer_columns: frozenset[int]  # columns whose sampled values are all integers


def decode_lines(chunk: bytes, first_line: int) -> list[str]:
    """Split UTF-8 text at newlines. Raises `LineError` at an invalid or NUL byte."""
    try:
        text = chunk.decode()
        if (offset := chunk.find(b"\0")) < 0:
            return text.split("\n")
        cause = "this line has a NUL byte: remove it or, if the text is UTF-16, give --encoding"
    except UnicodeDecodeError as error:
        offset = error.start
        cause = "this is not UTF-8 text: give --encoding, such as cp1252 for Windows"
    raise LineError(first_line + chunk.count(b"\n", 0, offset), cause)


def blank_comments(lines: Iterable[str]) -> list[str]:
    """Replace each comment and table rule with an empty line, which preserves the line numbers."""
    return ["" if _COMMENT_PATTERN.match(line) else line for line in lines]


def create_csv_reader(lines: Iterable[str], separator: str, strict: bool = False) -> Reader:
    if separator == WHITESPACE:
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(
        (line + "\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=strict
    )


def split_rows(
    lines: Iterable[str], separator: str, first_line: int, strip_fields: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the fields of each non-blank row."""
    reader, line_number = create_csv_reader(lines, separator), first_line
    try:
        for row in reader:
            if any(fields := [field.strip() for field in row]):
                yield line_number, fields if strip_fields else row
            line_number = first_line + reader.line_num
    except csv.Error:
        cause = "cannot split this row into columns: a field is too long, or holds a line break"
        raise LineError(line_number, cause) from None


def infer_layout(chunk: bytes, config: InputFormatConfig, first_line: int) -> Layout | None:
    """Return the layout of `chunk`, which starts on `first_line`, or None if it has no data row."""
    lines = decode_lines(b"\n".join(chunk.split(b"\n", SAMPLE_ROW_COUNT)[:-1]), first_line)
    data_lines = _drop_footer(blank_comments(lines))
    if any(map(_FIELDS_PATTERN.match, lines)):  # its other directives have no space after the #
        data_lines = ["" if line.startswith("#") else line for line in data_lines]
    separator = _infer_separator([line for line in data_lines if line.strip()])
    numbered_rows = list(split_rows(data_lines, separator, first_line))
    is_data = partial(is_data_field, time_format=config.time_format)
    while len(numbered_rows) > 1 and _is_caption(numbered_rows[0][1], numbered_rows[1][1], is_data):
        del numbered_rows[0]
    if not numbered_rows:
        return None

    (line_number, first_row), rows = numbered_rows[0], [row for _, row in numbered_rows]
    if len(first_row) < 3:
        raise LineError(
            line_number, f"expected a time and two nodes, but found {len(first_row)} column(s)"
        )
    if len(rows) > (1 if any(map(is_data, first_row)) else 2) and is_total_row(rows[-1]):
        del rows[-1]
    column_count = len(first_row)
    if _is_header(first_row, rows[1:], is_data):
        if not (rows := rows[1:]):
            return None
        header = _pad_header([first_row[0].lstrip("#%"), *first_row[1:]], rows)
        column_count = len(header)
        if separator == WHITESPACE and (data_rows := _find_misaligned_rows(header, rows)):
            if config.columns is None:
                example = suggest_columns(data_rows, config.time_format)
                raise InputError(
                    f"the {len(header)} words of the header on line {line_number} do not align with"
                    f" the {len(data_rows[0])} blank-separated fields of a row: give --columns with"
                    f" a role for each field, such as {example}"
                )
            header, rows, column_count = [], data_rows, max(map(len, [header, *data_rows]))
        line_number = numbered_rows[1][0]
    else:
        preceding_lines = lines[: line_number - first_line]
        header = _find_commented_header(preceding_lines, separator, len(first_row), config)
    konect_match = re.match(r"% ?(sym|asym|bip)\b", lines[0])
    columns = infer_columns(config, header, rows, konect_match and konect_match[1])
    integer_columns = frozenset(
        column
        for role, column in columns.roles.items()
        if role != "zone"  # an offset such as -0400 needs its leading zero
        and all(_INTEGER_PATTERN.fullmatch(row[column]) for row in rows if len(row) > column)
    )
    return Layout(separator, column_count, columns, line_number, integer_columns)


def _infer_separator(lines: list[str]) -> str:
    """Choose the separator by a vote of up to 40 lines, which tolerates captions and bad rows."""
    lines = [line for line in lines if line[0] not in "#%"] or lines
    lines = [line for line in lines if line.count('"') % 2 == 0] or lines
    lines = [line[:500] for line in lines[:: 1 + len(lines) // 40]]
    numeric_count = sum(" " in line and bool(re.fullmatch(r"[-\d.\s]+", line)) for line in lines)
    if 2 * numeric_count >= len(lines):
        return WHITESPACE  # all-numeric rows may mix spaces and tabs
    sniffer, votes = csv.Sniffer(), Counter[str]()
    sniffer.preferred = list(SEPARATORS)
    for line in lines:
        with suppress(csv.Error):
            # Mask quoted fields, and apostrophes, which the sniffer would treat as quotes.
            votes[sniffer.sniff(re.sub(r""""[^"]*"|'""", "x", line), SEPARATORS).delimiter] += 1

    def score_separator(separator: str) -> int:
        # The number of rows of equal width, with a strong preference for three or more columns.
        row_counts = Counter(
            len(row)
            for line in lines
            for _, row in split_rows([line.replace("\r", "")], separator, 1)
        )
        return max(
            (row_count * min(width - 1, 2) ** 4 for width, row_count in row_counts.items()),
            default=0,
        )

    candidates = [separator for separator, count in votes.most_common() if 3 * count >= len(lines)]
    defaults = [WHITESPACE if candidates[0] == "\t" else ","] if candidates else [WHITESPACE, ","]
    return max(candidates + defaults, key=score_separator)


def is_data_field(field: str, time_format: str | None = None) -> bool:
    return (
        bool(re.search(r"""^([\[{(]["']?)?[-+.]?\d|\d:\d\d""", field))
        or is_time(field)
        or bool(time_format and matches_time_format(field, time_format))
    )


def _drop_footer(lines: list[str]) -> list[str]:
    """Return `lines` without any row count or timing at the end, or nfdump's three-line summary."""
    end = len(lines)
    while end and (not lines[end - 1].strip() or is_footer_line(lines[end - 1])):
        end -= 1
    has_summary = end > 3 and lines[end - 3].strip('\r\t ,;"') == "Summary"
    return lines[: end - 3 * has_summary]


def _pad_header(header: list[str], rows: list[list[str]]) -> list[str]:
    """Add empty names for R's row-number column and for JODIE's feature columns."""
    unnamed_count = min(map(len, rows)) - len(header)
    if unnamed_count > 0 and "feature" in header[-1].lower():
        return header + [""] * unnamed_count
    has_row_numbers = all(row[0] == str(number) for number, row in enumerate(rows, 1))
    return ["", *header] if unnamed_count == 1 and has_row_numbers and len(rows) > 2 else header


def _find_misaligned_rows(header: list[str], rows: list[list[str]]) -> list[list[str]]:
    """Return the data rows if a blank inside a name or a value shifts them against `header`."""
    rows = [row for row in rows if len(row) >= 3 and any(map(is_data_field, row))]
    aligned_rows = [row for row in rows if len(row) == len(header)]
    if 2 * len(aligned_rows) < len(rows) or not rows:
        return rows
    # The counts are also equal if a name of two words offsets a time of two fields.
    row, nodes = aligned_rows[0], find_named_nodes(HeaderNames(header)) or ()
    is_shifted = any(
        TIME_OF_DAY_PATTERN.fullmatch(row[column])
        and is_date(row[column - 1])
        and (column in nodes or len(set(header)) < len(header))
        for column in range(1, len(row))
    )
    return rows if is_shifted else []


def _is_caption(row: list[str], next_row: list[str], is_data: Callable[[str], bool]) -> bool:
    """Return whether `row` is free text above the table, rather than a header or data."""
    if row[0][:1] in ("#", "%") and len(row) != len(next_row):
        return True
    if len(nonempty_fields := list(filter(None, row))) < 3:
        return not any(map(is_time, nonempty_fields))
    names = HeaderNames(row)
    if names.find_columns(EXPLICIT_TIME_WORDS) and find_named_nodes(names):
        return False
    return not any(map(is_data, [row[0], *next_row]))


def _is_header(row: list[str], later_rows: list[list[str]], is_data: Callable[[str], bool]) -> bool:
    if any(map(is_data, row)):
        return False
    # A data row with an invalid time resembles a header, but its node names occur again.
    later_fields = {*later_row for later_row in later_rows if later_row != row}
    return sum(field in later_fields for field in row if field) < 2


def _find_commented_header(
    lines: list[str], separator: str, column_count: int, config: InputFormatConfig
) -> list[str]:
    """Return the column names in the `lines` above the data, or an empty list if there are none."""
    given_names = {name.casefold() for name in (config.time, config.source, config.target) if name}
    best_score, best_names = 0, []
    for distance, line in enumerate(filter(str.strip, reversed(lines))):
        text = re.sub(r"(?i)^[#%\s]+(fields\t|\w+: +)?", "", line)
        for header_separator in dict.fromkeys((separator, ",", WHITESPACE)):
            for _, names in split_rows([text.replace("\r", "")], header_separator, 1):
                if len(names) != column_count or any(map(is_data_field, names)):
                    continue
                header, folded_names = HeaderNames(names), set(map(str.casefold, names))
                has_time = bool(header.find_columns(START_WORDS.union(*TIME_WORD_TIERS)))
                is_prose = header_separator == WHITESPACE and (
                    bool(distance) or bool(folded_names & _PROSE_WORDS)
                )
                score = (
                    8 * bool(_FIELDS_PATTERN.match(line))
                    + 4 * bool(given_names & folded_names)
                    + 2 * bool(has_time and find_named_nodes(header))
                    + (has_time and not is_prose)
                )
                if score > best_score:
                    best_score, best_names = score, names
    return best_names
