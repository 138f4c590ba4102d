"""Sources that read a finite sequence of links in time order."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from typing import Protocol, override

from streampred.data import Links, RejectedRecord, SourceBatch, State
from streampred.errors import InputError
from streampred.protocols import Source
from streampred_connectors.bounded.pacing import pace_batches
from streampred_connectors.bounded.position import (
    TRACE_SOURCE_ID,
    TracePosition,
    get_next_generation,
    list_file_positions,
)


class SortedSource(Source):
    """A finished trace. Its unread batches pass through `check_batches`, which may refuse them."""

    is_bounded, advances_when_idle = True, False
    check_batches: Callable[[Iterator[Links]], Iterator[Links]] = staticmethod(iter)


class LinkBatchSource(SortedSource):
    """Passes on sorted `batches` unchanged. It has no position, so it cannot be resumed."""

    def __init__(
        self, batches: Iterable[Links], name: str = "the source", trace: TraceInput | None = None
    ) -> None:
        self.name, self._batches = name, iter(batches)
        self._unreported_trace = trace  # its filtered rows are known once a batch has been read

    @override
    def open_at(self, position: State | None, run_id: str | None) -> AbstractContextManager[None]:
        self._batches = self.check_batches(self._batches)
        return nullcontext()

    @override
    def poll_batch(self, timeout_s: float, paused: Collection[int]) -> SourceBatch | None:
        if (links := next(self._batches, None)) is None:
            return None
        trace, self._unreported_trace = self._unreported_trace, None
        return SourceBatch({0: links}, filtered_count=trace.filtered_count if trace else 0)


class TraceInput(Protocol):
    name: str
    paths: list[str]

    @property
    def filtered_count(self) -> int: ...

    def create_no_links_error(self) -> InputError: ...

    def skip_followed_lines(self, follow_position: State) -> bool: ...

    def read_sorted(self) -> Iterator[Links]: ...


class TraceSource(SortedSource):
    """Reads `trace` at `speed` times real time, and can resume within it.

    The position identifies the links read, so a file may be renamed, compressed or appended to
    between runs. A trace in which no stream starts before its last link in the position is treated
    as the next file, and is read from its start.

    Reading the first batch must fill `rejects` with the bad rows of the whole trace.
    """

    source_id = TRACE_SOURCE_ID

    def __init__(self, trace: TraceInput, rejects: list[RejectedRecord], speed: float) -> None:
        self.name, self._trace, self._rejects, self._speed = trace.name, trace, rejects, speed
        self._position, self._has_ended = TracePosition(), False
        self._details: State = {"generation": 0}  # the rest of the stored position
        self._next_generation, self._filtered_count = 1, 0  # the latter until it is reported
        self._followed_until_us: int | None = None  # if a file was followed since the last trace

    @override
    def select_position(self, positions: Mapping[str, State]) -> State | None:
        """Continue after the lines that --follow has read, if that was after the last trace."""
        if self.source_id is None:
            return None
        self._next_generation = get_next_generation(positions)
        for source_id, position in list_file_positions(positions):
            if source_id == TRACE_SOURCE_ID:
                return position
            if self._trace.skip_followed_lines(position):
                followed = {"follow": position, "generation": position["generation"]}
                return TracePosition().export_state() | followed | {"rejects": 0, "self_loops": 0}
            if self._followed_until_us is None:
                self._followed_until_us = position.get("last_us")
        return None

    @override
    @contextmanager
    def open_at(self, position: State | None, run_id: str | None) -> Iterator[None]:
        batches = self.check_batches(self._skip_to_position(position))
        self._slices = pace_batches(batches, self._speed)
        self._first_slice = next(self._slices, None)  # validates the input and the position now
        yield

    @override
    def poll_batch(self, timeout_s: float, paused: Collection[int]) -> SourceBatch | None:
        if self._has_ended:
            return None
        next_slice, self._first_slice = self._first_slice or next(self._slices, None), None
        batch, self._has_ended = SourceBatch(rejects=self._rejects[:]), next_slice is None
        self._rejects.clear()
        batch.filtered_count, self._filtered_count = self._filtered_count, 0
        if next_slice:
            links, batch.source_watermark_us = next_slice
            if len(links) or links.self_loops:
                batch.links[0] = links
            self._position.add_links(links)
        if batch.links or batch.rejects:
            self._details["generation"] = self._next_generation
        batch.position = self._position.export_state() | self._details
        return batch

    def _skip_to_position(self, position: State | None) -> Iterator[Links]:
        """Yield the links after `position`, having checked the digest of those before it."""
        followed = position.get("follow") if position else None
        if is_followed := bool(followed and self._trace.skip_followed_lines(followed)):
            self._details["follow"] = followed
        batches = self._trace.read_sorted()
        if not len(first_links := next(batches)) and not is_followed:
            raise self._trace.create_no_links_error()
        # Outliers are rejected last, and a longer file must repeat the earlier order.
        self._rejects.sort(key=attrgetter("partition", "position"))
        self_loop_count = first_links.self_loops
        self._details |= {"rejects": len(self._rejects), "self_loops": self_loop_count}
        self._details["filtered"] = self._filtered_count = self._trace.filtered_count
        batches = chain([replace(first_links, self_loops=0)], batches)
        is_same_trace = False
        if position:
            saved = TracePosition.from_state(position)
            is_same_trace, unread = self._compare_links(batches, saved, is_followed or not followed)
            batches = chain(unread, batches)
        if position and is_same_trace:
            self._details["generation"] = position.get("generation", 0)
            del self._rejects[: position["rejects"]]
            self_loop_count -= min(position.get("self_loops", self_loop_count), self_loop_count)
            self._filtered_count = max(self._filtered_count - position.get("filtered", 0), 0)
        # Only a single file that was read before is known to hold nothing that --follow has read.
        if followed and not (is_followed and len(self._trace.paths) == 1):
            self._followed_until_us = self._followed_until_us or followed.get("last_us")
        elif is_same_trace:
            self._followed_until_us = None
        if TracePosition(last_us=self._followed_until_us).has_later_links(first_links):
            raise InputError(
                f"{self.name} starts before the last link that the state has read with --follow:"
                " pass only the followed file or a later one, or use a new state directory"
            )
        for links in batches:
            yield replace(links, self_loops=self_loop_count)
            self_loop_count = 0
        yield replace(first_links[:0], self_loops=self_loop_count)

    def _compare_links(
        self, batches: Iterator[Links], saved: TracePosition, can_be_same: bool
    ) -> tuple[bool, list[Links]]:
        """Consume `batches` up to the `saved` position, and set the position to continue from.

        Return whether this is the same trace rather than the next, and the unread links consumed.
        """
        read, can_be_next = saved.start_next_file(), True
        remainders: list[Links] = []  # the unread links if it is the same trace
        consumed: list[Links] = []  # and if it is the next
        for links in filter(len, batches):
            can_be_next &= links.t_us[0] != saved.first_us and not saved.has_later_links(links)
            consumed += [links] if can_be_next else []
            read_links, remainder = saved.split_links(links, read)
            read.add_links(read_links)
            remainders += [remainder] if len(remainder) else []
            if saved.last_us is None or links.t_us[-1] > saved.last_us:
                break
        if can_be_same and read.has_same_links(saved):
            self._position = read
            return True, remainders
        if not can_be_next:
            raise InputError(
                f"{self.name} is neither the trace that the state was reading nor one that comes"
                " after it: rows were changed, or new rows precede the last link that was read"
                f"{' for their key' if saved.keys else ''}. Pass that file or a later one, or use a"
                " new state directory"
            )
        self._position = saved.start_next_file()
        return False, consumed
