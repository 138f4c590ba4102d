"""The data frame of sampled outcomes, which also converts to a graph or a matrix."""

import numbers
from typing import Any, ClassVar, Self, override

import polars as pl
lazy import networkx
lazy from scipy import sparse

from streampred.data.base_forecast import BaseForecast
from streampred.data.pandas_frames import ResultFrame
from streampred.errors import InputError
lazy from streampred.data.edge_list import EdgeList, NodeList, convert_to_nodelist, list_sides


class SampleFrame(ResultFrame):
    """A polars data frame of sampled links, or of sampled pairs with their number of `links`.

    The result of `filter`, `head`, `partition_by` or a slice is a `SampleFrame` too.
    """

    # polars gives a derived frame the class of its parent, but not its instance attributes.
    _directed: ClassVar[bool] = False
    _bipartite: ClassVar[bool] = False
    _sample_count: int | None = None  # unknown in a derived frame

    @property
    def nodes(self) -> Any:
        """The sorted ids of the nodes in any row, or `(users, items)` in a bipartite stream."""
        return convert_to_nodelist(list_sides(self, self._bipartite))

    def to_networkx(
        self, nodelist: NodeList | None = None, *, sample: int | None = None
    ) -> networkx.Graph:
        """Return a graph like that of `Forecast.to_networkx`, for the arguments of `to_scipy`.

        An edge's `links` and `weight` are both its number of links.
        """
        return self._build_edge_list(sample).to_networkx(nodelist)

    def to_scipy(
        self, nodelist: NodeList | None = None, *, sample: int | None = None
    ) -> sparse.csr_array:
        """Return a matrix like that of `Forecast.to_scipy`, with each pair's number of links.

        Args:
            nodelist: The order of the rows and columns, by default `nodes`.
            sample: The index of the sample to convert, or None to add up all samples.
        """
        return self._build_edge_list(sample).to_scipy(nodelist)

    @override
    def filter(self, *predicates: Any, **constraints: Any) -> Self:
        return type(self)(super().filter(*predicates, **constraints))

    def _build_edge_list(self, sample: int | None) -> EdgeList:
        rows = self if sample is None else self._select_sample(sample)
        link_count = pl.sum("links") if "links" in rows else pl.len().cast(pl.Int64)
        frame = rows.group_by("u", "v", maintain_order=True).agg(links=link_count)
        return EdgeList(frame, frame["links"], list_sides(self, self._bipartite), self._directed)

    def _select_sample(self, sample: int) -> Self:
        if not isinstance(sample, numbers.Integral) or sample < 0:
            raise InputError(f"sample must be an integer of at least 0, not {sample!r:.60}")
        if self._sample_count is not None and sample >= self._sample_count:
            raise InputError(
                f"sample must be below the sample count of {self._sample_count:,}, not {sample:,}"
            )
        return self.filter(pl.col("sample") == sample if "sample" in self else sample == 0)


class _DirectedSampleFrame(SampleFrame):
    _directed = True


class _BipartiteSampleFrame(SampleFrame):
    _bipartite = True


class _DirectedBipartiteSampleFrame(SampleFrame):
    _directed = _bipartite = True


_FRAME_TYPES: dict[tuple[bool, bool], type[SampleFrame]] = {  # by `(directed, bipartite)`
    (False, False): SampleFrame,
    (True, False): _DirectedSampleFrame,
    (False, True): _BipartiteSampleFrame,
    (True, True): _DirectedBipartiteSampleFrame,
}


def create_sample_frame(
    frame: pl.DataFrame, forecast: BaseForecast, sample_count: int
) -> SampleFrame:
    """Return `frame`, which has `sample_count` outcomes in the stream of `forecast`."""
    samples = _FRAME_TYPES[forecast.directed, forecast.names.bipartite](frame)
    samples._sample_count = sample_count
    return samples
