"""A finished trace that needs too many windows is refused before they are computed."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streampred
from streampred import Engine, InputError
from streampred.api.window_limit import WindowLimit
from streampred.data import Links
from support.processors import create_factory
from support.streams import make_links, to_csv

SPARSE_LINKS = [(1000 * index, 1, 2) for index in range(2000)]


@settings(max_examples=30)
@given(
    st.lists(st.integers(0, 3000), min_size=2, max_size=6).map(sorted),
    st.sampled_from([4, 10, 30]),
    st.sampled_from([0, 7]),
)
def test_the_count_is_the_number_of_forecasts(times, step, lead):
    links = [(t, 1, 2) for t in [*times, 3100]]
    options = {"window": 10, "step": step, "lead": lead, "model": "persistence"}
    count = len(list(Engine(**options).run(links)))
    with pytest.raises(InputError, match=f"compute {count:,} windows"):
        streampred.backtest(links, max_windows=count - 1, **options)
    streampred.backtest(links, max_windows=count, **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("backtest --window 1s", "801,600 windows, .* use --window 5m,"),
        ("backtest --window 1h --window 1s", "801,600 windows"),
        ("backtest --window 1d --step 1s", "1,999,001 windows, .* use --step 5m,"),
        ("backtest --window 10s --step 1s", "use --window 5m --step 5m,"),
        ("backtest --window 1s --key site", "801,600 windows"),
        ("run --window 1s", "801,600 windows"),
        ("run --window 1s --key site --state state", "801,600 windows"),
        ("predict --window 1s", "801,600 windows"),
        ("predict --window 1s --key site", "801,600 windows"),
        ("predict --window 1d --step 1s --at 1500000", "1,500,001 windows"),
        ("communities --window 1s --max-windows 99", "2,000 windows, .* use --window 6h,"),
        ("communities --snapshots 9999 --last 1000 --max-windows 99", "200 windows"),
    ],
)
def test_commands_name_the_count_and_a_remedy(run_command, write_file, arguments, message):
    path = write_file(to_csv([(t, u, f"{v},x") for t, u, v in SPARSE_LINKS], "t,u,v,site\n"))
    assert re.search(message, run_command(*arguments.split(), path, status=2).stderr)


def test_no_batch_of_a_refused_trace_is_processed():
    batches = [make_links(SPARSE_LINKS[row : row + 100]) for row in range(0, 2000, 100)]
    with pytest.raises(InputError, match="801,600 windows"):
        next(WindowLimit(create_factory(window="1s")).check_batches(batches))


def test_links_after_the_time_of_a_prediction_do_not_count():
    assert streampred.predict(SPARSE_LINKS, "1s", at=1).start == 1


def test_a_trace_with_more_links_than_windows_is_neither_refused_nor_read_ahead():
    times = np.arange(1_600_000) // 2
    batches = iter(Links.from_columns(part, part, part + 1) for part in times.reshape(4, -1))
    checked = WindowLimit(create_factory(window="1s")).check_batches(batches)
    next(checked)
    next(batches)
    assert len(list(checked)) == 2
