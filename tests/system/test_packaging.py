import os
import subprocess
import sys
import zipfile

import pytest


@pytest.fixture
def site_directory(wheel, tmp_path):
    """A directory outside the checkout with the extracted wheel."""
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    return tmp_path / "site"


def run_script(site_directory, script, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    return subprocess.run(
        [sys.executable, "-c", script],
        cwd=site_directory.parent,
        env=environment | {"PYTHONPATH": str(site_directory), **variables},
        capture_output=True,
        text=True,
        check=True,
    )


def test_wheel_runs_the_demo_from_a_read_only_installation(site_directory, tmp_path):
    packages = {path.name for path in site_directory.iterdir() if "." not in path.name}
    assert packages == {"streampred", "streampred_connectors"}
    assert (site_directory / "streampred" / "py.typed").exists()
    # A file named __pycache__ prevents even root from creating that directory.
    for init_path in list(site_directory.rglob("__init__.py")):
        (init_path.parent / "__pycache__").touch()
    script = (
        "import sys; from streampred.cli import app; print(app.__file__);"
        "sys.argv[1:] = ['demo']; app.main()"
    )
    variables = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "HOME": str(tmp_path)}
    first, second = (run_script(site_directory, script, **variables) for _ in range(2))
    assert first.stdout.startswith(str(site_directory))
    assert "persistence" in first.stdout
    assert first.stdout == second.stdout
    assert "compiling" in first.stderr
    assert "compiling" not in second.stderr


def test_editing_an_inlined_function_invalidates_the_kernel_cache(site_directory):
    script = "from streampred.data.node_ids import encode_ids; print(encode_ids(['ann'])[0])"
    original_keys = run_script(site_directory, script).stdout
    # This shift is in the hash function that the kernel inlines from another module.
    paths = (site_directory / "streampred" / "native").glob("*.py")
    [path] = [path for path in paths if "np.uint64(30)" in path.read_text()]
    path.write_text(path.read_text().replace("np.uint64(30)", "np.uint64(29)"))
    assert run_script(site_directory, script).stdout != original_keys
