"""Small streams, and forecasts as plain values."""

from datetime import UTC
from unittest import mock

import numpy as np
from hypothesis import strategies as st

from streampred.config.input_format import InputFormatConfig
from streampred.data.links import Links
from streampred.data.node_ids import encode_ids
from streampred_connectors.bounded_input import BoundedInput
from streampred_connectors.files.delimited import TextTableReader
from streampred_connectors.simulation.school import FIRST_MONDAY_SECONDS, School


@st.composite
def draw_sorted_links(draw, nodes=7, max_size=60):
    """Draws many ties, repeats, self-loops, gaps and times that are multiples of ten."""
    gaps = st.sampled_from([0, 0, 0, 1, 1, 2, 5, 5, 10, 10, 30, 400])
    node = st.integers(-2, nodes - 3)
    steps = draw(st.lists(st.tuples(gaps, node, node), min_size=8, max_size=max_size))
    t, links = draw(st.sampled_from([-35, 0, 1_700_000_000])), []
    for gap, u, v in steps:
        t += gap
        links.append((t, u, v))
    return links


def to_columns(links):
    return [list(column) for column in zip(*links, strict=True)] or [[], [], []]


def make_links(links):
    return Links.from_columns(*to_columns(links))


def simulate_school(**options):
    """Return a list of `(t, u, v)`, with t counted from the first midnight."""
    links = Links.concatenate_columns(
        list(School(**{"nodes": 40, "days": 3, "group_size": 10} | options))
    )
    t = links.t_us // 1_000_000 - FIRST_MONDAY_SECONDS
    return list(map(tuple, np.column_stack([t, links.u, links.v]).tolist()))


def to_rows(batches):
    """Return the links as `(seconds, text, text)`."""
    rows = []
    for links in [*batch.expand_counts() for batch in batches]:
        names = links.build_names()
        u, v = (names.decode_keys(keys).cast(str) for keys in (links.u, links.v))
        rows += zip((links.t_us / 1e6).tolist(), u, v, strict=True)
    return rows


def read_rows(source, /, chunk_bytes=1 << 20, zone=UTC, on_rejects=None, **options):
    with mock.patch.object(TextTableReader, "chunk_bytes", chunk_bytes):
        return to_rows(
            BoundedInput(
                source, InputFormatConfig(**options), zone, on_rejects=on_rejects
            ).read_unordered()
        )


def index_by_pair(pairs, values):
    u, v = pairs.keys()
    return dict(zip(zip(u.tolist(), v.tolist(), strict=True), values.tolist(), strict=True))


def to_plain(forecast):
    prediction = forecast.prediction
    values = np.column_stack(list(prediction.get_columns().values()))
    return forecast.start, forecast.end, index_by_pair(prediction.pairs, values)


def to_csv(links, header="t,u,v\n"):
    return header + "".join(f"{t},{u},{v}\n" for t, u, v in links)


def find_files_with_node(node, directory, text=True):
    """Return the files that contain the node's key, or its name if `text` is true."""
    patterns = [encode_ids([node])[0].tobytes(), *[str(node).encode()] * text]
    return [
        path for path in directory.iterdir() if any(map(path.read_bytes().__contains__, patterns))
    ]


def assert_close(actual, expected, rtol=1e-6):
    assert actual.keys() == expected.keys()
    np.testing.assert_allclose(
        [actual[key] for key in actual], [expected[key] for key in actual], rtol=rtol, atol=1e-9
    )
