"""The Kafka source: --from on a resume, lost records, open transactions and lag monitoring."""

import json
import signal
import threading
from contextlib import closing
from time import time_ns

import pytest
from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from brokers import wait_until
from contract.test_sources import create_configured_source, get_last_position, read_links
from streampred import Engine
from streampred.checkpoint.directory import CheckpointDirectory
from streampred.protocols import GapError
from streampred_connectors.kafka import group as kafka_group
from streampred_connectors.kafka import reader as kafka_reader
from support.live import TEN_SECOND_PERSISTENCE, encode_times, fail_after, get_batch_times

COORDINATOR_LOADING_CODES = KafkaError.NOT_COORDINATOR, KafkaError.COORDINATOR_LOAD_IN_PROGRESS
EXTEND_TIMEOUTS_CODE = """
from streampred.runner import shutdown
from streampred_connectors.kafka import group
group._CLOSE_TIMEOUT_S = group._WARNING_DELAY_S = shutdown._SHUTDOWN_TIMEOUT_S = 60
"""


@pytest.fixture(autouse=True)
def extend_timeouts(monkeypatch):
    """A slow broker must neither count as unreachable nor miss the last commit."""
    monkeypatch.setattr(kafka_reader, "_PROBE_TIMEOUT_S", 60)
    monkeypatch.setattr(kafka_group, "_CLOSE_TIMEOUT_S", 60)
    monkeypatch.setattr(kafka_group, "_WARNING_DELAY_S", 60)


@pytest.fixture
def run_topic(kafka, run_command, tmp_path):
    """Runs to the end of a topic with a state. Returns the result, with the state's `engine`."""

    def run_topic(topic, *options, status=0):
        options = (*TEN_SECOND_PERSISTENCE, "--until-end", "--state", "state", *options)
        with fail_after():
            result = run_command("run", kafka.get_url(topic), *options, status=status)
        result.engine = Engine.load(tmp_path / "state")
        return result

    return run_topic


def read_events(kafka, topic, position=None, **options):
    """Read to the end. Return the link times with "gap" before each gap, and the batches."""
    source = create_configured_source(kafka.get_url(topic), until_end=True, **options)
    with fail_after(), source.open_at(position, None):
        batches = list(iter(lambda: source.poll_batch(0.01, ()), None))
    return [*["gap"] * bool(batch.gaps) + get_batch_times(batch) for batch in batches], batches


def encode_keyed_link(time, site="x"):
    return json.dumps({"t": time, "u": "a", "v": "b", "site": site})


def begin_transaction(kafka, topic, times, partition=0):
    producer = kafka.create_producer(**{"transactional.id": f"{topic}-{times[0]}"})
    producer.init_transactions(60)
    producer.begin_transaction()
    for time, record in zip(times, encode_times(*times), strict=True):
        producer.produce(topic, record, key=f"transaction {time}", partition=partition)
    producer.flush()
    return producer


def delete_records(kafka, topic, before_offset, partition=0):
    admin = kafka.create_admin()
    [deletion] = admin.delete_records([TopicPartition(topic, partition, before_offset)]).values()
    deletion.result(60)


def edit_stored_position(state_directory, edit_position, rejected_count=0):
    with CheckpointDirectory(state_directory) as directory:
        state = directory.read_checkpoint()
        [position] = state["input"]["positions"].values()
        edit_position(position)
        state["input"]["rejected_count"] += rejected_count
        directory.replace_checkpoints(state)


def remove_new_keys(position):
    """Make `position` what earlier versions stored."""
    for name in ("start", "has_links", "last_records"):
        del position[name]


def test_the_same_from_resumes_and_a_different_one_is_refused(kafka, run_topic):
    kafka.send_values(topic := kafka.create_topic(), encode_times(1, 2))
    assert run_topic(topic, "--from", "latest").engine.links == 0
    kafka.send_values(topic, encode_times(11, 12, 13))
    assert run_topic(topic, "--from", "latest").engine.links == 3
    for start in ("earliest", 5):
        result = run_topic(topic, "--from", start, status=2)
        assert "has read links from latest" in result.stderr
    kafka.send_values(topic, encode_times(21))
    assert run_topic(topic).engine.links == 4


