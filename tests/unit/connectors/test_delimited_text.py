"""Layout inference and error reporting for delimited text."""

import contextlib
import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streampred import InputError, backtest
from streampred_connectors.bounded.ordering import sort_by_time
from streampred_connectors.files import delimited, layout
from streampred_connectors.files.delimited import TextTableReader
from support.streams import make_links, read_rows, to_rows

START_TIME = 1_700_000_000
LINKS = [
    (START_TIME, "1", "2"),
    (START_TIME + 20, "2", "3"),
    (START_TIME + 20, "1", "3"),
    (START_TIME + 45, "3", "1"),
]


def format_links(template, header=""):
    return header + "".join(template.format(t=t, u=u, v=v) for t, u, v in LINKS)


FILE_VARIANTS = {
    "tabs": format_links("{t}\t{u}\t{v}\n"),
    "no final newline": format_links("{t},{u},{v}\n").rstrip(),
    "header": format_links("{t},{u},{v}\n", "t,u,v\n"),
    "other names": format_links("{v};{t};{u}\n", "Target;Timestamp;Source\n"),
    "unknown names": format_links("{u}|{v}|{t}\n", "who|whom|when\n"),
    "bom and crlf": format_links("{t},{u},{v}\r\n", "\ufefft,u,v\r\n"),
    "cr newlines": format_links("{t},{u},{v}\r", "t,u,v\r"),
    "time last": format_links("{u} {v} {t}\n", "# a comment, with, commas\n# Nodes: 3\n"),
    "weights": format_links("{u} {v}\t1\t{t}\n", "% sym positive\n% 4 3 3 3\n"),
    "more columns": format_links("{t}\t{u}\t{v}\tMP 1\tPC\n"),
    "commented header": format_links("{u},{v},{t},9\n", "# source, target, timestamp, duration\n"),
    "index column": format_links("0,{u},{v},{t},0\n", ",u,i,ts,label\n"),
    "aligned": format_links("  {t}    {u}  {v} \n"),
    "padded fields": format_links("{t} , {u} , {v} \n", "t , u , v\n"),
    "quoted": format_links('"{t}","{u}", "{v}"\n', '"t","u","v"\n'),
    "quoted note": format_links('{t},{u},{v},"one, two\nthree"\n', "t,u,v,note\n"),
    "caption and blank rows": format_links("{t},{u},{v}\n\n,,\n", "Contacts in May,,\n\nt,u,v\n"),
    "comments between": format_links("{u},{v},{t}\n# 8,9,5\n", "u,v,t\n"),
    "decimal commas": format_links("{t},0;{u};{v}\n", "sep=;\nt;u;v\n"),
    "thousands": "".join(f'"{t:,}",{u},{v}\n' for t, u, v in LINKS),
    "thousands with dots": "".join(f"{t:,};{u};{v}\n".replace(",", ".") for t, u, v in LINKS),
    "float ids": format_links("{t},{u},{v}.0\n", "t,u,v\n"),
    "row names from R": "u v t\n"
    + "".join(f'"{n}" {u} {v} {t}\n' for n, (t, u, v) in enumerate(LINKS, 1)),
    "row numbers": "".join(f"{n},{u},{v},{t}\n" for n, (t, u, v) in enumerate(LINKS)),
    "empty outer columns": format_links(",{t},{u},{v},\n", ",Time,From,To,\n"),
    "repeated header": format_links("t,u,v\n{t},{u},{v}\n"),
    "mixed whitespace": format_links("{t} \t {u}\t\t{v}\n", "t u\tv\n"),
    "two times": format_links("{t}\t{u}\t{v}\t13/06/2019 05:50\n", "t\ti\tj\tDateTime\n"),
    "snap header": format_links(
        "{u}\t{v}\t{t}\n", "# Directed graph\n# FromNodeId\tToNodeId\tTimestamp\n"
    ),
    "camel case": format_links(
        "{u},x,{v},y,{t}\n", "sourceId,sourceName,targetId,targetName,eventTime\n"
    ),
    "json lines": format_links('{{"Time":{t},"src":"{u}","dst":{v},"more":[1]}}\r\n\n'),
    "duration column": format_links("{u},{v},7,{t}\n", "from,to,response_time,created_at\n"),
    "decimals": format_links("{t}.000,{u},{v}\n"),
}


@pytest.mark.parametrize("name", FILE_VARIANTS)
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("chunk_bytes", [80, 1 << 20])
def test_file_variants_give_the_same_links(write_file, name, compress, chunk_bytes):
    assert read_rows(write_file(compress(FILE_VARIANTS[name].encode())), chunk_bytes) == LINKS


