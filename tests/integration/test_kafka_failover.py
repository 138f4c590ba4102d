"""A run that reads and writes replicated topics while their leader is killed."""

from collections import Counter

import pytest

from brokers import encode_links, start_kafka_cluster
from streampred import Engine
from support.live import TEN_SECOND_PERSISTENCE

WINDOW_COUNT = 60
LINKS = [(t, "a", f"b{index}") for t in range(10 * WINDOW_COUNT + 1) for index in range(t % 3 + 1)]


@pytest.mark.usefixtures("java")
def test_a_leader_failover_loses_and_repeats_nothing(start_process, tmp_path):
    settings = ("broker.session.timeout.ms=3000", "broker.heartbeat.interval.ms=500")
    with start_kafka_cluster(tmp_path, *settings) as brokers:
        # The first broker leads both topics, and coordinates the transactions.
        leader, survivor = brokers[:2]
        topic = survivor.create_topic(2, replica_assignment=[[0, 1, 2], [0, 2, 1]])
        output_topic = survivor.create_topic(replica_assignment=[[0, 1, 2]])
        survivor.create_topic(name="__transaction_state", replica_assignment=[[0, 1, 2]])
        url = "kafka://" + ",".join(broker.server for broker in brokers)
        options = (*TEN_SECOND_PERSISTENCE, "--state", "state", "--to", f"{url}/{output_topic}")
        process = start_process("run", f"{url}/{topic}", *options)

        def read_marker_starts():
            values = survivor.read_json_objects(output_topic)
            return [value["start"] for value in values if "complete" in value]

        records, third = encode_links(LINKS), len(LINKS) // 3
        survivor.send_values(topic, records[:third], 2)
        process.wait_until(read_marker_starts)
        survivor.send_values(topic, records[third : 2 * third], 2)
        leader.stop_process()  # while the run reads those records, or publishes their windows
        survivor.send_values(topic, records[2 * third :], 2)
        survivor.send_values(topic, encode_links([(10 * WINDOW_COUNT + 5, "a", "b")] * 2), 2)
        process.wait_until(lambda: len(read_marker_starts()) >= WINDOW_COUNT)
        process.stop_gracefully()

        assert read_marker_starts() == list(range(10, 10 * WINDOW_COUNT + 1, 10))
        rows = [value for value in survivor.read_json_objects(output_topic) if "u" in value]
    # Persistence forecasts the previous window's links, so the rows show what was counted.
    expected = Counter((t // 10 * 10 + 10, v) for t, _, v in LINKS if t < 10 * WINDOW_COUNT)
    actual = [((row["start"], max(row["u"], row["v"])), row["links"]) for row in rows]
    assert sorted(actual) == sorted(expected.items())
    assert Engine.load(tmp_path / "state").late_links == 0
