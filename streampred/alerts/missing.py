"""Groups the subjects that were due and did not come into incidents."""

from collections import Counter, defaultdict
from itertools import starmap
from typing import NamedTuple

import numpy as np

from streampred.alerts.absences import Absences, AbsenceScorer
from streampred.alerts.counting import MIN_STREAM_PAIRS, NO_SLOT, Window
from streampred.alerts.incidents import Incident, IncidentLog, format_count
from streampred.alerts.subjects import (
    MEASURE_KEY,
    NODE_LINKS,
    STREAM_KEYS,
    SubjectTable,
    list_nodes,
)
from streampred.alerts.thresholds import Evidence, Thresholds
from streampred.native import FIRST_VALUE
from streampred.times import format_rounded_duration

_MIN_SILENT_LINKS = 5  # a silence in which so many links were due may be the start of an outage
_MIN_RECOVERED_SHARE = 0.1  # of the links that were expected when an outage began
_MIN_PAIR_SHARE = 0.5  # of a node's expected links, for the incident to be that pair's
_MAX_NODE_RATIO = 4  # of a node's links to a pair's, for the pair to shape the node's history

type _Keys = tuple[int, int]
type _Groups = dict[_Keys, list[_Candidate]]


class _Candidate(NamedTuple):
    expected: float
    keys: _Keys
    slot: int
    evidence: Evidence
    score: float

    @property
    def is_pair(self) -> bool:
        return len(list_nodes(*self.keys)) == 2


