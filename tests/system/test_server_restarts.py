"""A restarted server shows what it showed before, except the nodes that were erased."""

import json
from functools import partial

import pytest

import streampred
from support.incidents import HOURLY_EWMA, select_hours
from support.server_views import (
    assert_view_is_reached,
    read_first_event,
    read_keyed_views,
    read_view,
)
from support.sites import HOUR, HOURLY, KEYED_LINKS, SITES, to_keyed_csv
from support.streams import find_files_with_node, to_csv

LATENESS_S = 60  # the default for hourly windows
STATE = "--state", "state", "--to", "out.csv"
# Each hour also has a new guest, so that unlisted pairs keep linking.
LINKS = sorted(
    [(t, f"person-{u}", f"person-{v}") for t, u, v in SITES["lyon"]]
    + [(hour * HOUR + 90, f"guest-{hour}", f"person-p{hour % 5}") for hour in range(30)]
)
LISTED, UNLISTED = ("person-p1", "person-p2"), ("person-p1", "stranger")
LISTED_REASONS, UNLISTED_PAIR = (
    "/api/explain {} {}".format(*LISTED),
    "/api/pair {} {}".format(*UNLISTED),
)
SITE_PAIRS = [("p1", "p2"), ("p1", "stranger")]


def select_links(first_hour, stop_hour, links=LINKS):
    return [link for link in links if first_hour * HOUR <= link[0] < stop_hour * HOUR]


