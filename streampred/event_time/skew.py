"""A description of the links whose times disagree with the rest of their stream."""

from collections import deque
from typing import NamedTuple

import numpy as np

from streampred.data import Links, State
from streampred.native import Int64s, Mask

_SAMPLE_SIZE = 2048  # links
_MAX_NODE_COUNT = 20
_MAX_UNSELECTED_RATIO = 0.2  # a named node's links that agree, to those that do not
_MIN_GROUP_SHARE = 0.25  # of skewed links, above which they may be the right ones


class ClockSkew(NamedTuple):
    link_count: int = 0  # since the stream began
    offset_us: int = 0  # the median among recent links; positive if they are ahead
    nodes: tuple[str | int, ...] = ()  # those that account for the recent links, most links first
    node_stats: tuple[tuple[int, int], ...] = ()  # each one's median offset and recent link count


class SkewSample:
    """Keeps the links around recent skewed ones. Only a served stream saves them."""

    def __init__(self) -> None:
        self.link_count = 0
        self._parts: deque[tuple[Links, Int64s]] = deque()
        self._size = self._remaining_count = 0
        self._description: ClockSkew | None = None

    def add_links(self, links: Links, offsets_us: Int64s) -> None:
        """`offsets_us` is 0 for a link that was on time."""
        if skewed_count := int(np.count_nonzero(offsets_us)):
            self.link_count += skewed_count
            stop = int(np.flatnonzero(offsets_us)[-1]) + _SAMPLE_SIZE // 2
            rows = slice(max(min(stop, len(links)) - _SAMPLE_SIZE, 0), stop)
            self._remaining_count, self._description = stop - len(links), None
        elif self._remaining_count > 0:
            rows = slice(self._remaining_count)
            self._remaining_count, self._description = self._remaining_count - len(links), None
        else:
            return
        if not links:
            return
        self._parts.append((links[rows], offsets_us[rows].copy()))
        self._size += len(self._parts[-1][1])
        while self._size - len(self._parts[0][1]) >= _SAMPLE_SIZE:
            self._size -= len(self._parts.popleft()[1])

    def clear_links(self) -> None:
        self._parts.clear()
        self._size, self._description = 0, None

    def drop_links_before(self, time_us: int) -> None:
        """Drop the sample if it began before `time_us`, by the times of its on-time links."""
        if self._parts and (self._parts[0][0].t_us - self._parts[0][1]).min() < time_us:
            self.clear_links()

    def describe_skew(self) -> ClockSkew:
        if self._description is None and self._parts:
            self._description = _describe_links(self.link_count, *self._merge_parts())
        return self._description or ClockSkew(self.link_count)

    def export_links(self) -> State | None:
        if not self._parts:
            return None
        links, offsets_us = self._merge_parts()
        return {"links": links, "offsets_us": offsets_us, "remaining_count": self._remaining_count}

    def import_links(self, state: State) -> None:
        self._parts = deque([(state["links"], state["offsets_us"])])
        self._size, self._remaining_count = len(state["offsets_us"]), state["remaining_count"]

    def _merge_parts(self) -> tuple[Links, Int64s]:
        links = Links.concatenate_batches([links for links, _ in self._parts]).compact_labels()
        offsets_us = np.concatenate([offsets_us for _, offsets_us in self._parts])
        self._parts = deque([(links, offsets_us)])  # so that the next call is cheap
        return links, offsets_us


def _describe_links(link_count: int, links: Links, offsets_us: Int64s) -> ClockSkew:
    """Find the median offset of the wrong clocks, and the nodes that have them."""
    is_skewed = offsets_us != 0
    if not is_skewed.any():
        return ClockSkew(link_count)
    offset_us = int(np.median(offsets_us[is_skewed]))
    node_keys, uncovered_share = _cover_links(links, is_skewed)
    # The stream's clock follows a large group of slow clocks, and the other links then seem ahead.
    if offset_us > 0 and _MIN_GROUP_SHARE < is_skewed.mean() < 1:
        slow_keys, slow_uncovered_share = _cover_links(links, ~is_skewed)
        if (slow_uncovered_share, len(slow_keys)) < (uncovered_share, len(node_keys)):
            offset_us, node_keys = -offset_us, slow_keys
            offsets_us = np.where(is_skewed, 0, offset_us)
    node_offsets_us = (
        offsets_us[((links.u == key) | (links.v == key)) & (offsets_us != 0)] for key in node_keys
    )
    return ClockSkew(
        link_count,
        offset_us,
        tuple(links.build_names().decode_keys(np.array(node_keys, np.int64))),
        tuple((int(np.median(values_us)), len(values_us)) for values_us in node_offsets_us),
    )


def _cover_links(links: Links, is_selected: Mask) -> tuple[list[int], float]:
    """Return a few nodes whose links are nearly all selected, and the selected share they miss."""
    nodes, ranks = np.unique(np.stack([links.u, links.v]), return_inverse=True)
    # A clock may belong to the source of a link alone, so each role is counted separately.
    ranks[1] += len(nodes)

    def count_roles(is_counted: Mask) -> Int64s:
        return np.bincount(ranks[:, is_counted].ravel(), minlength=2 * len(nodes))

    is_suspect = count_roles(~is_selected) <= _MAX_UNSELECTED_RATIO * count_roles(is_selected)
    node_keys: list[int] = []
    is_uncovered = is_selected.copy()
    while len(node_keys) < _MAX_NODE_COUNT:
        counts = (count_roles(is_uncovered) * is_suspect).reshape(2, -1).sum(axis=0)
        if counts.max() < (2 if node_keys else 1):
            break
        node_keys.append(key := nodes[counts.argmax()])
        is_uncovered &= (links.u != key) & (links.v != key)
    return node_keys, is_uncovered.sum() / is_selected.sum()
