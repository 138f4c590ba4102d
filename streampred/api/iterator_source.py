"""An iterator of `(t, u, v)` as a live source."""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterable
from datetime import tzinfo
from typing import Any, override

from streampred.api.link_buffer import EARLIEST_US, LinkBuffer
from streampred.data import Forecast, Links, SourceBatch
from streampred.event_time import CONFIRMING_LINK_COUNT, MAX_TIME_US, MIN_TIME_US
from streampred.processing import PYTHON_SOURCE_ID
from streampred.protocols import Source
from streampred.times import SECOND_US
from streampred_connectors.bounded.tuples import unpack_link

_MAX_JITTER_US = 2 * SECOND_US


class IteratorSource(Source, LinkBuffer):
    """A batch ends at, or just after, the first link from `get_next_output_us()` on."""

    name, source_id, advances_when_idle = "the iterator", PYTHON_SOURCE_ID, False

    def __init__(
        self,
        links: Iterable[Any],
        zone: tzinfo,
        keeps_self_loops: bool,
        get_next_output_us: Callable[[], int],
    ) -> None:
        super().__init__(zone, keeps_self_loops)
        self._links, self._get_next_output_us = iter(links), get_next_output_us
        self._batches: deque[SourceBatch] = deque()
        self._arrived_at, self._has_ended = time.time(), False
        self._parts: list[Links] = []  # of the next batch
        self._offset_us = MAX_TIME_US  # event time minus wall time, at the last unbuffered link
        self._is_due = self._is_looking_ahead = False
        self._error: BaseException | None = None

    @override
    def poll_batch(self, timeout_s: float, paused: Collection[int]) -> SourceBatch | None:
        if not (self._batches or self._has_ended):
            self._set_buffer_limit(max(self._get_next_output_us(), EARLIEST_US))
            try:
                self._read_links(timeout_s)
            except BaseException as error:  # raised once the links before it have been processed
                self._error, self._has_ended = error, True
            self._queue_batch()
        if self._error and not self._batches:
            raise self._error
        return self._batches.popleft() if self._batches else None

    @override
    def find_drained_partitions(self) -> Collection[int]:
        return ()

    def _read_links(self, timeout_s: float) -> None:
        update, get_time = self.update, time.time
        self._arrived_at, self._is_due, self._is_looking_ahead = get_time(), False, False
        deadline = self._arrived_at + timeout_s
        for link in self._links:
            if (now := get_time()) > deadline:  # the earlier links keep their own arrival time
                self._queue_batch()
                self._arrived_at = now
                update(*unpack_link(link))
                return
            update(*unpack_link(link))
            if self._is_due:
                return
        self._has_ended = True

    @override
    def _process_links(self, links: Links) -> list[Forecast]:
        self._parts += *self._pop_buffered_links(), links
        # Event time that outruns the wall clock needs confirming links, so one batch takes them.
        offset_us = int(links.t_us.max(initial=MIN_TIME_US)) - round(self._arrived_at * SECOND_US)
        self._is_due = self._is_looking_ahead or offset_us <= self._offset_us + _MAX_JITTER_US
        self._offset_us, self._is_looking_ahead = offset_us, True
        self._set_buffer_limit(MAX_TIME_US)
        self._limit_buffer(CONFIRMING_LINK_COUNT - 2)
        return []

    def _queue_batch(self) -> None:
        parts, self._parts = [*self._parts, *self._pop_buffered_links()], []
        if parts:
            links = Links.concatenate_batches(parts)
            wall_us = round(self._arrived_at * SECOND_US)
            self._batches.append(SourceBatch({0: links}, wall_us=wall_us))
