"""Conversion of forecasts to data frames, in the user's node ids and time format."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from streampred.data.base_forecast import BaseForecast
from streampred.data.names import Names
from streampred.data.pairs import merge_distinct, rank_endpoints
from streampred.native import Int64s
from streampred.times import decode_times


def build_period_columns(
    forecasts: Sequence[BaseForecast], indices: Int64s, whole_times: bool, has_issued_at: bool
) -> dict[str, pl.Series]:
    """Return the columns that identify `forecasts[i]` for each i in `indices`."""
    times_us = np.array([(item.issued_us, item.start_us, item.end_us) for item in forecasts])
    names = ("issued_at", "start", "end")[not has_issued_at :]
    times = decode_times(
        times_us[:, -len(names) :].ravel(), forecasts[0].style, allow_integers=whole_times
    )
    columns = {
        name: times.gather_every(len(names), i).gather(indices) for i, name in enumerate(names)
    }
    if forecasts[0].key is None:
        return columns
    return {"key": pl.Series([forecast.key for forecast in forecasts]).gather(indices)} | columns


def build_forecast_frame(
    selections: Sequence[tuple[BaseForecast, Int64s]],
    *,
    whole_times: bool = True,
    has_issued_at: bool = False,
) -> pl.DataFrame:
    """Return one table for the `(forecast, rows)` in `selections`, in the first's time style."""
    first = selections[0][0]
    indices = np.repeat(np.arange(len(selections)), [len(rows) for _, rows in selections])
    if any(forecast.names.has_string_ids for forecast, _ in selections):
        u, v = _decode_selections(selections)
    else:
        keys = [forecast.prediction.pairs.keys(rows) for forecast, rows in selections]
        u, v = (pl.Series(np.concatenate(parts)) for parts in zip(*keys, strict=True))
    columns = {
        name: np.concatenate(
            [forecast.prediction.get_columns()[name][rows] for forecast, rows in selections]
        )
        for name in first.prediction.get_columns()
    }
    forecasts = [forecast for forecast, _ in selections]
    periods = build_period_columns(forecasts, indices, whole_times, has_issued_at)
    return pl.DataFrame(periods | {"u": u, "v": v} | columns)


def decode_community_ids(ids: Int64s, names: dict[int, str] | None) -> pl.Series:
    if names is None:
        return pl.Series(ids)
    return pl.Series([names.get(id_, str(id_)) for id_ in ids.tolist()], dtype=pl.String)


def decode_pair_ids(
    names: Names, u_keys: Int64s, v_keys: Int64s, directed: bool
) -> tuple[pl.Series, pl.Series]:
    """Return the node ids of pairs of keys.

    Unless `directed`, each pair has the user before the item, or its strings in lexical order.
    """
    if not names.has_string_ids:
        return pl.Series(u_keys), pl.Series(v_keys)
    return _decode_ranks(names, *rank_endpoints(u_keys, v_keys), directed)


def _decode_selections(
    selections: Sequence[tuple[BaseForecast, Int64s]],
) -> tuple[pl.Series, pl.Series]:
    """Like `decode_pair_ids`, but look up each node of a forecast once, not once for each row."""
    first = selections[0][0]
    parts = [forecast.prediction.pairs.select_rows(rows) for forecast, rows in selections]
    names, nodes = first.names, merge_distinct([pairs.nodes for pairs in parts])
    if any(forecast.names is not names for forecast, _ in selections):
        names = Names()
        for (forecast, _), pairs in zip(selections, parts, strict=True):
            names.add_labels(forecast.names.get_labels(pairs.nodes))
    ranks = [nodes.searchsorted(pairs.nodes) for pairs in parts]
    u = np.concatenate([ranks[i].take(pairs.u) for i, pairs in enumerate(parts)])
    v = np.concatenate([ranks[i].take(pairs.v) for i, pairs in enumerate(parts)])
    return _decode_ranks(names, nodes, u, v, first.directed)


def _decode_ranks(
    names: Names, nodes: Int64s, u: Int64s, v: Int64s, directed: bool
) -> tuple[pl.Series, pl.Series]:
    ids = names.decode_sorted_keys(nodes)
    if not directed:
        if names.bipartite:
            is_ordered = names.are_items(nodes)[v]
        else:
            id_ranks = ids.rank("ordinal").to_numpy()
            is_integer = (ids == pl.Series(nodes).cast(pl.String)).to_numpy()
            is_ordered = id_ranks.take(u) < id_ranks.take(v)
            if is_integer.any():
                is_ordered |= is_integer[u] & is_integer[v]
        swap_bits = (u ^ v) * ~is_ordered  # `np.where` is slow for an unpredictable mask
        u, v = u ^ swap_bits, v ^ swap_bits
    return ids.gather(u), ids.gather(v)
