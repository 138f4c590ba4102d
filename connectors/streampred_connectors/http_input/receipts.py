"""The outcome of each request, and its storage under the request's idempotency key."""

import hashlib
from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import msgspec

from streampred.data.position_log import MAX_LOG_CHARACTERS, MAX_LOG_LINES

_KEY_DIGEST_BYTES = 12

type _StoredFields = tuple[int, int, int, dict[str, list[int]]]


def hash_key(idempotency_key: str) -> str:
    """Only this digest is stored, because a key may contain a node id."""
    return hashlib.blake2b(idempotency_key.encode(), digest_size=_KEY_DIGEST_BYTES).hexdigest()


@dataclass(slots=True)
class Receipt:
    """It holds no value of any row, so `forget` has nothing to erase in it."""

    body_checksum: int
    row_count: int
    accepted_count: int
    reasons: dict[int, str]  # by the index of the rejected row

    @classmethod
    def from_text(cls, text: str) -> Self:
        fields: _StoredFields = msgspec.json.decode(text)
        reasons = {**dict.fromkeys(indices, reason) for reason, indices in fields[3].items()}
        return cls(*fields[:3], reasons)

    def to_text(self) -> str:
        indices_by_reason = defaultdict(list)
        for index, reason in self.reasons.items():
            indices_by_reason[reason].append(index)
        fields = self.body_checksum, self.row_count, self.accepted_count, indices_by_reason
        return msgspec.json.encode(fields).decode()

    def format_response(self) -> bytes:
        return msgspec.json.encode(
            {
                "accepted": self.accepted_count,
                "ignored": self.row_count - self.accepted_count - len(self.reasons),
                "rejected": [
                    {"index": index, "reason": reason}
                    for index, reason in sorted(self.reasons.items())
                ],
            }
        )


class ReceiptStore:
    """The latest receipts by key digest, within the limits of the log that makes them durable."""

    def __init__(self, log_lines: Iterable[str]) -> None:
        self._lines: OrderedDict[str, str] = OrderedDict()
        self._character_count = 0
        for line in log_lines:
            self._add_line(line)

    def find_receipt(self, key_digest: str) -> Receipt | None:
        line = self._lines.get(key_digest)
        return Receipt.from_text(line.removeprefix(key_digest)) if line else None

    def save_receipt(self, key_digest: str, receipt: Receipt) -> str:
        """Add or replace the key's receipt, and return its line for the log."""
        self._add_line(line := key_digest + receipt.to_text())
        return line

    def _add_line(self, line: str) -> None:
        lines, key_digest = self._lines, line[: 2 * _KEY_DIGEST_BYTES]
        self._character_count += len(line) - len(lines.pop(key_digest, ""))
        lines[key_digest] = line
        while len(lines) > MAX_LOG_LINES or self._character_count > MAX_LOG_CHARACTERS:
            self._character_count -= len(lines.popitem(last=False)[1])
