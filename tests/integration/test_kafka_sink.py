"""The Kafka sink under size limits, outages and restored state directories."""

import shutil
import signal
import threading
import uuid

import polars as pl
import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from contract.test_sinks import make_batch
from streampred.errors import InputError
from streampred.protocols import OutputBatch
from streampred_connectors.kafka.client import TopicClient
from streampred_connectors.sink_registry import SinkTarget
from support.live import SCHOOL_LINKS, TEN_SECOND_PERSISTENCE, fail_after
from support.streams import to_csv

ROW_COUNT = 600


def make_wide_batch(start, v="b"):
    """Return a batch with one forecast of ROW_COUNT rows."""
    batch = make_batch(start)
    rows = batch.rows[[0] * ROW_COUNT].with_columns(u=pl.int_range(ROW_COUNT), v=pl.lit(v))
    return OutputBatch(rows, [None], batch.starts_us, batch.markers.with_columns(rows=ROW_COUNT))


def make_keyed_batch(*forecasts):
    """Return a batch with a one-row forecast for each `(stream_key, start)`."""
    stream_keys, starts = zip(*forecasts, strict=True)
    batch, keys = make_batch(*starts), pl.Series("key", stream_keys)
    rows, markers = (frame.insert_column(0, keys) for frame in (batch.rows, batch.markers))
    return OutputBatch(rows, list(stream_keys), batch.starts_us, markers)


def create_limited_topic(kafka, limit_bytes, partition_count=1):
    return kafka.create_topic(partition_count, config={"max.message.bytes": str(limit_bytes)})


def read_markers(kafka, topic):
    return [value for value in kafka.read_json_objects(topic) if "complete" in value]


def assert_wide_forecasts(kafka, topic, starts):
    expected = [(start, u) for start in starts for u in [*map(str, range(ROW_COUNT)), None]]
    actual = [(value["start"], value.get("u")) for value in kafka.read_json_objects(topic)]
    assert actual == expected


@pytest.fixture(params=["readable limit", "unreadable limit"])
def limit_visibility(request, monkeypatch):
    """Without the DescribeConfigs permission, the sink finds the limit from refused writes."""
    if request.param == "unreadable limit":
        monkeypatch.setattr(TopicClient, "_fetch_config_values", lambda *_: [])


@pytest.mark.usefixtures("limit_visibility")
@pytest.mark.parametrize(("limit_bytes", "pack"), [(20_000, 1), (2000, 1000)])
def test_forecasts_are_written_under_a_size_limit(kafka, caplog, limit_bytes, pack):
    topic, starts = create_limited_topic(kafka, limit_bytes), [10, 20, 30]
    with fail_after(), SinkTarget(kafka.get_url(topic), pack=pack).open_sink() as sink:
        for start in starts:
            sink.write_batch(make_wide_batch(start))
    assert "cannot write" not in caplog.text
    assert_wide_forecasts(kafka, topic, starts)


@pytest.mark.usefixtures("limit_visibility")
@pytest.mark.parametrize("pack", [1, 1000])
def test_replay_writes_each_link_once_under_a_size_limit(kafka, run_command, write_file, pack):
    topic, links = create_limited_topic(kafka, 5000), SCHOOL_LINKS[:2500]
    path = write_file(to_csv(links))
    run_command("replay", path, "--speed", "max", "--pack", pack, "--to", kafka.get_url(topic))
    assert [tuple(value.values()) for value in kafka.read_json_objects(topic)] == links