@pytest.mark.parametrize("row", ['"ann",  "bob",1', ' "ann","bob",1', '"ann",bob,   "1"'])
def test_spaces_before_a_quote_are_not_part_of_a_field(write_file, row):
    assert read_rows(write_file(f"u,v,t\n{row}\n{row}\n")) == [(1, "ann", "bob")] * 2


def test_columns_can_be_given_by_role_or_by_name(write_file):
    path = write_file(format_links("9,{v},{t},{u},5\n", "a,b,c,d,e\n"))
    assert read_rows(path, columns="_,v,t,u") == LINKS
    assert read_rows(path, time="c", source="D", target="b") == LINKS


def test_small_times_are_distinguished_from_ids_or_require_columns(write_file):
    rng = np.random.default_rng(0)
    t, (u, v) = np.sort(rng.integers(3000, size=2000)), rng.integers(1000, size=(2, 2000))

    def read_last_time(*columns):
        lines = (" ".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))
        return read_rows(write_file("".join(lines)))[-1][0]

    assert read_last_time(t, u, v + 1000) == t[-1], "users and items"
    assert read_last_time(u, v, t) == t[-1]
    assert read_last_time(np.sort(u % 50), v % 50 + (v % 50 == np.sort(u % 50)), t[::-1]) == t[0]
    with pytest.raises(InputError, match="--columns"):
        read_last_time(np.sort(u % 50), v * 7 + 50, t[::-1])


def test_relative_times_are_detected_by_their_range(write_file):
    rng = np.random.default_rng(0)
    links = sorted(
        (u, u + 1 + v, t) for u, v, t in rng.integers([9, 30, 10**6], size=(300, 3)).tolist()
    )
    path = write_file("".join(f"{u} {v} 1 {t}\n" for u, v, t in links))
    assert read_rows(path) == [(t, str(u), str(v)) for u, v, t in links]


def test_iso_times_with_and_without_a_zone(write_file):
    path = write_file(
        "t,u,v\n1970-01-02,a,b\n1970-01-01T00:01,a,b\n1970-01-01 01:00:01.5+01:00,a,b\n"
    )
    assert [t for t, _, _ in read_rows(path)] == [86400, 60, 1.5]


@pytest.mark.parametrize(
    "node_id", ["007", "+7", "-0", "7.0", "7e0", "seven", "99999999999999999999"]
)
@pytest.mark.parametrize(
    "template", ["{},{},{}\n", '{},"{}",{}\n', "{}, {},{}\n", "{1}\t{2}\t{0}\n"]
)
def test_a_noncanonical_id_after_the_sample_is_a_distinct_node(
    write_file, monkeypatch, node_id, template
):
    for module in (delimited, layout):
        monkeypatch.setattr(module, "SAMPLE_ROW_COUNT", 25)
    links = [(START_TIME + i, "7", "0") for i in range(60)] + [(START_TIME + 60, node_id, "7")]
    path = write_file("".join(template.format(*link) for link in links))
    assert read_rows(path) == read_rows(path, chunk_bytes=512) == links


