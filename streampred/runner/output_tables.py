"""Conversion of forecasts to the tables that sinks write."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from streampred.data import (
    Forecast,
    RejectedRecord,
    build_forecast_frame,
    build_period_columns,
    list_forecasts,
    select_forecast_rows,
)
from streampred.event_time import MIN_TIME_US
from streampred.protocols import (
    AlertEvent,
    Output,
    OutputBatch,
    PublishBatch,
    PublishedStarts,
)
from streampred.times import TimeStyle

_MAX_BATCH_PAIRS, _MAX_BATCH_DELAY_S = 1 << 18, 0.25
_REJECT_SCHEMA = pl.Schema(
    {"partition": pl.Int64, "position": pl.Int64, "reason": pl.String, "record": pl.String}
)


def tabulate_rejects(records: Sequence[RejectedRecord]) -> pl.DataFrame:
    return pl.DataFrame(records, _REJECT_SCHEMA, orient="row")


class OutputFormatter(NamedTuple):
    tables: tuple[str, ...] = ("forecasts",)  # optionally followed by communities and between
    top: int | None = None
    min_links: float = 0.01
    whole_times: bool = True
    to_terminal: bool = False  # whether forecasts are displayed instead of written as a table
    in_utc: bool = False  # for a sink in which a column has only one time zone
    all_pairs: bool = False

    def batch_forecasts(
        self, outputs: Iterable[Output], published_starts_us: PublishedStarts
    ) -> Iterator[Output]:
        """Replace the unpublished forecasts in `outputs` with batches, and drop the published ones.

        Making a table costs more than forecasting a few pairs, so forecasts share one, up to a
        limit on size and delay. Alert events join the same batches. Nothing is held back right
        after a `PublishBatch` has been yielded.
        """
        forecasts: list[Forecast] = []
        alert_events: list[AlertEvent] = []
        pair_count, started_at = 0, time.monotonic()
        for output in outputs:
            if issued := list_forecasts(output):
                if issued[0].sequence_us > published_starts_us.get(issued[0].key, MIN_TIME_US):
                    forecasts += issued
                    pair_count += sum(map(self._estimate_size, issued))
            elif isinstance(output, AlertEvent):
                alert_events.append(output)
                continue
            elif output is not None:
                yield output
                continue
            if (
                pair_count >= _MAX_BATCH_PAIRS
                or time.monotonic() - started_at >= _MAX_BATCH_DELAY_S
            ):
                yield self.format_forecasts(forecasts)._replace(alert_events=alert_events)
                forecasts, alert_events, pair_count, started_at = [], [], 0, time.monotonic()
        if forecasts or alert_events:
            yield self.format_forecasts(forecasts)._replace(alert_events=alert_events)

    def format_forecasts(self, forecasts: list[Forecast]) -> PublishBatch:
        groups: defaultdict[TimeStyle, list[Forecast]] = defaultdict(list)
        for forecast in forecasts:
            groups[forecast.style.normalize_zone(self.in_utc)].append(forecast)
        tables = [
            (table, self._build_table(table, [replace(group[0], style=style), *group[1:]]))
            for table in self.tables[self.to_terminal :]
            for style, group in groups.items()
        ]
        starts_us = {forecast.key: forecast.sequence_us for forecast in forecasts}
        return PublishBatch(tables, forecasts if self.to_terminal else [], starts_us)

    def _estimate_size(self, forecast: Forecast) -> int:
        """Return the cost of formatting `forecast`, in pairs."""
        node_count = len(forecast.prediction.pairs.nodes)
        return 16 + (node_count**2 if self.all_pairs else len(forecast))

    def _build_table(self, table: str, forecasts: list[Forecast]) -> OutputBatch:
        """Times are written in the style of the first forecast."""
        indices, has_issued_at = np.arange(len(forecasts)), forecasts[0].has_issued_at
        periods = pl.DataFrame(
            build_period_columns(forecasts, indices, self.whole_times, has_issued_at)
        )
        stream_keys, totals = [forecast.key for forecast in forecasts], {}
        if table == "forecasts":
            selections = select_forecast_rows(forecasts, self.top, self.min_links, self.all_pairs)
            rows = build_forecast_frame(
                selections, whole_times=self.whole_times, has_issued_at=has_issued_at
            )
            row_counts = [len(selected) for _, selected in selections]
            totals["total"] = [float(forecast.total) for forecast in forecasts]
        else:
            parts = [
                item.between(min_links=self.min_links) if table == "between" else item.communities()
                for item in forecasts
            ]
            row_counts = list(map(len, parts))
            rows = periods[np.repeat(indices, row_counts)]
            rows = rows.hstack(pl.concat(parts, how="vertical_relaxed"))
        markers = pl.DataFrame({"complete": [True] * len(forecasts), "rows": row_counts, **totals})
        sequences_us = [forecast.sequence_us for forecast in forecasts]
        return OutputBatch(rows, stream_keys, sequences_us, periods.hstack(markers))
