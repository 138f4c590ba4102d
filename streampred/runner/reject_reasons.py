"""Counts of the reasons for which a run has rejected records."""

import re
from collections import Counter
from collections.abc import Iterable

from streampred.data import RejectedRecord

_MAX_REASONS = 10
# The reason for a file's row quotes the bad value after its role, as in "time 'x' is not a time".
_QUOTED_VALUE = re.compile(r"""(?:^|(?<=: ))(\w+) (?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")


class RejectReasons:
    def __init__(self) -> None:
        self._counts: dict[str, int] = {}  # least recent first

    def add_records(self, records: Iterable[RejectedRecord]) -> None:
        counts = Counter(_QUOTED_VALUE.sub(r"the \1", record.reason) for record in records)
        for reason, count in reversed(counts.most_common(_MAX_REASONS)):
            self._counts[reason] = self._counts.pop(reason, 0) + count
        self._counts = dict(list(self._counts.items())[-_MAX_REASONS:])

    def list_reasons(self) -> list[tuple[str, int]]:
        """Return each reason with its count, starting with the latest batch's commonest."""
        return list(reversed(self._counts.items()))
