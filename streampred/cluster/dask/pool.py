"""Shards as Dask actors."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, override

from streampred.cluster.dask.monitor import WorkerMonitor, fetch_workers
from streampred.cluster.shard import Shard, ShardConfig
from streampred.cluster.shard_client import ShardHandle, WorkerLostError, WorkerPool
from streampred.errors import InputError, log

_POLL_INTERVAL_S = 0.2
_REPLACEMENT_TIMEOUT_S = 5.0  # for a lost worker to be replaced, before another takes its shard


@dataclass
class OpaquePayload:
    """Hides a value from Dask, which would rebuild a list or a tuple as another type."""

    value: Any


class ShardActor:
    """Dask recreates an actor when its worker restarts. The new one has no shard."""

    shard: Shard | None = None

    def call_method(self, payload: OpaquePayload) -> OpaquePayload:
        """Return the method's result, or an exception for the caller to raise."""
        method, *arguments = payload.value
        try:
            if method is Shard:
                self.shard = Shard(*arguments)
                return OpaquePayload(None)
            if self.shard is None:
                return OpaquePayload(WorkerLostError("a worker was restarted"))
            return OpaquePayload(method(self.shard, *arguments))
        except (InputError, OSError) as error:  # caused by the input, not by the cluster
            error_type = InputError if isinstance(error, InputError) else OSError
            return OpaquePayload(error_type(str(error)))

    def __del__(self) -> None:
        if self.shard:
            self.shard.close()


class DaskWorkerPool(WorkerPool):
    """Has one shard for each worker that the cluster has at the start."""

    is_remote = True

    def __init__(self, client: Any) -> None:
        self._client, self.shard_count = client, max(len(client.nthreads()), 1)
        self._shards_per_worker: Counter[str] = Counter()
        self._monitor = WorkerMonitor(client)

    @override
    def start_shard(self, config: ShardConfig) -> ShardHandle:
        deadline, has_warned = time.monotonic() + _REPLACEMENT_TIMEOUT_S, False
        shard_counts, monitor = self._shards_per_worker, self._monitor
        while True:
            monitor.poll_workers()
            monitor.check_progress()
            worker = min(monitor.running, key=shard_counts.__getitem__, default=None)
            if worker and (not shard_counts[worker] or time.monotonic() > deadline):
                return _ActorHandle(self._client, worker, shard_counts, config)
            if time.monotonic() > deadline and not (has_warned or monitor.paused):
                log.warning("the cluster has no workers left: waiting for one to join")
                has_warned = True
            time.sleep(_POLL_INTERVAL_S)


class _ActorHandle(ShardHandle):
    def __init__(
        self, client: Any, worker: str, shards_per_worker: Counter[str], config: ShardConfig
    ) -> None:
        self._client, self._worker, self._shards_per_worker = client, worker, shards_per_worker
        self._actor_future = client.submit(ShardActor, actor=True, workers=[worker], pure=False)
        self._actor: Any = None
        self._is_closed = False
        self._executor = ThreadPoolExecutor(1, "streampred-shard")
        self._start_call = self._executor.submit(self._call_actor, Shard, config)
        shards_per_worker[worker] += 1

    @override
    def submit_call[T](self, method: Callable[..., T], *arguments: Any) -> Future[T]:
        # The start call returns None, or raises its error for every later call.
        return self._executor.submit(
            lambda: self._start_call.result() or self._call_actor(method, *arguments)
        )

    @override
    def close(self) -> None:
        self._is_closed = True
        self._shards_per_worker[self._worker] -= 1
        self._executor.shutdown(cancel_futures=True)
        with suppress(Exception):
            self._actor_future.cancel()

    def _call_actor(self, *call: Any) -> Any:
        try:
            self._actor = self._actor or self._await_result(self._actor_future)
            response = self._await_result(self._actor.call_method(OpaquePayload(call))).value
        except (OSError, RuntimeError, CancelledError) as error:
            if isinstance(error, RuntimeError) and self._is_alive():
                raise
            raise WorkerLostError(f"the worker {self._worker} was lost") from None
        if isinstance(response, Exception):
            raise response
        return response

    def _await_result(self, dask_future: Any) -> Any:
        """Poll, because a call to a worker that has stopped may never return.

        A timeout in Dask's own `result` cancels the transfer. If that has not started yet, the
        client keeps the cancelled task, and every later result waits for it in vain.
        """

        async def fetch_result() -> Any:
            return await dask_future

        future = asyncio.run_coroutine_threadsafe(fetch_result(), self._client.loop.asyncio_loop)
        while not self._is_closed:
            if wait([future], _POLL_INTERVAL_S).done:
                return future.result()
            if not self._is_alive():
                break
        raise OSError

    def _is_alive(self) -> bool:
        # A paused worker serves the actors that it has, but creates no new one.
        if self._actor is None and self._actor_future.status != "finished":
            return fetch_workers(self._client).get(self._worker, {}).get("status") == "running"
        return bool(self._actor_future.status == "finished")
