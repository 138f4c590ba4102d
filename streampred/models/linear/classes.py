"""The `classes` model: the linear model with one weight vector per class of pairs."""

from typing import override

import numpy as np
lazy from river.optim.base import Optimizer

from streampred.communities import (
    Detector,
    GroupsOption,
    Snapshot,
    make_detector,
    resolve_groups_path,
)
from streampred.data import CLASS_THRESHOLD, Outcome
from streampred.metrics import MetricsOption, Observation
from streampred.models.base import StreamContext
from streampred.models.linear.allocation import MetricIndex, TrainingExample
from streampred.models.linear.model import Linear

CLASS_METRICS = ("cn", "si", "wcn", "pae", "pae10l", "pae1000s", "pae10000s")


class Classes(Linear):
    """`Linear` with separate weights for pairs with 0, at most `threshold`, and more links.

    It maximises the harmonic mean of the classes' F-scores, which trades overall F-score for better
    predictions of new and infrequent pairs. With `detector` or `groups`, the classes are instead
    the pairs that share a community and the pairs that do not.
    """

    choices = (*Linear.choices, "detector", "groups")

    def __init__(
        self,
        metrics: MetricsOption = CLASS_METRICS,
        threshold: int = CLASS_THRESHOLD,
        optimizer: Optimizer | None = None,
        total: str = "constant",
        detector: str | Detector | None = None,
        groups: GroupsOption | None = None,
    ) -> None:
        super().__init__(metrics, optimizer, total)
        self.threshold, self.detector = threshold, detector
        self.groups = resolve_groups_path(groups)
        self._by_community = detector is not None or groups is not None
        self._class_names = ("different", "same") if self._by_community else ("C1", "C2", "C3")

    @override
    def start(self, stream: StreamContext) -> None:
        super().start(stream)
        self._detector = make_detector(self.detector, self.groups) if self._by_community else None
        self._seed = stream.seed

    @override
    def _build_index(self, observation: Observation) -> MetricIndex:
        table = observation.metrics
        classes = np.zeros(table.pairs.size, np.uint8)
        if self._detector:
            cover = self._detector.compute_cover(Snapshot.from_observation(observation), self._seed)
            classes[table.pairs.find_rows(cover.select_internal_pairs(table.pairs))] = 1
        else:
            classes[table.linked_rows] = 1 + (table.graph.linked.counts > self.threshold)
        return MetricIndex(table.values, classes, len(self._class_names))

    @override
    def _build_example(self, index: MetricIndex, outcome: Outcome) -> TrainingExample:
        return index.build_example(outcome, float(outcome.tally.known.appeared))
