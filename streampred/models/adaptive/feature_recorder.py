"""The adaptive model without its pair network, whose predictions hold that network's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, override

import numpy as np

from streampred.data import NO_PAIRS, Outcome, Prediction
from streampred.event_time import Period
from streampred.features.quantization import FeatureRows, Features
from streampred.metrics import Observation
from streampred.models.adaptive.model import Adaptive
from streampred.models.total import TotalMemo
from streampred.native import Float32s, Int64s


@dataclass(kw_only=True)
class CandidateFeatures(Prediction):
    """A prediction of no links, with a row of `features` for each of its pairs."""

    features: FeatureRows | Features


class _Memo(NamedTuple):
    total: TotalMemo
    lead_class: int
    regression_inputs: Float32s


def count_pair_links(prediction: Prediction, outcome: Outcome) -> Int64s:
    """Return the number of links in `outcome` of each pair of `prediction`."""
    link_counts, is_listed = np.zeros(prediction.pairs.size, np.int64), outcome.rows >= 0
    link_counts[outcome.rows[is_listed]] = outcome.appeared.counts[is_listed]
    return link_counts


class FeatureRecorder(Adaptive):
    """Trains only the forecast of the total and the profile regression, which features use."""

    @property
    @override
    def name(self) -> str:
        return "adaptive"  # which selects that model's limit on the number of windows

    @override
    def nothing(self) -> Prediction:
        features = np.empty((0, len(self.store.schema.ids)), np.int16)
        return CandidateFeatures(NO_PAIRS, np.empty(0), features=features)

    @override
    def learn(self, prediction: Prediction, outcome: Outcome) -> None:
        total_memo, lead_class, inputs = prediction.memo
        self._totals.learn_total(total_memo, outcome.appeared.total)
        if not self._is_outage(outcome, lead_class, inputs):
            link_counts = count_pair_links(prediction, outcome).astype(np.float32)
            self.store.regression.learn_counts(lead_class, inputs, link_counts)

    @override
    def _predict_periods(
        self, observation: Observation, periods_us: Sequence[Period], training_mask: Sequence[bool]
    ) -> list[Prediction]:
        totals = self._totals.predict_totals(observation, periods_us)
        aggregates, features, inputs = self.store.compute_candidate_features(
            observation, periods_us, [total for total, _ in totals], training_mask
        )
        pairs, links = aggregates.pairs, np.zeros(aggregates.pairs.size)
        predictions: list[Prediction] = [
            CandidateFeatures(pairs, links, features=features.select_period(i))
            for i in range(len(periods_us))
        ]
        for i, period_inputs in zip(np.flatnonzero(training_mask).tolist(), inputs, strict=True):
            predictions[i].memo = _Memo(totals[i][1], aggregates.lead_classes[i], period_inputs)
        return predictions
