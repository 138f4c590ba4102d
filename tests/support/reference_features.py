"""Slow reference implementations of the adaptive model's features, keyed by feature id.

Each value is recomputed from the complete list of links, in double precision. A link is
`(t, u, v)`, with `t` in whole seconds of local time. `tau` is a time constant in windows.
"""

import math
from collections import Counter, defaultdict
from functools import cache
from typing import NamedTuple

from support import reference

HOUR, DAY, WEEK = 3600, 86400, 604800
RATE_FLOORS = {1 / 64: 0.1, 1 / 16: 0.1, 1 / 4: 0.05, 1: 0.03}
RATE_FLOORS |= {4: 0.02, 16: 0.01, 64: 0.005, 512: 0.002}
RESET_AFTER_WINDOWS = 8191  # an idle period this long decays every sum to exactly 0
ACTIVE_SHARE_FLOORS = {2: 0.01, 8: 0.005, 64: 0.002, 1024: 0.001}
NODE_RATE_FLOORS = {1 / 16: 0.05, 1: 0.05, 4: 0.02, 16: 0.02, 64: 0.02}


class Scenario(NamedTuple):
    """The links before `now`, and the schedule of a forecast made at `now`."""

    links: list  # sorted by time
    now: int
    window: int
    observe: int
    lead: int
    directed: bool

    @property
    def observed_total(self):
        """The links per window in the observation period."""
        link_count = sum(t >= self.now - self.observe for t, _, _ in self.links)
        return link_count * self.window / self.observe


