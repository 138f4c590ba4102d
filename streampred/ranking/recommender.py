"""Scores and recommendations from a ranking model, in the user's node ids."""

import numbers
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from streampred.data import Names, RecommendationRequest, Recommendations
from streampred.errors import InputError
from streampred.native import FIRST_KEY, Float64s, Int32s, Int64s, Mask
from streampred.ranking.model import Queries, RankingModel
from streampred.ranking.popularity import compute_shares
from streampred.ranking.retrieval import retrieve_candidates
from streampred.ranking.rows import SOURCE, TARGET
from streampred.ranking.scores import PairScores, compute_scores, to_target_score
from streampred.times import SECOND_US

MAX_EXHAUSTIVE_NODES = 4096

_MIN_SHARE = 1e-9  # so that scores order the nodes that have never had the role
_CANDIDATE_ROLES = frozendict({"out": TARGET, "in": SOURCE})


class Recommender(NamedTuple):
    """Its methods change no result of `model`."""

    model: RankingModel
    names: Names
    keeps_self_loops: bool
    has_integer_items: bool = False

    @property
    def now_us(self) -> int:
        """One second after the last link, or a microsecond if its time has a fraction."""
        latest_us = self.model.latest_us or 0
        return latest_us + (1 if latest_us % SECOND_US else SECOND_US)

    def score_pairs(
        self, us: Any, vs: Any, times_us: Int64s | None, with_pair_score: bool
    ) -> PairScores:
        """`times_us` has one time for all pairs, or one for each."""
        if any(isinstance(ids, str | bytes) or not hasattr(ids, "__len__") for ids in (us, vs)):
            raise InputError("us and vs must be sequences of node ids")
        u, v = self.names.find_keys(us), self.names.find_keys(vs, are_items=self.names.bipartite)
        times_us = np.array([self.now_us]) if times_us is None else times_us
        if len(u) != len(v) or len(times_us) not in (1, len(u)):
            raise InputError(
                f"the columns differ in length: us has {len(u)} ids, vs has {len(v)}"
                + (f" and t has {len(times_us)} times" if len(times_us) != 1 else "")
            )
        latest_us = self.model.latest_us
        if latest_us is not None and (times_us < latest_us).any():
            raise InputError(
                f"t is before the last link, by {(latest_us - times_us.min()) / SECOND_US:g} s:"
                " score a time before passing the links that follow it"
            )
        order = slice(None) if len(times_us) == 1 else np.argsort(times_us, kind="stable")
        times_us = np.full(len(u), times_us[0]) if len(times_us) == 1 else times_us[order]
        directed = self.model.directed or not with_pair_score
        scores = compute_scores(times_us, u[order], v[order], directed, self.model.answer_queries)
        for column in scores:
            column[order] = column.copy()
        return scores

    def recommend(self, request: RecommendationRequest) -> Recommendations:
        _validate_request(request)
        self.model.preview_pending()
        store, names, role = self.model.store, self.names, _CANDIDATE_ROLES[request.direction]
        role = role if self.model.directed else TARGET
        node_key = names.find_keys([request.node], are_items=names.bipartite and role == SOURCE)
        excluded_keys = node_key[:0] if self.keeps_self_loops else node_key
        if len(request.exclude):
            are_items = names.bipartite and role == TARGET
            other_keys = names.find_keys(list(request.exclude), are_items=are_items)
            excluded_keys = np.append(excluded_keys, other_keys)
        [slot], table = store.find_nodes(node_key).tolist(), store.tables.node_table
        for is_exhaustive in (table.row_count <= MAX_EXHAUSTIVE_NODES, True):
            slots = (
                table.get_live_slots().view(np.int32)
                if is_exhaustive
                else retrieve_candidates(store.tables, slot, role)
            )
            if names.bipartite:
                slots = slots[store.tables.nodes["link_count"][slots, role] > 0]
            keys = table.rows[slots, FIRST_KEY]
            pairs = np.full(len(keys), node_key[0]), keys
            u, v = pairs if role == TARGET else pairs[::-1]
            is_eligible = self._find_eligible(u, v, request.new_only, keys, excluded_keys)
            if is_exhaustive or np.count_nonzero(is_eligible) >= request.k:
                break
        probabilities = self._compute_probabilities(u, v, slots, role, is_fallback=slot < 0)
        rows = np.flatnonzero(is_eligible)
        rows = rows[np.lexsort((keys[rows], -probabilities[rows]))[: request.k]]
        ids = names.decode_list(keys[rows])
        ids = list(map(int, ids)) if self.has_integer_items else ids
        items = zip(ids, probabilities[rows].tolist(), strict=True)
        return Recommendations(items, is_fallback=slot < 0)

    def _find_eligible(
        self, u: Int64s, v: Int64s, new_only: bool, keys: Int64s, excluded_keys: Int64s
    ) -> Mask:
        is_eligible = ~np.isin(keys, excluded_keys, kind="sort")
        if new_only:
            is_eligible &= self.model.store.tables.pair_table.find_slots(u, v) < 0
        return is_eligible

    def _compute_probabilities(
        self, u: Int64s, v: Int64s, slots: Int32s, role: int, is_fallback: bool
    ) -> Float64s:
        """Return each candidate's probability of being the other node of the next link."""
        weights = np.ones(len(slots))
        if is_fallback or role == SOURCE:
            compute_shares(self.model.store.tables, slots, role, weights)
            weights += _MIN_SHARE
        if not is_fallback:
            self.model.answer_queries(
                queries := Queries.from_keys(np.full(len(u), self.now_us), u, v)
            )
            weights *= to_target_score(queries.outputs)
        if not self.keeps_self_loops:
            weights[u == v] = 0
        # A source's share times its probability of this target is known only up to a factor.
        return weights / max(weights.sum(), 1e-300 if role == SOURCE and not is_fallback else 1)


def _validate_request(request: RecommendationRequest) -> None:
    if isinstance(request.k, bool) or not isinstance(request.k, numbers.Integral) or request.k < 0:
        raise InputError(f"k must be a non-negative integer, not {request.k!r}")
    if not isinstance(request.direction, str) or request.direction not in _CANDIDATE_ROLES:
        raise InputError(f"direction must be 'out' or 'in', not {request.direction!r}")
    if isinstance(request.exclude, str | bytes) or not isinstance(request.exclude, Collection):
        raise InputError("exclude must be a collection of node ids, such as a list")
