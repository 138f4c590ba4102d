"""Rate-limited warnings about rejected records, late links and wrong clocks."""

import math
import time
from collections.abc import Callable

from streampred.data import RejectedRecord
from streampred.errors import log
from streampred.protocols import ClockWarning

type OnRejects = Callable[[list[RejectedRecord]], None]

_INTERVAL_S = 10


class ThrottledLogger:
    """Passes rejected records to `on_rejects`, or else logs their number but not their contents."""

    def __init__(
        self, source_name: str, late_link_count: int, on_rejects: OnRejects | None = None
    ) -> None:
        self._source_name, self._on_rejects = source_name, on_rejects
        self._logged_late_count, self._unlogged_reject_count = late_link_count, 0
        self._last_reject = RejectedRecord(0, 0, "", "")
        self._rejects_logged_at = self._late_logged_at = self._clock_logged_at = -math.inf
        self._clock_warning: ClockWarning | None = None

    def record_rejects(self, records: list[RejectedRecord]) -> None:
        if self._on_rejects:
            self._on_rejects(records)
        else:
            self._unlogged_reject_count += len(records)
            self._last_reject = records[-1]

    def record_clock_warning(self, warning: ClockWarning) -> None:
        if warning.is_urgent:
            log.warning("%s: %s", self._source_name, warning.message)
        else:
            self._clock_warning = warning

    def log_warnings(self, late_link_count: int, is_final: bool = False) -> None:
        now, last = math.inf if is_final else time.monotonic(), self._last_reject
        if self._clock_warning and now >= self._clock_logged_at + _INTERVAL_S:
            log.warning("%s: %s", self._source_name, self._clock_warning.message)
            self._clock_warning, self._clock_logged_at = None, now
        if self._unlogged_reject_count and now >= self._rejects_logged_at + _INTERVAL_S:
            log.warning(
                "%s: rejected %s record(s), the last at position %d of partition %d: %s",
                *(self._source_name, f"{self._unlogged_reject_count:,}"),
                *(last.position, last.partition, last.reason),
            )
            self._unlogged_reject_count, self._rejects_logged_at = 0, now
        if late_link_count > self._logged_late_count and now >= self._late_logged_at + _INTERVAL_S:
            log.warning(
                "%s: %s late link(s) arrived after their window's forecast: check the senders'"
                " clocks, or increase --lateness",
                self._source_name,
                f"{late_link_count - self._logged_late_count:,}",
            )
            self._logged_late_count, self._late_logged_at = late_link_count, now
