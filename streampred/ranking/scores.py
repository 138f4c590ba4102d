"""The two scores of a pair, computed from the network's outputs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streampred.models.neural.contrast import PAIR_LOGIT, TARGET_LOGIT
from streampred.native import Float32s, Float64s, Int64s
from streampred.ranking.model import Queries

_MAX_LOGIT = 100.0


class PairScores(NamedTuple):
    """Both are between 0 and 1."""

    target_score: Float64s
    pair_score: Float64s


def compute_scores(
    t_us: Int64s, u: Int64s, v: Int64s, directed: bool, answer: Callable[[Queries], None]
) -> PairScores:
    """Return the scores of queries at ascending times, whose outputs `answer` fills.

    Unless `directed`, the pair score is the same for both orders of a pair.
    """
    if not directed:
        t_us, u, v = (
            t_us.repeat(2),
            np.column_stack([u, v]).ravel(),
            np.column_stack([v, u]).ravel(),
        )
    answer(queries := Queries.from_keys(t_us, u, v))
    outputs = queries.outputs[:: 1 if directed else 2]
    logits = outputs[:, PAIR_LOGIT]
    logits = logits if directed else (logits + queries.outputs[1::2, PAIR_LOGIT]) / 2
    return PairScores(to_target_score(outputs), 1 / (1 + _compute_odds_against(logits)))


def to_target_score(outputs: Float32s) -> Float64s:
    """The output estimates a log probability, so it is limited smoothly, which keeps its order."""
    odds = _compute_odds_against(outputs[:, TARGET_LOGIT])
    return np.asarray(1 / np.sqrt(np.sqrt(1 + np.square(np.square(odds)))))


def _compute_odds_against(logits: Float32s) -> Float64s:
    return np.asarray(np.exp(np.minimum(-logits, _MAX_LOGIT), dtype=np.float64))
