"""The service in the guide from logs to alerts works. test_guides.py runs its other examples."""

import json
import re
import subprocess

import pytest

from support.pages import DOCS, read_code_blocks
from support.webhooks import Receiver, find_secrets

GUIDE = DOCS / "alerts-guide.md"


def select_incidents(text):
    """Return each row's time, kind, status and nodes."""
    return [line.split(",")[1:6] for line in text.splitlines()[1:]]


@pytest.fixture
def access_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(*read_code_blocks(GUIDE, "python"), {})
    return tmp_path / "access.jsonl"


def test_the_service_posts_the_alerts_shown(access_log, write_file, start_process, monkeypatch):
    config = re.sub(r"/var/(log/gateway|lib/streampred)/", "", read_code_blocks(GUIDE, "toml")[1])
    with Receiver().start_listening() as receiver:
        monkeypatch.setenv("ALERTS_URL", receiver.url)
        path = write_file(config, "streampred.toml")
        process = start_process("run", "--config", path, "--serve", "127.0.0.1:0", "--top", 0)
        process.wait_until(lambda: len(receiver.accepted) == 4)
        process.stop_gracefully()
    names = "time", "kind", "status", "u", "v"
    rows = [[alert[name] or "" for name in names] for alert in receiver.accepted_alerts]
    assert rows == select_incidents(read_code_blocks(GUIDE, "text")[0])
    assert not find_secrets(process.log)
    assert json.loads(process.log.splitlines()[-1])["level"] == "info"


def test_systemd_accepts_the_unit(systemd_analyze, write_file):
    path = write_file(*read_code_blocks(GUIDE, "ini"), "streampred.service")
    result = subprocess.run([systemd_analyze, "verify", path], capture_output=True, text=True)
    assert (result.returncode, "streampred" in result.stderr) == (0, False), result.stderr
