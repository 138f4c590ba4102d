"""The stream key of each link in a batch."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from streampred.data.node_ids import encode_ids, format_id
from streampred.native import Int64s, to_int64s


class StreamKeys(NamedTuple):
    """A dictionary-encoded column of stream keys. Like node ids, keys are compared as text.

    >>> keys = StreamKeys.from_column(pl.Series([7, 8, 7]))
    >>> [(key, rows.tolist()) for key, rows in keys.group_rows()]
    [('7', [0, 2]), ('8', [1])]
    """

    codes: Int64s  # indices into `names`
    names: list[str]

    @staticmethod
    def from_column(column: pl.Series) -> StreamKeys:
        distinct = column.unique().sort()
        codes = column.replace_strict(distinct, np.arange(len(distinct)), return_dtype=pl.Int64)
        return StreamKeys(to_int64s(codes.to_numpy()), list(map(format_id, distinct)))

    @staticmethod
    def concatenate_columns(parts: Sequence[StreamKeys]) -> StreamKeys:
        if all(part.names is parts[0].names for part in parts):
            return StreamKeys(np.concatenate([part.codes for part in parts]), parts[0].names)
        mapping: dict[str, int] = {}
        return StreamKeys(
            np.concatenate([part.remap_codes(mapping) for part in parts]), list(mapping)
        )

    def remap_codes(self, mapping: dict[str, int]) -> Int64s:
        """Return each link's code in `mapping`, adding the keys that `mapping` lacks."""
        return to_int64s([mapping.setdefault(name, len(mapping)) for name in self.names])[
            self.codes
        ]

    def compute_hashes(self) -> Int64s:
        """Return a hash of each link's stream key. Checkpoints depend on these values."""
        return (encode_ids(self.names)[0] * 0x5851F42D4C957F2D)[self.codes]

    def count_links(self) -> Int64s:
        return to_int64s(np.bincount(self.codes, minlength=len(self.names)))

    def group_rows(self) -> Iterator[tuple[str, Int64s]]:
        """Yield each key that has links, with the ascending row indices of those links."""
        # numpy uses a radix sort for integers of at most 16 bits.
        order = np.argsort(self.codes.astype(np.min_scalar_type(len(self.names))), kind="stable")
        link_counts = self.count_links()
        stops = link_counts.cumsum().tolist()
        for code in np.flatnonzero(link_counts).tolist():
            yield self.names[code], order[stops[code] - link_counts[code] : stops[code]]
