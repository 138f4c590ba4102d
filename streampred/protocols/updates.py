"""Status updates that a run sends to a subscriber. They are immutable, and can be pickled."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from streampred.data import (
    Alert,
    Forecast,
    Labels,
    PairCounts,
    Pairs,
    RecommendationRequest,
    Recommendations,
    Score,
    find_indices,
)
from streampred.native import Float64s, Int64s
from streampred.times import TimeStyle

MAX_CLOSED_WINDOWS, MAX_SCORE_ROWS, MAX_SUMMARIES = 96, 5000, 256
MAX_RETAINED_PAIRS = 1 << 24  # in all retained closed windows together

_MAX_TOTAL_SCORE_ROWS, _MIN_STREAM_SCORE_ROWS = 500_000, 100


def compute_max_score_rows(key_count: int) -> int:
    """Return the number of scored windows that each of `key_count` streams retains."""
    return max(min(MAX_SCORE_ROWS, _MAX_TOTAL_SCORE_ROWS // key_count), _MIN_STREAM_SCORE_ROWS)


class Expiry(NamedTuple):
    """The nodes that the retention time has erased at `time_us`. They may return later."""

    time_us: int
    node_keys: Int64s


class ClosedWindow(NamedTuple):
    start_us: int
    end_us: int
    pairs: Pairs  # those whose forecast was not 0
    links: Float64s  # forecast for each of `pairs`
    appeared: PairCounts

    @property
    def pair_count(self) -> int:
        """Includes a constant for the overhead of a window without pairs."""
        return self.pairs.size + self.appeared.pairs.size + 64

    def drop_nodes(self, node_keys: Int64s) -> ClosedWindow:
        node_sets = self.pairs.nodes, self.appeared.pairs.nodes
        if all((find_indices(nodes, node_keys) < 0).all() for nodes in node_sets):
            return self
        pairs, rows = self.pairs.drop_nodes(node_keys)
        appeared = self.appeared.drop_nodes(node_keys)
        return self._replace(pairs=pairs, links=self.links[rows], appeared=appeared)


class RecentWindows:
    """The latest closed windows, limited in number and in total pairs."""

    def __init__(self, windows: Iterable[ClosedWindow] = ()) -> None:
        self._set_windows(windows)

    def add_window(self, window: ClosedWindow, max_pairs: int = MAX_RETAINED_PAIRS) -> None:
        self.windows.append(window)
        self._pair_count += window.pair_count
        while len(self.windows) > (1 if self._pair_count > max_pairs else MAX_CLOSED_WINDOWS):
            self._pair_count -= self.windows.popleft().pair_count

    def drop_before(self, time_us: int) -> None:
        while self.windows and self.windows[0].start_us < time_us:
            self._pair_count -= self.windows.popleft().pair_count

    def drop_after(self, time_us: int) -> None:
        self._set_windows(window for window in self.windows if window.start_us <= time_us)

    def erase_nodes(self, expiry: Expiry) -> None:
        """Erase the nodes from the windows that had ended when they expired."""
        self._set_windows(
            window.drop_nodes(expiry.node_keys) if window.end_us <= expiry.time_us else window
            for window in self.windows
        )

    def _set_windows(self, windows: Iterable[ClosedWindow]) -> None:
        self.windows = deque(windows)
        self._pair_count = sum(window.pair_count for window in self.windows)


class ForecastSummary(NamedTuple):
    start_us: int
    end_us: int
    pair_count: int
    total: float


class WindowTotal(NamedTuple):
    """The forecast of the number of links in one window of a horizon."""

    start_us: int
    end_us: int
    total: float
    low: float | None
    high: float | None
    expected: float

    @staticmethod
    def from_forecast(forecast: Forecast) -> WindowTotal:
        period_us, total = (forecast.start_us, forecast.end_us), forecast.prediction.total
        if total is None:
            return WindowTotal(*period_us, allocated := forecast.allocated, None, None, allocated)
        return WindowTotal(*period_us, total.median, total.low, total.high, total.mean)


class ForecastContext(NamedTuple):
    """What the server needs with a forecast, other than the forecast itself."""

    horizon: Sequence[WindowTotal]  # from the forecast's own window on
    observed: Pairs | None  # those that linked in the observation period, if they are known


class NodeChanges(NamedTuple):
    """The changes to the set of nodes that a stream knows."""

    added_keys: Int64s  # sorted
    labels: Labels  # of the added nodes whose ids are not integers
    removed_keys: Int64s | None  # None if the added nodes replace all earlier ones


class IncidentRecord(NamedTuple):
    opening: Alert
    resolution: Alert | None = None


class StreamStatus(NamedTuple):
    model: str
    window: str
    style: TimeStyle
    link_count: int
    late_link_count: int
    self_loop_count: int
    buffered_link_count: int  # links that are ahead of the watermark
    latest_us: int
    due_us: int
    retain_us: int | None
    window_count: int
    score: Score
    skewed_link_count: int = 0  # links whose times disagreed with the others
    skew_us: int = 0  # their recent offset, which is positive if they are ahead
    skewed_nodes: tuple[str | int, ...] = ()
    rollback_count: int = 0  # grows when earlier windows are scored or forecast again
    has_ranker: bool = False
    has_horizon: bool = False
    has_groups: bool = False  # given groups, or communities
    has_detector: bool = False
    lateness_us: int = 0
    excluded_us: Sequence[tuple[int, int]] = ()  # widened to the windows that they overlap
    step_us: int = 0
    skewed_node_stats: tuple[tuple[int, int], ...] = ()  # each one's offset and recent link count
    held_link_count: int = 0  # links whose times are unconfirmed; not part of `link_count`
    held_us: int = 0  # the time of one of them, or 0
    arrived_us: int = 0  # the system time of the latest link's arrival, or 0 if it is unknown


class StreamUpdate(NamedTuple):
    """The status of one stream, and what has changed since its previous update."""

    stream_key: str | None
    status: StreamStatus
    forecast: Forecast | None
    summaries: list[ForecastSummary]
    closed_windows: list[ClosedWindow]
    scores: Float64s
    weights: list[tuple[int, dict[str, float]]]  # all samples, or none if they are unchanged
    context: ForecastContext | None = None  # of `forecast`
    node_changes: NodeChanges | None = None
    expiries: Sequence[Expiry] = ()


class RunUpdate(NamedTuple):
    source: str
    state: str  # reading, unreachable or ended
    rejected_count: int
    backlog: int | None  # unread records, if the source knows their number
    stream_updates: list[StreamUpdate]
    retired_keys: Sequence[str] = ()
    filtered_count: int = 0
    alert_count: int = 0  # the incidents that were published as open, also before a resume
    link_count: int = 0
    reject_reasons: Sequence[tuple[str, int]] = ()  # with their counts since the process started
    incidents: Mapping[str | None, Sequence[IncidentRecord]] = {}  # of the keys that have changes
    is_bounded: bool = False  # a finished trace, whose bad rows are all rejected at its start
    started_us: int = 0  # the system time at which this process started to read the source


class SinkStatus(NamedTuple):
    blocked_sink: str | None = None  # the name of a sink whose write is overdue
    blocked_s: float = 0.0  # since that write started


class RecommendationReply(NamedTuple):
    request_id: int
    result: Recommendations | str  # or the reason why there is none


class UpdateSubscriber(Protocol):
    def answer_requests(
        self, recommend: Callable[[RecommendationRequest], Recommendations]
    ) -> None:
        """Answer the requests that are waiting. The run calls this between its other work."""

    @property
    def is_update_due(self) -> bool:
        """An update is collected only when this is true."""

    def send_update(self, update: RunUpdate) -> None: ...
