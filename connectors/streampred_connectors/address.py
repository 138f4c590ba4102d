"""Broker URLs, and the client properties that hold their credentials and TLS settings."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
lazy import ssl

from streampred.errors import InputError
lazy from streampred_connectors import property_rules
lazy from streampred_connectors.client_properties import read_client_properties

CONNECT_TIMEOUT_S = 60  # long enough for a broker to start

_DEFAULT_PORTS = frozendict(kafka=9092, mqtt=1883)
_TOPIC_PATTERNS = frozendict(kafka=r"[A-Za-z0-9._-]{1,249}", mqtt=r"[^\0?]+")
_HOST_PATTERN = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+)(?::(\d{1,5}))?")
_LOOPBACK_PATTERN = re.compile(r"^(localhost|127\.0\.0\.1|::1)$")


class BrokerError(OSError):
    """A broker is unreachable, or failed a request."""


def is_url(target: object) -> bool:
    return isinstance(target, str) and "://" in target


@dataclass(frozen=True)
class Address:
    """A parsed broker URL with its client properties.

    >>> Address.from_url("kafka://a,b:9093/links").hosts
    (('a', 9092), ('b', 9093))
    """

    scheme: str
    hosts: tuple[tuple[str, int], ...]
    topic: str
    properties: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    @staticmethod
    def from_url(url: str, client_properties: str | os.PathLike[str] | None = None) -> Address:
        """Parse `url` and a properties file. Errors omit `url`, which may contain a password."""
        scheme, _, remainder = url.partition("://")
        authority, _, topic = remainder.partition("/")
        if (scheme := scheme.lower()) not in _DEFAULT_PORTS:
            raise InputError("a URL must start with kafka:// or mqtt://")
        if "@" in authority or "?" in remainder:
            raise InputError(
                "a URL cannot contain credentials or options: put them in --client-properties"
            )
        matches = list(map(_HOST_PATTERN.fullmatch, authority.split(",")))
        hosts = tuple(
            (match[1].strip("[]"), int(match[2] or _DEFAULT_PORTS[scheme]))
            for match in matches
            if match
        )
        are_hosts_valid = all(matches) and all(0 < port < 1 << 16 for _, port in hosts)
        if not are_hosts_valid or not re.fullmatch(_TOPIC_PATTERNS[scheme], topic):
            raise InputError(f"write the URL as {scheme}://HOST:PORT/TOPIC")
        properties = (
            read_client_properties(Path(client_properties), scheme) if client_properties else {}
        )
        return Address(scheme, hosts, topic, properties)

    @property
    def servers(self) -> list[str]:
        return [
            f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in self.hosts
        ]

    def is_same_topic(self, other: Address) -> bool:
        """Return whether `other` has this topic and shares a host. All loopback names are equal."""
        hosts, other_hosts = (
            {(_LOOPBACK_PATTERN.sub("", host.lower()), port) for host, port in address.hosts}
            for address in (self, other)
        )
        return (self.scheme, self.topic) == (other.scheme, other.topic) and bool(
            hosts & other_hosts
        )

    def __str__(self) -> str:
        return f"{self.scheme}://{','.join(self.servers)}/{self.topic}"


def create_tls_context(properties: dict[str, str]) -> ssl.SSLContext:
    """Return a context for the `ssl.*` `properties`. Certificates and keys must be PEM files."""

    def get_property(names: tuple[str, ...]) -> str | None:
        return next(filter(None, map(properties.get, names)), None)

    try:
        context = ssl.create_default_context(cafile=get_property(property_rules.CA_NAMES))
        if certificate := get_property(property_rules.CERTIFICATE_NAMES):
            # With an empty password, OpenSSL fails instead of prompting.
            password = get_property(property_rules.KEY_PASSWORD_NAMES) or ""
            context.load_cert_chain(certificate, get_property(property_rules.KEY_NAMES), password)
    except OSError as error:
        raise InputError(
            f"cannot load the certificates or the key in the client properties ({error.strerror}):"
            " they must be PEM files, not JKS or PKCS12"
        ) from None
    algorithm = properties.get("ssl.endpoint.identification.algorithm", "https")
    context.check_hostname = algorithm.lower() not in ("", "none")
    if properties.get("ssl.enabled.protocols", "").upper() == "TLSV1.3":
        context.minimum_version = ssl.TLSVersion.TLSv1_3  # the default minimum is 1.2
    return context
