"""What the runner relies on in every `Processor`."""

import time
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import batched

import numpy as np
import polars as pl
import pytest

from streampred.checkpoint.codec import decode_frame, encode_frame
from streampred.checkpoint.key_store import SqliteKeyStateStore
from streampred.cluster.coordinator import ShardCoordinator
from streampred.cluster.shard_client import WorkerPool
from streampred.config.schema import RuntimeConfig
from streampred.data.source_batch import RejectedRecord, SourceBatch
from streampred.data.stream_keys import StreamKeys
from streampred.processing.keyed_processor import KeyedProcessor
from streampred.protocols.processor import PublishBatch, RejectedBatch
from streampred.runner.output_tables import OutputFormatter
from streampred_connectors.bounded.trace import LinkBatchSource
from streampred_connectors.encoding.formats import encode_text
from support.processors import create_factory
from support.sites import SITES, forecast_single_key
from support.streams import make_links

LINKS = SITES["7"]
EXPECTED_LINES, _ = forecast_single_key("7", "ewma")


class PositionedSource(LinkBatchSource):
    source_id = "test"


@pytest.fixture(params=["stream", "keyed", "coordinator"])
def create_processor(request):
    """Processors from one call of this fixture share a key state store."""
    factory = create_factory(window="1h", model="ewma")

    def create_processor(state=None):
        if request.param == "stream":
            processor = factory.create_processor()
        elif request.param == "keyed":
            processor = KeyedProcessor(factory, store, time.monotonic)
        else:
            processor = ShardCoordinator(factory, WorkerPool(), store, OutputFormatter(), False)
            stack.enter_context(closing(processor))
        if state:
            processor.import_state(decode_frame(encode_frame(state)))
        processor.attach_source(PositionedSource([]), RuntimeConfig())
        return processor

    with closing(SqliteKeyStateStore()) as store, ExitStack() as stack:
        yield create_processor


def make_batches(batch_size):
    for index, part in enumerate(batched(LINKS, batch_size, strict=False)):
        keys = StreamKeys(np.zeros(len(part), np.int64), ["7"])
        yield SourceBatch({0: replace(make_links(part), keys=keys)}, position={"batch": index})


def to_lines(outputs):
    batches = OutputFormatter().batch_forecasts(outputs, {})
    tables = [*batch.tables for batch in batches if isinstance(batch, PublishBatch)]
    frames = [table.rows.select(pl.exclude("key")) for _, table in tables]
    return [
        *encode_text(frame, ",", include_header=False).decode().splitlines() for frame in frames
    ]


@pytest.mark.parametrize("batch_size", [7, 10_000])
def test_outputs_are_those_of_an_engine(create_processor, batch_size):
    processor, lines = create_processor(), []
    for batch in make_batches(batch_size):
        processor.add_batch(batch)
        lines += to_lines(processor.emit_outputs())
    assert lines + to_lines(processor.finish_stream()) == EXPECTED_LINES
    stats = processor.get_stats()
    assert (stats.link_count, stats.late_link_count, stats.window_count) == (len(LINKS), 0, 7)


@pytest.mark.parametrize("emit_before_export", [False, True])
def test_the_state_round_trips_between_any_two_calls(create_processor, emit_before_export):
    processor, lines = create_processor(), []
    for batch in make_batches(50):
        processor.add_batch(batch)
        if emit_before_export:
            lines += to_lines(processor.emit_outputs())
        lines += to_lines(processor.flush_outputs())
        processor = create_processor(processor.export_state())
        assert processor.get_position("test") == batch.position
    assert lines + to_lines(processor.finish_stream()) == EXPECTED_LINES
    assert processor.get_stats().link_count == len(LINKS)


def test_rejected_records_are_emitted_and_counted_once(create_processor):
    processor, record = create_processor(), RejectedRecord(0, 3, "invalid", "x")
    processor.add_batch(SourceBatch(rejects=[record]))
    outputs = [*processor.emit_outputs(), *processor.emit_outputs()]
    assert [output for output in outputs if output] == [RejectedBatch([record])]
    assert processor.get_stats().rejected_count == 1


def test_attaching_reports_whether_the_rules_changed(create_processor):
    processor, live_source = create_processor(), PositionedSource([])
    assert not processor.attach_source(PositionedSource([]), RuntimeConfig())
    live_source.is_bounded = False
    assert processor.attach_source(live_source, RuntimeConfig())
    assert processor.attach_source(live_source, RuntimeConfig(max_jump="1d"))
