"""The process that converts other code's output on stderr to JSON log lines.

It is a process rather than a thread, so that it also converts the last output of a native crash.
It reads a pickled `Redactor` and then lines from stdin, and exits when all writers have exited.
"""

import json
import os
import pickle
import re
import signal
import subprocess
import sys
from datetime import UTC, datetime

from streampred.config.redaction import Redactor

_ERROR_PATTERN = re.compile("error|exception|traceback|fatal|critical|panic", re.IGNORECASE)


def format_json_line(level: str, message: str) -> str:
    time = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return json.dumps({"time": time, "level": level, "message": message}) + "\n"


def start_relay(redactor: Redactor) -> subprocess.Popen[bytes]:
    """Start a relay that writes to stderr, and replace stderr with the pipe to it."""
    relay = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        start_new_session=True,  # only the command receives Ctrl-C
    )
    assert relay.stdin is not None
    with relay.stdin as pipe:
        pickle.dump(redactor, pipe)
        os.dup2(pipe.fileno(), sys.stderr.fileno())
    return relay


def _relay_lines() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd signals every process of a service
    redactor = pickle.load(sys.stdin.buffer)
    level = "warning"
    for line in sys.stdin.buffer:
        if message := redactor.redact_text(line.decode(errors="backslashreplace").rstrip()):
            if not message[0].isspace():  # an indented line continues the previous message
                level = "error" if _ERROR_PATTERN.search(message) else "warning"
            sys.stderr.write(format_json_line(level, message))


if __name__ == "__main__":
    _relay_lines()
