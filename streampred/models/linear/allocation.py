"""The prediction index of Arnoux et al.: link allocation, and the gradient of its F-score.

A pair's index is the sum of its normalised metrics, weighted by the row of `alpha` for its class.
`alpha` has one row per class and one column per metric.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, override

import numpy as np

from streampred.data import FeatureContribution, Outcome, Prediction, State
from streampred.native import Bytes, Float32s, Float64s, Int32s, Int64s, compile_kernel, to_unsigned

_SMOOTHING = 0.01  # added to each class's F-score, so that a zero does not cancel the gradient
_UNDERPREDICTION_RATIO = 1 - 1e-6  # below 1, so that rounding cannot break ties
_ONE_CLASS = np.empty(0, np.uint8)  # as `classes`: every pair is in class 0
_BLOCK_SIZE = 1024  # pairs whose links stay in the CPU cache while each metric is added


class TrainingExample(NamedTuple):
    """The sufficient statistics of one window's score as a function of `alpha`."""

    class_sums: Float64s  # per class and metric: the sum of the candidates' normalised values
    rows: Float64s  # per candidate that linked: its normalised values, link count and class
    linked_count: int  # the number of those rows; any later ones are unused
    appeared_by_class: Float64s
    total_links: float

    def compute_score(self, alpha: Float64s) -> tuple[float, Float64s]:
        """Return the harmonic mean of the classes' F-scores, and its gradient in `log(alpha)`."""
        gradient = np.zeros(alpha.shape)
        return _compute_score(*self, alpha, np.zeros((4, len(alpha))), gradient), gradient


@dataclass(eq=False)
class MetricIndex:
    """The candidates' metric values and classes. Each metric is normalised by its maximum."""

    values: Float32s  # one row per metric, one column per pair
    classes: Bytes = field(default_factory=lambda: _ONE_CLASS)
    class_count: int = 1

    def __post_init__(self) -> None:
        self.scales = np.empty(len(self.values))
        self._class_sums = np.zeros((self.class_count, len(self.values)))
        _compute_scales_and_sums(self.values, self.classes, self.scales, self._class_sums)

    def select_pairs(self, rows: Int64s) -> MetricIndex:
        classes = self.classes[rows] if len(self.classes) else self.classes
        return MetricIndex(self.values.take(rows, axis=1), classes, self.class_count)

    def allocate_links(self, alpha: Float64s, total_links: float) -> Float64s:
        """Distribute `total_links` over the pairs in proportion to their index."""
        links, total = np.zeros(self.values.shape[1]), float(total_links)
        _allocate_links(
            self.values, self.classes, self.scales, self._class_sums, alpha, total, links
        )
        return links

    def build_example(self, outcome: Outcome, recall_denominator: float) -> TrainingExample:
        """`recall_denominator` is the number of appeared links that count towards recall."""
        linked_rows = np.empty((len(outcome.rows), len(self.scales) + 2))
        appeared_by_class = np.zeros(self.class_count)
        linked_count = _gather_linked_pairs(
            self.values,
            self.classes,
            self.scales,
            outcome.rows,
            outcome.appeared.counts,
            recall_denominator,
            linked_rows,
            appeared_by_class,
        )
        total_links = float(outcome.appeared.total)
        return TrainingExample(
            self._class_sums, linked_rows, linked_count, appeared_by_class, total_links
        )


@dataclass(kw_only=True)
class LinearPrediction(Prediction):
    index: MetricIndex
    alpha: Float64s
    metric_names: Sequence[str]

    @override
    def explain_row(self, row: int) -> list[FeatureContribution]:
        """Return per metric the ratio of the index to its value with that metric at its mean."""
        table, classes = self.index.values, self.index.classes
        weights = self.alpha[classes[row] if len(classes) else 0] * self.index.scales
        values, means = table[:, row], table.mean(axis=1, dtype=np.float64)
        index = weights @ values + 1e-300
        factors = index / np.maximum(index + weights * (means - values), 1e-9 * index)
        columns = (column.tolist() for column in (factors, values, means))
        return list(map(FeatureContribution, self.metric_names, *columns, strict=True))

    @override
    def erase_nodes(self, node_keys: Int64s) -> Self:
        plain, rows = self.drop_nodes(node_keys)
        return replace(self, **vars(plain), index=self.index.select_pairs(rows))

    @override
    def export_model_data(self) -> State:
        return {"index": self.index, "alpha": self.alpha}


@compile_kernel
def _compute_scales_and_sums(
    values: Float32s, classes: Bytes, scales: Float64s, class_sums: Float64s
) -> None:
    for metric in range(len(values)):
        # Non-negative floats are ordered like their bits, and an integer maximum vectorises.
        row, total, max_bits = values[metric], 0.0, np.int32(0)
        for pair in range(len(row)):
            total += row[pair]
            max_bits = max(max_bits, np.float32(row[pair]).view(np.int32))
        scales[metric] = 1.0 / np.int32(max_bits).view(np.float32) if max_bits else 0.0
        class_sums[0, metric] = total * scales[metric]
    for pair in range(len(classes)):
        if classes[pair]:
            for metric in range(len(values)):
                class_sums[classes[pair], metric] += values[metric, pair] * scales[metric]
    for metric in range(len(values)):
        remainder = class_sums[0, metric]
        for label in range(1, len(class_sums)):
            remainder -= class_sums[label, metric]
        class_sums[0, metric] = remainder if remainder > 1e-12 * class_sums[0, metric] else 0.0


