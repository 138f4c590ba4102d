"""Baseline readers for the Kafka benchmark: `kafka_peers.py poll|quix SERVER TOPIC RECORDS`."""

import gc
import sys
import tempfile
import uuid
from itertools import count

# The imports are local, because each reader runs in an environment that lacks the other's library.


def poll_records(server: str, topic: str, record_count: int) -> None:
    """Fetch and discard `record_count` records, as fast as kafka-python can."""
    from kafka import KafkaConsumer, TopicPartition

    gc.set_threshold(100_000)
    consumer = KafkaConsumer(
        bootstrap_servers=server, auto_offset_reset="earliest", metrics_enabled=False
    )
    consumer.assign([TopicPartition(topic, p) for p in consumer.partitions_for_topic(topic)])
    while record_count > 0:
        record_count -= sum(map(len, consumer.poll(1000, 20_000).values()))


def count_pairs_with_quix(server: str, topic: str, record_count: int) -> None:
    """Count each pair's links per hour. Records are keyed by pair, so no shuffle is needed."""
    from quixstreams import Application

    processed_counts = count(1)
    with tempfile.TemporaryDirectory() as state_directory:
        app = Application(
            server,
            consumer_group=uuid.uuid4().hex,
            auto_offset_reset="earliest",
            state_dir=state_directory,
            use_changelog_topics=False,
            on_message_processed=lambda *_: next(processed_counts) == record_count and app.stop(),
            loglevel="ERROR",
        )
        links = app.topic(topic, timestamp_extractor=lambda link, *_: 1000 * link["t"])
        app.dataframe(links).tumbling_window(3_600_000).count().final()
        app.run()


if __name__ == "__main__":
    reader, server, topic, record_count = sys.argv[1:]
    {"poll": poll_records, "quix": count_pairs_with_quix}[reader](server, topic, int(record_count))
