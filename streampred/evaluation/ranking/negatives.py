"""The negative pairs of the DyGLib and TGB protocols. A node is its rank among all nodes."""

from typing import NamedTuple

import numpy as np

from streampred.data import RANK_BITS
from streampred.native import Int64s

BATCH_SIZE = 200
STRATEGIES = ("random", "historical", "inductive")


class Trace(NamedTuple):
    t_us: Int64s  # ascending
    u: Int64s
    v: Int64s
    test_start: int

    @property
    def codes(self) -> Int64s:
        return self.u << RANK_BITS | self.v


def sample_negatives(trace: Trace, strategy: str, rng: np.random.Generator) -> Int64s:
    """Return the code of one negative pair for each test link."""
    t_us, u, v, test_start = trace
    sources, targets, codes = np.unique(u), np.unique(v), trace.codes
    if strategy == "random":
        return np.asarray(u[test_start:] << RANK_BITS | rng.choice(targets, len(u) - test_start))
    first_rows = np.sort(np.unique(codes, return_index=True)[1])
    first_rows = first_rows[first_rows >= (test_start if strategy == "inductive" else 0)]
    pool, pool_times_us, negatives = codes[first_rows], t_us[first_rows], []
    for start in range(test_start, len(t_us), BATCH_SIZE):
        times_us = t_us[start : start + BATCH_SIZE]
        active = np.unique(
            codes[t_us.searchsorted(times_us[0]) : t_us.searchsorted(times_us[-1], "right")]
        )
        pool_size = int(pool_times_us.searchsorted(times_us[0], "right"))
        # Drawing as many more as there are active pairs leaves enough, if the pool has them.
        pairs = pool[
            rng.choice(pool_size, min(pool_size, len(times_us) + len(active)), replace=False)
        ]
        pairs = pairs[~np.isin(pairs, active)][: len(times_us)]
        if missing_count := len(times_us) - len(pairs):
            filler = rng.choice(sources, 50 * missing_count) << RANK_BITS | rng.choice(
                targets, 50 * missing_count
            )
            is_active = np.isin(filler, codes[start : start + BATCH_SIZE])
            pairs = np.append(filler[np.argsort(is_active, kind="stable")[:missing_count]], pairs)
        negatives.append(pairs)
    return np.concatenate(negatives)


def sample_targets(
    targets: Int64s, link_count: int, max_count: int, rng: np.random.Generator
) -> Int64s:
    """Return a row of distinct `targets` for each link: all of them, or `max_count` at random."""
    if len(targets) <= max_count:
        return np.tile(targets, (link_count, 1))
    offsets = rng.integers(len(targets), size=(link_count, 1)) + np.arange(max_count)
    return rng.permutation(targets)[offsets % len(targets)]
