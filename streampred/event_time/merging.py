"""One order for the links of a stream key that arrive together in several partitions."""

from heapq import heappush_max, heapreplace_max

import numpy as np

from streampred.data import Links
from streampred.native import Int64s

_MIN_EXACT_RATIO = 0.8  # of the times that the best estimate leaves unchanged


def merge_partitions(parts: list[Links]) -> Links:
    """Interleave `parts` by time, keeping the order within each.

    Sorting would gather the links of a fast clock at the end, where nothing refutes them.

    >>> parts = [Links.from_columns(t, [1] * 3, [2] * 3) for t in ([1, 99, 3], [2, 4, 6])]
    >>> (merge_partitions(parts).t_us // 10**6).tolist()
    [1, 2, 99, 3, 4, 6]
    """
    if len(parts) == 1:
        return parts[0]
    links = Links.concatenate_batches(parts)
    estimates_us = [np.concatenate([_ignore_ahead(part.t_us) for part in parts])]
    if (estimates_us[0] != links.t_us).any():
        for estimate in (np.maximum.accumulate, _ignore_minority):
            estimates_us.append(np.concatenate([estimate(part.t_us) for part in parts]))
    # Where all wrong clocks err on one side, ignoring that side is exact.
    exact_counts = np.count_nonzero(links.t_us == estimates_us, axis=1)
    best = np.argmax(exact_counts >= _MIN_EXACT_RATIO * exact_counts.max())
    return links[np.argsort(estimates_us[best], kind="stable")]


def _ignore_ahead(times_us: Int64s) -> Int64s:
    return np.minimum.accumulate(times_us[::-1])[::-1]


def _ignore_minority(times_us: Int64s) -> Int64s:
    """Return the isotonic regression in the L1 norm. O(n log n)."""
    heap: list[int] = []
    medians_us = []
    for time_us in times_us.tolist():
        heappush_max(heap, time_us)
        if heap[0] > time_us:
            heapreplace_max(heap, time_us)
        medians_us.append(heap[0])
    return _ignore_ahead(np.array(medians_us))
