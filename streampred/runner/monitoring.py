"""Collection of status updates from the outputs of a run."""

import math
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from streampred.data import Forecast, list_forecasts
from streampred.models.base import Model
from streampred.processing import StreamProcessor
from streampred.protocols import (
    AlertLedger,
    Output,
    Processor,
    RejectedBatch,
    RetiredKey,
    ScoredWindow,
    Source,
    updates,
)
from streampred.runner.node_tracker import NodeTracker
from streampred.runner.reject_reasons import RejectReasons
from streampred.times import SECOND_US, TimeStyle, format_duration

_WRITE_TIMEOUT_S, _ROW_TIMEOUT_S = 3.0, 100e-6  # several times what a healthy broker takes


class SinkMonitor:
    """Tracks the write in progress for other threads, because the run's thread blocks in it."""

    def __init__(self) -> None:
        self._write: tuple[str, float, float] | None = None  # sink name, start time, timeout

    @contextmanager
    def track_write(self, sink_name: str, row_count: int = 0) -> Iterator[None]:
        self._write = sink_name, time.monotonic(), _WRITE_TIMEOUT_S + row_count * _ROW_TIMEOUT_S
        try:
            yield
        finally:
            self._write = None

    def get_status(self) -> updates.SinkStatus:
        if write := self._write:
            sink_name, started_at, timeout_s = write
            if (elapsed_s := time.monotonic() - started_at) > timeout_s:
                return updates.SinkStatus(sink_name, elapsed_s)
        return updates.SinkStatus()


sink_monitor = SinkMonitor()  # a process that has a server has one run


class StreamMonitor:
    """Collects the changes to one stream's recorder, whose history it starts.

    The first update has all that the recorder holds, unless the server `has_view` already.
    """

    def __init__(
        self, processor: StreamProcessor, stream_key: str | None = None, has_view: bool = False
    ) -> None:
        self._processor, self._stream_key = processor, stream_key
        self._recorder = processor.timeline.recorder
        self._history = self._recorder.start_history()
        self._node_tracker = NodeTracker()
        self._mark_as_sent()
        if not has_view:
            self._mark_as_unsent()

    def record_output(self, output: Output) -> None:
        if forecasts := list_forecasts(output):
            first = forecasts[0]
            self._summaries.append(
                updates.ForecastSummary(first.start_us, first.end_us, len(first), first.total)
            )
        elif isinstance(output, ScoredWindow) and not output.forecast.lead_index:
            # The server retains more pairs than the history does.
            self._closed.add_window(self._history.closed.windows[-1])

    def collect_update(self, is_final: bool = False) -> updates.StreamUpdate:
        """Return the status, and the changes since the previous call."""
        scheduler, current = self._processor.scheduler, self._recorder.current
        if self._processor.timeline.rollback_count != self._rollback_count:
            self._mark_as_unsent()  # the server discards its view
        forecast = context = None
        if current and current is not self._sent_current:
            forecast, context = _copy_forecast(current.forecast), current.create_context()
        scores, expiries = self._history.tabulate_scores(), self._recorder.expiries or ()
        is_new = scores[:, 0] > self._sent_start_us
        has_new_weights = is_new.any() or expiries or (forecast is not None and not len(scores))
        update = updates.StreamUpdate(
            self._stream_key,
            self._create_status(),
            forecast,
            list(self._summaries),
            list(self._closed.windows),
            scores[is_new],
            self._history.list_weights(scheduler) if has_new_weights else [],
            context,
            self._node_tracker.collect_changes(scheduler.stream_state, is_final),
            expiries,
        )
        self._mark_as_sent()
        return update

    def _mark_as_sent(self) -> None:
        self._rollback_count = self._processor.timeline.rollback_count
        self._sent_current, self._recorder.expiries = self._recorder.current, []
        self._sent_start_us = float(self._history.tabulate_scores()[:, 0].max(initial=-math.inf))
        self._summaries: deque[updates.ForecastSummary] = deque(maxlen=updates.MAX_SUMMARIES)
        self._closed = updates.RecentWindows()

    def _mark_as_unsent(self) -> None:
        self._sent_current, self._sent_start_us = None, -math.inf
        self._closed = updates.RecentWindows(self._history.closed.windows)

    def _create_status(self) -> updates.StreamStatus:
        processor, scheduler = self._processor, self._processor.scheduler
        stats, skew = processor.get_stats(), processor.clock.skew.describe_skew()
        held = processor.clock.list_held_links()
        return updates.StreamStatus(
            model=scheduler.model.name,
            window=format_duration(scheduler.schedule.window_us),
            style=scheduler.style or (held[0].style if held else TimeStyle()),
            link_count=stats.link_count,
            late_link_count=stats.late_link_count,
            self_loop_count=stats.self_loop_count,
            buffered_link_count=processor.buffered_link_count,
            latest_us=max(scheduler.clock.latest_us, processor.clock.latest_us),
            due_us=processor.timeline.next_boundary_us,
            retain_us=scheduler.retain_us,
            window_count=stats.window_count,
            score=scheduler.scores.overall,
            skewed_link_count=skew.link_count,
            skew_us=skew.offset_us,
            skewed_nodes=skew.nodes,
            rollback_count=processor.timeline.rollback_count,
            has_ranker=scheduler.context.has_ranker,
            has_horizon=scheduler.schedule.horizon_us is not None,
            has_groups=_has_groups(scheduler.model),
            has_detector=processor.timeline.has_detector,
            lateness_us=processor.lateness_us,
            excluded_us=scheduler.schedule.list_unscored_periods_us(),
            step_us=scheduler.schedule.step_us,
            skewed_node_stats=skew.node_stats,
            held_link_count=sum(links.link_count for links in held),
            held_us=int(held[0].t_us[0]) if held else 0,
            arrived_us=processor.clock.wall_us,
        )


