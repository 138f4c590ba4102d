"""Trains the initial weights of the network that forecasts a window's total.

The only training data are simulated streams and public ones licensed under CC0. Every random
draw is seeded. The pair network is trained on this one's forecasts, so retrain it afterwards.
"""

import multiprocessing
import os
from datetime import date, timedelta
from typing import NamedTuple

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # worker processes use the cores instead

import numpy as np

import shared_data
from streampred.data import Links
from streampred.event_time import HOLIDAY, DayCalendar, Schedule
from streampred.features.total import TotalFeatures
from streampred.models.neural.trainer import Examples
from streampred.models.total import compute_example_weight
from streampred.times import DAY_US, SECOND_US
from train_weights import save_network, train_network
from training_simulator import DAY, HOUR, WEEK
from training_streams import CC0_FLIGHT_STREAMS, read_stream
from volume_simulator import VolumeSimulator

STREAM_COUNT = 6500
STEP_COUNT, WEIGHT_DECAY, HIDDEN_SIZES = 30_000, 0.3, (96, 48)
BOUNDARIES_PER_STREAM = 110  # about this many are sampled from a long stream
CONTACT_STREAMS = ("invs13", "invs15", "sfhh")
MONDAY = date(2024, 1, 1)


class VolumeStream(NamedTuple):
    t: np.ndarray  # in seconds, sorted
    counts: np.ndarray
    window: int
    origin: int = 0
    calendar: DayCalendar | None = None


def sample_real_stream(rng: np.random.Generator) -> VolumeStream:
    """Return a random subset of the nodes and the days of a trace."""
    name = rng.choice([*CONTACT_STREAMS, *CC0_FLIGHT_STREAMS], p=[0.2, 0.35, 0.15, 0.15, 0.15])
    t, u, v = read_stream(name)
    node_mask = rng.random(max(u.max(), v.max()) + 1) < rng.uniform(0.3, 1.3)
    if name in CC0_FLIGHT_STREAMS:
        window = int(rng.choice([900, 1800, HOUR, HOUR, HOUR, 4 * HOUR, DAY, DAY, WEEK]))
        start = t[0] + rng.uniform(0, max(300 * DAY - 200 * window, 1))
        mask = node_mask[v] & (t >= start) & (t < start + 1500 * window)
        calendar = DayCalendar.from_options("US" if rng.random() < 0.5 else None, None)
        return VolumeStream(*np.unique(t[mask], return_counts=True), window, 0, calendar)
    mask = node_mask[u] & node_mask[v] & (t >= np.quantile(t, max(rng.uniform(-0.5, 0.5), 0)))
    windows = [300, 900, 900, 1800, HOUR, HOUR, HOUR, 2 * HOUR, 4 * HOUR, DAY]
    window = int(rng.choice(windows[: 7 if name == "sfhh" else None]))
    return VolumeStream(
        *np.unique(t[mask], return_counts=True), window, int(rng.integers(12)) * 300
    )


def simulate_stream(rng: np.random.Generator) -> VolumeStream:
    simulator = VolumeSimulator(rng)
    t, counts = simulator.simulate_counts()
    if not simulator.has_dates:
        return VolumeStream(t + rng.integers(24) * HOUR, counts, simulator.window)
    first_date = MONDAY + timedelta(int(simulator.first_weekday))
    names = {(first_date - date(1970, 1, 1)).days + day: n for day, n in simulator.calendar.items()}
    # Many streams are in an undeclared time zone.
    offset = rng.integers(-3, 8) * HOUR * (rng.random() < (0.15 if names else 0.5))
    t += (first_date - date(1970, 1, 1)).days * DAY + offset
    return VolumeStream(t, counts, simulator.window, 0, DayCalendar(None, names) if names else None)


