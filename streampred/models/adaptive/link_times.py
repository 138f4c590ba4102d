"""The times of a stream's links within a window: their phase, resolution and bursts."""

import math
from typing import NamedTuple

import numpy as np

from streampred.data import Links
from streampred.event_time import Period
from streampred.native import Int64s
from streampred.times import SECOND_US

_CAPACITY = 512  # of each sample
_MIN_VALUES_PER_WINDOW = 32
_MAX_MEASURED_LINKS = 2048  # of a window; a subset of its pairs represents a larger one
_MIN_PHASE_COUNT = 8  # for a resolution of more than a second
_MIN_GAP_COUNT = 32  # to conclude that a pair never has two links at one time
_MAX_SEPARATED_TICKS = 1 << 32  # with more, a pair's links rarely coincide
_MAX_SCAN_INTERVAL_US = 600 * SECOND_US  # at a finer resolution, adjacent times are one burst
_BINS_PER_WINDOW = 48  # a bin is the jitter of a phase, and the longest gap within a burst


class LinkTimes(NamedTuple):
    """Samples of recent links, newest first. They identify no node."""

    phases_us: Int64s = np.empty(0, np.int64)  # from the start of the link's window
    gaps_us: Int64s = np.empty(0, np.int64)  # from the previous link of its pair in that window

    def add_links(self, links: Links, start_us: int, weight: float) -> LinkTimes:
        """Replace about the share `weight` of the samples with the links from `start_us` on."""
        is_selected = links.t_us >= start_us
        pair_ids = links.u * 0x2545F4914F6CDD1D + links.v
        if (stride := len(links) // _MAX_MEASURED_LINKS) > 1:
            is_selected &= (pair_ids >> 8) % stride == 0
        phases_us, pair_ids = links.t_us[is_selected] - start_us, pair_ids[is_selected]
        order = np.lexsort((phases_us, pair_ids))
        gaps_us = np.diff(phases_us[order])[np.diff(pair_ids[order]) == 0]
        if links.counts is not None:  # a row with a count is several links at one time
            repeat_count = np.count_nonzero(links.counts[is_selected] > 1)
            gaps_us = np.append(np.zeros(repeat_count, np.int64), gaps_us)
        max_count = max(int(weight * _CAPACITY), _MIN_VALUES_PER_WINDOW)
        return LinkTimes._make(
            np.concatenate([new[:: 1 + len(new) // max_count], old])[:_CAPACITY]
            for new, old in zip((np.sort(phases_us), gaps_us), self, strict=True)
        )

    def sample_times(
        self, link_counts: Int64s, period_us: Period, origin_us: int, rng: np.random.Generator
    ) -> Int64s:
        """Return `link_counts[i]` consecutive times in `period_us` for each `i`.

        The phases count from `origin_us`, a boundary near the period's start.
        """
        (start_us, end_us), link_count = period_us, int(link_counts.sum())
        length_us, resolution_us = end_us - start_us, self._find_resolution(end_us - start_us)
        # Times are computed as ticks: multiples of the resolution from `first_us`.
        anchor_us = origin_us + int(self.phases_us[:1].sum())
        first_us = start_us + (anchor_us - start_us) % resolution_us
        tick_count = (end_us - 1 - first_us) // resolution_us + 1
        bin_us = length_us / _BINS_PER_WINDOW
        gaps_us = rng.choice(self.gaps_us if len(self.gaps_us) else [length_us], link_count)
        pair_starts = np.cumsum(link_counts) - link_counts
        starts_burst = gaps_us > max(bin_us, min(resolution_us, _MAX_SCAN_INTERVAL_US))
        starts_burst[pair_starts] = True
        burst_starts = np.flatnonzero(starts_burst)
        if len(self.phases_us):
            phases_us = rng.uniform(-bin_us / 2, bin_us / 2, len(burst_starts))
            phases_us += rng.choice(self.phases_us, len(burst_starts)) + (origin_us - first_us)
        else:
            phases_us = rng.uniform(0, length_us, len(burst_starts))
        ticks = np.cumsum(np.where(starts_burst, 0, gaps_us // resolution_us))
        burst_ticks = np.rint(phases_us / resolution_us).astype(np.int64) - ticks[burst_starts]
        ticks += np.repeat(burst_ticks, np.diff(burst_starts, append=link_count))
        ticks %= tick_count
        if len(self.gaps_us) and self.gaps_us.all() and tick_count < _MAX_SEPARATED_TICKS:
            ticks = _separate_ticks(ticks, link_counts, tick_count)
        return np.asarray(first_us + ticks * resolution_us)

    def limit_counts(self, link_counts: Int64s, length_us: int) -> Int64s:
        """Allow a pair only one link at each time, unless recent pairs have had more."""
        if len(self.gaps_us) < _MIN_GAP_COUNT or not self.gaps_us.all():
            return link_counts
        return np.minimum(link_counts, length_us // self._find_resolution(length_us))

    def _find_resolution(self, length_us: int) -> int:
        """Return the longest duration of which the differences between times are multiples."""
        differences_us = np.append(self.phases_us - self.phases_us[:1], self.gaps_us)
        has_evidence = len(self.phases_us) >= _MIN_PHASE_COUNT
        return int(
            np.gcd.reduce(
                differences_us, initial=math.gcd(length_us, 0 if has_evidence else SECOND_US)
            )
        )


def _separate_ticks(ticks: Int64s, link_counts: Int64s, tick_count: int) -> Int64s:
    """Shift the links of each pair to distinct ticks, as far as `tick_count` allows."""
    pair_ends = np.cumsum(link_counts)
    offsets = np.repeat(np.arange(len(link_counts)) * tick_count + pair_ends, link_counts)
    indices = np.arange(len(ticks))
    ticks = np.maximum.accumulate(np.sort(ticks + offsets) - indices) + indices - offsets
    return np.minimum(ticks, tick_count + indices - np.repeat(pair_ends, link_counts)) % tick_count
