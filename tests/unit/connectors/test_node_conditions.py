"""--where on decoded nodes and on times, and the error when no link remains."""

import json
from datetime import UTC

import polars as pl
import pytest

import streampred
from streampred import InputError
from streampred.config.input_format import InputFormatConfig
from streampred_connectors.decoding.records import RecordDecoder
from streampred_connectors.files.lines import LineDecoder
from support.source_kinds import read_file, read_followed_file
from support.streams import read_rows, to_rows

MAIL = {
    "t": [1, 2, 3],
    "from": ["Ann <Ann@x.com>", "Bob <bob@x.com>", "cy@x.com"],
    "to": ["bob@x.com, cy@x.com", "ann@x.com; Cy <cy@x.com>", "Bob <BOB@x.com>"],
}
DATES = "t,u,v\n2025-04-14 08:00:00,a,z\n2025-04-14 12:30:00,b,z\n2025-04-15 09:00:00,c,z\n"


def format_pairs(links):
    return " ".join(u[0] + v[0] for _, u, v in links)


@pytest.mark.parametrize(
    ("where", "expected", "filtered_count"),
    [
        ("v = 'bob@x.com'", "ab cb", 1),
        ("to IN ('Bob@X.com')", "ab cb", 1),
        ("v <> 'bob@x.com'", "ac ba bc", 1),
        ("u <> 'bob@x.com'", "ab ac cb", 1),
        ("u < v AND t < 3", "ab ac bc", 1),
        ("NOT array_contains(v, 'bob@x.com')", "ba bc", 2),
    ],
)
def test_a_condition_on_nodes_applies_to_each_link(write_file, where, expected, filtered_count):
    frame = pl.DataFrame(MAIL)
    for source in frame, write_file(frame.write_ndjson()):
        assert format_pairs(read_rows(source, where=where)) == expected
    path = write_file(frame.write_csv())
    for read_source in read_file, read_followed_file:
        assert format_pairs(link for link, *_ in read_source(path, where=where).links) == expected
    records = [json.dumps(item).encode() for item in frame.to_dicts()]
    decoded = RecordDecoder(InputFormatConfig(where=where), UTC).decode_records(records, range(3))
    assert format_pairs(to_rows([decoded.links])) == expected
    assert decoded.filtered_count == filtered_count


def test_a_condition_reads_normalized_and_float_ids(write_file):
    path = write_file("t,u,v\n1,Ann,7.0\n2,ANN,8.0\n3,bob,7.0\n")
    links = read_rows(path, where="u = 'Ann' AND v = '7'", normalize_ids=True)
    assert links == [(1, "ann", "7")]


def test_a_row_without_a_matching_link_is_not_validated():
    ids = [f"n{index}" for index in range(101)]
    frame = pl.DataFrame({"t": ["1", "soon"], "u": [["a"], ids], "v": [["b", "c"], ids]})
    assert read_rows(frame, where="v = 'b'") == [(1, "a", "b")]


@pytest.mark.parametrize(
    "where",
    [
        "CAST(t AS TIME) > '12:00:00'",
        "t::time > '9:30'",
        "t > TIME '12:00'",
        "t BETWEEN '12:00' AND '13:00'",
        "substr(t, 12, 5) > '12:00'",
    ],
)
def test_a_date_has_a_time_of_day(write_file, where):
    assert format_pairs(read_rows(write_file(DATES), where=where)) == "bz"


def test_comparing_dates_with_a_number_is_refused(write_file):
    path = write_file(DATES)
    for source in path, pl.read_csv(path, try_parse_dates=True):
        with pytest.raises(InputError, match="uses t as a number, but it holds dates"):
            read_rows(source, where="t > 1744632000")


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"where": "u = 'q'"}, "--where excluded 3 row"), ({"missing": "z"}, "3 row.* missing node")],
)
def test_the_error_for_no_links_gives_the_cause(write_file, options, cause):
    for function in streampred.predict, streampred.backtest:
        with pytest.raises(InputError, match=f"holds no links: {cause}"):
            function(write_file(DATES), window="1h", **options)


def test_a_resumed_source_applies_the_condition_to_each_link():
    config, text = InputFormatConfig(where="v = 'bob@x.com'"), pl.DataFrame(MAIL).write_csv()
    decoder, resumed = (LineDecoder("pipe", config, UTC) for _ in range(2))
    decoder.decode_bytes(text.encode(), is_final=True)
    resumed.import_state(decoder.export_state())
    batch = resumed.decode_bytes(b'4,dee@x.com,"cy@x.com, Bob <bob@x.com>"\n', is_final=True)
    assert format_pairs(to_rows(batch.links.values())) == "db"
