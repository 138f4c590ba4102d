import csv
import io
import itertools
import json
import random
from collections import Counter

import numpy as np
import pytest

import streampred
from streampred.data import Names, NodeCounter
from streampred.data.node_counter import MAX_STORED_NODES

# Nodes 0 to 3 link in the first window, and each later window adds a node.
_generator = random.Random(1)
LINKS = sorted(
    [(0, 0, 1), (1, 2, 3)]
    + [
        (t, _generator.randrange(4 + t // 60), _generator.randrange(4 + t // 60))
        for t in range(2, 300, 3)
    ]
)


@pytest.mark.parametrize(
    ("model", "directed", "self_loops"),
    [
        ("adaptive", True, "keep"),
        ("ewma", True, "drop"),
        ("persistence", False, "keep"),
        ("linear", False, "drop"),
    ],
)
def test_errors_equal_those_of_the_dense_matrices(model, directed, self_loops):
    forecasts = []
    report = streampred.backtest(
        LINKS,
        60,
        model=model,
        directed=directed,
        self_loops=self_loops,
        on_score=lambda forecast, _: forecasts.append(forecast),
    )
    links = [(t, u, v) for t, u, v in LINKS if u != v or self_loops == "keep"]
    errors = []
    for forecast in forecasts:
        nodes = {node for t, *pair in links if t < forecast.end for node in pair}
        actual = Counter(
            tuple(pair if directed else sorted(pair))
            for t, *pair in links
            if forecast.start <= t < forecast.end
        )
        column = "expected" if model == "adaptive" else "links"
        predicted = {(u, v): value for u, v, value in forecast.to_polars()["u", "v", column].rows()}
        errors += [
            actual[u, v] - predicted.get((u, v), 0)
            for u, v in itertools.product(nodes, nodes)
            if (u != v or self_loops == "keep") and (directed or u <= v)
        ]
    assert report.rmse == pytest.approx(np.sqrt(np.mean(np.square(errors))))
    assert report.mae == pytest.approx(np.mean(np.abs(errors)))
    sums = report.per_window()["cells", "squared_error"].sum().row(0)
    assert sums == pytest.approx((len(errors), np.square(errors).sum()))


def test_bipartite_matrix_has_a_cell_for_each_user_and_item():
    links = [(0, "a", "a"), (1, "b", "x"), (60, "a", "y")]
    report = streampred.backtest(links, 60, model="persistence", bipartite=True)
    assert report.mae == 3 / (2 * 3)


def test_skipped_windows_count_like_other_empty_windows():
    report = streampred.backtest([(0, 1, 2), (6000, 1, 2)], 60, model="persistence")
    assert len(report.per_window()) < report.windows == 100
    assert report.mae == 2 / 100


def test_engine_keeps_its_errors_and_nodes_in_a_checkpoint(tmp_path):
    engine = streampred.Engine(60, model="persistence")
    assert engine.scores.rmse is None
    engine.update_many([0, 1, 60, 120, 180], [1, 3, 1, 1, 1], [2, 4, 2, 2, 2])
    engine.save(tmp_path)
    engine = streampred.Engine.load(tmp_path)
    engine.advance(240)
    assert engine.scores.mae == engine.scores.overall.mae == 1 / (3 * 6)
    assert engine.forget(4)
    engine.advance(300)
    assert engine.scores.rmse == pytest.approx((2 / (3 * 6 + 3)) ** 0.5)


def test_backtest_command_prints_the_errors(run_command, write_file):
    path = write_file("t,u,v\n0,a,b\n1,a,b\n60,b,c\n")
    arguments = ("backtest", path, "--window", 60, "--model", "persistence")
    scores = json.loads(run_command(*arguments, "--json").stdout)
    assert (scores["rmse"], scores["mae"]) == pytest.approx(((5 / 3) ** 0.5, 1))
    for options in ((), ("--per-window", "-")):
        [row] = csv.DictReader(io.StringIO(run_command(*arguments, *options).stdout))
        assert (float(row["rmse"]), float(row["mae"])) == (scores["rmse"], 1)


def test_node_count_is_estimated_in_bounded_memory():
    counter = NodeCounter(directed=True, keeps_self_loops=True)
    node_keys = np.unique(np.random.default_rng(0).integers(-(2**63), 2**63 - 1, 500_000))
    for part in [*np.array_split(node_keys, 5), node_keys[::3]]:
        counter.add_nodes(part, Names())
    assert len(counter.node_keys) <= MAX_STORED_NODES
    assert counter.cell_count**0.5 == pytest.approx(len(node_keys), rel=0.02)
