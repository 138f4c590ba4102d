"""Detection of Python rows that are not in the default order, `t, u, v`."""

from collections.abc import Iterable, Sequence
from typing import Any

from streampred.errors import InputError, log
from streampred.times import MIN_UNIX_SECONDS, is_date, is_time
from streampred_connectors.inference.column_sample import MIN_SIGNIFICANT_ROWS, ColumnSample

ORDER_SAMPLE_ROW_COUNT = 200

_MIN_SORTED_ROWS, _MIN_SUGGESTIVE_ROWS = 5, 3
_MIN_OVERLAP = 0.4  # of two columns that evidently hold the same ids


def format_cells(rows: Iterable[Iterable[Any]]) -> list[list[str]]:
    """Return `rows` as the texts that inference reads."""
    return [["" if value is None else str(value) for value in row] for row in rows]


def check_link_order(rows: Sequence[Sequence[str]], *, is_complete: bool = True) -> None:
    """Raise InputError if the second or third of three columns is evidently the time.

    If the sample `is_complete`, evidence that is common in valid links too gets a warning.
    """
    sample = ColumnSample(rows, 3)
    if not sample.get_values(0) or sample.matches_majority(0, is_date):
        return
    column = 2 if _is_time_column(sample, 2, 1) else 1 if _is_time_column(sample, 1, 2) else None
    if column and not _may_be_sorted_by_source(sample):
        raise InputError(_describe_order(column))
    if is_complete and (column or _may_end_with_time(sample)):
        log.warning(_describe_order(column or 2))


def _describe_order(column: int) -> str:
    order = "u,v,t" if column == 2 else "u,t,v"
    return (
        f"a link is (t, u, v), but element {column} of these links looks like the time:"
        f' give columns="{order}", or columns="t,u,v" if the first element is the time'
    )


def _may_be_sorted_by_source(sample: ColumnSample) -> bool:
    """Return whether column 1 may be sorted ids, beside small numbers that may be times."""
    sources = sample.get_numbers(1)
    return (
        len(sources) >= _MIN_SORTED_ROWS
        and _is_sorted(sources)
        and sample.has_times(0)
        and not any(map(sample.has_absolute_times, (1, 2)))
        and not (_is_mostly_distinct(sources) and sample.compute_overlap(0, 2) >= _MIN_OVERLAP)
    )


def _may_end_with_time(sample: ColumnSample) -> bool:
    """Return whether column 2 is better sorted than column 0, or less like the ids of column 1."""
    first, last = sample.get_numbers(0), sample.get_numbers(2)
    if len(last) < _MIN_SUGGESTIVE_ROWS or sample.has_unix_times(0):
        return False
    if first == sorted(first) and (last != sorted(last) or len(set(last)) == 1):
        return False
    is_better_sorted = last == sorted(last) and not _is_sorted(first)
    overlap, default_overlap = sample.compute_overlap(0, 1), sample.compute_overlap(1, 2)
    return overlap >= default_overlap if is_better_sorted else overlap > 2 * default_overlap


def _is_time_column(sample: ColumnSample, column: int, node: int) -> bool:
    """Return whether `column` is more like the time than column 0, which `node` would pair with."""
    if sample.matches_majority(column, is_date):
        return not sample.matches_majority(node, is_date) and not sample.has_unix_times(0)
    if not sample.matches_majority(column, is_time):
        return False
    if not sample.matches_majority(0, is_time):
        return column == 2 or not sample.matches_majority(node, is_time)
    first, times = sample.get_numbers(0), sample.get_numbers(column)
    is_significant = len(times) >= MIN_SIGNIFICANT_ROWS
    overlap, default_overlap = sample.compute_overlap(0, node), sample.compute_overlap(1, 2)
    if sample.has_unix_times(column) and all(
        abs(number) < MIN_UNIX_SECONDS for number in (*first, *sample.get_numbers(node))
    ):
        # Large item ids resemble Unix times, but they are unsorted beside sorted, distinct times.
        return not (
            is_significant
            and overlap < 0.3
            and _is_sorted(first)
            and _is_mostly_distinct(first)
            and not _is_sorted(times)
        )
    if not _is_mostly_distinct(times):
        # Coarse times repeat like ids, so only their order is evidence.
        has_runs = len(set(times)) > 2 and _is_sorted(times) and not _is_sorted(first)
        return is_significant and has_runs and overlap > 1.5 * default_overlap
    if _is_sorted(times) and not _is_sorted(first) and len(times) >= _MIN_SORTED_ROWS:
        return overlap > default_overlap or (
            is_significant and default_overlap < 0.1 and not sample.has_unix_times(0)
        )
    return len(times) >= 2 * _MIN_SORTED_ROWS and overlap >= max(5 * default_overlap, _MIN_OVERLAP)


def _is_sorted(numbers: list[float]) -> bool:
    return sorted(numbers) in (numbers, numbers[::-1])


def _is_mostly_distinct(numbers: list[float]) -> bool:
    return 2 * len(set(numbers)) > len(numbers)