def test_a_different_from_applies_while_no_link_has_been_read(kafka, run_topic):
    kafka.send_values(topic := kafka.create_topic(), encode_times(1, 2, 11, 12))
    run_topic(topic, "--from", "latest")
    for _ in range(2):
        assert run_topic(topic, "--from", "earliest").engine.links == 4
    assert "--from latest" in run_topic(topic, "--from", "latest", status=2).stderr


@pytest.mark.parametrize("options", [(), ("--from", "earliest")])
def test_an_old_state_that_rejected_every_record_reads_them_again(
    kafka, run_topic, tmp_path, options
):
    kafka.send_values(topic := kafka.create_topic(), encode_times(1, 2, 11))
    run_topic(topic, "--from", "latest")
    edit_stored_position(tmp_path / "state", remove_new_keys, rejected_count=3)
    assert run_topic(topic, *options).engine.links == 3


def test_an_old_state_with_links_resumes_and_adopts_its_from(kafka, run_topic, tmp_path):
    kafka.send_values(topic := kafka.create_topic(), encode_times(1, 2))
    run_topic(topic)
    edit_stored_position(tmp_path / "state", remove_new_keys)
    kafka.send_values(topic, encode_times(11))
    result = run_topic(topic, "--from", "latest")
    assert (result.engine.links, "does not record its --from" in result.stderr) == (3, True)
    run_topic(topic, "--from", "earliest", status=2)


def set_config(kafka, resource_type, name, settings):
    entries = [
        ConfigEntry(key, str(value), incremental_operation=AlterConfigOpType.SET)
        for key, value in settings.items()
    ]
    admin = kafka.create_admin()
    resource = ConfigResource(resource_type, name, incremental_configs=entries)
    admin.incremental_alter_configs([resource])[resource].result(60)


def compact_topic(kafka, topic, record_count):
    """Compact partition 0 until at most `record_count` of its records are left, aborted or not."""

    def is_compacted():
        # The cleaner skips the active segment, which only a new record can close.
        producer.produce(topic, None, str(time_ns()), partition=0)
        producer.flush()
        settings = {"isolation.level": "read_uncommitted"}
        with closing(kafka.create_consumer(topic, **settings)) as consumer:
            records = [consumer.poll(60), *consumer.consume(10_000, 0.1)]
        return sum(record.value() is not None for record in records) <= record_count

    producer = kafka.create_producer()
    set_config(kafka, "broker", "1", {"log.cleaner.backoff.ms": 100})
    settings = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0, "segment.ms": 1}
    set_config(kafka, "topic", topic, settings)
    wait_until(is_compacted)


def test_compacted_records_are_refused_or_unobserved(kafka, run_topic, run_command):
    topic, times = kafka.create_topic(), range(120)
    # The first two holes are inside a record batch, and the last is a whole batch.
    lost_times = {35, *range(52, 55), *range(80, 90)}
    keys = ["119" if time in lost_times else str(time) for time in times]
    records = list(zip(keys, map(encode_keyed_link, times), strict=True))
    kafka.send_keyed(topic, records[:20])
    run_topic(topic, "--lateness", 0)
    for part in (records[20:80], records[80:90], records[90:]):
        kafka.send_keyed(topic, part)
    compact_topic(kafka, topic, 106)
    assert "compaction has removed 14 unread" in run_topic(topic, status=2).stderr
    result = run_topic(topic, "--accept-gap", "--lateness", 0)
    assert "unobserved" in result.stderr
    # Of the ten windows from 10 to 100, those at 30, 50, 70 and 80 touch a gap.
    assert (result.engine.links, result.engine.scores.windows) == (106, 6)
    expected = [
        "gap" if time in lost_times else time
        for time in times
        if not {time - 1, time} <= lost_times
    ]
    events, batches = read_events(kafka, topic, accept_gap=True)
    assert events == expected
    # A crash after any batch neither repeats a link nor misses a gap.
    position = next(batch.position for batch in batches if 51 in get_batch_times(batch))
    assert read_events(kafka, topic, position, accept_gap=True)[0] == expected[52:]
    keyed = ("--key", "site", "--until-end", "--lateness", 0, *TEN_SECOND_PERSISTENCE)
    assert "compaction" in run_command("run", kafka.get_url(topic), *keyed, status=2).stderr
    result = run_command("run", kafka.get_url(topic), *keyed, "--accept-gap")
    assert "over 7 scored windows" in result.stderr  # without a state, the last one closes too


