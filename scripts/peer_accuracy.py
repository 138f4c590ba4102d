"""Compares the default model with gradient boosting and River on the suite, with 95% intervals.

The peers get the default model's candidates and features, and train only on earlier windows.
"""

import argparse
import os
from pathlib import Path
from statistics import geometric_mean

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import polars as pl

import reporting
import shared_data
import streampred
from peer_models import GradientBoosting, River, WalkForward, split_blocks
from streampred.api.factory import open_bounded_input
from streampred.api.feature_export import stream_feature_frames
from streampred.config import EXPORT_FEATURES_OPTIONS, load_config
from streampred.times.durations import SECOND_US, format_duration

PEERS = {"gradient_boosting": GradientBoosting, "river": River}
PERIODS = "the whole trace", "the later half"
# Each score's title, the prefix of its difference's keys, and 1 if higher is better or else -1.
SCORES = {
    "f_score": ("F", "", 1),
    "average_precision": ("Average precision", "average_precision_", 1),
    "rmse": ("RMSE", "rmse_", -1),
    "log_loss": ("Log loss", "log_loss_", -1),
}


def predict_peers(path: Path, window: int, times: np.ndarray) -> dict[str, pl.DataFrame]:
    """Stream the feature table, which takes 5 GB in the largest case, through each peer."""
    config = load_config({"window": window, "columns": "t,u,v"}, EXPORT_FEATURES_OPTIONS)
    peers = {name: WalkForward(create_model()) for name, create_model in PEERS.items()}
    for block in split_blocks(stream_feature_frames(open_bounded_input(path, config), config)):
        start_row, end_row = times.searchsorted([block["start"][0], block["end"][-1]])
        for peer in peers.values():
            peer.process_block(block, end_row - start_row)
    return {name: pl.concat(peer.frames) for name, peer in peers.items()}


def evaluate_case(stream: str, window: int) -> dict[str, list[dict]]:
    """Return the entries of the default model and of each peer, by period."""
    path = shared_data.get_stream_path(stream)
    t, u, v = pl.read_csv(path, separator="\t", has_header=False).to_numpy().T
    times = np.sort(t[u != v])
    options = {"columns": "t,u,v", "predictions": predict_peers(path, window, times)}
    # The median link, because some traces end in a long period with few links.
    later_start = int(times[len(times) // 2]) // window * window
    return {
        period: [
            entry.to_dict()
            for entry in streampred.compare_models(
                path, window, models=["adaptive"], score_from=score_from, **options
            )
        ]
        for period, score_from in zip(PERIODS, (None, later_start), strict=True)
    }


def format_interval(entry: dict, key: str, sign: str = "") -> str:
    """Use the precision that shows the interval's width with at least two digits."""
    value, lower, upper = (entry[key + suffix] for suffix in ("", "_lower", "_upper"))
    digit_count = int(np.clip(1 - np.floor(np.log10(upper - lower + 1e-9)), 3, 6))
    return "{} ({} to {})".format(*(f"{x:{sign}.{digit_count}f}" for x in (value, lower, upper)))


def print_scores(score: str, period: str, entries_by_case: dict[str, list[dict]]) -> None:
    title, prefix, direction = SCORES[score]
    columns = [*(name, "Difference") for name in PEERS]
    reporting.print_heading(f"{title} on {period}", "Case", "adaptive", *columns)
    for case, (adaptive, *peers) in entries_by_case.items():
        cells = [
            *(format_interval(peer, score), format_interval(peer, f"{prefix}difference", "+"))
            for peer in peers
        ]
        reporting.print_row([case, format_interval(adaptive, score), *cells])
    print()
    for index, name in enumerate(PEERS, 1):
        ratios = [entries[index][score] / entries[0][score] for entries in entries_by_case.values()]
        gains = {
            case: [
                direction * entries[index][f"{prefix}difference_{side}"]
                for side in ("lower", "upper")
            ]
            for case, entries in entries_by_case.items()
        }
        wins = [case for case, bounds in gains.items() if min(bounds) > 0]
        loss_count = sum(max(bounds) < 0 for bounds in gains.values())
        print(
            f"- {name} has {geometric_mean(ratios):.3f} times the score of adaptive, as a geometric"
            f" mean. It is significantly worse in {loss_count} of {len(gains)} cases, and better in"
            f" {', '.join(wins) or 'none'}."
        )


def main() -> None:
    shared_data.exit_if_missing()
    suite = shared_data.read_suite()
    streams = list(dict.fromkeys(stream for stream, _, _ in suite))
    arguments = reporting.parse_arguments(argparse.ArgumentParser(description=__doc__), streams)
    results = {
        f"{stream} {format_duration(window * SECOND_US)}": evaluate_case(stream, window)
        for stream, window, _ in suite
        if stream in arguments.parts
    }
    for score in SCORES:
        for period in PERIODS:
            print_scores(score, period, {case: result[period] for case, result in results.items()})


if __name__ == "__main__":
    main()
