"""Columns that modify a time, and tables whose time column is easily misread."""

import logging
import re
from zoneinfo import ZoneInfo

import pytest

from streampred import InputError
from support.source_kinds import read_pipe
from support.streams import read_rows

NOON = 1744632000  # 2025-04-14T12:00:00Z
NEW_YORK = {"zone": ZoneInfo("America/New_York")}


@pytest.fixture
def read_text(write_file):
    return lambda text, **options: read_rows(write_file(text), **options)


def get_advised_columns(read_text, text):
    with pytest.raises(InputError) as error:
        read_text(text)
    return re.findall(r"(?:--columns|such as) (\w+(?:,\w+)+)", str(error.value))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Date,Time,Time Zone,From,To\n2025-04-14,08:00:00,EDT,a,b", NEW_YORK),
        ("date,time,timezone,from,to\n2025-04-14,08:00:00,-04:00,a,b", {}),
        ("t,u,v,tz\n2025-04-14T14:00:00,a,b,Europe/Paris", {}),
        ("t,u,v,utc_offset\n14|04|2025 08,a,b,-0400", {"time_format": "%d|%m|%Y %H"}),
        ('{"t": "2025-04-14 08:00", "u": "a", "v": "b", "tz": "-0400"}', {}),
        ("2025-04-14 08:00:00 -0400 a b", {}),
        ("2025-04-14 08:00:00 -0400 EDT a b", {}),
        ("t,u,v,timezone\n2025-04-14T12:00:00Z,a,b,Asia/Tokyo", {}),
        ("t,u,v,user_tz\n2025-04-14 08:00:00-04:00,a,b,Tokyo", {}),
        ("time_utc,u,v,timezone\n2025-04-14 12:00:00,a,b,Asia/Tokyo", {}),
        (f"t,u,v,timezone\n{NOON},a,b,JST", {}),
        (f"t,u,v,timezone\n{NOON},a,b,JST", {"columns": "t,u,v,zone"}),
        (f"{NOON},a,b\nTotal,,1", {}),
        (f"{NOON},a,b\n(1 rows)", {}),
        (f"{NOON},a,b\n#close 2025-04-14 12:00", {}),
    ],
)
def test_a_single_link_has_the_expected_time(read_text, text, options):
    assert read_text(text + "\n", **options) == [(NOON, "a", "b")]


def test_each_row_has_its_own_zone_and_a_repeated_hour_is_resolved(read_text):
    text = "t,u,v,tz\n2025-11-02 01:30,a,b,America/New_York\n2025-11-02 15:30,a,b,Asia/Tokyo\n"
    assert len({t for t, _, _ in read_text(text, repeated_hour="second")}) == 1


@pytest.mark.parametrize("zone", ["EDT", "-240", "Eastern Time", "Mars/Olympus", ""])
def test_an_unusable_zone_is_refused(read_text, zone):
    with pytest.raises(InputError, match=r"has a zone .*--timezone"):
        read_text(f"t,u,v,tz\n2025-04-14 08:00,a,b,UTC\n2025-04-14 08:01,a,b,{zone}\n")


def test_an_uncertain_zone_column_is_refused_with_both_readings(read_text):
    text = "t,u,v,home_timezone\n2025-04-14 12:00,a,b,Europe/Paris\n"
    advice = get_advised_columns(read_text, text)
    assert [read_text(text, columns=columns)[0][0] for columns in advice] == [NOON - 7200, NOON]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Date first seen Duration Proto Src IP Dst IP Bytes", "0.000 TCP {} -> {} 46"),
        ("time src dst", "{} {}"),
        ("time src dst total bytes", "{} {} 46"),
    ],
)
def test_a_misaligned_header_is_refused_with_working_columns(read_text, header, row):
    links = [(NOON + i, f"10.0.0.{i}", f"10.0.0.{i + 1}") for i in range(3)]
    lines = [f"2025-04-14 12:00:0{t - NOON} {row.format(u, v)}" for t, u, v in links]
    text = "\n".join([header, *lines, ""])
    [columns] = get_advised_columns(read_text, text)
    assert read_text(text, columns=columns) == links


@pytest.mark.parametrize(
    ("names", "fraction"), [("ts_sec,ts_usec", 62_500), ("sec,nsec", 62_500_000)]
)
def test_a_fraction_of_a_second_is_joined(read_text, names, fraction):
    assert read_text(f"{names},src,dst\n{NOON},{fraction},a,b\n") == [(NOON + 0.0625, "a", "b")]


def test_a_year_with_a_month_or_a_fraction_is_refused(read_text):
    text = "date,u,v\n2024.01,a,b\n2024.02,a,b\n"
    with pytest.raises(InputError, match=r"--time-format %Y\.%m"):
        read_text(text)
    assert read_text(text, time_format="%Y.%m")[1][0] == 1706745600
    with pytest.raises(InputError, match="year with a fraction"):
        read_text(text + "2024.25,a,b\n")


def test_an_elapsed_time_is_read_only_if_it_ascends(read_text):
    text = "elapsed_time,source,target\n0,a,b\n5,a,c\n"
    assert read_text(text) == [(0, "a", "b"), (5, "a", "c")]
    with pytest.raises(InputError, match="'elapsed_time' is named like a duration"):
        read_text(text + "2,b,c\n")


def test_split_json_is_refused_with_the_orient_to_use(read_text):
    with pytest.raises(InputError, match='orient="records"'):
        read_text('{"columns":["t","u","v"],"index":[0,1],"data":[[1,"a","b"],[2,"a","c"]]}')


@pytest.mark.parametrize("row", ["{},a,b\n", '{{"t":{},"u":"a","v":"b"}}\n'])
def test_a_pipe_refuses_mixed_units_in_its_sample_and_logs_its_rule(row, caplog):
    text = row.format(NOON * 1000) * 9
    with caplog.at_level(logging.INFO, "streampred"):
        read_pipe(text.encode())
    assert "milliseconds, or in the unit" in caplog.text
    assert "units are mixed" in read_pipe((text + row.format(NOON)).encode()).error