def test_gaps_keep_the_partitions_of_a_key_merged(kafka, run_command):
    topic, producer = kafka.create_topic(2), kafka.create_producer()
    now_ms = time_ns() // 10**6
    for time in range(100):
        key = "98" if time in (24, 64) else str(time)
        producer.produce(topic, encode_keyed_link(time), key, partition=time % 2, timestamp=now_ms)
    producer.flush()
    compact_topic(kafka, topic, 48)
    options = ("--key", "site", "--until-end", "--accept-gap", *TEN_SECOND_PERSISTENCE)
    log = run_command("run", kafka.get_url(topic), *options).stderr
    assert "98 links, 0 self-loops dropped, 0 late" in log
    assert "over 7 scored windows" in log


def test_transactions_in_a_compacted_topic_are_not_gaps(kafka, monkeypatch):
    monkeypatch.setattr(kafka_reader, "_MAX_POLL_RECORDS", 1)
    topic = kafka.create_topic()
    begin_transaction(kafka, topic, [1, 2]).commit_transaction(60)
    aborting = begin_transaction(kafka, topic, [3, 4])
    kafka.send_keyed(topic, zip("ab", encode_times(5, 6), strict=True))
    aborting.abort_transaction(60)
    begin_transaction(kafka, topic, [7]).abort_transaction(60)
    assert read_events(kafka, topic)[0] == [1, 2, 5, 6]
    compact_topic(kafka, topic, 4)
    assert read_events(kafka, topic)[0] == [1, 2, 5, 6]


def test_a_log_that_was_truncated_and_grew_again_is_a_gap(kafka):
    topic = kafka.create_topic()
    kafka.send_values(topic, encode_times(*range(30)))
    [segment_path] = (kafka.directory / "logs" / f"{topic}-0").glob("*.log")
    size_bytes = segment_path.stat().st_size
    kafka.send_values(topic, encode_times(*range(30, 60)))
    position = get_last_position(read_events(kafka, topic)[1])
    kafka.stop_process(signal.SIGTERM)  # after a kill, the restart would wait for a session timeout
    try:
        (kafka.directory / "logs" / ".kafka_cleanshutdown").unlink()
        with segment_path.open("r+b") as segment:
            segment.truncate(size_bytes)
    finally:
        kafka.start_process()  # later tests share this broker
    for stop_time in (75, 90, 105):  # the log ends before, at and after the position
        kafka.send_values(topic, encode_times(*range(stop_time - 15, stop_time)))
        with pytest.raises(GapError, match="partition 0 was truncated"):
            read_events(kafka, topic, position)
        events = read_events(kafka, topic, position, accept_gap=True)[0]
        assert events[0] == "gap"
        assert [time for time in events if time != "gap"] == list(range(60, stop_time))


def test_a_replaced_record_is_a_gap_even_in_the_same_leader_epoch(kafka):
    kafka.send_values(topic := kafka.create_topic(), encode_times(1, 2))
    position = get_last_position(read_events(kafka, topic)[1])
    kafka.send_values(topic, encode_times(3))
    offset, leader_epoch, timestamp = position["last_records"][0]
    position["last_records"] = {0: (offset, leader_epoch, timestamp - 1)}
    with pytest.raises(GapError, match="was truncated"):
        read_events(kafka, topic, position)
    assert read_events(kafka, topic, position, accept_gap=True)[0] == ["gap", 3]


