"""A ranking model for callers that alternate between one link and one query."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from streampred.data import Links, State
from streampred.features.quantization import STEPS_PER_UNIT
from streampred.native import Float32s, Int64s, pad_rows
from streampred.native.binding import bind_kernel
from streampred.ranking.features import FEATURE_IDS
from streampred.ranking.late_links import NO_TIME_US, RECENT_TIME_COUNT, raise_last_times
from streampred.ranking.model import MAX_RUN_LINKS, RankingModel
from streampred.ranking.preview import QueryBlock, answer_query_block
from streampred.ranking.updates import IndexedLinks

_MAX_BUFFERED_LINKS = 2048  # unless their times are equal
_MIN_CAPACITY = 64

_bound_kernels: list[Callable[..., bool]] = []


class StepwiseRanker:
    """Gives the outputs of `model` without its cost per call, which is hundreds of microseconds.

    Links are buffered until they complete a round of `model`. A query applies the buffered links
    that precede it temporarily, so it changes no later result.
    """

    latest_us: int | None  # the time at which the last link counts
    _row_count: int
    _given_count: int
    _max_us: int  # of the given times
    _row_limit: int  # the buffer is flushed when a run of equal times starts at this row or later
    _max_row_count: int  # or when it has more rows than this

    def __init__(self, model: RankingModel) -> None:
        self._model, self._block = model, QueryBlock.allocate_rows(model.network)
        self.summaries = self._block.summaries  # of the latest queries
        self._query_keys = self._block.keys.reshape(-1).data
        self._rows = model.store.insert_links(Links.concatenate_columns([]))
        self._keys = np.empty((0, 2), np.int64)  # of each row's source and target
        self._given_us = np.empty(0, np.int64)  # the times of recent links, before any is raised
        self._kernel: Callable[[int, int, int], bool] | None = None
        self._last_query: tuple[int, Sequence[int]] | None = None
        self._grow_rows(_MIN_CAPACITY)
        self._reset_buffer()

    def add_link(self, time_us: int, u: int, v: int) -> None:
        start, self._last_query = self._row_count, None
        if start + 2 > self._capacity:
            self._grow_rows(2 * self._capacity)
        self._buffered_values += (time_us, u, v)
        self._given_time_view[self._given_count] = time_us
        self._given_count += 1
        times, keys = self._time_view, self._key_view
        times[start], keys[2 * start], keys[2 * start + 1] = time_us, u, v
        if time_us >= self._max_us:
            self._max_us = time_us
        else:
            raise_last_times(self._given_us[: self._given_count], self._rows.t_us[start:][:1])
            time_us = times[start]
        self._row_count = start + 1
        if u != v and not self._model.directed:
            times[start + 1], keys[2 * start + 2], keys[2 * start + 3] = time_us, v, u
            self._row_count = start + 2
        if time_us != self.latest_us:
            self.latest_us, self._run_start = time_us, start
        if self._run_start >= self._row_limit or self._row_count > self._max_row_count:
            self._flush_buffer()

    def answer_queries(self, time_us: int, keys: Sequence[int]) -> None:
        """Fill a row of `summaries` for each source and target in the flat sequence `keys`.

        A query sees the links before `time_us`. If that precedes the last link, it counts at the
        time of that link. There may be up to `MAX_QUERY_COUNT` queries.
        """
        if (time_us, keys) == self._last_query:  # as in a prediction and the training after it
            return
        query, self._last_query = (time_us, keys), None
        query_keys, row_count = self._query_keys, self._row_count
        for index, key in enumerate(keys):
            query_keys[index] = key
        if self.latest_us is not None and time_us <= self.latest_us:
            time_us, row_count = self.latest_us, self._run_start
        while not (self._kernel and self._kernel(row_count, time_us, len(keys) // 2)):
            self._bind_kernel()
        self._last_query = query

    def get_features(self, standardize: bool) -> Float32s:
        """Return the logarithms of the first query's features, or the network's inputs for them."""
        if standardize:
            return self._block.activations.inputs[0, : len(FEATURE_IDS)]
        return np.asarray(self._block.features[0] / np.float32(STEPS_PER_UNIT))

    def erase_nodes(self, node_keys: Int64s) -> bool:
        """Erase the nodes, and return whether any was present."""
        self._flush_buffer()
        was_present = bool(np.isin(node_keys, self._model.get_node_keys()).any())
        self._model.erase_nodes(node_keys)
        self._reset_buffer()
        return was_present

    def __getstate__(self) -> State:
        self._flush_buffer()
        return {"model": self._model}

    def __setstate__(self, state: State) -> None:
        StepwiseRanker.__init__(self, state["model"])

    def _flush_buffer(self) -> None:
        self._model.store.undo_changes()
        if self._buffered_values:
            t_us, u, v = np.array(self._buffered_values, np.int64).reshape(-1, 3).T.copy()
            self._model.add_links(Links(t_us, u, v))
        self._reset_buffer()

    def _reset_buffer(self) -> None:
        """Make the rows, which are directed links, start with the model's pending links."""
        pending, recent_us = self._model.pending_links, self._model.recent_times_us
        if len(pending) > self._capacity:
            self._grow_rows(2 * len(pending))
        self._rows.t_us[: len(pending)] = pending.t_us
        self._keys[: len(pending)] = np.column_stack([pending.u, pending.v])
        self._given_us[: len(recent_us)] = recent_us
        self._row_count, self._given_count, self._run_start = len(pending), len(recent_us), 0
        self._max_us, self.latest_us = int(recent_us.max(initial=NO_TIME_US)), self._model.latest_us
        round_link_count = self._model.count_remaining_round_links()
        self._row_limit = min(round_link_count, _MAX_BUFFERED_LINKS)
        self._max_row_count = round_link_count + MAX_RUN_LINKS
        self._buffered_values: list[int] = []
        self._kernel = self._last_query = None

    def _grow_rows(self, capacity: int) -> None:
        t_us, counts, *slots = self._rows
        self._rows = IndexedLinks(
            pad_rows(t_us, capacity), counts, *(pad_rows(rows, capacity) for rows in slots)
        )
        self._keys, self._capacity, self._kernel = pad_rows(self._keys, capacity), capacity, None
        self._given_us = pad_rows(self._given_us, RECENT_TIME_COUNT + capacity)
        # A memoryview sets an item in half the time that an array takes.
        self._time_view, self._given_time_view = self._rows.t_us.data, self._given_us.data
        self._key_view = self._keys.reshape(-1).data

    def _bind_kernel(self) -> None:
        """Grow the tables if they are full, and fix the arguments that are not a query's."""
        store, network = self._model.store, self._model.network
        store.reserve_temporary_links(self._capacity)
        weights = network.layers, network.centre, network.scale
        arguments = store.tables, store.undo_stack, self._rows, self._keys, *weights, self._block
        if not _bound_kernels:  # binding takes milliseconds, and the types never differ
            _bound_kernels.append(bind_kernel(answer_query_block, *arguments, 0, 0, 0))
        self._kernel = partial(_bound_kernels[0], *arguments)
