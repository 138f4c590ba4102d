"""The queries that `Ranker` and `Engine` share."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import AbstractContextManager
from datetime import tzinfo
from typing import Any

import numpy as np

from streampred.data import RecommendationRequest, Recommendations
from streampred.native import Float64s
from streampred.times import encode_times, parse_instant_us
lazy from streampred.ranking import PairScores, Recommender


class RankingQueries(ABC):
    _zone: tzinfo

    def score_targets(self, us: Any, vs: Any, t: Any = None) -> Float64s:
        """Return the probability of each target `vs[i]`, given that `us[i]` has a link at `t`.

        `t` is one time or a column of times, by default just after the last link. It must not be
        before the last link. Only links with a smaller time affect a score.
        """
        return self._score_pairs(us, vs, t, with_pair_score=False).target_score

    def score_pairs(self, us: Any, vs: Any, t: Any = None) -> Float64s:
        """Like `score_targets`, but return a score that compares pairs with different sources."""
        return self._score_pairs(us, vs, t, with_pair_score=True).pair_score

    def recommend(
        self,
        node: Any,
        k: int = 10,
        *,
        direction: str = "out",
        new_only: bool = False,
        exclude: Collection[Any] = (),
    ) -> Recommendations:
        """Return the `k` likeliest partners in the next link of `node`, as `(node, probability)`.

        Args:
            node: A node id. An unseen one gets the recently popular nodes, with `is_fallback` set.
            k: The number of results. There are fewer only if fewer nodes are eligible.
            direction: "out" for the targets of `node`, or "in" for the sources that link to it.
            new_only: Omit the nodes that it has already linked with in that direction.
            exclude: Other node ids to omit.
        """
        with self._lock_recommender() as recommender:
            return recommender.recommend(
                RecommendationRequest(node, k, direction, new_only, exclude)
            )

    @abstractmethod
    def _lock_recommender(self) -> AbstractContextManager[Recommender]: ...

    def _score_pairs(self, us: Any, vs: Any, t: Any, with_pair_score: bool) -> PairScores:
        if t is None:
            times_us = None
        elif isinstance(t, str) or not hasattr(t, "__len__"):
            times_us = np.array([parse_instant_us(t, self._zone)])
        else:
            times_us, _ = encode_times(t, self._zone)
        with self._lock_recommender() as recommender:
            return recommender.score_pairs(us, vs, times_us, with_pair_score)
