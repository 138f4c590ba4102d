"""Collections, endpoints, counts and missing marks as other programs write them."""

import shlex
import subprocess

import polars as pl
import pytest

from streampred import InputError
from streampred_connectors.decoding.id_checks import PORT_REMOVAL_COMMAND
from support.streams import read_rows


@pytest.mark.parametrize("split", [None, ","])
@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *(
            (cell, ["a", "b"])
            for cell in (
                *("frozenset({'a', 'b'})", "set([u'a', u'b'])", "('a', 'b')", "['a' 'b']"),
                *("array(['a', 'b'], dtype='<U1')", "[np.str_('a'), np.str_('b')]"),
                *('c("a", "b", NA_character_)', 'list("a", "b")'),
            )
        ),
        *((cell, []) for cell in ("set()", "frozenset()", "()", "character(0)")),
        *((cell, ["1", "2"]) for cell in ("[1. 2.]", "c(1L, 2L)", "[np.int64(1), np.int64(2)]")),
        ("('a',)", ["a"]),
        ("set(x)", ["set(x)"]),
    ],
)
def test_a_collection_gives_one_link_per_element(cell, expected, split):
    for row_count in 1, 101:  # small batches take another path
        frame = pl.DataFrame({"t": range(row_count), "u": "me", "v": cell})
        assert [v for *_, v in read_rows(frame, split=split)] == expected * row_count


@pytest.mark.parametrize("host", ["10.0.0.1", "[2001:db8::1]", "web-1.example.com"])
def test_ephemeral_ports_get_a_warning_whose_command_removes_them(write_file, caplog, host):
    rows = [f"2025-04-14T08:00:{i}.5-05:00,{host}:400{i},10.0.0.2:443\n" for i in range(10, 40)]
    text = "".join(["t,u,v\n", *rows])
    links = read_rows(write_file(text))
    assert caplog.text.count(PORT_REMOVAL_COMMAND) == 1
    output = subprocess.check_output(shlex.split(PORT_REMOVAL_COMMAND), input=text, text=True)
    assert read_rows(write_file(output)) == [(t, host, "10.0.0.2") for t, *_ in links]


@pytest.mark.parametrize(
    ("count", "decimal", "expected"),
    [("1.000", ",", 1000), ("1.000", ".", 1), ("1,000", ".", 1000), ("3,0", ",", 3)],
)
def test_a_count_with_a_separator_needs_the_decimal_mark(write_file, count, decimal, expected):
    path = write_file(f"t;u;v;n\n1;a;b;2\n2;a;c;{count}\n")
    links = read_rows(path, count="n", decimal=decimal)
    assert len(links) == 2 + expected
    with pytest.raises(InputError, match=r"line 3: .*give --decimal"):
        read_rows(path, count="n")


@pytest.mark.parametrize("mark", ["-1", "-1.0"])
@pytest.mark.parametrize("targets", [[-1, 7], [-1.0, 7.0]])
def test_a_numeric_mark_matches_integers_and_floats(write_file, mark, targets):
    frame = pl.DataFrame({"t": [1, 2], "u": "a", "v": targets})
    for source in frame, write_file(frame.write_csv()):
        assert read_rows(source, missing=mark) == [(2, "a", "7")]
