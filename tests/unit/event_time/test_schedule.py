"""Window boundaries, including calendar days across daylight saving changes."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streampred import Engine, InputError, backtest
from streampred.event_time.schedule import Schedule

HOUR_S = 3600
ZONES = ["Europe/Paris", "America/Santiago", "Australia/Lord_Howe", "Asia/Kolkata"]


@pytest.mark.parametrize(
    ("window", "expected_s"),
    [
        ("90s", 90),
        ("15m", 900),
        ("1.5h", 5400),
        ("1d", 86400),
        ("1w", 604800),
        ("20", 20),
        (0.25, 0.25),
    ],
)
def test_window_units(window, expected_s):
    assert Schedule(window).window_us == expected_s * 1_000_000


def test_daily_windows_are_calendar_days_across_a_daylight_saving_change():
    zone = ZoneInfo("Europe/Paris")
    start_s = int(datetime(2024, 3, 30, tzinfo=zone).timestamp())
    links = [(t, 1, 2) for t in range(start_s, start_s + 70 * HOUR_S, HOUR_S)]
    forecasts = list(Engine("1d", model="persistence", timezone="Europe/Paris").run(links))
    assert [datetime.fromtimestamp(forecast.start, zone).hour for forecast in forecasts] == [0] * 3
    assert [(forecast.end - forecast.start) // HOUR_S for forecast in forecasts] == [23, 24, 24]
    assert [forecast[1, 2] for forecast in forecasts] == pytest.approx([23, 24, 23])


@pytest.mark.parametrize(
    ("timezone", "expected"),
    [("America/New_York", datetime(2024, 4, 1)), (None, datetime(2024, 3, 28))],
)
def test_weeks_start_on_monday_with_a_timezone_and_at_the_epoch_without(timezone, expected):
    engine = Engine("1w", model="persistence", timezone=timezone)
    assert next(engine.run([("2024-03-26T12:00", 1, 2)])).start == expected


@pytest.mark.parametrize("timezone", ZONES)
def test_daily_windows_over_a_year_score_each_link_once(timezone):
    links = [(t, 1, 2) for t in range(1_704_067_200, 1_735_689_600, 1800)]
    report = backtest(links, "1d", model="persistence", timezone=timezone)
    assert report.appeared == sum(t >= report.history[0].start_us / 1e6 for t, _, _ in links)
    assert report.f_score > 0.99


@given(st.sampled_from(ZONES), st.sampled_from(["1d", "3d", "1w"]), st.integers(0, 2 * 10**9))
def test_the_next_boundary_is_the_first_after_the_time(timezone, step, time_s):
    schedule, time_us = Schedule(step, timezone=timezone), time_s * 1_000_000
    index = schedule.find_index_after(time_us)
    assert schedule.get_boundary_us(index - 1) <= time_us < schedule.get_boundary_us(index)


def test_an_ambiguous_local_time_is_rejected():
    engine = Engine("1h", model="persistence", timezone="Europe/Paris")
    with pytest.raises(InputError, match="clocks change"):
        engine.update("2024-10-27T02:30", 1, 2)
    with pytest.raises(InputError, match="clocks change"):
        engine.update_many(["2024-10-27T02:30"], [1], [2])
