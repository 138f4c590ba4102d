"""Removes secrets from messages."""

import re
lazy from urllib.parse import unquote

REDACTED = "***"

# The host may be a `${NAME}` reference that includes the scheme.
URL_PATTERN = re.compile(
    r"(?P<scheme>\w+://)?(?:(?P<user_info>[^/]*)@)?(?P<host>[^/?#]*)(?P<resource>.*)", re.DOTALL
)

_MIN_SECRET_LENGTH = 4  # replacing a shorter value, such as 1, would corrupt every message
_MIN_SUBSTRING_LENGTH = 8  # a shorter secret is replaced only where it is not part of a word


def is_http_url(value: object) -> bool:
    return isinstance(value, str) and value.lstrip().lower().startswith(("http://", "https://"))


def split_url(url: str) -> dict[str, str]:
    """Return the groups of `URL_PATTERN`. Unlike `urlsplit`, this accepts a malformed URL."""
    match = URL_PATTERN.fullmatch(url.strip())
    assert match
    return match.groupdict("")


class Redactor:
    """Replaces each registered secret.

    >>> redactor = Redactor()
    >>> redactor.add_url("https://ann:secret@example.org/hooks/42")
    >>> redactor.redact_text("https://ann:secret@example.org/hooks/42 refused secret")
    'https://***@example.org/*** refused ***'
    """

    def __init__(self) -> None:
        self._replacements: dict[str, str] = {}

    def add_secret(self, secret: str, replacement: str = REDACTED) -> None:
        if len(secret) >= _MIN_SECRET_LENGTH:
            # Messages also contain values as `repr` escapes them.
            self._replacements |= dict.fromkeys([secret, repr(secret)[1:-1]], replacement)

    def add_url(self, value: object) -> None:
        """Register the user info, path and query of `value`, if it is an http(s) URL."""
        if not is_http_url(value):
            return
        parts = split_url(str(value))
        password = parts["user_info"].partition(":")[2]
        path, _, query = parts["resource"].partition("?")
        for secret in (parts["user_info"], password, unquote(password), query):
            self.add_secret(secret)
        for secret in (parts["resource"], path):
            self.add_secret(secret, f"/{REDACTED}")

    def redact_text(self, text: str) -> str:
        if not self._replacements:
            return text
        secrets = sorted(self._replacements, key=len, reverse=True)
        pattern = "|".join(map(_create_pattern, secrets))
        return re.sub(pattern, lambda match: self._replacements[match[0]], text)


def _create_pattern(secret: str) -> str:
    if len(secret) >= _MIN_SUBSTRING_LENGTH:
        return re.escape(secret)
    return (r"\b" if secret[0].isalnum() else "") + re.escape(secret) + r"(?!\w)"
