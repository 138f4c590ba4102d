"""The attributes and report sections that backtests and hold-out experiments share."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from streampred.data import ScoreAccumulator
from streampred.evaluation.scoring.accumulators import RankingAccumulator
from streampred.evaluation.scoring.pair_scores import TOP_PAIR_COUNT
from streampred.processing.score_history import flatten_weights
from streampred.reports.document import (
    MAX_BARS,
    MAX_TABLE_ROWS,
    Section,
    create_bar_section,
    create_calibration_section,
    create_curve_section,
    create_section,
)
from streampred.reports.glossary import define_terms, define_weights

MAX_CURVE_POINTS = 500
_PAIR_CLASS_TERMS = (
    "new pair",
    "recurrent pair",
    "class C1",
    "class C2",
    "class C3",
    "observation period",
)


@dataclass(repr=False)
class ModelScores:
    """One model's `scores`, with the overall values as attributes."""

    model: str
    scores: ScoreAccumulator
    ranking: RankingAccumulator
    weights: dict[str, object]

    @property
    def windows(self) -> int:
        return self.scores.windows

    @property
    def predicted(self) -> float:
        return self.scores.overall.predicted

    @property
    def appeared(self) -> int:
        return self.scores.overall.appeared

    @property
    def precision(self) -> float:
        return self.scores.overall.precision

    @property
    def recall(self) -> float:
        return self.scores.overall.recall

    @property
    def f_score(self) -> float:
        return self.scores.overall.f_score


def number_duplicates(names: Iterable[str]) -> list[str]:
    """Return `names`, with a number after each repetition.

    >>> number_duplicates(["ewma", "linear", "ewma"])
    ['ewma', 'linear', 'ewma 2']
    """
    counts, distinct_names = Counter[str](), []
    for name in names:
        counts[name] += 1
        distinct_names.append(f"{name} {counts[name]}" if counts[name] > 1 else name)
    return distinct_names


def create_score_row(model: str, scores: ScoreAccumulator) -> dict[str, Any]:
    score = scores.overall
    ratios = {"F": score.f_score, "precision": score.precision, "recall": score.recall}
    return {"model": model, **ratios, "predicted": score.predicted, "appeared": score.appeared}


def create_pair_class_section(scores_by_model: Mapping[str, ScoreAccumulator]) -> Section:
    f_scores = {
        model: {"new": scores.new.f_score, "recurrent": scores.recurrent.f_score}
        | {f"class {name}": score.f_score for name, score in scores.classes.items()}
        for model, scores in scores_by_model.items()
    }
    first_scores = next(iter(scores_by_model.values()))
    new_fraction = first_scores.new.appeared / max(first_scores.overall.appeared, 1)
    note = (
        f"New pairs had no link in the observation period, and account for {new_fraction:.0%} of"
        " the links. The classes divide pairs of two active nodes by their links in that period."
    )
    definitions = define_terms("F", *_PAIR_CLASS_TERMS)
    return create_bar_section(
        "New against recurrent pairs", note, "F, from 0 to 1", f_scores, definitions
    )


def create_ranking_sections(
    results: Mapping[str, ModelScores], max_points: int = MAX_CURVE_POINTS
) -> list[Section]:
    """Return the charts of how `results`, which are keyed by display name, rank pairs."""
    max_points = min(max_points, MAX_CURVE_POINTS)
    rankings = {name: result.ranking for name, result in results.items()}
    sections = [
        create_curve_section(
            "Precision and recall",
            "Pairs are ranked by probability, or else by predicted links. Each point takes the"
            " top-ranked pairs as those that will link. Higher is better.",
            ("recall: share of the linked pairs found", "precision: share that linked"),
            {
                name: ranking.compute_precision_recall_curve(max_points)
                for name, ranking in rankings.items()
            },
            define_terms("average precision", "probability"),
        ),
        create_calibration_section(
            "It covers the models that give probabilities, and probabilities above 0.05.",
            {name: ranking.compute_calibration_curve() for name, ranking in rankings.items()},
        ),
    ]
    return [section for section in sections if section["data"]["curves"]]


def create_weight_section(name: str, result: ModelScores) -> Section:
    by_size = sorted(flatten_weights(result.weights).items(), key=lambda item: -item[1])
    weights = {input_name: round(weight, 5) for input_name, weight in by_size[:MAX_BARS]}
    note = "The final values" + f", for the largest {MAX_BARS}" * (len(by_size) > MAX_BARS)
    definitions = define_terms("weight") + define_weights(result.model, weights)
    return create_bar_section(
        f"Weights of {name}", f"{note}.", "weight", {name: weights}, definitions
    )


def create_pair_sections(model: str, most_active: pl.DataFrame | None) -> list[Section]:
    if most_active is None:
        return []
    most_active = most_active.rename({"f_score": "F"}).with_columns(
        pl.col("predicted", "F").round(5)
    )
    tables = [
        ("Most active pairs", f"With the links that {model} predicted.", most_active),
        (
            "Best-predicted pairs",
            f"By {model}, of the {TOP_PAIR_COUNT} most active.",
            most_active.sort("F", descending=True, maintain_order=True),
        ),
    ]
    definitions = define_terms("appeared", "predicted", "F")
    return [
        create_section(
            title, note, "table", pairs.head(MAX_TABLE_ROWS).to_dicts(), definitions=definitions
        )
        for title, note, pairs in tables
    ]
