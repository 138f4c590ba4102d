"""A lower bound on the probability of a pair that has linked at this time on each recent day.

Such pairs can be too rare in a stream for the network to learn from them.
"""

import math

import numpy as np

from streampred.features import schema
from streampred.features.period import RATE_FLOOR, RATIO_FLOOR
from streampred.features.quantization import STEPS_PER_UNIT, Features
from streampred.native import Float32s, Float64s, compile_inline, compile_kernel

# The value of `pair.punctuality` after six days, for a pair that is active a ninth of the time.
_MIN_PUNCTUALITY = round(STEPS_PER_UNIT * np.log(12))
_LATEST_RATIO = schema.find_column("profile.latest_ratio")
_PRIOR_LINKS, _PRIOR_PAIRS, _DECAY = 7.0, 8.0, 0.995  # the rule of succession, after six links
_MAX_FLOOR = 0.9  # only pairs with at most this probability are learned from


class PunctualityFloor:
    """The bound is the share of such pairs that linked when the network was in doubt."""

    def __init__(self) -> None:
        self.sums = np.zeros(2)  # of the pairs that linked, and of all pairs

    def raise_probability(
        self, features: Features, max_floor: float, probability: Float64s
    ) -> None:
        """Change `probability` in place. `features` is the block of one period."""
        link_count, pair_count = self.sums.tolist()
        floor = (link_count + _PRIOR_LINKS) / (pair_count + _PRIOR_PAIRS)
        _raise_probability(features, min(floor, max_floor, _MAX_FLOOR), probability)

    def learn_counts(self, features: Features, probability: Float64s, counts: Float32s) -> None:
        _update_sums(features, probability, counts, self.sums)


@compile_inline
def _is_punctual(row: Features) -> bool:
    """A punctual pair must also have linked at this time on the latest day of the same type."""
    if row[schema.PUNCTUALITY] < _MIN_PUNCTUALITY:
        return False
    forecast = math.exp(row[schema.PROFILE] / STEPS_PER_UNIT) - RATE_FLOOR
    ratio = math.exp(row[_LATEST_RATIO] / STEPS_PER_UNIT)
    return bool(ratio * (forecast + RATIO_FLOOR) - RATIO_FLOOR > 0.5)


@compile_kernel
def _raise_probability(features: Features, floor: float, probability: Float64s) -> None:
    for i in range(len(features)):
        if _is_punctual(features[i]):
            probability[i] = max(probability[i], floor)


@compile_kernel
def _update_sums(
    features: Features, probability: Float64s, counts: Float32s, sums: Float64s
) -> None:
    link_count = pair_count = 0
    for i in range(len(features)):
        if _is_punctual(features[i]) and probability[i] <= _MAX_FLOOR:
            link_count, pair_count = link_count + (counts[i] > 0), pair_count + 1
    decay = _DECAY**pair_count
    sums[0], sums[1] = decay * sums[0] + link_count, decay * sums[1] + pair_count
