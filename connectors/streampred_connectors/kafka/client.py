"""A connection to a Kafka cluster, for one topic's metadata, consumers and producers."""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple, override

from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition, errors
from kafka.admin import ConfigResource
from kafka.net.compat import KafkaNetClient

from streampred.errors import InputError, log
from streampred.protocols import POLL_TIMEOUT_S
from streampred_connectors.address import CONNECT_TIMEOUT_S, Address, BrokerError
from streampred_connectors.kafka.security import translate_properties

_BOOTSTRAP_TIMEOUT_MS = 3000
_SOCKET_SETUP_TIMEOUT_MS = 7000
_REQUEST_TIMEOUT_S = 30
_MAX_RECONNECTS = 2  # few, because a wrong advertised address fails after each one
_DEFAULT_MAX_REQUEST_BYTES = 100 << 20
_CAUSES_BY_LOG_TEXT = frozendict(
    SaslAuthenticationFailed="refused the credentials",
    UnsupportedSaslMechanism="does not offer this sasl.mechanism",
    CERTIFICATE_VERIFY_FAILED="has a certificate that cannot be verified",
)
_PERMISSIONS_BY_ERROR = frozendict(
    {
        errors.TopicAuthorizationFailedError: (
            "a source needs Read on the topic; a sink needs Write, Read to resume, and Create if"
            " the topic is missing"
        ),
        errors.TransactionalIdAuthorizationFailedError: (
            "Write on the transactional ids that start with streampred-"
        ),
    }
)


class TopicMetadata(NamedTuple):
    id: str | None  # changes if the topic is deleted and recreated
    partitions: list[int]


