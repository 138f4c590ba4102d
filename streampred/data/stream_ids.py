"""Links and pair counts that know their stream's node ids, for a user's hooks and callbacks."""

from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self, override

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streampred.data.forecast_tables import decode_pair_ids
from streampred.data.id_pairs import IdPairs, Pair, PairTableMixin
from streampred.data.links import Links
from streampred.data.names import Names
from streampred.data.node_ids import encode_ids, encode_items, has_non_integer_id
from streampred.data.pairs import PairCounts, Pairs, orient_pairs, rank_endpoints
from streampred.data.prediction import Prediction
from streampred.errors import InputError
from streampred.native import Int64s
from streampred.times import decode_times


class StreamIds(NamedTuple):
    """Converts between a stream's node keys and the ids that its forecasts show."""

    names: Names
    directed: bool
    keeps_integers: bool = False  # outside frames, although the stream now has string ids too

    def decode_pairs(self, u_keys: Int64s, v_keys: Int64s) -> dict[str, pl.Series]:
        """Return the columns `u` and `v`. An undirected pair has the same order in every table."""
        u_keys, v_keys = orient_pairs(u_keys, v_keys, self.directed)
        u, v = decode_pair_ids(self.names, u_keys, v_keys, self.directed)
        return {"u": u, "v": v}

    def list_pairs(self, u_keys: Int64s, v_keys: Int64s) -> dict[str, list[Any]]:
        """Like `decode_pairs`, without the fixed cost of polars and with one string per node."""
        u_keys, v_keys = orient_pairs(u_keys, v_keys, self.directed)
        if not self.names.has_string_ids:
            return {"u": u_keys.tolist(), "v": v_keys.tolist()}
        nodes, u, v = rank_endpoints(u_keys, v_keys)
        ids = np.array(self.names.decode_list(nodes), object)
        is_integer = ids == np.array([*map(str, nodes.tolist())], object)
        if not self.directed:
            if self.names.bipartite:
                is_ordered = self.names.are_items(nodes)[v]
            else:
                is_ordered = (ids[u] < ids[v]) | (is_integer[u] & is_integer[v])
            u, v = np.where(is_ordered, u, v), np.where(is_ordered, v, u)
        if self.keeps_integers:
            ids[is_integer] = nodes[is_integer].tolist()
        return {"u": ids[u].tolist(), "v": ids[v].tolist()}

    def select_nodes(self, node_keys: Int64s) -> StreamIds:
        """Unlike `Names.select_nodes`, this takes no time for the stream's other nodes."""
        names = Names()
        if self.names.has_string_ids:
            names.add_labels(self.names.get_labels(np.unique(node_keys)))
        return self._replace(names=names)

    def encode_prediction(
        self, prediction: Prediction, pairs: IdPairs, keeps_self_loops: bool
    ) -> tuple[Prediction, bool]:
        """Return a copy of `prediction` in node keys, and whether a pair had conflicting values.

        A repeated pair gets its largest values. Ids that the stream lacks are added to `names`.
        """
        u_keys = self._encode_ids(pairs.u, are_items=False)
        v_keys = self._encode_ids(pairs.v, are_items=self.names.bipartite)
        is_listed = slice(None) if keeps_self_loops else u_keys != v_keys
        encoded, has_conflict = copy(prediction), False
        encoded.pairs, rows = Pairs.factorize_keys(
            *orient_pairs(u_keys[is_listed], v_keys[is_listed], self.directed)
        )
        for name, values in prediction.get_columns().items():
            np.maximum.at(merged := np.zeros(encoded.pairs.size), rows, values[is_listed])
            has_conflict |= bool((merged[rows] != values[is_listed]).any())
            setattr(encoded, name, merged)
        return encoded, has_conflict

    def _encode_ids(self, ids: pl.Series, are_items: bool) -> Int64s:
        keys, labels = encode_items(ids) if are_items else encode_ids(ids)
        if labels is not None and self.names.has_string_ids:
            self.names.add_labels(labels)
        elif labels is not None and has_non_integer_id(labels):
            # A label would turn every id of the stream into a string.
            node = ids.filter(ids.cast(pl.String) != pl.Series(keys).cast(pl.String))[0]
            raise InputError(f"it has the node {node!r}, but the stream's node ids are integers")
        return keys


