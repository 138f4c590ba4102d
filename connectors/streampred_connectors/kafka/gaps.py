"""Finds the records that a broker has removed, and splits fetched records at those gaps."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from streampred_connectors.kafka.consumer import OffsetRange
from streampred_connectors.kafka.merging import RecordsByPartition

# Returns the event time, by offset, of the given records of a partition.
type DecodeTimes = Callable[[int, list[Any]], dict[int, int]]


class Gap(NamedTuple):
    """Stands for lost records in a list of records, so that it keeps its order when buffered."""

    offset: int  # a position here finds the gap again
    timestamp: int  # of the record before it
    serialized_value_size: int = 0


class Segment(NamedTuple):
    """Records with no gap between them."""

    gaps: list[int]  # the partitions that have a gap before these records
    records: RecordsByPartition
    next_offsets: dict[int, int]  # of the partitions that continue in a later segment


def find_missing_ranges(
    records: list[Any], start: int, stop: int, transaction_ranges: list[OffsetRange]
) -> list[OffsetRange]:
    """Return the parts of `[start, stop)` that are neither records nor in `transaction_ranges`.

    >>> find_missing_ranges([Gap(2, 0), Gap(3, 0)], 0, 9, [(4, 6), (5, 6), (8, 12)])
    [(0, 2), (6, 8)]
    """
    if len(records) >= stop - start:
        return []
    offsets = np.fromiter(map(attrgetter("offset"), records), np.int64, len(records))
    bounds = [(start, start), *transaction_ranges, (stop, stop)]
    ranges = np.concatenate([bounds, np.column_stack([offsets, offsets + 1])]).clip(start, stop)
    ranges = ranges[ranges[:, 0].argsort(kind="stable")]
    missing = np.column_stack([np.maximum.accumulate(ranges[:-1, 1]), ranges[1:, 0]])
    return list(map(tuple, missing[missing[:, 0] < missing[:, 1]].tolist()))


def insert_gaps(records: list[Any], missing: list[OffsetRange], timestamp: int) -> list[Any]:
    """Return `records` with a Gap for each of `missing`. `timestamp` precedes the first record."""
    merged, copied_count = [], 0
    for start, _ in missing:
        index = bisect_left(records, start, copied_count, key=attrgetter("offset"))
        merged += records[copied_count:index]
        merged.append(Gap(start, records[index - 1].timestamp if index else timestamp))
        copied_count = index
    return merged + records[copied_count:]


def split_at_gaps(fetched: RecordsByPartition, decode_times: DecodeTimes) -> Iterator[Segment]:
    """Yield at least one segment. A batch can only report a gap that precedes all its links.

    Each gap splits every partition at its producer timestamp, so that they stay merged. Event time
    orders equal timestamps, of which a replay has many.
    """

    @cache
    def compute_sort_keys(partition: int) -> list[tuple[int, int]]:
        records, sort_keys, time_us = fetched[partition], [], -(2**63)
        surviving = [record for record in records if type(record) is not Gap]
        times_us = decode_times(partition, surviving) if surviving else {}
        for record in records:
            time_us = times_us.get(record.offset, time_us)
            sort_keys.append((record.timestamp, time_us))
        return sort_keys

    gap_indices = {
        partition: deque(index for index, record in enumerate(records) if type(record) is Gap)
        for partition, records in fetched.items()
    }
    starts = dict.fromkeys(fetched, 0)
    while True:
        segment = Segment([], {}, {})
        for partition, indices in gap_indices.items():
            while indices and indices[0] == starts[partition]:
                starts[partition] = indices.popleft() + 1
                segment.gaps.append(partition)
        next_gap = min(
            (
                (compute_sort_keys(p)[indices[0]], p)
                for p, indices in gap_indices.items()
                if indices
            ),
            default=None,
        )
        for partition, records in fetched.items():
            start, indices = starts[partition], gap_indices[partition]
            stop = indices[0] if indices else len(records)
            if next_gap and partition != next_gap[1]:
                stop = bisect_right(compute_sort_keys(partition), next_gap[0], start, stop)
            if start < stop:
                segment.records[partition], starts[partition] = records[start:stop], stop
            if stop < len(records):
                segment.next_offsets[partition] = records[stop].offset
        yield segment
        if not next_gap:
            return
