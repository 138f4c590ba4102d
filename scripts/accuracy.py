"""Measures each model's accuracy on the suite, and the calibration of the default model.

Each forecast is scored before the model learns from it, and every case uses the defaults.
"""

import multiprocessing
import os
from collections import deque
from statistics import geometric_mean, median

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the pool already uses every core

import numpy as np
import polars as pl

import reporting
import shared_data
from streampred import Engine, Forecast
from streampred.data.scores import Outcome
from streampred.evaluation.backtest.backtest import backtest_models
from streampred.times.durations import SECOND_US, format_duration

MODELS = ["persistence", "ewma", "classes", "linear", "adaptive"]
TIME_CONSTANTS = 4.0 ** np.arange(-3, 5)  # of the decayed-count baselines, in windows


def compute_average_precision(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the exact average precision, with tied scores sharing one threshold."""
    scores, positives = np.sort(scores), np.sort(scores[labels])
    true_positive_counts = len(positives) - positives.searchsorted(positives)
    return float(np.mean(true_positive_counts / (len(scores) - scores.searchsorted(positives))))


def compute_mean_degree(pair_and_node_counts: list[tuple[int, int]]) -> float:
    """Return the mean degree of the active nodes, pooled over windows."""
    pair_count, node_count = np.sum(pair_and_node_counts, axis=0)
    return 2 * pair_count / node_count


class DistributionEvaluator:
    """Evaluates the default model's forecasts of one stream through the public `Forecast` API."""

    def __init__(self, path, window: int) -> None:
        t, u, v = pl.read_csv(path, separator="\t", has_header=False).to_numpy().T
        self.times, self.window = t[u != v], window
        codes = (np.minimum(u, v) << 32 | np.maximum(u, v))[u != v]
        codes, first_rows, pair_indices = np.unique(codes, return_index=True, return_inverse=True)
        # Pairs are numbered by first occurrence, so those seen at any time form a prefix.
        order = np.argsort(first_rows)
        self.pair_codes, self.pair_indices = codes[order], np.argsort(order)[pair_indices]
        self.decayed_counts = np.zeros((len(TIME_CONSTANTS), len(codes)))
        self.decayed_at, self.next_row = self.times[0], 0
        self.scores, self.labels, self.totals = [], [], []
        self.actual_sizes, self.sampled_sizes = [], []
        deque(Engine(window, on_score=self.record_window).run(path, columns="t,u,v"), maxlen=0)

    def record_window(self, forecast: Forecast, outcome: Outcome) -> None:
        previous_row, start_row, end_row = self.times.searchsorted(
            [forecast.start - self.window, forecast.start, forecast.end]
        )
        new_rows = slice(self.next_row, start_row)
        for counts, tau in zip(self.decayed_counts, TIME_CONSTANTS * self.window, strict=True):
            counts *= np.exp((self.decayed_at - forecast.start) / tau)
            weights = np.exp((self.times[new_rows] - forecast.start) / tau)
            np.add.at(counts, self.pair_indices[new_rows], weights)
        self.decayed_at, self.next_row = forecast.start, start_row
        codes = self.pair_codes[: self.pair_indices[:start_row].max() + 1]
        scores = (
            forecast.score(codes >> 32, codes & 0xFFFFFFFF),
            self.decayed_counts[:, : len(codes)],
        )
        self.scores.append(np.vstack(scores, dtype=np.float32))
        link_counts = np.bincount(self.pair_indices[start_row:end_row], minlength=len(codes))
        self.labels.append(link_counts[: len(codes)] > 0)

        expected = forecast.prediction.expected.sum() + forecast.unlisted
        actual_totals = end_row - start_row, start_row - previous_row
        self.totals.append((*actual_totals, forecast.total, expected, *forecast.total_interval))
        sample = forecast.sample(len(self.totals))
        self.sampled_sizes.append((len(sample), sample["u"].append(sample["v"]).n_unique()))
        self.actual_sizes.append((outcome.appeared.pairs.size, len(outcome.appeared.pairs.nodes)))

    def compute_statistics(self) -> dict[str, float]:
        labels = np.concatenate(self.labels)
        model_precision, *baseline_precisions = (
            compute_average_precision(
                np.concatenate([scores[row] for scores in self.scores]), labels
            )
            for row in range(1 + len(TIME_CONSTANTS))
        )
        appeared, previous, total, expected, low, high = np.array(self.totals).T
        is_covered = (low <= appeared) & (appeared <= high)
        return {
            "Average precision": model_precision,
            "Over the best decayed count": model_precision / max(baseline_precisions),
            "Expected over appeared": expected.sum() / appeared.sum(),
            "Sampled over real degree": compute_mean_degree(self.sampled_sizes)
            / compute_mean_degree(self.actual_sizes),
            "Total's error over constant rate": abs(total - appeared).sum()
            / abs(previous - appeared).sum(),
            "Totals inside the interval": is_covered[appeared > 0].mean(),
        }


def evaluate_case(stream: str, window: int, reference: dict[str, float]) -> tuple[dict, dict]:
    """Return the F-score of each model, and the statistics of the default model's distribution."""
    path = shared_data.get_stream_path(stream)
    reports = backtest_models(path, window, MODELS, columns="t,u,v")
    scores = {"Paper's method": reference["linear_index"], "Best EWMA": reference["best_ewma"]}
    scores |= {report.model: report.f_score for report in reports}
    statistics = DistributionEvaluator(path, window).compute_statistics()
    return scores, {"Calibration error": reports[-1].calibration_error} | statistics


def main() -> None:
    shared_data.exit_if_missing()
    suite = shared_data.read_suite()
    with multiprocessing.get_context("spawn").Pool() as pool:
        scores, statistics = zip(*pool.starmap(evaluate_case, suite, 1), strict=True)
    for title, rows in (("Pooled F", scores), ("The adaptive model's distribution", statistics)):
        reporting.print_heading(title, "Case", *rows[0])
        for (stream, window, _), row in zip(suite, rows, strict=True):
            case = f"{stream} {format_duration(window * SECOND_US)}"
            reporting.print_row([case, *map(float, row.values())])

    def compute_ratios(model: str, baseline: str) -> list[float]:
        return [row[model] / row[baseline] for row in scores]

    def get_column(name: str) -> list[float]:
        return [row[name] for row in statistics]

    def compute_median_error(name: str) -> float:
        return median(abs(ratio - 1) for ratio in get_column(name))

    targets = reporting.Targets()
    differences = [
        abs(row["persistence"] - case[2]["persistence"])
        for row, case in zip(scores, suite, strict=True)
    ]
    targets.add_upper_bound(
        "persistence against its reference, largest difference", max(differences), 0.001
    )
    for model, target in (("linear", 1.05), ("adaptive", 1.28)):
        mean = geometric_mean(compute_ratios(model, "Paper's method"))
        targets.add_lower_bound(f"{model} over the paper's method, geometric mean", mean, target)
    targets.add_lower_bound(
        "adaptive over the best EWMA, worst case",
        min(compute_ratios("adaptive", "Best EWMA")),
        1.05,
    )
    targets.add_upper_bound(
        "Calibration error, median", median(get_column("Calibration error")), 0.02
    )
    targets.add_upper_bound("Calibration error, worst", max(get_column("Calibration error")), 0.04)
    ranking = geometric_mean(get_column("Over the best decayed count"))
    targets.add_lower_bound(
        "Average precision over the best decayed count, geometric mean", ranking, 1.25
    )
    targets.add_upper_bound(
        "Expected against appeared, median error",
        compute_median_error("Expected over appeared"),
        0.1,
    )
    targets.add_upper_bound(
        "Sampled against real degree, median error",
        compute_median_error("Sampled over real degree"),
        0.15,
    )
    error = geometric_mean(get_column("Total's error over constant rate"))
    targets.add_upper_bound("Total's error over the constant rate's, geometric mean", error, 0.72)
    targets.print_and_exit()


if __name__ == "__main__":
    main()
