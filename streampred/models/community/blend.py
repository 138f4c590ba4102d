"""The default classifier of the community study."""

from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from streampred.native import Float32s, Float64s, Int32s, Int64s, compile_kernel, run_in_blocks

_EQUAL_WEIGHT_POSITIVES = 500  # the number of positive examples at which both weights are 1/2
# With many positives, fewer and larger steps are as accurate. The budget is trees times positives.
_MIN_TREES, _MAX_TREES, _TREE_BUDGET = 40, 150, 1_500_000


class BlendedClassifier(BaseEstimator):  # type: ignore[misc]
    """A weighted mean of logistic regression and boosted trees. More positives favour the trees."""

    def __init__(self, random_state: int | None = None) -> None:
        self.random_state = random_state

    def fit(self, inputs: Any, labels: Any) -> Self:
        self._linear = LogisticRegression(alpha=20, solver="newton-cholesky").fit(inputs, labels)
        tree_count = int(np.clip(_TREE_BUDGET // labels.sum(), _MIN_TREES, _MAX_TREES))
        trees = HistGradientBoostingClassifier(
            learning_rate=0.06 * (_MAX_TREES / tree_count),
            max_iter=tree_count,
            max_depth=4,
            l2_regularization=10,
            max_features=0.3,
            early_stopping=False,
            random_state=self.random_state,
        )
        self._trees = TreeEnsemble(trees.fit(inputs, labels))
        self._tree_weight = labels.sum() / (labels.sum() + _EQUAL_WEIGHT_POSITIVES)
        return self

    def predict_proba(self, inputs: Any) -> Any:
        linear = expit(inputs @ self._linear.coef_[0] + self._linear.intercept_)
        blended = linear + self._tree_weight * (expit(self._trees.compute_logits(inputs)) - linear)
        return np.column_stack([1 - blended, blended])


class TreeEnsemble:
    """The trees of a fitted `classifier`, which scikit-learn evaluates many times as slowly.

    It exposes them only as private attributes. Inputs must be finite and exact in float32.
    """

    def __init__(self, classifier: HistGradientBoostingClassifier) -> None:
        trees = [predictor.nodes for [predictor] in classifier._predictors]
        nodes, self._intercept = np.concatenate(trees), classifier._baseline_prediction.item()
        self._offsets = np.cumsum([0, *map(len, trees)])
        self._splits = np.column_stack(
            [nodes[name] for name in ("is_leaf", "feature_idx", "left", "right")]
        ).astype(np.int32)
        self._thresholds = nodes["num_threshold"].astype(np.float32)
        self._values = nodes["value"].copy()

    def compute_logits(self, inputs: Float64s) -> Float64s:
        logits = np.full(len(inputs), self._intercept)
        trees = self._offsets, self._splits, self._thresholds, self._values

        def fill_block(rows: slice) -> None:
            columns = np.ascontiguousarray(inputs[rows].T, np.float32)
            _add_leaf_values(*trees, columns, np.empty(columns.shape[1], np.int32), logits[rows])

        run_in_blocks(len(inputs), fill_block)
        return logits


@compile_kernel
def _add_leaf_values(
    offsets: Int64s,
    splits: Int32s,
    thresholds: Float32s,
    values: Float64s,
    columns: Float32s,
    row_nodes: Int32s,
    logits: Float64s,
) -> None:
    """Apply every split to all rows, which vectorises. A parent precedes its children."""
    for tree in range(len(offsets) - 1):
        row_nodes[:], root = 0, offsets[tree]
        for i in range(root, offsets[tree + 1]):
            if splits[i, 0]:  # a leaf
                continue
            column, left, right = columns[splits[i, 1]], splits[i, 2], splits[i, 3]
            node, threshold = np.int32(i - root), thresholds[i]
            for row in range(len(row_nodes)):
                child = left if column[row] <= threshold else right
                row_nodes[row] += np.int32(child - node) * np.int32(row_nodes[row] == node)
        tree_values = values[root:]
        for row in range(len(row_nodes)):
            logits[row] += tree_values[np.uint32(row_nodes[row])]
