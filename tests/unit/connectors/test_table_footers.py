"""Footers under delimited text, and the columns that a filter reads."""

import re
from itertools import batched

import pytest

from streampred import InputError
from streampred.config import InputFormatConfig
from streampred_connectors.files.layout import infer_layout
from streampred_connectors.files.splitting import DelimitedSplitter
from support.streams import read_rows

TABLE = "ts,src,dst\n" + "".join(f"2025-04-14T09:00:0{i},a{i % 2},b{i % 3}\n" for i in range(6))
FOOTERS = [
    "(6 rows)",
    "\n(6 rows affected)\n\nCompletion time: 2025-04-14T09:38:36.1+02:00",
    "6 rows in set (0.00 sec)",
    "6 rows selected.",
    "(1 row)\nTime: 0.412 ms",
    "Summary\nflows,bytes\n12,3400",
    "Summary\nflows,bytes,packets\n12,3400,7",
    "Summary: total flows: 6, total bytes: 3400\nTime window: 2025-04-14 - 2025-04-15\n"
    "Total flows processed: 6, Blocks skipped: 0\nSys: 0.003s flows/second: 2000.0",
    "Total,2,3",
    "Total (6 rows)",
    "Grand Total,,6",
    "-----\nTotal: 6",
]


def split_lines(text, line_count):
    """Return the positions of the rows and of the rejects, read as a pipe of small chunks."""
    layout = infer_layout(TABLE.encode(), InputFormatConfig(), 1)
    splitter, positions, rejects = DelimitedSplitter(layout, line_by_line=True), [], []
    for index, lines in enumerate(
        batched(text.encode().splitlines(True), line_count, strict=False)
    ):
        rows = splitter.split_chunk(b"".join(lines), 1 + index * line_count)
        positions += rows.positions.tolist()
        rejects += [reject.position for reject in rows.rejects]
    return positions, rejects


@pytest.mark.parametrize("footer", FOOTERS)
def test_footer_is_skipped(write_file, footer, caplog):
    text, expected = f"{TABLE}{footer}\n", read_rows(write_file(TABLE))
    for separator in ",\t ":
        assert read_rows(write_file(re.sub(r",(?! )", separator, text))) == expected
    assert "skipped" not in caplog.text
    for line_count in 1, 2, 100:
        assert split_lines(text, line_count) == ([2, 3, 4, 5, 6, 7], [])


@pytest.mark.parametrize(
    "row",
    ["2025-04-14T09:00:07,a0", "2025-04", "12,3400", "Total,a0", "Summary\n2025-04-14T09:00:07,a0"],
)
def test_truncated_last_row_is_an_error(write_file, row):
    with pytest.raises(InputError, match=r"expected 3 columns.*--rejects"):
        read_rows(write_file(text := f"{TABLE}{row}\n"))
    assert split_lines(text, 1)[1] == [text.count("\n")]


def test_node_named_like_a_footer_is_data(write_file):
    path = write_file("u,v,t\na,b,1\nTotal,5,2\nSummary,b,3\nSum,7,4\n")
    assert [u for _, u, _ in read_rows(path)] == ["a", "Total", "Summary", "Sum"]


def test_filter_columns_are_equal_on_both_paths():
    text = b't,u,v,kind\n1,1,2,x\n2,1,2,\n3,1,2,""\n4,1,2, \n'
    layout = infer_layout(text, InputFormatConfig(where="kind = 'x' AND u = '1'"), 1)
    splitter, chunk = DelimitedSplitter(layout, line_by_line=False), text.partition(b"\n")[2]
    for rows in splitter._split_regular(chunk, 2), splitter._split_with_csv(chunk, 2):
        assert rows.columns["where:kind"].to_list() == ["x", None, None, None]
        assert rows.columns["where:u"].to_list() == ["1"] * 4
