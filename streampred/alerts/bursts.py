"""Groups the evidence of too many links, or of unlikely ones, into incidents."""

from typing import Any

import numpy as np

from streampred.alerts.counting import NO_SLOT, Window, compute_burst_scores, compute_novelty_score
from streampred.alerts.incidents import Incident, IncidentLog, format_count
from streampred.alerts.levels import MIN_BURST_SCORE
from streampred.alerts.subjects import (
    MEASURE_COUNT,
    MEASURE_KEY,
    NEW_PARTNERS,
    NODE_LINKS,
    PAIR_LINKS,
    PARTNERS,
    STREAM_KEYS,
    STREAM_LINKS,
    SubjectTable,
    list_nodes,
)
from streampred.alerts.thresholds import Evidence, Thresholds
from streampred.data import State
from streampred.event_time import MAX_TIME_US
from streampred.native import Float64s, Int64s, Mask
from streampred.times import DAY_US, SECOND_US

BURST_EVIDENCE = tuple(Evidence)[: Evidence.NEW_PAIR + 1]
EVIDENCE_BY_MEASURE = (np.arange(STREAM_LINKS) + 1) // 2

_QUIET_WINDOW_COUNT = 2  # which end a burst
_MAX_PAUSE_US = 3 * DAY_US  # of a subject that is usually active, such as over a weekend
_MAX_GROUPING_DELAY_US = 300 * SECOND_US
_MAX_NEW_PROBABILITY = 0.1


