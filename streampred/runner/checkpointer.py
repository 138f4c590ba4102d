"""The timing and writing of a run's checkpoints."""

import math
from collections.abc import Callable
from concurrent.futures import Future

from streampred.protocols import Processor
from streampred.runner.publisher import Publisher

_MIN_INTERVAL_S = 2.0
_RECOVERY_INTERVAL_S = 30.0  # without a state directory, when only failed workers need checkpoints
_IDLE_INTERVAL_S = 600.0  # which keeps a journal of nothing but idle time short
_INTERVAL_PER_COST = 10  # the interval is at least this multiple of the last checkpoint's duration
_BOUNDARY_MARGIN = 0.25  # of the interval; no checkpoint starts this close to a boundary


class Checkpointer:
    """Takes each snapshot just after a forecast if it can, so that the next one is not delayed."""

    def __init__(
        self, processor: Processor, publisher: Publisher, clock: Callable[[], float]
    ) -> None:
        self._processor, self._publisher, self._clock = processor, publisher, clock
        self._directory = publisher.directory
        self._min_interval_s = _MIN_INTERVAL_S if self._directory else _RECOVERY_INTERVAL_S
        self._started_at, self._duration_s = clock(), 0.0  # of the last checkpoint
        self._pending_write: Future[None] | None = None
        self._published_at, self._period_s, self._has_published = clock(), math.inf, False
        self.has_changes, self._saved_link_count = False, 0

    def record_forecast(self) -> None:
        """The forecasts of one poll count as one boundary."""
        if not self._has_published:
            now = self._clock()
            self._published_at, self._period_s = now, now - self._published_at
        self._has_published = True

    def is_due(self, is_between_polls: bool) -> bool:
        """Also raise the error of a failed write."""
        processor, now = self._processor, self._clock()
        follows_forecast = self._has_published
        self._has_published &= not is_between_polls
        if not (self._directory or processor.needs_checkpoints):
            return False
        if processor.is_checkpoint_overdue():
            return True
        if self._pending_write and not self._pending_write.done():
            return False
        self._confirm_write()
        interval_s = max(self._min_interval_s, _INTERVAL_PER_COST * self._duration_s)
        if not (self.has_changes or processor.get_stats().link_count != self._saved_link_count):
            return now - self._started_at >= max(_IDLE_INTERVAL_S, interval_s)
        boundary_distance_s = abs(now - self._published_at - self._period_s)
        is_near_boundary = boundary_distance_s < _BOUNDARY_MARGIN * interval_s
        is_convenient = is_between_polls and (follows_forecast or not is_near_boundary)
        return now - self._started_at >= (interval_s if is_convenient else 2 * interval_s)

    def write_checkpoint(self, replace_all: bool) -> None:
        """Save the processor, whose outputs must have been flushed and published.

        Unless `replace_all` is true, a thread is still writing the checkpoint when this returns.
        """
        self._confirm_write()
        started_at = self._started_at = self._clock()
        self._saved_link_count = self._processor.get_stats().link_count
        self.has_changes = False
        self._publisher.commit_sinks()
        state = self._processor.export_state() | self._publisher.position.export_state()

        def record_duration() -> None:
            self._duration_s = self._clock() - started_at

        if self._directory and not replace_all:
            self._pending_write = self._directory.add_checkpoint(state, record_duration)
            return
        if self._directory:
            self._directory.replace_checkpoints(state)
        else:
            record_duration()
        self._processor.confirm_checkpoint(replace_all)

    def _confirm_write(self) -> None:
        if write := self._pending_write:
            self._pending_write = None
            write.result()
            self._processor.confirm_checkpoint(replaced_all=False)
