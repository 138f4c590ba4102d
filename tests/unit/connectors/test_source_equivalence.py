"""The same bytes give the same links, or the same refusal, from every kind of source."""

import csv
import io
import json
import os
import random
import re
from datetime import UTC, datetime, timedelta, timezone
from email.utils import format_datetime

import pytest

from support.source_kinds import read_file, read_followed_file, read_pipe, read_records

SEED_COUNT = int(os.environ.get("STREAMPRED_SOURCE_SEEDS", "60"))
START = datetime(2024, 1, 11, 9, tzinfo=UTC)

TIME_SYNTAXES = [
    lambda time: int(time.timestamp()),
    lambda time: int(time.timestamp()) * 1000 + 250,
    lambda time: time.timestamp() + 0.5,
    lambda time: f"{int(time.timestamp())},5",
    datetime.isoformat,
    lambda time: format_datetime(time.astimezone(timezone(timedelta(hours=-6)))) + " (MDT)",
    *(
        lambda time, pattern=pattern: time.strftime(pattern)
        for pattern in (
            "%Y-%m-%d %H:%M:%S",
            "%Y-%m-%d %H:%M:%S CET",
            "%Y%m%d%H%M%S",
            "%Y%m%d",
            "%d/%m/%Y %H:%M",
            "%m/%d/%Y %I:%M %p",
            "%d %b %Y",
        )
    ),
]
ID_SPELLINGS = [
    lambda node: node,
    lambda node: float(node),
    "{:03}".format,
    "10.0.0.{}".format,
    'Zoë "{}", Jr'.format,
    lambda node: ["NULL", "NA", "", "\\N"][node] if node < 4 and node % 2 else f"p{node}",
    lambda node: f"Person {node} <p{node}@example.org>" if node % 2 else f"p{node}@example.org",
    lambda node: ", ".join(f"p{other}@example.org" for other in range(node, node + 1 + node % 3)),
]
HEADERS = [
    ("t", "u", "v"),
    ("timestamp", "source", "target"),
    ("Date", "From", "To"),
    ("t", "user", "item"),
    ("ts", "id.orig_h", "id.resp_h"),
    ("x", "y", "z"),
]
NOTES = ["", "ok", "Dear Bob,\n\nsee you at 5", 'a 5" disk']


def generate_rows(rng):
    format_time, format_id = rng.choice(TIME_SYNTAXES), rng.choice(ID_SPELLINGS)
    step = timedelta(minutes=rng.choice([7, 300]))
    rows = [
        [format_time(START + index * step), *map(format_id, rng.sample(range(9), 2))]
        for index in range(rng.choice([1, 4, 30]))
    ]
    orders = [rows, rows, rows[::-1], rng.sample(rows, len(rows)), sorted(rows, key=lambda r: r[1])]
    return rng.choice(orders)


def encode_table(rng, header, rows):
    separator, newline = rng.choice(",;\t| "), rng.choice(["\n", "\n", "\r\n"])
    if rng.random() < 0.3:
        header, rows = [*header, "text"], [[*row, rng.choice(NOTES)] for row in rows]
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_STRINGS, csv.QUOTE_ALL])
    columns = rng.choice([range(len(header)), [1, 2, 0, *range(3, len(header))]])
    writer = csv.writer(
        text := io.StringIO(), delimiter=separator, quoting=quoting, lineterminator=newline
    )
    writer.writerows([row[column] for column in columns] for row in [header, *rows])
    header_line, body = text.getvalue().split(newline, 1)
    preamble = rng.choice(
        [
            *[[header_line]] * 4,
            [],
            ["\ufeff" + header_line],
            ["Contacts of 2024", "", header_line],
            ["% bip unweighted", "% 30 9 9"],
            ["#separator \\x09", f"#fields{separator}{header_line}", "#types time addr addr"],
        ]
    )
    footer = rng.choice([[], [], [f"({len(rows)} rows)"], ["#close 2024-01-31-12-00-00"]])
    footer = footer if len(rows) > 1 else []  # one row cannot outvote it for the separator
    return (newline.join([*preamble, body]) + "".join(line + newline for line in footer)).encode()


def encode_json_lines(rng, header, rows):
    is_nested = rng.random() < 0.3
    lines = []
    for time, u, v in rows:
        values = (time, {"ip": u}, {"ip": v}) if is_nested else (time, u, v)
        line = json.dumps(dict(zip(header, values, strict=True)))
        extra = rng.choices(["", f', "{header[1]}": "again"', ', "note": "\\ud800"'], [12, 1, 1])[0]
        line = line[:-1] + extra + "}"
        lines.append(line.replace('": "p', '": "\\udc00p', rng.random() < 0.05) + "\n")
    return "".join(lines).encode()


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_every_source_gives_the_result_of_the_file(write_file, seed):
    rng = random.Random(seed)
    is_json, header, rows = rng.random() < 0.3, rng.choice(HEADERS), generate_rows(rng)
    data = (encode_json_lines if is_json else encode_table)(rng, header, rows)
    options = {"time_format": "%Y-%m-%d %H:%M:%S %Z"} if "CET" in str(rows[0][0]) else {}
    expected = read_file(path := write_file(data), **options)

    offsets = [rng.randrange(len(data)) for _ in range(rng.randrange(6))]
    assert read_pipe(data, offsets, **options) == expected

    followed = read_followed_file(path, **options)
    # A few JSON objects without known field names may be start-up messages, so they are rejected.
    is_undecided = is_json and header in HEADERS[-2:] and len(rows) < 5
    if "newest first" not in (followed.error or "") and not is_undecided:
        # With so few rows, a followed file waits for more instead of being refused.
        assert followed == expected or (expected.error and followed.error == "holds no links")

    # A broker has no sample, so it may reject what a file infers, but it never misreads.
    if is_json and header == HEADERS[0] and not expected.error:
        links = read_records(data.splitlines(), **options).links
        needs_sample = re.search(r"[/,]\d|^\d{8}$", str(rows[0][0]))
        assert set(links) <= set(expected.links) if needs_sample else links == expected.links
