"""A batch of input rows, with one column per role."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from streampred.data import RejectedRecord
from streampred.native import CodedStrings, FlatStrings, Int64s, Mask
from streampred_connectors.decoding.time_parts import join_fraction, join_time_parts
from streampred_connectors.inference.time_roles import FRACTION_DIGITS, TIME_PART_ROLES

EMPTY_FIELD_REASON = "a node or the time is empty"
MISSING_KEY_REASON = "the key is missing or empty"
ID_ROLES = ("u", "v", "key")
REASON_ROLE = "reason"  # an optional column: why a row is invalid, or null

# The mask of invalid rows, if any, and the reason or a function from row index to reason.
type Violation = tuple[Mask | None, str | Callable[[int], str]]
# Returns the reason for a role, its value and a cause.
type FormatReason = Callable[[str, object, str], str]


@dataclass
class Rows:
    columns: dict[str, pl.Series]  # by role
    positions: Int64s  # each row's line number, row number or offset
    rejects: list[RejectedRecord] = field(default_factory=list)  # rows that could not be split
    get_raw_record: Callable[[int], bytes] | None = None  # by position
    partition: int = 0
    # The id columns that decoding left unchanged and found valid, so that they are flattened once.
    plain_ids: dict[str, FlatStrings | CodedStrings] = field(default_factory=dict)
    prefers_decimal_comma: bool = False
    has_repeated_rows: bool = False  # so equal rejects of one position are reported once
    # Set for delimited text: whether a role's field is quoted as text, at each of the positions.
    is_quoted_id: Callable[[str, Int64s], Mask] | None = None

    def get_times(self) -> pl.Series:
        """Return the time column, or the joined text of a time that is split over columns."""
        for role, digit_count in FRACTION_DIGITS.items():
            if role in self.columns:
                return join_fraction(self.columns["t"], self.columns[role], digit_count)
        if self.columns.keys().isdisjoint(TIME_PART_ROLES):
            return self.columns["t"]
        return join_time_parts(self.columns)

    def select_rows(self, indices: Int64s) -> Rows:
        columns = {role: values.gather(indices) for role, values in self.columns.items()}
        return replace(self, columns=columns, positions=self.positions[indices], plain_ids={})

    def find_row(self, position: int) -> int:
        return int(self.positions.searchsorted(position))

    def create_reject(self, row: int, reason: str) -> RejectedRecord:
        position = int(self.positions[row])
        if self.get_raw_record:
            record = self.get_raw_record(position)
        else:
            values = {role: column[row] for role, column in self.columns.items()}
            record = json.dumps(values, default=str, ensure_ascii=False).encode()
        return RejectedRecord.from_bytes(self.partition, position, reason, record)


def concatenate_rows(batches: list[Rows]) -> Rows:
    """The other attributes are those of the first batch."""
    frame = pl.concat([pl.DataFrame(rows.columns) for rows in batches], how="vertical_relaxed")
    return replace(
        batches[0],
        columns=frame.to_dict(),
        positions=np.concatenate([rows.positions for rows in batches]),
        rejects=[*rows.rejects for rows in batches],
    )
