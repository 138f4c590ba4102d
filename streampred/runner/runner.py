"""The read loop, which every source and every processor is run by."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack

from streampred.config import RuntimeConfig
from streampred.data import SourceBatch
from streampred.errors import create_no_links_error
from streampred.processing import StreamProcessor
from streampred.protocols import (
    POLL_TIMEOUT_S,
    AcknowledgingSource,
    ClockWarning,
    Output,
    Processor,
    PublishBatch,
    RejectedBatch,
    Source,
)
from streampred.protocols.requests import ReplyingSource
from streampred.runner.checkpointer import Checkpointer
from streampred.runner.format_guard import FormatGuard
from streampred.runner.idle_detector import IdleDetector, PartitionIdleDetector
from streampred.runner.log_throttle import ThrottledLogger
from streampred.runner.monitoring import RunMonitor
from streampred.runner.publisher import Publisher
from streampred.runner.shutdown import ShutdownHandler
from streampred.times import parse_duration_us

_DEFAULT_RUNTIME = RuntimeConfig()


class Runner:
    """Reads `source` into `processor`.

    With a `publisher` it also writes the outputs to sinks, and if the publisher has a state
    directory it journals the input and writes checkpoints. `is_resumed` says that the processor was
    restored from that directory, and `has_new_settings` that it must be saved again at once.
    """

    def __init__(
        self,
        source: Source,
        processor: Processor,
        runtime: RuntimeConfig = _DEFAULT_RUNTIME,
        *,
        publisher: Publisher | None = None,
        is_resumed: bool = False,
        has_new_settings: bool = False,
        logger: ThrottledLogger | None = None,
        monitor: RunMonitor | None = None,
        shutdown: ShutdownHandler | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._source, self._processor, self._runtime = source, processor, runtime
        self._publisher, self._directory = publisher, publisher.directory if publisher else None
        self._checkpointer = Checkpointer(processor, publisher, clock) if publisher else None
        self._is_resumed, self._logger, self._monitor = is_resumed, logger, monitor
        self._has_new_settings = has_new_settings
        self._shutdown, self._clock = shutdown or ShutdownHandler(), clock

    def stream_outputs(self, finish: bool = True) -> Iterator[Output]:
        """Yield outputs until the source ends or a shutdown is requested, and None after each poll.

        Unless `finish` is true, the last window stays open at the end of the source.
        """
        source, processor, shutdown = self._source, self._processor, self._shutdown
        with ExitStack() as stack:
            yield from self._start_run(stack)
            detector, awaited = self._create_idle_detector(), None
            yield from self._dispatch_outputs(processor.emit_outputs())
            while not shutdown.is_requested:
                was_bounded = source.is_bounded
                batch = source.poll_batch(POLL_TIMEOUT_S, detector.get_paused_partitions())
                if source.is_bounded != was_bounded:  # a pipe turned out to hold a finished file
                    processor.attach_source(source, self._runtime)
                if batch is None:
                    if not (source.is_bounded or self._must_finish(finish)):
                        self._commit_input(detector.create_last_batch(awaited or []))
                    yield from self._dispatch_outputs(processor.drain_outputs())
                    break
                detector.annotate_batch(batch)
                if not isinstance(source, ReplyingSource):  # whose senders learn of every reject
                    self._guard.check_batch(batch)
                if batch or batch.idle_us or batch.active_partitions != awaited:
                    self._commit_input(batch)
                    awaited = batch.active_partitions
                yield from self._dispatch_outputs(processor.emit_outputs())
                yield from self._run_periodic_tasks(is_between_polls=True)
                yield None
            yield from self._finish_run(finish)

    def _start_run(self, stack: ExitStack) -> Iterator[Output]:
        source, processor, publisher = self._source, self._processor, self._publisher
        if publisher and self._directory and self._is_resumed:
            publisher.open_sinks(stack)
            self._directory.resume_journal()
            self._directory.append_entry(publisher.position)
            self._directory.sync_journal()
            publisher.publish_alerts()
        if self._is_resumed or not publisher:  # a journal's batches keep the rules that they had
            yield from self._dispatch_outputs(processor.drain_outputs(), interruptible=False)
        position = source.select_position(processor.get_positions())
        stats = processor.get_stats()
        source.prepare_resume(has_only_rejects=stats.rejected_count > 0 and not stats.link_count)
        stack.enter_context(source.open_at(position, publisher.run_id if publisher else None))
        if publisher and not self._is_resumed:  # only now, so that a bad source replaces no file
            publisher.open_sinks(stack)
        has_new_rules = processor.attach_source(source, self._runtime)
        if self._directory and (has_new_rules or self._has_new_settings or not self._is_resumed):
            yield from self._write_checkpoint(replace_all=True)
        self._guard = FormatGuard(source.name, is_new_source=not (position and stats.link_count))
        has_session = isinstance(source, AcknowledgingSource) and not isinstance(
            source, ReplyingSource
        )
        if has_session and stats.link_count and not position:
            self._commit_input(SourceBatch(gaps=[0]))  # the sender kept nothing for a new session
        stack.enter_context(self._shutdown.defer_interrupt())

    def _create_idle_detector(self) -> IdleDetector:
        source, idle_us = self._source, parse_duration_us(self._runtime.idle, "idle")
        if isinstance(self._processor, StreamProcessor) and source.source_id:
            return PartitionIdleDetector(source, idle_us, self._clock, self._processor.watermark)
        return IdleDetector(source, idle_us, self._clock)

    def _commit_input(self, batch: SourceBatch) -> None:
        source, publisher = self._source, self._publisher
        # The sender keeps unacknowledged records for a corrected run, but soon stops sending more.
        is_withheld = self._guard.is_suspect and not (publisher and publisher.saves_rejects)
        if is_withheld and self._directory and isinstance(source, AcknowledgingSource):
            self._guard.raise_if_suspect(False, ", or add --rejects to save such records and go on")
        # 1. Journal the batch, unless the source can be read again.
        if self._directory and not source.is_bounded:
            self._directory.append_entry(batch)
        # 2. Acknowledge it only when it is durable, because the sender then deletes it.
        if isinstance(source, AcknowledgingSource) and not (is_withheld and self._directory):
            if self._directory and source.has_unacknowledged:
                self._directory.sync_journal()
            source.acknowledge_batches()
        # 3. Process it. The publisher syncs the journal before it writes any result.
        self._processor.add_batch(batch)
        # 4. Reply before the outputs are computed, unless the clocks of keys have yet to run.
        if isinstance(source, ReplyingSource) and isinstance(self._processor, StreamProcessor):
            source.record_rejects(self._processor.clock.rejects)
            source.send_replies()
        if self._checkpointer and (batch.links or batch.rejects):
            self._checkpointer.has_changes = True

    def _dispatch_outputs(
        self, outputs: Iterable[Output], interruptible: bool = True
    ) -> Iterator[Output]:
        """Monitor, publish and log `outputs`.

        If `interruptible`, a shutdown or a checkpoint may follow each published batch.
        """
        publisher = self._publisher
        if self._monitor:
            outputs = self._monitor.record_outputs(outputs)
        if publisher:
            outputs = publisher.formatter.batch_forecasts(outputs, publisher.position.starts_us)
        for output in outputs:
            if isinstance(output, RejectedBatch):
                self._report_rejects(output)
            elif self._logger and isinstance(output, ClockWarning):
                self._logger.record_clock_warning(output)
            elif publisher and self._checkpointer and isinstance(output, PublishBatch):
                publisher.publish_batch(output)
                self._checkpointer.has_changes = True
                if output.starts_us:
                    self._checkpointer.record_forecast()
                if interruptible and self._shutdown.is_requested:
                    return
                if interruptible:
                    yield from self._run_periodic_tasks(is_between_polls=False)
            yield output

    def _report_rejects(self, rejects: RejectedBatch) -> None:
        stats = self._processor.get_stats()
        if isinstance(self._source, ReplyingSource):
            self._source.record_rejects(rejects.records)
        if self._publisher:
            self._publisher.publish_rejects(rejects.records, stats.rejected_count)
        if self._logger:
            self._logger.record_rejects(rejects.records)
            self._logger.log_warnings(stats.late_link_count)

    def _run_periodic_tasks(self, is_between_polls: bool) -> Iterator[Output]:
        if self._logger:
            self._logger.log_warnings(self._processor.get_stats().late_link_count)
        if self._monitor:
            self._monitor.send_update()
        if self._checkpointer and self._checkpointer.is_due(is_between_polls):
            yield from self._write_checkpoint(replace_all=False)

    def _write_checkpoint(self, replace_all: bool) -> Iterator[Output]:
        assert self._checkpointer is not None
        yield from self._dispatch_outputs(self._processor.flush_outputs(), interruptible=False)
        self._checkpointer.write_checkpoint(replace_all)

    def _finish_run(self, finish: bool) -> Iterator[Output]:
        """The checkpoint precedes the last forecast, so that its window stays open for a resume."""
        processor, has_ended = self._processor, not self._shutdown.is_requested
        if self._publisher and not has_ended:
            self._publisher.prepare_shutdown()
        yield from self._dispatch_outputs(processor.flush_outputs(), interruptible=False)
        if self._directory:
            yield from self._write_checkpoint(replace_all=True)
        if must_finish := has_ended and self._must_finish(finish):
            yield from self._dispatch_outputs(processor.finish_stream(), interruptible=False)
        if self._directory:
            self._directory.sync_journal()
        if self._logger:
            self._logger.log_warnings(processor.get_stats().late_link_count, is_final=True)
        if self._publisher and has_ended:
            self._guard.raise_if_suspect(has_ended=True)
            if must_finish and not (stats := processor.get_stats()).link_count:
                raise create_no_links_error(
                    self._source.name, stats.filtered_count, stats.rejected_count
                )

    def _must_finish(self, finish: bool) -> bool:
        return finish and (self._source.is_bounded or not self._directory)
