"""One process's part of a keyed run, which does a short step of work on each request."""

import time
from collections.abc import Callable, Container, Generator, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, override

from streampred.checkpoint.key_store import SqliteKeyStateStore
from streampred.data import RecommendationRequest, Recommendations, SourceBatch, State
from streampred.native import Float64s
from streampred.processing import (
    ExportedKey,
    KeyedProcessor,
    KeyedRuntimeConfig,
    KeyMetadata,
    ProcessorFactory,
    StreamProcessor,
    get_counters,
)
from streampred.protocols import (
    Output,
    PublishBatch,
    PublishedStarts,
    RetiredKey,
    ScoredWindow,
    Source,
    SourceSplit,
    SourceStatus,
    SplittableSource,
    StreamUpdate,
)
from streampred.runner.monitoring import StreamMonitor
from streampred.runner.output_tables import OutputFormatter
from streampred.runner.runner import Runner

MAX_QUEUE_SIZE = 1 << 19  # links, beyond which no more are read for a shard

_MAX_RETIRED_KEYS = 1000
_MIN_UPDATE_INTERVAL_S, _UPDATE_INTERVAL_PER_COST = 0.2, 20


def prune_retired_keys(starts_us: dict[str | None, int], live_keys: Container[str | None]) -> None:
    """Keep only the latest retired keys, which then repeat no window if they return."""
    retired = [key for key in starts_us if key not in live_keys]
    for key in sorted(retired, key=starts_us.__getitem__)[:-_MAX_RETIRED_KEYS]:
        del starts_us[key]


class ShardProcessor(KeyedProcessor):
    """`source` is the one that the shard reads itself, if there is any."""

    def __init__(
        self,
        factory: ProcessorFactory,
        formatter: OutputFormatter,
        published_starts_us: PublishedStarts,
        is_monitored: bool,
        source: Source | None,
    ) -> None:
        super().__init__(factory, SqliteKeyStateStore(), time.monotonic)
        self.new_key_partitions: list[tuple[str, int]] = []  # for the shard to collect
        self._formatter, self._starts_us = formatter, dict(published_starts_us)
        self._source, self._is_receiving = source, False
        self._monitors: dict[str, StreamMonitor] = {}
        self._changed_keys: set[str] = set()
        self._evicted_keys: set[str] = set()  # whose views the server already has
        self._updates: list[StreamUpdate] = []
        self._updates_due_at = 0.0
        if is_monitored:
            self.cache.on_load, self.cache.on_unload = self._start_monitor, self._stop_monitor

    @override
    def add_batch(self, batch: SourceBatch) -> None:
        super().add_batch(batch)
        self._is_receiving = bool(batch.links)

    @override
    def emit_outputs(self) -> Iterator[Output]:
        """Read ahead through a backlog first, since other shards may wait on how far this read."""
        is_receiving, self._is_receiving = self._is_receiving, False
        has_backlog = is_receiving and self._source and self._source.get_status().backlog
        return (
            iter(()) if has_backlog and self.queue_size < MAX_QUEUE_SIZE else self.drain_outputs()
        )

    @override
    def drain_outputs(self) -> Iterator[Output]:
        return self._format_outputs(super().emit_outputs())

    @override
    def finish_stream(self) -> Iterator[Output]:
        return self._format_outputs(super().finish_stream())

    def collect_updates(self, immediately: bool) -> list[StreamUpdate]:
        """Return the updates of the keys that changed, unless the last call was too recent."""
        if (started_at := time.monotonic()) < self._updates_due_at and not immediately:
            return []
        stream_keys = self._changed_keys & self._monitors.keys()
        monitors = [self._monitors[key] for key in stream_keys]
        updates = self._updates + [monitor.collect_update(immediately) for monitor in monitors]
        self._updates, self._changed_keys = [], set()
        interval_s = _UPDATE_INTERVAL_PER_COST * (time.monotonic() - started_at)
        self._updates_due_at = started_at + max(interval_s, _MIN_UPDATE_INTERVAL_S)
        return updates

    @override
    def _add_partitions(self, key: KeyMetadata, partitions: set[int]) -> None:
        super()._add_partitions(key, partitions)
        self.new_key_partitions += [(key.stream_key, partition) for partition in partitions]

    @override
    def _run_key(self, key: KeyMetadata, outputs: Iterator[Output]) -> Iterator[Output]:
        monitor = self._monitors.get(key.stream_key)
        for output in super()._run_key(key, outputs):
            if monitor:
                monitor.record_output(output)
                self._changed_keys.add(key.stream_key)
            yield output
        self._changed_keys.add(key.stream_key)

    def _format_outputs(self, outputs: Iterator[Output]) -> Iterator[Output]:
        for output in self._formatter.batch_forecasts(outputs, self._starts_us):
            if isinstance(output, PublishBatch):
                self._starts_us |= output.starts_us
                if len(self._starts_us) > 3 * self.factory.config.runtime.max_keys:
                    prune_retired_keys(self._starts_us, self.cache.keys)
            elif isinstance(output, RetiredKey):
                self._evicted_keys.discard(output.stream_key)
                queued, self._updates = self._updates, []
                yield from queued  # the key's last update would otherwise restore its view
            yield output

    def _start_monitor(self, stream_key: str, processor: StreamProcessor) -> None:
        has_view = stream_key in self._evicted_keys
        self._monitors[stream_key] = StreamMonitor(processor, stream_key, has_view)

    def _stop_monitor(self, stream_key: str) -> None:
        self._updates.append(self._monitors.pop(stream_key).collect_update(is_final=True))
        self._evicted_keys.add(stream_key)


