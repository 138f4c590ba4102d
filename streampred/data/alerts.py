"""An alert: the start or the end of an incident."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from streampred.times import TimeStyle

type AlertKind = Literal["new", "burst", "missing"]
type AlertStatus = Literal["open", "resolved"]


@dataclass(frozen=True, slots=True)
class Alert:
    """An incident has one alert with the status "open", and later one with "resolved".

    Attributes:
        id: Identifies the incident.
        time: The event time at which the alert was raised, in the style of the input.
        u: The node, or the source of the pair. It is None for the whole stream.
        v: The target of the pair. It is None for a node or the whole stream.
        observed: The number of links, or of distinct partners if `reason` says so.
        expected: The forecast of that number.
        reason: One line of text, which names no node.
        key: The stream key, in a keyed run.
    """

    id: str
    time_us: int
    kind: AlertKind
    status: AlertStatus
    u: Any
    v: Any
    observed: int
    expected: float
    reason: str
    node_keys: tuple[int, ...] = field(default=(), repr=False)
    style: TimeStyle = field(default_factory=TimeStyle, repr=False)
    key: str | None = None

    @property
    def time(self) -> float | datetime:
        return self.style.convert_time(self.time_us)
