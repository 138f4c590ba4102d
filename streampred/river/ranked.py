"""What the estimators that are built on the ranker share."""

import copy
from datetime import tzinfo
from numbers import Real
from typing import Any

from streampred.api.base_engine import check_single_node
from streampred.api.link_encoder import LinkEncoder
from streampred.config import RANKER_OPTIONS, load_config
from streampred.data import State, encode_user_and_item
from streampred.errors import InputError
from streampred.ranking.model import RankingModel
from streampred.ranking.stepwise import StepwiseRanker
from streampred.times import SECOND_US, find_zone


class RankedHistory:
    """Holds an estimator's links in a ranker, which trains on up to `training_share` of them."""

    _ranker: StepwiseRanker
    _encoder: LinkEncoder

    def _create_ranker(
        self,
        directed: bool,
        bipartite: bool,
        timezone: str | tzinfo | None,
        training_share: float = 0.0,
        seed: int | None = None,
    ) -> None:
        options = {"directed": directed, "bipartite": bipartite, "timezone": timezone}
        stream = load_config(options | {"seed": 0 if seed is None else seed}, RANKER_OPTIONS).stream
        if not (isinstance(training_share, Real) and 0 <= training_share <= 1):
            raise InputError(f"training_share must be from 0 to 1, not {training_share!r}")
        model = RankingModel(directed=directed or bipartite, seed=stream.seed)
        model.max_sampling_rate = training_share
        if not training_share:
            model.freeze_weights()
        self._ranker = StepwiseRanker(model)
        self._encoder = LinkEncoder(find_zone(stream.timezone), bipartite)

    def forget(self, node: Any) -> bool:
        """Erase a node with its links, and return whether it was present."""
        node_keys = encode_user_and_item(check_single_node(node))
        self._encoder.clear_caches()
        return self._ranker.erase_nodes(node_keys)

    def __setstate__(self, state: State) -> None:
        vars(self).update(copy.deepcopy(state))  # joblib passes read-only memory maps

    def _encode_link(self, t: Any, u: Any, v: Any) -> tuple[int, int, int]:
        """An absent time is one second after the last link."""
        if t is not None:
            return self._encoder.encode_link(t, u, v)
        _, u, v = self._encoder.encode_link(0, u, v)
        return (self._ranker.latest_us or 0) + SECOND_US, u, v
