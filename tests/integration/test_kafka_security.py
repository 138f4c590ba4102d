"""SASL over TLS, and ACLs, against one broker with an authorizer."""

import gc
import logging
import threading
import time

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from brokers import Kafka, wait_until
from contract.test_sinks import make_batch
from ports import find_free_port
from streampred_connectors.kafka import group, oauth
from streampred_connectors.sink_registry import SinkTarget
from support.live import TEN_SECOND_PERSISTENCE, encode_times, fail_after
from support.token_server import CLIENT_ID, CLIENT_SECRET, start_token_server

# kafka-python leaves a socket to the garbage collector if a client closes during its handshake.
pytestmark = pytest.mark.filterwarnings("ignore:unclosed <(ssl|socket):ResourceWarning")

PASSWORD = CLIENT_SECRET
PLAIN_MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule"
SCRAM_MODULE = "org.apache.kafka.common.security.scram.ScramLoginModule"
OAUTH_MODULE = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
JAVA_OAUTH = (
    f'sasl.jaas.config={OAUTH_MODULE} required clientId="{CLIENT_ID}"'
    f' clientSecret="{CLIENT_SECRET}" scope="kafka" extension_logicalCluster="one";'
)
JAVA_4_OAUTH = (
    f"sasl.oauthbearer.client.credentials.client.id={CLIENT_ID}\n"
    f"sasl.oauthbearer.client.credentials.client.secret={CLIENT_SECRET}\n"
    "sasl.oauthbearer.scope=kafka"
)
LIBRDKAFKA_OAUTH = (
    f"sasl.oauthbearer.method=oidc\nsasl.oauthbearer.client.id={CLIENT_ID}\n"
    f"sasl.oauthbearer.client.secret={CLIENT_SECRET}\nsasl.oauthbearer.scope=kafka\n"
    "sasl.oauthbearer.extensions=logicalCluster=one,identityPoolId=two"
)


@pytest.fixture(scope="module")
def broker(java, certificate, tmp_path_factory):
    """The user "ann" may do anything. The user "bob" has no permission until a test grants it."""
    directory, port = tmp_path_factory.mktemp("secure-kafka"), find_free_port()
    (keystore := directory / "keystore.pem").write_text(
        "".join(path.read_text() for path in reversed(certificate))
    )
    prefix = "listener.name.sasl_ssl"
    settings = [
        "ssl.keystore.type=PEM",
        f"ssl.keystore.location={keystore}",
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        f'{prefix}.plain.sasl.jaas.config={PLAIN_MODULE} required user_ann="{PASSWORD}";',
        f"{prefix}.scram-sha-256.sasl.jaas.config={SCRAM_MODULE} required;",
        f"{prefix}.scram-sha-512.sasl.jaas.config={SCRAM_MODULE} required;",
        f"{prefix}.oauthbearer.sasl.jaas.config={OAUTH_MODULE} required"
        ' unsecuredLoginStringClaim_sub="broker"'
        # A token that expires in transit then starts an expired session, and is not refused.
        ' unsecuredValidatorAllowableClockSkewMs="60000";',
        "connections.max.reauth.ms=3600000",  # so that a session ends with its token
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:ANONYMOUS;User:ann",
        "socket.request.max.bytes=100000",
    ]
    with Kafka(directory, *settings, extra_listeners=(f"SASL_SSL://127.0.0.1:{port}",)) as broker:
        broker.secure_url, admin = f"kafka://127.0.0.1:{port}", broker.create_admin()
        for user, mechanism in [("ann", 256), ("ann", 512), ("bob", 256)]:
            info = ScramCredentialInfo(ScramMechanism[f"SCRAM_SHA_{mechanism}"], 4096)
            upsertion = UserScramCredentialUpsertion(user, info, PASSWORD.encode())
            admin.alter_user_scram_credentials([upsertion])[user].result(60)
        yield broker
    gc.collect()  # while the warning filter of this module applies


@pytest.fixture
def write_properties(write_file, certificate):
    def write_properties(*lines):
        tls_lines = ["security.protocol=SASL_SSL", f"ssl.ca.location={certificate[0]}"]
        return str(write_file("\n".join([*tls_lines, *lines]), "client.properties"))

    return write_properties


