"""The input format of the networks: natural logarithms as 16-bit multiples of 1/1024.

Feature 0 is the baseline, a rough estimate of the count. A network predicts only a correction to
it, which makes the weights independent of the scale of the counts.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampred.native import Float32s, Int32s, Int64s, compile_kernel

Features = NDArray[np.int16]
STEPS_PER_UNIT = 1024

# log(2), then the polynomial coefficients of log(1 + x) on [0, 1), accurate to within one step.
_TERMS = tuple(
    np.float32(STEPS_PER_UNIT * term)
    for term in (0.6931472, 0.9971237, -0.4700034, 0.2243097, -0.0584137)
)


class FeatureBlocks(NamedTuple):
    """The columns of a feature table, without the repetition for each period or pair."""

    period: Features  # by period and pair
    shared: Features  # by pair
    stream: Features  # by period

    def select_period(self, index: int) -> FeatureRows:
        return FeatureRows(self.period[index], self.shared, self.stream[index])


@dataclass(slots=True)
class FeatureRows:
    """The features of one period. Indexing it with an array or a slice gives complete rows."""

    period: Features
    shared: Features
    stream: Features

    def __getitem__(self, rows: Int32s | Int64s | slice) -> Features:
        indices = np.arange(len(self.period))[rows] if isinstance(rows, slice) else rows
        period, shared = self.period.take(indices, axis=0), self.shared.take(indices, axis=0)
        return np.concatenate([period, shared, self.stream[None].repeat(len(period), 0)], axis=1)


def get_row_cost(period_count: int) -> float:
    """Return the work for a pair's `FeatureBlocks`, as a multiple of that for one period."""
    return (1 + period_count) / 2


def select_feature_rows(features: Features | FeatureRows, rows: Int64s) -> Features | FeatureRows:
    if isinstance(features, FeatureRows):
        return FeatureRows(features.period[rows], features.shared[rows], features.stream)
    return features[rows]


def quantize_logs(values: Float32s, features: Features) -> None:
    """Write the quantized logarithms of `values`, which must be positive, to `features`."""
    quantize_float_bits(values.reshape(-1).view(np.int32), features.reshape(-1))


@compile_kernel
def quantize_float_bits(bits: Int32s, features: Features) -> None:
    for i in range(len(bits)):
        exponent = np.float32(np.int32(bits[i] >> 23) - np.int32(127))
        x = np.float32(np.int32(bits[i] & 0x7FFFFF)) * np.float32(2.0**-23)
        log = exponent * _TERMS[0] + x * (
            _TERMS[1] + x * (_TERMS[2] + x * (_TERMS[3] + x * _TERMS[4]))
        )
        features[i] = np.int32(np.rint(min(max(log, np.float32(-32000)), np.float32(32000))))
