"""The open and the recently resolved incidents of each stream, for the server."""

from collections.abc import Callable, Iterable

from streampred.data import Alert
from streampred.protocols.updates import IncidentRecord

MAX_RESOLVED_INCIDENTS = 500  # of all streams together, since each checkpoint has them


class AlertHistory:
    """Adding the same alerts again has no effect, so a journal can be replayed into it."""

    def __init__(self, alerts: Iterable[Alert] = ()) -> None:
        self._open: dict[str, IncidentRecord] = {}  # by id, which is unique across streams
        self._resolved: dict[str, IncidentRecord] = {}  # in order of resolution
        self._changed_keys: set[str | None] = set()
        self.add_alerts(alerts)

    def add_alerts(self, alerts: Iterable[Alert]) -> None:
        for alert in alerts:
            if alert.status == "open" and alert.id not in self._resolved:
                self._open[alert.id] = IncidentRecord(alert)
            elif record := self._open.pop(alert.id, None):
                self._resolved[alert.id] = record._replace(resolution=alert)
            self._changed_keys.add(alert.key)
            if len(self._resolved) > MAX_RESOLVED_INCIDENTS:
                oldest = self._resolved.pop(next(iter(self._resolved)))
                self._changed_keys.add(oldest.opening.key)

    def erase_incidents(self, is_affected: Callable[[Alert], bool]) -> None:
        """Drop the incidents for whose opening alert `is_affected` is true."""
        for records in (self._open, self._resolved):
            for opening, _ in [item for item in records.values() if is_affected(item.opening)]:
                del records[opening.id]
                self._changed_keys.add(opening.key)

    def list_alerts(self) -> list[Alert]:
        """Return the alerts from which the constructor restores this history."""
        return [*filter(None, record) for record in self._list_records()]

    def collect_changes(self) -> dict[str | None, list[IncidentRecord]]:
        """Return all incidents of each stream that has changed since the previous call."""
        changes: dict[str | None, list[IncidentRecord]] = {key: [] for key in self._changed_keys}
        for record in self._list_records() if changes else ():
            if record.opening.key in changes:
                changes[record.opening.key].append(record)
        self._changed_keys = set()
        return changes

    def _list_records(self) -> list[IncidentRecord]:
        return [*self._resolved.values(), *self._open.values()]
