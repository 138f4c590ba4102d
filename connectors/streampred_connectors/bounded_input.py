"""Reads links from a finite input: files, a data frame or an iterable."""

import os
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, tzinfo
from functools import partial
from itertools import chain
from typing import Any

from streampred.config import InputFormatConfig
from streampred.data import Deduplicator, Links, State
from streampred.errors import InputError, create_no_links_error, log
from streampred.times import Duration, parse_duration_us
from streampred_connectors.address import is_url
from streampred_connectors.bounded.extent import Extent
from streampred_connectors.bounded.frames import FrameReader, is_frame
from streampred_connectors.bounded.ordering import sort_by_time
from streampred_connectors.bounded.outliers import (
    OutliersFoundError,
    retry_without_outliers,
)
from streampred_connectors.bounded.tables import (
    MultiTableReader,
    OnProgress,
    OnRejects,
    TableReader,
)
from streampred_connectors.bounded.tuples import TupleReader, has_link_roles_only
from streampred_connectors.files.handover import find_first_unread_line
from streampred_connectors.files.opening import TableOpener, expand_paths

_DEFAULT_FORMAT = InputFormatConfig()


class _OutOfOrderError(Exception):
    """An input that was assumed to be sorted by time is not, or may have outliers."""


def get_paths(origin: Any) -> list[str]:
    """Return the paths in `origin`, or an empty list unless it is a path or a list of paths."""
    paths = origin if isinstance(origin, list | tuple) else [origin]
    are_paths = all(isinstance(path, str | os.PathLike) for path in paths)
    return [os.fspath(path) for path in paths] if are_paths else []


