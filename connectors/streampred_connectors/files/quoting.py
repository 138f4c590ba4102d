"""Detection of quoted fields, which the CSV parsers do not report."""

import re
from functools import cached_property

import numpy as np

from streampred.native import Int64s, Mask
from streampred_connectors.files.layout import WHITESPACE


class QuoteFinder:
    """Distinguishes an id such as "NA" from a missing mark, in the rows of one `chunk`."""

    def __init__(self, chunk: bytes, first_line: int, separator: str, columns: dict[str, int]):
        self._chunk, self._first_line = chunk, first_line
        self._separator, self._columns = separator, columns

    def is_quoted_id(self, role: str, line_numbers: Int64s) -> Mask:
        """Return whether the field of `role` is quoted to mark it as text, on each of the lines.

        Quotes say nothing in a row that has them on every field. "NA" is an id even there,
        because R, whose mark it is, quotes all text but never a missing value.
        """
        is_id = np.zeros(len(line_numbers), bool)
        if b'"' in self._chunk:
            for index, line_number in enumerate(line_numbers.tolist()):
                fields = self._split_row(self._line_offsets[line_number - self._first_line])
                field = b"".join(fields[self._columns[role] :][:1])
                is_id[index] = field == b'"NA"' or (
                    field[:1] == b'"' and any(other[:1] not in b'"' for other in fields)
                )
        return is_id

    def _split_row(self, offset: int) -> list[bytes]:
        """Return the fields of the row at `offset`, with their quotes."""
        fields = []
        while match := self._field_pattern.match(self._chunk, offset):
            fields.append(match[1].rstrip())
            if match[2] == b"\n":
                break
            offset = match.end()
        return fields

    @cached_property
    def _line_offsets(self) -> list[int]:
        newline_offsets = np.flatnonzero(np.frombuffer(self._chunk, np.uint8) == ord("\n"))
        return [0, *(newline_offsets + 1).tolist()]

    @cached_property
    def _field_pattern(self) -> re.Pattern[bytes]:
        ends = re.escape(self._separator + "\n" + "\t" * (self._separator == WHITESPACE))
        padding = r"[ \t]*+" if self._separator == WHITESPACE else " *+"
        return re.compile(rf'{padding}((?:"(?:[^"]|"")*+")?[^{ends}]*+)([{ends}])'.encode())
