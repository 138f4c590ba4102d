"""The sections of a backtest's report that have a time axis."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streampred.evaluation.backtest.result import BacktestResult
from streampred.native import Float64s
from streampred.processing.score_history import SCORE_COLUMNS, create_score_table
from streampred.reports.document import Section, create_section
from streampred.reports.glossary import define_terms
from streampred.reports.series import (
    IN_SECONDS,
    create_excluded_periods,
    create_score_series,
    downsample_scores,
)
from streampred.times import SECOND_US

MAX_WORST_WINDOWS = 20

_MIN_BUSY_SHARE = 0.1  # of the mean link count of the windows that have links
_F_SCORE_COLUMNS = ("start", "end", "tp", "predicted", "appeared")
_TOTAL_COLUMNS = ("start", "end", "appeared", "predicted", "total", "low", "high")


def create_time_sections(reports: Mapping[str, BacktestResult], max_points: int) -> list[Section]:
    """Return the charts over time of one case's `reports`, which are keyed by display name."""
    name, first = next(iter(reports.items()))
    tables = [create_score_table(report.history) for report in reports.values()]
    sampled, windows_per_point = downsample_scores(
        tables, first.step_us, first.excluded_us, max_points
    )
    series = {
        model: create_score_series(table, IN_SECONDS)
        for model, table in zip(reports, sampled, strict=True)
    }
    totals = series[name]
    series.setdefault(
        "persistence",
        totals | {"tp": totals["persistence_tp"], "predicted": totals["persistence_predicted"]},
    )
    step = {"step": first.step_us * windows_per_point / SECOND_US}
    excluded = create_excluded_periods(first.excluded_us, IN_SECONDS)
    exclusion_terms = ["excluded period"] * bool(excluded)
    unit = f"{windows_per_point:,} windows" if windows_per_point > 1 else "window"
    return [
        create_section(
            "F over time",
            f"The points are the F of {name} in each {unit}, and are larger with more links. The"
            " lines are smoothed, so they hide single failures.",
            "fScores",
            {
                "models": [
                    (model, _select_columns(columns, _F_SCORE_COLUMNS) | step)
                    for model, columns in series.items()
                ],
                "point_name": f"each {unit}",
                "excluded": excluded,
            },
            wide=True,
            definitions=define_terms("F", "window", *exclusion_terms),
        ),
        create_section(
            f"Links in each {unit}",
            _explain_totals(name, first),
            "totals",
            _select_columns(totals, _TOTAL_COLUMNS)
            | step
            | {"model": name, "y": f"Links per {unit} of {first.window}", "excluded": excluded},
            wide=True,
            definitions=define_terms(
                "forecast total", "predicted", "80% interval", *exclusion_terms
            ),
        ),
        _create_worst_window_section(name, tables[0]),
    ]


def _select_columns(series: dict[str, list[Any]], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: series[name] for name in names}


def _explain_totals(name: str, report: BacktestResult) -> str:
    if not any(window.total for window in report.history):
        return f"The forecast total of {name} is the sum of the links that it predicted for pairs."
    return (
        f"The forecast total is the median forecast of {name} for all links. It differs from"
        " predicted, which counts only the links assigned to particular pairs, and which F scores."
    )


def _create_worst_window_section(name: str, table: Float64s) -> Section:
    """Return the busy windows with the lowest F. A window with few links scores 0 by chance."""
    columns = dict(zip(SCORE_COLUMNS, table.T, strict=True))
    predicted, appeared = columns["predicted"], columns["appeared"]
    mean_count = appeared.sum() / max(np.count_nonzero(appeared), 1)
    min_count = max(round(_MIN_BUSY_SHARE * mean_count), 1)
    link_counts = predicted + appeared
    f_scores = 2 * columns["tp"] / np.maximum(link_counts, 1)
    baseline_counts = columns["persistence_predicted"] + appeared
    baseline_f_scores = 2 * columns["persistence_tp"] / np.maximum(baseline_counts, 1)
    order = np.lexsort((-link_counts, f_scores))
    rows = [
        {
            "start": IN_SECONDS.convert_time(int(columns["start_us"][index])),
            "F": round(float(f_scores[index]), 5),
            "persistence F": round(float(baseline_f_scores[index]), 5),
            "predicted": round(float(predicted[index]), 4),
            "appeared": int(appeared[index]),
        }
        for index in order[link_counts[order] >= min_count][:MAX_WORST_WINDOWS]
    ]
    return create_section(
        "Worst windows",
        f"The lowest F of {name}, among the windows whose predicted and actual links add up to at"
        f" least {min_count:,}.",
        "table",
        {"rows": rows, "time_columns": ["start"]},
        definitions=define_terms("F", "predicted", "appeared"),
    )
