"""Conversion of alerts to the table that a sink writes."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import polars as pl

from streampred.data import Alert
from streampred.times import SECOND_US, TimeStyle, decode_times

_COLUMNS_AFTER_TIME = pl.Schema(
    dict.fromkeys(("kind", "status", "u", "v"), pl.String)
    | {"observed": pl.Int64, "expected": pl.Float64, "reason": pl.String}
)


class AlertFormatter(NamedTuple):
    is_keyed: bool = False
    whole_times: bool = True  # whether a whole number of seconds is written as an integer
    in_utc: bool = False  # for a sink in which a column has only one time zone

    def create_header(self) -> pl.DataFrame:
        return self._build_table([], TimeStyle(), self.whole_times)

    def tabulate_alerts(self, alerts: Sequence[Alert]) -> Iterator[pl.DataFrame]:
        """Yield a table for each series of one time format, so no row depends on its batch."""
        for (style, is_whole), group in groupby(alerts, self._select_time_format):
            yield self._build_table(list(group), style, is_whole)

    def _select_time_format(self, alert: Alert) -> tuple[TimeStyle, bool]:
        style = alert.style.normalize_zone(self.in_utc)
        return style, style.dated or (self.whole_times and alert.time_us % SECOND_US == 0)

    def _build_table(self, alerts: list[Alert], style: TimeStyle, is_whole: bool) -> pl.DataFrame:
        def build_column(name: str, dtype: pl.DataType) -> pl.Series:
            return pl.Series(name, [getattr(alert, name) for alert in alerts], dtype, strict=False)

        times_us = np.array([alert.time_us for alert in alerts], np.int64)
        return pl.DataFrame(
            [
                *(build_column(name, pl.String()) for name in ("key", "id")[not self.is_keyed :]),
                decode_times(times_us, style, allow_integers=is_whole).alias("time"),
                *(build_column(name, dtype) for name, dtype in _COLUMNS_AFTER_TIME.items()),
            ]
        )
