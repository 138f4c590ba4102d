"""What a resumed run publishes from the position in its journal."""

from contextlib import ExitStack
from copy import replace
from unittest import mock

import pytest

from streampred import Alert
from streampred.checkpoint.directory import CheckpointDirectory
from streampred.protocols import AlertLedger, AlertProgress, OutputPosition, Sink
from streampred.runner.output_tables import OutputFormatter
from streampred.runner.publisher import Publisher
from streampred_connectors.sink_registry import SinkTarget
from support.incidents import read_alerts

OUTAGE = Alert("a1", 10**6, "missing", "open", None, None, 0, 24.0, "the feed had no link")


def test_an_alert_that_a_crash_interrupted_is_written_without_being_raised_again(tmp_path):
    def open_publisher(stack, position):
        targets = {"alerts": SinkTarget(str(tmp_path / "alerts.jsonl"))}
        publisher = Publisher(targets, OutputFormatter(), position, directory, append=True)
        publisher.open_sinks(stack)
        return publisher

    def write_and_crash(sink, frame):
        sink.write_frame(frame)
        raise ZeroDivisionError

    with CheckpointDirectory(tmp_path / "state") as directory, ExitStack() as stack:
        directory.replace_checkpoints({})
        with (
            mock.patch.object(Sink, "write_alerts", write_and_crash),
            pytest.raises(ZeroDivisionError),
        ):
            open_publisher(stack, OutputPosition()).publish_alerts([OUTAGE])
        [position] = directory.read_journal()
        open_publisher(stack, position).publish_alerts()
    assert [row["id"] for row in read_alerts(tmp_path / "alerts.jsonl")] == [OUTAGE.id]


def test_a_settled_incident_leaves_the_ledger_and_is_still_not_repeated():
    ledger, resolved = AlertLedger(), replace(OUTAGE, status="resolved", time_us=2 * 10**6)
    progress = AlertProgress(None, 0, 3 * 10**6, 3 * 10**6, frozenset())
    for event in 2 * [OUTAGE, resolved, progress]:
        ledger.add_event(event)
    assert ledger.pending == [OUTAGE, resolved]
    assert not ledger.streams[None].resolved_times_us
