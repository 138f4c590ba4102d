"""Hooks and `on_score` read and write the user's own ids."""

import pickle
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streampred import Adaptive, Engine, Model, Prediction, backtest, experiment
from support.own_models import EdgeBank
from support.streams import simulate_school, to_columns

LINKS = [(1, "bob", "ann"), (2, "ann", "bob"), (3, "cy", "ann"), (11, "di", "cy"), (21, "ed", "di")]


class Constant(Model):
    def __init__(self, prediction=None):
        self.prediction = prediction

    def predict(self, observation):
        return self.prediction


def forecast_rows(prediction, links=LINKS, **options):
    [forecast, *_] = Engine(10, model=Constant(prediction), **options).run(links)
    return sorted(forecast.to_polars().drop("start", "end").rows())


@pytest.mark.parametrize(
    "arguments",
    [
        ([("bob", "ann"), ("cy", "di")], [2, 1]),
        ([["bob", "ann"], ["cy", "di"]], np.array([2, 1])),
        (np.array([("bob", "ann"), ("cy", "di")]), (value for value in (2, 1))),
        ([frozenset(("bob", "ann")), frozenset(("cy", "di"))], [2, 1]),
        ([("bob", "ann", 2), ("cy", "di", 1)],),
        ({("bob", "ann"): 2, ("di", "cy"): 1},),
        ({("bob", "ann"): 2, ("ann", "bob"): 2, ("cy", "di"): 1, ("cy", "cy"): 5},),
        ({"u": ["bob", "cy"], "v": ["ann", "di"], "links": [2, 1]},),
        (pl.DataFrame({"u": ["bob", "cy"], "v": ["ann", "di"]}), [2, 1]),
        (pd.DataFrame({"u": ["bob", "cy"], "v": ["ann", "di"], "links": [2, 1]}, index=[7, 3]),),
        (pd.Series({("bob", "ann"): 2, ("cy", "di"): 1}),),
    ],
)
def test_each_form_of_prediction_gives_the_same_forecast(arguments, caplog):
    assert forecast_rows(Prediction(*arguments)) == [("ann", "bob", 2), ("cy", "di", 1)]
    assert "repeats" not in caplog.text


@pytest.mark.parametrize("table", [{}, [], set(), pl.DataFrame(), pd.DataFrame()])
def test_an_empty_container_is_an_empty_prediction(table):
    assert forecast_rows(Prediction(table)) == []


def test_links_default_to_the_expected_links_and_then_to_the_probability():
    frame = pl.DataFrame({"u": [2], "v": [1], "probability": [0.5], "expected": [3]})
    links = [(1, 1, 2), (11, 1, 2)]
    assert forecast_rows(Prediction.from_frame(frame), links) == [(1, 2, 3, 0.5, 3)]
    assert forecast_rows(Prediction(frame.drop("expected")), links) == [(1, 2, 0.5, 0.5)]


def test_direction_and_self_loops_follow_the_stream(caplog):
    prediction = Prediction({("bob", "ann"): 2, ("ann", "bob"): 1, ("new", "new"): 3})
    assert forecast_rows(prediction, directed=True, self_loops="keep") == sorted(prediction)
    assert "repeats" not in caplog.text
    assert forecast_rows(prediction) == [("ann", "bob", 2)]
    assert [text.split(",")[0] for text in caplog.messages if "repeats" in text] == [
        "Constant.predict repeats a pair"
    ]


@pytest.mark.parametrize("convert", [int, str])
def test_hooks_receive_the_ids_as_given(convert):
    a, b, c = map(convert, (1, 2, 3))
    received = {}

    class Recorder(Model):
        metrics = ("cn",)

        def observe(self, links):
            received.setdefault("links", links)

        def predict(self, observation):
            received.setdefault("linked", observation.linked)
            received.setdefault("metrics", observation.metrics)
            return Prediction(observation.linked.pairs, observation.linked.counts, memo=1)

        def learn(self, prediction, outcome):
            received.update(prediction=prediction, outcome=outcome)

    links = [(1, b, a), (2, a, b), (3, c, a), (11, b, c), (20, a, b)]
    Engine(10, model=Recorder()).update_many(*to_columns(links))
    assert list(received["links"]) == [(1, a, b), (2, a, b), (3, a, c)]
    linked = pickle.loads(pickle.dumps(received["linked"]))
    expected = {(a, b): 2, (a, c): 1}
    assert received["links"].to_dict() == dict(linked) == received["prediction"].to_dict()
    assert linked.to_dict() == expected
    assert (linked[b, a], linked[b, c], (c, a) in linked, len(linked)) == (2, 0, True, 2)
    assert received["metrics"].to_dict("cn") == {(a, b): 0, (a, c): 0, (b, c): 1}
    assert received["metrics"].to_dict()[b, c] == {"links": 0, "cn": 1}
    assert list(received["outcome"]) == list(received["outcome"].appeared) == [(b, c, 1)]
    for table in received.values():
        assert list(table.to_pandas().itertuples(index=False)) == list(table)


