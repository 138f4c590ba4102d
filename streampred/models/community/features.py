"""Classifier inputs: a pair's forecast community features and past counts, as logarithms."""

import numpy as np

from streampred.communities import (
    FEATURE_GROUPS,
    FEATURES,
    MEDIUM_TERM_ACTIVITY,
    MEDIUM_TERM_LINKS,
    NODE_SUMS,
    PAIR_SUMS,
    CandidateConfig,
    Candidates,
    to_self_pairs,
)
from streampred.data import RANK_BITS, RANK_MASK, Pairs
from streampred.errors import InputError
from streampred.features.quantization import Features, quantize_logs
from streampred.native import (
    Float32s,
    Int32s,
    Int64s,
    Slots,
    compile_inline,
    compile_kernel,
    run_in_blocks,
)

_ALL_GROUPS = (*FEATURE_GROUPS, "counts")
_GROUPS_BY_OPTION = frozendict(
    {"all": _ALL_GROUPS, "paper": tuple(FEATURE_GROUPS)} | {name: (name,) for name in _ALL_GROUPS}
)
_COUNT_RESOLUTION = 0.1
_PAIR_COLUMN_COUNT, _NODE_COLUMN_COUNT = len(PAIR_SUMS), len(NODE_SUMS)  # constants unroll loops


class CommunityFeatureExtractor:
    """Computes the feature groups that the comma-separated option `features` selects.

    Column 0 is the network's baseline, an estimate of the link count of a pair that links. `names`
    labels the other columns, and `groups` has the group of every column. `between` omits the
    `community` group, which is undefined on the graph of communities.

    >>> CommunityFeatureExtractor("structural", directed=False).names
    ['common neighbours', 'Jaccard', 'Adamic-Adar', 'preferential attachment']
    """

    def __init__(self, features: str, directed: bool, between: bool = False) -> None:
        selected: set[str] = set()
        for option in str(features).lower().replace(" ", "").split(","):
            if option not in _GROUPS_BY_OPTION:
                raise InputError(
                    f"unknown features {option!r}: choose from {', '.join(_GROUPS_BY_OPTION)}"
                )
            selected.update(_GROUPS_BY_OPTION[option])
        selected -= {"community"} if between else set()
        group_by_name = {
            name: group
            for group, names in FEATURE_GROUPS.items()
            if group in selected
            for name in names
        }
        self.names = list(group_by_name)
        self._columns = np.array([list(FEATURES).index(name) for name in self.names], np.uint32)
        self._scales = np.array([1 / FEATURES[name] for name in self.names], np.float32)
        self._has_counts, self._directed = "counts" in selected, directed
        if self._has_counts:
            self.names += list(PAIR_SUMS) + [
                f"{end} node's {name}" for name in NODE_SUMS for end in ("quieter", "busier")
            ]
        if self._has_counts and directed:
            self.names += [f"reverse {name}" for name in PAIR_SUMS]
        self.groups = ["counts", *(group_by_name.get(name, "counts") for name in self.names)]

    def decode_value(self, column: int, encoded: float) -> float:
        """Return the feature value whose classifier input is `log(encoded)`."""
        if column == 0:
            return encoded
        scaled = encoded - 1 if encoded >= 1 else 1 - 1 / encoded
        return scaled * FEATURES.get(self.names[column - 1], _COUNT_RESOLUTION)

    def extract_features(
        self, candidates: Candidates, config: CandidateConfig, pairs: Pairs
    ) -> Features:
        """Return the quantised features of `pairs`, a subset of `candidates.pairs`."""
        forecast = candidates.forecast_features(config, pairs)
        rows = candidates.pairs.find_rows(pairs) if self._has_counts else np.empty(0, np.int32)
        reverse_rows = (
            candidates.pairs.find_rows_by_keys(*pairs.keys()[::-1])
            if self._has_counts and self._directed
            else rows[:0]
        )
        node_sums = candidates.node_sums.get_values(to_self_pairs(pairs.nodes))
        features = np.empty((pairs.size, 1 + len(self.names)), np.int16)

        def fill_block(block: slice) -> None:
            values = np.empty(features[block].shape, np.float32)
            _encode_features(
                (forecast[block], self._columns, self._scales),
                (candidates.pair_sums.values, rows[block], reverse_rows[block]),
                (node_sums, pairs.codes[block]),
                values,
            )
            quantize_logs(values, features[block])

        run_in_blocks(pairs.size, fill_block)
        return features


@compile_inline
def _encode_count(count: np.float32) -> np.float32:
    return np.float32(1) + count * np.float32(1 / _COUNT_RESOLUTION)


@compile_kernel
def _encode_features(
    forecasts: tuple[Float32s, Slots, Float32s],
    pair_counts: tuple[Float32s, Int32s, Int32s],
    node_counts: tuple[Float32s, Int64s],
    values: Float32s,
) -> None:
    """Write the positive `values` whose logarithms are the features. Empty rows omit a group."""
    (forecast, columns, scales), (pair_sums, rows, reverse_rows) = forecasts, pair_counts
    (node_sums, codes), one = node_counts, np.float32(1)
    for i in range(len(values)):
        source, target = forecast[i], values[i, 1:]
        for column in range(len(columns)):
            # A linear trend can be negative; the logarithm of this encoding is a signed log1p.
            value = source[columns[column]] * scales[column]
            target[column] = one + value if value >= 0 else one / (one - value)
        if not len(rows):
            values[i, 0] = one
            continue
        sums, target = pair_sums[rows[i]], target[len(columns) :]
        values[i, 0] = (sums[MEDIUM_TERM_LINKS] + 0.1) / (sums[MEDIUM_TERM_ACTIVITY] + 0.1)
        for column in range(_PAIR_COLUMN_COUNT):
            target[column] = _encode_count(sums[column])
        u_sums, v_sums = node_sums[codes[i] >> RANK_BITS], node_sums[codes[i] & RANK_MASK]
        target = target[_PAIR_COLUMN_COUNT:]
        for column in range(_NODE_COLUMN_COUNT):
            u_count, v_count = u_sums[column], v_sums[column]
            target[2 * column] = _encode_count(min(u_count, v_count))
            target[2 * column + 1] = _encode_count(max(u_count, v_count))
        if len(reverse_rows):
            target, row = target[2 * _NODE_COLUMN_COUNT :], reverse_rows[i]
            for column in range(_PAIR_COLUMN_COUNT):
                target[column] = _encode_count(pair_sums[row, column]) if row >= 0 else one
