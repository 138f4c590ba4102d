"""The webhook sink and `run --alerts URL`, against receivers on 127.0.0.1."""

import base64
import json
import logging
import pickle
import socket
import threading
import traceback
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from itertools import pairwise

import polars as pl
import pytest

from brokers import wait_until
from streampred.cluster.shard_client import WorkerPool
from streampred.errors import InputError
from streampred_connectors.sink_registry import SinkTarget
from streampred_connectors.webhook import endpoint, outbox, sender, sink
from support.incidents import (
    HOURLY_EWMA,
    INCIDENT_LINKS,
    compute_expected_alerts,
    read_alerts,
    select_hours,
    sort_by_key,
    to_site_csv,
)
from support.streams import find_files_with_node, to_csv
from support.webhooks import Receiver, find_secrets, read_state_text


@pytest.fixture(autouse=True)
def shorten_delays(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(sender, "_MIN_BACKOFF_S", 0.01)
    monkeypatch.setattr(sender, "_MAX_BACKOFF_S", 0.1)
    monkeypatch.setattr(sink, "SHUTDOWN_TIMEOUT_S", 0)
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.DEBUG)


@pytest.fixture
def create_receiver():
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Receiver(*arguments, **options))


@pytest.fixture
def state_directory(tmp_path):
    (tmp_path / "state").mkdir()
    return tmp_path / "state"


def create_alerts(*ids, status="open", **columns):
    fields = {"time": 60, "kind": "burst", "status": status, "u": "ann", "v": None}
    fields |= {"observed": 40, "expected": 0.5, "reason": 'é "quoted"\nline'}
    return pl.DataFrame([{"id": alert_id} | fields | columns for alert_id in ids])


def open_webhook(receiver, state_directory=None, **options):
    target = SinkTarget(
        receiver.url, is_for_alerts=True, state_directory=state_directory, **options
    )
    return target.open_sink()


def post_alerts(receiver, frames, state_directory=None, **options):
    with open_webhook(receiver, state_directory, **options) as webhook:
        for frame in frames:
            webhook.write_frame(frame)


def store_alerts(receiver, frames, state_directory):
    """Leave `frames` undelivered, as a run does that is stopped while `receiver` is down."""
    with open_webhook(receiver, state_directory) as webhook:
        for frame in frames:
            webhook.write_frame(frame)
        webhook.prepare_shutdown()
    webhook._sender._thread.join()  # whose last request could reach a receiver that starts later


def respond_in_turn(*responses):
    remaining = iter(responses)
    return lambda request: next(remaining, 200)


def test_each_alert_is_one_post_of_its_json_line(create_receiver, tmp_path):
    receiver = create_receiver().start_listening()
    frames = [create_alerts("a", "é b"), create_alerts("a", status="resolved")]
    post_alerts(receiver, [frames[0].clear(), *frames])
    with SinkTarget("alerts.jsonl").open_sink() as file_sink:
        file_sink.write_frame(pl.concat(frames))
    lines = (tmp_path / "alerts.jsonl").read_bytes().splitlines()
    assert [request.body for request in receiver.requests] == lines
    assert receiver.accepted_keys == ["a-open", "%C3%A9%20b-open", "a-resolved"]
    path, headers, *_ = receiver.requests[0]
    assert (path, headers["Content-Type"]) == (
        "/secret-path?token=secret-query",
        "application/json",
    )
    assert base64.b64decode(headers["Authorization"].split()[1]) == b"secret-user:secret-password"


def test_failures_are_retried_in_order_with_one_key_and_no_secret_in_the_log(
    create_receiver, caplog, monkeypatch
):
    monkeypatch.setattr(sender, "_LOG_INTERVAL_S", 0)
    other = create_receiver().start_listening()
    redirect = 307, {"Location": f"{other.origin}/secret-path"}
    failures = 500, 429, 408, 429, b"", b"POST /secret-path\r\n\r\n", redirect, 404, 404, 503
    receiver = create_receiver(respond_in_turn(*failures)).start_listening()
    post_alerts(receiver, [create_alerts("a", "b")])
    keys = [request.key for request in receiver.requests]
    assert keys == ["a-open"] * (len(failures) + 1) + ["b-open"]
    assert not other.requests
    assert "redirects are not followed" in caplog.text
    assert not find_secrets(caplog.text)


