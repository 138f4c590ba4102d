"""`streampred serve` as a process: the checks on a request, its limits, signals and crashes."""

import gzip
import http.client
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import httpx
import psutil
import pytest

import posting
from brokers import wait_until
from streampred.config import COMMAND_OPTIONS
from streampred.protocols.requests import MAX_BODY_BYTES
from streampred.web.link_queue import MAX_QUEUED_BYTES, MAX_QUEUED_REQUESTS

OPTIONS = "--window", "1h", "--model", "persistence", "--state", "state"
PATH = "/api/links"
BODY = json.dumps([[1000 + n, f"u{n}", f"v{n}"] for n in range(5)]).encode()


@pytest.fixture
def start_service(start_server):
    def start_service(*options):
        process, client = start_server("serve", *OPTIONS, *options)
        process.wait_until(lambda: client.get("/ready").is_success)
        return process, client

    return start_service


@contextmanager
def send_request(client, body=BODY, headers=()):
    """Send a request on a connection of its own, without waiting for the response."""
    with closing(http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=60)) as link:
        link.request("POST", PATH, body, dict(headers))
        yield link


@contextmanager
def suspend_process(process):
    process.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: psutil.Process(process.process.pid).status() == psutil.STATUS_STOPPED)
    try:
        yield
    finally:
        process.process.send_signal(signal.SIGCONT)


def wait_for_link_count(client, link_count):
    wait_until(lambda: client.get("/api/status").json()["links"] == link_count)


def test_serve_has_the_options_of_run_except_those_of_other_sources():
    run_options, serve_options = COMMAND_OPTIONS["run"], COMMAND_OPTIONS["serve"]
    assert {name for name in run_options if serve_options.get(name) != run_options[name]} == {
        *("to", "serve", "follow", "speed", "every", "encoding", "sheet", "keep_outliers"),
        *("start", "until_end", "accept_gap"),
    }


def test_other_address_than_loopback_needs_a_token(run_command):
    result = run_command("serve", *OPTIONS, "--serve", "0.0.0.0:0", status=2)
    assert "STREAMPRED_TOKEN" in result.stderr


def test_only_valid_and_authorized_requests_count(start_service):
    process, client = start_service("--token", "test-token")
    assert client.post(PATH, content=BODY).status_code == 401
    client.headers["Authorization"] = "Bearer test-token"
    own_origin, large_body = str(client.base_url).rstrip("/"), b" " * MAX_BODY_BYTES + BODY
    gzip_header = {"Content-Encoding": "gzip"}
    cases = [
        (200, {}, BODY),
        (200, {"Content-Type": "application/json; charset=utf-8"}, BODY),
        (200, {"Content-Type": "application/x-ndjson"}, iter([BODY[:9], BODY[9:]])),
        (200, {"Content-Type": "application/jsonl"}, large_body[-MAX_BODY_BYTES:]),
        (200, {"Origin": own_origin, "Sec-Fetch-Site": "same-origin"}, BODY),
        (200, gzip_header, gzip.compress(BODY[:9]) + gzip.compress(BODY[9:])),
        (400, gzip_header, gzip.compress(BODY)[:-5]),
        (400, {"Host": "other.example"}, BODY),
        (400, {"Idempotency-Key": "k" * 256}, BODY),
        (400, {}, BODY[:-1]),
        (403, {"Origin": "http://127.0.0.1:1"}, BODY),
        (403, {"Origin": "null"}, BODY),
        (403, {"Sec-Fetch-Site": "same-site"}, BODY),
        (413, {}, large_body),
        (413, {}, iter([large_body])),
        (413, gzip_header, gzip.compress(large_body)),
        (415, {"Content-Type": "application/x-www-form-urlencoded"}, BODY),
        (415, {"Content-Type": "text/plain; application/json"}, BODY),
        (415, {"Content-Encoding": "br"}, BODY),
    ]
    for expected_status, headers, content in cases:
        response = client.post(PATH, content=content, headers=headers)
        assert response.status_code == expected_status, (headers, response.text)
        assert expected_status != 200 or response.json()["accepted"] == 5
    assert client.post(f"{PATH}?key=lyon", content=BODY).status_code == 422
    with send_request(client, None, {**client.headers, "Content-Length": 1 << 40}) as connection:
        assert connection.getresponse().status == 413  # without a byte of the body
    assert "post" in client.get("/openapi.json").json()["paths"][PATH]
    wait_for_link_count(client, 30)
    client.post(PATH, json=[[4000 + n, n, -n] for n in range(1, 200)])
    wait_until(lambda: client.get("/api/forecast").json().get("pairs") == 5)
    process.stop_gracefully()
    assert "u0" not in process.log  # which includes standard output


def test_run_does_not_accept_links(start_server):
    _, client = start_server("run", "-", "--window", "1h")
    response = client.post(PATH, content=BODY)
    assert (response.status_code, "streampred serve" in response.text) == (404, True)
    assert PATH not in client.get("/openapi.json").json()["paths"]


def test_full_queue_refuses_requests_and_loses_none(start_service):
    process, client = start_service()
    for body, request_count in (
        (BODY, MAX_QUEUED_REQUESTS),
        (BODY.ljust(MAX_BODY_BYTES), MAX_QUEUED_BYTES // MAX_BODY_BYTES),
    ):
        headers = {"Idempotency-Key": str(request_count)}
        with ExitStack() as stack:
            with suspend_process(process):
                connections = [
                    stack.enter_context(send_request(client, body, headers))
                    for _ in range(request_count)
                ]
                process.wait_until(lambda: "queue" in client.get("/ready").text)
                response = client.post(PATH, content=BODY)
                assert (response.status_code, response.headers["Retry-After"]) == (429, "1")
            responses = [connection.getresponse() for connection in connections]
            assert {json.load(response)["accepted"] for response in responses} == {5}
            assert sum("Idempotent-Replayed" not in item.headers for item in responses) == 1
    assert client.post(PATH, content=BODY).is_success
    wait_for_link_count(client, 15)


def test_sigterm_counts_exactly_the_requests_that_succeeded(start_service):
    process, client = start_service("--key", "site")
    body = json.dumps([[1000, f"u{n}", f"v{n}", "lyon"] for n in range(5)])

    def post_until_refused(_):
        success_count = 0
        try:
            while (response := client.post(PATH, content=body)).is_success:
                success_count += 1
        except httpx.TransportError:
            return success_count
        assert response.status_code == 503
        return success_count

    with ThreadPoolExecutor() as pool:
        success_counts = pool.map(post_until_refused, range(4))
        process.wait_until(lambda: client.get("/api/status").json()["links"] > 100)
        for child in psutil.Process(process.process.pid).children():  # as systemd does
            os.kill(child.pid, signal.SIGTERM)
        process.stop_gracefully()
    assert f" {5 * sum(success_counts):,} links, " in process.log


def test_killed_run_releases_its_port_even_while_it_starts(start_server):
    process, client = start_server("serve", *OPTIONS)
    process.force_kill()
    wait_until(lambda: posting.is_port_closed(client.base_url.port))


def test_run_fails_if_its_server_dies(start_service):
    process, _ = start_service()
    [child] = psutil.Process(process.process.pid).children()
    child.kill()
    assert process.process.wait(60) == 1
    assert "error: the server has stopped" in process.log


def test_each_acknowledged_link_counts_once_through_sigkills(tmp_path):
    acknowledged_counts, forecast_counts, _ = posting.run_crash_trial(tmp_path, 3, 0.5)
    assert forecast_counts == acknowledged_counts
    assert acknowledged_counts
