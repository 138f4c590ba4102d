"""The interface between the runner and whatever turns links into forecasts."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from streampred.config import RuntimeConfig
from streampred.data import (
    Forecast,
    Horizon,
    Outcome,
    RecommendationRequest,
    Recommendations,
    RejectedRecord,
    SourceBatch,
    State,
    fold_id,
    format_id,
)
from streampred.protocols.alert_ledger import AlertEvent, AlertLedger
from streampred.protocols.sink import OutputBatch
from streampred.protocols.source import Source
from streampred.protocols.updates import StreamUpdate

# The `sequence_us` of the latest published forecast, by stream key, which is None if unkeyed.
type PublishedStarts = Mapping[str | None, int]


class ScoredWindow(NamedTuple):
    """A forecast whose period has closed. The model has already learned from the outcome."""

    forecast: Forecast
    outcome: Outcome


class RejectedBatch(NamedTuple):
    records: list[RejectedRecord]


class ClockWarning(NamedTuple):
    message: str  # for the log, so it names no node
    is_urgent: bool = False  # whether it is exempt from the log's rate limit


class RetiredKey(NamedTuple):
    stream_key: str


class PublishBatch(NamedTuple):
    """Complete forecasts, formatted for the sinks, and the events that may make alerts due."""

    tables: list[tuple[str, OutputBatch]]  # each with the name of its table
    terminal_forecasts: list[Forecast]
    starts_us: PublishedStarts
    alert_events: Sequence[AlertEvent] = ()


# None carries nothing. It returns control during long work, so that the caller can check a clock.
type Output = (
    Forecast
    | Horizon
    | ScoredWindow
    | AlertEvent
    | RejectedBatch
    | ClockWarning
    | RetiredKey
    | StreamUpdate
    | PublishBatch
    | None
)


class ProcessorStats(NamedTuple):
    link_count: int
    self_loop_count: int
    late_link_count: int
    rejected_count: int
    window_count: int
    f_score: float
    filtered_count: int = 0  # the rows that --where excluded
    alert_count: int = 0  # the incidents that were published as open; only a run knows it


@dataclass
class OutputPosition:
    """What a run has published, and where each sink resumes."""

    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)  # identifies it to brokers
    rejected_count: int = 0  # rejected records that have been written
    sink_positions: dict[str, State | None] = field(default_factory=dict)
    starts_us: dict[str | None, int] = field(default_factory=dict)  # see `PublishedStarts`
    alert_ledger: AlertLedger = field(default_factory=AlertLedger)
    has_normalized_ids: bool = False  # whether any source was read with `normalize_ids`

    def list_spellings(self, node: Any) -> list[Any]:
        """Return the ids under which `node` may have been stored and published."""
        folded_id = fold_id(text := format_id(node))
        return [node, folded_id] if self.has_normalized_ids and folded_id != text else [node]

    def export_state(self) -> State:
        """Return the entries to merge into a processor's state, for a checkpoint."""
        return {"output_position": self, "alert_history": self.alert_ledger.history.list_alerts()}

    def rewind_rejects(self, earlier: OutputPosition) -> None:
        """Return the sink of rejected records to where it was at `earlier`."""
        self.rejected_count = earlier.rejected_count
        for name, position in earlier.sink_positions.items():
            if name.startswith("rejects "):
                self.sink_positions[name] = position


class Processor(ABC):
    """Turns source batches into outputs. Its state may be exported between any two outputs."""

    needs_checkpoints = False  # even without a state directory, to recover failed workers

    @abstractmethod
    def attach_source(self, source: Source, runtime: RuntimeConfig) -> bool:
        """Process the following batches under the event-time rules for `source`.

        Return whether the rules changed, since a journal is replayed under those of its checkpoint.
        """

    @abstractmethod
    def add_batch(self, batch: SourceBatch) -> None:
        """Queue `batch`. Nothing is forecast until the outputs are iterated."""

    @abstractmethod
    def emit_outputs(self) -> Iterator[Output]:
        """Yield what the queued batches make due. Workers may continue after this returns."""

    def drain_outputs(self) -> Iterator[Output]:
        """Like `emit_outputs`, but return only when every queued batch has been processed."""
        return self.emit_outputs()

    def flush_outputs(self) -> Iterator[Output]:
        """Yield the outputs that workers are computing. This must precede `export_state`."""
        return iter(())

    @abstractmethod
    def finish_stream(self) -> Iterator[Output]:
        """End the input, and yield the outputs up to the boundary after the last link."""

    @abstractmethod
    def get_stats(self) -> ProcessorStats: ...

    def get_position(self, source_id: str | None) -> State | None:
        """Return the position after the last batch from this source, if there was one."""
        return self.get_positions().get(source_id or "")

    def get_positions(self) -> dict[str, State]:
        """Return the position of every source that has been read, by source id."""
        return {}

    def export_state(self) -> State:
        """Return the state. It shares arrays with the processor, so encode it before continuing."""
        raise TypeError(f"{type(self).__name__} does not support checkpoints")

    def import_state(self, state: State) -> None:
        """Restore an exported state, before the first batch."""
        raise TypeError(f"{type(self).__name__} does not support checkpoints")

    def recommend(self, request: RecommendationRequest) -> Recommendations:
        """Answer `request` between two outputs, without changing any result."""
        raise TypeError(f"{type(self).__name__} does not support recommendations")

    def resume_output(self, position: OutputPosition) -> None:
        """Take note of what was already published, after the journal has been replayed."""

    def is_checkpoint_overdue(self) -> bool:
        """Return whether a checkpoint is needed now, however recent the last one is."""
        return False

    def confirm_checkpoint(self, replaced_all: bool) -> None:
        """Take note that the last exported state is durable: alone, or beside the previous one.

        More batches may have been processed since it was exported.
        """


class KeyStateStore(Protocol):
    """Maps positive ids to frames. A frame is an encoded state, which can be moved undecoded."""

    def encode_state(self, state: State) -> bytes: ...

    def decode_state(self, frame: bytes) -> State | None:
        """Return None if `frame` is damaged."""

    def write_frame(self, frame: bytes) -> int:
        """Return the new frame's id."""

    def read_frame(self, frame_id: int) -> bytes:
        """Return a damaged frame if `frame_id` is missing."""

    def delete_frames(self, frame_ids: Collection[int]) -> None: ...

    def retain_frames(self, frame_ids: Collection[int]) -> None:
        """Delete all other frames, and commit."""

    def commit_changes(self) -> None: ...

    def close(self) -> None: ...
