"""The cycle at each boundary: close a window, score it, learn from it, and forecast."""

from collections import deque
from collections.abc import Container, Iterator

from streampred.data import (
    Alert,
    Forecast,
    Horizon,
    Links,
    Outcome,
    Prediction,
    ScoreAccumulator,
    State,
)
from streampred.errors import InputError
from streampred.event_time import MAX_TIME_US, MIN_TIME_US, EventClock, Period
from streampred.metrics import Observation
from streampred.models.base import Model, StreamContext
from streampred.models.driver import ModelDriver
from streampred.models.user.driver import create_driver
from streampred.native import Int64s
from streampred.processing.forecast_factory import ForecastFactory
from streampred.processing.lead_scores import LeadScores
from streampred.processing.pending import (
    PendingForecast,
    select_training_leads,
)
from streampred.processing.stream_state import StreamState
from streampred.protocols import ScoredWindow
from streampred.times import TimeStyle
lazy from streampred.alerts import AlertDetector

type WindowEvents = Iterator[Forecast | Horizon | ScoredWindow | Alert]

_EXPIRY_INTERVAL = 1 << 14  # links between two expiries of the sliding window
_MIN_LINKS_TO_EXPIRE_AHEAD = 512  # for fewer, the additional call costs more than it saves


class WindowScheduler:
    """Runs one model over one stream of links, which it processes in the order given.

    If the schedule has a horizon, each boundary's event is a `Horizon` instead of a `Forecast`.
    With a `detector`, alerts are among the events.
    """

    def __init__(
        self,
        context: StreamContext,
        model: Model,
        *,
        class_threshold: int,
        score_from_us: int = MIN_TIME_US,
        freeze_at_us: int = MAX_TIME_US,
        retain_us: int | None = None,
        detector: AlertDetector | None = None,
    ) -> None:
        self.schedule = schedule = context.schedule
        self.context, self.model, self.retain_us = context, model, retain_us
        self.clock = EventClock()
        self._scores = LeadScores(schedule, score_from_us)
        self.self_loop_count = 0
        self.emits_all_leads = True  # otherwise only those that training needs
        self._due_us = MIN_TIME_US  # the next boundary, or the next end of a period if earlier
        self._driver = create_driver(model, context, self._run_model)
        self.stream_state = StreamState(self._driver, retain_us, freeze_at_us, detector)
        self._detector = detector
        self._forecast_factory = ForecastFactory(context, self.stream_state)
        self._class_threshold = class_threshold
        self._freeze_at_us = freeze_at_us
        self._idle_timeout_us = model.patience_us(schedule)
        self._boundary_index, self._boundary_us = 0, MAX_TIME_US

    @property
    def due_us(self) -> int:
        """The next time at which an event is due without a link."""
        return min(self._due_us, self._detector.due_us) if self._detector else self._due_us

    @property
    def style(self) -> TimeStyle | None:
        return self._forecast_factory.style

    @property
    def scores(self) -> ScoreAccumulator:
        """The scores of the first lead."""
        return self._scores.first

    @property
    def scores_by_lead(self) -> dict[int, ScoreAccumulator]:
        """The scores of each lead, by `Forecast.lead_us`."""
        return self._scores.by_lead_us

    def add_links(self, links: Links, release_times_us: Int64s | None = None) -> WindowEvents:
        """Process `links`, yielding each event before the link that made it due.

        A link is processed at its release time, which by default is its own time.
        """
        self.self_loop_count += links.self_loops
        if not (row_count := len(links)):
            return
        release_us = links.t_us if release_times_us is None else release_times_us
        self.stream_state.prune_names()
        names = self.stream_state.add_names(links)
        if not self.clock.link_count:
            self._forecast_factory.style = self.style or links.style
            first_us = max(int(release_us[0]), self.clock.closed_us)
            self._set_boundary(self.schedule.find_index_after(first_us))
        start = 0
        while True:
            link_count = self.clock.link_count
            stop = self.clock.count_links(
                links, release_us[: start + _EXPIRY_INTERVAL], start, self._due_us
            )
            if stop > start:
                self._update_state(part := links[start:stop], link_count)
                if self._detector:
                    self._detector.add_links(part, release_us[start:stop])
                    yield from self._emit_alerts(MIN_TIME_US)
            if stop == row_count:
                return
            yield from self._run_until(int(release_us[stop]))
            self._expire_ahead(MAX_TIME_US if self.context.is_scored_only else links.t_us.item(-1))
            if self.stream_state.names is not names:  # a node was erased between two events
                names = self.stream_state.add_names(links[stop:].compact_labels())
            start = stop

    def advance_time(self, time_us: int) -> WindowEvents:
        """Advance event time without a link."""
        if self.clock.link_count:
            yield from self._run_until(time_us)
        self.clock.closed_us = max(self.clock.closed_us, time_us)

    def advance_watermark(self, time_us: int) -> WindowEvents:
        """Like `advance_time`, but leave a gap for the next link to skip, as in a file."""
        if self.clock.link_count:
            yield from self._run_until(time_us, skip_open_gap=False)
            self.stream_state.prune_names()

    def finish_stream(self) -> WindowEvents:
        """Advance to the first boundary after the last link."""
        if self.clock.link_count:
            # A period that starts after the last link was not observed, so it cannot be scored.
            latest_us = self.clock.latest_us
            self.stream_state.drop_pending(lambda forecast: forecast.start_us > latest_us)
            self._set_boundary(self._boundary_index)
            if self._detector:
                self._detector.end_input()
            last_index = self.schedule.find_index_after(latest_us)
            yield from self.advance_time(self.schedule.get_boundary_us(last_index))

    def score_started_periods(self) -> Iterator[ScoredWindow]:
        """After `finish_stream`, close the periods that the stream reached. No link may follow."""
        pending = self.stream_state.pending
        while pending and pending[0].forecast.start_us <= self.clock.latest_us:
            yield from self._close_window()

    def preview_horizon(
        self, watermark_us: int, horizon_us: int | None, at_us: int | None, at_boundary: bool
    ) -> Horizon:
        """Return forecasts from the current time, which are neither scored nor learned from.

        They cover the windows of a forecast made at `at_us`, which is by default the current time
        or, if `at_boundary`, the first boundary from then on.
        """
        if self.clock.link_count:
            time_us = min(self.clock.now_us, self._due_us)
        else:
            time_us = max(self.clock.closed_us, watermark_us)
            time_us = self.schedule.origin_us if time_us == MIN_TIME_US else time_us
        if at_boundary:
            at_us = self.schedule.get_boundary_us(self.schedule.find_index_after(time_us - 1))
        elif at_us is None:
            at_us = time_us
        elif at_us < time_us:
            now, at = map((self.style or TimeStyle()).format_time, (time_us, at_us))
            raise InputError(f"at must not precede the current event time, {now}, but is {at}")
        periods_us = dict(enumerate(self.schedule.list_periods_us(at_us, horizon_us)))
        if self.clock.link_count:
            from_us = self._get_observation_start(time_us)
            observation = self._observe_period(from_us, time_us, periods_us[0])
            forecasts, _ = self._predict_periods(observation, periods_us, ())
        else:
            predictions = [self._driver.predict_nothing(self.stream_state.names)] * len(periods_us)
            forecasts = self._forecast_factory.create_forecasts(predictions, periods_us, time_us)
        for forecast in forecasts:
            forecast.lead_us += at_us - time_us
        return Horizon(forecasts)

    def erase_nodes(self, node_keys: Int64s, name: str) -> bool:
        """Erase the nodes whose id is `name`, and return whether any of them was present."""
        was_present = self.stream_state.erase_nodes(node_keys, name)
        if self._driver.has_unverified_erasure:  # so that a failure is raised by this call
            self.preview_horizon(MIN_TIME_US, None, None, at_boundary=False)
        return was_present

    def exclude_periods(self, periods_us: list[tuple[int, int]]) -> None:
        """Mark periods as unobserved, and drop the pending forecasts that overlap them."""
        self.schedule.exclude_periods(periods_us)
        self.stream_state.drop_pending(
            lambda forecast: self.schedule.find_exclusion(forecast.start_us, forecast.end_us)
        )
        if self.clock.link_count:
            self._set_boundary(self._boundary_index)

    def export_state(self, with_known_names: bool = False) -> State:
        return self.stream_state.export_state(with_known_names) | {
            "clock": self.clock.export_state(),
            "boundary_index": self._boundary_index,
            "excluded_us": self.schedule.excluded_us,
            "scores": self._scores.export_state(),
            "self_loop_count": self.self_loop_count,
            "style": self.style,
        }

    def import_state(self, state: State) -> None:
        self.clock.import_state(state["clock"])
        self._scores.import_state(state["scores"])
        self._boundary_index, self._forecast_factory.style = state["boundary_index"], state["style"]
        self.self_loop_count = state["self_loop_count"]
        self.stream_state.import_state(state, self.import_forecast, self.clock.latest_us)
        self.exclude_periods(state["excluded_us"])

    def import_forecast(self, state: State) -> Forecast:
        return self._forecast_factory.import_forecast(state)

    def _update_state(self, links: Links, previous_link_count: int) -> None:
        self.stream_state.add_links(links)
        # Expiring between boundaries lets a busy stream hold one period of links instead of two.
        if self.clock.link_count // _EXPIRY_INTERVAL != previous_link_count // _EXPIRY_INTERVAL:
            start_us = self._get_observation_start(self.clock.latest_us)
            self.stream_state.input_observer.expire_links(start_us)

    def _expire_ahead(self, preview_us: int) -> None:
        """Expire the links that neither the next event nor a preview from `preview_us` on reads.

        That is often all of them, which is several times as fast as expiring them one by one.
        """
        observer = self.stream_state.input_observer
        if len(observer.window) < _MIN_LINKS_TO_EXPIRE_AHEAD:
            return
        # An alert's callback and a user's model can read the window at any link.
        if not self._detector and type(self._driver) is ModelDriver:
            observer.expire_links(self._get_observation_start(min(self._due_us, preview_us)))

    def _get_observation_start(self, time_us: int) -> int:
        # Around a daylight saving change, this must not be later than the next boundary's.
        return min(map(self.schedule.get_observation_start_us, (time_us, self._boundary_us)))

    def _run_until(self, time_us: int, skip_open_gap: bool = True) -> WindowEvents:
        while self._due_us <= time_us:
            if self._detector:
                yield from self._emit_alerts(self._due_us)
            self.clock.closed_us, pending = self._due_us, self.stream_state.pending
            if pending and pending[0].forecast.end_us <= self._boundary_us:
                yield from self._close_window()
                continue
            gap_end_us = self._find_gap_end()
            if gap_end_us is not None and gap_end_us > time_us and not skip_open_gap:
                break
            if gap_end_us is None or not self._skip_windows(min(time_us, gap_end_us)):
                yield self._emit_forecasts()
        if self._detector:
            yield from self._emit_alerts(time_us)
        self.stream_state.expire_nodes(time_us)

    def _emit_alerts(self, time_us: int) -> Iterator[Alert]:
        """Yield the alerts that are waiting, and those that are due by `time_us`."""
        assert self._detector is not None
        self._detector.advance_time(time_us)
        while self._detector.incidents.has_alerts:
            yield self._detector.incidents.pop_alert(
                self.stream_state.names, self.style or TimeStyle(), self.context.directed
            )

    def _set_boundary(self, index: int) -> None:
        self._boundary_index, self._boundary_us = index, self.schedule.get_boundary_us(index)
        pending = self.stream_state.pending
        self._due_us = min(
            self._boundary_us, pending[0].forecast.end_us if pending else MAX_TIME_US
        )

    def _emit_forecasts(self) -> Forecast | Horizon:
        time_us, schedule, state = self._boundary_us, self.schedule, self.stream_state
        state.expire_nodes(time_us)
        periods_us = dict(enumerate(schedule.list_periods_us(time_us, schedule.horizon_us)))
        training_leads = select_training_leads(schedule, self._boundary_index, len(periods_us))
        if not self.emits_all_leads:
            periods_us = {index: periods_us[index] for index in sorted({0, *training_leads})}
        from_us = schedule.get_observation_start_us(time_us)
        observation = self._observe_period(from_us, time_us, periods_us[0])
        linked = observation.graph.linked
        state.count_nodes(linked)
        self._driver.advance_model(observation)
        forecasts, predictions = self._predict_periods(observation, periods_us, training_leads)
        for index, forecast in enumerate(forecasts):
            if not schedule.find_exclusion(forecast.start_us, forecast.end_us):
                trains = forecast.lead_index in training_leads
                state.add_pending(
                    PendingForecast.from_prediction(forecast, predictions[index], linked, trains)
                )
        if self._detector:
            self._detector.add_forecasts(forecasts)
        self._set_boundary(self._boundary_index + 1)
        return Horizon(forecasts) if schedule.horizon_us else forecasts[0]

    def _observe_period(self, from_us: int, time_us: int, period_us: Period) -> Observation:
        state = self.stream_state
        observation = Observation(state.input_observer, from_us, time_us, period_us, state.names)
        return self._driver.prepare_observation(observation)

    def _predict_periods(
        self,
        observation: Observation,
        periods_us: dict[int, Period],
        training_leads: Container[int],
    ) -> tuple[list[Forecast], list[Prediction]]:
        """Return the forecasts, and the predictions with memos. `periods_us` is by lead index."""
        if self._has_timed_out(observation.time_us):
            predictions = [self._driver.predict_nothing(observation.names)] * len(periods_us)
        else:
            mask = [index in training_leads for index in periods_us]
            predictions = self._driver.predict_periods(observation, [*periods_us.values()], mask)
        forecasts = self._forecast_factory.create_forecasts(
            predictions, periods_us, observation.time_us, observation.hubs_skipped
        )
        return forecasts, predictions

    def _close_window(self) -> Iterator[ScoredWindow]:
        """Close the oldest pending period, and yield it unless it precedes `score_from_us`."""
        entry = self.stream_state.pending.popleft()
        forecast, prediction = entry.forecast, entry.forecast.prediction
        graph = self.stream_state.outcome_observer.build_graph(forecast.start_us, forecast.end_us)
        self.stream_state.count_nodes(graph.linked)
        observed_us = forecast.issued_us - self.schedule.get_observation_start_us(
            forecast.issued_us
        )
        outcome = Outcome.from_counts(
            prediction.pairs,
            prediction.links,
            entry.observed,
            graph.linked,
            self._class_threshold,
            prediction.expected,
            self.stream_state.cell_count,
            (forecast.end_us - forecast.start_us) / observed_us,
        )
        if entry.training_prediction and forecast.end_us <= self._freeze_at_us:
            self._driver.train_model(entry.training_prediction, outcome, self.stream_state.names)
        self._set_boundary(self._boundary_index)
        if forecast.start_us >= self._scores.score_from_us:
            self._scores.add_window(forecast.lead_us, outcome.tally)
            outcome.ids = self.stream_state.get_ids()
            prediction.ids = prediction.ids or outcome.ids
            yield ScoredWindow(forecast, outcome)

    def _has_timed_out(self, time_us: int) -> bool:
        """Return whether the observed time since the last link exceeds the model's idle timeout."""
        latest_us = self.clock.latest_us
        return (
            time_us - latest_us > self._idle_timeout_us
            and self.schedule.compute_included_us(latest_us, time_us) > self._idle_timeout_us
        )

    def _find_gap_end(self) -> int | None:
        """If the next boundary is in a gap, return when that gap ends unless a link arrives."""
        if self._boundary_us - self.clock.latest_us <= self._idle_timeout_us:
            return None
        if self._has_timed_out(self._boundary_us):
            return MAX_TIME_US
        exclusion = self.schedule.find_exclusion(
            *self.schedule.get_window_bounds_us(self._boundary_us)
        )
        return exclusion and exclusion[1]

    def _skip_windows(self, until_us: int) -> bool:
        """Skip the boundaries whose windows all end by `until_us`; return whether there were any.

        The windows are empty or excluded.
        """
        last_schedule = self.schedule.select_lead(self.schedule.lead_count - 1)
        if (stop_index := last_schedule.find_first_ending_after(until_us)) <= self._boundary_index:
            return False
        self._scores.add_empty_windows(
            self._boundary_index, stop_index, self.stream_state.cell_count
        )
        self._set_boundary(stop_index)
        return True

    def _run_model(self, model: Model, context: StreamContext, links: Links) -> None:
        """Run another model over `links`, with the times in the style of this stream."""
        links.style = self.style or links.style
        deque(WindowScheduler(context, model, class_threshold=1).add_links(links), maxlen=0)
