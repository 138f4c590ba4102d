"""Links as column batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, tzinfo
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampred.data.link_counts import ALL_ONES, encode_counts
from streampred.data.names import Names
from streampred.data.node_ids import Labels, encode_ids, encode_items, has_non_integer_id
from streampred.data.pairs import orient_pairs
from streampred.data.stream_keys import StreamKeys
from streampred.errors import InputError
from streampred.native import Int64s, Mask
from streampred.times import TimeStyle, encode_times

_EXPANDED_BATCH_SIZE = 1 << 19


@dataclass(slots=True)
class Links:
    """A batch of links: times in microseconds and two columns of node keys.

    Indexing with a slice, an index array or a mask returns the selected links.
    """

    t_us: Int64s
    u: Int64s
    v: Int64s
    labels: tuple[Labels, ...] = ()  # cover at least the nodes whose ids were strings
    style: TimeStyle = field(default_factory=TimeStyle)
    self_loops: int = 0  # the number dropped while this batch was built
    positions: Int64s | None = None  # each link's line number or offset in a live source
    keys: StreamKeys | None = None  # each link's stream key, if the batch mixes streams
    counts: Int64s | None = None  # the positive number of links in each row, or None for all 1

    @staticmethod
    def from_columns(
        t: Any,
        u: Any,
        v: Any,
        zone: tzinfo = UTC,
        keys: StreamKeys | None = None,
        *,
        count: Any = None,
        bipartite: bool = False,
        keeps_self_loops: bool = False,
    ) -> Links:
        """Validate and encode the columns `t`, `u` and `v`, which are arrays, series or lists.

        >>> links = Links.from_columns([1, 2], ["7", "ann"], [7, "bob"])
        >>> len(links), links.self_loops
        (1, 1)
        """
        if not all(
            hasattr(column, "__len__") and not isinstance(column, str) for column in (t, u, v)
        ):
            raise InputError("t, u and v must be sequences; for one link, call update")
        if not len(t) == len(u) == len(v):
            raise InputError(f"t, u and v differ in length: {len(t)}, {len(u)} and {len(v)}")
        counts = None if count is None else encode_counts(count, len(t))
        return Links.from_encoded_times(
            *encode_times(t, zone),
            u,
            v,
            bipartite=bipartite,
            keys=keys,
            counts=counts,
            keeps_self_loops=keeps_self_loops,
        )

    @staticmethod
    def from_encoded_times(
        t_us: Int64s,
        style: TimeStyle,
        u: Any,
        v: Any,
        positions: Int64s | None = None,
        bipartite: bool = False,
        keys: StreamKeys | None = None,
        *,
        counts: Int64s | None = None,
        keeps_self_loops: bool = False,
    ) -> Links:
        """Encode the node ids `u` and `v`. `v` has items if `bipartite`."""
        u_keys, u_labels = encode_ids(u)
        v_keys, v_labels = encode_items(v) if bipartite else encode_ids(v)
        labels = tuple(part for part in (u_labels, v_labels) if part is not None)
        links = Links(t_us, u_keys, v_keys, labels, style, 0, positions, keys)
        links = links if counts is None else links.apply_counts(counts)
        if keeps_self_loops or (is_distinct := links.u != links.v).all():
            return links
        distinct = links[is_distinct]
        distinct.self_loops = links.link_count - distinct.link_count
        return distinct

    @staticmethod
    def concatenate_columns(parts: Sequence[Links]) -> Links:
        """Concatenate only the times, node keys, stream keys and counts of `parts`."""
        if not parts:
            return Links(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.int64))
        t_us, u, v = map(
            np.concatenate, zip(*[(part.t_us, part.u, part.v) for part in parts], strict=True)
        )
        keys = [part.keys for part in parts if part.keys]
        has_counts = any(part.counts is not None for part in parts)
        return Links(
            t_us,
            u,
            v,
            style=parts[0].style,
            keys=StreamKeys.concatenate_columns(keys) if keys else None,
            counts=np.concatenate([part.get_counts() for part in parts]) if has_counts else None,
        )

    @staticmethod
    def concatenate_batches(parts: Sequence[Links]) -> Links:
        """Concatenate `parts`, including their labels, self-loop counts and source positions."""
        if len(parts) == 1:
            return parts[0]
        links = Links.concatenate_columns([part for part in parts if len(part)])
        links.labels = tuple([*part.labels for part in parts])
        links.self_loops = sum(part.self_loops for part in parts)
        positions = [part.positions for part in parts if part.positions is not None]
        links.positions = np.concatenate(positions) if 0 < len(positions) == len(parts) else None
        return links

    def __len__(self) -> int:
        return len(self.t_us)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Links:
        positions = None if self.positions is None else self.positions[rows]
        keys = self.keys and StreamKeys(self.keys.codes[rows], self.keys.names)
        counts = None if self.counts is None else self.counts[rows]
        t_us, u, v = self.t_us[rows], self.u[rows], self.v[rows]
        return Links(t_us, u, v, self.labels, self.style, 0, positions, keys, counts)

    @property
    def link_count(self) -> int:
        """The number of links, whereas `len` is the number of rows."""
        return len(self) if self.counts is None else int(self.counts.sum())

    @property
    def kernel_counts(self) -> Int64s:
        """The counts in the form that `get_count` reads."""
        return ALL_ONES if self.counts is None else self.counts

    def get_counts(self) -> Int64s:
        return np.ones(len(self), np.int64) if self.counts is None else self.counts

    def apply_counts(self, counts: Int64s) -> Links:
        """Return these links with row `i` standing for `counts[i]` links, which may be 0."""
        links = replace(self, counts=counts if counts.max(initial=0) > 1 else None)
        return links if counts.all() else replace(links[counts > 0], self_loops=self.self_loops)

    def expand_counts(self, period_us: int = 0) -> Iterator[Links]:
        """Yield batches of bounded size with a row per link. A row's links are `period_us` apart.

        >>> [batch] = Links.from_columns([0, 5], [1, 2], [3, 4], count=[3, 1]).expand_counts(20)
        >>> batch.t_us.tolist()
        [0, 20, 40, 5000000]
        """
        if self.counts is None:
            yield self
            return
        end_indices, link_count = np.cumsum(self.counts), self.link_count
        for start in range(0, max(link_count, 1), _EXPANDED_BATCH_SIZE):
            indices = np.arange(start, min(start + _EXPANDED_BATCH_SIZE, link_count))
            rows = end_indices.searchsorted(indices, "right")
            batch = replace(self, counts=None)[rows]
            batch.t_us += (indices - end_indices[rows] + self.counts[rows]) * period_us
            batch.self_loops = 0 if start else self.self_loops
            yield batch

    def slice_rows(self, rows: slice) -> Links:
        """Return `self[rows]`, also slicing the labels if they are aligned with the rows."""
        links = self[rows]
        if [id(labels.keys) for labels in self.labels] == [id(self.u), id(self.v)]:
            links.labels = tuple(labels.slice_rows(rows) for labels in self.labels)
            links.u, links.v = (labels.keys for labels in links.labels)
        return links

    def group_by_key(self) -> Iterator[tuple[str, Links]]:
        """Yield each stream key with its links, which carry only the labels of their own nodes."""
        names, unlabelled = self.build_names(), replace(self, labels=(), keys=None)
        for stream_key, rows in self.keys.group_rows() if self.keys else ():
            links = unlabelled[rows]
            if names.has_string_ids:
                links.labels = (names.get_labels(np.concatenate([links.u, links.v])),)
            yield stream_key, links

    def compute_pair_keys(self, directed: bool = False) -> tuple[Int64s, Int64s]:
        """Return the oriented node keys, salted so that pairs of different streams differ."""
        u_keys, v_keys = orient_pairs(self.u, self.v, directed)
        salt = self.keys.compute_hashes() if self.keys else None
        return (u_keys, v_keys) if salt is None else (u_keys ^ salt, v_keys ^ salt)

    def drop_integer_labels(self) -> Links:
        """Drop the labels if every id is an integer, so that ids read from text stay integers."""
        return self if any(map(has_non_integer_id, self.labels)) else replace(self, labels=())

    def build_names(self) -> Names:
        names = Names()
        names.add_labels(*self.labels)
        return names

    def compact_labels(self) -> Links:
        """Return these links with duplicate labels and the labels of other nodes removed."""
        if not self.labels:
            return self
        names = self.build_names().select_nodes(np.concatenate([self.u, self.v]))
        return replace(self, labels=(names.get_labels(names.get_keys()),))

    def mask_out_nodes(self, keys: Int64s) -> Mask:
        """Return a mask of the links with neither node in `keys`."""
        return ~(np.isin(self.u, keys) | np.isin(self.v, keys))

    def sort_by_time(self) -> Links:
        if (self.t_us[1:] >= self.t_us[:-1]).all():
            return self
        return replace(self[np.argsort(self.t_us, kind="stable")], self_loops=self.self_loops)
