"""The training streams of the initial weights: simulated ones, and five licensed under CC0.

Three of those are SocioPatterns contact traces: two of an office (Génois et al. 2015; Génois and
Barrat 2018) and one of a conference (Génois and Barrat 2018). The others are flight departures from
the US Bureau of Transportation Statistics.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

import shared_data
from ranking_simulator import RankingSimulator
from seasonal_simulator import simulate_jobs, simulate_rooms, simulate_trips
from training_simulator import DAY, HOUR, WEEK, Columns, Simulator

CC0_STREAMS = ("invs13", "invs15", "sfhh", "invs15")  # the largest is drawn twice as often
CC0_FLIGHT_STREAMS = ("nycflights13", "hflights")
MONDAY_TIMESTAMP = 1_704_067_200


class TrainingStream(NamedTuple):
    t: np.ndarray
    u: np.ndarray
    v: np.ndarray
    settings: dict  # keyword arguments of `Engine`
    count: np.ndarray | None = None


def generate_stream(index: int) -> TrainingStream:
    """Return the pair network's stream `index`."""
    rng = np.random.default_rng([1, index])
    shares = {
        sample_real_stream: 0.3,
        sample_flights: 0.03,
        simulate_stream: 0.47,
        simulate_trip_stream: 0.1,
        simulate_job_stream: 0.06,
        simulate_room_stream: 0.04,
    }
    stream = rng.choice(list(shares), p=list(shares.values()))(rng)
    if index % 9 == 0:  # covers forecasts made in the middle of a window
        stream.settings["step"] = stream.settings["window"] * 6 // 5
    return stream


@cache
def read_stream(name: str) -> np.ndarray:
    return np.loadtxt(shared_data.get_stream_path(name), np.int64).T


def generate_ranking_stream(index: int) -> TrainingStream:
    """Return the ranker's stream `index`. Every twentieth is real, and every eighth undirected."""
    if index % 20 == 0:
        t, u, v, *_ = sample_real_stream(np.random.default_rng([2, index]))
    else:
        t, u, v = RankingSimulator(index, link_count=40_000).simulate_links()
    return TrainingStream(t, u, v, {"directed": index % 8 != 0})


