"""The scores and the history that a backtest records."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import polars as pl

from streampred.data import ScoreAccumulator
from streampred.evaluation.scoring.accumulators import RankingAccumulator
from streampred.evaluation.scoring.result import ModelScores
from streampred.processing.score_history import WeightHistory, WindowScore
from streampred.times import TimeStyle, format_display_period


class LeadScores(NamedTuple):
    """The fields of a `Report` that differ between the leads of a horizon."""

    lead: float
    scores: ScoreAccumulator
    ranking: RankingAccumulator
    history: list[WindowScore]
    excluded_us: list[tuple[int, int]]


@dataclass(repr=False)
class BacktestResult(ModelScores):
    """The data of a `Report`, from which its document is built."""

    links: int
    self_loops: int
    style: TimeStyle
    history: list[WindowScore]
    weight_history: WeightHistory | None  # recorded with `details=True`
    most_active_pairs: pl.DataFrame | None  # recorded with `details=True`
    excluded_us: list[tuple[int, int]]  # the periods in which no scored window starts
    window: str
    step_us: int
    overlap: float  # the window divided by the step
    lead: float  # in seconds
    horizon_scores: list[LeadScores]  # empty without a horizon
    source: str = ""
    key: str | None = None
    rejected: int = 0
    filtered: int = 0
    call: str = ""

    @property
    def by_lead(self) -> dict[float, Self]:
        """The report of each lead, by its seconds."""
        return {
            scores.lead: replace(
                self,
                **scores._asdict(),
                horizon_scores=[scores],
                most_active_pairs=self.most_active_pairs if scores.lead == self.lead else None,
            )
            for scores in self.horizon_scores
        } or {self.lead: self}

    @property
    def scored_period(self) -> str | None:
        """The period from the first scored window to the last, for display."""
        if not self.history:
            return None
        return format_display_period(self.style, self.history[0].start_us, self.history[-1].end_us)

    @cached_property
    def persistence(self) -> ScoreAccumulator:
        """The scores of the persistence baseline on the same windows, without RMSE and MAE."""
        pooled = ScoreAccumulator(windows=self.windows)
        for window in self.history:
            assert window.persistence is not None
            pooled.sums += window.persistence.sums
        return pooled

    @property
    def average_precision(self) -> float:
        return self.ranking.average_precision

    @property
    def calibration_error(self) -> float | None:
        return self.ranking.calibration_error

    @property
    def rmse(self) -> float | None:
        return self.scores.rmse

    @property
    def mae(self) -> float | None:
        return self.scores.mae


def get_report_labels(reports: Sequence[BacktestResult]) -> list[dict[str, Any]]:
    """Return each report's `source`, `key` and `window`, omitting those that all reports share.

    A `key` that is set is always included.
    """
    names = [
        name
        for name in ("source", "key", "window")
        if len(values := {getattr(report, name) for report in reports}) > 1
        or (name == "key" and any(values))
    ]
    return [{name: getattr(report, name) for name in names} for report in reports]
