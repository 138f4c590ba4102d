"""The order of one key's links from several partitions."""

import numpy as np
import pytest

from streampred.event_time.merging import merge_partitions
from support.streams import make_links


@pytest.mark.parametrize("offsets", [[10**6], [-(10**6)], [10**6, -(10**6)]])
def test_wrong_times_leave_the_other_links_in_order(offsets):
    # The wrong links are a majority at the end, if they all err on one side.
    is_wrong = [t % 7 == 3 or (len(offsets) == 1 and t > 270 and t % 5 > 0) for t in range(300)]
    rows = [(t + is_wrong[t] * offsets[t % len(offsets)], t, -1) for t in range(300)]
    merged = merge_partitions([make_links(rows[index::3]) for index in range(3)])
    right_indices = [t for t in merged.u.tolist() if not is_wrong[t]]
    assert np.abs(np.array(right_indices) - sorted(right_indices)).max() <= 3 * (len(offsets) - 1)
    assert np.abs(merged.u - np.arange(300)).max() < 20
