"""Plants anomalies in real streams, and counts those that alerts and MIDAS-F find.

An anomaly is found if it gives exactly one incident, within two windows. MIDAS-F gets as many
alerts as were requested, for the sources and windows with its highest scores, chosen in hindsight.
"""

import argparse
import time
from typing import NamedTuple

import numpy as np
import polars as pl

import reporting
import shared_data
from midas import compute_midas_scores
from streampred import Engine

HOUR, DAY = 3600, 86_400
WINDOW, DAILY_RATE, WARMUP = HOUR, 10, 2 * DAY
ANOMALIES = ("Nightly job", "Heartbeat", "Scan", "Burst")


class Stream(NamedTuple):
    directed: bool = False
    first_day: int = 0
    day_count: int = 21


STREAMS = {
    "highschool2012": Stream(),
    "collegemsg": Stream(directed=True, first_day=14),
    "email_eu_core": Stream(directed=True),
    "mit_reality": Stream(first_day=28),
    "invs15": Stream(),
    "malawi": Stream(),
    "wikipedia": Stream(directed=True, day_count=12),
    "mathoverflow": Stream(directed=True, first_day=400),
    "edinburgh_bikes": Stream(directed=True, first_day=200),
    "hflights": Stream(directed=True),
}


class Anomaly(NamedTuple):
    kind: str
    nodes: set[int]
    start: int
    end: int
    links: np.ndarray  # rows of t, u, v


def read_links(name: str) -> np.ndarray:
    frame = pl.read_csv(shared_data.get_stream_path(name), separator="\t", has_header=False)
    links, stream = frame.to_numpy(), STREAMS[name]
    days = (links[:, 0] - links[0, 0]) // DAY - stream.first_day
    return links[(days >= 0) & (days < stream.day_count) & (links[:, 1] != links[:, 2])]


def create_links(times, u, v) -> np.ndarray:
    return np.column_stack(np.broadcast_arrays(times, u, v)).astype(np.int64)


