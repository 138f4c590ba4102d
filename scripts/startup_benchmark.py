"""The time of each command with no compiled code cached. Run it on an idle machine."""

import argparse
import os
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import reporting
from benchmark import COMMAND, capture_stdout

ROOT = Path(__file__).resolve().parents[1]
TARGET_S, TARGET_SPEEDUP = 8, 2
ARGUMENTS = {
    "demo": "",
    "backtest": "links.csv --window 1h",
    "predict": "links.csv --window 1h",
    "run": "links.csv --window 1h --to forecasts.csv",
    "recommend": "links.csv",
}


def time_first_use(name: str, checkout: Path) -> float:
    search_path = os.pathsep.join(map(str, [checkout, checkout / "connectors"]))
    with tempfile.TemporaryDirectory() as cache_directory:
        started = time.perf_counter()
        command = [*COMMAND, name, *ARGUMENTS[name].split()]
        capture_stdout(command, NUMBA_CACHE_DIR=cache_directory, PYTHONPATH=search_path)
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--earlier", type=Path, help="the checkout of a commit to compare with")
    options, targets = reporting.parse_arguments(parser, list(ARGUMENTS)), reporting.Targets()
    earlier = options.earlier and options.earlier.resolve()
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        capture_stdout([*COMMAND, "simulate", "--days", 5, "--to", "links.csv"])
        for name in options.parts:
            seconds = time_first_use(name, ROOT)
            targets.add_upper_bound(f"First {name}, s", seconds, TARGET_S)
            if earlier:
                speedup = time_first_use(name, earlier) / seconds
                targets.add_lower_bound(f"First {name}, speed-up", speedup, TARGET_SPEEDUP)
    targets.print_and_exit()


if __name__ == "__main__":
    main()
