"""A request for recommendations, and its result."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import polars as pl

from streampred.data.pandas_frames import PandasMixin


class RecommendationRequest(NamedTuple):
    node: Any
    k: int = 10
    direction: str = "out"
    new_only: bool = False
    exclude: Collection[Any] = ()
    stream_key: str | None = None


class Recommendations(list[tuple[Any, float]], PandasMixin):
    """A list of `(node, probability)`, the most probable first.

    `is_fallback` is true if the queried node has no link, so that they are the recently popular.
    """

    def __init__(self, items: Iterable[tuple[Any, float]] = (), is_fallback: bool = False) -> None:
        super().__init__(items)
        self.is_fallback = is_fallback

    def to_polars(self) -> pl.DataFrame:
        """Return a data frame with the columns `node` and `probability`."""
        nodes = pl.Series([node for node, _ in self], dtype=None if self else pl.String)
        probabilities = pl.Series([probability for _, probability in self], dtype=pl.Float64)
        return pl.DataFrame({"node": nodes, "probability": probabilities})

    def __repr__(self) -> str:
        return super().__repr__() + "  # by popularity: the node is unseen" * self.is_fallback
