"""Cells with mail addresses, lists and variant spellings of node ids."""

import json
from datetime import UTC
from types import SimpleNamespace

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streampred import Engine, InputError
from streampred.communities.groups import Groups
from streampred.config import InputFormatConfig
from streampred.data import encode_ids
from streampred_connectors.bounded_input import BoundedInput
from streampred_connectors.decoding import id_checks
from streampred_connectors.decoding.id_lists import parse_cell
from streampred_connectors.decoding.mail_addresses import parse_simple_address_lists
from streampred_connectors.files.lines import LineDecoder
from support.streams import read_rows, to_rows

A, B = "a@x.com", "b@y.org"
CELLS = [
    (f"{A}, {B}", [A, B]),
    (f"{A};{B};", [A, B]),
    (f"{A},\r\n\t{B}", [A, B]),
    (f"{A}\n{B}", [A, B]),
    (f'"Lee, Ann" <{A}>, "Ray; Bo" <{B}>', [A, B]),
    (f"Lee, Ann <{A}>; Ray, Bo (Sales, EU) <{B}>", [A, B]),
    (f"Lee, Ann <{A}>, Ray, Bo <{B}>", [A, B]),
    (f"Ann\r\n Lee <{A}>", [A]),
    (f"'{A}'; '{B}'", [A, B]),
    (f"Team: {A}, Bo <{B}>;", [A, B]),
    (f"Team:{A};, Others:;, {B}", [A, B]),
    (f'"Re: sales" <{A}>; {B};', [A, B]),
    (f"Ann <A@X.com>, {A}, <{A}>", [A]),
    (f"{B} <{A}>", [A]),
    (f'"{B}" <{A}>', [A]),
    (f"{A} (Lee, Ann)", [A]),
    (f"Ann Lee ({A})", [A]),
    (f"Ann [mailto:{A}]", [A]),
    (f"=?utf-8?q?Zo=C3=AB?= <{A}>", [A]),
    (f"Ann O'Neil <o'neil@x.com>, {B}", ["o'neil@x.com", B]),
    (f"root, {A}; Ray, Bo", [A, "root", "Ray, Bo"]),
    (f"{A}, undisclosed-recipients:;", [A]),
    ("Ann <ann@localhost>, bo@localhost", ["ann@localhost", "bo@localhost"]),
    ("A@X.com", [A]),
    ("undisclosed-recipients:;", []),
    ('"Undisclosed Recipients": ;', []),
    ("<>", []),
    (f"['{A}', 'Bo <{B}>']", [A, B]),
    (f"[{A}, {B}]", [A, B]),
    ("""['a', "O'Neil", 'a', None, 'x, y']""", ["a", "O'Neil", "x, y"]),
    ('["Zo\\u00eb","b"]', ["Zoë", "b"]),
    ("['a' 'b']", ["a", "b"]),
    ("[7, 8.0]", ["7", "8"]),
    ('c("a", "b")', ["a", "b"]),
    ("[]", []),
    *(
        (cell, [cell])
        for cell in (
            "Smith, John",
            "Broadway @ 5th, NYC",
            "Cafe@Home, Main St",
            "U12@DOM1",
            "sip:Ann@x.com;tag=1",
            "git@x.com:Ann/repo",
            "https://x.com/@Ann",
            "[deleted]",
            "(3, 4)",
            "<root>",
            "fe80::",
            "R&amp;D",
        )
    ),
]


def create_table(targets):
    return pl.DataFrame({"t": range(len(targets)), "u": "me", "v": targets})


def read_targets(source, **options):
    return [v for _, _, v in read_rows(source, **options)]


@pytest.mark.parametrize(("cell", "expected"), CELLS)
def test_cell_gives_one_link_per_distinct_id(cell, expected):
    for row_count in 1, 101:  # small batches take another path
        assert read_targets(create_table([cell] * row_count)) == expected * row_count