class ReferenceFeatures:
    """The stream, node and pair features, given the forecast `total`.

    Every pair with a link is taken to be a candidate.
    """

    def __init__(self, scenario, total):
        self.scenario, self.total = scenario, total
        links, self.now, self.window, observe, lead, self.directed = scenario
        self.start, self.window_index = self.now + lead, (self.now - 1) // self.window
        self.times, self.pair_times = [t for t, _, _ in links], defaultdict(list)
        for t, u, v in links:
            self.pair_times[reference.orient_pair(u, v, self.directed)].append(t)
        self.pair_times = dict(self.pair_times)
        self.metrics = reference.compute_metrics(
            links, self.now - observe, self.now, ("pae", "cn", "ra", "wsi"), self.directed
        )
        self.age = (self.now - self.times[0]) / self.window
        self.floor = 0.3 + 0.01 * self.compute_rate(self.times, 64)
        lengths = [HOUR * hours for hours in (1, 2, 3, 4, 6, 12, 24) if HOUR * hours <= self.window]
        self.bucket = self.window if self.window >= WEEK else max(lengths, default=HOUR // 2)
        self.bucket_index = (self.now - 1) // self.bucket
        self.compute_node_features = cache(self.compute_node_features)
        self.compute_aggregates = cache(self.compute_aggregates)
        self.lookbacks = {
            "daily_activity": self.find_lookback(self.start, DAY, 14),
            "daily_activity_lagged": self.find_lookback(self.now - self.window, DAY, 14),
            "previous_day_activity": self.find_lookback(self.start, DAY, 1),
            "weekly_activity": self.find_lookback(self.start, WEEK, 8),
            "weekly_activity_lagged": self.find_lookback(self.now - self.window, WEEK, 8),
        }

    def compute_rate(self, times, tau):
        exposure = tau * (1 - math.exp(-max(self.age, 1) / tau))
        return sum(math.exp((t - self.now) / self.window / tau) for t in times) / exposure

    def compute_allocation(self, times, tau):
        stream_rate = self.compute_rate(self.times, tau) + 0.01 * self.floor
        return self.total.mean * self.compute_rate(times, tau) / stream_rate

    def count_by_window(self, times):
        return Counter(t // self.window for t in times)

    def sum_active_windows(self, times, tau, window_index=None):
        window_index = self.window_index if window_index is None else window_index
        window_sum, next_index = 0, window_index
        for i in sorted(self.count_by_window(times), reverse=True):
            if next_index - i >= RESET_AFTER_WINDOWS:
                break
            window_sum, next_index = window_sum + math.exp((i - window_index) / tau), i
        return window_sum

    def divide_by_nonempty_windows(self, value, tau):
        return value / (self.sum_active_windows(self.times, tau) + 0.05)

    def compute_active_share(self, times, tau):
        return self.divide_by_nonempty_windows(self.sum_active_windows(times, tau), tau)

    def sum_partners(self, times_by_pair, window_index):
        """Return decayed sums of all, new and repeated active pairs per window."""
        all_sum = new_sum = repeat_sum = 0
        for times in times_by_pair:
            windows = self.count_by_window(times)
            for i in windows:
                weight = math.exp((i - window_index) / 64)
                all_sum += weight
                new_sum += weight * (i == min(windows))
                repeat_sum += weight * (i - 1 in windows)
        return all_sum, new_sum, repeat_sum

    def find_buckets(self, times):
        return {t // self.bucket for t in times if t // self.bucket > self.bucket_index - 512}

    def find_lookback(self, start, cycle, cycle_count):
        """Return the stream's active buckets under the window at `start` in earlier cycles."""
        cycle *= math.ceil(self.window / cycle)
        first_cycle = max(math.ceil((start + self.window / 2 - self.now) / cycle), 1)
        starts = [start - i * cycle for i in range(first_cycle, first_cycle + cycle_count)]
        return {
            i
            for i in self.find_buckets(self.times)
            if any(t - self.bucket < i * self.bucket < t + self.window for t in starts)
        }

    def compute_seasonal_activity(self, times, name):
        buckets = self.lookbacks[name]
        return 0.03 + len(self.find_buckets(times) & buckets) / (len(buckets) + 0.5)

    def sum_phase_links(self, times):
        """Return the decayed links in the hours or weekdays that the predicted period covers."""
        phase, cycle = (HOUR, DAY) if self.window < DAY else (DAY, WEEK)
        link_sum = 0
        for t in times:
            phase_start = self.start // phase * phase
            phase_start += (t // phase * phase - phase_start) % cycle
            overlap = min(self.start + self.window, phase_start + phase) - max(
                self.start, phase_start
            )
            age = (self.window_index - t // self.window) * self.window
            link_sum += max(overlap, 0) / phase * math.exp(-age / (8 * cycle))
        return link_sum

    def compute_phase_allocation(self, times):
        stream_sum = self.sum_phase_links(self.times) + self.floor
        return self.total.mean * self.sum_phase_links(times) / stream_sum

    def find_partners(self, node, role):
        """Return the link times of each `(partner, partner's role)` of `node`."""
        roles = (0, int(self.directed))
        return {
            (nodes[1 - side], roles[1 - side]): times
            for nodes, times in self.pair_times.items()
            for side in range(2)
            if (nodes[side], roles[side]) == (node, role)
        }

    def find_node_times(self, node, role):
        return sorted([*times for times in self.find_partners(node, role).values()])

    def compute_stream_features(self):
        mean, floor, latest_index = self.total.mean, self.floor, self.times[-1] // self.window
        rates = {tau: self.compute_rate(self.times, tau) + floor for tau in (1 / 16, 1, 64)}
        pair_sum, new_sum, repeat_sum = self.sum_partners(self.pair_times.values(), latest_index)
        link_sum = sum(math.exp((t / self.window - latest_index) / 64) for t in self.times)
        return {
            "stream.total_to_observed": (mean + floor) / (self.scenario.observed_total + floor),
            "stream.total_to_mean": (mean + floor) / rates[64],
            "stream.empty_probability": 1.02 - self.total.chance,
            "stream.trend": rates[1 / 16] / rates[1],
            "stream.age": 1 + min(self.age, 300),
            "stream.repeat_pair_share": 0.02 + (repeat_sum + 1) / (pair_sum + 4),
            "stream.new_pair_share": 0.02 + (new_sum + 1) / (pair_sum + 4),
            "stream.links_per_pair": (link_sum + 1) / (pair_sum + 1),
            "stream.daily_bucket_count": 0.5 + len(self.lookbacks["daily_activity"]),
            "stream.weekly_bucket_count": 0.5 + len(self.lookbacks["weekly_activity"]),
        }

    def compute_node_features(self, node, role):
        times, times_by_pair = (
            self.find_node_times(node, role),
            self.find_partners(node, role).values(),
        )
        latest_index = times[-1] // self.window if times else 0
        pair_sum, new_sum, _ = self.sum_partners(times_by_pair, latest_index)
        window_sum = self.sum_active_windows(times, 64, latest_index)
        return {
            **{
                f"rate_{tau:g}": floor + self.compute_rate(times, tau)
                for tau, floor in NODE_RATE_FLOORS.items()
            },
            "idle_time": 0.01 + min((self.now - times[-1]) / self.window, 1000) if times else 1000,
            "active_share_8": 0.01 + self.compute_active_share(times, 8),
            "partner_rate_2": 0.05 + sum(self.compute_active_share(t, 2) for t in times_by_pair),
            "partners_per_active_window": (pair_sum + 0.5) / (window_sum + 0.5) if times else 0.5,
            "new_partner_share": (new_sum + 0.5) / (pair_sum + 1),
            "daily_activity": self.compute_seasonal_activity(times, "daily_activity"),
            "weekly_activity": self.compute_seasonal_activity(times, "weekly_activity"),
        }

    def compute_relative_activity(self, node, role, tau):
        features = self.compute_node_features(node, role)
        rate = features[f"rate_{tau:g}"]
        return rate / (rate + features["rate_64"] + 0.5) if self.find_partners(node, role) else 0

    def compute_aggregates(self, node, role):
        sums = Counter()
        for partner, times in self.find_partners(node, role).items():
            tie_strength = self.sum_active_windows(times, 64)
            sums["ties"] += tie_strength
            for tau in (1 / 16, 1):
                sums[tau] += tie_strength * self.compute_relative_activity(*partner, tau)
            sums["phase_allocation"] += self.compute_phase_allocation(times)
            sums["rate_allocation"] += self.compute_allocation(times, 64)
        return sums

    def compute_history_features(self, times):
        link_counts, features = self.count_by_window(times), {}
        latest_index, distinct_times = max(link_counts, default=0), sorted(set(times))
        for tau in (64, 8):
            root_sum = sum(
                n**0.5 * math.exp((i - latest_index) / tau) for i, n in link_counts.items()
            )
            window_sum = self.sum_active_windows(times, tau, latest_index)
            features[f"active_count_{tau}"] = (root_sum / window_sum) ** 2 if times else 1
        peaks = [n * math.exp((i - latest_index) / 128) for i, n in link_counts.items()]
        features["peak_count"] = max(peaks, default=1)
        features["previous_count"] = 0.5 + link_counts[self.window_index - 1]
        for tau, floor in RATE_FLOORS.items():
            features[f"rate_{tau:g}"] = floor + self.compute_rate(times, tau)
        for tau in (1, 4, 64):
            features[f"allocation_{tau}"] = 0.01 + self.compute_allocation(times, tau)
        for tau, floor in ACTIVE_SHARE_FLOORS.items():
            features[f"active_share_{tau}"] = floor + self.compute_active_share(times, tau)
        features |= {"idle_time": 1000, "age": 1000, "latest_gap": 1000}
        if times:
            features["idle_time"] = 0.002 + min((self.now - times[-1]) / self.window, 1000)
            features["age"] = 0.02 + min((self.now - times[0]) / self.window, 1000)
        if len(distinct_times) > 1:
            gap = distinct_times[-1] - distinct_times[-2]
            features["latest_gap"] = 0.002 + min(gap / self.window, 1000)
        features["has_history"] = 2 if times else 1
        features |= {name: self.compute_seasonal_activity(times, name) for name in self.lookbacks}
        features["phase_allocation"] = 0.02 + self.compute_phase_allocation(times)
        return {f"pair.{name}": value for name, value in features.items()}

    def compute_coactivity_features(self, times, u_times, v_times):
        pair_buckets = self.find_buckets(times)
        node_buckets = self.find_buckets(u_times) & self.find_buckets(v_times)
        recent_buckets = set(range(self.bucket_index - 47, self.bucket_index + 1))
        share = (len(pair_buckets) + 0.1) / (len(node_buckets) + 2)
        lags = [
            0.01 + min((node_times[-1] - times[-1]) / self.window, 100) if times else 100
            for node_times in (u_times, v_times)
        ]
        return {
            "coactivity.share": share,
            "coactivity.recent_share": (len(pair_buckets & recent_buckets) + 2 * share)
            / (len(node_buckets & recent_buckets) + 2),
            "coactivity.max_lag": max(lags),
            "coactivity.min_lag": min(lags),
        }

    def compute_partner_features(self, times, source, target):
        u, v = self.compute_aggregates(*source), self.compute_aggregates(*target)
        tie_product, both = (u["ties"] + 1) * (v["ties"] + 1), u + v
        share_sum = self.compute_relative_activity(*target, 1) / (u[1] + 0.1)
        share_sum += self.compute_relative_activity(*source, 1) / (v[1] + 0.1)
        return {
            "partners.activity_0.0625": (u[1 / 16] + 0.1) * (v[1 / 16] + 0.1) / tie_product,
            "partners.activity_1": (u[1] + 0.1) * (v[1] + 0.1) / tie_product,
            "partners.phase_ratio": (both["phase_allocation"] + 0.5)
            / (both["rate_allocation"] + 0.5),
            "partners.activity_share": 0.003 + self.sum_active_windows(times, 64) * share_sum,
        }

    def compute_pair_features(self, u, v):
        """Return all features of `(u, v)` except those of its nodes and of the stream."""
        u, v = reference.orient_pair(u, v, self.directed)
        source, target, times = (u, 0), (v, int(self.directed)), self.pair_times.get((u, v), [])
        reverse_times = self.pair_times.get(reference.orient_pair(v, u, self.directed), [])
        pae, cn, ra, wsi = self.metrics.get((u, v), (0, 0, 0, 0))
        return {
            **self.compute_history_features(times),
            "metric.pae": 0.5 + pae * self.window / self.scenario.observe,
            "metric.cn": 0.5 + cn,
            "metric.ra": 0.02 + ra,
            "metric.wsi": 0.02 + wsi,
            **{
                f"reverse.rate_ratio_{tau:g}": (
                    RATE_FLOORS[tau] + self.compute_rate(reverse_times, tau)
                )
                / (RATE_FLOORS[tau] + self.compute_rate(times, tau))
                for tau in (1 / 16, 1, 64)
            },
            **self.compute_coactivity_features(
                times, self.find_node_times(*source), self.find_node_times(*target)
            ),
            **self.compute_partner_features(times, source, target),
        }
