"""The processor of a keyed run, which delegates to shards.

1. Links reach a shard from the coordinator, or from partitions that the shard reads itself.
2. The shard's outputs return to the coordinator, whose runner publishes them once.
3. At a checkpoint its modified keys return too, and are written to the key state store.

A failed shard can therefore restart on any worker, and workers need no shared disk.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from copy import deepcopy
from dataclasses import replace
from typing import Any, override

from streampred.cluster.read_planner import ReadPlanner
from streampred.cluster.shard import MAX_QUEUE_SIZE, Shard, ShardConfig, prune_retired_keys
from streampred.cluster.shard_client import ShardClient, WorkerPool
from streampred.cluster.supervisor import ShardSupervisor
from streampred.config import RuntimeConfig
from streampred.data import (
    RecommendationRequest,
    Recommendations,
    RejectedRecord,
    SourceBatch,
    State,
)
from streampred.errors import InputError
from streampred.processing import KeyedState, ProcessorFactory, create_keyed_runtime
from streampred.protocols import (
    POLL_TIMEOUT_S,
    AlertLedger,
    KeyStateStore,
    Output,
    OutputPosition,
    Processor,
    ProcessorStats,
    PublishBatch,
    RejectedBatch,
    Source,
    SourceSplit,
    SplittableSource,
)
from streampred.runner.output_tables import OutputFormatter

_MAX_REPLAY_SIZE = 1 << 23  # links kept for recovery, beyond which a checkpoint is overdue


class ShardCoordinator(Processor):
    def __init__(
        self,
        factory: ProcessorFactory,
        pool: WorkerPool,
        store: KeyStateStore,
        formatter: OutputFormatter,
        is_monitored: bool,
    ) -> None:
        self._factory, self._formatter, self._is_monitored = factory, formatter, is_monitored
        self.needs_checkpoints = self._is_remote = pool.is_remote
        state = KeyedState(create_keyed_runtime(factory))
        self._supervisor = ShardSupervisor(pool, store, state, self._configure_shard)
        self._planner: ReadPlanner | None = None
        self._previous_frame_ids: set[int] = set()  # those that the last checkpoint refers to
        self._exported_frame_ids: set[int] = set()  # and the one that is being written
        self._rejects: list[RejectedRecord] = []
        self._published_starts_us: dict[str | None, int] = {}
        self._emitted_starts_us: dict[str | None, int] = {}  # perhaps not published yet
        self._alert_ledger = AlertLedger()
        self._has_new_links = self._has_input_ended = self._must_finish = False
        self._can_trace_grow = False
        self._saved_position: OutputPosition | None = None  # in the checkpoint that was resumed

    def plan_reads(self, source: Source, create_source: Callable[[], Any]) -> Source:
        """Return the source for the runner. Workers call `create_source` to read for themselves."""
        if self._is_remote and isinstance(source, SplittableSource):
            self._planner = ReadPlanner(source, create_source, self._supervisor)
        return self._planner or source

    @override
    def attach_source(self, source: Source, runtime: RuntimeConfig) -> bool:
        supervisor, keyed_runtime = (
            self._supervisor,
            create_keyed_runtime(self._factory, source, runtime),
        )
        self._has_new_links = self._has_input_ended = False
        self._can_trace_grow = bool(runtime.state) and not keyed_runtime.retire_us
        if keyed_runtime == supervisor.state.runtime:
            return False
        if any(client.handle for client in supervisor.clients):  # they have replayed the journal
            self._save_shards()
        supervisor.state.set_runtime(keyed_runtime, supervisor.state.keys)
        supervisor.assign_keys()
        return True

    @override
    def add_batch(self, batch: SourceBatch) -> None:
        supervisor = self._supervisor
        if self._can_trace_grow:  # a key that lags may have earlier links in the next run
            reached_us = batch.source_watermark_us
            batch = replace(batch, source_watermark_us=None, provisional_us=reached_us)
        supervisor.state.record_batch(batch)
        self._rejects += batch.rejects
        self._has_new_links |= bool(batch.links)
        parts = supervisor.partitioner.split_batch(batch)
        for client, part in zip(supervisor.clients, parts, strict=True):
            client.queue_batch(part)

    @override
    def emit_outputs(self) -> Iterator[Output]:
        """Workers continue while more is read, unless their queues are full."""
        has_new_links, self._has_new_links = self._has_new_links, False
        self._request_steps(even_if_idle=True)
        yield from self._collect_outputs(0 if has_new_links else POLL_TIMEOUT_S)
        while self._must_wait():
            self._request_steps()
            yield from self._collect_outputs(POLL_TIMEOUT_S)
        if has_new_links and self._planner and self._planner.can_enable_worker_reads():
            yield from self.flush_outputs()
            self._save_shards()
            if self._planner.can_enable_worker_reads():
                self._planner.enable_worker_reads()

    @override
    def drain_outputs(self) -> Iterator[Output]:
        self._has_input_ended = True
        for client in self._supervisor.clients:  # even an idle shard may have a delayed update
            client.result.has_work = True
        return self.emit_outputs()

    @override
    def flush_outputs(self) -> Iterator[Output]:
        supervisor = self._supervisor
        while any(client.pending_step for client in supervisor.clients):
            for lagging in [*self._find_lagging_shards(client) for client in supervisor.clients]:
                supervisor.ensure_started(lagging).request_step(self._must_finish, False, False)
            yield from self._collect_outputs(POLL_TIMEOUT_S, restart=False)

    @override
    def finish_stream(self) -> Iterator[Output]:
        self._must_finish = True
        return self.drain_outputs()

    @override
    def get_stats(self) -> ProcessorStats:
        state = self._supervisor.state
        results = [client.result for client in self._supervisor.clients]
        return state.get_stats(
            sum((result.counters for result in results), state.counters),
            sum((result.self_loop_count for result in results), state.self_loop_count),
            sum((result.filtered_count for result in results), state.filtered_count),
        )

    @override
    def recommend(self, request: RecommendationRequest) -> Recommendations:
        for client in self._supervisor.clients:
            with self._supervisor.recover_from_failure(client):
                call = client.handle and client.handle.submit_call(Shard.recommend, request)
                if call and (recommendations := call.result()) is not None:
                    return recommendations
        raise InputError(f"the key {request.stream_key!r} is not available now")

    @override
    def get_positions(self) -> dict[str, State]:
        return self._supervisor.state.positions

    @override
    def export_state(self) -> State:
        self._save_shards()
        self._exported_frame_ids = self._supervisor.state.frame_ids
        return self._supervisor.state.export_state(self._factory)

    @override
    def import_state(self, state: State) -> None:
        self._supervisor.state = KeyedState.from_state(state, self._factory)
        self._saved_position = deepcopy(state.get("output_position"))
        self._previous_frame_ids = self._supervisor.state.frame_ids
        self._supervisor.assign_keys()

    @override
    def resume_output(self, position: OutputPosition) -> None:
        self._published_starts_us, self._alert_ledger = position.starts_us, position.alert_ledger
        # Shards reject records in no fixed order, so those since the checkpoint are written anew.
        position.rewind_rejects(self._saved_position or position)

    @override
    def is_checkpoint_overdue(self) -> bool:
        return sum(client.replay_size for client in self._supervisor.clients) > _MAX_REPLAY_SIZE

    @override
    def confirm_checkpoint(self, replaced_all: bool) -> None:
        # Shards may have been saved again while the checkpoint was being written.
        frame_ids = self._exported_frame_ids | self._supervisor.state.frame_ids
        previous_ids = set() if replaced_all else self._previous_frame_ids
        self._supervisor.store.retain_frames(frame_ids | previous_ids)
        self._previous_frame_ids = self._exported_frame_ids

    def close(self) -> None:
        self._supervisor.release_workers()

    def _configure_shard(self, split: SourceSplit | None) -> ShardConfig:
        return ShardConfig(
            self._factory,
            self._formatter,
            self._is_monitored,
            self._supervisor.state.runtime,
            self._published_starts_us | self._emitted_starts_us,
            split,
            self._planner.create_source if self._planner else None,
        )

    def _must_wait(self) -> bool:
        """Return whether the shards must do more work before the source is polled again."""
        clients = self._supervisor.clients
        is_central = self._planner is None or self._planner.is_central
        is_full = is_central and any(client.queue_size > MAX_QUEUE_SIZE for client in clients)
        must_drain = self._has_input_ended or not self._is_remote
        return (must_drain or is_full) and not all(client.is_idle for client in clients)

    def _request_steps(self, even_if_idle: bool = False) -> None:
        supervisor, is_last = self._supervisor, self._has_input_ended
        for client in supervisor.clients:
            supervisor.ensure_started(client).request_step(self._must_finish, is_last, even_if_idle)

    def _collect_outputs(self, timeout_s: float, restart: bool = True) -> Iterator[Output]:
        """Yield the outputs of completed steps. If `restart`, the next steps start beforehand."""
        clients, outputs = self._supervisor.clients, []
        steps = [client.pending_step for client in clients if not self._find_lagging_shards(client)]
        wait(filter(None, steps), timeout_s, FIRST_COMPLETED)
        completed = [
            client for client in clients if client.pending_step and client.pending_step.done()
        ]
        completed = [client for client in completed if not self._find_lagging_shards(client)]
        if self._planner and not self._planner.check_partitioning():
            self._planner.enable_central_reads()
            return
        for client in completed:
            with self._supervisor.recover_from_failure(client):
                outputs += client.collect_result().outputs
        batches = [output for output in outputs if isinstance(output, PublishBatch)]
        self._rejects += [*item.records for item in outputs if isinstance(item, RejectedBatch)]
        if rejects := self._rejects:
            self._rejects = []
            self._supervisor.state.rejected_count += len(rejects)
            yield RejectedBatch(rejects)
        yield from (item for item in outputs if not isinstance(item, PublishBatch | RejectedBatch))
        if batches:
            # A checkpoint may follow any batch and covers all collected steps, so these are merged.
            starts_us = {**batch.starts_us for batch in batches}
            self._emitted_starts_us |= starts_us
            if restart and self._is_remote:
                self._request_steps()
            tables = [*batch.tables for batch in batches]
            forecasts = [*batch.terminal_forecasts for batch in batches]
            alert_events = [*batch.alert_events for batch in batches]
            yield PublishBatch(tables, forecasts, starts_us, alert_events)

    def _find_lagging_shards(self, client: ShardClient) -> list[ShardClient]:
        return self._planner.find_lagging_shards(client) if self._planner else []

    def _save_shards(self) -> None:
        self._supervisor.save_shards()
        if self._planner:
            self._planner.record_save()
        live_keys = {key.stream_key for key in self._supervisor.state.keys}
        prune_retired_keys(self._published_starts_us, live_keys)
        prune_retired_keys(self._emitted_starts_us, live_keys)
        self._alert_ledger.prune_retired_keys(live_keys)
