"""`run` on pipes and files, under signals, kills, a full disk and the wall clock."""

import io
import os
import resource
import select
import signal
import subprocess
from contextlib import closing, suppress
from functools import partial

import polars as pl
import pytest

from brokers import wait_until
from crashes import COMMAND, CrashTrial
from streampred import Engine
from streampred.checkpoint.schema import RECORD_SCHEMAS
from streampred.data.source_batch import SourceBatch
from streampred.protocols.processor import OutputPosition
from support.live import (
    HOURLY_LINEAR,
    SCHOOL_LINKS,
    TEN_SECOND_PERSISTENCE,
    compute_school_output,
    fail_after,
)
from support.processes import read_text_or_empty
from support.streams import find_files_with_node, to_csv

TAGS = {schema.record_type: schema.tag.encode() for schema in RECORD_SCHEMAS}
BATCH_TAG, POSITION_TAG = TAGS[SourceBatch], TAGS[OutputPosition]


def get_output_before(start):
    """Return the header and the rows of the school's output whose window starts before `start`."""
    header, *rows = compute_school_output().splitlines(keepends=True)
    return header + "".join(row for row in rows if int(row.split(",")[0]) < start)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_leaves_the_current_window_open(start_process, run_command, signal_number):
    arguments = ("run", "-", *TEN_SECOND_PERSISTENCE, "--state", "state", "--idle", 0.1)
    process = start_process(*arguments)
    process.write_stdin("t,u,v\n1,a,b\n12,a,c\n")
    process.wait_for_log("10,20,a,b,1.0")
    process.stop_gracefully(signal_number)
    assert "20,30" not in process.log
    result = run_command(*arguments, input="t,u,v\n13,a,c\n25,a,b\n")
    assert result.stdout.splitlines()[1:] == ["20,30,a,c,2.0"]


SIGNAL_AT_END_CODE = """
import signal
from streampred.runner.monitoring import RunMonitor

def send_update(monitor, *, has_ended=False, original=RunMonitor.send_update):
    original(monitor, has_ended=has_ended)
    if has_ended:
        signal.raise_signal(signal.SIGTERM)

RunMonitor.send_update = send_update
"""


def test_a_signal_stops_a_server_gracefully_once_the_status_is_ended(start_process, write_file):
    arguments = ("run", write_file("t,u,v\n1,a,b\n12,a,c\n"), *TEN_SECOND_PERSISTENCE)
    process = start_process(*arguments, "--serve", "127.0.0.1:0", setup_code=SIGNAL_AT_END_CODE)
    assert process.process.wait(90) == 0, process.log
    assert "20,30,a,c,1.0" in process.log


SIGNAL_IN_FINALIZER_CODE = """
import signal, time, weakref
from streampred.cli import forecasts

def run_until_interrupted(*_, **__):
    weakref.finalize(set(), signal.raise_signal, {signal_number})
    while True:
        time.sleep(0.1)

forecasts.run_stream = run_until_interrupted
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
"""


@pytest.mark.parametrize(
    ("signal_number", "options", "status"),
    [
        (signal.SIGTERM, ("--follow",), 0),
        (signal.SIGTERM, (), 143),
        (signal.SIGINT, (), 130),
    ],
)
def test_a_signal_in_a_finalizer_ends_the_run(
    start_process, write_file, signal_number, options, status
):
    path = write_file("t,u,v\n1,a,b\n")
    setup_code = SIGNAL_IN_FINALIZER_CODE.format(signal_number=signal_number)
    process = start_process("run", path, *TEN_SECOND_PERSISTENCE, *options, setup_code=setup_code)
    assert process.process.wait(60) == status, process.log
    assert "Exception ignored" not in process.log


def test_windows_close_while_a_followed_file_is_idle(write_file):
    path = write_file("t,u,v\n1,a,b\n2.9,a,b\n")
    with (
        fail_after(),
        closing(Engine(3, model="ewma").run(path, follow=True, idle=0.3)) as forecasts,
    ):
        forecast = next(forecasts)
    assert (forecast.start, forecast.end, forecast.top()[0][:2]) == (3, 6, ("a", "b"))


