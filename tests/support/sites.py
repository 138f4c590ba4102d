"""A keyed stream of several sites, and the forecasts of each site as an unkeyed stream."""

import json
import random
from functools import cache

import polars as pl

from streampred import Engine
from streampred.runner.output_tables import OutputFormatter
from streampred_connectors.encoding.formats import encode_text

HOUR = 3600
HOURLY = ("--window", "1h", "--key", "site")
EVERY_10S = ("--window", 10, "--model", "persistence", "--key", "site")


def _generate_links(seed, first_hour, hours):
    rng = random.Random(seed)
    times = [
        HOUR * hour + rng.randrange(HOUR) for hour in hours for _ in range(rng.randrange(20, 60))
    ]
    pairs = [(u := rng.randrange(12), (u + rng.choice([1, 1, 2, 5])) % 12) for _ in times]
    return [
        (t + HOUR * first_hour, f"p{u}", f"p{v}")
        for t, (u, v) in zip(sorted(times), pairs, strict=True)
    ]


# All sites use the same node names. One starts late, one ends early and one has a long gap.
SITES = {
    "lyon": _generate_links(1, 0, range(30)),
    "007": _generate_links(2, 10, range(20)),
    "7": _generate_links(3, 0, range(8)),
    "São Paulo": _generate_links(4, 0, [*range(4), *range(26, 30)]),
    "oslo": _generate_links(5, 0, range(30)),
}
KEYED_LINKS = sorted(
    ((key, *link) for key, links in SITES.items() for link in links), key=lambda r: r[1]
)


def to_keyed_csv(rows):
    return "site,t,u,v\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


def to_records(rows):
    return [
        json.dumps(dict(zip(("site", "t", "u", "v"), row, strict=True))).encode() for row in rows
    ]


def to_json_lines(*rows):
    return b"\n".join([*to_records(rows), b""]).decode()


@cache
def forecast_single_key(key, model):
    """Return the key's forecasts as CSV lines, and the start of its last forecast."""
    forecasts = list(Engine("1h", model=model).run(SITES[key]))
    [(_, batch)] = OutputFormatter().format_forecasts(forecasts).tables
    return encode_text(batch.rows, ",", include_header=False).decode().splitlines(), forecasts[
        -1
    ].start


def assert_keys_independent(text, model):
    """Check that `text` has each key's unkeyed forecasts up to its last link, each only once."""
    header, *lines = text.splitlines()
    assert header.startswith("key,start,end,u,v,links")
    assert len(set(lines)) == len(lines)
    rows = pl.DataFrame([line.split(",", 1) for line in lines], ["key", "rest"], orient="row")
    assert set(rows["key"]) == SITES.keys()
    for (key,), key_rows in rows.group_by("key"):
        expected, last = forecast_single_key(key, model)
        assert [line for line in key_rows["rest"] if int(line.split(",")[0]) <= last] == expected, (
            key
        )
