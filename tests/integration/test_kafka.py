"""The Kafka source and sink against Apache Kafka, with confluent-kafka as the other client."""

import json
import shutil
import time
import uuid
from contextlib import closing
from functools import cache
from itertools import batched, count

import polars as pl
import pytest
from confluent_kafka import TopicPartition

from brokers import encode_links
from contract.test_sinks import SinkContract
from contract.test_sources import (
    ResumableSourceContract,
    SourceContract,
    create_configured_source,
    get_last_position,
    read_links,
)
from crashes import CrashTrial
from ports import find_free_port
from streampred import Engine
from streampred.event_time import watermark
from streampred_connectors.kafka import reader as kafka_reader
from streampred_connectors.sink_registry import SinkTarget
from support.kafka_proxy import DisconnectingProxy
from support.live import (
    SCHOOL_LINKS,
    TEN_SECOND_PERSISTENCE,
    drop_last_window,
    encode_times,
    fail_after,
)
from support.streams import to_csv, to_plain

RECORDS = encode_links(SCHOOL_LINKS)


def compute_forecasts(source, **options):
    return list(map(to_plain, Engine("1h", model="linear").run(source, **options)))


@cache
def compute_school_forecasts():
    return compute_forecasts(SCHOOL_LINKS)


class KafkaTopic:
    """The `origin` and the `destination` of the contract tests."""

    def __init__(self, kafka, is_finite=False):
        self._kafka, self._topic, self.is_finite = kafka, kafka.create_topic(), is_finite
        self.target = SinkTarget(kafka.get_url(self._topic))

    def append_records(self, records):
        self._kafka.send_values(self._topic, records)

    def create_source(self):
        return create_configured_source(self.target.to, until_end=self.is_finite)

    def read_starts(self):
        return [row["start"] for row in self._kafka.read_json_objects(self._topic) if "u" in row]


class TestKafkaContracts(SourceContract, ResumableSourceContract, SinkContract):
    @pytest.fixture
    def origin(self, kafka, monkeypatch):
        monkeypatch.setattr(kafka_reader, "_PROBE_TIMEOUT_S", 60)  # a slow response is no outage
        return KafkaTopic(kafka)

    @pytest.fixture
    def destination(self, origin):
        return origin

    def test_a_source_with_until_end_is_finite(self, kafka):
        self.test_only_a_finite_source_ends(KafkaTopic(kafka, is_finite=True))


def test_splits_read_disjoint_partitions_up_to_the_original_end(kafka):
    topic = kafka.create_topic(3)
    kafka.send_values(topic, encode_times(0, 1, 2), 3)
    source = create_configured_source(kafka.get_url(topic), until_end=True)
    with source.open_at(None, None):
        end_position = get_last_position(read_links(source, 3)[1])
    kafka.send_values(topic, encode_times(3, 4, 5), 3)
    splits = source.create_splits(
        end_position | {"offsets": {0: 0, 1: 0, 2: 0}, "last_records": {}}, 2
    )
    positions = []
    for split, expected_times in zip(splits, [[0, 2], [1]], strict=True):
        reader = create_configured_source(kafka.get_url(topic), until_end=True)
        reader.select_split(split)
        with reader.open_at(split.position, None):
            times, batches = read_links(reader, len(expected_times))
            assert reader.poll_batch(0.01, ()) is None
        assert sorted(times) == expected_times
        positions.append(get_last_position(batches))
    assert source.merge_positions(positions) == end_position


