"""Mail and log dates, zone names, the date order of each file, lists and NumPy durations."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from streampred import InputError
from streampred.times import (
    encode_times,
    is_date,
    matches_time_format,
    parse_duration_us,
    parse_instant_us,
)
from support.streams import read_rows

NEW_YORK = ZoneInfo("America/New_York")
SECONDS = 1744623516  # 2025-04-14T09:38:36Z


def test_mail_and_log_dates_need_no_format(read_times):
    texts = [
        "Mon, 14 Apr 2025 03:38:36 -0600 (MDT)",
        "Mon,14 Apr 25 3:38:36 -0600",
        "14 Apr 2025 09:38:36 -0000",
        "Mon, 14 Apr 2025 09:38:36 +0000 (GMT+00:00)",
        "Mon, 14 Apr 2025 09:38:36 UT",
        "Mon, 14 Apr 2025 02:38:36 PDT",
        "Mon,   14   Apr 2025 11:38:36 +0200 Central European Time",
        "Monday, 14-Apr-25 09:38:36 GMT",
        "Mon Apr 14 2025 03:38:36 GMT-0600 (Mountain Daylight Time)",
        "14/Apr/2025:03:38:36 -0600",
        "[14/Apr/2025:15:08:36 +0530]",
        "Mon Apr 14 09:38:36 2025",
        "Mon Apr 14 09:38:36 UTC 2025",
        "Mon Apr 14 10:38:36 +0100 2025",
        "Mon Apr 14 03:38:36 2025 -0600",
        "2025-04-14 05:38:36.000 -0400 EDT",
        "2025-04-14T05:38:36-04:00[America/New_York]",
        "2025-04-14 05:38:36 America/New_York",
    ]
    assert [text for text in texts if not is_date(text)] == []
    assert read_times(texts) == [SECONDS] * len(texts)
    assert not is_date("Apr 14 03:12:36")  # syslog omits the year


@pytest.mark.parametrize(
    ("text", "date_format"),
    [
        ("2025-04-14 05:38:36 EDT", None),
        ("4/14/2025 5:38:36 AM (EDT)", None),
        ("Mon Apr 14 05:38:36 EDT 2025", None),
        ("2025-04-14 05:38:36 EDT", "%Y-%m-%d %H:%M:%S %Z"),
        ("2025-04-14 05:38:36 EDT", "%F %T EDT"),
        ("14 APR 2025 05:38:36 AM EDT", "%d %b %Y %I:%M:%S %p %Z"),
        ("Mon Apr 14 05:38:36 EDT 2025", "%a %b %d %T %Z %Y"),
    ],
)
def test_a_zone_name_is_applied_only_if_the_timezone_uses_it(read_times, text, date_format):
    assert matches_time_format(text, date_format or "mdy")
    assert read_times([text], time_format=date_format, zone=NEW_YORK) == [SECONDS]
    for zone in (UTC, ZoneInfo("Europe/Paris")):
        with pytest.raises(InputError, match=r"zone name .* --timezone"):
            read_times([text], time_format=date_format, zone=zone)


@pytest.mark.parametrize("date_format", [None, "%F %T %Z"])
def test_zone_names_determine_the_offset(read_times, date_format):
    texts = ["2025-04-14 09:38:36 UTC", "2025-04-14 09:38:36 GMT", "2025-04-14 12:38:36 +03"]
    assert read_times(texts, time_format=date_format, zone=NEW_YORK) == [SECONDS] * 3
    texts = ["2025-11-02 01:30:00 EST", "2025-11-02 01:30:00 EDT"]
    assert read_times(texts, time_format=date_format, zone=NEW_YORK) == [1762065000, 1762061400]
    with pytest.raises(InputError, match="--timezone"):
        read_times(["2025-07-01 12:00:00 EST"], time_format=date_format, zone=NEW_YORK)


def test_a_literal_utc_suffix_in_the_format_is_applied(read_times):
    assert read_times(["2025-04-14T09:38:36Z"], time_format="%FT%TZ", zone=NEW_YORK) == [SECONDS]


def test_a_fraction_may_follow_a_comma(read_times):
    assert read_times(["1970-01-01 00:00:01,25"], time_format="%F %T,%f") == [1.25]


def test_the_date_order_is_inferred_for_each_file(write_file):
    day_first, month_first, ambiguous = (
        write_file(f"t,u,v\n{first},a,b\n{second},a,b\n", f"{index}.csv")
        for index, (first, second) in enumerate(
            [("03/04/2025", "14/04/2025"), ("04/03/2025", "04/14/2025"), ("05/04/2025",) * 2]
        )
    )

    def read_dates(*paths):
        return [f"{datetime.fromtimestamp(t, UTC):%b %d}" for t, _, _ in read_rows(paths)]

    assert read_dates(day_first, month_first) == ["Apr 03", "Apr 14"] * 2
    assert read_dates(ambiguous, day_first)[0] == "Apr 05"
    assert read_dates(ambiguous, month_first)[0] == "May 04"
    with pytest.raises(InputError, match=r"2\.csv: .*both orders.*--time-format"):
        read_dates(day_first, ambiguous, month_first)


@pytest.mark.parametrize(
    "text",
    [
        "[1744623516, 1744623576]",
        "[20]",
        "1744623516,1744623576",
        "1744623516|1744623576",
        "['2025-04-14 10:00', '2025-04-14 11:00']",
        "2025-04-14 10:00, 2025-04-14 11:00",
    ],
)
def test_a_list_of_times_is_named_as_the_cause(read_times, text):
    with pytest.raises(InputError, match=r"line 1002: .* is a list of times"):
        read_times([SECONDS] * 1000 + [text])


@pytest.mark.parametrize("value", [np.timedelta64(5, "s"), np.timedelta64(5 * 10**9, "ns")])
def test_a_numpy_timedelta_keeps_its_unit(value):
    assert parse_instant_us(value) == parse_duration_us(value, "window") == 5_000_000
    for times in ([value], [1, value], [1.5, value], np.array([value]), pd.Series([value])):
        assert encode_times(times)[0][-1] == 5_000_000


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.timedelta64(5, "M"), "is neither"),
        (np.timedelta64("NaT", "s"), "is missing"),
        (pd.NaT, "is missing"),
        (pd.NA, "is missing"),
    ],
    ids=repr,
)
def test_values_without_a_length_are_refused(value, cause):
    for times in ([value], [1.5, value], np.array([value])):
        with pytest.raises(InputError, match=cause):
            encode_times(times)
    with pytest.raises(InputError, match="is not a duration"):
        parse_duration_us(value, "window")