def test_follow_resumes_after_a_kill_and_a_rotation(start_process, tmp_path):
    path, output_path = tmp_path / "links.csv", tmp_path / "out.csv"
    arguments = ("run", path, "--follow", *HOURLY_LINEAR, "--state", "state", "--to", output_path)
    process, first_text = start_process(*arguments), to_csv(SCHOOL_LINKS[:2000])
    process.wait_for_log("waiting for")
    path.write_text(first_text[:-3])
    process.wait_until(lambda: read_text_or_empty(output_path))
    process.force_kill()
    with path.open("a") as file:
        file.write(first_text[-3:] + to_csv(SCHOOL_LINKS[2000:3000], ""))
    path.rename(tmp_path / "links.csv.1")
    path.write_text(to_csv(SCHOOL_LINKS[3000:]))
    process, expected = start_process(*arguments), get_output_before(SCHOOL_LINKS[-1][0] - 60)
    process.wait_until(lambda: read_text_or_empty(output_path) == expected)
    process.stop_gracefully()
    assert output_path.read_text() == expected


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_killed_runs_give_the_output_of_an_uninterrupted_run(run_command, tmp_path, suffix):
    trial = CrashTrial(tmp_path, 3, "adaptive", run_command=run_command)
    assert trial.check_paced_file(suffix)
    assert trial.kill_count


def test_a_damaged_journal_does_not_change_published_output(start_process, run_command, tmp_path):
    def has_journalled_output():
        journals = (path.read_bytes() for path in tmp_path.glob("state/journal-*"))
        with suppress(FileNotFoundError):  # the checkpoint thread has deleted an old journal
            return any(BATCH_TAG in data and POSITION_TAG in data for data in journals)
        return False

    arguments = ("run", "-", *TEN_SECOND_PERSISTENCE, "--state", "state", "--to", "out.csv")
    process = start_process(*arguments)
    process.write_stdin('{"t":1,"u":"a","v":"b"}\n{"t":12,"u":"a","v":"b"}\n')
    process.wait_until(has_journalled_output)
    process.force_kill()
    for path in sorted(tmp_path.glob("state/checkpoint-*"))[1:]:
        path.unlink()
    for path in tmp_path.glob("state/journal-*"):
        path.write_bytes(path.read_bytes().replace(BATCH_TAG, BATCH_TAG.upper(), 1))
    assert "journal in state is damaged" in run_command(*arguments).stderr
    assert read_text_or_empty(tmp_path / "out.csv").splitlines()[1:] == ["10,20,a,b,1.0"]


def test_a_stalled_reader_does_not_block_the_exit(write_file):
    path = write_file(to_csv(SCHOOL_LINKS))
    read_end, write_end = os.pipe()
    command = [*COMMAND, "run", path, "--window", "1m", "--speed", "9999"]
    with (
        open(read_end),
        open(write_end, "w"),
        subprocess.Popen(command, stdout=write_end) as process,
    ):
        try:
            wait_until(lambda: not select.select([], [write_end], [], 0)[1])  # the pipe is full
            process.terminate()  # only once, because the run sends itself the second signal
            process.wait(20)
        finally:
            process.kill()
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("max_file_bytes", "live_options"),
    [(30_000, ["--follow"]), (100_000, ["--speed", 200_000])],
    ids=["journal write fails", "output write fails"],
)
def test_a_full_disk_loses_nothing(
    run_command, run_subprocess, write_file, tmp_path, max_file_bytes, live_options
):
    path = write_file(to_csv(SCHOOL_LINKS))
    arguments = ("run", path, *HOURLY_LINEAR, "--state", "state", "--to", "out.csv")
    set_limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (max_file_bytes,) * 2)
    result = run_subprocess(*arguments, *live_options, preexec_fn=set_limit, status=1, timeout=90)
    assert "free disk space" in result.stderr
    if output := read_text_or_empty(tmp_path / "out.csv"):
        assert output == get_output_before(int(output.splitlines()[-1].split(",")[0]) + 1)
    run_command(*arguments)
    assert (tmp_path / "out.csv").read_text() == compute_school_output()


def test_a_state_is_locked_while_in_use_and_forget_erases_its_journal_after_a_kill(
    start_process, run_command, tmp_path
):
    arguments = ("run", "-", "--window", 10, "--state", "state")
    forget_arguments = ("forget", "Zelda Zimmer", "nobody", "--state", "state")
    process = start_process(*arguments)
    process.write_stdin("t,u,v\n1,Zelda Zimmer,b\n2,a,b\nsoon,Zelda Zimmer,b\n12,Zelda Zimmer,c\n")
    process.wait_for_log("10,20,")
    assert "another process" in run_command(*arguments, status=2).stderr
    assert "stop it first" in run_command(*forget_arguments, status=2).stderr
    process.force_kill()
    assert find_files_with_node("Zelda Zimmer", tmp_path / "state")
    assert "erased 1 node" in run_command(*forget_arguments).stderr
    assert not find_files_with_node("Zelda Zimmer", tmp_path / "state")
    result = run_command(*arguments, "--min-links", 0, input="t,u,v\n25,a,b\n")
    rows = pl.read_csv(io.StringIO(result.stdout)).select("start", "u", "v").rows()
    assert rows == [(20, "a", "b")]
