"""All data that a stream holds about its nodes, so that it is saved and erased together."""

from bisect import insort
from collections import deque
from collections.abc import Callable
from operator import attrgetter

import numpy as np

from streampred.data import Forecast, Links, Names, NodeCounter, PairCounts, State, merge_distinct
from streampred.data.stream_ids import StreamIds
from streampred.errors import log
from streampred.event_time import MAX_TIME_US, MIN_TIME_US, Schedule
from streampred.features.store import FeatureStore
from streampred.metrics import MetricSet, Observer
from streampred.models.driver import ModelDriver
from streampred.native import FIRST_KEY, FIRST_VALUE, HashTable, Int64s
from streampred.processing.pending import PendingForecast
from streampred.protocols.updates import Expiry
from streampred.times import DAY_US
lazy from streampred.alerts import AlertDetector
lazy from streampred.ranking import RankingModel

_MIN_PRUNED_NAMES = 1 << 16
_PENDING_PAIR_BYTES, _PENDING_WARNING_BYTES = 24, 2 * 10**9
_SWEEPS_PER_PERIOD = 32
_get_closing_order = attrgetter("forecast.end_us", "forecast.start_us")
_TIME_BIAS = 2**62  # makes every stored time positive, and so later than the 0 of a new row


class Retention:
    """Tracks the time of each node's latest link, in a hash table that `rows` restores.

    A sweep also removes the nodes that would expire before the next sweep, so that none is held for
    longer than `retain_us`.
    """

    def __init__(self, retain_us: int, schedule: Schedule, rows: Int64s | None = None) -> None:
        self.retain_us, self._schedule = retain_us, schedule
        slack_us = retain_us - max(schedule.observe_us, schedule.window_us)
        self._sweep_steps = 1 + min(retain_us // _SWEEPS_PER_PERIOD, slack_us) // schedule.step_us
        self._table = (
            HashTable.create_empty(1, capacity=64) if rows is None else HashTable.from_rows(rows)
        )
        self.next_sweep_us = MIN_TIME_US + 1  # a watermark that is not set starts no sweep

    def record_activity(self, node_keys: Int64s, times_us: Int64s | int) -> None:
        self._table, slots = self._table.insert_keys(node_keys, np.zeros_like(node_keys))
        np.maximum.at(self._table.rows[:, FIRST_VALUE], slots, times_us + _TIME_BIAS)

    def pop_expired(self, time_us: int) -> Int64s:
        """Sweep at `time_us`: remove the expired nodes and return their keys. O(nodes)."""
        schedule, table, steps = self._schedule, self._table, self._sweep_steps
        next_index = ((schedule.find_index_after(time_us) - 1) // steps + 1) * steps
        self.next_sweep_us = schedule.get_boundary_us(next_index)
        cutoff_us = schedule.get_boundary_us(next_index - 1) - self.retain_us
        slots = table.get_live_slots()
        slots = slots[table.rows[:, FIRST_VALUE][slots] < cutoff_us + _TIME_BIAS]
        node_keys = table.rows[:, FIRST_KEY][slots]
        table.remove_slots(slots)
        return node_keys

    def erase_nodes(self, node_keys: Int64s) -> None:
        self._table.remove_slots(self._table.scan_for_keys(node_keys, column_count=1))

    def export_rows(self) -> Int64s:
        return self._table.copy_live_rows()


class StreamState:
    def __init__(
        self,
        driver: ModelDriver,
        retain_us: int | None,
        freeze_at_us: int,
        detector: AlertDetector | None = None,
    ) -> None:
        self.detector, context, model = detector, driver.context, driver.model
        self.expiries: list[Expiry] = []  # for the alerts' ledger
        self.unrecorded_expiries: list[Expiry] = []  # for the stream's recorder
        self._schedule = schedule = context.schedule
        self._driver, self._freeze_at_us, self.ranker = driver, freeze_at_us, None
        if context.has_ranker:
            self.ranker = RankingModel(directed=context.directed, seed=context.seed)
        self.input_observer = self.outcome_observer = Observer(
            MetricSet(model.metrics),
            schedule.observe_us + DAY_US * schedule.follows_calendar,
            directed=context.directed,
            max_candidates=context.max_candidates,
        )
        # One observer suffices when a period that closes is exactly the observation period.
        if schedule.window_us != schedule.observe_us or schedule.follows_calendar:
            self.outcome_observer = Observer(MetricSet(()), 0, directed=context.directed)
        self._observers = list(dict.fromkeys([self.input_observer, self.outcome_observer]))
        self._retention = None if retain_us is None else Retention(retain_us, schedule)
        self.names, self._pruned_name_count = Names(), _MIN_PRUNED_NAMES
        self._ids = StreamIds(self.names, context.directed)
        self.pending: deque[PendingForecast] = deque()  # in closing order, then by issue time
        self._warning_size_bytes = _PENDING_WARNING_BYTES
        self._node_counter = NodeCounter(
            directed=context.directed, keeps_self_loops=context.keeps_self_loops
        )

    @property
    def next_expiry_us(self) -> int:
        return self._retention.next_sweep_us if self._retention else MAX_TIME_US

    @property
    def cell_count(self) -> int:
        """The number of pairs of known nodes."""
        return self._node_counter.cell_count

    def add_links(self, links: Links) -> None:
        for observer in self._observers:
            observer.add_links(links)
        if self._retention:
            self._retention.record_activity(links.u, links.t_us)
            self._retention.record_activity(links.v, links.t_us)
        self._driver.observe_links(links, self.names)
        if self.ranker:
            self.ranker.directed |= self.names.bipartite
            self.ranker.add_links(links, freeze_at_us=self._freeze_at_us)

    def add_names(self, links: Links) -> Names:
        self.names.add_labels(*links.labels)
        return self.names

    def get_ids(self) -> StreamIds:
        if self._ids.names is not self.names:
            self._ids = self._ids._replace(names=self.names)
        return self._ids

    def count_nodes(self, linked: PairCounts) -> None:
        """Add the nodes of `linked` to those whose pairs `cell_count` counts."""
        self._node_counter.add_nodes(linked.pairs.nodes, self.names)

    def list_known_nodes(self) -> Int64s:
        """Return the sorted keys of the nodes that are neither erased nor expired, and have ids."""
        if self._retention:
            node_keys = self._retention.export_rows()[:, FIRST_KEY]
        else:
            node_keys = np.append(self.names.get_keys(), self._node_counter.node_keys)
        if self.names.has_string_ids:  # a pruned label cannot be recovered from its key
            node_keys = self.names.get_labels(node_keys).keys
        return merge_distinct([node_keys, self._collect_node_keys()])

    def prune_names(self) -> None:
        """Drop unused names. Call it between batches: a batch's names precede its links."""
        if len(self.names) > 2 * self._pruned_name_count:
            self.names = self.names.select_nodes(self._collect_node_keys())
            self._pruned_name_count = max(len(self.names), _MIN_PRUNED_NAMES)

    def add_pending(self, entry: PendingForecast) -> None:
        pending = self.pending
        if pending and pending[-1].forecast.end_us >= entry.forecast.end_us:
            insort(pending, entry, key=_get_closing_order)
        else:
            pending.append(entry)
        if entry.forecast.lead_index == 1:
            self._check_pending_size(len(pending) * len(entry.forecast) * _PENDING_PAIR_BYTES)

    def drop_pending(self, predicate: Callable[[Forecast], object]) -> None:
        self.pending = deque(entry for entry in self.pending if not predicate(entry.forecast))

    def expire_nodes(self, time_us: int) -> None:
        retention = self._retention
        if (
            retention
            and time_us >= retention.next_sweep_us
            and len(node_keys := retention.pop_expired(time_us))
        ):
            self._erase_history(node_keys, None)
            self._pruned_name_count = 0
            self.unrecorded_expiries.append(expiry := Expiry(time_us, node_keys))
            if self.detector:
                self.expiries.append(expiry)

    def erase_nodes(self, node_keys: Int64s, name: str) -> bool:
        """Erase the nodes whose id is `name`, and return whether any of them was present."""
        stored_keys = np.append(self._collect_node_keys(), self._node_counter.node_keys)
        was_present = bool(np.isin(node_keys, stored_keys).any())
        self._erase_history(node_keys, name)
        if self._retention:
            self._retention.erase_nodes(node_keys)
        self.names = self.names.drop_nodes(node_keys)
        self.get_ids()  # which releases the old names
        for entry in self.pending:
            entry.forecast.names = self.names
        return was_present

    def export_state(self, with_known_names: bool = False) -> State:
        """`with_known_names` adds the ids of the nodes that only a server still looks up."""
        names = self.names
        if len(names):
            node_keys = self._collect_node_keys()
            if with_known_names:
                node_keys = np.append(node_keys, self._node_counter.node_keys)
            names = names.select_nodes(node_keys)
        return {
            "names": names.get_labels(names.get_keys()) if names.has_string_ids else None,
            "sliding_windows": [observer.window.export_state() for observer in self._observers],
            "pending": [entry.export_state(self._driver) for entry in self.pending],
            "last_seen": self._retention and self._retention.export_rows(),
            "node_counter": self._node_counter.export_state(),
            **self._driver.export_state(),
            "ranker": self.ranker and self.ranker.export_state(),
            "detector": self.detector and self.detector.export_state(),
        }

    def import_state(
        self,
        state: State,
        create_forecast: Callable[[State], Forecast],
        latest_us: int,
    ) -> None:
        """If retention was off when `state` was saved, its nodes count as seen at `latest_us`."""
        if state["names"] is not None:
            self.names.add_labels(state["names"])
        for observer, window in zip(self._observers, state["sliding_windows"], strict=True):
            observer.window.import_state(window)
        for entry in state["pending"]:
            forecast = create_forecast(entry)
            self.pending.append(PendingForecast.from_state(entry, forecast, self._driver))
        self._driver.import_state(state)
        if self.ranker:
            self.ranker.import_state(state["ranker"])
        if self.detector and state.get("detector"):
            self.detector.import_state(state["detector"])
        if isinstance(store := getattr(self._driver.model, "store", None), FeatureStore):
            store.attach_window(self.input_observer, self.names.bipartite)
        if "node_counter" in state:
            self._node_counter.import_state(state["node_counter"])
        else:
            self._node_counter.add_nodes(np.unique(self._collect_node_keys()), self.names)
        if self._retention:
            rows = state["last_seen"]
            self._retention = Retention(self._retention.retain_us, self._schedule, rows)
            if rows is None:
                self._retention.record_activity(self._collect_node_keys(), latest_us)
                self._retention.record_activity(self._node_counter.node_keys, latest_us)

    def _check_pending_size(self, size_bytes: int) -> None:
        """Warn each time that the pending forecasts of a horizon have doubled past a limit."""
        if size_bytes > self._warning_size_bytes:
            self._warning_size_bytes = 2 * size_bytes
            log.warning(
                "the %s forecasts that await their outcomes hold about %.0f GB: a longer step or a"
                " shorter horizon needs less memory",
                f"{len(self.pending):,}",
                size_bytes / 1e9,
            )

    def _erase_history(self, node_keys: Int64s, name: str | None) -> None:
        # The model comes first, so that a refusal leaves the state unchanged.
        memos = [entry.memo for entry in self.pending]
        memos = self._driver.erase_nodes(node_keys, self.names, memos, name)
        for observer in self._observers:
            observer.erase_nodes(node_keys)
        self._node_counter.erase_nodes(node_keys)
        if self.ranker:
            self.ranker.erase_nodes(node_keys)
        if self.detector:
            self.detector.erase_nodes(node_keys)
        self.pending = deque(
            entry.drop_nodes(node_keys, self._driver.model, memo)
            for entry, memo in zip(self.pending, memos, strict=True)
        )

    def _collect_node_keys(self) -> Int64s:
        pending_keys = {id(keys): keys for entry in self.pending for keys in entry.get_node_keys()}
        return np.concatenate(
            [
                self._driver.get_node_keys(),
                *(part.get_node_keys() for part in (self.ranker, self.detector) if part),
                *(observer.window.get_node_keys() for observer in self._observers),
                *pending_keys.values(),
            ]
        )
