"""The time column, inferred from header names."""

from collections.abc import Callable

from streampred_connectors.inference import headers
from streampred_connectors.inference.column_sample import MIN_SIGNIFICANT_ROWS, ColumnSample
from streampred_connectors.inference.headers import HeaderNames

_INSTANT_WORDS = {"date", "year", "month", "day", "hour", "id", *headers.TIME_WORD_TIERS[0]}


def is_duration_column(header: HeaderNames, sample: ColumnSample, column: int) -> bool:
    """Return whether `column` holds a length of time, as travel_time and Talk Time do."""
    return (
        header.has_word(column, headers.ELAPSED_WORDS)
        and not header.has_word(column, headers.DEPARTURE_WORDS | headers.ARRIVAL_WORDS)
        and not header.has_word(column, _INSTANT_WORDS)
        and not sample.has_absolute_times(column)
    )


def has_elapsed_times(header: HeaderNames, sample: ColumnSample, column: int) -> bool:
    """Return whether a column that is named like a duration ascends, as a time since a start."""
    values = sample.get_numbers(column)
    return (
        2 * len(values) > sample.row_count
        and values == sorted(values)
        and not header.has_word(column, headers.DURATION_WORDS)
        and (header.has_word(column, {"elapsed"}) or len(set(values)) >= MIN_SIGNIFICANT_ROWS)
    )


def find_time_roles_by_name(
    header: HeaderNames,
    sample: ColumnSample,
    roles: dict[str, int],
    has_intervals: bool,
    is_trip: bool,
) -> dict[str, int]:
    """Return the roles of the time and of an interval's end. A trip is a link at its start."""

    def is_eligible(column: int) -> bool:
        return (
            column not in roles.values()
            and not header.is_id_column(column)
            and not header.has_word(column, headers.COORDINATE_WORDS)
            and sample.has_times(column)
        )

    def is_instant(column: int) -> bool:
        return is_eligible(column) and not is_duration_column(header, sample, column)

    if list(header.names[:5]) == ["start", "end", "u", "v", "links"] and "t" not in roles:
        return {"t": 0}  # streampred's own forecasts, which are not intervals
    starts, ends, durations = (
        header.find_columns(words, is_eligible)
        for words in (headers.START_WORDS, headers.END_WORDS, headers.DURATION_WORDS)
    )
    has_start = len(sample.nonempty_columns) > 3 and len(starts) == 1 and "t" not in roles
    time_roles = {}
    if (has_start or has_intervals) and not is_trip and 1 in (len(ends), len(durations)):
        time_roles = {"end": ends[0]} if len(ends) == 1 else {"duration": durations[0]}
    if "t" in roles:
        return time_roles
    if has_start and time_roles:
        return time_roles | {"t": starts[0]}
    time_column = _find_time_column(
        header, sample, lambda column: is_instant(column) and column not in time_roles.values()
    )
    return time_roles if time_column is None else time_roles | {"t": time_column}


def _find_time_column(
    header: HeaderNames, sample: ColumnSample, is_eligible: Callable[[int], bool]
) -> int | None:
    tiers = [
        columns
        for words in (*headers.TIME_WORD_TIERS, headers.START_WORDS)
        if (columns := header.find_columns(words, is_eligible))
    ]
    if not tiers:
        # A column that is named as the time is selected anyway, so its first row is reported.
        matches = list(filter(header.is_one_word, header.find_columns(headers.EXPLICIT_TIME_WORDS)))
        return matches[0] if len(matches) == 1 else _find_departure(header, sample, is_eligible)
    # A column that matches --time-format has the highest priority, and then a one-word name.
    matches = _filter_tiers(tiers, sample.has_formatted_times) or tiers[0]
    if not any(map(header.is_one_word, matches)):
        matches = _filter_tiers([matches, *tiers], sample.has_absolute_times) or matches
        if len(matches) > 1 or header.has_word(matches[0], headers.ARRIVAL_WORDS):
            departure = _find_departure(header, sample, is_eligible)
            matches = matches if departure is None else [departure]
    # Columns named t and DateTime are equivalent, but sent_time and read_time are ambiguous.
    if len(matches) > 1 and not all(map(header.is_one_word, matches)):
        return None
    column = matches[0]
    if sample.has_absolute_times(column) or (
        header.is_one_word(column) and header.has_word(column, headers.TIME_WORD_TIERS[0])
    ):
        return column
    # Beside a column of complete dates, the name alone does not show that this is the time.
    has_other_times = any(
        is_eligible(other)
        and (sample.has_absolute_times(other) or sample.has_formatted_times(other))
        and not sample.has_dates_only(other)
        for other in sample.nonempty_columns
    )
    is_certain = sample.has_formatted_times(column) or len(sample.nonempty_columns) == 3
    return None if has_other_times and not is_certain else column


def _filter_tiers(tiers: list[list[int]], predicate: Callable[[int], bool]) -> list[int]:
    """Return the columns that satisfy `predicate` in the first tier that has any."""
    return next(filter(None, (list(filter(predicate, columns)) for columns in tiers)), [])


def _find_departure(
    header: HeaderNames, sample: ColumnSample, is_eligible: Callable[[int], bool]
) -> int | None:
    """Return the column of absolute times at which a trip starts, if another has its end."""
    departures, arrivals = (
        header.find_columns(
            words, lambda column: is_eligible(column) and sample.has_absolute_times(column)
        )
        for words in (headers.DEPARTURE_WORDS, headers.ARRIVAL_WORDS)
    )
    return departures[0] if len(departures) == 1 and arrivals else None