def _copy_forecast(forecast: Forecast) -> Forecast:
    """Copy the parts that the processor may modify while another thread pickles the result."""
    prediction = forecast.prediction.drop_memo()
    prediction.ids = None  # which holds the names of all nodes
    names = forecast.names.select_nodes(prediction.pairs.nodes)
    return replace(forecast, prediction=prediction, names=names)


def _has_groups(model: Model) -> bool:
    """The class `Community` is not imported, because it needs optional libraries."""
    return model.name == "community" or getattr(model, "groups", None) is not None


class RunMonitor:
    """Sends a run's updates to `subscriber`. In a keyed run, they are outputs of the shards."""

    def __init__(
        self,
        subscriber: updates.UpdateSubscriber,
        source: Source,
        processor: Processor,
        alert_ledger: AlertLedger | None = None,
    ) -> None:
        self._alert_ledger = alert_ledger or AlertLedger()
        self._subscriber, self._source, self._processor = subscriber, source, processor
        self._monitors = (
            [StreamMonitor(processor)] if isinstance(processor, StreamProcessor) else []
        )
        self._stream_updates: list[updates.StreamUpdate] = []
        self._retired_keys: list[str] = []
        self._reject_reasons = RejectReasons()
        self._started_us = round(time.time() * SECOND_US)

    def record_outputs(self, outputs: Iterable[Output]) -> Iterator[Output]:
        """Yield `outputs` unchanged, after recording each."""
        for output in outputs:
            if isinstance(output, updates.StreamUpdate):
                if output.stream_key in self._retired_keys:  # an update retires its keys last
                    self._send_changes(has_ended=False)
                self._stream_updates.append(output)
            elif isinstance(output, RetiredKey):
                self._retired_keys.append(output.stream_key)
            elif isinstance(output, RejectedBatch):
                self._reject_reasons.add_records(output.records)
            for monitor in self._monitors:
                monitor.record_output(output)
            yield output

    def send_update(self, has_ended: bool = False) -> None:
        """Send the changes so far, if the run has ended or the subscriber is ready for them."""
        self._subscriber.answer_requests(self._processor.recommend)
        if has_ended or self._subscriber.is_update_due:
            self._send_changes(has_ended)

    def _send_changes(self, has_ended: bool) -> None:
        status, stats = self._source.get_status(), self._processor.get_stats()
        update = updates.RunUpdate(
            self._source.name,
            "ended" if has_ended else "reading" if status.is_reachable else "unreachable",
            stats.rejected_count,
            status.backlog,
            self._stream_updates + [item.collect_update(has_ended) for item in self._monitors],
            self._retired_keys,
            stats.filtered_count,
            self._alert_ledger.incident_count,
            stats.link_count,
            self._reject_reasons.list_reasons(),
            self._alert_ledger.history.collect_changes(),
            self._source.is_bounded,
            self._started_us,
        )
        self._stream_updates, self._retired_keys = [], []
        self._subscriber.send_update(update)
