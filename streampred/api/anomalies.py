"""An anomaly score for each link: of a whole trace, or of a stream as it arrives."""

import threading
from collections.abc import Iterator
from datetime import tzinfo
from typing import Any

import numpy as np
import polars as pl

from streampred.alerts.link_scores import LinkScorer
from streampred.api.base_engine import check_single_node
from streampred.api.link_encoder import LinkEncoder
from streampred.api.link_tables import read_sorted_links, tabulate_links
from streampred.api.traces import OnProgress, OnRejects, open_trace
from streampred.config import RunConfig, load_config
from streampred.data import MAX_COUNT, Links, State, encode_counts, encode_user_and_item
from streampred.errors import InputError
from streampred.event_time import Schedule
from streampred.native import Float64s
from streampred.processing import check_key_count
from streampred.times import Duration, Instant, find_zone
from streampred_connectors.bounded_input import BoundedInput
lazy from streampred.config import ANOMALY_SCORER_OPTIONS, SCORE_ANOMALIES_OPTIONS


class AnomalyScorer:
    """Scores each link as it arrives, from that link and the earlier ones.

    >>> scorer = AnomalyScorer("1m", directed=True)
    >>> usual = scorer.update_many(range(0, 6000, 60), ["ann"] * 100, ["bob"] * 100)[-1]
    >>> bool(scorer.update(6000, "ann", "bob", count=100) > 3 * usual)
    True

    docs/alerts.md defines the score. Any thread may call any method.
    """

    def __init__(
        self,
        window: Duration,
        *,
        directed: bool = False,
        bipartite: bool = False,
        origin: Instant | None = None,
        timezone: str | tzinfo | None = None,
        **options: object,
    ) -> None:
        self._options = options | {
            name: value for name, value in locals().items() if name in ANOMALY_SCORER_OPTIONS
        }
        config = load_config(self._options, ANOMALY_SCORER_OPTIONS)
        self._zone = find_zone(config.stream.timezone)
        self._bipartite = bool(config.input_format.bipartite)
        self._scorer, self._lock = _create_scorer(config, self._bipartite), threading.Lock()
        self._encoder = LinkEncoder(self._zone, self._bipartite)

    def update(self, t: Any, u: Any, v: Any, count: Any = 1) -> float:
        """Add one link, and return its score. The arguments are those of `Engine.update`."""
        with self._lock:
            link = self._encode_link(t, u, v, count)
            return self._scorer.add_link(*link) if link[3] else 0.0

    def score(self, t: Any, u: Any, v: Any, count: Any = 1) -> float:
        """Return the score that `update` would, without adding the link."""
        with self._lock:
            link = self._encode_link(t, u, v, count)
            return self._scorer.preview_link(*link) if link[3] else 0.0

    def update_many(self, t: Any, u: Any, v: Any, count: Any = None) -> Float64s:
        """Like `update`, for columns of links. If any link is invalid, none is added."""
        links = Links.from_columns(
            t, u, v, self._zone, bipartite=self._bipartite, keeps_self_loops=True
        )
        with self._lock:
            if count is None:
                return self._scorer.add_links(links)
            counts, scores = encode_counts(count, len(links)), np.zeros(len(links))
            scores[counts > 0] = self._scorer.add_links(links.apply_counts(counts))
            return scores

    def forget(self, node: Any) -> bool:
        """Erase a node with its pairs, and return whether it was present."""
        node_keys = encode_user_and_item(check_single_node(node))
        with self._lock:
            self._encoder.clear_caches()
            return self._scorer.erase_nodes(node_keys)

    def __getstate__(self) -> State:
        with self._lock:
            return {"options": self._options, "scorer": self._scorer.export_state()}

    def __setstate__(self, state: State) -> None:
        AnomalyScorer.__init__(self, **state["options"])
        self._scorer.import_state(state["scorer"])

    def _encode_link(self, t: Any, u: Any, v: Any, count: Any) -> tuple[int, int, int, int]:
        if isinstance(t, list | np.ndarray):
            raise InputError("this takes one link; for columns of links, call update_many")
        if type(count) is not int or not 0 <= count <= MAX_COUNT:
            count = encode_counts([count], 1).item()
        return *self._encoder.encode_link(t, u, v), count


def score_anomalies(
    source: Any,
    /,
    window: Duration,
    *,
    directed: bool = False,
    self_loops: str = "keep",
    on_progress: OnProgress = None,
    on_rejects: OnRejects = None,
    **options: Any,
) -> pl.DataFrame:
    """Return `t`, `u`, `v` and `score` for each link, in time order with ties in input order.

    The `options` are those of `AnomalyScorer`, and those that describe the input format.

    >>> frame = score_anomalies([(70, "cy", "di"), (1, "bob", "ann")], "1m")
    >>> frame.select("t", "u", "v", pl.col("score") > 0).rows()
    [(1, 'bob', 'ann', False), (70, 'cy', 'di', True)]
    """
    trace, config = open_trace(locals(), SCORE_ANOMALIES_OPTIONS, keyed=True)
    return pl.concat(score_trace(trace, config, on_progress))


def score_trace(
    trace: BoundedInput, config: RunConfig, on_progress: OnProgress = None
) -> Iterator[pl.DataFrame]:
    """Validate the whole trace, and then yield its links with their scores, batch by batch."""
    batches, whole_times = read_sorted_links(trace, on_progress)
    scorers: dict[str | None, LinkScorer] = {}
    for links in batches:
        names, scores = links.build_names(), np.empty(len(links))
        check_key_count(len(links.keys.names) if links.keys else 0, config.runtime.max_keys)
        for stream_key, rows in links.keys.group_rows() if links.keys else [(None, slice(None))]:
            if stream_key not in scorers:
                scorers[stream_key] = _create_scorer(config, names.bipartite)
            scores[rows] = scorers[stream_key].add_links(links[rows])
        yield tabulate_links(links, names, whole_times).with_columns(score=scores)


def _create_scorer(config: RunConfig, bipartite: bool) -> LinkScorer:
    """The links of a bipartite stream are directed, from users to items."""
    stream = config.stream
    schedule = Schedule(stream.window, origin=stream.origin, timezone=stream.timezone)
    return LinkScorer(schedule, stream.directed or bipartite, config.anomalies.max_pairs)
