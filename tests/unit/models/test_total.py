"""The forecast of the total on simulated commuter volumes, at several leads and on holidays."""

from types import SimpleNamespace

import numpy as np
import pytest

from streampred.data import Links
from streampred.event_time import DayCalendar, Schedule
from streampred.models.total import TotalForecaster, TotalMemo
from streampred.times import DAY_US, HOUR_US

MONDAY = 19_723  # 1 January 2024
HOURS = np.arange(24) + 0.5
WORKDAY_RATES = 0.05 + 2 * np.exp(-((HOURS - 8.5) ** 2)) + 2 * np.exp(-((HOURS - 17.5) ** 2) / 3)
WEEKEND_RATES = 0.05 + 0.4 * np.exp(-((HOURS - 14) ** 2) / 16)
HOLIDAYS = [15, 24, 30]
CALENDAR = DayCalendar(None, {MONDAY + day: "holiday" for day in HOLIDAYS})


def simulate_counts(day_count, scale=100, holiday_rates=None):
    """Return the links by day and hour."""
    rates = np.where(np.arange(day_count)[:, None] % 7 < 5, WORKDAY_RATES, WEEKEND_RATES)
    if holiday_rates is not None:
        rates[HOLIDAYS] = holiday_rates
    return np.random.default_rng(0).poisson(scale * rates)


def forecast_totals(counts, leads=(0,), window_hours=1, calendar=None):
    """Return `Total` fields by issuing window and lead. Only the first lead is learned from."""
    window_us = window_hours * HOUR_US
    schedule = Schedule(f"{window_hours}h", calendar=calendar)
    forecaster, memo, rows = TotalForecaster(schedule, np.random.default_rng(0)), None, []
    for i, hourly_counts in enumerate(counts.reshape(-1, window_hours)):
        time_us, hours = MONDAY * DAY_US + (i + 1) * window_us, np.flatnonzero(hourly_counts)
        if len(hours):
            times_us = time_us - window_us + hours * HOUR_US + HOUR_US // 6
            forecaster.add_links(Links(times_us, hours, hours, counts=hourly_counts[hours]))
        linked = SimpleNamespace(total=int(hourly_counts.sum()))
        if memo:
            forecaster.learn_total(memo, linked.total)
        forecaster.set_clock(time_us)
        observation = SimpleNamespace(from_us=time_us - window_us, time_us=time_us, linked=linked)
        starts_us = [time_us + lead * window_us for lead in leads]
        results = forecaster.predict_totals(observation, [(us, us + window_us) for us in starts_us])
        rows.append([total for total, _ in results])
        memo = results[0][1]
    return SimpleNamespace(**dict(zip(results[0][0]._fields, np.moveaxis(rows, 2, 0), strict=True)))


def compute_daily_errors(counts, window_hours, calendar):
    medians = forecast_totals(counts, (0,), window_hours, calendar).median[:-1, 0]
    actual = counts.reshape(-1, window_hours).sum(axis=1)
    return np.abs(np.r_[0, medians] - actual).reshape(len(counts), -1).sum(axis=1)


def test_mean_is_precise_at_leads_that_were_never_scored():
    counts, leads = simulate_counts(42, scale=5000).ravel(), (0, 1, 5, 23, 24 * 20 + 9)
    totals, issued = forecast_totals(counts[: 21 * 24], leads), np.arange(14 * 24, 21 * 24)
    for i, lead in enumerate(leads):
        actual, means = counts[issued + 1 + lead], totals.mean[issued, i]
        assert means.sum() == pytest.approx(actual.sum(), rel=0.05)
        assert np.abs(means - actual).sum() < 0.07 * actual.sum()
        assert np.mean((totals.low[issued, i] <= actual) & (actual <= totals.high[issued, i])) > 0.7


@pytest.mark.parametrize("window_hours", [1, 24])
@pytest.mark.parametrize("holiday_rates", [WEEKEND_RATES, 0], ids=["like_weekends", "closed"])
def test_calendar_halves_the_error_on_holidays(window_hours, holiday_rates):
    counts = simulate_counts(33, holiday_rates=holiday_rates)
    errors, unaware_errors = (
        compute_daily_errors(counts, window_hours, c) for c in (CALENDAR, None)
    )
    assert errors[HOLIDAYS].sum() < 0.5 * unaware_errors[HOLIDAYS].sum()
    later_days = [16, 22, 25, 31]  # a day or a week after a holiday
    assert errors[later_days].sum() < unaware_errors[later_days].sum()


def test_stream_that_ignores_holidays_is_learned_from_the_first_one():
    counts = simulate_counts(32)
    errors = compute_daily_errors(counts, 24, CALENDAR)
    assert errors[HOLIDAYS[1:]].sum() < 0.12 * counts[HOLIDAYS[1:]].sum()


@pytest.mark.parametrize("size", [1, 50])
def test_nightly_job_is_expected_after_six_nights(size):
    counts = np.zeros((7, 24), int)
    counts[:, 2] = size
    totals = forecast_totals(counts)
    assert totals.chance[6 * 24 + 1, 0] > 0.85
    assert totals.mean[6 * 24 + 1, 0] == pytest.approx(size, rel=0.2)
    assert totals.mean[6 * 24 + 2 :, 0].sum() < 0.3 * size


def test_memo_of_format_4_is_ignored():
    forecaster = TotalForecaster(Schedule("1h"), np.random.default_rng(0))
    forecaster.learn_total(TotalMemo(np.zeros((1, 60), np.int16), *np.zeros((2, 15)), None), 5)
    assert forecaster.export_state()["learner"]["example_count"] == 0
