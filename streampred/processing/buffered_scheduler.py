"""A window scheduler that takes its links from a reorder buffer."""

from collections.abc import Callable
from copy import deepcopy
from typing import Self

from streampred.data import State
from streampred.event_time import MAX_TIME_US, MIN_TIME_US, BufferedLinks, ReorderBuffer
from streampred.processing.window_scheduler import WindowEvents, WindowScheduler


class BufferedScheduler:
    """It can be copied or exported between any two events."""

    def __init__(self, scheduler: WindowScheduler, buffer: ReorderBuffer) -> None:
        self.scheduler, self.buffer = scheduler, buffer
        self.time_us = MIN_TIME_US  # links before it have been released
        self._released: BufferedLinks | None = None  # what the scheduler is processing
        self._row_count_at_release = 0

    @classmethod
    def from_state(cls, state: State, create_scheduler: Callable[[], WindowScheduler]) -> Self:
        restored = cls(create_scheduler(), ReorderBuffer())
        restored.scheduler.import_state(state["scheduler"])
        restored.buffer.import_state(state["buffer"])
        restored.time_us = state["time_us"]
        return restored

    @property
    def buffered_link_count(self) -> int:
        if self._released is None:
            return self.buffer.link_count
        unprocessed = self._released.links[self._count_processed_rows() :]
        return self.buffer.link_count + unprocessed.link_count

    @property
    def due_us(self) -> int:
        """A watermark time before which there is no event."""
        first_us, due_us = self.buffer.first_release_us, self.scheduler.due_us
        return due_us if first_us == MAX_TIME_US else max(due_us, first_us)

    def process_links(self, before_us: int) -> WindowEvents:
        """Process the links with a release time before `before_us`."""
        self.requeue_unprocessed()
        self.time_us = max(self.time_us, before_us)
        while released := self.buffer.release_links(before_us):
            self._released, self._row_count_at_release = released, self.scheduler.clock.row_count
            for event in self.scheduler.add_links(released.links, released.release_times_us):
                yield event
                if self._released is not released:  # requeued while this generator was suspended
                    break
            else:
                self._released = None

    def requeue_unprocessed(self) -> None:
        """Return the released links that the scheduler has not reached to the buffer."""
        if self._released is not None:
            unprocessed = self._released.select_rows(slice(self._count_processed_rows(), None))
            # Partition -1 sorts before any other links with the same release time.
            self.buffer.insert_part(unprocessed._replace(partition=-1))
        self._released = None

    def create_fork(self) -> BufferedScheduler:
        """Return an independent copy. O(state)."""
        self.requeue_unprocessed()
        return BufferedScheduler(deepcopy(self.scheduler), self.buffer.create_copy())

    def export_state(self) -> State:
        self.requeue_unprocessed()
        return {
            "scheduler": self.scheduler.export_state(),
            "buffer": self.buffer.export_state(),
            "time_us": self.time_us,
        }

    def _count_processed_rows(self) -> int:
        return self.scheduler.clock.row_count - self._row_count_at_release
