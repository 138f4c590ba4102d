"""The type of a returned id does not depend on the method or the container that passed it."""

import numpy as np
import pytest

from streampred import Engine


@pytest.mark.parametrize(
    ("node", "expected_pair"),
    [
        *((node, (0, 1)) for node in (1, True, np.True_, 1.0, np.float32(1), np.uint64(1))),
        (1.5, ("0", "1.5")),
        ("1", ("0", "1")),
        (2**63, ("0", str(2**63))),
        (np.uint64(2**63), ("0", str(2**63))),
    ],
)
@pytest.mark.parametrize("column_type", [None, list, np.array])
@pytest.mark.parametrize("link_count", [1, 3])
def test_whole_numbers_within_int64_are_returned_as_integers(
    node, expected_pair, column_type, link_count
):
    engine = Engine(10, model="persistence", directed=True)
    times = [*range(link_count)]
    if column_type:
        engine.update_many(times, [0] * link_count, column_type([node] * link_count))
    else:
        for t in times:
            engine.update(t, 0, node)
    assert engine.finish()[0].top(1) == [(*expected_pair, link_count)]
