"""Every file format, compression format and in-memory table type gives the same links."""

import gzip
import tarfile
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streampred
from streampred import InputError
from support.input_files import (
    COMPRESSORS,
    LINK_LISTS,
    NODE_NAMES,
    START_TIME,
    create_frame,
    create_workbook,
    create_zip,
    encode_links,
)
from support.streams import read_rows


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet", "xlsx"])
def test_round_trip(write_file, tmp_path, suffix):
    links = [(START_TIME + n / 4, u, NODE_NAMES[n - 1]) for n, u in enumerate(NODE_NAMES)]
    content = encode_links(links, suffix, tmp_path)
    for compress in COMPRESSORS:
        assert read_rows(write_file(compress(content), "unnamed"), chunk_bytes=200) == links


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@settings(max_examples=15)
@given(
    links=LINK_LISTS, separator=st.sampled_from(",;\t|"), newline=st.sampled_from(["\n", "\r\n"])
)
def test_round_trip_with_unicode_encodings_and_separators(
    write_file, encoding, links, separator, newline
):
    links = [(t, u.lstrip("'"), v.lstrip("'")) for t, u, v in links]
    text = create_frame(links).write_csv(
        separator=separator, line_terminator=newline, decimal_comma=separator == ";"
    )
    assert read_rows(write_file(text.encode(encoding))) == links


def test_a_code_page_is_read_with_the_encoding_option(write_file):
    assert read_rows(write_file("t,u,v\n1,Иван,b\n".encode("cp1251")), encoding="cp1251") == [
        (1, "Иван", "b")
    ]


@settings(max_examples=20)
@given(links=LINK_LISTS)
def test_in_memory_tables_give_the_same_links(links):
    frame = create_frame(links)
    pandas_frame = pd.DataFrame(links, columns=["time", "source", "target"])
    aware_times = pd.to_datetime(pandas_frame["time"], unit="s", utc=True).dt.tz_convert(
        "Asia/Tokyo"
    )
    tables = [
        frame,
        frame.lazy().select("v", "u", t=(pl.col("t") * 1000).cast(pl.Int64)),
        frame.cast({"u": pl.Categorical}),
        frame.to_arrow(),
        frame.to_numpy(),
        frame.to_numpy(structured=True),
        pandas_frame,
        pandas_frame.astype({"source": "category", "target": object})
        .assign(time=aware_times)
        .set_index("time"),
    ]
    for table in tables:
        assert read_rows(table) == links


def test_arrays_and_missing_values():
    assert read_rows(np.array([[5, 1, 2], [6, 2, 3]])) == [(5, "1", "2"), (6, "2", "3")]
    assert read_rows(np.array([[1, 2, 9, 5.5]]), columns="u,v,_,t") == [(5.5, "1", "2")]
    frame_with_nulls = pd.DataFrame(
        {"t": [1, None, 3, 4], "u": pd.array([1, 2, None, 4]), "v": [2, 3, 4, np.nan]}
    )
    summary = streampred.inspect(frame_with_nulls)
    assert (summary.links, summary.rejected) == (1, 3)


def test_a_workbook_with_a_caption_dates_and_several_sheets(write_file):
    table = [
        ["Contacts"],
        [],
        ["Date", "From", "To"],
        [datetime(2024, 2, 1), 7, "007"],
        [datetime(2024, 2, 1, 9, 30, 5), 1.5, "b"],
    ]
    start = datetime(2024, 2, 1, tzinfo=UTC).timestamp()
    expected = [(start, "7", "007"), (start + 34205, "1.5", "b")]
    assert (
        read_rows(write_file(create_workbook(notes=[["See the next sheet"]], links=table)))
        == expected
    )
    path = write_file(create_workbook(may=table, june=[*table, ["soon", "a", "b"]]))
    assert read_rows(path, sheet="may") == expected
    with pytest.raises(InputError, match="--sheet: may, june"):
        read_rows(path)
    with pytest.raises(InputError, match="row 6: time 'soon'"):
        read_rows(path, sheet="june")


def test_several_files_are_one_stream(write_file, tmp_path, run_command):
    write_file("t,u,v\n02/01/2024,a,b\n", "day2.csv")
    write_file(gzip.compress(b"target;source;time\nc;b;13/01/2024\n"), "day13.csv")
    expected = [
        (datetime(2024, 1, day, tzinfo=UTC).timestamp(), *pair)
        for day, pair in ((2, "ab"), (13, "bc"))
    ]
    assert (
        read_rows(tmp_path / "day*.csv")
        == read_rows([tmp_path / "day2.csv", tmp_path / "day*"])
        == expected
    )
    assert '"links": 2' in run_command("inspect", "day13.csv", "day2.csv", "--json").stdout
    assert (
        "is the input"
        in run_command("run", "day*.csv", "--window", "1d", "--to", "day2.csv", status=2).stderr
    )
    with pytest.raises(InputError, match="no file matches"):
        read_rows(tmp_path / "night*")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_forecast_output_is_valid_input(run_command, write_file, tmp_path, suffix):
    run_command(
        "run",
        write_file("t,u,v\n1,=a,-b\n"),
        "--window",
        10,
        "--model",
        "persistence",
        "--to",
        f"out.{suffix}",
    )
    assert read_rows(tmp_path / f"out.{suffix}") == [(10, "-b", "=a")]


def test_multi_file_zip_and_tar_archives_are_rejected(write_file):
    with pytest.raises(InputError, match="the zip archive contains 2 files"):
        read_rows(write_file(create_zip(b"1,2,3\n", "README")))
    with tarfile.open(path := write_file(""), "w:bz2") as archive:
        archive.add(write_file("1,2,3\n", "out.links"))
    with pytest.raises(InputError, match="tar archive"):
        read_rows(path)


@pytest.mark.parametrize("compress", COMPRESSORS[1:])
def test_a_truncated_compressed_file_is_rejected(write_file, compress):
    data = compress(b"t,u,v\n" + b"".join(b"%d,1,2\n" % n**2 for n in range(5000)))
    with pytest.raises(InputError, match="corrupt or truncated"):
        read_rows(write_file(data[: len(data) * 2 // 3]))
