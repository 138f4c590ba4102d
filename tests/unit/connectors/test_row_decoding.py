"""Decoding of intervals, counts, duplicates, bipartite ids and invalid rows."""

import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streampred
from streampred import Engine, InputError
from streampred.data.deduplication import Deduplicator
from support.streams import make_links, read_rows, simulate_school, to_csv, to_rows

START = 1_700_000_000
EXPANDED_LINKS = [
    (START, "1", "2"),
    (START + 20, "1", "2"),
    (START + 30, "3", "1"),
    (START + 40, "1", "2"),
]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (f"1 2 {START} {START + 60}\n3 1 {START + 30} {START + 30}\n", {}),
        (
            f"1 2 {START} {START + 41} 9\n3 1 {START + 30} {START + 50} 9\n",
            {"columns": "u,v,start,end"},
        ),
        (
            f"start_time,end_time,a,b\n{START}000,{START + 60}000,1,2\n"
            f"{START + 30}000,{START + 31}000,3,1\n",
            {},
        ),
        (f"u,v,timestamp,duration\n1,2,{START},60\n3,1,{START + 30},0\n", {}),
        (
            "u,v,start,duration\n1,2,2023-11-14 22:13:20,0:01:00\n"
            "3,1,2023-11-14 22:13:50,0:00:05\n",
            {},
        ),
        (
            f"{START} CONN 1 2 up\n{START + 9} CONN 2 1 up\n{START + 9} CONN 5 6 down\n"
            f"{START + 30} CONN 3 1 up\n{START + 45} CONN 2 1 down\n",
            {},
        ),
    ],
)
def test_intervals_expand_to_periodic_links(write_file, text, options):
    assert (
        sorted(read_rows(write_file(text), chunk_bytes=40, every="20s", **options))
        == EXPANDED_LINKS
    )


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (f"1 2 {START} {START + 60}\n", {}, r"intervals \(u,v,start,end\): give --every"),
        ("u,v,start,end\n1,2,3,4\n", {}, "--every"),
        ("0 CONN 1 2 up\n", {}, "--every"),
        ("t,u,v\n1,2,3\n", {"every": 5}, "--every needs intervals"),
        ("u,v,start,end\n1,2,3,4\n1,2,4,3\n", {"every": 5}, "line 3: the interval ends before"),
        (
            "u,v,start,end\n1,2,0,9000000000\n",
            {"every": 1},
            "line 2: .* more than 10,000,000 links",
        ),
        ("0 CONN 1 2 up\n9000000000 CONN 1 2 down\n", {"every": 1}, "more than 10,000,000 links"),
        (f"u,v,start,duration\n1,2,{START}000,5\n", {"every": 1}, "--time-unit"),
        (
            "t,u,v,n\n1,2,3,1.5\n",
            {"count": "n"},
            "line 2: count '1.5' is not an integer from 0 to",
        ),
        ("t,u,v,n\n1,2,3,-1\n", {"count": "n"}, "not an integer from 0 to"),
        ("t,u,v,n\n1,2,3,1e300\n", {"count": "n"}, "to 1,000,000,000,000"),
    ],
)
def test_invalid_intervals_and_counts_raise_with_the_cause(write_file, text, options, message):
    with pytest.raises(InputError, match=message):
        read_rows(write_file(text), **options)


def test_a_count_is_used_only_when_it_is_named(write_file):
    path = write_file("t,u,v,weight\n1,a,b,2.0\n2,a,a,5\n3,a,c,0\n")
    assert read_rows(path) == [(1, "a", "b"), (3, "a", "c")]
    assert (
        read_rows(path, count="weight")
        == read_rows(path, columns="t,u,v,count")
        == [(1, "a", "b")] * 2
    )


