"""Inputs and helpers shared by the tests of sources, sinks and live runs."""

import signal
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from brokers import encode_links
from support.processes import run_in_process
from support.streams import simulate_school, to_csv

SCHOOL_LINKS = [(t, f"p{u}", f"p{v}") for t, u, v in simulate_school()]
HOURLY_LINEAR = ("--window", "1h", "--model", "linear")
TEN_SECOND_PERSISTENCE = ("--window", 10, "--model", "persistence")


def encode_times(*times, u="a"):
    """Return one JSON record for each of `times`, with a link from `u` to "b"."""
    return encode_links((t, u, "b") for t in times)


def get_batch_times(batch):
    """Return the times of the links in a SourceBatch, in seconds."""
    return [t_us // 10**6 for links in batch.links.values() for t_us in links.t_us.tolist()]


@cache
def compute_school_output():
    """Return the CSV output of an uninterrupted HOURLY_LINEAR run on a file of SCHOOL_LINKS."""
    with TemporaryDirectory() as directory:
        Path(directory, "links.csv").write_text(to_csv(SCHOOL_LINKS))
        result = run_in_process(["run", "links.csv", *HOURLY_LINEAR], directory)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("\n") > 100
    return result.stdout


def drop_last_window(csv_lines):
    """Return `csv_lines` without the last forecast, which only the end of the input produces."""
    last_start = csv_lines[-1].split(",")[0]
    return [line for line in csv_lines if not line.startswith(last_start)]


@contextmanager
def fail_after(timeout_s=90):
    """Fail the test if a blocking call in this process takes longer than `timeout_s`."""

    def raise_timeout(*_):
        raise AssertionError(f"still running after {timeout_s} s")

    previous_handler = signal.signal(signal.SIGALRM, raise_timeout)
    signal.alarm(timeout_s)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous_handler)
