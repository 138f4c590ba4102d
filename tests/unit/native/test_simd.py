import numpy as np

from streampred.native import (
    clip_above,
    clip_below,
    compile_kernel,
    load_vector,
    store_vector,
    sum_lanes,
)


@compile_kernel
def evaluate_expression(left, right, out):
    a, b = load_vector(left, 1, 11), load_vector(right, 0, 11)
    result = clip_above(clip_below((2 - a) * b / (b + 0.5), -1), 3)
    store_vector(out, 2, result)
    return sum_lanes(result)


def test_vector_operations_match_numpy_and_store_only_their_lanes():
    left, right = np.linspace(-9, 9, 12, dtype=np.float32), np.arange(1, 12, dtype=np.float32)
    out, expected = np.full(16, 7, np.float32), np.full(16, 7.0)
    expected[2:13] = ((2 - left[1:]) * right / (right + 0.5)).clip(-1, 3)
    total = evaluate_expression(left, right, out)
    np.testing.assert_allclose([*out, total], [*expected, expected[2:13].sum()], 1e-5)
