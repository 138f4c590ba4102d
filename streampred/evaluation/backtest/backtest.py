"""Backtests: replay a trace, and score each forecast against the links of its window."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import replace
from dataclasses import dataclass, field
from typing import Any, overload, override

from msgspec.structs import asdict

from streampred.api.factory import open_bounded_input, process_links
from streampred.api.traces import OnProgress, OnRejects, OnScore, collect_options
from streampred.api.window_limit import WindowLimit
from streampred.config import BACKTEST_OPTIONS, ModelConfig, OptionSet, RuntimeConfig, load_config
from streampred.data import Forecast, Links, Outcome, SourceBatch, convert_to_seconds
from streampred.errors import InputError, log
from streampred.evaluation.backtest.report import Report
from streampred.evaluation.backtest.result import LeadScores
from streampred.evaluation.scoring.accumulators import RankingAccumulator
from streampred.evaluation.scoring.pair_scores import PairScoreAccumulator
from streampred.models.base import Model
from streampred.models.registry import DEFAULT_MODEL, select_model_options
from streampred.processing import ProcessorFactory, StreamProcessor
from streampred.processing.score_history import WeightHistory, WindowScore
from streampred.protocols import Output, Processor, ProcessorStats, ScoredWindow, Source
from streampred.reports.document import format_call
from streampred.times import Duration, TimeStyle, format_duration

type ScoredProcessor = tuple[StreamProcessor, Callable[[Forecast, Outcome], None]]


@overload
def backtest(
    source: Any, /, window: Duration, *, model: str | Model = ..., **options: Any
) -> Report: ...


@overload
def backtest(
    source: Any, /, window: Duration, *, model: list[Any] | tuple[Any, ...], **options: Any
) -> list[Report]: ...


def backtest(
    source: Any, /, window: Duration, *, model: Any = DEFAULT_MODEL, **options: Any
) -> Report | list[Report]:
    """Score `model` on `source`: a path, a data frame or an iterable of `(t, u, v)`, in any order.

    If `model` is a list, the result is a list with the report of each, from one pass.

    The `options` are the keywords of `Engine`, the input format (such as `columns`), and
    `on_rejects`. With `details=True` the HTML report also has weights over time and pair scores.
    With a `horizon`, `by_lead` has the report of each lead.

    >>> backtest([(0, 1, 2), (60, 1, 2), (61, 1, 3)], window=60, model="persistence").recall
    0.5
    """
    if not (models := list_models(model)):
        raise InputError("model must not be an empty list")
    reports = backtest_models(source, window, models, **options)
    return reports if isinstance(model, list | tuple) else reports[0]


def list_models(models: Any) -> list[Any]:
    """Return one model or several as a list, in which no name is repeated."""
    models = models if isinstance(models, list | tuple) else [models]
    return [
        model
        for index, model in enumerate(models)
        if not (isinstance(model, str) and model in models[:index])
    ]


def backtest_models(
    source: Any,
    window: Duration,
    models: Sequence[str | Model],
    /,
    *,
    on_score: OnScore = None,
    on_progress: OnProgress = None,
    on_rejects: OnRejects = None,
    **options: Any,
) -> list[Report]:
    """Like `backtest`, but return one report for each of `models`, reading `source` once."""
    options = collect_options({"window": window, "options": options})
    factories = create_factories(models, options, BACKTEST_OPTIONS)
    opened = open_bounded_input(
        source, factories[0].config, on_progress=on_progress, on_rejects=on_rejects
    )

    def score_batches(batches: Iterable[Links]) -> list[Report]:
        for factory in factories:
            batches = WindowLimit(factory).check_batches(batches)
        return run_backtests(batches, factories, on_score=on_score)

    # `process_sorted` restarts on unsorted input, which would repeat calls of `on_score`.
    reports = (
        score_batches(opened.read_sorted()) if on_score else opened.process_sorted(score_batches)
    )
    if not reports[0].links:
        raise opened.create_no_links_error()
    warn_if_unscored(reports)
    for report, model in zip(reports, models, strict=True):
        report.source, report.rejected = opened.name, opened.rejected_count
        report.filtered = opened.filtered_count
        report.call = format_call("backtest", source, options | {"model": model, "details": None})
    return reports


def create_factories(
    models: Sequence[str | Model], options: dict[str, Any], accepted: OptionSet
) -> list[ProcessorFactory]:
    """Return one factory per model, without the `options` that only the other `models` take."""
    factories = []
    for config in [load_config(options | {"model": model}, accepted) for model in models]:
        model_options = select_model_options(config.model.model, models, asdict(config.model))
        factories.append(ProcessorFactory(replace(config, model=ModelConfig(**model_options))))
    return factories


def warn_if_unscored(reports: Sequence[Report]) -> None:
    if unscored := [report for report in reports if not report.windows]:
        first, key_count = unscored[0], len({report.key for report in unscored})
        log.warning(
            "no window of %s was scored%s%s: a backtest needs links after its first window, and"
            " after any --score-from",
            first.window,
            "" if first.key is None else f" for key {first.key!r}",
            f" and {key_count - 1:,} more" if key_count > 1 else "",
        )


def run_backtests(
    batches: Iterable[Links],
    factories: Sequence[ProcessorFactory],
    stream_key: str | None = None,
    on_score: OnScore = None,
) -> list[Report]:
    """Return one report per factory, from one pass over the sorted `batches`.

    With the option `details`, every model's weights are recorded, and the first's pair scores.
    """
    details = factories[0].config.backtest.details
    recorders = [
        _ScoreRecorder(
            factory.create_processor(stream_key, is_scored_only=on_score is None),
            on_score,
            WeightHistory() if details else None,
            PairScoreAccumulator() if details and index == 0 else None,
        )
        for index, factory in enumerate(factories)
    ]
    replay_links(batches, [(recorder.processor, recorder.record_window) for recorder in recorders])
    return [recorder.create_report() for recorder in recorders]


def replay_links(batches: Iterable[Links], processors: Sequence[ScoredProcessor]) -> None:
    """Pass the sorted `batches` to each processor, and its scored windows to its callback."""
    deque(process_links(batches, _ProcessorGroup(processors), finish=True), maxlen=0)


@dataclass
class _ScoreRecorder:
    processor: StreamProcessor
    on_score: OnScore
    weight_history: WeightHistory | None
    pair_scores: PairScoreAccumulator | None
    # By `Forecast.lead_us`.
    histories: dict[int, list[WindowScore]] = field(default_factory=lambda: defaultdict(list))
    rankings: dict[int, RankingAccumulator] = field(
        default_factory=lambda: defaultdict(RankingAccumulator)
    )

    def record_window(self, forecast: Forecast, outcome: Outcome) -> None:
        lead_us, is_first_lead = forecast.lead_us, forecast.lead_index == 0
        self.histories[lead_us].append(WindowScore.from_outcome(forecast, outcome))
        self.rankings[lead_us].add_window(forecast.prediction, outcome)
        if self.pair_scores and is_first_lead:
            self.pair_scores.add_window(forecast, outcome)
        if self.weight_history and is_first_lead:
            self.weight_history.record_window(self.processor.scheduler.model, forecast.end_us)
        if self.on_score:
            self.on_score(forecast, outcome.attach_ids())

    def create_report(self) -> Report:
        scheduler, stats = self.processor.scheduler, self.processor.get_stats()
        schedule = scheduler.schedule
        lead_scores = [
            LeadScores(
                *(convert_to_seconds(us), scores, self.rankings[us], self.histories[us]),
                schedule.select_lead(index).list_unscored_periods_us(),
            )
            for index, (us, scores) in enumerate(scheduler.scores_by_lead.items())
        ]
        return Report(
            model=scheduler.model.name,
            **lead_scores[0]._asdict(),
            horizon_scores=lead_scores if schedule.horizon_us else [],
            weights=scheduler.model.weights,
            links=stats.link_count,
            self_loops=stats.self_loop_count,
            style=scheduler.style or TimeStyle(),
            weight_history=self.weight_history,
            most_active_pairs=self.pair_scores.compute_most_active() if self.pair_scores else None,
            window=format_duration(schedule.window_us),
            step_us=schedule.step_us,
            overlap=schedule.window_us / schedule.step_us,
        )


@dataclass
class _ProcessorGroup(Processor):
    """Passes each batch to all `processors`, and their scored windows to their callbacks."""

    processors: Sequence[ScoredProcessor]

    @override
    def attach_source(self, source: Source, runtime: RuntimeConfig) -> bool:
        changes = [processor.attach_source(source, runtime) for processor, _ in self.processors]
        return any(changes)

    @override
    def add_batch(self, batch: SourceBatch) -> None:
        for processor, _ in self.processors:
            processor.add_batch(batch)

    @override
    def emit_outputs(self) -> Iterator[Output]:
        for processor, on_score in self.processors:
            _report_scores(processor.emit_outputs(), on_score)
        return iter(())

    @override
    def finish_stream(self) -> Iterator[Output]:
        for processor, on_score in self.processors:
            _report_scores(processor.finish_stream(), on_score)
            _report_scores(processor.scheduler.score_started_periods(), on_score)
        return iter(())

    @override
    def get_stats(self) -> ProcessorStats:
        return self.processors[0][0].get_stats()


def _report_scores(
    outputs: Iterable[Output], on_score: Callable[[Forecast, Outcome], None]
) -> None:
    for output in outputs:
        if isinstance(output, ScoredWindow):
            on_score(*output)
