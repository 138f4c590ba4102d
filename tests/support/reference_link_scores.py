"""The link score of docs/alerts.md, computed one link at a time with dictionaries."""

import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

WEEK, BASELINE_WINDOWS = 7 * 86_400, 100_000


@dataclass
class Counter:
    window: int
    count: float = 0
    recent_count: float = 0
    total: float = 0
    active_count: float = 0
    incident_start: int | None = None

    def expect_recent(self, prior):
        return 20 * (self.total + prior) / min(self.window, BASELINE_WINDOWS)

    def close_window(self, next_window, prior, max_incident_windows):
        is_anomalous = self.recent_count >= 20 * (self.expect_recent(prior) + prior)
        is_anomalous &= self.window > 1
        self.incident_start = (self.incident_start or self.window) if is_anomalous else None
        if not is_anomalous or self.window - self.incident_start >= max_incident_windows:
            self.total += self.count
            self.active_count += 1
        age = max(next_window, BASELINE_WINDOWS) - max(self.window, BASELINE_WINDOWS)
        self.total *= math.exp(-age / BASELINE_WINDOWS)
        self.active_count *= math.exp(-age / BASELINE_WINDOWS)
        self.recent_count *= 0.95 ** (next_window - self.window)
        self.window, self.count = next_window, 0

    def compute_surprise(self, prior):
        mean_count = (self.total + prior) / (self.active_count + 1)
        rarity = 1 + min(self.window, BASELINE_WINDOWS) / (self.active_count + 1)
        return self.count / mean_count + math.log(rarity)


def compute_scores(links, window_s, directed):
    """Return the score of each `(t, u, v, count)`. The times are sorted, and ids are integers."""
    counters, log_counts, scores = {}, defaultdict(lambda: [0.0]), []
    window, previous_index, priors = 0, None, {}
    for t, u, v, count in links:
        if (index := t // window_s) != previous_index:
            window += 1 if previous_index is None else min(index - previous_index, 1000)
            previous_index = index
            priors = {kind: math.exp(fmean(logs)) for kind, logs in log_counts.items()}
        pair = (u, v) if directed else (min(u, v), max(u, v))
        nodes = {("source", u), ("target" if directed else "source", v)}
        additions = {("pair", pair): count} | dict.fromkeys(nodes, count)
        if ("pair", pair) not in counters:
            additions |= {(f"partners of {role}", node): 1 for role, node in nodes}
        surprise = excess = 0
        for (kind, subject), addition in additions.items():
            counter = counters.setdefault((kind, subject), Counter(window))
            prior = priors.get(kind, 1)
            if counter.window < window:
                log_counts[kind].append(math.log(counter.count))
                counter.close_window(window, prior, max(WEEK // window_s, 20))
            counter.count += addition
            counter.recent_count += addition
            surprise += counter.compute_surprise(prior)
            if kind == "source":
                excess = max(excess, counter.recent_count / counter.expect_recent(prior))
        scores.append(math.log(1 + excess * surprise**3) if window > 1 else 0)
    return scores
