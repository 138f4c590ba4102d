"""The log on stderr: text or JSON lines, without secrets."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, override
lazy import subprocess

from streampred.config.redaction import Redactor
from streampred.errors import log
lazy from streampred.cli.log_relay import format_json_line, start_relay


class StderrLog(logging.Handler):
    """The handler of the command's log. Its format and secrets are set as options are loaded."""

    def __init__(self) -> None:
        super().__init__()
        self.is_json = False
        self.redactor = Redactor()
        self._original_stderr: IO[str] | None = None
        self._relay: subprocess.Popen[bytes] | None = None

    @contextmanager
    def attach_handler(self) -> Iterator[None]:
        """Handle the records of one command."""
        self.is_json, self.redactor = False, Redactor()
        log.addHandler(self)
        log.setLevel(logging.INFO)
        try:
            yield
        finally:
            log.removeHandler(self)
            log.setLevel(logging.NOTSET)

    def redirect_to_relay(self) -> None:
        """Send all other output on stderr through a relay process, until this process exits.

        That includes native libraries and child processes. As stderr is then no terminal, no
        progress bar is drawn. A caller that has replaced `sys.stderr` keeps its file descriptor.
        """
        if sys.stderr is sys.__stderr__ and sys.stderr is not None and not self._relay:
            sys.stderr.flush()
            self._original_stderr = os.fdopen(os.dup(sys.stderr.fileno()), "w", encoding="ascii")
            self._relay = start_relay(self.redactor)

    @override
    def emit(self, record: logging.LogRecord) -> None:
        self.write_message(record.levelname.lower(), self.format(record))

    def write_message(self, level: str, message: str, text_prefix: str = "streampred: ") -> None:
        message = self.redactor.redact_text(message)
        if self.is_json:
            line = format_json_line(level, message.removeprefix("error: "))
        else:
            line = f"{text_prefix}{message}\n"
        # `sys.stderr` is looked up for each line, because a progress bar replaces it.
        print(line, end="", file=self._original_stderr or sys.stderr, flush=True)


stderr_log = StderrLog()
