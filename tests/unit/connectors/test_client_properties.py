"""The syntax of client properties, and the refusal of security settings that would be unused."""

import os
import ssl

import pytest

from streampred import InputError
from streampred.errors import log
from streampred_connectors.address import Address, create_tls_context


@pytest.fixture
def read_properties(write_file):
    def read_properties(content, scheme="kafka"):
        path = write_file(content, "client.properties")
        return Address.from_url(f"{scheme}://127.0.0.1/t", path).properties

    return read_properties


@pytest.fixture
def warnings(monkeypatch):
    messages = []
    monkeypatch.setattr(log, "warning", lambda text, *values: messages.append(text % values))
    return messages


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (r"client.id=a\=b\:c\\d\u00e9\t\#", "a=b:c\\dé\t#"),
        (r"client\u002eid : \ a\  ", " a "),
        ("  client.id\ta b  \r\n", "a b"),
        ("client.id=a\\\r\n   b\\\r  c", "abc"),
        ("# a comment is not continued \\\nclient.id=a\\\\\n! b", "a\\"),
        ("client.id=a\nCLIENT_ID=b\x85c", "b\x85c"),
        *((("client.id=é".encode(codec)), "é") for codec in ("utf-8-sig", "utf-16", "latin-1")),
    ],
)
def test_java_syntax_is_parsed(read_properties, content, expected):
    assert read_properties(content) == {"client.id": expected}


@pytest.mark.parametrize(
    ("line", "expected_name"),
    [
        ("securty.protocol=SSL", "security.protocol"),
        ("secuirty.protocl=hunter2", "security.protocol"),
        ("security-protocol=hunter2", "security.protocol"),
        ("securityProtocol=hunter2", "security.protocol"),
        ("consumer.security.protocol=hunter2", "security.protocol"),
        ("\ufeffsecurity.protocol=hunter2", "security.protocol"),
        ("protocol=SASL_SSL", "security.protocol"),
        ("export security.protocol=SSL", "security.protocol"),
        ("group.id=hunter2\\\nsecurity.protocol=SSL", "security.protocol"),
        ("mqtt.tsl=true", "mqtt.tls"),
        ("mqtt.ssl=true", "mqtt.tls"),
        ("useTLS=true", "mqtt.tls"),
        ("mqtt.pasword=hunter2", "mqtt.password"),
        ("sasl.passwordhunter2", "sasl.password"),
        ("sals.mechanism=SCRAM-SHA-512", "sasl.mechanism"),
        ("sll.ca.location=hunter2", "ssl.ca.location"),
        ("ssl.crl.location=hunter2", "ssl.ca.location"),
        ("ssl.truststore.certificates=hunter2", "ssl.truststore"),
        ("ssl.cipher.suites=hunter2", "ssl."),
        (r"sasl.password=\uhunter2", "escape"),
    ],
)
def test_a_property_that_resembles_a_security_setting_is_refused(
    read_properties, line, expected_name
):
    with pytest.raises(InputError, match="line 2") as error_info:
        read_properties(f"client.id=a\n{line}")
    assert expected_name in str(error_info.value)
    assert "hunt" not in str(error_info.value)


def test_other_unknown_properties_are_named_in_one_warning(read_properties, warnings):
    names = ["acks", "session.timeout.ms", "group.protocol", "key.serializer", "mqtt.qos"]
    names += ["basic.auth.user.info", "ssl.truststore.password", "auto.offset.reset"]
    content = "".join(f"{name}=hunter2\n" for name in names) + "hunter2\nhunter2 b\nhunter2=="
    assert read_properties(content) == read_properties(content) == {}
    [message] = warnings
    assert all(name in message for name in [*names, "line 9", "line 11"])
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("scheme", "content", "expected_message"),
    [
        ("mqtt", "security.protocol=SSL mqtt.username=a mqtt.password=b", "add mqtt.tls=true"),
        ("mqtt", "ssl.ca.location=a", "requires mqtt.tls=true"),
        ("mqtt", "sasl.username=a sasl.password=b", "use mqtt.username"),
        ("mqtt", "mqtt.password=a", "requires mqtt.username"),
        ("kafka", "mqtt.tls=true", "add security.protocol"),
        ("kafka", "security.protocol=SASL_PLAINTEXT ssl.ca.location=a", "SSL or SASL_SSL"),
        ("kafka", "security.protocol=SSL sasl.password=a", "requires security.protocol=SASL"),
        ("kafka", "security.protocol=SSL ssl.key.location=a", "ssl.certificate.location"),
        ("kafka", "security.protocol=SASL_SSL sasl.oauthbearer.client.secret=a", "OAUTHBEARER"),
        ("kafka", "security.protocol=SASL_SSL sasl.mechanism=GSSAPI sasl.password=a", "SCRAM"),
        ("kafka", '{"security.protocol":"SSL"}', "not a properties file"),
    ],
)
def test_a_security_setting_that_would_be_unused_is_refused(
    read_properties, scheme, content, expected_message
):
    with pytest.raises(InputError, match=expected_message):
        read_properties(content.replace(" ", "\n"), scheme)


@pytest.mark.parametrize("scheme", ["kafka", "mqtt"])
@pytest.mark.parametrize(
    "content",
    [
        "security.protocol=SSL ssl.ca.location=a mqtt.tls=false mqtt.username=a",
        "security.protocol=SASL_PLAINTEXT sasl.username=a mqtt.tls=true ssl.ca.location=a",
    ],
)
def test_one_file_configures_both_brokers(read_properties, warnings, scheme, content):
    assert len(read_properties(content.replace(" ", "\n"), scheme)) == 4
    assert not warnings


def test_a_pipe_configures_both_the_source_and_the_sink():
    read_end, write_end = os.pipe()
    with open(read_end), open(write_end, "w") as pipe:
        pipe.write("security.protocol=SSL")
        pipe.close()
        for _ in range(2):
            assert Address.from_url("kafka://127.0.0.1/t", f"/dev/fd/{read_end}").properties


def test_enabled_protocols_can_require_tls_1_3():
    context = create_tls_context({"ssl.enabled.protocols": "TLSv1.3"})
    assert context.minimum_version == ssl.TLSVersion.TLSv1_3
