"""Summarises a source: its detected format, its statistics and a suggested window."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import tzinfo
from functools import partial
from typing import Any

import numpy as np

from streampred.api.traces import OnProgress, OnRejects, open_trace
from streampred.config import INSPECT_OPTIONS
from streampred.data import Links
from streampred.native import FIRST_VALUE, HashTable, Int64s
from streampred.times import (
    SECOND_US,
    TimeStyle,
    format_display_period,
    format_display_time,
    format_duration,
    format_rounded_duration,
    parse_duration_us,
)
from streampred_connectors.bounded.outliers import OutlierRow
from streampred_connectors.bounded_input import BoundedInput

_CANDIDATE_WINDOWS = "1ms 10ms 100ms 1s 10s 1m 5m 15m 1h 6h 1d 1w 30d 365d"
_MIN_WINDOW_COUNT, _MAX_WINDOW_COUNT, _MIN_LINKS_PER_WINDOW = 8, 3000, 200
_MAX_SPARKLINE_WIDTH, _MAX_GAP_COUNT, _MAX_OUTLIER_LINE_COUNT = 60, 3, 5
_BARS = "▁▂▃▄▅▆▇█"

_MAX_BIN_COUNT = 1 << 14


@dataclass(frozen=True, repr=False)
class Summary:
    """The result of `inspect`. Its `repr` is the text that the inspect command prints."""

    links: int
    self_loops: int
    rejected: int
    duplicates: int
    filtered: int  # the rows that `where` excluded
    nodes: int
    pairs: int
    first_us: int
    last_us: int
    tick_us: int | None  # the resolution of the timestamps; None if they are all equal
    gaps_us: list[tuple[int, int]]
    activity: list[int]  # link counts in equal intervals of the time span
    window: str  # the suggested window
    readings: list[dict[str, object]]  # the detected input formats
    style: TimeStyle
    keys: int
    outliers: int  # the rejected rows whose times are far from all others
    outlier_rows: list[OutlierRow]  # the first of them

    @property
    def sparkline(self) -> str:
        max_count = max(self.activity)
        return "".join(
            _BARS[(len(_BARS) * link_count - 1) // max_count] if link_count else " "
            for link_count in self.activity
        )

    def __repr__(self) -> str:
        format_time = partial(format_display_time, self.style)
        span = format_rounded_duration(self.last_us - self.first_us)
        formats = [
            "{format}; columns {columns}; times in {times}".format(**input_format)
            + "; bipartite" * bool(input_format["bipartite"])
            for input_format in self.readings
        ]
        dropped_counts = {
            "self-loops": self.self_loops,
            "rejected": self.rejected,
            "duplicates": self.duplicates,
            "filtered": self.filtered,
        }
        dropped = (f", and {count:,} {name}" for name, count in dropped_counts.items() if count)
        lines = [
            *(("Read as", text) for text in formats),
            ("Links", f"{self.links:,}{''.join(dropped)}"),
            *(
                ("Outlier", f"{format_time(time_us)}, on line {position} of {input_name}")
                for input_name, position, time_us in self.outlier_rows[:_MAX_OUTLIER_LINE_COUNT]
            ),
            *(
                [("Outliers", f"{self.outliers:,} left out; see --keep-outliers")]
                if self.outliers
                else []
            ),
            ("Nodes", f"{self.nodes:,}, in {self.pairs:,} pairs"),
            *([("Keys", f"{self.keys:,}")] if self.keys else []),
            (
                "Span",
                f"{span}, from {format_display_period(self.style, self.first_us, self.last_us)}",
            ),
            (
                "Tick",
                format_duration(self.tick_us) if self.tick_us else "none: all times are equal",
            ),
            *(("Gap", self._format_gap(*gap_us)) for gap_us in self.gaps_us),
            ("Activity", self.sparkline),
            ("Try", f"--window {self.window}"),
        ]
        return "\n".join(
            f"{name:10}{text if text.isprintable() else ascii(text)}" for name, text in lines
        )

    def _format_gap(self, start_us: int, end_us: int) -> str:
        """Return the gap's length, and its period in the syntax of --exclude."""
        text = format_rounded_duration(end_us - start_us)
        if not self.style.dated:
            text += f", from {format_display_period(self.style, start_us, end_us)}"
        return f"{text}, {'..'.join(map(self.style.format_time, (start_us, end_us)))}"

    def to_dict(self) -> dict[str, object]:
        """Return the summary as JSON-compatible values, with times in seconds."""
        to_seconds = TimeStyle().convert_time
        counts = ("links", "self_loops", "rejected", "duplicates", "filtered")
        return {name: getattr(self, name) for name in (*counts, "nodes", "pairs", "keys")} | {
            "first": to_seconds(self.first_us),
            "last": to_seconds(self.last_us),
            "tick": self.tick_us and to_seconds(self.tick_us),
            "gaps": [list(map(to_seconds, gap_us)) for gap_us in self.gaps_us],
            "activity": self.activity,
            "window": self.window,
            "readings": self.readings,
            "outliers": self.outliers,
            "outlier_rows": [
                {"file": input_name, "position": position, "time": to_seconds(time_us)}
                for input_name, position, time_us in self.outlier_rows
            ],
        }