def sample_real_stream(rng: np.random.Generator) -> TrainingStream:
    """Return a random subset of a trace's nodes and days.

    Some results are resampled to five minutes, and some keep only the first link of each contact.
    """
    name = rng.choice(CC0_STREAMS)
    t, u, v = read_stream(name)
    node_count = max(u.max(), v.max()) + 1
    node_mask = rng.random(node_count) < rng.uniform(0.5, 1.3)
    mask = node_mask[u] & node_mask[v] & (t >= np.quantile(t, max(rng.uniform(-0.5, 0.5), 0)))
    t, codes = t[mask], (np.minimum(u, v) * node_count + np.maximum(u, v))[mask]
    if (variant := rng.random()) < 0.15:
        t, codes = np.unique([t // 300 * 300, codes], axis=1)
    elif variant < 0.35:
        is_first = ~np.isin((t - 20) * node_count**2 + codes, t * node_count**2 + codes)
        t, codes = t[is_first], codes[is_first]
    windows = [300, 900, 900, 1800, HOUR, HOUR, HOUR, 2 * HOUR, 4 * HOUR, DAY]
    window = int(rng.choice(windows[: 7 if name == "sfhh" else None]))
    settings = {"window": window, "origin": int(rng.integers(12)) * 300}
    return TrainingStream(t, *np.divmod(codes, node_count), settings)


def sample_flights(rng: np.random.Generator) -> TrainingStream:
    t, u, v = read_stream(rng.choice(CC0_FLIGHT_STREAMS))
    window = int(rng.choice([1800, HOUR, HOUR, HOUR, 3 * HOUR, DAY]))
    duration = min(int(rng.uniform(300, 1000)) * window, 150 * DAY)
    rows = slice(*t.searchsorted(rng.integers(t[0], t[-1] - duration) + np.array([0, duration])))
    return TrainingStream(t[rows], u[rows], v[rows], {"window": window, "directed": True})


def simulate_stream(rng: np.random.Generator) -> TrainingStream:
    """Return contacts or messages. Some streams also have a few scheduled jobs."""
    if is_sensor := rng.random() < 0.6:
        windows = {300: 0.06, 900: 0.2, 1800: 0.12, HOUR: 0.37, 3 * HOUR: 0.08, DAY: 0.17}
    else:
        windows = {HOUR: 0.2, 6 * HOUR: 0.08, DAY: 0.5, WEEK: 0.22}
    simulator, window = _create_simulator(rng, is_sensor, windows)
    events_per_window = simulator.draw_log_uniform(15, 500) * (4 if window >= DAY else 1)
    simulator.draw_node_activity()
    simulate = simulator.simulate_readings if is_sensor else simulator.simulate_messages
    t, u, v = simulate(int(min(events_per_window * simulator.duration / window, 60_000)))
    columns = t, u, v, np.ones_like(t)
    if rng.random() < 0.25 and window < DAY:
        job_count = int(simulator.draw_log_uniform(2, 40))
        columns = _merge_columns(
            columns, simulate_jobs(simulator, job_count, simulator.node_count, 10)
        )
    stream = _create_stream(simulator, columns, window, not is_sensor and rng.random() < 0.3)
    if rng.random() < 0.35:
        groups = simulator.node_groups // int(rng.choice([1, 1, 1, 2, 4]))
        groups = rng.permutation(groups) if rng.random() < 0.1 else groups
        stream.settings["groups"] = dict(enumerate(groups.tolist()))
    return stream


def simulate_trip_stream(rng: np.random.Generator) -> TrainingStream:
    windows = {900: 0.1, 1800: 0.25, HOUR: 0.35, 3 * HOUR: 0.1, DAY: 0.15, WEEK: 0.05}
    simulator, window = _create_simulator(rng, rng.random() < 0.6, windows, min_window_count=250)
    return _create_stream(simulator, simulate_trips(simulator, window), window, rng.random() < 0.8)


def simulate_job_stream(rng: np.random.Generator) -> TrainingStream:
    """Return scheduled jobs, alone or among uniformly random links."""
    windows = {900: 0.1, 1800: 0.1, HOUR: 0.6, 3 * HOUR: 0.1, DAY: 0.1}
    simulator, window = _create_simulator(rng, False, windows, min_window_count=250)
    node_count, job_count = (int(simulator.draw_log_uniform(low, 300)) for low in (4, 1))
    columns = simulate_jobs(simulator, job_count, node_count, 300)
    if rng.random() < 0.65:
        link_count = int(simulator.draw_log_uniform(0.5, 100) * simulator.duration / window)
        t = rng.integers(simulator.duration, size=link_count)
        t = simulator.draw_times(link_count).astype(int) if rng.random() < 0.5 else t
        nodes = rng.integers(max(node_count // rng.integers(1, 3), 2), size=(2, link_count))
        columns = _merge_columns(columns, (t, *nodes, np.ones_like(t)))
    return _create_stream(simulator, columns, window, rng.random() < 0.5)


def simulate_room_stream(rng: np.random.Generator) -> TrainingStream:
    simulator = Simulator(rng, is_sensor=True, day_count=int(rng.integers(2, 6)))
    simulator.draw_node_activity()
    window = int(rng.choice([900, 1800, HOUR, HOUR, HOUR, 2 * HOUR]))
    return _create_stream(simulator, simulate_rooms(simulator), window, directed=False)


def _create_simulator(
    rng: np.random.Generator, is_sensor: bool, windows: dict[int, float], min_window_count: int = 60
) -> tuple[Simulator, int]:
    """Return a simulator and a window, which is drawn with the probabilities in `windows`."""
    window = int(rng.choice(list(windows), p=list(windows.values())))
    bounds = (min_window_count, 900) if window < DAY else (25, 160)
    window_count = int(np.exp(rng.uniform(*np.log(bounds))))
    return Simulator(rng, is_sensor, max(min(window_count * window // DAY, 600), 2)), window


def _merge_columns(*parts: Columns) -> Columns:
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _create_stream(
    simulator: Simulator, columns: Columns, window: int, directed: bool
) -> TrainingStream:
    rng, (t, u, v, count) = simulator.rng, columns
    order = np.argsort(t, kind="stable")
    order = order[(t[order] < simulator.duration) & (u[order] != v[order])]
    settings = {"window": window, "directed": bool(directed)}
    if window <= DAY and rng.random() < 0.25:  # some days are closures, which a calendar names
        is_closed = rng.random(simulator.day_count) < 0.15
        remaining_share = rng.choice([0, 0, 0.15])
        count = np.where(
            is_closed[t // DAY % len(is_closed)], rng.binomial(count, remaining_share), count
        )
        order, start = order[count[order] > 0], MONDAY_TIMESTAMP + simulator.first_weekday * DAY
        dates = np.datetime64(int(start) // DAY, "D") + np.flatnonzero(is_closed)
        settings["calendar"] = dict.fromkeys(map(str, dates), "closure")
        return TrainingStream(t[order] + start, u[order], v[order], settings, count[order])
    # Some streams have dates, perhaps in an undeclared time zone; the others have relative times.
    start = (
        MONDAY_TIMESTAMP
        + simulator.first_weekday * DAY
        + rng.choice([0, rng.integers(-3, 7)]) * HOUR
        if rng.random() < 0.7
        else rng.integers(24) * HOUR
    )
    return TrainingStream(t[order] + start, u[order], v[order], settings, count[order])
