"""Detection of outlier timestamps in a finite input, such as a row in 2100 among rows in 2023.

The times are grouped into clusters, which long gaps separate. The cluster with the median time is
the core, and it absorbs each neighbour that is too near or too large to be a mistake.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from streampred.data import StreamKeys
from streampred.errors import InputError
from streampred.native import Int64s, Mask
from streampred.times import DAY_US

OUTLIER_CAUSE = (
    "is far from those of the other rows: correct it, set it aside with --rejects, or give"
    " --keep-outliers if it is right"
)

# A wrong year is an outlier even if it is off by one, and a holiday or a sparse tail is not.
_MIN_GAP_US, _MIN_GAP_PER_SPAN = 300 * DAY_US, 3
_MAX_ROW_COUNT, _MAX_SHARE, _NEGLIGIBLE_SHARE = 20, 0.1, 0.001
# Beyond a gap of decades, as a clock that was reset leaves, many more rows may be outliers.
_DISTANT_GAP_US, _MAX_DISTANT_SHARE = 20 * 365 * DAY_US, 0.2
_MIN_KEY_ROW_COUNT = 4  # with which a stream key may have its own period, far from other keys
_SAMPLE_STRIDE = 256


class _Cluster(NamedTuple):
    first_us: int
    last_us: int
    row_counts: Counter[str | None]  # by stream key


class OutlierRow(NamedTuple):
    input_name: str
    position: int  # the number of its line or row
    time_us: int


class OutliersFoundError(InputError):
    """The links that were read include outliers, which reading the input again will remove."""


def retry_without_outliers[T](read_input: Callable[[], T]) -> T:
    with suppress(OutliersFoundError):
        return read_input()
    return read_input()


class OutlierDetector:
    """Collects the times of one pass over an input, and selects its outliers in later passes."""

    def __init__(self, is_enabled: bool) -> None:
        self._is_enabled = is_enabled
        self._clusters: list[_Cluster] = []  # in time order
        self._masks: dict[str | None, Mask] = {}  # of outlier clusters, by stream key
        self.rows: list[OutlierRow] = []  # the first that were removed
        self.row_count = 0

    @property
    def is_filtering(self) -> bool:
        return bool(self._masks)

    @property
    def suspects_outliers(self) -> bool:
        """Whether there would be outliers if the input ended here."""
        return bool(self._compute_masks())

    def start_pass(self) -> None:
        self._clusters = self._clusters if self.is_filtering else []
        self.rows, self.row_count = [], 0

    def check_times(self, columns_us: Sequence[Int64s], keys: StreamKeys | None) -> dict[int, int]:
        """Return the outlier time by row index, which is empty in the first pass."""
        outliers: dict[int, int] = {}
        for times_us in columns_us if self._is_enabled and len(columns_us[0]) else ():
            if self.is_filtering:
                rows = np.flatnonzero(self._mask_outliers(times_us, keys))
                outliers |= zip(rows.tolist(), times_us[rows].tolist(), strict=True)
            else:
                self._merge_clusters(_split_at_gaps(times_us, keys))
        return outliers

    def record_row(self, input_name: str, position: int, time_us: int) -> None:
        self.row_count += 1
        if len(self.rows) < _MAX_ROW_COUNT:
            self.rows.append(OutlierRow(input_name, position, time_us))

    def finish_pass(self) -> None:
        if not self.is_filtering and (masks := self._compute_masks()):
            self._masks = masks
            raise OutliersFoundError(f"a time {OUTLIER_CAUSE}")

    def _merge_clusters(self, new_clusters: Iterable[_Cluster]) -> None:
        merged: list[_Cluster] = []
        for cluster in sorted([*self._clusters, *new_clusters], key=attrgetter("first_us")):
            if merged and cluster.first_us - merged[-1].last_us <= _MIN_GAP_US:
                merged[-1].row_counts.update(cluster.row_counts)
                merged[-1] = merged[-1]._replace(last_us=max(merged[-1].last_us, cluster.last_us))
            else:
                merged.append(cluster)
        self._clusters = merged

    def _compute_masks(self) -> dict[str | None, Mask]:
        if len(clusters := self._clusters) < 2:
            return {}
        total_counts = np.array([cluster.row_counts.total() for cluster in clusters])
        is_input_outlier, masks = _mask_outlier_clusters(clusters, total_counts), {}
        for stream_key in {*cluster.row_counts for cluster in clusters}:
            counts = np.array([cluster.row_counts[stream_key] for cluster in clusters])
            # A key may return after a long pause while other keys are active, but not decades.
            is_outlier = _mask_outlier_clusters(clusters, counts, only_distant=True)
            if counts[~is_input_outlier].any() or counts.sum() < _MIN_KEY_ROW_COUNT:
                is_outlier |= is_input_outlier
            if counts[is_outlier].any():
                masks[stream_key] = is_outlier
        return masks

    def _mask_outliers(self, times_us: Int64s, keys: StreamKeys | None) -> Mask:
        starts_us = [cluster.first_us for cluster in self._clusters[1:]]
        indices = np.searchsorted(starts_us, times_us, "right")
        is_outlier = np.zeros(len(times_us), bool)
        for stream_key, rows in keys.group_rows() if keys else [(None, slice(None))]:
            if stream_key in self._masks:
                is_outlier[rows] = self._masks[stream_key][indices[rows]]
        return is_outlier


def _split_at_gaps(times_us: Int64s, keys: StreamKeys | None) -> Iterator[_Cluster]:
    # More times can only shorten a gap, so a sample usually proves that there is none.
    sorted_us = np.sort(np.append(times_us[::_SAMPLE_STRIDE], [times_us.min(), times_us.max()]))
    if not (np.diff(sorted_us) > _MIN_GAP_US).any():
        yield _Cluster(int(sorted_us[0]), int(sorted_us[-1]), _count_rows(len(times_us), keys))
        return
    order = np.argsort(times_us, kind="stable") if keys else None
    sorted_us = np.sort(times_us) if order is None else times_us[order]
    starts = (np.flatnonzero(np.diff(sorted_us) > _MIN_GAP_US) + 1).tolist()
    for start, stop in pairwise([0, *starts, len(times_us)]):
        cluster_keys = None
        if keys and order is not None:
            cluster_keys = keys._replace(codes=keys.codes[order[start:stop]])
        row_counts = _count_rows(stop - start, cluster_keys)
        yield _Cluster(int(sorted_us[start]), int(sorted_us[stop - 1]), row_counts)


def _count_rows(row_count: int, keys: StreamKeys | None) -> Counter[str | None]:
    counts = (
        zip(keys.names, keys.count_links().tolist(), strict=True) if keys else [(None, row_count)]
    )
    return Counter({stream_key: count for stream_key, count in counts if count})


def _mask_outlier_clusters(
    clusters: Sequence[_Cluster], row_counts: Int64s, *, only_distant: bool = False
) -> Mask:
    """Return the mask of the `clusters` outside the core. Those without rows are ignored."""
    indices, total_count = np.flatnonzero(row_counts), row_counts.sum()
    max_count = min(_MAX_SHARE * total_count, max(_MAX_ROW_COUNT, _NEGLIGIBLE_SHARE * total_count))
    first = last = int(row_counts.cumsum().searchsorted(total_count / 2))

    def is_in_core(gap_us: int, outer_indices: Int64s) -> bool:
        row_count = row_counts[outer_indices].sum()
        span_us = clusters[last].last_us - clusters[first].first_us
        if gap_us > max(_DISTANT_GAP_US, span_us):
            return bool(row_count > _MAX_DISTANT_SHARE * total_count)
        return bool(only_distant or gap_us <= _MIN_GAP_PER_SPAN * span_us or row_count > max_count)

    while True:
        earlier, later = indices[indices < first], indices[indices > last]
        if len(earlier) and is_in_core(
            clusters[first].first_us - clusters[earlier[-1]].last_us, earlier
        ):
            first = earlier[-1]
        elif len(later) and is_in_core(clusters[later[0]].first_us - clusters[last].last_us, later):
            last = later[0]
        else:
            return np.isin(np.arange(len(clusters)), [*earlier, *later])
