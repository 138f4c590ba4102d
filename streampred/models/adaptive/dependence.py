"""Estimates how sampled pairs depend on each other, by the method of simulated moments."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streampred.data import rank_endpoints
from streampred.models.adaptive.recent_windows import RecentWindows
from streampred.models.adaptive.structure import Sequences
from streampred.native import Float64s


class Dependence(NamedTuple):
    """Shares of the variance of a pair's latent variable. The defaults are the prior."""

    node_share: float = 0.1  # from each of its nodes
    proximity_share: float = 0.4  # of the remainder, from the distance between its nodes
    constant_share: float = 0.2  # of the whole, constant over the horizon
    autocorrelation: float = 0.2  # of the part that is not constant, between adjacent windows

    @property
    def closure_share(self) -> float:
        """The share of the unlisted pairs that are moved so as to close a triangle."""
        return min(2 * self.proximity_share, 1.0)


_UPPER_BOUNDS = np.array(Dependence(0.35, 1.0, 0.9, 0.9))
# Shares of the bounds. They shrink slower than in a bisection, because the four searches interact.
_STEP_SIZES = (0.25, 0.18, 0.12, 0.08, 0.05, 0.03, 0.02)
_TOLERANCE = 0.98  # so that a statistic that is saturated, as in a complete graph, adds nothing
_PRIOR_WEIGHT = 20  # in wedges or pairs
_MAX_SIZE_RATIO = 1.6  # between the pair count of a reference and that of the most similar one


def select_references(recent: RecentWindows, window_count: int, pair_count: float) -> Sequences:
    """Return the recent sequences of `window_count` windows that had about `pair_count` pairs.

    A busy morning thus has other references than a night, and a weekday others than a Sunday.
    """
    sizes = np.array([pairs.size for pairs in recent.graphs])
    sequences, ages = np.divmod(recent.indices[-1] - np.array(recent.indices), window_count)
    sequences = np.unique(sequences, return_inverse=True)[1]
    distances = np.abs(np.log((np.bincount(sequences, sizes) + 1) / (pair_count + 1)))[sequences]
    selected = np.flatnonzero(distances <= distances.min() + np.log(_MAX_SIZE_RATIO))
    keys = [recent.graphs[index].keys() for index in selected]
    _, u, v = rank_endpoints(*map(np.concatenate, zip(*keys, strict=True)))
    rows = np.repeat(selected, sizes[selected])
    return Sequences(sequences[rows], window_count - 1 - ages[rows], u, v)


def fit_dependence(
    references: Sequences, simulate: Callable[[Dependence, np.random.Generator], Sequences]
) -> Dependence:
    """Return the weakest dependence with which `simulate` has the structure of `references`."""
    rng = np.random.default_rng(0)  # the result is a property of the forecast, not of a seed
    targets, evidence = references.measure_structure(rng)
    prior = np.array(Dependence())
    values: Float64s = prior
    for step_size in _STEP_SIZES:
        statistics, _ = simulate(Dependence(*values), rng).measure_structure(rng)
        directions = np.where(statistics < _TOLERANCE * targets, 1, -1)
        values = np.clip(values + step_size * directions * _UPPER_BOUNDS, 0, _UPPER_BOUNDS)
    return Dependence(*(values + (prior - values) * np.exp(-evidence / _PRIOR_WEIGHT)).tolist())