def round_times(rng: np.random.Generator, stream: VolumeStream) -> VolumeStream:
    """Round the times down to a part of the window, as periodic scans and aggregated files do."""
    unit = stream.window / rng.choice([1, 1, 2, 3, 4, 6, 7, 12])
    offset = stream.origin + rng.uniform(0, unit) * (rng.random() < 0.4)
    return stream._replace(t=np.ceil((stream.t - offset) // unit * unit + offset))


def draw_leads(rng: np.random.Generator, window: int, size: int) -> np.ndarray:
    """Return leads in windows. Most are within a day or a few windows, and some are weeks."""
    longest = rng.choice(
        [4, max(min(DAY / window, 100), 8), max(min(6 * WEEK / window, 2000), 26)],
        size,
        p=[0.2, 0.6, 0.2],
    )
    leads = np.ceil(longest * rng.random(size) ** 1.5)
    return leads - rng.random(size) * (rng.random(size) < 0.03)


def record_examples(stream_index: int) -> Examples | None:
    """Return examples at a lead of 0 and at a random lead, from sampled boundaries of a stream."""
    rng = np.random.default_rng([4, stream_index])
    stream = sample_real_stream(rng) if stream_index % 12 == 0 else simulate_stream(rng)
    if stream_index % 5 == 2:
        stream = round_times(rng, stream)
    if len(stream.t) < 5:
        return None
    schedule = Schedule(stream.window, origin=stream.origin, calendar=stream.calendar)
    t_us, window_us = (stream.t * SECOND_US).astype(np.int64), schedule.window_us
    links = Links(t_us, t_us, t_us, counts=stream.counts.astype(np.int64))
    first_us = schedule.get_boundary_us(schedule.find_index_after(int(t_us[0])))
    times_us = np.arange(first_us, t_us[-1] - window_us, window_us)
    # Early boundaries are sampled more often, since every stream has them. So are holidays.
    rates = 1 / (np.arange(len(times_us)) + 100)
    rates *= BOUNDARIES_PER_STREAM / max(rates.sum(), 1e-9)
    if stream.calendar and len(times_us):
        days = times_us // DAY_US
        types = stream.calendar.compute_types(range(days[0], days[-1] + 1))[0]
        rates *= 1 + 2 * (types[days - days[0]] == HOLIDAY)
    sums = np.r_[0, stream.counts.cumsum()]

    def count_links(starts_us: np.ndarray) -> np.ndarray:
        return sums[t_us.searchsorted(starts_us + window_us)] - sums[t_us.searchsorted(starts_us)]

    had_links = count_links(times_us - DAY_US) > 0
    # So are the times of day at which a sparse stream is active.
    if had_links.sum() < 0.2 * len(had_links):
        rates *= 1 + 8 * had_links
    times_us = times_us[rng.random(len(rates)) < rates]
    if stream_index % 15 == 1:  # forecasts that are made in the middle of a window
        times_us -= rng.integers(window_us, size=len(times_us)) * (times_us > first_us)
    starts_us = times_us + (draw_leads(rng, stream.window, len(times_us)) * window_us).astype(int)
    starts_us = np.stack([times_us, starts_us], axis=1)
    total_features, rows, start = TotalFeatures(schedule), [], 0
    last_totals, stops = count_links(times_us - window_us), t_us.searchsorted(times_us)
    for time_us, period_starts_us, last_total, stop in zip(
        times_us.tolist(), starts_us.tolist(), last_totals.tolist(), stops.tolist(), strict=True
    ):
        if stop > start:
            total_features.add_links(links[start : (start := stop)])
        total_features.set_clock(time_us - (time_us - first_us) % window_us)
        periods_us = [(start_us, start_us + window_us) for start_us in period_starts_us]
        rows.append(total_features.compute_features(time_us, periods_us, float(last_total))[0])
    if not rows:
        return None
    features, counts = np.concatenate(rows), count_links(starts_us.ravel()).astype(np.float32)
    weights = np.array([compute_example_weight(row) for row in features], np.float32)
    examples = Examples(features, counts, weights)
    return examples.select_rows(np.flatnonzero(starts_us.ravel() + window_us <= t_us[-1]))


def main() -> None:
    if not shared_data.is_available():
        raise SystemExit(shared_data.MISSING_MESSAGE)
    with multiprocessing.get_context("spawn").Pool() as pool:
        parts = [part for part in pool.map(record_examples, range(STREAM_COUNT), 16) if part]
    # One part: with an embedding per stream, the network forecasts a new stream's first days worse.
    parts = [Examples.concatenate_rows(parts)]
    network = train_network("totals", parts, STEP_COUNT, WEIGHT_DECAY, hidden_sizes=HIDDEN_SIZES)
    save_network("totals", network)


if __name__ == "__main__":
    main()
