import importlib
import random

import networkx as nx
import numpy as np
import pytest

from streampred import Demon
from streampred.communities.groups import DETECTORS
from streampred.communities.snapshot import Snapshot

# Each node of a ring links to random near successors, so no partition is clearly the best.
SOURCES, OFFSETS = np.random.default_rng(0).integers(1, [300, 6], (1200, 2)).T
SNAPSHOT = Snapshot.from_links(SOURCES.copy(), (SOURCES + OFFSETS) % 300)


def detect_communities(detector, seed):
    cover = detector.compute_cover(SNAPSHOT, seed)
    return {frozenset(members.tolist()) for members in np.split(cover.members, cover.offsets[1:-1])}


@pytest.mark.parametrize("name", DETECTORS)
def test_the_seed_determines_the_communities(name):
    if name == "infomap":
        pytest.importorskip("infomap")
    first, repeated, reseeded = (detect_communities(DETECTORS[name](), seed) for seed in (1, 1, 2))
    assert first == repeated != reseeded


def test_demon_leaves_its_shared_module_and_the_global_random_state_unchanged(monkeypatch, capfd):
    shared_module = importlib.import_module("demon.alg.Demon")
    expected_globals, random_state = dict(vars(shared_module)), random.getstate()
    globals_during_detection, build_ego_graph = [], nx.ego_graph

    def record_globals(*arguments):
        globals_during_detection.append(dict(vars(shared_module)))
        return build_ego_graph(*arguments)

    monkeypatch.setattr(nx, "ego_graph", record_globals)  # DEMON calls it once per node
    detect_communities(Demon(), 1)
    assert globals_during_detection == [expected_globals] * len(SNAPSHOT.nodes)
    assert vars(shared_module) == expected_globals
    assert random.getstate() == random_state
    assert capfd.readouterr() == ("", "")


def test_demon_matches_its_shared_module_for_the_same_seed(monkeypatch):
    shared_module = importlib.import_module("demon.alg.Demon")
    monkeypatch.setattr(shared_module, "random", random.Random(1))
    graph = nx.Graph(zip(SNAPSHOT.u.tolist(), SNAPSHOT.v.tolist(), strict=True))
    expected = set(map(frozenset, shared_module.Demon(graph).execute()))
    assert detect_communities(Demon(), 1) == expected
