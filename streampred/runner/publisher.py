"""Exactly-once output.

After a crash the journal yields the same windows again. Those up to the last recorded position are
skipped, and a file is truncated to that position, while a topic is asked what was committed since.
Alerts can depend on the wall clock, so the journal holds them before any sink does.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Protocol

from streampred.checkpoint.directory import CheckpointDirectory
from streampred.data import Forecast, RejectedRecord, State
from streampred.protocols import AlertEvent, OutputPosition, PublishBatch, Sink
from streampred.runner.alert_tables import AlertFormatter
from streampred.runner.monitoring import sink_monitor
from streampred.runner.output_tables import OutputFormatter, tabulate_rejects

_DEFAULT_ALERT_FORMATTER = AlertFormatter()


class SinkOpener(Protocol):
    @property
    def sink_id(self) -> str: ...

    def open_sink(self, *, append: bool, position: State | None, run_id: str | None) -> Sink: ...


class Publisher:
    """`targets` maps each table of `formatter`, and optionally "rejects" and "alerts", to its sink.

    Files grow window by window if `append` is true, and otherwise appear when the run ends.
    """

    def __init__(
        self,
        targets: Mapping[str, SinkOpener],
        formatter: OutputFormatter,
        position: OutputPosition,
        directory: CheckpointDirectory | None = None,
        show_forecast: Callable[[Forecast], None] | None = None,
        append: bool = False,
        alert_formatter: AlertFormatter = _DEFAULT_ALERT_FORMATTER,
    ) -> None:
        self.formatter, self.position, self.directory = formatter, position, directory
        self.run_id = position.run_id if directory else None
        self._targets, self._show_forecast, self._append = targets, show_forecast, append
        self._alert_formatter = alert_formatter
        self._sinks: dict[str, Sink] = {}

    @property
    def saves_rejects(self) -> bool:
        return "rejects" in self._targets

    def open_sinks(self, stack: ExitStack) -> None:
        for table, target in self._targets.items():
            position = self.position.sink_positions.get(self._get_position_key(table))
            # A broker fences off a second producer that has the same id.
            run_id = self.run_id and self.run_id + ("" if table == "forecasts" else f"-{table}")
            self._sinks[table] = stack.enter_context(
                target.open_sink(append=self._append, position=position, run_id=run_id)
            )
        if sink := self._sinks.get("alerts"):
            sink.write_header(self._alert_formatter.create_header())
        self.commit_sinks()

    def publish_alerts(self, events: Sequence[AlertEvent] = ()) -> None:
        """Write the alerts that `events` make due, after any that an earlier run left pending."""
        ledger = self.position.alert_ledger
        for event in events:
            ledger.add_event(event)
        if not (ledger.pending and (sink := self._sinks.get("alerts"))):
            return
        self._record_position(must_sync=True)
        for frame in self._alert_formatter.tabulate_alerts(ledger.pending):
            with sink_monitor.track_write(sink.name, len(frame)):
                sink.write_alerts(frame)
        ledger.pending.clear()
        self._record_position()

    def publish_batch(self, batch: PublishBatch) -> None:
        self.publish_alerts(batch.alert_events)
        if not batch.starts_us:
            return
        # 1. Make the input that determined these windows durable.
        self._record_rotations()
        if self.directory:
            self.directory.sync_journal()
        # 2. Write the windows.
        if self._show_forecast:
            for forecast in batch.terminal_forecasts:
                with sink_monitor.track_write("-"):
                    self._show_forecast(forecast)
        for table, rows in batch.tables:
            sink = self._sinks[table]
            with sink_monitor.track_write(sink.name, len(rows.rows) + len(rows.markers)):
                sink.write_batch(rows)
        # 3. Make the sinks durable, and then record their positions in the journal.
        self.position.starts_us |= batch.starts_us
        self._record_position()

    def publish_rejects(self, records: list[RejectedRecord], rejected_count: int) -> None:
        """Write the `records` that are new. `rejected_count` is the total, including them."""
        if (new_count := min(rejected_count - self.position.rejected_count, len(records))) > 0:
            if sink := self._sinks.get("rejects"):
                self._record_rotations()
                with sink_monitor.track_write(sink.name, new_count):
                    sink.write_frame(tabulate_rejects(records[-new_count:]))
            self.position.rejected_count = rejected_count

    def commit_sinks(self) -> None:
        for table, sink in self._sinks.items() if self.directory else ():
            with sink_monitor.track_write(sink.name):
                self.position.sink_positions[self._get_position_key(table)] = sink.commit_position()

    def prepare_shutdown(self) -> None:
        for sink in self._sinks.values():
            sink.prepare_shutdown()

    def _record_rotations(self) -> None:
        """Journal the start of each new file before writing to it, so a resume can truncate it."""
        if [sink for sink in self._sinks.values() if sink.reopen_if_rotated()]:
            self._record_position(must_sync=True)

    def _record_position(self, must_sync: bool = False) -> None:
        if self.directory:
            self.commit_sinks()
            self.directory.append_entry(self.position)
            if must_sync:
                self.directory.sync_journal()

    def _get_position_key(self, table: str) -> str:
        return f"{table} to {self._targets[table].sink_id}"
