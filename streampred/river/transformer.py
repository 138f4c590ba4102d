"""A River transformer from a link to the ranker's features of its pair."""

from collections.abc import Hashable
from datetime import tzinfo
from typing import Any

from river import base

from streampred.ranking.features import FEATURE_IDS
from streampred.river.examples import Example, LinkFields, parse_label
from streampred.river.ranked import RankedHistory

_NAMES = FEATURE_IDS[1:]  # the baseline repeats `stream.targets`


class PairFeatures(LinkFields, RankedHistory, base.Transformer):
    """Gives the features of the pair in `x`, from the links before its time.

    >>> features = PairFeatures(standardize=False)
    >>> features.learn_one({"t": 10, "u": "ann", "v": "bob"}, True)
    >>> round(features.transform_one({"t": 20, "u": "ann", "v": "bob"})["pair.links"], 2)
    0.22

    docs/ecosystem.md describes the parameters and the features.
    """

    def __init__(
        self,
        *,
        t: Hashable = "t",
        u: Hashable = "u",
        v: Hashable = "v",
        directed: bool = False,
        bipartite: bool = False,
        timezone: str | tzinfo | None = None,
        standardize: bool = True,
        ignore_labels: bool = False,
    ) -> None:
        self.t, self.u, self.v, self.directed, self.bipartite = t, u, v, directed, bipartite
        self.timezone, self.standardize, self.ignore_labels = timezone, standardize, ignore_labels
        self._create_ranker(directed, bipartite, timezone)

    @property
    def _supervised(self) -> bool:
        """A pipeline passes `y` only to such a transformer, and only after `transform_one`."""
        return True

    def learn_one(self, x: Example, y: Any = None) -> None:
        """Add the link to the history, unless `y` says that it did not happen."""
        is_link = self.ignore_labels or y is None or parse_label(y)
        if is_link and (nodes := self._get_nodes(x)):
            self._ranker.add_link(*self._encode_link(x.get(self.t), *nodes))

    def transform_one(self, x: Example) -> Example:
        """Without both nodes, there are no features."""
        if not (nodes := self._get_nodes(x)):
            return {}
        time_us, u, v = self._encode_link(x.get(self.t), *nodes)
        self._ranker.answer_queries(time_us, (u, v))
        values = self._ranker.get_features(self.standardize)[1:].tolist()
        return dict(zip(_NAMES, values, strict=True))
