"""The coordinator's view of one shard: its keys as last saved, and the batches sent since."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, override

from streampred.cluster.shard import Shard, ShardConfig, ShardResult, take_chunk
from streampred.data import RejectedRecord, SourceBatch
from streampred.processing import KeyMetadata, get_counters, read_keys, write_keys
from streampred.protocols import KeyStateStore, RejectedBatch, SourceSplit


class WorkerLostError(Exception):
    """A shard's worker has stopped, and the shard's state is lost."""


class ShardHandle(ABC):
    @abstractmethod
    def submit_call[T](self, method: Callable[..., T], *arguments: Any) -> Future[T]:
        """Call a method of `Shard`. Calls run in the order of submission."""

    @abstractmethod
    def close(self) -> None: ...


class WorkerPool:
    """The default pool, which runs one shard in this process."""

    shard_count, is_remote = 1, False

    def start_shard(self, config: ShardConfig) -> ShardHandle:
        return LocalShardHandle(Shard(config))


class LocalShardHandle(ShardHandle):
    def __init__(self, shard: Shard) -> None:
        self._shard = shard

    @override
    def submit_call[T](self, method: Callable[..., T], *arguments: Any) -> Future[T]:
        future: Future[T] = Future()
        future.set_result(method(self._shard, *arguments))
        return future

    @override
    def close(self) -> None:
        self._shard.close()


_IDLE_STEP_INTERVAL_S = 0.25  # an idle shard still has to send updates and evict keys


class ShardClient:
    """If `is_recoverable`, it keeps the batches sent since the last save, to send them again."""

    def __init__(
        self,
        keys: Iterable[KeyMetadata],
        store: KeyStateStore,
        split: SourceSplit | None,
        is_recoverable: bool,
    ) -> None:
        self.keys, self.split = {key.stream_key: key for key in keys}, split
        self.handle: ShardHandle | None = None
        self.pending_step: Future[ShardResult] | None = None
        self.failure_count = 0  # since the last save at which it had made progress
        self.replay_size = 0  # links, plus one for each batch
        self._store, self._is_recoverable = store, is_recoverable
        self._replay_batches: list[SourceBatch] = []
        self._unsent_batches: list[SourceBatch] = []
        self._collected_rejects: Counter[RejectedRecord] = Counter()  # since the last save
        self._repeating_rejects: Counter[RejectedRecord] = Counter()  # that a restart will repeat
        self.result = ShardResult(is_reading=split is not None)
        self._idle_step_due_at = 0.0

    @property
    def is_idle(self) -> bool:
        result = self.result
        return not (
            self.pending_step or self._unsent_batches or result.has_work or result.is_reading
        )

    @property
    def queue_size(self) -> int:
        return self.result.queue_size + sum(1 + batch.row_count for batch in self._unsent_batches)

    @property
    def latest_result(self) -> ShardResult:
        """The result of the latest completed step, whether or not it has been collected."""
        step = self.pending_step
        return step.result() if step and step.done() and not step.exception() else self.result

    def attach_worker(self, handle: ShardHandle) -> None:
        """Send the saved keys to a new shard."""
        self.handle, exported = handle, read_keys(self.keys.values(), self._store)
        while chunk := take_chunk(exported):
            handle.submit_call(Shard.import_keys, chunk).result()

    def release_worker(self) -> None:
        """Close the shard, and return to the state of the last save."""
        handle, self.handle, self.pending_step = self.handle, None, None
        self._unsent_batches = list(self._replay_batches)
        self._repeating_rejects += self._collected_rejects
        self._collected_rejects.clear()
        self.result = ShardResult(is_reading=self.split is not None)
        if handle:
            handle.close()

    def queue_batch(self, batch: SourceBatch) -> None:
        if batch or batch.idle_us:
            self._unsent_batches.append(batch)
            if self._is_recoverable:
                self._replay_batches.append(batch)
                self.replay_size += 1 + batch.row_count

    def request_step(self, finish: bool, is_last: bool, even_if_idle: bool) -> None:
        """Start a step, unless one is running or there is nothing to do."""
        assert self.handle is not None
        now = time.monotonic()
        is_needed = not self.is_idle or (even_if_idle and now > self._idle_step_due_at)
        if is_needed and not self.pending_step:
            self.result.queue_size = self.queue_size
            batches, self._unsent_batches = self._unsent_batches, []
            self._idle_step_due_at = now + _IDLE_STEP_INTERVAL_S
            self.pending_step = self.handle.submit_call(Shard.run_step, batches, finish, is_last)

    def collect_result(self) -> ShardResult:
        assert self.pending_step is not None
        self.result, self.pending_step = self.pending_step.result(), None
        for output in self.result.outputs if self._is_recoverable else ():
            if isinstance(output, RejectedBatch):
                self._drop_repeated_rejects(output.records)
        return self.result

    def save_keys(self) -> ShardResult:
        """Write the shard's modified keys to the store, and return the counts that this saved."""
        assert self.handle is not None
        keys: dict[str, KeyMetadata] = {}
        batches, self._unsent_batches = self._unsent_batches, []
        has_work = self.result.has_work or bool(batches)
        while True:
            chunk, position = self.handle.submit_call(Shard.export_keys, batches).result()
            if not chunk:
                break
            keys |= {key.stream_key: key for key in write_keys(chunk, self._store, self.keys)}
            batches = []
        self.keys, self._replay_batches, self.replay_size = keys, [], 0
        self._collected_rejects.clear()
        if self.split and position:
            self.split = self.split._replace(position=position)
        saved = self.result
        if saved.counters.any() or self.is_idle:
            self.failure_count = 0
        self.result = replace(
            saved, counters=get_counters(), self_loop_count=0, filtered_count=0, has_work=has_work
        )
        return saved

    def _drop_repeated_rejects(self, records: list[RejectedRecord]) -> None:
        collected = Counter(records)
        records[:] = (collected - self._repeating_rejects).elements()
        self._repeating_rejects -= collected
        self._collected_rejects += collected
