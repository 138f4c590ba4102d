"""The read loop, with a scripted source and a simulated wall clock."""

import errno
import threading
from contextlib import ExitStack, nullcontext
from dataclasses import replace

import numpy as np
import pytest

from streampred import Engine, Forecast
from streampred.checkpoint import directory as directory_module
from streampred.checkpoint.directory import CheckpointDirectory
from streampred.checkpoint.key_store import SqliteKeyStateStore
from streampred.checkpoint.persistence import restore_processor
from streampred.data.source_batch import SourceBatch
from streampred.data.stream_keys import StreamKeys
from streampred.processing.keyed_processor import KeyedProcessor
from streampred.protocols.processor import OutputPosition
from streampred.protocols.source import AcknowledgingSource
from streampred.runner.output_tables import OutputFormatter
from streampred.runner.publisher import Publisher
from streampred.runner.runner import Runner
from streampred_connectors.files.sinks import TextFileSink
from streampred_connectors.sink_registry import SinkTarget
from support.processors import create_factory
from support.streams import make_links


class ScriptedSource(AcknowledgingSource):
    """Returns one item of `script` per poll, and each poll takes `poll_s` seconds."""

    name = source_id = "scripted"
    has_unacknowledged = True

    def __init__(self, script, on_acknowledge=lambda: None, poll_s=1):
        self._poll_s = poll_s
        self._script, self.seconds, self._on_acknowledge = iter(script), 0.0, on_acknowledge

    def get_time(self):
        return self.seconds

    find_read_time = get_time

    def open_at(self, position, run_id):
        return nullcontext()

    def poll_batch(self, timeout_s, paused):
        self.seconds += self._poll_s
        links = next(self._script, None)
        return None if links is None else SourceBatch({0: links} if links else {})

    def acknowledge_batches(self):
        self._on_acknowledge()


def make_keyed_links(key, *times):
    keys = StreamKeys(np.zeros(len(times), np.int64), [key])
    return replace(make_links([(t, "a", "b") for t in times]), keys=keys)


def create_publishing_runner(source, directory, output_path):
    targets = {"forecasts": SinkTarget(str(output_path))}
    publisher = Publisher(targets, OutputFormatter(), OutputPosition(), directory, append=True)
    processor = create_factory(window=10, model="persistence").create_processor()
    return Runner(source, processor, publisher=publisher, clock=source.get_time)


def get_newest_checkpoint(directory):
    directory.wait_for_writer()
    return max(directory.path.glob("checkpoint-*"))


def test_an_idle_key_closes_its_windows_while_another_is_active():
    active = [make_keyed_links("active", 1000 + t / 100) for t in range(10)]
    source = ScriptedSource([make_keyed_links("idle", 1, 9), *active])
    factory = create_factory(window=10, model="persistence", idle=4)
    processor = KeyedProcessor(factory, SqliteKeyStateStore(), source.get_time)
    runner = Runner(source, processor, factory.config.runtime, clock=source.get_time)
    outputs = runner.stream_outputs(finish=False)
    [forecast] = [output for output in outputs if isinstance(output, Forecast)]
    assert (forecast.key, forecast.start, forecast["a", "b"]) == ("idle", 10, 2)


def test_a_batch_is_in_the_journal_before_it_is_acknowledged(tmp_path):
    saved_counts = []
    source = ScriptedSource(
        [make_links([(t, 1, 2), (t + 1, 1, 2)]) for t in range(0, 40, 8)],
        on_acknowledge=lambda: saved_counts.append(Engine.load(tmp_path / "state").links),
    )
    with CheckpointDirectory(tmp_path / "state") as directory:
        list(create_publishing_runner(source, directory, tmp_path / "out.csv").stream_outputs())
    assert saved_counts[:5] == [2, 4, 6, 8, 10]


@pytest.mark.parametrize(("has_links", "expected_count"), [(True, 10), (False, 0)])
def test_checkpoints_are_periodic_only_while_something_changes(tmp_path, has_links, expected_count):
    source = ScriptedSource([make_links([(t, 1, 2)] * has_links) for t in range(20)])
    with CheckpointDirectory(tmp_path / "state") as directory:
        outputs = create_publishing_runner(source, directory, tmp_path / "out.csv").stream_outputs()
        newest_paths = {get_newest_checkpoint(directory) for _ in outputs}
    assert len(newest_paths) - 1 == expected_count


