"""Translates Java's and librdkafka's security properties to kafka-python options."""

import logging
import re
from typing import Any
from urllib.parse import quote_plus

from streampred.errors import InputError
from streampred_connectors.address import create_tls_context
lazy from streampred_connectors.kafka.oauth import TokenProvider

_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "GSSAPI")
_JAAS_OPTION_PATTERN = re.compile(r"""([\w.-]+)\s*=\s*(?:(["'])((?:\\.|[^\\])*?)\2|([^\s;]+))""")
# At DEBUG level, these log the client's options or its authentication requests.
_CREDENTIAL_LOGGERS = ("kafka.admin.client", "kafka.net.connection", "kafka.protocol.parser")


def translate_properties(properties: dict[str, str]) -> dict[str, Any]:
    """Return the kafka-python options for Java or librdkafka client `properties`."""
    protocol = properties.get("security.protocol", "PLAINTEXT").upper()
    if protocol not in _PROTOCOLS:
        raise InputError(f"security.protocol must be one of {', '.join(_PROTOCOLS)}")
    options: dict[str, Any] = {
        "security_protocol": protocol,
        "client_id": properties.get("client.id", "streampred"),
    }
    if protocol.endswith("SSL"):
        context = create_tls_context(properties)
        options |= {"ssl_context": context, "ssl_check_hostname": context.check_hostname}
    if protocol.startswith("SASL"):
        options |= _get_sasl_options(properties)
        for name in _CREDENTIAL_LOGGERS:
            logging.getLogger(name).addFilter(_is_above_debug)
    return options


def _is_above_debug(record: logging.LogRecord) -> bool:
    return record.levelno > logging.DEBUG


def _get_sasl_options(properties: dict[str, str]) -> dict[str, Any]:
    mechanism = (_get_value(properties, "sasl.mechanism", "sasl.mechanisms") or "PLAIN").upper()
    if mechanism not in _MECHANISMS:
        raise InputError(f"sasl.mechanism must be one of {', '.join(_MECHANISMS)}")
    values = properties | _parse_jaas_options(properties.get("sasl.jaas.config", ""))
    options: dict[str, Any] = {"sasl_mechanism": mechanism}
    if mechanism == "GSSAPI":
        options["sasl_kerberos_service_name"] = values.get("sasl.kerberos.service.name", "kafka")
    elif mechanism == "OAUTHBEARER":
        options["sasl_oauth_token_provider"] = _create_token_provider(values)
    else:
        for field in ("username", "password"):
            options[f"sasl_plain_{field}"] = _require_value(
                values, f"sasl.{field}", f"sasl.plain.{field}", f"jaas:{field}"
            )
    return options


def _parse_jaas_options(config: str) -> dict[str, str]:
    """Return the options of a JAAS login module, with "jaas:" before each name.

    >>> _parse_jaas_options('Module required username=ann password="a b";')
    {'jaas:username': 'ann', 'jaas:password': 'a b'}
    """
    return {
        f"jaas:{name}": re.sub(r"\\(.)", r"\1", quoted_value) or bare_value
        for name, _, quoted_value, bare_value in _JAAS_OPTION_PATTERN.findall(config)
    }


def _create_token_provider(values: dict[str, str]) -> TokenProvider:
    prefix = "sasl.oauthbearer"
    if values.get(f"{prefix}.grant.type", "client_credentials") != "client_credentials":
        raise InputError(f"{prefix}.grant.type must be client_credentials")
    url = _require_value(values, f"{prefix}.token.endpoint.url")
    credentials = [
        _require_value(
            values,
            f"{prefix}.client.{field}",
            f"{prefix}.client.credentials.client.{field}",
            f"jaas:client{field.title()}",
        )
        for field in ("id", "secret")
    ]
    if values.get(f"{prefix}.header.urlencode", "").lower() == "true":
        credentials = list(map(quote_plus, credentials))
    extensions = dict(re.findall(r"(\w+)\s*=\s*([^,]*)", values.get(f"{prefix}.extensions", "")))
    extensions |= {
        name.removeprefix("jaas:extension_"): value
        for name, value in values.items()
        if name.startswith("jaas:extension_")
    }
    ca_path = _get_value(values, "https.ca.location", "jaas:ssl.truststore.location")
    return TokenProvider(
        url,
        ":".join(credentials),
        _get_value(values, f"{prefix}.scope", "jaas:scope"),
        extensions,
        create_tls_context({"ssl.ca.location": ca_path} if ca_path else {}),
    )


def _get_value(values: dict[str, str], *names: str) -> str | None:
    return next(filter(None, map(values.get, names)), None)


def _require_value(values: dict[str, str], *names: str) -> str:
    if value := _get_value(values, *names):
        return value
    alternative = ", or sasl.jaas.config" if names[-1].startswith("jaas:") else ""
    raise InputError(f"the client properties need {names[0]}{alternative}")
