"""Merges the partitions of a keyed topic in the order of their producer timestamps.

The links of a stream key may be in any partition. A record is therefore buffered until every
partition has been read past its timestamp, or has been at its end offset for MAX_DELAY_S.
"""

import time
from collections import defaultdict, deque
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.ndimage import median_filter

from streampred.native import Int64s
from streampred.protocols import ProducerTimeRange

type RecordsByPartition = dict[int, list[Any]]

MAX_DELAY_S = 0.5

_MAX_PARTITION_BYTES, _RECORD_OVERHEAD_BYTES = 16 << 20, 200
_MAX_TIMESTAMP = 2**62
_MEDIAN_WIDTH = 15


class _Chunk(NamedTuple):
    """The buffered records of one fetch from one partition."""

    records: list[Any]
    timestamps: Int64s  # non-decreasing
    size_bytes: int
    fetched_at: float


class PartitionMerger:
    def __init__(self) -> None:
        self._buffers: defaultdict[int, deque[_Chunk]] = defaultdict(deque)
        self._latest_fetched: defaultdict[int, int] = defaultdict(lambda: -_MAX_TIMESTAMP)
        self._latest_released, self.producer_times = -_MAX_TIMESTAMP, ProducerTimeRange()

    def get_first_offsets(self) -> dict[int, int]:
        """Return the first buffered offset of each partition that has one."""
        return {p: buffer[0].records[0].offset for p, buffer in self._buffers.items() if buffer}

    def get_full_partitions(self) -> set[int]:
        return {
            partition
            for partition, buffer in self._buffers.items()
            if sum(chunk.size_bytes for chunk in buffer) > _MAX_PARTITION_BYTES
        }

    def merge_records(
        self, fetched: RecordsByPartition, lagging: Collection[int], caught_up: Collection[int]
    ) -> RecordsByPartition:
        """Buffer `fetched`, and return the records that no partition can precede any more.

        The partitions in `lagging` have unread records, and those in `caught_up` are at their end
        offsets. All others are finished.
        """
        now = time.monotonic()
        for partition, records in fetched.items():
            # The median filter preserves increasing timestamps and removes outliers.
            timestamps = np.array([record.timestamp for record in records])
            timestamps = median_filter(timestamps, _MEDIAN_WIDTH, mode="nearest")
            timestamps = np.maximum.accumulate(timestamps)
            size_bytes = sum(
                record.serialized_value_size + _RECORD_OVERHEAD_BYTES for record in records
            )
            self._buffers[partition].append(_Chunk(records, timestamps, size_bytes, now))
            self._latest_fetched[partition] = int(timestamps[-1])
        expired_before = max(
            (
                int(chunk.timestamps[-1]) + 1
                for buffer in self._buffers.values()
                for chunk in buffer
                if chunk.fetched_at <= now - MAX_DELAY_S
            ),
            default=-_MAX_TIMESTAMP,
        )
        # A full partition would block on itself if all its timestamps were equal, so add 1.
        full_partitions = self.get_full_partitions()
        bounds = [self._get_progress(p) + (p in full_partitions) for p in lagging]
        bounds += [max(self._latest_fetched[p], expired_before) for p in caught_up]
        needs_merge = len({*lagging, *caught_up, *self.get_first_offsets()}) > 1
        bound = min(bounds, default=_MAX_TIMESTAMP) if needs_merge else _MAX_TIMESTAMP
        released = {p: self._pop_records(buffer, bound) for p, buffer in self._buffers.items()}
        unreleased = [self._latest_fetched[partition] for partition in lagging]
        unreleased += [int(buffer[0].timestamps[0]) for buffer in self._buffers.values() if buffer]
        complete_before = max(min(unreleased, default=_MAX_TIMESTAMP), self._latest_released)
        self.producer_times = ProducerTimeRange(self._latest_released, complete_before)
        return {partition: records for partition, records in released.items() if records}

    def _get_progress(self, partition: int) -> int:
        """Return the timestamp up to which `partition` has been fetched."""
        first_timestamps = (int(chunk.timestamps[0]) for chunk in self._buffers[partition])
        return max([self._latest_fetched[partition], *first_timestamps])

    def _pop_records(self, buffer: deque[_Chunk], bound: int) -> list[Any]:
        """Remove and return the leading records of `buffer` with a timestamp below `bound`."""
        records = []
        while buffer and buffer[0].timestamps[0] < bound:
            chunk = buffer.popleft()
            stop = int(chunk.timestamps.searchsorted(bound))
            records += chunk.records[:stop]
            self._latest_released = max(self._latest_released, int(chunk.timestamps[stop - 1]))
            if remaining := chunk.records[stop:]:
                size_bytes = chunk.size_bytes * len(remaining) // len(chunk.records)
                buffer.appendleft(
                    _Chunk(remaining, chunk.timestamps[stop:], size_bytes, chunk.fetched_at)
                )
        return records
