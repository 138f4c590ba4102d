"""Rows that stand for several links: counts, intervals and connection states."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from streampred.data import INVALID_COUNT_CAUSE, Links, find_invalid_counts
from streampred.errors import InputError
from streampred.native import Int64s, to_int64s
from streampred.times import parse_durations, parse_numbers
from streampred_connectors.decoding.rows import FormatReason, Rows, Violation
from streampred_connectors.decoding.times import TimeDecoder

MAX_LINKS_PER_ROW = 10_000_000

# Counts whose value depends on the decimal mark, such as 1.000, 1,000 and 3,0.
_AMBIGUOUS_COUNT_PATTERN = r"^\+?([1-9]\d{0,2}([., ']\d{3})+([.,]\d+)?|\d+,\d+)$"
_AMBIGUOUS_COUNT_CAUSE = (
    "may have a decimal mark or a thousands separator: give --decimal with . or ,"
)


def parse_amounts(
    rows: Rows,
    t_us: Int64s,
    times: TimeDecoder,
    period_us: int,
    format_reason: FormatReason,
    decimal_mark: str | None,
) -> tuple[Int64s | None, list[Violation]]:
    """Return each row's link count or its connection state (1 is up), and the violations."""
    if not (roles := rows.columns.keys() & {"end", "duration", "count", "state"}):
        return None, []
    [role] = roles
    values = rows.columns[role]
    if role == "state":
        states = values.cast(pl.String).str.to_lowercase().fill_null("")
        is_unknown = ~states.is_in(["up", "down"]).to_numpy()
        return (states == "up").cast(pl.Int64).to_numpy(), [
            (is_unknown, lambda row: format_reason(role, states[row], "is neither up nor down"))
        ]
    if role == "count":
        if values.dtype.is_nested():
            raise InputError("the column of counts holds lists or objects, not numbers")
        numbers, is_ambiguous = values, None
        if not values.dtype.is_numeric():
            texts = values.cast(pl.String)
            numbers = parse_numbers(texts, decimal_mark)
            if not decimal_mark and (numbers.dtype.is_float() or numbers.has_nulls()):
                matches = texts.str.contains(_AMBIGUOUS_COUNT_PATTERN)
                is_ambiguous = matches.fill_null(False).to_numpy()
        counts = numbers.cast(pl.Float64).fill_null(-1).to_numpy()
        is_invalid = find_invalid_counts(counts)
        return to_int64s(np.where(is_invalid, 0, counts)), [
            (is_ambiguous, lambda row: format_reason(role, values[row], _AMBIGUOUS_COUNT_CAUSE)),
            (is_invalid, lambda row: format_reason(role, values[row], INVALID_COUNT_CAUSE)),
        ]
    if role == "end":
        end_times = times.parse_end_times(rows, t_us)
        durations_us, invalid = end_times.t_us - t_us, end_times.invalid
    else:
        durations_us, invalid = parse_durations(values, times.time_format)
    counts = count_interval_links(durations_us, period_us)
    return counts.clip(0, MAX_LINKS_PER_ROW), [
        (invalid, lambda row: times.explain_invalid_time(rows, row, values[row], f"{role}: ")),
        (durations_us < 0, "the interval ends before it starts"),
        (
            counts > MAX_LINKS_PER_ROW,
            f"the row expands to more than {MAX_LINKS_PER_ROW:,} links: check its end, or give a"
            " longer --every",
        ),
    ]


def count_interval_links(durations_us: Int64s, period_us: int) -> Int64s:
    return np.maximum(-(-durations_us // period_us), 1)


def repeat_links(links: Links, repeats: Int64s, period_us: int) -> Iterator[Links]:
    """Yield `repeats[i]` copies of link `i`, `period_us` apart, in batches of bounded size."""
    return replace(links, positions=None).apply_counts(repeats).expand_counts(period_us)


def expand_connection_events(
    batches: Sequence[tuple[Links, Int64s]], period_us: int
) -> Iterator[Links]:
    """Yield a link every `period_us` from each pair's up event to its next down event.

    Each batch holds events and their states: 1 for up, 0 for down. A connection without a down
    event lasts until the last event of the input.
    """
    events = Links.concatenate_batches([links for links, _ in batches])
    first_keys, second_keys = events.compute_pair_keys()
    states = np.concatenate([states for _, states in batches])
    state, t, pair = pl.col("state"), pl.col("t"), ("first_key", "second_key")
    intervals = (
        pl.DataFrame(
            {"first_key": first_keys, "second_key": second_keys, "t": events.t_us, "state": states}
        )
        .with_row_index()
        .sort("t", maintain_order=True)
        .with_columns(last_time=t.max())
        .filter(state != state.shift(fill_value=0).over(pair))  # ignore repeated states
        .with_columns(duration=t.shift(-1).over(pair).fill_null(pl.col("last_time")) - t)
        .filter(state == 1)
    )
    repeats = count_interval_links(intervals["duration"].to_numpy(), period_us)
    if repeats.max(initial=0) > MAX_LINKS_PER_ROW:
        raise InputError(
            f"a connection expands to more than {MAX_LINKS_PER_ROW:,} links: give a longer --every"
        )
    up_events = events[intervals["index"].to_numpy()].compact_labels()
    return repeat_links(replace(up_events, self_loops=events.self_loops), repeats, period_us)
