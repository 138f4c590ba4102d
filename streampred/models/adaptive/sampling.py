"""Samples the pairs that link in consecutive windows, from a Gaussian copula."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy import special

from streampred.data import RANK_BITS, RANK_MASK, NodeGroups
from streampred.data.samples import SampledPairs
from streampred.models.adaptive.copula import LatentPairs, compute_factor_variances
from streampred.models.adaptive.dependence import Dependence, fit_dependence, select_references
from streampred.models.adaptive.recent_windows import RecentWindows
from streampred.models.adaptive.sampled_counts import estimate_shared_variance, sample_link_counts
from streampred.models.adaptive.sampled_unlisted import UnlistedRows
from streampred.models.adaptive.structure import Adjacency, Sequences
from streampred.models.adaptive.unlisted import UnlistedPairs
from streampred.models.neural.prediction import NetworkPrediction
from streampred.native import Float64s, Int64s

_BATCH_VARIABLES = 1 << 18  # rows times samples, so that a batch fits in the processor's cache
_PILOT_PAIRS, _MAX_PILOT_DRAWS = 6000, 1 << 19  # of one simulation of `fit_dependence`
_MAX_STREAM_SHARE = 0.6
_STREAM_CONSTANT_SHARE = 0.4  # of the stream's factor, constant over the horizon


class _Draws(NamedTuple):
    """One row for each pair that links in a window of a sample, sorted by window."""

    samples: Int64s
    windows: Int64s
    codes: Int64s  # of the pair's ranks among the known nodes
    rows: Int64s  # of the latent variables, which start with the listed pairs
    tails: Float64s  # the probability of a higher latent variable, given a link


class Sampler:
    """Samples `predictions`, which list the same pairs. `unlisted` has an element for each.

    A pair links if its latent variable is in the upper tail of size `probability`, and the higher
    the variable, the more often.
    """

    def __init__(
        self,
        predictions: Sequence[NetworkPrediction],
        unlisted: Sequence[UnlistedPairs],
        groups: NodeGroups | None,
    ) -> None:
        self._predictions, self._nodes = predictions, unlisted[0].node_index.keys
        pairs = predictions[0].pairs
        ranks = self._nodes.searchsorted(pairs.nodes)
        self._codes = ranks[pairs.u] << RANK_BITS | ranks[pairs.v]
        node_groups = groups.find_groups(self._nodes) if groups else np.zeros_like(self._nodes)
        self._groups = np.unique(node_groups, return_inverse=True)[1]
        self._unlisted = UnlistedRows(unlisted, self._codes, self._groups)
        self._row_count = pairs.size + self._unlisted.row_count
        self._shared_variances = np.array(list(map(estimate_shared_variance, predictions)))
        expected = np.sum([np.asarray(prediction.expected) for prediction in predictions], axis=0)
        self._factor_variances = compute_factor_variances(self._codes, self._groups, expected)

    def fit_dependence(self, recent: RecentWindows) -> Dependence:
        """Return the dependence that gives samples the structure of the `recent` windows."""
        if not recent.pair_count:
            return Dependence()
        # A horizon that is longer than the history is represented by its busiest part.
        window_count = min(len(self._predictions), recent.indices[-1] - recent.indices[0] + 1)
        listed_counts = [np.asarray(part.probability).sum() for part in self._predictions]
        sums = np.convolve(self._unlisted.pair_counts + listed_counts, [1] * window_count, "valid")
        first, pair_count = int(sums.argmax()), float(sums.max())
        max_sample_count = _MAX_PILOT_DRAWS / (window_count * self._row_count)
        sample_count = math.ceil(min(_PILOT_PAIRS / (pair_count + 1), max_sample_count))
        pool = self._unlisted.draw_pool(sample_count, np.random.default_rng(0))

        def simulate(dependence: Dependence, rng: np.random.Generator) -> Sequences:
            windows = range(first, first + window_count)
            stream_factors = np.zeros((window_count, sample_count))
            draws = self._draw_batch(dependence, windows, stream_factors, pool, rng)
            return Sequences(*draws[:2], draws.codes >> RANK_BITS, draws.codes & RANK_MASK)

        return fit_dependence(select_references(recent, window_count, pair_count), simulate)

    def sample_windows(
        self, dependence: Dependence, sample_count: int, rng: np.random.Generator
    ) -> list[SampledPairs]:
        windows, pool = range(len(self._predictions)), self._unlisted.draw_pool(sample_count, rng)
        batch_size, batches = max(_BATCH_VARIABLES // self._row_count, 1), []
        for first in range(0, sample_count, batch_size):
            noise = rng.normal(size=(1 + len(windows), min(batch_size, sample_count - first)))
            share = _STREAM_CONSTANT_SHARE
            stream_factors = math.sqrt(share) * noise[0] + math.sqrt(1 - share) * noise[1:]
            draws = self._draw_batch(dependence, windows, stream_factors, pool, rng)
            draws = draws._replace(samples=draws.samples + first)
            boundaries = draws.windows.searchsorted(windows[1:])
            batches.append(zip(*(np.split(column, boundaries) for column in draws), strict=True))
        return [
            self._add_counts(window, _Draws(*map(np.concatenate, zip(*parts, strict=True))), rng)
            for window, *parts in zip(windows, *batches, strict=True)
        ]

    def _draw_batch(
        self,
        dependence: Dependence,
        windows: range,
        stream_factors: Float64s,
        pool: Int64s,
        rng: np.random.Generator,
    ) -> _Draws:
        """Draw one sample of `windows` for each column of `stream_factors`."""
        sample_count, parts = stream_factors.shape[1], []
        row_count = self._unlisted.row_count if len(pool) else 0
        unlisted_codes = rng.choice(pool, (row_count, sample_count))
        latent_pairs = LatentPairs(self._codes, unlisted_codes, self._groups)
        variables = latent_pairs.draw_windows(dependence, rng)
        # The stream's factor adds the variance that the totals lack to span `total_interval`.
        node_variance, group_variance = self._factor_variances
        variances = self._shared_variances - dependence.node_share * node_variance - group_variance
        shares = np.minimum(1 - 1 / (1 + np.maximum(variances, 0)), _MAX_STREAM_SHARE)
        for window, stream_factor in zip(windows, stream_factors, strict=True):
            probability = np.append(
                np.asarray(self._predictions[window].probability),
                np.full(row_count, self._unlisted.pair_counts[window] / max(row_count, 1)),
            )
            values = math.sqrt(1 - shares[window]) * next(variables)
            values += (math.sqrt(shares[window]) * stream_factor).astype(np.float32)
            thresholds = -special.ndtri(probability).astype(np.float32)
            indices = np.flatnonzero(values > thresholds[:, None])
            rows, samples = np.divmod(indices, sample_count)
            tails = special.ndtr(-values.take(indices)) / probability[rows]
            parts.append((samples, np.full(len(rows), window), rows, tails))
        samples, window_indices, rows, tails = map(np.concatenate, zip(*parts, strict=True))
        codes = self._assign_pairs(samples, rows, unlisted_codes, dependence, rng)
        return _Draws(samples, window_indices, codes, rows, tails)

    def _assign_pairs(
        self,
        samples: Int64s,
        rows: Int64s,
        unlisted_codes: Int64s,
        dependence: Dependence,
        rng: np.random.Generator,
    ) -> Int64s:
        """Return the code of each of `rows`. An unlisted row has one pair in all of its windows."""
        sample_count, node_count = unlisted_codes.shape[1], len(self._nodes)
        is_listed, codes = rows < len(self._codes), np.empty(len(rows), np.int64)
        codes[is_listed] = listed_codes = self._codes[rows[is_listed]]
        offsets = samples[is_listed] * node_count
        u, v = offsets + (listed_codes >> RANK_BITS), offsets + (listed_codes & RANK_MASK)
        indices = ((rows - len(self._codes)) * sample_count + samples)[~is_listed]
        indices, inverse = np.unique(indices, return_inverse=True)
        codes[~is_listed] = self._unlisted.close_triangles(
            Adjacency(u, v),
            indices % sample_count,
            unlisted_codes.take(indices),
            dependence.closure_share,
            rng,
        )[inverse]
        return codes

    def _add_counts(self, window: int, draws: _Draws, rng: np.random.Generator) -> SampledPairs:
        is_listed, prediction = draws.rows < len(self._codes), self._predictions[window]
        counts = sample_link_counts(prediction, draws.rows[is_listed], draws.tails[is_listed], rng)
        # Two unlisted rows of a sample can have the same pair.
        unlisted_codes, inverse = np.unique(draws.codes[~is_listed], return_inverse=True)
        keys, inverse = np.unique(
            draws.samples[~is_listed] << RANK_BITS | inverse, return_inverse=True
        )
        unlisted_counts = self._unlisted.compute_link_counts(window, draws.tails[~is_listed])
        codes = np.append(draws.codes[is_listed], unlisted_codes[keys & RANK_MASK])
        return SampledPairs(
            np.append(draws.samples[is_listed], keys >> RANK_BITS),
            self._nodes[codes >> RANK_BITS],
            self._nodes[codes & RANK_MASK],
            np.append(counts, np.bincount(inverse, unlisted_counts).astype(np.int64)),
        )