@pytest.mark.parametrize("partition_count", [1, 6])
@pytest.mark.parametrize("model", ["linear", "adaptive"])
def test_a_topic_gives_the_same_forecasts_as_a_file(
    kafka, run_command, write_file, model, partition_count
):
    topic, output_topic = kafka.create_topic(partition_count), kafka.create_topic(3)
    kafka.send_values(topic, RECORDS, partition_count)
    options, path = ("--window", "1h", "--model", model), write_file(to_csv(SCHOOL_LINKS))
    expected = run_command("run", path, *options, "--json").stdout.splitlines()
    run_command(
        "run", kafka.get_url(topic), *options, "--until-end", "--to", kafka.get_url(output_topic)
    )
    records, rows = kafka.read_records(output_topic), []
    assert len({record.key() for record in records}) == len(records)
    assert [record.value().decode() for record in records if b'"u"' in record.key()] == expected
    for value in (json.loads(record.value()) for record in records):
        if value.get("complete"):
            assert [row["start"] for row in rows] == [value["start"]] * value["rows"]
        rows = [] if value.get("complete") else [*rows, value]
    assert not rows


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_packed_and_compressed_records(kafka, codec):
    topic, values = kafka.create_topic(2), map(b"\n".join, batched(RECORDS, 500, strict=False))
    kafka.send_values(topic, values, 2, **{"compression.type": codec})
    assert compute_forecasts(kafka.get_url(topic), until_end=True) == compute_school_forecasts()


def test_a_backlog_or_an_empty_partition_makes_no_link_late(kafka, monkeypatch):
    expected, topic = compute_school_forecasts(), kafka.create_topic(3)
    monkeypatch.setattr(watermark, "MAX_BUFFERED_LINKS", 100)
    monkeypatch.setattr(kafka_reader, "_MAX_POLL_RECORDS", 200)
    kafka.send_values(topic, RECORDS[::50])
    kafka.send_values(
        topic, [record for index, record in enumerate(RECORDS) if index % 50], first_partition=2
    )
    assert compute_forecasts(kafka.get_url(topic), until_end=True) == expected


def test_aborted_records_and_tombstones_are_ignored(kafka):
    topic, producer = (
        kafka.create_topic(),
        kafka.create_producer(**{"transactional.id": "aborting"}),
    )
    producer.init_transactions(60)
    for records, end_transaction in (
        (RECORDS[:900], producer.commit_transaction),
        (RECORDS[900:], producer.abort_transaction),
    ):
        producer.begin_transaction()
        for record in [None, *records]:
            producer.produce(topic, record, key="k")
        producer.flush()
        end_transaction(60)
    expected = compute_forecasts(SCHOOL_LINKS[:900])
    assert compute_forecasts(kafka.get_url(topic), until_end=True) == expected


def test_replay_creates_its_topic_and_uses_current_timestamps(kafka, run_command, write_file):
    path, started_ms = write_file(to_csv(SCHOOL_LINKS)), time.time() * 1000
    run_command("replay", path, "--to", kafka.get_url("replayed"), "--speed", "max")
    records = kafka.read_records("replayed")
    assert [tuple(json.loads(record.value()).values()) for record in records] == SCHOOL_LINKS
    assert min(record.timestamp()[1] for record in records) >= started_ms - 1
    url = kafka.get_url(kafka.create_topic(6))
    run_command("replay", path, "--to", url, "--speed", 500_000, "--pack", 100)
    assert compute_forecasts(url, until_end=True) == compute_school_forecasts()


def test_start_selects_by_producer_time_or_event_time(kafka):
    url = kafka.get_url(topic := kafka.create_topic(2))
    kafka.send_values(topic, RECORDS[:3000], 2)
    time.sleep(0.01)
    producer_time = time.time()
    kafka.send_values(topic, RECORDS[3000:], 2)
    for start, links in [
        (producer_time, SCHOOL_LINKS[3000:]),
        (86400, [link for link in SCHOOL_LINKS if link[0] >= 86400]),
    ]:
        assert compute_forecasts(url, until_end=True, start=start) == compute_forecasts(links)
    assert compute_forecasts(url, until_end=True, start="latest") == []


