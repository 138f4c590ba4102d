"""The candidates for a recommendation, which on a large graph are only about 200 nodes."""

import numpy as np

from streampred.native import Int32s, Records, compile_kernel, prefetch_item
from streampred.ranking.rows import PARTNER_COUNT, RECENT_COUNT, Tables

# For each step of the search: how many nodes of the previous step it continues from, and how many
# of each one's latest partners it takes.
_STEPS = ((1, PARTNER_COUNT), (8, 12), (12, 6))
_RECENT_AGES = np.arange(1, 25)  # in links
_CAPACITY = sum(node_count * partner_count for node_count, partner_count in _STEPS)


def retrieve_candidates(tables: Tables, slot: int, role: int) -> Int32s:
    """Return the slots of the nodes near `slot`, if it is stored, and of those active in `role`."""
    stream, nearby = tables.stream[0], np.zeros(1 + _CAPACITY, np.int32)
    nearby[0] = slot + 1
    _search_partners(tables.nodes, nearby)
    recent = stream["recent"][role][(stream["link_count"] - _RECENT_AGES) % RECENT_COUNT]
    references = np.unique(np.concatenate([nearby, stream["popular"][role], recent]))
    return references[references > 0] - 1


@compile_kernel
def _search_partners(nodes: Records, references: Int32s) -> None:
    """Search from `references[0]`. Each reference is a slot + 1, or 0 for none."""
    start, stop = 0, int(references[0] > 0)
    for node_count, partner_count in _STEPS:
        frontier, start = references[start : min(stop, start + node_count)], stop
        for reference in frontier:
            prefetch_item(nodes[reference - 1].partners, 0, 0)
        # The latest partners of all nodes come first, since the next step takes only a prefix.
        for rank in range(partner_count):
            for reference in frontier:
                partner = nodes[reference - 1].partners[rank]
                references[stop] = partner if partner != references[0] else 0
                stop += references[stop] > 0
