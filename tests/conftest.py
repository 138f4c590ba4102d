import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest
from hypothesis import HealthCheck, settings

import brokers
import browsing
from streampred.native.binding import BoundKernel
from streampred.native.process import tune_process
from support.processes import CommandProcess, run_in_process

tune_process()
os.environ.pop("PYTHONUNBUFFERED", None)  # commands run as they do for users

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def check_bound_kernels():
    """In this process, verify that the calls of each bound kernel have one signature."""

    def call_checked(kernel, *arguments):
        result = super(BoundKernel, kernel).__call__(*arguments)
        assert len(kernel.signatures) == 1, kernel.signatures
        return result

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(BoundKernel, "__call__", call_checked)
        yield


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="links.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def run_subprocess(tmp_path):
    """Runs the command in a fresh interpreter. `options` are passed to `subprocess.run`."""

    def run_subprocess(*arguments, status=0, **options):
        line = [sys.executable, "-m", "streampred", *map(str, arguments)]
        result = subprocess.run(line, capture_output=True, text=True, cwd=tmp_path, **options)
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr
        return result

    return run_subprocess


@pytest.fixture
def run_command(tmp_path):
    """Runs the command in this process, and returns the same result as `run_subprocess`."""

    def run_command(*arguments, status=0, input=""):
        result = run_in_process([*map(str, arguments)], tmp_path, input)
        assert result.returncode == status, result.stderr
        return result

    return run_command


@pytest.fixture
def start_process(tmp_path):
    """Starts the command in a subprocess, which is killed when the test ends."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            CommandProcess(arguments, tmp_path, **options)
        )


def require_program(program, path):
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


@pytest.fixture(scope="session")
def java():
    """Required by tests that start their own Kafka brokers."""
    for program in ("java", "mvn"):
        require_program(program, shutil.which(program))


@pytest.fixture(scope="session")
def kafka(java, tmp_path_factory):
    with brokers.Kafka(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture
def mosquitto(tmp_path_factory):
    """Starts one with the given settings."""
    require_program("mosquitto", brokers.MOSQUITTO)
    with ExitStack() as stack:
        yield lambda *settings: stack.enter_context(
            brokers.Mosquitto(tmp_path_factory.mktemp("mosquitto"), *settings)
        )


@pytest.fixture(scope="module")
def browser():
    require_program("chromium", browsing.CHROMIUM_PATH)
    with browsing.launch_browser() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """Its `errors` are the console's, and any request that left this machine."""
    with browsing.open_monitored_page(browser) as page:
        yield page
        assert not page.errors


@pytest.fixture
def start_server(start_process):
    """Starts a command with a server, and gives it with a client."""
    with ExitStack() as stack:

        def start_server(*arguments):
            process = start_process(*arguments, "--serve", "127.0.0.1:0")
            url = process.wait_until(lambda: re.search(r"serving on (\S+)", process.log))[1]
            # By default the client reuses an idle connection for 5 s, when the server closes it.
            limits = httpx.Limits(keepalive_expiry=1)
            return process, stack.enter_context(
                httpx.Client(base_url=url, timeout=60, limits=limits, trust_env=False)
            )

        yield start_server


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A self-signed certificate for 127.0.0.1, and its key."""
    require_program("openssl", shutil.which("openssl"))
    directory = tmp_path_factory.mktemp("tls")
    line = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -days 2"
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*line.split(), *names], cwd=directory, check=True, capture_output=True)
    return directory / "cert.pem", directory / "key.pem"


@pytest.fixture(scope="session")
def systemd_analyze():
    require_program("systemd-analyze", path := shutil.which("systemd-analyze"))
    return path
