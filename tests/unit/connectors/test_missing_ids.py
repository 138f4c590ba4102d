"""Marks of missing node ids and keys, in text and in Python."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streampred import Engine, InputError
from streampred.config import InputFormatConfig
from streampred.data import encode_ids, format_id
from streampred_connectors.bounded_input import BoundedInput
from streampred_connectors.decoding.missing import MISSING_MARKS
from streampred_connectors.encoding.formats import encode_text
from support.streams import read_rows


def read_targets(source, **options):
    return [v for _, _, v in read_rows(source, **options)]


@pytest.mark.parametrize("separator", [",", "\t", " "])
def test_marks_are_skipped_and_counted(write_file, separator):
    targets = ["7", *MISSING_MARKS, "Nan", "NAN"]
    text = "t,u,v\n" + "".join(f"{t},1,{v}\n" for t, v in enumerate(targets))
    rejects = []
    path = write_file(text.replace(",", separator))
    assert read_targets(path, on_rejects=rejects.extend) == ["7", "Nan", "NAN"]
    assert len(rejects) == len(MISSING_MARKS)


@pytest.mark.parametrize("mark", MISSING_MARKS)
def test_single_mark_after_the_sample_is_missing(write_file, mark):
    assert set(read_targets(write_file("t,u,v\n" + "1,2,3\n" * 3000 + f"4,5,{mark}\n"))) == {"3"}


def test_mark_in_a_key_column_is_a_missing_key(write_file):
    path = write_file("t,u,v,site\n1,a,b,x\n2,a,b,NULL\n")
    with pytest.raises(InputError, match="line 3: the key is missing"):
        list(BoundedInput(path, InputFormatConfig(key="site"), keyed=True).read_unordered())


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ('2,"a","NA"', ["NA"]),
        ('2,"a, ""b""\nc", "NULL"', ["NULL"]),
        ('2,"NA",NA', []),
        ('"2","a","NA"', ["NA"]),
        ('"2","a","NULL"', []),
    ],
)
def test_selectively_quoted_mark_is_an_id(write_file, row, expected):
    assert read_targets(write_file(f'"t","u","v"\n1,"a","b"\n{row}\n')) == ["b", *expected]


@pytest.mark.parametrize(
    ("missing", "expected"),
    [
        ("", ["NA", "NULL", "?", "?", "-1"]),
        ([], ["NA", "NULL", "?", "?", "-1"]),
        ("NULL, ?,-1", ["NA"]),
    ],
)
def test_missing_option_replaces_the_marks(write_file, missing, expected):
    path = write_file('t,u,v\n1,a,NA\n2,a,NULL\n3,a,?\n4,a,"?"\n5,a,-1\n')
    assert read_targets(path, missing=missing) == expected


def test_typed_sources_have_only_the_given_marks(caplog):
    table = pl.DataFrame({"t": [1, 2, 3], "u": [1, -1, 7], "v": ["NA", "b", "c"]})
    assert read_targets(table) == ["NA", "b", "c"]
    assert "'NA' is read as a node" in caplog.text
    assert read_targets(table, missing="NA,-1,007") == ["c"]
    assert len(read_targets(table.cast({"u": pl.Float64}), missing="nan")) == 3


def test_float_ids_beside_marks_are_integers(write_file):
    assert read_targets(write_file("t,u,v\n1,1,7.0\n2,1,nan\n3,1,8.0\n")) == ["7", "8"]


@pytest.mark.parametrize("separator", [",", "\t"])
def test_written_marks_are_read_back_as_ids(write_file, separator):
    targets = [*MISSING_MARKS, 'a "b"', "a\tb,c"]
    table = pl.DataFrame({"t": range(len(targets)), "u": "me", "v": targets})
    text = encode_text(table, separator, True)
    assert read_targets(write_file(text)) == targets
    assert text.endswith(encode_text(table.tail(2), separator, False))


@pytest.mark.parametrize("node", [None, "", pd.NA, pd.NaT, np.datetime64("NaT", "s"), np.nan])
def test_python_nulls_are_missing(node):
    with pytest.raises(InputError, match="missing"):
        format_id(node)
    for ids in [node], ["a", node], [1, node], np.array(["a", node], object):
        with pytest.raises(InputError, match="missing"):
            encode_ids(ids)
    with pytest.raises(InputError, match="missing"):
        Engine(window=10, model="persistence").update_many([1, 2], ["a", "b"], ["c", node])


def test_python_nulls_in_a_frame_are_skipped():
    targets = pd.Series(["a", pd.NA, "", pd.NaT, 7], dtype=object)
    assert read_targets(pd.DataFrame({"t": range(5), "u": "me", "v": targets})) == ["a", "7"]
