"""The progress of one stream through event time: committed, provisional, or rolled back."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy

from streampred.data import Alert, Forecast, Horizon, Links, SourceBatch, State, list_forecasts
from streampred.event_time import (
    MAX_TIME_US,
    MIN_TIME_US,
    UNLIMITED_US,
    BufferedLinks,
    Retreat,
    Watermark,
)
from streampred.native import Int64s
from streampred.processing.alert_tracker import AlertTracker
from streampred.processing.buffered_scheduler import BufferedScheduler
from streampred.processing.gaps import OpenGaps
from streampred.processing.savepoint import Savepoint
from streampred.processing.stream_recorder import StreamRecorder
from streampred.processing.window_scheduler import WindowEvents, WindowScheduler
from streampred.protocols import AlertEvent, AlertProgress, ScoredWindow
from streampred.times import DAY_US, WEEK_US

type TimelineEvents = Iterator[Forecast | Horizon | ScoredWindow | AlertEvent]

_MAX_UNREPEATED_STEPS = 10  # after a longer retreat, waiting for new windows would be an outage
_MIN_OUTLIER_GAP_US, _MAX_OUTLIER_COUNT = 300 * DAY_US, 20


class Timeline:
    """Runs a scheduler up to the watermark, and a fork of it up to the provisional watermark.

    Only the committed scheduler scores and keeps what it learns. Whichever of the two reaches a
    boundary first emits its forecast. Both emit their alerts, which an `AlertLedger` reconciles.
    """

    def __init__(
        self, scheduler: WindowScheduler, create_scheduler: Callable[[], WindowScheduler]
    ) -> None:
        self.watermark, self._create_scheduler = Watermark(), create_scheduler
        self.clock = self.watermark.clock
        self.committed = BufferedScheduler(scheduler, self.clock.buffer)
        self.rollback_count = 0
        self.is_at_event = False  # whether an event's consumer runs, and later links must wait
        self.sequence_offset_us = 0  # grows when windows are published again
        self.alert_tracker, self.recorder = AlertTracker(), StreamRecorder()
        self._gaps = OpenGaps(self.clock)
        self._fork: BufferedScheduler | None = None
        self._savepoint: Savepoint | None = None  # from before a jump
        self._unfinished: Savepoint | None = None  # from before `finish_stream`
        self._peak_us = MIN_TIME_US  # the greatest provisional watermark so far
        self._emitted_us = MIN_TIME_US  # the start of the latest boundary's first window
        self._scored_us = MIN_TIME_US, MAX_TIME_US  # the latest scored start, and its issue time
        self._discarded_link_count = 0  # processed, but lost in a rollback

    @property
    def link_count(self) -> int:
        committed = self.committed
        buffered_count = committed.buffered_link_count
        return committed.scheduler.clock.link_count + buffered_count + self._discarded_link_count

    @property
    def has_detector(self) -> bool:
        return self.committed.scheduler.stream_state.detector is not None

    @property
    def next_link_alert_us(self) -> int:
        """A time of either watermark before which no buffered link can raise an alert."""
        buffer = (self._fork or self.committed).buffer
        return buffer.first_release_us if self.has_detector else MAX_TIME_US

    @property
    def due_us(self) -> int:
        """A time of either watermark before which only a link's alert can be output."""
        if self.has_detector:  # a new fork repeats forecasts, but may have other alerts
            return self.next_boundary_us
        if self._fork:
            return self._fork.due_us
        due_us, schedule = self.committed.due_us, self.committed.scheduler.schedule
        is_provisional = self.watermark.provisional_us > self.watermark.time_us
        if is_provisional and self._emitted_us > MIN_TIME_US:
            next_index = schedule.find_first_starting_from(self._emitted_us + 1)
            return max(due_us, schedule.get_boundary_us(next_index))
        return due_us

    @property
    def next_boundary_us(self) -> int:
        return (self._fork or self.committed).scheduler.due_us

    def find_boundary_us(self, sequence_us: int) -> int:
        """Return the boundary of the forecast whose `sequence_us` is given."""
        schedule = self.committed.scheduler.schedule
        index = schedule.find_first_starting_from(sequence_us - self.sequence_offset_us)
        return schedule.get_boundary_us(index)

    def start_source(self) -> None:
        self._exclude_periods(self._gaps.close_gaps(has_ended=True))
        self.clock.start_source(self.committed.scheduler.clock.latest_us)
        self._gaps, self._fork, self._savepoint = OpenGaps(self.clock), None, None

    def add_batch(self, batch: SourceBatch) -> list[Retreat]:
        """Return the retreats that were followed."""
        watermark, retreats = self.watermark, []
        from_us = watermark.time_us
        self._gaps.open_gaps(batch.gaps)
        for event in watermark.add_batch(batch):
            if isinstance(event, BufferedLinks):
                self._record_part(event)
            elif self._undo_jump(event):
                from_us = min(from_us, watermark.time_us)
                retreats.append(event)
        self._exclude_periods(self._gaps.close_gaps())
        self._peak_us = max(self._peak_us, watermark.provisional_us)
        self._undo_early_start()
        self._update_savepoint(from_us)
        return retreats

    def process_unbuffered(self, links: Links) -> TimelineEvents:
        """Process links that bypass the watermark."""
        return self._record_events(self._label_alerts(self.committed.scheduler.add_links(links)))

    def process_until(self, until_us: int) -> TimelineEvents:
        watermark = self.watermark
        time_us = min(until_us, watermark.time_us)
        yield from self._run_scheduler(time_us)
        yield from self._select_new(self.committed.scheduler.advance_watermark(time_us))
        if self._fork and self._fork.time_us <= time_us:
            self._fork = None
        if (provisional_us := min(until_us, watermark.provisional_us)) > time_us:
            yield from self._select_new(self._run_fork(provisional_us), is_committed=False)
            self.committed.scheduler.stream_state.expire_nodes(provisional_us)
            self.recorder.apply_expiries(self.committed.scheduler)
        if self.clock.limits.retain_us < UNLIMITED_US:
            self.clock.erase_evidence(watermark.provisional_us - self.clock.limits.retain_us // 2)
        elif retain_us := self.committed.scheduler.retain_us:  # an earlier source may have left it
            self.clock.skew.drop_links_before(time_us - retain_us // 2)

    def process_pending_links(self) -> None:
        """Process the buffered links before the next boundary. Their alerts are emitted later."""
        for event in self.committed.process_links(self.committed.scheduler.due_us):
            if isinstance(event, Alert):
                self.alert_tracker.queue_alert(event)

    def advance_time(self, time_us: int) -> TimelineEvents:
        for part in self.clock.expire_held_links(time_us):
            self._record_part(part)
        self.watermark.advance_to(time_us)
        self._fork = self._unfinished = None
        yield from self._run_scheduler(time_us)
        yield from self._select_new(self.committed.scheduler.advance_time(time_us))

    def finish_stream(self, can_reopen: bool) -> TimelineEvents:
        """Call `clock.end_source` first. If `can_reopen`, keep what `reopen_stream` needs."""
        self._exclude_periods(self._gaps.close_gaps(has_ended=True))
        self._fork = self._savepoint = None
        yield from self._run_scheduler(MAX_TIME_US - 1)
        clock = self.committed.scheduler.clock
        if can_reopen and clock.link_count and clock.closed_us <= clock.latest_us:
            saved = self.committed
            if saved.scheduler.retain_us:  # the copy must not keep nodes that are about to expire
                saved = saved.create_fork()
                saved.scheduler.stream_state.expire_nodes(saved.scheduler.due_us)
            self._unfinished = Savepoint.from_scheduler(saved, self.watermark.time_us)
        if self.has_detector:
            yield from self.emit_alert_progress()
        if self.clock.limits.trusts_first_link:  # a trace's other keys show that time has passed
            scheduler, time_us = self.committed.scheduler, self.watermark.provisional_us
            yield from self._select_new(scheduler.advance_watermark(time_us), is_committed=False)
        events = self.committed.scheduler.finish_stream()
        yield from self._select_new(self.alert_tracker.withhold_alerts(events, clock))

    def emit_alert_progress(self) -> Iterator[AlertEvent]:
        """Call it when the committed scheduler has reached the watermark."""
        start_us = min((jump.start_us for jump in self.clock.jumps), default=MAX_TIME_US)
        yield from self.alert_tracker.emit_progress(
            self.committed.scheduler, self.rollback_count, start_us - self.clock.limits.lateness_us
        )

    def create_last_progress(self) -> AlertProgress:
        """Return the event that ends all incidents, for a stream that is about to be dropped."""
        stream_key, time_us = self.alert_tracker.stream_key, self.watermark.time_us
        return AlertProgress(
            stream_key, self.rollback_count, time_us, MIN_TIME_US, frozenset(), has_retired=True
        )

    def reopen_stream(self, links: Iterable[Links]) -> bool:
        """Undo `finish_stream` if `links` continue in its last window, and say if they do.

        With a detector, so do later links: only they show what was missing from that window.
        """
        savepoint, scheduler = self._unfinished, self.committed.scheduler
        if not (savepoint and (times_us := [int(part.t_us.min()) for part in links if part])):
            return False
        self._unfinished, latest_us = None, scheduler.clock.latest_us
        if is_continued := latest_us <= min(times_us) < scheduler.clock.closed_us:
            self._repeat_scores_after(start_us := latest_us - scheduler.schedule.window_us)
            self.recorder.roll_back(start_us, MAX_TIME_US)
        if is_continued := is_continued or (self.has_detector and latest_us <= min(times_us)):
            self._restore_savepoint(savepoint)
        return is_continued

    def erase_nodes(self, node_keys: Int64s, name: str) -> bool:
        self.committed.requeue_unprocessed()
        was_buffered = self.clock.erase_nodes(node_keys, name)
        self._fork = self._savepoint = self._unfinished = None
        self.alert_tracker.erase_nodes(node_keys.tolist())
        was_present = self.committed.scheduler.erase_nodes(node_keys, name)
        self.recorder.erase_nodes(node_keys, self.committed.scheduler)
        return was_present or was_buffered

    def export_state(self) -> State:
        self.committed.requeue_unprocessed()
        scheduler, is_served = self.committed.scheduler, self.recorder.history is not None
        return {
            "scheduler": scheduler.export_state(with_known_names=is_served),
            "watermark": self.watermark.export_state(),
            "timeline": {
                "gaps": self._gaps.export_state(),
                "fork": self._fork and self._fork.export_state(),
                "savepoint": self._savepoint and self._savepoint.export_state(),
                "unfinished": self._unfinished and self._unfinished.export_state(),
                "rollback_count": self.rollback_count,
                "sequence_offset_us": self.sequence_offset_us,
                "peak_us": self._peak_us,
                "emitted_us": self._emitted_us,
                "scored_us": self._scored_us[0],
                "scored_issued_us": self._scored_us[1],
                "discarded_link_count": self._discarded_link_count,
                "alerts": self.alert_tracker.export_state() if self.has_detector else None,
                "recorder": self.recorder.export_state(scheduler),
                "skew_sample": self.clock.skew.export_links() if is_served else None,
            },
        }

    def import_state(self, state: State) -> None:
        self.committed.scheduler.import_state(state["scheduler"])
        self.watermark.import_state(state["watermark"])
        saved = state["timeline"]
        self._gaps.import_state(saved["gaps"])
        if saved["fork"]:
            self._fork = BufferedScheduler.from_state(saved["fork"], self._create_scheduler)
        if saved["savepoint"]:
            savepoint = Savepoint.from_state(saved["savepoint"])
            if savepoint.expiry_us < MAX_TIME_US or not self.committed.scheduler.retain_us:
                self._savepoint = savepoint  # otherwise it predates the retention time
        self._unfinished = saved["unfinished"] and Savepoint.from_state(saved["unfinished"])
        self.sequence_offset_us, self._peak_us = saved["sequence_offset_us"], saved["peak_us"]
        self._emitted_us = saved["emitted_us"]
        self._scored_us = saved["scored_us"], saved.get("scored_issued_us", MAX_TIME_US)
        self._discarded_link_count = saved["discarded_link_count"]
        self.rollback_count = saved["rollback_count"]
        if saved.get("alerts") and self.has_detector:
            self.alert_tracker.import_state(saved["alerts"])
        self.recorder.import_state(saved.get("recorder"), self.committed.scheduler)
        if saved.get("skew_sample"):
            self.clock.skew.import_links(saved["skew_sample"])

    def _exclude_periods(self, periods_us: list[tuple[int, int]]) -> None:
        if periods_us:
            self._fork = None
            self.committed.scheduler.exclude_periods(periods_us)

    def _run_scheduler(self, until_us: int) -> TimelineEvents:
        # With several partitions the bound is exclusive: another may still deliver that time.
        before_us = until_us + (len(self.clock.partitions) < 2)
        return self._select_new(self.committed.process_links(before_us))

    def _run_fork(self, until_us: int) -> WindowEvents:
        while self._fork or min(self.due_us, self.next_link_alert_us) <= until_us:
            fork = self._fork = self._fork or self.committed.create_fork()
            for events in (fork.process_links, fork.scheduler.advance_watermark):
                for event in events(until_us):
                    if not isinstance(event, ScoredWindow):
                        yield event
                    if self._fork is not fork:  # a node was erased between two events
                        break
                if self._fork is not fork:
                    break
            else:
                return

    def _label_alerts(self, events: WindowEvents, is_committed: bool = True) -> TimelineEvents:
        return self._track_alerts(events, is_committed) if self.has_detector else events

    def _track_alerts(self, events: WindowEvents, is_committed: bool) -> TimelineEvents:
        for event in events:
            yield from self.alert_tracker.emit_expiries(self.committed.scheduler)
            if isinstance(event, Alert):
                self.alert_tracker.queue_alert(event, is_committed)
                yield from self.alert_tracker.release_alerts()
            else:
                yield event
        yield from self.alert_tracker.emit_expiries(self.committed.scheduler)

    def _record_events(self, events: TimelineEvents, is_committed: bool = True) -> TimelineEvents:
        for event in events:
            source = self.committed if is_committed else self._fork or self.committed
            if isinstance(event, ScoredWindow):
                self.recorder.record_window(event, source.scheduler)
            elif forecasts := list_forecasts(event):
                self.recorder.record_forecasts(forecasts, source.scheduler)
            self.is_at_event = True
            try:
                yield event
            finally:
                self.is_at_event = False
        self.is_at_event = False  # for a copy that was made at an event
        self.recorder.apply_expiries(self.committed.scheduler)

    def _select_new(self, events: WindowEvents, is_committed: bool = True) -> TimelineEvents:
        return self._record_events(self._drop_repeated(events, is_committed), is_committed)

    def _drop_repeated(self, events: WindowEvents, is_committed: bool) -> TimelineEvents:
        """Drop the windows that the fork has emitted, or that were emitted before a rollback."""
        for event in self._label_alerts(events, is_committed):
            if isinstance(event, AlertEvent):
                yield event
            elif isinstance(event, ScoredWindow):
                times_us = event.forecast.start_us, event.forecast.issued_us
                if times_us > self._scored_us:
                    self._scored_us = times_us
                    yield event
            elif (forecasts := list_forecasts(event))[0].start_us > self._emitted_us:
                self._emitted_us = forecasts[0].start_us
                sequence_us = self._emitted_us + self.sequence_offset_us
                for forecast in forecasts:  # they are published together, as one unit
                    forecast.sequence_offset_us = sequence_us - forecast.start_us
                yield event

    def _repeat_scores_after(self, start_us: int) -> None:
        self._scored_us = min(self._scored_us, (start_us, MAX_TIME_US))

    def _record_part(self, part: BufferedLinks) -> None:
        self._gaps.add_part(part)
        if self._savepoint:
            self._savepoint.add_part(part)
        if self._fork and part.release_times_us[0] < self._fork.time_us:
            self._fork = None  # its forecasts lack these links
        elif self._fork:
            self._fork.buffer.insert_part(part)

    def _update_savepoint(self, watermark_us: int) -> None:
        clock, savepoint, now_us = self.clock, self._savepoint, self.watermark.provisional_us
        if savepoint and not savepoint.is_needed(clock.jumps, clock.limits.max_ahead_us):
            self._savepoint, clock.jumps = None, []
        elif savepoint and savepoint.expiry_us <= now_us:
            self._savepoint = None
        if clock.jumps and not self._savepoint:
            scheduler = self.committed.scheduler
            expiry_us = scheduler.stream_state.next_expiry_us
            if scheduler.retain_us and not scheduler.clock.link_count:
                expiry_us = clock.buffer.first_release_us + scheduler.retain_us // 2
            if now_us < expiry_us:
                self._savepoint = Savepoint.from_scheduler(self.committed, watermark_us, expiry_us)

    def _undo_early_start(self) -> None:
        """Reject a stream's first few links if the rest are most of a year later, as in a file."""
        jumps = (jump for jump in self.clock.jumps if jump.start_us > MIN_TIME_US)
        jump = max(jumps, key=lambda jump: jump.length_us, default=None)
        if not jump or jump.length_us <= max(_MIN_OUTLIER_GAP_US, self.clock.limits.max_behind_us):
            return
        savepoint, processed_count = self._savepoint, self.committed.scheduler.clock.link_count
        if processed_count and not (savepoint and savepoint.scheduler_state is None):
            return
        early_parts = self.clock.buffer.create_copy().pop_parts(jump.start_us + 1)
        early_count = processed_count + sum(len(part.links) for part in early_parts)
        if 0 < early_count <= _MAX_OUTLIER_COUNT and self._emitted_us == MIN_TIME_US:
            if savepoint:
                self._restore_savepoint(savepoint)
            self.clock.reject_links_until(jump.start_us)
            self._fork = self._savepoint = None

    def _undo_jump(self, retreat: Retreat) -> bool:
        """Return whether the stream could be moved back to the time of `retreat`."""
        watermark, limits, savepoint = self.watermark, self.clock.limits, self._savepoint
        self.committed.requeue_unprocessed()
        rollback_count = self.rollback_count
        start_us = max(retreat.jump.start_us, retreat.time_us - limits.max_behind_us)
        watermark_us = max(retreat.jump.start_us - limits.lateness_us, MIN_TIME_US)
        if retreat.time_us >= watermark.time_us:
            watermark_us = watermark.time_us
        elif savepoint and savepoint.watermark_us <= retreat.time_us:
            self._restore_savepoint(savepoint)
            watermark_us = max(watermark_us, savepoint.watermark_us)
        elif watermark.time_us - retreat.time_us > max(limits.max_ahead_us, WEEK_US):
            self._restart_stream()
        else:
            return False
        self.clock.undo_jump(retreat, watermark_us)
        self._fork = self._savepoint = None
        schedule = self.committed.scheduler.schedule
        self._repeat_scores_after(scored_us := start_us - limits.lateness_us - schedule.window_us)
        if self._peak_us - retreat.time_us > _MAX_UNREPEATED_STEPS * schedule.step_us:
            self.sequence_offset_us += self._peak_us - start_us
            self._peak_us, self._emitted_us = start_us, start_us + schedule.lead_us
        if self.rollback_count > rollback_count:
            self.recorder.roll_back(scored_us, self._emitted_us)
        return True

    def _restore_savepoint(self, savepoint: Savepoint) -> None:
        previous, link_count = self.committed.scheduler, self.link_count
        scheduler = self._create_scheduler()
        if savepoint.scheduler_state:
            scheduler.import_state(deepcopy(savepoint.scheduler_state))
        scheduler.exclude_periods(previous.schedule.excluded_us)
        scheduler.self_loop_count = previous.self_loop_count
        self.clock.buffer.pop_parts()
        for part in savepoint.log.pop_parts():
            self.clock.buffer.insert_part(part)
        self.committed = BufferedScheduler(scheduler, self.clock.buffer)
        self._discarded_link_count += link_count - self.link_count
        self.rollback_count += 1
        self.alert_tracker.roll_back()

    def _restart_stream(self) -> None:
        """Start from an empty state, with only the links that the watermark has not passed."""
        log = self.clock.buffer.create_copy()
        log.release_links(self.watermark.time_us + 1)
        self._restore_savepoint(Savepoint(None, MIN_TIME_US, log))
        self.recorder.roll_back(MIN_TIME_US, MIN_TIME_US)