class NamedPairCounts(PairTableMixin, PairCounts):
    """Iterates as `(u, v, links)`. `counts[u, v]` is a pair's link count, in either order."""

    ids: StreamIds

    @classmethod
    def from_counts(cls, counts: PairCounts, ids: StreamIds) -> Self:
        named = cls(counts.pairs, counts.counts, counts.total)
        named.ids = ids
        return named

    @override
    def to_polars(self) -> pl.DataFrame:
        """Return a row for each pair, with the columns `u`, `v` and `links`."""
        return pl.DataFrame(self.ids.decode_pairs(*self.pairs.keys()) | {"links": self.counts})

    @override
    def drop_nodes(self, keys: Int64s) -> Self:
        return self.from_counts(super().drop_nodes(keys), self.ids)

    def keys(self) -> list[Pair]:
        return list(self._counts_by_pair)

    @override
    def __getitem__(self, pair: Any) -> Any:
        if not (isinstance(pair, tuple) and len(pair) == 2):
            raise TypeError("index pair counts with two nodes, as in linked['ann', 'bob']")
        is_ordered = self.ids.directed or self.ids.names.bipartite
        counts = self._counts_by_pair
        return counts.get(pair) or (0 if is_ordered else counts.get(pair[::-1], 0))

    @override
    def __contains__(self, pair: object) -> bool:
        return bool(self[pair])

    @override
    def __len__(self) -> int:
        return self.pairs.size

    @override
    def __repr__(self) -> str:
        return f"<PairCounts: {self.total} links over {len(self)} pairs>"

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        counts = PairCounts(self.pairs, self.counts, self.total)
        return self.from_counts, (counts, self.ids.select_nodes(self.pairs.nodes))

    @override
    def _list_columns(self) -> dict[str, list[Any]]:
        return self.ids.list_pairs(*self.pairs.keys()) | {"links": self.counts.tolist()}

    @cached_property
    def _counts_by_pair(self) -> dict[Pair, int]:
        return self.to_dict()


@dataclass(slots=True)
class NamedLinks(Links, PairTableMixin):
    """Iterates as `(t, u, v)`, with a fourth element if `counts` is not None."""

    ids: StreamIds = field(kw_only=True, repr=False)

    @classmethod
    def from_links(cls, links: Links, ids: StreamIds) -> Self:
        # Without `labels`, which cover a whole batch and so can name the nodes of later links.
        return cls(links.t_us, links.u, links.v, style=links.style, counts=links.counts, ids=ids)

    @override
    def to_polars(self) -> pl.DataFrame:
        """Return the columns `t`, `u` and `v`, and `links` if `counts` is not None."""
        columns = {"t": decode_times(self.t_us, self.style)} | self.ids.decode_pairs(self.u, self.v)
        return pl.DataFrame(columns | ({} if self.counts is None else {"links": self.counts}))

    @override
    def to_dict(self, column: str = "links") -> dict[Pair, Any]:
        """Return the number of links by `(u, v)`, in order of first occurrence."""
        pairs, rows = Pairs.factorize_keys(*orient_pairs(self.u, self.v, self.ids.directed))
        counts = np.bincount(rows, self.counts).astype(np.int64)
        # The order by node key would make the order of a model's dict depend on the batches.
        order = np.argsort(np.unique(rows, return_index=True)[1])
        ordered = PairCounts(Pairs(pairs.nodes, pairs.codes[order]), counts[order], self.link_count)
        return NamedPairCounts.from_counts(ordered, self.ids).to_dict(column)

    @override
    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        return self.from_links(Links.__getitem__(self, rows), self.ids)

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        links = Links.__getitem__(self, slice(None))
        return self.from_links, (links, self.ids.select_nodes(np.append(self.u, self.v)))

    @override
    def _list_columns(self) -> dict[str, list[Any]]:
        times = decode_times(self.t_us, self.style).to_list()
        columns = {"t": times} | self.ids.list_pairs(self.u, self.v)
        return columns | ({} if self.counts is None else {"links": self.counts.tolist()})
