"""The record of published alerts, which decides whether a processor's alert is new.

A processor repeats alerts: after a crash, after a rollback, and when its committed scheduler
reaches those of a provisional fork. It may also never confirm a fork's alert, and a journal does
not recreate forks. So only the record of what was published can tell which rows are due.
"""

from collections.abc import Callable, Collection
from copy import replace
from dataclasses import dataclass, field
from typing import NamedTuple

from streampred.data import Alert
from streampred.protocols.alert_history import AlertHistory

_MAX_RETIRED_KEYS = 1000
_WITHDRAWN = "withdrawn, because links that arrived later do not confirm it"
_RETIRED = "ended, because its key was retired"
_ERASED = "ended, because its node was erased"
_DISABLED = "ended, because alerts were turned off"


class AlertProgress(NamedTuple):
    """The state of a stream's committed detector, after all the alerts that precede this."""

    stream_key: str | None
    rollback_count: int
    closed_us: int  # the latest boundary that it has processed
    settled_us: int  # an alert before this time can only be a repetition
    open_ids: frozenset[str]
    has_retired: bool = False

    def is_after_alert(self, alert: Alert) -> bool:
        """During a replay, a key that has returned may already have later alerts."""
        return alert.key == self.stream_key and alert.time_us <= self.closed_us


class ExpiredNodes(NamedTuple):
    """The nodes that the retention time has erased.

    The processor's next output is already made, so its state must not be exported before that one.
    """

    stream_key: str | None
    time_us: int
    node_keys: frozenset[int]

    def affects_alert(self, alert: Alert) -> bool:
        """During a replay, a later alert may be open already. It is about a node that returned."""
        is_earlier = alert.key == self.stream_key and alert.time_us <= self.time_us
        return is_earlier and has_any_node(alert, self.node_keys)


AlertEvent = Alert | AlertProgress | ExpiredNodes


@dataclass
class PublishedIncident:
    alert: Alert  # as it was published
    rollback_count: int | None = None  # of the first progress after it

    def is_decided_by(self, progress: AlertProgress) -> bool:
        """Return whether the detector has passed the last time at which it could open this."""
        # Other kinds open inside a window, and may do so later if that window has other links.
        is_inclusive = self.alert.kind == "missing" or progress.has_retired
        reached = progress.rollback_count, progress.closed_us + is_inclusive
        return reached > (self.rollback_count, self.alert.time_us)


@dataclass
class StreamIncidents:
    closed_us: int  # this and the following are as in `AlertProgress`
    settled_us: int = -(2**62)
    open_incidents: dict[str, PublishedIncident] = field(default_factory=dict)  # by id
    resolved_times_us: dict[str, int] = field(default_factory=dict)  # by id, until settled


