"""The conversion of one link's time and ids, for callers that cannot wait for a batch."""

from datetime import tzinfo
from typing import Any

import numpy as np

from streampred.data import encode_ids, format_id
from streampred.data.node_ids import ITEM_PREFIX
from streampred.native import PADDING_BYTES, FlatStrings
from streampred.times import EARLIEST_SECONDS, LATEST_SECONDS, SECOND_US, parse_instant_us

_MAX_CACHED_IDS = 1 << 16
_MAX_INT64 = 2**63 - 1


class LinkEncoder:
    """Gives the values that `Links.from_columns` would. A copy starts with empty caches."""

    _last_time: object

    def __init__(self, zone: tzinfo, bipartite: bool) -> None:
        self._zone, self._bipartite = zone, bipartite
        self.clear_caches()

    def encode_link(self, t: Any, u: Any, v: Any) -> tuple[int, int, int]:
        """Return the time in microseconds, and the two node keys."""
        if (type(t) is int or type(t) is float) and EARLIEST_SECONDS <= t <= LATEST_SECONDS:
            time_us = round(t * SECOND_US)
        else:
            if t is not self._last_time:  # a score and an update often have the same time
                self._last_time_us, self._last_time = parse_instant_us(t, self._zone), t
            time_us = self._last_time_us
        if type(u) is not int or abs(u) > _MAX_INT64:
            u = self._find_key(u, False)
        if type(v) is not int or abs(v) > _MAX_INT64 or self._bipartite:
            v = self._find_key(v, self._bipartite)
        return time_us, u, v

    def clear_caches(self) -> None:
        self._keys: tuple[dict[int | str, int], ...] = ({}, {})  # of nodes, and of items
        self._last_time = self._last_time_us = 0

    def __reduce__(self) -> tuple[type, tuple[tzinfo, bool]]:
        return LinkEncoder, (self._zone, self._bipartite)

    def _find_key(self, node: Any, is_item: bool) -> int:
        cache, node = self._keys[is_item], node if type(node) in (int, str) else format_id(node)
        if (key := cache.get(node)) is None:
            if len(cache) >= _MAX_CACHED_IDS:
                cache.clear()
            key = cache[node] = _compute_node_key(format_id(node), is_item)
        return key


def _compute_node_key(text: str, is_item: bool) -> int:
    """Encode one canonical id, in a third of the time that a list of one takes."""
    data = bytearray([ITEM_PREFIX] * is_item) + text.encode() + bytes(1 + PADDING_BYTES)
    strings = FlatStrings(np.frombuffer(data, np.uint8), np.array((0, len(data) - PADDING_BYTES)))
    return int(encode_ids(strings)[0][0])
