"""Closing a PipeSource stops its reader thread, wherever that thread is blocked."""

import os
import sys
import threading
from datetime import UTC

import pytest

from streampred.config.input_format import InputFormatConfig
from streampred_connectors import pipe
from support.live import encode_times, fail_after, get_batch_times


@pytest.fixture(autouse=True)
def set_timeouts(monkeypatch):
    monkeypatch.setattr(pipe, "POLL_TIMEOUT_S", 0.005)
    monkeypatch.setattr(pipe, "_JOIN_TIMEOUT_S", 60)  # a loaded machine is no blocked reader


def create_source(path):
    return pipe.PipeSource(str(path), InputFormatConfig(), UTC)


def read_times(source):
    """Poll `source` until a batch has links, and return their times."""
    with fail_after():
        while not (times := get_batch_times(source.poll_batch(0.01, ()))):
            pass
    return times


def has_reader_thread():
    return any(thread.name == "streampred-pipe" for thread in threading.enumerate())


def test_a_closed_source_does_not_consume_the_input_of_the_next(monkeypatch):
    read_end, write_end = os.pipe()
    with open(read_end) as stdin, open(write_end, "wb", buffering=0) as writer:
        monkeypatch.setattr(sys, "stdin", stdin)
        for time_s in (1, 2):
            writer.write(encode_times(time_s)[0] + b"\n")
            with (source := create_source("-")).open_at(None, None):
                assert read_times(source) == [time_s]
            assert not has_reader_thread()


def test_closing_stops_a_reader_that_is_blocked_on_a_full_queue(write_file):
    source = create_source(write_file(b"\n" * 2 * pipe.READ_BYTES))
    with source.open_at(None, None), fail_after():
        while not source._chunks.full():
            os.sched_yield()
    assert not has_reader_thread()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, opening waits for a writer")
def test_a_named_pipe_without_a_writer_has_not_ended_and_can_be_closed(tmp_path):
    os.mkfifo(path := tmp_path / "links")
    with create_source(path).open_at(None, None):
        pass
    assert not has_reader_thread()
    with (source := create_source(path)).open_at(None, None):
        assert [source.poll_batch(0.02, ()) is None for _ in range(2)] == [False, False]
        path.write_bytes(encode_times(1)[0] + b"\n")
        assert read_times(source) == [1]
