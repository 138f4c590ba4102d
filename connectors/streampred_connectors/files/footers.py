"""Recognition of the summary lines that tools print under a table.

A pipe cannot look ahead, so a footer is recognised by its text, not by being last.
"""

import re

_FOOTER_LINE = re.compile(
    r"""(?ix)
    \(\d[\d,]*\ (rows?|row\(s\)|records?)(\ affected|\ returned)?\)  # psql, SQL Server
    | \d[\d,]*\ (rows?|row\(s\)|records?|record\(s\))  # MySQL, Oracle, Db2 and others
      (\ (in\ set|affected|selected|returned|fetched))?(,\ \d+\ warnings?)?\.?
      (\ \([^()]*\)|\ Elapsed:.*)?
    | (completion\ time|time\ taken|time\ window|elapsed|summary):\ .* | summary:?
    | totals?\ \(?\d[\d,]*\ (rows?|records?)\)?
    | (time|sys):\ [\d.]+\ ?m?s\b.*
    | (grand\ |sub)?totals?(\ [a-z]+){0,2}:\ \d[\d,.]*(\ [a-z]+|,\ [a-z ]+:\ .*)?
    """
)
_TOTAL_LABEL = re.compile(r"(?i)(grand |sub)?totals?:?|sum:?")
_AMOUNT = re.compile(r"[-+($€£]? ?\d[\d.,: ]*(%| [A-Za-z]+\)?)?")  # such as 3.5 or 14 rows
# Every footer line, except the values of a Summary block, contains a match.
_KEYWORD = re.compile(rb"(?i)row|record|time|elapsed|sum|sys|total")
_TAIL_BYTES = 512


def is_footer_line(line: str) -> bool:
    """Return whether `line` is a row count, a timing or a one-line summary.

    >>> is_footer_line("14 rows in set (0.00 sec)"), is_footer_line("14 ann bob")
    (True, False)
    """
    return bool(_FOOTER_LINE.fullmatch(" ".join(line.strip('\r\t ,;"').split())))


def is_total_row(fields: list[str]) -> bool:
    """Return whether `fields` consist of a label such as Total, numbers and empty fields."""
    label, *amounts = list(filter(None, fields)) or [""]
    if label.lower() == "grand" and amounts:  # split at whitespace
        label, *amounts = amounts
    return bool(_TOTAL_LABEL.fullmatch(label)) and all(map(_AMOUNT.fullmatch, amounts))


class SummaryDetector:
    """Recognises nfdump's footer: the line Summary, a row of names, and a row of their values."""

    def __init__(self) -> None:
        # By line number: None for the expected row of names, or the width of the row of values.
        self._expected_rows: dict[int, int | None] = {}

    def may_have_footer(self, chunk: bytes, first_line: int) -> bool:
        """Return whether `chunk` may end in any kind of footer, or continue a Summary block."""
        tail = chunk[-_TAIL_BYTES:]
        if first_line in self._expected_rows:
            return True
        lines = tail.decode(errors="replace").split("\n") if _KEYWORD.search(tail) else ()
        return any(
            is_footer_line(line) or re.match(r"(?i)\W*(summary|(grand |sub)?totals?|sum)\b", line)
            for line in lines
        )

    def is_summary_row(self, line_number: int, fields: list[str]) -> bool:
        values = list(filter(None, fields))
        if values == ["Summary"]:
            self._expected_rows[line_number + 1] = None
            return True
        if line_number not in self._expected_rows:
            return False
        if (width := self._expected_rows.pop(line_number)) is not None:
            return len(values) == width and all(map(_AMOUNT.fullmatch, values))
        if is_names := not any(map(_AMOUNT.match, values)):
            self._expected_rows[line_number + 1] = len(values)
        return is_names
