"""What a pipe or a followed file infers from its first rows, and keeps across resumes."""

import json
import logging
from datetime import UTC

import pytest

from streampred.config.input_format import InputFormatConfig
from streampred_connectors.files import lines
from streampred_connectors.files.lines import LineDecoder
from support.source_kinds import read_file, read_pipe
from support.streams import to_rows

JANUARY_31, FEBRUARY_1 = 1706659200, 1706745600


@pytest.fixture(autouse=True)
def start_after_one_row(monkeypatch):
    monkeypatch.setattr(lines, "_SAMPLE_TIMEOUT_S", 0)


def create_decoder(state=None, head=b"", **options):
    decoder = LineDecoder("input", InputFormatConfig(**options), UTC)
    if state:
        decoder.import_state(json.loads(json.dumps(state)), head)
    return decoder


def decode_rows(decoder, text):
    return to_rows(decoder.decode_bytes(text).links.values())


def test_a_pipe_logs_the_inferences_of_the_file(write_file, caplog):
    data = b"t,user,item\n20240131120000,1,1\n20240131120100,1,2\n"
    with caplog.at_level(logging.INFO, "streampred"):
        assert read_pipe(data) == read_file(write_file(data))
    pipe_message, file_message = (text for text in caplog.messages if ": reading " in text)
    assert pipe_message.partition(": ")[2] == file_message.partition(": ")[2]


@pytest.mark.parametrize("is_rotated", [False, True])
def test_inferences_counts_and_filters_survive_a_resume_and_a_rotation(is_rotated):
    options = {"count": "n", "where": "kind = 'x'"}
    header, decoder = b"t,user,item,n,kind\n", create_decoder(**options)
    assert decode_rows(decoder, header + b"31/01/2024,7.0,7.0,1,x\n") == [(JANUARY_31, "7", "7")]
    decoder = create_decoder(decoder.export_state(), **options)
    if is_rotated:
        decoder.start_file()
    text = header * is_rotated + b"01/02/2024,7.0,7.0,2,x\n01/02/2024,8.0,7.0,1,y\n"
    batch = decoder.decode_bytes(text)
    assert to_rows(batch.links.values()) == [(FEBRUARY_1, "7", "7")] * 2
    assert (batch.links[0].get_counts().sum(), batch.filtered_count) == (2, 1)


def test_a_split_time_and_a_filter_on_a_role_survive_a_resume():
    options, header = {"where": "u = 'a'"}, b"year,month,day,hhmm,source,target\n"
    decoder = create_decoder(**options)
    assert decode_rows(decoder, header + b"2024,1,31,0000,a,b\n") == [(JANUARY_31, "a", "b")]
    decoder = create_decoder(decoder.export_state(), **options)
    text = b"2024,2,1,0030,a,b\n2024,2,1,0030,c,b\n"
    assert decode_rows(decoder, text) == [(FEBRUARY_1 + 1800, "a", "b")]


def test_options_that_are_added_on_a_resume_apply():
    decode_rows(decoder := create_decoder(), b"t,u,v,kind\n1,a,b,x\n")
    decoder = create_decoder(decoder.export_state(), where="kind = 'y'", time_unit="m")
    assert decode_rows(decoder, b"2,a,b,x\n3,a,b,y\n") == [(180, "a", "b")]


def test_a_position_without_formats_keeps_its_ids_and_finds_its_header():
    layout = [",", 4, {"t": 0, "u": 1, "v": 2}, 2]
    state = {"line": 3, "skipping": False, "json": False, "has_layout": True, "newline": "\n"}
    head = b"t,user,item,kind\n1,7.0,8.0,x\n"
    decoder = create_decoder(state | {"layout": layout}, head, where="kind = 'x'")
    assert decode_rows(decoder, b"2,7.0,8.0,x\n3,7.0,8.0,y\n") == [(2, "7.0", "8.0")]
    decoder.start_file()
    assert decode_rows(decoder, head + b"4,7.0,7.0,x\n") == [(1, "7.0", "8.0")]


@pytest.mark.parametrize(
    ("rows", "expected_times"),
    [
        ([b"soon;a;b", b"2024-01-31;a;b"], [JANUARY_31]),
        ([b"1,5;a;b", b"2;a;b", b"2,125;a;b"], [1.5, 2, 2.125]),
        ([b"01/02/2024;a;b", b"13/02/2024;a;b"], [FEBRUARY_1, FEBRUARY_1 + 12 * 86400]),
        ([b"1706659200;a;b", b"1706659200500;a;b"], [JANUARY_31, JANUARY_31 + 0.5]),
    ],
    ids=["bad first row", "decimal comma", "day order", "units"],
)
def test_the_first_row_of_a_slow_feed_does_not_spoil_the_later_ones(rows, expected_times):
    decoder = create_decoder()
    links = [*decode_rows(decoder, line + b"\n") for line in [b"t;u;v", *rows]]
    assert [t for t, _, _ in links] == expected_times


def test_a_quoted_line_break_waits_for_its_row_but_a_stray_quote_does_not():
    decoder = create_decoder()
    assert decode_rows(decoder, b't,u,v,text\n1,a,b,x\n2,a,b,"Dear\n') == [(1, "a", "b")]
    assert decode_rows(decoder, b"Bob,\n") == decode_rows(decoder, b"") == []
    assert decode_rows(decoder, b'bye"\n3,a,b,"oops\n') == [(2, "a", "b")]
    batch = decoder.decode_bytes(b"4,a,b,x\n")
    assert to_rows(batch.links.values()) == [(4, "a", "b")]
    assert [reject.position for reject in batch.rejects] == [6]


def test_first_json_lines_without_a_digit_are_rejected_at_once():
    decoder = LineDecoder("standard input", InputFormatConfig(), UTC)
    batch = decoder.decode_bytes(b'{"type": "start"}\n{"t": "never", "u": "a", "v": "b"}\n')
    assert [reject.position for reject in batch.rejects] == [1, 2]
    assert len(decoder.decode_bytes(b'{"t": 1, "u": "a", "v": "b"}\n').links[0]) == 1
