"""A copy of a stream's state from before a jump of its clock, in case the jump proves wrong."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Self

from streampred.data import State
from streampred.event_time import MAX_TIME_US, BufferedLinks, Jump, ReorderBuffer
from streampred.processing.buffered_scheduler import BufferedScheduler

MAX_LOGGED_LINKS = 1 << 16


@dataclass
class Savepoint:
    scheduler_state: State | None  # None if no link had been processed
    watermark_us: int
    log: ReorderBuffer  # the links that `scheduler_state` lacks, up to a limit
    expiry_us: int = MAX_TIME_US  # from this event time on, it may hold nodes that have expired
    added_link_count: int = 0

    @classmethod
    def from_scheduler(
        cls, committed: BufferedScheduler, watermark_us: int, expiry_us: int = MAX_TIME_US
    ) -> Self:
        """O(state)."""
        committed.requeue_unprocessed()
        scheduler = committed.scheduler
        state = deepcopy(scheduler.export_state()) if scheduler.clock.link_count else None
        return cls(state, watermark_us, committed.buffer.create_copy(), expiry_us)

    @classmethod
    def from_state(cls, state: State) -> Self:
        log = ReorderBuffer()
        log.import_state(state["log"])
        return cls(
            state["scheduler"],
            state["watermark_us"],
            log,
            state["expiry_us"],
            state["added_link_count"],
        )

    def add_part(self, part: BufferedLinks) -> None:
        if self.added_link_count <= MAX_LOGGED_LINKS:
            self.log.insert_part(part)
            # A full log is in every checkpoint, where each part has a cost.
            self.log.merge_parts(force=self.added_link_count + len(part.links) > MAX_LOGGED_LINKS)
        self.added_link_count += len(part.links)

    def is_needed(self, jumps: list[Jump], max_ahead_us: int) -> bool:
        """Once the log is full, only a jump that would cause links to be rejected is undone."""
        if self.added_link_count > MAX_LOGGED_LINKS:
            return any(jump.length_us > max_ahead_us for jump in jumps)
        return bool(jumps)

    def export_state(self) -> State:
        return {
            "scheduler": self.scheduler_state,
            "watermark_us": self.watermark_us,
            "log": self.log.export_state(),
            "expiry_us": self.expiry_us,
            "added_link_count": self.added_link_count,
        }
