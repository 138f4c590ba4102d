"""`check_model` accepts users' models, and names the rule that a broken one breaks."""

import random
import subprocess
import sys

import pytest

from streampred import Prediction
from streampred.testing import RULES, ModelContract, check_model
from support.own_models import OWN_MODELS, EdgeBank


class Negative(EdgeBank):
    def predict(self, observation):
        return Prediction(self.seen, -1)


class Unseeded(EdgeBank):
    def predict(self, observation):
        return Prediction(self.seen, random.random())


class CountsCalls(EdgeBank):
    call_count = 0

    def predict(self, observation):
        self.call_count += 1
        return super().predict(observation)


class ReadsLaterNames(EdgeBank):
    def predict(self, observation):
        return Prediction(self.seen, len(observation.names))


class KeepsLastBatch(EdgeBank):
    def observe(self, links):
        self.seen = set(links.to_dict())


class ReadsOrientation(EdgeBank):
    ascending_count = 0

    def observe(self, links):
        super().observe(links)
        self.ascending_count += int((links.u < links.v).sum())

    def predict(self, observation):
        return Prediction(self.seen, self.ascending_count)


class SavesNothing(EdgeBank):
    def state(self):
        return {}


class HoldsLambda(EdgeBank):
    def start(self, stream):
        self.seen, self.compute_links = set(), lambda: 1

    def state(self):
        return {"seen": self.seen}


class ObscuresIds(EdgeBank):
    def observe(self, links):
        self.seen.update((str(u)[::-1], str(v)[::-1]) for _, u, v in links)

    def predict(self, observation):
        return Prediction([(u[::-1], v[::-1]) for u, v in self.seen], 1)


class ForgetsOneNode(EdgeBank):
    def forget(self, keys):
        self.seen = {pair for pair in self.seen if min(keys.ids) not in pair}


BROKEN_MODELS = {
    "valid values": (Negative, "predict"),
    "determinism": (Unseeded, "start or predict"),
    "predict does not mutate": (CountsCalls, "predict"),
    "no look-ahead": (ReadsLaterNames, "observe or predict"),
    "batch independence": (KeepsLastBatch, "observe"),
    "undirected pairs": (ReadsOrientation, "observe"),
    "checkpoint round trip": (SavesNothing, "state or restore, or a use of the order of a set"),
    "pickling": (HoldsLambda, "start"),
    "erasure": (ObscuresIds, "forget"),
    "retention": (ForgetsOneNode, "forget"),
}


def test_edge_bank_passes():
    check_model(EdgeBank)


@pytest.mark.parametrize("node_ids", [range(6), [f"node number {index}" for index in range(6)]])
@pytest.mark.parametrize("model_type", OWN_MODELS)
def test_a_users_model_is_saved_and_erased_without_hooks(model_type, node_ids):
    rng = random.Random(0)
    links = [(1_700_000_000 + 4 * index, *rng.sample(node_ids, 2)) for index in range(24)]
    contract = ModelContract(model_type(), links, {"window": 10}, tolerance=0)
    for rule in ("checkpoint round trip", "pickling", "erasure", "retention"):
        contract.check_rule(rule)


@pytest.mark.parametrize("rule", RULES)
def test_a_broken_rule_is_named_with_its_hook(rule):
    model_type, hook = BROKEN_MODELS[rule]
    with pytest.raises(AssertionError, match=f"{model_type.__name__} .* '{rule}', in {hook}:"):
        check_model(model_type())


def test_an_exception_is_attributed_to_its_hook():
    class Failing(EdgeBank):
        def tick(self, observation):
            raise KeyError("oops")

    with pytest.raises(AssertionError, match="in tick: KeyError: 'oops'"):
        check_model(Failing)


def test_a_local_class_passes_on_its_own_links_and_settings():
    class Local(ReadsOrientation):
        pass

    links = [(f"2024-01-01T00:{minute:02}", minute % 3, 3 + minute % 4) for minute in range(40)]
    check_model(Local, links=links, window="5m", directed=True)


def test_it_is_an_attribute_of_the_package_and_needs_no_test_framework():
    script = "import streampred, sys; streampred.testing.check_model; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"pytest", "hypothesis"} & set(modules)
