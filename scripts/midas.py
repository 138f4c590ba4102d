"""MIDAS-F (Bhatia et al., "Real-Time Anomaly Detection in Edge Streams"), as a benchmark's peer.

It keeps count-min sketches of pairs, sources and targets. A link's score is the largest of three
chi-squared statistics, which compare a decaying current count with the mean of the earlier ticks.
When a tick ends, a cell whose score reached the threshold adds its mean to its total instead of
its current count, so that an anomaly does not become the baseline.
"""

import numpy as np

from streampred.native import compile_inline, compile_kernel, mix_bits

ROW_COUNT = 2  # hash functions for each sketch
CURRENT, TOTAL, SCORE = range(3)


def compute_midas_scores(
    t, u, v, tick_length=1, *, column_count=1024, decay=0.5, threshold=1000.0, seed=0
):
    """Return the MIDAS-F score of each directed link.

    `t` must be sorted, and in the unit of `tick_length`. `u` and `v` are integers, and
    `column_count` is a power of two. The defaults are those of the paper.
    """
    t, u, v = (np.ascontiguousarray(column, np.int64) for column in (t, u, v))
    ticks = (t // tick_length - t[:1] // tick_length + 1).astype(np.int64)
    sketches = np.zeros((3, 3 * ROW_COUNT * column_count), np.float32)
    multipliers = np.random.default_rng(seed).integers(1 << 63, size=ROW_COUNT) | 1
    scores, cells = np.empty(len(t)), np.empty(ROW_COUNT, np.uint64)
    _score_links(ticks, u, v, sketches, multipliers, decay, threshold, cells, scores)
    return scores


@compile_kernel
def _score_links(ticks, u, v, sketches, multipliers, decay, threshold, cells, scores):
    tick = 1
    for i in range(len(ticks)):
        if ticks[i] > tick:
            _end_tick(sketches, tick, np.float32(decay), np.float32(threshold))
            tick = ticks[i]
        scores[i] = max(
            _score_key(sketches, 0, mix_bits(u[i]) ^ v[i], tick, multipliers, cells),
            _score_key(sketches, 1, u[i], tick, multipliers, cells),
            _score_key(sketches, 2, v[i], tick, multipliers, cells),
        )


@compile_inline
def _end_tick(sketches, tick, decay, threshold):
    current, total, score = sketches[CURRENT], sketches[TOTAL], sketches[SCORE]
    mean_factor = np.float32(1 / (tick - 1) if tick > 1 else 0)
    for cell in range(len(current)):
        count = current[cell]
        total[cell] += count if score[cell] < threshold else total[cell] * mean_factor
        current[cell] = count * decay if count > 1e-20 else np.float32(0)  # subnormals are slow


@compile_inline
def _score_key(sketches, sketch_index, key, tick, multipliers, cells):
    column_count = sketches.shape[1] // (3 * ROW_COUNT)
    count = total = np.inf
    for row in range(ROW_COUNT):
        column = (key * multipliers[row] >> 40) & (column_count - 1)
        cells[row] = (sketch_index * ROW_COUNT + row) * column_count + column
        sketches[CURRENT, cells[row]] += np.float32(1)
        count = min(count, sketches[CURRENT, cells[row]])
        total = min(total, sketches[TOTAL, cells[row]])
    score = (count + total - count * tick) ** 2 / (total * (tick - 1)) if total else 0.0
    for row in range(ROW_COUNT):
        sketches[SCORE, cells[row]] = score
    return score
