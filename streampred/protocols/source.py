"""The interface of a source of links, and its optional capabilities."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, override

from streampred.data import SourceBatch, State
from streampred.errors import InputError

POLL_TIMEOUT_S = 0.1


class GapError(InputError):
    """Part of the source was deleted before it was read."""

    def __init__(self, cause: str, affects_new_state: bool = False) -> None:
        super().__init__(cause, affects_new_state)  # a worker's error is rebuilt from these

    @override
    def __str__(self) -> str:
        cause, affects_new_state = self.args
        return (
            f"{cause}. Add --accept-gap to resume from what is left, without scoring or learning"
            f" from the gap{'' if affects_new_state else ', or use a new --state directory'}"
        )


class ProducerTimeRange(NamedTuple):
    """How far a source has been read, in the timestamps that producers gave its records."""

    latest: int = -(2**62)  # of the records read
    complete_before: int = -(2**62)  # every record with an earlier timestamp has been read


class SourceStatus(NamedTuple):
    is_reachable: bool = True
    backlog: int | None = None  # unread records, if the source knows their number
    is_partitioned_by_key: bool = False  # whether each stream key has stayed in one partition
    producer_times: ProducerTimeRange = ProducerTimeRange()


class Source(ABC):
    """Yields batches of links, and can resume from the position that a batch carried."""

    name: str  # for messages
    source_id: str | None = None  # its position is stored under this; None if it has no position
    is_bounded = False  # a finished trace in time order, which is the same on every read
    advances_when_idle = True  # whether event time follows the wall clock while nothing arrives
    dedupe = False  # whether the processor must keep only one link for each time and pair
    partitions: Sequence[int] = (0,)  # those that may still deliver links

    def prepare_resume(self, has_only_rejects: bool) -> None:
        """Take note, before `open_at`, of whether the state has rejected records and no link."""

    def select_position(self, positions: Mapping[str, State]) -> State | None:
        """Return the position to open at, given those that a state holds by source id."""
        return positions.get(self.source_id or "")

    def open_at(self, position: State | None, run_id: str | None) -> AbstractContextManager[None]:
        """Open the source. `run_id` names the state directory to brokers that keep a session."""
        return nullcontext()

    @abstractmethod
    def poll_batch(self, timeout_s: float, paused: Collection[int]) -> SourceBatch | None:
        """Return what the partitions that are not `paused` have ready, or None after the end."""

    def get_status(self) -> SourceStatus:
        return SourceStatus()

    def find_drained_partitions(self) -> Collection[int] | None:
        """Return the partitions with nothing left to read, or None if the source is unreachable."""
        return self.partitions

    def find_read_time(self) -> float | None:
        """Return a new `time.monotonic()` before which everything sent has been read, if any."""
        now = time.monotonic()
        return now if len(self.find_drained_partitions() or ()) == len(self.partitions) else None


class AcknowledgingSource(Source):
    """A source whose sender deletes each record once it is acknowledged."""

    @property
    @abstractmethod
    def has_unacknowledged(self) -> bool:
        """Whether a batch that was returned awaits `acknowledge_batches`."""

    @abstractmethod
    def acknowledge_batches(self) -> None:
        """Confirm that every batch returned so far is durable."""


class SourceSplit(NamedTuple):
    """The partitions whose number modulo `split_count` is `split_index`."""

    split_index: int
    split_count: int
    position: State  # of these partitions only
    end_offsets: dict[int, int] | None  # where reading stops, if it does


class SplittableSource(Source):
    """A source whose partitions can be read by several processes."""

    @abstractmethod
    def create_splits(self, position: State, split_count: int) -> list[SourceSplit]:
        """Divide `position` among `split_count` readers, which will stop where this source does."""

    @abstractmethod
    def select_split(self, split: SourceSplit) -> None:
        """Restrict this source to the partitions of `split`. Call it before `open_at`."""

    @abstractmethod
    def merge_positions(self, positions: Sequence[State]) -> State:
        """Combine the positions of all splits into one position of the whole source."""

    @abstractmethod
    def open_reporter(self) -> AbstractContextManager[Callable[[State], None]]:
        """Give a function that reports a position to the broker for monitoring, without blocking.

        The source must have been opened. It reports for itself, unless a split is selected.
        """
