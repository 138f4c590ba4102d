"""Nested, framed and filtered JSON records on real brokers."""

import json
from datetime import UTC

import pytest

from contract.test_sources import create_configured_source, get_last_position, read_links
from streampred.config import load_config
from streampred_connectors.registry import create_source
from support.mqtt import RUN_ID, create_session, publish_records

OPTIONS = {"where": "event.bytes > 1000"}


def encode_record(time, size):
    link = {"source": {"ip": "a"}, "destination": {"ip": "b"}, "event": {"bytes": size}}
    return b"\0\0\0\0\n" + json.dumps({"@timestamp": time, "site": "x"} | link).encode()


RECORDS = [encode_record(1, 900), encode_record(2, 20), encode_record(3, 10_000)]


def check_source(source, position, run_id):
    with source.open_at(position, run_id):
        times, batches = read_links(source, 1)
    assert (times, sum(batch.filtered_count for batch in batches)) == ([3], 2)
    assert get_last_position(batches)["decoder"]["fields"]["u"] == "source.ip"


@pytest.mark.parametrize("key", [None, "site"])  # partitions are merged only with a key
def test_kafka_records_are_inferred_and_filtered(kafka, key):
    kafka.send_values(topic := kafka.create_topic(), RECORDS)
    config = load_config({"window": 10, "key": key, **OPTIONS}, ["window", "key", *OPTIONS])
    check_source(create_source(kafka.get_url(topic), config, UTC, keyed=bool(key)), None, None)


def test_mqtt_messages_are_inferred_and_filtered(mosquitto):
    url = (broker := mosquitto()).get_url("links")
    position = create_session(create_configured_source(url, **OPTIONS))
    publish_records(broker, "links", RECORDS)
    check_source(create_configured_source(url, **OPTIONS), position, RUN_ID)