def test_a_checkpoint_follows_a_forecast_rather_than_precede_it(tmp_path):
    source = ScriptedSource([make_links([(t, 1, 2)]) for t in range(200)], poll_s=0.07)
    delays_s, paths = [], set()
    with CheckpointDirectory(tmp_path / "state") as directory:
        runner = create_publishing_runner(source, directory, tmp_path / "out.csv")
        for output in runner.stream_outputs():
            if output is not None:
                published_at = source.seconds
            elif (path := get_newest_checkpoint(directory)) not in paths:
                delays_s += [source.seconds - published_at] if paths else []
                paths.add(path)
    # A forecast is published every 0.7 s, which does not divide the interval of 2 s.
    assert delays_s == [0] * 6


def read_links_and_output(path):
    return Engine.load(path / "state").links, (path / "out.csv").read_text()


def test_a_slow_checkpoint_delays_nothing_and_holds_the_state_of_its_snapshot(
    tmp_path, monkeypatch
):
    source = ScriptedSource([make_links([(t, 1, 2)]) for t in range(45)])
    is_released = threading.Event()
    with CheckpointDirectory(tmp_path / "state") as directory, ExitStack() as stack:
        stack.callback(is_released.set)
        outputs = create_publishing_runner(source, directory, tmp_path / "out.csv").stream_outputs()
        next(outputs)
        append_checksum = directory_module.append_checksum
        monkeypatch.setattr(
            directory_module,
            "append_checksum",
            lambda parts: is_released.wait() and append_checksum(parts),
        )
        while source.seconds < 35:
            next(outputs)
        link_count, text = read_links_and_output(tmp_path)  # as after a crash
        assert (link_count, len(text.splitlines())) == (35, 4)
        is_released.set()
        assert get_newest_checkpoint(directory).name.endswith("3")
        assert read_links_and_output(tmp_path) == (link_count, text)


def test_a_failed_write_stops_the_run_and_loses_nothing(tmp_path, monkeypatch):
    def raise_disk_full(parts):
        raise OSError(errno.ENOSPC, "No space left on device")

    source = ScriptedSource([make_links([(t, 1, 2)]) for t in range(45)])
    with CheckpointDirectory(tmp_path / "state") as directory:
        outputs = create_publishing_runner(source, directory, tmp_path / "out.csv").stream_outputs()
        next(outputs)
        monkeypatch.setattr(directory_module, "append_checksum", raise_disk_full)
        with pytest.raises(OSError, match="No space left"):
            [get_newest_checkpoint(directory) for _ in outputs]
    assert not list(tmp_path.glob("state/*.part"))
    assert Engine.load(tmp_path / "state").links == source.seconds == 3


def test_a_rotation_that_only_an_unwritten_checkpoint_holds_repeats_no_window(
    tmp_path, monkeypatch
):
    def fail_when_released(parts):
        is_released.wait()
        raise OSError("the process was killed")

    def write_and_fail(sink, frame, write_frame=TextFileSink.write_frame):
        write_frame(sink, frame)
        raise OSError("the process was killed")

    source = ScriptedSource([make_links([(t, 1, 2)]) for t in range(45)])
    output_path, is_released = tmp_path / "out.csv", threading.Event()
    with CheckpointDirectory(tmp_path / "state") as directory, ExitStack() as stack:
        stack.callback(is_released.set)
        outputs = create_publishing_runner(source, directory, output_path).stream_outputs()
        while source.seconds < 15:
            next(outputs)
            directory.wait_for_writer()
        output_path.rename(tmp_path / "out.csv.1")
        monkeypatch.setattr(directory_module, "append_checksum", fail_when_released)
        monkeypatch.setattr(TextFileSink, "write_frame", write_and_fail)
        with pytest.raises(OSError, match="killed"):
            list(outputs)
    assert "\n20,30," in output_path.read_text()
    with CheckpointDirectory(tmp_path / "state") as directory:
        processor = create_factory(window=10, model="persistence").create_processor()
        position = restore_processor(processor, directory, directory.read_checkpoint())
    [sink_position] = position.sink_positions.values()
    with SinkTarget(str(output_path)).open_sink(append=True, position=sink_position):
        pass
    # The resumed run writes that window again, so no file may keep it.
    assert position.starts_us == {None: 10 * 10**6}
    assert not [path for path in tmp_path.glob("out.csv*") if "\n20,30," in path.read_text()]
