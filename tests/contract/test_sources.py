"""The Source contract. The Kafka and MQTT integration tests inherit the same test classes.

Each class needs an `origin` fixture, which has `append_records(records)`, `create_source()` and
`is_finite`.
"""

from datetime import UTC

import pytest

from streampred.config.input_format import InputFormatConfig
from streampred.config.loader import load_config
from streampred.data.state import is_serializable
from streampred.errors import InputError
from streampred.protocols.source import AcknowledgingSource
from streampred_connectors.bounded.trace import LinkBatchSource, TraceSource
from streampred_connectors.files.follow import FollowedFileSource
from streampred_connectors.pipe import PipeSource
from streampred_connectors.registry import create_source
from support.live import encode_times, fail_after, get_batch_times

RUN_ID = "contract"


def create_configured_source(origin, **options):
    config = load_config({"window": 10, **options}, ["window", *options])
    return create_source(origin, config, UTC, lenient=True)


def read_links(source, link_count):
    """Poll until `link_count` links have arrived. Return their times, and all the batches."""
    times, batches = [], []
    with fail_after():
        while len(times) < link_count:
            batches.append(source.poll_batch(0.01, ()))
            times += get_batch_times(batches[-1])
    return times, batches


def get_last_position(batches):
    """Return the latest position in `batches`, which a checkpoint must be able to store."""
    position = [batch.position for batch in batches if batch.position][-1]
    assert is_serializable(position)
    return position


class FileOrigin:
    def __init__(self, path, kind):
        self._path, self._kind, self.is_finite = path, kind, kind != "followed file"

    def append_records(self, records):
        with self._path.open("ab") as file:
            file.writelines(record + b"\n" for record in records)

    def create_source(self):
        if self._kind == "pipe":
            return PipeSource(str(self._path), InputFormatConfig(), UTC)
        return create_configured_source(self._path, follow=not self.is_finite)


class SourceContract:
    def test_status_is_available_before_opening(self, origin):
        origin.append_records(encode_times(1))
        assert origin.create_source().get_status().is_reachable

    def test_links_arrive_in_order_and_bad_records_are_rejected(self, origin):
        origin.append_records([*encode_times(1, 2), b'{"t":"x","u":1,"v":2}', *encode_times(3)])
        with (source := origin.create_source()).open_at(None, RUN_ID):
            times, batches = read_links(source, 3)
        assert times == [1, 2, 3]
        assert sum(len(batch.rejects) for batch in batches) == 1

    def test_only_a_finite_source_ends(self, origin):
        origin.append_records(encode_times(1, 2))
        with (source := origin.create_source()).open_at(None, RUN_ID):
            read_links(source, 2)
            if origin.is_finite:
                with fail_after():
                    while (batch := source.poll_batch(0.01, ())) is not None:
                        assert not batch.links
                assert source.poll_batch(0.01, ()) is None
            else:
                assert not source.poll_batch(0.01, ()).links
                assert list(source.find_drained_partitions()) == list(source.partitions)
                assert source.find_read_time() is not None


class ResumableSourceContract:
    def test_resuming_skips_the_links_before_the_position(self, origin):
        origin.append_records(encode_times(1, 2))
        with (source := origin.create_source()).open_at(None, RUN_ID):
            position = get_last_position(read_links(source, 2)[1])
            if isinstance(source, AcknowledgingSource):
                assert source.has_unacknowledged
                source.acknowledge_batches()
        origin.append_records(encode_times(3, 4))
        with (resumed := origin.create_source()).open_at(position, RUN_ID):
            assert read_links(resumed, 2)[0] == [3, 4]
        assert resumed.source_id == source.source_id is not None

    def test_links_that_were_read_but_not_stored_arrive_again_after_a_crash(self, origin):
        origin.append_records(encode_times(1, 2))
        with (source := origin.create_source()).open_at(None, RUN_ID):
            position = get_last_position(read_links(source, 2)[1])
            if isinstance(source, AcknowledgingSource):
                source.acknowledge_batches()
        origin.append_records(encode_times(3, 4))
        for _ in range(2):  # the first reader neither stores its position nor acknowledges
            with (source := origin.create_source()).open_at(position, RUN_ID):
                assert read_links(source, 2)[0] == [3, 4]


class TestFileSources(SourceContract):
    @pytest.fixture(params=["trace", "followed file", "pipe"])
    def origin(self, request, tmp_path):
        return FileOrigin(tmp_path / "links.jsonl", request.param)


class TestResumableFileSources(ResumableSourceContract):
    @pytest.fixture(params=["trace", "followed file"])
    def origin(self, request, tmp_path):
        return FileOrigin(tmp_path / "links.jsonl", request.param)


def test_a_list_is_read_in_time_order_and_has_no_position():
    source = create_configured_source([(2, "a", "b"), (1, "a", "b")])
    with source.open_at(None, None):
        times, batches = read_links(source, 2)
        assert source.poll_batch(0, ()) is None
    assert (times, source.source_id, batches[0].position) == ([1, 2], None, None)


@pytest.mark.parametrize(
    ("origin", "options", "expected_type"),
    [
        ([(1, "a", "b")], {}, LinkBatchSource),
        ([(1, "a", "b")], {"speed": 2}, TraceSource),
        (__file__, {}, TraceSource),
        (__file__, {"follow": True}, FollowedFileSource),
        ("-", {}, PipeSource),
    ],
    ids=["list", "paced list", "file", "followed file", "stdin"],
)
def test_create_source_selects_the_implementation(origin, options, expected_type):
    assert type(create_configured_source(origin, **options)) is expected_type


def test_an_iterator_is_not_a_source():
    with pytest.raises(InputError, match="not iterators"):
        create_configured_source(iter([(1, "a", "b")]))
