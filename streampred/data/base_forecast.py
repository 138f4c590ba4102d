"""The fields of a forecast, for the modules that the methods of `Forecast` call."""

from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import Self

from streampred.data.names import Names
from streampred.data.prediction import Prediction
from streampred.errors import InputError
from streampred.native import Int64s
from streampred.times import SECOND_US, TimeStyle

_UNSET_US = -(2**63)


@dataclass(slots=True, eq=False, repr=False)
class BaseForecast:
    """A prediction with its window and its stream's ids. `Forecast` describes the attributes."""

    start_us: int
    end_us: int
    prediction: Prediction
    names: Names
    style: TimeStyle
    directed: bool
    hubs_skipped: int = 0
    key: str | None = None
    sequence_offset_us: int = 0
    keeps_self_loops: bool = False
    issued_us: int = _UNSET_US  # by default, `lead_us` before the start
    lead_us: int = 0
    lead_index: int = 0  # the position in its horizon
    has_issued_at: bool = False  # whether its tables have that column
    max_candidates: int = 4_000_000  # the limit of `all_pairs`

    def __post_init__(self) -> None:
        if self.issued_us == _UNSET_US:
            self.issued_us = self.start_us - self.lead_us

    @property
    def sequence_us(self) -> int:
        """Increases with each boundary of a stream, even after its clock has been set back."""
        return self.start_us + self.sequence_offset_us

    @property
    def start(self) -> float | datetime:
        return self.style.convert_time(self.start_us)

    @property
    def end(self) -> float | datetime:
        return self.style.convert_time(self.end_us)

    @property
    def issued_at(self) -> float | datetime:
        return self.style.convert_time(self.issued_us)

    @property
    def lead(self) -> float:
        return convert_to_seconds(self.lead_us)

    @property
    def allocated(self) -> float:
        return float(self.prediction.links.sum())

    @property
    def total(self) -> float:
        return self.allocated if self.prediction.total is None else self.prediction.total.median

    @property
    def total_interval(self) -> tuple[float, float] | None:
        total = self.prediction.total
        return None if total is None else (total.low, total.high)

    @property
    def unlisted(self) -> float:
        return self.prediction.unlisted

    def __len__(self) -> int:
        return len(self.prediction.links)

    def replace_prediction(self, prediction: Prediction) -> Self:
        """Like `dataclasses.replace`, which is several times slower."""
        copy = type(self)(*_get_fields(self))
        copy.prediction = prediction
        return copy

    def select_rows(self, top: int | None, min_links: float) -> Int64s:
        """Return the row indices in `prediction` that `to_polars` outputs for these arguments."""
        if top is not None and top < 0:
            raise InputError(f"top must not be negative, not {top}")
        return self.prediction.sort_rows(self.prediction.find_rows_from(min_links), top)


_get_fields = attrgetter(*BaseForecast.__match_args__)


def convert_to_seconds(duration_us: int) -> float:
    """Return an `int` if the duration is a whole number of seconds."""
    return duration_us / SECOND_US if duration_us % SECOND_US else duration_us // SECOND_US
