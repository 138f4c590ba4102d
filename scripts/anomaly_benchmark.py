"""Measures the accuracy and the speed of link scores, beside MIDAS-F."""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score, roc_auc_score

from midas import compute_midas_scores
from ranking_benchmark import generate_links
from reporting import Targets, parse_arguments, print_heading, print_row
from shared_data import SHARED_DIRECTORY, exit_if_missing, get_stream_path
from streampred import AnomalyScorer
from streampred.times import SECOND_US, parse_duration_us

DARPA_PATH = SHARED_DIRECTORY / "data" / "anomalies" / "darpa.tsv.gz"
DAY = 86_400
# Streams and windows. The score was designed with the first set, and never with the second.
DESIGN_CASES = [
    ("collegemsg", "1h"),
    ("email_eu_core", "1d"),
    ("mathoverflow", "1d"),
    ("wikipedia", "1m"),
    ("hospital", "1m"),
    ("highschool2012", "1h"),
    ("invs15", "15m"),
    ("mit_reality", "1h"),
    ("nycflights13", "1h"),
    ("edinburgh_bikes", "1h"),
]
HELD_OUT_CASES = [
    ("hflights", "1h"),
    ("malawi", "10m"),
    ("sfhh", "1m"),
    ("primaryschool", "5m"),
    ("invs13", "1h"),
    ("math_tags", "1h"),
]
KINDS = ("burst", "scan", "scan by a new node", "fan-in")
MAX_ROWS, SEED_COUNT, PARTNER_COUNT = 200_000, 10, 40
FALSE_POSITIVE_RATE = 0.001


def read_columns(path):
    frame = pl.read_csv(path, separator="\t", has_header=False)
    return [column.to_numpy(writable=True) for column in frame]


def compute_scores(t, u, v, window):
    return AnomalyScorer(window, directed=True).update_many(t, u, v)


METHODS = {"streampred": compute_scores, "MIDAS-F": compute_midas_scores}


def measure_labelled(targets):
    print_heading(
        "Labelled data", "Method", "darpa AUC", "Distinct rows", "bitcoinalpha AUC", "Its AP"
    )
    *links, labels = read_columns(DARPA_PATH)
    is_last = pl.DataFrame(links).select(pl.struct(pl.all()).is_last_distinct()).to_numpy()[:, 0]
    *ratings, frauds = read_columns(DARPA_PATH.with_name("bitcoinalpha.tsv.gz"))
    test_rows = slice(int(0.85 * len(frauds)), None)
    for name, method in METHODS.items():
        scores, rating_scores = method(*links, 1), method(*ratings, DAY)[test_rows]
        aucs = roc_auc_score(labels, scores), roc_auc_score(labels[is_last], scores[is_last])
        metrics = roc_auc_score, average_precision_score
        print_row([name, *aucs, *(metric(frauds[test_rows], rating_scores) for metric in metrics)])
        if method is compute_scores:
            targets.add_lower_bound("darpa AUC", aucs[0], 0.987)
            targets.add_lower_bound("darpa AUC of distinct rows", aucs[1], 0.95)