def test_retention_of_records_that_were_read_is_not_a_gap(kafka):
    kafka.send_values(topic := kafka.create_topic(), encode_times(1, 2))
    position = get_last_position(read_events(kafka, topic)[1])
    delete_records(kafka, topic, 2)
    kafka.send_values(topic, encode_times(3))
    assert read_events(kafka, topic, position)[0] == [3]


def test_retention_in_an_added_partition_is_a_gap(kafka):
    topic = kafka.create_topic()
    position = get_last_position(read_events(kafka, topic)[1])
    kafka.add_partitions(topic, 2)
    kafka.send_values(topic, encode_times(1, 2, 3), first_partition=1)
    delete_records(kafka, topic, 2, partition=1)
    with pytest.raises(GapError, match="offsets 0 to 1 of partition 1"):
        read_events(kafka, topic, position)


@pytest.mark.parametrize("accept_gap", [False, True])
def test_retention_that_overtakes_a_running_reader_is_a_gap(kafka, accept_gap):
    topic = kafka.create_topic()
    source = create_configured_source(kafka.get_url(topic), accept_gap=accept_gap)
    with source.open_at(None, None):
        kafka.send_values(topic, encode_times(1, 2, 3, 4))
        delete_records(kafka, topic, 2)
        if accept_gap:
            times, batches = read_links(source, 2)
            assert (times, [*batch.gaps for batch in batches]) == ([3, 4], [0])
        else:
            with pytest.raises(GapError, match="offsets 0 to 1 of partition 0"):
                read_links(source, 2)


def test_the_independent_client_waits_for_an_open_transaction(kafka):
    producer = begin_transaction(kafka, topic := kafka.create_topic(), [1, 2])
    threading.Timer(2, producer.commit_transaction, [60]).start()
    assert [link["t"] for link in kafka.read_json_objects(topic)] == [1, 2]


def test_a_partition_with_an_open_transaction_is_not_drained(kafka):
    topic = kafka.create_topic(2)
    producer = begin_transaction(kafka, topic, [1, 2])
    kafka.send_values(topic, encode_times(3, 4), 2)
    source = create_configured_source(kafka.get_url(topic))
    with source.open_at(None, None):
        assert read_links(source, 1)[0] == [4]
        assert (source.find_drained_partitions(), source.find_read_time()) == ([1], None)
        producer.commit_transaction(60)
        assert read_links(source, 3)[0] == [1, 2, 3]


@pytest.mark.parametrize(
    ("options", "is_committed", "expected"),
    [({}, True, [1, 2, 3]), ({}, False, [3]), ({"start": "latest"}, True, [1, 2, 3])],
)
def test_until_end_waits_for_an_open_transaction(
    kafka, monkeypatch, caplog, options, is_committed, expected
):
    monkeypatch.setattr(kafka_reader, "_METADATA_REFRESH_S", 0.1)
    producer = begin_transaction(kafka, topic := kafka.create_topic(), [1, 2])
    kafka.send_values(topic, encode_times(3))
    source = create_configured_source(kafka.get_url(topic), until_end=True, **options)
    with fail_after(), source.open_at(None, None):
        while "waiting for an open transaction" not in caplog.text:
            assert not source.poll_batch(0.01, ()).links
        kafka.send_values(topic, encode_times(4))
        (producer.commit_transaction if is_committed else producer.abort_transaction)(60)
        batches = list(iter(lambda: source.poll_batch(0.01, ()), None))
    assert [*get_batch_times(batch) for batch in batches] == expected


def test_from_a_time_finds_records_behind_an_open_transaction(kafka):
    producer = begin_transaction(kafka, topic := kafka.create_topic(), [1])
    start_s = time_ns() // 10**9 + 60
    later = kafka.create_producer()
    later.produce(topic, *encode_times(2), timestamp=1000 * start_s)
    later.flush()
    source = create_configured_source(kafka.get_url(topic), start=start_s)
    with source.open_at(None, None):
        producer.commit_transaction(60)
        assert read_links(source, 1)[0] == [2]


