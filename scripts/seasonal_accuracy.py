"""Measures the default model against simple baselines on every stream, and over a horizon."""

import argparse
import multiprocessing
import os
import time
from collections import Counter
from datetime import datetime
from zoneinfo import ZoneInfo

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the pool already uses every core

import holidays
import numpy as np
import polars as pl

import reporting
import shared_data
from streampred import Engine, Ewma, backtest

HOUR, DAY, WEEK = 3600, 86400, 604800
METRO_OPTIONS = {"directed": True, "self_loops": "keep", "count": "count"}
# The streams that the initial weights were not trained on, other than those of the suite.
OTHER_CASES = [
    ("hangzhou_metro", 1800, METRO_OPTIONS),
    ("edinburgh_bikes", HOUR, {"directed": True}),
    ("edinburgh_bikes", DAY, {"directed": True}),
    ("mathoverflow", WEEK, {}),
    ("math_tags", WEEK, {}),
    ("dblp_htne", 365 * DAY, {}),
]
BASELINES = {name: name for name in ("persistence", "seasonal_naive", "seasonal_mean")}
BASELINES |= {f"ewma {memory:g}": Ewma(memory) for memory in (0.125, 0.25, 0.5, 1, 2, 4, 16, 64)}
HORIZON_STREAMS = ("highschool2012", "hospital", "malawi")
HOLIDAY_CASES = [
    ("mit_reality", HOUR, "US", "America/New_York"),
    ("mit_reality", DAY, "US", "America/New_York"),
    ("edinburgh_bikes", DAY, "GB-SCT", "Europe/London"),
    ("mathoverflow", DAY, "US", "UTC"),
]
LEADS = (0, 1, 2, 5, 11, 17, 23)  # in hours


def run_backtest(name: str, window: int, **options):
    path = shared_data.get_stream_path(name)
    return backtest(path, window, columns="t,u,v", **options)


def measure_metro_error(lead: int) -> float:
    """Return the RMSE over the last 180 windows that have trips."""
    windows = run_backtest("hangzhou_metro", 1800, lead=lead, **METRO_OPTIONS).per_window()
    sums = windows.filter(pl.col("appeared") > 0).tail(180).select("squared_error", "cells").sum()
    return (sums["squared_error"] / sums["cells"]).sqrt().item()


def compare_with_baselines(name: str, window: int, options: dict) -> tuple[str, float, float]:
    """Return the best baseline, its F and that of the default model."""
    scores = {
        label: run_backtest(name, window, model=model, **options).f_score
        for label, model in BASELINES.items()
    }
    best = max(scores, key=scores.get)
    return best, scores[best], run_backtest(name, window, **options).f_score


def compare_with_dedicated_runs(name: str) -> list[float]:
    reports = run_backtest(name, HOUR, horizon=DAY).by_lead
    return [
        reports[lead * HOUR].f_score / run_backtest(name, HOUR, lead=lead * HOUR).f_score
        for lead in LEADS
    ]


def sum_daily_forecasts(name: str, options: dict) -> tuple[float, float]:
    """Return the summed hourly forecasts from each midnight, over the daily ones and the links."""
    sums = Counter()
    for window, horizon in ((HOUR, DAY), (DAY, None)):

        def add_window(forecast, outcome, window=window) -> None:
            if forecast.issued_us % (DAY * 10**6) == 0:
                sums[window] += forecast.prediction.expected.sum() + forecast.unlisted
                sums["actual"] += outcome.appeared.total * (window == DAY)

        run_backtest(name, window, horizon=horizon, on_score=add_window, **options)
    return sums[HOUR] / sums[DAY], sums[HOUR] / sums["actual"]


def measure_holiday_error(name: str, window: int, country: str, timezone: str) -> float:
    """Return the total's absolute error on public holidays, with `holidays` over that without."""
    dates, errors = holidays.country_holidays(*country.split("-")), Counter()
    for code in (country, None):

        def add_window(forecast, outcome, code=code) -> None:
            day = datetime.fromtimestamp(forecast.start, ZoneInfo(timezone)).date()
            errors[code] += abs(forecast.total - outcome.appeared.total) * (day in dates)

        run_backtest(name, window, holidays=code, timezone=timezone, on_score=add_window)
    return errors[country] / errors[None]


