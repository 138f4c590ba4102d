"""Numbers that are dates, or Unix times in different units."""

import json
from datetime import UTC, datetime

import polars as pl
import pytest

from streampred import InputError
from streampred.config import InputFormatConfig
from streampred_connectors.decoding.records import RecordDecoder
from support.streams import read_rows

DATETIMES = [datetime(2025, month, 14, 16, tzinfo=UTC) for month in (4, 5, 11)]
SECONDS = [int(time.timestamp()) for time in DATETIMES]


def create_frame(times):
    return pl.DataFrame({"t": times}).with_columns(u=pl.lit("a"), v=pl.lit("b"))


def decode_live(times, **options):
    """Decode one record per batch, and return the times in seconds and the reject reasons."""
    decoder, seconds, reasons = RecordDecoder(InputFormatConfig(**options), UTC), [], []
    for position, time in enumerate(times):
        record = json.dumps({"t": time, "u": "a", "v": "b"}).encode()
        batch = decoder.decode_records([record], [position])
        seconds += (batch.links.t_us / 1e6).tolist()
        reasons += [reject.reason for reject in batch.rejects]
    return seconds, reasons


@pytest.mark.parametrize("template", ["%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y%m%d%H%M%S000"])
def test_long_calendar_numbers_are_dates(read_times, template):
    numbers = [int(time.strftime(template)) for time in DATETIMES]
    assert read_times(numbers) == read_times(f"{number}.0" for number in numbers) == SECONDS
    assert [t for t, _, _ in read_rows(create_frame(numbers))] == SECONDS


@pytest.mark.parametrize(
    ("numbers", "date_format", "first_date"),
    [
        ([2019, 2020], "%Y", "2019-01-01"),
        ([1650, 1651, 1700, 1701, 1720], "%Y", "1650-01-01"),
        ([202504], "%Y%m", "2025-04-01"),
        ([202514, 202515, 202516], "%G%V", "2025-03-31"),
        ([2025104, 2025105, 2025106], "%Y%j", "2025-04-14"),
        ([250414, 250415, 250501], "%y%m%d", "2025-04-14"),
        ([14042025, 15042025, 16042025], "%d%m%Y", "2025-04-14"),
        ([2504140000, 2504141630, 2504151630], "%y%m%d%H%M", "2025-04-14"),
    ],
)
def test_short_calendar_numbers_need_an_option(read_times, numbers, date_format, first_date):
    with pytest.raises(InputError, match=f"--time-format {date_format} .*--time-unit"):
        read_rows(create_frame(numbers))
    expected = datetime.fromisoformat(first_date).replace(tzinfo=UTC).timestamp()
    assert read_times(numbers, time_format=date_format)[0] == expected
    assert read_times(numbers, time_unit="s") == numbers


def test_an_invalid_date_does_not_turn_the_others_into_seconds(read_times):
    with pytest.raises(InputError, match="line 42: time '20250231'"):
        read_times([20250414] * 40 + [20250231])
    with pytest.raises(InputError, match="--time-format %Y%m%d"):
        read_times([20250414, 20250415, 0])


@pytest.mark.parametrize("start", [0, 1900, 200_000, 20_250_400, 1_704_101_600, 2_025_041_400])
def test_seconds_that_pass_through_calendar_numbers_stay_seconds(read_times, start):
    assert read_times(seconds := list(range(start, start + 400, 4))) == seconds


def test_live_calendar_numbers_are_dates_or_rejected():
    assert decode_live([20250414160000, "202505141600"]) == (SECONDS[:2], [])
    assert decode_live([1, 20250414160000]) == ([1, SECONDS[0]], [])
    assert decode_live([5, 2019, 202504, 20250414]) == ([5, 2019, 202504, 20250414], [])
    assert decode_live([2025041416], time_format="%Y%m%d%H") == (SECONDS[:1], [])
    seconds, reasons = decode_live([2019, 202504, 20250414, 2025041416])
    assert not seconds
    assert ["--time-format" in reason for reason in reasons] == [True] * 4


@pytest.mark.parametrize(("scale", "other_scale"), [(1000, 1), (1, 1000), (10**9, 1000)])
@pytest.mark.parametrize("row_count", [3, 1500])
def test_mixed_units_are_refused(read_times, scale, other_scale, row_count):
    numbers = [SECONDS[0] * scale] * row_count + [SECONDS[0] * other_scale] * (row_count - 1)
    with pytest.raises(InputError, match="units are mixed"):
        read_times(numbers)
    with pytest.raises(InputError, match="units are mixed"):
        read_rows(create_frame(numbers))


def test_times_in_early_1970_can_be_confirmed(read_times):
    numbers = [SECONDS[0] * 1000] * 2 + [10**9]
    with pytest.raises(InputError, match="units are mixed"):
        read_times(numbers, time_unit="ms")
    assert read_times(numbers, time_unit="ms", keep_outliers=True)[-1] == 10**6
    assert read_times([5, 10**9], time_unit="ms") == [0.005, 10**6]
