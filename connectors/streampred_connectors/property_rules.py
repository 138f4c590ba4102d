"""The supported client properties, and the rules that keep a security setting from being unused."""

import difflib
import re
from collections.abc import Mapping

# Spellings from Java's client, librdkafka and kafka-python. The first ones are documented.
CA_NAMES = ("ssl.ca.location", "ssl.truststore.location", "ssl.cafile")
CERTIFICATE_NAMES = ("ssl.certificate.location", "ssl.keystore.location", "ssl.certfile")
KEY_NAMES = ("ssl.key.location", "ssl.keyfile")
KEY_PASSWORD_NAMES = ("ssl.key.password", "ssl.password")
_LOGIN_NAMES = ("sasl.username", "sasl.password", "sasl.plain.username", "sasl.plain.password")
_OAUTH_NAMES = (
    "sasl.oauthbearer.method",
    "sasl.oauthbearer.token.endpoint.url",
    "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.secret",
    "sasl.oauthbearer.client.credentials.client.id",
    "sasl.oauthbearer.client.credentials.client.secret",
    "sasl.oauthbearer.scope",
    "sasl.oauthbearer.extensions",
    "sasl.oauthbearer.grant.type",
    "sasl.oauthbearer.header.urlencode",
    "https.ca.location",
)
_SECURITY_NAMES = (
    "security.protocol",
    "mqtt.tls",
    "mqtt.username",
    "mqtt.password",
    "sasl.mechanism",
    "sasl.mechanisms",
    "sasl.jaas.config",
    "sasl.kerberos.service.name",
    "sasl.login.callback.handler.class",
    "ssl.enabled.protocols",
    "ssl.endpoint.identification.algorithm",
    "ssl.keystore.type",
    "ssl.truststore.type",
    *CA_NAMES,
    *CERTIFICATE_NAMES,
    *KEY_NAMES,
    *KEY_PASSWORD_NAMES,
    *_LOGIN_NAMES,
    *_OAUTH_NAMES,
)
SUPPORTED_NAMES = frozenset({"client.id", "group.id", "mqtt.client.id", *_SECURITY_NAMES})

# Other clients' settings that mention security, but whose omission does not weaken a connection.
_HARMLESS_PATTERN = re.compile(
    r"ssl\.(protocol|(key|trust)store\.password|(key|trust)manager\.algorithm|check\.hostname)"
    r"|enable\.ssl\.certificate\.verification"
    r"|sasl\.login\.(refresh|retry|connect|read)\..*|sasl\.kerberos\.(min\.time|ticket)\..*"
    r"|(schema\.registry|basic\.auth|bearer\.auth|(key|value)\.converter)\..*"
)
_SECURITY_WORD_PATTERN = re.compile(
    r"secur|sasl|passw|username|(key|trust)store|jaas|oauth|kerberos|certif|credential|encrypt"
    r"|\b(ssl|m?tls|tsl|auth\w*|ca|cafile|certs?|user|pass|pwd|psk|secret|token)\b|^(ssl|tls)"
)
_EMBEDDED_SETTING_PATTERN = re.compile(r"(security.protocol|mqtt.tls)\W*[=:]", re.IGNORECASE)
_MIN_SIMILARITY = 0.8


def find_problem(name: str, spelling: str, value: str) -> str | None:
    """Return why a property must be refused, if it must. `name` is the normalised `spelling`."""
    if embedded := _EMBEDDED_SETTING_PATTERN.search(value):
        return f"has {embedded[1]} in its value: give each property its own line"
    if name in SUPPORTED_NAMES or _HARMLESS_PATTERN.fullmatch(name):
        return None
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", spelling)).lower()
    similarity, nearest_name = max(
        (difflib.SequenceMatcher(None, words.replace(" ", "."), valid_name).ratio(), valid_name)
        for valid_name in _SECURITY_NAMES
    )
    if value.upper() in ("SSL", "SASL_SSL", "SASL_PLAINTEXT"):
        nearest_name = "security.protocol"
    elif similarity < _MIN_SIMILARITY and not _SECURITY_WORD_PATTERN.search(words):
        return None
    return (
        "resembles a security setting, but is not supported: correct or remove it."
        f" The nearest supported property is {nearest_name}"
    )


def is_mqtt_tls_enabled(properties: Mapping[str, str]) -> bool:
    return properties.get("mqtt.tls", "false").lower() != "false"


def find_conflict(properties: Mapping[str, str], scheme: str) -> str | None:
    """Describe a security setting that a `scheme` connection would leave unused, if there is one.

    One file may configure both Kafka and MQTT, so a setting that either of them uses is accepted.
    """

    def find_name(*prefixes: str) -> str | None:
        names = (name for name, value in properties.items() if value and name.startswith(prefixes))
        return next(names, None)

    protocol = properties.get("security.protocol", "PLAINTEXT").upper()
    has_kafka_tls = not protocol.endswith("PLAINTEXT")
    has_mqtt_tls = is_mqtt_tls_enabled(properties)
    if scheme == "mqtt" and has_kafka_tls and "mqtt.tls" not in properties:
        return (
            "security.protocol applies only to Kafka: add mqtt.tls=true, or mqtt.tls=false to"
            " connect to MQTT in plaintext"
        )
    if scheme == "kafka" and has_mqtt_tls and "security.protocol" not in properties:
        return (
            "mqtt.tls applies only to MQTT: add security.protocol=SSL, or"
            " security.protocol=PLAINTEXT to connect to Kafka in plaintext"
        )
    mechanism = properties.get("sasl.mechanism", properties.get("sasl.mechanisms", "")).upper()
    is_mqtt = scheme == "mqtt"
    # Each entry is a setting that is present, whether it takes effect, and what it requires.
    for name, is_used, requirement in (
        (
            find_name("ssl."),
            has_kafka_tls or has_mqtt_tls or scheme == "https",
            "mqtt.tls=true" if is_mqtt else "security.protocol=SSL or SASL_SSL",
        ),
        (
            find_name("sasl."),
            protocol.startswith("SASL"),
            "security.protocol=SASL_SSL or SASL_PLAINTEXT"
            + (", and applies only to Kafka: use mqtt.username and mqtt.password" * is_mqtt),
        ),
        (find_name(*_OAUTH_NAMES), mechanism == "OAUTHBEARER", "sasl.mechanism=OAUTHBEARER"),
        (
            find_name(*_LOGIN_NAMES),
            mechanism not in ("OAUTHBEARER", "GSSAPI"),
            "sasl.mechanism=PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512",
        ),
        (
            find_name(*KEY_NAMES, *KEY_PASSWORD_NAMES),
            find_name(*CERTIFICATE_NAMES),
            "ssl.certificate.location",
        ),
        (find_name("mqtt.password"), find_name("mqtt.username"), "mqtt.username"),
    ):
        if name and not is_used:
            return f"{name} would be unused: it requires {requirement}"
    return None