def test_the_backoff_doubles_up_to_its_limit(create_receiver, monkeypatch):
    backoffs_s = []
    monkeypatch.setattr(sender.random, "uniform", lambda low, high: high)
    monkeypatch.setattr(
        sender.AlertSender, "_wait_for_retry", lambda _, delay_s, __: not backoffs_s.append(delay_s)
    )
    receiver = create_receiver(respond_in_turn(*[500] * 6, 200, 500)).start_listening()
    post_alerts(receiver, [create_alerts("a", "b")])
    assert backoffs_s == [0.01, 0.02, 0.04, 0.08, 0.1, 0.1, 0.01]


def test_retry_after_delays_the_next_request(create_receiver):
    receiver = create_receiver(respond_in_turn((429, {"Retry-After": "1"}))).start_listening()
    post_alerts(receiver, [create_alerts("a")])
    [(first, second)] = pairwise(request.received_at for request in receiver.requests)
    assert second - first >= 1
    retry_at = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    assert 3000 < endpoint.parse_retry_after(retry_at) <= 3600


def test_a_receiver_that_hangs_blocks_no_write_and_times_out(create_receiver, monkeypatch, caplog):
    monkeypatch.setattr(endpoint, "REQUEST_TIMEOUT_S", 0.2)
    receiver = create_receiver().start_listening()
    receiver.create_response = receiver.hang_until_closed
    with open_webhook(receiver) as webhook:
        for alert_id in "abc":
            webhook.write_frame(create_alerts(alert_id))
            webhook.commit_position()
        wait_until(lambda: len(receiver.requests) > 1)
        receiver.create_response = lambda request: 204
    assert list(dict.fromkeys(receiver.accepted_keys)) == ["a-open", "b-open", "c-open"]
    assert "no response in 0.2 s" in caplog.text


def test_undelivered_alerts_go_to_a_new_url_once(create_receiver, state_directory, caplog):
    dead, receiver = create_receiver(), create_receiver().start_listening()
    post_alerts(receiver, [create_alerts("a")], state_directory)
    store_alerts(dead, [create_alerts("b", "c")], state_directory)
    assert "2 alert(s) were not delivered" in caplog.text
    assert not find_secrets(read_state_text(state_directory))
    for _ in range(2):  # a resumed run writes some alerts again, perhaps in another order
        post_alerts(receiver, [create_alerts("c", "a", "d")], state_directory)
    assert receiver.accepted_keys == ["a-open", "b-open", "c-open", "d-open"]


def test_a_delivered_name_leaves_the_state_while_the_run_lasts(create_receiver, state_directory):
    receiver = create_receiver()
    with open_webhook(receiver, state_directory) as webhook:
        webhook.write_frame(create_alerts("a", u="ann@example.com"))
        assert "ann@example.com" in read_state_text(state_directory)
        assert {path.stat().st_mode & 0o777 for path in state_directory.iterdir()} == {0o600}
        receiver.start_listening()
        wait_until(lambda: "ann@example.com" not in read_state_text(state_directory))


def test_equal_ids_in_two_keys_are_two_alerts(create_receiver):
    receiver = create_receiver().start_listening()
    post_alerts(receiver, [create_alerts("a", key=key) for key in "xy"])
    assert [alert["key"] for alert in receiver.accepted_alerts] == ["x", "y"]


def test_the_record_of_delivered_alerts_is_bounded(monkeypatch, state_directory):
    monkeypatch.setattr(outbox, "_MAX_RECENT_COUNT", 10)
    with closing(outbox.Outbox(state_directory)) as queue:
        bodies = [json.dumps({"id": index, "status": "open"}).encode() for index in range(11)]
        queue.add_alerts(bodies)
        for alert in queue.read_alerts():
            queue.remove_alert(alert.sequence)
        queue.add_alerts(bodies)
        assert [alert.body for alert in queue.read_alerts()] == bodies[:1]


