"""Slow reference implementations of the profile features, in a stream whose days are all alike."""

import math
from collections import Counter

from support import reference
from support.reference_features import DAY, WEEK


class ReferenceProfiles:
    """Extends `features`, a `ReferenceFeatures`. The residual sums are taken to be empty."""

    def __init__(self, features, coefficients, error):
        self.features, self.coefficients = features, coefficients
        self.reliability = min(max((0.7 - error) / 0.3, 0), 1)
        self.now, self.window, self.start = features.now, features.window, features.start
        self.day_count = sum(self.find_lags(self.start).values())
        profile_total = self.compute_profile(features.times, self.start)["mean"]
        self.total_ratio = (features.total.mean + features.floor) / (profile_total + features.floor)

    def find_lags(self, start):
        """Return the weight of each observed earlier cycle of the window at `start`, by its lag."""
        cycle = DAY * math.ceil(self.window / DAY)
        first_cycle = max(math.ceil((start + self.window - self.now) / cycle), 1)
        first_start = self.features.times[0] // self.window * self.window
        lags = [cycle * i for i in range(first_cycle, first_cycle + 35)]
        lags = [lag for lag in lags if start + self.window / 2 - lag >= first_start]
        return {lag: 0.9**i for i, lag in enumerate(lags)}

    def count_links(self, times, start):
        """Return the links in the window at `start`, and the share of it that was active."""
        link_count = active_share = 0
        for index, count in Counter(t // self.window for t in times).items():
            first, stop = index * self.window, min((index + 1) * self.window, self.now)
            overlap = max(min(stop, start + self.window) - max(first, start), 0)
            link_count += count * overlap / (stop - first)
            active_share += overlap / self.window
        return link_count, active_share

    def compute_profile(self, times, start):
        lags, profile = self.find_lags(start), Counter()
        counts = {lag: self.count_links(times, start - lag) for lag in lags}
        for lag, weight in lags.items():
            profile["mean"] += weight * counts[lag][0] / sum(lags.values())
            profile["active_share"] += weight * counts[lag][1] / sum(lags.values())
        weekly = [counts[lag][0] for lag in lags if lag % WEEK == 0]
        profile["weekly"] = sum(weekly) / len(weekly) if weekly else profile["mean"]
        profile["latest"] = counts[min(lags)][0] if lags else 0
        return profile

    def compute_node_ratio(self, node, role):
        times = self.features.find_node_times(node, role)
        by_profile = self.compute_profile(times, self.start)["mean"] * self.total_ratio
        return (by_profile + 0.25) / (self.features.compute_allocation(times, 64) + 0.25)

    def compute_punctuality(self, times):
        features = self.features
        active, due = features.find_buckets(times), features.find_lookback(self.start, DAY, 6)
        recorded_count = min(features.age * self.window / features.bucket, 512)
        chance = (len(active) + 0.5) / (recorded_count + 1)
        evidence = -math.log(chance) * len(due & active) - 3 * len(due - active)
        return 1 + max(evidence / 4, 0) ** 2

    def compute_stream_features(self):
        return {
            "stream.lead": 0.25 + self.features.scenario.lead / self.window,
            "stream.profile_day_count": 0.2 + self.day_count,
            "stream.total_to_profile": self.total_ratio if self.day_count else 1,
        }

    def compute_pair_features(self, u, v, typical_count):
        features = self.features
        u, v = reference.orient_pair(u, v, features.directed)
        times = features.pair_times.get((u, v), [])
        profile = self.compute_profile(times, self.start)
        mean, share = profile["mean"], profile["active_share"]
        adjacent = sum(
            self.compute_profile(times, self.start + side * self.window)["mean"] for side in (-1, 1)
        )
        estimates = {"adjacent": adjacent / 2, "latest": profile["latest"]}
        estimates["weekly"] = profile["weekly"]
        differences = [estimate - mean for estimate in estimates.values()]
        allocations = [features.compute_allocation(times, tau) for tau in (1, 4, 64)]
        inputs = [mean, *differences, *(value * 10 / (10 + mean) for value in differences)]
        inputs += [mean * min(self.total_ratio - 1, 4), *(value - mean for value in allocations)]
        correction = math.sumprod(inputs, self.coefficients[: len(inputs)])
        forecast = max(mean + correction, 0.1 * mean) if self.day_count else allocations[1]
        ratios = {
            name: (value + 0.25) / (forecast + 0.25)
            for name, value in (estimates | {"mean": mean}).items()
        }
        target_role = int(features.directed)
        ratios["node"] = self.compute_node_ratio(u, 0) * self.compute_node_ratio(v, target_role)
        weight, baseline = share**4 * min(self.reliability, self.day_count), typical_count
        if weight >= 0.01:
            baseline = typical_count ** (1 - weight) * max(forecast / share, 1) ** weight
        return {
            "pair.baseline": baseline,
            "pair.punctuality": self.compute_punctuality(times),
            "profile.forecast": 0.01 + forecast,
            "profile.active_share": (share + 0.05) / (1.1 - share),
        } | {
            f"profile.{name}_ratio": ratio if self.day_count else 1
            for name, ratio in ratios.items()
        }
