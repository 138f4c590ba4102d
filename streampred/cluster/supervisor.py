"""Starting, saving and restarting the shards of a keyed run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from streampred.cluster.partitioner import KeyPartitioner
from streampred.cluster.shard import ShardConfig
from streampred.cluster.shard_client import ShardClient, WorkerLostError, WorkerPool
from streampred.errors import log
from streampred.processing import KeyedState, KeyMetadata
from streampred.protocols import KeyStateStore, SourceSplit

MAX_SHARD_FAILURES = 5  # of one shard, without progress in between


class ShardSupervisor:
    """Keeps the last saved `state` in `store`, from which a shard restarts on any worker."""

    def __init__(
        self,
        pool: WorkerPool,
        store: KeyStateStore,
        state: KeyedState,
        configure_shard: Callable[[SourceSplit | None], ShardConfig],
    ) -> None:
        self.pool, self.store, self.state = pool, store, state
        self._configure_shard, self._max_keys = configure_shard, state.runtime.max_keys
        self.clients: list[ShardClient] = []
        self.assign_keys()

    def assign_keys(self, splits: list[SourceSplit] | None = None) -> None:
        """Discard unsaved work, and divide the saved keys among new clients.

        With `splits`, each key goes to the shard that will read its partition.
        """
        self.release_workers()
        shard_count = self.pool.shard_count
        self.partitioner = KeyPartitioner(shard_count, shard_count * self._max_keys)
        keys_by_shard: list[list[KeyMetadata]] = [[] for _ in range(shard_count)]
        for key in self.state.keys:
            partition = min(key.partitions, default=0)
            index = (
                partition % shard_count if splits else self.partitioner.assign_key(key.stream_key)
            )
            keys_by_shard[index].append(key)
        self.clients = [
            ShardClient(keys, self.store, splits[index] if splits else None, self.pool.is_remote)
            for index, keys in enumerate(keys_by_shard)
        ]

    def ensure_started(self, client: ShardClient) -> ShardClient:
        while client.handle is None:
            with self.recover_from_failure(client):
                client.attach_worker(self.pool.start_shard(self._configure_shard(client.split)))
        return client

    @contextmanager
    def recover_from_failure(self, client: ShardClient) -> Iterator[None]:
        """Suppress the loss of the client's worker, unless that has happened too often."""
        try:
            yield
        except WorkerLostError as error:
            client.release_worker()
            client.failure_count += 1
            if client.failure_count >= MAX_SHARD_FAILURES:
                raise OSError(
                    f"shard {self.clients.index(client)} failed {MAX_SHARD_FAILURES} times without"
                    " progress: check the memory of its workers"
                ) from None
            log.warning("%s: its keys resume from their last checkpoint", error)

    def save_shards(self) -> None:
        """Update `state` and `store` from all shards, none of which may be running a step."""
        state = self.state
        for client in self.clients:
            saved = None
            while saved is None:
                with self.recover_from_failure(client):
                    saved = self.ensure_started(client).save_keys()
            state.counters = state.counters + saved.counters
            state.self_loop_count += saved.self_loop_count
            state.filtered_count += saved.filtered_count
        self.store.commit_changes()
        state.keys = [*client.keys.values() for client in self.clients]
        state.keys_span_partitions |= any(len(key.partitions) > 1 for key in state.keys)

    def release_workers(self) -> None:
        for client in self.clients:
            client.release_worker()
