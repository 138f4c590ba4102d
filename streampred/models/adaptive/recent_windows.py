"""What sampling retains of a stream's latest windows. Nothing is estimated until it samples."""

from datetime import UTC, timedelta, tzinfo
from typing import NamedTuple

import numpy as np

from streampred.data import Pairs, State
from streampred.event_time import Schedule
from streampred.metrics import Observation
from streampred.models.adaptive.link_times import LinkTimes
from streampred.native import Int64s
from streampred.times import DAY_US, to_datetime

_MAX_WINDOWS, _MAX_PAIRS = 192, 1 << 15  # two windows are retained whatever their size
_TIMING_WARMUP_WINDOWS, _TIMING_STRIDE = 8, 13  # a prime, so that it visits every time of day


class RecentWindows(NamedTuple):
    """The pairs and link times of recent windows. It is immutable, so forecasts share it."""

    graphs: tuple[Pairs, ...] = ()  # of the nonempty windows, oldest first
    indices: tuple[int, ...] = ()  # of those windows; empty windows are counted too
    pair_count: int = 0  # the sum of the sizes of `graphs`
    window_count: int = 0  # the number of nonempty windows, including the discarded ones
    end_us: int = 0  # of the latest nonempty window
    window_us: int = 1
    link_times: LinkTimes = LinkTimes()

    def add_window(self, observation: Observation, schedule: Schedule) -> RecentWindows:
        """Add the window that ends at the boundary, unless it overlaps the previous one."""
        pairs, end_us, window_us = observation.linked.pairs, observation.time_us, schedule.window_us
        # The tolerance of half a step allows for a day that daylight saving shortens.
        min_distance_us = window_us - min(schedule.step_us, window_us) // 2
        if schedule.observe_us < window_us or (
            self.graphs and 0 <= end_us - self.end_us < min_distance_us
        ):
            return self
        start_us = observation.from_us
        if schedule.observe_us > window_us:
            start_us = end_us - window_us
            pairs = pairs.select_rows(np.flatnonzero(observation.count_links_since(start_us)))
        if not pairs.size:
            return self
        link_times, window_count = self.link_times, self.window_count + 1
        if window_count <= _TIMING_WARMUP_WINDOWS or not window_count % _TIMING_STRIDE:
            links = observation.observer.window.copy_links()
            link_times = link_times.add_links(links, start_us, 1 / window_count)
        distance = max(round((end_us - self.end_us) / window_us), 1)
        graphs = (*self.graphs, pairs)
        indices = (*self.indices, self.indices[-1] + distance if self.indices else 0)
        pair_count, first = self.pair_count + pairs.size, 0
        while len(graphs) - first > (2 if pair_count > _MAX_PAIRS else _MAX_WINDOWS):
            pair_count, first = pair_count - graphs[first].size, first + 1
        return RecentWindows(
            graphs[first:], indices[first:], pair_count, window_count, end_us, window_us, link_times
        )

    def find_boundary(self, time_us: int, zone: tzinfo) -> int:
        """Return the boundary nearest to `time_us`, from which the phases of link times count."""
        boundary_us = self.end_us
        if zone is not UTC and not self.window_us % DAY_US:  # such windows follow the local clock
            before, after = (to_datetime(t_us, zone).utcoffset() for t_us in (self.end_us, time_us))
            boundary_us += (
                (before or timedelta()) - (after or timedelta())
            ) // timedelta.resolution
        return boundary_us + round((time_us - boundary_us) / self.window_us) * self.window_us

    def get_node_keys(self) -> Int64s:
        return np.concatenate([np.empty(0, np.int64), *(pairs.nodes for pairs in self.graphs)])

    def drop_nodes(self, node_keys: Int64s) -> RecentWindows:
        if not np.isin(self.get_node_keys(), node_keys).any():
            return self
        graphs = tuple(pairs.drop_nodes(node_keys)[0] for pairs in self.graphs)
        return self._replace(graphs=graphs, pair_count=sum(pairs.size for pairs in graphs))

    def export_state(self) -> State:
        sizes = [(len(pairs.nodes), pairs.size) for pairs in self.graphs]
        return {
            "sizes": np.array(sizes, np.int64).ravel(),
            "graphs": np.concatenate([np.empty(0, np.int64), *sum(self.graphs, ())]),
            "indices": np.array(self.indices, np.int64),
            "window_count": self.window_count,
            "end_us": self.end_us,
            "window_us": self.window_us,
            "phases_us": self.link_times.phases_us,
            "gaps_us": self.link_times.gaps_us,
        }

    @staticmethod
    def from_state(state: State | None) -> RecentWindows:
        """Invert `export_state`. `state` is None in a checkpoint of format 4."""
        if state is None:
            return RecentWindows()
        parts = np.split(state["graphs"], np.cumsum(state["sizes"]))[:-1]
        graphs = tuple(map(Pairs, parts[::2], parts[1::2], strict=True))
        return RecentWindows(
            graphs,
            tuple(state["indices"].tolist()),
            sum(pairs.size for pairs in graphs),
            state["window_count"],
            state["end_us"],
            state["window_us"],
            LinkTimes(state["phases_us"], state["gaps_us"]),
        )
