"""With `--log-format json`, each line on stderr is a JSON object, whichever code wrote it."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from datetime import datetime

import pytest

from support.processes import read_text_or_empty

LINKS_CSV = "t,u,v\n1,ann,bob\n12,ann,bob\n"
RUN_ARGUMENTS = ("run", "links.csv", "--window", "10", "--model", "persistence")
SECRET = "s3cr3t-value"


def parse_log(text):
    """Return the (level, message) of each line."""
    records = list(map(json.loads, text.splitlines()))
    assert all(datetime.fromisoformat(record["time"]).tzinfo for record in records)
    return [(record["level"], record["message"]) for record in records]


@pytest.fixture
def run_handler(tmp_path):
    """Returns the stderr of a `demo` command whose handler is the given statement."""

    def run_handler(statement, log_format):
        script = (
            "import os, subprocess, sys, warnings\nfrom streampred.cli import app\n"
            f"def handle_invocation(_): {statement}\n"
            "app.COMMANDS = {'demo': app.COMMANDS['demo']._replace(handler=handle_invocation)}\n"
            "app.main()"
        )
        arguments = ["demo", "--log-format", log_format, "--token", SECRET]
        command_line = [sys.executable, "-c", script, *arguments]
        return subprocess.run(command_line, capture_output=True, text=True, cwd=tmp_path).stderr

    return run_handler


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("", "run --log-format json --windw 1h", "No such option: --windw"),
        ("", "--log-format=json rum", "No such command 'rum'"),
        ("", "run --log-format json", "Missing argument"),
        ("", "inspect missing\n.csv --log-format json", "missing\n.csv: no such file"),
        ('log-format = "json"', "run --config f.toml --top many", "--top"),
        ('log_format = "json"\nwindw = 1', "run --config f.toml", "f.toml: unknown key"),
        ('[run]\nlog-format = "json"\nwindow = 1h', "run --config=f.toml", "f.toml: line 3"),
    ],
)
def test_error_is_one_json_line(run_command, write_file, content, arguments, message):
    write_file(content, "f.toml")
    [(level, text)] = parse_log(run_command(*arguments.split(" "), status=2).stderr)
    assert level == "error"
    assert message in text


@pytest.mark.parametrize(
    ("content", "flags"),
    [('log-format = "json"', ["--log-format", "text"]), ('[predict]\nlog-format = "json"', [])],
)
def test_overridden_log_format_is_ignored(run_command, write_file, content, flags):
    result = run_command("run", "--config", write_file(content, "f.toml"), *flags, "-x", status=2)
    assert result.stderr.startswith("Usage:")


def test_terminal_gets_no_progress_bar(write_file, tmp_path):
    write_file(LINKS_CSV)
    controller, terminal = pty.openpty()
    command_line = [sys.executable, "-m", "streampred", *RUN_ARGUMENTS, "--to", "out.csv"]
    output = b""
    with (
        subprocess.Popen([*command_line, "--log-format", "json"], stderr=terminal, cwd=tmp_path),
        open(controller, "rb", 0) as reader,
    ):
        os.close(terminal)
        with suppress(OSError):  # Linux raises EIO once all processes have closed the terminal
            while chunk := reader.read(65536):
                output += chunk
    [(level, message)] = parse_log(output.decode())
    assert level == "info"
    assert message.startswith("2 links")


def test_output_of_children_warnings_and_native_code_is_converted(run_handler):
    statement = (
        "subprocess.run([sys.executable, '-c', 'raise SystemExit(\"from a child\")']);"
        "warnings.warn_explicit('deprecated', UserWarning, 'module', 1);"
        f"os.write(2, b'fatal \\xff {SECRET}'); os._exit(1)"
    )
    assert parse_log(run_handler(statement, "json")) == [
        ("warning", "from a child"),
        ("warning", "module:1: UserWarning: deprecated"),
        ("error", "fatal \\xff ***"),
    ]


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_traceback_omits_secrets(run_handler, log_format):
    message = run_handler(f"raise RuntimeError('{SECRET}')", log_format)
    if log_format == "json":
        [(level, message)] = parse_log(message)
        assert level == "critical"
    assert "RuntimeError: ***" in message
    assert SECRET not in message


def test_service_with_a_server_logs_json_until_it_stops(start_process, write_file, tmp_path):
    write_file(LINKS_CSV)
    content = 'log-format = "json"\nfollow = true\nserve = "127.0.0.1:0"\nto = "out.csv"'
    process = start_process(*RUN_ARGUMENTS, "--config", write_file(content, "f.toml"))
    # Until the run reads its source, a signal raises an exception wherever the start-up is.
    process.wait_until(lambda: "10,20," in read_text_or_empty(tmp_path / "out.csv"))
    process.stop_gracefully()
    assert parse_log(process.log)[0][1].startswith("serving on http://127.0.0.1:")