def measure_horizon_cost(name: str, window: int, options: dict) -> list[float]:
    """Return the time of 24 windows over that of one: for a forecast, and for a whole backtest."""

    def measure_seconds(function, repeat_count: int) -> float:
        times = [time.perf_counter()]
        for _ in range(repeat_count):
            function()
            times.append(time.perf_counter())
        return float(np.diff(times).min())

    options = dict(options)
    input_options = {"columns": "t,u,v", "count": options.pop("count", None)}
    engine = Engine(window, **options)
    for _ in engine.run(shared_data.get_stream_path(name), finish=False, **input_options):
        pass
    options["count"] = input_options["count"]
    return [
        measure_seconds(lambda: engine.forecast_horizon(24 * window), 20)
        / measure_seconds(engine.forecast, 20),
        measure_seconds(lambda: run_backtest(name, window, horizon=24 * window, **options), 1)
        / measure_seconds(lambda: run_backtest(name, window, **options), 1),
    ]


def report_baselines(pool, targets: reporting.Targets) -> None:
    cases = [(name, window, {}) for name, window, _ in shared_data.read_suite()] + OTHER_CASES
    reporting.print_heading("Pooled F", "Case", "Best baseline", "Its F", "adaptive", "Ratio")
    results = pool.starmap(compare_with_baselines, cases, 1)
    for (name, window, _), (label, baseline, score) in zip(cases, results, strict=True):
        reporting.print_row([f"{name} {window} s", label, baseline, score, score / baseline])
    ratios = [score / baseline for _, baseline, score in results]
    targets.add_lower_bound("adaptive over the best baseline, worst case", min(ratios), 1.03)


def report_metro(pool, targets: reporting.Targets) -> None:
    errors = pool.map(measure_metro_error, (0, HOUR))
    targets.add_upper_bound("hangzhou_metro RMSE", errors[0], 3.25)
    targets.add_upper_bound("hangzhou_metro RMSE, lead 1h", errors[1], 3.36)


def report_leads(pool, targets: reporting.Targets) -> None:
    reporting.print_heading("F of a horizon over a dedicated run", "Stream", *map(str, LEADS))
    results = pool.map(compare_with_dedicated_runs, HORIZON_STREAMS, 1)
    for name, ratios in zip(HORIZON_STREAMS, results, strict=True):
        reporting.print_row([name, *ratios])
    targets.add_lower_bound("Horizon over a dedicated run, worst", np.min(results), 0.98)


def report_sums(pool, targets: reporting.Targets) -> None:
    cases = [("edinburgh_bikes", {"directed": True}), ("highschool2012", {}), ("malawi", {})]
    reporting.print_heading("Summed hourly forecasts", "Stream", "Over daily", "Over actual")
    results = pool.starmap(sum_daily_forecasts, cases, 1)
    for (name, _), ratios in zip(cases, results, strict=True):
        reporting.print_row([name, *map(float, ratios)])
    targets.add_upper_bound("Summed hours, worst error", np.abs(np.subtract(results, 1)).max(), 0.1)


def report_holidays(pool, targets: reporting.Targets) -> None:
    reporting.print_heading("The total's error on holidays", "Case", "Named over unnamed")
    ratios = pool.starmap(measure_holiday_error, HOLIDAY_CASES, 1)
    for (name, window, *_), ratio in zip(HOLIDAY_CASES, ratios, strict=True):
        reporting.print_row([f"{name} {window} s", ratio])
    targets.add_upper_bound("Error with named holidays, best case", min(ratios), 0.5)


def report_cost(_pool, targets: reporting.Targets) -> None:
    reporting.print_heading("Time of 24 windows over one", "Stream", "Forecast", "Backtest")
    results = []
    for case in (
        ("hospital", HOUR, {}),
        ("malawi", HOUR, {}),
        ("wikipedia", DAY, {}),
        OTHER_CASES[0],
    ):
        results.append(measure_horizon_cost(*case))
        reporting.print_row([case[0], *results[-1]])
    targets.add_upper_bound("Time of 24 windows over one, worst", np.max(results), 8)


PARTS = {
    "baselines": report_baselines,
    "metro": report_metro,
    "leads": report_leads,
    "sums": report_sums,
    "holidays": report_holidays,
    "cost": report_cost,
}


def main() -> None:
    arguments = reporting.parse_arguments(argparse.ArgumentParser(description=__doc__), PARTS)
    shared_data.exit_if_missing()
    targets = reporting.Targets()
    with multiprocessing.get_context("spawn").Pool() as pool:
        for part in arguments.parts:
            PARTS[part](pool, targets)
    targets.print_and_exit()


if __name__ == "__main__":
    main()
