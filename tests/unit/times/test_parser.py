"""Agreement between single times, Python columns, files and records."""

import json
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from streampred import InputError
from streampred.config.input_format import InputFormatConfig
from streampred.times.parser import encode_times
from streampred.times.zones import EARLIEST_SECONDS, LATEST_SECONDS, parse_instant
from streampred_connectors.decoding.records import RecordDecoder
from support.streams import read_rows

PARIS = ZoneInfo("Europe/Paris")
OFFSETS = st.integers(-14 * 60, 14 * 60).map(lambda minutes: timezone(timedelta(minutes=minutes)))
DATETIMES = st.datetimes(
    datetime(1950, 1, 1), datetime(2035, 1, 1), timezones=st.none() | st.just(UTC) | OFFSETS
)


def assert_all_parsers_agree(write_file, value, text, zone, **options):
    """Check that every parser gives the same time for `value` and `text`, or rejects it."""
    path, record = write_file(f"t,u,v\n{text},a,b\n"), json.dumps({"t": text, "u": 1, "v": 2})
    links, _, rejects, _ = RecordDecoder(InputFormatConfig(**options), zone).decode_records(
        [record.encode()], [0]
    )
    columns = [[text], [value], pl.Series([value])]
    local_time = value.replace(tzinfo=value.tzinfo or zone) if isinstance(value, datetime) else None
    if local_time and local_time.utcoffset() != local_time.replace(fold=1).utcoffset():
        # A live source takes the first occurrence of a repeated time, and rejects a skipped one.
        assert bool(rejects) == (local_time.timestamp() > local_time.replace(fold=1).timestamp())
        with pytest.raises(InputError, match="when clocks change"):
            parse_instant(text, zone)
        with pytest.raises(InputError, match="when clocks change"):
            read_rows(path, zone=zone, **options)
        for column in columns:
            with pytest.raises(InputError, match="when clocks change"):
                encode_times(column, zone)
        return
    time_us, style = parse_instant(text, zone)
    assert parse_instant(value, zone) == (time_us, style)
    assert (links.t_us.tolist(), links.style) == ([time_us], style)
    assert read_rows(path, zone=zone, **options) == [(time_us / 1e6, "a", "b")]
    for column in columns:
        times_us, column_style = encode_times(column, zone)
        assert (times_us.tolist(), column_style) == ([time_us], style)


@settings(max_examples=50)
@given(
    time=DATETIMES,
    separator=st.sampled_from("T "),
    precision=st.sampled_from(["minutes", "seconds", "milliseconds", "microseconds"]),
    zone=st.sampled_from([UTC, PARIS]),
)
@example(time=datetime(2024, 10, 27, 2, 30), separator="T", precision="seconds", zone=PARIS)
@example(time=datetime(2024, 3, 31, 2, 30), separator=" ", precision="minutes", zone=PARIS)
def test_parsers_agree_on_iso_times(write_file, time, separator, precision, zone):
    text = time.isoformat(separator, precision).replace("+00:00", "Z")
    assert_all_parsers_agree(write_file, datetime.fromisoformat(text), text, zone)


@settings(max_examples=50)
@given(
    st.integers(EARLIEST_SECONDS, LATEST_SECONDS)
    | st.integers(-(2**51), 2**51).map(lambda time_us: time_us / 1e6)
)
def test_parsers_agree_on_seconds(write_file, seconds):
    assert_all_parsers_agree(write_file, seconds, str(seconds), UTC, time_unit="s")


@given(st.floats(-(2**32), 2**32))
def test_rounding_of_fractional_microseconds_differs_by_at_most_one(seconds):
    assert abs(encode_times(np.array([seconds]))[0][0] - parse_instant(seconds, UTC)[0]) <= 1


@pytest.mark.parametrize("text", ["13/02/2024", "13 Feb 2024", "1 234", "1700000000000"])
def test_the_strict_format_rejects_syntax_that_files_accept(write_file, text):
    assert len(read_rows(write_file(f"t,u,v\n{text},a,b\n"))) == 1
    with pytest.raises(InputError, match=text):
        parse_instant(text, UTC)
    with pytest.raises(InputError, match=text):
        encode_times([text])
