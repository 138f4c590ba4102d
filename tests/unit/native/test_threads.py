import threading

import numpy as np
import pytest

from streampred.native import run_in_background, run_in_blocks


@pytest.fixture(autouse=True)
def use_two_threads(monkeypatch):
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 2)


def count_visits(row_count, row_cost=1):
    visit_counts = np.zeros(row_count, int)

    def visit_block(rows):
        assert rows.stop <= row_count
        visit_counts[rows] += 1

    run_in_blocks(row_count, visit_block, row_cost)
    return visit_counts


@pytest.mark.parametrize("row_cost", [0.1, 1, 12.5, 5000])
@pytest.mark.parametrize("row_count", [0, 1, 767, 768, 4097, 50_001])
def test_each_row_is_in_exactly_one_block(row_count, row_cost):
    assert (count_visits(row_count, row_cost) == 1).all()


def test_blocks_do_not_wait_for_a_background_task():
    is_finished = threading.Event()
    task = run_in_background(lambda: is_finished.wait(60), use_thread=True)
    assert (count_visits(50_000) == 1).all()
    is_finished.set()
    assert task.result()  # false after the timeout


def test_a_background_task_can_run_blocks():
    assert (run_in_background(lambda: count_visits(50_000), use_thread=True).result(60) == 1).all()


def test_an_error_on_another_thread_is_raised():
    has_failed, main_thread = threading.Event(), threading.current_thread()

    def fail_on_another_thread(rows):
        if threading.current_thread() is main_thread:
            has_failed.wait(60)
        else:
            has_failed.set()
            raise ValueError("a block failed")

    with pytest.raises(ValueError, match="a block failed"):
        run_in_blocks(50_000, fail_on_another_thread)
