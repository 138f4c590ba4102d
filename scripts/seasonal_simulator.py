"""Randomised simulators of dense and of scheduled streams, for training the initial weights.

Each function returns `(t, u, v, count)`, unsorted and in seconds from the start of the first day.
"""

import numpy as np

from training_simulator import BIN, DAY, HOUR, WEEK, Columns, Simulator, expand_runs

MAX_TRIP_CELLS = 1_500_000  # pairs times time steps


def simulate_trips(simulator: Simulator, window: int) -> Columns:
    """Return trips between stations, whose rates follow a gravity model and daily profiles."""
    rng, log_uniform = simulator.rng, simulator.draw_log_uniform
    step = min(window, DAY)
    times = np.arange(0, simulator.duration, step)
    node_count = int(min(log_uniform(12, 90), np.sqrt(MAX_TRIP_CELLS / len(times))))
    shape = len(times), node_count
    sizes, positions = rng.lognormal(0, rng.uniform(0.4, 1.1), node_count), rng.random(node_count)
    distances = np.abs(positions[:, None] - positions)
    affinity = rng.lognormal(0, rng.uniform(0.2, 0.9), distances.shape)
    gravity = (
        np.outer(sizes, sizes) * affinity * affinity.T * np.exp(-rng.uniform(0, 6) * distances)
    )

    # Each pair mixes a few profiles. A weekend has its own, and so may each weekday.
    weekdays = (times // DAY + simulator.first_weekday) % 7
    hours, rates = (times + step / 2) % DAY / HOUR, np.ones((len(times), node_count, node_count))
    for _ in range(rng.integers(2, 7)):
        peak = np.exp(-(((hours - rng.uniform(6, 22)) / log_uniform(0.6, 4)) ** 2))
        levels = np.where(np.arange(7) < 5, *rng.permutation([1, rng.uniform(0, 1) ** 2]))
        levels = levels * rng.lognormal(0, rng.uniform(0, 0.3), 7)
        mix = np.outer(*rng.lognormal(-0.5, 0.9, (2, node_count)))
        mix *= rng.lognormal(0, rng.uniform(0, 0.7), mix.shape)
        rates += ((peak if step < DAY else 0.3) * levels[weekdays])[:, None, None] * mix
    noise_scale = log_uniform(0.08, 1)
    intensity = simulator.intensity.reshape(len(times), step // BIN).mean(axis=1)
    usual = intensity.reshape(simulator.day_count, -1).mean(axis=0)
    usual = np.tile(usual, simulator.day_count)
    rates *= (usual * (intensity / usual) ** noise_scale)[:, None, None] * gravity
    for axis in (1, 2):
        for time_constant, sigma in ((log_uniform(1, 10), 0.4), (log_uniform(10, 300), 0.35)):
            noise = simulator.draw_noise(shape, time_constant, noise_scale * rng.uniform(0, sigma))
            rates *= np.expand_dims(noise, axis)
    rates *= simulator.draw_noise(
        rates.shape, log_uniform(1, 200), noise_scale * rng.uniform(0.1, 0.8)
    )
    rates *= log_uniform(0.01, 30) / rates.mean()
    party_size = 1 + log_uniform(0.05, 2)
    parties = rng.poisson(rates / party_size)
    steps, u, v = np.nonzero(parties)
    counts = parties[steps, u, v] + rng.poisson(parties[steps, u, v] * (party_size - 1))
    if simulator.draw_bernoulli(0.4):  # only each step's sum is recorded
        return times[steps], u, v, counts
    rows, offsets = expand_runs(row_counts := np.minimum(counts, 3))
    counts = (counts[rows] + offsets) // row_counts[rows]
    return times[steps[rows]] + rng.integers(step, size=len(rows)), u[rows], v[rows], counts


def simulate_jobs(simulator: Simulator, job_count: int, node_count: int, max_size: int) -> Columns:
    """Return the links of jobs that run at fixed times, some of them only on some weekdays."""
    rng, log_uniform, parts = simulator.rng, simulator.draw_log_uniform, []
    failure_rate, jitter = rng.choice([0, log_uniform(0.003, 0.15)]), log_uniform(1, 900)
    transient_share, daily_share = rng.uniform(0, 0.5), rng.uniform(0.5, 1)
    weekday_share = rng.choice([0, 0.3])
    for _ in range(job_count):
        periods = [WEEK, WEEK, HOUR, 6 * HOUR, 12 * HOUR]
        period = DAY if simulator.draw_bernoulli(daily_share) else rng.choice(periods)
        offset = rng.integers(period // BIN) * BIN
        times = np.arange(offset, simulator.duration, period)
        if simulator.draw_bernoulli(weekday_share):
            weekdays = np.arange(7) < 5 if simulator.draw_bernoulli(0.7) else rng.random(7) < 0.7
            times = times[weekdays[(times // DAY + simulator.first_weekday) % 7]]
        if simulator.draw_bernoulli(transient_share):
            change = rng.uniform(0, simulator.duration)
            times = times[(times < change) ^ simulator.draw_bernoulli(0.6)]
        times = times[rng.random(len(times)) >= failure_rate]
        delays = rng.exponential(jitter, len(times)) * simulator.draw_bernoulli(0.7)
        size = 1 if simulator.draw_bernoulli(0.6) else log_uniform(2, max_size)
        counts = np.ceil(size * rng.lognormal(0, rng.choice([0, 0.2]) * (size > 1), len(times)))
        nodes = np.tile(rng.choice(node_count, 2, replace=False)[:, None], len(times))
        parts.append(((times + delays).astype(int), *nodes, counts.astype(int)))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def simulate_rooms(simulator: Simulator) -> Columns:
    """Return the scans of long-range sensors, which detect most people in the same room."""
    rng, log_uniform = simulator.rng, simulator.draw_log_uniform
    interval, node_count = int(rng.choice([60, 120, 120, 300])), min(simulator.node_count, 90)
    step_count = min(simulator.duration // interval, 3000)
    room_count, pace = int(log_uniform(4, 25)), log_uniform(20, 200) * 60
    popularity = rng.lognormal(0, 1, room_count)
    ranges = rng.beta(log_uniform(1, 6), log_uniform(0.7, 5), node_count)
    scan_rates = np.where(rng.random(node_count) < rng.uniform(0.3, 1.5), 1, 0)
    intensity = simulator.get_intensity(np.arange(step_count) * interval)
    attendance = np.minimum(intensity / np.quantile(intensity, 0.8), 1) * rng.uniform(0.6, 1)
    groups, spread, parts = simulator.node_groups[:node_count], log_uniform(0.3, 4), []
    rooms, positions = -1 - np.arange(node_count), rng.random((node_count, 2))
    u, v = np.nonzero(~np.eye(node_count, dtype=bool))
    affinity = rng.lognormal(0, 0.4, len(u))
    for step in range(step_count):
        is_break = rng.random() < interval / (1.5 * HOUR)
        moves = rng.random(node_count) < (0.7 if is_break else interval / pace)
        moves &= rng.random(node_count) < 0.15 + attendance[step]
        activity = simulator.get_activity(
            np.full(node_count, step * interval), np.arange(node_count)
        )
        is_present = rng.random(node_count) < attendance[step] * np.minimum(0.5 + activity, 1.2)
        public = simulator.draw_indices(popularity, node_count)
        chosen = np.where(rng.random(node_count) < 0.3, public[groups % node_count], public)
        private = np.where(
            np.arange(node_count) % 3, -1 - np.arange(node_count) // 3, -1000 - groups
        )
        rooms = np.where(moves, np.where(is_present, chosen, private), rooms)
        positions[moves] = rng.random((moves.sum(), 2))
        near = np.flatnonzero((rooms[u] == rooms[v]) & (scan_rates[u] > 0))
        distances = ((positions[u[near]] - positions[v[near]]) ** 2).sum(axis=1)
        detection = ranges[u[near]] * ranges[v[near]] ** 0.5 * np.exp(-spread * distances)
        near = near[rng.random(len(near)) < detection * affinity[near]]
        parts.append((step * interval + u[near] * interval // node_count, u[near], v[near]))
    t, u, v = map(np.concatenate, zip(*parts, strict=True))
    return t, u, v, np.ones_like(t)
