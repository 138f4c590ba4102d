"""The limit on the rows of `predict --all-pairs`, which is checked while the input is read."""

from streampred.config import RunConfig
from streampred.data import Links, Names, NodeCounter, merge_distinct
from streampred.errors import InputError
from streampred.event_time import Schedule


class PairLimit:
    """Refuses a stream with too many pairs of nodes before the model has spent time on it."""

    def __init__(self, config: RunConfig) -> None:
        stream = self._stream = config.stream
        self._max_row_count = config.runtime.max_candidates
        self._window_count = Schedule(
            stream.window, step=stream.step, horizon=stream.horizon
        ).lead_count
        self._counters: dict[str | None, NodeCounter] = {}  # by stream key

    def check_links(self, stream_key: str | None, links: Links) -> None:
        stream, names = self._stream, Names()
        counter = self._counters.setdefault(
            stream_key,
            NodeCounter(directed=stream.directed, keeps_self_loops=stream.keeps_self_loops),
        )
        names.add_labels(*links.labels)
        counter.add_nodes(merge_distinct([links.u, links.v]), names)
        if (row_count := counter.cell_count * self._window_count) > self._max_row_count:
            windows = f" in each of {self._window_count:,} windows" * (self._window_count > 1)
            key = "" if stream_key is None else f" of key {stream_key!r}"
            raise InputError(
                f"--all-pairs would write at least {row_count:,} rows ({counter.cell_count:,}"
                f" pairs{key}{windows}), and --max-candidates is {self._max_row_count:,}: raise"
                " it, or use --aggregate"
            )
