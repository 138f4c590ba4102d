"""The HTML report of backtests: one case, or an overview of several cases and each of them."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import batched
from typing import Any

from streampred.data import ScoreAccumulator
from streampred.evaluation.backtest.case import Case, describe_dropped_rows
from streampred.evaluation.backtest.result import BacktestResult, get_report_labels
from streampred.evaluation.scoring.result import create_score_row
from streampred.reports.document import (
    MAX_BARS,
    Document,
    Section,
    Tile,
    create_bar_section,
    create_document,
    create_section,
)
from streampred.reports.glossary import define_models, define_terms
from streampred.reports.summary import (
    NOT_SCORED,
    describe_baseline,
    describe_skill,
    format_count,
    is_better,
)

# The points of each line. Above its share of the total, a case's adjacent windows are summed.
MAX_CHART_POINTS, MIN_CHART_POINTS, TOTAL_CHART_POINTS = 6000, 100, 30_000


def create_backtest_document(
    reports: Sequence[BacktestResult], model_count: int = 1, max_points: int | None = None
) -> Document:
    """Return the document of `reports`, which has `model_count` consecutive ones for each case."""
    cases = _group_cases(reports, model_count)
    max_points = min(
        max_points or MAX_CHART_POINTS, max(MIN_CHART_POINTS, TOTAL_CHART_POINTS // len(cases))
    )
    contents = [case.create_content(max_points) for case in cases]
    first, sources = reports[0], {report.source for report in reports}
    subtitle = first.source if len(sources) == 1 else format_count(len(sources), "source")
    models = list(cases[0].reports_by_name)
    if len(cases) == 1:
        subtitle += "" if first.key is None else f", key {first.key}"
        return create_document("Backtest", subtitle, first.call, models=models, **contents[0])
    return create_document(
        "Backtest",
        subtitle,
        first.call,
        summary=_summarize_cases(cases),
        tiles=_create_overview_tiles(cases),
        sections=[*_create_pooled_sections(cases), *_create_overview_sections(cases)],
        models=models,
        cases=[
            {"name": case.name, **content} for case, content in zip(cases, contents, strict=True)
        ],
        case_label=" and ".join(cases[0].labels).capitalize(),
        default_case=max(range(len(cases)), key=lambda index: cases[index].first.appeared),
    )


def _group_cases(reports: Sequence[BacktestResult], model_count: int) -> list[Case]:
    """A case that is repeated, as by the windows 1h and 60m, is returned once."""
    groups = batched(reports, model_count, strict=True)
    cases = map(Case, get_report_labels(reports)[::model_count], groups, strict=True)
    return list({tuple(case.labels.values()): case for case in cases}.values())


def _get_case_noun(cases: Sequence[Case]) -> str:
    return name if (name := " ".join(cases[0].labels)) in ("key", "source") else "case"


def _pool_scores(cases: Sequence[Case]) -> dict[str, dict[str, ScoreAccumulator]]:
    """Return the scores of all sources and keys, by window and then by model."""
    pooled: dict[str, dict[str, ScoreAccumulator]] = defaultdict(
        lambda: defaultdict(ScoreAccumulator)
    )
    for case in cases:
        for name, scores in case.scores_by_name.items():
            pooled[case.first.window][name].add_scores(scores)
    return pooled


def _summarize_cases(cases: Sequence[Case]) -> str:
    model, noun = cases[0].first.model, _get_case_noun(cases)
    if not (scored := [case for case in cases if case.first.appeared]):
        return NOT_SCORED
    f_scores = [(case.first.f_score, case.first.persistence.overall.f_score) for case in scored]
    win_count = sum(is_better(own, baseline) for own, baseline in f_scores)
    loss_count = sum(is_better(baseline, own) for own, baseline in f_scores)
    wins = f"in {win_count:,} of {format_count(len(scored), noun)}"
    if tie_count := len(scored) - win_count - loss_count:
        wins += f", and scores about the same in {tie_count:,}"
    if len(pooled := _pool_scores(cases)) == 1:
        [scores] = pooled.values()
        text = describe_skill(model, scores[model].overall, scores["persistence"].overall)
        text += f" It beats the baseline {wins}." * (model != "persistence")
    elif model == "persistence":
        text = f"The model is {describe_baseline(model)}."
    else:
        text = f"The {model} model beats {describe_baseline('persistence')}, {wins}."
    worst, best = (select(scored, key=lambda case: case.first.f_score) for select in (min, max))
    if worst.first.f_score < best.first.f_score:
        text += (
            f" Its F ranges from {worst.first.f_score:.3f} ({worst.description}) to"
            f" {best.first.f_score:.3f} ({best.description})."
        )
    if unscored_count := len(cases) - len(scored):
        text += f" {format_count(unscored_count, f'more {noun}')} had no links to score."
    return text


def _create_overview_tiles(cases: Sequence[Case]) -> list[Tile]:
    reports, pooled = [case.first for case in cases], _pool_scores(cases)
    model = reports[0].model
    link_counts = {(report.source, report.key): report.links for report in reports}
    dropped = describe_dropped_rows(list({report.source: report for report in reports}.values()))
    return [
        *(
            ("F", scores[model].overall.f_score, f"{model}, all windows of {window}")
            for window, scores in pooled.items()
        ),
        (f"{_get_case_noun(cases).capitalize()}s", len(cases)),
        ("Links", sum(link_counts.values()), dropped),
    ]


def _create_pooled_sections(cases: Sequence[Case]) -> list[Section]:
    if len(pooled := _pool_scores(cases)) == len(cases):  # each row would repeat a case
        return []
    rows = [
        {"window": window} | create_score_row(name, scores)
        for window, scores_by_name in pooled.items()
        for name, scores in scores_by_name.items()
    ]
    note = "Pooled, so that every link counts equally, whichever source or key it belongs to."
    definitions = define_terms("F", "precision", "recall", "predicted", "appeared")
    definitions += define_models(row["model"] for row in rows)
    return [create_section("All together", note, "table", rows, wide=True, definitions=definitions)]


def _create_overview_sections(cases: Sequence[Case]) -> list[Section]:
    noun = _get_case_noun(cases)
    scored = [case for case in cases if case.first.windows]
    busiest = sorted(scored, key=lambda case: -case.first.links)[:MAX_BARS]
    models = list(cases[0].scores_by_name)
    f_scores = {
        model: {case.name: case.scores_by_name[model].overall.f_score for case in busiest}
        for model in models
    }
    scope = f"The {MAX_BARS} {noun}s with the most links" if len(busiest) < len(scored) else None
    return [
        create_section(
            f"All {noun}s",
            f"Select a row to see that {noun} in detail below.",
            "table",
            [_create_case_row(case) | {"_case": index} for index, case in enumerate(cases)],
            wide=list(cases[0].labels) != ["key"],
            definitions=define_terms("F", "window") + define_models(models),
        ),
        create_bar_section(
            f"F by {noun}", f"{scope or 'Higher is better'}.", "F, from 0 to 1", f_scores
        ),
    ]


def _create_case_row(case: Case) -> dict[str, Any]:
    f_scores = {
        f"{name} F": scores.overall.f_score if case.first.windows else None
        for name, scores in case.scores_by_name.items()
    }
    return case.labels | f_scores | {"links": case.first.links, "windows": case.first.windows}
