"""The kernel cache key, and each private numba API that the package uses."""

import importlib
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import pytest

import streampred
import streampred_connectors
from streampred.native import code_cache, compiler, jit, simd
from streampred.native.intrinsics import (
    count_ones,
    count_trailing_zeros,
    load_word,
    prefetch_item,
    store_word,
)

SOURCE_PATHS = [
    *Path(package.__file__).parent.rglob("*.py") for package in (streampred, streampred_connectors)
]
EXAMPLE_MODULES = {
    "__init__": "",
    "constants": "import numpy as np\n\nBASE, UNUSED, TABLE = 1, 7, np.array([0, 3])\n",
    "derived": """\
from streampred.native import compile_inline
from streampred_example import constants

@compile_inline
def get_offset(scale=100):
    return constants.BASE * scale + constants.TABLE[0]
""",
    "intrinsics": """\
from streampred.native.jit import define_intrinsic

@define_intrinsic
def combine(_typing, x, y):
    return x(x, y), lambda _context, builder, _, args: builder.add(*args)
""",
    "kernels": """\
from typing import NamedTuple

from streampred.native import compile_kernel
from streampred_example.derived import get_offset
from streampred_example.intrinsics import combine

class Range(NamedTuple):
    start: int
    stop: int

@compile_kernel
def apply_offset(value):
    return combine(value, get_offset())

@compile_kernel
def get_start(bounds):
    return bounds.start

def create_adder(increment):
    return compile_kernel(lambda value: value + increment)
""",
}


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    directory = tmp_path / "streampred_example"
    directory.mkdir()
    for name, source in EXAMPLE_MODULES.items():
        (directory / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    yield directory
    unload_example()


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """A kernel that an earlier test run has cached would be loaded rather than compiled."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))


@pytest.fixture
def messages(monkeypatch):
    monkeypatch.setattr(code_cache, "log_once", (messages := []).append)
    return messages


def unload_example():
    for name in [name for name in sys.modules if name.startswith("streampred_example")]:
        del sys.modules[name]


def import_kernels():
    """Import the example kernels as a new process would."""
    unload_example()
    return importlib.import_module("streampred_example.kernels")


def import_kernel():
    return import_kernels().apply_offset


def is_cached():
    kernel = import_kernel()
    assert kernel(5) == 105
    return kernel.stats.cache_hits.total() == 1


def edit_file(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("module", "old", "new", "expected"),
    [
        ("constants", "= 1,", "= 2,", 205),
        ("constants", "[0, 3]", "[1, 3]", 106),
        ("derived", "100", "200", 205),
        ("derived", " + ", " * ", 5),
        ("intrinsics", "builder.add", "builder.mul", 500),
    ],
)
def test_editing_what_a_kernel_uses_changes_the_key(package_directory, module, old, new, expected):
    assert import_kernel()(5) == 105
    edit_file(package_directory / f"{module}.py", old, new)
    assert import_kernel()(5) == expected


def test_other_edits_keep_the_key(package_directory):
    assert not is_cached()
    edit_file(package_directory / "constants.py", "7", "8")
    edit_file(package_directory / "kernels.py", "class Range", "# A new line.\nclass Range")
    assert is_cached()


def test_the_key_covers_the_fields_of_an_argument(package_directory):
    kernels = import_kernels()
    assert kernels.get_start(kernels.Range(1, 2)) == 1
    path = package_directory / "kernels.py"
    edit_file(path, "start: int\n    stop: int", "stop: int\n    start: int")
    assert run_example("print(get_start(Range(1, 2)))", package_directory).stdout == "2\n"


def run_example(statement, package_directory):
    search_path = [str(package_directory.parent), *sys.path]
    script = f"import sys; sys.path = {search_path}; from streampred_example.kernels import *;"
    command = [sys.executable, "-B", "-c", script + statement]
    return subprocess.run(
        ["env", "-u", "NUMBA_CACHE_DIR", *command], capture_output=True, text=True, check=True
    )


def test_another_process_loads_the_code_without_importing_the_compiler(package_directory):
    kernels = import_kernels()
    assert [kernels.create_adder(increment)(1) for increment in (1, 2)] == [2, 3]
    assert kernels.apply_offset(5) == 105
    values = "apply_offset(5), create_adder(2)(1), create_adder(1)(1)"
    result = run_example(
        f"print({values}, {compiler.__name__!r} in sys.modules)", package_directory
    )
    assert (result.stdout, result.stderr) == ("105 3 2 False\n", "")


def test_only_two_modules_import_numba_internals():
    pattern = re.compile(r"(from|import) numba\.(?!extending\b)")
    assert {path for path in SOURCE_PATHS if pattern.search(path.read_text("utf-8"))} == {
        Path(jit.__file__),
        Path(compiler.__file__),
    }


# One test for each private numba API.


def test_dispatcher_cache_attribute_stores_compiled_code(package_directory, messages):
    assert [is_cached(), is_cached()] == [False, True]
    assert [message.split(":")[0] for message in messages] == ["first use"]


def test_load_overload_does_not_refresh_the_target_context(package_directory, monkeypatch):
    import_kernel()(5)
    function, refreshes = import_kernel(), []
    monkeypatch.setattr(function.targetctx, "refresh", lambda: refreshes.append(1))
    assert (function(5), refreshes) == (105, [])


def replace_with_directory(path):
    path.unlink()
    path.mkdir()


def flip_bits(path):
    data = bytearray(path.read_bytes())
    data[max(data.find(b"\x7fELF"), 20) + 40] ^= 0xFF
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage_file",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-30]),
        flip_bits,
        replace_with_directory,
    ],
)
def test_a_damaged_cache_file_is_compiled_again(package_directory, damage_file):
    import_kernel()(5)
    [path] = package_directory.glob("__pycache__/*.nbc")
    damage_file(path)
    assert [is_cached(), is_cached()] == [False, True]


def test_a_read_only_cache_is_used(package_directory, monkeypatch):
    import_kernel()(5)
    monkeypatch.setattr(Path, "write_bytes", None)
    assert is_cached()


def test_the_user_directory_replaces_an_unwritable_one(package_directory, tmp_path):
    (package_directory / "__pycache__").touch()  # which prevents even root from writing there
    assert [is_cached(), is_cached()] == [False, True]
    assert len(list(tmp_path.glob("user/**/*.nbc"))) == 1


def test_an_unwritable_cache_is_reported(package_directory, monkeypatch, messages):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(package_directory / "kernels.py"))
    assert not is_cached()
    assert "set NUMBA_CACHE_DIR" in messages[-1]


def test_nrt_option_disables_allocation():
    @jit.compile_kernel
    def allocate_list():
        return len([1, 2])

    with pytest.raises(Exception, match="NRT required but not enabled"):
        allocate_list()


@jit.compile_inline
def increment_value(value):
    return value + 1


def test_an_inlined_function_is_compiled_once_and_has_no_entry_point(empty_cache):
    assert jit.compile_kernel(lambda value: increment_value(value) * increment_value(2))(1) == 6
    [result] = increment_value.overloads.values()
    code = result.library.get_llvm_str()
    assert result.fndesc.llvm_func_name in code
    assert result.fndesc.llvm_cpython_wrapper_name not in code
    assert result.fndesc.llvm_cfunc_wrapper_name not in code


class Table(NamedTuple):
    is_enabled: bool
    values: np.ndarray
    scale: float


def test_a_kernel_compiles_its_own_copy_of_a_kernel_that_it_calls(empty_cache):
    @jit.compile_kernel
    def sum_row(table, row):
        total = 0.0
        for value in table.values.reshape(-1, 2)[row]:
            total += value * table.scale
        return total if table.is_enabled else -1.0

    sum_last_row = jit.compile_kernel(lambda table: sum_row(table, -1))
    assert sum_last_row(Table(True, np.arange(4.0), 2.0)) == 10
    assert not sum_row.overloads
    assert sum_row(Table(False, np.arange(4.0), 2.0), 0) == -1


def test_kernels_are_vectorised(monkeypatch):
    @jit.compile_kernel
    def sum_values(values):
        total = np.float32(0)
        for index in range(len(values)):
            total += values[index]
        return total

    monkeypatch.setattr(code_cache, "read_entry", lambda *_: None)
    assert sum_values(np.ones(100, np.float32)) == 100
    assert " x float>" in sum_values.inspect_llvm(sum_values.signatures[0])


@pytest.mark.parametrize("values", [(1, 2.5, -3), (np.float32(2), np.nan, 1), (np.nan, 0.0, 1.0)])
def test_extrema_equal_numbas_own(values):
    def compute_extrema(a, b, c):
        return min(a, b), max(a, b, c), max((a, c))

    expected = numba.njit(compute_extrema)(*values)
    np.testing.assert_equal(jit.compile_kernel(compute_extrema)(*values), expected)


def test_make_array_exposes_the_data_pointer_and_strides():
    @jit.compile_kernel
    def copy_word(text, matrix):
        prefetch_item(text, 1 << 40, 0)
        prefetch_item(matrix, np.uint32(1), -5)
        store_word(text, 9, load_word(text, 1))

    text = np.arange(18, dtype=np.uint8)
    copy_word(text, np.zeros((2, 2)))
    assert text.tolist() == [*range(9), *range(1, 9), 17]


def test_get_item_pointer_addresses_a_row_and_column():
    @jit.compile_kernel
    def double_row(source, target):
        simd.store_leading_lanes(target[1], 2, 2 * simd.load_vector(source[1], 3, 16))

    source, target = np.arange(60, dtype=np.float32).reshape(3, 20), np.zeros((3, 5), np.float32)
    double_row(source, target)
    assert target.tolist() == [[0] * 5, [0, 0, 46, 48, 50], [0] * 5]


def test_bit_counts():
    @jit.compile_kernel
    def count_bits(value):
        return count_trailing_zeros(value), count_ones(value)

    assert [count_bits(value) for value in (0, 1, 0b101000, -(2**63))] == [
        (64, 0),
        (0, 1),
        (3, 2),
        (63, 1),
    ]
