"""A randomised simulator of link streams, for training the initial weights.

Each instance draws its own parameters: proximity sensors or messages, groups, ties that form and
decay, node turnover, daily and weekly seasonality, meetings, holidays and outages. Times are in
seconds. The order of the random draws determines the trained weights.
"""

import numpy as np

HOUR, DAY, WEEK = 3600, 86400, 604800
BIN, BINS_PER_DAY = 300, 288  # the resolution of `Simulator.intensity`

type Columns = tuple[np.ndarray, ...]


class Simulator:
    def __init__(self, rng: np.random.Generator, is_sensor: bool, day_count: int) -> None:
        self.rng, self.is_sensor = rng, is_sensor
        self.day_count, self.duration = day_count, day_count * DAY
        self.node_count = int(self.draw_log_uniform(*(25, 300) if is_sensor else (100, 2500)))
        group_count = max(self.node_count // int(self.draw_log_uniform(3, 40)), 1)
        self.node_groups = np.sort(rng.integers(group_count, size=self.node_count))
        sigma = rng.uniform(0.3, 0.9) if is_sensor else rng.uniform(0.7, 1.6)
        self.popularity = rng.lognormal(0, sigma, self.node_count)
        self._draw_intensity()

    def draw_log_uniform(self, low: float, high: float) -> float:
        return np.exp(self.rng.uniform(np.log(low), np.log(high)))

    def draw_bernoulli(self, probability: float) -> bool:
        return self.rng.random() < probability

    def draw_noise(self, shape: tuple[int, ...], time_constant: float, sigma: float) -> np.ndarray:
        """Return log-normal AR(1) noise along axis 0, with `time_constant` in steps."""
        noise, correlation = self.rng.normal(size=shape), np.exp(-1 / time_constant)
        for step in range(1, len(noise)):
            noise[step] = correlation * noise[step - 1] + np.sqrt(1 - correlation**2) * noise[step]
        return np.exp(sigma * noise)

    def _draw_intensity(self) -> None:
        """Set `intensity`, the stream's relative link rate in each bin, and `first_weekday`."""
        rng, log_uniform, day_count = self.rng, self.draw_log_uniform, self.day_count
        hours, start_hour = np.arange(BINS_PER_DAY) / 12, rng.uniform(5, 10)
        end_hour = rng.uniform(15, 19 if self.draw_bernoulli(0.5) else 23.5)
        ramp_hours = log_uniform(0.05, 1.0) if self.is_sensor else log_uniform(0.5, 2)
        distance = np.maximum(start_hour - hours, hours - end_hour) / ramp_hours
        daytime = 1 / (1 + np.exp(np.clip(distance, -50, 50)))
        peaks = [
            (rng.uniform(start_hour, end_hour), log_uniform(0.1, 2), log_uniform(0.3, 5))
            for _ in range(rng.integers(8))
        ]
        noise_scale = rng.uniform(0.1, 1)
        night_level = 0 if self.is_sensor and self.draw_bernoulli(0.5) else log_uniform(0.005, 0.6)
        jitter = noise_scale * log_uniform(0.02, 0.6)
        profiles = np.empty((day_count, BINS_PER_DAY))
        for profile in profiles:
            profile[:] = 1 + sum(
                height
                * log_uniform(0.6, 1.6) ** noise_scale
                * np.exp(-(((hours - peak_hour - rng.normal(0, jitter)) / width) ** 2))
                for peak_hour, width, height in peaks
            )
        profiles = profiles * daytime * (daytime > 0.02) + night_level
        self.first_weekday = rng.integers(7) if self.draw_bernoulli(0.5) else 0
        weekend_level = rng.choice(
            [0, log_uniform(0.05, 0.5), rng.uniform(0.6, 1.2) ** noise_scale],
            p=[0.35, 0.35, 0.3] if self.is_sensor else [0, 0.55, 0.45],
        )
        weekday_levels = np.r_[np.ones(5), weekend_level, weekend_level] * rng.lognormal(
            0, noise_scale * rng.uniform(0, 0.2), 7
        )
        day_levels = weekday_levels[(np.arange(day_count) + self.first_weekday) % 7]
        for time_constants, sigmas in (((0.3, 8), (0.05, 0.4)), ((5, 100), (0, 0.9))):
            day_levels *= self.draw_noise(
                (day_count,), log_uniform(*time_constants), noise_scale * rng.uniform(*sigmas)
            )
        for _ in range(rng.poisson(noise_scale * day_count / 70)):  # holidays and outages
            start = rng.integers(day_count)
            day_levels[start : start + int(log_uniform(1, 14))] *= rng.choice([0, 0.15, 0.4])
        bin_noise = self.draw_noise(
            (day_count * BINS_PER_DAY,),
            log_uniform(2, 30),
            noise_scale * rng.uniform(0.1, 0.7 if self.is_sensor else 0.3),
        )
        self.intensity = (profiles * day_levels[:, None]).ravel() * bin_noise + 1e-12

    def draw_node_activity(self) -> None:
        """Draw each node's lifetime and its activity factors by day and by hour."""
        rng, log_uniform, node_count = self.rng, self.draw_log_uniform, self.node_count
        is_transient = rng.random(node_count) < rng.uniform(0, 0.4 if self.is_sensor else 1)
        lifetimes = log_uniform(1, self.day_count + 1) * DAY * rng.lognormal(0, 1.2, node_count)
        arrival_times = rng.uniform(-0.1, 1, node_count) * self.duration
        self.arrival_times = np.where(is_transient, arrival_times, -DAY)
        self.departure_times = np.where(is_transient, arrival_times + lifetimes, np.inf)
        shape = self.day_count, node_count
        factors = self.draw_noise(shape, log_uniform(0.3, 10), rng.uniform(0.1, 1))
        factors *= self.draw_noise(shape, log_uniform(0.3, 4), 1) > np.exp(rng.uniform(-2.5, 0))
        weekday_factors = rng.lognormal(0, rng.uniform(0, 0.8), (7, node_count))
        self.day_factors = factors * weekday_factors[np.arange(self.day_count) % 7]
        self.hour_factors = self.draw_noise((24, node_count), log_uniform(1, 6), rng.uniform(0, 1))
        self.hourly_noise = self.draw_noise(
            (24 * min(self.day_count, 61), node_count), log_uniform(0.5, 5), rng.uniform(0.1, 1.1)
        )

    def get_activity(self, t: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        hours = (t // HOUR).astype(int)
        return (
            ((t >= self.arrival_times[nodes]) & (t < self.departure_times[nodes]))
            * self.day_factors[hours // 24, nodes]
            * self.hour_factors[hours % 24, nodes]
            * self.hourly_noise[hours % len(self.hourly_noise), nodes]
        )

    def get_intensity(self, t: np.ndarray) -> np.ndarray:
        return self.intensity[np.minimum(t // BIN, len(self.intensity) - 1).astype(int)]

    def draw_indices(self, weights: np.ndarray, count: int) -> np.ndarray:
        cumulative_weights = np.cumsum(weights)
        return np.searchsorted(cumulative_weights, self.rng.random(count) * cumulative_weights[-1])

    def draw_times(self, count: int) -> np.ndarray:
        return (self.draw_indices(self.intensity, count) + self.rng.random(count)) * BIN

    def draw_group_members(self, nodes: np.ndarray) -> np.ndarray:
        """Return a random member of the group of each of `nodes`."""
        groups = self.node_groups
        return self.rng.integers(
            groups.searchsorted(groups[nodes], "left"), groups.searchsorted(groups[nodes], "right")
        )

    def draw_encounters(self, count: int) -> Columns:
        """Return `(t, u, v, closeness)` for about `count` encounters, mostly along fixed ties."""
        rng, log_uniform = self.rng, self.draw_log_uniform
        tie_count = int(self.node_count * log_uniform(3, 40))
        u = self.draw_indices(self.popularity, tie_count)
        in_group = rng.random(tie_count) < rng.uniform(0.2, 0.95)
        v = np.where(
            in_group, self.draw_group_members(u), self.draw_indices(self.popularity, tie_count)
        )
        if not self.is_sensor and self.draw_bernoulli(0.3):  # users and items
            item_weights = self.popularity[: self.node_count // 5]
            v = self.node_count - 1 - self.draw_indices(item_weights, tie_count)
        closeness = rng.normal(0, 1, tie_count)
        strength = np.exp(closeness * rng.uniform(0.6, 1.7))
        strength *= np.where(in_group, log_uniform(1, 5), 1)
        # Rejection sampling: six proposals per encounter, accepted in proportion to `weights`.
        ties, t = self.draw_indices(strength, 6 * count), self.draw_times(6 * count)

        is_transient = rng.random(tie_count) < rng.uniform(0, 0.6 if self.is_sensor else 1)
        start_times = rng.uniform(-0.2, 1, tie_count) * self.duration
        lifetimes = log_uniform(0.5, 60) * DAY * rng.lognormal(0, 1, tie_count)
        age = (t - start_times[ties]) / lifetimes[ties]
        weights = np.where(is_transient[ties], 3 * (age > 0) / (1 + np.abs(age)) ** 1.5, 1)
        for period in (DAY, log_uniform(0.5, 4) * HOUR):  # a random factor per tie and period
            factors = rng.lognormal(0, rng.uniform(0.2, 1.3), 100_003)
            weights *= factors[(ties * 7919 + (t // period).astype(int) * 104_729) % len(factors)]
        peak_times = rng.uniform(0, DAY, tie_count)
        weights *= np.exp(rng.uniform(0, 1.5) * np.cos(2 * np.pi * (t - peak_times[ties]) / DAY))
        # At times of high intensity, such as breaks, more links cross groups.
        intensity = self.get_intensity(t) / np.average(self.intensity, weights=self.intensity)
        weights *= np.where(in_group[ties], 1, np.minimum(intensity, 4) ** rng.uniform(0, 1.5))
        u, is_random = u[ties], rng.random(len(t)) < log_uniform(0.01, 0.4)
        v = np.where(is_random, self.draw_indices(self.popularity, len(t)), v[ties])
        exponent = 1 if self.is_sensor else 0.4
        weights *= self.get_activity(t, u) * self.get_activity(t, v) ** exponent + 1e-12
        mask = rng.random(len(t)) < weights / weights.mean() / 6
        return t[mask], u[mask], v[mask], np.where(is_random, -1, closeness[ties])[mask]

    def draw_meetings(self, pair_count: int, median_minutes: float) -> Columns:
        """Return `(t, u, v, duration)` for about `pair_count` pairs of attendees of meetings.

        Some meetings recur daily or weekly.
        """
        rng, parts, mean_size = self.rng, [], self.draw_log_uniform(3, 9)
        recurrence_probability, attendance = rng.uniform(0, 0.6), rng.uniform(0.5, 0.95)
        hosts, start_times = self.draw_indices(self.popularity, 4000), self.draw_times(4000)
        for host, start in zip(hosts, start_times, strict=True):
            invitees = self.draw_group_members(np.full(rng.poisson(mean_size), host))
            members = np.unique(np.r_[host, invitees])
            times, length = np.array([start]), 60 * median_minutes * rng.lognormal(0, 0.7)
            if self.draw_bernoulli(recurrence_probability):
                period = rng.choice([DAY, WEEK])
                end = min(self.duration, start + self.draw_log_uniform(5, 100) * DAY)
                times = np.arange(start, end, period)
                times = times[self.get_intensity(times) > 0.3 * self.get_intensity(start)]
            attends = (rng.random((len(times), len(members))) < attendance) & (
                self.get_activity(times[:, None], members[None]) > 0
            )
            u, v = (  # sensors detect a clique; messages form a star
                np.triu_indices(len(members), 1)
                if self.is_sensor
                else (np.zeros(len(members) - 1, int), np.arange(1, len(members)))
            )
            meetings, pairs = np.nonzero(attends[:, u] & attends[:, v])
            node_delays = rng.exponential(0.15 * length, attends.shape) * self.is_sensor
            delays = np.maximum(node_delays[meetings, u[pairs]], node_delays[meetings, v[pairs]])
            durations = length * rng.uniform(0.6, 1.2, len(times))[meetings] - delays
            parts.append(
                (times[meetings] + delays, members[u[pairs]], members[v[pairs]], durations)
            )
            if (pair_count := pair_count - len(pairs)) < 0:
                break
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    def add_repeats(self, *encounters: np.ndarray) -> Columns:
        """Extend `(t, u, v, closeness)` with a branching process of repeats of the same pairs."""
        rng, generations = self.rng, [encounters]
        branching_ratio = rng.uniform(0.2, 0.75)
        median_delay = self.draw_log_uniform(60, 1500 if self.is_sensor else 20000)
        delay_sigma, reply_probability = rng.uniform(1, 2.8), rng.uniform(0, 0.9)
        reference_intensity = np.quantile(self.intensity, 0.7)
        while len(generations[-1][0]) and len(generations) < 30:
            t, u, v, closeness = generations[-1]
            child_counts = rng.poisson(np.minimum(branching_ratio * np.exp(0.2 * closeness), 0.95))
            parents = np.repeat(np.arange(len(t)), child_counts)
            t = t[parents] + median_delay * rng.lognormal(0, delay_sigma, len(parents))
            intensity = self.get_intensity(t) / reference_intensity
            mask = (t < self.duration) & (rng.random(len(t)) ** 2 < intensity)
            parents, is_reply = parents[mask], rng.random(mask.sum()) < reply_probability
            u, v = np.where(is_reply, (v[parents], u[parents]), (u[parents], v[parents]))
            generations.append((t[mask], u, v, closeness[parents]))
        return tuple(map(np.concatenate, zip(*generations, strict=True)))

    def simulate_readings(self, encounter_count: int) -> Columns:
        """Return `(t, u, v)` from sensors that sample pairs in range periodically, with losses."""
        rng, log_uniform, node_count = self.rng, self.draw_log_uniform, self.node_count
        is_short_range = self.draw_bernoulli(0.6)
        interval = 20 if is_short_range else int(rng.choice([60, 120, 300, 600]))
        t, u, v, closeness = self.add_repeats(*self.draw_encounters(encounter_count))
        if is_short_range:
            durations = interval * (0.6 + rng.pareto(rng.uniform(1.2, 2.2), len(t)))
            durations *= np.exp(0.25 * closeness)
        else:
            durations = log_uniform(300, 3000) * np.exp(0.4 * closeness)
            durations *= rng.lognormal(0, rng.uniform(0.8, 1.4), len(t))
        meetings = self.draw_meetings(
            int(encounter_count * log_uniform(0.02, 1 if is_short_range else 3)),
            log_uniform(3, 40) if is_short_range else log_uniform(30, 150),
        )
        detection_probabilities = np.r_[
            np.full(len(t), rng.uniform(0.6, 1)),
            rng.beta(1, 5 if is_short_range else 0.4, len(meetings[0])),
        ]
        t, u, v, durations = map(np.concatenate, zip((t, u, v, durations), meetings, strict=True))
        sample_counts = np.clip(np.minimum(durations, 16 * HOUR) / interval, 1, 2000).astype(int)
        contacts, offsets = expand_runs(sample_counts)
        steps = (t // interval).astype(int)[contacts] + offsets
        is_detected = rng.random(len(contacts)) < detection_probabilities[contacts]
        u, v = np.minimum(u, v)[contacts], np.maximum(u, v)[contacts]
        codes = np.unique(((steps * node_count + u) * node_count + v)[is_detected])
        if not is_short_range and self.draw_bernoulli(0.6):  # both nodes report, or scans overlap
            codes = np.repeat(
                codes, 1 + rng.binomial(rng.integers(1, 7), rng.uniform(0.3, 1), len(codes))
            )
        return (
            codes // node_count**2 * interval,
            codes // node_count % node_count,
            codes % node_count,
        )

    def simulate_messages(self, encounter_count: int) -> Columns:
        """Return `(t, u, v)` for direct messages, messages to lists, and replies to both."""
        encounters = self.draw_encounters(encounter_count)
        t, u, v, _ = self.draw_meetings(int(encounter_count * self.draw_log_uniform(0.005, 0.6)), 1)
        columns = zip(encounters, (t, u, v, np.full(len(t), -3)), strict=True)
        t, u, v, _ = self.add_repeats(*map(np.concatenate, columns))
        return t.astype(int), u, v


def expand_runs(lengths: np.ndarray) -> Columns:
    """For runs of `lengths` elements, return each element's run index and offset in its run."""
    runs = np.repeat(np.arange(len(lengths)), lengths)
    return runs, np.arange(len(runs)) - (np.cumsum(lengths) - lengths)[runs]