def wait_for_links(process, client, links, **parameters):
    """Wait until the view has all of a stream's `links`, up to the watermark."""
    watermark = links[-1][0] - LATENESS_S
    waiting_count = sum(t > watermark for t, _, _ in links)
    expected = {"links": len(links), "waiting": waiting_count, "start": watermark // HOUR * HOUR}

    def has_links():
        stream = client.get("/api/status", params=parameters).json().get("stream") or {}
        return expected.items() <= stream.items()

    process.wait_until(has_links)


def wait_for_end(process, client):
    process.wait_until(lambda: client.get("/api/status").json()["state"] == "ended")


def read_person_view(client):
    return read_view(client, [LISTED, UNLISTED])


@pytest.fixture
def groups_path(write_file):
    rows = "".join(f"person-p{index},team{index // 4}\n" for index in range(12))
    return write_file("node,group\n" + rows, "groups.csv")


def test_service_keeps_its_view_through_a_kill_a_stop_and_an_erasure(
    start_server, run_command, groups_path, tmp_path
):
    options = "--window", "1h", "--horizon", "3h", "--groups", groups_path, "--idle", "1d", *STATE
    process, client = start_server("serve", *options)
    process.wait_until(lambda: client.get("/ready").is_success)
    for first_hour, stop_hour in (0, 20), (20, 29.5):
        rows = [{"t": t, "u": u, "v": v} for t, u, v in select_links(first_hour, stop_hour)]
        client.post("/api/links", json=rows).raise_for_status()
    wait_for_links(process, client, select_links(0, 29.5))
    expected, event = read_person_view(client), read_first_event(client)
    assert len(expected["/api/scores"]["tp"]) == len(expected["/api/weights"]["time"]) == 28
    assert len(expected[LISTED_REASONS]["history"]["appeared"]) == 28
    assert len(expected[LISTED_REASONS]["reasons"]) == 6
    assert expected[UNLISTED_PAIR]["probability"] > 0
    assert len(expected["/api/horizon"]["start"]) == 3
    assert expected["/api/groups"]["rows"][0]["upper"] > 0

    process.force_kill()
    for _ in "from the journal", "from a checkpoint":
        process, client = start_server("serve", *options)
        assert_view_is_reached(partial(read_person_view, client), expected)
        assert read_first_event(client) == event
        process.stop_gracefully()

    assert "person-p7" in json.dumps(expected)
    run_command("forget", "person-p7", "--state", "state")
    assert not find_files_with_node("person-p7", tmp_path / "state")
    process, client = start_server("serve", *options)
    process.wait_until(lambda: client.get("/api/forecast").is_success)
    view = read_person_view(client)
    assert "person-p7" not in json.dumps(view)
    assert view["/api/scores"] == expected["/api/scores"]
    assert view[LISTED_REASONS]["history"] == expected[LISTED_REASONS]["history"]
    assert len(view[LISTED_REASONS]["reasons"]) == 6
    assert view[UNLISTED_PAIR]["probability"] > 0
    assert view["/api/groups"]["rows"][0]["upper"] > 0
    erased = client.get("/api/explain", params={"u": "person-p7", "v": "person-p8"}).json()
    assert not any(erased["history"]["predicted"] + erased["history"]["appeared"])


def test_growing_file_gives_the_view_of_one_served_run(
    start_server, run_command, write_file, tmp_path
):
    def serve_links(links, *options):
        process, client = start_server("run", write_file(to_csv(links)), "--window", "1h", *options)
        wait_for_end(process, client)
        view = read_person_view(client)
        process.stop_gracefully()
        return view

    expected = serve_links(LINKS, "--to", "expected.csv")
    run_command("run", write_file(to_csv(select_links(0, 5.5))), "--window", "1h", *STATE)
    first_view = serve_links(select_links(0, 5.5), *STATE)  # which reads nothing new
    assert first_view["/api/status"]["stream"]["windows"] == 5
    assert first_view[LISTED_REASONS]["reasons"]
    run_command("run", write_file(to_csv(select_links(0, 20.5))), "--window", "1h", *STATE)
    view = serve_links(LINKS, *STATE)

    for path in "/api/status", "/api/forecast", "/api/network", UNLISTED_PAIR:
        assert view[path] == expected[path]
    assert view[LISTED_REASONS]["reasons"] == expected[LISTED_REASONS]["reasons"]
    # The history starts with the window that was open when the state was first served.
    history, expected_history = (item[LISTED_REASONS]["history"] for item in (view, expected))
    assert history == {name: column[4:] for name, column in expected_history.items()}
    assert view["/api/scores"]["tp"] == expected["/api/scores"]["tp"][4:]


def test_alerts_survive_a_kill_and_obey_an_engines_erasure(start_server, tmp_path):
    arguments = "run", "-", *HOURLY_EWMA, "--alerts", "alerts.jsonl", "--idle", "1d", *STATE
    process, client = start_server(*arguments)
    process.write_stdin(to_csv(links := select_hours(0, 118)))
    wait_for_links(process, client, links)
    expected = read_view(client, [("host0", "peer0")])
    statuses = [alert["status"] for alert in expected["/api/alerts"]["alerts"]]
    assert set(statuses) == {"open", "resolved"}
    assert "host1" in json.dumps(expected["/api/alerts"])
    process.force_kill()
    for _ in "from the journal", "from a checkpoint":
        process, client = start_server(*arguments)
        assert_view_is_reached(partial(read_view, client, [("host0", "peer0")]), expected)
        process.stop_gracefully()

    engine = streampred.Engine.load(tmp_path / "state")
    engine.forget("host1")
    engine.save(tmp_path / "state")
    assert not find_files_with_node("host1", tmp_path / "state")


def test_every_key_keeps_its_view_through_a_kill_and_a_lost_worker(start_server):
    def send_hours(first_hour, stop_hour):
        rows = [row for row in KEYED_LINKS if first_hour * HOUR <= row[1] < stop_hour * HOUR]
        process.write_stdin(to_keyed_csv(rows))
        for key, links in SITES.items():
            wait_for_links(process, client, select_links(0, stop_hour, links), key=key)
        return read_keyed_views(client, SITE_PAIRS)

    arguments = "run", "-", *HOURLY, "--idle", "1d", *STATE
    process, client = start_server(*arguments)
    expected = send_hours(0, 20)
    assert all(expected[f"{key} /api/explain p1 p2"]["history"]["start"] for key in SITES)
    process.force_kill()

    process, client = start_server(*arguments, "--workers", 2)
    assert_view_is_reached(partial(read_keyed_views, client, SITE_PAIRS), expected)
    assert read_first_event(client, key="7")["start"] == expected["7 /api/forecast"]["start"]
    process.find_workers()[0].kill()
    expected = send_hours(20, 30)
    assert "was lost" in process.log
    for key in "lyon", "oslo":
        starts = expected[f"{key} /api/explain p1 p2"]["history"]["start"]
        assert starts == expected[f"{key} /api/scores"]["start"] == [*range(HOUR, 29 * HOUR, HOUR)]
    process.stop_gracefully()

    process, client = start_server(*arguments)
    assert_view_is_reached(partial(read_keyed_views, client, SITE_PAIRS), expected)
    process.stop_gracefully()


def test_retired_key_is_absent_and_a_key_that_returned_is_new(start_server, write_file):
    path = write_file(to_keyed_csv(KEYED_LINKS))
    arguments = "run", path, *HOURLY, "--model", "linear", "--retire", "5h", *STATE
    process, client = start_server(*arguments)
    wait_for_end(process, client)
    expected = read_keyed_views(client, SITE_PAIRS)
    assert set(client.get("/api/keys").json()) == SITES.keys() - {"7"}
    assert expected["São Paulo /api/scores"]["start"][0] == 27 * HOUR
    process.stop_gracefully()
    process, client = start_server(*arguments)
    assert_view_is_reached(partial(read_keyed_views, client, SITE_PAIRS), expected)
