"""The command, in this process or in a subprocess that runs alongside a test."""

import io
import os
import signal
import subprocess
import sys
import threading
import uuid
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from unittest import mock

import psutil

from brokers import wait_until
from streampred.cli.app import run_cli


def run_in_process(arguments, directory, stdin_text=""):
    stdout, stderr = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with (
        chdir(directory),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        pipe_to_stdin(stdin_text),
        mock.patch.object(sys, "argv", ["streampred", *arguments]),
    ):
        status = run_cli(arguments)
    stdout.seek(0)
    return subprocess.CompletedProcess(arguments, status, stdout.read(), stderr.getvalue())


@contextmanager
def pipe_to_stdin(text):
    def write_text():
        with suppress(BrokenPipeError), open(write_end, "wb") as pipe:
            pipe.write(text.encode())

    (read_end, write_end), original = os.pipe(), os.dup(0)
    os.dup2(read_end, 0)
    threading.Thread(target=write_text, daemon=True).start()
    try:
        with open(read_end) as stdin, mock.patch.object(sys, "stdin", stdin):
            yield
    finally:
        os.dup2(original, 0)
        os.close(original)


class CommandProcess:
    """`setup_code` runs in the subprocess before the command, to patch it."""

    def __init__(self, arguments, directory, setup_code=None):
        self._log = directory / f"{uuid.uuid4().hex}.log"
        program = ["-m", "streampred"]
        if setup_code:
            program = ["-c", f"{setup_code}\nfrom streampred.cli.app import main\nmain()"]
        line = [sys.executable, *program, *map(str, arguments)]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                line, stdin=subprocess.PIPE, stdout=log, stderr=log, cwd=directory
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.force_kill()
        self.process.stdin.close()

    @property
    def log(self):
        return self._log.read_text()

    def write_stdin(self, text):
        self.process.stdin.write(text.encode())
        self.process.stdin.flush()

    def wait_until(self, condition, **options):
        def check_condition():
            alive = self.process.poll() is None
            result = condition()
            assert result or alive, self.log
            return result

        try:
            return wait_until(check_condition, **options)
        except TimeoutError as error:
            error.add_note(f"The log of the process:\n{self.log}")
            raise

    def wait_for_log(self, text):
        self.wait_until(lambda: text in self.log)

    def find_workers(self):
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if "spawn_main" in " ".join(child.cmdline())]

    def stop_gracefully(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        assert self.process.wait(60) == 0, self.log
        assert "Traceback" not in self.log

    def force_kill(self):
        self.process.kill()
        self.process.wait()


def read_text_or_empty(path):
    return path.read_text() if path.exists() else ""
