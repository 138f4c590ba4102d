"""The result of `study_communities`, and its report."""

from dataclasses import dataclass
from typing import Any, override

import polars as pl

from streampred.evaluation.scoring.classification import ClassificationScores
from streampred.reports.document import (
    MAX_BARS,
    MAX_TABLE_ROWS,
    Document,
    HtmlResult,
    Section,
    create_bar_section,
    create_calibration_section,
    create_curve_section,
    create_document,
    create_section,
)
from streampred.reports.glossary import define_features, define_models, define_terms
from streampred.reports.summary import compare_with_baseline

# The column header of each score in the table of methods.
STUDY_COLUMNS = frozendict(
    candidates="candidates",
    positives="linked",
    coverage="coverage",
    auc="AUC",
    average_precision="average precision",
    accuracy="accuracy",
    precision="precision",
    lift="lift",
)


@dataclass(repr=False)
class Study(ClassificationScores, HtmlResult):
    """The scores on the last snapshot. `pairs` has each candidate's probability and outcome."""

    settings: dict[str, object]
    snapshots: dict[str, object]
    importance: dict[str, float]
    baselines: dict[str, ClassificationScores]
    pairs: pl.DataFrame
    test_period: str  # for display
    source: str
    call: str

    def __repr__(self) -> str:
        auc = "no AUC" if self.auc is None else f"AUC {self.auc:.4f}"
        return f"<Study: {auc} over {self.candidates:,} candidates, {self.positives:,} linked>"

    @override
    def to_dict(self) -> dict[str, Any]:
        baselines = {name: scores.to_dict() for name, scores in self.baselines.items()}
        return (
            super().to_dict()
            | self.settings
            | self.snapshots
            | {"importance": self.importance, "baselines": baselines}
        )

    @override
    def to_document(self) -> Document:
        tiles = [
            ("AUC", self.auc),
            ("Average precision", self.average_precision),
            ("Candidates", self.candidates, f"{self.positives:,} linked"),
            ("Coverage", f"{self.coverage:.0%}", "of the pairs that linked"),
        ]
        title = "Between communities" if self.settings["between"] else "Within communities"
        title += ", balanced" if self.settings["balanced"] else ""
        sections = [*self._create_method_sections(), *self._create_candidate_sections()]
        summary = self.describe_skill()
        return create_document(
            title, self.source, self.call, summary=summary, tiles=tiles, sections=sections
        )

    def describe_skill(self) -> str:
        """Return the sentences that compare the ranking with that of a baseline."""
        if self.auc is None:
            return "All or none of the candidates linked, so their ranking cannot be scored."
        baseline, baseline_auc = "random", 0.5
        if (fsf := self.baselines.get("FSF")) and fsf.auc is not None:
            baseline, baseline_auc = "FSF", fsf.auc
        return (
            f"The classifier ranks the pairs that link with an AUC of {self.auc:.3f} out of 1,"
            f" {compare_with_baseline(self.auc, baseline, baseline_auc)}. Its candidates included"
            f" {self.coverage:.0%} of the pairs that linked."
        )

    def _create_method_sections(self) -> list[Section]:
        methods = {str(self.settings["detector"]): self, **self.baselines}
        rows = [
            {"method": method}
            | {header: getattr(scores, name) for name, header in STUDY_COLUMNS.items()}
            for method, scores in methods.items()
        ]
        note = f"The last of {self.snapshots['snapshots']:,} snapshots, {self.test_period}."
        terms = (header for header in STUDY_COLUMNS.values() if header != "precision")
        definitions = [
            *define_terms("snapshot", *terms),
            ("precision", "The share of the candidates with a probability above 0.5 that linked."),
            *define_models(methods),
        ]
        return [
            create_section("Methods", note, "table", rows, wide=True, definitions=definitions),
            create_curve_section(
                "ROC",
                "Each point takes the top-ranked candidates of a method as those that will link."
                " The area under a curve is its AUC.",
                (
                    "false positive rate: share of the unlinked",
                    "true positive rate: share of the linked",
                ),
                {name: scores.curves["roc"] for name, scores in methods.items() if scores.curves},
                define_terms("AUC", "candidates"),
                reference=("random", [0, 1], [0, 1]),
            ),
            create_curve_section(
                "Lift",
                "How many times more often the top-ranked candidates linked than all candidates.",
                ("share of the candidates taken", "lift, as a factor"),
                {name: scores.curves["lift"] for name, scores in methods.items() if scores.curves},
                define_terms("lift", "candidates"),
                reference=("random", [0, 1], [1, 1]),
            ),
        ]

    def _create_candidate_sections(self) -> list[Section]:
        detector = str(self.settings["detector"])
        bin_index = (pl.col("probability") * 10).floor().clip(0, 9).alias("bin")
        means = self.pairs.group_by(bin_index).agg(pl.col("probability", "linked").mean())
        calibration = [column.to_list() for column in means.sort("bin").drop("bin")]
        top_pairs = (
            self.pairs.top_k(MAX_TABLE_ROWS, by="probability")
            .sort("probability", descending=True)
            .with_columns(
                pl.col("u", "v").cast(pl.String),
                linked=pl.when("linked").then(pl.lit("yes")).otherwise(pl.lit("no")),
            )
        )
        return [
            create_bar_section(
                "Importance",
                "The features on which the ranking depends most.",
                "AUC lost when the feature is shuffled",
                {detector: self.importance},
                define_terms("importance", "AUC")
                + define_features("community", list(self.importance)[:MAX_BARS]),
            ),
            create_calibration_section("Each point is one of ten bins.", {detector: calibration}),
            create_section(
                "Most probable pairs", "With whether they linked.", "table", top_pairs.to_dicts()
            ),
        ]