def fetch_group_offsets(kafka, group_id):
    """A broker loads its group coordinator on first use, and again after a restart."""

    def request_offsets():
        response = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group_id)])
        try:
            return response[group_id].result(60)
        except KafkaException as error:
            if error.args[0].code() not in COORDINATOR_LOADING_CODES:
                raise
            return None

    admin = kafka.create_admin()
    return {item.partition: item.offset for item in wait_until(request_offsets).topic_partitions}


def commit_group_offset(kafka, group_id, topic, offset):
    with closing(kafka.create_consumer(topic, **{"group.id": group_id})) as consumer:
        consumer.commit(offsets=[TopicPartition(topic, 0, offset)], asynchronous=False)


def test_offsets_are_committed_but_never_resumed_from(kafka, run_topic):
    topic = kafka.create_topic(2)
    commit_group_offset(kafka, group_id := f"streampred-{topic}", topic, 1)
    kafka.send_values(topic, encode_times(1, 2, 3), 2)
    assert run_topic(topic).engine.links == 3
    assert fetch_group_offsets(kafka, group_id) == {0: 2, 1: 1}
    commit_group_offset(kafka, group_id, topic, 0)
    assert run_topic(topic).engine.links == 3
    assert fetch_group_offsets(kafka, group_id) == {0: 2, 1: 1}


def test_offsets_are_committed_while_workers_read_and_at_exit(kafka, start_process, write_file):
    topic = kafka.create_topic(2)

    def send_links(*times):
        producer = kafka.create_producer()
        for time in times:
            for partition, key in enumerate("xy"):
                producer.produce(topic, encode_keyed_link(time, key), key=key, partition=partition)
        producer.flush()

    send_links(1, 2)
    options = ("--key", "site", "--workers", 2, *TEN_SECOND_PERSISTENCE)
    options += ("--client-properties", write_file(f"group.id={topic}", "client.properties"))
    process = start_process("run", kafka.get_url(topic), *options, setup_code=EXTEND_TIMEOUTS_CODE)
    process.wait_for_log("each worker reads its own partitions")
    send_links(3)
    process.wait_until(lambda: fetch_group_offsets(kafka, topic) == {0: 3, 1: 3})
    send_links(15)
    process.wait_for_log("x,10,20")
    process.wait_for_log("y,10,20")
    process.stop_gracefully()
    assert fetch_group_offsets(kafka, topic) == {0: 4, 1: 4}


def test_a_position_that_the_caller_discards_is_not_committed(kafka):
    kafka.send_values(topic := kafka.create_topic(), [b"bad"])
    source = create_configured_source(kafka.get_url(topic), until_end=True)
    with fail_after(), source.open_at(None, None):
        while (batch := source.poll_batch(0.01, ())) is not None:
            batch.position = None
    assert fetch_group_offsets(kafka, f"streampred-{topic}") == {0: 0}


@pytest.mark.parametrize("is_running", [False, True])
def test_the_group_of_another_application_is_left_alone(kafka, run_topic, write_file, is_running):
    kafka.send_values(topic := kafka.create_topic(), encode_times(1, 2, 3))
    settings = {"bootstrap.servers": kafka.server, "group.id": topic, "enable.auto.commit": False}
    with closing(Consumer(settings)) as consumer:
        if is_running:
            consumer.subscribe([topic])
            wait_until(lambda: consumer.poll(0.05) or consumer.assignment())
        else:
            commit_group_offset(kafka, topic, topic, 1)
        result = run_topic(topic, "--client-properties", write_file(f"group.id={topic}"))
    assert (result.engine.links, "another application" in result.stderr) == (3, True)
    assert fetch_group_offsets(kafka, topic) == ({} if is_running else {0: 1})
