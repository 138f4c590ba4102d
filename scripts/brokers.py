"""Real brokers on 127.0.0.1, and an independent Kafka client, for tests and benchmarks."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

from ports import find_free_port

MOSQUITTO = shutil.which("mosquitto", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))


def wait_until(condition, timeout_s: float = 90):
    """Call `condition` until its result is true, and return that result."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the condition was still false after {timeout_s} s")
        time.sleep(0.02)
    return result


def encode_links(links) -> list[bytes]:
    """Return one JSON record for each `(t, u, v)`."""
    return [json.dumps({"t": t, "u": u, "v": v}).encode() for t, u, v in links]


class Broker:
    """A broker process. It stores its data in `directory`, so it can be restarted."""

    scheme: str
    _command: list

    def __init__(self, directory: Path) -> None:
        self.directory, self.port = directory, find_free_port()
        self.server = f"127.0.0.1:{self.port}"

    def get_url(self, topic: str) -> str:
        return f"{self.scheme}://{self.server}/{topic}"

    def start_process(self):
        with (self.directory / "log").open("ab") as log:
            environment = os.environ | {"KAFKA_DATA": str(self.directory)}
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log, env=environment)
        try:
            wait_until(self._is_listening, 600)  # Kafka is downloaded on first use
        except BaseException:
            self.stop_process()
            raise
        return self

    def stop_process(self, signal_number: int = signal.SIGKILL) -> None:
        self._process.send_signal(signal_number)
        self._process.wait()

    def __enter__(self):
        return self.start_process()

    def __exit__(self, *_) -> None:
        self.stop_process()

    def _is_listening(self) -> bool:
        if self._process.poll() is not None:
            raise RuntimeError((self.directory / "log").read_text()[-3000:])
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Mosquitto(Broker):
    scheme = "mqtt"

    def __init__(self, directory: Path, *settings: str) -> None:
        super().__init__(directory)
        lines = [f"listener {self.port} 127.0.0.1", *(settings or ["allow_anonymous true"])]
        lines += ["persistence true", f"persistence_location {directory}/"]
        if os.geteuid() == 0:
            lines.append("user root")  # otherwise it drops privileges and cannot read `directory`
        (directory / "mosquitto.conf").write_text("\n".join(lines) + "\n")
        self._command = [MOSQUITTO, "-c", directory / "mosquitto.conf"]


def _has_leaders(admin: AdminClient, topic: str, partition_count: int) -> bool:
    """Return whether a broker serves each partition of `topic`.

    The controller acknowledges a change first. A broker then lists the partitions in its metadata,
    and only later opens their logs.
    """
    metadata = admin.list_topics(timeout=30).topics.get(topic)
    if not metadata or len(metadata.partitions) < partition_count:
        return False
    requests = {TopicPartition(topic, index): OffsetSpec.latest() for index in metadata.partitions}
    try:
        return all(future.result(120) for future in admin.list_offsets(requests).values())
    except KafkaException:
        return False


