"""Forecasts the total link count of a window at any lead, with seasonality and types of day."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampred.data import Links, State, Total
from streampred.event_time import LEAD_CLASS_COUNT, Period, Schedule, get_lead_class
from streampred.features.quantization import STEPS_PER_UNIT, Features
from streampred.features.total import LEAD_CLASS, LONG_TERM_RATE, TOTAL_FEATURE_IDS, TotalFeatures
from streampred.metrics import Observation
from streampred.models.ensemble import MEMBER_COUNT, Ensemble
from streampred.models.neural import counts
from streampred.models.neural.learner import Learner, TrainingConfig
from streampred.models.neural.network import Network
from streampred.models.neural.trainer import Examples
from streampred.models.weights import load_network
from streampred.native import Float32s, Float64s, compile_kernel
from streampred.times import DAY_US

_TRAINING_CONFIG = TrainingConfig(
    learning_rate=1e-4,
    batch_size=32,
    replay_capacity=2048,
    initial_replay_ratio=6,
    final_replay_ratio=6,
    warmup_steps=1,
    max_steps=1,
    averaging_steps=32,
    recency_exponent=1.5,
    adam_epsilon=1e-2,
)
_LATER_LEAD_WEIGHT = 0.25  # a horizon's leads share their outcomes, which invites overfitting
# The interval excludes a tail mass of the network's distribution, which is adjusted after each
# window so that the interval's miss rate converges to the target.
_INITIAL_TAIL_MASS, _TARGET_MISS_RATE, _TAIL_MASS_STEP = 0.14, 0.2, 0.02
# The mean is a weighted sum of three quantiles (Pearson and Tukey, 1965). It is more precise than
# the network's own estimate if the distribution is narrow, and a rare surge does not inflate it.
_MEAN_LEVELS, _MEAN_WEIGHTS = (0.05, 0.5, 0.95), (0.185, 0.63, 0.185)


class TotalMemo(NamedTuple):
    """The inputs and outputs of one forecast, retained until its outcome is known."""

    features: Features
    estimates: Float64s  # from `TotalFeatures.compute_features`
    member_totals: Float64s  # one per member of the ensemble
    total: Total


def get_weekend_timeout_us(schedule: Schedule) -> int:
    """Return an idle timeout of four days, to span a long weekend, but of at most 400 windows."""
    return min(4 * DAY_US, 400 * schedule.window_us)


def compute_example_weight(features: Features) -> float:
    """Return the weight of one row: the same relative error costs more links at a high volume."""
    return min(math.exp(-0.5 * features.item(LONG_TERM_RATE) / STEPS_PER_UNIT), 3.0)


class TotalForecaster:
    """A small network over the stream's recent rates and its volume on earlier days and weeks."""

    def __init__(
        self, schedule: Schedule, rng: np.random.Generator, network: Network | None = None
    ) -> None:
        network = network or load_network("totals", TOTAL_FEATURE_IDS)
        self._learner = Learner(network, _TRAINING_CONFIG, rng)
        self._window_us, self._features = schedule.window_us, TotalFeatures(schedule)
        self._first_lead_class = get_lead_class(schedule.lead_us, schedule.window_us)
        # On a stream unlike the training data, its weight moves to the features' two estimates.
        self._ensemble = Ensemble(prior_member=(0.75, 0.25, 0))
        self._tail_masses = [_INITIAL_TAIL_MASS] * LEAD_CLASS_COUNT

    def add_links(self, links: Links) -> None:
        self._features.add_links(links)

    def set_clock(self, time_us: int) -> None:
        """Advance to the boundary `time_us`."""
        self._features.set_clock(time_us)

    def predict_total(self, observation: Observation) -> tuple[Total, TotalMemo]:
        """Return the forecast of the predicted period's total, and the memo to pass to `learn`."""
        return self.predict_totals(observation, [(observation.start_us, observation.end_us)])[0]

    def predict_totals(
        self, observation: Observation, periods_us: Sequence[Period]
    ) -> list[tuple[Total, TotalMemo]]:
        """Like `predict_total`, for each of `periods_us`, which must be in order."""
        observes_window = observation.time_us - observation.from_us == self._window_us
        features, estimates = self._features.compute_features(
            observation.time_us,
            periods_us,
            float(observation.linked.total if observes_window else -1),
        )
        outputs, results = self._learner.network.compute_outputs(features), []
        for i, row_estimates in enumerate(estimates.tolist()):
            row, members = features[i : i + 1], np.empty(MEMBER_COUNT)
            lead_class = _get_lead_class(row)
            fields = _compute_total(outputs[i], self._tail_masses[lead_class])
            total = self._ensemble.move_total(lead_class, fields, row_estimates, members)
            results.append((total, TotalMemo(row, estimates[i], members, total)))
        return results

    def learn_total(self, memo: TotalMemo, link_count: int) -> None:
        """Train on the forecast in `memo`, whose period had `link_count` links."""
        if memo.features.shape[1] != len(TOTAL_FEATURE_IDS):  # pending in a format 4 checkpoint
            return
        lead_class = _get_lead_class(memo.features)
        self._ensemble.learn_total(lead_class, memo.member_totals, link_count)
        if memo.total.high or link_count:
            is_miss = not memo.total.low <= link_count <= memo.total.high
            step = _TAIL_MASS_STEP * (_TARGET_MISS_RATE - is_miss)
            self._tail_masses[lead_class] = min(
                max(self._tail_masses[lead_class] + step, 0.02), 0.6
            )
        weight = compute_example_weight(memo.features)
        if lead_class > self._first_lead_class:
            weight *= _LATER_LEAD_WEIGHT
        values = np.array([link_count, weight], np.float32)
        self._learner.learn(Examples(memo.features, values[:1], values[1:]))

    def export_state(self) -> State:
        return self._features.export_state() | {
            "ensemble_sums": self._ensemble.sums.copy(),
            "tail_masses": np.array(self._tail_masses),
            "learner": self._learner.export_state(),
        }

    def import_state(self, state: State) -> None:
        self._features.import_state(state)
        if "tail_masses" in state:  # format 4 has the statistics of another network
            self._ensemble.sums[:] = state["ensemble_sums"]
            self._tail_masses = state["tail_masses"].tolist()
        self._learner.import_state(state["learner"])


def _get_lead_class(features: Features) -> int:
    return round(features.item(LEAD_CLASS) / STEPS_PER_UNIT)


@compile_kernel
def _compute_total(outputs: Float32s, tail_mass: float) -> tuple[float, float, float, float, float]:
    """Return the fields of `Total` for one row of the network's `outputs`."""
    chance, mean = counts.compute_row_probability(outputs), 0.0
    for i in range(len(_MEAN_LEVELS)):
        quantile = counts.compute_row_quantile(outputs, chance, chance * _MEAN_LEVELS[i])
        mean += chance * _MEAN_WEIGHTS[i] * quantile
    median = counts.compute_row_quantile(outputs, chance, 0.5)
    low = counts.compute_row_quantile(outputs, chance, 1 - tail_mass / 2)
    high = counts.compute_row_quantile(outputs, chance, tail_mass / 2)
    return float(median), float(low), float(high), mean, chance
