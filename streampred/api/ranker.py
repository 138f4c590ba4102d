"""The ranker of one stream, which needs no window."""

import copy
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import tzinfo
from typing import Any, Self, override

import numpy as np

from streampred.api.base_engine import check_single_node
from streampred.api.link_buffer import LinkBuffer
from streampred.api.ranking_queries import RankingQueries
from streampred.checkpoint.directory import CheckpointDirectory
from streampred.checkpoint.persistence import require_checkpoint
from streampred.config import RANKER_OPTIONS, load_config
from streampred.data import Forecast, Links, Names, State, encode_user_and_item
from streampred.event_time import MAX_TIME_US
from streampred.ranking import RankingModel, Recommender
from streampred.times import find_zone

_MIN_PRUNED_NAMES = 1 << 16


class Ranker(LinkBuffer, RankingQueries):
    """Ranks targets and pairs at any moment, and learns from the links as they arrive.

    >>> ranker = Ranker(directed=True)
    >>> ranker.update_many([10, 20, 30], ["ann", "ann", "cy"], ["bob", "bob", "di"])
    >>> [node for node, probability in ranker.recommend("ann", k=1)]
    ['bob']

    docs/ranking.md describes the settings. Any thread may call any method.
    """

    def __init__(
        self,
        *,
        directed: bool = False,
        self_loops: str = "drop",
        bipartite: bool = False,
        seed: int = 0,
        timezone: str | tzinfo | None = None,
        **unknown_options: object,
    ) -> None:
        options = {name: value for name, value in locals().items() if name in RANKER_OPTIONS}
        config = load_config(options | unknown_options, RANKER_OPTIONS)
        stream, bipartite = config.stream, bool(config.input_format.bipartite)
        super().__init__(find_zone(stream.timezone), stream.keeps_self_loops, bipartite)
        self._options = {
            "directed": stream.directed,
            "self_loops": stream.self_loops,
            "bipartite": bipartite,
            "seed": stream.seed,
            "timezone": self._zone,
        }
        self._model = RankingModel(directed=stream.directed or bipartite, seed=stream.seed)
        self._names, self._pruned_name_count = Names(), _MIN_PRUNED_NAMES
        self._names.bipartite = bipartite
        self._link_count = self._self_loop_count = 0
        self._lock = threading.RLock()

    def update_many(self, t: Any, u: Any, v: Any, count: Any = None) -> None:
        """Like `update`, for columns of links. If any link is invalid, none is processed."""
        self._process_links(self._encode_columns(t, u, v, count))

    def freeze(self) -> None:
        """Stop training. Later links still update the counts that scores are computed from."""
        with self._lock_recommender():
            self._model.freeze_weights()

    def forget(self, node: Any) -> bool:
        """Erase a node, with its links and its name, and return whether it was present."""
        node_keys = encode_user_and_item(check_single_node(node))
        with self._lock_recommender():
            was_present = bool(np.isin(node_keys, self._model.get_node_keys()).any())
            self._model.erase_nodes(node_keys)
            self._prune_names()
            return was_present

    @property
    def links(self) -> int:
        """The number of links processed."""
        with self._lock_recommender():
            return self._link_count

    @property
    def self_loops(self) -> int:
        """The number of links from a node to itself that were dropped."""
        with self._lock_recommender():
            return self._self_loop_count

    def save(self, directory: str | os.PathLike[str]) -> None:
        """Write a checkpoint to `directory`, replacing any that it holds."""
        with self._lock_recommender(), CheckpointDirectory(directory) as checkpoints:
            checkpoints.replace_checkpoints({"ranker": self._export_state()})
            checkpoints.key_store_path.unlink(missing_ok=True)

    @classmethod
    def load(cls, directory: str | os.PathLike[str]) -> Self:
        """Return the ranker that `save` wrote to `directory`."""
        state = require_checkpoint(CheckpointDirectory(directory), is_ranker=True)
        ranker = cls.__new__(cls)
        ranker._import_state(state["ranker"])
        return ranker

    def __getstate__(self) -> State:
        with self._lock_recommender():  # pickle reads the state after the lock is released
            return copy.deepcopy(self._export_state())

    def __setstate__(self, state: State) -> None:
        self._import_state(copy.deepcopy(state))  # joblib passes read-only memory maps

    def _export_state(self) -> State:
        names = self._names.select_nodes(self._model.get_node_keys())
        return {
            "options": self._options,
            "model": self._model.export_state(),
            "names": names.get_labels(names.get_keys()) if names.has_string_ids else None,
            "has_integer_items": self._has_integer_items,
            "link_count": self._link_count,
            "self_loop_count": self._self_loop_count,
        }

    def _import_state(self, state: State) -> None:
        Ranker.__init__(self, **state["options"])
        self._model.import_state(state["model"])
        self._has_integer_items = state["has_integer_items"]
        if state["names"] is not None:
            self._names.add_labels(state["names"])
        self._link_count, self._self_loop_count = state["link_count"], state["self_loop_count"]

    @override
    @contextmanager
    def _lock_recommender(self) -> Iterator[Recommender]:
        with self._lock:
            for links in self._pop_buffered_links():
                self._add_links(links)
            yield Recommender(
                self._model, self._names, self._keeps_self_loops, self._has_integer_items
            )

    @override
    def _process_links(self, links: Links) -> list[Forecast]:
        with self._lock_recommender():
            self._add_links(links)
            self._set_buffer_limit(MAX_TIME_US)
        return []

    def _add_links(self, links: Links) -> None:
        if len(self._names) > 2 * self._pruned_name_count:
            self._prune_names()
        self._names.add_labels(*links.labels)
        self._link_count += links.link_count
        self._self_loop_count += links.self_loops
        self._model.add_links(links)

    def _prune_names(self) -> None:
        self._names = self._names.select_nodes(self._model.get_node_keys())
        self._pruned_name_count = max(len(self._names), _MIN_PRUNED_NAMES)


def erase_saved_nodes(directory: CheckpointDirectory, state: State, nodes: Iterable[Any]) -> int:
    """Erase `nodes` from the ranker's `state` in the locked `directory`, and count those found."""
    ranker = Ranker()
    ranker._import_state(state["ranker"])
    erased_count = sum(map(ranker.forget, nodes))
    directory.replace_checkpoints({"ranker": ranker._export_state()})
    return erased_count
