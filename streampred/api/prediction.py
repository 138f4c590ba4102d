"""Computes one forecast from a whole trace."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, overload

from streampred.api.factory import process_links
from streampred.api.trace_extent import TraceExtent
from streampred.api.traces import OnLinks, OnProgress, OnRejects, OnScore, open_trace, read_traces
from streampred.api.window_limit import WindowLimit
from streampred.config import PREDICT_KEYS_OPTIONS, PREDICT_OPTIONS, RunConfig, load_config
from streampred.data import Forecast, Horizon, Links
from streampred.errors import InputError
from streampred.event_time import Schedule
from streampred.processing import ProcessorFactory
from streampred.protocols import Output, ScoredWindow
from streampred.times import Duration, Instant, parse_instant_us
from streampred_connectors.bounded_input import BoundedInput


@overload
def predict(source: Any, /, window: Duration, *, horizon: Duration, **options: Any) -> Horizon: ...


@overload
def predict(
    source: Any, /, window: Duration, *, horizon: None = None, **options: Any
) -> Forecast: ...


def predict(
    source: Any,
    /,
    window: Duration,
    *,
    at: Instant | None = None,
    on_score: OnScore = None,
    on_links: OnLinks = None,
    on_progress: OnProgress = None,
    on_rejects: OnRejects = None,
    **options: Any,
) -> Forecast | Horizon:
    """Train on `source`, and return the forecast as of just after its last link, or as of `at`.

    `at="next"` selects the next window boundary. If `at` is past the end of `source`, the time
    between is unobserved, and is added to the lead. The `options` are those of `backtest`. With
    the option `horizon`, the result is a `Horizon`.

    >>> predict([(0, "a", "b"), (30, "a", "b")], window=60, at="next", model="persistence").top()
    [('a', 'b', 2.0)]
    """
    opened, config = open_trace(locals(), PREDICT_OPTIONS)
    factory = _create_factory(config)

    def process_batches(batches: Iterable[Links]) -> Forecast | Horizon | None:
        extent = TraceExtent()
        if (at_us := _parse_at(at, factory.schedule)) is not None:
            batches = extent.record_batches(batches)
        batches = WindowLimit(factory).check_batches(batches, at_us)
        return _compute_forecast(factory, None, at, on_score, on_links, batches, extent)

    # `process_sorted` restarts on unsorted input, which would repeat calls of `on_score`.
    forecast = (
        process_batches(opened.read_sorted())
        if on_score
        else opened.process_sorted(process_batches)
    )
    if forecast is None:
        raise _create_no_links_error(opened, at)
    return forecast


def predict_keys(
    source: Any,
    /,
    window: Duration,
    *,
    at: Instant | None = None,
    on_score: OnScore = None,
    on_links: OnLinks = None,
    on_progress: OnProgress = None,
    on_rejects: OnRejects = None,
    **options: Any,
) -> list[Forecast | Horizon]:
    """Like `predict`, but return one result per stream key that has a link before `at`."""
    opened, config = open_trace(locals(), PREDICT_KEYS_OPTIONS, keyed=True)
    factory = _create_factory(config)
    traces = read_traces(opened, factory)
    WindowLimit(factory).check_traces(traces, _parse_at(at, factory.schedule))
    extent = TraceExtent()
    for batches in traces.values():
        deque(extent.record_batches(batches), maxlen=0)
    results = (
        _compute_forecast(factory, stream_key, at, on_score, on_links, batches, extent)
        for stream_key, batches in traces.items()
    )
    forecasts = [result for result in results if result is not None]
    if not forecasts:
        raise _create_no_links_error(opened, at)
    return forecasts


def _create_factory(config: RunConfig) -> ProcessorFactory:
    # The links are sorted, and a lateness would keep the last ones out of the forecast.
    return ProcessorFactory(load_config({"lateness": 0}, ["lateness"], config))


def _parse_at(at: Instant | None, schedule: Schedule) -> int | None:
    return None if at is None or at == "next" else parse_instant_us(at, schedule.zone)


def _compute_forecast(
    factory: ProcessorFactory,
    stream_key: str | None,
    at: Instant | None,
    on_score: OnScore,
    on_links: OnLinks,
    batches: Iterable[Links],
    extent: TraceExtent,
) -> Forecast | Horizon | None:
    """Return None if there is no link before `at`. `extent` is read after the last batch."""
    processor = factory.create_processor(stream_key)
    schedule, processor.scheduler.emits_all_leads = processor.scheduler.schedule, bool(on_score)

    def consume_outputs(outputs: Iterable[Output]) -> None:
        for output in outputs:
            if on_score and isinstance(output, ScoredWindow):
                on_score(output.forecast, output.outcome)

    def select_links() -> Iterator[Links]:
        for batch in batches:
            links = batch if at_us is None else batch[: int(batch.t_us.searchsorted(at_us))]
            if on_links:
                on_links(stream_key, links)
            yield links

    at_us = _parse_at(at, schedule)
    consume_outputs(process_links(select_links(), processor))
    if not processor.get_stats().link_count:
        return None
    if at == "next":
        consume_outputs(processor.finish_stream())
    elif at_us is not None:
        consume_outputs(processor.advance_time(extent.find_observed_end_us(schedule, at_us)))
    horizon = processor.preview_horizon(schedule.horizon_us, at_us)
    for forecast in horizon:
        forecast.key = stream_key
    return horizon if schedule.horizon_us else horizon[0]


def _create_no_links_error(source: BoundedInput, at: Instant | None) -> InputError:
    if at in (None, "next") or source.extent.first_us is None:
        return source.create_no_links_error()
    return InputError(f"{source.name} holds no links before {at}")
