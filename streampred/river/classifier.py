"""A River classifier of whether a link happens."""

from collections import OrderedDict
from collections.abc import Hashable
from datetime import tzinfo
from typing import Any

from river import base

from streampred.data import State
from streampred.native import Float32s
from streampred.ranking.calibration import compute_probability, create_calibration, learn_label
from streampred.river.examples import Example, LinkFields, parse_label
from streampred.river.ranked import RankedHistory

_INITIAL_WEIGHTS = frozendict(target_logit=0.5, log_targets=0.5, pair_logit=0.5)
_MAX_UNLABELLED_LINKS = 1 << 16


class LinkClassifier(LinkFields, RankedHistory, base.Classifier):
    """Predicts whether the link in `x` happens, with probabilities calibrated to the labels.

    >>> model = LinkClassifier()
    >>> for t in range(50):
    ...     model.learn_one({"t": t, "u": "ann", "v": "bob"}, True)
    ...     model.learn_one({"t": t, "u": "ann", "v": "cy"}, False)
    >>> [model.predict_one({"t": 50, "u": "ann", "v": v}) for v in ("bob", "cy")]
    [True, False]

    docs/ecosystem.md describes the parameters.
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
        training_share: float = 0.0,
        seed: int | None = None,
    ) -> None:
        self.t, self.u, self.v, self.directed, self.bipartite = t, u, v, directed, bipartite
        self.timezone, self.training_share, self.seed = timezone, training_share, seed
        self._create_ranker(directed, bipartite, timezone, training_share, seed)
        self._calibration = create_calibration(_INITIAL_WEIGHTS, self._ranker.summaries.shape[1])
        self._last_row = 0 if directed or bipartite else 1  # the reverse pair has a summary too
        self._label_count = self._positive_count = 0
        # A delayed label is paired with the summary that was predicted from. A new one would see
        # more recent links than any prediction does, and so miscalibrate the predictions.
        self._unlabelled_summaries: OrderedDict[tuple[int, int, int], Float32s] = OrderedDict()

    def learn_one(self, x: Example, y: Any) -> None:
        """Learn from the label, and then add the link to the history if `y` is true."""
        is_link = parse_label(y)
        if nodes := self._get_nodes(x):
            link = self._encode_link(x.get(self.t), *nodes)
            if (summaries := self._unlabelled_summaries.pop(link, None)) is None:
                summaries = self._summarize_link(*link)
            learn_label(self._calibration, summaries, 0, self._last_row, is_link)
            if is_link:
                self._ranker.add_link(*link)
        self._label_count += 1
        self._positive_count += is_link

    def predict_proba_one(self, x: Example, **kwargs: Any) -> dict[Any, float]:
        """Without both nodes, the probability is the share of true labels so far."""
        if nodes := self._get_nodes(x):
            link = self._encode_link(t := x.get(self.t), *nodes)
            summaries = self._summarize_link(*link)
            probability = compute_probability(self._calibration, summaries, 0, self._last_row)
            if t is not None:
                self._unlabelled_summaries[link] = summaries[:2].copy()
                if len(self._unlabelled_summaries) > _MAX_UNLABELLED_LINKS:
                    self._unlabelled_summaries.popitem(last=False)
        else:
            probability = (self._positive_count + 1) / (self._label_count + 2)
        return {False: 1 - probability, True: probability}

    def forget(self, node: Any) -> bool:
        """Erase a node with its links, and return whether it was present."""
        self._unlabelled_summaries.clear()
        return super().forget(node)

    def __getstate__(self) -> State:
        return vars(self) | {"_unlabelled_summaries": OrderedDict()}

    def _summarize_link(self, time_us: int, u: int, v: int) -> Float32s:
        self._ranker.answer_queries(time_us, (u, v, v, u) if self._last_row else (u, v))
        return self._ranker.summaries