def generate_incident(kind, t, u, v, window, rng):
    """Return links within one window's length, at a link after the first twentieth of the rows."""
    row, new_node = rng.integers(len(t) // 20, len(t)), max(u.max(), v.max()) + 1

    def choose_strangers(partners):
        nodes = rng.permutation(np.setdiff1d(np.union1d(u, v), [*partners, u[row], v[row]]))
        return np.append(nodes, new_node + 1 + np.arange(PARTNER_COUNT))[:PARTNER_COUNT]

    match kind:
        case "burst":  # 100 times the pair's mean count in the windows where it has links
            windows = t[(u == u[row]) & (v == v[row])] // window
            nodes = np.full(100 * len(windows) // len(np.unique(windows)), u[row]), v[row]
        case "scan":
            nodes = u[row], choose_strangers(v[u == u[row]])
        case "scan by a new node":
            nodes = new_node, choose_strangers([])
        case _:
            nodes = choose_strangers(u[v == v[row]]), v[row]
    sources, destinations = np.broadcast_arrays(*nodes)
    return t[row] + rng.integers(window, size=len(sources)), sources, destinations


def evaluate_incident(links, incident, window):
    """Return each method's AUC, and whether it detects the incident at the false positive rate."""
    t, u, v = map(np.concatenate, zip(links, incident, strict=True))
    order = np.argsort(t, kind="stable")
    is_planted, results = order >= len(links[0]), []
    for method in METHODS.values():
        scores = method(t[order], u[order], v[order], window)
        others = np.sort(scores[~is_planted])
        left, right = (others.searchsorted(scores[is_planted], side) for side in ("left", "right"))
        is_detected = left.max() >= (1 - FALSE_POSITIVE_RATE) * len(others)
        results.append([(left + right).mean() / 2 / len(others), is_detected])
    return np.transpose(results).ravel()


def measure_planted(_targets):
    columns = "AUC", "MIDAS-F", "Detected", "MIDAS-F"
    for title, cases in (("design", DESIGN_CASES), ("held-out", HELD_OUT_CASES)):
        print_heading(f"Incidents planted in the {title} streams", "Stream or kind", *columns)
        results = np.empty((len(cases), len(KINDS), SEED_COUNT, len(columns)))
        for case_results, (name, duration) in zip(results, cases, strict=True):
            links = [column[:MAX_ROWS] for column in read_columns(get_stream_path(name))]
            window = parse_duration_us(duration, "window") // SECOND_US
            for kind_index, seed in np.ndindex(len(KINDS), SEED_COUNT):
                rng = np.random.default_rng([kind_index, seed])
                incident = generate_incident(KINDS[kind_index], *links, window, rng)
                case_results[kind_index, seed] = evaluate_incident(links, incident, window)
            print_row([f"{name}, {duration}", *case_results.mean(axis=(0, 1))])
        for kind, means in zip(KINDS, results.mean(axis=(0, 2)), strict=True):
            print_row([kind, *means])
        print_row(["all", *results.mean(axis=(0, 1, 2))])


def measure_rate(link_count, function):
    """Return the best of three rates, in millions of links a second."""
    durations = []
    for _ in range(3):
        started_at = time.perf_counter()
        function()
        durations.append(time.perf_counter() - started_at)
    return link_count / min(durations) / 1e6


def call_for_each(method_name, rows):
    method = getattr(AnomalyScorer(1, directed=True), method_name)
    for row in rows:
        method(*row)


def measure_speed(targets):
    print_heading("Speed", "Case", "Million links a second", "MIDAS-F")
    t, u, v, _ = read_columns(DARPA_PATH)
    streams = {"darpa": ((t, u, v), 1), "1,000,000 nodes": (generate_links(len(t), 10**6), 60)}
    for name, (links, window) in streams.items():
        rates = [measure_rate(len(t), partial(each, *links, window)) for each in METHODS.values()]
        print_row([f"`update_many`, {name}", *rates])
        if name == "darpa":
            targets.add_lower_bound("Million links a second on darpa", rates[0], 5)
    texts = ["host-" + pl.Series(ids).cast(pl.String) for ids in (u, v)]
    rate = measure_rate(len(t), partial(compute_scores, t, *texts, 1))
    print_row(["`update_many`, darpa with text ids", rate, ""])
    for id_type, ids in (("integer", (u, v)), ("text", texts)):
        rows = pl.DataFrame(dict(zip("tuv", (t, *ids), strict=True))).head(50_000).rows()
        for method_name in ("update", "score"):
            rate = measure_rate(len(rows), partial(call_for_each, method_name, rows))
            print_row([f"`{method_name}`, {id_type} ids", rate, ""])
    with tempfile.TemporaryDirectory() as output_directory:
        for suffix in ("csv", "parquet"):
            command = [sys.executable, "-m", "streampred", "anomalies", DARPA_PATH, "--window", "1"]
            command += ["--directed", "--to", f"{output_directory}/scores.{suffix}"]
            run_command = partial(subprocess.run, command, check=True, capture_output=True)
            print_row([f"The command, darpa to {suffix}", measure_rate(len(t), run_command), ""])


PARTS = {"labelled": measure_labelled, "planted": measure_planted, "speed": measure_speed}


def main():
    arguments = parse_arguments(argparse.ArgumentParser(description=__doc__), PARTS)
    exit_if_missing()
    targets = Targets()
    for part in arguments.parts:
        PARTS[part](targets)
    targets.print_and_exit()


if __name__ == "__main__":
    main()
