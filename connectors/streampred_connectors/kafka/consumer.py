"""A consumer of committed records. This is the only use of kafka-python's private consumer API.

The public API hides which offsets belong to transactions, and cannot seek with a leader epoch.
"""

from collections import defaultdict
from functools import partial
from typing import Any, override

from kafka import OffsetAndMetadata
from kafka.consumer.fetcher import Fetcher

from streampred_connectors.kafka.client import TopicClient

type OffsetRange = tuple[int, int]  # the first offset, and the one after the last

_MAX_FETCH_BYTES = 6 << 20


class SourceClient(TopicClient):
    """A client whose offset queries also cover the records in and after an open transaction."""

    @override
    def create_consumer(self, **options: Any) -> Any:
        return super().create_consumer(**{"isolation_level": "read_uncommitted"} | options)


class CommittedConsumer:
    """`transaction_ranges` collects the offsets of markers and aborted records, by partition."""

    def __init__(self, client: TopicClient) -> None:
        self.transaction_ranges: defaultdict[int, list[OffsetRange]] = defaultdict(list)
        self.consumer = client.open_consumer(
            isolation_level="read_committed", fetch_max_bytes=_MAX_FETCH_BYTES
        )
        self.consumer._fetcher.PartitionRecords = partial(_FetchParser, self.transaction_ranges)
        self._client = client

    def seek_offset(self, partition: int, offset: int, leader_epoch: int) -> None:
        """A later poll raises LogTruncationError if `leader_epoch` ends before `offset`."""
        state = self.consumer._subscription.assignment[self._client.get_partition(partition)]
        state.seek(OffsetAndMetadata(offset, "", leader_epoch))
        self.transaction_ranges.pop(partition, None)


class _FetchParser(Fetcher.PartitionRecords):  # type: ignore[misc]
    """Parses one partition of a fetch response, and records the offsets that it skips."""

    def __init__(
        self, ranges: defaultdict[int, list[OffsetRange]], *arguments: Any, **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self._ranges = ranges
        self._unended = list(self.aborted_transactions)  # in order; their markers are yet to come

    @override
    def take(self, n: int | None = None) -> Any:
        records = super().take(n)
        if self._unended:
            self._add_range(self._unended[0].first_offset, self.next_fetch_offset)
        return records

    @override
    def _contains_abort_marker(self, batch: Any) -> bool:
        if not batch.is_control_batch:
            return False
        # Compaction can leave a control batch empty, which kafka-python fails to parse.
        is_abort = bool(batch.records_count and super()._contains_abort_marker(batch))
        start = self._end_transaction(batch) if is_abort else batch.base_offset
        self._add_range(start, batch.next_offset)
        return is_abort

    def _end_transaction(self, marker: Any) -> int:
        """Return the first offset of the transaction that `marker` aborts."""
        for index, aborted in enumerate(self._unended):
            if aborted.first_offset > marker.base_offset:
                break
            if aborted.producer_id == marker.producer_id:
                return int(self._unended.pop(index).first_offset)
        # The broker stops listing a transaction once compaction has removed its records.
        return int(self.next_fetch_offset)

    def _add_range(self, start: int, stop: int) -> None:
        if start < stop:
            self._ranges[self.topic_partition.partition].append((start, stop))
