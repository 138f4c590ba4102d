"""Compares a stream's links with its forecasts, window by window, and raises alerts."""

import math
from collections.abc import Iterable

import numpy as np

from streampred.alerts.absences import AbsenceScorer
from streampred.alerts.bursts import BURST_EVIDENCE, EVIDENCE_BY_MEASURE, BurstTracker
from streampred.alerts.counting import LinkBuffers, LinkColumns, Window, count_links, learn_window
from streampred.alerts.expectations import Expectations
from streampred.alerts.incidents import Incident, IncidentLog
from streampred.alerts.levels import PRIOR_COLUMN_COUNT
from streampred.alerts.missing import MissingTracker
from streampred.alerts.seasons import Seasons
from streampred.alerts.subjects import MEASURE_COUNT, MIN_NODE_KEY, STREAM_LINKS, SubjectTable
from streampred.alerts.thresholds import Evidence, Thresholds
from streampred.data import Forecast, Links, Prediction, State
from streampred.event_time import MAX_TIME_US, MIN_TIME_US, Schedule
from streampred.native import Int64s, to_int64s
from streampred.times import DAY_US

_WARMUP_US, _MIN_WARMUP_WINDOWS, _MAX_WARMUP_WINDOWS = 2 * DAY_US, 10, 720
_ACCEPTANCE_LENGTH, _EVICTION_LENGTH = 7, 35  # in days, or in windows if those are longer
_OPEN_LIMIT = 4  # of the missing incidents in a short window; bursts may have twice as many