class BurstTracker:
    """A new pair waits for a tenth of a window, in case it is the start of a scan."""

    def __init__(
        self, subjects: SubjectTable, incidents: IncidentLog, directed: bool, max_open_count: int
    ) -> None:
        """The incidents of a window after `max_open_count` become one for the whole stream."""
        self._subjects, self._incidents = subjects, incidents
        self._directed, self._max_open_count = directed, max_open_count
        self._new_pairs: list[tuple[int, int, int]] = []  # the deadline and the keys of each
        self._new_pair_scores: dict[int, float] = {}  # the window's highest, by source

    @property
    def deadline_us(self) -> int:
        return self._new_pairs[0][0] if self._new_pairs else MAX_TIME_US

    def add_signals(self, signals: Mask, link_slots: Int64s, window: Window, time_us: int) -> None:
        """Act on the `signals` that `count_links` has set for one link."""
        rows = self._subjects.rows
        if signals[MEASURE_COUNT]:
            self._add_new_pair(link_slots, window, time_us)
        # Partners come first: they explain a node's links, and one pair cannot explain them.
        for measure in np.flatnonzero(signals[:MEASURE_COUNT])[::-1].tolist():
            row = rows[link_slots[measure]]
            cause = rows[self._find_cause(measure, link_slots)]
            incident = self._find_incident(cause, window)
            incident = incident or self._incidents.by_serial.get(int(row["burst_serial"]))
            if incident:
                row["is_duplicate"] = incident.has_grown = True
            incident = incident or self._open_burst(cause, window, time_us)
            row["burst_serial"] = cause["burst_serial"] = incident.serial

    def open_new_pair(self, window: Window, time_us: int) -> None:
        """Report the new pair that `deadline_us` refers to, or its node if that has had several."""
        (_, u, v), subjects = self._new_pairs.pop(0), self._subjects
        source_key = MEASURE_KEY + NEW_PARTNERS
        slots = subjects.find_slots(np.array([u, v]), source_key + np.array([0, self._directed]))
        row = subjects.rows[slots[subjects.rows["count"][slots].argmax()]]
        if self._find_incident(row, window):
            return
        if row["count"] > 1:
            row["burst_serial"] = self._open_burst(row, window, time_us).serial
            return
        row = subjects.rows[subjects.find_slot(u, v)]
        if not self._find_incident(row, window):
            incident = Incident("new", u, v, int(row["count"]), float(row["expected"]))
            reason = "the first link of this pair, where new pairs are rare"
            row["burst_serial"] = self._open_incident(incident, window, time_us, reason).serial

    def close_window(self, window: Window, thresholds: Thresholds | None, accept_us: int) -> Mask:
        """Record the final scores, and return which active subjects are part of an incident."""
        rows, slots = self._subjects.rows, self._subjects.get_active_slots()
        scores = self._compute_scores(slots)
        is_high = scores >= MIN_BURST_SCORE
        if thresholds:
            self._record_scores(slots[is_high], scores[is_high], thresholds)
        self._new_pair_scores = {}
        serials = rows["burst_serial"][slots]
        is_incident = is_high & np.isin(serials, list(self._incidents.by_serial))
        for incident in self._incidents:
            if incident.kind != "missing":
                incident_slots = slots[is_incident & (serials == incident.serial)]
                self._update_incident(incident, incident_slots, window, accept_us)
        return is_incident

    def erase_nodes(self, node_keys: Int64s) -> None:
        erased = set(node_keys.tolist())
        self._new_pairs = [item for item in self._new_pairs if erased.isdisjoint(item[1:])]
        for node in erased.intersection(self._new_pair_scores):
            del self._new_pair_scores[node]

    def export_state(self) -> State:
        return {"new_pairs": list(self._new_pairs), "scores": [*self._new_pair_scores.items()]}

    def import_state(self, state: State) -> None:
        self._new_pairs, self._new_pair_scores = list(state["new_pairs"]), dict(state["scores"])

    def _add_new_pair(self, link_slots: Int64s, window: Window, time_us: int) -> None:
        rows = self._subjects.rows
        u, v, probability = rows[link_slots[PAIR_LINKS]][["u", "v", "probability"]].item()
        if probability > _MAX_NEW_PROBABILITY:
            return
        score = compute_novelty_score(rows, link_slots)
        self._new_pair_scores[u] = max(score, self._new_pair_scores.get(u, 0.0))
        if score >= window.thresholds[-1]:
            delay_us = min((window.end_us - window.start_us) // 10, _MAX_GROUPING_DELAY_US)
            unit_us = SECOND_US if delay_us >= SECOND_US else 1
            deadline_us = min(time_us + delay_us // unit_us * unit_us, window.end_us - unit_us)
            self._new_pairs.append((max(deadline_us, time_us), u, v))

    def _find_cause(self, measure: int, link_slots: Int64s) -> int:
        """Return the slot of the subject that best describes a signal: a pair, or one node."""
        rows, pair_slot = self._subjects.rows, int(link_slots[PAIR_LINKS])
        if measure >= PARTNERS:
            return int(link_slots[measure])
        slots = link_slots[NODE_LINKS:PARTNERS] if measure == PAIR_LINKS else link_slots[[measure]]
        excess_counts = rows["count"][slots] - np.exp(rows["baseline"][slots])
        is_spread = excess_counts > 2 * rows["count"][pair_slot]
        is_spread &= self._compute_scores(slots) >= MIN_BURST_SCORE
        return int(slots[is_spread][0]) if is_spread.any() else pair_slot

    def _find_incident(self, row: Any, window: Window) -> Incident | None:
        """Return the open incident that the subject in `row` is a part of, if there is one."""
        if incident := self._incidents.by_serial.get(int(row["burst_serial"])):
            return incident
        nodes = set(list_nodes(row["u"], row["v"]))
        recent_us = window.start_us - (window.end_us - window.start_us) // 2
        for incident in self._incidents:
            if incident.kind == "missing" or nodes.isdisjoint(incident.nodes):
                continue
            if len(incident.nodes) == 1 and incident.active_until_us >= window.start_us:
                return incident
            # A pair that was just reported may have been the first sign of its node's burst.
            is_related = incident.kind == "new" or row["measure"] < PARTNERS
            if len(nodes) == 1 and is_related and incident.opened_us >= recent_us:
                return incident
        return None

    def _open_burst(self, row: Any, window: Window, time_us: int) -> Incident:
        u, v, measure, new_count = row[["u", "v", "measure", "count"]].item()
        noun, detail = "link" if measure < PARTNERS else "distinct partner", ""
        if measure >= NEW_PARTNERS:
            v += PARTNERS - NEW_PARTNERS
            row = self._subjects.rows[self._subjects.find_slot(u, v)]
            detail = f", {new_count:,} of them new"
        if self._directed and measure != PAIR_LINKS:
            is_outgoing = (measure - NODE_LINKS) % 2 == 0
            nouns = ("outgoing link", "incoming link", "distinct target", "distinct source")
            noun = nouns[2 * (measure >= PARTNERS) + (not is_outgoing)]
        incident = Incident("burst", u, v, int(row["count"]), float(row["expected"]))
        incident.is_usually_active = bool(row["probability"] >= 0.5)
        reason = (
            f"{format_count(incident.observed, noun)} so far in this window{detail};"
            f" the forecast was {format_count(incident.expected)}"
        )
        return self._open_incident(incident, window, time_us, reason)

    def _open_incident(
        self, incident: Incident, window: Window, time_us: int, reason: str
    ) -> Incident:
        """Open `incident` or, if there have been too many, add it to one for the whole stream."""
        others = [other for other in self._incidents if other.kind != "missing"]
        if sum(other.opened_us >= window.start_us for other in others) >= self._max_open_count:
            if stream_incident := next((other for other in others if not other.nodes), None):
                return stream_incident
            link_count = self._subjects.rows["count"][self._subjects.find_slot(*STREAM_KEYS)]
            total_links = window.expectations.total_links
            incident = Incident("burst", *STREAM_KEYS, int(link_count), total_links)
            reason = f"more than {self._max_open_count:,} pairs or nodes are above their forecasts"
        return self._incidents.open_incident(incident, time_us, window.end_us, reason)

    def _update_incident(
        self, incident: Incident, slots: Int64s, window: Window, accept_us: int
    ) -> None:
        """`slots` has the subjects of `incident` that were far above their baselines."""
        rows = self._subjects.rows
        quiet_us = _QUIET_WINDOW_COUNT * (window.end_us - window.start_us)
        slot = self._subjects.find_slot(incident.u, incident.v)
        count = 0 if slot == NO_SLOT else int(rows["count"][slot])
        if len(slots) or incident.opened_us >= window.start_us:
            incident.active_until_us = window.end_us
            incident.observed = max(incident.observed, count)
            pause_us = _MAX_PAUSE_US * incident.is_usually_active
            incident.expiry_us = window.end_us + max(quiet_us, pause_us)
            until_us = rows["frozen_until_us"][slots]
            is_frozen = (until_us != 0) & (until_us > window.start_us)
            rows["frozen_until_us"][slots[~is_frozen]] = incident.opened_us + accept_us
        elif count:
            incident.expiry_us = min(incident.expiry_us, incident.active_until_us + quiet_us)
        if incident.expiry_us <= window.end_us:
            outcome = "back to normal"
            if incident.kind == "new":
                outcome = "became a burst, which ended" if incident.has_grown else "ended"
            self._incidents.resolve_incident(incident, window.end_us, outcome)

    def _compute_scores(self, slots: Int64s) -> Float64s:
        scores = np.empty(len(slots))
        compute_burst_scores(self._subjects.rows, slots, scores)
        return scores

    def _record_scores(self, slots: Int64s, scores: Float64s, thresholds: Thresholds) -> None:
        rows = self._subjects.rows[slots]
        is_counted = (rows["measure"] != STREAM_LINKS) & (rows["is_duplicate"] == 0)
        kinds, scores = EVIDENCE_BY_MEASURE[rows["measure"][is_counted]], scores[is_counted]
        for kind in set(kinds.tolist()):
            thresholds.record_scores(Evidence(kind), scores[kinds == kind])
        thresholds.record_scores(Evidence.NEW_PAIR, np.array([*self._new_pair_scores.values()]))
