"""Queries on one forecast. Results that need a scan of all pairs are cached.

A node's rank is its index in `Pairs.nodes`.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import compress

import numpy as np
import polars as pl
from scipy.cluster import hierarchy

from streampred.data import (
    RANK_BITS,
    Forecast,
    Pairs,
    decode_pair_ids,
    find_indices,
    merge_distinct,
)
from streampred.errors import InputError
from streampred.native import Float64s, Int64s, Mask, argsort_descending
from streampred.protocols import ClosedWindow
from streampred.protocols.updates import ForecastContext, WindowTotal
from streampred.reports.series import format_json_time
from streampred.web.group_matrix import compute_group_cells
from streampred.web.json_values import JsonObject, convert_time_columns, format_times
from streampred.web.node_search import NodeDirectory, create_id_table, search_ids


class ForecastIndex:
    def __init__(
        self, forecast: Forecast, stream_key: str | None, context: ForecastContext | None = None
    ) -> None:
        self.context = context or ForecastContext([WindowTotal.from_forecast(forecast)], None)
        self.forecast, self._prediction = forecast, forecast.prediction
        self._pairs, self._names = forecast.prediction.pairs, forecast.names
        self._v_ranks = self._pairs.v.astype(np.int32)
        self._group_cells: tuple[float, pl.DataFrame] | None = None  # with their level
        low, high = forecast.total_interval or (None, None)
        self.period: JsonObject = {
            "key": stream_key,
            **format_times(forecast.style, start=forecast.start_us, end=forecast.end_us),
            "directed": forecast.directed,
            "bipartite": forecast.names.bipartite,
            "total": forecast.total,
            "low": low,
            "high": high,
        }

    def get_page(self, node: str | None, offset: int, limit: int) -> JsonObject:
        """Return a page of all pairs, or of the pairs of `node`, by descending links."""
        end = offset + limit
        if node is None:
            pair_count, rows = len(self.forecast), self.sorted_rows[offset:end]
        else:
            node_rows = self._find_node_rows(node)
            pair_count, rows = len(node_rows), self._prediction.sort_rows(node_rows, end)[offset:]
        return {
            "pairs": pair_count,
            "next_offset": end if end < pair_count else None,
            "rows": self.format_rows(rows),
        }

    def get_pair(self, u: str, v: str) -> JsonObject:
        node_keys = self.forecast.encode_pairs([u], [v])
        row = _find_pair_row(self._pairs, node_keys)
        fields: JsonObject = {
            name: _get_value(column, row) for name, column in self._prediction.get_columns().items()
        }
        if row < 0 and "probability" in fields:
            fields.update(
                probability=float(self._prediction.score_pairs(*node_keys)[0]), expected=None
            )
        return {"u": u, "v": v, "listed": row >= 0, **fields}

    def explain_pair(self, u: str, v: str) -> list[JsonObject]:
        try:
            return [contribution._asdict() for contribution in self.forecast.explain(u, v, top=6)]
        except InputError:  # the model does not support explanations
            return []

    def get_pair_history(self, u: str, v: str, windows: Sequence[ClosedWindow]) -> JsonObject:
        node_keys = self.forecast.encode_pairs([u], [v])
        return {
            "start": [format_json_time(self.forecast.style, window.start_us) for window in windows],
            **convert_time_columns(
                start=(window.start_us for window in windows),
                end=(window.end_us for window in windows),
            ),
            "predicted": [
                _get_value(window.links, _find_pair_row(window.pairs, node_keys))
                for window in windows
            ],
            "appeared": [
                _get_value(window.appeared.counts, _find_pair_row(window.appeared.pairs, node_keys))
                for window in windows
            ],
        }

    def search_nodes(self, text: str, limit: int, directory: NodeDirectory) -> JsonObject:
        """Return the forecast's nodes that match `text` by descending links, then the others."""
        tables = [self._id_table, directory.table] if text.strip() else [self._id_table]
        ids = search_ids(tables, text, limit)
        is_listed = (self._find_ranks(ids) >= 0).any(axis=0)
        return {"nodes": ids, "unlisted": list(compress(ids, ~is_listed))}

    def get_horizon(self) -> JsonObject:
        style = self.forecast.style
        windows = [
            window._asdict() | format_times(style, start=window.start_us, end=window.end_us)
            for window in self.context.horizon
        ]
        columns = {name: [window[name] for window in windows] for name in windows[0]}
        return columns | format_times(style, issued_at=self.forecast.issued_us)

    def get_group_cells(self, level: float) -> pl.DataFrame:
        """Only the latest level's result is cached."""
        if (cached := self._group_cells) is None or cached[0] != level:
            cached = self._group_cells = level, compute_group_cells(self.forecast, level)
        return cached[1]

    def compute_matrix(self, max_nodes: int) -> JsonObject:
        """Return the expected links among the top pairs' nodes; users by items if bipartite."""
        top_rows = self.sorted_rows[: max_nodes * max_nodes]
        endpoints = np.column_stack(
            [self._pairs.codes[top_rows] >> RANK_BITS, self._v_ranks[top_rows]]
        )
        ranks = np.array(list(dict.fromkeys(endpoints.ravel().tolist())), np.int64)
        if self._names.bipartite:
            is_item = self._names.are_items(self._pairs.nodes[ranks])
            u_ranks, v_ranks = ranks[~is_item][:max_nodes], ranks[is_item][:max_nodes]
        else:
            u_ranks = v_ranks = self._sort_by_cluster(ranks[:max_nodes])
        links = self.get_submatrix(u_ranks, v_ranks)
        if not self.forecast.directed:
            links += self.get_submatrix(v_ranks, u_ranks).T * (u_ranks[:, None] != v_ranks)
        return {
            "nodes": self.decode_ranks(u_ranks).to_list(),
            "columns": self.decode_ranks(v_ranks).to_list(),
            "links": links.round(4).tolist(),
        }

    def get_submatrix(self, u_ranks: Int64s, v_ranks: Int64s) -> Float64s:
        rows = find_indices(self._pairs.codes, (u_ranks[:, None] << RANK_BITS | v_ranks).ravel())
        links = np.where(rows >= 0, self._prediction.get_expected_links()[rows], 0)
        return links.reshape(len(u_ranks), len(v_ranks))

    def _sort_by_cluster(self, ranks: Int64s) -> Int64s:
        if len(ranks) < 3:
            return ranks
        links = self.get_submatrix(ranks, ranks)
        distances = 1 / ((links + links.T)[np.triu_indices(len(ranks), 1)] + 0.05)
        order: Int64s = hierarchy.leaves_list(hierarchy.linkage(distances, "average"))
        return ranks[order]

    @cached_property
    def sorted_rows(self) -> Int64s:
        return self.forecast.select_rows(None, 0)

    @cached_property
    def is_new(self) -> Mask:
        """By row: whether the pair had no link in the observation period."""
        if (observed := self.context.observed) is None:
            return np.zeros(self._pairs.size, bool)
        return observed.find_rows(self._pairs) < 0

    @cached_property
    def new_rows(self) -> Int64s:
        """The rows of the new pairs that may link, in the order of `sorted_rows`."""
        rows = self.sorted_rows
        return rows[(self.is_new & (self._prediction.get_expected_links() > 0))[rows]]

    @cached_property
    def node_links(self) -> Float64s:
        """By rank: the expected links of the node's listed pairs."""
        u_links, v_links = (
            np.bincount(ranks, self._prediction.get_expected_links(), len(self._pairs.nodes))
            for ranks in (self._pairs.u, self._v_ranks)
        )
        return np.add(u_links, v_links, dtype=float)

    @cached_property
    def _id_table(self) -> pl.DataFrame:
        return create_id_table(self.decode_ranks(argsort_descending(self.node_links)))

    def decode_ranks(self, ranks: Int64s) -> pl.Series:
        return self._names.decode_keys(self._pairs.nodes[ranks]).cast(pl.String)

    def _find_ranks(self, ids: list[str]) -> Int64s:
        """Return ranks or -1, by role and id. In a bipartite stream, an id can have both roles."""
        roles = (False, True)[: 1 + self._names.bipartite]
        node_keys = (self._names.find_keys(ids, are_items=are_items) for are_items in roles)
        return np.array([find_indices(self._pairs.nodes, keys) for keys in node_keys])

    def _find_node_rows(self, node: str) -> Int64s:
        row_arrays = [np.arange(0)]
        for rank in self._find_ranks([node]).ravel().tolist():
            if rank >= 0:
                bounds = self._pairs.codes.searchsorted([rank << RANK_BITS, rank + 1 << RANK_BITS])
                row_arrays += np.flatnonzero(self._v_ranks == rank), np.arange(*bounds)
        return merge_distinct(row_arrays)

    def format_rows(self, rows: Int64s) -> list[JsonObject]:
        u_ids, v_ids = decode_pair_ids(self._names, *self._pairs.keys(rows), self.forecast.directed)
        columns = {"u": list(map(str, u_ids)), "v": list(map(str, v_ids))} | {
            name: column[rows].tolist() for name, column in self._prediction.get_columns().items()
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _find_pair_row(pairs: Pairs, node_keys: tuple[Int64s, Int64s]) -> int:
    """Return the row in `pairs` of the one pair in `node_keys`, or -1, in O(log n)."""
    u, v = find_indices(pairs.nodes, np.concatenate(node_keys)).tolist()
    return (
        -1 if min(u, v) < 0 else int(find_indices(pairs.codes, np.array([u << RANK_BITS | v]))[0])
    )


def _get_value(column: Float64s | Int64s, row: int) -> float:
    return float(column[row]) if row >= 0 else 0.0
