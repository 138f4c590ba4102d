"""Tracking of the nodes that a stream knows, so that a server receives each id only once."""

import time

import numpy as np

from streampred.data import find_indices
from streampred.processing.stream_state import StreamState
from streampred.protocols.updates import NodeChanges

_MIN_DEFERRED_NODES = 20_000  # a scan of fewer nodes is never deferred
_INTERVAL_TO_COST_RATIO = 100


class NodeTracker:
    def __init__(self) -> None:
        self._sent_keys = np.empty(0, np.int64)  # sorted
        self._expiry_us: int | None = None  # the next retention sweep at the last scan
        self._next_scan_at = 0.0

    def collect_changes(self, state: StreamState, is_final: bool) -> NodeChanges | None:
        """Return the changes since the previous result, or None if there is none to send yet.

        A scan is O(nodes), so a slow one is deferred unless `is_final` or a node may have expired.
        """
        started_at, is_first = time.monotonic(), self._expiry_us is None
        is_urgent = is_final or state.next_expiry_us != self._expiry_us
        if started_at < self._next_scan_at and not is_urgent:
            return None
        keys, sent_keys, changes = state.list_known_nodes(), self._sent_keys, None
        if is_first or not np.array_equal(keys, sent_keys):
            added = keys[find_indices(sent_keys, keys) < 0]
            removed = sent_keys[find_indices(keys, sent_keys) < 0]
            changes = NodeChanges(
                added, state.names.get_labels(added), None if is_first else removed
            )
        self._sent_keys, self._expiry_us = keys, state.next_expiry_us
        if len(keys) >= _MIN_DEFERRED_NODES:
            cost_s = time.monotonic() - started_at
            self._next_scan_at = started_at + _INTERVAL_TO_COST_RATIO * cost_s
        return changes