def plant_anomalies(links: np.ndarray, seed: int) -> list[Anomaly]:
    """Return one anomaly of each kind. The job and the heartbeat have new nodes for odd seeds."""
    rng, (first, last) = np.random.default_rng(seed), links[[0, -1], 0]
    nodes = np.unique(links[:, 1:])
    late_times = links[(links[:, 0] > first + 4 * DAY) & (links[:, 0] < last - 4 * HOUR), 0]
    death, scan_start, burst_start = rng.choice(late_times, 3)

    earlier = links[links[:, 0] < burst_start]
    pairs, link_counts = np.unique(earlier[:, 1:], axis=0, return_counts=True)
    windows = np.unique(np.column_stack([earlier[:, 1:], earlier[:, 0] // WINDOW]), axis=0)
    _, window_counts = np.unique(windows[:, :2], axis=0, return_counts=True)
    index = rng.choice(np.flatnonzero(window_counts >= min(5, window_counts.max())))
    size = round(100 * link_counts[index] / window_counts[index])
    burst = create_links(burst_start + rng.uniform(0, WINDOW / 2, size), *pairs[index])

    source = rng.choice(np.setdiff1d(links[links[:, 0] < scan_start, 1], pairs[index]))
    partners = links[(links[:, 1:] == source).any(axis=1), 1:]
    strangers = np.setdiff1d(nodes, np.append(partners, pairs[index]))
    targets = np.append(rng.permutation(strangers), nodes.max() + 10 + np.arange(40))[:40]
    scan = create_links(scan_start + rng.uniform(0, WINDOW / 2, 40), source, targets)

    hosts = nodes.max() + 1 + np.arange(4)
    if seed % 2 == 0:
        hosts = rng.permutation(np.setdiff1d(nodes, [source, *pairs[index]]))[:4]
    nights = np.arange(first // DAY * DAY + rng.integers(5 * HOUR), last - 2 * HOUR, DAY)
    nights = nights[nights > first]
    nights = nights[rng.integers(len(nights) - 6) :]
    times = np.delete(nights, 6)
    job = create_links(times + rng.uniform(-120, 120, len(times)), *hosts[:2])
    times = np.arange(first, death, rng.choice([60, 300, 900]))
    heartbeat = create_links(times + rng.uniform(0, 5, len(times)), *hosts[2:])
    return [
        Anomaly("missing", set(hosts[:2]), nights[6], nights[6] + DAY, job),
        Anomaly("missing", set(hosts[2:]), times[-1] + times[1] - first, death + DAY, heartbeat),
        Anomaly("burst", {source}, scan_start, scan_start + 3 * WINDOW, scan),
        Anomaly("burst", set(pairs[index]), burst_start, burst_start + 3 * WINDOW, burst),
    ]


def merge_links(links: np.ndarray, anomalies: list[Anomaly]) -> np.ndarray:
    merged = np.concatenate([links, *(anomaly.links for anomaly in anomalies)])
    return merged[merged[:, 0].argsort(kind="stable")]


def find_incidents(links: np.ndarray, directed: bool) -> list:
    alerts = []
    engine = Engine(WINDOW, directed=directed, on_alert=alerts.append)
    engine.update_many(*links.T)
    engine.finish()
    return [alert for alert in alerts if alert.status == "open"]


def measure_cost(links: np.ndarray, directed: bool) -> float:
    """Return the ratio of the run times with and without alerts, each the best of three."""

    def time_run(**options) -> float:
        started_at = time.perf_counter()
        Engine(WINDOW, directed=directed, **options).update_many(*links.T)
        return time.perf_counter() - started_at

    seconds = np.min([(time_run(on_alert=id), time_run()) for _ in range(3)], axis=0)
    return seconds[0] / seconds[1]


def is_found(anomaly: Anomaly, incidents: list) -> bool:
    """The only incident of its pair or nodes must name exactly them, and have the right kind."""
    matches = [
        (alert.kind, nodes, alert.time <= (anomaly.start // WINDOW + 2) * WINDOW)
        for alert in incidents
        if anomaly.start <= alert.time <= anomaly.end
        and alert.u in anomaly.nodes
        and ((nodes := {alert.u, alert.v} - {None}) <= anomaly.nodes or alert.kind == "new")
    ]
    return matches == [(anomaly.kind, anomaly.nodes, True)]


def find_with_midas(links: np.ndarray, anomalies: list[Anomaly]) -> list[bool]:
    t, u, v = links.T
    scores = pl.DataFrame(
        {"window": t // WINDOW, "u": u, "score": compute_midas_scores(t, u, v, WINDOW)}
    ).filter(t >= t[0] + WARMUP)
    alert_count = round(DAILY_RATE * (t[-1] - t[0] - WARMUP) / DAY)
    alerts = scores.group_by("window", "u").max().top_k(alert_count, by="score").rows()
    return [
        any(0 <= window - item.start // WINDOW < 2 and u in item.nodes for window, u, _ in alerts)
        for item in anomalies
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = reporting.parse_arguments(parser, STREAMS)
    shared_data.exit_if_missing()
    targets = reporting.Targets()
    title = f"Anomalies found in {arguments.seeds} seeds: alerts / MIDAS-F"
    reporting.print_heading(title, "Stream", *ANOMALIES, "Incidents a day", "Run time ratio")
    for name in arguments.parts:
        links, directed = read_links(name), STREAMS[name].directed
        counts = np.zeros((2, len(ANOMALIES)), int)
        for seed in range(arguments.seeds):
            anomalies = plant_anomalies(links, seed)
            merged = merge_links(links, anomalies)
            incidents = find_incidents(merged, directed)
            counts[0] += [is_found(anomaly, incidents) for anomaly in anomalies]
            counts[1] += find_with_midas(merged, anomalies)
        rate = len(find_incidents(links, directed)) * DAY / (links[-1, 0] - links[0, 0] - WARMUP)
        cells = [*(f"{a} / {b}" for a, b in counts.T), f"{rate:.1f}"]
        reporting.print_row([name, *cells, f"{measure_cost(links, directed):.2f}"])
        targets.add_lower_bound(f"{name}: share found", counts[0].min() / arguments.seeds, 0.9)
        targets.add_upper_bound(f"{name}: rate over requested", rate / DAILY_RATE, 1.5)
    targets.print_and_exit()


if __name__ == "__main__":
    main()
