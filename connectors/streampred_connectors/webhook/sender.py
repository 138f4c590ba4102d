"""The thread that posts an outbox's alerts in order, and retries them."""

import json
import math
import random
import threading
import time
from urllib.parse import quote

from streampred.errors import log
from streampred_connectors.webhook.endpoint import PostFailure, WebhookEndpoint
from streampred_connectors.webhook.outbox import Outbox, PendingAlert

_MIN_BACKOFF_S, _MAX_BACKOFF_S, _MAX_DRAINING_BACKOFF_S = 0.25, 30.0, 2.0
_MAX_RETRY_AFTER_S = 3600.0
_MAX_REJECTION_COUNT = 3  # in succession, after which a rejected alert is deferred
_MIN_DEFERRAL_S, _MAX_DEFERRAL_S = 5.0, 600.0
_LOG_INTERVAL_S = 60


class AlertSender:
    """Removes an alert from `outbox` only after `endpoint` has accepted it.

    A failure blocks the queue, which preserves the order. An alert that is rejected is deferred
    instead: it stays in `outbox`, and is posted again while no newer alert is waiting.
    """

    def __init__(self, endpoint: WebhookEndpoint, outbox: Outbox) -> None:
        self._endpoint, self._outbox, self._client = endpoint, outbox, endpoint.create_client()
        self.last_failure: PostFailure | None = None
        self._error: Exception | None = None
        self._condition = threading.Condition()
        self._is_idle = self._is_draining = self._is_stopped = False
        self._last_sequence = 0  # every pending alert up to this one is deferred
        self._retried_sequence = 0  # how far the current pass over the deferred alerts has come
        self._next_pass_at, self._deferral_s = math.inf, _MIN_DEFERRAL_S
        self._rejection_count = 0
        self._delivered_at = self._logged_at = -math.inf
        # A daemon, because a request to a receiver that hangs cannot be cancelled.
        self._thread = threading.Thread(
            target=self._post_alerts, name="streampred-webhook", daemon=True
        )
        self._thread.start()

    def notify_new_alerts(self) -> None:
        with self._condition:
            self._is_idle = False
            self._condition.notify_all()

    def raise_if_failed(self) -> None:
        """Raise the error that ended the thread, such as that of a full disk."""
        if self._error:
            raise self._error

    def drain_outbox(self, timeout_s: float, is_timeout_per_alert: bool) -> None:
        """Wait until only deferred alerts are left, or until `timeout_s` has passed."""
        started_at = time.monotonic()
        with self._condition:
            self._is_draining = True
            self._condition.notify_all()
            while not (self._is_idle or self._error):
                if is_timeout_per_alert:
                    started_at = max(started_at, self._delivered_at)
                if (remaining_s := started_at + timeout_s - time.monotonic()) <= 0:
                    return
                self._condition.wait(remaining_s)

    def stop_thread(self) -> None:
        with self._condition:
            self._is_stopped = True
            self._condition.notify_all()
        self._thread.join(0.1)

    def _post_alerts(self) -> None:
        try:
            with self._client:
                while alert := self._wait_for_alert():
                    if alert.has_predecessor or not self._deliver_alert(alert):
                        self._schedule_pass()
        except Exception as error:
            with self._condition:
                self._error = error
                self._condition.notify_all()

    def _wait_for_alert(self) -> PendingAlert | None:
        """Return the next alert to post, or None once the sender is stopped."""
        with self._condition:
            while not self._is_stopped:
                if alert := self._outbox.find_next_alert(self._last_sequence):
                    self._last_sequence = alert.sequence
                    return alert
                if alert := self._find_deferred_alert():
                    return alert
                self._is_idle = True
                self._condition.notify_all()
                self._condition.wait(min(self._next_pass_at - time.monotonic(), _MAX_DEFERRAL_S))
        return None

    def _find_deferred_alert(self) -> PendingAlert | None:
        if time.monotonic() < self._next_pass_at:
            return None
        alert = self._outbox.find_next_alert(self._retried_sequence)
        if alert and alert.sequence <= self._last_sequence:
            self._retried_sequence, self._is_idle = alert.sequence, False
            return alert
        self._retried_sequence, self._next_pass_at = 0, math.inf
        if self._outbox.pending_count:
            self._deferral_s = min(2 * self._deferral_s, _MAX_DEFERRAL_S)
            self._schedule_pass()
        else:
            self._deferral_s = _MIN_DEFERRAL_S
        return None

    def _schedule_pass(self) -> None:
        self._next_pass_at = min(self._next_pass_at, time.monotonic() + self._deferral_s)

    def _deliver_alert(self, alert: PendingAlert) -> bool:
        """Post `alert` until it is accepted, and return False if it is deferred instead."""
        fields, backoff_s = json.loads(alert.body), _MIN_BACKOFF_S
        request_key = quote(f"{fields['id']}-{fields['status']}", safe=":")
        while failure := self._endpoint.post_json(self._client, alert.body, request_key):
            is_rejection = failure.is_rejection and not failure.retry_after_s
            self._rejection_count = self._rejection_count + 1 if is_rejection else 0
            self.last_failure = failure
            if self._rejection_count >= _MAX_REJECTION_COUNT:
                self._log_deferral(request_key, failure)
                return False
            self._log_failure(failure)
            if not self._wait_for_retry(backoff_s * random.uniform(0.8, 1), failure.retry_after_s):
                return False
            backoff_s = min(2 * backoff_s, _MAX_BACKOFF_S)
        self._outbox.remove_alert(alert.sequence)
        if self._logged_at > self._delivered_at:
            log.info("%s accepts alerts again", self._endpoint.name)
        if self.last_failure and not self.last_failure.is_rejection:
            self.last_failure = None
        self._rejection_count, self._delivered_at = 0, time.monotonic()
        return True

    def _wait_for_retry(self, backoff_s: float, retry_after_s: float) -> bool:
        """Return False if the sender is stopped first. A drain shortens only the backoff."""
        failed_at, retry_after_s = time.monotonic(), min(retry_after_s, _MAX_RETRY_AFTER_S)
        with self._condition:
            while not self._is_stopped:
                if self._is_draining:
                    backoff_s = min(backoff_s, _MAX_DRAINING_BACKOFF_S)
                remaining_s = failed_at + max(backoff_s, retry_after_s) - time.monotonic()
                if remaining_s <= 0:
                    return True
                self._condition.wait(remaining_s)
        return False

    def _log_failure(self, failure: PostFailure) -> None:
        if (now := time.monotonic()) >= self._logged_at + _LOG_INTERVAL_S and not self._is_stopped:
            self._logged_at = now
            log.warning(
                "%s: %s; retrying, with %s alert(s) undelivered",
                *(self._endpoint.name, failure.cause, f"{self._outbox.pending_count:,}"),
            )

    def _log_deferral(self, request_key: str, failure: PostFailure) -> None:
        if self._retried_sequence:  # it was logged by its key when it was first deferred
            self._log_failure(failure)
        else:
            log.warning(
                "%s rejected the alert %s with %s: it is kept, and posted again later",
                *(self._endpoint.name, request_key, failure.cause),
            )
