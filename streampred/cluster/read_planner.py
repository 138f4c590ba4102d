"""The choice between reading a partitioned source centrally and reading it in each worker."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import override

from streampred.cluster.shard_client import ShardClient
from streampred.cluster.supervisor import ShardSupervisor
from streampred.data import SourceBatch, State
from streampred.errors import log
from streampred.protocols import Source, SourceStatus, SplittableSource


class ReadPlanner(Source):
    """The source as the runner sees it: empty batches while the workers read for themselves.

    Workers can do so only while each stream key stays in one partition.
    """

    def __init__(
        self,
        source: SplittableSource,
        create_source: Callable[[], SplittableSource],
        supervisor: ShardSupervisor,
    ) -> None:
        self.name, self.source_id, self.dedupe = source.name, source.source_id, source.dedupe
        self.advances_when_idle = source.advances_when_idle
        self.create_source, self.is_central = create_source, True
        self._source, self._supervisor, self._open_source = source, supervisor, ExitStack()
        self._key_partitions: dict[str, int] = {}
        self._open_reporter = ExitStack()
        self._report_position: Callable[[State], None] | None = None  # once splits are read

    @override
    def prepare_resume(self, has_only_rejects: bool) -> None:
        self._source.prepare_resume(has_only_rejects)

    @override
    @contextmanager
    def open_at(self, position: State | None, run_id: str | None) -> Iterator[None]:
        with self._open_reporter, self._open_source:
            self._open_source.enter_context(self._source.open_at(position, run_id))
            yield
            self._report_splits()

    @override
    def poll_batch(self, timeout_s: float, paused: Collection[int]) -> SourceBatch | None:
        self._report_splits()
        if self.is_central:
            return self._source.poll_batch(timeout_s, paused)
        is_reading = any(client.result.is_reading for client in self._supervisor.clients)
        return SourceBatch() if is_reading else None

    @override
    def find_read_time(self) -> float | None:
        return self._source.find_read_time() if self.is_central else None

    @override
    def get_status(self) -> SourceStatus:
        if self.is_central:
            return self._source.get_status()
        statuses = [client.result.source_status for client in self._supervisor.clients]
        backlog = sum(status.backlog or 0 for status in statuses)
        return SourceStatus(all(status.is_reachable for status in statuses), backlog)

    def can_enable_worker_reads(self) -> bool:
        return (
            self.is_central
            and self._source.get_status().is_partitioned_by_key
            and len(self._source.partitions) > 1
            and not self._supervisor.state.keys_span_partitions
        )

    def enable_worker_reads(self) -> None:
        """Let each shard read its own partitions, from the state that has just been saved."""
        log.info("the topic is partitioned by key: each worker reads its own partitions")
        self._open_source.close()
        self._report_position = self._open_reporter.enter_context(self._source.open_reporter())
        self.is_central = self.advances_when_idle = False
        position = self._supervisor.state.positions[self.source_id or ""]
        shard_count = self._supervisor.pool.shard_count
        self._supervisor.assign_keys(self._source.create_splits(position, shard_count))

    def enable_central_reads(self) -> None:
        """Return to the last saved state, and read for all shards from there."""
        log.warning("the topic is no longer partitioned by key: one process now reads all of it")
        state = self._supervisor.state
        state.keys_span_partitions = self.is_central = True
        self._supervisor.assign_keys()
        [split] = self._source.create_splits(state.positions[self.source_id or ""], 1)
        self._source = self.create_source()
        self._source.select_split(split)
        self.advances_when_idle = self._source.advances_when_idle
        self._open_source.enter_context(self._source.open_at(split.position, None))

    def record_save(self) -> None:
        """After the shards were saved, update the source's position and each key's partition."""
        state, clients = self._supervisor.state, self._supervisor.clients
        self._key_partitions = {
            key.stream_key: min(key.partitions, default=0) for key in state.keys
        }
        if positions := [client.split.position for client in clients if client.split]:
            state.positions[self.source_id or ""] = self._source.merge_positions(positions)

    def check_partitioning(self) -> bool:
        """Return whether the latest results allow the reads to continue as they are."""
        state = self._supervisor.state
        results = [client.latest_result for client in self._supervisor.clients]
        for stream_key, partition in [*result.new_key_partitions for result in results]:
            first_partition = self._key_partitions.setdefault(stream_key, partition)
            state.keys_span_partitions |= first_partition != partition
        is_partitioned = all(result.source_status.is_partitioned_by_key for result in results)
        return self.is_central or (is_partitioned and not state.keys_span_partitions)

    def find_lagging_shards(self, client: ShardClient) -> list[ShardClient]:
        """If the client's uncollected step has a new key, return the shards that it must wait for.

        They have not read as far, and so may yet find earlier links of that key.
        """
        result = client.latest_result
        if self.is_central or not result.new_key_partitions or result is client.result:
            return []
        latest = result.source_status.producer_times.latest
        return [
            other
            for other in self._supervisor.clients
            if other.latest_result.source_status.producer_times.complete_before < latest
        ]

    def _report_splits(self) -> None:
        """Report how far all splits have been read, since none of them reports for itself."""
        if self._report_position:
            supervisor = self._supervisor
            positions = [
                c.result.position or c.split.position for c in supervisor.clients if c.split
            ]
            central_position = supervisor.state.positions[self.source_id or ""]
            self._report_position(self._source.merge_positions(positions or [central_position]))
