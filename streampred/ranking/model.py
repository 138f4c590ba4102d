"""The online ranker: it updates its tables, trains its network and answers queries."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from streampred.data import Links, State
from streampred.event_time import MAX_TIME_US
from streampred.features.quantization import Features
from streampred.models.neural import contrast
from streampred.models.neural.learner import Learner, TrainingConfig
from streampred.models.neural.network import Network
from streampred.models.neural.trainer import Examples
from streampred.models.weights import load_network
from streampred.native import Float32s, Int64s, hash_pairs, run_in_background, run_in_blocks
from streampred.ranking.features import FEATURE_IDS
from streampred.ranking.late_links import raise_late_times
from streampred.ranking.sampling import EXAMPLES_PER_LINK, ExampleBuffer, Scratch
from streampred.ranking.scan import IndexedQueries, compute_query_features, scan_links
from streampred.ranking.store import SWEEP_INTERVAL, RankingStore
from streampred.ranking.transitions import NO_UNDO_LOG

TRAINING_CONFIG = TrainingConfig(
    learning_rate=1e-3,
    adam_epsilon=1e-4,
    batch_size=384,
    replay_capacity=1 << 18,
    recency_exponent=2.0,
    initial_replay_ratio=3,
    final_replay_ratio=0.7,
    warmup_steps=2000,
    max_steps=1000,
    averaging_steps=300,
)
SAMPLED_LINK_COUNT, MIN_SAMPLING_RATE = 50_000, 0.1

_MIN_ROUND_LINKS, _MAX_ROUND_LINKS, _FROZEN_ROUND_LINKS = 64, 2048, 1 << 15
MAX_RUN_LINKS = 1 << 14  # a longer run of equal times is split, so that memory stays bounded
_QUERY_BLOCK_SIZE = 1 << 12


class Queries(NamedTuple):
    """Directed pairs of node keys at ascending times, with a row of `outputs` to fill for each."""

    t_us: Int64s
    u: Int64s
    v: Int64s
    outputs: Float32s

    @staticmethod
    def from_keys(t_us: Int64s, u: Int64s, v: Int64s) -> Queries:
        return Queries(t_us, u, v, np.empty((len(u), contrast.OUTPUT_COUNT), np.float32))

    def select_rows(self, start: int, stop: int | None = None) -> Queries:
        return Queries._make(column[start:stop] for column in self)


_NO_LINKS = Links.concatenate_columns([])
_NO_QUERIES = Queries.from_keys(_NO_LINKS.t_us, _NO_LINKS.u, _NO_LINKS.v)


class RankingModel:
    """Processes links in the order given. Results do not depend on how they are batched.

    The latest run of links with equal times is *pending*: it is applied only temporarily, for
    queries after it, because more such links may follow, and none may train on the others.

    A *round* is a fixed number of links. At its end, the weights that were trained in the
    background during it come into use, and training on its examples starts.
    """

    max_sampling_rate = 1.0  # the largest share of the links to train on

    def __init__(self, *, directed: bool, seed: int = 0, network: Network | None = None) -> None:
        self.directed, self._seed, self.store = directed, seed % 2**63, RankingStore()
        self.network = network or load_network("ranking", FEATURE_IDS, contrast.OUTPUT_COUNT)
        rng = np.random.default_rng(self._seed)
        self._learner: Learner | None = Learner(self.network, TRAINING_CONFIG, rng)
        self._examples: list[tuple[Examples, Int64s]] = []  # of this round, with their node keys
        self._pending, self._previewed_count = _NO_LINKS, 0
        self._round_end, self._sweep_index = _MIN_ROUND_LINKS, SWEEP_INTERVAL
        self._recent_times_us = _NO_LINKS.t_us

    @property
    def latest_us(self) -> int | None:
        """The time at which the last link counts."""
        if self._pending:
            return int(self._pending.t_us[-1])
        return int(self.store.tables.stream["latest_us"][0]) if self.store.link_count else None

    @property
    def pending_links(self) -> Links:
        return self._pending

    @property
    def recent_times_us(self) -> Int64s:
        return self._recent_times_us

    def count_remaining_round_links(self) -> int:
        """The round ends at the first run that starts after this many more applied links."""
        return max(self._round_end - (self.store.link_count - self._previewed_count), 1)

    def add_links(
        self, links: Links, queries: Queries = _NO_QUERIES, freeze_at_us: int = MAX_TIME_US
    ) -> None:
        """Process `links`, and answer each query from the links before its time.

        With queries, `links` must be sorted, and no query may precede an earlier call's links.
        The weights are frozen before the first link or query from `freeze_at_us` on.
        """
        is_frozen, query_count = (
            links.t_us >= freeze_at_us,
            int(queries.t_us.searchsorted(freeze_at_us)),
        )
        if self._learner and (is_frozen.any() or query_count < len(queries.t_us)):
            link_count = int(is_frozen.argmax()) if is_frozen.any() else len(links)
            self._process_links(links[:link_count], queries.select_rows(0, query_count))
            self.freeze_weights()
            links, queries = links[link_count:], queries.select_rows(query_count)
        self._process_links(links, queries)

    def _process_links(self, links: Links, queries: Queries) -> None:
        self._recent_times_us, links = self._append_to_pending(links)
        # The index at which each run starts, except the first.
        run_starts, start = np.flatnonzero(links.t_us[1:] != links.t_us[:-1]) + 1, 0
        last_run_start = int(run_starts[-1]) if len(run_starts) else 0
        while True:
            round_stop = start + self.count_remaining_round_links()
            later_starts = run_starts[run_starts.searchsorted(round_stop) :]
            stop = int(later_starts[:1].min(initial=round_stop + MAX_RUN_LINKS))
            if not (is_round_complete := stop < len(links)):
                stop = last_run_start
            if stop > start:
                query_count = int(queries.t_us.searchsorted(links.t_us[stop], "right"))
                self._apply_links(links[start:stop], queries.select_rows(0, query_count))
                start, queries = stop, queries.select_rows(query_count)
            if not is_round_complete:
                break
            self._finish_round()
        self._pending = Links.concatenate_columns([links[start:]])
        self.answer_queries(queries)

    def answer_queries(self, queries: Queries) -> None:
        """Fill the outputs of `queries`, none of which may precede the last link."""
        start = (
            int(queries.t_us.searchsorted(self._pending.t_us[-1], "right")) if self._pending else 0
        )
        if start:
            self._undo_preview()
            self._compute_outputs(queries.select_rows(0, start))
        if start < len(queries.t_us):
            self.preview_pending()
            self._compute_outputs(queries.select_rows(start))

    def preview_pending(self) -> None:
        """Make `store` include the pending links."""
        if self._previewed_count < len(self._pending):
            self.store.apply_temporarily(self._pending[self._previewed_count :])
            self._previewed_count = len(self._pending)

    def freeze_weights(self) -> None:
        """Finish training on the examples so far, and release the replay buffer."""
        if self._learner:
            self._start_training(self._learner)
            self.network, self._learner = self._learner.network, None

    @contextmanager
    def include_links(self, links: Links) -> Iterator[None]:
        """Let queries see `links` too, which must not have been added."""
        pending = self._pending
        _, self._pending = self._append_to_pending(links)
        try:
            yield
        finally:
            self._undo_preview()
            self._pending = pending

    def get_node_keys(self) -> Int64s:
        return np.concatenate([self.store.get_node_keys(), self._pending.u, self._pending.v])

    def erase_nodes(self, node_keys: Int64s) -> None:
        """Erase the nodes' rows and training examples. The weights keep what they have learned."""
        self._undo_preview()
        self.store.erase_nodes(node_keys)
        self._pending = self._pending[self._pending.mask_out_nodes(node_keys)]
        for index, (examples, keys) in enumerate(self._examples):
            rows = np.flatnonzero(~np.isin(keys, node_keys).any(axis=1))
            self._examples[index] = examples.select_rows(rows), keys[rows]
        if self._learner:
            self._learner.erase_nodes(node_keys)

    def export_state(self) -> State:
        self._undo_preview()
        return {
            "directed": self.directed,
            "store": self.store.export_state(),
            "network": self.network,
            "learner": self._learner and self._learner.export_state(),
            "examples": list(self._examples),
            "pending": self._pending,
            "round_end": self._round_end,
            "sweep_index": self._sweep_index,
            "recent_times_us": self._recent_times_us,
        }

    def import_state(self, state: State) -> None:
        self.store.import_state(state["store"])
        self.directed, self.network = state["directed"], state["network"]
        self._learner = state["learner"] and self._learner
        if self._learner:
            self._learner.import_state(state["learner"])
        self._examples, self._pending = state["examples"], state["pending"]
        self._round_end, self._sweep_index = state["round_end"], state["sweep_index"]
        self._recent_times_us = state["recent_times_us"]

    def __getstate__(self) -> State:
        self._undo_preview()
        return vars(self)

    def _undo_preview(self) -> None:
        if self._previewed_count:
            self.store.undo_changes()
            self.store.release_undo_stack()
            self._previewed_count = 0

    def _append_to_pending(self, links: Links) -> tuple[Int64s, Links]:
        """Return the next `_recent_times_us`, and the pending links followed by `links`."""
        recent_times_us, t_us = raise_late_times(self._recent_times_us, links.t_us)
        links = self._add_reverse_links(Links(t_us, links.u, links.v, counts=links.counts))
        return recent_times_us, Links.concatenate_columns([self._pending, links])

    def _add_reverse_links(self, links: Links) -> Links:
        """An undirected link is a link in each direction."""
        if self.directed:
            return links
        rows = np.repeat(np.arange(len(links)), 1 + (links.u != links.v))
        is_reverse, links = np.diff(rows, prepend=-1) == 0, links[rows]
        u, v = np.where(is_reverse, links.v, links.u), np.where(is_reverse, links.u, links.v)
        return Links(links.t_us, u, v, counts=links.counts)

    def _apply_links(self, links: Links, queries: Queries) -> None:
        self._undo_preview()
        indexed, examples, start = (
            self.store.insert_links(links),
            self._allocate_examples(len(links)),
            0,
        )
        if not (self._learner or len(queries.t_us)):
            self.store.apply_links(indexed)
            return
        task = None
        for query_start in range(0, max(len(queries.t_us), 1), _QUERY_BLOCK_SIZE):
            block = queries.select_rows(query_start, query_start + _QUERY_BLOCK_SIZE)
            is_last = query_start + _QUERY_BLOCK_SIZE >= len(queries.t_us)
            stop = len(links) if is_last else int(links.t_us.searchsorted(block.t_us[-1]))
            features = _allocate_features(len(block.t_us))
            scan_links(
                self.store.tables,
                indexed,
                start,
                stop,
                examples,
                self._index_queries(block),
                features,
                Scratch.allocate_row(),
                NO_UNDO_LOG,
            )
            # The network runs on one block while the features of the next are computed.
            if task:
                task.result()
            task = run_in_background(partial(self._fill_outputs, block, features), not is_last)
            start = stop
        if len(examples.labels):
            weights = np.ones_like(examples.labels)
            self._examples.append(
                (Examples(examples.features, examples.labels, weights), examples.node_keys)
            )

    def _compute_outputs(self, queries: Queries) -> None:
        def fill_block(rows: slice) -> None:
            block = queries.select_rows(rows.start, rows.stop)
            features = _allocate_features(len(block.t_us))
            compute_query_features(
                self.store.tables,
                self._index_queries(block),
                0,
                len(features),
                features,
                Scratch.allocate_row(),
            )
            self._fill_outputs(block, features)

        run_in_blocks(len(queries.t_us), fill_block)

    def _fill_outputs(self, queries: Queries, features: Features) -> None:
        if len(features):
            queries.outputs[:] = self.network.compute_outputs(features)

    def _index_queries(self, queries: Queries) -> IndexedQueries:
        t_us, u, v, _ = queries
        find_nodes, find_pairs = self.store.find_nodes, self.store.tables.pair_table.find_slots
        slots = np.array([find_nodes(u), find_nodes(v), find_pairs(u, v), find_pairs(v, u)])
        return IndexedQueries(t_us, slots, u == v)

    def _allocate_examples(self, link_count: int) -> ExampleBuffer:
        """Select which of the next links to train on. Their share falls as the stream goes on."""
        first_index = self.store.link_count
        indices = np.arange(first_index, first_index + link_count * bool(self._learner))
        rates = np.maximum(SAMPLED_LINK_COUNT / (indices + 1), MIN_SAMPLING_RATE)
        rates = np.minimum(rates, self.max_sampling_rate)
        hashes = hash_pairs(indices, np.full(len(indices), self._seed))
        link_indices = np.flatnonzero((hashes & 0xFFFF) < rates * 0x10000)
        row_count = EXAMPLES_PER_LINK * len(link_indices)
        return ExampleBuffer(
            link_indices,
            _allocate_features(row_count),
            np.empty(row_count, np.float32),
            np.empty((row_count, 2), np.int64),
            (self._seed << 32) % 2**62 + EXAMPLES_PER_LINK * first_index,
        )

    def _finish_round(self) -> None:
        link_count = self.store.link_count
        self.store.grow_cache()
        if link_count >= self._sweep_index:
            self.store.evict_rows()
            self._sweep_index = link_count + SWEEP_INTERVAL
        max_length = _MAX_ROUND_LINKS if self._learner else _FROZEN_ROUND_LINKS
        self._round_end = link_count + min(max(link_count // 16, _MIN_ROUND_LINKS), max_length)
        if self._learner:
            self.network = self._learner.network
            self._start_training(self._learner)

    def _start_training(self, learner: Learner) -> None:
        if self._examples:
            examples, node_keys = zip(*self._examples, strict=True)
            u, v = np.concatenate(node_keys).T
            learner.learn(Examples.concatenate_rows(examples), (u, v))
            self._examples.clear()


def _allocate_features(row_count: int) -> Features:
    return np.empty((row_count, len(FEATURE_IDS)), np.int16)