@given(
    st.lists(
        st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2), st.integers(0, 2)), max_size=9),
        max_size=4,
    )
)
def test_deduplication_keeps_the_first_link_of_each_time_and_pair(batches):
    deduplicator, first_links = Deduplicator(), {}
    for t, u, v in to_rows(map(make_links, batches)):
        first_links.setdefault((t, frozenset((u, v))), (t, u, v))
    assert to_rows(deduplicator.drop_duplicates(make_links(batch), 0) for batch in batches) == list(
        first_links.values()
    )


def test_dedupe_gives_the_forecasts_of_the_input_without_duplicates(run_command, write_file):
    links = sorted({(t, min(u, v), max(u, v)) for t, u, v in simulate_school()})
    duplicated_links = links + [(t, v, u) for t, u, v in links]
    arguments = ("--window", "1h", "--model", "linear")
    expected = run_command("run", write_file(to_csv(links)), *arguments).stdout
    assert (
        run_command("run", write_file(to_csv(duplicated_links)), *arguments, "--dedupe").stdout
        == expected
    )
    assert (
        run_command(
            "run", "-", *arguments, "--dedupe", input=to_csv(sorted(duplicated_links))
        ).stdout
        == expected
    )
    assert streampred.inspect(write_file(to_csv(duplicated_links)), dedupe=True).duplicates == len(
        links
    )


@pytest.mark.parametrize("model", ["adaptive", "linear"])
@pytest.mark.parametrize("directed", [False, True])
def test_bipartite_users_and_items_have_separate_ids(write_file, tmp_path, model, directed):
    engine = Engine(10, model=model, directed=directed)
    [forecast] = engine.run(write_file("t,u,v\n1,1,1\n2,2,1\n3,2,1\n4,2,3\n"), bipartite=True)
    assert sorted(forecast.to_polars().select("u", "v").rows()) == [
        ("1", "1"),
        ("2", "1"),
        ("2", "3"),
    ]
    assert forecast.score([2, 1], [1, 1]).all()
    assert forecast[1, 2] == 0
    engine.save(tmp_path / "state")
    engine = Engine.load(tmp_path / "state")
    assert engine.forget(1)
    assert engine.forecast().to_polars().select("u", "v").rows() == [("2", "3")]


@pytest.mark.parametrize(
    "text",
    [
        "% bip unweighted\n1 1 1 5\n1 2 1 6\n",
        "user_id,item_id,timestamp,state_label,comma_separated_list_of_features\n1,1,5.0,0,.1,.2,.3\n1,2,6.0,0,.1,.2,.3\n",
    ],
)
def test_a_header_can_declare_a_bipartite_graph(write_file, text):
    assert streampred.inspect(write_file(text)).nodes == 3
    assert streampred.inspect(write_file(text), bipartite=False).self_loops == 1


def test_invalid_rows_are_written_to_the_rejects_file(run_command, write_file, tmp_path):
    path = write_file(b't,u,v\n1,a,b\nsoon,a,b\n2,a\n3,,b\n4,"a,b\n5,a,a\n6,a,c\n')
    summary = json.loads(run_command("inspect", path, "--json", "--rejects", "bad.jsonl").stdout)
    assert (summary["links"], summary["self_loops"], summary["rejected"]) == (2, 1, 4)
    rejects = pl.read_ndjson(tmp_path / "bad.jsonl").select("position", "record").rows()
    assert rejects == [(3, "soon,a,b"), (4, "2,a"), (5, "3,,b"), (6, '4,"a,b')]
    for command in ("backtest", "predict", "run"):
        run_command(command, path, "--window", 2, "--rejects", f"{command}.jsonl")
        assert (tmp_path / f"{command}.jsonl").read_text() == (tmp_path / "bad.jsonl").read_text()


def test_na_is_a_missing_time_but_a_valid_node_id_if_quoted(write_file):
    assert read_rows(write_file('t,u,v\n1,1,2\n2,"NA",2\nNA,1,2\n')) == [
        (1, "1", "2"),
        (2, "NA", "2"),
    ]
