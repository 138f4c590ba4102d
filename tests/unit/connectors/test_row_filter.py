"""--where on files, data frames and records."""

import json
from datetime import UTC
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from streampred import InputError
from streampred.config.input_format import InputFormatConfig
from streampred_connectors.decoding.records import RecordDecoder
from support.streams import read_rows, to_rows

TABLE = {
    "t": ["2024-01-01T09:00:00", "2024-01-02 10:30:00", "2024-01-03T00:00:00"],
    "u": ["a", "b", "c"],
    "v": ["x", "a", "z"],
    "bytes": [900, 10_000, None],
    "limit": [1000, 2000, 5],
    "rate": [0.1, 2.5, 3.0],
    "zip": ["007", "7", "n/a"],
    "from": ["ann", "", "O'Neil"],
    "ok": [True, False, None],
    "id.big": [2**53 + 1, 2**53, 3],
}
CONDITIONS = {
    "bytes > 1000": "b",
    "1000 >= bytes": "a",
    "bytes > limit": "b",
    "u < v": "ac",
    "bytes BETWEEN 1 AND 950 OR NOT limit > 5": "ac",
    "bytes / limit > 0.5 AND round(rate) = 0": "a",
    "bytes IS NULL": "c",
    "coalesce(bytes, 0) < 1000": "ac",
    "rate = 0.1": "a",
    "rate IN (2.5, 3)": "bc",
    "limit NOT IN (5, 1000)": "b",
    "zip = '007'": "a",
    "zip = 7": "ab",
    "zip = 7 AND zip != '7'": "a",
    "CAST(zip AS int) > 1": "ab",
    "length(zip) = 3 AND upper(u) LIKE 'C%'": "c",
    "from IN ('O''Neil', 'select')": "c",
    "from = ''": "b",
    "ok": "a",
    "NOT ok": "b",
    "ok = false": "b",
    "ok IS NOT TRUE": "bc",
    "id.big = 9007199254740993": "a",
    '"id.big" % 2 = 1': "ac",
    "t >= '2024-01-02'": "bc",
    "t > '2024-01-01 10:00'": "bc",
    "t < TIMESTAMP '2024-01-02T11:00:00+01:00'": "a",
    "t > DATE '2024-01-02'": "bc",
    "date(t) = '2024-01-02'": "b",
    "t::date IN ('2024-01-01', '2024-01-03')": "ac",
    "EXTRACT(hour FROM t) = 10": "b",
    "CASE WHEN ok THEN bytes ELSE limit END > 950": "b",
    "1 = 1": "abc",
}


def decode_objects(objects, where, zone=UTC):
    records = [json.dumps(item).encode() for item in objects]
    decoder = RecordDecoder(InputFormatConfig(where=where), zone)
    return decoder.decode_records(records, range(len(records)))


def get_sources(links):
    return "".join(u for _, u, _ in links)


@pytest.mark.parametrize(("where", "expected"), CONDITIONS.items())
def test_a_condition_selects_the_same_rows_from_every_source(write_file, where, expected):
    frame = pl.DataFrame(TABLE)
    for source in (frame, write_file(frame.write_csv())):
        assert get_sources(read_rows(source, where=where)) == expected
    batches = [decode_objects([item], where) for item in frame.to_dicts()]
    assert get_sources(to_rows(batch.links for batch in batches)) == expected
    assert sum(batch.filtered_count for batch in batches) == 3 - len(expected)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("bytes >", "not a valid SQL condition"),
        ("", "not a valid SQL condition"),
        ("bytes > 1 limit", "not a valid SQL condition"),
        ("u = 'a", "unmatched"),
        ("(ok", r"\) is missing"),
        ("ok) FROM self WHERE (ok", "unmatched"),
        ("bytes + 1", "must be true or false"),
        ("size > 1", "'size' is not the name of one column"),
        ("t > '2024-13-01'", "not a valid ISO 8601 time"),
        ("bytes > avg(bytes)", "each row is tested alone"),
        ("t > '31/01/2024'", "as ISO 8601"),
        ("row_number() > 1", "each row is tested alone"),
        ("bytes" + " - 1" * 300, "arithmetic operators"),
        ("count(*) > 1", "each row is tested alone"),
        ("row_number() OVER () > 1", "each row is tested alone"),
        ("u IN (SELECT u FROM read_csv('links.csv'))", "each row is tested alone"),
        ("u IN (FROM \"read_csv\"('links.csv'))", "each row is tested alone"),
    ],
)
def test_an_invalid_condition_is_refused(where, message):
    with pytest.raises(InputError, match=f"--where.*{message}"):
        read_rows(pl.DataFrame(TABLE), where=where)


def test_columns_without_a_header_are_named_by_role_or_position(write_file):
    path = write_file("1 a b 5\n2 b c 50\n3 c d 60\n")
    assert read_rows(path, columns="t,u,v", where="column_4 > 9 AND v != 'd'") == [(2, "b", "c")]
    with pytest.raises(InputError, match="column_1 to column_4"):
        read_rows(path, columns="t,u,v", where="weight > 9")


def test_marks_are_null_and_other_unreadable_numbers_are_reported(write_file, caplog):
    path = write_file('t,u,v,n\n1,a,z,"1,200"\n2,b,z,NULL\n3,c,z,999\n')
    assert get_sources(read_rows(path, where="n > 1000 OR n IS NULL")) == "ab"
    assert "--where" not in caplog.text
    assert read_rows(path, where="u > 1000") == []
    assert "some values of u are not of the type number" in caplog.text


def test_excluded_rows_are_counted_and_not_validated():
    link = {"t": 1, "u": "a", "v": "b", "event": {"kind": "link"}}
    objects = [link, {"t": "soon"}, {"u": True}, link | {"u": True}]
    decoded = decode_objects(objects, "event.kind = 'link'")
    assert (len(decoded.links), decoded.filtered_count) == (1, 2)
    assert [reject.position for reject in decoded.rejects] == [3]


@pytest.mark.parametrize("where", ["tags = 'x'", "array_contains(tags, 'x')"])
def test_a_list_matches_if_any_element_does(where):
    tags = {"a": ["y", "x"], "b": "x", "c": [], "d": ["y"], "e": None}
    objects = [{"t": 1, "u": u, "v": "z", "tags": value} for u, value in tags.items()]
    for batches in ([objects], [[item] for item in objects]):
        assert get_sources(to_rows(decode_objects(batch, where).links for batch in batches)) == "ab"


def test_times_are_compared_in_the_time_zone():
    times = {"a": "2024-01-01T23:30:00", "b": "2024-01-01T23:30:00Z", "c": 1_704_151_800}
    objects = [{"t": 1, "u": u, "v": "z", "seen": value} for u, value in times.items()]
    decoded = decode_objects(objects, "seen >= '2024-01-02'", ZoneInfo("Europe/Paris"))
    assert get_sources(to_rows([decoded.links])) == "bc"


def test_a_rare_json_field_need_not_be_in_the_first_rows(write_file):
    text = '{"t":1,"u":"a","v":"b"}\n' * 1100 + '{"t":2,"u":"b","v":"c","error":{"code":5}}\n'
    assert read_rows(write_file(text), where="error.code = 5") == [(2, "b", "c")]