def test_cells_give_the_same_links_together_from_every_source(write_file):
    cells = [(cell, ids) for cell, ids in CELLS if "\n" not in cell]
    table = create_table([cell for cell, _ in cells])
    expected = [(t, "me", node) for t, (_, ids) in enumerate(cells) for node in ids]
    assert read_rows(table) == expected
    for text in table.write_csv(), table.write_ndjson():
        assert read_rows(write_file(text)) == expected
        decoder = LineDecoder("pipe", InputFormatConfig(), UTC)
        batch = decoder.decode_bytes(text.encode(), is_final=True)
        assert to_rows(batch.links.values()) == expected


@given(
    st.lists(
        st.lists(
            st.sampled_from([A, "B.c+d@Y.org", f"<{A}>", '"Lee, Ann;" ', "Zoë J. ", ", ", ";\n"]),
            min_size=1,
        ).map("".join)
    )
)
def test_vectorized_parser_agrees_with_the_standard_library(cells):
    lists = parse_simple_address_lists(pl.Series(cells, dtype=pl.String))
    for cell, addresses in zip(cells, lists.to_list(), strict=True):
        assert addresses is None or addresses == parse_cell(cell, None)


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ([[" a", "b", "a"], [], None, [None, "Bo <B@y.org>", ""]], ["a", "b", B]),
        ([[1, 2, 1], [], None, [None, 3]], ["1", "2", "3"]),
        ([[1.0, 2.0], [float("nan")], None, [3.0]], ["1", "2", "3"]),
    ],
)
def test_list_column_gives_one_link_per_element(lists, expected):
    rejects = []
    links = read_rows(create_table(lists), on_rejects=rejects.extend)
    assert links == [(t, "me", node) for t, node in zip([0, 0, 3], expected, strict=True)]
    assert [reject.position for reject in rejects] == [2, 3]


def test_two_lists_give_their_bounded_product():
    large = [f"n{index}" for index in range(101)]
    table = pl.DataFrame({"t": [1, 2], "u": [["a", "b"], large], "v": [["c", "d"], large]})
    rejects = []
    assert read_rows(table, on_rejects=rejects.extend) == [(1, u, v) for u in "ab" for v in "cd"]
    assert [reject.position for reject in rejects] == [2]
    with pytest.raises(InputError, match=r"row 2: .* more than 10,000 links"):
        read_rows(table)


def test_outlier_row_with_a_list_is_rejected_once():
    rejects = []
    times = [*range(1_700_000_000, 1_700_000_040), 4_000_000_000]
    table = pl.DataFrame({"t": times, "u": "me", "v": f"{A}, {B}"})
    assert sum(map(len, BoundedInput(table, on_rejects=rejects.extend).read_sorted())) == 80
    assert [reject.position for reject in rejects] == [41]


def test_invalid_row_with_a_list_is_rejected_once(write_file):
    rejects = []
    path = write_file(f't,u,v\n1,me,{A}\n2,me,{A}\nnever,me,"{A}, {B}"\n')
    assert len(read_rows(path, on_rejects=rejects.extend)) == 2
    assert [reject.position for reject in rejects] == [4]


@pytest.mark.parametrize(
    ("cell", "separator", "expected"),
    [
        ("a; b;;a; NULL", ";", ["a", "b"]),
        ("Smith, John|Ann <A@x.com>", "|", ["Smith, John", A]),
        (f"{A};{B}|c", "|", [A, B, "c"]),
        (f'"Lee, Ann" <{A}>, {B}', ",", [A, B]),
        ("{a,b}", ",", ["a", "b"]),
        ("('a', 'b')", ",", ["a", "b"]),
        ("1  2", " ", ["1", "2"]),
        (f"Ann <{A}>, {B}", "none", [f"Ann <{A}>, {B}"]),
    ],
)
def test_split_option_sets_the_separator(cell, separator, expected):
    for row_count in 1, 101:
        table = create_table([cell] * row_count)
        assert read_targets(table, split=separator) == expected * row_count


@pytest.mark.parametrize("separator", [";", "|", ", "])
def test_lists_of_known_ids_are_refused_without_split(separator):
    cells = [separator.join(ids) for ids in ("a", "b", "c", "ab", "bc", "abc")]
    with pytest.raises(InputError, match=r"--split '.' .* --split none"):
        read_rows(create_table(cells))
    assert read_targets(create_table(cells), split="none") == cells


