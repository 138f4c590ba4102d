"""Measures speed and memory against the reference baseline. Run it on an idle machine."""

import argparse
import functools
import importlib.util
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

import polars as pl

import reporting
import shared_data
import streampred
from streampred.evaluation.backtest.backtest import backtest_models
from streampred.times.durations import SECOND_US, format_duration
from streampred_connectors.bounded_input import BoundedInput

HOUR, DAY, WEEK = 3600, 86400, 604800
LOADS = {"dense": (305, 22_000_000, 28), "wide": (1_000_000, 20_000_000, 28)}
CASES = [("mit_reality", HOUR), ("email_eu_core", DAY), ("mathoverflow", WEEK), ("math_tags", WEEK)]
CASES += [(load, window) for load in LOADS for window in (HOUR, DAY)]
BASELINE = shared_data.SHARED_DIRECTORY / "tools" / "baseline.py"
COMMAND = [sys.executable, "-m", "streampred"]


def measure_best_seconds(function: Callable[[], object], budget_seconds: float = 4.0) -> float:
    """Return the shortest time of up to five calls, starting none after `budget_seconds`."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < budget_seconds:
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return min(times)


def measure_peak_megabytes(command: list[object]) -> float:
    # A child inherits its parent's peak RSS, so a small intermediate process runs the command.
    script = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(capture_stdout([sys.executable, "-c", script, *command])) * 1024 / 1e6


def capture_stdout(command: list[object], **variables: str) -> str:
    """Run `command` with additional environment `variables`, and return its stdout."""
    arguments, env = list(map(str, command)), os.environ | variables
    return subprocess.run(arguments, check=True, capture_output=True, text=True, env=env).stdout


def time_baseline(path: Path, window: int) -> float:
    spec = importlib.util.spec_from_file_location("baseline", BASELINE)
    baseline = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(baseline)
    return measure_best_seconds(lambda: baseline.linear_index_f(*baseline.read(path), window))


def read_all_links(path: Path) -> None:
    deque(BoundedInput(path).read_unordered(), maxlen=0)


class Benchmark:
    """The parts of the benchmark. Generated load files are cached in `load_directory`."""

    def __init__(self, load_directory: Path) -> None:
        self.load_directory = load_directory
        self.targets = reporting.Targets()

    def get_trace_path(self, name: str) -> Path:
        """Return the path of a public stream or of one of `LOADS`, generating it if needed."""
        if name not in LOADS:
            return shared_data.get_stream_path(name)
        path = self.load_directory / f"{name}.tsv"
        if not path.exists():
            capture_stdout([sys.executable, BASELINE.with_name("make_load.py"), path, *LOADS[name]])
        return path

    def time_backtest(
        self, name: str, window: int, model: str = "linear", **settings: object
    ) -> float:
        run = functools.partial(
            streampred.backtest, self.get_trace_path(name), window, columns="t,u,v"
        )
        return measure_best_seconds(lambda: run(model=model, **settings))

    def measure_backtests(self) -> None:
        time_baseline(self.get_trace_path("hospital"), HOUR)  # compile the kernels before timing
        backtest_models(
            self.get_trace_path("hospital"), HOUR, ["linear", "adaptive"], columns="t,u,v"
        )
        reporting.print_heading(
            "Backtest, reading included",
            "Case",
            "Baseline, s",
            "linear, s",
            "Ratio",
            "adaptive, s",
            "Ratio",
        )
        ratios = {"linear": [], "adaptive": []}
        for name, window in CASES:
            baseline_seconds = time_baseline(self.get_trace_path(name), window)
            cells = [f"{name} {format_duration(window * SECOND_US)}", f"{baseline_seconds:.2f}"]
            for model, model_ratios in ratios.items():
                seconds = self.time_backtest(name, window, model)
                model_ratios.append(baseline_seconds / seconds)
                cells += [f"{seconds:.2f}", f"{model_ratios[-1]:.1f}"]
            reporting.print_row(cells)
        for model, min_mean, min_ratio in (("linear", 12, 7), ("adaptive", 3.5, 2)):
            label, mean = f"{model} over the baseline", geometric_mean(ratios[model])
            self.targets.add_lower_bound(f"{label}, geometric mean", mean, min_mean)
            self.targets.add_lower_bound(f"{label}, worst case", min(ratios[model]), min_ratio)

    def measure_updates(self) -> None:
        def update_in_batch(*columns: object) -> None:
            streampred.Engine("1d", model="linear").update_many(*columns)

        def update_per_link(*columns: list[int]) -> None:
            update = streampred.Engine("1d", model="linear").update
            for t, u, v in zip(*columns, strict=True):
                update(t, u, v)

        for name, target in (("dense", 20), ("wide", 4)):
            frame = pl.read_csv(self.get_trace_path(name), separator="\t", has_header=False)
            arrays = [column.to_numpy(writable=True) for column in frame]
            rate = (
                len(frame) / measure_best_seconds(functools.partial(update_in_batch, *arrays)) / 1e6
            )
            self.targets.add_lower_bound(f"update_many on {name}, M links/s", rate, target)
            lists = [array.tolist() for array in arrays]
            rate = (
                len(frame)
                / measure_best_seconds(functools.partial(update_per_link, *lists), 15)
                / 1e6
            )
            self.targets.add_lower_bound(f"update on {name}, M links/s", rate, 2.5)

    def measure_sliding_windows(self) -> None:
        for name in ("mit_reality", "dense", "wide"):
            cost = self.time_backtest(name, HOUR, step="5m") / self.time_backtest(name, HOUR)
            self.targets.add_upper_bound(
                f"Step 5m over step 1h on {name}, times the cost", cost, 12
            )

    def measure_reading(self) -> None:
        variants = {
            "integer ids": {},
            "text ids": {column: pl.format("badge-{}", column) for column in "uv"},
            "ISO times": {"t": pl.from_epoch("t").dt.to_string("%Y-%m-%dT%H:%M:%SZ")},
        }
        reporting.print_heading(
            "Reading text, in million rows a second",
            "File",
            "polars",
            "streampred",
            "Ratio",
            "Time",
            "Memory",
        )
        for load, (variant, columns) in itertools.product(LOADS, variants.items()):
            frame = pl.read_csv(
                self.get_trace_path(load),
                separator="\t",
                has_header=False,
                new_columns=["t", "u", "v"],
            )
            frame = frame.head(20_000_000).with_columns(**columns)
            with tempfile.TemporaryDirectory() as directory:
                paths = large_path, small_path = (
                    Path(directory, "large.csv"),
                    Path(directory, "small.csv"),
                )
                row_count = len(frame)
                frame.write_csv(large_path)
                frame.head(row_count // 10).write_csv(small_path)
                del frame
                polars_seconds = measure_best_seconds(functools.partial(pl.read_csv, large_path))
                large_seconds, small_seconds = (
                    measure_best_seconds(functools.partial(read_all_links, path)) for path in paths
                )
                arguments = ["--window", "1h", "--model", "persistence"]
                large_mb, small_mb = (
                    measure_peak_megabytes([*COMMAND, "backtest", path, *arguments])
                    for path in paths
                )
            rates = [
                f"{row_count / seconds / 1e6:.1f}" for seconds in (polars_seconds, large_seconds)
            ]
            reporting.print_row(
                [
                    f"{load}, {variant}",
                    *rates,
                    f"{polars_seconds / large_seconds:.2f}",
                    f"{large_seconds / small_seconds:.1f}",
                    f"{large_mb / small_mb:.2f}",
                ]
            )
            self.targets.add_lower_bound(
                f"Reading {load} with {variant}, over polars", polars_seconds / large_seconds, 0.6
            )

    def measure_memory(self) -> None:
        wide = self.get_trace_path("wide")
        for window in (HOUR, DAY):
            baseline_mb = measure_peak_megabytes(
                [sys.executable, BASELINE, wide, window, "--timing-only"]
            )
            peak_mb = measure_peak_megabytes(
                [*COMMAND, "backtest", wide, "--window", window, "--model", "linear"]
            )
            label = (
                f"Peak memory on wide {window // HOUR}h: {peak_mb:.0f} MB over {baseline_mb:.0f} MB"
            )
            self.targets.add_upper_bound(label, peak_mb / baseline_mb, 0.5)
            peak_mb = measure_peak_megabytes([*COMMAND, "backtest", wide, "--window", window])
            self.targets.add_upper_bound(
                f"Peak memory on wide {window // HOUR}h with adaptive, MB", peak_mb, 2000
            )

    def measure_startup(self) -> None:
        command = [*COMMAND, "backtest", self.get_trace_path("highschool2012"), "--window", "1h"]
        (run := functools.partial(capture_stdout, command))()  # startup_benchmark.py times this one
        self.targets.add_upper_bound(
            "A backtest of highschool2012, s", measure_best_seconds(run), 2
        )
        self.targets.add_upper_bound(
            "--help, s", measure_best_seconds(lambda: capture_stdout([*COMMAND, "--help"])), 0.3
        )


def main() -> None:
    parts = {
        "backtests": Benchmark.measure_backtests,
        "updates": Benchmark.measure_updates,
        "sliding": Benchmark.measure_sliding_windows,
        "reading": Benchmark.measure_reading,
        "memory": Benchmark.measure_memory,
        "startup": Benchmark.measure_startup,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loads", type=Path, help="keep the two load files (900 MB) here")
    arguments = reporting.parse_arguments(parser, parts)
    shared_data.exit_if_missing()
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark = Benchmark(arguments.loads or Path(temporary_directory))
        benchmark.load_directory.mkdir(parents=True, exist_ok=True)
        for part in arguments.parts:
            parts[part](benchmark)
    benchmark.targets.print_and_exit()


if __name__ == "__main__":
    main()