def test_a_rejected_alert_blocks_only_its_incident_and_is_kept(
    create_receiver, state_directory, caplog
):
    receiver = create_receiver(lambda request: 422 if request.key == "a-open" else 200)
    frames = [create_alerts("a", "b"), create_alerts("a", "b", status="resolved")]
    post_alerts(receiver.start_listening(), frames, state_directory)
    assert receiver.accepted_keys == ["b-open", "b-resolved"]
    assert "rejected the alert a-open with status 422" in caplog.text
    receiver.create_response = lambda request: 200
    post_alerts(receiver, [], state_directory)
    assert receiver.accepted_keys[2:] == ["a-open", "a-resolved"]


def test_rejected_alerts_are_posted_again_while_the_run_lasts(create_receiver, monkeypatch):
    monkeypatch.setattr(sender, "_MIN_DEFERRAL_S", 0.02)
    receiver = create_receiver(respond_in_turn(*[401] * 9)).start_listening()
    with open_webhook(receiver) as webhook:
        webhook.write_frame(pl.concat([create_alerts("a", "b"), create_alerts("a", status="end")]))
        receiver.wait_for_alerts(3)
    assert [key for key in receiver.accepted_keys if key != "b-open"] == ["a-open", "a-end"]


def test_without_a_state_undelivered_alerts_go_to_a_file(create_receiver, monkeypatch, tmp_path):
    monkeypatch.setattr(sink, "DRAIN_TIMEOUT_S", 0.05)
    with pytest.raises(OSError, match=r"2 alert\(s\) were not delivered") as raised:
        post_alerts(create_receiver(), [alerts := create_alerts("a", "b")])
    [path] = tmp_path.glob("undelivered-alerts-*.jsonl")
    assert str(path) in str(raised.value)
    assert pl.read_ndjson(path).rows() == alerts.rows()
    assert not find_secrets("".join(traceback.format_exception(raised.value)))


def test_undelivered_alerts_go_to_stderr_and_hide_no_earlier_error(
    create_receiver, state_directory, monkeypatch, capsys, caplog
):
    monkeypatch.chdir(state_directory)
    state_directory.rmdir()  # so that no file can be created
    webhook = open_webhook(create_receiver())
    webhook.write_frame(create_alerts("a"))
    webhook.close(succeeded=False)
    assert json.loads(capsys.readouterr().err)["id"] == "a"
    assert "written to stderr" in caplog.text


def test_an_error_in_the_thread_ends_the_run(create_receiver, state_directory, monkeypatch):
    def fail_removal(*_):
        raise OSError("disk full")

    monkeypatch.setattr(outbox.Outbox, "remove_alert", fail_removal)
    with pytest.raises(OSError, match="disk full"):
        post_alerts(create_receiver().start_listening(), [create_alerts("a")], state_directory)


def test_a_damaged_outbox_is_named_and_kept(create_receiver, state_directory):
    (path := state_directory / outbox.OUTBOX_FILE_NAME).write_text("damaged" * 100)
    with pytest.raises(OSError, match=outbox.OUTBOX_FILE_NAME):
        open_webhook(create_receiver(), state_directory)
    assert path.read_text() == "damaged" * 100


@pytest.mark.parametrize(("stream_key", "expected_ids"), [(None, ["c"]), ("x", ["b", "c"])])
def test_erasure_removes_a_node_from_the_file(
    create_receiver, state_directory, stream_key, expected_ids
):
    assert not outbox.erase_undelivered_alerts(state_directory, ["ann"])
    receiver, address = create_receiver(), "bob@example.com"
    frames = [
        create_alerts(*map(str, range(50)), key="x", u=address),
        create_alerts("a", key="x", v=7),
        create_alerts("b", key="y", u=7),
        create_alerts("c", key="x", u=77),
    ]
    store_alerts(receiver, frames, state_directory)
    nodes = ["Bob@Example.com", "7", "absent"]
    assert outbox.erase_undelivered_alerts(state_directory, nodes, stream_key) == set(nodes[:2])
    assert "bob" not in read_state_text(state_directory)
    post_alerts(receiver.start_listening(), frames, state_directory)
    alerts = receiver.accepted_alerts
    assert [alert["id"] for alert in alerts if alert["u"] or alert["v"]] == expected_ids
    assert len(alerts) == 53


