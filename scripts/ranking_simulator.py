"""Simulated streams of messages and of visits to items, with randomly drawn habits and scales."""

import heapq
import math
import random
from collections import defaultdict
from itertools import accumulate

import numpy as np

DAY = 86_400
MECHANISMS = ("repeat", "recent", "frequent", "sequence", "trending", "popular", "shared", "any")


class RankingSimulator:
    """Users act in sessions. Each action picks its target by one of `MECHANISMS`."""

    def __init__(self, seed: int, link_count: int) -> None:
        self.rng = rng = random.Random(seed)
        self.link_count, self.is_bipartite = link_count, rng.random() < 0.45
        self.user_count = int(self.draw_log_uniform(60, 12_000))
        item_count = int(self.draw_log_uniform(30, 6000))
        first_target = self.user_count * self.is_bipartite
        self.targets = range(
            first_target, first_target + (item_count if self.is_bipartite else self.user_count)
        )
        self.duration = self.draw_log_uniform(2, 1500) * DAY
        self.turnover, skew = rng.random() ** 0.5, rng.uniform(0.5, 2)
        node_count = self.targets.stop
        self.activities = [rng.lognormvariate(0, skew) for _ in range(node_count)]
        self.births = [
            self.duration * max(rng.uniform(self.turnover - 1, self.turnover), 0)
            for _ in range(node_count)
        ]
        mean_lifetime = self.duration * self.draw_log_uniform(0.15, 5)
        self.lifetimes = [rng.expovariate(1 / mean_lifetime) for _ in range(node_count)]
        self.popularity = list(accumulate(self.activities[target] for target in self.targets))
        self.weights = [
            rng.gammavariate(0.7, 1) * (0.15 if name == "any" else 1) for name in MECHANISMS
        ]
        self.user_weights = defaultdict(
            lambda: [weight * rng.lognormvariate(0, 0.8) for weight in self.weights]
        )
        self.recency, self.trend_length = rng.uniform(0.4, 1.5), self.draw_log_uniform(5, 3000)
        self.reply_rate = 0 if self.is_bipartite else rng.uniform(0, 0.7)
        self.reply_delay, self.pause = (
            self.draw_log_uniform(20, 30_000),
            self.draw_log_uniform(5, 1000),
        )
        self.session_length = self.draw_log_uniform(1.05, 12)
        self.group_rate = rng.choice([0, 0, rng.uniform(0, 0.7)])
        self.self_loop_rate = 0 if self.is_bipartite else rng.choice([0, 0, rng.uniform(0, 0.2)])
        self.targets_by_node, self.partners = defaultdict(list), defaultdict(list)
        self.links: list[tuple[float, int, int]] = []

    def draw_log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.rng.uniform(math.log(low), math.log(high)))

    def simulate_links(self) -> np.ndarray:
        """Return the columns t, u and v, in time order. Some streams have coarse times."""
        rng, events = self.rng, self.schedule_sessions()
        while events and len(self.links) < self.link_count:
            time, user, target = heapq.heappop(events)
            if target < 0 and rng.random() > 1 / self.session_length:
                heapq.heappush(events, (time + self.pause * rng.lognormvariate(0, 1.5), user, -1))
            while True:
                target = self.choose_target(user, time) if target < 0 else target
                self.add_link(time, user, target)
                if target != user and rng.random() < self.reply_rate * (1 - self.group_rate):
                    delay = self.reply_delay * rng.lognormvariate(0, 2)
                    heapq.heappush(events, (time + delay, target, user))
                if rng.random() >= self.group_rate:
                    break
                target = -1
        t, u, v = np.array(self.links).T
        tick = rng.choice([1] * 8 + [60, 3600] + [self.duration / self.draw_log_uniform(6, 60)] * 2)
        return np.array(
            [t // tick * (tick if tick <= 3600 else rng.choice([1, 365 * DAY])), u, v], np.int64
        )

    def schedule_sessions(self) -> list[tuple[float, int, int]]:
        rng, events = self.rng, []
        session_count = (
            self.link_count * (1 - self.reply_rate) * (1 - self.group_rate) / self.session_length
        )
        lifetime, day_spread = (
            self.duration * self.draw_log_uniform(0.05, 3),
            rng.uniform(0.08, 0.5),
        )
        for user in rng.choices(
            range(self.user_count), self.activities[: self.user_count], k=int(session_count)
        ):
            span = min(self.duration - self.births[user], self.lifetimes[user])
            time = self.births[user] + rng.expovariate(1 / lifetime) % span
            phase = rng.gauss(0.5 + 0.03 * (user % 7 - 3), day_spread) % 1
            events.append(((time // DAY + phase) * DAY, user, -1))
        return sorted(events)

    def add_link(self, time: float, user: int, target: int) -> None:
        self.links.append((time, user, target))
        self.targets_by_node[user].append(target)
        self.partners[user].append(target)
        self.partners[target].append(user)

    def is_active(self, node: int, time: float) -> bool:
        return 0 <= time - self.births[node] <= self.lifetimes[node]

    def choose_recent(self, items: list[int]) -> int:
        return items[
            -min(int(self.rng.paretovariate(self.recency)), self.rng.randint(1, len(items)))
        ]

    def choose_target(self, user: int, time: float) -> int:
        if self.rng.random() < self.self_loop_rate * (user % 3):
            return user
        for _ in range(20):
            [mechanism] = self.rng.choices(MECHANISMS, self.user_weights[user])
            target = self.apply_mechanism(mechanism, user)
            if target is not None and target != user and self.is_active(target, time):
                return target
        return self.rng.choice(self.targets)

    def apply_mechanism(self, mechanism: str, user: int) -> int | None:
        rng, history, partners = self.rng, self.targets_by_node[user], self.partners[user]
        match mechanism:
            case "repeat" if history:
                return history[-1]
            case "recent" if partners:
                return self.choose_recent(partners)
            case "frequent" if history:
                return rng.choice(history)
            case "sequence" if history:
                step = int(rng.paretovariate(1.5)) * rng.choice([1, 1, 1, -1])
                return self.targets[(history[-1] - self.targets.start + step) % len(self.targets)]
            case "trending" if self.links:
                age = int(rng.expovariate(1 / self.trend_length)) % len(self.links)
                return self.links[-1 - age][2 if self.is_bipartite else rng.choice([1, 2])]
            case "popular":
                return rng.choices(self.targets, cum_weights=self.popularity)[0]
            case "shared" if partners:
                node = user
                for _ in range(2 + self.is_bipartite):
                    node = rng.choice(self.partners[node][-50:])
                return node
            case "any":
                return rng.choice(self.targets)
        return None