class TopicClient:
    """Connects when it is constructed, and waits up to CONNECT_TIMEOUT_S for a broker."""

    def __init__(self, address: Address) -> None:
        self._address, self.topic = address, address.topic
        self._options: dict[str, Any] = translate_properties(address.properties) | {
            "bootstrap_servers": address.servers,
            "reconnect_backoff_max_ms": 1000,
        }
        self._admin, self._resources = self._connect_admin(), ExitStack()
        self._resources.callback(lambda: self._admin.close())

    def close(self) -> None:
        self._resources.close()

    def call_with_reconnects[T](self, request: Callable[[], T]) -> T:
        """After a disconnect, wait for a broker as the constructor does, and repeat `request`.

        Unlike its consumers and producers, kafka-python's admin client retries nothing.
        """
        for _ in range(_MAX_RECONNECTS):
            with suppress(errors.RetriableError):
                return request()
            previous_admin, self._admin = self._admin, self._connect_admin()
            previous_admin.close()
        return request()

    def get_partition(self, partition: int) -> Any:
        return TopicPartition(self._address.topic, partition)

    def fetch_metadata(self) -> TopicMetadata | None:
        """Return the topic's metadata, or None if the topic does not exist."""
        [topic] = self._admin.describe_topics([self._address.topic])
        if topic["error_code"] == errors.UnknownTopicOrPartitionError.errno:
            return None
        if topic["error_code"]:
            raise errors.for_code(topic["error_code"])()
        return TopicMetadata(
            topic.get("topic_id"),
            sorted(partition["partition_index"] for partition in topic["partitions"]),
        )

    def ensure_topic(self) -> TopicMetadata:
        """Return the topic's metadata, first creating it with the broker's defaults if needed."""
        while (topic := self.fetch_metadata()) is None:
            with suppress(errors.TopicAlreadyExistsError):
                self._admin.create_topics([self._address.topic], wait_for_metadata=True)
                log.info("created the topic %s", self._address.topic)
        return topic

    def fetch_size_limits(self) -> tuple[int, int]:
        """Return the maximum bytes in a record batch and in a request, as far as ACLs show them."""
        [topic] = self._admin.describe_topics([self.topic])
        leader_ids = {partition["leader_id"] for partition in topic["partitions"]} - {-1}
        request_limits = self._fetch_config_values("broker", leader_ids, "socket.request.max.bytes")
        # A tenth is reserved for the fields around the batches.
        max_request_bytes = min(request_limits, default=_DEFAULT_MAX_REQUEST_BYTES) * 9 // 10
        batch_limits = self._fetch_config_values(
            "topic", [self.topic], "max.message.bytes", "segment.bytes"
        )
        return min([max_request_bytes, *batch_limits]), max_request_bytes

    def fetch_beginning_offsets(self, partitions: Collection[int]) -> dict[int, int]:
        return self.fetch_offsets(self._offset_consumer.beginning_offsets, partitions)

    def fetch_end_offsets(
        self, partitions: Collection[int], timeout_s: float = _REQUEST_TIMEOUT_S
    ) -> dict[int, int]:
        """Return the offset after the last committed record of each of `partitions`."""
        return self.fetch_offsets(self._offset_consumer.end_offsets, partitions, timeout_s)

    def fetch_offsets_at_time(self, partitions: Collection[int], time_ms: int) -> dict[int, int]:
        """Return the first offset at or after `time_ms`, for the partitions that have one."""
        request = dict.fromkeys(map(self.get_partition, partitions), time_ms)
        response = self._offset_consumer.offsets_for_times(request)
        # None also means that the partition has no leader, so wait for the leaders and retry.
        if request := {partition: time_ms for partition in response if not response[partition]}:
            self.fetch_end_offsets(partitions)
            response |= self._offset_consumer.offsets_for_times(request)
        return {key.partition: match.offset for key, match in response.items() if match}

    def fetch_offsets(
        self, method: Any, partitions: Collection[int], timeout_s: float = _REQUEST_TIMEOUT_S
    ) -> dict[int, int]:
        """Call `method`, a consumer's `beginning_offsets` or `end_offsets`, with retries."""
        if not partitions:
            return {}
        deadline = time.monotonic() + timeout_s
        while (remaining_s := deadline - time.monotonic()) > 0:
            try:
                offsets = method(list(map(self.get_partition, partitions)), 1000 * remaining_s)
                return {key.partition: offset for key, offset in sorted(offsets.items())}
            except KeyError:  # kafka-python raises this while it knows only some of the leaders
                time.sleep(POLL_TIMEOUT_S)
        raise errors.KafkaTimeoutError("a partition has no leader")

    def create_consumer(self, **options: Any) -> Any:
        """Return a consumer without a group, since offsets are stored in the checkpoint."""
        defaults = {
            "enable_auto_commit": False,
            "auto_offset_reset": "none",
            "isolation_level": "read_committed",
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
        }
        return self.create_client(KafkaConsumer, **defaults | options)

    def open_consumer(self, **options: Any) -> Any:
        """Return a consumer that is closed together with this client."""
        return self._resources.enter_context(self.create_consumer(**options))

    def create_client(self, client_type: Any, **options: Any) -> Any:
        """Return a connected kafka-python consumer, producer or admin client."""
        with ExitStack() as on_failure:  # a failed constructor leaks its sockets and its thread

            def create_network_client(**config: Any) -> _NetworkClient:
                return on_failure.enter_context(closing(_NetworkClient(**config)))

            client = client_type(**self._options, **options, kafka_client=create_network_client)
            on_failure.pop_all()
        return client

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert kafka-python's exceptions to InputError or BrokerError."""
        try:
            yield
        except errors.AuthorizationError as error:
            permission = _PERMISSIONS_BY_ERROR.get(type(error), error)
            raise InputError(
                f"{self._address}: these credentials lack a permission ({permission})"
            ) from None
        except errors.KafkaError as error:
            raise BrokerError(f"{self._address}: {error}") from None

    @cached_property
    def _offset_consumer(self) -> Any:
        """A separate consumer, since an offset request would queue behind a blocking fetch."""
        return self.open_consumer()

    def _fetch_config_values(
        self, resource_type: str, resource_names: Collection[str | int], *config_names: str
    ) -> list[int]:
        """Return the values that are readable. That takes the DescribeConfigs permission."""
        resources = [
            ConfigResource(resource_type, str(name), list(config_names)) for name in resource_names
        ]
        try:
            response = self._admin.describe_configs(resources, config_filter="all")
        except errors.KafkaError:
            return []
        return [
            int(config["value"])
            for configs in response.get(resource_type, {}).values()
            for config in configs.values()
            if config["value"]
        ]

    def _connect_admin(self) -> Any:
        # kafka-python reports every connection failure as a timeout, and only logs the cause.
        handler, kafka_log = _FailureCauseHandler(logging.WARNING), logging.getLogger("kafka")
        kafka_log.addHandler(handler)
        servers, deadline = ",".join(self._address.servers), time.monotonic() + CONNECT_TIMEOUT_S
        token_provider, has_logged = self._options.get("sasl_oauth_token_provider"), False
        try:
            while True:
                try:
                    if token_provider:
                        token_provider.get_token()
                    return self.create_client(
                        KafkaAdminClient, bootstrap_timeout_ms=_BOOTSTRAP_TIMEOUT_MS
                    )
                except BrokerError as error:
                    failure, awaited = error, "a token"
                except errors.RetriableError:
                    hint = "is it running, and does it need --client-properties?"
                    failure = BrokerError(f"cannot reach Kafka at {servers}: {hint}")
                    awaited = f"Kafka at {servers}"
                if handler.cause:
                    raise InputError(
                        f"Kafka at {servers} {handler.cause}: check --client-properties"
                    )
                if time.monotonic() >= deadline:
                    raise failure
                if not has_logged:
                    log.info("waiting up to %d s for %s", CONNECT_TIMEOUT_S, awaited)
                has_logged = True
        except errors.KafkaError as error:
            raise BrokerError(f"cannot use Kafka at {servers}: {error}") from None
        finally:
            kafka_log.removeHandler(handler)


class _NetworkClient(KafkaNetClient):  # type: ignore[misc]
    """Lets a client resume promptly when a broker returns."""

    def __init__(self, **config: Any) -> None:
        super().__init__(**config, socket_connection_setup_timeout_max_ms=_SOCKET_SETUP_TIMEOUT_MS)

    def await_ready(self, node_id: object, timeout_ms: float) -> bool:
        """A producer retries its transaction request after False, but drops it after an error."""
        try:
            return bool(super().await_ready(node_id, timeout_ms))
        except errors.KafkaConnectionError:
            return False


class _FailureCauseHandler(logging.Handler):
    """Records the last authentication or TLS failure that kafka-python logged."""

    cause: str | None = None

    @override
    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        causes = (cause for text, cause in _CAUSES_BY_LOG_TEXT.items() if text in message)
        self.cause = next(causes, self.cause)
