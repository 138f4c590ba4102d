"""Resume checkpoint fixtures through the public Python API, in a fresh interpreter.

Usage: python resume_fixture.py DIRECTORY...

Each DIRECTORY is a temporary copy of a fixture. The script follows its `resume.json` and writes
`forecasts.csv` and `counters.json` there, or `traceback.txt` if the fixture fails.
"""

import json
import sys
import traceback
from collections import Counter, defaultdict, deque
from contextlib import chdir, closing
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

import streampred

# Keys that the engine also stores. A migration must not rename them inside a user's model.
ENGINE_KEYS = (
    *("settings", "loop", "intake", "progress", "keyed", "model", "memo", "pending", "held"),
    *("cold", "heat", "cell", "lesson", "watermark", "unfed", "turns_us", "quiet_us", "figures"),
)


class UserModel(streampred.Model):
    """A user's model that relies on the default `state` and `restore` hooks."""

    def __init__(self, rate=0.25):
        self.rate = rate

    def start(self, stream):
        self.stream = stream
        self.loop = dict.fromkeys(ENGINE_KEYS, 1.0)
        self.progress = {"$record": ("Card", {"key": 1}), 7: {1, 2}}
        self.heat = np.ones(2, np.float32)
        self.previous_pairs = self.previous_outcome = None

    def predict(self, observation):
        assert self.progress == {"$record": ("Card", {"key": 1}), 7: {1, 2}}
        linked = observation.linked
        scale = np.mean([self.loop[key] for key in ENGINE_KEYS]) * self.heat.mean()
        if self.previous_pairs is not None:
            scale += 0.01 * len(self.previous_pairs.u) + 0.001 * self.previous_pairs.v.sum()
            scale += 0.01 * self.previous_outcome.counts.sum()
        memo = {"lesson": linked.total, "cold": linked.pairs, "cell": (np.int64(1), None)}
        return streampred.Prediction(linked.pairs, linked.counts * scale, memo=memo)

    def learn(self, prediction, outcome):
        memo = prediction.memo
        ratio = outcome.appeared.total / (memo["lesson"] + memo["cell"][0])
        for index, key in enumerate(ENGINE_KEYS):
            self.loop[key] += self.rate / (1 + index) * (float(ratio) - self.loop[key])
        self.heat = self.heat * np.float32(0.99)
        self.previous_pairs, self.previous_outcome = memo["cold"], outcome.appeared


class ContainerModel(streampred.Model):
    """A user's model in its own ids, with the containers that format 6 stores."""

    def start(self, stream):
        self.counts, self.windows, self.frame = Counter(), deque(maxlen=2), None
        self.weights_by_pair = defaultdict(lambda: 0.5)

    def observe(self, links):
        self.counts.update(links.to_dict())
        self.frame = pl.concat([*[self.frame] * (self.frame is not None), links.to_polars()])
        for _, u, v in links:
            self.weights_by_pair[frozenset((u, v))] *= 1.1

    def tick(self, observation):
        self.windows.append(observation.linked)

    def predict(self, observation):
        row_count, oldest = len(self.frame), self.windows[0]
        return streampred.Prediction(
            (u, v, self.weights_by_pair[frozenset((u, v))] + count / row_count + oldest[u, v])
            for (u, v), count in self.counts.items()
        )


def create_model(name):
    """Return the model that a fixture's `model` entry names, for `Engine.load(model=...)`."""
    if name == "user":
        return UserModel()
    if name == "containers":
        return ContainerModel()
    from river import optim

    return streampred.Linear(optimizer=optim.Adam(0.05))


def resume_engine(instructions):
    """Load the state in the current directory, process the input, and write the results."""
    changes = {"model": create_model(instructions["model"])} if "model" in instructions else {}
    engine = streampred.Engine.load(".", **changes, **instructions.get("changes", {}))
    if "source" in instructions:
        with closing(engine.run(instructions["source"], **instructions["options"])) as iterator:
            forecasts = list(islice(iterator, instructions.get("forecast_count")))
    else:
        forecasts = engine.update_many(*pl.read_csv("input.csv")) + engine.finish()
    pl.concat([forecast.to_polars() for forecast in forecasts]).write_csv("forecasts.csv")
    counters = {"late_links": engine.late_links, "f_score": engine.scores.overall.f_score}
    if "forecast_count" not in instructions:  # otherwise they depend on how much was read ahead
        counters |= {"links": engine.links, "self_loops": engine.self_loops}
    if engine.schedule.horizon_us:
        counters |= {
            f"f_score_{lead}": scores.overall.f_score
            for lead, scores in engine.scores_by_lead.items()
        }
    if "node" in instructions:
        counters |= dict(engine.recommend(instructions["node"]))
    Path("counters.json").write_text(json.dumps(counters) + "\n")


def resume_fixture():
    instructions_path = Path("resume.json")
    if instructions_path.exists():
        resume_engine(json.loads(instructions_path.read_text()))
    else:
        streampred.Engine.load(".").finish()[-1].to_polars().write_csv("forecasts.csv")


if __name__ == "__main__":
    for directory in sys.argv[1:]:
        with chdir(directory):
            try:
                resume_fixture()
            except Exception:
                Path("traceback.txt").write_text(traceback.format_exc())