def test_a_limit_that_is_lowered_during_a_run_is_followed(kafka):
    topic, admin = kafka.create_topic(), kafka.create_admin()
    entry = ConfigEntry("max.message.bytes", "5000", incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", topic, incremental_configs=[entry])
    with fail_after(), SinkTarget(kafka.get_url(topic), pack=1000).open_sink() as sink:
        sink.write_batch(make_wide_batch(10))
        admin.incremental_alter_configs([resource])[resource].result(60)
        starts = [10]
        while len(kafka.read_records(topic)[-2].value()) > 5000:
            starts.append(starts[-1] + 10)
            sink.write_batch(make_wide_batch(starts[-1]))
    assert_wide_forecasts(kafka, topic, starts)


def test_only_a_row_that_exceeds_the_limit_is_an_error(kafka):
    topic = create_limited_topic(kafka, 2000)
    fitting, oversized = make_batch(10), make_batch(20)
    fitting.rows[0, "v"], oversized.rows[0, "v"] = "b" * 900, "b" * 2000
    with fail_after(), SinkTarget(kafka.get_url(topic)).open_sink() as sink:
        sink.write_batch(fitting)  # the key and the value take 1,880 bytes
        with pytest.raises(InputError, match=r"a record of \d+ bytes .* max.message.bytes"):
            sink.write_frame(oversized.rows)
    with (
        SinkTarget(kafka.get_url(topic), pack=10).open_sink() as sink,
        pytest.raises(InputError, match=r"max\.message\.bytes"),
    ):
        sink.write_batch(oversized)
    assert [marker["start"] for marker in read_markers(kafka, topic)] == [10]


def test_only_the_forecasts_in_the_topic_are_skipped_across_crashes(kafka):
    topic, run_id = kafka.create_topic(), uuid.uuid4().hex

    def resume_and_write(position, *forecasts):
        with SinkTarget(kafka.get_url(topic)).open_sink(position=position, run_id=run_id) as sink:
            sink.commit_position()
            if forecasts:
                sink.write_batch(make_keyed_batch(*forecasts))
            return sink.commit_position()

    backup = resume_and_write(None, ("a", 10))
    del backup["published"]  # as in earlier releases
    lost = [("a", 20), ("a", 40), ("a", 60), ("a", 9990), ("b", 30)]
    resume_and_write(backup, *lost)
    position = resume_and_write(backup)  # crashes before it has reached any of them
    position = resume_and_write(position, ("a", 20), ("a", 30), ("b", 20))
    resume_and_write(position, ("a", 40), ("a", 50))  # crashes before its position is stored
    position = resume_and_write(position, *(("a", start) for start in (40, 50, 60, 70)), ("b", 30))
    actual = [(marker["key"], marker["start"]) for marker in read_markers(kafka, topic)]
    assert actual == [("a", 10), *lost, ("a", 30), ("b", 20), ("a", 50), ("a", 70)]
    assert [stream_key for stream_key, *_ in position["published"]] == ["a"]


def test_a_restored_backup_publishes_the_windows_before_a_far_future_marker(
    kafka, run_command, write_file, tmp_path
):
    topic = kafka.create_topic()

    def run_on_times(state_directory, *times):
        path = write_file(to_csv([(t, "a", "b") for t in times]))
        options = ("--state", state_directory, "--to", kafka.get_url(topic))
        run_command("run", path, *TEN_SECOND_PERSISTENCE, *options)
        return [marker["start"] for marker in read_markers(kafka, topic)]

    run_on_times("state", 1, 12)
    shutil.copytree(tmp_path / "state", tmp_path / "backup")
    published = run_on_times("state", 1001, 1012)
    missing = [start for start in range(10, 1030, 10) if start not in published]
    assert missing
    run_on_times("backup", *range(21, 500, 10))
    assert run_on_times("backup", *range(501, 1020, 10)) == published + missing


def test_a_restored_backup_repeats_no_lead_of_a_horizon(kafka, run_command, write_file, tmp_path):
    topic = kafka.create_topic()

    def run_until(state_directory, end):
        path = write_file(to_csv([(t, "a", "b") for t in range(1, end, 10)]))
        options = ("--horizon", 30, "--state", state_directory, "--to", kafka.get_url(topic))
        run_command("run", path, *TEN_SECOND_PERSISTENCE, *options)

    run_until("state", 20)
    shutil.copytree(tmp_path / "state", tmp_path / "backup")
    run_until("state", 50)
    run_until("backup", 70)
    values = kafka.read_json_objects(topic)
    assert [(value["issued_at"], value["start"], "complete" in value) for value in values] == [
        (issued_at, issued_at + lead, is_marker)
        for issued_at in range(10, 80, 10)
        for lead in (0, 10, 20)
        for is_marker in (False, True)
    ]


def test_a_write_during_a_broker_restart_is_committed_without_a_timeout(kafka, start_process):
    topic = kafka.create_topic()
    process = start_process("run", "-", *TEN_SECOND_PERSISTENCE, "--to", kafka.get_url(topic))
    process.write_stdin("t,u,v\n1,a,b\n12,a,b\n")
    process.wait_until(lambda: read_markers(kafka, topic))
    kafka.stop_process(signal.SIGTERM)  # a killed broker restarts only after its session timeout
    try:
        process.write_stdin("22,a,b\n")
    finally:
        kafka.start_process()  # later tests share this broker
    process.wait_until(lambda: len(read_markers(kafka, topic)) > 1)
    process.stop_gracefully()
    assert [marker["start"] for marker in read_markers(kafka, topic)] == [10, 20]
    assert "cannot write" not in process.log


def test_a_sink_that_cannot_open_closes_its_client(kafka):
    kafka.create_topic(name="colliding.name")
    threads = set(threading.enumerate())
    with pytest.raises(OSError, match="InvalidTopic"):
        SinkTarget(kafka.get_url("colliding_name")).open_sink()
    assert set(threading.enumerate()) <= threads
