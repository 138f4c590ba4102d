"""Local times across the changes of daylight saving time."""

import json
import random
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

from streampred import InputError
from streampred.config import InputFormatConfig
from streampred_connectors.bounded_input import BoundedInput
from streampred_connectors.decoding.link_decoder import LinkDecoder
from streampred_connectors.decoding.rows import Rows
from streampred_connectors.inference.columns import Columns
from support.streams import read_rows, to_csv

CHICAGO, PARIS = ZoneInfo("America/Chicago"), ZoneInfo("Europe/Paris")
CHANGE_S, PARIS_CHANGE_S = 1762066800, 1761440400  # when the clocks go back in 2025
SECONDS = list(range(CHANGE_S - 6600, CHANGE_S + 7200, 1200))


def format_local(seconds, zone=CHICAGO, template="%F %T"):
    return [datetime.fromtimestamp(time_s, zone).strftime(template) for time_s in seconds]


def create_rows(texts, keys=None, partition=0):
    columns = {"t": texts, "u": ["a"] * len(texts), "v": ["b"] * len(texts)}
    frame = pl.DataFrame(columns | ({"key": keys} if keys else {}))
    return Rows(frame.to_dict(), np.arange(len(texts)), partition=partition)


def decode_live(batches, sample=None, **options):
    """Return the seconds of `batches`, restoring the decoder from its state before each."""
    decoder, seconds = LinkDecoder(InputFormatConfig(**options), CHICAGO), []
    if sample:
        decoder.infer_formats(sample, Columns({"t": 0, "u": 1, "v": 2}), lambda: None)
    for rows in batches:
        state = json.loads(json.dumps(decoder.export_state()))
        decoder = LinkDecoder(InputFormatConfig(**options), CHICAGO)
        decoder.import_state(state)
        seconds += (decoder.decode_rows(rows).links.t_us // 10**6).tolist()
    return seconds


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("template", ["%F %T", "%d %b %Y %I:%M %p", "%Y%m%d%H%M"])
def test_the_order_of_rows_resolves_the_repeated_hour(read_times, step, template):
    texts = format_local(SECONDS[::step], template=template)
    assert read_times(texts, zone=CHICAGO, chunk_bytes=80) == SECONDS[::step]
    batches = [create_rows([text]) for text in texts]
    assert decode_live(batches, create_rows(texts[:3])) == SECONDS[::step]


def test_a_frame_may_span_several_years():
    seconds = [time_s - 364 * 86400 for time_s in SECONDS] + SECONDS
    frame = create_rows(format_local(seconds)).columns
    frame = pl.DataFrame(frame).with_columns(pl.col("t").str.to_datetime())
    assert [t for t, _, _ in read_rows(frame, zone=CHICAGO)] == seconds


def test_rows_may_be_slightly_out_of_order(read_times):
    generator = random.Random(0)
    seconds = [t + generator.randrange(20) for t in range(CHANGE_S - 5000, CHANGE_S + 5000, 5)]
    texts = format_local(seconds)
    assert read_times(texts, zone=CHICAGO) == decode_live([create_rows(texts)]) == seconds


def test_the_repeated_hour_may_be_divided_among_files(write_file):
    links = [(text, "a", "b") for text in format_local(SECONDS)]
    paths = [write_file(to_csv(links[i : i + 3]), f"{i}.csv") for i in range(0, len(links), 3)]
    assert [t for t, _, _ in read_rows(paths, zone=CHICAGO)] == SECONDS


def test_each_key_is_resolved_in_its_own_zone_and_order():
    paris_seconds = [time_s - CHANGE_S + PARIS_CHANGE_S for time_s in SECONDS]
    texts = np.c_[format_local(SECONDS), format_local(paris_seconds, PARIS)].ravel().tolist()
    expected, keys = np.c_[SECONDS, paris_seconds].ravel().tolist(), ["x", "y"] * len(SECONDS)
    options = {"key": "key", "zones": {"y": PARIS}}
    frame = pl.DataFrame(create_rows(texts, keys).columns)
    [links] = BoundedInput(
        frame, InputFormatConfig(**options), CHICAGO, keyed=True
    ).read_unordered()
    assert (links.t_us // 10**6).tolist() == expected
    batches = [create_rows([text], [key]) for text, key in zip(texts, keys, strict=True)]
    assert decode_live(batches, **options) == expected


def test_sparse_keys_are_resolved_by_the_order_of_all_rows():
    rows = create_rows(format_local(SECONDS), list("abcdefghijkl"))
    source = BoundedInput(
        pl.DataFrame(rows.columns), InputFormatConfig(key="key"), CHICAGO, keyed=True
    )
    [links] = source.read_unordered()
    assert (links.t_us // 10**6).tolist() == decode_live([rows], key="key") == SECONDS


def test_each_live_partition_has_its_own_order():
    batches = [create_rows(format_local(SECONDS[:8]), partition=index) for index in (0, 1)]
    assert decode_live(batches) == SECONDS[:8] * 2


@pytest.mark.parametrize("indices", [[2, 3, 4, 9], [4], [9, 5, 3, 0, 11, 4, 1, 10]])
def test_an_undetermined_hour_needs_the_option(read_times, indices):
    seconds = [SECONDS[index] for index in indices]
    texts = format_local(seconds)
    with pytest.raises(InputError, match=r"occurs twice .* --repeated-hour first"):
        read_times(texts, zone=CHICAGO, on_rejects=lambda rejects: None)
    assert read_times(texts, zone=CHICAGO, repeated_hour="first") == seconds
    expected = [t + 3600 * (CHANGE_S - 3600 <= t < CHANGE_S) for t in seconds]
    assert read_times(texts, zone=CHICAGO, repeated_hour="second") == expected
    assert decode_live([create_rows(texts)], repeated_hour="second") == expected
    assert len(decode_live([create_rows(texts)])) == len(texts)


def test_an_interval_ends_after_its_start(write_file):
    ends = format_local(time_s + 1200 for time_s in SECONDS)
    rows = [f"a,b,{start},{end}\n" for start, end in zip(format_local(SECONDS), ends, strict=True)]
    path = write_file("u,v,start,end\n" + "".join(rows))
    expected = list(range(SECONDS[0], SECONDS[-1] + 1200, 600))
    assert [t for t, _, _ in read_rows(path, zone=CHICAGO, every=600)] == expected
    assert read_rows(path, zone=CHICAGO, every=600, repeated_hour="second")


def test_a_skipped_time_has_its_own_cause(read_times):
    with pytest.raises(InputError, match="does not exist"):
        read_times(["2025-03-09 02:30"], zone=CHICAGO, repeated_hour="first")
    assert read_times(["2025-03-09 02:30"], zone=UTC)
