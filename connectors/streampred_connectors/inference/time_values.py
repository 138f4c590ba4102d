"""The time column, inferred from the values in a table's first rows."""

from collections.abc import Collection, Sequence
from itertools import combinations
from statistics import median_low

from streampred.times import estimate_number, is_date, is_number
from streampred_connectors.inference.column_sample import MIN_SIGNIFICANT_ROWS, ColumnSample


def find_time_roles_by_value(
    sample: ColumnSample, candidates: list[int], has_header: bool
) -> dict[str, int]:
    if len(formatted_columns := list(filter(sample.has_formatted_times, candidates))) == 1:
        return {"t": formatted_columns[0]}
    if not has_header and (interval := _find_interval_columns(sample, candidates)):
        return {"t": interval[0], "end": interval[1]}
    time_of_day_columns = list(filter(sample.has_times_of_day, candidates))
    if time_of_day_columns:
        date_columns = [
            column
            for column in candidates
            if sample.has_dates_only(column) or sample.matches_majority(column, is_date)
        ]
        columns = date_columns or (time_of_day_columns if len(candidates) == 3 else [])
        return {"t": columns[0]} if len(columns) == 1 else {}
    time_column = _find_time_column(sample, candidates)
    return {} if time_column is None else {"t": time_column}


def _find_interval_columns(
    sample: ColumnSample, candidates: Collection[int]
) -> tuple[int, int] | None:
    """Return the indices of two adjacent columns that hold a start and an end time."""
    for start, end in [(2, 3), (0, 1)] if len(candidates) > 3 else []:
        if start not in candidates or end not in candidates:
            continue
        if sample.matches_majority(start, is_date) and sample.matches_majority(end, is_date):
            return start, end
        intervals = [
            (estimate_number(start_text), estimate_number(end_text))
            for start_text, end_text in sample.get_value_pairs(start, end)
            if is_number(start_text) and is_number(end_text)
        ]
        if 2 * len(intervals) <= sample.row_count or sample.has_weights(start):
            continue
        start_times, end_times = zip(*intervals, strict=True)
        node_columns = sorted(set(candidates) - {start, end})[:2]
        if (
            all(start_time <= end_time for start_time, end_time in intervals)
            and median_low(end_times) < 100 * (1 + median_low(start_times))
            # By default, the first two columns are the nodes.
            and (
                start > 0
                or sample.compute_overlap(*node_columns) > sample.compute_overlap(0, 1)
                or sample.has_unix_times(0)
            )
        ):
            return start, end
    return None


def _find_time_column(sample: ColumnSample, candidates: Collection[int]) -> int | None:
    """Return the only candidate with dates, Unix times or numbers, or else a time-like one."""
    if date_columns := [
        column for column in candidates if sample.matches_majority(column, is_date)
    ]:
        return date_columns[0] if len(date_columns) == 1 else None
    columns = sample.nonempty_columns
    numeric_columns = [
        column
        for column in sorted(candidates)
        if sample.matches_majority(column, is_number) and not sample.has_addresses(column)
    ]
    unix_time_columns = list(filter(sample.has_unix_times, numeric_columns))
    # Large node ids resemble Unix times, but they also occur in the other node column.
    if len(unix_time_columns) == 1 and all(
        sample.compute_overlap(unix_time_columns[0], column) <= 0.1
        for column in columns
        if column != unix_time_columns[0]
    ):
        return unix_time_columns[0]
    if len(numeric_columns) == 1 and (len(columns) == 3 or numeric_columns == columns[:1]):
        return None if sample.has_weights(numeric_columns[0]) else numeric_columns[0]
    if len(columns) == 3 or (len(numeric_columns) == 3 and numeric_columns == columns[:3]):
        column = _find_time_by_overlap(sample, columns[:3], unix_time_columns or numeric_columns)
        if column is not None:
            return column
    column = _find_time_by_range(sample, numeric_columns)
    if column is None and len(columns) > 3 and numeric_columns[:3] == columns[:3]:
        has_flags = all(set(sample.get_values(extra)) <= {"0", "1"} for extra in columns[3:])
        return _find_time_by_overlap(sample, columns[:3], columns[:3]) if has_flags else None
    return column


def _find_time_by_overlap(
    sample: ColumnSample, first_columns: Sequence[int], candidates: Collection[int]
) -> int | None:
    """Return the time among three columns: it is usually sorted, and the nodes share ids."""
    # For each column, the overlap between the other two.
    node_overlaps = {
        column: sample.compute_overlap(*pair)
        for column, pair in zip(
            reversed(first_columns), combinations(first_columns, 2), strict=True
        )
    }
    alternatives = {
        column: max(overlap for other, overlap in node_overlaps.items() if other != column)
        for column in first_columns
    }
    numbers = {
        column: sample.get_numbers(column)
        for column in candidates
        if not sample.has_weights(column)
    }
    sorted_columns = [column for column, values in numbers.items() if values == sorted(values)]
    for column in sorted(sorted_columns, key=lambda column: -node_overlaps[column]):
        # A table that is sorted by node has a sorted column too, but with many repeats.
        is_mostly_distinct = 2 * len(set(numbers[column])) > sample.row_count
        if node_overlaps[column] >= max(alternatives[column], 0.1) or (
            is_mostly_distinct and alternatives[column] < 0.5
        ):
            return column
    return next(
        (
            column
            for column in numbers
            if node_overlaps[column] >= max(2 * alternatives[column], 0.5)
        ),
        None,
    )


def _find_time_by_range(sample: ColumnSample, columns: Sequence[int]) -> int | None:
    """Return the first or last of `columns` if its range is over 20 times any other's."""
    if len(columns) < 3 or sample.row_count < MIN_SIGNIFICANT_ROWS:
        return None
    numbers = {column: sample.get_numbers(column) for column in columns}
    ranges = {column: max(values) - min(values) for column, values in numbers.items()}
    for column, node_columns in ((columns[0], columns[1:3]), (columns[-1], columns[:2])):
        if (
            len(set(numbers[column])) > MIN_SIGNIFICANT_ROWS
            and all(ranges[column] > 20 * ranges[other] for other in columns if other != column)
            and sample.compute_overlap(*node_columns) > 0.02
            and (column != columns[0] or numbers[column] == sorted(numbers[column]))
        ):
            return column
    return None
