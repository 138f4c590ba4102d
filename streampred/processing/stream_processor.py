"""The processor of one stream: a watermark that orders links, and then the window scheduler."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import chain
from typing import Any, override

from streampred.config import RuntimeConfig
from streampred.data import (
    Deduplicator,
    Horizon,
    Links,
    RecommendationRequest,
    Recommendations,
    SourceBatch,
    State,
    encode_user_and_item,
    format_id,
)
from streampred.data.position_log import merge_position
from streampred.errors import InputError
from streampred.event_time import (
    DOUBT_LINK_COUNT,
    MAX_TIME_US,
    MIN_TIME_US,
    UNLIMITED_US,
    EventTimeLimits,
    Retreat,
    has_jump,
)
from streampred.processing.settings import Settings
from streampred.processing.timeline import Timeline
from streampred.processing.window_scheduler import WindowScheduler
from streampred.protocols import (
    AlertEvent,
    ClockWarning,
    Output,
    OutputPosition,
    Processor,
    ProcessorStats,
    RejectedBatch,
    Source,
)
from streampred.times import WEEK_US, format_rounded_duration
lazy from streampred.ranking import Recommender

PYTHON_SOURCE_ID = "python"  # for links that a caller passes in, which have no position

_MAX_PREVIEWED_LINKS = 2048


class StreamProcessor(Processor):
    """Links bypass the watermark until there is a lateness, a jump or a source with a position."""

    def __init__(
        self, timeline: Timeline, settings: Settings, lateness_us: int, runtime: RuntimeConfig
    ) -> None:
        self.settings, self.lateness_us = settings, lateness_us
        self.timeline, self.watermark, self.clock = timeline, timeline.watermark, timeline.clock
        # A caller's links are trusted unless they jump further than a live source's may.
        live = self.compute_live_limits(runtime)
        self.caller_limits = live._replace(
            tolerance_us=max(live.max_ahead_us, lateness_us + 1), max_behind_us=UNLIMITED_US
        )
        self.can_reopen = False  # whether links may follow `finish_stream`
        self._deduplicator = Deduplicator(self.scheduler.context.directed)
        self._source_id: str | None = None
        self._positions: dict[str, State] = {}  # by source id
        self._rejected_count = self._filtered_count = self._reported_skew_count = 0
        self._bypassing_links: deque[Links] = deque()
        self._warnings: list[ClockWarning] = []

    @property
    def scheduler(self) -> WindowScheduler:
        return self.timeline.committed.scheduler

    @property
    def buffered_link_count(self) -> int:
        """The number of links that were accepted but have not reached the scheduler."""
        return self.timeline.committed.buffered_link_count

    @property
    def next_output_us(self) -> int:
        """A link time before which a new link causes no output."""
        if self.timeline.has_detector:
            return MIN_TIME_US
        if self._source_id is None:
            return self.scheduler.due_us
        due_us = self.timeline.committed.due_us
        return MIN_TIME_US if due_us <= self.watermark.time_us else due_us + self.lateness_us

    @property
    def is_clock_in_doubt(self) -> bool:
        """Whether links far behind the clock could still set it back."""
        max_ahead_us = self.caller_limits.max_ahead_us
        return self.scheduler.clock.link_count < DOUBT_LINK_COUNT or any(
            jump.length_us > max_ahead_us for jump in self.clock.jumps
        )

    def compute_limits(self, source: Source, runtime: RuntimeConfig) -> EventTimeLimits:
        """Return the limits on the times of links from `source`."""
        if source.is_bounded:
            return EventTimeLimits()
        return self.compute_live_limits(runtime)._replace(allows_duplicates=not source.dedupe)

    def compute_live_limits(self, runtime: RuntimeConfig) -> EventTimeLimits:
        schedule = self.scheduler.schedule
        default_us = max(WEEK_US, 10 * schedule.window_us)
        ahead_us = runtime.max_jump_us or default_us
        return EventTimeLimits(
            lateness_us=self.lateness_us,
            max_ahead_us=ahead_us,
            max_behind_us=max(ahead_us, default_us, schedule.observe_us, self.lateness_us),
            retain_us=self.scheduler.retain_us or UNLIMITED_US,
            tolerance_us=min(self.lateness_us, ahead_us),
            step_us=schedule.step_us,
        )

    @override
    def attach_source(self, source: Source, runtime: RuntimeConfig) -> bool:
        if source.source_id is not None:
            return self.select_source(source.source_id, self.compute_limits(source, runtime))
        return self._uses_watermark and self.select_source(
            PYTHON_SOURCE_ID, EventTimeLimits(self.lateness_us)
        )

    def select_source(self, source_id: str, limits: EventTimeLimits) -> bool:
        """Like `attach_source`, given the source's id and limits."""
        previous = self._source_id, self.clock.limits
        if source_id != self._source_id:
            self.timeline.start_source()
            self._source_id = source_id
        self.clock.limits = limits
        return previous != (source_id, limits)

    @override
    def add_batch(self, batch: SourceBatch) -> None:
        if self.timeline.reopen_stream(batch.links.values()) and self._source_id is None:
            self.select_source(PYTHON_SOURCE_ID, EventTimeLimits())  # which repeats no forecast
        self._filtered_count += batch.filtered_count
        if self._source_id is None:
            self._bypassing_links += batch.links.values()
            return
        if batch.position is not None:
            previous = self._positions.get(self._source_id)
            self._positions[self._source_id] = merge_position(previous, batch.position)
        self.scheduler.self_loop_count += batch.self_loops
        self.clock.rejects += batch.rejects
        if not self.clock.limits.allows_duplicates:
            distinct_links = {
                partition: self._deduplicator.drop_duplicates(links, self.watermark.time_us)
                for partition, links in batch.links.items()
            }
            batch = replace(batch, links=distinct_links)
        for retreat in self.timeline.add_batch(batch):
            self._warn_of_retreat(retreat)

    def process_links(self, links: Links, is_buffered: bool = False) -> Iterator[Output]:
        """Process links that come from no source. If `is_buffered`, stop before the next event."""
        self._queue_links(links)
        if is_buffered:
            yield from self._add_reports(self._process_until(self.scheduler.due_us - 1))
        else:
            yield from self.emit_outputs()

    def _process_until(self, until_us: int) -> Iterator[Output]:
        """Process links up to the watermarks, or up to `until_us` if that is earlier."""
        while self._bypassing_links:
            yield from self.timeline.process_unbuffered(self._bypassing_links.popleft())
        if self._source_id:
            yield from self.timeline.process_until(until_us)

    @override
    def emit_outputs(self) -> Iterator[Output]:
        return self._add_reports(self._add_progress(self._process_until(MAX_TIME_US)))

    def advance_time(self, time_us: int) -> Iterator[Output]:
        """Advance the watermark and event time to `time_us`."""
        return self._add_progress(self.timeline.advance_time(time_us))

    @override
    def finish_stream(self) -> Iterator[Output]:
        self.clock.end_source()
        yield from self._add_reports(self.timeline.finish_stream(self.can_reopen), is_final=True)

    def preview_horizon(
        self, horizon_us: int | None, at_us: int | None = None, at_boundary: bool = False
    ) -> Horizon:
        """Without `horizon_us` there is one window. See `WindowScheduler.preview_horizon`."""
        # Without a lateness, pending links are only kept from closing a window.
        if not (self.lateness_us or self.timeline.is_at_event):
            self.timeline.process_pending_links()
        return self.scheduler.preview_horizon(
            self.watermark.time_us, horizon_us, at_us, at_boundary
        )

    @contextmanager
    def open_recommender(self) -> Iterator[Recommender]:
        """Yield a recommender that also sees the latest links that await the watermark."""
        state = self.scheduler.stream_state
        if state.ranker is None:
            raise InputError("there is no ranker: give --rank, or rank=True in Python")
        # A link that is far ahead of the clock may have a wrong time.
        before_us = self.clock.latest_us + self.lateness_us + self.scheduler.schedule.step_us
        if self.timeline.is_at_event:  # the buffer may hold the end of a long batch
            before_us = MIN_TIME_US
        links = self.clock.buffer.get_latest_links(before_us, _MAX_PREVIEWED_LINKS)
        state.ranker.directed |= state.add_names(links).bipartite
        with state.ranker.include_links(links) if links else nullcontext():
            yield Recommender(state.ranker, state.names, self.scheduler.context.keeps_self_loops)

    @override
    def recommend(self, request: RecommendationRequest) -> Recommendations:
        with self.open_recommender() as recommender:
            return recommender.recommend(request)

    def erase_node(self, node: Any) -> bool:
        """Erase a node wherever it is stored, and return whether it was present."""
        node_keys = encode_user_and_item(node)
        self._deduplicator.erase_nodes(node_keys)
        return self.timeline.erase_nodes(node_keys, format_id(node))

    @override
    def get_stats(self) -> ProcessorStats:
        scheduler = self.scheduler
        return ProcessorStats(
            self.timeline.link_count,
            scheduler.self_loop_count,
            scheduler.clock.late_link_count,
            self._rejected_count,
            scheduler.scores.windows,
            scheduler.scores.overall.f_score,
            self._filtered_count,
        )

    @override
    def get_positions(self) -> dict[str, State]:
        return self._positions

    @override
    def export_state(self) -> State:
        return {
            "settings": self.settings,
            "lateness_us": self.lateness_us,
            **self.timeline.export_state(),
            "input": {
                "source_id": self._source_id,
                "positions": self._positions,
                "rejected_count": self._rejected_count,
                "filtered_count": self._filtered_count,
                "deduplicator": self._deduplicator.export_state(),
            },
        }

    @override
    def import_state(self, state: State) -> None:
        if "keyed" in state:
            raise InputError(
                "the state was saved with keys: resume it with run --key or KeyedEngine.load"
            )
        self.settings.check_match(state["settings"])
        self.timeline.import_state(state)
        saved = state["input"]
        self._source_id, self._positions = saved["source_id"], saved["positions"]
        self._rejected_count = saved["rejected_count"]
        self._filtered_count = saved.get("filtered_count", 0)
        self._reported_skew_count = self.clock.skew.link_count
        self._deduplicator.import_state(saved["deduplicator"])

    @override
    def resume_output(self, position: OutputPosition) -> None:
        """Recompute and discard the forecasts that were published. Later ones stay due.

        The alerts among them may be unpublished, so they go to the ledger.
        """
        self._warnings.clear()
        if None in position.starts_us:
            boundary_us = self.timeline.find_boundary_us(position.starts_us[None])
            for event in self._process_until(boundary_us):
                if isinstance(event, AlertEvent):
                    position.alert_ledger.add_event(event)

    @property
    def _uses_watermark(self) -> bool:
        return bool(self.lateness_us or self._source_id)

    def _queue_links(self, links: Links) -> None:
        """Bypass the watermark, unless `links` have a jump beyond `caller_limits`."""
        clock, limits = self.scheduler.clock, self.caller_limits
        if self._uses_watermark:
            self.select_source(PYTHON_SOURCE_ID, limits)
        elif links:
            latest_us = max(clock.latest_us, clock.closed_us) if clock.link_count else links.t_us[0]
            if has_jump(links.t_us, int(latest_us), limits.max_ahead_us):
                self.select_source(PYTHON_SOURCE_ID, limits)
                self.watermark.advance_to(max(clock.latest_us, clock.closed_us))
                if 0 < clock.link_count < DOUBT_LINK_COUNT:
                    self.clock.record_start(clock.latest_us)
        self.add_batch(SourceBatch({0: links}))

    def _add_progress(self, events: Iterator[Output]) -> Iterator[Output]:
        timeline = self.timeline
        return chain(events, timeline.emit_alert_progress()) if timeline.has_detector else events

    def _add_reports(self, events: Iterator[Output], is_final: bool = False) -> Iterator[Output]:
        """Yield the rejected records and the warnings, and then `events`."""
        if rejects := self.clock.rejects:
            self.clock.rejects = []
            self._rejected_count += len(rejects)
            yield RejectedBatch(rejects)
        self._warn_of_skew(is_final)
        while self._warnings:
            yield self._warnings.pop(0)
        yield from events

    def _warn_of_skew(self, is_final: bool) -> None:
        """Warn each time that the number of skewed links has doubled, and at the end."""
        link_count, reported_count = self.clock.skew.link_count, self._reported_skew_count
        if link_count > (1 if is_final else 2) * reported_count:
            self._reported_skew_count = link_count
            if offset_us := self.clock.skew.describe_skew().offset_us:
                self._warnings.append(
                    ClockWarning(
                        f"{link_count:,} link(s) so far had a time that disagrees with the others,"
                        f" lately {format_rounded_duration(abs(offset_us))}"
                        f" {'ahead' if offset_us > 0 else 'behind'}: check the senders' clocks"
                    )
                )

    def _warn_of_retreat(self, retreat: Retreat) -> None:
        length = format_rounded_duration(retreat.offset_us)
        message = f"event time had moved {length} too far ahead, and has been set back"
        self._warnings.append(ClockWarning(message, is_urgent=True))
