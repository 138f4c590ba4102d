"""A buffer for the links that the watermark has not yet passed."""

from copy import copy
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
from sortedcontainers import SortedKeyList

from streampred.data import Links, State
from streampred.event_time.event_clock import MAX_TIME_US
from streampred.native import Int64s

_MAX_UNMERGED_PARTS = 256


class BufferedLinks(NamedTuple):
    """Links from one batch of one partition, sorted by release time."""

    partition: int
    batch_number: int  # the batch's sequence number
    links: Links
    release_times_us: Int64s

    def select_rows(self, rows: slice | Int64s) -> BufferedLinks:
        links = self.links.slice_rows(rows) if isinstance(rows, slice) else self.links[rows]
        return BufferedLinks(self.partition, self.batch_number, links, self.release_times_us[rows])


class ReorderBuffer:
    """Releases links in order of release time, then partition, then arrival.

    Adding or releasing a batch costs O(log batches), plus the sort of the released links.
    """

    def __init__(self) -> None:
        self._parts = SortedKeyList(key=_get_first_release_us)
        self.link_count = self._row_count = self._batch_count = 0

    def __len__(self) -> int:
        return self._row_count

    @property
    def first_release_us(self) -> int:
        return self._parts[0].release_times_us.item(0) if self._parts else MAX_TIME_US

    def create_copy(self) -> ReorderBuffer:
        """Return a buffer that shares the parts, which are never modified."""
        other = copy(self)
        other._parts = self._parts.copy()
        return other

    def add_links(self, partition: int, links: Links, release_times_us: Int64s) -> BufferedLinks:
        self._batch_count += 1
        links = replace(links, self_loops=0)
        part = _sort_links(BufferedLinks(partition, self._batch_count, links, release_times_us))
        self.insert_part(part)
        return part

    def insert_part(self, part: BufferedLinks) -> None:
        if len(part.links):
            self._parts.add(part)
            self._row_count += len(part.links)
            self.link_count += part.links.link_count

    def release_links(self, before_us: int) -> BufferedLinks | None:
        """Remove and return the links with a release time before `before_us`, if there are any."""
        return _join_parts(self.pop_parts(before_us))

    def pop_parts(self, before_us: int = MAX_TIME_US) -> list[BufferedLinks]:
        """Like `release_links`, but return the parts separately, by partition and then arrival."""
        parts = []
        while self.first_release_us < before_us:
            part = self._parts.pop(0)
            self._row_count -= len(part.links)
            self.link_count -= part.links.link_count
            if part.release_times_us[-1] >= before_us:
                stop = int(part.release_times_us.searchsorted(before_us))
                self.insert_part(part.select_rows(slice(stop, None)))
                part = part.select_rows(slice(stop))
            parts.append(part)
        parts.sort(key=lambda part: (part.partition, part.batch_number))
        return parts

    def get_latest_links(self, before_us: int, max_count: int) -> Links:
        """Return about the last `max_count` rows that would be released before `before_us`."""
        parts, row_count = [], 0
        for part in self._parts.irange_key(max_key=before_us - 1, reverse=True):
            stop = int(part.release_times_us.searchsorted(before_us))
            parts.append(part.select_rows(slice(max(stop - max_count, 0), stop)))
            if (row_count := row_count + stop) >= max_count:
                break
        joined = _join_parts(sorted(parts, key=lambda part: (part.partition, part.batch_number)))
        return joined.links if joined else Links.concatenate_columns([])

    def merge_parts(self, force: bool = False) -> None:
        """Keep the number of parts small, in a buffer that receives many and releases none."""
        if force or len(self._parts) > _MAX_UNMERGED_PARTS + len(self) // _MAX_UNMERGED_PARTS:
            for _, parts in groupby(self.pop_parts(), lambda part: part.partition):
                if merged := _join_parts(list(parts)):
                    self.insert_part(compact_part_labels(merged))

    def erase_nodes(self, keys: Int64s) -> bool:
        """Remove the links of the nodes `keys`, and return whether there were any."""
        row_count = len(self)
        for part in self.pop_parts():
            self.insert_part(
                compact_part_labels(
                    part.select_rows(np.flatnonzero(part.links.mask_out_nodes(keys)))
                )
            )
        return len(self) < row_count

    def export_state(self) -> State:
        return {
            "parts": list(map(compact_part_labels, self._parts)),
            "batch_count": self._batch_count,
        }

    def import_state(self, state: State) -> None:
        self._batch_count = state["batch_count"]
        for part in state["parts"]:
            self.insert_part(part)


def compact_part_labels(part: BufferedLinks) -> BufferedLinks:
    return part._replace(links=part.links.compact_labels())


def _get_first_release_us(part: BufferedLinks) -> int:
    return part.release_times_us.item(0)


def _join_parts(parts: list[BufferedLinks]) -> BufferedLinks | None:
    if len(parts) < 2:
        return parts[0] if parts else None
    links = Links.concatenate_batches([part.links for part in parts])
    times_us = np.concatenate([part.release_times_us for part in parts])
    return _sort_links(BufferedLinks(parts[0].partition, parts[0].batch_number, links, times_us))


def _sort_links(part: BufferedLinks) -> BufferedLinks:
    if (part.release_times_us[1:] >= part.release_times_us[:-1]).all():
        return part
    return part.select_rows(np.argsort(part.release_times_us, kind="stable"))
