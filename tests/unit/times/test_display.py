"""Times in headings and captions."""

from zoneinfo import ZoneInfo

import pytest

import streampred
from streampred.times import (
    HOUR_US,
    TimeStyle,
    format_display_period,
    format_display_time,
    parse_instant_us,
)

PARIS = TimeStyle(zone=ZoneInfo("Europe/Paris"))
CLOCK_CHANGE_US = parse_instant_us("2024-10-27T01:00Z")


@pytest.mark.parametrize(
    ("style", "time", "expected"),
    [
        (PARIS, "2024-10-26T22:00Z", "2024-10-27 00:00 CEST (Europe/Paris)"),
        (PARIS, "2024-10-27T23:00Z", "2024-10-28 00:00 CET (Europe/Paris)"),
        (TimeStyle(), "2024-10-27T23:00:01.25Z", "2024-10-27 23:00:01.25 UTC"),
        (TimeStyle(dated=True), "1970-01-02T00:00", "1970-01-02 00:00"),
        (TimeStyle(dated=True, zoned=True), "2024-01-01T00:00+01:00", "2023-12-31 23:00 UTC"),
        (PARIS, 349_200, "4 d 01:00"),
        (TimeStyle(), -90, "-0 d 00:01:30"),
    ],
)
def test_time_is_local_or_elapsed(style, time, expected):
    assert format_display_time(style, parse_instant_us(time)) == expected


def test_repeated_hour_is_unambiguous():
    period = format_display_period(PARIS, CLOCK_CHANGE_US - HOUR_US, CLOCK_CHANGE_US)
    assert period == "2024-10-27 02:00 CEST to 2024-10-27 02:00 CET (Europe/Paris)"
    assert [
        format_display_time(PARIS, CLOCK_CHANGE_US + hour * HOUR_US, names_zone=False)[11:]
        for hour in range(-2, 2)
    ] == ["01:00", "02:00 CEST", "02:00 CET", "03:00"]


def test_headings_of_unix_times_are_local():
    midnight = parse_instant_us("2024-10-24T00:00+02:00") // 1_000_000
    links = [(midnight + 3600 * hour, hour % 3, 3) for hour in range(72)]
    options = {"window": "1d", "timezone": "Europe/Paris", "model": "persistence"}
    day = "2024-10-27 00:00 CEST to 2024-10-28 00:00 CET (Europe/Paris)"
    assert streampred.predict(links, at="2024-10-27", **options).title == f"Forecast for {day}"
    horizon = streampred.predict(links, at="2024-10-27", horizon="2d", **options)
    assert "2024-10-29 00:00 CET (Europe/Paris)" in horizon._repr_html_()
    assert "<td>2024-10-28 00:00</td>" in horizon._repr_html_()
    summary = repr(streampred.inspect(links, timezone="Europe/Paris"))
    assert "from 2024-10-24 00:00 to 2024-10-26 23:00 CEST (Europe/Paris)" in summary


def test_times_with_a_numeric_epoch_are_displayed_as_dates(tmp_path):
    engine = streampred.Engine("1h", timezone="Europe/Paris", model="persistence")
    [forecast] = engine.run([(60, "a", "b")], epoch=0)
    assert forecast.start == 3600
    engine.save(tmp_path)
    title = "Forecast for 1970-01-01 02:00 to 1970-01-01 03:00 CET (Europe/Paris)"
    assert forecast.title == streampred.Engine.load(tmp_path).forecast().title == title