@dataclass
class AlertLedger:
    """Adds each incident to `pending` once as open, and then once as resolved."""

    streams: dict[str | None, StreamIncidents] = field(default_factory=dict)  # by stream key
    pending: list[Alert] = field(default_factory=list)  # the consumer removes what it delivers
    incident_count: int = 0

    def __post_init__(self) -> None:
        # It is not a field, because a checkpoint stores it but a journal entry does not.
        self.history = AlertHistory(self._list_open_alerts())

    def add_event(self, event: AlertEvent) -> None:
        if isinstance(event, AlertProgress):
            self._apply_progress(event)
        elif isinstance(event, ExpiredNodes):
            self._end_expired_incidents(event)
        elif event.status == "open":
            self._open_incident(event)
        elif event.key in self.streams and event.id in self.streams[event.key].open_incidents:
            self._resolve_incident(event)

    def erase_nodes(self, node_keys: Collection[int], stream_key: str | None = None) -> bool:
        """End the nodes' incidents in one key or in all, and return whether any alert had them."""

        def is_affected(alert: Alert) -> bool:
            return stream_key in (None, alert.key) and has_any_node(alert, node_keys)

        for alert in filter(is_affected, self._list_open_alerts()):
            self._end_incident(alert, _ERASED)
        self.history.erase_incidents(is_affected)
        return self.erase_pending_names(is_affected)

    def erase_pending_names(self, is_affected: Callable[[Alert], bool]) -> bool:
        """Return whether any pending alert was affected."""
        was_present = any(map(is_affected, self.pending))
        self.pending[:] = [
            _drop_nodes(alert) if is_affected(alert) else alert for alert in self.pending
        ]
        return was_present

    def end_incidents(self) -> None:
        """End all incidents without their names, which no detector is left to expire."""
        for alert in self._list_open_alerts():
            self._end_incident(_drop_nodes(alert), _DISABLED)
        self.history.erase_incidents(lambda _: True)

    def prune_retired_keys(self, live_keys: Collection[str | None]) -> None:
        """Keep only the latest retired keys, whose alerts an older checkpoint would repeat."""
        streams = self.streams
        if len(streams) <= len(live_keys) + _MAX_RETIRED_KEYS:
            return
        retired = [key for key in streams if not (key in live_keys or streams[key].open_incidents)]
        for key in sorted(retired, key=lambda key: streams[key].closed_us)[:-_MAX_RETIRED_KEYS]:
            del streams[key]

    def _list_open_alerts(self) -> list[Alert]:
        streams = self.streams.values()
        return [item.alert for stream in streams for item in stream.open_incidents.values()]

    def _end_expired_incidents(self, expired: ExpiredNodes) -> None:
        if stream := self.streams.get(expired.stream_key):
            stream.closed_us = expired.time_us
            for incident in list(stream.open_incidents.values()):
                if expired.affects_alert(incident.alert):
                    self._end_incident(_drop_nodes(incident.alert), _ERASED)
        self.history.erase_incidents(expired.affects_alert)

    def _apply_progress(self, progress: AlertProgress) -> None:
        if (stream := self.streams.get(progress.stream_key)) is None:
            return
        stream.closed_us = progress.closed_us
        for incident in list(stream.open_incidents.values()):
            if incident.rollback_count is None:
                incident.rollback_count = progress.rollback_count
            if incident.alert.id not in progress.open_ids and incident.is_decided_by(progress):
                self._end_incident(incident.alert, _RETIRED if progress.has_retired else _WITHDRAWN)
        if progress.has_retired:
            self.history.erase_incidents(progress.is_after_alert)
        stream.settled_us = settled_us = max(stream.settled_us, progress.settled_us)
        stream.resolved_times_us = {
            id_: time_us
            for id_, time_us in stream.resolved_times_us.items()
            if time_us >= settled_us
        }

    def _open_incident(self, alert: Alert) -> None:
        stream = self.streams.setdefault(alert.key, StreamIncidents(alert.time_us))
        is_known = alert.id in stream.open_incidents or alert.id in stream.resolved_times_us
        if not is_known and alert.time_us >= stream.settled_us:
            stream.open_incidents[alert.id] = PublishedIncident(alert)
            self._add_pending(alert)
            self.incident_count += 1

    def _end_incident(self, alert: Alert, reason: str) -> None:
        time_us = self.streams[alert.key].closed_us
        self._resolve_incident(replace(alert, status="resolved", time_us=time_us, reason=reason))

    def _resolve_incident(self, resolution: Alert) -> None:
        stream = self.streams[resolution.key]
        time_us = max(resolution.time_us, stream.open_incidents.pop(resolution.id).alert.time_us)
        stream.resolved_times_us[resolution.id] = time_us
        self._add_pending(replace(resolution, time_us=time_us))

    def _add_pending(self, alert: Alert) -> None:
        self.pending.append(alert)
        self.history.add_alerts([alert])


def has_any_node(alert: Alert, node_keys: Collection[int]) -> bool:
    return any(node_key in node_keys for node_key in alert.node_keys)


def _drop_nodes(alert: Alert) -> Alert:
    return replace(alert, u=None, v=None, node_keys=())
