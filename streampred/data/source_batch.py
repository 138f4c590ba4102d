"""The batches and rejected records that a source produces."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streampred.data.links import Links

MAX_RECORD_BYTES = 1 << 20
OVERSIZED_RECORD_REASON = f"the record is larger than {MAX_RECORD_BYTES >> 20} MB"

_MAX_EXCERPT_BYTES = 1 << 12  # of a rejected record


class RejectedRecord(NamedTuple):
    """An input record that produced no link, and the reason."""

    partition: int
    position: int  # an offset in a topic, or the number of a line or a message
    reason: str
    record: str

    @staticmethod
    def from_bytes(partition: int, position: int, reason: object, record: bytes) -> RejectedRecord:
        text = record[:_MAX_EXCERPT_BYTES].decode(errors="backslashreplace")
        return RejectedRecord(partition, position, str(reason), text)


@dataclass
class SourceBatch:
    """The result of one poll of a source. A run's output depends only on its sequence of batches.

    A batch is false if it carries no links, rejected records, gaps or progress.
    """

    links: dict[int, Links] = field(default_factory=dict)  # by partition, in arrival order
    rejects: list[RejectedRecord] = field(default_factory=list)
    position: Any = None  # where the source resumes after this batch; None if unchanged
    active_partitions: list[int] = field(default_factory=lambda: [0])  # those that are not idle
    idle_us: int = 0  # wall-clock time with all partitions idle, since the previous batch
    source_watermark_us: int | None = None  # the source guarantees that no later link precedes it
    gaps: list[int] = field(default_factory=list)  # partitions with unread records deleted
    wall_us: int = 0  # the system time at which it arrived, or 0 if that is unknown
    drained_us: int = 0  # a system time before which everything sent has been read, if one is new
    provisional_us: int | None = None  # forecasts up to it are due, but earlier links may follow
    filtered_count: int = 0  # the rows that --where excluded

    def __bool__(self) -> bool:
        has_progress = self.position is not None or self.reached_us is not None
        has_records = self.links or self.rejects or self.filtered_count
        return bool(has_records or self.gaps or self.drained_us or has_progress)

    @property
    def reached_us(self) -> int | None:
        """The event time that the source has reached, provisionally or not."""
        return self.provisional_us if self.source_watermark_us is None else self.source_watermark_us

    @property
    def row_count(self) -> int:
        return sum(map(len, self.links.values()))

    @property
    def self_loops(self) -> int:
        return sum(links.self_loops for links in self.links.values())
