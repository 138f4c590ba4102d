"""The MQTT source and sink against mosquitto."""

import json
import signal
import subprocess
from contextlib import contextmanager

import pytest
from paho.mqtt import client as mqtt

from brokers import wait_until
from contract.test_sources import (
    ResumableSourceContract,
    SourceContract,
    create_configured_source,
)
from support.live import TEN_SECOND_PERSISTENCE, drop_last_window, encode_times, fail_after
from support.mqtt import close_client, create_session, publish_records, wait_for_subscription
from support.processes import read_text_or_empty
from support.streams import simulate_school, to_csv


def subscribe_client(broker, topic):
    """Return a running client once it has subscribed."""
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    subscriptions = []
    client.on_subscribe = lambda *event: subscriptions.append(event)
    client.connect("127.0.0.1", broker.port)
    client.subscribe(topic, 1)
    client.loop_start()
    wait_until(lambda: subscriptions)
    return client


class MqttOrigin:
    is_finite = False

    def __init__(self, broker):
        self._broker = broker
        # The broker queues messages only for a session that already exists.
        create_session(self.create_source())

    def append_records(self, records):
        publish_records(self._broker, "links", records)

    def create_source(self):
        """A source is not drained before its subscription is acknowledged, so wait for that."""

        @contextmanager
        def open_subscribed(position, run_id):
            with open_at(position, run_id):
                wait_for_subscription(source)
                yield

        source = create_configured_source(self._broker.get_url("links"))
        open_at, source.open_at = source.open_at, open_subscribed
        return source


class TestMqttSource(SourceContract, ResumableSourceContract):
    @pytest.fixture
    def origin(self, mosquitto):
        return MqttOrigin(mosquitto())


def test_a_replayed_trace_gives_the_same_forecasts_as_its_file(
    mosquitto, start_process, run_command, write_file, tmp_path
):
    broker, path = mosquitto(), write_file(to_csv(simulate_school()))
    publish_records(broker, "school/hall", encode_times(5), retain=True)
    process = start_process("run", broker.get_url("school/#"), "--window", "1h", "--to", "out.csv")
    expected = drop_last_window(run_command("run", path, "--window", "1h").stdout.splitlines())
    process.wait_for_log("subscribed")
    run_command("replay", path, "--to", broker.get_url("school/yard"), "--speed", "max")
    process.wait_until(lambda: read_text_or_empty(tmp_path / "out.csv").splitlines() == expected)
    process.stop_gracefully()
    assert (tmp_path / "out.csv").read_text().splitlines() == expected


def test_the_session_persists_across_run_and_broker_restarts(mosquitto, start_process, tmp_path):
    broker, output_path = mosquitto(), tmp_path / "out.csv"
    options = (*TEN_SECOND_PERSISTENCE, "--state", "state", "--to", output_path)
    process = start_process("run", broker.get_url("links"), *options)
    process.wait_for_log("subscribed")
    publish_records(broker, "links", encode_times(1, 12))
    process.wait_until(lambda: read_text_or_empty(output_path))
    process.stop_gracefully()
    publish_records(broker, "links", encode_times(13, 22))
    process = start_process("run", broker.get_url("links"), *options)
    process.wait_until(lambda: "20,30" in read_text_or_empty(output_path))
    broker.stop_process(signal.SIGTERM)
    process.wait_for_log("cannot be reached")
    broker.start_process()
    publish_records(broker, "links", encode_times(23, 24, 32))
    process.wait_until(lambda: "30,40" in read_text_or_empty(output_path))
    assert output_path.read_text().splitlines()[1:] == [
        "10,20,a,b,1.0",
        "20,30,a,b,2.0",
        "30,40,a,b,3.0",
    ]


def test_a_forecast_is_followed_by_its_marker(mosquitto, run_command, write_file):
    broker, received = mosquitto(), []
    client = subscribe_client(broker, "out")
    client.on_message = lambda *event: received.append(json.loads(event[2].payload))
    path = write_file("t,u,v\n1,a,b\n")
    run_command("run", path, *TEN_SECOND_PERSISTENCE, "--to", broker.get_url("out"))
    wait_until(lambda: len(received) == 2)
    close_client(client)
    assert received == [
        {"start": 10, "end": 20, "u": "a", "v": "b", "links": 1},
        {"start": 10, "end": 20, "complete": True, "rows": 1, "total": 1},
    ]


def test_tls_and_credentials(mosquitto, certificate, run_command, write_file, tmp_path):
    users_path, (certificate_path, key_path) = tmp_path / "users", certificate
    subprocess.run(["mosquitto_passwd", "-b", "-c", users_path, "ann", "hunter2"], check=True)
    broker = mosquitto(
        f"password_file {users_path}", f"certfile {certificate_path}", f"keyfile {key_path}"
    )
    properties = f"mqtt.tls=true\nssl.ca.location={certificate_path}\nmqtt.username=ann\n"
    path = write_file("t,u,v\n1,a,b\n")
    arguments = ("replay", path, "--to", broker.get_url("x"), "--client-properties", "properties")
    write_file(properties + "mqtt.password=hunter2", "properties")
    assert "sent 1 link" in run_command(*arguments).stderr
    write_file(properties + "mqtt.password=hunter23", "properties")
    result = run_command(*arguments, status=2)
    assert "not authorized" in result.stderr
    assert "hunter2" not in result.stderr


def test_the_sink_respects_the_broker_limits(mosquitto, run_command, write_file):
    broker = mosquitto("allow_anonymous true", "max_packet_size 400", "max_inflight_messages 3")
    options = "--speed", "max", "--pack", 100, "--to", broker.get_url("links")
    with fail_after():
        path = write_file(to_csv((t, "a", "b") for t in range(300)))
        assert "sent 300 links" in run_command("replay", path, *options).stderr
        path = write_file(to_csv([(1, "a" * 500, "b")]))
        assert "too large" in run_command("replay", path, *options, status=2).stderr


def test_the_gap_after_a_lost_session_is_not_scored(mosquitto, start_process, tmp_path):
    broker, output_path = mosquitto(), tmp_path / "out.csv"
    process = start_process(
        "run", broker.get_url("links"), *TEN_SECOND_PERSISTENCE, "--to", output_path
    )
    process.wait_for_log("subscribed")
    publish_records(broker, "links", encode_times(1, 12, 22))
    process.wait_until(lambda: "20,30" in read_text_or_empty(output_path))
    broker.stop_process(signal.SIGKILL)  # so that it saves no session
    broker.start_process()
    process.wait_until(lambda: process.log.count("subscribed") == 2)
    publish_records(broker, "links", encode_times(61, 72, 82))
    process.wait_until(lambda: "80,90" in read_text_or_empty(output_path))
    process.stop_gracefully()
    assert "lost the session" in process.log
    assert "F 1.0000 over 2 scored windows" in process.log