def test_tls_is_verified(create_receiver, certificate, state_directory, monkeypatch, caplog):
    receiver = create_receiver(certificate=certificate).start_listening()
    with open_webhook(receiver, state_directory) as webhook:
        webhook.write_frame(create_alerts("a"))
        wait_until(lambda: "certificate verify failed" in caplog.text)
        webhook.prepare_shutdown()
    assert not receiver.requests
    monkeypatch.setenv("SSL_CERT_FILE", "absent.pem")
    with pytest.raises(InputError, match="SSL_CERT_FILE"):
        open_webhook(receiver)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    post_alerts(receiver, [], state_directory)
    assert receiver.accepted_keys == ["a-open"]


def test_client_properties_add_a_ca_but_cannot_disable_the_host_check(
    create_receiver, certificate, write_file, caplog, monkeypatch
):
    receiver = create_receiver(certificate=certificate).start_listening()
    lines = ["ssl.endpoint.identification.algorithm="]
    path = write_file("\n".join([*lines, f"ssl.ca.location={certificate[0]}"]), "client.properties")
    post_alerts(receiver, [create_alerts("a")], client_properties=path)
    resolve_host = socket.getaddrinfo  # localhost may also resolve to ::1
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve_host("127.0.0.1", *rest))
    receiver.url = receiver.url.replace("127.0.0.1", "localhost")
    webhook = open_webhook(receiver, client_properties=path)
    webhook.write_frame(create_alerts("b"))
    wait_until(lambda: "Hostname mismatch" in caplog.text)
    webhook.close(succeeded=False)
    assert receiver.accepted_keys == ["a-open"]


def test_only_a_loopback_receiver_bypasses_the_proxy(create_receiver, monkeypatch):
    proxy, receiver = create_receiver().start_listening(), create_receiver().start_listening()
    monkeypatch.setenv("http_proxy", proxy.origin)
    monkeypatch.setenv("no_proxy", "")
    post_alerts(receiver, [create_alerts("a")])
    assert (len(proxy.requests), len(receiver.requests)) == (0, 1)
    monkeypatch.setattr(endpoint, "_is_loopback", lambda host: False)
    post_alerts(receiver, [create_alerts("b")])
    assert (len(proxy.requests), len(receiver.requests)) == (1, 1)


@pytest.mark.parametrize(
    "url",
    [
        "https:///secret-path",
        "https://secret-user:secret-password/x@127.0.0.1/",
        "https://127.0.0.1:65536/secret-path",
        "https://127.0.0.1 /secret-path",
        "https://a..invalid/secret-path",
        "http://[::1/secret-path",
        "http://127.0.0.1/secret-path\nx",
    ],
)
def test_an_invalid_url_is_refused_without_quoting_it(url):
    with pytest.raises(InputError, match="webhook's URL") as raised:
        SinkTarget(url, is_for_alerts=True)
    assert not find_secrets("".join(traceback.format_exception(raised.value)))


@pytest.mark.parametrize("url", ["127.0.0.1/secret-path", "https:/127.0.0.1/secret-path"])
@pytest.mark.parametrize("is_json", [False, True])
def test_a_url_with_a_mistyped_scheme_is_not_quoted(url, is_json):
    with pytest.raises(InputError, match="--alerts must be") as raised:
        SinkTarget(url, is_json, is_for_alerts=True)
    assert not find_secrets(str(raised.value))


def test_a_target_shows_only_the_origin(create_receiver):
    receiver = create_receiver()
    target = SinkTarget(receiver.url.replace("http", "HTTP"), is_for_alerts=True)
    assert (target.name, target.sink_id) == (receiver.origin, "webhook")
    assert not find_secrets(repr(target))


def test_other_options_refuse_a_webhook(create_receiver, run_command):
    result = run_command("simulate", "--to", create_receiver().url, status=2)
    assert "only --alerts can post" in result.stderr
    assert not find_secrets(result.stderr)


