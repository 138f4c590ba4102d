"""A case of a backtest's report: the models of one source, key and window."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from streampred.data import ScoreAccumulator
from streampred.evaluation.backtest.result import BacktestResult
from streampred.evaluation.backtest.time_sections import create_time_sections
from streampred.evaluation.scoring.result import (
    create_pair_class_section,
    create_pair_sections,
    create_ranking_sections,
    create_score_row,
    create_weight_section,
    number_duplicates,
)
from streampred.reports.document import Section, Tile, create_curve_section, create_section
from streampred.reports.glossary import define_models, define_terms, define_weights
from streampred.reports.series import (
    IN_SECONDS,
    create_excluded_periods,
    create_weight_series,
    describe_times,
)
from streampred.reports.summary import NOT_SCORED, describe_skill

_SECONDS_BY_UNIT = frozendict(days=86_400, hours=3600, minutes=60)
_MIN_POINTS_FOR_WEIGHT_HISTORY = 1000  # with fewer, only the final weights are shown
_WINDOWS_PER_CURVE_POINT = 4  # the ratio of the limits of a time series and of a curve


class Case(NamedTuple):
    """`labels` has the `source`, `key` and `window` that distinguish the case from the others."""

    labels: dict[str, Any]
    reports: Sequence[BacktestResult]

    @property
    def first(self) -> BacktestResult:
        """The report of the model that the summary, the tiles and the tables of pairs describe."""
        return self.reports[0]

    @property
    def name(self) -> str:
        return ", ".join(self.labels.values())

    @property
    def description(self) -> str:
        """The name, in which a key or a window is identified as such."""
        labels = self.labels.items()
        return ", ".join(value if name == "source" else f"{name} {value}" for name, value in labels)

    @property
    def reports_by_name(self) -> dict[str, BacktestResult]:
        names = number_duplicates(report.model for report in self.reports)
        return dict(zip(names, self.reports, strict=True))

    @property
    def scores_by_name(self) -> dict[str, ScoreAccumulator]:
        """The scores of each model, and of persistence even if it is not among them."""
        scores = {name: report.scores for name, report in self.reports_by_name.items()}
        return (
            scores if "persistence" in scores else scores | {"persistence": self.first.persistence}
        )

    def create_content(self, max_points: int) -> dict[str, Any]:
        """Return the case's part of a document, with at most about `max_points` for each line."""
        first, reports = self.first, self.reports_by_name
        if not first.history:
            return {"summary": NOT_SCORED, "tiles": self._create_count_tiles(), "sections": []}
        has_leads = len(first.horizon_scores) > 1
        return {
            "summary": describe_skill(
                first.model, first.scores.overall, first.persistence.overall, first.windows
            )
            + " These scores are for the first lead of the horizon." * has_leads,
            "time_style": describe_times(first.style, first.history[0].start_us),
            "tiles": [
                ("F", first.f_score, first.model),
                ("Baseline F", first.persistence.overall.f_score, "persistence"),
                ("Precision", first.precision),
                ("Recall", first.recall),
                *self._create_count_tiles(),
            ],
            "sections": [
                self._create_model_section(),
                *(_create_lead_sections(reports) if has_leads else ()),
                *create_time_sections(reports, max_points),
                create_pair_class_section(self.scores_by_name),
                *create_ranking_sections(reports, max_points // _WINDOWS_PER_CURVE_POINT),
                *_create_weight_sections(reports, max_points),
                *create_pair_sections(first.model, first.most_active_pairs),
            ],
        }

    def _create_count_tiles(self) -> list[Tile]:
        first = self.first
        return [
            ("Windows", first.windows, f"of {first.window}"),
            # The dropped rows are counted by source, not by key.
            ("Links", first.links, describe_dropped_rows([first]) if first.key is None else ""),
        ]

    def _create_model_section(self) -> Section:
        first, reports = self.first, self.reports_by_name
        rows = [
            create_score_row(name, report.scores)
            | {"average precision": report.average_precision}
            | {"calibration error": report.calibration_error}
            | {"RMSE": report.rmse, "MAE": report.mae}
            for name, report in reports.items()
        ]
        terms = list(rows[0])[1:]
        if "persistence" not in reports:
            rows.append(dict.fromkeys(rows[0]) | create_score_row("persistence", first.persistence))
        note = f"Pooled over all windows from {first.scored_period}"
        if first.overlap > 1:
            note += f". Windows overlap, so every sum counts a link about {first.overlap:g} times"
        if len(first.horizon_scores) > 1:
            note += ". Only the charts by lead cover more than the first lead"
        definitions = define_terms(*terms) + define_models(self.scores_by_name)
        return create_section(
            "Models", f"{note}.", "table", rows, wide=True, definitions=definitions
        )


def describe_dropped_rows(reports: Sequence[BacktestResult]) -> str:
    """Return the counts of the rows that were not used. `reports` has one for each source."""
    self_loops, rejected, filtered = (
        sum(getattr(report, name) for report in reports)
        for name in ("self_loops", "rejected", "filtered")
    )
    text = f"{self_loops:,} self-loops, {rejected:,} rejected"
    return f"{text}, {filtered:,} filtered" if filtered else text


def _create_lead_sections(reports: dict[str, BacktestResult]) -> list[Section]:
    max_lead = max(max(report.by_lead) for report in reports.values())
    unit, unit_seconds = next(
        (item for item in _SECONDS_BY_UNIT.items() if max_lead >= 2 * item[1]), ("seconds", 1)
    )
    f_scores, errors, baseline = {}, {}, {}
    for name, report in reports.items():
        scored = [item for item in report.by_lead.values() if item.windows]
        leads = [item.lead / unit_seconds for item in scored]
        f_scores[name] = leads, [item.f_score for item in scored]
        errors[name] = leads, [item.rmse for item in scored]
        if "persistence" not in reports:
            baseline["persistence"] = leads, [item.persistence.overall.f_score for item in scored]
    return [
        create_curve_section(
            f"{term} by lead",
            "Pooled over all windows.",
            (f"lead in {unit}", axis_title),
            curves,
            define_terms(term, "lead"),
            markers=True,
        )
        for term, axis_title, curves in (
            ("F", "F, from 0 to 1", f_scores | baseline),
            ("RMSE", "RMSE, in links per pair", errors),
        )
    ]


def _create_weight_sections(reports: dict[str, BacktestResult], max_points: int) -> list[Section]:
    sections = []
    for name, report in reports.items():
        samples = report.weight_history and report.weight_history.samples
        if samples and max_points >= _MIN_POINTS_FOR_WEIGHT_HISTORY:
            data = create_weight_series(samples, IN_SECONDS)
            data["excluded"] = create_excluded_periods(report.excluded_us, IN_SECONDS)
            if not math.isclose(
                sum(samples[-1][1].values()), 1
            ):  # a user's weights may be anything
                data |= {"y": "Weight", "percent": False}
            definitions = define_terms("weight") + define_weights(report.model, data["weights"])
            note = "How much each input counts, as the model learns."
            sections.append(
                create_section(f"Weights of {name}", note, "weights", data, definitions=definitions)
            )
        elif report.weights:
            sections.append(create_weight_section(name, report))
    return sections
