"""Detection of Dask workers that start no task, because they are paused or disconnected."""

import time
from typing import Any

from streampred.errors import log

PAUSE_TIMEOUT_S = 10.0  # for a worker to release memory and resume, if no other can work


def fetch_workers(client: Any) -> dict[str, dict[str, Any]]:
    """Return the scheduler's description of each worker by address."""
    try:
        return dict(client.sync(client.scheduler.identity, n_workers=-1)["workers"])
    except Exception:
        raise OSError("the connection to the Dask scheduler was lost") from None


class WorkerMonitor:
    """Logs paused workers, and raises an error if they keep all work from starting."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self.running: dict[str, dict[str, Any]] = {}
        self.paused: dict[str, dict[str, Any]] = {}
        self._deadline: float | None = None

    def poll_workers(self) -> None:
        workers, previous = fetch_workers(self._client), self.paused
        self.running, self.paused = (
            {name: worker for name, worker in workers.items() if worker["status"] == status}
            for status in ("running", "paused")
        )
        for address in self.paused.keys() - previous.keys():
            log.warning("%s, so it gets no new work", self._describe_pause(address))
        # Dask restarts a local worker that crashes, but not one that loses its connection.
        if (cluster := self._client.cluster) and len(workers) < len(cluster.worker_spec):
            cluster.scale(len(cluster.worker_spec))

    def cancel_stalled(self, futures: list[Any]) -> list[Any]:
        """Cancel and return the `futures` that wait on a paused worker, and check for progress."""
        assigned_keys, executing_keys = set(), set()
        if self.paused and futures:
            by_worker = self._client.processing()
            assigned_keys = {*by_worker.get(address, ()) for address in self.paused}
            executing_keys = {*stacks for stacks in self._client.call_stack(futures).values()}
        self.check_progress(bool(executing_keys))
        stalled_keys = assigned_keys - executing_keys
        stalled = [future for future in futures if future.key in stalled_keys and not future.done()]
        for future in stalled:
            future.cancel()
        return stalled

    def check_progress(self, is_executing: bool = False) -> None:
        """Raise `OSError` if all workers stay paused, unless one `is_executing` an earlier task."""
        if self.running or is_executing or not self.paused:
            self._deadline = None
        elif self._deadline is None:
            self._deadline = time.monotonic() + PAUSE_TIMEOUT_S
        elif time.monotonic() > self._deadline:
            raise OSError(
                f"{self._describe_pause(min(self.paused))}, and no other worker is running: restart"
                " the workers with a higher --memory-limit, or add workers"
            )

    def _describe_pause(self, address: str) -> str:
        limit_mib = (self.paused[address]["memory_limit"] or 0) >> 20
        return f"Dask has paused the worker {address} at its memory limit of {limit_mib:,} MiB"
