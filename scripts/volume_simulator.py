"""A randomised simulator of a stream's link volume, for training the network of the total.

Each instance draws a regime (contacts, messages, trips, scheduled jobs or aperiodic traffic), its
seasonality, noise at several time scales, and a calendar. Times are in seconds from a midnight.
"""

import numpy as np
from scipy.signal import lfilter

from training_simulator import DAY, HOUR, WEEK

# By regime: its probability, and that of each window length.
REGIMES = {
    "contacts": (0.38, {60: 2, 300: 5, 900: 18, 1800: 10, HOUR: 42, 3 * HOUR: 6, DAY: 17}),
    "messages": (0.27, {60: 1, 900: 3, HOUR: 16, 6 * HOUR: 6, DAY: 50, 3 * DAY: 1, WEEK: 23}),
    "trips": (0.2, {300: 4, 900: 10, 1800: 22, HOUR: 38, 4 * HOUR: 6, DAY: 18, WEEK: 2}),
    "jobs": (0.11, {300: 6, 900: 12, 1800: 10, HOUR: 55, 6 * HOUR: 5, DAY: 12}),
    "aperiodic": (0.07, {1: 8, 10: 15, 60: 22, 600: 15, HOUR: 20, DAY: 15, WEEK: 5}),
}
MAX_EPISODE_COUNT = 60_000


