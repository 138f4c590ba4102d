"""Measures how often the intervals of a comparison cover the truth, and what they cost."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl
from scipy.signal import lfilter

import streampred
from reporting import Targets, parse_arguments, print_heading, print_row
from shared_data import exit_if_missing, get_stream_path

NODE_COUNT, TRUTH_WINDOW_COUNT = 12, 100_000
CASES = ((100, 0.0), (100, 0.5), (100, 0.8), (400, 0.8), (400, 0.9))
TIMED_TRACES = (("hospital", "1h"), ("highschool2012", "1h"), ("collegemsg", "1d"))
TIMED_MODELS = ("adaptive", "linear")
SCORES = ("f_score", "average_precision", "rmse", "log_loss")
MIN_COVERAGE, MAX_COVERAGE, MAX_TIME_RATIO = 0.92, 0.98, 1.2

US, VS = np.triu_indices(NODE_COUNT, 1)
RATES = np.geomspace(0.05, 3, len(US))


def compare_simulation(window_count: int, correlation: float, seed: int) -> streampred.Comparison:
    """Compare persistence with a constant forecast, while all rates follow one AR(1) process."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(0, 0.4 * (1 - correlation**2) ** 0.5, 200 + window_count)
    factors = np.exp(lfilter([1], [1, -correlation], noise)[200:])
    counts = rng.poisson(factors[:, None] * RATES)
    windows, pairs = np.indices(counts.shape).reshape(2, -1)
    cells = pl.DataFrame({"t": 60 * windows, "u": US[pairs], "v": VS[pairs], "n": counts.ravel()})
    constant = cells.select("u", "v", start="t", expected=RATES[pairs])
    return streampred.compare_models(
        cells.filter(pl.col("n") > 0), 60, ["persistence"], constant, count="n", min_links=0
    )


def list_estimates(comparison: streampred.Comparison) -> np.ndarray:
    """Return the value and the bounds of each score of persistence, then of each difference."""
    estimates = comparison[0].estimates, comparison[1].differences
    return np.array([by_score[name] for by_score in estimates for name in SCORES])


def measure_coverage(window_count: int, correlation: float, trial_count: int) -> list[float]:
    truth = list_estimates(compare_simulation(TRUTH_WINDOW_COUNT, correlation, 0))[:, 0]
    trials = np.array(
        [
            list_estimates(compare_simulation(window_count, correlation, seed))
            for seed in range(1, 1 + trial_count)
        ]
    )
    return ((trials[..., 1] <= truth) & (truth <= trials[..., 2])).mean(axis=0).tolist()


def measure_time_ratio(name: str, window: str, model: str) -> float:
    """Return the median time of a comparison over that of the backtest just before it."""

    def measure_seconds(function: Callable[..., object]) -> float:
        started_at = time.perf_counter()
        function(get_stream_path(name), window, model=model)
        return time.perf_counter() - started_at

    backtest = partial(streampred.backtest, columns="t,u,v")
    compare = partial(streampred.compare_models, columns="t,u,v")
    return statistics.median(
        1 / measure_seconds(backtest) * measure_seconds(compare) for _ in range(9)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    arguments, targets = parse_arguments(parser, ("coverage", "time")), Targets()
    if "coverage" in arguments.parts:
        columns = *SCORES, *(f"{name} difference" for name in SCORES)
        print_heading("Coverage of 95% intervals", "Windows", "Correlation", *columns)
        shares = []
        for case in CASES:
            shares += (case_shares := measure_coverage(*case, arguments.trials))
            print_row([*case, *case_shares])
        targets.add_lower_bound("Lowest coverage", min(shares), MIN_COVERAGE)
        targets.add_upper_bound("Highest coverage", max(shares), MAX_COVERAGE)
    if "time" in arguments.parts:
        exit_if_missing()
        print_heading("Time of a comparison over that of a backtest", "Case", *TIMED_MODELS)
        for name, window in TIMED_TRACES:
            ratios = [measure_time_ratio(name, window, model) for model in TIMED_MODELS]
            print_row([f"{name} {window}", *ratios])
            targets.add_upper_bound(f"Time ratio, {name}", max(ratios), MAX_TIME_RATIO)
    targets.print_and_exit()


if __name__ == "__main__":
    main()
