"""Models as users write them, in their own node ids and without hooks for state or erasure."""

from collections import Counter, OrderedDict, defaultdict, deque

import numpy as np
import pandas as pd
import polars as pl

from streampred import Model, Prediction


class EdgeBank(Model):
    def start(self, stream):
        self.seen = set()

    def observe(self, links):
        self.seen.update((u, v) for _, u, v in links)

    def predict(self, observation):
        return Prediction(list(self.seen), [1.0] * len(self.seen))


class Frequencies(Model):
    def start(self, stream):
        self.counts, self.window_count = Counter(), 0

    def observe(self, links):
        self.counts.update(links.to_dict())

    def tick(self, observation):
        self.window_count += 1

    def predict(self, observation):
        top = self.counts.most_common(20)
        return Prediction({pair: count / max(self.window_count, 1) for pair, count in top})


class NestedCounts(Model):
    def __init__(self, size=3):
        self.size = size

    def start(self, stream):
        self.times = defaultdict(lambda: defaultdict(lambda: deque(maxlen=self.size)))
        self.neighbours = defaultdict(set)

    def observe(self, links):
        for t, u, v in links:
            self.times[u][v].append(t)
            self.neighbours[u].add(v)

    def predict(self, observation):
        return Prediction(
            (u, v, len(self.times[u][v])) for u, others in self.neighbours.items() for v in others
        )


class RecentLinks(Model):
    def start(self, stream):
        self.links, self.last_seen = deque(maxlen=40), OrderedDict()
        self.rng = np.random.default_rng(stream.seed)

    def observe(self, links):
        self.links.extend(links)
        self.last_seen.update((frozenset((u, v)), t) for t, u, v in links)

    def predict(self, observation):
        counts = Counter((u, v) for _, u, v in self.links if frozenset((u, v)) in self.last_seen)
        return Prediction(counts.keys(), counts.values())


class RecentWindows(Model):
    def start(self, stream):
        self.windows, self.batches, self.errors = deque(maxlen=3), [], {}

    def observe(self, links):
        self.batches.append(links)

    def tick(self, observation):
        self.windows.append(observation.linked)

    def predict(self, observation):
        counts = Counter((u, v) for links in self.batches for _, u, v in links)
        for window in self.windows:
            counts.update(window.to_dict())
        links = {pair: count + self.errors.get(pair, 0) for pair, count in counts.items()}
        return Prediction(links, memo=Counter(observation.linked.to_dict()))

    def learn(self, prediction, outcome):
        self.errors = {(u, v): abs(count - prediction.memo[u, v]) for u, v, count in outcome}


class PolarsHistory(Model):
    def start(self, stream):
        self.history = None

    def observe(self, links):
        frame = links.to_polars()
        self.history = frame if self.history is None else pl.concat([self.history, frame])

    def predict(self, observation):
        return Prediction(self.history.group_by("u", "v").agg(links=pl.len()))


class PandasHistory(Model):
    def start(self, stream):
        self.history = self.counts = None

    def observe(self, links):
        self.history = pd.concat([self.history, links.to_pandas()], ignore_index=True)

    def tick(self, observation):
        self.counts = self.history.groupby(["u", "v"]).size()

    def predict(self, observation):
        return Prediction({} if self.counts is None else self.counts)


class OwnState(EdgeBank):
    def state(self):
        return {"rows": [{"source": u, "target": v} for u, v in sorted(self.seen)]}

    def restore(self, state):
        self.seen.update((row["source"], row["target"]) for row in state["rows"])


class OwnErasure(EdgeBank):
    def forget(self, keys):
        self.seen = {pair for pair in self.seen if keys.ids.isdisjoint(pair)}


OWN_MODELS = (
    *(EdgeBank, Frequencies, NestedCounts, RecentLinks, RecentWindows),
    *(PolarsHistory, PandasHistory, OwnState, OwnErasure),
)
