"""A sink that posts each alert to a webhook, without blocking the run."""

import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import override

import polars as pl

from streampred.data import State
from streampred.errors import log
from streampred.protocols import Sink
from streampred_connectors.encoding.formats import encode_json_lines
from streampred_connectors.webhook.endpoint import WebhookEndpoint
from streampred_connectors.webhook.outbox import Outbox
from streampred_connectors.webhook.sender import AlertSender

DRAIN_TIMEOUT_S = 30  # without any delivery, after the input has ended
SHUTDOWN_TIMEOUT_S = 3  # in total, after a signal or an error


class UndeliveredAlertsError(OSError):
    """A run without a state directory ended before the receiver accepted all of its alerts."""


class WebhookSink(Sink):
    """Appends alerts to an outbox in `state_directory`, from which a thread posts them.

    It has no position, because the outbox ignores the alerts that a resumed run writes again.
    """

    def __init__(self, endpoint: WebhookEndpoint, state_directory: Path | None) -> None:
        self.name, self._is_shutting_down = endpoint.name, False
        with ExitStack() as stack:
            self._outbox = stack.enter_context(closing(Outbox(state_directory)))
            if pending_count := self._outbox.pending_count:
                log.info("posting %s undelivered alert(s) to %s", f"{pending_count:,}", self.name)
            self._sender = AlertSender(endpoint, self._outbox)
            stack.pop_all()

    @override
    def write_frame(self, frame: pl.DataFrame) -> None:
        if not frame.is_empty():
            self._outbox.add_alerts(encode_json_lines(frame))
            self._sender.notify_new_alerts()
        self._sender.raise_if_failed()

    @override
    def commit_position(self) -> State | None:
        self._sender.raise_if_failed()
        return None

    @override
    def prepare_shutdown(self) -> None:
        self._is_shutting_down = True

    @override
    def close(self, succeeded: bool) -> None:
        has_input_ended = succeeded and not self._is_shutting_down
        timeout_s = DRAIN_TIMEOUT_S if has_input_ended else SHUTDOWN_TIMEOUT_S
        with closing(self._outbox):
            try:
                self._sender.drain_outbox(timeout_s, is_timeout_per_alert=has_input_ended)
                if succeeded:
                    self._sender.raise_if_failed()
            finally:  # a signal may interrupt the wait
                self._sender.stop_thread()
                if self._outbox.pending_count:
                    self._report_undelivered(must_raise=succeeded)

    def _report_undelivered(self, must_raise: bool) -> None:
        failure = self._sender.last_failure
        summary = (
            f"{self._outbox.pending_count:,} alert(s) were not delivered to {self.name}"
            f" ({failure.cause if failure else 'the run ended first'})"
        )
        if self._outbox.path:
            log.warning("%s: the next run with this --state posts them", summary)
            return
        message = f"{summary}: they were written to {self._export_alerts()}"
        if must_raise:
            raise UndeliveredAlertsError(message)
        log.error("%s", message)

    def _export_alerts(self) -> str:
        """Write the pending alerts as JSON Lines, and return the name of the destination."""
        lines = [alert.body + b"\n" for alert in self._outbox.read_alerts()]
        try:
            with tempfile.NamedTemporaryFile(
                prefix="undelivered-alerts-", suffix=".jsonl", dir=Path.cwd(), delete=False
            ) as file:
                file.writelines(lines)
        except OSError:
            sys.stderr.writelines(line.decode() for line in lines)
            return "stderr"
        return file.name
