"""Decoding of the records, lines and connection settings of live sources."""

import json
import re
from copy import copy
from datetime import UTC
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streampred import InputError
from streampred.config.input_format import InputFormatConfig
from streampred_connectors.address import Address
from streampred_connectors.decoding.records import RecordDecoder
from streampred_connectors.files.lines import READ_BYTES, LineDecoder
from streampred_connectors.kafka.security import translate_properties
from support.streams import to_rows

VALID_RECORD = b'{"t": 1, "u": "a", "v": "b"}'


def decode_lines(chunks, decoder=None):
    decoder = decoder or LineDecoder("input", InputFormatConfig(), UTC)
    batches = [*map(decoder.decode_bytes, chunks), decoder.decode_bytes(b"", is_final=True)]
    links = to_rows(*batch.links.values() for batch in batches)
    return links, [reject.position for batch in batches for reject in batch.rejects]


def test_a_record_holds_one_or_more_links_with_custom_field_names():
    decoder = RecordDecoder(InputFormatConfig(time="at", source="from", target="to"), UTC)
    links = [
        {"at": 1.5, "from": 7, "to": "007", "rssi": [1]},
        {"at": "1970-01-01T00:00:02Z", "from": "7", "to": 8.0},
    ]
    records = [
        json.dumps(links[0], indent=2).encode(),
        b"",
        "\r\n".join(map(json.dumps, links)).encode(),
    ]
    decoded, _, rejects, _ = decoder.decode_records(records, [10, 11, 12])
    assert to_rows([decoded]) == [(1.5, "7", "007"), (1.5, "7", "007"), (2, "7", "8")]
    assert (decoded.positions.tolist(), rejects) == ([10, 12, 12], [])


