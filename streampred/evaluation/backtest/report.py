"""The result of a backtest."""

from typing import override

import polars as pl

from streampred.evaluation.backtest.result import BacktestResult
from streampred.processing.score_history import WindowScore
from streampred.reports.document import Document, HtmlResult
lazy from streampred.evaluation.backtest.document import create_backtest_document

MAX_NOTEBOOK_POINTS = 2000  # of each line, because a notebook stores every displayed result


class Report(BacktestResult, HtmlResult):
    """One model's scores over a trace. `scores` splits them by class of pair.

    With a horizon, the scores are those of the first lead, and `by_lead` has all leads.
    """

    def __repr__(self) -> str:
        lead = f" at lead {self.lead:,} s" if self.horizon_scores else ""
        return (
            f"<Report {self.model}{lead}: F {self.f_score:.4f}, precision {self.precision:.4f},"
            f" recall {self.recall:.4f} over {self.windows:,} windows>"
        )

    @override
    def to_document(self) -> Document:
        return create_backtest_document([self])

    @override
    def _create_notebook_document(self) -> Document:
        return create_backtest_document([self], max_points=MAX_NOTEBOOK_POINTS)

    def to_dict(self) -> dict[str, object]:
        """Return the scores, weights and link counts as JSON-compatible values."""
        return {
            "model": self.model,
            "source": self.source,
            "key": self.key,
            "window": self.window,
            "lead": self.lead,
            **self.scores.to_dict(),
            "average_precision": self.average_precision,
            "calibration_error": self.calibration_error,
            "rmse": self.rmse,
            "mae": self.mae,
            "weights": self.weights,
            "links": self.links,
            "self_loops": self.self_loops,
            "rejected": self.rejected,
            "filtered": self.filtered,
            "windows_over_budget": sum(bool(window.hubs_skipped) for window in self.history),
        }

    def per_window(self) -> pl.DataFrame:
        """Return one row per lead and scored window, except for those skipped in a long gap."""
        reports = self.by_lead.values()
        rows = [*map(report._create_row, report.history) for report in reports]
        return pl.DataFrame(rows, infer_schema_length=None)

    def _create_row(self, window: WindowScore) -> dict[str, object]:
        scores = window.scores
        subsets = {"new": scores.new, "recurrent": scores.recurrent, **scores.classes}
        return {
            "model": self.model,
            **({"lead": self.lead} if self.horizon_scores else {}),
            "start": self.style.convert_time(window.start_us),
            "end": self.style.convert_time(window.end_us),
            **scores.overall.to_dict(),
            **{f"f_score_{name}": score.f_score for name, score in subsets.items()},
            "hubs_skipped": window.hubs_skipped,
            "rmse": scores.rmse,
            "mae": scores.mae,
            **scores.errors._asdict(),
        }
