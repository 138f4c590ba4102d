"""Fetches the partitions of a topic, and verifies that the broker has lost none of the records."""

import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from kafka import errors

from streampred.data import State
from streampred.errors import InputError, log
from streampred.protocols import POLL_TIMEOUT_S, GapError, SourceSplit
from streampred_connectors.kafka.client import TopicMetadata
from streampred_connectors.kafka.consumer import CommittedConsumer, SourceClient
from streampred_connectors.kafka.gaps import Gap, find_missing_ranges, insert_gaps
from streampred_connectors.kafka.merging import RecordsByPartition
from streampred_connectors.kafka.start import Start, find_time_offsets

# The offset, leader epoch and timestamp of a record. If the broker's record at that offset differs,
# the log was truncated. The epoch alone is not enough: it repeats when a backup is restored.
type RecordId = tuple[int, int, int]

_MAX_POLL_RECORDS = 20_000
_NO_END_OFFSET = 2**63
_PROBE_TIMEOUT_S = 2
_METADATA_REFRESH_S = 5
_GAP_WARNING_INTERVAL_S = 10


def get_record_id(record: Any) -> RecordId:
    return record.offset, record.leader_epoch, record.timestamp


class TopicReader:
    """Reads the partitions of `split`. Lost records raise GapError, or with `accept_gap` are Gaps.

    End offsets are high watermarks, so a partition with an open transaction is not at its end.
    """

    def __init__(
        self, client: SourceClient, name: str, split: SourceSplit, until_end: bool, accept_gap: bool
    ) -> None:
        self._client, self._name, self._split = client, name, split
        self._until_end, self._accept_gap = until_end, accept_gap
        self._committed = CommittedConsumer(client)
        self._consumer = self._committed.consumer
        self.topic_id: str | None = None
        self.offsets: dict[int, int] = {}  # the next offset to return, by partition
        self.stop_offsets: dict[int, int] = {}  # empty unless `until_end`
        self.is_lagging = self.has_returned_gaps = False
        self.is_reachable, self.reachable_at = True, 0.0
        self.backlog: int | None = None
        self._last_records: dict[int, RecordId] = {}
        self._unverified: set[int] = set()  # partitions whose last record is being fetched again
        self._gaps: defaultdict[int, list[Gap]] = defaultdict(list)  # for the next fetch to return
        self._refresh_at = self._gap_warning_at = 0.0
        self._refreshed_offsets: dict[int, int] = {}
        self._blocked_offsets: dict[int, int] = {}  # where an open transaction has been logged

    def seek_start(self, start: Start) -> int | None:
        """Begin at `start`. Return the event time before which links must be skipped, if any."""
        client, skip_before_us = self._client, None
        existing_topic = self._wait_for_metadata()
        topic = existing_topic or self._wait_for_topic()
        if isinstance(start, int):
            self.offsets, skip_before_us = find_time_offsets(client, topic.partitions, start)
        elif start == "latest" and existing_topic:  # a topic that is created meanwhile is all new
            # These are the last stable offsets, so an open transaction is read when it commits.
            self.offsets = client.fetch_offsets(self._consumer.end_offsets, topic.partitions)
        else:
            self.offsets = client.fetch_beginning_offsets(topic.partitions)
        self.topic_id = topic.id
        self._open_partitions(topic)
        return skip_before_us

    def seek_position(self, position: State) -> None:
        self.topic_id, self.offsets = position["topic_id"], dict(position["offsets"])
        last_records = position.get("last_records", {})
        self._last_records = {p: last_records[p] for p in last_records if p in self.offsets}
        self._open_partitions(self._wait_for_metadata() or self._wait_for_topic())

    def get_unfinished_partitions(self, offsets: dict[int, int]) -> list[int]:
        return [
            partition
            for partition, offset in offsets.items()
            if offset < self.stop_offsets.get(partition, _NO_END_OFFSET)
            or partition in self._unverified
            or partition in self._gaps
        ]

    def get_high_water(self, partition: int) -> int | None:
        """Return the end offset that the last fetch reported, or None before the first fetch."""
        high_water: int | None = self._consumer.highwater(self._client.get_partition(partition))
        return high_water

    def probe_end_offsets(self, partitions: Collection[int]) -> dict[int, int] | None:
        """Return the current end offsets, or None if the brokers are unreachable."""
        try:
            end_offsets = self._client.fetch_end_offsets(partitions, _PROBE_TIMEOUT_S)
        except errors.RetriableError:
            if self.is_reachable:
                log.warning("%s cannot be reached: waiting for it", self._name)
            self.is_reachable = False
            return None
        if not self.is_reachable:
            log.info("%s is reachable again", self._name)
        self.is_reachable, self.reachable_at = True, time.monotonic()
        return end_offsets

    def fetch_records(self, timeout_s: float, paused: Collection[int]) -> RecordsByPartition:
        """Return the next records. They may include Gaps once `has_returned_gaps` is set."""
        self.is_lagging = False
        self._refresh_metadata()
        fetched = {} if self._gaps else self._poll_consumer(timeout_s, paused)
        for partition, gaps in self._gaps.items():
            fetched.setdefault(partition, []).extend(gaps)
        self.has_returned_gaps |= bool(self._gaps)
        self._gaps.clear()
        self.backlog = sum(
            max((self.get_high_water(p) or 0) - offset, 0) for p, offset in self.offsets.items()
        )
        return fetched

    def _poll_consumer(self, timeout_s: float, paused: Collection[int]) -> RecordsByPartition:
        consumer, get_partition = self._consumer, self._client.get_partition
        if not self.offsets:  # an empty split: the topic has fewer partitions than readers
            time.sleep(timeout_s)
            return {}
        active = set(self.get_unfinished_partitions(self.offsets)).difference(paused)
        consumer.pause(*map(get_partition, self.offsets.keys() - active))
        consumer.resume(*map(get_partition, active))
        try:
            polled = consumer.poll(1000 * timeout_s, _MAX_POLL_RECORDS)
            # Transaction markers also occupy offsets, so the last record's offset is not enough.
            next_offsets = {p: consumer.position(get_partition(p), 0) or 0 for p in active}
        except errors.LogTruncationError as error:
            for key, divergence in error.divergent_offsets.items():
                self._rewind_partition(key.partition, divergence.offset if divergence else None)
        except errors.OffsetOutOfRangeError:
            with suppress(errors.RetriableError):  # then the next poll fails in the same way
                self._assign_partitions(self._fetch_metadata())
        except errors.CorruptRecordError:  # a RetriableError, but retrying would never end
            raise
        except errors.RetriableError:
            pass
        else:
            return {
                partition: records
                for partition, offset in next_offsets.items()
                if (records := self._take_records(partition, polled, offset))
            }
        self._seek_offsets(self.offsets)  # any polled records are discarded, so fetch them again
        return {}

    def _take_records(self, partition: int, polled: dict[Any, Any], next_offset: int) -> list[Any]:
        """Advance `partition` to `next_offset`, and return its new records and gaps."""
        records: list[Any] = polled.get(self._client.get_partition(partition), [])
        transaction_ranges = self._committed.transaction_ranges.pop(partition, [])
        if not self._verify_last_record(partition, records, next_offset):
            return []
        start = self.offsets[partition]
        stop_offset = self.stop_offsets.get(partition, _NO_END_OFFSET)
        self.offsets[partition] = stop = max(start, min(next_offset, stop_offset))
        high_water = self.get_high_water(partition) or 0
        self.is_lagging |= bool(polled) and stop < min(high_water, stop_offset)
        if records and not start <= records[0].offset <= records[-1].offset < stop:
            records = [record for record in records if start <= record.offset < stop]
        previous_timestamp = self._get_last_timestamp(partition)
        if records:
            self._last_records[partition] = get_record_id(records[-1])
        if not (missing := find_missing_ranges(records, start, stop, transaction_ranges)):
            return records
        self._report_gap(
            f"compaction has removed {sum(end - first for first, end in missing):,} unread"
            f" record(s) of partition {partition}, from offset {missing[0][0]}",
            affects_new_state=True,
        )
        self.has_returned_gaps = True
        return insert_gaps(records, missing, previous_timestamp)

    def _verify_last_record(self, partition: int, records: list[Any], next_offset: int) -> bool:
        """Return whether the fetch has passed the last record read, without contradicting it."""
        if partition not in self._unverified:
            return True
        offset, leader_epoch, _ = expected = self._last_records[partition]
        if next_offset <= offset:
            return False
        self._unverified.remove(partition)
        # If compaction has removed that record, the broker's check of the leader epoch must do.
        if not records or records[0].offset != offset or get_record_id(records[0]) == expected:
            return True
        self._rewind_partition(
            partition, offset if records[0].leader_epoch > leader_epoch else None
        )
        self._seek_offsets([partition])
        return False

    def _rewind_partition(self, partition: int, divergent_offset: int | None) -> None:
        """Handle a log that no longer has records that were read, and may have others instead."""
        offset = self.offsets[partition]
        self._skip_gap(
            partition,
            offset if divergent_offset is None else min(offset, divergent_offset),
            f"partition {partition} was truncated and lost records before offset {offset}",
        )
        self._last_records.pop(partition, None)

    def _skip_gap(self, partition: int, next_offset: int, cause: str) -> None:
        self._report_gap(cause)
        gap = Gap(self.offsets[partition], self._get_last_timestamp(partition))
        self._gaps[partition].append(gap)
        self.offsets[partition] = next_offset

    def _report_gap(self, cause: str, affects_new_state: bool = False) -> None:
        if not self._accept_gap:
            raise GapError(f"{self._name}: {cause}", affects_new_state)
        if (now := time.monotonic()) >= self._gap_warning_at:
            self._gap_warning_at = now + _GAP_WARNING_INTERVAL_S
            log.warning("%s: %s. Windows in a gap are unobserved and not scored", self._name, cause)

    def _get_last_timestamp(self, partition: int) -> int:
        return self._last_records[partition][2] if partition in self._last_records else 0

    def _fetch_metadata(self) -> TopicMetadata | None:
        """Return the topic's id and the partitions of the split, if the topic exists."""
        topic, split = self._client.fetch_metadata(), self._split
        return topic and TopicMetadata(
            topic.id, [p for p in topic.partitions if p % split.split_count == split.split_index]
        )

    def _wait_for_metadata(self) -> TopicMetadata | None:
        return self._client.call_with_reconnects(self._fetch_metadata)

    def _wait_for_topic(self) -> TopicMetadata:
        if self._until_end:
            raise InputError(f"{self._name}: there is no such topic")
        log.info("waiting for the topic %s to be created", self._client.topic)
        while (topic := self._wait_for_metadata()) is None:
            time.sleep(2 * POLL_TIMEOUT_S)
        return topic

    def _open_partitions(self, topic: TopicMetadata) -> None:
        self._assign_partitions(topic)
        if self._until_end:
            self.stop_offsets = dict.fromkeys(topic.partitions, 0) | (
                self._split.end_offsets or self._client.fetch_end_offsets(topic.partitions)
            )
        self._refresh_at = time.monotonic() + _METADATA_REFRESH_S
        self._refreshed_offsets = dict(self.offsets)

    def _assign_partitions(self, topic: TopicMetadata | None) -> None:
        """Check that the offsets still exist in `topic`, and read its partitions from them."""
        if topic is None:
            return
        first_offsets = self._client.fetch_beginning_offsets(topic.partitions)
        end_offsets = self._client.fetch_end_offsets(topic.partitions)
        is_recreated = topic.id != self.topic_id or not self.offsets.keys() <= first_offsets.keys()
        if is_recreated and self.offsets:
            self._report_gap("it is not the topic that was being read, but a new one")
            self._gaps = defaultdict(list, {p: [Gap(0, 0)] for p in first_offsets})
            self.offsets, self._last_records = dict(first_offsets), {}
        self.topic_id = topic.id
        for partition in self.stop_offsets or topic.partitions:
            if partition in first_offsets:
                self._check_offset(partition, first_offsets[partition], end_offsets[partition])
        self._consumer.assign(list(map(self._client.get_partition, self.offsets)))
        self._unverified.clear()
        self._seek_offsets(self.offsets)

    def _check_offset(self, partition: int, first_offset: int, end_offset: int) -> None:
        offset = self.offsets.setdefault(partition, 0)  # an added partition is unread
        last_record = self._last_records.get(partition)
        if offset < first_offset:
            self._skip_gap(
                partition,
                first_offset,
                f"retention has removed offsets {offset} to {first_offset - 1} of partition"
                f" {partition}, which were never read",
            )
        elif offset > end_offset:
            cause = f"partition {partition} was truncated and now ends before offset {offset}"
            self._skip_gap(partition, end_offset, cause)
            # The log may have grown since it was truncated. The old epoch reveals where that was.
            last_record = last_record and (end_offset - 1, *last_record[1:])
        if last_record and last_record[0] >= first_offset:
            self._last_records[partition] = last_record
        else:
            self._last_records.pop(partition, None)

    def _seek_offsets(self, partitions: Collection[int]) -> None:
        """Seek to the last record read where there is one, so that the next fetch verifies it."""
        for partition in partitions:
            if last_record := self._last_records.get(partition):
                self._committed.seek_offset(partition, *last_record[:2])
                self._unverified.add(partition)
            else:
                self._committed.seek_offset(partition, self.offsets[partition], -1)
                self._unverified.discard(partition)

    def _refresh_metadata(self) -> None:
        """Periodically detect added partitions, a recreated topic and open transactions."""
        if time.monotonic() < self._refresh_at:
            return
        with suppress(errors.RetriableError):
            if (self.is_reachable or self._until_end) and (
                end_offsets := self.probe_end_offsets(self.offsets)
            ) is not None:
                self._log_open_transactions(end_offsets | self.stop_offsets)
                topic = None if self._until_end else self._fetch_metadata()
                if topic != (self.topic_id, sorted(self.offsets)):
                    self._assign_partitions(topic)
        self._refresh_at = time.monotonic() + _METADATA_REFRESH_S

    def _log_open_transactions(self, end_offsets: dict[int, int]) -> None:
        stalled = [
            partition
            for partition, offset in self.offsets.items() & self._refreshed_offsets.items()
            if self._blocked_offsets.get(partition) != offset < end_offsets[partition]
        ]
        self._refreshed_offsets = dict(self.offsets)
        stable_offsets = self._client.fetch_offsets(
            self._consumer.end_offsets, stalled, _PROBE_TIMEOUT_S
        )
        for partition, offset in stable_offsets.items():
            if offset <= self.offsets[partition]:
                self._blocked_offsets[partition] = self.offsets[partition]
                log.warning(
                    "%s: waiting for an open transaction at offset %d of partition %d",
                    self._name,
                    offset,
                    partition,
                )
