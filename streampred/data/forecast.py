"""A prediction expressed in the user's node ids and time format."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, override

import numpy as np
import polars as pl

from streampred.data.base_forecast import BaseForecast
from streampred.data.forecast_graphs import GraphMixin
from streampred.data.forecast_tables import (
    build_forecast_frame,
    decode_community_ids,
    decode_pair_ids,
)
from streampred.data.formatting import format_cell, render_html_table
from streampred.data.pairs import orient_pairs
from streampred.data.pandas_frames import PandasMixin
from streampred.data.prediction import FeatureContribution
from streampred.data.stream_ids import StreamIds
from streampred.errors import InputError
from streampred.native import Float64s, Int64s
from streampred.times import format_display_period, format_display_time
lazy from streampred.data.aggregates import build_aggregate_frame
lazy from streampred.data.all_pairs import expand_all_pairs
lazy from streampred.data.sample_frame import SampleFrame, create_sample_frame
lazy from streampred.data.samples import build_sample_frame


class Forecast(BaseForecast, PandasMixin, GraphMixin):
    """The predicted number of links for each pair of nodes in the window `[start, end)`.

    An engine creates a forecast and never modifies it. The forecast *lists* the pairs that its
    model evaluated, and `len(forecast)` is their number. `forecast[u, v]` returns the predicted
    link count of a pair, or 0 if the pair is not listed. The order of `u` and `v` matters only in
    directed and bipartite streams. Node ids are returned as integers, or as strings if any id in
    the stream was a string.

    Attributes:
        start, end: The bounds of the window, as datetimes if the input times were dates, and
            otherwise in seconds. `start_us` and `end_us` give them in microseconds.
        issued_at: The time up to which the forecast has seen the stream, in the form of `start`.
            `issued_us` gives it in microseconds.
        lead: The seconds from `issued_at` to `start`, with 86,400 for each calendar day.
        key: The stream key, or None for an unkeyed stream.
        allocated: The sum of the predicted link counts of the listed pairs.
        total: The median forecast of the number of links in the window, or `allocated` if the
            model does not forecast the total.
        total_interval: An 80% interval `(low, high)` for the total, or None if the model does
            not forecast the total.
        unlisted: The expected number of links between pairs that are not listed. It is in
            addition to the sum of the `expected` column.
        hubs_skipped: The number of high-degree nodes whose neighbours were not proposed as new
            pairs, in order to stay within `max_candidates`.

    >>> from streampred import Engine
    >>> engine = Engine(window=60, model="persistence")
    >>> [forecast] = engine.update_many([1, 2, 61], ["ann", "bob", "cy"], ["bob", "ann", "di"])
    >>> forecast.start, forecast.end, forecast["bob", "ann"], forecast.top(1)
    (60, 120, 2.0, [('ann', 'bob', 2.0)])
    """

    __slots__ = ()

    def __getitem__(self, pair: tuple[Any, Any]) -> float:
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise TypeError("index a forecast with two nodes, as in forecast['ann', 'bob']")
        keys = self.encode_pairs([pair[0]], [pair[1]])
        return float(self.prediction.look_up_values(self.prediction.links, *keys)[0])

    def top(self, count: int = 10) -> list[tuple[Any, Any, float]]:
        """Return `(u, v, links)` for the `count` pairs with the most links, largest first."""
        return self.to_polars(top=count).select("u", "v", "links").rows()

    def to_dict(self, column: str = "links") -> dict[tuple[Any, Any], float]:
        """Return the value of `column` by `(u, v)`, for each listed pair."""
        prediction = self.prediction.drop_model_data()
        prediction.ids = StreamIds(self.names, self.directed)
        return prediction.to_dict(column)

    @override
    def to_polars(
        self, *, top: int | None = None, min_links: float = 0.0, all_pairs: bool = False
    ) -> pl.DataFrame:
        """Return one row per listed pair, by descending `links` and then `probability`.

        The columns are `start`, `end`, `u`, `v` and `links` (the point forecast). A keyed stream
        adds `key`, and a stream with a `horizon` adds `issued_at`. A model may add `probability`
        (of at least one link) and `expected` (the mean link count).

        Args:
            top: The maximum number of rows, or None for no limit.
            min_links: Omit the pairs whose `links` and `probability` are both below this value.
            all_pairs: Include every pair of known nodes, whether or not it is listed.

        Raises:
            InputError: If `all_pairs` is true, and there are more pairs than `max_candidates`.
        """
        return tabulate_forecasts([self], top, min_links, all_pairs, self.has_issued_at)

    def aggregate_links(self, by: str, level: float = 0.8) -> pl.DataFrame:
        """Return the expected number of links of each group pair or node, with an interval.

        The columns are `start`, `end`, `u`, `v`, `expected`, `lower` and `upper`. The sums include
        unlisted pairs.

        Args:
            by: "group" for each pair of the model's `groups`, or "source" or "target" for each
                node.
            level: The probability that the link count is from `lower` to `upper`.
        """
        return build_aggregate_frame([self], by, level)

    def sample_links(self, sample_count: int, seed: int | None = None) -> SampleFrame:
        """Draw `sample_count` random outcomes, with one row `sample`, `t`, `u`, `v` per link.

        The same `seed` gives the same outcomes.

        Raises:
            InputError: If the model is not adaptive.
        """
        return build_sample_frame([self], sample_count, seed)

    def score(self, us: Any, vs: Any) -> Float64s:
        """Return a ranking score for each pair `(us[i], vs[i])`; higher means a likelier link.

        `us` and `vs` are lists, arrays or series of node ids, of equal length. The pairs need not
        be listed. A model that cannot evaluate unlisted pairs gives them 0.
        """
        return self.prediction.score_pairs(*self.encode_pairs(us, vs))

    def chance(self, u: Any, v: Any, at_least: int = 1) -> Any:
        """Return the probability that `u` and `v` have at least `at_least` links in the window.

        The result is a float for two node ids, and an array for two columns of ids.

        Raises:
            InputError: If `at_least` is not a positive integer, or the model is not adaptive.
        """
        if not isinstance(at_least, numbers.Integral) or at_least < 1:
            raise InputError(f"at_least must be a positive integer, not {at_least!r}")
        if isinstance(u, str | bytes) or not hasattr(u, "__len__"):
            return float(self.chance([u], [v], at_least)[0])
        return self.prediction.compute_tail_probability(at_least, *self.encode_pairs(u, v))

    def sample(self, seed: int | None = None) -> SampleFrame:
        """Draw one random outcome of the window, with the columns `u`, `v` and `links`.

        The outcome can include unlisted pairs. The same `seed` gives the same outcome.

        Raises:
            InputError: If the model is not adaptive.
        """
        u_keys, v_keys, links = self.prediction.sample_outcome(np.random.default_rng(seed))
        u, v = decode_pair_ids(self.names, u_keys, v_keys, self.directed)
        frame = pl.DataFrame({"u": u, "v": v, "links": links})
        if self.names.bipartite:
            frame = frame.filter(self.names.are_items(u_keys) != self.names.are_items(v_keys))
        return create_sample_frame(frame, self, sample_count=1)

    def explain(self, u: Any, v: Any, top: int = 5) -> list[FeatureContribution]:
        """Return the `top` features with the largest effect on the pair `(u, v)`, largest first.

        Each result has the label of the `feature`, its `value` for this pair, its mean over the
        listed pairs (`usual`), and the `factor` by which it multiplies the expected link count
        relative to the average listed pair. An unlisted pair has one result, which says so.

        Raises:
            InputError: If the model gives no explanations.
        """
        reasons = self.prediction.explain_pair(*self.encode_pairs([u], [v]))
        return sorted(reasons, key=lambda reason: -abs(math.log(reason.factor + 1e-300)))[:top]

    def communities(self) -> pl.DataFrame:
        """Return the communities of the observation period, with one row per membership.

        The columns are `community` (an id that is stable across forecasts), `node` and `core`
        (whether the node is in the community's core). A bipartite stream adds the boolean `item`.

        Raises:
            InputError: If the model is not the community model.
        """
        communities = self.prediction.get_communities()
        rows = np.lexsort((communities.nodes, ~communities.cores, communities.ids))
        columns = {
            "community": decode_community_ids(communities.ids[rows], communities.names),
            "node": self.names.decode_keys(communities.nodes[rows]),
            "core": communities.cores[rows],
        }
        if self.names.bipartite:
            columns["item"] = self.names.are_items(communities.nodes[rows])
        return pl.DataFrame(columns)

    def between(self, *, min_links: float = 0.0) -> pl.DataFrame:
        """Return the forecast of links between the cores of pairs of communities.

        The columns are the community ids `u` and `v`, `links` and `probability`. Pairs whose
        `links` and `probability` are both below `min_links` are omitted.

        Raises:
            InputError: If the model is not the community model.
        """
        *_, prediction, names = self.prediction.get_communities()
        rows = replace(self, prediction=prediction).select_rows(None, min_links)
        u, v = (decode_community_ids(ids, names) for ids in prediction.pairs.keys(rows))
        return pl.DataFrame(
            {"u": u, "v": v}
            | {name: values[rows] for name, values in prediction.get_columns().items()}
        )

    def summary(self) -> dict[str, object]:
        """Return the attributes above, except `issued_at`, `lead` and `key`, as a dict.

        `allocated` is stored under "links", and the number of listed pairs under "pairs".
        """
        return {
            "start": self.start,
            "end": self.end,
            "pairs": len(self),
            "links": self.allocated,
            "total": self.total,
            "total_interval": self.total_interval,
            "unlisted": self.unlisted,
            "hubs_skipped": self.hubs_skipped,
        }

    # The remaining members are for the package's own use.

    @override
    def _get_forecasts(self) -> Sequence[Forecast]:
        return (self,)

    def __repr__(self) -> str:
        start, end = map(self.style.format_time, (self.start_us, self.end_us))
        return f"<Forecast [{start}, {end}): {self.allocated:,.1f} links over {len(self):,} pairs>"

    def _repr_html_(self) -> str:
        rows = self.get_display_rows(10)
        return render_html_table(f"{self.title}: {self.format_caption(len(rows))}", rows)

    @property
    def title(self) -> str:
        title = f"Forecast for {format_display_period(self.style, self.start_us, self.end_us)}"
        if self.has_issued_at:
            issued = format_display_time(self.style, self.issued_us, names_zone=False)
            title += f", issued at {issued}"
        return title if self.key is None else f"{title}, key {format_cell(self.key)}"

    def get_display_rows(self, top: int, min_links: float = 0.0) -> list[dict[str, Any]]:
        return (
            self.to_polars(top=top, min_links=min_links)
            .select(pl.col("u", "v").cast(pl.String), *self.prediction.get_columns())
            .to_dicts()
        )

    def format_caption(self, row_count: int) -> str:
        caption = f"{row_count:,} of {len(self):,} pairs; {self.total:,.0f} links in total"
        if self.total_interval:
            caption += " (median; 80% interval {:,.0f} to {:,.0f})".format(*self.total_interval)
        if self.hubs_skipped:
            caption += f"; no new pairs through {self.hubs_skipped:,} hub(s)"
        return caption

    def encode_pairs(self, us: Any, vs: Any) -> tuple[Int64s, Int64s]:
        """Encode the node ids `us` and `vs` as node keys, oriented like the prediction's pairs."""
        u_keys = self.names.find_keys(us)
        v_keys = self.names.find_keys(vs, are_items=self.names.bipartite)
        if len(u_keys) != len(v_keys):
            raise InputError(f"us and vs differ in length: {len(u_keys)} and {len(v_keys)}")
        return orient_pairs(u_keys, v_keys, self.directed)


def select_forecast_rows(
    forecasts: Sequence[Forecast], top: int | None, min_links: float, all_pairs: bool
) -> list[tuple[Forecast, Int64s]]:
    """Return the `selections` of `build_forecast_frame` for the arguments of `to_polars`."""
    if all_pairs:
        forecasts = _expand_forecasts(forecasts)
    return [(forecast, forecast.select_rows(top, min_links)) for forecast in forecasts]


def tabulate_forecasts(
    forecasts: Sequence[Forecast],
    top: int | None,
    min_links: float,
    all_pairs: bool,
    has_issued_at: bool,
) -> pl.DataFrame:
    if not forecasts:
        raise InputError("there is no forecast to convert: the horizon has 0 windows")
    selections = select_forecast_rows(forecasts, top, min_links, all_pairs)
    return build_forecast_frame(selections, has_issued_at=has_issued_at)


def _expand_forecasts(forecasts: Sequence[Forecast]) -> list[Forecast]:
    """The limit applies to the rows of a whole horizon, so its windows have equal shares."""
    lead_count = len({forecast.lead_index for forecast in forecasts})
    try:
        return [expand_all_pairs(item, item.max_candidates // lead_count) for item in forecasts]
    except InputError as error:
        if lead_count == 1:
            raise
        raise InputError(f"in each of the horizon's {lead_count:,} windows, {error}") from None
