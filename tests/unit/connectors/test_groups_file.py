import gzip

import polars as pl
import pytest

from streampred import InputError
from streampred_connectors.files.groups import read_groups

ROWS = [("1", "A"), ("007", "A"), ("3", "MP*2"), ("3", "A")]
CSV_TEXT = "".join(f"{node},{group}\n" for node, group in ROWS)


@pytest.mark.parametrize(
    "content",
    [
        CSV_TEXT,
        CSV_TEXT.replace(",", "\t").replace("\n", "\tF\r\n"),
        CSV_TEXT.replace(",", "   "),
        "# pupils\n\n" + CSV_TEXT.replace(",", " ; ") + "9;\n10;NA\n",
        "node,group\n" + CSV_TEXT,
        "Pupil,Class name\n" + CSV_TEXT,
        "Our school\nID,form\n" + CSV_TEXT,
        "name,class_id,gender,id\n"
        + "".join(f'"Doe, J",{group},F,{node}\n' for node, group in ROWS),
        ",node,group\n"
        + "".join(f"{index},{node},{group}\n" for index, (node, group) in enumerate(ROWS)),
        CSV_TEXT.encode("utf-16"),
        CSV_TEXT.encode("utf-8-sig"),
        gzip.compress(CSV_TEXT.encode(), mtime=0),
    ],
)
def test_file_variants_give_the_same_groups(write_file, content):
    assert read_groups(str(write_file(content))) == ROWS


def test_groups_are_read_from_a_spreadsheet(tmp_path):
    pl.DataFrame({"id": [1, 2, 3], "team": ["x", "x", "y z"]}).write_excel(tmp_path / "g.xlsx")
    assert read_groups(str(tmp_path / "g.xlsx")) == [("1", "x"), ("2", "x"), ("3", "y z")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "a node and its group"),
        ("1\n2\n", "a node and its group"),
        ("1 Class A\n2 Class A\n3 Class B\n", "column 2 does not divide"),
        ("A,1\nA,2\nB,3\n", "column 2 does not divide"),
        ("id,age,form\n1,9,A\n2,9,B\n3,8,B\n", "which of id, age, form is the group"),
        (CSV_TEXT + "Doe, J,A\n", "line 5: expected 2 columns"),
        (CSV_TEXT + ",A\n", "line 5: the node is missing"),
        ('5,"A\n' + CSV_TEXT, "line 1: a quote"),
        ("José,A\n".encode("cp1252"), "UTF-8"),
        ('{"1": "A"}', "save it as CSV"),
    ],
)
def test_an_ambiguous_or_invalid_file_raises_with_the_cause(write_file, content, cause):
    with pytest.raises(InputError, match=f"links.csv: .*{cause}"):
        read_groups(str(write_file(content)))
