"""Measures the gain from each feature group by retraining and backtesting without it."""

import argparse
import functools
import multiprocessing
from pathlib import Path
from statistics import geometric_mean

import train_weights  # isort: skip  (imported first, because it limits numpy's threads)
import numpy as np

import reporting
import shared_data
from streampred import Adaptive, backtest
from streampred.features.schema import PAIR_SCHEMA
from streampred.models.neural.trainer import Examples

DIRECTED_CASES = [("collegemsg", 86400), ("collegemsg", 3600)]


def score_ablation(examples_path: Path, ablated_group: str | None) -> list[float]:
    """Return the geometric means of F and average precision: undirected cases, then directed."""
    with np.load(examples_path) as arrays:
        columns = list(arrays.values())
    parts = [Examples(*columns[i : i + 3]) for i in range(0, len(columns), 3)]
    ablated_columns = [i for i, group in enumerate(PAIR_SCHEMA.groups) if group == ablated_group]
    model = Adaptive(
        train_weights.train_network(
            "pairs", parts, train_weights.PAIR_STEP_COUNT, ignored_columns=ablated_columns
        )
    )
    undirected_cases = [case[:2] for case in shared_data.read_suite()]
    means = []
    for cases, directed in ((undirected_cases, False), (DIRECTED_CASES, True)):
        options = {"model": model, "directed": directed, "columns": "t,u,v"}
        reports = [
            backtest(shared_data.get_stream_path(name), window, **options) for name, window in cases
        ]
        means.append(geometric_mean(report.f_score for report in reports))
        means.append(geometric_mean(report.average_precision for report in reports))
    return means


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", type=Path, help="a file written by train_weights.py --examples")
    examples_path = parser.parse_args().examples
    shared_data.exit_if_missing()
    groups = list(dict.fromkeys(PAIR_SCHEMA.groups))
    columns = ("F", "Average precision", "F, directed", "Average precision, directed")
    reporting.print_heading("Gain from each group", "Group", *columns)
    with multiprocessing.get_context("spawn").Pool() as pool:
        results = pool.imap(functools.partial(score_ablation, examples_path), [None, *groups])
        full_scores = np.array(next(results))
        for group, ablated_scores in zip(groups, results, strict=True):
            reporting.print_row(
                [group, *(f"{gain:+.1%}" for gain in full_scores / ablated_scores - 1)]
            )


if __name__ == "__main__":
    main()
