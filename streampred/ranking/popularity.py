"""Each node's share of the recent links, and a short list of the nodes with the largest."""

from typing import Any

import numpy as np

from streampred.native import Float64s, Int32s, compile_inline, compile_kernel, mix_bits
from streampred.ranking.rows import POPULAR_COUNT, SUM_COUNT, Tables, get_age_index

# A time constant with fewer links than its prior counts for little. The list's prior is larger, so
# that a node with one recent link does not displace one that is steadily popular.
_PRIOR_LINKS, _LIST_PRIOR_LINKS = np.float32(20), np.float32(10_000)


@compile_inline
def _compute_share(tables: Tables, node: Any, role: int, prior_links: np.float32) -> Any:
    """Return the node's mean share over all time constants, at the time of the latest link."""
    stream, total = tables.stream[0], np.float32(0)
    decays = tables.time_decays[get_age_index(stream.latest_us - node.latest_us[role])]
    for i in range(SUM_COUNT):
        total += node.sums[role, i] * decays[i] / (stream.sums[i] + prior_links)
    return total / np.float32(SUM_COUNT)


@compile_inline
def record_popularity(tables: Tables, slot: int, role: int) -> None:
    """Let the node in `slot` replace the less popular of the two that its serial selects."""
    popular, node = tables.stream[0].popular[role], tables.nodes[slot]
    bits = mix_bits(node.serial)
    first, second = bits & (POPULAR_COUNT - 1), bits >> 16 & (POPULAR_COUNT - 1)
    if (popular[first] == slot + 1) | (popular[second] == slot + 1):
        return
    min_share, index = _compute_share(tables, node, role, _LIST_PRIOR_LINKS), -1
    for i in (first, second):
        listed = tables.nodes[max(popular[i] - 1, 0)]
        share = _compute_share(tables, listed, role, _LIST_PRIOR_LINKS) if popular[i] else 0.0
        if share < min_share:
            min_share, index = share, i
    if index >= 0:
        popular[index] = slot + 1


@compile_kernel
def compute_shares(tables: Tables, slots: Int32s, role: int, shares: Float64s) -> None:
    for i in range(len(slots)):
        shares[i] = _compute_share(tables, tables.nodes[slots[i]], role, _PRIOR_LINKS)
