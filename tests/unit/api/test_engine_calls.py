"""Engines under calls from several threads and from `on_score`, and under its exceptions."""

import copy
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streampred import Engine, InputError, KeyedEngine, Persistence
from streampred.api import base_engine
from support.streams import find_files_with_node, to_columns, to_csv

LINKS = [(t, f"node{t % 3}", f"node{3 + t % 2}") for t in range(80)]
TIMEOUT_S = 60


@pytest.fixture
def pool():
    interval_s = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as pool:
        yield pool
    sys.setswitchinterval(interval_s)


def create_engine(is_keyed=False, **options):
    return (KeyedEngine if is_keyed else Engine)(10, model="persistence", **options)


def add_links(engine, links):
    keys = ["x"] if isinstance(engine, KeyedEngine) else []
    return engine.update_many(*keys, *to_columns(links))


def get_stream(engine):
    return engine["x"] if isinstance(engine, KeyedEngine) else engine


def start_run(engine, links, path=None, **options):
    frame = pl.DataFrame(links, ["t", "u", "v"], orient="row")
    if isinstance(engine, KeyedEngine):
        frame, options = frame.with_columns(site=pl.lit("x")), options | {"key": "site"}
    if path:
        frame.write_csv(path)
    return engine.run(path or frame, **options)


def to_rows(forecasts):
    return [(forecast.start, forecast.top()) for forecast in forecasts]


EXPECTED_STARTS = list(range(10, 90, 10))


