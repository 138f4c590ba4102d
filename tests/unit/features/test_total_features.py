"""Compares the volume and the features of the total with direct sums over the links."""

import numpy as np
import pytest

from streampred.data import Links
from streampred.event_time import DayCalendar, Schedule
from streampred.features.quantization import STEPS_PER_UNIT
from streampred.features.total import TOTAL_FEATURE_IDS, TotalFeatures
from streampred.features.volume import Volume
from streampred.times import DAY_US, HOUR_US, SECOND_US, WEEK_US

MONDAY = 19_723  # 1 January 2024
START_US = MONDAY * DAY_US


def draw_times_us(seed, end_us, count=20_000):
    times_us = np.random.default_rng(seed).integers(START_US, end_us, count)
    return np.r_[START_US, np.sort(times_us)]


def build_features(schedule, times_us):
    features = TotalFeatures(schedule)
    for part_us in np.array_split(times_us, 3):
        features.add_links(Links(part_us, part_us, part_us))
    return features


def compute_rates(features, time_us, start_us, window_us):
    """Return each feature times the baseline, which is a rate plus the floor for link counts."""
    features.set_clock(time_us)
    [row], _ = features.compute_features(time_us, [(start_us, start_us + window_us)])
    values = np.exp((row + np.float64(row[0])) / STEPS_PER_UNIT)
    return dict(zip(TOTAL_FEATURE_IDS, values, strict=True))


def count_links(times_us, start_us, length_us):
    return np.count_nonzero((start_us <= times_us) & (times_us < start_us + length_us))


@pytest.mark.parametrize("window_us", [900 * SECOND_US, HOUR_US, 6 * HOUR_US, DAY_US])
@pytest.mark.parametrize("lead_days", [0, 2, 16])
def test_lookbacks_equal_direct_sums(window_us, lead_days):
    """Day 24 is a holiday and day 17 is excluded, so neither counts. Some links arrive late."""
    calendar = DayCalendar(None, {MONDAY + 24: "holiday"})
    schedule = Schedule(window_us / SECOND_US, calendar=calendar)
    schedule.exclude_periods([(START_US + 17 * DAY_US, START_US + 18 * DAY_US)])
    time_us = START_US + 29 * DAY_US
    times_us = draw_times_us(lead_days, time_us)
    is_late = np.arange(len(times_us)) % 50 == 1
    features = build_features(schedule, np.r_[times_us[~is_late], times_us[is_late]])
    rates = compute_rates(features, time_us, time_us + lead_days * DAY_US, window_us)

    def average_days(days, cycle_count, power):
        counts = [count_links(times_us, START_US + day * DAY_US, window_us) for day in days]
        weights = (1 - 2 / cycle_count) ** np.arange(min(len(counts), cycle_count))
        return np.average(np.power(counts[:cycle_count], power), weights=weights) ** (1 / power)

    days = [day for day in range(28, -1, -1) if day not in (17, 24)]
    workdays = [day for day in days if day % 7 < 5]
    weekdays = [day for day in days if day % 7 == (29 + lead_days) % 7]
    expected = {
        "previous_day": average_days(days[:1], 8, 1),
        "daily": average_days(days, 8, 0.5),
        "day_type": average_days(workdays, 16, 0.5),
        "day_type_mean": average_days(workdays, 16, 1),
        "previous_week": average_days(weekdays[:1], 8, 1),
        "weekly": average_days(weekdays, 8, 0.5),
        "weekly_mean": average_days(weekdays, 8, 1),
    } | {
        f"window_lag_{lag}": count_links(times_us, time_us - (lag + 1) * window_us, window_us)
        for lag in range(4)
    }
    floor = 0.3 + 0.005 * (rates["long_term_rate"] - 0.3) / 1.005
    actual = {name: rates[name] - floor for name in expected}
    assert actual == pytest.approx(expected, rel=0.004)


@pytest.mark.parametrize("window_us", [SECOND_US, 60 * SECOND_US, HOUR_US, WEEK_US])
def test_features_do_not_depend_on_other_periods_or_on_skipped_boundaries(window_us):
    schedule = Schedule(window_us / SECOND_US, origin=START_US // SECOND_US)
    time_us = START_US + 60 * window_us
    times_us = draw_times_us(0, time_us, 2000)
    stepped = TotalFeatures(schedule)
    for boundary_us in range(START_US + window_us, time_us + 1, window_us):
        part_us = times_us[(boundary_us - window_us <= times_us) & (times_us < boundary_us)]
        stepped.add_links(Links(part_us, part_us, part_us))
        stepped.set_clock(boundary_us)
    (direct := build_features(schedule, times_us)).set_clock(time_us)
    periods_us = [(time_us + i * window_us, time_us + (i + 1) * window_us) for i in range(30)]
    rows, _ = stepped.compute_features(time_us, periods_us)
    for i in (0, 1, 29):
        assert direct.compute_features(time_us, [periods_us[i]])[0][0].tolist() == rows[i].tolist()


def test_volume_of_format_4_keeps_its_history():
    time_us, bin_us = START_US + 7 * WEEK_US, HOUR_US // 4
    times_us = draw_times_us(1, time_us)
    bins = np.zeros(5 * WEEK_US // bin_us + 2)
    indices = times_us // bin_us
    np.add.at(bins, indices[indices > indices[-1] - len(bins)] % len(bins), 1)
    bounds = np.array([times_us[0], times_us[-1], indices[-1]])
    features = TotalFeatures(Schedule("1h"))
    features.import_state(
        {"volume": Volume(bins, np.ones(7), bounds, bin_us, HOUR_US), "shift_us": 0}
    )
    rates = compute_rates(features, time_us, time_us, HOUR_US)
    counts = [count_links(times_us, time_us - weeks * WEEK_US, HOUR_US) for weeks in range(1, 6)]
    floor = 0.3 + 0.005 * (rates["long_term_rate"] - 0.3) / 1.005
    expected = np.average(counts, weights=0.75 ** np.arange(5))
    assert rates["weekly_mean"] - floor == pytest.approx(expected, rel=0.004)
    assert rates["scored_window_count"] / np.sqrt(rates["baseline"]) > 40
