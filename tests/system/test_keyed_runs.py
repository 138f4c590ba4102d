"""Keyed runs that follow a file, or are killed and resumed."""

import polars as pl

from streampred.checkpoint.directory import CheckpointDirectory
from streampred.protocols import OutputPosition
from support.processes import read_text_or_empty
from support.sites import (
    EVERY_10S,
    HOUR,
    HOURLY,
    KEYED_LINKS,
    assert_keys_independent,
    to_json_lines,
    to_keyed_csv,
)


def test_an_idle_key_closes_its_windows_while_another_is_busy(start_process, write_file, tmp_path):
    path = write_file(to_json_lines(("quiet", 1, "a", "b"), ("quiet", 9, "a", "b")), "links.jsonl")
    process = start_process("run", path, "--follow", *EVERY_10S, "--idle", 1, "--to", "out.csv")
    with path.open("a", buffering=1) as file:
        times = iter(range(10**9, 2 * 10**9))

        def add_link_and_check_output():
            file.write(to_json_lines(("busy", next(times) / 1000, "a", "b")))
            return "quiet,10,20,a,b,2.0" in read_text_or_empty(tmp_path / "out.csv")

        process.wait_until(add_link_and_check_output)
    process.stop_gracefully()
    assert "0 late" in process.log


def test_a_key_that_retires_and_returns_repeats_no_window(start_process, write_file, tmp_path):
    path = write_file(to_json_lines(*[("x", t, "a", "b") for t in (0, 1, 2)]), "links.jsonl")
    arguments = "--window", 1, "--model", "ewma", "--key", "site", "--idle", 0.5, "--retire", 3
    process = start_process("run", path, "--follow", *arguments, "--to", "out.csv")
    process.wait_until(lambda: "x,5,6" in read_text_or_empty(tmp_path / "out.csv"))
    with path.open("a") as file:
        file.write(to_json_lines(*[("x", t, "a", "c") for t in range(3, 8)]))
    process.wait_until(lambda: "x,7,8" in read_text_or_empty(tmp_path / "out.csv"))
    starts = pl.read_csv(tmp_path / "out.csv")["start"]
    assert starts.is_sorted()
    assert starts.is_unique().all()


def test_killed_runs_resume_and_publish_each_window_once(
    start_process, run_command, write_file, tmp_path
):
    arguments = (
        "run",
        write_file(to_keyed_csv(KEYED_LINKS)),
        *HOURLY,
        "--state",
        "state",
        "--to",
        "out.csv",
    )
    for hour in (3, 14):
        process = start_process(*arguments, "--speed", 4 * HOUR)
        process.wait_until(
            lambda hour=hour: f"lyon,{hour * HOUR}," in read_text_or_empty(tmp_path / "out.csv")
        )
        process.force_kill()
    assert f"{len(KEYED_LINKS):,} links" in run_command(*arguments).stderr.splitlines()[-1]
    assert_keys_independent(read_text_or_empty(tmp_path / "out.csv"), "adaptive")
    assert "window was 1h" in run_command(*arguments, "--window", "2h", status=2).stderr
    assert (
        "'lyon' was None" in run_command(*arguments, "--key-timezone", "lyon=UTC", status=2).stderr
    )


def read_recorded_starts_us(state_directory):
    """Return each key's last window that a resumed run would keep in its output file."""
    directory = CheckpointDirectory(state_directory)
    if not (state := directory.read_checkpoint()):
        return {}
    entries = state["output_position"], *directory.read_journal()
    return [entry for entry in entries if isinstance(entry, OutputPosition)][-1].starts_us


def test_erasure_reaches_every_key_and_the_journal(start_process, run_command, tmp_path):
    arguments = "run", "-", "--window", 10, "--key", "site", "--state", "state", "--to", "out.csv"
    arguments += "--key-timezone", "late=Asia/Tokyo"
    process = start_process(*arguments)
    for first in (0, 40):
        rows = [
            (key, t, "secret-name", f"p{t % 3}") for t in range(first, first + 40) for key in "xy"
        ]
        process.write_stdin(
            to_json_lines(
                *rows, ("x", first + 39, "p0", "p1"), *[("late", 1, "a", "b")] * bool(first)
            )
        )
        # Rows are in the file before their position is recorded, and a kill in between undoes them.
        starts_us = dict.fromkeys("xy", (first + 30) * 10**6)
        process.wait_until(
            lambda expected=starts_us: read_recorded_starts_us(tmp_path / "state") == expected
        )
        if not first:
            process.stop_gracefully()
            process = start_process(*arguments)
    process.force_kill()

    def read_state_bytes():
        return b"".join(path.read_bytes() for path in (tmp_path / "state").iterdir())

    assert (
        "erased 1 node"
        in run_command("forget", "secret-name", "--state", "state", "--key", "x").stderr
    )
    assert b"secret-name" in read_state_bytes()
    run_command("forget", "secret-name", "--state", "state")
    assert b"secret-name" not in read_state_bytes()
    before = read_text_or_empty(tmp_path / "out.csv")
    run_command(*arguments, input=to_json_lines(("x", 95, "p0", "p1"), ("x", 96, "p0", "p1")))
    after = read_text_or_empty(tmp_path / "out.csv").removeprefix(before)
    assert "x,80,90,p0,p1" in after
    assert "secret" not in after