@compile_kernel
def _allocate_links(
    values: Float32s,
    classes: Bytes,
    scales: Float64s,
    class_sums: Float64s,
    alpha: Float64s,
    total_links: float,
    links: Float64s,
) -> None:
    index_sum = 0.0
    for label in range(len(alpha)):
        for metric in range(len(values)):
            index_sum += alpha[label, metric] * class_sums[label, metric]
    if not index_sum:
        return
    links_per_unit = total_links / index_sum
    # Most pairs are in class 0: apply its weights in a vectorised loop, then recompute the others.
    for start in range(0, len(links), _BLOCK_SIZE):
        block = links[start : start + _BLOCK_SIZE]
        for metric in range(len(values)):
            row, weight = values[metric][start:], alpha[0, metric] * scales[metric] * links_per_unit
            for pair in range(len(block)):
                block[pair] += weight * row[pair]
    for pair in range(len(classes)):
        if classes[pair]:
            index = 0.0
            for metric in range(len(values)):
                index += alpha[classes[pair], metric] * scales[metric] * values[metric, pair]
            links[pair] = index * links_per_unit


@compile_kernel
def _gather_linked_pairs(
    values: Float32s,
    classes: Bytes,
    scales: Float64s,
    rows: Int32s,
    counts: Int64s,
    recall_denominator: float,
    linked_rows: Float64s,
    appeared_by_class: Float64s,
) -> int:
    linked_count = 0
    appeared_by_class[0] = recall_denominator  # links of pairs that are not candidates stay here
    for i in range(len(rows)):
        if rows[i] >= 0:
            pair, linked_row = to_unsigned(rows[i]), linked_rows[linked_count]
            label = classes[pair] if len(classes) else 0
            for metric in range(len(values)):
                linked_row[metric] = values[metric, pair] * scales[metric]
            linked_row[-2], linked_row[-1] = counts[i], label
            appeared_by_class[label] += counts[i]
            appeared_by_class[0] -= counts[i]
            linked_count += 1
    return linked_count


@compile_kernel
def _compute_score(
    class_sums: Float64s,
    values: Float64s,
    linked_count: int,
    appeared: Float64s,
    total_links: float,
    alpha: Float64s,
    scratch: Float64s,
    gradient: Float64s,
) -> float:
    true_positives, index_sums = scratch[0], scratch[1]
    # Per class: derivatives of -1 / (F + smoothing) in the true positives and the predicted links.
    tp_derivatives, link_derivatives = scratch[2], scratch[3]
    (class_count, metric_count), index_sum = alpha.shape, 0.0
    for label in range(class_count):
        for metric in range(metric_count):
            index_sums[label] += alpha[label, metric] * class_sums[label, metric]
        index_sum += index_sums[label]
    if not index_sum:
        return 0.0
    links_per_unit = total_links / index_sum

    # A pair's true positives increase with its predicted links only while it is underpredicted.
    for i in range(linked_count):
        count, label, index = values[i, metric_count], to_unsigned(values[i, metric_count + 1]), 0.0
        for metric in range(metric_count):
            index += alpha[label, metric] * values[i, metric]
        true_positives[label] += min(links_per_unit * index, count)
        if links_per_unit * index < _UNDERPREDICTION_RATIO * count:
            for metric in range(metric_count):
                gradient[label, metric] += values[i, metric]

    scored_count, inverse_sum = 0, 0.0
    for label in range(class_count):
        if appeared[label]:
            denominator = links_per_unit * index_sums[label] + appeared[label]
            f_score = 2 * true_positives[label] / denominator
            tp_derivatives[label] = 2 / denominator / (f_score + _SMOOTHING) ** 2
            link_derivatives[label] = -0.5 * f_score * tp_derivatives[label]
            scored_count, inverse_sum = scored_count + 1, inverse_sum + 1 / (f_score + _SMOOTHING)
    if not scored_count:
        return 0.0

    # The total is fixed, so raising one weight scales down the links of all pairs.
    mean_derivative = 0.0
    for label in range(class_count):
        for metric in range(metric_count):
            gradient[label, metric] = (
                tp_derivatives[label] * gradient[label, metric]
                + link_derivatives[label] * class_sums[label, metric]
            )
            mean_derivative += alpha[label, metric] * gradient[label, metric] / index_sum
    for label in range(class_count):
        for metric in range(metric_count):
            derivative = links_per_unit * (
                gradient[label, metric] - mean_derivative * class_sums[label, metric]
            )
            gradient[label, metric] = (
                alpha[label, metric] * derivative * scored_count / inverse_sum**2
            )
    return scored_count / inverse_sum - _SMOOTHING