class BoundedInput:
    """Reads `origin`: paths or globs (`-` is standard input), a frame, or `(t, u, v)` tuples.

    `zone` applies to times without an offset. If `window` is given, reading logs a warning when it
    does not suit the times of the links. `input_format` may name a stream key only if `keyed` is
    true. If `on_rejects` is given, it receives the bad rows, which otherwise raise InputError.
    """

    def __init__(
        self,
        origin: Any,
        input_format: InputFormatConfig = _DEFAULT_FORMAT,
        zone: tzinfo = UTC,
        /,
        *,
        window: Duration | None = None,
        keyed: bool = False,
        on_progress: OnProgress = None,
        on_rejects: OnRejects = None,
    ) -> None:
        input_format.check_keys(keyed, False)
        self._format = input_format
        self._on_progress, self._on_rejects = on_progress, on_rejects
        self._window_us = None if window is None else parse_duration_us(window, "window")
        self.name, self.is_iterator = "the source", False
        self.extent, self.duplicate_count, self.self_loop_count = Extent(), 0, 0
        openers: list[tuple[str, Callable[[], TableReader]]] = []
        self.paths: list[str] = []
        if paths := get_paths(origin):
            if any(map(is_url, paths)):
                raise InputError("only run reads a URL, and one at a time: pass a file path")
            opener, paths = TableOpener(input_format), expand_paths(paths)
            self.paths = paths
            openers = [
                ("standard input" if path == "-" else path, partial(opener.open_table, path))
                for path in paths
            ]
            self.name = openers[0][0] + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")
        elif is_frame(origin):
            openers = [("the frame", partial(FrameReader, origin, input_format))]
        elif not isinstance(origin, Iterable):
            raise InputError("a source is a path, a data frame or an iterable of (t, u, v)")
        elif input_format.get_given_options().keys() <= {"columns"} and has_link_roles_only(
            input_format.columns
        ):
            self.is_iterator = not isinstance(origin, Sized)
        elif isinstance(origin, Sized):
            openers = [("the list", partial(FrameReader, list(origin), input_format, "a list"))]
        else:
            raise InputError(
                "the only input format option for an iterator is columns, with the roles t, u and"
                " v: pass a list, a frame or a file"
            )
        self._tuples = TupleReader(origin, input_format, zone)
        self.tables = MultiTableReader(openers, input_format, zone) if openers else None

    @property
    def rejected_count(self) -> int:
        return (self.tables or self._tuples).rejected_count

    @property
    def filtered_count(self) -> int:
        return self.tables.filtered_count if self.tables else 0

    def create_no_links_error(self) -> InputError:
        return create_no_links_error(self.name, self.filtered_count, self.rejected_count)

    def skip_followed_lines(self, follow_position: State) -> bool:
        """Ignore the lines before `follow_position`, and return whether it is in any input file."""
        for table_index, path in enumerate(self.paths):
            if self.tables and (line := find_first_unread_line(path, follow_position)):
                self.tables.start_lines = {table_index: line}
                self._window_us = None  # the span of the remaining lines says nothing about it
                return True
        return False

    def read_unordered(self) -> Iterator[Links]:
        """Yield the links in storage order, or sorted if deduplication requires it.

        Outlier timestamps raise an error after the last batch, which `process_unordered` handles.
        """
        return self.read_sorted() if self._format.dedupe else self._read_batches()

    def read_sorted(self) -> Iterator[Links]:
        """Yield the links in time order. The whole input is validated before the first batch."""

        def start_sorting() -> Iterator[Links]:
            batches = sort_by_time(self._read_batches(), self._on_progress)
            return chain([next(batches)], batches)

        yield from self._drop_duplicates(retry_without_outliers(start_sorting))

    def process_unordered[T](self, function: Callable[[Iterator[Links]], T]) -> T:
        """Call `function` with `read_unordered()`, and again if it was aborted by outliers."""
        return retry_without_outliers(lambda: function(self.read_unordered()))

    def process_sorted[T](self, function: Callable[[Iterator[Links]], T]) -> T:
        """Call `function` with the links in time order, and return its result.

        A table is first streamed on the assumption that it is sorted. If it is not, the call is
        aborted by an exception, and `function` is called again with the sorted links.
        """
        if self.tables and not self._on_rejects:
            with suppress(_OutOfOrderError, OutliersFoundError):
                return function(self._drop_duplicates(self._read_presorted()))
        return function(self.read_sorted())

    def _read_batches(self) -> Iterator[Links]:
        self.extent, self.self_loop_count = Extent(), 0
        batches = (
            self.tables.read_links(self._on_progress, self._on_rejects)
            if self.tables
            else self._tuples.read_links(self._on_rejects)
        )
        unseen_keys = set(self._format.zones or ())
        for links in batches:
            unseen_keys.difference_update(links.keys.names if links.keys and unseen_keys else ())
            self.extent.add_times(links.t_us)
            self.self_loop_count += links.self_loops
            yield replace(links, positions=None)
        if filtered_count := self.filtered_count:
            log.info("%s: --where excluded %s row(s)", self.name, f"{filtered_count:,}")
        if unseen_keys:
            log.warning(
                "%s has no key %r, which was given a time zone", self.name, min(unseen_keys)
            )
        if self._window_us and (warning := self.extent.get_window_warning(self._window_us)):
            log.warning("%s; streampred inspect suggests one", warning)

    def _drop_duplicates(self, batches: Iterator[Links]) -> Iterator[Links]:
        deduplicator, self.duplicate_count = Deduplicator(self._format.is_directed), 0
        for links in batches:
            if self._format.dedupe and len(links):
                link_count = len(links)
                links = deduplicator.drop_duplicates(links, int(links.t_us[0]))
                self.duplicate_count += link_count - len(links)
            yield links

    def _read_presorted(self) -> Iterator[Links]:
        latest_us = None
        for links in self._read_batches():
            if len(links):
                links = links.sort_by_time()
                if latest_us is not None and links.t_us[0] < latest_us:
                    raise _OutOfOrderError
                # The windows of a false gap must not be processed.
                if self.tables and self.tables.outliers.suspects_outliers:
                    raise _OutOfOrderError
                latest_us = links.t_us[-1]
            yield links
