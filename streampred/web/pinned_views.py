"""Recent views that requests can name, so that several responses describe one forecast."""

import threading
import time
from collections.abc import Container

PIN_TIMEOUT_S = 5.0
_MAX_PINNED_VIEWS = 64


class PinnedViews[View]:
    """Any thread may call the methods."""

    def __init__(self) -> None:
        # The deadline and the view by stream key and view id, in the order of the deadlines.
        self._entries: dict[tuple[str | None, int], tuple[float, View]] = {}
        self._lock = threading.Lock()

    def pin_view(self, stream_key: str | None, view_id: int, view: View) -> None:
        with self._lock:
            self._entries.pop((stream_key, view_id), None)
            self._entries[stream_key, view_id] = time.monotonic() + PIN_TIMEOUT_S, view
            if len(self._entries) > _MAX_PINNED_VIEWS:
                del self._entries[next(iter(self._entries))]

    def find_view(self, stream_key: str | None, view_id: int) -> View | None:
        deadline, view = self._entries.get((stream_key, view_id), (0.0, None))
        return view if time.monotonic() < deadline else None

    def release_views(self, stream_keys: Container[str | None]) -> None:
        """Release the views of `stream_keys`, and those that have timed out."""
        with self._lock:
            now = time.monotonic()
            self._entries = {
                (stream_key, view_id): (deadline, view)
                for (stream_key, view_id), (deadline, view) in self._entries.items()
                if now < deadline and stream_key not in stream_keys
            }
