"""Isolation of MQTT sessions, detection of lost messages, and MQTT 3.1.1."""

import re
import threading

import pytest
from paho.mqtt import client as mqtt

from brokers import wait_until
from contract.test_sources import RUN_ID, create_configured_source
from streampred import InputError
from streampred.errors import log
from streampred_connectors.address import Address
from streampred_connectors.mqtt import MqttSink, session, sink, source
from support.live import TEN_SECOND_PERSISTENCE, encode_times, fail_after
from support.mqtt import (
    GAP,
    UNSUPPORTED_VERSION_CONNACK,
    Version3Proxy,
    create_session,
    publish_records,
    read_events,
    wait_for_subscription,
)
from support.processes import read_text_or_empty

ANONYMOUS = "allow_anonymous true"


@pytest.fixture(autouse=True)
def warnings(monkeypatch):
    messages = []
    monkeypatch.setattr(log, "warning", lambda text, *values: messages.append(text % values))
    monkeypatch.setattr(source, "_PAUSE_S", 0.3)
    return messages


def resume_source(url, position, last_event, run_id=RUN_ID, **options):
    """Return the events up to `last_event`, and the position after them."""
    with (reader := create_configured_source(url, **options)).open_at(position, run_id):
        return read_events(reader, lambda events: last_event in events[-1:])


def test_a_resume_on_another_topic_does_not_read_the_previous_one(mosquitto):
    broker = mosquitto()
    create_session(create_configured_source(broker.get_url("site/#")))
    publish_records(broker, "site/b", encode_times(1))
    position = create_session(create_configured_source(broker.get_url("site/a")))
    publish_records(broker, "site/b", encode_times(2))
    publish_records(broker, "site/a", encode_times(3))
    assert resume_source(broker.get_url("site/a"), position, 3)[0] == [3]


def test_runs_that_share_a_client_id_have_separate_sessions(mosquitto, write_file):
    broker, options = mosquitto(), {"client_properties": str(write_file("client.id=shared"))}
    url = broker.get_url("links")
    positions = {
        run_id: create_session(create_configured_source(url, **options), run_id=run_id)
        for run_id in ("first", "second")
    }
    publish_records(broker, "links", encode_times(1, 2))
    for run_id, position in positions.items():
        assert resume_source(url, position, 2, run_id, **options)[0] == [1, 2]


@pytest.mark.parametrize("client_id", ["", "shared"])
def test_a_released_session_is_resumed_without_its_other_topics(mosquitto, write_file, client_id):
    broker, options = mosquitto(), {"client_properties": str(write_file(f"client.id={client_id}"))}
    client = mqtt.Client(
        mqtt.CallbackAPIVersion.VERSION2, client_id or f"streampred-{RUN_ID}", clean_session=False
    )
    client.on_subscribe = lambda *_: client.disconnect()
    client.connect("127.0.0.1", broker.port)
    client.subscribe([("a", 1), ("b", 1)])
    client.loop_forever()
    position = {"messages": 7}
    for t in (1, 2):
        publish_records(broker, "b", encode_times(100))
        publish_records(broker, "a", encode_times(t))
        events, position = resume_source(broker.get_url("a"), position, t, **options)
        assert {*events} <= {GAP, t - 1, t}


def test_an_overflow_while_stopped_is_not_scored(mosquitto, start_process, tmp_path):
    broker, output_path = mosquitto(), tmp_path / "out.csv"
    arguments = ("run", broker.get_url("links"), *TEN_SECOND_PERSISTENCE, "--state", "state")
    process = start_process(*arguments, "--to", output_path)
    process.wait_for_log("subscribed")
    publish_records(broker, "links", encode_times(*range(12)))
    process.wait_until(lambda: read_text_or_empty(output_path))
    process.stop_gracefully()
    publish_records(broker, "links", encode_times(*range(12, 3012)))
    process = start_process(*arguments, "--to", output_path)
    process.wait_for_log("lost 2,000 messages")
    publish_records(broker, "links", encode_times(*range(3012, 3042)))
    process.wait_until(lambda: "3040,3050" in read_text_or_empty(output_path))
    process.stop_gracefully()
    assert "1,042 links" in process.log
    f_score, window_count = re.search(r"F (\S+) over (\d+) scored", process.log).groups()
    assert float(f_score) > 0.99
    assert 100 <= int(window_count) <= 103


