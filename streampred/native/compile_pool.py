"""Compiles kernels on several cores, for a process that finds one missing from the cache.

numba compiles on one thread. While the process compiles the kernels that it calls, from the first
on, worker processes cache those that its command is recorded to call, from the last back.
"""

import atexit
import functools
import importlib
import os
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any, cast

import numba

from streampred.native import process
from streampred.native.signatures import Specialization, read_specializations

_MAX_WORKERS = 3  # each takes a second to start, and compiles the shared helper functions again


def compile_all_kernels() -> int:
    """Cache the code of every recorded signature, and return their number."""
    specializations = read_specializations()
    for specialization in specializations:
        importlib.import_module(specialization.module)
    if not all(item.compile_code() for item in specializations):
        raise OSError("cannot cache the compiled code: set NUMBA_CACHE_DIR to a writable directory")
    return len(specializations)


@functools.cache
def get_compile_pool() -> CompilePool:
    specializations = [
        specialization
        for specialization, commands in read_specializations().items()
        if process.command_name in (*commands, "compile")
    ]
    core_count = cast(Any, numba.config).NUMBA_NUM_THREADS
    return CompilePool(specializations, min(core_count - 1, _MAX_WORKERS))


class CompilePool:
    def __init__(self, specializations: list[Specialization], worker_count: int) -> None:
        self._specializations = specializations
        # The event that a worker sets when it has finished, or None if this process compiles it.
        self._claims: dict[Specialization, threading.Event | None] = {}
        self._lock, self._free_workers = threading.Lock(), threading.Semaphore(worker_count)

    def request_code(self, missing: Specialization) -> None:
        """Return when a worker has finished `missing`, or at once if none has started it."""
        with self._lock:
            claim = self._claims.setdefault(missing, None)
        for _ in self._list_unclaimed():
            if self._free_workers.acquire(blocking=False):
                threading.Thread(target=self._run_worker, daemon=True).start()
        while claim and not claim.is_set():
            if other := self._claim_last(None):  # rather than leave this core idle
                _try_compiling(other)
            else:
                claim.wait()

    def _list_unclaimed(self) -> list[Specialization]:
        """The options have ruled out, so far, a kernel whose module is not imported."""
        return [
            item
            for item in self._specializations
            if item not in self._claims and item.module in sys.modules
        ]

    def _claim_last(self, claim: threading.Event | None) -> Specialization | None:
        with self._lock:
            if not (unclaimed := self._list_unclaimed()):
                return None
            self._claims[unclaimed[-1]] = claim
            return unclaimed[-1]

    def _run_worker(self) -> None:
        """Feed one process until nothing is left. If it fails, it is not replaced."""
        with suppress(OSError), _start_worker() as worker:
            assert worker.stdin is not None
            assert worker.stdout is not None
            atexit.register(worker.kill)
            while worker.stdout.readline():  # which says that it is ready
                if not (item := self._claim_last(claim := threading.Event())):
                    self._free_workers.release()
                    break
                try:
                    print(*item, sep="\t", file=worker.stdin, flush=True)
                    worker.stdout.readline()
                finally:
                    claim.set()


def _try_compiling(specialization: Specialization) -> None:
    with suppress(Exception):  # the signature is outdated, or else the kernel's caller reports it
        specialization.compile_code()


def _start_worker() -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )


def _serve_requests() -> None:
    print("ready", flush=True)
    for line in sys.stdin:
        _try_compiling(Specialization(*line.rstrip("\n").split("\t")))
        print("done", "ready", sep="\n", flush=True)


if __name__ == "__main__":
    process.tune_process()
    _serve_requests()
