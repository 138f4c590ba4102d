"""Nested JSON, JSON documents and framed records, from files and live sources."""

import json
import random
import re
from datetime import UTC

import pytest

from streampred import InputError
from streampred.config.input_format import InputFormatConfig
from streampred_connectors.decoding import json_splitting
from streampred_connectors.decoding.json_scan import LineScanner
from streampred_connectors.decoding.records import RecordDecoder
from support.live import TEN_SECOND_PERSISTENCE
from support.streams import read_rows, to_rows

LINKS = [(1_700_000_000 + index, f"n{index % 5}", f"m{index % 3}") for index in range(150)]
OBJECTS = [{"ts": t, "source": {"ip": u}, "destination": {"ip": v}} for t, u, v in LINKS]
FRAME_HEADER = b"\0\0\0\n\n"


def encode_objects(objects):
    return [json.dumps(item).encode() for item in objects]


def create_decoder(uses_values=False, **options):
    return RecordDecoder(InputFormatConfig(**options), UTC, uses_values=uses_values)


def decode_records(records, decoder=None):
    decoded = (decoder or create_decoder()).decode_records(records, range(len(records)))
    return to_rows([decoded.links]), [(item.position, item.reason) for item in decoded.rejects]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(map(json.dumps, OBJECTS)),
        "\n".join(json.dumps(item, indent=2) for item in OBJECTS),
        json.dumps(OBJECTS),
        json.dumps(OBJECTS, indent=2),
        json.dumps([item | {"score": float("nan")} for item in OBJECTS]),
        "[\n" + ",\n".join(map(json.dumps, OBJECTS)) + "\n]\n",
        json.dumps(OBJECTS[:70]) + "\n" + json.dumps(OBJECTS[70:]),
        json.dumps({"created": "2024-01-01", "result": {"rows": OBJECTS}}),
        json.dumps({"nodes": [{"id": "n0"}], "links": OBJECTS}, indent=1),
    ],
    ids=range(9),
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_every_json_layout_gives_the_same_links(write_file, text, encoding):
    assert read_rows(write_file(text.encode(encoding))) == LINKS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(OBJECTS[:2], indent=1)[:-9], r"line \d+: JSON is malformed"),
        (json.dumps({"old": OBJECTS, "new": OBJECTS}), r"several arrays \(old, new\)"),
        (json.dumps({name: {"0": 1, "1": 2} for name in "tuv"}), "a table by column"),
        ("[[1, 2, 3]]", "array of arrays"),
        (json.dumps([*OBJECTS, 7]), "record 151: .* neither a JSON object"),
        (
            json.dumps([*OBJECTS, OBJECTS[0] | {"ts": {}}]),
            "record 151: the time field holds an obj",
        ),
    ],
    ids=range(6),
)
def test_an_unreadable_document_gets_its_cause(write_file, text, message):
    with pytest.raises(InputError, match=message):
        read_rows(write_file(text))


@pytest.mark.parametrize("repeat_count", [1, 200])
def test_a_dot_is_part_of_a_key_or_separates_keys(write_file, repeat_count):
    nodes = [{"a.b.c": "x"}, {"a": {"b.c": "x"}}, {"a.b": {"c": "x"}}, {"a": {"b": {"c": "x"}}}]
    records = encode_objects([{"t": 1, "v": "y"} | node for node in nodes] * repeat_count)
    expected = [(1, "x", "y")] * len(records)
    assert read_rows(write_file(b"\n".join(records)), source="a.b.c", target="v") == expected
    assert decode_records(records, create_decoder(source="a.b.c")) == (expected, [])


def test_lists_of_ids_are_one_list_column():
    recipients = [[{"id": "a"}, {"id": 7}], {"id": "b"}, [{"id": ["c", "d"]}], [], None]
    records = encode_objects({"to": value} for value in recipients)
    rows = json_splitting.RecordSplitter({"v": "to.id"}).split_records(records, range(5))
    assert rows.columns["v"].to_list() == [["a", "7"], ["b"], ["c", "d"], [], None]


@pytest.mark.parametrize(
    "records",
    [
        encode_objects(OBJECTS),
        [json.dumps(item, indent=2).encode() for item in OBJECTS],
        [json.dumps(OBJECTS, indent=2).encode()],
        [FRAME_HEADER + record for record in encode_objects(OBJECTS)],
        [FRAME_HEADER + json.dumps(OBJECTS).encode()],
    ],
    ids=range(5),
)
def test_every_record_layout_gives_the_same_links(records):
    assert decode_records(records) == (LINKS, [])


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (FRAME_HEADER + b"\x06ann\x06bob\x02", "Avro and Protobuf"),
        (FRAME_HEADER + b'{"t": 1', "malformed"),
        (json.dumps({"events": OBJECTS}).encode(), "wrapped"),
    ],
    ids=range(3),
)
def test_an_unreadable_record_gets_its_cause(record, reason):
    links, [(_, actual)] = decode_records([record])
    assert not links
    assert re.search(reason, actual)


