"""The kinds of value in the columns of a table's first rows."""

import re
from collections.abc import Callable, Sequence
from statistics import median_low

from streampred.times import (
    TIME_OF_DAY_PATTERN,
    estimate_number,
    find_unix_unit,
    is_date,
    is_number,
    is_time,
    matches_time_format,
)
from streampred_connectors.inference.time_roles import MIDNIGHT_PATTERN

_MAX_COLUMNS = 40  # later columns are usually feature vectors
MIN_SIGNIFICANT_ROWS = 20  # for heuristics that depend on the distribution of values
_ADDRESS_PATTERN = re.compile(
    r"(?i)(?:(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(?:\.|$)){4}|(?=.*::|(?:.*:){7})[\da-f:.]+"
)


class ColumnSample:
    """Heuristics over the sampled rows that have at least `column_count` fields."""

    def __init__(
        self, rows: Sequence[Sequence[str]], column_count: int, time_format: str | None = None
    ) -> None:
        self._rows = [row for row in rows if len(row) >= column_count]
        self._time_format = time_format if time_format and "%" in time_format else None
        self._values: dict[int, list[str]] = {}
        self._numbers: dict[int, list[float]] = {}
        self._match_counts: dict[tuple[int, object], int] = {}
        self.row_count = len(self._rows)
        self.nonempty_columns = list(
            filter(self.get_values, range(min(column_count, _MAX_COLUMNS)))
        )

    def matches_majority(self, column: int, predicate: Callable[[str], object]) -> bool:
        """Return whether at least half of the column's first 100 values satisfy `predicate`."""
        values = self.get_values(column)[:100]
        if (column, predicate) not in self._match_counts:
            self._match_counts[column, predicate] = sum(map(bool, map(predicate, values)))
        return 2 * self._match_counts[column, predicate] >= len(values) > 0

    def has_times(self, column: int) -> bool:
        return self.matches_majority(column, is_time) or self.has_formatted_times(column)

    def has_absolute_times(self, column: int) -> bool:
        return self.matches_majority(column, is_date) or self.has_unix_times(column)

    def has_formatted_times(self, column: int) -> bool:
        """Return whether the column's first values match --time-format."""
        return self._matches_format(column, self._time_format)

    def has_times_of_day(self, column: int) -> bool:
        return self.matches_majority(column, TIME_OF_DAY_PATTERN.fullmatch)

    def has_dates_only(self, column: int) -> bool:
        """Return whether the column holds dates whose time of day is absent or always midnight."""
        if self.matches_majority(column, is_date):
            return self.matches_majority(column, lambda text: ":" not in text) or all(
                re.search(MIDNIGHT_PATTERN, text) for text in self.get_values(column)
            )
        date_format, *clock_format = re.split(r" %[HIT]", self._time_format or "")
        return bool(clock_format) and self._matches_format(column, date_format)

    def has_addresses(self, column: int) -> bool:
        """Return whether the column holds IP addresses."""
        return self.matches_majority(column, _ADDRESS_PATTERN.fullmatch)

    def has_time_lists(self, column: int, *, is_absolute: bool = False) -> bool:
        """Return whether over a tenth of the column's first values are lists of several times."""
        values = self.get_values(column)[:100]
        lists = [times for text in values if len(times := _split_time_list(text)) > 1]
        return 10 * len(lists) > len(values) and (
            not is_absolute or ColumnSample(lists, 1).has_absolute_times(0)
        )

    def get_integers(self, column: int) -> list[int]:
        """Return the column's non-negative integers, or none if a tenth of its numbers are not."""
        numbers = [text for text in self.get_values(column) if is_number(text)]
        integers = [int(float(text)) for text in numbers if re.fullmatch(r"\d{1,19}(\.0)?", text)]
        is_integer = 10 * len(integers) > 9 * len(numbers)
        return integers if is_integer and self.matches_majority(column, is_number) else []

    def get_value_pairs(self, first: int, second: int) -> list[tuple[str, str]]:
        return [(row[first], row[second]) for row in self._rows if row[first] and row[second]]

    def has_row_numbers(self, column: int) -> bool:
        values = self.get_values(column)
        return len(values) > 2 and any(
            values == list(map(str, range(start, start + len(values)))) for start in (0, 1)
        )

    def has_connection_events(self) -> bool:
        """Return whether the rows have the ONE simulator's format: `time CONN u v up`."""
        row = self._rows[0] if self._rows else []
        return len(row) > 4 and row[1].upper() == "CONN" and row[4].lower() in ("up", "down")

    def get_values(self, column: int) -> list[str]:
        if column not in self._values:
            self._values[column] = [row[column] for row in self._rows if row[column]]
        return self._values[column]

    def _matches_format(self, column: int, time_format: str | None) -> bool:
        values = self.get_values(column)[:5]
        return bool(time_format and values) and 2 * sum(
            matches_time_format(text, time_format or "") for text in values
        ) >= len(values)

    def get_numbers(self, column: int) -> list[float]:
        if column not in self._numbers:
            self._numbers[column] = [
                float(text) if text.isascii() and text.isdigit() else estimate_number(text)
                for text in self.get_values(column)
                if is_number(text)
            ]
        return self._numbers[column]

    def has_unix_times(self, column: int) -> bool:
        if not self.matches_majority(column, is_number) or self.has_addresses(column):
            return False
        return find_unix_unit(median_low(self.get_numbers(column))) is not None

    def has_weights(self, column: int) -> bool:
        """Return whether the values are all 1, or unsorted and either few or at most 1."""
        values = self.get_numbers(column)
        distinct_values = set(values)
        if len(values) < MIN_SIGNIFICANT_ROWS or len(distinct_values) == 1:
            return len(values) > 1 and distinct_values == {1}
        has_few_values = len(distinct_values) <= min(len(values) / 4, 25) and max(values) <= 100
        return (has_few_values or max(values) <= 1) and values != sorted(values)

    def compute_overlap(self, first: int, second: int) -> float:
        """Return the Jaccard index of the values in two columns."""
        first_values, second_values = set(self.get_values(first)), set(self.get_values(second))
        return len(first_values & second_values) / max(len(first_values | second_values), 1)


def _split_time_list(text: str) -> list[str]:
    """Return the elements of `text` if it is a list of times, such as [10, 20] or 10;20."""
    if is_time(text):
        return []
    for separator_pattern in ("[,;|]", r"\s+"):
        elements = [
            part.strip(" '\"") for part in re.split(separator_pattern, text.strip("[]{}()"))
        ]
        # A date and a time of day are not a list, and they differ in length.
        is_uniform = len(elements) > 2 or len(elements[0]) == len(elements[-1]) or "," in text
        if len(elements) > 1 and is_uniform and all(map(is_time, elements)):
            return elements
    return []