class AlertDetector:
    """Its windows are consecutive, whatever the step, and each uses the latest forecast for it.

    The alerts that a call raises wait in `incidents`. They do not depend on how links are batched.
    """

    def __init__(
        self,
        schedule: Schedule,
        directed: bool,
        interval_us: float,
        accept_us: int | None,
        can_resume: bool,
    ) -> None:
        """`interval_us` is the requested mean time between two incidents.

        If `can_resume`, a later run continues the last window and reports what waits in it.
        """
        self._can_resume = can_resume
        self._schedule, self._grid, self._directed = schedule, schedule.create_grid(), directed
        window_us = schedule.window_us
        self._day_us = max(window_us, DAY_US)
        self._accept_us = accept_us or _ACCEPTANCE_LENGTH * self._day_us
        self._warmup_us = max(
            min(_WARMUP_US, _MAX_WARMUP_WINDOWS * window_us), _MIN_WARMUP_WINDOWS * window_us
        )
        self._subjects, self.incidents = SubjectTable(), IncidentLog()
        self._seasons = Seasons(self._grid)
        self._thresholds = Thresholds(self.incidents, interval_us, self._day_us)
        self._absences = AbsenceScorer(self._subjects, self._seasons, window_us)
        limit = math.ceil(max(min(_OPEN_LIMIT, DAY_US / interval_us), 2 * window_us / interval_us))
        self._bursts = BurstTracker(self._subjects, self.incidents, directed, 2 * limit)
        self._missing = MissingTracker(
            self._subjects, self.incidents, self._absences, directed, limit
        )
        self._priors = np.zeros((MEASURE_COUNT, PRIOR_COLUMN_COUNT))
        self._buffers = LinkBuffers.create_empty()
        self._window: Window | None = None  # built when it is first needed
        self._thresholds_serial = -1  # the latest incident that its thresholds reflect
        self._start_us, self._end_us = MIN_TIME_US, MIN_TIME_US  # of the current window
        self._first_us, self._latest_us = MAX_TIME_US, MIN_TIME_US  # of the links
        self._time_us = self._learned_until_us = MIN_TIME_US
        self._predictions: dict[int, Prediction] = {}  # by the end of their window
        self._timer_us = MAX_TIME_US  # the end of a window that needs neither a link nor a forecast

    @property
    def open_ids(self) -> set[str]:
        return {incident.id for incident in self.incidents}

    @property
    def due_us(self) -> int:
        """A time before which only a link can cause an alert."""
        if self._subjects.active_count:
            return min(self._bursts.deadline_us, self._end_us)
        return min([self._timer_us, *self._predictions])

    def add_forecasts(self, forecasts: Iterable[Forecast]) -> None:
        """Assign each forecast to the nearest window that has not started."""
        grid, schedule = self._grid, self._schedule
        max_lead_us = schedule.lead_us + schedule.step_us  # a later boundary replaces longer ones
        for forecast in forecasts:
            if forecast.lead_us < max_lead_us and self._first_us < MAX_TIME_US:
                middle_us = (forecast.start_us + forecast.end_us) // 2
                index = grid.find_index_after(middle_us)
                index += grid.get_boundary_us(index - 1) < forecast.issued_us
                if (end_us := grid.get_boundary_us(index)) >= self._end_us:
                    self._predictions[end_us] = forecast.prediction.drop_model_data()

    def add_links(self, links: Links, release_times_us: Int64s) -> None:
        subjects, index = self._subjects, 0
        columns = LinkColumns(
            *map(to_int64s, (links.t_us, release_times_us, links.u, links.v, links.kernel_counts))
        )
        buffers = self._buffers
        if self._first_us == MAX_TIME_US:
            self._first_us = int(release_times_us[0])
            self._start_window(self._first_us)
        while index < len(links):
            self.advance_time(int(release_times_us[index]))
            subjects.reserve_slots()
            window, start = self._get_window(), index
            index, subjects.active_count = count_links(
                subjects.table,
                subjects.rows,
                subjects.active_slots,
                subjects.active_count,
                window,
                columns,
                start,
                min(window.end_us, self._bursts.deadline_us),
                buffers,
            )
            self._latest_us = max(self._latest_us, int(release_times_us[start:index].max()))
            if buffers.signals.any():
                self._bursts.add_signals(
                    buffers.signals, buffers.slots, window, self._get_time_us()
                )
                buffers.signals[:] = False

    def advance_time(self, time_us: int) -> None:
        """Close the windows that end by `time_us`."""
        while self.due_us <= time_us:
            if self._bursts.deadline_us <= time_us:
                self._bursts.open_new_pair(self._get_window(), self._bursts.deadline_us)
                continue
            if self.due_us > self._end_us:
                self._start_window(self.due_us - 1)
            self._close_window()
        if self._end_us <= time_us and self._first_us < MAX_TIME_US:
            self._start_window(time_us)
        self._time_us = max(self._time_us, time_us)

    def end_input(self) -> None:
        """Report the new pairs that are waiting. Nothing is missing from an incomplete window."""
        while self._bursts.deadline_us < MAX_TIME_US and not self._can_resume:
            self._bursts.open_new_pair(self._get_window(), self._get_time_us())
        self._absences.unobserved_until_us = max(self._absences.unobserved_until_us, self._end_us)

    def get_node_keys(self) -> Int64s:
        parts = [prediction.pairs.nodes for prediction in self._predictions.values()]
        return np.concatenate(
            [self._subjects.get_node_keys(), self.incidents.get_node_keys(), *parts]
        )

    def erase_nodes(self, node_keys: Int64s) -> None:
        for part in (self._subjects, self.incidents, self._bursts):
            part.erase_nodes(node_keys)
        for end_us, prediction in self._predictions.items():
            self._predictions[end_us], _ = prediction.drop_nodes(node_keys)
        self._absences.update_periodic(self._subjects.get_active_slots())
        self._window = None

    def export_state(self) -> State:
        return {
            "subjects": self._subjects.export_state(),
            "incidents": self.incidents.export_state(),
            "thresholds": self._thresholds.export_state(),
            "bursts": self._bursts.export_state(),
            "priors": self._priors.copy(),
            "predictions": [*self._predictions.items()],
            "window_us": [self._start_us, self._end_us],
            "links_us": [self._first_us, self._latest_us],
            "time_us": self._time_us,
            "learned_until_us": self._learned_until_us,
            "unobserved_until_us": self._absences.unobserved_until_us,
        }

    def import_state(self, state: State) -> None:
        self._subjects.import_state(state["subjects"])
        self.incidents.import_state(state["incidents"])
        self._thresholds.import_state(state["thresholds"])
        self._bursts.import_state(state["bursts"])
        self._priors[:], self._predictions = state["priors"], dict(state["predictions"])
        self._start_us, self._end_us = state["window_us"]
        self._first_us, self._latest_us = state["links_us"]
        self._time_us, self._learned_until_us = state["time_us"], state["learned_until_us"]
        self._absences.unobserved_until_us = state["unobserved_until_us"]
        self._absences.update_periodic(self._subjects.table.get_live_slots().astype(np.int64))
        self._update_timer()

    def _get_time_us(self) -> int:
        return max(self._time_us, self._latest_us)

    def _get_warmup_progress(self) -> float:
        return (self._start_us - self._first_us) / self._warmup_us

    def _find_window_end(self, time_us: int) -> int:
        return self._grid.get_boundary_us(self._grid.find_index_after(time_us))

    def _start_window(self, time_us: int) -> None:
        index, self._window = self._grid.find_index_after(time_us), None
        self._start_us, self._end_us = map(self._grid.get_boundary_us, (index - 1, index))

    def _get_window(self) -> Window:
        if self._window is None:
            prediction = self._predictions.get(self._end_us) or Prediction.create_empty()
            if len(keys := prediction.pairs.nodes) and keys[0] < MIN_NODE_KEY:
                prediction, _ = prediction.drop_nodes(keys[keys < MIN_NODE_KEY])
            expectations = Expectations.from_prediction(prediction, self._directed)
            self._window = Window(
                self._start_us,
                self._end_us,
                self._directed,
                expectations,
                self._priors,
                np.full(MEASURE_COUNT + 1, np.inf),
            )
            self._thresholds_serial = -1
        if self._thresholds_serial != self.incidents.opened_count:
            self._thresholds_serial = self.incidents.opened_count
            is_excluded = self._schedule.find_exclusion(self._start_us, self._end_us)
            if self._get_warmup_progress() >= 1 and not is_excluded:
                thresholds = np.array([*map(self._thresholds.compute_threshold, BURST_EVIDENCE)])
                self._window.thresholds[:STREAM_LINKS] = thresholds[EVIDENCE_BY_MEASURE]
                self._window.thresholds[MEASURE_COUNT] = thresholds[Evidence.NEW_PAIR]
        return self._window

    def _close_window(self) -> None:
        window, subjects = self._get_window(), self._subjects
        if exclusion := self._schedule.find_exclusion(window.start_us, window.end_us):
            self._absences.unobserved_until_us = self._find_window_end(exclusion[1] - 1)
        progress = self._get_warmup_progress()
        # At first every subject is new, and its score says nothing about later ones.
        is_settled = progress >= 0.5 and not exclusion
        if subjects.active_count and is_settled:
            self._thresholds.advance_time(min(window.end_us - self._learned_until_us, self._day_us))
        thresholds = self._thresholds if is_settled else None
        is_incident = self._bursts.close_window(window, thresholds, self._accept_us)
        self._missing.close_window(window, self._latest_us, self._thresholds, progress >= 1)
        self._accept_changes()
        active_slots = subjects.get_active_slots()
        if subjects.active_count:
            learn_window(
                subjects.table,
                subjects.rows,
                active_slots,
                is_incident,
                self._priors,
                window.start_us,
                window.end_us,
                self._seasons.get_bucket(window.start_us),
                self._absences.unobserved_until_us,
                is_settled,
            )
            subjects.clear_window()
            if window.end_us // self._day_us > self._learned_until_us // self._day_us:
                subjects.evict_inactive(window.start_us - _EVICTION_LENGTH * self._day_us)
            self._learned_until_us = window.end_us
        self._absences.update_periodic(active_slots)
        self._predictions.pop(window.end_us, None)
        self._start_window(window.end_us)
        self._update_timer()

    def _list_acceptable(self) -> list[Incident]:
        """Return the open incidents, except an outage that leaves the window empty."""
        outage = None if self._subjects.active_count else self._missing.find_outage()
        return [incident for incident in self.incidents if incident is not outage]

    def _accept_changes(self) -> None:
        rows = self._subjects.rows
        for incident in self._list_acceptable():
            if incident.opened_us + self._accept_us <= self._end_us:
                self.incidents.resolve_incident(incident, self._end_us, "accepted as normal")
                rows["period_count"][rows["missing_serial"] == incident.serial] = 0

    def _update_timer(self) -> None:
        times_us = [MAX_TIME_US if self._missing.find_outage() else self._absences.find_deadline()]
        for incident in self._list_acceptable():
            times_us.append(min(incident.expiry_us, incident.opened_us + self._accept_us) - 1)
        time_us = max(min(times_us), self._start_us)
        self._timer_us = self._find_window_end(time_us) if time_us < MAX_TIME_US else MAX_TIME_US
