"""The attributes of a user's model are saved and erased without hooks."""

import pickle
import random
from collections import Counter, defaultdict, deque
from copy import deepcopy
from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streampred import Engine, InputError, KeyedEngine, Model, Prediction
from support.own_models import EdgeBank, Frequencies, OwnErasure
from support.streams import find_files_with_node, to_columns, to_csv, to_plain


class Holder(Model):
    def start(self, stream):
        self.value, self.indices = None, defaultdict(lambda: len(self.indices))

    def observe(self, links):
        pass

    def predict(self, observation):
        return Prediction({})


def create_engine(node_ids, **attributes):
    engine = Engine(10, model=Holder())
    engine.update_many(range(100, 100 + len(node_ids)), node_ids, node_ids[1:] + node_ids[:1])
    vars(engine.model).update(attributes)
    return engine


def reload_engine(engine, directory):
    engine.save(directory)
    return Engine.load(directory, model=type(engine.model)())


@pytest.mark.parametrize(
    "value",
    [
        {("a", "b"): Counter(x=2), frozenset((1, 2)): deque([date(2024, 1, 2)], 3)},
        defaultdict(list, a=[datetime(2024, 1, 2, tzinfo=UTC), timedelta(1, 2)]),
        np.array([["a", "bc"]]),
        np.array(["2024-01-02"], "datetime64[s]"),
        pl.DataFrame({"u": ["a", None], "t": [datetime(2024, 1, 2, tzinfo=UTC)] * 2}),
        pl.Series("u", ["a"], pl.Categorical),
        pd.DataFrame({"u": ["a", None], "n": pd.array([1, None]), 3: pd.Timestamp(0, tz="CET")}),
        pd.DataFrame({"u": pd.Categorical(["a", "b"]), "v": 1, "x": 0.5}).set_index(["u", "v"]),
        pd.Series([1.5], ["a"], name="links"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_container_is_restored(value, tmp_path):
    restored = reload_engine(create_engine([1, 2], value=value), tmp_path).model.value
    assert (type(restored), repr(restored)) == (type(value), repr(value))


def test_random_generators_and_factories_continue(tmp_path):
    value = [np.random.default_rng(1), random.Random(1), defaultdict(lambda: [0.5])]
    engine = create_engine([1, 2], value=value)
    assert engine.model.indices["a"] == 0
    restored = reload_engine(engine, tmp_path).model
    assert [item.random() for item in restored.value[:2]] == [item.random() for item in value[:2]]
    assert (restored.value[2]["new"], restored.indices["b"]) == ([0.5], 1)
    assert restored.value[2]["new"] is not restored.value[2]["other"]


@pytest.mark.parametrize("node_ids", [[1, 2, 3], ["ann", "bob", "cy"], [5001, 5002, 5003]])
@pytest.mark.parametrize(
    "create_value",
    [
        lambda pairs: dict.fromkeys(pairs, 1),
        lambda pairs: Counter(u for u, _ in pairs),
        lambda pairs: {frozenset(pair): [1, 2, 3] for pair in pairs},
        lambda pairs: {u: {v: 1} for u, v in pairs},
        lambda pairs: deque([(1700000000, *pair, 0.5) for pair in pairs], 5),
        lambda pairs: [list(pair) for pair in pairs],
        lambda pairs: [{"u": u, "v": v, "count": 1} for u, v in pairs],
        lambda pairs: {"history": [set(pairs)], "rate": 1},
        lambda pairs: pl.DataFrame([(*pair, 1) for pair in pairs], ["u", "v", "n"], orient="row"),
    ],
)
def test_erasure_removes_the_nodes_entries_and_no_equal_count(node_ids, create_value):
    a, b, c = node_ids

    class PairHolder(Holder):
        def observe(self, links):
            self.value, self.window_count = create_value([(u, v) for _, u, v in links]), 1

    engine = Engine(10, model=PairHolder())
    engine.update_many([100, 101], [a, b], [b, c])
    assert engine.forget(a)
    assert repr(engine.model.value) == repr(create_value([(b, c)]))
    assert engine.model.window_count == 1


def test_erasure_reaches_neighbours_and_partners():
    neighbours = {"ann": {"bob"}, "bob": {"ann", "cy"}}
    engine = create_engine(["ann", "bob", "cy"], value=neighbours, last={"bob": "ann", "cy": "bob"})
    engine.forget("ann")
    assert (engine.model.value, engine.model.last) == ({"bob": {"cy"}}, {"cy": "bob"})


@pytest.mark.parametrize(
    ("node", "attributes", "message"),
    [
        ("ann", {"value": "ann"}, "'value' is the id"),
        ("ann", {"value": {"ann|bob": 1}}, "a longer string"),
        ("ann", {"value": SimpleNamespace(pairs=[("ann", "bob")])}, "type SimpleNamespace"),
        ("ann", {"value": np.array(["ann", "bob"])}, "type ndarray"),
        ("ann", {"value": {"ann": 0, "bob": 1}}, "row indices"),
        ("ann", {"value": [("ann", "bob")], "counts": np.ones(1)}, "aligned by index"),
        ("ann", {"value": pd.DataFrame({"ann": [1], "bob": [2]})}, "a column for the id"),
        (1, {"value": {2: 1, 3: 2}}, "either ids or counts"),
        (1, {"value": {(1, 2, 3): 0.5}}, "either ids or counts"),
        (1, {"value": {1: 0.5, 2: 0.5}}, "either ids or counts"),
        (1, {"value": {(2, 1): 0.5, (1, 3): 0.5}}, "either ids or counts"),
    ],
)
def test_an_unsafe_erasure_is_refused_and_changes_nothing(node, attributes, message):
    engine = create_engine([1, 2, 3] if node == 1 else ["ann", "bob"], **attributes)
    with pytest.raises(InputError, match=f"erased from Holder: .*{message}.* keys.ids"):
        engine.forget(node)
    assert all(getattr(engine.model, name) is value for name, value in attributes.items())


def create_partner_engine(placeholder, min_link_count):
    """The model stores a node's latest partner from its link number `min_link_count` on."""

    class PartnerHolder(Holder):
        def start(self, stream):
            self.partners, self.link_counts = {}, Counter()

        def observe(self, links):
            for _, u, v in links:
                self.link_counts[u] += 1
                self.partners[u] = v if self.link_counts[u] >= min_link_count else placeholder

    engine = Engine(10, model=PartnerHolder(), directed=True)
    engine.update_many([100] * 201, [1] * 100 + [2] * 100 + [3], [7] * 100 + [3] * 100 + [1])
    return engine


@pytest.mark.parametrize("placeholder", [-1, 0])
def test_a_placeholder_does_not_hide_the_ids_of_a_column(placeholder):
    engine = create_partner_engine(placeholder, min_link_count=13)
    assert engine.forget(7)
    assert engine.model.partners == {2: 3, 3: placeholder}
    with pytest.raises(InputError, match="'partners' has integers that could be either ids"):
        create_partner_engine(placeholder, min_link_count=100).forget(7)  # no id in the trial run


def test_a_forget_hook_that_keeps_the_id_is_reported():
    class Careless(EdgeBank):
        def forget(self, keys):
            self.seen = {pair for pair in self.seen if pair[0] not in keys.ids}

    engine = Engine(10, model=Careless())
    engine.update(1, "ann", "bob")
    with pytest.raises(InputError, match="'seen' still holds the id"):
        engine.forget("bob")


class Matrix(Model):
    def start(self, stream):
        self.counts = np.zeros((4, 4))

    def observe(self, links):
        np.add.at(self.counts, (links.u, links.v), 1)

    def predict(self, observation):
        return Prediction(np.argwhere(self.counts), self.counts[self.counts > 0])


def test_a_model_that_still_predicts_the_node_is_reported(run_command, tmp_path):
    engine = Engine(10, model=Matrix())
    engine.update(1, 1, 2)
    engine.save(tmp_path / "state")
    assert "give --model" in run_command("forget", 1, "--state", "state", status=2).stderr
    with pytest.raises(InputError, match="still predicts links for the node"):
        engine.forget(1)
    with pytest.raises(InputError, match="still predicts links for the node"):
        Engine(10, model=Matrix(), retain=20).update_many([1, 50], [1, 2], [2, 3])


def test_an_expired_user_does_not_erase_the_item_with_the_same_id():
    links = [(0, "7", "1"), *((t, "1", "7") for t in range(1, 100, 5))]
    *_, forecast = Engine(10, model=EdgeBank(), retain=30).run(links, bipartite=True)
    assert forecast.top() == [("1", "7", 1)]


def test_names_outlive_the_observation_period_and_a_checkpoint(tmp_path):
    engine = Engine(10, model=OwnErasure(), retain=100)
    engine.update_many([0, 50], ["Zelda Zimmer", "bob"], ["ann", "ann"])
    engine = pickle.loads(pickle.dumps(reload_engine(engine, tmp_path)))
    assert sorted(engine.forecast().top()) == [("Zelda Zimmer", "ann", 1), ("ann", "bob", 1)]
    engine.update(120, "ann", "bob")
    assert engine.forecast().top() == [("ann", "bob", 1)]


def test_keys_continue_after_a_checkpoint(tmp_path):
    links = [(t % 2, t, f"n{t % 5}", f"n{t % 7}") for t in range(80)]
    engine = KeyedEngine(10, model=Frequencies())
    engine.update_many(*to_columns(links[:45]))
    engine.save(tmp_path)
    actual, expected = (
        list(map(to_plain, each.update_many(*to_columns(links[45:]))))
        for each in (KeyedEngine.load(tmp_path, model=Frequencies()), engine)
    )
    assert actual == expected != []


@pytest.mark.parametrize("key_options", [(), ("--key", "site")])
@pytest.mark.parametrize("name", ["RecentWindows", "OwnErasure"])
def test_the_forget_command_needs_the_class_only_for_its_hooks(
    run_command, tmp_path, name, key_options
):
    links = [(t, "Zelda Zimmer" if t < 45 else "ann", f"n{t % 3}") for t in range(80)]
    path, state, reference = (
        tmp_path / "links.csv",
        tmp_path / "state",
        f"support.own_models:{name}",
    )

    def run_links(link_count):
        path.write_text(to_csv(links[:link_count]).replace("\n", ",site\n"))
        options = "--window", "10", "--model", reference, "--state", state, *key_options
        return run_command("run", path, "--columns", "t,u,v", *options).stdout

    assert "Zelda" in run_links(50)
    arguments = "forget", "Zelda Zimmer", "--state", state
    if name == "OwnErasure":
        assert "give --model MODULE:OwnErasure" in run_command(*arguments, status=2).stderr
        arguments += "--model", reference
    assert "erased 1 node" in run_command(*arguments).stderr
    assert not find_files_with_node("Zelda Zimmer", state)
    output = run_links(80)
    assert "ann" in output
    assert "Zelda" not in output


class HourlyModel(Model):
    """Has keys that are hours and weekdays, beside the same containers with node ids."""

    def start(self, stream):
        self.by_hour, self.by_weekday_and_hour, self.by_hour_and_node = {}, {}, {}
        self.by_node, self.partners, self.learned_by_hour = Counter(), {}, {}

    def observe(self, links):
        for t, u, v in links:
            hour = t // 3600 % 24
            self.by_hour[hour] = self.by_weekday_and_hour[t // 86400 % 7, hour] = 0.5
            self.by_hour_and_node[hour, u] = 0.5
            self.by_node[u] += 1
            self.partners[u] = v

    def predict(self, observation):
        return Prediction(observation.linked.pairs, 1.0, memo=0.5)

    def learn(self, prediction, outcome):
        self.learned_by_hour[len(self.learned_by_hour) % 24] = 0.5


def create_hourly_engine():
    engine, hours = Engine("1h", model=HourlyModel()), range(48)
    engine.update_many(*to_columns([(3600 * n, n % 30, (n + 1) % 30) for n in hours]))
    return engine


def test_erasure_keeps_hours_that_equal_the_id():
    engine = create_hourly_engine()
    expected = deepcopy(vars(engine.model))
    del expected["by_node"][7], expected["partners"][7], expected["partners"][6]
    del expected["by_hour_and_node"][7, 7], expected["by_hour_and_node"][13, 7]
    assert 7 in expected["learned_by_hour"]
    assert engine.forget(7)
    for name in expected.keys() - {"context"}:
        assert getattr(engine.model, name) == expected[name], name


def test_retention_keeps_the_hours_of_datetimes():
    class DatedModel(EdgeBank):
        def start(self, stream):
            self.seen, self.by_hour = set(), Counter()

        def observe(self, links):
            super().observe(links)
            self.by_hour.update(t.hour for t, _, _ in links)

    engine = Engine("1h", model=DatedModel(), directed=True, retain="2h")
    engine.update_many(*to_columns([(datetime(2024, 1, 1, n), n + 1, n) for n in range(9)]))
    assert (1, 0) not in engine.model.seen
    assert engine.model.by_hour == Counter(range(9))


def test_the_forget_command_needs_the_class_to_tell_hours_from_ids(run_command, tmp_path):
    create_hourly_engine().save(tmp_path / "state")
    arguments = "forget", 7, "--state", "state"
    assert "give --model MODULE:HourlyModel" in run_command(*arguments, status=2).stderr
    run_command(*arguments, "--model", f"{__file__}:HourlyModel")
    model = Engine.load(tmp_path / "state", model=HourlyModel()).model
    assert (list(model.by_hour), 7 in model.by_node) == (list(range(24)), False)


def test_the_forget_command_recognizes_undirected_pairs_without_the_class(run_command, tmp_path):
    engine = Engine(10, model=EdgeBank())
    engine.update_many([1, 2, 3], [1, 3, 3], [2, 2, 4])
    engine.save(tmp_path / "state")
    run_command("forget", 1, "--state", "state")
    assert Engine.load(tmp_path / "state", model=EdgeBank()).model.seen == {(2, 3), (3, 4)}
