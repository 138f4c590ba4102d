"""A River anomaly detector of links."""

from collections.abc import Hashable
from datetime import tzinfo
from typing import Any

from river import base

from streampred.api.anomalies import AnomalyScorer
from streampred.river.examples import Example, LinkFields
from streampred.times import SECOND_US, Duration, Instant, find_zone, parse_instant_us


class LinkAnomalyDetector(LinkFields, base.AnomalyDetector):
    """Scores the link in `x` as `AnomalyScorer` does: the more unusual, the higher.

    >>> detector = LinkAnomalyDetector("1m")
    >>> for t in range(0, 6000, 60):
    ...     detector.learn_one({"t": t, "u": "ann", "v": "bob"})
    >>> usual, new = (detector.score_one({"t": 6000, "u": "ann", "v": v}) for v in ("bob", "cy"))
    >>> new > usual
    True

    docs/ecosystem.md describes the parameters.
    """

    def __init__(
        self,
        window: Duration = "1m",
        *,
        t: Hashable = "t",
        u: Hashable = "u",
        v: Hashable = "v",
        directed: bool = False,
        bipartite: bool = False,
        origin: Instant | None = None,
        timezone: str | tzinfo | None = None,
    ) -> None:
        self.t, self.u, self.v, self.directed, self.bipartite = t, u, v, directed, bipartite
        self.window, self.origin, self.timezone = window, origin, timezone
        self._scorer = AnomalyScorer(
            window, directed=directed, bipartite=bipartite, origin=origin, timezone=timezone
        )
        self._last_time: Any = 0

    def learn_one(self, x: Example) -> None:
        if nodes := self._get_nodes(x):
            self._scorer.update(t := self._get_time(x), *nodes)
            self._last_time = t

    def score_one(self, x: Example) -> float:
        """Return the link's score without adding it. Without both nodes, it is 0."""
        nodes = self._get_nodes(x)
        return self._scorer.score(self._get_time(x), *nodes) if nodes else 0.0

    def forget(self, node: Any) -> bool:
        """Erase a node with its pairs, and return whether it was present."""
        return self._scorer.forget(node)

    def _get_time(self, x: Example) -> Any:
        """An absent time is one second after the last link."""
        if (t := x.get(self.t)) is not None:
            return t
        if type(self._last_time) in (int, float):
            return self._last_time + 1
        return parse_instant_us(self._last_time, find_zone(self.timezone)) / SECOND_US + 1

    def _unit_test_skips(self) -> set[str]:
        return {"check_roc_auc"}  # it needs a ranking of card payments, which have no nodes