@pytest.fixture
def token_server(certificate, monkeypatch):
    monkeypatch.setattr(oauth, "_REQUEST_TIMEOUT_S", 60)  # tests count the requests
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    with start_token_server(certificate) as server:
        server.properties = (
            "sasl.mechanism=OAUTHBEARER",
            f"sasl.oauthbearer.token.endpoint.url={server.url}",
        )
        yield server


@pytest.fixture
def run_pipeline(broker, run_command, caplog, tmp_path):
    """Runs from one topic to another, and checks that no secret is logged or stored."""
    caplog.set_level(logging.DEBUG, "kafka")

    def run_pipeline(properties_path, status=0):
        source_url, sink_url = (f"{broker.secure_url}/{topic}" for topic in topics)
        options = ("--until-end", "--state", "state", "--client-properties", properties_path)
        with fail_after():
            result = run_command(
                "run",
                source_url,
                *TEN_SECOND_PERSISTENCE,
                *options,
                "--to",
                sink_url,
                status=status,
            )
        assert PASSWORD not in result.stderr + caplog.text
        assert not any(PASSWORD.encode() in path.read_bytes() for path in tmp_path.glob("state/*"))
        if not status:
            assert [value["start"] for value in broker.read_json_objects(topics[1])] == [10, 10]
        return result.stderr

    run_pipeline.topics = topics = broker.create_topic(), broker.create_topic()
    broker.send_values(topics[0], encode_times(1, 12))
    return run_pipeline


def get_password_properties(user="ann", password=PASSWORD, mechanism="SCRAM-SHA-256"):
    jaas_config = f'{SCRAM_MODULE} required username="{user}" password="{password}";'
    return f"sasl.mechanism={mechanism}", f"sasl.jaas.config={jaas_config}"


def set_acls(broker, acls):
    """Replace the permissions of "bob" with `acls`, of the form (type, name prefix, operation)."""
    admin = broker.create_admin()
    all_acls = AclBindingFilter("any", None, "any", None, None, "any", "any")
    admin.delete_acls([all_acls])[all_acls].result(60)
    bindings = [
        AclBinding(resource_type, prefix, "prefixed", "User:bob", "*", operation, "allow")
        for resource_type, prefix, operation in acls
    ]
    for future in admin.create_acls(bindings).values():
        future.result(60)
    wait_until(lambda: set(admin.describe_acls(all_acls).result(60)) == set(bindings))


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_a_password_over_tls(run_pipeline, write_properties, mechanism):
    run_pipeline(write_properties(*get_password_properties(mechanism=mechanism)))


def test_a_wrong_password_is_an_input_error(run_pipeline, write_properties):
    threads = set(threading.enumerate())
    path = write_properties(*get_password_properties(password=PASSWORD + "3"))
    assert "refused the credentials" in run_pipeline(path, status=2)
    assert set(threading.enumerate()) <= threads


def test_an_untrusted_broker_certificate_is_an_input_error(run_pipeline, write_file):
    lines = ["security.protocol=SASL_SSL", *get_password_properties()]
    path = write_file("\n".join(lines), "client.properties")
    assert "cannot be verified" in run_pipeline(path, status=2)


@pytest.mark.parametrize(
    "credentials", [JAVA_OAUTH, JAVA_4_OAUTH, LIBRDKAFKA_OAUTH], ids=["JAAS", "Java", "librdkafka"]
)
def test_oauthbearer(run_pipeline, write_properties, token_server, caplog, credentials):
    log_text = run_pipeline(write_properties(*token_server.properties, credentials)) + caplog.text
    # The source and the sink each share one token between their connections.
    assert token_server.forms == [{"grant_type": "client_credentials", "scope": "kafka"}] * 2
    assert not any(token in log_text for token in token_server.tokens)


def test_the_token_endpoints_certificate_is_verified(
    run_pipeline, write_properties, token_server, certificate, monkeypatch
):
    monkeypatch.delenv("SSL_CERT_FILE")
    path = write_properties(*token_server.properties, JAVA_OAUTH)
    assert "cannot be verified" in run_pipeline(path, status=2)
    jaas_config = f'{JAVA_OAUTH[:-1]} ssl.truststore.location="{certificate[0]}";'
    run_pipeline(write_properties(*token_server.properties, jaas_config))
    ca_property = f"https.ca.location={certificate[0]}"
    run_pipeline(write_properties(*token_server.properties, JAVA_OAUTH, ca_property))