@pytest.mark.parametrize(
    "cells",
    [
        ["a", "b"] * 1000 + ["a;b"],
        ["a|b", "b|c", "c|a|d"],
        ["[a, b]", "[c, d]"],
        ["a;b", "c"],
        [f"{A}|{B}"],
    ],
)
def test_weak_or_late_evidence_of_lists_logs_a_warning(cells, caplog):
    assert read_targets(create_table(cells)) == cells
    assert caplog.text.count("look like lists of nodes: give --split") == 1


def test_lists_of_integer_ids_are_refused_without_split(write_file):
    with pytest.raises(InputError, match="--split ','"):
        read_rows(write_file('t,u,v\n1,1,"2,3"\n2,2,"1,3"\n3,3,"1,2"\n'))


def test_names_with_commas_are_read_whole_without_a_warning(caplog):
    cells = ["Smith, John", "Lee, Ann", "Smith, Ann", "Boston", "Boston, MA", "Pier 4, Boston, MA"]
    cells += ["James, Tom", "Ray, James", "Main St", "Oak St", "Roy, Al", "Fox, Jo", "Kim, Bo"]
    assert read_targets(create_table(cells)) == cells
    assert not caplog.text


def test_padded_ids_are_stripped_in_typed_sources(write_file):
    table = create_table([" a", "a\u00a0", "\ta ", " "])
    assert read_targets(table) == read_targets(write_file(table.write_ndjson())) == ["a"] * 3


@pytest.mark.parametrize("spellings", [("Ann", "ANN"), ("zoë", "zoe\u0308"), ("ß", "SS")])
def test_late_variant_spelling_is_reported_or_merged(write_file, caplog, monkeypatch, spellings):
    monkeypatch.setattr(id_checks, "_MAX_STORED_IDS", 100)
    cells = [spellings[0], *(f"n{index}" for index in range(150))] + ["n0"] * 3000 + [spellings[1]]
    path = write_file(create_table(cells).write_csv())
    assert len(set(read_targets(path, normalize_ids=True))) == 151
    assert not caplog.text
    assert len(set(read_targets(path, chunk_bytes=5000))) == 152
    assert caplog.text.count("--normalize-ids") == 1


def test_variant_spelling_in_another_file_is_reported_once(write_file, caplog):
    paths = [write_file(f"t,u,v\n1,me,{node}\n", f"{node}.csv") for node in ("Ann", "ann", "ANN")]
    read_rows(paths)
    assert caplog.text.count("such as 'ann', differ") == caplog.text.count("--normalize-ids") == 1


def test_user_and_item_may_differ_in_case(caplog):
    read_rows(pl.DataFrame({"t": [1], "user": ["ann"], "item": ["Ann"]}))
    assert "--normalize-ids" not in caplog.text


def test_queries_and_forget_match_normalized_ids(write_file):
    records = [{"t": t, "u": "Ann@X.com", "v": "Bo"} for t in range(0, 600, 10)]
    path = write_file("\n".join(map(json.dumps, records)))
    engine = Engine(window=100, model="persistence")
    forecast = list(engine.run(path, normalize_ids=True))[-2]
    assert forecast["Ann@X.com", "Bo"] == forecast["ann@x.com", "bo"] > 0
    assert engine.forget("Ann@X.com")
    assert not engine.forget("ann@x.com")


def test_groups_file_matches_normalized_ids(write_file):
    path = write_file("node,group\nAnn <A@x.com>,g\nB@Y.org,g\nCy,h\nDi,h\ndi,g\n")
    for node, group in (A, "g"), (B, "g"), ("cy", "h"), ("Cy", "h"), ("di", "g"):
        snapshot = SimpleNamespace(nodes=encode_ids([node])[0])
        labels, _ = (groups := Groups(path)).detect(snapshot, 0)
        assert [groups.names[label] for label in labels.tolist()] == [group]
