"""The result of `experiment`, and its report."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, override

import numpy as np
import polars as pl

from streampred.data import ScoreAccumulator
from streampred.evaluation.scoring.result import (
    ModelScores,
    create_pair_class_section,
    create_pair_sections,
    create_ranking_sections,
    create_score_row,
    create_weight_section,
)
from streampred.reports.document import (
    Document,
    HtmlResult,
    Section,
    create_curve_section,
    create_document,
    create_section,
)
from streampred.reports.glossary import define_metrics, define_models, define_terms
from streampred.reports.summary import describe_skill


@dataclass(repr=False)
class Experiment(ModelScores, HtmlResult):
    """The scores on the prediction period.

    `scores` and `weights` are means over `runs`. `ranking` and `most_active_pairs` are from the
    last run.
    """

    runs: list[ScoreAccumulator]
    persistence: ScoreAccumulator
    most_active_pairs: pl.DataFrame
    true_total: bool
    period: str  # the prediction period, for display
    source: str
    call: str
    studies: dict[str, Any]  # "mix" and "correlations", if requested
    mix_metrics: list[str] = field(default_factory=list)

    @property
    def recall_known(self) -> float:
        return self.scores.known.recall

    @property
    def f_score_known(self) -> float:
        return self.scores.known.f_score

    def __repr__(self) -> str:
        return f"<Experiment {self.model}: F {self.f_score:.4f}, known {self.f_score_known:.4f}>"

    def to_dict(self) -> dict[str, Any]:
        """Return the mean scores and their standard `deviation` as JSON-compatible values."""
        run_scores = [scores.to_dict() for scores in self.runs]
        return {
            "model": self.model,
            **aggregate_leaves(run_scores),
            "weights": self.weights,
            "runs": len(self.runs),
            "deviation": aggregate_leaves(run_scores, lambda values: float(np.std(values))),
            **self.studies,
        }

    def describe_skill(self) -> str:
        """Return the sentences that compare the model with the persistence baseline."""
        text = describe_skill(self.model, self.scores.overall, self.persistence.overall)
        return text + " Both were given the true total of links." * self.true_total

    @override
    def to_document(self) -> Document:
        scores_by_model = {self.model: self.scores, "persistence": self.persistence}
        rows = [
            create_score_row(model, scores) | {"known F": scores.known.f_score}
            for model, scores in scores_by_model.items()
        ]
        suffix = f", as the mean of {len(self.runs)} runs" if len(self.runs) > 1 else ""
        note = f"On the prediction period, {self.period}{suffix}."
        definitions = define_terms(*list(rows[0])[1:]) + define_models(scores_by_model)
        sections = [
            create_section("Models", note, "table", rows, wide=True, definitions=definitions),
            create_pair_class_section(scores_by_model),
            *([create_weight_section(self.model, self)] if self.weights else []),
            *create_ranking_sections({self.model: self}),
            *create_pair_sections(self.model, self.most_active_pairs),
            *([self._create_mix_section()] if "mix" in self.studies else []),
            *([self._create_correlation_section()] if "correlations" in self.studies else []),
        ]
        tiles = [
            ("F", self.f_score, self.model),
            ("Baseline F", self.persistence.overall.f_score, "persistence"),
            ("Known F", self.f_score_known, "among nodes that were observed"),
            ("Predicted", self.predicted, "links"),
            ("Appeared", self.appeared, "links"),
        ]
        return create_document(
            "Hold-out experiment",
            self.source,
            self.call,
            summary=self.describe_skill(),
            tiles=tiles,
            sections=sections,
            models=list(scores_by_model),
        )

    def _create_mix_section(self) -> Section:
        mix, (first, second) = self.studies["mix"], self.mix_metrics
        return create_curve_section(
            "Two metrics mixed",
            f"F on the validation period, from {second} alone on the left to {first} alone on the"
            " right, for all pairs and for new and recurrent ones.",
            (f"weight of {first}; the rest goes to {second}", "F, from 0 to 1"),
            {
                name: ([row["alpha"] for row in mix], [row[name] for row in mix])
                for name in ("all", "new", "recurrent")
            },
            define_metrics(self.mix_metrics) + define_terms("F", "new pair", "recurrent pair"),
        )

    def _create_correlation_section(self) -> Section:
        matrix = self.studies["correlations"]
        data = {
            "nodes": list(matrix),
            "links": [list(row.values()) for row in matrix.values()],
            "signed": True,
            "unit": "correlation",
        }
        note = "Between the metrics, over all pairs of the nodes in the training period."
        definitions = define_terms("correlation") + define_metrics(matrix)
        return create_section("Correlations", note, "matrix", data, definitions=definitions)


def _compute_mean(values: list[float]) -> float:
    """Return the mean. Equal `values` keep their type and their exact value."""
    return values[0] if len(set(values)) == 1 else float(np.mean(values))


def aggregate_leaves(
    trees: list[Any], aggregate: Callable[[list[float]], float] = _compute_mean
) -> Any:
    """Apply `aggregate` to the corresponding leaves of nested dicts that have the same keys."""
    if not isinstance(trees[0], dict):
        return aggregate(trees)
    return {key: aggregate_leaves([tree[key] for tree in trees], aggregate) for key in trees[0]}
