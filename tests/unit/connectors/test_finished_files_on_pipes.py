"""A finished file gives the same forecasts on standard input, and a live feed is not held back."""

import json
import os
import random
import re
import sys
import tempfile
from datetime import UTC

import pytest

from streampred import InputError
from streampred_connectors.files import lines
from streampred_connectors.registry import create_source
from support.input_files import START_TIME, create_workbook, create_zip
from support.live import fail_after
from support.source_kinds import create_config, read_file, read_followed_file, read_pipe
from support.streams import to_csv

OPTIONS = "--window", "1h", "--model", "persistence"
LINKS = [(START_TIME + 100 * i, f"a{i % 7}", f"b{i % 5}") for i in range(720)]
OBJECTS = [dict(zip("tuv", link, strict=True)) for link in LINKS[:9]]
ORDERS = {
    "newest first": LINKS[::-1],
    "shuffled": random.Random(1).sample(LINKS, len(LINKS)),
    "by node": sorted(LINKS, key=lambda link: link[1]),
}


@pytest.fixture
def open_pipe(monkeypatch, tmp_path):
    """Return a function that writes to a pipe that stays open, and returns an unopened source."""
    monkeypatch.setattr(lines, "_SAMPLE_TIMEOUT_S", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    read_end, write_end = os.pipe()
    with open(read_end) as stdin, open(write_end, "wb", buffering=0) as writer:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield lambda text: writer.write(text.encode()) and create_source("-", create_config(), UTC)


@pytest.mark.parametrize("order", ORDERS)
def test_an_unsorted_file_gives_the_forecasts_of_the_file(run_command, write_file, order):
    text = to_csv(ORDERS[order])
    result = run_command("run", "-", *OPTIONS, input=text)
    assert result.stdout == run_command("run", write_file(text), *OPTIONS).stdout
    assert "reading it to its end as a file" in result.stderr


def test_a_sparse_newest_first_file_with_keys_loses_no_link(run_command, write_file):
    rows = [f"{START_TIME + 30 * 86400 * i},a,b,site{i % 2}\n" for i in range(8, 0, -1)]
    text, options = "".join(["t,u,v,site\n", *rows]), (*OPTIONS, "--key", "site")
    result = run_command("run", "-", *options, input=text)
    assert result.stdout == run_command("run", write_file(text), *options).stdout


def test_two_runs_on_successive_unsorted_parts_share_a_state(run_command, write_file, tmp_path):
    for links in (LINKS[:300], LINKS[300:]):
        options = "--state", "state", "--to", "out.csv"
        run_command("run", "-", *OPTIONS, *options, input=to_csv(links[::-1]))
    expected = run_command("run", write_file(to_csv(LINKS)), *OPTIONS).stdout
    actual = (tmp_path / "out.csv").read_text()
    assert actual == expected[: len(actual)]
    assert len(actual) > 0.9 * len(expected)  # the last window stays open


def test_disorder_after_the_first_rows_is_reported(run_command):
    result = run_command("run", "-", *OPTIONS, input=to_csv(LINKS[100:] + LINKS[:100]))
    assert result.stderr.count("is not sorted by time") == 1


def test_standard_input_that_is_a_regular_file_is_sorted(write_file, monkeypatch):
    with write_file(to_csv(LINKS[1:] + LINKS[:1])).open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        with (source := create_source("-", create_config(), UTC)).open_at(None, None):
            batches = list(iter(lambda: source.poll_batch(0.01, ()), None))
    times_us = [*batch.links[0].t_us for batch in batches if batch.links]
    assert times_us == [10**6 * t for t, _, _ in LINKS]
    assert not any(batch.position for batch in batches)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (create_workbook(links=[["t", "u", "v"], *LINKS[:9]]), {}),
        (create_zip(to_csv(LINKS)), {}),
        (to_csv(LINKS).encode("utf-16"), {}),
        (to_csv(LINKS).encode("utf-16-be"), {}),
        ("t,u,v\n1,é,b\n".encode("cp1252"), {"encoding": "cp1252"}),
        (json.dumps(OBJECTS).encode(), {}),
        (json.dumps({"links": OBJECTS}, indent=2).encode(), {}),
        (b"start,end,u,v\n0,60,a,b\n", {"every": "20s"}),
    ],
    ids=["xlsx", "zip", "utf-16", "utf-16-be", "encoding", "array", "document", "every"],
)
def test_content_that_needs_a_file_reader_is_read_from_a_pipe(write_file, data, options):
    expected = read_file(path := write_file(data), **options)
    assert expected.links
    assert read_pipe(data, [1, 3], **options) == expected
    assert re.search(
        "finished files|omit --follow|compressed", read_followed_file(path, **options).error
    )


def test_a_json_document_on_one_line_is_read_from_a_pipe(write_file):
    data = json.dumps({"links": OBJECTS}).encode() + b"\n"
    assert read_pipe(data, [20]) == read_file(write_file(data))


def test_a_day_order_that_only_a_late_row_determines_is_that_of_the_file(write_file, monkeypatch):
    monkeypatch.setattr(lines, "READ_BYTES", 1000)
    data = b"t,u,v\n" + b"01/02/2024,a,b\n" * 5000 + b"13/02/2024,a,b\n"
    assert read_pipe(data, [2000]) == read_file(write_file(data))


def test_a_copied_file_without_a_valid_row_is_refused_with_the_cause():
    result = read_pipe("t,u,v\nsoon,a,b\n".encode("utf-16"))
    assert result.error.startswith("line 2: time 'soon'")


def test_a_newest_first_file_cannot_be_followed(write_file):
    source = create_source(write_file(to_csv(LINKS[::-1])), create_config(follow=True), UTC)
    with source.open_at(None, None), pytest.raises(InputError, match=r"newest first.*--follow"):
        source.poll_batch(0, ())


@pytest.mark.parametrize(
    "get_offset",
    [
        lambda i: (i * 7919) % 1800,
        lambda i: 10**8 * (i % 50 == 0),
        lambda i: -START_TIME * (i % 4 == 0),
        lambda i: 7200 * (i % 2),
    ],
    ids=["jitter", "fast clock", "unset clocks", "two time zones"],
)
@pytest.mark.parametrize("link_count", [1, 3, 300])
def test_a_feed_with_moderate_disorder_is_not_held_back(open_pipe, get_offset, link_count):
    links = [(t + get_offset(i), u, v) for i, (t, u, v) in enumerate(LINKS[:link_count])]
    with (source := open_pipe(to_csv(links))).open_at(None, None), fail_after():
        while not source.poll_batch(0.01, ()).links:
            pass


def test_stopping_while_copying_removes_the_copy(open_pipe, tmp_path, caplog):
    with (source := open_pipe(to_csv(LINKS[::-1]))).open_at(None, None), fail_after():
        while not list(tmp_path.iterdir()):
            assert not source.poll_batch(0.01, ())
    assert not list(tmp_path.iterdir())
    assert "no row was processed" in caplog.text
