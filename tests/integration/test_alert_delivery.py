"""Alerts through Kafka, MQTT and Dask workers, and across SIGKILL."""

import json
import uuid

import polars as pl
import pytest

from brokers import encode_links, wait_until
from crashes import CrashTrial
from incident_stream import BURST_HOUR, HOUR_S
from integration.test_mqtt import subscribe_client
from streampred_connectors.sink_registry import SinkTarget
from support.incidents import (
    HOURLY_EWMA,
    INCIDENT_LINKS,
    compute_expected_alerts,
    find_open_ids,
    read_alerts,
    select_hours,
    sort_by_key,
    to_site_csv,
)
from support.mqtt import close_client
from support.streams import to_csv


@pytest.mark.parametrize("to_kafka", [False, True])
def test_killed_runs_publish_each_alert_once(request, run_command, tmp_path, to_kafka):
    trial = CrashTrial(tmp_path, 3, "ewma", run_command=run_command)
    assert trial.check_alerts(request.getfixturevalue("kafka") if to_kafka else None, to_kafka)
    assert trial.kill_count


def test_only_the_alerts_in_a_topic_are_skipped_across_crashes(kafka):
    topic, run_id, rows = kafka.create_topic(), uuid.uuid4().hex, compute_expected_alerts()

    def resume_and_write(position, *indices):
        with SinkTarget(kafka.get_url(topic)).open_sink(position=position, run_id=run_id) as sink:
            sink.commit_position()
            sink.write_alerts(pl.DataFrame(rows)[list(indices)])
            return sink.commit_position()

    backup = resume_and_write(None, 0)
    resume_and_write(backup, 1, 2)  # crashes before its position is stored
    position = resume_and_write(resume_and_write(backup, 1), 2, 3)
    assert kafka.read_json_objects(topic) == rows[:4]
    assert not position["published_alerts"]


def test_a_backlog_withdraws_the_alerts_of_an_idle_partition_after_a_kill(
    kafka, start_process, run_command
):
    def send_hours(start, stop, partitions):  # the second partition has the links of host3
        for partition in partitions:
            links = [
                link for link in select_hours(start, stop) if (link[1] == "host3") == partition
            ]
            kafka.send_values(topic, encode_links(links), first_partition=partition)

    def find_alerts(host):
        return [row for row in kafka.read_json_objects(output_topic) if host in row.values()]

    topic, output_topic = kafka.create_topic(2), kafka.create_topic()
    arguments = "run", kafka.get_url(topic), *HOURLY_EWMA, "--idle", 1, "--state", "state"
    arguments += "--to", "out.csv", "--alerts", kafka.get_url(output_topic)
    send_hours(0, 84, [0, 1])
    send_hours(84, 90, [0])
    process = start_process(*arguments)
    process.wait_until(lambda: find_alerts("host3") and find_alerts("host1"))
    process.force_kill()
    send_hours(84, 90, [1])
    send_hours(90, 200, [0, 1])
    run_command(*arguments, "--until-end")
    _, withdrawal = find_alerts("host3")
    assert withdrawal["reason"].startswith("withdrawn")
    rows = kafka.read_json_objects(output_topic)
    assert find_open_ids(rows) == find_open_ids(compute_expected_alerts())
    assert {row["id"] for row in rows} > {row["id"] for row in compute_expected_alerts()}


def test_a_burst_on_a_pipe_is_written_before_its_window_ends(start_process, tmp_path):
    process = start_process("run", "-", *HOURLY_EWMA, "--to", "out.csv", "--alerts", "alerts.jsonl")
    process.write_stdin(to_csv(select_hours(0, BURST_HOUR + 0.9)))
    process.wait_until(
        lambda: "burst" in {row["kind"] for row in read_alerts(tmp_path / "alerts.jsonl")}
    )
    process.stop_gracefully()


def test_mqtt_gets_one_message_for_each_alert(mosquitto, run_command, write_file):
    broker, rows = mosquitto(), []
    client = subscribe_client(broker, "alerts")
    client.on_message = lambda _, __, message: rows.append(json.loads(message.payload))
    path = write_file(to_csv(INCIDENT_LINKS))
    run_command("run", path, *HOURLY_EWMA, "--alerts", broker.get_url("alerts"), "--pack", 10)
    wait_until(lambda: len(rows) >= len(compute_expected_alerts()))
    close_client(client)
    assert rows == compute_expected_alerts()


def test_killed_workers_repeat_no_alert(start_process, write_file, tmp_path):
    path = tmp_path / "alerts.jsonl"
    options = "--key", "site", "--to", "out.csv", "--alerts", path, "--speed", 12 * HOUR_S
    process = start_process(
        "run", write_file(to_site_csv(INCIDENT_LINKS)), *HOURLY_EWMA, *options, "--workers", 2
    )
    process.wait_until(lambda: read_alerts(path))
    for worker in process.find_workers():
        worker.kill()
    assert process.process.wait(120) == 0, process.log
    assert "was lost" in process.log
    assert sort_by_key(read_alerts(path)) == compute_expected_alerts(is_keyed=True)