_MAX_CHUNK_BYTES = 32 << 20  # of the key states in one message
_MAX_READ_S = 0.25  # how long a step reads its source while it has no forecast to return


class ShardConfig(NamedTuple):
    factory: ProcessorFactory
    formatter: OutputFormatter
    is_monitored: bool
    runtime: KeyedRuntimeConfig
    published_starts_us: PublishedStarts
    split: SourceSplit | None = None  # the partitions that the shard reads itself
    create_source: Callable[[], SplittableSource] | None = None


@dataclass
class ShardResult:
    """The outcome of a step. The counts start from the shard's last export."""

    outputs: list[Output] = field(default_factory=list)
    new_key_partitions: list[tuple[str, int]] = field(default_factory=list)
    counters: Float64s = field(default_factory=get_counters)
    has_work: bool = True
    queue_size: int = 0
    is_reading: bool = False  # this and the following describe the shard's own source
    self_loop_count: int = 0
    filtered_count: int = 0
    position: State | None = None
    source_status: SourceStatus = field(
        default_factory=lambda: SourceStatus(is_partitioned_by_key=True)
    )


def take_chunk(exported: Iterator[ExportedKey]) -> list[ExportedKey]:
    """Return the next keys, up to a size limit. The result is empty only if none is left."""
    chunk, size_bytes = [], 0
    for key, frame in exported:
        chunk.append((key, frame))
        if (size_bytes := size_bytes + len(frame or b"")) > _MAX_CHUNK_BYTES:
            break
    return chunk


class Shard:
    def __init__(self, config: ShardConfig) -> None:
        self._config = config
        self._source = config.create_source() if config.split and config.create_source else None
        self._processor = ShardProcessor(
            config.factory,
            config.formatter,
            config.published_starts_us,
            config.is_monitored,
            self._source,
        )
        self._processor.state.runtime = config.runtime
        if self._source and config.split:
            self._source.select_split(config.split)
            self._processor.state.positions[config.runtime.source_id] = config.split.position
        self._is_reading = self._source is not None
        self._must_finish = self._has_finished = False
        self._outputs = self._generate_outputs()
        self._exporting: Iterator[ExportedKey] | None = None

    def import_keys(self, chunk: list[ExportedKey]) -> None:
        for key, frame in chunk:
            # Loading a key, even with nothing to process, makes it send a status update.
            key.is_processing |= self._config.is_monitored and frame is not None
        self._processor.import_keys(chunk)

    def run_step(self, batches: list[SourceBatch], finish: bool, is_last: bool) -> ShardResult:
        """Add `batches`, and work until there is something to publish or nothing left to do.

        `finish` ends the stream once all input is processed. `is_last` says that no input follows,
        so that status updates must not be delayed.
        """
        processor, deadline = self._processor, time.monotonic() + _MAX_READ_S
        self._add_batches(batches)
        self._must_finish, result = finish, ShardResult()
        for output in self._outputs:
            if output is None and (not self._is_reading or time.monotonic() > deadline):
                break
            if output is not None and not isinstance(output, ScoredWindow):
                result.outputs.append(output)
            if isinstance(output, PublishBatch):
                break
        stats = processor.get_stats()
        result.has_work = output is not None or processor.has_work or finish != self._has_finished
        result.outputs += processor.collect_updates(immediately=is_last and not result.has_work)
        result.new_key_partitions, processor.new_key_partitions = processor.new_key_partitions, []
        result.counters, result.queue_size = processor.state.counters, processor.queue_size
        if self._source:
            result.is_reading, result.self_loop_count = self._is_reading, stats.self_loop_count
            result.filtered_count = stats.filtered_count
            result.source_status = self._source.get_status()
            result.position = processor.get_position(self._source.source_id)
        return result

    def recommend(self, request: RecommendationRequest) -> Recommendations | None:
        """Return None if this shard does not have the key."""
        processor = self._processor
        return processor.recommend(request) if request.stream_key in processor.cache.keys else None

    def export_keys(self, batches: list[SourceBatch]) -> tuple[list[ExportedKey], State | None]:
        """Add `batches`; return the next chunk of keys, and the position in the shard's source.

        Call it until the chunk is empty, which resets the counts.
        """
        processor = self._processor
        self._add_batches(batches)
        self._exporting = self._exporting or processor.cache.export_keys(modified_only=True)
        if not (chunk := take_chunk(self._exporting)):
            self._exporting = None
            processor.state.counters = get_counters()
            processor.state.self_loop_count = processor.state.filtered_count = 0
        return chunk, processor.get_position(self._config.runtime.source_id)

    def close(self) -> None:
        self._outputs.close()
        self._processor.cache.store.close()

    def _add_batches(self, batches: list[SourceBatch]) -> None:
        for batch in batches:
            self._processor.add_batch(batch)

    def _generate_outputs(self) -> Generator[Output]:
        """Yield outputs forever, and None whenever no forecast is waiting to be batched."""
        processor = self._processor
        if self._source:
            runner = Runner(self._source, processor, self._config.factory.config.runtime)
            yield from runner.stream_outputs(finish=False)
            self._is_reading = False
        while True:
            yield from processor.drain_outputs()
            if self._must_finish and not self._has_finished:
                yield from processor.finish_stream()
                self._has_finished = True
            yield None
