"""Attribution of a network's predictions to its features."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, override

import numpy as np

from streampred.data import FeatureContribution, Prediction, State
from streampred.features.quantization import (
    STEPS_PER_UNIT,
    FeatureRows,
    Features,
    select_feature_rows,
)
from streampred.models.neural import counts
from streampred.models.neural.network import Network
from streampred.native import Float32s, Float64s, Int32s, Int64s

_INTEGRATION_STEPS = 16


@dataclass(kw_only=True)
class NetworkPrediction(Prediction):
    """A prediction that retains its features and network, to compute explanations on demand."""

    features: Features | FeatureRows
    feature_names: Collection[str]
    network: Network
    log_count_shift: float = 0.0  # that the model applied to the network's outputs

    def compute_outputs(self, rows: Int32s | Int64s) -> Float32s:
        """Return the parameters of the count distribution of each of `rows`."""
        outputs = self.network.compute_outputs(self.features[rows])
        counts.shift_log_counts(outputs, self.log_count_shift)
        return outputs

    @override
    def explain_row(self, row: int) -> list[FeatureContribution]:
        """Integrate the gradients of the log expected count from the mean features to `row`'s."""
        features, baseline = self.features[row : row + 1][0], self._mean_features
        step = (features - baseline) / _INTEGRATION_STEPS
        path = baseline + step * (np.arange(_INTEGRATION_STEPS)[:, None, None] + 0.5)
        upper, lower = (
            _compute_log_expected(self.network, path + np.diag(step * offset))
            for offset in (0.5, -0.5)
        )
        factors = np.exp((upper - lower).sum(axis=0)).tolist()
        values = (np.exp(logs / STEPS_PER_UNIT).tolist() for logs in (features, baseline))
        return list(map(FeatureContribution, self.feature_names, factors, *values, strict=True))

    @override
    def erase_nodes(self, node_keys: Int64s) -> Self:
        plain, rows = self.drop_nodes(node_keys)
        return replace(self, **vars(plain), features=select_feature_rows(self.features, rows))

    @override
    def export_model_data(self) -> State:
        return {
            "features": self.features,
            "network": self.network,
            "log_count_shift": self.log_count_shift,
        }

    @staticmethod
    def import_network_fields(state: State) -> State:
        """Return the constructor arguments that this class has exported to `state`."""
        return {name: state[name] for name in ("features", "network", "log_count_shift")}

    @cached_property
    def _mean_features(self) -> Float64s:
        return np.asarray(self.features[:].mean(axis=0))


def compute_ablation_importance(
    network: Network, groups: Sequence[str], features: Features
) -> dict[str, object]:
    """Return by group the mean change in log expected count when its features are set to the mean.

    `groups` names the group of each column of `features`. The results are normalised to sum to 1.
    """
    if not len(features):
        return {}
    names = list(dict.fromkeys(groups))
    is_ablated = np.array(groups) == np.array(names)[:, None, None]
    ablated = _compute_log_expected(network, np.where(is_ablated, features.mean(axis=0), features))
    changes = np.abs(ablated - _compute_log_expected(network, features)).mean(axis=1) + 1e-12
    return dict(zip(names, (changes / changes.sum()).tolist(), strict=True))


def _compute_log_expected(network: Network, points: Float64s | Features) -> Float64s:
    outputs = network.compute_outputs(
        np.rint(points).astype(np.int16).reshape(-1, points.shape[-1])
    )
    expected, _ = counts.compute_expected(outputs, counts.compute_link_probability(outputs))
    return np.log(expected + 1e-300).reshape(points.shape[:-1])
