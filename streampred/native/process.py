"""Thread, garbage collector and allocator settings for a process that runs only streampred."""

import atexit
import ctypes
import gc
import os
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
command_name: str | None = None  # of the command that this process runs, if any


def set_command_name(name: str) -> None:
    """Let worker processes compile the kernels that the command `name` is going to call."""
    global command_name
    command_name = name


def tune_process() -> None:
    # Matrix products use one thread, so a BLAS thread pool would only add start-up time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # scikit-learn's OpenMP threads busy-wait, which is very slow on a loaded machine.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    # Most objects belong to imported libraries and live until exit, so collect cycles rarely.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Keep freed memory in the heap, so that the next batch causes no page faults.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 16 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
