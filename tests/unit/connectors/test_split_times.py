"""A time that is split over several columns is joined, or refused with a way to join it."""

import re
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from streampred import InputError
from support.streams import read_rows

TIMES = [
    datetime(2025, 4, 13, 9, 38, 36, tzinfo=UTC) + timedelta(seconds=9031 * n) for n in range(30)
]
MINUTE, HOUR, DAY = 60, 3600, 86_400


def create_text(header, time_format):
    rows = [f"{time:{time_format}},a{n % 5},a{(n + 1) % 5}\n" for n, time in enumerate(TIMES)]
    return (f"{header},origin,dest\n" if header else "") + "".join(rows)


def get_expected_times(resolution):
    return [time.timestamp() // resolution * resolution for time in TIMES]


def read_times(source, **options):
    return [t for t, _, _ in read_rows(source, **options)]


@pytest.mark.parametrize(
    ("header", "time_format", "resolution"),
    [
        ("date,hour", "%F,%-H", HOUR),
        ("Day,Hour of Day", "%d/%m/%Y,%H", HOUR),
        ("date,hr", "%Y%m%d,%-H", HOUR),
        ("date,hour", "%F 00:00:00,%-H", HOUR),
        ("date,hour,minute", "%F,%-H,%-M", MINUTE),
        ("date,hour,minute,period", "%F,%-I,%-M,%p", MINUTE),
        ("date,hhmm", "%F,%-H%M", MINUTE),
        ("date,time", "%F,%H%M", MINUTE),
        ("date,time", "%Y%m%d,%H%M%S", 1),
        ("date,time", "%Y%m%d,%T", 1),
        ("date,time,period", "%F,%I:%M,%p", MINUTE),
        ("Datum,Uhrzeit", "%d.%m.%Y,%T", 1),
        ("date,Connected", "%F,%T", 1),
        ("date,time", "%F,%Hh%M", MINUTE),
        ("date,time,second", "%F,%R,%S", 1),
        ("date,hour,minute", "%F,%H:00,%M", MINUTE),
        ("date,departure", "%F,%H%M", MINUTE),
        ("trip_date,trip_hour", "%F,%H", HOUR),
        ("Flight Date,Flight Time", "%F,%R", MINUTE),
        ("year,month,day", "%Y,%b,%-d", DAY),
        ("year,month,day,hhmm", "%Y,%-m,%-d,%H%M", MINUTE),
        ("year,month,day,time", "%Y,%-m,%-d,%T", 1),
        ("yy,mm,dd,hh,min,sec", "%y,%m,%d,%H,%M,%S", 1),
        ("year,day_of_year,hour", "%Y,%j,%H", HOUR),
        (
            "Year,Month,DayofMonth,DayOfWeek,DepTime,CRSDepTime,ArrTime,AirTime",
            "%Y,%-m,%-d,%u,%-H%M,%-H00,2359,45",
            MINUTE,
        ),
        ("timestamp,year,month,day,hour", "%F %T,%Y,%m,%d,%H", 1),
        ("Date,Talk Time", "%F,00:%M:%S", DAY),
        ("Date,Time,Talk Time", "%F,%T,00:%M:%S", 1),
        ("date,travel_time", "%F,1%M", DAY),
        ("date,minutes", "%F,%M", DAY),
        ("", "%F,%T", 1),
    ],
)
def test_the_parts_are_joined(write_file, header, time_format, resolution):
    path = write_file(create_text(header, time_format))
    assert read_times(path) == get_expected_times(resolution)


@pytest.mark.parametrize(
    ("header", "time_format", "resolution"),
    [
        ("", "%F,%-H", HOUR),
        ("", "%F,%H%M", MINUTE),
        ("", "%Y,%m,%d,%H", HOUR),
        ("date,slot_time", "%F,%-H%M", MINUTE),
        ("date,time", "%F,%-H", HOUR),
        ("date,slot", "%F,%H%M", MINUTE),
        ("date,hours,minutes", "%F,%H,%M", MINUTE),
    ],
)
def test_a_refusal_gives_the_columns_that_join_the_parts(
    write_file, header, time_format, resolution
):
    path = write_file(create_text(header, time_format))
    with pytest.raises(InputError) as raised:
        read_rows(path)
    columns = re.search(r"--columns (\S+) to join", str(raised.value))[1]
    assert read_times(path, columns=columns) == get_expected_times(resolution)


@pytest.mark.parametrize(
    ("header", "time_format"),
    [
        ("Date,Setup Time", "%F,00:%S:%M"),
        ("Call Date,Call Time", "%F,00:%S:%M"),
        ("month,day,hour", "%m,%d,%H"),
        ("hour,minute", "%H,%M"),
        ("day,hour", "%j,%H"),
        ("year,week", "%Y,%V"),
        ("time_hour,minute", "%F %H:00:00,%M"),
    ],
)
def test_ambiguous_parts_are_refused(write_file, header, time_format):
    with pytest.raises(InputError, match="--columns"):
        read_rows(write_file(create_text(header, time_format)))


def test_the_time_option_selects_among_times_of_day(write_file):
    path = write_file(create_text("date,dep_time,slot_time", "%F,1200,%-H%M"))
    assert read_times(path, time="slot_time") == get_expected_times(MINUTE)


def test_days_and_seconds_give_a_relative_time(write_file):
    path = write_file("day,time,u,v\n1,600,a,b\n3,7000.5,a,b\n")
    assert read_times(path, columns="day,second,u,v") == [600, 2 * DAY + 7000.5]


def test_missing_and_invalid_parts(write_file):
    text = "year,month,day,hhmm,u,v\n1970,1,1,2400,a,b\n1970,1,1,NA,a,b\n1970,,1,0900,a,b\n"
    assert read_times(write_file(text)) == [DAY]
    for parts in ("1970,1,1,0975", "1970,2,30,0900", "1970,1,1,9.30", "1970,1,1,2500"):
        with pytest.raises(InputError, match="line 5: time"):
            read_rows(write_file(f"{text}{parts},a,b\n"), columns="year,month,day,hhmm,u,v")


def test_typed_parts_are_joined():
    times = pl.Series(TIMES).dt.replace_time_zone(None)
    frame = pl.DataFrame({"date": times.dt.truncate("1d"), "hour": 1.0 * times.dt.hour()})
    for date in (pl.col("date"), pl.col("date").dt.date(), pl.col("date").dt.epoch("ms")):
        assert read_times(frame.with_columns(date, u=1, v=2)) == get_expected_times(HOUR)


def test_a_pipe_joins_the_parts_as_a_file_does(run_command, write_file):
    text = create_text("year,month,day,hhmm", "%Y,%m,%d,%H%M")
    arguments = ("--window", "6h", "--model", "persistence")
    expected = run_command("run", write_file(text), *arguments).stdout
    assert run_command("run", "-", *arguments, input=text).stdout == expected
