"""Average precision, AUC, MRR and Hits@10, over all test links and over subsets of them."""

import numpy as np

from streampred.evaluation.ranking.negatives import BATCH_SIZE
from streampred.native import Float64s, Mask

HIT_RANK = 10


def compute_batch_scores(
    positives: Float64s, negatives: Float64s, is_selected: Mask
) -> tuple[float | None, float | None]:
    """Return the means of the batches' average precision and AUC, for the selected links.

    Each link is compared with the negatives of the selected links in its batch.
    """
    results = []
    for start in range(0, len(positives), BATCH_SIZE):
        rows = start + np.flatnonzero(is_selected[start : start + BATCH_SIZE])
        if link_count := len(rows):
            scores, negative_scores = np.sort(positives[rows]), np.sort(negatives[rows])
            lower_counts = negative_scores.searchsorted(scores)
            true_counts = link_count - scores.searchsorted(scores)
            precision = true_counts / (true_counts + link_count - lower_counts)
            outranked_counts = (lower_counts + negative_scores.searchsorted(scores, "right")) / 2
            results.append((precision.mean(), outranked_counts.mean() / link_count))
    average_precision, auc = np.mean(results, axis=0).tolist() if results else (None, None)
    return average_precision, auc


def compute_ranks(positives: Float64s, negatives: Float64s, is_valid: Mask) -> Float64s:
    """Return each positive's rank among the valid `negatives` of its row. A tie counts half."""
    higher_count = np.count_nonzero((negatives > positives[:, None]) & is_valid, axis=1)
    return np.asarray(
        1
        + (higher_count + np.count_nonzero((negatives >= positives[:, None]) & is_valid, axis=1))
        / 2
    )


def summarize_ranks(ranks: Float64s) -> dict[str, float | None]:
    if not len(ranks):
        return dict.fromkeys(("mrr", f"hits_at_{HIT_RANK}"))
    return {
        "mrr": float(np.mean(1 / ranks)),
        f"hits_at_{HIT_RANK}": float(np.mean(ranks <= HIT_RANK)),
    }