def test_windows_close_on_an_idle_topic_with_an_empty_partition(kafka, start_process, tmp_path):
    options = ("--window", 3, "--model", "ewma", "--idle", 0.5, "--rejects", "bad.jsonl")
    process = start_process("run", kafka.get_url("created-later"), *options)
    process.wait_for_log("waiting for the topic")
    kafka.send_values(
        kafka.create_topic(3, "created-later"), [b"\xff", *encode_times(1, 2.9)], first_partition=1
    )
    process.wait_for_log("3,6,a,b")
    process.stop_gracefully()
    assert pl.read_ndjson(tmp_path / "bad.jsonl").drop("reason").rows() == [(1, 0, "\\xff")]


def test_an_added_partition_is_detected(kafka, monkeypatch):
    monkeypatch.setattr(kafka_reader, "_METADATA_REFRESH_S", 0.2)
    topic, engine = kafka.create_topic(), Engine(10, model="persistence")
    kafka.send_values(topic, encode_times(1, 15))
    with fail_after(), closing(engine.run(kafka.get_url(topic), idle=1)) as forecasts:
        assert next(forecasts).start == 10
        kafka.add_partitions(topic, 2)
        kafka.send_values(topic, encode_times(1005, 1015, u="c"), first_partition=1)
        assert next(forecast for forecast in forecasts if forecast.start == 1010)["b", "c"] == 1


def test_a_state_trained_on_a_file_resumes_from_a_topic(kafka, run_command, write_file, tmp_path):
    split = sum(t < 36 * 3600 for t, _, _ in SCHOOL_LINKS)
    topic, options = (
        kafka.create_topic(3),
        ("--window", "1h", "--state", "state", "--to", "out.csv"),
    )
    run_command("run", write_file(to_csv(SCHOOL_LINKS[:split])), *options)
    for records in (RECORDS[split : split + 999], RECORDS[split + 999 :]):
        kafka.send_values(topic, records, 3)
        run_command("run", kafka.get_url(topic), "--until-end", *options)
    result = run_command("run", write_file(to_csv(SCHOOL_LINKS)), "--window", "1h")
    expected = drop_last_window(result.stdout.splitlines())
    assert (tmp_path / "out.csv").read_text().splitlines() == expected


def test_deleted_offsets_are_an_error_without_accept_gap(kafka, run_command, tmp_path):
    topic, admin = kafka.create_topic(), kafka.create_admin()
    arguments = (
        "run",
        kafka.get_url(topic),
        *TEN_SECOND_PERSISTENCE,
        "--until-end",
        "--state",
        "state",
    )
    kafka.send_values(topic, encode_times(1, 12, 22))
    run_command(*arguments)
    kafka.send_values(topic, encode_times(32, 42, 52, 62, 72, 82))
    [deletion] = admin.delete_records([TopicPartition(topic, 0, 6)]).values()
    deletion.result(60)
    result = run_command(*arguments, status=2)
    assert "offsets 3 to 5 of partition 0" in result.stderr
    assert "--accept-gap" in result.stderr
    run_command(*arguments, "--accept-gap")
    engine = Engine.load(tmp_path / "state")
    assert (engine.links, engine.scores.windows, engine.scores.overall.f_score) == (6, 2, 1)
    kafka.delete_topic(topic)
    assert "no such topic" in run_command(*arguments, status=2).stderr
    kafka.send_values(kafka.create_topic(name=topic), encode_times(*range(90, 120)))
    assert "a new one" in run_command(*arguments, status=2).stderr


def test_forecasts_committed_after_the_stored_position_are_not_resent(kafka, run_command, tmp_path):
    topic, output_topic = kafka.create_topic(), kafka.create_topic()
    options = (*TEN_SECOND_PERSISTENCE, "--until-end", "--to", kafka.get_url(output_topic))
    kafka.send_values(topic, encode_times(1, 12))
    run_command("run", kafka.get_url(topic), *options, "--state", "state")
    shutil.copytree(tmp_path / "state", tmp_path / "stale-state")
    for times, state_directory in [((22, 32), "state"), ((42,), "stale-state")]:
        kafka.send_values(topic, encode_times(*times))
        run_command("run", kafka.get_url(topic), *options, "--state", state_directory)
    starts = [value["start"] for value in kafka.read_json_objects(output_topic)]
    assert starts == [10, 10, 20, 20, 30, 30, 40, 40]


