"""Conversion of a table of pairs to a NetworkX graph or a SciPy sparse matrix."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
import polars as pl
lazy import networkx
lazy from scipy import sparse

from streampred import extras
from streampred.data.names import Names
from streampred.data.node_ids import encode_ids
from streampred.errors import InputError
from streampred.native import Int64s

# Node ids in order or, in a bipartite stream, the pair `(users, items)` of such lists.
type NodeList = Iterable[Any]


class EdgeList(NamedTuple):
    """Distinct pairs, with the nodes that they refer to."""

    frame: pl.DataFrame  # `u`, `v`, and a column for each edge attribute
    weights: pl.Series  # by row of `frame`
    sides: list[pl.Series]  # sorted distinct ids: all nodes, or the users and then the items
    directed: bool

    def to_scipy(self, nodelist: NodeList | None) -> sparse.csr_array:
        """Return the adjacency matrix or, for two `sides`, the biadjacency matrix."""
        sides, u, v, rows = self._index_endpoints(nodelist)
        weights = self.weights.to_numpy()[rows]
        if not self.directed and len(sides) == 1:
            is_mirrored = u != v
            u, v = np.append(u, v[is_mirrored]), np.append(v, u[is_mirrored])
            weights = np.append(weights, weights[is_mirrored])
        shape = len(sides[0]), len(sides[-1])
        # The sparse estimators of scikit-learn refuse 64-bit indices.
        index_type = sparse.get_index_dtype(maxval=max(shape))
        matrix = sparse.csr_array((weights, (u.astype(index_type), v.astype(index_type))), shape)
        matrix.eliminate_zeros()
        return matrix

    def to_networkx(self, nodelist: NodeList | None) -> networkx.Graph:
        """Return a graph with the nodes of `nodelist`, by default those of `sides`."""
        extras.require_library("networkx", "networkx", "to_networkx")
        sides, u, v, rows = self._index_endpoints(nodelist)
        graph = networkx.DiGraph() if self.directed else networkx.Graph()
        if len(sides) == 1:
            graph.add_nodes_from(sides[0])
        else:  # a user and an item can have the same id
            for index, role in enumerate(("user", "item")):
                sides[index] = [(role, node) for node in sides[index]]
                graph.add_nodes_from(sides[index], bipartite=index)
        attributes = self.frame.with_columns(weight=self.weights).drop("u", "v")[rows]
        sources = map(sides[0].__getitem__, u.tolist())
        targets = map(sides[-1].__getitem__, v.tolist())
        graph.add_edges_from(zip(sources, targets, attributes.iter_rows(named=True), strict=True))
        return graph

    def _index_endpoints(
        self, nodelist: NodeList | None
    ) -> tuple[list[list[Any]], Int64s, Int64s, Int64s]:
        """Return the nodes of each side, and the indices `u`, `v` and row of each pair in them."""
        known_sides = self.sides
        if nodelist is None:
            sides = [ids.to_list() for ids in known_sides]
            indices = [np.arange(len(ids)) for ids in known_sides]
        else:
            sides = _split_nodelist(nodelist)
            if not any(map(len, known_sides)):  # without a link, a stream may be of either kind
                known_sides = known_sides[:1] * len(sides)
            _check_side_count(len(sides), len(known_sides))
            indices = list(map(_find_node_indices, known_sides, sides, strict=True))
        u, v = (
            self.frame[name]
            .replace_strict(known_sides[side], indices[side], default=-1, return_dtype=pl.Int64)
            .to_numpy()
            for name, side in (("u", 0), ("v", -1))
        )
        rows = np.flatnonzero((u >= 0) & (v >= 0))
        return sides, u[rows], v[rows], rows


def list_sides(frame: pl.DataFrame, bipartite: bool) -> list[pl.Series]:
    """Return the `sides` of an `EdgeList` for the nodes in the columns `u` and `v`."""
    sides = [frame["u"], frame["v"]] if bipartite else [pl.concat([frame["u"], frame["v"]])]
    return [ids.unique().sort() for ids in sides]


def convert_to_nodelist(sides: list[pl.Series]) -> Any:
    """Return `sides` in the form of a `NodeList`."""
    return tuple(ids.to_list() for ids in sides) if len(sides) > 1 else sides[0].to_list()


def _split_nodelist(nodelist: NodeList) -> list[list[Any]]:
    nodes = _list_nodes(nodelist)
    is_pair = len(nodes) == 2 and all(map(_is_collection, nodes))
    return list(map(_list_nodes, nodes)) if is_pair else [nodes]


def _list_nodes(nodes: object) -> list[Any]:
    if isinstance(nodes, str | bytes) or not isinstance(nodes, Iterable):
        raise InputError(f"nodelist must be a list of node ids, not {nodes!r:.60}")
    return list(nodes.tolist() if isinstance(nodes, np.ndarray) else nodes)


def _is_collection(value: object) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes)


def _check_side_count(side_count: int, expected_count: int) -> None:
    if side_count < expected_count:
        raise InputError("in a bipartite stream, nodelist must be a pair of lists: (users, items)")
    if side_count > expected_count:
        raise InputError("nodelist must be one list of node ids, as the stream is not bipartite")


def _find_node_indices(known_ids: pl.Series, nodes: list[Any]) -> Int64s:
    """Return each known id's index in `nodes`, or -1. Ids match as in `forecast[u, v]`."""
    names, (known_keys, labels) = Names(), encode_ids(known_ids)
    if labels is not None:
        names.add_labels(labels)
    keys = pl.Series(names.find_keys(nodes))
    if keys.n_unique() < len(keys):
        raise InputError(f"nodelist repeats the node {nodes[keys.is_duplicated().arg_true()[0]]!r}")
    indices = pl.Series(known_keys).replace_strict(
        keys, np.arange(len(keys)), default=-1, return_dtype=pl.Int64
    )
    return indices.to_numpy()
