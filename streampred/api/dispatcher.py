"""The order of an engine's work, and the delivery of its outputs to callers and callbacks."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from streampred.api.names_snapshot import freeze_names, freeze_scored_window
from streampred.data import Alert, Forecast, Outcome, list_forecasts
from streampred.protocols import AlertEvent, AlertLedger, ExpiredNodes, Output, ScoredWindow

type OnScore = Callable[[Forecast, Outcome], None]
type OnAlert = Callable[[Alert], None]


class Callbacks(NamedTuple):
    on_score: OnScore | None
    on_alert: OnAlert | None


class Dispatcher:
    """Runs tasks one at a time, and keeps each output until it is delivered. It needs a lock.

    A task is a generator that drives the processor. Two of them must not interleave, so one that
    a callback adds waits for the current one, and a call first completes that of a suspended `run`.
    """

    def __init__(self, callbacks: Callbacks, alert_ledger: AlertLedger) -> None:
        self.callbacks, self.alert_ledger = callbacks, alert_ledger
        self.is_busy = self.has_callback_failed = False
        self.tasks: deque[Iterator[Output]] = deque()
        self.forecasts: deque[Forecast] = deque()
        self.scored_windows: deque[ScoredWindow] = deque()

    def collect_forecasts(self) -> list[Forecast]:
        """Complete all tasks, even if a callback raises, and remove and return the forecasts."""
        try:
            self.run_tasks()
        except BaseException:
            self.run_tasks(run_callbacks=False)
            raise
        forecasts = list(self.forecasts)
        self.forecasts.clear()
        return forecasts

    def run_tasks(self, *, run_callbacks: bool = True, until_forecast: bool = False) -> None:
        self.is_busy, self.has_callback_failed = True, False
        on_score, on_alert = self.callbacks if run_callbacks else (None, None)
        try:
            while not (until_forecast and self.forecasts):
                if on_score is not None and self.scored_windows:
                    self._run_callback(on_score, *self.scored_windows.popleft())
                elif on_alert is not None and self.alert_ledger.pending:
                    self._run_callback(on_alert, self.alert_ledger.pending.pop(0))
                elif self.tasks:
                    self._queue_next_output()
                else:
                    break
        finally:
            self.is_busy = False

    def _run_callback[*Ts](self, callback: Callable[[*Ts], None], *arguments: *Ts) -> None:
        self.has_callback_failed = True  # unless it returns
        callback(*arguments)
        self.has_callback_failed = False

    def _queue_next_output(self) -> None:
        for output in self.tasks[0]:
            if forecasts := list_forecasts(output):
                return self.forecasts.extend(map(freeze_names, forecasts))
            if isinstance(output, AlertEvent):
                self.alert_ledger.add_event(output)
                if not isinstance(output, ExpiredNodes):
                    return None
                self.alert_ledger.erase_pending_names(output.affects_alert)  # which may wait long
            if self.callbacks.on_score is not None and isinstance(output, ScoredWindow):
                return self.scored_windows.append(freeze_scored_window(output))
        self.tasks.popleft()
        return None