def inspect(
    source: Any,
    /,
    *,
    directed: bool = False,
    timezone: str | tzinfo | None = None,
    on_progress: OnProgress = None,
    on_rejects: OnRejects = None,
    **options: Any,
) -> Summary:
    """Summarise `source` in one pass. The `options` describe the input format.

    Memory is proportional to the number of distinct pairs.

    >>> inspect([(0, "a", "b"), (20, "b", "a"), (60, "b", "c")]).to_dict()["pairs"]
    2
    """
    opened, _ = open_trace(locals(), INSPECT_OPTIONS, keyed=True)
    if opened.tables:
        opened.tables.skips_outliers = True
    return opened.process_unordered(partial(_summarize_links, opened, directed))


def _summarize_links(opened: BoundedInput, directed: bool, batches: Iterable[Links]) -> Summary:
    activity, pairs, style = ActivityHistogram(), HashTable.create_empty(0, capacity=256), None
    stream_keys: set[str] = set()
    for links in batches:
        pairs, _ = pairs.insert_keys(*links.compute_pair_keys(directed))
        stream_keys.update(links.keys.names if links.keys else ())
        activity.add_links(links)
        style = style or (links.style if len(links) else None)
    extent = opened.extent
    if style is None or extent.first_us is None or extent.last_us is None:
        raise opened.create_no_links_error()
    node_keys = pairs.rows[: pairs.row_count, :FIRST_VALUE].ravel()
    nodes, _ = HashTable.create_empty(0, capacity=256).insert_keys(
        node_keys, np.zeros_like(node_keys)
    )
    tick_us = extent.tick_us or 1
    return Summary(
        links=int(activity.counts.sum()),
        self_loops=opened.self_loop_count,
        rejected=opened.rejected_count,
        duplicates=opened.duplicate_count,
        filtered=opened.filtered_count,
        nodes=nodes.row_count,
        pairs=pairs.row_count,
        first_us=extent.first_us,
        last_us=extent.last_us,
        tick_us=extent.tick_us,
        gaps_us=activity.find_longest_gaps_us(_MAX_GAP_COUNT),
        activity=activity.resample_counts(min(_MAX_SPARKLINE_WIDTH, 1 + extent.span_us // tick_us)),
        window=format_duration(_suggest_window_us(activity, extent.span_us, tick_us)),
        readings=opened.tables.detected_formats if opened.tables else [],
        style=style,
        keys=len(stream_keys),
        outliers=opened.tables.outliers.row_count if opened.tables else 0,
        outlier_rows=opened.tables.outliers.rows if opened.tables else [],
    )


def _suggest_window_us(activity: ActivityHistogram, span_us: int, tick_us: int) -> int:
    """Return the shortest candidate with enough links per window and enough windows to train on."""
    candidates_us = [
        window_us
        for text in _CANDIDATE_WINDOWS.split()
        if tick_us
        <= (window_us := parse_duration_us(text, "window"))
        <= span_us / _MIN_WINDOW_COUNT
    ]
    max_window_count = min(_MAX_WINDOW_COUNT, activity.counts.sum() / _MIN_LINKS_PER_WINDOW)
    for window_us in candidates_us:
        if activity.estimate_nonempty_windows(window_us) <= max_window_count:
            return window_us
    return candidates_us[-1] if candidates_us else max(tick_us, 1 if span_us else SECOND_US)


class ActivityHistogram:
    """The first time, last time and link count of each non-empty bin. Bins widen as needed."""

    def __init__(self) -> None:
        self._shift = 0  # a bin is 2 ** shift microseconds wide
        self.first_times_us = self.last_times_us = self.counts = np.empty(0, np.int64)

    def add_links(self, links: Links) -> None:
        if not len(links):
            return
        times_us, counts = links.t_us, links.counts
        if counts is not None:
            counts = counts[np.argsort(times_us, kind="stable")]
        if (times_us[1:] < times_us[:-1]).any():
            times_us = np.sort(times_us)
        starts = _find_run_starts(times_us >> self._shift)
        stops = np.append(starts[1:], len(times_us))
        first_times_us = np.concatenate([self.first_times_us, times_us[starts]])
        order = np.argsort(first_times_us, kind="stable")
        first_times_us = first_times_us[order]
        last_times_us = np.concatenate([self.last_times_us, times_us[stops - 1]])[order]
        counts = stops - starts if counts is None else np.add.reduceat(counts, starts)
        counts = np.concatenate([self.counts, counts])[order]
        while len(starts := _find_run_starts(first_times_us >> self._shift)) > _MAX_BIN_COUNT:
            self._shift += 1
        self.first_times_us = first_times_us[starts]
        self.last_times_us = np.maximum.reduceat(last_times_us, starts)
        self.counts = np.add.reduceat(counts, starts)

    def find_longest_gaps_us(self, max_count: int) -> list[tuple[int, int]]:
        """Return up to `max_count` gaps as `(start_us, end_us)`, in time order.

        A gap must exceed both ten times the median gap and 1% of the time span.
        """
        lengths_us = self.first_times_us[1:] - self.last_times_us[:-1]
        if not len(lengths_us):
            return []
        threshold_us = max(
            10 * np.median(lengths_us), (self.last_times_us[-1] - self.first_times_us[0]) / 100
        )
        rows = sorted(
            row
            for row in np.argsort(-lengths_us, kind="stable")[:max_count]
            if lengths_us[row] > threshold_us
        )
        return [(int(self.last_times_us[row]), int(self.first_times_us[row + 1])) for row in rows]

    def resample_counts(self, bin_count: int) -> list[int]:
        """Return the link counts of `bin_count` equal intervals of the time span."""
        offsets_us = self.first_times_us - self.first_times_us[0]
        span_us = self.last_times_us[-1] - self.first_times_us[0] + 1
        indices = (offsets_us / span_us * bin_count).astype(np.int64).clip(max=bin_count - 1)
        return [int(count) for count in np.bincount(indices, self.counts, bin_count)]

    def estimate_nonempty_windows(self, window_us: int) -> int:
        """Return the approximate number of windows of `window_us` that contain a link."""
        spanned = (self.last_times_us - self.first_times_us) // window_us
        return len(_find_run_starts(self.first_times_us // window_us)) + int(
            np.minimum(spanned, self.counts - 1).sum()
        )


def _find_run_starts(bins: Int64s) -> Int64s:
    """Return the index at which each run of equal values in `bins` starts."""
    return np.append(0, np.flatnonzero(bins[1:] != bins[:-1]) + 1)
