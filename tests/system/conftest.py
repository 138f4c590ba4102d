import subprocess
import sys

import pytest

from support.pages import ROOT


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    arguments = ["-m", "hatchling", "build", "-t", "wheel", "-d", directory]
    subprocess.run([sys.executable, *arguments], cwd=ROOT, check=True)
    [path] = directory.glob("*.whl")
    return path
