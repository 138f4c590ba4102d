"""Recognition of a column that holds the time of day, or its hour, for a date in other columns."""

import re
from itertools import pairwise
from statistics import median_low

from streampred.times import TIME_OF_DAY_PATTERN, is_number
from streampred_connectors.inference import headers
from streampred_connectors.inference.column_sample import ColumnSample
from streampred_connectors.inference.headers import HeaderNames

_HOUR_WORDS = {"hour", "hr", "hh", "hora", "heure", "stunde", "ora", "uur"}
_TIME_WORDS = {
    *_HOUR_WORDS,
    *("time", "hhmm", "hhmmss", "czas", "klockan", "tid", "tijd", "uhrzeit", "zeit"),
}
# A column whose name has only these words cannot be a duration.
_CLOCK_WORDS = {
    *_TIME_WORDS,
    *headers.EXPLICIT_TIME_WORDS,
    *headers.DEPARTURE_WORDS,
    *headers.ARRIVAL_WORDS,
    *("at", "clock", "created", "day", "event", "gmt", "h", "local", "of", "received", "sent"),
    *("tod", "utc"),
}
_MIN_EVIDENCE_COUNT = 10  # values, or pairs of rows, that rarely fit a time of day by chance
_EARLY_MORNING_HOUR = 6  # durations are usually shorter


def is_named_as_clock(header: HeaderNames, column: int) -> bool:
    return _CLOCK_WORDS.issuperset(header.words[column])


def is_clock_candidate(
    header: HeaderNames, sample: ColumnSample, column: int, has_named_nodes: bool
) -> bool:
    if sample.has_times_of_day(column):
        return True
    if header.is_id_column(column) or sample.has_absolute_times(column):
        return False
    if not sample.matches_majority(column, is_number):
        # A syntax such as 9h30 is joined too, so that the time parser accepts or rejects it.
        return (
            header.has_word(column, _TIME_WORDS)
            and is_named_as_clock(header, column)
            and sample.matches_majority(column, re.compile(r"\d").match)
        )
    if header.has_word(column, _TIME_WORDS) or header.words[column] in (["h"], ["hours"]):
        return True
    values = sample.get_integers(column)
    return (
        has_named_nodes
        and classify_clock(header, sample, column) == ("hhmm", True)
        and max(values) - min(values) > 100  # unlike years
        and len({value % 100 for value in values}) > 2  # unlike round amounts
    )


def classify_clock(header: HeaderNames, sample: ColumnSample, column: int) -> tuple[str, bool]:
    """Return the likeliest role of a part that follows the date, and whether it is certain."""
    if not sample.matches_majority(column, is_number):
        return "clock", True
    if not (values := set(sample.get_integers(column))):
        return "second", False
    lengths = {
        len(text.removesuffix(".0")) for text in sample.get_values(column) if is_number(text)
    }
    is_hour = header.has_word(column, {"h", *_HOUR_WORDS})
    if max(values) <= 24 and max(lengths) < 3 and not header.has_word(column, {"hhmm", "hhmmss"}):
        return "hour", is_hour
    for role, max_value in (("hhmm", 2400), ("hhmmss", 240_000)):
        if header.has_word(column, {role}):
            return role, True
        if (
            max(lengths) <= len(role)
            and not header.has_word(column, {"hhmmss"})
            and all(n <= max_value and n % 100 < 60 and n // 100 % 100 < 60 for n in values)
        ):
            has_evidence = len(values) >= _MIN_EVIDENCE_COUNT and 4 * max(values) > max_value
            is_padded = lengths == {len(role)} and min(values) < 10 ** (len(role) - 1)
            return role, is_hour or has_evidence or is_padded
    return "second", False


def is_time_of_date(header: HeaderNames, sample: ColumnSample, clock: int, date: int) -> bool:
    """Return whether `clock` is evidently a time on `date`, rather than a duration."""
    if header.names and is_named_as_clock(header, clock):
        return True
    shares_name = bool(header.names) and _CLOCK_WORDS.issuperset(
        set(header.words[clock]).difference(header.words[date])
    )
    if shares_name and header.has_word(clock, _HOUR_WORDS):
        return True
    if sample.matches_majority(clock, lambda text: text[-1] in "MmZ"):  # AM, PM or UTC
        return True
    times = [
        (date_text, (int(match[1][:9]), int(match[2]), match[3] or ""))
        for date_text, clock_text in sample.get_value_pairs(date, clock)
        if (match := TIME_OF_DAY_PATTERN.fullmatch(clock_text))
    ]
    if times and shares_name and not header.has_word(clock, headers.ELAPSED_WORDS):
        hours = [time[0] for _, time in times]
        if max(hours) < 24 and median_low(hours) >= _EARLY_MORNING_HOUR:
            return True
    # Durations are not sorted within each date.
    is_ascending = [
        first < second
        for (first_date, first), (second_date, second) in pairwise(times)
        if first_date == second_date and first != second
    ]
    return len(is_ascending) >= _MIN_EVIDENCE_COUNT and len(set(is_ascending)) == 1
