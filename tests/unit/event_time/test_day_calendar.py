"""Types of day from public holidays, calendar files and mappings."""

import gzip
import json
from datetime import date, datetime
from zoneinfo import ZoneInfo

import openpyxl
import pytest

from streampred.errors import InputError
from streampred.event_time import (
    HOLIDAY,
    WEEKEND,
    WORKDAY,
    DayCalendar,
    LocalClock,
    Schedule,
    get_day_type,
)
from streampred.times import DAY_US, HOUR_US, from_datetime

BERLIN = ZoneInfo("Europe/Berlin")


def compute_types(calendar, first_date, day_count):
    day = (date.fromisoformat(first_date) - date(1970, 1, 1)).days
    return calendar.compute_types(range(day, day + day_count))[0].tolist()


def read_calendar(directory, content):
    (path := directory / "calendar.csv").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    return DayCalendar.from_options(None, path)


def test_no_option_gives_no_calendar():
    assert DayCalendar.from_options(None, None) is None


@pytest.mark.parametrize(
    ("code", "first_date", "expected"),
    [
        ("US", "2024-07-03", [WORKDAY, HOLIDAY, WORKDAY, WEEKEND, WEEKEND]),
        ("de_by", "2024-10-31", [WORKDAY, HOLIDAY, WEEKEND]),
        ("DE-BE", "2024-10-31", [WORKDAY, WORKDAY, WEEKEND]),
        ("DE-Augsburg", "2024-08-07", [WORKDAY, HOLIDAY]),
        ("IL", "2024-07-04", [WORKDAY, WEEKEND, WEEKEND, WORKDAY]),
        ("CN", "2019-02-01", [WORKDAY, WORKDAY, WORKDAY, HOLIDAY]),  # a weekend of work
    ],
)
def test_country_code_gives_holidays_and_weekends(code, first_date, expected):
    calendar = DayCalendar.from_options(code, None)
    assert compute_types(calendar, first_date, len(expected)) == expected


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("XX", "not a known country code"),
        ("", "not a known country code"),
        ("DE-XX", "no subdivision XX: choose one of BB, BE"),
        (["2024-01-01"], "give dates as calendar"),
    ],
)
def test_invalid_code_is_refused(code, message):
    with pytest.raises(InputError, match=message):
        DayCalendar.from_options(code, None)


@pytest.mark.parametrize(
    "content",
    [
        "date,day_type\n2024-12-23,closure\n2024-12-24,closure\n2024-12-25,holiday\n",
        "2024-12-25,Holiday\r\n2024-12-24,closure\r\n2024-12-23,Closure",
        "\ufeffDatum;Typ\n23.12.2024;closure\n24.12.2024;closure\n25.12.2024;holiday\n;\n",
        "Term dates\n\nname\tdate\ttype\nA\t12/23/2024\tclosure\nB\t12/24/2024\tclosure\n"
        "C\t12/25/2024\tpublic holiday\n".encode("utf-16"),
        "2024-12-23..2024-12-25,closure\n2024-12-25,holiday\n",
        "from,to,type\n2024-12-23,2024-12-24,closure\n2024-12-25,,holiday\n",
        gzip.compress(b"20241223 closure\n20241224 closure\n20241225 holiday\n", mtime=0),
        "2024-12-23T00:00:00+01:00,closure\n2024-12-24T00:00+01:00,closure\n2024-12-25,holiday\n",
    ],
    ids=range(8),
)
def test_calendar_file_is_read_as_people_save_it(tmp_path, content):
    calendar = read_calendar(tmp_path, content)
    assert compute_types(calendar, "2024-12-22", 5) == [WEEKEND, 3, 3, HOLIDAY, WORKDAY]


def test_spreadsheet_equals_mapping(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["date", "day_type"])
    workbook.active.append([datetime(2024, 12, 23), "closure"])
    workbook.save(tmp_path / "calendar.xlsx")
    expected = DayCalendar.from_options(None, {date(2024, 12, 23): "closure"})
    assert DayCalendar.from_options(None, tmp_path / "calendar.xlsx") == expected


@pytest.mark.parametrize("content", ["date\n2024-12-24\n", "24 December 2024\n", "Dec 24, 2024\n"])
def test_dates_without_a_type_are_holidays(tmp_path, content):
    assert compute_types(read_calendar(tmp_path, content), "2024-12-23", 2) == [WORKDAY, HOLIDAY]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("01/02/2024,holiday\n", "day or its month first.*YYYY-MM-DD"),
        ("2024-02-30,holiday\n2024-03-01,holiday\n", "line 1: '2024-02-30' is not a"),
        ("2024-03-01,holiday\ntomorrow,holiday\n", "line 2: 'tomorrow' is not a date"),
        ("2024-03-01,holiday\n2024-03-02,\n", "line 2: the type of day is missing"),
        ("2024-03-01,holiday\n2024-03-01,workday\n", "line 2: .* two types"),
        ("2024-03-02..2024-03-01,holiday\n", "must end after it starts"),
        ("a,b\nc,d\n", "expected a date and its type"),
    ],
)
def test_invalid_calendar_file_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=f"calendar.csv: .*{message}"):
        read_calendar(tmp_path, content)


def test_calendar_overrides_holidays_and_numbers_types_by_first_date():
    names = {"2024-07-05": "closure", "2024-07-04": "workday", ("2024-07-02", "2024-07-03"): "fair"}
    calendar = DayCalendar.from_options("US", names)
    assert compute_types(calendar, "2024-07-02", 5) == [3, 3, WORKDAY, 4, WEEKEND]
    assert DayCalendar.from_state(json.loads(json.dumps(calendar.export_state()))) == calendar


def test_resume_warns_only_if_a_past_day_changes(caplog):
    saved_state = DayCalendar.from_options(None, {"2024-03-01": "fair"}).export_state()
    until_us = from_datetime(datetime(2024, 6, 1, tzinfo=BERLIN))
    names = {"2024-03-01": "fair", "2024-07-01": "closure"}
    DayCalendar.from_options(None, names).check_extends(saved_state, until_us)
    assert not caplog.text
    DayCalendar.from_options(None, {"2024-07-01": "fair"}).check_extends(saved_state, until_us)
    assert "1 past day(s), most recently 2024-03-01" in caplog.text


def test_day_types_follow_daylight_saving():
    calendar = DayCalendar.from_options("DE", None)
    clock = LocalClock(Schedule("1h", timezone=BERLIN, calendar=calendar))
    winter_us = from_datetime(datetime(2024, 3, 30, 12, tzinfo=BERLIN))
    easter_monday_us = from_datetime(datetime(2024, 4, 1, tzinfo=BERLIN))
    for time_us in (winter_us, easter_monday_us):
        days = clock.get_day_types(time_us, easter_monday_us + DAY_US)
        assert days is clock.get_day_types(time_us, easter_monday_us + DAY_US)
        starts_us = [easter_monday_us + hours * HOUR_US for hours in (-1, 0, 23, 24)]
        shift_us = clock.get_shift_us(easter_monday_us) - clock.get_shift_us(time_us)
        types = [get_day_type.py_func(days, start_us + shift_us) for start_us in starts_us]
        assert types == [WEEKEND, HOLIDAY, HOLIDAY, WORKDAY]


def test_calendar_warns_once_if_times_are_not_dates(caplog):
    clock = LocalClock(Schedule("1h", calendar=DayCalendar.from_options("US", None)))
    for day in range(3):
        assert set(clock.get_day_types(day * DAY_US, day * DAY_US).types) == {WORKDAY}
    assert caplog.text.count("the times are not dates") == 1
