"""The processor of many streams: one `StreamProcessor` for each stream key."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, override

from streampred.config import RuntimeConfig
from streampred.data import (
    Links,
    RecommendationRequest,
    Recommendations,
    RejectedRecord,
    SourceBatch,
    State,
    list_forecasts,
)
from streampred.errors import InputError
from streampred.event_time import MIN_TIME_US, add_stream_key, merge_partitions, reject_links
from streampred.native import Float64s
from streampred.processing.key_queue import KeyedRuntimeConfig, KeyMetadata
from streampred.processing.keyed_state import (
    ExportedKey,
    KeyedState,
    create_keyed_runtime,
    get_counters,
    read_keys,
    write_keys,
)
from streampred.processing.processor_cache import DamagedKeyError, ProcessorCache
from streampred.processing.processor_factory import ProcessorFactory, check_key_count
from streampred.processing.stream_processor import StreamProcessor
from streampred.protocols import (
    KeyStateStore,
    Output,
    OutputPosition,
    Processor,
    ProcessorStats,
    PublishedStarts,
    RejectedBatch,
    RetiredKey,
    ScoredWindow,
    Source,
)

_EVICTION_INTERVAL_S = 1.0
_INTERLEAVED_KEY_COUNT = 2
_TOO_MANY_KEYS = "its key is new, and --max-keys is reached"


class KeyedProcessor(Processor):
    """Idle keys are evicted to `store`, by the wall-clock time that `clock` returns."""

    def __init__(
        self, factory: ProcessorFactory, store: KeyStateStore, clock: Callable[[], float]
    ) -> None:
        self.factory, self.cache = factory, ProcessorCache(factory, store, clock)
        self.state = KeyedState(create_keyed_runtime(factory))
        self._clock, self._evicted_at = clock, clock()
        # Those with work, in round-robin order. A dict is slow to iterate after deletions in front.
        self._ready_keys: OrderedDict[str, KeyMetadata] = OrderedDict()
        self._rejects: list[RejectedRecord] = []
        self._published_starts_us: PublishedStarts = {}
        # By key that is being processed: its processor, and the counters that were already added.
        self._running: dict[str, tuple[StreamProcessor, Float64s]] = {}

    @property
    def has_work(self) -> bool:
        return bool(self._ready_keys)

    @property
    def queue_size(self) -> int:
        """The number of queued links, plus one for each queued batch."""
        return sum(1 + batch.row_count for key in self._ready_keys.values() for batch in key.queue)

    @override
    def attach_source(self, source: Source, runtime: RuntimeConfig) -> bool:
        return self._set_runtime(create_keyed_runtime(self.factory, source, runtime))

    @override
    def add_batch(self, batch: SourceBatch) -> None:
        self.state.record_batch(batch)
        self._rejects += batch.rejects
        keys, runtime = self.cache.keys, self.state.runtime
        links_by_key: defaultdict[str, dict[int, Links]] = defaultdict(dict)
        for partition, links in batch.links.items():
            if runtime.is_bounded and links.keys and not runtime.retire_us:
                check_key_count(len(links.keys.names), self.factory.config.runtime.max_keys)
            for stream_key, key_links in links.group_by_key():
                links_by_key[stream_key][partition] = key_links
        for key in keys.values() if batch.gaps else ():
            if key.partitions.intersection(batch.gaps):
                self._queue_batch(key, SourceBatch(gaps=[0]))
        for stream_key, by_partition in links_by_key.items():
            self._queue_links(stream_key, by_partition, batch)
        if batch.idle_us or batch.drained_us or batch.reached_us is not None:
            elapsed = _select_times(batch)
            for stream_key, key in keys.items():
                if batch.reached_us is None or stream_key not in links_by_key:
                    # Converting at once, when nothing is queued, avoids loading an idle key.
                    self._queue_batch(
                        key, elapsed if key.has_work else key.convert_idle_time(elapsed, runtime)
                    )

    def add_links(self, batches: list[Links]) -> Iterator[Output]:
        """Add links that come from no source, or none of them if they have too many keys."""
        new_keys = {*links.keys.names for links in batches if links.keys}
        check_key_count(
            len(self.cache.keys) + sum(key not in self.cache.keys for key in new_keys),
            self.factory.config.runtime.max_keys,
        )
        if self.has_work:  # batches from a journal, which belong to the previous source
            yield from self.emit_outputs()
        self._set_runtime(create_keyed_runtime(self.factory))
        for links in batches:
            self.add_batch(SourceBatch({0: links}))
        yield from self.emit_outputs()

    @override
    def emit_outputs(self) -> Iterator[Output]:
        """Process one batch of each ready key in rotation, yielding None after each.

        Keys alternate after each scored window, so that one trains in the background while another
        forecasts.
        """
        if rejects := self._rejects:
            self._rejects = []
            self.state.rejected_count += len(rejects)
            yield RejectedBatch(rejects)
        started: dict[str, Iterator[Output]] = {}  # in round-robin order
        while self._ready_keys:
            for stream_key in islice(self._ready_keys, _INTERLEAVED_KEY_COUNT):
                if stream_key not in started:
                    started[stream_key] = self._process_batch(stream_key)
            outputs = started.pop(stream_key := next(iter(started)))
            for output in outputs:
                yield output
                if isinstance(output, ScoredWindow):
                    started[stream_key] = outputs
                    break
        if self._clock() >= self._evicted_at + _EVICTION_INTERVAL_S:
            self._evicted_at = self._clock()
            for stream_key in list(self.cache.loaded):
                self.cache.evict_if_idle(stream_key)

    @override
    def finish_stream(self) -> Iterator[Output]:
        yield from KeyedProcessor.emit_outputs(self)
        for stream_key, key in self.cache.keys.items():
            yield from self._run_key(key, self.cache.load_processor(stream_key).finish_stream())
            self.cache.evict_if_idle(stream_key)
            yield None

    def erase_nodes(self, nodes: Iterable[Any], stream_key: str | None) -> set[Any]:
        """Erase nodes from one key, or from all, and return those that were present."""
        if stream_key is not None and stream_key not in self.cache.keys:
            raise InputError(f"the state has no key {stream_key!r}")
        erased: set[Any] = set()
        self._update_counters()
        for name in self.cache.keys if stream_key is None else [stream_key]:
            key, was_loaded = self.cache.keys[name], name in self.cache.loaded
            erased.update(filter(key.erase_queued_links, nodes))
            with suppress(DamagedKeyError):
                erased.update(filter(self.cache.load_processor(name).erase_node, nodes))
                if not was_loaded:
                    self.cache.evict_key(name)
        return erased

    @override
    def get_stats(self) -> ProcessorStats:
        self._update_counters()
        return self.state.get_stats(
            self.state.counters, self.state.self_loop_count, self.state.filtered_count
        )

    @override
    def recommend(self, request: RecommendationRequest) -> Recommendations:
        if request.stream_key is None or request.stream_key not in self.cache.keys:
            raise InputError(f"there is no key {request.stream_key!r}")
        return self.cache.load_processor(request.stream_key).recommend(request)

    @override
    def get_positions(self) -> dict[str, State]:
        return self.state.positions

    @override
    def export_state(self, store: KeyStateStore | None = None) -> State:
        """Write the frames of all keys to `store`, by default the cache's own."""
        self._update_counters()
        store = store or self.cache.store
        keys = list(write_keys(self.cache.export_keys(modified_only=False), store, {}))
        store.commit_changes()
        return replace(self.state, keys=keys).export_state(self.factory)

    @override
    def import_state(self, state: State, store: KeyStateStore | None = None) -> None:
        """Read the frames of all keys from `store`, by default the cache's own."""
        saved = KeyedState.from_state(state, self.factory)
        self.state = replace(saved, keys=[])
        self.import_keys(read_keys(saved.keys, store or self.cache.store))

    def import_keys(self, exported: Iterable[ExportedKey]) -> None:
        for key in write_keys(exported, self.cache.store, {}):
            self.cache.keys[key.stream_key] = key
            if key.has_work:
                self._ready_keys[key.stream_key] = key

    @override
    def resume_output(self, position: OutputPosition) -> None:
        self._published_starts_us = position.starts_us

    def _set_runtime(self, runtime: KeyedRuntimeConfig) -> bool:
        keys = self.cache.keys
        if has_changed := self.state.set_runtime(runtime, keys.values()):
            self._ready_keys |= {name: key for name, key in keys.items() if key.has_work}
        return has_changed

    def _queue_links(
        self, stream_key: str, by_partition: dict[int, Links], batch: SourceBatch
    ) -> None:
        max_keys = self.factory.config.runtime.max_keys
        if stream_key not in self.cache.keys and len(self.cache.keys) >= max_keys:
            if self.state.runtime.is_bounded:
                check_key_count(len(self.cache.keys) + 1, max_keys)
            for partition, links in by_partition.items():
                records = reject_links(partition, links, _TOO_MANY_KEYS)
                self._rejects += [add_stream_key(record, stream_key) for record in records]
            return
        links = merge_partitions(list(by_partition.values()))
        key = self.cache.record_activity(stream_key)
        self._add_partitions(key, by_partition.keys() - key.partitions)
        if stream_key in self.factory.zones:
            links.style = replace(links.style, zone=self.factory.zones[stream_key])
        self._queue_batch(key, replace(_select_times(batch), links={0: links}, idle_us=0))

    def _add_partitions(self, key: KeyMetadata, partitions: set[int]) -> None:
        key.partitions |= partitions

    def _queue_batch(self, key: KeyMetadata, batch: SourceBatch | None) -> None:
        if batch is not None:
            key.queue.append(batch)
            self._ready_keys[key.stream_key] = key

    def _process_batch(self, stream_key: str) -> Iterator[Output]:
        """Process a ready key's next batch, and then requeue, evict or retire the key."""
        cache, runtime, key = self.cache, self.state.runtime, self._ready_keys[stream_key]
        processor = cache.load_processor(stream_key)
        published_us = self._published_starts_us.get(stream_key, MIN_TIME_US)
        for output in self._run_key(key, key.process_next_batch(processor, runtime)):
            forecasts = list_forecasts(output)
            if not forecasts or forecasts[0].sequence_us > published_us:
                yield output
        del self._ready_keys[stream_key]
        if has_retired := key.should_retire(processor, runtime.retire_us):
            cache.retire_key(stream_key)
        else:
            cache.evict_if_idle(stream_key)
        if stream_key in cache.keys and cache.keys[stream_key].has_work:
            self._ready_keys[stream_key] = cache.keys[stream_key]
        if has_retired and processor.timeline.has_detector:
            yield processor.timeline.create_last_progress()
        yield RetiredKey(stream_key) if has_retired else None

    def _run_key(self, key: KeyMetadata, outputs: Iterator[Output]) -> Iterator[Output]:
        """Label the outputs of a key's processor with the key, and add up its counters."""
        self._count_key(key.stream_key)  # if an earlier iterator was abandoned
        processor = self.cache.loaded[key.stream_key]
        self._running[key.stream_key] = processor, get_counters(processor)
        if history := processor.timeline.recorder.history:
            history.key_count = len(self.cache.keys)
        for output in outputs:
            if isinstance(output, RejectedBatch):
                partition = min(key.partitions, default=0)
                output.records[:] = [
                    add_stream_key(item, key.stream_key)._replace(partition=partition)
                    for item in output.records
                ]
                self.state.rejected_count += len(output.records)
            elif isinstance(output, ScoredWindow):
                output.forecast.key = key.stream_key
            for forecast in list_forecasts(output):
                forecast.key = key.stream_key
            yield output
            self.cache.load_processor(key.stream_key)  # modified again, if it was just exported
        self._count_key(key.stream_key)
        del self._running[key.stream_key]

    def _update_counters(self) -> None:
        for stream_key in self._running:
            self._count_key(stream_key)

    def _count_key(self, stream_key: str) -> None:
        if stream_key in self._running:
            processor, counted = self._running[stream_key]
            self._running[stream_key] = processor, (counters := get_counters(processor))
            self.state.counters = self.state.counters + counters - counted


def _select_times(batch: SourceBatch) -> SourceBatch:
    """Return a batch with only the fields of `batch` that apply to every key."""
    return SourceBatch(
        idle_us=batch.idle_us,
        source_watermark_us=batch.source_watermark_us,
        wall_us=batch.wall_us,
        drained_us=batch.drained_us,
        provisional_us=batch.provisional_us,
    )
