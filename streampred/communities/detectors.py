"""Community detection algorithms."""

import importlib.util
import io
import random
from abc import ABC, abstractmethod
from types import SimpleNamespace
from typing import Any, override

import numpy as np
lazy import infomap
lazy import networkit
lazy import networkx

from streampred import extras
from streampred.communities.cover import Cover
from streampred.communities.snapshot import Snapshot
from streampred.errors import InputError
from streampred.native import Int64s, hash_pairs, to_int64s

MAX_DEMON_EDGES = 100_000


class Detector(ABC):
    """The base class of community detectors. Pass an instance of a subclass as `detector`.

    >>> class Parity(Detector):
    ...     def detect(self, snapshot, seed):
    ...         return snapshot.nodes % 2, range(len(snapshot.nodes))
    """

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def names(self) -> dict[int, str] | None:
        """Community names by label, or None if labels are not stable across snapshots."""
        return None

    @abstractmethod
    def detect(self, snapshot: Snapshot, seed: int) -> tuple[Any, Any]:
        """Return two integer sequences of equal length, with one entry per membership.

        The first holds community labels, and the second node indices into `snapshot.nodes`. A node
        may belong to several communities or to none. `snapshot` has at least one node, and `seed`
        is in `[0, 2**31)`.
        """

    def compute_cover(self, snapshot: Snapshot, seed: int) -> Cover:
        node_count = len(snapshot.nodes)
        columns = self.detect(snapshot, seed % 2**31) if node_count else ([], [])
        labels, members = map(to_int64s, columns)
        if labels.shape != (members.size,) or ((members < 0) | (members >= node_count)).any():
            raise InputError(
                f"the {self.name} detector must return two columns of equal length: community"
                " labels, and indices into snapshot.nodes"
            )
        return Cover(snapshot, labels, members)


class Louvain(Detector):
    """NetworKit's Louvain method.

    A higher `resolution` gives smaller communities. `weighted` weights edges by their link counts.
    """

    def __init__(self, resolution: float = 1.0, weighted: bool = False) -> None:
        extras.require_library("networkit", "communities", "Louvain")
        self.resolution, self.weighted = resolution, weighted

    @override
    def detect(self, snapshot: Snapshot, seed: int) -> tuple[Int64s, Int64s]:
        # On one thread NetworKit is deterministic and visits the nodes in index order. Ordering
        # them by a hash of their keys gives an unchanged subgraph the same partition.
        node_count, thread_count = len(snapshot.nodes), networkit.getMaxNumberOfThreads()
        hashes = hash_pairs(snapshot.nodes, np.full(node_count, seed))
        visit_ranks = hashes.argsort().argsort().astype(np.uint64)
        edges = visit_ranks[snapshot.u], visit_ranks[snapshot.v]
        matrix = (snapshot.links.astype(float), edges) if self.weighted else edges
        networkit.setNumberOfThreads(1)
        try:
            graph = networkit.GraphFromCoo(matrix, n=node_count, weighted=bool(self.weighted))
            algorithm = networkit.community.PLM(graph, gamma=self.resolution, par="none")
            labels = algorithm.run().getPartition().getVector()
        finally:
            networkit.setNumberOfThreads(thread_count)
        return to_int64s(labels)[visit_ranks], np.arange(node_count)


class Demon(Detector):
    """The reference implementation of DEMON, which detects overlapping communities.

    Two communities are merged if their overlap is at least `epsilon` of the smaller one.
    """

    def __init__(self, epsilon: float = 0.25) -> None:
        extras.require_library("demon", "communities", "DEMON")
        self.epsilon = epsilon

    @override
    def detect(self, snapshot: Snapshot, seed: int) -> tuple[Int64s, list[int]]:
        if len(snapshot.u) > MAX_DEMON_EDGES:
            raise InputError(
                f"the demon detector accepts snapshots of up to {MAX_DEMON_EDGES:,} pairs, not"
                f" {len(snapshot.u):,}: use a shorter window or the louvain detector"
            )
        graph = networkx.Graph(zip(snapshot.u.tolist(), snapshot.v.tolist(), strict=True))
        communities = _load_demon_module(seed).Demon(graph, epsilon=self.epsilon).execute()
        labels = np.repeat(np.arange(len(communities)), to_int64s(list(map(len, communities))))
        return labels, [*members for members in communities]


class Infomap(Detector):
    """One `level` of Infomap's hierarchy: 1 is the coarsest, and -1 the finest."""

    def __init__(self, level: int = -1) -> None:
        extras.require_library("infomap", "infomap", "Infomap, which is under the GPL,")
        self.level = level

    @override
    def detect(self, snapshot: Snapshot, seed: int) -> tuple[list[int], list[int]]:
        if not len(snapshot.u):
            return [], []
        network = infomap.Network()
        network.add_links(np.column_stack([snapshot.u, snapshot.v]))
        modules = infomap.run(network, seed=seed + 1).modules(self.level)
        return list(modules.values()), list(modules)


def _load_demon_module(seed: int) -> Any:
    """Return a private instance of DEMON's module, seeded with `seed` and without output.

    The shared instance draws from the global random generator and prints timings and progress.
    """
    spec: Any = importlib.util.find_spec("demon.alg.Demon")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    vars(module).update(
        random=random.Random(seed),
        sys=SimpleNamespace(stdout=io.StringIO()),
        tqdm=SimpleNamespace(tqdm=lambda nodes, **_: nodes),
    )
    return module