@pytest.mark.parametrize(
    ("last_row", "message"),
    [
        (b"noon,1,2\n", "line 302: time 'noon' is neither a number"),
        (b"#REF!,1,2\n", "line 302: time '#REF!' is neither a number"),
        (b"inf,1,2\n", "line 302: time 'inf' is neither a number"),
        (b"2024-01-01,1,2\n", "line 302: time '2024-01-01' is not written like"),
        (b"1700000000000,1,2\n", "line 302: time '1700000000000' is out of range in seconds"),
        (b"5,1\n", "line 302: expected 3 columns, but found 2"),
        (b"5,Smith, J,2\n", "line 302: expected 3 columns, but found 4"),
        (b"5,Ren\xe9,2\n", "line 302: this is not UTF-8 text: give --encoding"),
        (b"1.35E+09,1,2\n", "line 302: time '1.35E.09' was rounded by a spreadsheet"),
        (b"5,1," + b"x" * 5000 + b"\n", "line 302: a node's id is longer than"),
        (b"5,1,2\0\0\n", "line 302: this line has a NUL byte"),
        (b'5,1,"2\n6,1,2\n', "line 302: a quote is not closed"),
        (b"x" * 3_000_000, "line 302: a row is longer than"),
    ],
    ids=lambda value: str(value)[:20],
)
@pytest.mark.parametrize("chunk_bytes", [1000, 1 << 20])
def test_a_bad_row_is_reported_with_its_file_line_and_cause(
    write_file, last_row, message, chunk_bytes
):
    path = write_file(b"t,u,v\n" + b"5,1,2\n" * 300 + last_row)
    with pytest.raises(InputError, match=f"links.csv: {message}"):
        read_rows(path, chunk_bytes)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "holds no links"),
        ("t,u,v\n", {}, "holds no links"),
        ("day,time,u,v\n1,600,1,2\n", {}, "--columns day,second,u,v to join"),
        ("1,,2\n2,,3\n", {}, "cannot infer which"),
        ("time,source,target\ns,x,y\n1,a,b\n", {}, "line 2: time 's'"),
        ("0\t1\t2\n1.820\t2\t3\n3.600\t1\t3\n5.400\t1\t2\n", {}, "--decimal"),
        ('// links\n{"t": 1, "u": 1, "v": 2}\n', {}, "line 1: JSON is malformed"),
        ("1,2\n3,4\n", {}, "line 1: expected a time and two nodes"),
        ("5,9,1,4\n3,2,8,1\n4,7,2,6\n", {}, "cannot infer which columns hold the time"),
        ("t,u,v\n10:00,1,2\n11:00,1,2\n", {}, "has no date"),
        ("u,v,weight\n1,2,5\n2,3,7\n", {}, "cannot infer which columns hold the time"),
        ("".join(f"{n % 7} {n % 5} {n % 3}\n" for n in range(99)), {}, "hold the time"),
        ("sent_time,read_time,u,v\n1,2,3,4\n", {}, "cannot infer which columns hold the time"),
        ("% sym positive\n1 2 1\n", {}, "no column of times"),
        ("t,u,v\n1,1.23457E+11,2\n", {}, "ids were rounded"),
        ("t,u,v\n1,Иван Петров,Анна\n".encode("cp1251"), {}, "line 2: .*--encoding"),
        ("oops,ann,bob\n5,ann,bob\n", {"columns": "t,u,v"}, "line 1: time 'oops'"),
        ("1,2,3\n", {"columns": "t,u"}, "must name t, u and v"),
        ("1,2,3\n", {"time": "when"}, "there is no header"),
        ("t,u,v\n1,2,3\n", {"time": "when"}, "not the name of one column among t, u, v"),
        (gzip.compress(b"1,2,3\n" * 99, mtime=0)[:-9], {}, "truncated"),
    ],
)
def test_ambiguous_or_invalid_files_raise_with_the_cause(write_file, content, options, message):
    with pytest.raises(InputError, match=message):
        backtest(write_file(content), 10, **options)


def test_rows_with_an_empty_field_are_skipped_and_reported(write_file, caplog):
    report = backtest(write_file("t,u,v\n1,a,b\n2,,b\n,a,b\n3,a,a\n11,a,b\n"), 10)
    assert (report.links, report.self_loops, report.rejected) == (2, 1, 2)
    assert "skipped 2 row(s) with an empty node or time, the first on line 3" in caplog.text


@given(
    st.lists(st.sampled_from([*b'0123456789,,,\n\n\n\t ;"#%.-ae\r\xff']), max_size=80).map(bytes)
)
def test_arbitrary_bytes_are_read_or_rejected(write_file, content):
    path = write_file(content)
    for options in ({}, {"columns": "t,u,v"}):
        with contextlib.suppress(InputError):
            assert all(u != v for _, u, v in read_rows(path, 30, **options))


@given(
    st.lists(
        st.lists(
            st.tuples(st.integers(-9, 9), st.sampled_from("ab7"), st.sampled_from("b7c")),
            max_size=20,
        ),
        max_size=6,
    )
)
def test_external_sort_is_stable_and_keeps_the_self_loop_count(batches):
    sorted_batches = list(sort_by_time(map(make_links, batches), block_size=2, blocks_per_batch=3))
    links = [*batch for batch in batches]
    assert to_rows(sorted_batches) == sorted(
        (link for link in links if link[1] != link[2]), key=lambda link: link[0]
    )
    assert sum(batch.self_loops for batch in sorted_batches) == sum(u == v for _, u, v in links)


def test_backtest_sorts_a_file_whose_first_link_is_in_the_last_chunk(write_file, monkeypatch):
    monkeypatch.setattr(TextTableReader, "chunk_bytes", 20_000)
    rng = np.random.default_rng(0)
    times, nodes = (
        START_TIME + np.sort(rng.integers(50_000, size=5000)),
        rng.integers(30, size=(2, 5000)),
    )
    lines = [f"{t},{u},{v}\n" for t, u, v in zip(times, *nodes, strict=True)]
    expected = backtest(write_file("".join(lines)), "1h", model="linear")
    actual = backtest(write_file("".join(lines[1:] + lines[:1])), "1h", model="linear")
    assert actual.to_dict() == expected.to_dict()
