"""Comparisons: several models and outside predictions, scored on the same windows in one pass."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from streampred.api.factory import open_bounded_input
from streampred.api.traces import OnProgress, OnRejects, collect_options
from streampred.api.window_limit import WindowLimit
from streampred.config import COMPARE_OPTIONS, OutputConfig, load_config
from streampred.data import (
    Forecast,
    Links,
    Outcome,
    ScoreAccumulator,
    merge_distinct,
    rank_endpoints,
)
from streampred.errors import InputError, log
from streampred.evaluation.backtest.backtest import create_factories, list_models, replay_links
from streampred.evaluation.comparison.entry_scorer import EntryScorer
from streampred.evaluation.comparison.outside import OutsideScorer
from streampred.evaluation.comparison.result import Comparison, ScoredEntry
from streampred.evaluation.scoring.result import number_duplicates
from streampred.event_time import MIN_TIME_US
from streampred.models.base import Model
from streampred.models.registry import DEFAULT_MODEL
from streampred.native import Int64s
from streampred.processing import ProcessorFactory
from streampred.reports.document import format_call
from streampred.times import Duration, find_zone, parse_instant_us
from streampred_connectors.predictions import PredictionTable, read_predictions

type _Models = str | Model | Sequence[str | Model] | Mapping[str, str | Model] | None

_OUTPUT_MIN_LINKS = OutputConfig().min_links
_REFERENCE_MODEL = "persistence"  # closes the windows if only outside predictions are compared


def compare_models(
    source: Any,
    /,
    window: Duration,
    models: _Models = None,
    predictions: Any = (),
    *,
    model: _Models = None,
    on_progress: OnProgress = None,
    on_rejects: OnRejects = None,
    **options: Any,
) -> Comparison:
    """Score `models` and outside `predictions` on `source`, with confidence intervals.

    Args:
        source: A path, a data frame or an iterable of `(t, u, v)`, as for `backtest`.
        window: The length of a window.
        models: Names or instances, in a list or by a name of your choice. The default is the
            adaptive model. `model` is a synonym.
        predictions: A path or a data frame with the columns `start`, `u`, `v` and any of `links`,
            `expected` and `probability`; a list of those; or a mapping from names to those.
        options: Those of `backtest` except `horizon`, and `confidence` and `min_links`.

    >>> links = [(t, "ann", "bob") for t in range(0, 600, 30)]
    >>> [entry.f_score for entry in compare_models(links, 60, ["persistence"])]
    [1.0]
    """
    if models is not None and model is not None:
        raise InputError("give either models or model")
    models = next((item for item in (models, model) if item is not None), DEFAULT_MODEL)
    names = list(map(str, models)) if isinstance(models, Mapping) else []
    models = list(models.values()) if isinstance(models, Mapping) else list_models(models)
    options = collect_options({"window": window, "options": options})
    config = load_config(options, COMPARE_OPTIONS)
    factories = create_factories(models or [_REFERENCE_MODEL], options, COMPARE_OPTIONS)
    zone = find_zone(config.stream.timezone)
    named_origins = _name_origins(predictions)
    tables = [read_predictions(*item, config.input_format, zone) for item in named_origins]
    if not (models or tables):
        raise InputError("there is nothing to compare: give models or predictions")
    min_links = _choose_min_links(tables, config.compare.min_links)
    opened = open_bounded_input(source, config, on_progress=on_progress, on_rejects=on_rejects)
    run = opened.process_sorted(
        lambda batches: _ComparisonRun(factories, tables, min_links).score_links(batches)
    )
    if not run.scheduler.clock.link_count:
        raise opened.create_no_links_error()
    entries = run.list_entries(names)[0 if models else 1 :]
    paths = {name: _get_path(origin) or ... for name, origin in named_origins}
    call_options = options | {"models": models, "predictions": paths or None}
    return Comparison.from_entries(
        entries,
        run.scheduler,
        run.persistence,
        config,
        min_links,
        opened.name,
        format_call("compare_models", source, call_options),
    )


@dataclass
class _TraceSummary:
    """What the scoring of outside predictions needs to know about the links."""

    first_us: int = MIN_TIME_US
    node_keys: Int64s = field(default_factory=lambda: np.empty(0, np.int64))

    def observe_batches(self, batches: Iterable[Links]) -> Iterator[Links]:
        for links in batches:
            if len(links) and self.first_us == MIN_TIME_US:
                self.first_us = int(links.t_us[0])
            self.node_keys = merge_distinct([self.node_keys, rank_endpoints(links.u, links.v)[0]])
            yield links


class _ComparisonRun:
    """The first model's windows are those on which the outside predictions are scored."""

    def __init__(
        self,
        factories: Sequence[ProcessorFactory],
        tables: Sequence[PredictionTable],
        min_links: float,
    ) -> None:
        self._factories, self._trace = factories, _TraceSummary()
        self._processors = [factory.create_processor(is_scored_only=True) for factory in factories]
        self.scheduler = self._processors[0].scheduler
        self.persistence = ScoreAccumulator()
        self._scorers = [EntryScorer(factory.class_threshold, min_links) for factory in factories]
        create_scorer = partial(EntryScorer, factories[0].class_threshold, min_links)
        score_from, zone = factories[0].config.runtime.score_from, self.scheduler.schedule.zone
        score_from_us = MIN_TIME_US if score_from is None else parse_instant_us(score_from, zone)
        self._outside = [
            OutsideScorer(table, self.scheduler, score_from_us, create_scorer()) for table in tables
        ]

    def score_links(self, batches: Iterable[Links]) -> _ComparisonRun:
        for factory in self._factories:
            batches = WindowLimit(factory).check_batches(batches)
        callbacks = [scorer.add_window for scorer in self._scorers]
        callbacks[0] = self._score_first_model
        if self._outside:
            batches = self._trace.observe_batches(batches)
        replay_links(batches, list(zip(self._processors, callbacks, strict=True)))
        return self

    def list_entries(self, names: Sequence[str]) -> list[ScoredEntry]:
        """`names` are those of the models, or empty for their own."""
        if not self._scorers[0].recorder.tallies:
            raise InputError(
                "no window was scored: a comparison needs links after its first window, and after"
                " any --score-from"
            )
        models = [processor.scheduler.model for processor in self._processors]
        names = names or [model.name for model in models]
        entries = [
            ScoredEntry(name, scorer.recorder, model.weights, None)
            for name, model, scorer in zip(names, models, self._scorers, strict=True)
        ] + [outside.finish_entry(self._trace.node_keys) for outside in self._outside]
        names = number_duplicates(entry.name for entry in entries)
        return [entry._replace(name=name) for entry, name in zip(entries, names, strict=True)]

    def _score_first_model(self, forecast: Forecast, outcome: Outcome) -> None:
        """Also score the baseline and the outside predictions on its window."""
        self.persistence.add_scores(outcome.persistence)
        self._scorers[0].add_window(forecast, outcome)
        for outside in self._outside:
            outside.add_window(forecast, outcome, self._trace.first_us)


def _name_origins(predictions: Any) -> list[tuple[str, Any]]:
    """Return the name and the path or frame of each table in the argument `predictions`."""
    if isinstance(predictions, Mapping):
        return [(str(name), origin) for name, origin in predictions.items()]
    origins = predictions if isinstance(predictions, list | tuple) else [predictions]
    return [(_get_path(item) or "predictions", item) for item in origins if item is not None]


def _choose_min_links(tables: Sequence[PredictionTable], requested: float | None) -> float:
    """Return `requested`, or the limit of a run's output if any of `tables` was cut off there."""
    if requested is not None:
        return requested
    for table in tables:
        values = table.rows.select(set(table.rows.columns) & {"links", "probability"})
        smallest = values.max_horizontal().to_numpy().min() if values.width else 0
        if _OUTPUT_MIN_LINKS <= smallest < 10 * _OUTPUT_MIN_LINKS:
            log.info(
                "%s has no rows below %g, so every entry is scored without such rows (see"
                " --min-links)",
                table.name,
                _OUTPUT_MIN_LINKS,
            )
            return _OUTPUT_MIN_LINKS
    return 0.0


def _get_path(origin: object) -> str | None:
    return os.fspath(origin) if isinstance(origin, str | os.PathLike) else None
