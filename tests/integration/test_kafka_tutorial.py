"""The manual's commands for forecasting from a local Kafka broker."""

import os
import signal
import subprocess
from functools import partial
from itertools import takewhile

import pytest

from compatibility.test_docs import ROOT, collect_examples, read_code_blocks
from ports import find_free_port
from support.live import fail_after

SEND_SENTINEL = "echo sentinel | .venv/bin/python -m kafka.producer -b 127.0.0.1:9092 -t forecasts"


def read_kafka_tutorial(page):
    """Omit the consumer's timeout in a released manual, because a slow machine exceeds it."""
    blocks = (block for block in read_code_blocks(page, "sh") if "scripts/kafka" in block)
    return "".join(blocks).replace(" -C consumer_timeout_ms=5000", "")


@pytest.mark.usefixtures("kafka")
@pytest.mark.parametrize("tutorial", collect_examples(read_kafka_tutorial))
def test_kafka_tutorial_publishes_forecasts(tutorial, tmp_path):
    (tmp_path / "scripts").symlink_to(ROOT / "scripts")
    (tmp_path / ".venv").symlink_to(ROOT / ".venv")
    *commands, consumer = tutorial.splitlines()
    script = "\n".join(["set -e; trap 'kill -9 $!' EXIT", *commands, SEND_SENTINEL, consumer])
    with subprocess.Popen(
        ["bash", "-c", script.replace("9092", str(find_free_port()))],
        cwd=tmp_path,
        env=os.environ | {"PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        text=True,
        process_group=0,
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),  # it may be ignored here
    ) as process:
        try:
            with fail_after(600):
                output = "".join(takewhile("sentinel\n".__ne__, process.stdout))
        finally:
            os.killpg(process.pid, signal.SIGINT)  # Ctrl-C
    assert process.returncode == 0
    assert output.count('"complete":true') == 57
    assert '"probability"' in output