@pytest.mark.parametrize(
    "run_links",
    [
        lambda **options: Engine(10, **options).update_many(*to_columns(LINKS)),
        lambda **options: backtest(LINKS, 10, **options),
    ],
)
def test_on_score_names_the_nodes_that_are_new_in_the_outcome(run_links):
    tables = []

    def on_score(forecast, outcome):
        parts = forecast, forecast.prediction, outcome, outcome.appeared, outcome.observed
        tables.append([part.to_dict() for part in parts])

    run_links(model="persistence", on_score=on_score)
    observed, appeared = {("ann", "bob"): 2, ("ann", "cy"): 1}, {("cy", "di"): 1}
    assert tables[0] == [observed, observed, appeared, appeared, observed]


@pytest.mark.parametrize("options", [{}, {"bipartite": True}])
def test_rows_frames_and_forecasts_order_a_pair_alike(options):
    node_ids = ["10", "9", "-3", "007", "é", "Z", "a"]
    links = [(0, u, v) for u in node_ids for v in node_ids] + [(10, "a", "Z")]
    scored = []
    engine = Engine(10, model="persistence", on_score=lambda *pair: scored.append(pair))
    list(engine.run(links, **options))
    [(forecast, outcome)] = scored
    assert list(outcome.observed) == outcome.observed.to_polars().rows()
    assert sorted(outcome.observed) == sorted(forecast.top(100))


def test_a_bipartite_stream_keeps_users_and_items_apart():
    links = [(1, "b", "a"), (2, "a", "a"), (11, "c", "b"), (21, "c", "b")]
    *_, forecast = Engine(10, model=EdgeBank()).run(links, bipartite=True)
    assert sorted(forecast.top()) == [("a", "a", 1), ("b", "a", 1), ("c", "b", 1)]
    assert (forecast["b", "a"], forecast["a", "b"]) == (1, 0)


def test_edge_bank_scores_as_a_direct_count():
    links = simulate_school(nodes=20, days=1)
    windows = {}
    for t, u, v in links:
        windows.setdefault(t // 3600, Counter())[min(u, v), max(u, v)] += 1
    seen, true_positives = set(), 0
    for counts in windows.values():
        true_positives += len(seen & counts.keys())
        seen |= counts.keys()
    assert backtest(links, "1h", model=EdgeBank()).scores.overall.tp == true_positives > 0
    start = links[0][0] // 3600 * 3600
    assert experiment(links, start=start, window="1h", model=EdgeBank()).f_score > 0


def test_a_subclass_of_a_built_in_model_can_pass_its_arguments_on():
    class Delegating(Adaptive):
        def observe(self, links):
            super().observe(links)

        def learn(self, prediction, outcome):
            super().learn(prediction, outcome)

    links = simulate_school(nodes=20, days=1)
    reports = [backtest(links, "1h", model=model) for model in (Delegating(), Adaptive())]
    assert reports[0].scores.to_dict() == reports[1].scores.to_dict()


class Counts(Model):
    def start(self, stream):
        self.counts = Counter()

    def observe(self, links):
        self.counts.update((u, v) for _, u, v in links)

    def predict(self, observation):
        assert observation.linked.to_dict().keys() <= self.counts.keys()
        assert observation.metrics.to_dict().keys() <= self.counts.keys()
        return Prediction(self.counts, memo=True)

    def learn(self, prediction, outcome):
        assert prediction.to_dict().keys() | outcome.to_dict().keys() <= self.counts.keys()


@pytest.mark.parametrize("is_restored", [False, True])
def test_integer_ids_still_match_after_the_first_string_id(tmp_path, is_restored):
    engine = Engine(10, model=Counts())
    engine.update_many([0, 1, 2], [1, 1, 3], [2, 2, 4])
    if is_restored:
        engine.save(tmp_path)
        engine = Engine.load(tmp_path, model=Counts())
    engine.update_many([11, 12, 21], ["x", "1", "3"], ["1", "2", "4"])
    assert sorted(engine.forecast().top()) == [("1", "2", 3), ("1", "x", 1), ("3", "4", 2)]
    engine.forget(1)
    assert engine.model.counts == {(3, 4): 2}
