"""Keyed runs and sweeps on a Dask cluster whose workers pause at their memory limit."""

import dask
import distributed
import pytest

from brokers import wait_until
from streampred import sweep
from streampred.cluster.dask import monitor, pool
from streampred.evaluation.backtest.sweep import create_tasks, run_on_cluster
from support.sites import HOURLY, KEYED_LINKS, assert_keys_independent, to_keyed_csv

LINKS = [(t, 1, 2) for t in range(40)]
MEMORY_LIMIT = 1 << 40


@pytest.fixture(scope="module")
def shared_client():
    """Its workers are threads, so that they start quickly and need no compilation."""
    with (
        dask.config.set({"distributed.worker.memory.spill": False}),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(shared_client, monkeypatch):
    monkeypatch.setattr(monitor, "PAUSE_TIMEOUT_S", 0.2)
    monkeypatch.setattr(pool, "_REPLACEMENT_TIMEOUT_S", 0.2)
    yield shared_client
    pause_workers(shared_client, 0)


def pause_workers(client, paused_count):
    """Lower the limit of that many workers, so that Dask's own memory monitor pauses them."""
    for index, worker in enumerate(client.cluster.workers.values()):
        worker.memory_manager.memory_limit = 1 if index < paused_count else MEMORY_LIMIT
    wait_until(lambda: len(client.cluster.scheduler.running) == 2 - paused_count)


@pytest.mark.parametrize("paused_count", [1, 2])
def test_a_keyed_run_uses_a_running_worker_or_fails(client, run_command, write_file, paused_count):
    pause_workers(client, paused_count)
    arguments = *HOURLY, "--model", "ewma", "--scheduler", client.scheduler.address
    path = write_file(to_keyed_csv(KEYED_LINKS))
    result = run_command("run", path, *arguments, status=paused_count - 1)
    assert "at its memory limit" in result.stderr.splitlines()[-2 if paused_count == 1 else -1]
    if paused_count == 1:
        assert_keys_independent(result.stdout, "ewma")


def test_a_sweep_fails_if_all_workers_are_paused(client):
    pause_workers(client, 2)
    with pytest.raises(OSError, match=r"paused the worker .* higher --memory-limit"):
        sweep([LINKS], [10], ["ewma"], scheduler=client.scheduler.address)


def test_a_task_that_waits_on_a_paused_worker_moves(client):
    first, _ = client.cluster.workers.values()
    release = distributed.Event(client=client)
    blocker = client.submit(release.wait, workers=[first.address])
    wait_until(lambda: first.state.executing)
    waiting = client.submit(abs, -1, workers=[first.address])
    wait_until(lambda: first.state.ready)
    pause_workers(client, 2)
    worker_monitor = monitor.WorkerMonitor(client)
    worker_monitor.poll_workers()
    assert worker_monitor.cancel_stalled([blocker, waiting]) == [waiting]
    wait_until(lambda: not first.state.ready)
    release.set()
    assert blocker.result(60)
    pause_workers(client, 1)
    tasks = list(create_tasks([LINKS], [10, 20], ["ewma"], {}, {}))
    assert [report.windows for report in run_on_cluster(client, tasks)] == [3, 1]
