import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streampred_connectors.files.field_scan import scan_fields

EDGE_VALUES = [2**63 - 1, 2**63, 1 - 2**63, 2**64 + 7, 10**19, 99_999_999, 10**8, 10**16]
FIELDS = (
    (st.integers(-(2**65), 2**65) | st.sampled_from(EDGE_VALUES)).map(str)
    | st.text("0129-+.:/ é", max_size=10)
    | st.text('07,"a', max_size=10).map(lambda text: '"' + text.replace('"', '""') + '"')
)


def parse_canonical_integer(field):
    match = re.fullmatch(r' *("?)(0|-?[1-9]\d*)\1', field)
    return int(match[2]) if match and abs(int(match[2])) < 2**63 else None


@given(
    st.lists(st.tuples(FIELDS, FIELDS, FIELDS), min_size=1, max_size=3),
    st.sampled_from(["\n", "\r\n"]),
    st.sets(st.integers(0, 2)),
)
def test_only_columns_of_canonical_integers_are_parsed(rows, newline, candidates):
    chunk = "".join(",".join(row) + newline for row in rows).encode()
    parsed = {index: [parse_canonical_integer(row[index]) for row in rows] for index in candidates}
    expected = {index: values for index, values in parsed.items() if None not in values}
    columns = scan_fields(chunk, ",", 3, candidates)
    assert {index: values.tolist() for index, values in columns.items()} == expected


@pytest.mark.parametrize(
    "chunk", [b"1,2\n3,4,5,6\n", b"1,2,3\n\n", b'1,2,"a\n4,5,b"\n', b"1,2,3,\n", b"\n"]
)
def test_a_line_with_another_field_count_or_an_open_quote_is_irregular(chunk):
    assert scan_fields(chunk, ",", 3, [0, 1]) is None