@pytest.mark.parametrize(
    ("invalid_line", "reason"),
    [
        (b"hello", "malformed"),
        (b'{"t": 1, "u": "a"}', "t, u or v is missing"),
        (b'{"t": 1, "u": "", "v": "b"}', "missing or empty"),
        (b'{"t": 1, "u": null, "v": "b"}', "missing or empty"),
        (b'{"t": true, "u": "a", "v": "b"}', "the time field holds a boolean"),
        (b'{"t": "soon", "u": "a", "v": "b"}', "neither a number"),
        (b'{"t": "01/02/2024", "u": "a", "v": "b"}', "--time-format"),
        (b'{"t": 1' + b"0" * 400 + b', "u": "a", "v": "b"}', "range"),
        (b'{"t": 1, "u": "\xff", "v": "b"}', "UTF-8"),
        (b'{"x": ' + b"[" * 500_000, "Stack overflow|truncated"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_only_the_invalid_line_of_a_record_is_rejected(invalid_line, reason):
    links, _, rejects, _ = RecordDecoder(InputFormatConfig(), UTC).decode_records(
        [VALID_RECORD, invalid_line, b"\n".join([VALID_RECORD, invalid_line, VALID_RECORD])],
        [0, 1, 2],
        3,
    )
    assert links.positions.tolist() == [0, 2, 2]
    assert [(reject.partition, reject.position) for reject in rejects] == [(3, 1), (3, 2)]
    assert all(re.search(reason, reject.reason) for reject in rejects)


def test_the_unit_of_each_live_time_is_detected_from_its_magnitude():
    times = [1_700_000_000, 1_700_000_000_500, 1_700_000_001_000_000, 1_700_000_002 * 10**9]
    records = [json.dumps({"t": t, "u": 1, "v": 2}).encode() for t in times]
    links, *_ = RecordDecoder(InputFormatConfig(), UTC).decode_records(records, range(4))
    assert (links.t_us / 1e6 - times[0]).tolist() == [0, 0.5, 1, 2]


def test_an_oversized_record_is_rejected_and_truncated():
    links, _, [reject], _ = RecordDecoder(InputFormatConfig(), UTC).decode_records(
        [(VALID_RECORD + b"\n") * 40_000, VALID_RECORD], [0, 1]
    )
    assert (len(links), "1 MB" in reject.reason, len(reject.record)) == (1, True, 4096)


JSON_VALUES = st.sampled_from(
    [
        "1",
        "-0",
        "1e400",
        "1e30",
        "2" * 30,
        '"1"',
        '"nan"',
        '"\\u0000"',
        '"2024-13-01"',
        '"2024-01-01"',
        "[]",
    ]
)


@given(
    st.lists(
        st.binary(max_size=30)
        | st.builds('{{"t":{},"u":{},"v":{}}}'.format, JSON_VALUES, JSON_VALUES, JSON_VALUES).map(
            str.encode
        ),
        max_size=6,
    )
)
def test_records_decode_the_same_together_and_separately(records):
    decoder = RecordDecoder(InputFormatConfig(), UTC)
    expected = to_rows(decoder.decode_records([record], [0])[0] for record in records)
    assert to_rows([decoder.decode_records(records, range(len(records)))[0]]) == expected


@pytest.fixture
def csv_decoder():
    """A LineDecoder that has detected the layout `t,u,v`."""
    decoder = LineDecoder("input", InputFormatConfig(), UTC)
    batch = decoder.decode_bytes(b"t,u,v\n" + b"5,x,y\n" * 200)
    assert to_rows(batch.links.values()) == [(5, "x", "y")] * 200
    return decoder


@given(
    st.lists(st.text('12a,"; \t\r\0#é', max_size=12), max_size=8),
    st.lists(st.integers(0, 99), max_size=4),
)
def test_line_decoding_is_independent_of_chunk_boundaries(csv_decoder, lines, offsets):
    text = "\n".join([*lines, "6,x,y"]).encode()
    expected = decode_lines([text], copy(csv_decoder))
    assert expected[0][-1] == (6, "x", "y")
    chunks = [text[start:end] for start, end in pairwise([0, *sorted(offsets), len(text)])]
    assert decode_lines(chunks, copy(csv_decoder)) == expected


@pytest.mark.parametrize(
    ("text", "rejected_lines"),
    [
        (b"t,u,v\n1,a,b\n2,b,c", []),
        (b"\xef\xbb\xbfsource;time;target\r\na;1;b\r\nb;2;c\r\n", []),
        (b"t,u,v\r1,a,b\r2,b,c\r", []),
        (b't,u,v\n1,a,b\n\xff\xfe\n3,a\nlater,a,b\n,a,b\n4,"a,b\n2,b,c\n', [3, 4, 5, 6, 7]),
        (b't,u,v\n1,a,b\n{"error":504}\n2,b,c\n', [3]),
        (b"radio init failed\n" * 300 + b"t,u,v\n1,a,b\n2,b,c\n", []),
        (b"radio init failed\n" * 2 + b"1,a,b\n2,b,c\n", []),
        (b"\xff\n1 a b\n2 b c\n", [1]),
        (b'oops\n{"t":1,"u":"a","v":"b"}\n\n{"t":2,"u":"b","v":"c"}', [1]),
        (b'\xef\xbb\xbf{"t":1,"u":"a","v":"b"}\r\n{"t":2,"u":"b","v":"c"}\r\n', []),
    ],
    ids=lambda value: str(value)[:30],
)
def test_live_text_variants_give_the_same_links(text, rejected_lines):
    assert decode_lines([text]) == ([(1, "a", "b"), (2, "b", "c")], rejected_lines)


def test_an_overlong_line_is_rejected_without_being_buffered():
    decoder = LineDecoder("input", InputFormatConfig(), UTC)
    chunks = [VALID_RECORD + b"\nx", *[b"x" * READ_BYTES] * 4, b"x\n" + VALID_RECORD + b"\n?\n"]
    rejects = []
    for chunk in chunks:
        rejects += decoder.decode_bytes(chunk).rejects
        assert len(decoder.pending) <= READ_BYTES
    assert [reject.position for reject in rejects] == [2, 4]


@pytest.mark.parametrize(
    "url",
    [
        "kafka://ann:hunter2@host/topic",
        "kafka://host/t?password=hunter2",
        "mqtt://ann:hunter2/x@host/t",
        "hunter2://h/t",
        "kafka://host:99999/t",
        "kafka://host",
    ],
)
def test_the_error_for_an_invalid_url_omits_the_password(url):
    with pytest.raises(InputError) as error_info:
        Address.from_url(url)
    assert "hunter2" not in str(error_info.value)


@pytest.mark.parametrize(
    "credentials",
    [
        'sasl.jaas.config=Module required \\\n username="ann" \\\n password="a=b \\\\"c";',
        'sasl.username = ann\n# a comment\nsasl.password: a=b "c',
    ],
)
def test_client_properties_in_java_and_librdkafka_style(write_file, credentials):
    address = Address.from_url(
        "kafka://127.0.0.1/t", write_file(f"security.protocol=sasl_plaintext\n{credentials}\n")
    )
    options = translate_properties(address.properties)
    assert (options["sasl_plain_username"], options["sasl_plain_password"]) == ("ann", 'a=b "c')
    assert "ann" not in repr(address)
