"""An external merge sort of links by time."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import IO

import numpy as np

from streampred.data import Links, Names, StreamKeys
from streampred.times import TimeStyle

_MAX_IN_MEMORY_BYTES = 64 << 20


class _SortedRun:
    """Sorted links in the spool file, indexed by the first time in each block of `block_size`."""

    def __init__(
        self, spool: IO[bytes], links: Links, block_size: int, key_codes: dict[str, int]
    ) -> None:
        self._spool, self._offset = spool, spool.tell()
        self._row_count, self._block_size = len(links), block_size
        self.block_starts_us, self.last_us = links.t_us[::block_size].copy(), links.t_us[-1]
        columns = [links.t_us, links.u, links.v]
        columns += [links.keys.remap_codes(key_codes)] if links.keys else []
        columns += [] if links.counts is None else [links.counts]
        self._column_count, self._has_counts = len(columns), links.counts is not None
        spool.write(np.column_stack(columns).data)

    def read_range(self, start_us: int, end_us: int, key_names: list[str]) -> Links:
        """Return the links in `[start_us, end_us)`, whose columns are not contiguous."""
        start, stop = self.block_starts_us.searchsorted([start_us, end_us]) * self._block_size
        start, stop = max(start - self._block_size, 0), min(stop, self._row_count)
        self._spool.seek(self._offset + start * 8 * self._column_count)
        data = self._spool.read((stop - start) * 8 * self._column_count)
        rows = np.frombuffer(data, np.int64).reshape(-1, self._column_count)
        columns = rows[slice(*rows[:, 0].searchsorted([start_us, end_us]))].T
        keys = StreamKeys(columns[3], key_names) if key_names else None
        t_us, u, v = columns[:3]
        return Links(t_us, u, v, keys=keys, counts=columns[-1] if self._has_counts else None)


def sort_by_time(
    batches: Iterable[Links],
    on_progress: Callable[[float], None] | None = None,
    *,
    block_size: int = 512,
    blocks_per_batch: int = 1024,
) -> Iterator[Links]:
    """Spool all `batches` to a temporary file, then yield their links, stably sorted by time.

    Memory holds the node names and one output batch of about `block_size * blocks_per_batch`
    links. `on_progress` receives the fraction of the output that has been yielded.
    """
    names, style, self_loop_count = Names(), TimeStyle(), 0
    runs: list[_SortedRun] = []
    key_codes: dict[str, int] = {}
    with tempfile.SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES) as spool:
        for links in batches:
            self_loop_count += links.self_loops
            names.add_labels(*links.labels)
            if len(links):
                style = style if runs else links.style
                runs.append(_SortedRun(spool, links.sort_by_time(), block_size, key_codes))
        if not runs:
            yield replace(Links.concatenate_columns([]), self_loops=self_loop_count)
            return
        block_starts_us = np.sort(np.concatenate([run.block_starts_us for run in runs]))
        boundaries_us = np.union1d(
            block_starts_us[::blocks_per_batch], [max(run.last_us for run in runs) + 1]
        ).tolist()
        key_names = list(key_codes)
        for batch_index, (start_us, end_us) in enumerate(pairwise(boundaries_us)):
            if on_progress:
                on_progress(batch_index / len(boundaries_us))
            parts = [
                run.read_range(start_us, end_us, key_names)
                for run in runs
                if run.block_starts_us[0] < end_us and run.last_us >= start_us
            ]
            batch = Links.concatenate_columns(parts).sort_by_time()
            batch.style = style
            batch.self_loops = 0 if batch_index else self_loop_count
            if names.has_string_ids:
                batch.labels = (names.get_labels(batch.u), names.get_labels(batch.v))
            yield batch