def test_killed_runs_commit_each_forecast_once(kafka, run_command, tmp_path):
    trial = CrashTrial(tmp_path, 4, "linear", run_command=run_command)
    assert trial.check_topic(kafka, to_kafka=True)
    assert trial.kill_count == 4


@pytest.mark.parametrize("role", ["source", "sink"])
def test_a_disconnect_at_any_request_during_opening_is_tolerated(kafka, role):
    kafka.send_values(topic := kafka.create_topic(), encode_times(1))
    for failing_request in count(1):
        with fail_after(), DisconnectingProxy(kafka, failing_request) as proxy:
            if role == "source":
                source = create_configured_source(proxy.get_url(topic), until_end=True)
                with source.open_at(None, None):
                    has_disconnected = proxy.has_disconnected
                    assert read_links(source, 1)[0] == [1]
            else:
                with SinkTarget(proxy.get_url(uuid.uuid4().hex)).open_sink():
                    has_disconnected = proxy.has_disconnected
        if not has_disconnected:
            break
    assert failing_request > 5


def test_an_unreachable_advertised_address_is_not_waited_for(kafka, run_subprocess):
    """In a subprocess, because kafka-python leaks the socket of a refused connection."""
    with DisconnectingProxy(kafka, failing_request=0) as proxy:
        proxy.advertised_port = find_free_port()
        arguments = ("run", proxy.get_url("links"), *TEN_SECOND_PERSISTENCE)
        stderr = run_subprocess(*arguments, status=1, timeout=90).stderr
    assert "ECONNREFUSED" in stderr
    assert "waiting" not in stderr


def test_a_broker_restart_is_tolerated_and_is_not_idle_time(kafka, start_process):
    topic, output_topic = kafka.create_topic(), kafka.create_topic()
    options = ("--window", 20, "--lateness", 1, "--model", "persistence", "--idle", 3)
    options += ("--state", "state", "--to", kafka.get_url(output_topic))
    process = start_process("run", kafka.get_url(topic), *options)
    kafka.send_values(topic, encode_times(1, 21))
    process.wait_until(lambda: kafka.read_records(output_topic))
    kafka.stop_process()
    window_end = time.monotonic() + 20  # the open window would close if the outage were idle time
    try:
        process.wait_for_log("cannot be reached")
        process.wait_until(lambda: time.monotonic() > window_end)
    finally:
        kafka.start_process()  # later tests share this broker
    kafka.send_values(topic, encode_times(22, 23, 58))
    # Idle time closes the window of the last link. Later forecasts have no rows.
    process.wait_until(lambda: len(kafka.read_records(output_topic)) >= 6)
    process.stop_gracefully()
    rows = [row for row in kafka.read_json_objects(output_topic) if "u" in row]
    assert [(row["start"], row["links"]) for row in rows] == [(20, 1), (40, 3), (60, 1)]


def test_communities_are_written_to_a_separate_topic(kafka, run_command, write_file):
    arguments = ("run", write_file(to_csv(SCHOOL_LINKS)), "--window", "1d", "--model", "community")
    expected = run_command(*arguments, "--to", "all.csv", "--communities", "-", "--json").stdout
    sinks = (
        "--to",
        kafka.get_url(kafka.create_topic()),
        "--communities",
        kafka.get_url(topic := kafka.create_topic()),
    )
    run_command(*arguments, *sinks, "--state", "state")
    rows = [
        record.value().decode() for record in kafka.read_records(topic) if b'"node"' in record.key()
    ]
    assert len(rows) > 100
    assert rows == expected.splitlines()