@pytest.mark.parametrize(("message_count", "expected_gaps"), [(50, []), (51, [GAP]), (90, [GAP])])
def test_a_gap_is_reported_only_where_mosquitto_dropped_messages(
    mosquitto, message_count, expected_gaps
):
    broker = mosquitto(ANONYMOUS, "max_queued_messages 50")
    reader = create_configured_source(broker.get_url("links"))
    position = create_session(reader)
    publish_records(broker, "links", encode_times(*range(message_count)))
    with reader.open_at(position, RUN_ID):
        publish_records(broker, "links", encode_times(100))
        events, _ = read_events(reader, lambda events: 100 in events)
    assert events == [*range(50), *expected_gaps, 100]


def test_both_ends_of_an_unidentified_brokers_backlog_are_gaps(mosquitto, write_file, warnings):
    broker = mosquitto(ANONYMOUS, f"acl_file {write_file('topic readwrite links', 'acl')}")
    reader = create_configured_source(broker.get_url("links"))
    position, times = create_session(reader), [*range(30), *range(500, 510)]
    publish_records(broker, "links", encode_times(*times))
    with reader.open_at(position, RUN_ID):
        wait_for_subscription(reader)  # so that no pause occurs within the backlog
        events, _ = read_events(reader, lambda events: events[-2:] == [509, GAP])
    assert events == [GAP, *range(30), GAP, *range(500, 510), GAP]
    assert "may have dropped" in warnings[0]


def test_a_burst_arrives_whole_while_the_run_reads_nothing(mosquitto):
    broker = mosquitto()
    reader = create_configured_source(broker.get_url("links"))
    with reader.open_at(create_session(reader), RUN_ID):
        publish_records(broker, "links", encode_times(*range(5000)))
        assert read_events(reader, lambda events: 4999 in events)[0] == list(range(5000))


def test_an_overflow_while_connected_is_a_gap(mosquitto, warnings):
    broker = mosquitto(ANONYMOUS, "max_queued_messages 10")
    with Version3Proxy(broker) as proxy:  # 3.1.1 allows only 20 unacknowledged messages
        reader = create_configured_source(proxy.get_url("links"))
        with reader.open_at(create_session(reader), RUN_ID):
            publish_records(broker, "links", encode_times(*range(100)))
            *times, _ = read_events(reader, lambda events: GAP in events)[0]
    assert times == list(range(len(times)))
    assert f"lost {100 - len(times)} messages" in warnings[0]


def test_a_reconnection_neither_loses_nor_repeats_messages(mosquitto):
    broker = mosquitto()
    with Version3Proxy(broker) as proxy:
        reader = create_configured_source(proxy.get_url("links"))
        with reader.open_at(create_session(reader), RUN_ID):
            publish_records(broker, "links", encode_times(1, 2))
            proxy.drop_connections()
            publish_records(broker, "links", encode_times(3))
            assert read_events(reader, lambda events: 3 in events)[0] == [1, 2, 3]


@pytest.mark.parametrize(
    "refusal", [UNSUPPORTED_VERSION_CONNACK, b""], ids=["connack", "disconnection"]
)
def test_the_source_and_the_sink_fall_back_to_version_3(
    mosquitto, run_command, write_file, refusal
):
    with Version3Proxy(mosquitto(), refusal) as proxy:
        url = proxy.get_url("links")
        position = create_session(create_configured_source(url))
        run_command("replay", write_file("t,u,v\n1,a,b\n2,a,b\n"), "--speed", "max", "--to", url)
        assert resume_source(url, position, 2)[0] == [1, 2]


def test_a_version_3_broker_that_disconnects_the_sink_ends_the_run(
    mosquitto, run_command, write_file, monkeypatch
):
    monkeypatch.setattr(sink, "_MAX_RESEND_COUNT", 0)
    path = write_file(f"t,u,v\n1,a,{'b' * 500}\n")
    with Version3Proxy(mosquitto(ANONYMOUS, "max_packet_size 400")) as proxy, fail_after():
        result = run_command("replay", path, "--to", proxy.get_url("links"), status=2)
    assert "too large" in result.stderr


def test_a_refused_sink_closes_its_connection(mosquitto):
    address = Address.from_url(mosquitto("allow_anonymous false").get_url("out"))
    threads = set(threading.enumerate())
    with pytest.raises(InputError, match="not authorized"):
        MqttSink(address, 1)
    wait_until(lambda: set(threading.enumerate()) <= threads)


def test_the_tls_port_requires_an_explicit_tls_setting(mosquitto, monkeypatch):
    broker = mosquitto()
    monkeypatch.setattr(session, "_TLS_PORT", broker.port)
    with pytest.raises(InputError, match=r"set mqtt\.tls"):
        MqttSink(Address.from_url(broker.get_url("out")), 1)
