"""A source that reads every partition of a Kafka topic, from offsets that the caller stores."""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from datetime import tzinfo
from typing import Any, NamedTuple, override

from streampred.config import InputFormatConfig
from streampred.data import SourceBatch, State, format_id
from streampred.errors import log
from streampred.protocols import ProducerTimeRange, SourceSplit, SourceStatus, SplittableSource
from streampred.times import Instant
from streampred_connectors.address import Address
from streampred_connectors.decoding.records import RecordDecoder, merge_states
from streampred_connectors.kafka.consumer import SourceClient
from streampred_connectors.kafka.gaps import Segment, split_at_gaps
from streampred_connectors.kafka.group import GroupCommitter
from streampred_connectors.kafka.merging import PartitionMerger, RecordsByPartition
from streampred_connectors.kafka.reader import TopicReader, get_record_id
from streampred_connectors.kafka.start import parse_start, resolve_start

_HIGH_WATER_TTL_S = 0.4
_WHOLE_TOPIC = SourceSplit(0, 1, {}, None)


class _PendingBatch(NamedTuple):
    """A batch that is being decoded, and the state of the source after it."""

    future: Future[SourceBatch]
    decoder_state: Future[State]
    position: State
    partitions: list[int]
    producer_times: ProducerTimeRange


class KafkaSource(SplittableSource):
    """Reads the topic of `address`.

    Without a stored position, reading begins at `start`: "earliest" (or None), "latest" or a time.
    With `until_end`, it stops at the end offsets that the topic had when it was opened.
    """

    def __init__(
        self,
        address: Address,
        input_format: InputFormatConfig,
        zone: tzinfo,
        start: Instant | None,
        until_end: bool,
        accept_gap: bool,
    ) -> None:
        self._address, self.name, self.source_id = address, str(address), f"kafka {address.topic}"
        self._decoder = RecordDecoder(input_format, zone, self.name)
        self._merger = PartitionMerger() if input_format.keyed else None
        self._start = parse_start(start, zone)
        self._until_end, self._accept_gap = until_end, accept_gap
        self.advances_when_idle = not until_end
        self._split, self._has_only_rejects = _WHOLE_TOPIC, False
        self._reader: TopicReader
        self._position: State = {}  # after the last batch in `_pending`
        self._returned_position: State | None = None  # after the last batch returned
        self._last_batch = SourceBatch()
        self._report_position: Callable[[State], None] | None = None
        self._pending: deque[_PendingBatch] = deque()
        self._has_links = self._has_ended = self._has_opened = False
        self._is_partitioned_by_key = input_format.keyed
        self._producer_times = ProducerTimeRange()
        self._last_probe: tuple[float, dict[int, int]] | None = None  # time and end offsets

    @override
    def create_splits(self, position: State, split_count: int) -> list[SourceSplit]:
        def select_partitions(name: str, index: int) -> State:
            values = position.get(name, {})
            return {name: {p: values[p] for p in values if p % split_count == index}}

        return [
            SourceSplit(
                index,
                split_count,
                position
                | select_partitions("offsets", index)
                | select_partitions("last_records", index),
                self._reader.stop_offsets or None,
            )
            for index in range(split_count)
        ]

    @override
    def select_split(self, split: SourceSplit) -> None:
        self._split = split

    @override
    def merge_positions(self, positions: Sequence[State]) -> State:
        states = [(item["decoder"], item["offsets"]) for item in positions if item.get("decoder")]
        return positions[0] | {
            "decoder": merge_states(states) if states else None,
            "offsets": {**position["offsets"] for position in positions},
            "last_records": {**position["last_records"] for position in positions},
            "has_links": any(position["has_links"] for position in positions),
        }

    @override
    @contextmanager
    def open_reporter(self) -> Iterator[Callable[[State], None]]:
        group_id = self._address.properties.get("group.id")
        with closing(GroupCommitter(self._client, group_id)) as committer:
            yield committer.report_position

    @override
    def prepare_resume(self, has_only_rejects: bool) -> None:
        self._has_only_rejects = has_only_rejects

    @override
    @contextmanager
    def open_at(self, position: State | None, run_id: str | None) -> Iterator[None]:
        with ExitStack() as stack:
            self._client = client = stack.enter_context(closing(SourceClient(self._address)))
            self._executor = ThreadPoolExecutor(1, "streampred-decoder")
            stack.callback(self._executor.shutdown, cancel_futures=True)
            with client.translate_errors():
                self._reader = TopicReader(
                    client, self.name, self._split, self._until_end, self._accept_gap
                )
                self._seek_position(position or self._split.position)
            self._has_opened = True
            if self._split is _WHOLE_TOPIC:
                self._report_position = stack.enter_context(self.open_reporter())
                self._report_position(self._position)
                stack.callback(self._report_last_batch)
            yield

    @override
    def poll_batch(self, timeout_s: float, paused: Collection[int]) -> SourceBatch | None:
        """While there is a backlog, each fetch is decoded while the caller processes the last."""
        self._report_last_batch()
        if self._has_ended:
            return None
        if len(self._pending) <= self._reader.is_lagging:
            self._submit_fetch(timeout_s, paused)
        if self._reader.is_lagging and len(self._pending) == 1:
            return SourceBatch()
        future, decoder_state, position, self.partitions, self._producer_times = (
            self._pending.popleft()
        )
        batch = future.result()
        self._has_links |= bool(batch.links)
        position = position | {"has_links": self._has_links, "decoder": decoder_state.result()}
        batch.position = None if position == self._returned_position else position
        self._returned_position, self._last_batch = position, batch
        self._has_ended = self._until_end and not (self.partitions or self._pending)
        return batch

    @override
    def get_status(self) -> SourceStatus:
        if not self._has_opened:
            return SourceStatus(is_partitioned_by_key=self._is_partitioned_by_key)
        reader = self._reader
        return SourceStatus(
            reader.is_reachable, reader.backlog, self._is_partitioned_by_key, self._producer_times
        )

    @override
    def find_drained_partitions(self) -> Collection[int] | None:
        end_offsets = self._probe_end_offsets()
        return None if end_offsets is None else self._get_partitions_read_to(end_offsets)

    @override
    def find_read_time(self) -> float | None:
        """A busy topic is never drained, so also compare with the last probe's end offsets."""
        now, end_offsets = time.monotonic(), self._probe_end_offsets()
        if end_offsets is None:
            self._last_probe = None
            return None
        for probed_at, offsets in filter(None, [(now, end_offsets), self._last_probe]):
            if len(self._get_partitions_read_to(offsets)) == len(offsets):
                self._last_probe = now, end_offsets
                return probed_at
        self._last_probe = self._last_probe or (now, end_offsets)
        return None

    def _report_last_batch(self) -> None:
        """Report its position only once it is processed: the caller clears one that it discards."""
        if self._report_position and self._last_batch.position:
            self._report_position(self._last_batch.position)

    def _probe_end_offsets(self) -> dict[int, int] | None:
        with self._client.translate_errors():
            return self._reader.probe_end_offsets(self.partitions)

    def _get_partitions_read_to(self, end_offsets: dict[int, int]) -> list[int]:
        # With `until_end` no partition counts as drained: it leaves `partitions` at its end.
        position = None if self._until_end else self._returned_position
        offsets = position["offsets"] if position else {}
        return [p for p, end_offset in end_offsets.items() if offsets.get(p, -1) >= end_offset]

    def _seek_position(self, stored: State) -> None:
        reader, position = self._reader, stored or None
        if stored and self._split is _WHOLE_TOPIC:
            position = resolve_start(stored, self._start, self.name, self._has_only_rejects)
            if position is None:
                log.info("%s: the state has no link from it, so --from applies again", self.name)
        if position:
            reader.seek_position(position)
        else:
            position = {"start": self._start, "skip_before_us": reader.seek_start(self._start)}
        self._has_links = position.get("has_links", False)
        # Links read by a version without inference fix the default fields.
        if "decoder" in position or position.get("has_links", "offsets" in position):
            self._decoder.import_state(position.get("decoder"))
        self._position = (
            {"last_records": {}}
            | position
            | {"decoder": self._decoder.export_state()}
            | {"topic_id": reader.topic_id, "offsets": dict(reader.offsets)}
        )
        self._skip_before_us: int | None = position["skip_before_us"]
        self.partitions = reader.get_unfinished_partitions(reader.offsets)

    def _submit_fetch(self, timeout_s: float, paused: Collection[int]) -> None:
        """Fetch records, and append one batch to `_pending`, or several if they have gaps."""
        reader, merger = self._reader, self._merger
        with self._client.translate_errors():
            if merger:
                fetched = self._fetch_merged(merger, timeout_s)
            else:
                fetched = reader.fetch_records(timeout_s, paused)
        offsets = reader.offsets | (merger.get_first_offsets() if merger else {})
        producer_times = merger.producer_times if merger else self._producer_times
        segments = (
            split_at_gaps(fetched, self._decode_times)
            if reader.has_returned_gaps
            else [Segment([], fetched, {})]
        )
        for gaps, records, next_offsets in segments:
            previous_ids = self._position["last_records"]
            record_ids = {p: previous_ids[p] for p in previous_ids if p not in gaps}
            record_ids |= {p: get_record_id(records[p][-1]) for p in records}
            self._position = self._position | {
                "offsets": offsets | next_offsets,
                "last_records": record_ids,
            }
            if not next_offsets:  # until then, a recreated topic must be detected again
                self._position["topic_id"] = reader.topic_id
            partitions = reader.get_unfinished_partitions(self._position["offsets"])
            future = self._executor.submit(self._decode_records, records, SourceBatch(gaps=gaps))
            self._pending.append(
                _PendingBatch(
                    future,
                    self._executor.submit(self._decoder.export_state),
                    self._position,
                    sorted({*partitions, *next_offsets}),
                    self._producer_times if next_offsets else producer_times,
                )
            )

    def _fetch_merged(self, merger: PartitionMerger, timeout_s: float) -> RecordsByPartition:
        reader, topic_id = self._reader, self._reader.topic_id
        records = reader.fetch_records(timeout_s, merger.get_full_partitions())
        if reader.topic_id != topic_id or not reader.offsets:  # there is nothing to wait for
            return merger.merge_records(records, (), ())
        unfinished = set(reader.get_unfinished_partitions(reader.offsets))
        caught_up = {
            partition
            for partition in unfinished
            if (high_water := reader.get_high_water(partition)) is not None
            and reader.offsets[partition] >= high_water
        }
        # High-water marks go stale during an outage, so they count only after a recent response.
        is_stale = (
            not reader.is_reachable or time.monotonic() > reader.reachable_at + _HIGH_WATER_TTL_S
        )
        if is_stale and not self._until_end and self._probe_end_offsets() is None:
            caught_up.clear()
        return merger.merge_records(records, unfinished - caught_up, caught_up)

    def _decode_times(self, partition: int, records: list[Any]) -> dict[int, int]:
        def preview_records() -> SourceBatch:
            state = self._decoder.export_state()
            batch = self._decode_records({partition: records}, SourceBatch())
            self._decoder.import_state(state)  # the records are decoded again, in their order
            return batch

        links = self._executor.submit(preview_records).result().links.get(partition)
        if links is None or links.positions is None:
            return {}
        return dict(zip(links.positions.tolist(), links.t_us.tolist(), strict=True))

    def _decode_records(self, fetched: RecordsByPartition, batch: SourceBatch) -> SourceBatch:
        """Add the links and rejects of `fetched` to `batch`. This runs on the decoder thread."""
        for partition, records in fetched.items():
            values = [record.value or b"" for record in records]
            offsets = [record.offset for record in records]
            record_keys = [record.key for record in records] if self._merger else []
            decoded = self._decoder.decode_records(values, offsets, partition, record_keys)
            links = decoded.links
            if self._is_partitioned_by_key and links.keys:
                key_names = {format_id(key or b"") for key in set(record_keys)}
                self._is_partitioned_by_key = key_names.issuperset(links.keys.names)
            if self._skip_before_us is not None:
                links = links[links.t_us >= self._skip_before_us]
            decoded._replace(links=links).add_to_batch(batch, partition)
        return batch