def test_a_run_posts_its_alerts_and_gives_its_shards_no_secret(
    create_receiver, run_command, write_file, monkeypatch
):
    def record_config(pool, config):
        payloads.append(pickle.dumps(config).decode("latin-1"))
        return start_shard(pool, config)

    start_shard, payloads = WorkerPool.start_shard, []
    monkeypatch.setattr(WorkerPool, "start_shard", record_config)
    receiver = create_receiver(respond_in_turn(503, 200, 500)).start_listening()
    path = write_file(to_site_csv(INCIDENT_LINKS))
    result = run_command("run", path, *HOURLY_EWMA, "--key", "site", "--alerts", receiver.url)
    assert sort_by_key(receiver.accepted_alerts) == compute_expected_alerts(is_keyed=True)
    assert len(set(receiver.accepted_keys)) == len(receiver.accepted)
    assert payloads
    assert not find_secrets("".join([*payloads, result.stdout, result.stderr]))


def test_a_dead_receiver_costs_a_run_without_a_state_no_output(
    create_receiver, run_command, write_file, monkeypatch, tmp_path
):
    monkeypatch.setattr(sink, "DRAIN_TIMEOUT_S", 0.05)
    arguments = "run", write_file(to_csv(INCIDENT_LINKS)), *HOURLY_EWMA
    result = run_command(*arguments, "--to", "out.csv", "--alerts", create_receiver().url, status=1)
    [path] = tmp_path.glob("undelivered-alerts-*.jsonl")
    assert path.name in result.stderr
    assert read_alerts(path) == compute_expected_alerts()
    assert (tmp_path / "out.csv").read_text() == run_command(*arguments).stdout


def test_kills_repeat_only_the_alert_in_flight(
    create_receiver, start_process, run_command, write_file, tmp_path
):
    def accept_one_alert(request):
        return 200 if permits.acquire(blocking=False) else receiver.hang_until_closed(request)

    receiver, expected = create_receiver(accept_one_alert), compute_expected_alerts()
    arguments = "run", write_file(to_csv(INCIDENT_LINKS)), *HOURLY_EWMA, "--state", "state"
    arguments += "--to", "out.csv", "--alerts", receiver.url
    receiver.start_listening()
    for kill_count in (1, 2):
        permits, process = threading.Semaphore(), start_process(*arguments)
        process.wait_until(lambda count=kill_count: len(receiver.requests) >= 2 * count)
        process.force_kill()
        assert not find_secrets(process.log + read_state_text(tmp_path / "state"))
    receiver.create_response = lambda request: 200
    run_command(*arguments)
    assert receiver.accepted_alerts == expected
    assert receiver.requests[1].key == receiver.requests[2].key == receiver.accepted_keys[1]


def test_forget_erases_a_name_from_the_alerts_of_a_killed_run(
    create_receiver, start_server, run_command, write_file, tmp_path
):
    dead, receiver = create_receiver(), create_receiver().start_listening()
    arguments = "run", write_file(to_csv(select_hours(0, 96))), *HOURLY_EWMA, "--state", "state"
    arguments += "--to", "out.csv", "--alerts"
    process, client = start_server(*arguments, dead.url, "--follow")
    process.wait_until(lambda: client.get("/api/status").json()["alerts"] >= 2)
    pages = [client.get(path).text for path in ("/api/status", "/metrics")]
    assert not find_secrets("".join([*pages, process.log]))
    process.force_kill()
    outbox_files = (tmp_path / "state").glob("outbox*")
    assert any(b"host0" in path.read_bytes() for path in outbox_files)
    run_command("forget", "host0", "--state", "state")
    assert not find_files_with_node("host0", tmp_path / "state")
    run_command(*arguments, receiver.url)
    first = receiver.accepted_alerts[0]
    assert first == compute_expected_alerts()[0] | {"u": None, "v": None}
    assert not any(b"host0" in request.body for request in receiver.requests)


def test_sigterm_waits_only_briefly_and_keeps_the_alerts(create_receiver, start_process, tmp_path):
    process = start_process("run", "-", *HOURLY_EWMA, "--alerts", create_receiver().url)
    process.write_stdin(to_csv(select_hours(0, 80)))
    process.wait_for_log("retrying")
    process.process.terminate()
    assert process.process.wait(sink.DRAIN_TIMEOUT_S - 1) == 1, process.log
    [path] = tmp_path.glob("undelivered-alerts-*.jsonl")
    assert read_alerts(path)[0] == compute_expected_alerts()[0]
