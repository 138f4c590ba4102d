"""Behaviour of the command that depends on its process: imports, threads, pipes and terminals."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from support.streams import simulate_school, to_csv


@pytest.fixture
def trace_path(write_file):
    return write_file(to_csv(simulate_school(days=1)))


def run_on_terminal(*arguments):
    """Return what the command writes to a pseudoterminal."""
    controller, terminal = pty.openpty()
    command_line = [sys.executable, "-m", "streampred", *map(str, arguments)]
    output = b""
    with (
        subprocess.Popen(command_line, stdout=terminal, stderr=terminal) as process,
        open(controller, "rb", 0) as reader,
    ):
        os.close(terminal)
        with suppress(OSError):  # Linux raises EIO once the process has closed the terminal
            while chunk := reader.read(65536):
                output += chunk
    assert process.returncode == 0, output
    return output.decode()


def run_script(script):
    return subprocess.check_output([sys.executable, "-c", script], text=True)


def test_help_imports_no_numerical_library():
    script = (
        "import sys; from streampred.cli.app import run_cli; run_cli(['-h']);"
        "run_cli(['run', '-h']); print({'numpy', 'polars', 'numba'} & set(sys.modules))"
    )
    assert run_script(script).endswith("\nset()\n")


def test_default_model_imports_no_optimizer():
    script = "import sys, streampred; streampred.Engine(1); print('river.optim' in sys.modules)"
    assert run_script(script) == "False\n"


def test_results_do_not_depend_on_the_thread_count(run_subprocess, trace_path):
    def run_with_threads(thread_count):
        names = ["OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS", "POLARS_MAX_THREADS"]
        environment = os.environ | dict.fromkeys(names, thread_count)
        return run_subprocess("run", trace_path, "--window", "30m", env=environment).stdout

    assert run_with_threads("1") == run_with_threads("2")


def test_closed_pipe_prints_no_error():
    command_line = f"'{sys.executable}' -m streampred simulate | head -1"
    result = subprocess.run(command_line, shell=True, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("t,u,v\n", "")


def test_backtest_adds_the_baselines_on_a_terminal(trace_path):
    output = run_on_terminal("backtest", trace_path, "--window", "1h")
    assert all(
        text in output for text in ("adaptive", "linear", "persistence", "calibration error")
    )


def test_experiment_shows_each_table_on_a_terminal(trace_path):
    options = ("--start", 30000, "--window", "1h", "--model", "classes")
    analyses = ("--runs", 2, "--mix", "pae1000s,cn", "--correlations", "--true-total")
    output = run_on_terminal("experiment", trace_path, *options, *analyses)
    assert all(title in output for title in ("Standard deviation", "Weights", "Correlations"))


def test_demo_shows_tables_on_a_terminal():
    output = run_on_terminal("demo")
    assert all(text in output for text in ("persistence", "precision", "Forecast for 2024-01-12"))


def test_node_ids_cannot_inject_markup_or_escape_sequences(write_file):
    path = write_file("t,u,v\n1,[bold]a,\x1b]0;x\n")
    output = run_on_terminal("predict", path, "--window", "10", "--model", "persistence")
    assert "[bold]a" in output
    assert "\x1b]0" not in output
