"""The reason of a rejected record is logged, so it must quote none of the record's values."""

import json
import re
from datetime import UTC

from hypothesis import given, settings
from hypothesis import strategies as st

from streampred.config.input_format import InputFormatConfig
from streampred_connectors.decoding.records import RecordDecoder
from streampred_connectors.files.lines import LineDecoder
from support.streams import read_rows

# Every value below contains one of these markers, raw or escaped.
MARKER_PATTERN = re.compile(r"zq|7391|xe9|é", re.IGNORECASE)
VALUES = st.sampled_from(
    [
        "zq@example.org",
        "-7391.5",
        "7391" * 9,
        "7.391E+17391",
        "7391,7391",
        "13/13/7391",
        "7391-02-30T00:00",
        "7391:00:00",
        '"zq',
        "zq\rzq",
        "zq\0",
        "zqé" * 1100,
    ]
)
JSON_VALUES = VALUES | st.sampled_from([["zq"], {"zq": 7391}, True, None, 7391 * 10**400])
JSON_RECORDS = st.builds(
    lambda record, encoding, end: json.dumps(record, ensure_ascii=False).encode(encoding)[:end],
    JSON_VALUES
    | st.fixed_dictionaries(dict.fromkeys("tuv", JSON_VALUES), optional={"zq": JSON_VALUES}),
    st.sampled_from(["utf-8", "cp1252"]),
    st.none() | st.integers(1, 60),
)
DELIMITED_ROWS = st.builds(
    lambda fields, encoding: ",".join(fields).encode(encoding),
    st.lists(VALUES | st.just("1"), min_size=1, max_size=5),
    st.sampled_from(["utf-8", "cp1252"]),
)


def assert_no_value_is_quoted(rejects):
    assert not [reject.reason for reject in rejects if MARKER_PATTERN.search(reject.reason)]


@settings(max_examples=25)
@given(st.lists(JSON_RECORDS | DELIMITED_ROWS, min_size=5), st.sampled_from([None, "%Y", "dmy"]))
def test_reasons_of_live_records_quote_no_value(records, time_format):
    config = InputFormatConfig(time_format=time_format)
    _, _, rejects, _ = RecordDecoder(config, UTC).decode_records(records, range(len(records)))
    decoder = LineDecoder("input", config, UTC)
    decoder.decode_bytes(b"t,u,v\n1024,a,b\n", is_final=True)
    rejects += decoder.decode_bytes(b"\n".join(records), is_final=True).rejects
    assert_no_value_is_quoted(rejects)


@settings(max_examples=20)
@given(
    rows=st.lists(st.tuples(VALUES | st.just("1"), VALUES), min_size=3),
    role=st.sampled_from(["count", "end", "duration", "state"]),
)
def test_reasons_of_table_rows_quote_no_value(tmp_path_factory, rows, role):
    valid_rows = [("1", "up" if role == "state" else "2")] * 1001  # the sample for inference
    records = [{"t": t, "u": "a", "v": "b", "x": amount} for t, amount in valid_rows + rows]
    path, rejects = tmp_path_factory.getbasetemp() / "reasons.jsonl", []
    path.write_text("\n".join(map(json.dumps, records)))
    every = None if role == "count" else "1000d"
    read_rows(path, on_rejects=rejects.extend, columns=f"t,u,v,{role}", every=every)
    assert rejects
    assert_no_value_is_quoted(rejects)


def test_a_row_with_shifted_columns_is_not_logged(run_command):
    text = "t,u,v\n1,a,b\n2,a,b\nann@example.org,3,b\n"
    result = run_command("run", "-", "--window", 10, "--model", "persistence", input=text)
    assert "position 4 of partition 0: the time is neither a number nor a date" in result.stderr
    assert "ann@" not in result.stderr
