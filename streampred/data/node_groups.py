"""The assignment of nodes to the user's groups."""

from typing import NamedTuple

import numpy as np

from streampred.data.pairs import find_indices
from streampred.native import Int64s, Mask

NO_GROUP = -1


class NodeGroups(NamedTuple):
    """One group for each node. It may include nodes that the stream has not had."""

    node_keys: Int64s  # sorted
    indices: Int64s  # by node: its group, as an index into `names`
    is_alias: Mask  # by node: whether it is only another spelling of a listed id
    names: tuple[str, ...]

    def find_groups(self, node_keys: Int64s) -> Int64s:
        """Return the group index of each of `node_keys`, or `NO_GROUP`."""
        rows, groups = find_indices(self.node_keys, node_keys), np.full(len(node_keys), NO_GROUP)
        groups[rows >= 0] = self.indices[rows[rows >= 0]]
        return groups

    def count_members(self) -> Int64s:
        return np.bincount(self.indices[~self.is_alias], minlength=len(self.names))
