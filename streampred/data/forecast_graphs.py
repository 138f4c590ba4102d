"""The graph and the matrix of a forecast, or of the sum of a horizon's forecasts."""

from collections.abc import Sequence
from typing import Any

import polars as pl
lazy import networkx
lazy from scipy import sparse

from streampred.data.base_forecast import BaseForecast
from streampred.data.pairs import merge_distinct
from streampred.errors import InputError
lazy from streampred.data.all_pairs import get_node_index
lazy from streampred.data.edge_list import EdgeList, NodeList, convert_to_nodelist, list_sides

_WEIGHT_COLUMNS = ("expected", "links", "probability")


class GraphMixin:
    """Adds `nodes`, `to_networkx` and `to_scipy` to `Forecast` and `Horizon`."""

    __slots__ = ()

    def to_polars(
        self, *, top: int | None = None, min_links: float = 0.0, all_pairs: bool = False
    ) -> pl.DataFrame:
        raise NotImplementedError

    def _get_forecasts(self) -> Sequence[BaseForecast]:
        raise NotImplementedError

    @property
    def nodes(self) -> Any:
        """The sorted ids of the known nodes, or `(users, items)` in a bipartite stream."""
        return convert_to_nodelist(self._list_known_sides())

    def to_networkx(
        self,
        nodelist: NodeList | None = None,
        *,
        weight: str = "expected",
        top: int | None = None,
        min_links: float = 0.0,
        all_pairs: bool = False,
    ) -> networkx.Graph:
        """Return a `Graph`, or a `DiGraph` if directed, with an edge for each pair of `to_polars`.

        An edge has the model's columns and `weight` as attributes. The nodes are those of the
        edges, or of `nodelist`. In a bipartite stream, a node is `("user", id)` or `("item", id)`,
        with the attribute `bipartite` 0 or 1. The arguments are those of `to_scipy`.

        Raises:
            InputError: If NetworkX is not installed.
        """
        edges = self._build_edge_list(weight, top, min_links, all_pairs)
        if nodelist is None:
            edges = edges._replace(sides=list_sides(edges.frame, len(edges.sides) > 1))
        return edges.to_networkx(nodelist)

    def to_scipy(
        self,
        nodelist: NodeList | None = None,
        *,
        weight: str = "expected",
        top: int | None = None,
        min_links: float = 0.0,
        all_pairs: bool = False,
    ) -> sparse.csr_array:
        """Return the adjacency matrix, which is symmetric unless the stream is directed.

        A self-loop is on the diagonal once. A bipartite stream has a row for each user and a
        column for each item. A horizon gives the sum of its windows.

        Args:
            nodelist: The order of the rows and columns, in the form of `nodes`, which is the
                default. Pairs of other nodes are omitted, and an unknown node has no entry.
            weight: The column to use: "expected" (or `links`, if the model has no such column),
                "links" or "probability".
            top, min_links, all_pairs: Select the pairs of each window, as in `to_polars`.
        """
        return self._build_edge_list(weight, top, min_links, all_pairs).to_scipy(nodelist)

    def _build_edge_list(
        self, weight: str, top: int | None, min_links: float, all_pairs: bool
    ) -> EdgeList:
        if weight not in _WEIGHT_COLUMNS:
            raise InputError(
                f"weight must be 'expected', 'links' or 'probability', not {weight!r:.60}"
            )
        forecasts = self._get_forecasts()
        frame = self.to_polars(top=top, min_links=min_links, all_pairs=all_pairs)
        frame = frame.select(name for name in frame.columns if name in ("u", "v", *_WEIGHT_COLUMNS))
        if weight == "probability" and weight not in frame:
            raise InputError("weight cannot be 'probability': this model does not forecast it")
        if len(forecasts) > 1:
            if weight == "probability":
                raise InputError(
                    "weight cannot be 'probability' for several windows, since probabilities do"
                    " not add up: convert one forecast of the horizon"
                )
            frame = frame.drop("probability", strict=False)
            frame = frame.group_by("u", "v", maintain_order=True).sum()
        weights = frame[weight if weight in frame else "links"]
        return EdgeList(frame, weights, self._list_known_sides(), forecasts[0].directed)

    def _list_known_sides(self) -> list[pl.Series]:
        if not (forecasts := self._get_forecasts()):
            return [pl.Series(dtype=pl.Int64)]
        names = forecasts[0].names
        keys = merge_distinct(
            [get_node_index(forecast).keys for forecast in forecasts]
            + [forecast.prediction.pairs.nodes for forecast in forecasts]
        )
        if not names.bipartite:
            return [names.decode_keys(keys).sort()]
        is_item = names.are_items(keys)
        return [names.decode_keys(keys[mask]).sort() for mask in (~is_item, is_item)]
