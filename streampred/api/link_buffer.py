"""Buffering of single links, so that `update` costs little more than a Python call."""

import struct
from abc import ABC, abstractmethod
from datetime import tzinfo
from typing import Any

import numpy as np

from streampred.data import MAX_COUNT, Forecast, Links, encode_counts, encode_ids, format_id
from streampred.data.node_ids import NUMBER_TYPES
from streampred.errors import InputError
from streampred.native import to_int64s
from streampred.times import EARLIEST_SECONDS, LATEST_SECONDS, SECOND_US, parse_instant

EARLIEST_US = EARLIEST_SECONDS * SECOND_US

_CAPACITY = bytes(1 << 14)  # one item per link; iterating over it is the cheapest countdown
_PLAIN_ID_TYPES = frozenset({int, str, np.int64, np.int32, np.str_})
_MAX_EXACT_US = 2**52  # up to here, a float of seconds represents every microsecond

# Packing also checks the types and the range of the time, in the same call.
_pack_link = struct.Struct("=IqqI").pack
_FIELD_NAMES = ["t", "u", "v", "count"]
_PACKED_DTYPE = np.dtype({"names": _FIELD_NAMES, "formats": ["u4", "i8", "i8", "u4"]})


class LinkBuffer(ABC):
    """Buffers validated links that cause no output.

    Links of integers are packed into bytes, and any others are appended to a list. Only one
    of the two is in use at a time, which preserves the order of arrival.

    `update` takes no lock. Appending is atomic, and the lists are never replaced, so a link that
    arrives while another thread empties them stays for the next time.
    """

    def __init__(self, zone: tzinfo, keeps_self_loops: bool, bipartite: bool = False) -> None:
        self._zone, self._keeps_self_loops, self._bipartite = zone, keeps_self_loops, bipartite
        self._has_integer_items = bipartite
        self._packed_links: list[bytes] = []
        self._listed_values: list[Any] = []
        self._is_packing, self._free_slots = True, iter(_CAPACITY)
        self._pack_before: float = EARLIEST_SECONDS
        self._list_before: float = EARLIEST_SECONDS

    def update(self, t: Any, u: Any, v: Any, count: Any = 1) -> list[Forecast]:
        """Process one link, and return the forecasts that it made due, which is usually none.

        `t` is a number of seconds, a datetime or ISO 8601 text. `count` is the number of such
        links. Amortised O(1), for any count.
        """
        try:
            for _ in self._free_slots:  # at most one iteration
                if t < self._pack_before:
                    self._packed_links.append(_pack_link(t, u, v, count))
                    return []
                if (
                    EARLIEST_SECONDS <= t < self._list_before
                    and type(u) in _PLAIN_ID_TYPES
                    and type(v) in _PLAIN_ID_TYPES
                    and (u or u == 0)
                    and (v or v == 0)
                    and type(count) is int
                    and 0 <= count <= MAX_COUNT
                ):
                    self._listed_values += (t, u, v, count)
                    return []
                break
        except struct.error, TypeError, ValueError, ArithmeticError:
            pass
        return self._validate_and_add_link(t, u, v, count)

    @abstractmethod
    def _process_links(self, links: Links) -> list[Forecast]:
        """Process the buffered links and then `links`, and set a new buffer limit."""

    def _set_buffer_limit(self, limit_us: int) -> None:
        """Buffer only links before `limit_us`."""
        # The margin keeps a rounded time from reaching the limit.
        margin_us = 1 if abs(limit_us) < _MAX_EXACT_US else 1000
        seconds = min((limit_us - margin_us) / SECOND_US, LATEST_SECONDS)
        if self._is_packing:
            self._pack_before, self._list_before = -(-limit_us // SECOND_US), EARLIEST_SECONDS
        else:
            self._pack_before, self._list_before = EARLIEST_SECONDS, seconds

    def _limit_buffer(self, link_count: int) -> None:
        """Let only `link_count` more links wait before the next call of `_process_links`."""
        self._free_slots = iter(bytes(link_count))

    def _pop_buffered_links(self) -> list[Links]:
        self._free_slots, batches = iter(_CAPACITY), []
        if packed := self._packed_links.copy():
            del self._packed_links[: len(packed)]
            links = np.frombuffer(b"".join(packed), _PACKED_DTYPE)
            batches.append(self._encode_columns(*(to_int64s(links[name]) for name in _FIELD_NAMES)))
        if values := self._listed_values.copy():
            del self._listed_values[: len(values)]
            batches.append(self._encode_columns(*(values[start::4] for start in range(4))))
        return batches

    def _encode_columns(self, t: Any, u: Any, v: Any, count: Any) -> Links:
        links = Links.from_columns(
            t,
            u,
            v,
            self._zone,
            count=count,
            bipartite=self._bipartite,
            keeps_self_loops=self._keeps_self_loops,
        )
        self._record_id_types(u, v)
        return links

    def _record_id_types(self, *columns: Any) -> None:
        """An item always has a label, so its key does not show that its id was an integer."""
        if self._has_integer_items:
            self._has_integer_items = all(encode_ids(ids)[1] is None for ids in columns)

    def _validate_and_add_link(self, t: Any, u: Any, v: Any, count: Any) -> list[Forecast]:
        if isinstance(t, list | np.ndarray):
            raise InputError("update takes one link; for columns of links, call update_many")
        time_us, style = parse_instant(t, self._zone)
        ids = [_to_plain_id(u), _to_plain_id(v)]
        if not (isinstance(count, int | np.integer) and 0 <= count <= MAX_COUNT):
            [count] = encode_counts([count], 1)
        count = int(count)
        seconds = time_us / SECOND_US
        if seconds < self._list_before and abs(time_us) < _MAX_EXACT_US:
            for _ in self._free_slots:
                self._listed_values += (seconds, *ids, count)
                return []
        try:
            self._is_packing = bool(_pack_link(t, u, v, count))
        except struct.error, TypeError:
            self._is_packing = False
        self._record_id_types(ids)
        return self._process_links(
            Links.from_encoded_times(
                np.array([time_us]),
                style,
                ids[:1],
                ids[1:],
                bipartite=self._bipartite,
                counts=None if count == 1 else np.array([count]),
                keeps_self_loops=self._keeps_self_loops,
            )
        )


def _to_plain_id(node: Any) -> Any:
    if type(node) in _PLAIN_ID_TYPES and (node or node == 0):
        return node
    text = format_id(node)
    return int(text) if isinstance(node, NUMBER_TYPES) and text.lstrip("-").isdigit() else text