VALID_VALUES = r"""1 -7 0 -0 1.0 2.5 1e3 -0.0 1E+400 9007199254740993 9223372036854775807
    9223372036854775808 -9223372036854775808 18446744073709551617 "a" "7" "" "é" "\u00e9" "\ud800"
    "\ud83d\ude00" "a\"b" "a\\" "\n" "\u0000" "[1]" "{\"u\":1}" "true" "2024-01-01" null [] ["a",2]
    [["a"]] [null]""".split()  # noqa: SIM905
OTHER_VALUES = r"""true false {} {"id":1} [{"id":"x"}] [true] NaN 01 1. - 1e tru nul "\x" "\u12"
    "a [1,] [1 {"a"} {,} 1} 1}{ 1,""".split()  # noqa: SIM905


def generate_line(generator):
    def choose_value(common):
        is_common = generator.random() < 0.75
        return generator.choice(common if is_common else VALID_VALUES * 3 + OTHER_VALUES)

    fields = [
        f'"t": {choose_value(["5", "6.25"])}',
        f'"u":{choose_value(["1", '"b"'])}',
        generator.choice(['"v":{"id":%s}', '"v.id" : %s']) % choose_value(["3", '"c"']),
    ]
    for key in ["u", "\\u0075", "v", "v.id", "x", "uu", ""]:
        if generator.random() < 0.05:
            fields.append(f'"{key}":{choose_value(["9", '{"id":8}'])}')
    generator.shuffle(fields)
    line = bytearray(("{" + ",".join(fields) + "}").encode())
    line += generator.choice([b""] * 30 + [b" \r", b" x", b",", b"{}"])
    if generator.random() < 0.1:
        line[generator.randrange(len(line))] = generator.choice(b'\t\n "\\,:[]{}0e\x01\xff')
    return bytes(line)


def test_the_fast_and_slow_paths_give_the_same_links(monkeypatch):
    generator, scanner, scanned_count = random.Random(16), LineScanner(["t", "u", "v.id"]), 0
    decoder = create_decoder(source="u", target="v.id")
    decoder.import_state(None)
    for _ in range(500):
        records = [generate_line(generator) for _ in range(generator.randint(1, 3))]
        text = b"\n".join([*records, b""])
        scanned_count += bool(scanner.scan_lines(text, text.count(b"\n")))
        results = []
        for min_size in (0, 1 << 30):
            monkeypatch.setattr(json_splitting, "_MIN_SCANNED_BYTES", min_size)
            results.append(decode_records(records, decoder))
        assert results[0] == results[1], records
    assert scanned_count > 150


def test_the_last_of_duplicate_keys_applies_and_lone_surrogates_stay_distinct():
    records = [rb'{"t":1,"u":"a","v":"\ud800","u":"b"}', rb'{"t":1,"u":"b","v":"\ud801"}'] * 100
    assert decode_records(records) == ([(1, "b", r"\ud800"), (1, "b", r"\ud801")] * 100, [])


@pytest.mark.parametrize("uses_values", [False, True])
@pytest.mark.parametrize(
    "garbage",
    [b"hello", b'{"time": 5, "level": "info", "text": "up"}', b'{"time": 5, "from": 1, "to": 1}'],
)
def test_garbage_before_the_first_link_fixes_no_choice(uses_values, garbage):
    decoder = create_decoder(uses_values)
    assert decode_records([garbage], decoder)[0] == []
    links = [*decode_records([record], decoder)[0] for record in encode_objects(OBJECTS[:6])]
    assert links == LINKS[:6]


def test_only_field_names_decide_on_a_broker():
    records = encode_objects({"x": u, "y": v, "z": t} for t, u, v in LINKS)
    assert decode_records(records)[0] == []
    assert decode_records(records, create_decoder(uses_values=True)) == (LINKS, [])


@pytest.mark.parametrize("uses_values", [False, True])
def test_inferred_fields_and_node_sets_survive_a_restart(uses_values):
    records = encode_objects([{"t": 1, "user": 1, "item": 1}] * 60)
    first, resumed, released = (create_decoder(uses_values) for _ in range(3))
    expected, _ = decode_records(records, first)
    assert len(expected) == 60  # these are self-loops unless users differ from items
    resumed.import_state(json.loads(json.dumps(first.export_state())))
    other_record = b'{"t": 1, "u": "a", "v": "b"}'
    assert decode_records([other_record] * 99 + records, resumed)[0] == expected
    released.import_state(None)
    assert decode_records([*records, other_record], released)[0] == [(1, "a", "b")]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_pipe_gives_the_same_forecasts_as_a_file(run_command, write_file, indent):
    objects = [{"time": t, "user": {"id": u[1]}, "item": {"id": v[1]}} for t, u, v in LINKS]
    text = "\n".join(json.dumps(item, indent=indent) for item in objects)
    expected = run_command("run", write_file(text), *TEN_SECOND_PERSISTENCE).stdout
    assert expected.count("\n") > 100
    assert run_command("run", "-", *TEN_SECOND_PERSISTENCE, input=text).stdout == expected


def test_a_count_field_gives_the_link_count():
    records = [b'{"t": 1, "u": "a", "v": "b", "stats": {"n": 3}}']
    assert create_decoder(count="stats.n").decode_records(records, [0]).links.counts.tolist() == [3]
