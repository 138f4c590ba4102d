"""The HTML report of a comparison: the intervals, and the subsets in which each entry wins."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, tzinfo
from typing import Any

import numpy as np

from streampred.data import Score, ScoreAccumulator
from streampred.evaluation.comparison.bootstrap import Estimate
from streampred.evaluation.comparison.entry import Entry
from streampred.evaluation.scoring.result import create_ranking_sections
from streampred.event_time import Schedule
from streampred.reports.document import Document, Section, create_document, create_section
from streampred.reports.glossary import define_models, define_terms
from streampred.reports.summary import describe_baseline, describe_skill, format_count
from streampred.times import (
    DAY_US,
    WEEK_US,
    TimeStyle,
    format_duration,
    is_calendar_time,
    to_datetime,
)

SCORE_LABELS = frozendict(
    f_score="F", average_precision="average precision", rmse="RMSE", log_loss="log loss"
)

_HOURS_PER_PERIOD = 3
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_DIRECTIONS = frozendict(
    f_score="Higher", average_precision="Higher", rmse="Lower", log_loss="Lower"
)
_AXIS_TITLES = frozendict(
    {
        "F": "F, on a scale of 0 to 1",
        "average precision": "average precision, on a scale of 0 to 1",
        "RMSE": "RMSE, in links per pair",
        "log loss": "log loss, in nats per pair",
    }
)

# Returns the sort key and the label of a window's subset, given its start and its link count.
type ClassifyWindow = Callable[[int, int], tuple[int, str]]


def create_comparison_document(
    entries: Sequence[Entry],
    persistence: ScoreAccumulator,
    level: float,
    schedule: Schedule,
    style: TimeStyle,
    source: str,
    call: str,
) -> Document:
    first, interval_name = entries[0], f"{level * 100:g}% interval"
    models = [entry.model for entry in entries]
    note = (
        f"Each score with its {interval_name}, from a block bootstrap over windows. A difference"
        f" from {first.model} is significant if its interval excludes 0."
    )
    definitions = define_terms(*SCORE_LABELS.values(), "confidence interval") + define_models(
        models
    )
    rows = create_summary_rows(entries)
    sections = [create_section("Scores", note, "table", rows, wide=True, definitions=definitions)]
    for name, label in SCORE_LABELS.items():
        title = label[0].upper() + label[1:]
        note = f"{_DIRECTIONS[name]} is better. Each line is a {interval_name}."
        estimates = {entry.model: entry.estimates[name] for entry in entries}
        sections.append(_create_interval_section(title, note, label, estimates))
        if differences := {entry.model: entry.differences[name] for entry in entries[1:]}:
            title, note = f"{title}, minus that of {first.model}", f"{note} Paired by window."
            sections.append(_create_interval_section(title, note, label, differences, reference=0))
    sections += _create_subset_sections(entries, schedule, style)
    sections += create_ranking_sections(dict(zip(models, entries, strict=True)))
    best = max(entries, key=lambda entry: entry.f_score)
    tiles = [
        ("Highest F", best.f_score, best.model),
        ("Windows", first.windows, f"of {format_duration(schedule.window_us)}"),
        ("Links", first.appeared, "in the scored windows"),
    ]
    return create_document(
        "Comparison",
        source,
        call,
        summary=_summarize_entries(entries, best, persistence),
        tiles=tiles,
        sections=sections,
        models=models,
    )


def _summarize_entries(entries: Sequence[Entry], best: Entry, persistence: ScoreAccumulator) -> str:
    first, *others = entries
    baseline = next(
        (entry.scores for entry in entries if entry.model == "persistence"), persistence
    )
    if not others:
        return describe_skill(best.model, best.scores.overall, baseline.overall, first.windows)
    # Only the differences from the first entry have intervals, so no other is called better.
    compared = max(others, key=lambda entry: entry.f_score)
    rival = compared if best is first else first
    significance = (
        "significant" if compared.differences["f_score"].is_significant else "not significant"
    )
    return (
        f"Over {format_count(first.windows, 'window')}, {best.model} has the highest F of the"
        f" {len(entries)} entries, {best.f_score:.3f} out of 1. Its difference from the"
        f" {rival.f_score:.3f} of {rival.model} is {significance}. For scale,"
        f" {describe_baseline('persistence')}, scores {baseline.overall.f_score:.3f}."
    )


def create_summary_rows(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    """Return a row of text for each score and entry."""
    return [
        {
            "score": label,
            "model": entry.model,
            "value": str(entry.estimates[name]),
            "difference": entry.differences[name].format_difference() if index else "",
        }
        for name, label in SCORE_LABELS.items()
        for index, entry in enumerate(entries)
    ]


def _create_interval_section(
    title: str, note: str, label: str, estimates: Mapping[str, Estimate], **options: Any
) -> Section:
    rows = [(name, *estimate) for name, estimate in estimates.items()]
    prefix = "difference in " if "reference" in options else ""
    data = {"x": prefix + _AXIS_TITLES[label], "rows": rows, **options}
    definitions = define_terms(label, "confidence interval")
    return create_section(title, note, "intervals", data, definitions=definitions)


def _create_subset_sections(
    entries: Sequence[Entry], schedule: Schedule, style: TimeStyle
) -> list[Section]:
    pair_classes = [
        {"new": entry.scores.new, "recurrent": entry.scores.recurrent} for entry in entries
    ]
    pair_activity = [
        {f"class {name}": score for name, score in entry.scores.classes.items()}
        | {"with an inactive node": entry.scores.unknown}
        for entry in entries
    ]
    tables: list[tuple[str, str, list[dict[str, Score]], tuple[str, ...]]] = [
        (
            "By new and recurrent pairs",
            "A new pair had no link in the observation period, and a recurrent pair had.",
            pair_classes,
            ("observation period",),
        ),
        (
            "By activity of the window",
            "The windows with links are divided into quarters by their number of links.",
            _split_windows(entries, _create_activity_classifier(entries[0])),
            (),
        ),
        (
            "By activity of the pair",
            "In the observation period, C1 had no link, C2 up to the class threshold, and C3 more."
            " Both nodes of such a pair had links then, unlike those of the remaining pairs.",
            pair_activity,
            ("class C1", "class C2", "class C3"),
        ),
    ]
    has_dates = is_calendar_time(style, entries[0].recorder.starts_us[0])
    if schedule.step_us < (WEEK_US if has_dates else DAY_US):
        title = "By time of day" if schedule.step_us < DAY_US else "By day of the week"
        zone = schedule.zone if has_dates else UTC
        origin = f"in {zone}" if has_dates else "in days that are counted from time 0"
        scores = _split_windows(entries, _create_time_classifier(schedule.step_us, zone))
        tables.insert(0, (title, f"By the start of the window, {origin}.", scores, ()))
    return [
        create_section(
            title,
            f"F-scores. {note}",
            "table",
            _create_rows(entries, scores),
            wide=True,
            definitions=define_terms("F", *terms),
        )
        for title, note, scores, terms in tables
    ]


def _create_rows(
    entries: Sequence[Entry], scores: Sequence[Mapping[str, Score]]
) -> list[dict[str, Any]]:
    """Return a row for each subset with predicted or actual links. `scores` is by entry."""
    rows = []
    for subset, first_score in scores[0].items():
        if first_score.appeared or any(item[subset].predicted >= 0.5 for item in scores):
            f_scores = {
                entry.model: by_subset[subset].f_score
                for entry, by_subset in zip(entries, scores, strict=True)
            }
            best = max(f_scores.values())
            winners = [name for name, value in f_scores.items() if best - value < 1e-6]
            row = {"subset": subset, "actual links": first_score.appeared, **f_scores}
            rows.append(row | {"highest F": ", ".join(winners) if best else "none"})
    return rows


def _split_windows(entries: Sequence[Entry], classify: ClassifyWindow) -> list[dict[str, Score]]:
    results = [defaultdict[tuple[int, str], ScoreAccumulator](ScoreAccumulator) for _ in entries]
    for entry, sums in zip(entries, results, strict=True):
        for start_us, tally in zip(entry.recorder.starts_us, entry.recorder.tallies, strict=True):
            sums[classify(start_us, tally.overall.appeared)].add_scores(tally)
    subsets = sorted({*sums for sums in results})  # entries skip different empty windows
    return [{subset[1]: sums[subset].overall for subset in subsets} for sums in results]


def _create_time_classifier(step_us: int, zone: tzinfo) -> ClassifyWindow:
    def classify_window(start_us: int, _: int) -> tuple[int, str]:
        start = to_datetime(start_us, zone)
        if step_us >= DAY_US:
            return start.weekday(), _WEEKDAYS[start.weekday()]
        hour = start.hour - start.hour % _HOURS_PER_PERIOD
        return hour, f"{hour:02}:00 to {hour + _HOURS_PER_PERIOD:02}:00"

    return classify_window


def _create_activity_classifier(entry: Entry) -> ClassifyWindow:
    link_counts = [count for tally in entry.recorder.tallies if (count := tally.overall.appeared)]
    quartiles = np.quantile(link_counts or [0], [0.25, 0.5, 0.75, 1], method="lower")
    upper_bounds = sorted({0, *quartiles.tolist()})

    def classify_window(_: int, link_count: int) -> tuple[int, str]:
        index = next(index for index, bound in enumerate(upper_bounds) if link_count <= bound)
        lower = upper_bounds[index - 1] + 1
        return index, f"{lower:,} to {upper_bounds[index]:,} links" if index else "no links"

    return classify_window
