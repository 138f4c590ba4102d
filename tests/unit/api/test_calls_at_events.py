"""Code that runs at an event sees the engine as it is then, without the links that follow."""

import pytest

from streampred import Engine, KeyedEngine
from support.streams import to_columns, to_csv

HOUR, DAY = 3600, 86400
LINKS = [(index * 6 * HOUR, "hub", f"node {index}") for index in range(20)]
JUMP = (40 * DAY, "hub", "node 0")  # beyond `max_jump`, so the batch passes through the watermark
SETTINGS = {"window": "1d", "lead": "6h", "model": "persistence", "rank": True}


def query_engine(engine):
    return engine.forecast().to_dict(), {node for node, _ in engine.recommend("hub", 100)}


def collect_queries(feed_engine, **settings):
    results = []
    engine = Engine(
        **SETTINGS, **settings, on_score=lambda *_: results.append(query_engine(engine))
    )
    feed_engine(engine)
    return results


@pytest.fixture(scope="module")
def expected():
    results = collect_queries(lambda engine: [engine.update(*link) for link in LINKS])
    assert [len(nodes) for _, nodes in results] == [9, 13, 17]
    return results


@pytest.mark.parametrize(("last_links", "lateness"), [([], 0), ([JUMP], 0), ([], "12h")])
def test_on_score_sees_no_later_link_of_a_batch(expected, last_links, lateness):
    columns = to_columns(LINKS + last_links)
    actual = collect_queries(lambda engine: engine.update_many(*columns), lateness=lateness)
    assert actual == expected


def test_on_score_sees_no_later_link_of_a_file(expected, write_file):
    path = write_file(to_csv(LINKS))
    assert collect_queries(lambda engine: list(engine.run(path, finish=False))) == expected


def test_on_score_sees_no_later_link_of_its_key(expected):
    results = []
    engine = KeyedEngine(**SETTINGS, on_score=lambda *_: results.append(query_engine(engine["x"])))
    engine.update_many("x", *to_columns(LINKS))
    for forecast, _ in results:
        forecast.pop("key", None)
    assert results == expected


def test_a_loop_over_run_sees_no_later_link(write_file):
    engine = Engine("1d", model="persistence")
    for forecast in engine.run(write_file(to_csv(LINKS))):
        assert engine.forecast().to_dict() == forecast.to_dict()
