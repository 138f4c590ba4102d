"""The product of small matrices.

At these sizes BLAS is no faster, and its rounding depends on the thread and row counts, which
online learning would propagate to all later forecasts.
"""

import numpy as np

from streampred.native.arrays import Float32s
from streampred.native.jit import compile_inline, compile_kernel
from streampred.native.simd import (
    LANE_COUNT,
    Vector,
    clip_below,
    load_vector,
    store_leading_lanes,
    store_vector,
)

NO_FLOOR, _ZEROS = np.float32(-np.inf), np.zeros(LANE_COUNT, np.float32)


@compile_kernel
def multiply_matrices(left: Float32s, right: Float32s, out: Float32s) -> None:
    """Compute `out = left @ right`. `right` must be followed by `LANE_COUNT` readable elements."""
    apply_layer(left, right, out[:0], out[:0], NO_FLOOR, out)


@compile_inline
def _store_sums(
    sums: Vector, addends: Float32s, floor: np.float32, out: Float32s, row: int, column: int
) -> None:
    if len(addends):
        sums = sums + load_vector(addends[row], column, LANE_COUNT)
    if column + LANE_COUNT <= out.shape[1]:
        store_vector(out[row], column, clip_below(sums, floor))
    else:
        store_leading_lanes(out[row], column, clip_below(sums, floor))


@compile_kernel
def apply_layer(
    left: Float32s,
    right: Float32s,
    bias: Float32s,
    addends: Float32s,
    floor: np.float32,
    out: Float32s,
) -> None:
    """Compute `out = maximum(left @ right + bias[0] + addends, floor)`.

    An empty `bias` or `addends` is omitted, and neither may overlap `out`. Like `right`, they must
    be followed by `LANE_COUNT` readable elements. Six accumulators fit in the vector registers of
    every supported CPU.
    """
    last = len(out) - 1
    for r0 in range(0, len(out), 6):
        r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
        r4, r5 = min(r0 + 4, last), min(r0 + 5, last)
        a0, a1, a2, a3, a4, a5 = left[r0], left[r1], left[r2], left[r3], left[r4], left[r5]
        for column in range(0, out.shape[1], LANE_COUNT):
            s0 = load_vector(_ZEROS, 0, LANE_COUNT)
            if len(bias):
                s0 = load_vector(bias[0], column, LANE_COUNT)
            s1 = s2 = s3 = s4 = s5 = s0
            for k in range(len(right)):
                vector = load_vector(right[k], column, LANE_COUNT)
                s0, s1, s2 = s0 + a0[k] * vector, s1 + a1[k] * vector, s2 + a2[k] * vector
                s3, s4, s5 = s3 + a3[k] * vector, s4 + a4[k] * vector, s5 + a5[k] * vector
            _store_sums(s0, addends, floor, out, r0, column)
            _store_sums(s1, addends, floor, out, r1, column)
            _store_sums(s2, addends, floor, out, r2, column)
            _store_sums(s3, addends, floor, out, r3, column)
            _store_sums(s4, addends, floor, out, r4, column)
            _store_sums(s5, addends, floor, out, r5, column)
