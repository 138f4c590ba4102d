"""`StepwiseRanker` gives exactly the outputs of the `RankingModel` that it wraps."""

import pickle

import numpy as np
import pytest

from streampred.data import Links
from streampred.ranking import Queries, RankingModel
from streampred.ranking import model as model_module
from streampred.ranking import stepwise as stepwise_module
from streampred.ranking.stepwise import StepwiseRanker

LOGIT_COLUMNS = [3, 1]  # of a summary, in the order of the network's outputs


def create_links(order: str, link_count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    t_us = np.cumsum(rng.random(link_count) < (0.02 if order == "long runs" else 0.5)) * 10**6
    if order == "shuffled":
        t_us += rng.integers(-5, 5, link_count) * 10**6
        t_us[link_count // 2] = 10**14
    return np.column_stack([t_us, rng.zipf(1.3, (link_count, 2)) % 500])


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("order", ["sorted", "shuffled", "long runs"])
def test_outputs_equal_those_of_the_model(directed, order, monkeypatch):
    for module in (model_module, stepwise_module):
        monkeypatch.setattr(module, "MAX_RUN_LINKS", 20)
    model = RankingModel(directed=directed)
    ranker = StepwiseRanker(RankingModel(directed=directed))
    for index, (time_us, u, v) in enumerate(create_links(order, 400).tolist()):
        model.add_links(Links(*np.array([[time_us], [u], [v]])))
        ranker.add_link(time_us, u, v)
        assert ranker.latest_us == model.latest_us
        if index == 150:
            ranker = pickle.loads(pickle.dumps(ranker))
        if index == 250:
            model.erase_nodes(np.array([1]))
            assert ranker.erase_nodes(np.array([1]))
        for query_us in (model.latest_us + 10**6, model.latest_us):
            queries = Queries.from_keys(np.full(2, query_us), np.array([u, 2]), np.array([v, u]))
            model.answer_queries(queries)
            ranker.answer_queries(query_us, (u, v, 2, u))
            np.testing.assert_array_equal(ranker.summaries[:2, LOGIT_COLUMNS], queries.outputs)


def test_links_that_are_never_queried_leave_the_buffer():
    model = RankingModel(directed=True)
    model.freeze_weights()
    ranker = StepwiseRanker(model)
    for index in range(60_000):
        ranker.add_link(index, index % 7, index % 11)
    assert model.store.link_count >= 60_000 - 2049
