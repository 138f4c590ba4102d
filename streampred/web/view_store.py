"""The server's read model. Views are immutable and replaced atomically, so reads need no lock."""

import math
import time
import uuid
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from streampred.event_time import MIN_TIME_US
from streampred.native import Float64s
from streampred.protocols import updates
from streampred.reports.series import format_json_time
from streampred.times import MIN_UNIX_SECONDS, SECOND_US
from streampred.web.feed import FeedTracker
from streampred.web.json_values import JsonObject
from streampred.web.node_search import NodeDirectory
from streampred.web.pinned_views import PinnedViews
from streampred.web.queries import ForecastIndex
from streampred.web.run_client import RunClient

_MAX_RETIRED_KEYS = 1000
_MAX_WEIGHT_SAMPLES = 400


class StreamView(NamedTuple):
    stream_key: str | None
    status: updates.StreamStatus
    forecast_index: ForecastIndex | None
    closed_windows: Sequence[updates.ClosedWindow]
    scores: Float64s
    weights: list[tuple[int, dict[str, float]]]
    nodes: NodeDirectory = NodeDirectory()
    view_id: int = 0

    def format_status(self) -> JsonObject:
        """Return the fields of `responses.Stream`."""
        status = self.status
        lag_s = time.time() - status.latest_us / SECOND_US
        return {
            "key": self.stream_key,
            "model": status.model,
            "window": status.window,
            "links": status.link_count,
            "late": status.late_link_count,
            "self_loops": status.self_loop_count,
            "skewed": status.skewed_link_count,
            "skew_seconds": status.skew_us / SECOND_US,
            "skewed_nodes": list(status.skewed_nodes),
            "waiting": status.buffered_link_count,
            "held": status.held_link_count,
            "windows": status.window_count,
            **status.score.to_dict(),
            **{
                name: None if time_us == MIN_TIME_US else format_json_time(status.style, time_us)
                for name, time_us in (("latest", status.latest_us), ("due", status.due_us))
            },
            "lag_seconds": lag_s if status.latest_us >= MIN_UNIX_SECONDS * SECOND_US else None,
            "start": self.forecast_index and self.forecast_index.period["start"],
        }


class ViewStore:
    """The latest view of each stream. It supports one writer thread and any number of readers."""

    def __init__(self, run_client: RunClient | None = None) -> None:
        self.run_client = run_client
        self.views: dict[str | None, StreamView] = {}
        self.pinned_views, self._view_ids = PinnedViews[StreamView](), count(1)
        self.run_status = updates.RunUpdate("", "starting", 0, None, [])
        self.sink_status = updates.SinkStatus()
        self.feed, self.run_id = FeedTracker(), uuid.uuid4().hex
        self.incidents: dict[str | None, Sequence[updates.IncidentRecord]] = {}
        self.retired_keys: list[str] = []  # the latest ones, which may have returned since
        self.keys_version = self.alerts_version = 0  # each grows when its subject changes
        self.events: list[tuple[int, JsonObject]] = []  # recent events, with consecutive ids
        self._recent_windows = defaultdict[str | None, updates.RecentWindows](updates.RecentWindows)

    @property
    def update_age_s(self) -> float:
        return time.monotonic() - self.feed.updated_at

    def apply_update(
        self, update: updates.RunUpdate | updates.SinkStatus | updates.RecommendationReply
    ) -> None:
        if isinstance(update, updates.RecommendationReply):
            assert self.run_client is not None
            self.run_client.receive_reply(update)
        elif isinstance(update, updates.RunUpdate):
            self._apply_run_update(update)
            self.sink_status = updates.SinkStatus()  # a blocked run sends no RunUpdate
        else:
            self.sink_status = update

    def _apply_run_update(self, run_update: updates.RunUpdate) -> None:
        views, events = dict(self.views), list(self.events)
        key_count = len(views.keys() | {update.stream_key for update in run_update.stream_updates})
        for update in run_update.stream_updates:
            stream_key, style = update.stream_key, update.status.style
            views[stream_key] = self._merge_update(views.get(stream_key), update, key_count)
            for summary in update.summaries:
                event = {
                    "key": stream_key,
                    "start": format_json_time(style, summary.start_us),
                    "end": format_json_time(style, summary.end_us),
                    "pairs": summary.pair_count,
                    "total": summary.total,
                }
                events.append((events[-1][0] + 1 if events else 1, event))
        incidents = {**self.incidents, **run_update.incidents}
        for stream_key in run_update.retired_keys:
            incidents.pop(stream_key, None)
            views.pop(stream_key, None)
            self._recent_windows.pop(stream_key, None)
        self.retired_keys = [*self.retired_keys, *run_update.retired_keys][-_MAX_RETIRED_KEYS:]
        has_new_keys = views.keys() != self.views.keys()
        self.feed.record_update(run_update)
        self.incidents = incidents
        self.views, self.events = views, events[-updates.MAX_SUMMARIES - 4 * key_count :]
        # An earlier view must not serve the nodes that --retain has erased since.
        expired_keys = {item.stream_key for item in run_update.stream_updates if item.expiries}
        self.pinned_views.release_views(expired_keys.union(run_update.retired_keys))
        self.run_status = run_update._replace(stream_updates=[], incidents={})
        self.keys_version += has_new_keys
        self.alerts_version += bool(run_update.incidents)

    def _merge_update(
        self, view: StreamView | None, update: updates.StreamUpdate, key_count: int
    ) -> StreamView:
        stream_key, status, forecast = update.stream_key, update.status, update.forecast
        nodes = (view.nodes if view else NodeDirectory()).apply_changes(update.node_changes)
        if view and status.rollback_count > view.status.rollback_count:
            view = None  # its latest windows came from a wrong clock
            del self._recent_windows[stream_key]
        view = view or StreamView(stream_key, status, None, (), update.scores[:0], [])
        # A restarted shard resends earlier data, and an expiry resends the same forecast.
        index = view.forecast_index
        if forecast is not None and not (index and index.forecast.start_us > forecast.start_us):
            index = ForecastIndex(forecast, stream_key, update.context)
        recent = self._recent_windows[stream_key]
        for window in update.closed_windows:
            if not recent.windows or window.start_us > recent.windows[-1].start_us:
                recent.add_window(window, updates.MAX_RETAINED_PAIRS // key_count)
        for expiry in update.expiries:
            recent.erase_nodes(expiry)
        if status.retain_us:
            recent.drop_before(status.due_us - status.retain_us)
        is_new = update.scores[:, 0] > view.scores[:, 0].max(initial=-np.inf)
        max_rows = updates.compute_max_score_rows(key_count)
        scores = np.concatenate([view.scores, update.scores[is_new]])[-max_rows:]
        weights = view.weights
        if update.weights and not (weights and weights[-1][0] > update.weights[-1][0]):
            stride = math.ceil(len(update.weights) / min(_MAX_WEIGHT_SAMPLES, max_rows // 4))
            weights = update.weights[::-stride][::-1]
        windows, view_id = tuple(recent.windows), next(self._view_ids)
        return StreamView(stream_key, status, index, windows, scores, weights, nodes, view_id)
