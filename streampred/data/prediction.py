"""The output of a model."""

import math
import numbers
from collections.abc import Iterator, ValuesView
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast, override

import numpy as np
import polars as pl

from streampred.data.id_pairs import (
    VALUE_COLUMNS,
    IdPairs,
    PairDecoder,
    PairTableMixin,
    read_pair_table,
)
from streampred.data.pairs import NO_PAIRS, Pairs
from streampred.data.state import State
from streampred.errors import InputError
from streampred.native import Float64s, Int64s, Mask, argsort_descending


class Total(NamedTuple):
    """A forecast of the total number of links in a window."""

    median: float
    low: float  # `low` and `high` bound an 80% interval
    high: float
    mean: float
    chance: float  # the probability of at least one link


ZERO_TOTAL = Total(0.0, 0.0, 0.0, 0.0, 0.0)


class FeatureContribution(NamedTuple):
    """The contribution of one feature to the forecast for a pair."""

    feature: str  # the feature's label
    factor: float  # multiplies the expected link count: above 1, the feature raised it
    value: float  # the feature's value for this pair
    usual: float  # its mean over the listed pairs; a geometric mean for neural models


class Communities(NamedTuple):
    """The communities of an observation period. The arrays have one row per membership."""

    ids: Int64s
    nodes: Int64s
    cores: Mask  # whether the node is in the community's core
    between: Prediction  # for pairs of community ids
    names: dict[int, str] | None  # by community id, for user-supplied groups


