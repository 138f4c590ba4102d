"""`streampred compile`, and the recorded signatures that it compiles."""

import importlib
import os
import subprocess
import sys

import numba
import pytest

import record_signatures
from brokers import wait_until
from streampred.native import signatures
from streampred.native.compile_pool import CompilePool
from streampred.native.signatures import read_specializations

# Prints each specialization that it uses. Its input and options differ from the recorded ones.
USER_SCRIPT = """
import sys
from pathlib import Path
from streampred.cli.app import run_cli
from streampred.native.jit import Kernel
from streampred.native.signatures import Specialization

def print_overload(kernel, result, add_overload=Kernel.add_overload):
    print(*Specialization.from_call(kernel.py_func, result.signature.args), file=report)
    add_overload(kernel, result)

Kernel.add_overload = print_overload
rows = [f"{1.7e9 + 97.5 * i:.1f};é{i % 11};{i * i % 13}\\n" for i in range(3000)]
Path("links.txt").write_text("".join(rows), "utf-8")
with open("specializations", "w") as report:
    sys.exit(any(run_cli(command.split()) for command in sys.argv[1:]))
"""
USER_COMMANDS = [
    "backtest links.txt --window 4h --step 2h --directed --model adaptive --model classes",
    "run links.txt --window 3h --horizon 6h --bipartite --lateness 5m --to out.parquet",
    "recommend links.txt --node é1 --new-only --directed",
    "metrics links.txt --start 1700000000 --end 1700090000",
    "experiment links.txt --start 1700000000 --window 4h",
]


def run_python(*arguments, directory, **variables):
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=directory,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )


def test_the_recorded_signatures_are_current_and_reach_every_kernel(tmp_path):
    result = run_python(record_signatures.__file__, "--check", directory=tmp_path)
    assert result.returncode == 0, result.stderr


def test_no_command_needs_code_that_compile_omits(tmp_path):
    result = run_python("-c", USER_SCRIPT, *USER_COMMANDS, directory=tmp_path)
    assert result.returncode == 0, result.stderr
    used = set((tmp_path / "specializations").read_text().splitlines())
    result = run_python("-c", USER_SCRIPT, "compile", directory=tmp_path)
    assert "compiled and cached" in result.stderr
    assert set() < used <= set((tmp_path / "specializations").read_text().splitlines())


def find_specializations(*names):
    return [item for name in names for item in read_specializations() if item.name == name]


def test_compile_fails_without_a_writable_cache(tmp_path):
    line = signatures.SIGNATURES_PATH.read_text().splitlines()[0]
    (tmp_path / "signatures").write_text(line)
    script = (
        "import pathlib; from streampred.cli import app; from streampred.native import signatures;"
        "signatures.SIGNATURES_PATH = pathlib.Path('signatures'); app.main()"
    )
    result = run_python("-c", script, "compile", directory=tmp_path, NUMBA_CACHE_DIR="signatures")
    assert result.returncode == 1
    assert "error: cannot cache the compiled code" in result.stderr


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def test_a_worker_caches_the_other_kernels_and_skips_an_outdated_one(cache_directory):
    first, second = find_specializations("_find_slots", "_rehash_buckets")
    importlib.import_module(second.module)  # or else the pool would not compile it
    pool = CompilePool([first, second, second._replace(argument_types="[]")], worker_count=1)
    pool.request_code(first)
    paths = wait_until(lambda: list(cache_directory.rglob("*.nbc")))
    pool.request_code(second)
    assert [path.name.partition("-")[0] for path in paths] == [second.name]
