"""Stable community ids across snapshots, and the graph whose nodes are communities."""

from typing import NamedTuple

import numpy as np

from streampred.communities.cover import Cover
from streampred.communities.snapshot import Snapshot
from streampred.data import RANK_BITS, RANK_MASK, find_indices
from streampred.native import Int64s, Mask

MAX_ABSENCE = 16  # snapshots for which an undetected community retains its id


class CommunityTracks(NamedTuple):
    """An immutable table of each community's most recent members, with one row per membership."""

    ids: Int64s = np.empty(0, np.int64)
    nodes: Int64s = np.empty(0, np.int64)
    is_core: Mask = np.empty(0, bool)
    absence_counts: Int64s = np.empty(0, np.int64)  # snapshots since the latest detection
    next_id: int = 0

    def add_cover(self, cover: Cover, has_stable_labels: bool) -> tuple[CommunityTracks, Int64s]:
        """Return the updated tracks and the id of each community of `cover`.

        With `has_stable_labels` the ids are the labels; otherwise they are matched by overlap.
        """
        ids, next_id = cover.labels, self.next_id
        if not has_stable_labels:
            ids = self._match_ids(cover)
            unmatched = np.flatnonzero(ids < 0)
            ids[unmatched], next_id = next_id + np.arange(len(unmatched)), next_id + len(unmatched)
        absent = self.select_rows(~np.isin(self.ids, ids) & (self.absence_counts < MAX_ABSENCE))
        return CommunityTracks(
            np.concatenate([ids[cover.communities], absent.ids]),
            np.concatenate([cover.snapshot.nodes[cover.members], absent.nodes]),
            np.concatenate([cover.is_core, absent.is_core]),
            np.concatenate([np.zeros(len(cover.members), np.int64), absent.absence_counts + 1]),
            next_id,
        ), ids

    def select_rows(self, mask: Mask) -> CommunityTracks:
        return CommunityTracks(
            self.ids[mask],
            self.nodes[mask],
            self.is_core[mask],
            self.absence_counts[mask],
            self.next_id,
        )

    def _match_ids(self, cover: Cover) -> Int64s:
        """Match one to one, by descending Jaccard index and then by oldest id. -1 is no match."""
        track_ids, row_tracks, sizes = np.unique(self.ids, return_inverse=True, return_counts=True)
        rows, memberships = cover.find_memberships(find_indices(cover.snapshot.nodes, self.nodes))
        codes, overlaps = np.unique(
            cover.communities[memberships] << RANK_BITS | row_tracks[rows], return_counts=True
        )
        communities, tracks = codes >> RANK_BITS, codes & RANK_MASK
        jaccard = overlaps / (cover.sizes[communities] + sizes[tracks] - overlaps)
        order = np.lexsort((communities, tracks, -jaccard))
        ids, assigned_ids = [-1] * len(cover.sizes), set()
        for community, track_id in zip(
            communities[order].tolist(), track_ids[tracks[order]].tolist(), strict=True
        ):
            if ids[community] < 0 and track_id not in assigned_ids:
                ids[community] = track_id
                assigned_ids.add(track_id)
        return np.array(ids, np.int64)


def build_community_graph(cover: Cover, ids: Int64s) -> Snapshot:
    """Return a graph on the community `ids`, with one link per edge between two cores."""
    snapshot, is_core_node = cover.snapshot, np.zeros(len(cover.snapshot.nodes), bool)
    is_core_node[cover.members[cover.is_core]] = True
    edges = np.flatnonzero(is_core_node[snapshot.u] & is_core_node[snapshot.v])
    rows, u_memberships = cover.find_memberships(snapshot.u[edges])
    is_core = cover.is_core[u_memberships]
    edges, u_memberships = edges[rows[is_core]], u_memberships[is_core]
    rows, v_memberships = cover.find_memberships(snapshot.v[edges])
    u, v = ids[cover.communities[u_memberships[rows]]], ids[cover.communities[v_memberships]]
    joins_cores = cover.is_core[v_memberships] & (u != v)
    return Snapshot.from_links(u[joins_cores], v[joins_cores])
