"""The engine of one stream."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import tzinfo
from typing import Any, override

from streampred.api.base_engine import BaseEngine
from streampred.api.dispatcher import Callbacks, OnAlert, OnScore
from streampred.api.factory import add_default_alert_rate, open_bounded_input
from streampred.api.iterator_source import IteratorSource
from streampred.api.link_buffer import EARLIEST_US, LinkBuffer
from streampred.api.names_snapshot import freeze_names
from streampred.api.ranking_queries import RankingQueries
from streampred.communities import Detector, GroupsOption
from streampred.config import (
    ENGINE_OPTIONS,
    ENGINE_RUN_OPTIONS,
    RunConfig,
    SourceConfig,
    load_config,
)
from streampred.data import Forecast, Horizon, Links, ScoreAccumulator, convert_to_seconds
from streampred.errors import InputError
from streampred.event_time import CalendarOption, Exclusion
from streampred.metrics import MAX_CANDIDATES, MetricsOption
from streampred.models.base import Model, set_weights_lock
from streampred.models.registry import DEFAULT_MODEL
from streampred.processing import ProcessorFactory, StreamProcessor
from streampred.protocols import Output, ProcessorStats
from streampred.runner.log_throttle import OnRejects
from streampred.times import Duration, Instant, parse_instant_us
from streampred_connectors.bounded.tuples import order_links
from streampred_connectors.bounded_input import get_paths
lazy from streampred.ranking import Recommender

_DOUBTFUL_BUFFER_SIZE = 32  # so that links far behind a wrong clock are soon noticed


class Engine(BaseEngine[StreamProcessor], LinkBuffer, RankingQueries):
    """Forecasts one stream, learns from each outcome and scores itself.

    >>> engine = Engine(window="1h", model="persistence")
    >>> engine.update(10, "ann", "bob")
    []
    >>> engine.update(3600, "bob", "cy")
    [<Forecast [3600, 7200): 1.0 links over 1 pairs>]

    docs/api.md describes the settings. A model that is passed in is copied: the one that learns is
    `engine.model`. `on_score` is called with each forecast and its outcome when the period closes.
    `on_alert` is called with each `Alert`, during the call that supplies its evidence. Any thread
    may call any method.

    With a `horizon`, each boundary gives a forecast for every lead, so the lists that `update` and
    the other methods return are in order of `issued_at`, and then of `lead`.
    """

    def __init__(
        self,
        window: Duration,
        *,
        model: str | Model = DEFAULT_MODEL,
        step: Duration | None = None,
        observe: Duration | None = None,
        lead: Duration = 0,
        horizon: Duration | None = None,
        directed: bool = False,
        self_loops: str = "drop",
        rank: bool = False,
        seed: int = 0,
        origin: Instant | None = None,
        timezone: str | tzinfo | None = None,
        holidays: str | None = None,
        calendar: CalendarOption | None = None,
        exclude: Exclusion | Iterable[Exclusion] = (),
        score_from: Instant | None = None,
        freeze_at: Instant | None = None,
        metrics: MetricsOption | None = None,
        class_threshold: int | None = None,
        total: str | None = None,
        detector: str | Detector | None = None,
        groups: GroupsOption | None = None,
        forecaster: str | None = None,
        features: str | None = None,
        classifier: Any = None,
        expire: int | None = None,
        max_candidates: int = MAX_CANDIDATES,
        lateness: Duration = 0,
        max_jump: Duration | None = None,
        retain: Duration | None = None,
        alert_rate: str | None = None,
        accept_after: Duration | None = None,
        on_score: OnScore | None = None,
        on_alert: OnAlert | None = None,
        **unknown_options: object,
    ) -> None:
        options = {name: value for name, value in locals().items() if name in ENGINE_OPTIONS}
        config = load_config(options | unknown_options, ENGINE_OPTIONS)
        config = config if on_alert is None else add_default_alert_rate(config)
        self._factory = ProcessorFactory(config, can_reopen=True)
        self._attach_processor(
            self._factory.create_processor(), config, Callbacks(on_score, on_alert)
        )

    def update_many(self, t: Any, u: Any, v: Any, count: Any = None) -> list[Forecast]:
        """Like `update`, for columns of links. If any link is invalid, none is processed."""
        return self._process_links(self._encode_columns(t, u, v, count))

    def advance(self, t: Instant) -> list[Forecast]:
        """Advance event time to `t` without a link, and return the forecasts that became due."""
        time_us = parse_instant_us(t, self.schedule.zone)
        return self._run_task(self._processor.advance_time(time_us))

    def forecast(self) -> Forecast:
        """Return a forecast from just after the latest link, or from the time of `advance`."""
        with self._lock_processor() as processor:
            return freeze_names(processor.preview_horizon(None)[0])

    def forecast_horizon(
        self, horizon: Duration | None = None, *, at: Instant | None = None
    ) -> Horizon:
        """Like `forecast`, but for each of the consecutive windows that cover `horizon`.

        The time until each window is unobserved, whereas `advance` would declare it idle. `horizon`
        may have up to 1,000 windows, and defaults to the engine's own. With `at`, the windows are
        those of a forecast at that later time, or at the next boundary if it is "next".
        """
        schedule = self.schedule
        horizon_us = schedule.horizon_us if horizon is None else schedule.parse_horizon_us(horizon)
        if horizon_us is None:
            raise InputError('this engine has no horizon: pass one, as in forecast_horizon("24h")')
        at_us = None if at is None or at == "next" else parse_instant_us(at, schedule.zone)
        with self._lock_processor() as processor:
            forecasts = processor.preview_horizon(horizon_us, at_us, at_boundary=at == "next")
            return Horizon(map(freeze_names, forecasts))

    def run(
        self,
        source: Any,
        /,
        *,
        finish: bool = True,
        on_rejects: OnRejects | None = None,
        **options: Any,
    ) -> Iterator[Forecast]:
        """Lazily yield the forecasts for a path, a URL, a data frame or an iterable of `(t, u, v)`.

        `options` are the input and live source options. Unless `finish` is true, the last window
        stays open when the source ends.
        """
        config = load_config(options, ENGINE_RUN_OPTIONS, self._config)
        if (
            not get_paths(source)
            and config.source == SourceConfig()
            and open_bounded_input(source, config).is_iterator
        ):
            source = order_links(source, config.input_format.columns, is_live=True)
            source = IteratorSource(
                source, self._zone, self._keeps_self_loops, self._get_next_output_us
            )
        return self._run_source(source, config, finish, on_rejects)

    def forget(self, node: Any) -> bool:
        """Erase a node, with its links and its name, and return whether it was present."""
        with self._lock_processor() as processor:
            stream_key = processor.timeline.alert_tracker.stream_key
            return self._erase_node(node, stream_key, processor.erase_node)

    @property
    def model(self) -> Model:
        """The model that is being trained."""
        return set_weights_lock(self._processor.scheduler.model, self._lock)

    @property
    def scores(self) -> ScoreAccumulator:
        """A copy of the pooled scores of all periods that have closed, at the first lead."""
        with self._lock:
            return copy.deepcopy(self._processor.scheduler.scores)

    @property
    def scores_by_lead(self) -> dict[float, ScoreAccumulator]:
        """Like `scores`, for each lead of the engine's horizon, by `Forecast.lead`."""
        with self._lock:
            scores = copy.deepcopy(self._processor.scheduler.scores_by_lead)
        return {convert_to_seconds(lead_us): item for lead_us, item in scores.items()}

    @property
    def links(self) -> int:
        """The number of links accepted, including those that are ahead of the watermark."""
        return self._get_stats().link_count

    @property
    def late_links(self) -> int:
        """The number of links that arrived after the forecast that should have used them."""
        return self._get_stats().late_link_count

    @property
    def rejected_links(self) -> int:
        """The number of records and links that were rejected, such as for a jump in time."""
        return self._get_stats().rejected_count

    @property
    def self_loops(self) -> int:
        """The number of links from a node to itself that were dropped."""
        return self._get_stats().self_loop_count

    @property
    def filtered_rows(self) -> int:
        """The number of rows that the option `where` of `run` has excluded."""
        return self._get_stats().filtered_count

    def _attach_processor(
        self, processor: StreamProcessor, config: RunConfig, callbacks: Callbacks
    ) -> None:
        self._processor, self.schedule = processor, processor.scheduler.schedule
        BaseEngine.__init__(self, config, callbacks)
        LinkBuffer.__init__(self, self.schedule.zone, config.stream.keeps_self_loops)

    def _get_stats(self) -> ProcessorStats:
        with self._lock_processor() as processor:
            return processor.get_stats()

    @override
    @contextmanager
    def _lock_recommender(self) -> Iterator[Recommender]:
        with self._lock_processor() as processor, processor.open_recommender() as recommender:
            yield recommender

    @override
    def _queue_buffered_links(self) -> bool:
        batches = self._pop_buffered_links()
        self._dispatcher.tasks += (self._add_links(links, is_buffered=True) for links in batches)
        return bool(batches)

    @override
    def _set_buffering(self, is_enabled: bool) -> None:
        limit_us = self._processor.next_output_us if is_enabled else EARLIEST_US
        self._set_buffer_limit(max(limit_us, EARLIEST_US))
        if is_enabled and self._processor.is_clock_in_doubt:
            self._limit_buffer(_DOUBTFUL_BUFFER_SIZE)

    @override
    def _process_links(self, links: Links) -> list[Forecast]:
        return self._run_task(self._add_links(links))

    def _add_links(self, links: Links, is_buffered: bool = False) -> Iterator[Output]:
        return self._processor.process_links(links, is_buffered)

    def _get_next_output_us(self) -> int:
        with self._lock:
            return self._processor.next_output_us


class EngineView(Engine):
    """An engine over a processor that belongs to `owner`, whose lock and alerts it shares."""

    def __init__(self, processor: StreamProcessor, owner: BaseEngine[Any]) -> None:
        self._attach_processor(processor, owner._config, owner._dispatcher.callbacks)
        self._lock, self._dispatcher.alert_ledger = owner._lock, owner._dispatcher.alert_ledger
        self._factory, self._outbox_erasures = owner._factory, owner._outbox_erasures
        self._output_position.has_normalized_ids = owner._output_position.has_normalized_ids

    @override
    def _set_buffering(self, is_enabled: bool) -> None:
        """Buffer no links, since the owner would not see them."""