def test_token_endpoint_errors_name_the_cause(run_pipeline, write_properties, token_server):
    def run_with_properties(*lines):
        return run_pipeline(write_properties(*lines), status=2)

    properties = (*token_server.properties, JAVA_OAUTH)
    assert "need sasl.oauthbearer.client.id" in run_with_properties(*token_server.properties)
    wrong_secret = f"sasl.oauthbearer.client.secret={CLIENT_SECRET}3"
    assert "HTTP status 401" in run_with_properties(*properties, wrong_secret)
    url_with_secret = properties[1].replace("//", f"//ann:{CLIENT_SECRET}@")
    assert "without credentials" in run_with_properties(properties[0], url_with_secret, JAVA_OAUTH)
    token_server.response_fields = {"access_token": None}
    assert "with an access_token" in run_with_properties(*properties)
    token_server.status = 302
    assert "HTTP status 302" in run_with_properties(*properties)


def test_a_run_outlasts_its_tokens_and_an_outage_of_the_endpoint(
    broker, token_server, write_properties, start_process
):
    topic, output_topic = broker.create_topic(), broker.create_topic()
    # The first tokens must last until the source and the sink have opened.
    token_server.lifetime_s, token_server.response_fields = 12, {"expires_in": 12}
    token_server.status = 503
    path = write_properties(*token_server.properties, JAVA_OAUTH)
    options = ("--client-properties", path, "--to", f"{broker.secure_url}/{output_topic}")
    process = start_process(
        "run", f"{broker.secure_url}/{topic}", *TEN_SECOND_PERSISTENCE, *options
    )
    process.wait_for_log("for a token")
    token_server.status = 200
    broker.send_values(topic, encode_times(1, 12))
    process.wait_until(lambda: broker.read_records(output_topic))
    token_server.status = 503
    process.wait_for_log("HTTP status 503")
    process.wait_until(lambda: time.time() > token_server.expires_at)
    broker.send_values(topic, encode_times(22))
    token_server.status = 200
    process.wait_until(lambda: len(broker.read_records(output_topic)) >= 4)
    process.stop_gracefully()
    assert [value["start"] for value in broker.read_json_objects(output_topic)] == [10, 10, 20, 20]
    assert not any(secret in process.log for secret in [CLIENT_SECRET, *token_server.tokens])


def test_the_documented_acls_are_sufficient_and_necessary(
    broker, run_pipeline, write_properties, monkeypatch
):
    for name in ("_CLOSE_TIMEOUT_S", "_WARNING_DELAY_S"):  # so that a run waits for its commit
        monkeypatch.setattr(group, name, 60)
    topic, output_topic = run_pipeline.topics
    acls = [
        ("topic", topic, "read"),
        ("transactional_id", "streampred-", "write"),
        ("topic", output_topic, "write"),
        ("topic", output_topic, "read"),
    ]
    path = write_properties(*get_password_properties("bob"))
    for missing_acl in acls:
        set_acls(broker, [acl for acl in acls if acl != missing_acl])
        if missing_acl == acls[-1]:
            run_pipeline(path)  # the sink reads only when it resumes
        assert "lack a permission" in run_pipeline(path, status=2)
    set_acls(broker, acls)
    assert "cannot commit offsets" in run_pipeline(path)
    set_acls(broker, [*acls, ("group", f"streampred-{topic}", "read")])
    assert "cannot commit offsets" not in run_pipeline(path)


def test_replay_needs_only_to_write_and_to_create_a_missing_topic(
    broker, run_command, write_file, write_properties
):
    arguments = ("replay", write_file("t,u,v\n1,a,b\n"), "--to", f"{broker.secure_url}/replayed")
    arguments += ("--client-properties", write_properties(*get_password_properties("bob")))
    for operation in ("write", "create"):
        set_acls(broker, [("topic", "replayed", operation)])
        with fail_after():
            assert "lack a permission" in run_command(*arguments, status=2).stderr
    set_acls(broker, [("topic", "replayed", "write"), ("topic", "replayed", "create")])
    run_command(*arguments)
    assert len(broker.read_records("replayed")) == 1


def test_requests_stay_under_the_brokers_socket_limit(broker):
    topic, starts = broker.create_topic(), list(range(0, 10_000, 10))
    with fail_after(), SinkTarget(broker.get_url(topic)).open_sink() as sink:
        sink.write_batch(make_batch(*starts))
    assert [value["start"] for value in broker.read_json_objects(topic) if "u" in value] == starts