class MissingTracker:
    def __init__(
        self,
        subjects: SubjectTable,
        incidents: IncidentLog,
        scorer: AbsenceScorer,
        directed: bool,
        max_open_count: int,
    ) -> None:
        """More than `max_open_count` incidents in a window become one for the whole stream."""
        self._subjects, self._incidents, self._scorer = subjects, incidents, scorer
        self._directed, self._max_open_count = directed, max_open_count

    def find_outage(self) -> Incident | None:
        incident = self._find_stream_incident()
        return incident if incident and not incident.subject_count else None

    def close_window(
        self, window: Window, latest_us: int, thresholds: Thresholds, is_enabled: bool
    ) -> None:
        """`latest_us` is the time of the latest link. Unless `is_enabled`, only record scores."""
        link_count, has_outage = self._get_count(*STREAM_KEYS), self.find_outage()
        self._resolve_incidents(window, link_count)
        if has_outage:
            self._scorer.unobserved_until_us = max(self._scorer.unobserved_until_us, window.end_us)
        if self._scorer.unobserved_until_us >= window.end_us:
            return
        absences = self._score_absences(window, link_count, latest_us)
        groups = self._group_candidates(absences, thresholds) if is_enabled else {}
        if is_enabled and self._detect_outage(window, link_count, groups, thresholds):
            return
        if len(groups) > self._max_open_count:
            self._open_stream_incident(window, link_count, groups)
        else:
            for keys, group in groups.items():
                self._open_incident(window, keys, group)
        self._record_scores(absences, groups, thresholds)

    def _score_absences(
        self, window: Window, link_count: int, latest_us: int
    ) -> dict[Evidence, Absences]:
        """If the whole stream fell silent in the window, what was due since waits for the next."""
        silent_share = (window.end_us - latest_us) / (window.end_us - window.start_us)
        has_stopped = link_count * silent_share >= _MIN_SILENT_LINKS
        overdue = self._scorer.score_overdue(window, latest_us if has_stopped else window.end_us)
        if has_stopped and silent_share > 0.5:
            return {Evidence.OVERDUE: overdue}
        return {Evidence.OVERDUE: overdue, Evidence.ABSENT: self._scorer.score_absent(window)}

    def _detect_outage(
        self, window: Window, link_count: int, groups: _Groups, thresholds: Thresholds
    ) -> bool:
        """Open an outage if the stream is silent and no single subject accounts for that."""
        reported = [
            item.expected for item in self._incidents if item.kind == "missing" and item.nodes
        ]
        expected = max(window.expectations.total_links - sum(reported), 0.0)
        missing_links = sum(group[0].expected for group in groups.values())
        score = self._scorer.score_outage(window, expected)
        is_explained = len(groups) == 1 and missing_links >= expected / 2
        candidates = [*group for group in groups.values()]
        pair_count = len({item.keys for item in candidates if item.is_pair})
        if len(groups) > 1 or pair_count >= MIN_STREAM_PAIRS:
            is_outage = score > 0 or not link_count
        elif candidates and all(item.evidence == Evidence.ABSENT for item in candidates):
            is_outage = score > 0 and not is_explained
        else:  # a periodic subject can be missed while the stream is silent by chance
            is_outage = score >= thresholds.compute_threshold(Evidence.OUTAGE) and not is_explained
        if is_outage:
            self._open_outage(window, link_count, max(expected, missing_links))
            thresholds.record_scores(Evidence.OUTAGE, np.array([score]))
        return is_outage

    def _get_count(self, u: int, v: int) -> int:
        slot = self._subjects.find_slot(u, v)
        return 0 if slot == NO_SLOT else int(self._subjects.rows["count"][slot])

    def _find_stream_incident(self) -> Incident | None:
        return next((i for i in self._incidents if i.kind == "missing" and not i.nodes), None)

    def _resolve_incidents(self, window: Window, link_count: int) -> None:
        for incident in self._incidents if link_count else ():
            if incident.kind != "missing":
                continue
            count = self._get_count(incident.u, incident.v)
            if incident.nodes:
                has_ended = count > 0
            elif incident.subject_count:
                serials = self._subjects.rows["missing_serial"][self._subjects.get_active_slots()]
                incident.subject_count -= int(np.count_nonzero(serials == incident.serial))
                has_ended = incident.subject_count <= 0
            else:
                min_count = (
                    2 * incident.observed + MIN_STREAM_PAIRS
                )  # for a feed that returns at night
                has_ended = count >= min(_MIN_RECOVERED_SHARE * incident.expected, min_count)
            if has_ended:
                incident.observed = count
                self._incidents.resolve_incident(incident, window.end_us, "links resumed")

    def _list_candidates(self, absences: dict[Evidence, Absences]) -> list[_Candidate]:
        """Return the absences from the most expected links down."""
        keys = self._subjects.table.rows[:, :FIRST_VALUE]
        candidates = (
            _Candidate(expected, tuple(keys[slot].tolist()), slot, evidence, score)
            for evidence, columns in absences.items()
            for slot, score, expected in zip(*(column.tolist() for column in columns), strict=True)
        )
        return sorted(candidates, reverse=True)

    def _group_candidates(
        self, absences: dict[Evidence, Absences], thresholds: Thresholds
    ) -> _Groups:
        """Group the absences that reach their thresholds by the subject to report.

        Those of a node that is already missing join its incident instead.
        """
        limits = {kind: thresholds.compute_threshold(kind) for kind in absences}
        groups = defaultdict[_Keys, list[_Candidate]](list)
        if not any((absences[kind].scores >= limit).any() for kind, limit in limits.items()):
            return groups
        absent = self._list_candidates(absences)
        candidates = [item for item in absent if item.score >= limits[item.evidence]]
        incidents = {item.nodes: item for item in self._incidents if item.kind == "missing"}
        pairs = {item.keys for item in candidates}  # a pair may be both overdue and absent
        pair_counts = Counter(keys for pair in pairs for keys in self._list_node_subjects(pair))
        main_pairs = {node: item for item in reversed(absent) if item.is_pair for node in item.keys}
        reported_nodes: dict[int, _Keys] = {}
        for candidate in candidates:
            keys = candidate.keys
            main_pair = None if candidate.is_pair else main_pairs.get(keys[0])
            if main_pair and main_pair.expected >= _MIN_PAIR_SHARE * candidate.expected:
                candidate = candidate if main_pair.keys in pairs else main_pair
                keys = main_pair.keys
            for node_keys in self._list_node_subjects(keys):
                if pair_counts[node_keys] > 1 and not self._get_count(*node_keys):
                    keys = node_keys
            nodes = list_nodes(*keys)
            if incident := next(filter(None, (incidents.get((node,)) for node in nodes)), None):
                self._assign_candidates([candidate], incident)
                continue
            keys = next(filter(None, map(reported_nodes.get, nodes)), keys)
            groups[keys].append(candidate)
            if len(list_nodes(*keys)) == 1:
                reported_nodes[keys[0]] = keys
        return groups

    def _list_node_subjects(self, keys: _Keys) -> list[_Keys]:
        """If `keys` are a pair's, return the subjects that count its nodes' links."""
        if len(nodes := list_nodes(*keys)) < 2:
            return []
        source_key = MEASURE_KEY + NODE_LINKS
        return [(nodes[0], source_key), (nodes[1], source_key + self._directed)]

    def _assign_candidates(self, candidates: list[_Candidate], incident: Incident) -> None:
        rows = self._subjects.rows
        for candidate in candidates:
            rows["missing_serial"][candidate.slot] = incident.serial
            # A node that was regular because of a missing pair must show that it still is.
            for slot in starmap(self._subjects.find_slot, self._list_node_subjects(candidate.keys)):
                if slot != NO_SLOT:
                    rows["due_count"][slot] = rows["period_count"][slot] = 0
                    if rows["mean_count"][slot] < _MAX_NODE_RATIO * candidate.expected:
                        rows["activity"][slot] = 0

    def _open_incident(self, window: Window, keys: _Keys, group: list[_Candidate]) -> None:
        noun, expected = "link", group[0].expected
        if self._directed and len(list_nodes(*keys)) == 1:
            noun = "outgoing link" if keys[1] == MEASURE_KEY + NODE_LINKS else "incoming link"
        reason = f"no {noun} in this window; the forecast was {format_count(expected)}"
        slots = [item.slot for item in group if item.evidence == Evidence.OVERDUE]
        period_us = int(self._subjects.rows["period_us"][slots].max(initial=0))
        if period_us > 1.5 * (window.end_us - window.start_us):
            reason = (
                f"no {noun} at its usual time; one came every {format_rounded_duration(period_us)}"
            )
        incident = Incident("missing", *keys, 0, expected)
        self._incidents.open_incident(incident, window.end_us, window.end_us, reason)
        self._assign_candidates(group, incident)

    def _open_stream_incident(self, window: Window, link_count: int, groups: _Groups) -> None:
        candidates = [*group for group in groups.values()]
        slots = {candidate.slot for candidate in candidates}
        if not (incident := self._find_stream_incident()):
            incident = Incident(
                "missing", *STREAM_KEYS, link_count, window.expectations.total_links
            )
            reason = f"{len(groups):,} pairs or nodes that were due had no link in this window"
            self._incidents.open_incident(incident, window.end_us, window.end_us, reason)
        incident.subject_count += (len(slots) + 1) // 2
        self._assign_candidates(candidates, incident)

    def _open_outage(self, window: Window, link_count: int, expected: float) -> None:
        self._scorer.unobserved_until_us = window.end_us
        if incident := self._find_stream_incident():
            incident.subject_count = 0
            return
        links = f"only {format_count(link_count, 'link')}" if link_count else "no link"
        reason = f"the feed had {links} in this window; the forecast was {format_count(expected)}"
        incident = Incident("missing", *STREAM_KEYS, link_count, expected)
        self._incidents.open_incident(incident, window.end_us, window.end_us, reason)

    def _record_scores(
        self,
        absences: dict[Evidence, Absences],
        groups: _Groups,
        thresholds: Thresholds,
    ) -> None:
        """Record one score for each new incident, and those of the subjects that are in none."""
        rows = self._subjects.rows
        for evidence, (slots, scores, _) in absences.items():
            is_unreported = rows["missing_serial"][slots] == 0
            leaders = [group[0] for group in groups.values()][: self._max_open_count]
            reported_scores = [item.score for item in leaders if item.evidence == evidence]
            thresholds.record_scores(evidence, np.append(scores[is_unreported], reported_scores))
            if evidence == Evidence.OVERDUE:  # their series have ended
                rows["period_count"][slots[is_unreported]] = 0
