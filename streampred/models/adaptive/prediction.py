"""The adaptive model's prediction: a distribution of the link count of any pair."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from functools import cached_property
from typing import Self, override

import numpy as np

from streampred.data import NodeGroups, State
from streampred.data.samples import SampledPairs
from streampred.event_time import Period
from streampred.models.adaptive.dependence import Dependence
from streampred.models.adaptive.dispersion import Dispersion
from streampred.models.adaptive.recent_windows import RecentWindows
from streampred.models.adaptive.sampling import Sampler
from streampred.models.adaptive.unlisted import UnlistedPairs
from streampred.models.neural import counts
from streampred.models.neural.prediction import NetworkPrediction
from streampred.native import Float64s, Int64s


@dataclass(kw_only=True)
class Distribution(NetworkPrediction):
    unlisted_pairs: UnlistedPairs
    groups: NodeGroups | None = None
    dispersion: Dispersion | None = None
    recent_windows: RecentWindows = field(default_factory=RecentWindows)

    @override
    def score_pairs(self, u_keys: Int64s, v_keys: Int64s) -> Float64s:
        return self.compute_tail_probability(1, u_keys, v_keys)

    @override
    def compute_tail_probability(self, count: int, u_keys: Int64s, v_keys: Int64s) -> Float64s:
        assert self.probability is not None
        rows, probabilities = self.pairs.find_rows_by_keys(u_keys, v_keys), np.zeros(len(u_keys))
        is_listed = rows >= 0
        is_unlisted = ~is_listed & self.unlisted_pairs.can_link(u_keys, v_keys)
        probabilities[is_listed] = self.probability[rows[is_listed]]
        if count > 1:
            outputs = self.compute_outputs(rows[is_listed])
            probabilities[is_listed] *= counts.compute_conditional_tail(outputs, count)
        if is_unlisted.any():
            probabilities[is_unlisted] = self.unlisted_pairs.compute_probabilities(
                count, u_keys[is_unlisted], v_keys[is_unlisted]
            )
        return probabilities

    @override
    def sample_outcome(self, rng: np.random.Generator) -> tuple[Int64s, Int64s, Int64s]:
        [(_, u_keys, v_keys, link_counts)] = self.sample_windows([self], 1, rng)
        return u_keys, v_keys, link_counts

    @override
    def erase_nodes(self, node_keys: Int64s) -> Self:
        unlisted, dispersion = self.unlisted_pairs, self.dispersion
        return replace(
            super().erase_nodes(node_keys),
            unlisted_pairs=replace(unlisted, nodes=unlisted.nodes.drop_nodes(node_keys)),
            dispersion=dispersion and dispersion.drop_nodes(node_keys),
            recent_windows=self.recent_windows.drop_nodes(node_keys),
        )

    @override
    def export_model_data(self) -> State:
        return super().export_model_data() | {
            "unlisted_pairs": self.unlisted_pairs.export_state(),
            "dispersion": self.dispersion and self.dispersion.export_state(),
        }

    def sample_windows(
        self, predictions: Sequence[Distribution], sample_count: int, rng: np.random.Generator
    ) -> list[SampledPairs]:
        sampler = self._create_sampler(predictions)
        is_single = len(predictions) == 1
        dependence = self._dependence if is_single else sampler.fit_dependence(self.recent_windows)
        link_times, window_us = self.recent_windows.link_times, self.recent_windows.window_us
        return [
            window._replace(link_counts=link_times.limit_counts(window.link_counts, window_us))
            for window in sampler.sample_windows(dependence, sample_count, rng)
        ]

    def sample_times(
        self, link_counts: Int64s, period_us: Period, zone: tzinfo, rng: np.random.Generator
    ) -> Int64s:
        origin_us = self.recent_windows.find_boundary(period_us[0], zone)
        return self.recent_windows.link_times.sample_times(link_counts, period_us, origin_us, rng)

    def _create_sampler(self, predictions: Sequence[Distribution]) -> Sampler:
        return Sampler(predictions, [part.unlisted_pairs for part in predictions], self.groups)

    @cached_property
    def _dependence(self) -> Dependence:
        """Of this window alone. It is cached because `Forecast.sample` takes one seed a call."""
        return self._create_sampler([self]).fit_dependence(self.recent_windows)
