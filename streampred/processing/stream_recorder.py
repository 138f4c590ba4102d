"""The record of a stream's outputs, from which a server's view of it is restored."""

from collections.abc import Sequence

from streampred.data import Forecast, State
from streampred.event_time import MAX_TIME_US
from streampred.models.base import is_built_in
from streampred.models.user.saved_model import SavedModel
from streampred.native import Int64s
from streampred.processing.current_forecast import CurrentForecast
from streampred.processing.window_history import WindowHistory
from streampred.processing.window_scheduler import WindowScheduler
from streampred.protocols import ScoredWindow
from streampred.protocols.updates import Expiry


class StreamRecorder:
    """Every stream keeps its current forecast, but only one that has been served has a history.

    The history then continues in runs without a server too, so that it has no gap.
    """

    def __init__(self) -> None:
        self.current: CurrentForecast | None = None
        self.history: WindowHistory | None = None
        self.expiries: list[Expiry] | None = None  # a monitor sets a list, and empties it

    def start_history(self) -> WindowHistory:
        self.history = self.history or WindowHistory()
        return self.history

    def record_forecasts(self, forecasts: Sequence[Forecast], scheduler: WindowScheduler) -> None:
        """`scheduler` has just emitted `forecasts`."""
        self.current = None  # so that no node is needlessly erased from it
        self.apply_expiries(scheduler)
        self.current = CurrentForecast.from_forecasts(forecasts, scheduler)

    def record_window(self, window: ScoredWindow, scheduler: WindowScheduler) -> None:
        if self.history and not window.forecast.lead_index:
            self.apply_expiries(scheduler)
            self.history.add_window(window, scheduler)

    def apply_expiries(self, scheduler: WindowScheduler) -> None:
        """Erase the nodes that have expired in `scheduler` since the previous call."""
        expiries = scheduler.stream_state.unrecorded_expiries
        while expiries:
            expiry = expiries.pop(0)
            self.erase_nodes(expiry.node_keys, scheduler)
            if self.history and scheduler.retain_us:
                self.history.closed.drop_before(expiry.time_us - scheduler.retain_us)
            if self.expiries is not None:
                self.expiries.append(expiry)

    def erase_nodes(self, node_keys: Int64s, scheduler: WindowScheduler) -> None:
        """The model of `scheduler` must have erased the nodes."""
        self.current = self.current and self.current.erase_nodes(node_keys)
        if self.history:
            self.history.closed.erase_nodes(Expiry(MAX_TIME_US, node_keys))
            model = scheduler.model
            if isinstance(model, SavedModel) or not is_built_in(type(model)):
                self.history.weights.retain_names(model)  # a user's names may contain node ids

    def roll_back(self, scored_us: int, emitted_us: int) -> None:
        """Drop the windows that start after `scored_us`, and a forecast after `emitted_us`."""
        if self.current and self.current.forecast.start_us > emitted_us:
            self.current = None
        if self.history:
            self.history.drop_after(scored_us)

    def export_state(self, scheduler: WindowScheduler) -> State:
        self.apply_expiries(scheduler)
        return {
            "current": self.current and self.current.export_state(scheduler),
            "history": self.history and self.history.export_state(),
        }

    def import_state(self, state: State | None, scheduler: WindowScheduler) -> None:
        """`state` is None before format 6. `scheduler` must have been restored."""
        if state is None:
            self.current = CurrentForecast.from_pending(scheduler)
        elif state["current"]:
            self.current = CurrentForecast.from_state(state["current"], scheduler)
        if state and state["history"]:
            self.history = WindowHistory.from_state(state["history"])
