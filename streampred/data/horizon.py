"""The forecasts of consecutive windows that are issued together."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import overload, override

import polars as pl

from streampred.data.forecast import Forecast, tabulate_forecasts
from streampred.data.forecast_graphs import GraphMixin
from streampred.data.formatting import format_cell, render_html_table
from streampred.data.pandas_frames import PandasMixin
from streampred.times import format_display_period, format_display_time
lazy from streampred.data.aggregates import build_aggregate_frame
lazy from streampred.data.sample_frame import SampleFrame
lazy from streampred.data.samples import build_sample_frame

_MAX_DISPLAYED_WINDOWS = 48


class Horizon(Sequence[Forecast], PandasMixin, GraphMixin):
    """One `Forecast` for each of several consecutive windows, all made from the same state.

    It is a sequence in order of `lead`, and a slice of it is a `Horizon` too.

    Attributes:
        issued_at: The time up to which the forecasts have seen the stream.
        start, end: The start of the first window and the end of the last.
        key: The stream key, or None for an unkeyed stream.

    >>> from streampred import Engine
    >>> engine = Engine(window=60, model="persistence")
    >>> _ = engine.update(59, "ann", "bob")
    >>> [(forecast.start, forecast.lead) for forecast in engine.forecast_horizon("3m")]
    [(60, 0), (120, 60), (180, 120)]
    """

    def __init__(self, forecasts: Iterable[Forecast]) -> None:
        self._forecasts = tuple(forecasts)

    @property
    def issued_at(self) -> float | datetime:
        return self[0].issued_at

    @property
    def start(self) -> float | datetime:
        return self[0].start

    @property
    def end(self) -> float | datetime:
        return self[-1].end

    @property
    def key(self) -> str | None:
        return self[0].key

    @override
    def __len__(self) -> int:
        return len(self._forecasts)

    @override
    def __iter__(self) -> Iterator[Forecast]:
        return iter(self._forecasts)

    @overload
    def __getitem__(self, index: int) -> Forecast: ...

    @overload
    def __getitem__(self, index: slice) -> Horizon: ...

    @override
    def __getitem__(self, index: int | slice) -> Forecast | Horizon:
        if isinstance(index, slice):
            return Horizon(self._forecasts[index])
        return self._forecasts[index]

    @override
    def to_polars(
        self, *, top: int | None = None, min_links: float = 0.0, all_pairs: bool = False
    ) -> pl.DataFrame:
        """Return the rows of `Forecast.to_polars` for every window, with an `issued_at` column.

        The arguments apply to each window separately.
        """
        return tabulate_forecasts(self, top, min_links, all_pairs, has_issued_at=True)

    def aggregate_links(self, by: str, level: float = 0.8) -> pl.DataFrame:
        """Return the rows of `Forecast.aggregate_links` for every window."""
        return build_aggregate_frame(self, by, level)

    def sample_links(self, sample_count: int, seed: int | None = None) -> SampleFrame:
        """Like `Forecast.sample_links`, but each sample covers all windows."""
        return build_sample_frame(self, sample_count, seed)

    # The remaining members are for the package's own use.

    @override
    def _get_forecasts(self) -> Sequence[Forecast]:
        return self._forecasts

    def __repr__(self) -> str:
        if not self:
            return "<Horizon of 0 windows>"
        start, end = map(self[0].style.format_time, (self[0].start_us, self[-1].end_us))
        return f"<Horizon [{start}, {end}){self._format_totals()}>"

    def _repr_html_(self) -> str:
        if not self:
            return render_html_table("Horizon of 0 windows", [])
        rows = [
            {
                "start": format_display_time(forecast.style, forecast.start_us, names_zone=False),
                "pairs": len(forecast),
                "total": round(forecast.total),
            }
            | dict(zip(("lower", "upper"), map(round, forecast.total_interval or ()), strict=False))
            for forecast in self[:_MAX_DISPLAYED_WINDOWS]
        ]
        omitted = f"; the first {len(rows)} windows" if len(rows) < len(self) else ""
        period = format_display_period(self[0].style, self[0].start_us, self[-1].end_us)
        return render_html_table(f"Horizon for {period}{self._format_totals()}{omitted}", rows)

    def _format_totals(self) -> str:
        link_count = sum(
            total.mean if (total := forecast.prediction.total) else forecast.allocated
            for forecast in self
        )
        key = "" if self[0].key is None else f", key {format_cell(self[0].key)}"
        return f"{key}: {link_count:,.1f} links expected over {len(self):,} windows"


def list_forecasts(value: object) -> Sequence[Forecast]:
    """Return the forecasts that `value` consists of: none, unless it is a forecast or a horizon."""
    if isinstance(value, Forecast):
        return (value,)
    return value if type(value) is Horizon else ()  # `isinstance` is slow for an ABC