def test_concurrent_updates_lose_no_link(pool):
    engine = create_engine()

    def send_links(node):
        return [*engine.update(t // 500, node, 0) for t in range(10_000)]

    futures = [pool.submit(send_links, node) for node in (1, 2, "ann")]
    while not all(future.done() for future in futures):
        engine.forecast().top()
    forecasts = [*future.result() for future in futures] + engine.finish()
    assert engine.links == 30_000
    assert sorted(forecast.start for forecast in forecasts) == [10, 20]


@pytest.mark.parametrize("is_keyed", [False, True])
def test_readers_do_not_change_the_results(pool, is_keyed):
    links = [(t / 100, f"a{t % 997}", f"b{t // 3}") for t in range(6000)]
    engine, expected = create_engine(is_keyed), create_engine(is_keyed)
    forecasts = add_links(engine, links[:1100])
    first_rows = to_rows(forecasts)

    def send_links():
        return [*add_links(engine, links[i : i + 350]) for i in range(1100, 6000, 350)]

    future = pool.submit(send_links)
    while not future.done():
        stream = get_stream(engine)
        assert 0 <= stream.scores.overall.f_score <= 1
        assert stream.forecast().allocated > 0
        assert to_rows(forecasts) == first_rows
        assert get_stream(pickle.loads(pickle.dumps(engine))).links % 350 == 50
    assert to_rows(forecasts + future.result()) == to_rows(add_links(expected, links))


def test_weights_wait_for_the_call_in_progress(pool):
    class Weighted(Persistence):
        @property
        def weights(self):
            return {"links": engine._processor.get_stats().link_count}

    def read_weights(*_):
        futures.append(pool.submit(lambda: model.weights))
        with suppress(TimeoutError):
            futures[0].result(0.01)

    engine, futures = Engine(10, model=Weighted(), on_score=read_weights), []
    model = engine.model
    add_links(engine, LINKS[:25])
    assert futures[0].result(TIMEOUT_S) == {"links": 25}


def test_a_forecast_ignores_later_names():
    engine = create_engine()
    [forecast] = add_links(engine, [(1, 1, 2), (11, 1, 2)])
    add_links(engine, [(12, "1", "ann")])
    assert forecast.top() == [(1, 2, 1)]


@pytest.mark.parametrize("is_keyed", [False, True])
@pytest.mark.parametrize("has_position", [False, True])
def test_a_suspended_run_shares_its_engine(pool, tmp_path, is_keyed, has_position):
    engine = create_engine(is_keyed)
    run = start_run(engine, LINKS, has_position and tmp_path / "links.csv")
    forecasts = [next(run)]
    forecasts += pool.submit(add_links, engine, [(79, "ann", "bob")]).result(TIMEOUT_S)
    assert [forecast.start for forecast in [*forecasts, *run]] == EXPECTED_STARTS
    assert (get_stream(engine).links, get_stream(engine).late_links) == (81, 0)


def test_a_run_that_waits_for_its_source_blocks_no_thread(pool, write_file, monkeypatch):
    is_waiting, may_continue = threading.Event(), threading.Event()

    def open_source(*arguments, open_source=base_engine.open_source, **options):
        source = open_source(*arguments, **options)

        def poll_batch(*arguments, poll_batch=source.poll_batch):
            is_waiting.set()
            assert may_continue.wait(TIMEOUT_S)
            return poll_batch(*arguments)

        source.poll_batch = poll_batch
        return source

    monkeypatch.setattr(base_engine, "open_source", open_source)
    engine, path = create_engine(), write_file(to_csv(LINKS))
    future = pool.submit(list, engine.run(path))
    assert is_waiting.wait(TIMEOUT_S)
    for _ in range(2):
        engine.update(0, "ann", "bob")
    may_continue.set()
    assert [forecast.start for forecast in future.result()] == EXPECTED_STARTS
    assert (list(engine.run(path)), engine.links, engine.late_links) == ([], 82, 0)


@pytest.mark.parametrize("is_keyed", [False, True])
def test_on_score_may_call_the_engine(is_keyed):
    def call_engine(forecast, _):
        window_counts.append(get_stream(copy.copy(engine)).scores.windows)
        assert add_links(engine, [(79, "ann", "bob")]) == []
        with pytest.raises(InputError, match="inside on_score"):
            next(start_run(engine, LINKS))

    engine, window_counts = create_engine(is_keyed, on_score=call_engine), []
    assert [forecast.start for forecast in add_links(engine, LINKS)] == EXPECTED_STARTS[:-1]
    assert window_counts == [1, 2, 3, 4, 5, 6]
    assert (get_stream(engine).links, get_stream(engine).late_links) == (86, 0)


@pytest.mark.parametrize("lateness", [0, 25])
@pytest.mark.parametrize(
    ("is_keyed", "method"),
    [(False, method) for method in ("update", "advance", "iterator")]
    + [(is_keyed, method) for is_keyed in (False, True) for method in ("many", "table", "file")],
)
def test_an_exception_in_on_score_loses_nothing(tmp_path, is_keyed, method, lateness):
    def run_calls(failing_starts):
        def record_score(forecast, outcome):
            scored.append((forecast.start, outcome.appeared.total))
            if forecast.start in failing_starts:
                raise KeyboardInterrupt

        engine = create_engine(is_keyed, lateness=lateness, on_score=record_score)
        scored, forecasts, remaining = [], [], iter(LINKS)
        calls = {
            "update": [lambda link=link: engine.update(*link) for link in LINKS],
            "advance": [lambda: add_links(engine, LINKS), lambda: engine.advance(100)],
            "iterator": [lambda: engine.run(remaining)] * 4,
            "many": [lambda: add_links(engine, LINKS[:45]), lambda: add_links(engine, LINKS[45:])],
            "table": [lambda: start_run(engine, LINKS)],
            "file": [lambda: start_run(engine, LINKS, tmp_path / "links.csv")] * 4,
        }
        for call in calls[method] + [engine.finish] * 4:
            with suppress(KeyboardInterrupt):
                forecasts += call()
        stream = get_stream(engine)
        return to_rows(forecasts), scored, stream.links, stream.late_links, stream.scores.to_dict()

    assert run_calls({20, 30, 70}) == run_calls(())


@pytest.mark.parametrize("is_keyed", [False, True])
def test_forecasts_that_were_not_returned_are_saved_and_erased(tmp_path, is_keyed):
    engine, expected = create_engine(is_keyed, on_score=lambda *_: 1 / 0), create_engine(is_keyed)
    with pytest.raises(ZeroDivisionError):
        add_links(engine, LINKS)
    engine.save(tmp_path)
    loaded = type(engine).load(tmp_path)
    assert to_rows(copy.deepcopy(loaded).finish()) == to_rows(start_run(expected, LINKS))
    loaded.forget("node0")
    loaded.save(tmp_path)
    assert not find_files_with_node("node0", tmp_path)
    assert [len(forecast) for forecast in loaded.finish()] == [4] * 8


@pytest.mark.parametrize("node", [["b"], ("b",), {"b"}, {"b": 1}, np.array([2]), pd.Series([2])])
def test_a_collection_is_not_a_node(node):
    engine = create_engine()
    engine.update(4, 1, 2)
    for link in ((5, 1, node), (5, node, 1)):
        with pytest.raises(InputError, match="node id must be text or a number"):
            engine.update(*link)
    assert engine.links == 1
