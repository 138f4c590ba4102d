"""Lists, iterators, arrays and nested frames as input."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streampred
from streampred import InputError
from streampred_connectors.bounded.tuples import order_links
from support.streams import read_rows

START_TIME = 1_744_623_516
CONTAINERS = [list, iter, np.array]


def create_links(start_time, step, row_count):
    rng = np.random.default_rng(0)
    pairs = [rng.permutation(6)[:2].tolist() for _ in range(row_count)]
    return [(start_time + step * n, u, v) for n, (u, v) in enumerate(pairs)]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "links",
    [
        create_links(START_TIME, 20, 1),
        create_links(START_TIME, 20, 300),
        create_links(100, 20, 12),
        sorted(create_links(100, 20, 50), key=lambda link: link[1:]),
        [(t, f"a{u}", f"a{v}") for t, u, v in create_links(1, 1, 3)],
    ],
)
def test_another_order_needs_columns(container, links):
    expected = [(t, str(u), str(v)) for t, u, v in links]
    reordered_links = [(u, v, t) for t, u, v in links]
    assert read_rows(container(links)) == expected
    with pytest.raises(InputError, match='columns="u,v,t"'):
        read_rows(container(reordered_links))
    assert read_rows(container(reordered_links), columns="u,v,t") == expected


def test_small_ambiguous_integers_are_in_the_default_order():
    rng = np.random.default_rng(0)
    for row_count in [1, 2, 3, 4, 8, 30] * 10:
        links = rng.integers(8, size=(row_count, 3))
        links[:, 0].sort()
        read_rows(links.tolist())
    assert len(read_rows([(n, 1000 + n % 3, 1_500_000_000 - n * 7 % 30) for n in range(30)])) == 30


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "links",
    [
        [(1, 2, 3), (2, 1, 3), (3, 3, 1), (4, 1, 2)],
        [(10, 1, 2), (20, 1, 3), (30, 2, 3)],
        [(n // 6, u, v) for n, u, v in create_links(0, 1, 40)],
        create_links(9, 0, 40),
    ],
)
def test_small_integers_that_suggest_another_order_get_a_warning(container, links, caplog):
    read_rows(container(links))
    reordered_links = [(u, v, t) for t, u, v in links]
    read_rows(container(reordered_links), columns="t,u,v")
    assert not caplog.records
    read_rows(container(reordered_links))
    [record] = caplog.records
    assert 'columns="u,v,t"' in record.message


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "links",
    [
        [(n * 7 % 30, 100 + n, 500 + n * 5 % 41) for n in range(60)],
        [(n * 7 % 30, 100 + n // 6, n * 5 % 41) for n in range(60)],
        [(n * 7 % 30, n // 2, 500 + n * 5 % 61) for n in range(60)],
    ],
)
def test_links_that_are_sorted_by_source_are_accepted(container, links):
    assert sorted(read_rows(container(links))) == sorted((t, str(u), str(v)) for t, u, v in links)


@pytest.mark.parametrize("start_time", [100, START_TIME])
def test_times_between_the_nodes_need_columns(start_time):
    with pytest.raises(InputError, match='columns="u,t,v"'):
        read_rows([(u, t, v) for t, u, v in create_links(start_time, 20, 12)])


def test_a_live_iterator_is_checked_without_reading_ahead():
    links = iter(create_links(1, 1, 3))
    assert next(order_links(links, None, is_live=True))[0] == 1
    assert next(links)[0] == 2
    with pytest.raises(InputError, match="columns"):
        next(order_links([(1, 2, datetime.now(UTC))], None, is_live=True))


@pytest.mark.parametrize("container", [list, iter, lambda links: np.array(links, object)])
@pytest.mark.parametrize("missing", [None, pd.NA, pd.NaT, float("nan"), ""])
def test_links_with_a_missing_value_are_skipped_and_counted(container, missing):
    links = [(1, "a", "b"), (2, missing, "b"), (missing, "a", "b"), (4, "b", "c")]
    summary = streampred.inspect(container(links))
    assert (summary.links, summary.nodes, summary.rejected) == (2, 3, 2)


def test_a_list_accepts_the_options_of_a_table():
    links = [(1, "a", "b", 2), (1, "b", "a", 1), (2, "a", "c", 1)]
    triples = [link[:3] for link in links]
    assert streampred.inspect(links, columns="t,u,v,count").links == 4
    assert streampred.inspect(triples, dedupe=True).duplicates == 1
    assert read_rows(triples, where="v = 'c'") == [(2, "a", "c")]
    with pytest.raises(InputError, match="iterator"):
        read_rows(iter(triples), dedupe=True)


def test_struct_fields_have_dotted_names(tmp_path):
    records = [
        {"time": t, "source": {"port": t, "ip": u}, "destination": {"ip": v, "geo": {"zone": t}}}
        for t, u, v in [(1, "a", "b"), (2, "b", "c")]
    ]
    pl.DataFrame(records).write_parquet(path := tmp_path / "flows.parquet")
    for table in (path, pl.DataFrame(records), pd.DataFrame(records)):
        assert read_rows(table) == [(1, "a", "b"), (2, "b", "c")]
        assert read_rows(table, where='"destination.geo.zone" > 1') == [(2, "b", "c")]


def test_a_list_of_nodes_gives_a_link_for_each():
    expected = [(1, "a", "b"), (1, "a", "c"), (2, "a", "d")]
    columns = {"t": [1, 2], "u": ["a", "a"]}
    for table in (
        pl.DataFrame(columns | {"v": [["b", "c"], ["d"]]}),
        pd.DataFrame(columns | {"v": [["b", "c"], "d"], "unused": [(1, 2), object()]}),
        pd.DataFrame(columns | {"v": [np.array(["b", "c"]), {"d"}]}),
    ):
        assert read_rows(table) == expected
    with pytest.raises(InputError, match="tuple"):
        read_rows(pd.DataFrame(columns | {"v": [(1, 2), (3, 4)]}))
    with pytest.raises(InputError, match="list"):
        read_rows(pl.DataFrame({"t": [[1, 2]], "u": ["a"], "v": ["b"]}))
