"""A River recommender of the items that a user links with next."""

import math
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from datetime import tzinfo
from itertools import batched
from typing import Any

from river.reco.base import Ranker

from streampred.data import encode_user_and_item
from streampred.errors import InputError
from streampred.ranking.calibration import compute_probability, create_calibration, learn_label
from streampred.ranking.preview import LOG_REJECTIONS, MAX_QUERY_COUNT
from streampred.river.examples import Example, parse_label
from streampred.river.ranked import RankedHistory

# The ranker's probability of a new target is shared by all items that have never linked.
_INITIAL_WEIGHTS = frozendict(target_logit=1.0, is_new_target=-3.0, log_rejections=-1.0)
_MAX_REJECTED_PAIRS = 1 << 16


class LinkRecommender(RankedHistory, Ranker):
    """Ranks items by how likely a user is to link with each one next.

    >>> model = LinkRecommender()
    >>> for user, item in [("ann", "jazz"), ("bob", "folk")] * 20:
    ...     model.learn_one(user, item, True)
    >>> model.rank("ann", {"folk", "jazz"})
    ['jazz', 'folk']

    docs/ecosystem.md describes the parameters.
    """

    def __init__(
        self,
        *,
        t: Hashable = "t",
        directed: bool = False,
        bipartite: bool = True,
        timezone: str | tzinfo | None = None,
        training_share: float = 0.05,
        seed: int | None = None,
    ) -> None:
        self._create_ranker(directed, bipartite, timezone, training_share, seed)
        super().__init__(seed)
        self.t, self.directed, self.bipartite = t, directed, bipartite
        self.timezone, self.training_share = timezone, training_share
        self._calibration = create_calibration(_INITIAL_WEIGHTS, self._ranker.summaries.shape[1])
        self._has_negatives = False
        # By pair of keys, the negatives since its last link. Without these, an item that is
        # rejected would stay first, because a rejection does not change the ranker.
        self._rejection_counts: OrderedDict[tuple[int, int], int] = OrderedDict()

    @property
    def is_contextual(self) -> bool:
        return True

    def learn_one(
        self, user: Hashable, item: Hashable, y: Any = True, x: Example | None = None
    ) -> None:
        """Add a link if the reward `y` is positive. `x` may hold its time."""
        is_link, (time_us, u, v) = parse_label(y), self._encode_link(self._get_time(x), user, item)
        self._has_negatives |= not is_link
        if self._has_negatives:  # positives alone would move every probability to 1
            self._ranker.answer_queries(time_us, (u, v))
            rejection_count = self._rejection_counts.pop((u, v), 0)
            self._ranker.summaries[0, LOG_REJECTIONS] = math.log1p(rejection_count)
            learn_label(self._calibration, self._ranker.summaries, 0, 0, is_link)
            if not is_link:
                self._rejection_counts[u, v] = rejection_count + 1
                if len(self._rejection_counts) > _MAX_REJECTED_PAIRS:
                    self._rejection_counts.popitem(last=False)
        if is_link:
            self._ranker.add_link(time_us, u, v)

    def predict_one(self, user: Hashable, item: Hashable, x: Example | None = None) -> float:
        """Return a score between 0 and 1, which is higher for a likelier item."""
        time_us, u, v = self._encode_link(self._get_time(x), user, item)
        self._ranker.answer_queries(time_us, (u, v))
        return self._compute_score(0, u, v)

    def rank(
        self, user: Hashable, items: Iterable[Hashable], x: Example | None = None
    ) -> list[Hashable]:
        """Return the distinct `items` by descending `predict_one`."""
        if isinstance(items, str | bytes):
            raise InputError("items must be a collection of ids, such as a set")
        t, ranker, sort_keys = self._get_time(x), self._ranker, {}
        for block in batched(items, MAX_QUERY_COUNT, strict=False):
            links = [self._encode_link(t, user, item) for item in block]
            ranker.answer_queries(links[0][0], [key for link in links for key in link[1:]])
            for row, (item, (_, u, v)) in enumerate(zip(block, links, strict=True)):
                # The order of a set of strings differs between processes, so keys resolve ties.
                sort_keys[item] = -self._compute_score(row, u, v), v
        return sorted(sort_keys, key=sort_keys.__getitem__)

    def forget(self, node: Any) -> bool:
        """Erase a user or an item with its links and rejections, and return whether it had any."""
        was_present, keys = super().forget(node), set(encode_user_and_item(node).tolist())
        pairs = [pair for pair in self._rejection_counts if not keys.isdisjoint(pair)]
        for pair in pairs:
            del self._rejection_counts[pair]
        return was_present or bool(pairs)

    def _compute_score(self, row: int, u: int, v: int) -> float:
        summaries = self._ranker.summaries
        summaries[row, LOG_REJECTIONS] = math.log1p(self._rejection_counts.get((u, v), 0))
        return compute_probability(self._calibration, summaries, row, row)

    def _get_time(self, x: Example | None) -> Any:
        try:
            return None if x is None else x.get(self.t)
        except AttributeError:
            raise InputError(f"x must be a dict or None, not of type {type(x).__name__}") from None

    def _unit_test_skips(self) -> set[str]:
        return set()
