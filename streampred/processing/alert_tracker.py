"""The conversion of one stream's alerts to the events that an `AlertLedger` needs."""

import hashlib
from collections.abc import Collection, Iterator
from copy import replace

from streampred.data import Alert, State
from streampred.event_time import MAX_TIME_US, MIN_TIME_US, EventClock
from streampred.processing.window_scheduler import WindowEvents, WindowScheduler
from streampred.protocols import AlertEvent, AlertProgress, ExpiredNodes, has_any_node


class AlertTracker:
    """Labels alerts with the stream key, and reports the progress of the committed detector."""

    def __init__(self) -> None:
        self.stream_key: str | None = None
        self._withheld: list[Alert] = []
        self._latest_us = MIN_TIME_US  # of the committed scheduler's latest alert
        self._reported: tuple[int, int] | None = None  # the rollback count and the boundary

    def queue_alert(self, alert: Alert, is_committed: bool = True) -> None:
        self._withheld.append(alert)
        self._reported = None
        if is_committed:
            self._latest_us = alert.time_us

    def release_alerts(self) -> Iterator[Alert]:
        while self._withheld:
            alert = self._withheld.pop(0)
            yield replace(alert, id=self._label_id(alert.id), key=self.stream_key)

    def emit_expiries(self, scheduler: WindowScheduler) -> Iterator[ExpiredNodes]:
        expiries = scheduler.stream_state.expiries
        while expiries:
            time_us, keys = expiries.pop(0)
            self.erase_nodes(node_keys := frozenset(keys.tolist()))
            yield ExpiredNodes(self.stream_key, time_us, node_keys)

    def withhold_alerts(self, events: WindowEvents, clock: EventClock) -> WindowEvents:
        """Keep back the alerts of closing the last window, which may lack its later links.

        They are released if the stream continues without being reopened.
        """
        for event in events:
            if isinstance(event, Alert) and event.time_us > clock.latest_us:
                self._withheld.append(event)
            else:
                yield event

    def emit_progress(
        self, scheduler: WindowScheduler, rollback_count: int, doubtful_us: int = MAX_TIME_US
    ) -> Iterator[AlertEvent]:
        """Call it when `scheduler` has no event left. The clock may return to `doubtful_us`."""
        clock, detector = scheduler.clock, scheduler.stream_state.detector
        yield from self.emit_expiries(scheduler)
        if self._withheld and self._withheld[0].time_us > max(clock.latest_us, clock.closed_us - 1):
            return
        yield from self.release_alerts()
        reported = rollback_count, clock.closed_us
        if detector and not detector.incidents.has_alerts and reported != self._reported:
            self._reported, open_ids = reported, frozenset(map(self._label_id, detector.open_ids))
            settled_us = min(self._latest_us, doubtful_us)
            yield AlertProgress(self.stream_key, *reported, settled_us, open_ids)

    def roll_back(self) -> None:
        self._withheld, self._latest_us = [], MIN_TIME_US

    def erase_nodes(self, node_keys: Collection[int]) -> None:
        self._withheld = [alert for alert in self._withheld if not has_any_node(alert, node_keys)]

    def export_state(self) -> State:
        return {"withheld": self._withheld}

    def import_state(self, state: State) -> None:
        self._withheld = state["withheld"]

    def _label_id(self, alert_id: str) -> str:
        """Return an id of the same length that differs between stream keys."""
        if self.stream_key is None:
            return alert_id
        text = f"{alert_id} {self.stream_key}".encode(errors="surrogatepass")
        return hashlib.sha256(text).hexdigest()[: len(alert_id)]