@dataclass
class Prediction(PairTableMixin):
    """A model's values for `pairs`, with one array element per pair.

    `links` is the point forecast of each pair's link count. The other fields are optional:
    `probability` of at least one link, `expected` (mean) link count, a forecast of the window's
    `total`, and the link count expected of `unlisted` pairs. `memo` is any data that
    `Model.learn` needs when the window closes; if it is None, `learn` is not called.

    `pairs` are an observation's, or a list of `(u, v)` in the user's own ids. They may also be a
    dict of `links` by pair, or a data frame with the columns `u`, `v` and any of the values.
    Without `links`, that is `expected`, or else `probability`.

    >>> Prediction([("ann", "bob")], [2]).to_dict() == Prediction({("ann", "bob"): 2}).to_dict()
    True

    A model subclasses this class to support sampling, explanations or scores for unlisted pairs.
    """

    pairs: Pairs  # or `IdPairs`, until the engine has received the prediction
    links: Float64s = None  # type: ignore[assignment]
    probability: Float64s | None = None
    expected: Float64s | None = None
    total: Total | None = None
    unlisted: float = 0.0
    memo: Any = None
    ids = cast("PairDecoder | None", None)  # not a field: the engine attaches it, and saves none

    if TYPE_CHECKING:
        # The constructor converts its arguments to the types of the fields.
        def __init__(
            self,
            pairs: Any,
            links: Any = None,
            probability: Any = None,
            expected: Any = None,
            total: Total | None = None,
            unlisted: float = 0.0,
            memo: Any = None,
        ) -> None: ...

    def __post_init__(self) -> None:
        self._convert_columns()

    @classmethod
    def from_frame(cls, table: Any, **fields: Any) -> Self:
        """Return `Prediction(table, **fields)`, for a data frame or a dict."""
        return cls(table, **fields)

    from_dict = from_polars = from_pandas = from_frame

    @override
    def to_polars(self) -> pl.DataFrame:
        """Return a row for each pair: `u`, `v`, `links`, and any `probability` and `expected`."""
        pairs: object = self.pairs
        if isinstance(pairs, IdPairs):
            return pl.DataFrame({"u": pairs.u, "v": pairs.v} | self.get_columns())
        if self.ids is None:
            raise InputError("this prediction has only node keys: call to_polars on its forecast")
        return pl.DataFrame(self.ids.decode_pairs(*self.pairs.keys()) | self.get_columns())

    @override
    def _list_columns(self) -> dict[str, list[Any]]:
        pairs: object = self.pairs
        if self.ids is None or isinstance(pairs, IdPairs):
            return PairTableMixin._list_columns(self)
        values = {name: column.tolist() for name, column in self.get_columns().items()}
        return self.ids.list_pairs(*self.pairs.keys()) | values

    def check_values(self) -> None:
        """Raise an `InputError` unless every value is in range, also after an assignment."""
        self._convert_columns()
        if not isinstance(self.total, Total | None):
            raise InputError(f"total must be None or a built-in model's, not {self.total!r:.60}")
        if not (isinstance(self.unlisted, numbers.Real) and 0 <= float(self.unlisted) < math.inf):
            raise InputError(f"unlisted must be finite and at least 0, not {self.unlisted!r:.60}")
        for name, values in self.get_columns().items():
            is_probability = name == "probability"
            is_valid = (values >= 0) & (values <= 1 if is_probability else values < math.inf)
            if not is_valid.all():
                row = int(is_valid.argmin())
                expected = "from 0 to 1" if is_probability else "finite and at least 0"
                raise InputError(f"{name} must be {expected}, but {name}[{row}] is {values[row]}")

    def _convert_columns(self) -> None:
        if not isinstance(self.pairs, (Pairs, IdPairs)):
            self._read_table(self.pairs)
        if self.links is None:
            self.links = self.probability if self.expected is None else self.expected
            if self.links is None:
                raise InputError("a prediction needs values: give links, probability or expected")
        for name in VALUE_COLUMNS:
            if (column := getattr(self, name)) is None:
                continue
            try:
                values = np.ascontiguousarray(column, np.float64)
            except (TypeError, ValueError) as error:
                raise InputError(f"a prediction's {name} must be numbers: {error}") from None
            if values.shape != (self.pairs.size,):
                if np.ndim(column) == 0:  # one value for all pairs
                    setattr(self, name, np.full(self.pairs.size, values[0]))
                    continue
                raise InputError(
                    f"a prediction needs one value for each of its pairs: {name} has shape"
                    f" {np.shape(column)}, but there are {self.pairs.size} pairs"
                )
            setattr(self, name, values)

    def _read_table(self, table: Any) -> None:
        """Take the pairs of `table`, and those of its value columns that were not given."""
        for name in VALUE_COLUMNS:
            if isinstance(values := getattr(self, name), Iterator | ValuesView):
                setattr(self, name, list(values))
        vars(self)["pairs"], columns = read_pair_table(table)
        for name, values in columns.items():
            if getattr(self, name) is None:
                setattr(self, name, values)

    @staticmethod
    def create_empty() -> Prediction:
        return Prediction(NO_PAIRS, np.empty(0))

    def drop_nodes(self, node_keys: Int64s) -> tuple[Prediction, Int64s]:
        """Return a copy without model data or the pairs of `node_keys`, and its rows in this."""
        pairs, rows = self.pairs.drop_nodes(node_keys)
        columns = {name: values[rows] for name, values in self.get_columns().items()}
        return Prediction(pairs, total=self.total, unlisted=self.unlisted, **columns), rows

    def erase_nodes(self, node_keys: Int64s) -> Prediction:
        """Return a copy without `node_keys`. A built-in subclass keeps its data on other nodes."""
        return self.drop_nodes(node_keys)[0]

    def export_model_data(self) -> State | None:
        """Return the fields of a built-in subclass, for its model's `import_model_data`."""
        return None

    def drop_memo(self) -> Self:
        """Return a shallow copy without `memo`, so that a forecast retains no training data."""
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__, memo=None)
        return copy

    def drop_model_data(self) -> Prediction:
        """Return a base `Prediction` without `memo` or subclass data, which scoring never uses."""
        return Prediction(
            self.pairs, self.links, self.probability, self.expected, self.total, self.unlisted
        )

    def get_columns(self) -> dict[str, Float64s]:
        columns = {"links": self.links, "probability": self.probability, "expected": self.expected}
        return {name: values for name, values in columns.items() if values is not None}

    def find_rows_from(self, minimum: float) -> Int64s:
        """Return the rows whose `links` or `probability` is at least `minimum`."""
        links, probability = self.links, self.probability
        values = links if probability is None else np.maximum(links, probability)
        return np.flatnonzero(values >= minimum)

    def sort_rows(self, rows: Int64s, top: int | None = None) -> Int64s:
        """Sort `rows` stably by descending `links`, then `probability`; return the first `top`."""
        columns = [values for values in (self.links, self.probability) if values is not None]
        if top is not None and top < len(rows):
            rows = rows[_find_top_indices(columns, rows, top)]
        for values in reversed(columns):
            rows = rows[argsort_descending(values[rows])]
        return rows

    def look_up_values(self, values: Float64s, u_keys: Int64s, v_keys: Int64s) -> Float64s:
        """Return the element of the column `values` for each pair, or 0 for an unlisted pair."""
        rows = self.pairs.find_rows_by_keys(u_keys, v_keys)
        result = np.zeros(len(rows))
        result[rows >= 0] = values[rows[rows >= 0]]
        return result

    def get_expected_links(self) -> Float64s:
        return self.links if self.expected is None else self.expected

    def score_pairs(self, u_keys: Int64s, v_keys: Int64s) -> Float64s:
        """Return a ranking score for each pair. A higher score means that a link is more likely."""
        values = self.links if self.probability is None else self.probability
        return self.look_up_values(values, u_keys, v_keys)

    def compute_tail_probability(self, count: int, u_keys: Int64s, v_keys: Int64s) -> Float64s:
        """Return each pair's probability of having at least `count` links."""
        raise InputError("this forecast's model has no count distribution: use the adaptive model")

    def sample_outcome(self, rng: np.random.Generator) -> tuple[Int64s, Int64s, Int64s]:
        """Draw one outcome of the window, as `(u_keys, v_keys, link_counts)`."""
        raise InputError("this forecast's model cannot draw samples: use the adaptive model")

    def explain_pair(self, u_keys: Int64s, v_keys: Int64s) -> list[FeatureContribution]:
        """Return the feature contributions for one pair, listed or not, in any order."""
        [row] = self.pairs.find_rows_by_keys(u_keys, v_keys)
        if row >= 0:
            return self.explain_row(row)
        values = self.links if self.probability is None else self.probability
        factor = float(
            self.score_pairs(u_keys, v_keys)[0] / (values.mean() if values.any() else 1.0)
        )
        return [
            FeatureContribution("not listed: no recent links or close neighbours", factor, 0.0, 1.0)
        ]

    def explain_row(self, row: int) -> list[FeatureContribution]:
        raise InputError("this forecast's model gives no explanations: use the adaptive model")

    def get_communities(self) -> Communities:
        raise InputError("this forecast's model finds no communities: use the community model")


def _find_top_indices(columns: list[Float64s], rows: Int64s, top: int) -> Int64s:
    """Return the ascending indices into `rows` of the `top` largest. Later columns break ties."""
    if not (top and columns):
        return np.arange(top)
    values = columns[0][rows]
    threshold = np.partition(values, -top)[-top]
    above, tied = np.flatnonzero(values > threshold), np.flatnonzero(values == threshold)
    tied = tied[_find_top_indices(columns[1:], rows[tied], top - len(above))]
    return np.sort(np.append(above, tied))
