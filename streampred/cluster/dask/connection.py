"""Starting a local cluster, or joining one."""

import importlib.metadata
import logging
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from typing import Any

lazy import dask
lazy import distributed

from streampred import extras
from streampred.cluster.dask.tls_errors import clear_tls_errors_on_close
from streampred.errors import InputError, log
from streampred.native import tune_process
from streampred.version import VERSION

CONNECT_TIMEOUT_S = 30

_LOCAL_SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.nanny.pre-spawn-environ.NUMBA_NUM_THREADS": 1,
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}


@contextmanager
def connect_cluster(workers: int | None, scheduler: str | None) -> Iterator[Any]:
    """Yield a Dask client of a new local cluster, or of `scheduler` once it has `workers`."""
    for library in ("distributed", "cryptography"):
        extras.require_library(library, "cluster", "running on workers")
    clear_tls_errors_on_close()
    with ExitStack() as stack:
        yield (
            _start_cluster(stack, workers or 1)
            if scheduler is None
            else _join_cluster(stack, scheduler, workers)
        )


def dask_setup(worker: object) -> None:
    """Dask calls this in each worker of a local cluster, which preloads this module."""
    tune_process()
    clear_tls_errors_on_close()


def _start_cluster(stack: ExitStack, workers: int) -> Any:
    # Import distributed first: undoing the settings would otherwise delete its defaults too.
    cluster_type: Any = distributed.LocalCluster
    stack.enter_context(dask.config.set(_LOCAL_SETTINGS))
    # Dask sets its workers' variables in this process too.
    added_variables = (
        dask.config.get("distributed.nanny.pre-spawn-environ").keys() - os.environ.keys()
    )
    for name in added_variables:
        stack.callback(os.environ.pop, name, None)
    with _ignore_sigint():
        cluster = cluster_type(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            # Anyone who can connect to a cluster can run code on it, so even this one uses TLS.
            security=True,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            preload=[__name__],
        )
        stack.enter_context(cluster)
    return stack.enter_context(distributed.Client(cluster, direct_to_workers=True))


@contextmanager
def _ignore_sigint() -> Iterator[None]:
    """Block SIGINT for child processes: Ctrl-C reaches workers too, but a checkpoint needs them."""
    if os.name == "nt":
        yield
        return
    resource_tracker.ensure_running()  # which would otherwise unblock the signal when it starts
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _join_cluster(stack: ExitStack, scheduler: str, workers: int | None) -> Any:
    try:
        client = stack.enter_context(distributed.Client(scheduler, timeout=CONNECT_TIMEOUT_S))
    except OSError:
        raise OSError(f"cannot reach a Dask scheduler at {scheduler}") from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"cannot use the scheduler {scheduler!r}: {error}") from None
    if len(client.nthreads()) < (workers or 1):
        log.info("waiting for %d worker(s) to join %s", workers or 1, scheduler)
        client.wait_for_workers(workers or 1)
    version = importlib.metadata.version
    versions = client.run(version, "streampred", on_error="return") | {"its scheduler": None}
    with suppress(ImportError):
        versions["its scheduler"] = client.run_on_scheduler(version, "streampred")
    for member, installed_version in versions.items():
        if installed_version != VERSION:
            raise InputError(f"the cluster needs streampred {VERSION} installed on {member}")
    return client
