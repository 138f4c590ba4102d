"""What a forecast expects of each subject in one window."""

import math
from typing import NamedTuple

import numpy as np

from streampred.alerts.subjects import (
    MEASURE_KEY,
    NEW_PARTNERS,
    NODE_LINKS,
    PAIR_LINKS,
    PARTNERS,
    STREAM_LINKS,
)
from streampred.data import RANK_BITS, Pairs, Prediction
from streampred.native import Float64s, Int64s, compile_inline, find_lower_bound

_MAX_PROBABILITY = 0.9999


class Expectations(NamedTuple):
    """It uses only the columns of a prediction, which every model has and a checkpoint keeps."""

    pairs: Pairs
    pair_links: Float64s
    pair_probability: Float64s
    node_counts: Float64s  # by measure, up to `NEW_PARTNERS`, and by the node's rank
    node_probability: Float64s  # by role and rank
    total_links: float
    total_probability: float

    @staticmethod
    def from_prediction(prediction: Prediction, directed: bool) -> Expectations:
        pairs, total = prediction.pairs, prediction.total
        links = prediction.get_expected_links()
        probability = prediction.probability
        probability = -np.expm1(-links) if probability is None else probability
        probability, u, v = np.minimum(probability, _MAX_PROBABILITY), pairs.u, pairs.v

        def sum_by_node(values: Float64s) -> Float64s:
            sums = np.array(
                [np.bincount(ranks, values, len(pairs.nodes)) for ranks in (u, v)], float
            )
            return sums if directed else np.array([sums[0] + sums[1], np.zeros_like(sums[1])])

        node_counts = np.zeros((NEW_PARTNERS, len(pairs.nodes)))
        node_counts[NODE_LINKS:PARTNERS] = sum_by_node(links)
        node_counts[PARTNERS:] = sum_by_node(probability)
        total_links = total.mean if total else float(links.sum()) + prediction.unlisted
        return Expectations(
            pairs,
            links.copy(),
            probability,
            node_counts,
            np.minimum(-np.expm1(sum_by_node(np.log1p(-probability))), _MAX_PROBABILITY),
            float(total_links),
            min(float(total.chance if total else -math.expm1(-total_links)), _MAX_PROBABILITY),
        )

    def list_likely_subjects(
        self, min_probability: float
    ) -> tuple[Int64s, Int64s, Float64s, Float64s]:
        """Return the keys, expected links and probabilities of such pairs and nodes."""
        rows = np.flatnonzero(self.pair_probability >= min_probability)
        roles, ranks = np.nonzero(self.node_probability >= min_probability)
        u, v = self.pairs.keys(rows)
        return (
            np.append(u, self.pairs.nodes[ranks]),
            np.append(v, MEASURE_KEY + NODE_LINKS + roles),
            np.append(self.pair_links[rows], self.node_counts[NODE_LINKS + roles, ranks]),
            np.append(self.pair_probability[rows], self.node_probability[roles, ranks]),
        )


@compile_inline
def look_up_expectation(
    expectations: Expectations, measure: int, u: int, v: int
) -> tuple[float, float]:
    """Return a subject's expected count and its probability of a positive one, or zeros."""
    if measure == STREAM_LINKS:
        return expectations.total_links, expectations.total_probability
    u_rank = _find_index(expectations.pairs.nodes, u)
    if u_rank < 0 or measure >= NEW_PARTNERS:
        return 0.0, 0.0
    if measure != PAIR_LINKS:
        role = (measure - NODE_LINKS) % 2
        return expectations.node_counts[measure, u_rank], expectations.node_probability[
            role, u_rank
        ]
    code = u_rank << RANK_BITS | _find_index(expectations.pairs.nodes, v)  # -1 if v is absent
    row = _find_index(expectations.pairs.codes, code)
    if row < 0:
        return 0.0, 0.0
    return expectations.pair_links[row], expectations.pair_probability[row]


@compile_inline
def _find_index(sorted_values: Int64s, value: int) -> int:
    index = find_lower_bound(sorted_values, 0, len(sorted_values), value)
    return index if index < len(sorted_values) and sorted_values[index] == value else -1
