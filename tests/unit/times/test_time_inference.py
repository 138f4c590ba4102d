"""Inference of the time format of a file."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from streampred import InputError, predict
from support.streams import read_rows

DATETIMES = [
    datetime(2024, 2, 1, 0, 5, tzinfo=UTC),
    datetime(2024, 2, 13, 12, 30, tzinfo=UTC),
    datetime(2024, 3, 4, 23, 0, tzinfo=UTC),
]
SECONDS = [time.timestamp() for time in DATETIMES]


@pytest.mark.parametrize(
    "template",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S.%f+0000",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y-%m-%d %H:%M:%S,000",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%d.%m.%y %H.%M",
        "%d-%m-%Y %H:%M:%S",
        "%-m/%-d/%y %-I:%M %p",
        "%m/%d/%Y, %I:%M:%S%p",
        "%d-%b-%y %H:%M",
        "%B %-d, %Y %H:%M",
        "%a, %d %b %Y %H:%M:%S +0000",
        "%Y%m%d%H%M%S",
        "%Y%m%d%H%M",
        "%Y%m%dT%H%M%SZ",
    ],
)
def test_date_formats_are_inferred(read_times, template):
    assert read_times(time.strftime(template) for time in DATETIMES) == SECONDS


@pytest.mark.parametrize("power", [0, 3, 6, 9])
def test_unix_time_units_are_inferred(read_times, power):
    values = [int(seconds) * 10**power for seconds in SECONDS]
    assert read_times(values) == read_times(f"{value}.0" for value in values) == SECONDS


def test_one_outlier_does_not_determine_the_unit(read_times):
    assert read_times([0, *(int(seconds * 1000) for seconds in SECONDS)]) == [0, *SECONDS]
    with pytest.raises(InputError, match=r"line 2: .*--time-unit"):
        read_times([SECONDS[0] * 1000, *SECONDS])


def test_explicit_units_and_epochs(read_times, write_file):
    assert read_times([1500], time_unit="ms") == [1.5]
    assert read_times([20240201], time_unit="s") == [20240201]
    assert read_times([0, 1.5], time_unit="h", epoch="2024-02-01T00:05") == [
        SECONDS[0],
        SECONDS[0] + 5400,
    ]
    assert predict(
        write_file("t,u,v\n0,a,b\n"), "1h", at="next", epoch="2024-02-01", model="ewma"
    ).start == datetime(2024, 2, 1, 1)
    assert read_times(["45323,0034722222"], time_unit="excel", zone=ZoneInfo("Europe/Paris")) == [
        SECONDS[0] - 3600
    ]


def test_the_date_order_is_inferred_from_the_entire_file(read_times):
    assert read_times(["01/02/2024 00:05"] * 30_000 + ["13/02/2024 12:30"])[0] == SECONDS[0]
    assert read_times(["02/01/2024 00:05"] * 30_000 + ["02/13/2024 12:30"])[0] == SECONDS[0]
    for template in ("dmy", "%d/%m/%Y %H:%M"):
        assert read_times(["01/02/2024 00:05"], time_format=template) == SECONDS[:1]
    assert read_times(["1/1/1970"]) == [0]


def test_offsets_zones_and_formats(read_times):
    assert (
        read_times(["13/02/2024 7:00 -05:30", "13/02/2024 13:30"], zone=ZoneInfo("Europe/Paris"))
        == [SECONDS[1]] * 2
    )
    assert read_times(["01:00:02"], time_format="%H:%M:%S") == [3602]
    assert read_times([1971], time_format="%Y") == [365 * 86400]
    assert (
        read_times(["Thu Feb 01 01:05:00 +0100 2024"], time_format="%a %b %d %H:%M:%S %z %Y")
        == SECONDS[:1]
    )


@pytest.mark.parametrize(
    "template",
    [
        "Date,Time,From,To\n{:%d/%m/%Y,%H:%M},a,b\n",
        "date,hour,u,v\n{:%F,%T},a,b\n",
        "{:%Y-%m-%d %H:%M:%S} a b\n",
    ],
)
def test_a_date_and_a_time_in_two_columns(write_file, template):
    assert read_rows(write_file(template.format(DATETIMES[1]))) == [(SECONDS[1], "a", "b")]


def test_decimal_marks(read_times):
    assert read_times(["1,234", "5,5"]) == read_times(["1.234", "5.5"]) == [1.234, 5.5]
    assert (
        read_times(["1,234"], decimal=".")
        == read_times(["1.234"], decimal=",")
        == read_times(["1 234"])
        == [1234]
    )


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (
            ["01/02/2024", "03/04/2024"],
            {},
            "'01/02/2024' may have its day or its month first.*--time-format",
        ),
        (["24/01/05", "24/01/06", "24/01/17"], {}, "year may come first"),
        (["13/02/2024", "14/02/2024", "02/15/2024"], {}, "line 4: time '02/15/2024'.*day first"),
        (["2024-02-30"], {}, "line 2: time '2024-02-30'"),
        (["2024-02-01 10:00 CET"], {}, "line 2: .*--timezone"),
        (["2024-02-01"], {"time_format": "%d/%m/%Y"}, "does not match --time-format"),
        (["2024-02-01"], {"time_format": "%Q"}, "--time-format"),
        (["2024-02-01"], {"time_unit": "ms"}, "are for numbers"),
        (["27/10/2024 02:30"], {"zone": ZoneInfo("Europe/Paris")}, "when clocks change"),
        (["2024-10-27 02:30"], {"zone": ZoneInfo("Europe/Paris")}, "when clocks change"),
        (["1,234", "20"], {}, "--decimal"),
        (["1.234", "20"], {}, "--decimal"),
        (["45323.003472", "45324"], {}, "--time-unit excel"),
        (["45323", "45324"], {"column_name": "Date"}, "--time-unit excel"),
    ],
)
def test_ambiguous_or_invalid_times_raise_with_the_cause(read_times, values, options, message):
    with pytest.raises(InputError, match=message):
        read_times(values, **options)