class VolumeSimulator:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.regime = self.draw_choice({name: regime[0] for name, regime in REGIMES.items()})
        self.window = window = self.draw_choice(REGIMES[self.regime][1])
        if window >= DAY:
            self.duration = window * int(self.draw_log_uniform(20, 250 if window == DAY else 120))
        elif window >= 300:
            shortest = 1.5 if self.regime == "contacts" else 6
            day_count = min(self.draw_log_uniform(shortest, 120), 2500 * window / DAY)
            self.duration = max(int(day_count * DAY), 40 * window)
        else:
            self.duration = window * int(self.draw_log_uniform(100, 4000))
        self.tick = min(window / (64 if self.duration < 600 * window else 16), HOUR)
        self.t = np.arange(0, self.duration, self.tick)
        self.days, self.day_count = (self.t // DAY).astype(int), self.duration // DAY + 1
        self.first_weekday = rng.integers(7) if self.draw_bernoulli(0.6) else 0
        self.weekdays = (np.arange(self.day_count) + self.first_weekday) % 7
        self.has_dates = self.draw_bernoulli(0.45 if self.regime == "contacts" else 0.75)
        self.noise_scale = rng.uniform(0.15, 1)
        if self.regime == "trips":
            self.noise_scale = self.draw_log_uniform(0.03, 0.9)
        self.calendar: dict[int, str] = {}  # by day; it has the special days that the user names

    def draw_choice[T](self, weights: dict[T, float]) -> T:
        probabilities = np.array(list(weights.values())) / sum(weights.values())
        return list(weights)[self.rng.choice(len(weights), p=probabilities)]

    def draw_log_uniform(self, low: float, high: float) -> float:
        return np.exp(self.rng.uniform(np.log(low), np.log(high)))

    def draw_bernoulli(self, probability: float) -> bool:
        return self.rng.random() < probability

    def draw_noise(self, size: int, time_constant: float, sigma: float) -> np.ndarray:
        """Return log-normal AR(1) noise, with `time_constant` in steps."""
        correlation = np.exp(-1 / time_constant)
        shocks = self.rng.normal(size=size)
        shocks[1:] *= np.sqrt(1 - correlation**2)
        return np.exp(sigma * lfilter([1], [1, -correlation], shocks))

    def draw_tick_noise(self, shortest: float, longest: float, sigma: float) -> np.ndarray:
        """Return noise by tick, with a time constant of `shortest` to `longest` seconds."""
        steps = self.draw_log_uniform(shortest, longest) / self.tick
        sigma *= min(2 * steps, 1) ** 0.5
        if self.draw_bernoulli(0.35):  # constant between jumps
            runs = (self.rng.random(len(self.t)) < -np.expm1(-1 / steps)).cumsum()
            return self.rng.lognormal(0, sigma, runs[-1] + 1)[runs]
        return self.draw_noise(len(self.t), steps, sigma)

    def simulate_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the times and the link counts of the nonempty ticks."""
        rng = self.rng
        if self.regime == "jobs":
            counts = self.simulate_jobs()
        elif self.regime == "aperiodic":
            intensity = self.draw_levels()[self.days] ** rng.integers(2)
            for shortest, longest in ((0.1, 3), (3, 300)):
                sigma = self.draw_log_uniform(0.02, 1.2) * self.draw_bernoulli(0.7)
                intensity *= self.draw_tick_noise(
                    shortest * self.window, longest * self.window, sigma
                )
            counts = self.draw_counts(intensity, self.draw_log_uniform(0.3, 1e4))
        elif self.regime == "trips":
            counts = self.draw_counts(self.draw_intensity(), self.draw_log_uniform(2, 1e5))
        else:
            counts = self.simulate_episodes(self.draw_intensity())
        if self.regime != "jobs" and self.draw_bernoulli(0.08):
            counts += self.simulate_jobs()
        start = rng.uniform(0, min(DAY, self.duration / 4)) * self.draw_bernoulli(0.7)
        mask = (counts > 0) & (self.t >= start)
        return (self.t + self.tick * rng.uniform(0, 0.99, len(self.t)))[mask], counts[mask]

    def draw_counts(self, intensity: np.ndarray, links_per_window: float) -> np.ndarray:
        rates = intensity / intensity.mean() * links_per_window * self.tick / self.window
        if self.draw_bernoulli(0.15):  # a timetable, which has less than Poisson variance
            return np.diff(np.floor(rates.cumsum()), prepend=0).astype(int)
        return self.rng.poisson(rates)

    def simulate_episodes(self, intensity: np.ndarray) -> np.ndarray:
        """Return the counts of overlapping episodes with heavy-tailed durations and rates."""
        rng, log_uniform, is_contact = self.rng, self.draw_log_uniform, self.regime == "contacts"
        per_window = log_uniform(4, 400 if is_contact else 3000) * (5 if self.window >= DAY else 1)
        episode_count = per_window * self.duration / self.window
        share = min(MAX_EPISODE_COUNT / episode_count, 1)  # the rest are single links
        starts = rng.poisson(intensity / intensity.sum() * episode_count * share)
        starts = np.repeat(np.arange(len(intensity)), starts)
        durations = log_uniform(20, 2000) * rng.lognormal(0, rng.uniform(0.7, 1.7), len(starts))
        durations = np.minimum(durations, 10 * HOUR)
        sizes = np.minimum(1 + rng.pareto(rng.uniform(1.5, 5), len(starts)), 100)
        if is_contact:
            sizes *= durations / np.median(durations) * log_uniform(1, 5)
        lengths = np.maximum(durations / self.tick + rng.random(len(starts)), 1).astype(int)
        size = len(intensity) + 1
        changes = np.bincount(starts, sizes / lengths, size)
        changes -= np.bincount(np.minimum(starts + lengths, size - 1), sizes / lengths, size)
        rates = np.maximum(changes.cumsum()[:-1], 0) * (intensity > 0)
        rates += intensity / intensity.sum() * sizes.sum() * (1 / share - 1)
        return (rates + rng.random(len(rates))).astype(int)

    def simulate_jobs(self) -> np.ndarray:
        """Return the counts of periodic jobs, with or without background traffic."""
        rng, log_uniform, counts = self.rng, self.draw_log_uniform, np.zeros(len(self.t) + 1)
        is_closed = self.draw_special_days(0.5) > 0.5
        for _ in range(int(log_uniform(0.4, 12)) or 1):
            period = self.draw_choice({DAY: 70, WEEK: 12, 12 * HOUR: 4, 6 * HOUR: 6, HOUR: 8})
            times = np.arange(rng.integers(period // 300) * 300 + 30, self.duration, period)
            days = times // DAY
            runs = rng.random(len(times)) > self.draw_choice({0: 6, 0.03: 3, 0.15: 1})
            if self.draw_bernoulli(0.3):
                runs &= (self.weekdays[days] < 5) & ~is_closed[days]
            if self.draw_bernoulli(0.2):
                runs &= (times > rng.uniform(0, self.duration)) == self.draw_bernoulli(0.6)
            sigma = log_uniform(0.02, 0.5) * self.draw_bernoulli(0.5)
            sizes = np.round(max(log_uniform(0.2, 300), 1) * rng.lognormal(0, sigma, len(times)))
            times = times + rng.exponential(log_uniform(1, 900), len(times)) * (sigma > 0)
            np.add.at(counts, np.minimum(times // self.tick, len(self.t)).astype(int), sizes * runs)
        background = log_uniform(0.05, 100) * self.tick / self.window * self.draw_bernoulli(0.5)
        return counts[:-1].astype(int) + rng.poisson(background, len(self.t))

    def draw_intensity(self) -> np.ndarray:
        """Return the relative link rate in each tick."""
        rng, log_uniform, scale = self.rng, self.draw_log_uniform, self.noise_scale
        is_contact = self.regime == "contacts"
        opening = rng.uniform(5, 10), rng.uniform(15, 19 if self.draw_bernoulli(0.45) else 24)
        night_level = (
            0 if self.draw_bernoulli(0.4 * (self.regime != "messages")) else log_uniform(0.005, 1)
        )
        workday = self.draw_profile(*opening, night_level)
        weekend_level = self.draw_choice(
            {
                0: 0.3 * (night_level == 0) + 0.03,
                log_uniform(0.05, 0.6): 0.4,
                rng.uniform(0.5, 1.3): 0.25,
                1: 0.15,
            }
        )
        weekend = workday
        if weekend_level != 1 and self.draw_bernoulli(0.7):
            weekend = self.draw_profile(opening[0] + rng.uniform(0, 2), opening[1], night_level)
            weekend = weekend * workday.mean() / (weekend.mean() + 1e-9)
        weekend = weekend * weekend_level
        factors = rng.lognormal(0, scale**0.5 * rng.uniform(0, 0.15), 7)
        factors[5:] *= rng.lognormal(0, 0.15 * (weekend_level != 1), 2)
        if self.draw_bernoulli(0.3):  # each day of the week has its own timetable
            steps = int(WEEK / self.tick)
            pattern = self.draw_noise(steps, 2 * HOUR / self.tick, scale * rng.uniform(0, 0.6))
            workday = workday * pattern[np.arange(len(self.t)) % steps]
        weekend_shares = np.maximum(self.weekdays >= 5, self.draw_special_days(0.35))[self.days]
        intensity = workday * np.maximum(1 - weekend_shares, 0) + weekend * np.minimum(
            weekend_shares, 2 - weekend_shares
        )
        intensity *= (factors[self.weekdays] * self.draw_levels())[self.days]
        for name in {*self.calendar.values()} - {"holiday"}:
            if self.draw_bernoulli(0.4):  # a type of day with a profile of its own
                is_type = np.isin(self.days, [day for day, n in self.calendar.items() if n == name])
                profile = self.draw_profile(*opening, night_level) * log_uniform(0.3, 1.5)
                intensity = np.where(is_type & (self.weekdays[self.days] < 5), profile, intensity)
        intensity *= self.draw_tick_noise(
            300, 2 * HOUR, scale * rng.uniform(0.05, 0.7 if is_contact else 0.3)
        )
        intensity *= self.draw_tick_noise(2 * HOUR, DAY, scale * rng.uniform(0.03, 0.4))
        return intensity + (not intensity.any())

    def draw_profile(self, start_hour: float, end_hour: float, night_level: float) -> np.ndarray:
        """Return a daily profile by tick, whose peaks vary in height and time from day to day."""
        rng, log_uniform, is_contact = self.rng, self.draw_log_uniform, self.regime == "contacts"
        hours, scale = self.t % DAY / HOUR, self.noise_scale
        ramp_hours = log_uniform(0.05 if is_contact else 0.2, 1.5)
        distance = np.maximum(start_hour - hours, hours - end_hour) / ramp_hours
        daytime = 1 / (1 + np.exp(np.clip(distance, -50, 50)))
        profile, jitter = np.ones(len(hours)), scale * log_uniform(0.02, 0.6)
        for _ in range(rng.integers(8) if self.window < DAY else 0):
            width = log_uniform(0.1 if is_contact else 0.4, 2)
            peak_hours = rng.uniform(start_hour, end_hour) + rng.normal(0, jitter, self.day_count)
            heights = log_uniform(0.3, 5) * rng.lognormal(0, 0.3 * scale, self.day_count)
            distance = np.minimum(np.abs(hours - peak_hours[self.days]) / width, 6)
            profile += heights[self.days] * np.exp(-(distance**2))
        if is_contact and self.draw_bernoulli(0.35):  # a timetable of lessons or shifts
            blocks = (rng.random(96) < rng.uniform(0.1, 0.4)).cumsum()[(4 * hours).astype(int)]
            profile *= rng.lognormal(0, rng.uniform(0.2, 0.7), 97)[blocks]
        return profile * daytime * (daytime > 0.02) + night_level

    def draw_levels(self) -> np.ndarray:
        """Return each day's level: noise, a trend, steps, surges, and unannounced interruptions."""
        rng, log_uniform, scale = self.rng, self.draw_log_uniform, self.noise_scale
        day_count, days = self.day_count, np.arange(self.day_count)
        levels = self.draw_noise(day_count, log_uniform(0.3, 5), scale * rng.uniform(0.03, 0.4))
        levels *= self.draw_noise(day_count, log_uniform(10, 300), scale * rng.uniform(0, 1))
        if self.draw_bernoulli(0.25):  # growth after a launch, which may be followed by a decline
            levels *= 1.01 - np.exp(-(((days + 1) / log_uniform(2, 60)) ** rng.uniform(1, 2)))
            levels *= np.exp(-days / log_uniform(30, 1000)) + 0.03
        for _ in range(rng.poisson(scale * day_count / 150)):
            levels[rng.integers(day_count) :] *= rng.lognormal(0, 0.35)
        for _ in range(rng.poisson(scale * day_count / 60)):
            start = rng.integers(day_count)
            levels[start:] *= 1 + log_uniform(0.2, 2) * np.exp(
                -days[: day_count - start] / log_uniform(0.3, 3)
            )
        for _ in range(rng.poisson(scale * day_count / 35)):
            start, length = rng.integers(day_count), int(log_uniform(0.6, 14) + 0.5)
            levels[start : start + length] *= rng.choice(
                [0, 0.15, 0.4, 0.6], p=[0.1, 0.3, 0.3, 0.3]
            )
        for _ in range(rng.poisson(day_count / 120) * self.draw_bernoulli(0.5)):  # whole weeks off
            start = rng.choice(days[self.weekdays == self.weekdays.max()]) - 1
            levels[start : start + 2 + 7 * self.draw_choice({1: 3, 2: 1})] *= log_uniform(0.01, 0.7)
        return levels

    def draw_special_days(self, calendar_probability: float) -> np.ndarray:
        """Fill `calendar`, and return by day: 0 if as usual, 1 if like a weekend, 2 if closed."""
        rng, shares = self.rng, np.zeros(self.day_count)
        if self.calendar or not (self.has_dates and self.draw_bernoulli(calendar_probability)):
            return shares
        for name, length, interval in (
            ("holiday", 1.6, 14),
            ("vacation", 25, 50),
            ("event", 1, 14),
        ):
            if name != "holiday" and self.draw_bernoulli(0.7):
                continue
            usual_share = self.draw_choice({0: 3, 1: 4, 2: 1, rng.uniform(0.2, 1.8): 3})
            irregularity = self.draw_choice({0: 3, 0.3: 2})
            for start in rng.integers(
                self.day_count, size=1 + rng.poisson(self.day_count / interval)
            ):
                stop = min(start + int(self.draw_log_uniform(1, length + 1)), self.day_count)
                share = usual_share + rng.normal(0, 0.3 * self.noise_scale) * (0 < usual_share < 2)
                shares[start:stop] = (
                    rng.uniform(-0.3, 1.5) if self.draw_bernoulli(irregularity) else share
                )
                self.calendar |= dict.fromkeys(range(start, stop), name)
        return shares.clip(0, 2)
