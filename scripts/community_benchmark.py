"""Time the community features against NetworkX, the model against the baseline, and the study."""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import polars as pl

import networkx_features
import reporting
import shared_data
import survey
from benchmark import (
    COMMAND,
    HOUR,
    capture_stdout,
    measure_best_seconds,
    measure_peak_megabytes,
    time_baseline,
)
from streampred import Louvain, backtest
from streampred.communities.cover import Cover
from streampred.communities.features import compute_features
from streampred.communities.proposals import propose_all_pairs
from streampred.config.input_format import InputFormatConfig
from streampred.evaluation.community_study.snapshots import read_snapshots
from streampred.native import tune_process
from streampred_connectors.bounded_input import BoundedInput

SNAPSHOT_COUNTS = {"highschool2012": 8, "collegemsg": 6, "dblp_htne": 25, "math_tags": 20}
AUTHOR_COUNT, LINK_COUNT, YEAR_COUNT, LAB_SIZE = 780_000, 5_000_000, 10, 12
MODEL_INPUTS = "typical", "text ids", "ten times the size", "tiny windows", "long gaps"


def compute_all_features(snapshot, labels, members):
    # The cover is rebuilt in each timed run, because it caches its subgraphs.
    cover = Cover(snapshot, labels, members)
    return compute_features(cover, propose_all_pairs(cover, 10**8).pairs)


def benchmark_features(targets: reporting.Targets) -> None:
    reporting.print_heading(
        "Features of the largest snapshot", "Trace", "Pairs", "ms", "Speed-up over NetworkX"
    )
    speedups = []
    for stream, snapshot_count in SNAPSHOT_COUNTS.items():
        source = BoundedInput(
            shared_data.get_stream_path(stream), InputFormatConfig(columns="t,u,v")
        )
        periods = read_snapshots(source, snapshot_count, None, False)[0]
        snapshot = max(periods, key=lambda period: len(period.snapshot.u)).snapshot
        cover = Louvain().compute_cover(snapshot, 0)
        graph = nx.Graph(zip(snapshot.u.tolist(), snapshot.v.tolist(), strict=True))
        groups = [members.tolist() for members in np.split(cover.members, cover.offsets[1:-1])]
        task = partial(compute_all_features, snapshot, cover.communities, cover.members)
        pair_count, seconds = task().pairs.size, measure_best_seconds(task)
        speedups.append(
            measure_best_seconds(partial(networkx_features.compute_features, graph, groups))
            / seconds
        )
        reporting.print_row(
            [stream, f"{pair_count:,}", f"{1000 * seconds:.1f}", f"{speedups[-1]:.0f}"]
        )
    targets.add_lower_bound("Minimum speed-up of the features over NetworkX", min(speedups), 10)


def benchmark_model(targets: reporting.Targets) -> None:
    reporting.print_heading("Backtests, in seconds", "Input", "Baseline", "community")
    backtest(survey.generate_links(2000, 40, 10), HOUR, model="community")
    with tempfile.TemporaryDirectory() as input_directory:
        path = Path(input_directory) / "links.tsv"
        write = partial(pl.DataFrame.write_csv, file=path, separator="\t", include_header=False)
        for shape in MODEL_INPUTS:
            write(links := survey.GENERATORS[shape]())
            baseline_seconds = time_baseline(path, HOUR)
            if shape == "text ids":
                write(survey.convert_to_text_ids(links))
            seconds = measure_best_seconds(
                partial(backtest, path, HOUR, columns="t,u,v", model="community")
            )
            reporting.print_row([shape, baseline_seconds, seconds])
            targets.add_lower_bound(f"Speed-up on {shape}", baseline_seconds / seconds, 1)


def benchmark_study(targets: reporting.Targets) -> None:
    with tempfile.TemporaryDirectory() as input_directory:
        path = Path(input_directory) / "links.csv"
        for node_count in (5000, 500_000):
            links = survey.generate_links(1_000_000, node_count, 100)
            survey.convert_to_text_ids(links).write_csv(path)
            run = partial(capture_stdout, [*COMMAND, "communities", "--snapshots", 5, path])
            run()  # compiles the kernels
            label = f"Seconds for the study of a million links among {node_count:,} nodes"
            targets.add_upper_bound(label, measure_best_seconds(run), 8)


def generate_coauthor_links(rng: np.random.Generator) -> pl.DataFrame:
    """Simulate papers of 2 to 6 authors: 85% from one lab, 12% from near labs and 3% from any."""
    author_counts = rng.choice(np.arange(2, 7), LINK_COUNT // 4, p=[0.3, 0.3, 0.2, 0.12, 0.08])
    papers = np.repeat(np.arange(len(author_counts)), author_counts)
    home_labs = rng.integers(AUTHOR_COUNT // LAB_SIZE, size=len(author_counts))[papers]
    max_offsets = rng.choice([0, 200, AUTHOR_COUNT], len(papers), p=[0.85, 0.12, 0.03])
    labs = (home_labs + rng.integers(max_offsets + 1)) % (AUTHOR_COUNT // LAB_SIZE)
    authors = pl.DataFrame(
        {
            "paper": papers,
            "u": LAB_SIZE * labs + (LAB_SIZE * rng.random(len(labs)) ** 2).astype(int),
        }
    )
    return (
        authors.join(authors.rename({"u": "v"}), "paper")
        .filter(pl.col("u") < pl.col("v"))
        .sort("paper", "u", "v")
        .head(LINK_COUNT)
        .select(t=pl.int_range(LINK_COUNT) * YEAR_COUNT // LINK_COUNT, u="u", v="v")
    )


def benchmark_coauthors(targets: reporting.Targets) -> None:
    links = generate_coauthor_links(np.random.default_rng(0))
    title = f"{links['u'].append(links['v']).n_unique():,} nodes and {len(links):,} links"
    reporting.print_heading(f"{title}, in {YEAR_COUNT} snapshots", "Command", "Seconds", "Peak GB")
    study = f"communities --snapshots {YEAR_COUNT}"
    with tempfile.TemporaryDirectory() as input_directory:
        links.write_csv(path := Path(input_directory) / "links.csv")
        for command in (study, f"{study} --forecaster lr", "backtest --window 1 --model community"):
            start_s = time.perf_counter()
            gigabytes = measure_peak_megabytes([*COMMAND, *command.split(), path]) / 1000
            seconds = time.perf_counter() - start_s
            reporting.print_row([f"`{command}`", f"{seconds:.0f}", f"{gigabytes:.1f}"])
            if command == study:
                targets.add_upper_bound("Seconds for the study", seconds, 300)
                targets.add_upper_bound("GB for the study", gigabytes, 8)


def main() -> None:
    parts = {
        "features": benchmark_features,
        "model": benchmark_model,
        "study": benchmark_study,
        "coauthors": benchmark_coauthors,
    }
    arguments = reporting.parse_arguments(argparse.ArgumentParser(description=__doc__), parts)
    shared_data.exit_if_missing()
    tune_process()
    targets = reporting.Targets()
    for name in arguments.parts:
        parts[name](targets)
    targets.print_and_exit()


if __name__ == "__main__":
    main()
