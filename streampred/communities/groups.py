"""User-supplied communities, and construction of a detector from the options."""

import os
from collections.abc import Mapping
from itertools import chain
from typing import Any, override

import numpy as np

from streampred.communities.detectors import Demon, Detector, Infomap, Louvain
from streampred.communities.snapshot import Snapshot
from streampred.data import (
    NodeGroups,
    encode_ids,
    find_indices,
    find_other_spellings,
    format_id,
    normalize_address,
)
from streampred.errors import InputError, log
from streampred.native import Int64s, Mask
from streampred_connectors.files.groups import read_groups

DEFAULT_DETECTOR = "louvain"
DETECTORS: frozendict[str, type[Detector]] = frozendict(
    louvain=Louvain, demon=Demon, infomap=Infomap
)

type GroupsOption = str | os.PathLike[str] | Mapping[Any, Any]
type _Memberships = list[tuple[str, str]]


class Groups(Detector):
    """Fixed communities. `groups` is a file path, or maps each node to one or several groups."""

    def __init__(self, groups: GroupsOption) -> None:
        rows = [*chain(*_read_memberships(groups))]
        self._node_keys = encode_ids([node for node, _ in rows])[0]
        self._labels = encode_ids(names := [group for _, group in rows])[0]
        self._names = dict(zip(self._labels.tolist(), names, strict=True))
        self._is_first_snapshot = True

    @property
    @override
    def names(self) -> dict[int, str]:
        return self._names

    @override
    def detect(self, snapshot: Snapshot, seed: int) -> tuple[Int64s, Int64s]:
        members = find_indices(snapshot.nodes, self._node_keys)
        is_active = members >= 0
        if self._is_first_snapshot:
            warn_if_ungrouped(is_active)
        self._is_first_snapshot = False
        return self._labels[is_active], members[is_active]


def load_node_groups(groups: GroupsOption) -> NodeGroups:
    """Return each node's group. Of several, that is the first one listed."""
    rows, alias_rows = _read_memberships(groups)
    nodes, names = [node for node, _ in rows + alias_rows], [name for _, name in rows + alias_rows]
    node_keys, first_rows = np.unique(encode_ids(nodes)[0], return_index=True)
    distinct_names, indices = np.unique(np.array(names, str)[first_rows], return_inverse=True)
    return NodeGroups(node_keys, indices, first_rows >= len(rows), tuple(distinct_names.tolist()))


def warn_if_ungrouped(is_grouped: Mask) -> None:
    if not is_grouped.any():
        log.warning(
            "no node of the first window is in a group: check that groups and the input use the"
            " same node ids"
        )


def make_detector(detector: str | Detector | None, groups: GroupsOption | None) -> Detector:
    if groups is not None:
        if detector is not None:
            raise InputError("specify either detector or groups, not both")
        return Groups(groups)
    if isinstance(detector, Detector):
        return detector
    name = DEFAULT_DETECTOR if detector is None else str(detector).lower()
    if name not in DETECTORS:
        raise InputError(f"unknown detector {detector!r}: choose from {', '.join(DETECTORS)}")
    return DETECTORS[name]()


def resolve_groups_path(groups: GroupsOption | None) -> GroupsOption | None:
    """Make a path absolute, so that a checkpoint can be restored from any working directory."""
    return os.path.abspath(groups) if isinstance(groups, str | os.PathLike) else groups


def _read_memberships(groups: GroupsOption) -> tuple[_Memberships, _Memberships]:
    """Return the `(node, group)` rows of `groups`, and those of the nodes' other spellings."""
    if isinstance(groups, Mapping):
        rows = [
            (format_id(node), format_id(group))
            for node, value in groups.items()
            for group in (value if isinstance(value, list | tuple | set) else [value])
        ]
    elif isinstance(groups, str | os.PathLike):
        rows = read_groups(os.fspath(groups))
    else:
        raise InputError(
            f"groups must be a file path or a mapping from nodes to groups, not {groups!r:.60}"
        )
    # An input stores Ann@X.com in lower case, and under --normalize-ids every other id too.
    nodes = {node for node, _ in rows}
    return rows, [
        (spelling, group)
        for node, group in rows
        for spelling in find_other_spellings(node)
        if spelling not in nodes or spelling == normalize_address(node)
    ]
