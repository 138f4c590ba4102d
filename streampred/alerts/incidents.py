"""The open incidents of a stream, and the alerts that announce their starts and ends."""

import hashlib
from collections import deque
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np

from streampred.alerts.subjects import list_nodes
from streampred.data import Alert, AlertKind, AlertStatus, Names, State, decode_pair_ids
from streampred.event_time import MAX_TIME_US
from streampred.native import Int64s
from streampred.times import TimeStyle, format_rounded_duration


@dataclass
class Incident:
    kind: AlertKind
    u: int  # `u` and `v` are the keys of the subject that it is reported for
    v: int
    observed: int
    expected: float
    id: str = ""
    serial: int = 0  # by which the rows of its subjects refer to it
    opened_us: int = 0
    active_until_us: int = 0  # the end of the latest window with evidence of it
    expiry_us: int = MAX_TIME_US  # when it ends without further evidence
    is_usually_active: bool = False  # whether its subject was forecast to have links
    has_grown: bool = False  # whether a burst has joined it since it opened
    subject_count: int = 0  # for many missing subjects: how many more must return to end it

    @property
    def nodes(self) -> tuple[int, ...]:
        return list_nodes(self.u, self.v)


class _Notice(NamedTuple):
    """An alert in node keys. A checkpoint stores it as a list."""

    id: str
    time_us: int
    kind: AlertKind
    status: AlertStatus
    nodes: tuple[int, ...]
    observed: int
    expected: float
    reason: str


class IncidentLog:
    def __init__(self) -> None:
        self.by_serial: dict[int, Incident] = {}
        self._notices: deque[_Notice] = deque()
        self.opened_count = 0

    def __iter__(self) -> Iterator[Incident]:
        """Iterate over the open incidents, which may be resolved meanwhile."""
        return iter(list(self.by_serial.values()))

    @property
    def has_alerts(self) -> bool:
        return bool(self._notices)

    def open_incident(
        self, incident: Incident, time_us: int, window_end_us: int, reason: str
    ) -> Incident:
        identity = f"{incident.kind} {incident.nodes} {window_end_us}"
        incident.id = hashlib.blake2b(identity.encode(), digest_size=12).hexdigest()
        incident.serial = self.opened_count = self.opened_count + 1
        incident.opened_us, incident.active_until_us = time_us, window_end_us
        self.by_serial[incident.serial] = incident
        self._add_notice(incident, time_us, "open", reason)
        return incident

    def resolve_incident(self, incident: Incident, time_us: int, outcome: str) -> None:
        del self.by_serial[incident.serial]
        duration = format_rounded_duration(time_us - incident.opened_us)
        self._add_notice(incident, time_us, "resolved", f"{outcome} after {duration}")

    def pop_alert(self, names: Names, style: TimeStyle, directed: bool) -> Alert:
        notice = self._notices.popleft()
        keys = np.array(notice.nodes, np.int64)
        u, v, *_ = *names.decode_list(keys), None, None
        if v is not None:  # in the order that forecasts have
            [u], [v] = decode_pair_ids(names, keys[:1], keys[1:], directed)
        return Alert(*notice[:4], u, v, *notice[5:], notice.nodes, style)

    def get_node_keys(self) -> Int64s:
        return np.array([*item.nodes for item in (*self, *self._notices)], np.int64)

    def erase_nodes(self, node_keys: Int64s) -> None:
        """Drop the incidents of these nodes, and their alerts, without a further alert."""
        erased = set(node_keys.tolist())
        self.by_serial = {item.serial: item for item in self if erased.isdisjoint(item.nodes)}
        self._notices = deque(item for item in self._notices if erased.isdisjoint(item.nodes))

    def export_state(self) -> State:
        return {
            "open": [asdict(incident) for incident in self],
            "notices": [notice._asdict() for notice in self._notices],
            "opened_count": self.opened_count,
        }

    def import_state(self, state: State) -> None:
        self.by_serial = {fields["serial"]: Incident(**fields) for fields in state["open"]}
        self._notices = deque(_Notice(**fields) for fields in state["notices"])
        self.opened_count = state["opened_count"]

    def _add_notice(
        self, incident: Incident, time_us: int, status: AlertStatus, reason: str
    ) -> None:
        counts = incident.observed, round(incident.expected, 3)
        self._notices.append(
            _Notice(incident.id, time_us, incident.kind, status, incident.nodes, *counts, reason)
        )


def format_count(count: float, noun: str = "") -> str:
    """Format an observed or expected count for a reason.

    >>> format_count(1, "link"), format_count(1234.5, "link"), format_count(0.004)
    ('1 link', '1,234 links', 'under 0.01')
    """
    number = f"{count:,.0f}" if count >= 10 else f"{count:.2g}" if count >= 0.01 else "under 0.01"
    return f"{number} {noun}{'' if count == 1 else 's'}" if noun else number
