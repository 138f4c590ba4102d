"""The lifecycle of the server process, and requests that are concurrent with a run."""

import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import posting
from brokers import wait_until
from support import html_injection
from support.server_views import TIMEOUT_S

JSON_LINES = html_injection.to_json_lines(html_injection.generate_links(12))


def test_port_in_use_fails_before_any_output(run_command, write_file, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = "--window", "1h", "--to", "out.csv", "--serve", listener.getsockname()[1]
        result = run_command("run", write_file("t,u,v\n1,a,b\n"), *options, status=2)
    assert "already in use" in result.stderr
    assert not (tmp_path / "out.csv").exists()


def test_server_streams_events_and_exits_with_a_killed_run(start_server, monkeypatch):
    monkeypatch.setenv("STREAMPRED_TOKEN", "test-token")
    process, client = start_server(
        "run", "-", "--window", "1h", "--model", "linear", "--lateness", "0"
    )
    assert client.get("/api/status").status_code == 401
    client.headers["Authorization"] = "Bearer test-token"
    assert client.get("/ready").status_code == client.get("/api/forecast").status_code == 503
    with client.stream("GET", "/api/events") as response:
        process.write_stdin(JSON_LINES + "{}\n")
        events = (
            json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:")
        )
        assert [next(events)["start"] for _ in range(11)] == list(range(3600, 43200, 3600))
    assert client.get("/ready").is_success
    with client.stream("GET", "/api/events") as response:  # a new client gets the current forecast
        line = next(line for line in response.iter_lines() if line.startswith("data:"))
        assert json.loads(line[5:])["start"] == 39600
    process.wait_until(lambda: client.get("/api/status").json()["rejected"] == 1)
    assert "test-token" not in process.log
    process.force_kill()
    wait_until(lambda: posting.is_port_closed(client.base_url.port))


def test_resumed_run_serves_its_forecast_without_new_input(start_server):
    arguments = "run", "-", "--window", "1h", "--state", "state", "--model", "ewma"
    process, client = start_server(*arguments)
    process.write_stdin(JSON_LINES)
    process.wait_until(lambda: client.get("/api/forecast").json().get("start") == 39600)
    expected = client.get("/api/forecast").json()
    process.stop_gracefully()
    process, client = start_server(*arguments)
    process.wait_until(lambda: client.get("/ready").is_success)
    assert client.get("/api/forecast").json() == expected


def test_responses_are_atomic_and_served_after_the_source_ends(start_server, tmp_path):
    options = "--window", "60", "--model", "persistence", "--lateness", "0", "--to", "out.csv"
    process, client = start_server("run", "-", *options)

    def send_windows(windows):
        """In window w, each of 50 pairs has w links."""
        rows = (f"{60 * w},{w}-{n},hub\n" * w for w in windows for n in range(50))
        process.write_stdin("".join(rows))

    def poll_forecasts(last_window, parameters):
        window, deadline = 0, time.monotonic() + TIMEOUT_S
        while window != last_window:
            assert time.monotonic() < deadline, process.log
            page = client.get("/api/forecast", params=parameters).json()
            window = page["start"] // 60 - 1
            assert page["total"] == 50 * window
            assert {(row["u"], row["links"]) for row in page["rows"]} == {
                (f"{window}-{n}", window) for n in range(50)
            }

    @contextmanager
    def poll_until_window(last_window):
        with ThreadPoolExecutor() as pool:
            results = pool.map(partial(poll_forecasts, last_window), [{}, {"node": "hub"}])
            yield
            list(results)

    process.write_stdin("t,u,v\n")
    send_windows(range(1, 5))
    process.wait_until(lambda: client.get("/ready").is_success)
    # Each poller sees every step, however late the server has started.
    for first_window in range(5, 41, 4):
        with poll_until_window(first_window + 2):  # the last window that is sent stays open
            send_windows(range(first_window, first_window + 4))
    with poll_until_window(40):
        process.process.stdin.close()
    process.wait_for_log("until Ctrl-C")
    assert (tmp_path / "out.csv").stat().st_size
    process.stop_gracefully(signal.SIGINT)