class Kafka(Broker):
    scheme = "kafka"

    def __init__(
        self,
        directory: Path,
        *settings: str,
        controller_port: int | None = None,
        extra_listeners: tuple[str, ...] = (),
    ) -> None:
        super().__init__(directory)
        controller = f"127.0.0.1:{controller_port or find_free_port()}"
        listeners = [f"PLAINTEXT://{self.server}", f"CONTROLLER://{controller}", *extra_listeners]
        defaults = f"listeners={','.join(listeners)}", f"controller.quorum.voters=1@{controller}"
        self._command = [Path(__file__).with_name("kafka"), str(self.port), *defaults, *settings]
        self._client_config = {"log_level": 0, "bootstrap.servers": self.server}

    def create_admin(self) -> AdminClient:
        return AdminClient(self._client_config)

    def create_topic(self, partition_count: int = 1, name: str | None = None, **options) -> str:
        """Create a topic, by default with a random name, and return its name.

        `options` are those of `NewTopic`, such as `config` or `replica_assignment`.
        """
        topic, admin = name or uuid.uuid4().hex[:12], self.create_admin()
        admin.create_topics([NewTopic(topic, partition_count, **options)])[topic].result(120)
        wait_until(lambda: _has_leaders(admin, topic, partition_count))
        return topic

    def add_partitions(self, topic: str, total_count: int) -> None:
        admin = self.create_admin()
        admin.create_partitions([NewPartitions(topic, total_count)])[topic].result(120)
        wait_until(lambda: _has_leaders(admin, topic, total_count))

    def delete_topic(self, topic: str) -> None:
        admin = self.create_admin()
        admin.delete_topics([topic])[topic].result(120)
        wait_until(lambda: topic not in admin.list_topics(timeout=30).topics)

    def create_producer(self, **settings) -> Producer:
        return Producer(self._client_config | {"enable.idempotence": True} | settings)

    def send_values(
        self, topic: str, values, partition_count: int = 1, first_partition: int = 0, **settings
    ) -> None:
        """Send `values` round-robin to `partition_count` partitions from `first_partition`."""
        records = (
            {"value": value, "partition": first_partition + index % partition_count}
            for index, value in enumerate(values)
        )
        self._produce_records(topic, records, **settings)

    def send_keyed(self, topic: str, records, **settings) -> None:
        """Send each `(key, value)` of `records` to the partition of its key."""
        self._produce_records(
            topic, ({"key": key, "value": value} for key, value in records), **settings
        )

    def create_consumer(self, topic: str, **settings) -> Consumer:
        """Return a consumer of the committed records of partition 0."""
        defaults = {
            "group.id": "unused",
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
            "fetch.wait.max.ms": 20,
        }
        consumer = Consumer(self._client_config | defaults | settings)
        consumer.assign([TopicPartition(topic, 0, 0)])
        return consumer

    def read_records(self, topic: str) -> list:
        """Return the committed records of partition 0, once its current transactions have ended.

        Kafka acknowledges a commit before its records become visible, and a consumer reports the
        start of such a transaction as the end of the partition.
        """
        records, end_offset = [], None
        with closing(self.create_consumer(topic, **{"enable.partition.eof": True})) as consumer:
            while True:
                for record in consumer.consume(10_000, 0.05) or [consumer.poll(60)]:
                    if record is None:
                        raise TimeoutError(f"the end of {topic} was not reached in 60 s")
                    if not record.error():
                        records.append(record)
                    elif record.error().code() == KafkaError._PARTITION_EOF:
                        if end_offset is None:
                            partition = TopicPartition(topic, 0)
                            _, end_offset = consumer.get_watermark_offsets(partition, cached=True)
                        if record.offset() >= end_offset:
                            return records

    def read_json_objects(self, topic: str) -> list[dict]:
        return [
            json.loads(line)
            for record in self.read_records(topic)
            for line in record.value().splitlines()
        ]

    def _produce_records(self, topic: str, records, **settings) -> None:
        producer = self.create_producer(**settings)
        for record in records:
            if len(producer) > 50_000:
                producer.flush()
            producer.produce(topic, **record)
        if producer.flush(120):
            raise TimeoutError("some records were not delivered in 120 s")


@contextmanager
def start_kafka_cluster(directory: Path, *settings: str):
    """Yield three brokers, which replicate every topic. A broker's index is its node id."""
    controller_ports = [find_free_port() for _ in range(3)]
    voters = ",".join(f"{index}@127.0.0.1:{port}" for index, port in enumerate(controller_ports))
    brokers = []
    for node_id, port in enumerate(controller_ports):
        (node_directory := directory / f"node-{node_id}").mkdir()
        node_settings = [
            f"node.id={node_id}",
            f"controller.quorum.voters={voters}",
            "default.replication.factor=3",
            "min.insync.replicas=2",
            "offsets.topic.replication.factor=3",
            "transaction.state.log.replication.factor=3",
            "transaction.state.log.min.isr=2",
        ]
        brokers.append(Kafka(node_directory, *node_settings, *settings, controller_port=port))
    with ExitStack() as stack:
        with ThreadPoolExecutor() as executor:  # a broker listens only once there is a quorum
            list(executor.map(stack.enter_context, brokers))
        wait_until(lambda: len(brokers[0].create_admin().list_topics(timeout=30).brokers) == 3)
        yield brokers
