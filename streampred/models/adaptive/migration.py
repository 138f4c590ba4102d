"""Converts the training data of checkpoint formats 1 to 4, which have fewer pair features.

Their network gets weights of 0 for the new features, so it forecasts as before and then learns
to use them.
"""

import math
from typing import Any

import numpy as np

from streampred.data import State
from streampred.event_time import Schedule, get_lead_class
from streampred.features.quantization import STEPS_PER_UNIT, Features
from streampred.features.regression import INPUT_COUNT, ProfileRegression
from streampred.features.schema import PAIR_SCHEMA, PERIOD_WIDTH, SHARED_WIDTH
from streampred.models.adaptive.reconciliation import Reconciliation
from streampred.models.neural.network import Network
from streampred.models.neural.passes import Layers
from streampred.native import Float32s

# By current feature, its column in format 4, as runs of `(first id, first column, length)`.
_COLUMN_RUNS = (
    ("pair.active_count_64", 0, 12),
    ("pair.allocation_1", 12, 3),
    ("pair.active_share_2", 15, 8),
    ("pair.daily_activity", 23, 1),
    ("pair.daily_activity_lagged", 24, 1),
    ("pair.previous_day_activity", 25, 2),
    ("pair.weekly_activity_lagged", 27, 1),
    ("pair.phase_allocation", 28, 1),
    ("metric.pae", 29, 13),
    ("partners.phase_ratio", 42, 1),
    ("partners.activity_share", 43, 11),
    ("low_rate_node.daily_activity", 54, 2),
    ("high_rate_node.rate_0.0625", 56, 10),
    ("high_rate_node.daily_activity", 66, 2),
    ("stream.total_to_observed", 68, 10),
)
_COPIED_COLUMNS = (("pair.baseline", 0, 1), ("profile.forecast", 13, 1))  # new, but equal to these
# The other features are those of a stream without profiles or groups, which is 1 unless given.
_CONSTANTS = {
    "profile.active_share": 0.05 / 1.1,
    "stream.profile_day_count": 0.2,
    "stream.profile_error": 0.75,
}


def upgrade_state(state: State, schedule: Schedule, network: Network) -> State:
    """Return `state` in the current format. `network` is the initial one."""
    if "regression" in state:
        return state
    learner = state["learner"]
    replay, old_network, optimizer = learner["replay"], learner["network"], learner["optimizer"]
    replay = replay._replace(features=_convert_features(replay.features, schedule))
    replay.features[replay.weights == 0] = 0  # erased examples

    def widen_weights(weights: Float32s) -> Float32s:
        return _widen_network(old_network.with_weights(weights), network).weights

    changes = {
        "replay": replay,
        "network": _widen_network(old_network, network),
        "trained_weights": widen_weights(learner["trained_weights"]),
    }
    if optimizer["n_iterations"]:
        changes["optimizer"] = optimizer | {key: widen_weights(optimizer[key]) for key in "mv"}
    return state | {
        "learner": learner | changes,
        "blend_sums": 0,
        "floor_sums": 0,
        "reconciliation": Reconciliation().export_state(),
        "regression": ProfileRegression().export_state(),
    }


def upgrade_memo(memo: Any, schedule: Schedule) -> Any:
    if isinstance(memo, dict):
        return memo
    features = _convert_features(memo[0], schedule)
    period, shared, stream = np.hsplit(features, [PERIOD_WIDTH, PERIOD_WIDTH + SHARED_WIDTH])
    inputs = np.zeros((len(features), INPUT_COUNT), np.float32)
    return {
        "by_pair": [period, shared, inputs, np.zeros(len(features), np.float32)],
        "stream": stream[:1].ravel(),
        "lead_class": get_lead_class(schedule.lead_us, schedule.window_us),
        "blend_share": 0.0,
        "total": memo[1],
        "reconciliation": None,
        "aggregates": None,
    }


def _convert_features(old_features: Features, schedule: Schedule) -> Features:
    constants = _CONSTANTS | {"stream.lead": 0.25 + schedule.lead_us / schedule.window_us}
    row = [round(STEPS_PER_UNIT * math.log(constants.get(name, 1))) for name in PAIR_SCHEMA.ids]
    features = np.tile(np.array(row, np.int16), (len(old_features), 1))
    for feature_id, old_column, length in (*_COLUMN_RUNS, *_COPIED_COLUMNS):
        column = PAIR_SCHEMA.ids.index(feature_id)
        features[:, column : column + length] = old_features[:, old_column : old_column + length]
    return features


def _widen_network(old: Network, initial: Network) -> Network:
    """Return `old` with the inputs of `initial`, which has the same hidden layers."""
    columns = np.empty(len(old.centre), np.int64)
    for feature_id, old_column, length in _COLUMN_RUNS:
        columns[old_column:][:length] = PAIR_SCHEMA.ids.index(feature_id) + np.arange(length)
    centre, scale = initial.centre.copy(), initial.scale.copy()
    centre[columns], scale[columns] = old.centre, old.scale
    network = Network(centre, scale, old.hidden_sizes, np.zeros_like(initial.weights))
    input_rows = np.r_[columns, len(centre) : len(network.layers.first)]
    for name, old_layer, layer in zip(Layers._fields, old.layers, network.layers, strict=True):
        layer[input_rows if name in ("first", "shortcut") else slice(None)] = old_layer
    return network
