"""A thread pool for kernels, which release the GIL. `NUMBA_NUM_THREADS` limits the threads."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import numba

# Rows of the usual cost. The smallest block takes several times as long as waking a thread, and the
# features of the largest fit in the CPU cache.
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 384, 1024
_MAX_THREADS = 4  # additional threads would mostly wait for the GIL
_CONFIG: Any = numba.config


def run_in_blocks(row_count: int, function: Callable[[slice], None], row_cost: float = 1) -> None:
    """Call `function` on each block of rows, in parallel. A call may write only to its own rows.

    `row_cost` is the work for a row, as a multiple of the usual.
    """
    block_cost = min(max(row_count * row_cost / 4, _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS)
    block_rows = max(int(block_cost / row_cost), _MIN_BLOCK_ROWS // 4)
    if row_count < 2 * block_rows:
        function(slice(0, row_count))
        return
    starts = iter(range(0, row_count, block_rows))  # shared by all threads

    def process_blocks() -> None:
        for start in starts:
            function(slice(start, min(start + block_rows, row_count)))

    helper_count = min(_count_threads(), row_count // block_rows) - 1
    futures = [_get_pool(os.getpid()).submit(process_blocks) for _ in range(helper_count)]
    process_blocks()
    for future in futures:
        if not future.cancel():  # the pool may have been busy with a background task
            future.result()


def run_in_background(function: Callable[[], Any], use_thread: bool) -> Future[Any] | None:
    """Submit `function` to the pool and return its future.

    If `use_thread` is false or only one core is available, call it now and return None.
    """
    if use_thread and _count_threads() > 1:
        return _get_pool(os.getpid()).submit(function)
    function()
    return None


def _count_threads() -> int:
    return int(min(_CONFIG.NUMBA_NUM_THREADS, _MAX_THREADS))


@cache
def _get_pool(process_id: int) -> ThreadPoolExecutor:
    # Cached by `process_id`, because a forked child does not inherit threads.
    return ThreadPoolExecutor(_count_threads() - 1, "streampred-kernels")
