"""A model can be rebuilt from its pickled configuration and its pickled `state()`."""

import pickle

import pytest
from river import linear_model, optim

from streampred import Classes, Community, Demon, Engine, Linear, Louvain
from streampred.communities.groups import Groups
from streampred.models.base import StreamContext
from streampred.models.community.blend import BlendedClassifier
from streampred.models.registry import MODELS
from support.streams import simulate_school, to_columns, to_plain

LINKS = simulate_school(nodes=20, days=1)
GROUPS = {node: node // 10 for node in range(20)}
CONFIGURATIONS = {name: model_type() for name, model_type in MODELS.items()} | {
    "optimizer and total": Linear(optimizer=optim.Adam(0.1), total="learned"),
    "groups mapping": Classes(groups=GROUPS),
    "groups detector": Community(Groups(GROUPS), forecaster="lr"),
    "demon": Classes(detector=Demon(0.5)),
    "river classifier": Community(Louvain(2.0), classifier=linear_model.LogisticRegression()),
}


def copy_by_pickle(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_a_rebuilt_model_continues_like_the_original(name):
    model, split_index = CONFIGURATIONS[name], len(LINKS) // 2
    original, rebuilt = Engine("1h", model=model), Engine("1h", model=copy_by_pickle(model))
    for engine in (original, rebuilt):
        engine.update_many(*to_columns(LINKS[:split_index]))
    state = copy_by_pickle(rebuilt.model.state())
    rebuilt.model.start(StreamContext(rebuilt.schedule))  # discards everything that was learned
    rebuilt.model.restore(state)
    for engine in (original, rebuilt):
        engine.update_many(*to_columns(LINKS[split_index:]))
    assert to_plain(rebuilt.forecast()) == to_plain(original.forecast())
    assert rebuilt.scores.to_dict() == original.scores.to_dict()
    assert rebuilt.model.weights == original.model.weights


def test_the_default_study_classifier_pickles():
    assert copy_by_pickle(BlendedClassifier(random_state=3)).get_params() == {"random_state": 3}
