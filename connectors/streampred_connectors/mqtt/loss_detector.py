"""Finds where a broker has dropped messages, which MQTT does not report.

mosquitto assigns a packet id even to a message that it drops, so a skipped id locates and counts
the loss. Other brokers may assign ids when they send, and drop from either end of a full queue, so
both ends of their backlog count as gaps.
"""

import math
import time
from typing import NamedTuple

import numpy as np

from streampred.errors import log
from streampred.native import Int64s

_ID_COUNT = 65_535  # packet ids wrap from this to 1
_MIN_CONSECUTIVE_IDS = 10  # before the ids of an unidentified broker are trusted
_MAX_REUSE_DISTANCE = 4096  # a smaller step backwards means that the broker reuses free ids
_MAX_BACKLOG_S = 60.0
_STEP_SAMPLE_COUNT, _MIN_JUMP_RATIO = 1000, 10
_LOG_INTERVAL_S = 10.0


class DeliveryState(NamedTuple):
    """The part of a source's position that lets a later run detect a loss."""

    is_mosquitto: bool = False
    packet_id: int = 0  # of the latest message, or 0 if it is unknown
    has_unverified_backlog: bool = False  # one whose start has been read, but not its end


class LossDetector:
    """Each `record_` method returns whether there is a gap just before its event."""

    def __init__(self, source_name: str, state: DeliveryState) -> None:
        self._source_name, self.state = source_name, state
        self._consecutive_count: float = 0  # -inf once the broker has reused an id
        self._backlog_deadline = -math.inf  # until then, messages may come from an offline queue
        self._latest_us, self._steps_us = np.empty(0, np.int64), np.empty(0, np.int64)
        self._unlogged_count, self._next_log_at = 0, -math.inf

    @property
    def is_reading_backlog(self) -> bool:
        return time.monotonic() < self._backlog_deadline

    def record_connection(self, has_session: bool, expects_session: bool) -> bool:
        self._consecutive_count, self._backlog_deadline = 0, -math.inf
        if not has_session:
            self.state = DeliveryState()
            if expects_session:
                log.warning(
                    "%s lost the session: the gap in its links is not scored", self._source_name
                )
        elif not self.state.is_mosquitto:
            self.state = self.state._replace(packet_id=0)
            self._backlog_deadline = time.monotonic() + _MAX_BACKLOG_S
        return expects_session and not has_session

    def identify_broker(self, version: bytes) -> None:
        if version.startswith(b"mosquitto"):
            self.state = DeliveryState(True, self.state.packet_id)
            self._backlog_deadline = -math.inf

    def record_packet(self, packet_id: int, is_resent: bool) -> bool:
        is_mosquitto, previous_id, has_backlog = self.state
        backward_distance = (previous_id - packet_id) % _ID_COUNT
        if previous_id and is_resent and backward_distance < _ID_COUNT // 2:
            return False
        self.state = DeliveryState(is_mosquitto, packet_id, has_backlog)
        lost_count = _ID_COUNT - 1 - backward_distance
        if not (previous_id and lost_count):
            self._consecutive_count += 1
            return False
        if backward_distance < _MAX_REUSE_DISTANCE:
            self._consecutive_count = -math.inf
            if is_mosquitto:
                log.warning(
                    "%s lost messages, probably because the broker crashed and restored an older"
                    " session: the gap is not scored",
                    self._source_name,
                )
            return is_mosquitto
        if not is_mosquitto and self._consecutive_count < _MIN_CONSECUTIVE_IDS:
            self._consecutive_count = min(self._consecutive_count, 0)
            return False
        self._unlogged_count += lost_count
        if time.monotonic() >= self._next_log_at:
            self.log_losses()
        return True

    def record_message(self) -> bool:
        """Record a message of the source's topic. The first of a backlog follows a gap."""
        is_backlog = self.is_reading_backlog
        if is_backlog == self.state.has_unverified_backlog:
            return False
        self.state = self.state._replace(has_unverified_backlog=is_backlog)
        if is_backlog:
            log.warning(
                "%s may have dropped messages while this client was disconnected: the periods"
                " before and after its backlog are not scored. Only a mosquitto broker that allows"
                " reading $SYS/broker/version can be checked for losses",
                self._source_name,
            )
        return is_backlog

    def record_pause(self) -> bool:
        """Record that the broker has nothing left to send, which ends its backlog."""
        has_gap, self._backlog_deadline = self.state.has_unverified_backlog, -math.inf
        self.state = self.state._replace(has_unverified_backlog=False)
        self.log_losses()
        return has_gap

    def find_time_jumps(self, times_us: Int64s) -> Int64s:
        """Return the indices in `times_us` that follow an unusually long step in a backlog.

        If new messages follow the backlog without a pause, only their times show where it ends.
        """
        if not len(times_us):
            return times_us
        steps_us = np.diff(
            times_us, prepend=self._latest_us if self._latest_us.size else times_us[0]
        )
        samples_us = np.append(self._steps_us, steps_us[steps_us > 0])
        self._latest_us, self._steps_us = times_us[-1:], samples_us[-_STEP_SAMPLE_COUNT:]
        typical_us = np.quantile(samples_us, 0.9, method="lower") if samples_us.size else 0
        return np.flatnonzero(steps_us > _MIN_JUMP_RATIO * typical_us)

    def log_losses(self) -> None:
        if self._unlogged_count:
            log.warning(
                "%s lost %s messages, probably because the broker's queue overflowed: the gap is"
                " not scored. Raise the queue's limit (max_queued_messages in mosquitto)",
                self._source_name,
                f"{self._unlogged_count:,}",
            )
            self._unlogged_count, self._next_log_at = 0, time.monotonic() + _LOG_INTERVAL_S
