"""The dashboard's states and notices, from the start of a run to each kind of outage."""

import re
import signal
import time

from playwright.sync_api import expect

from brokers import encode_links
from support import drawn_charts, html_injection
from support.dashboard import (
    ignore_console_errors,
    open_dashboard,
    retry_assertions,
    wait_for_charts,
    wait_until_live,
)
from support.live import TEN_SECOND_PERSISTENCE, encode_times


def write_hours(process, hour_count, first_hour):
    links = html_injection.generate_links(hour_count, first_hour)
    process.write_stdin(html_injection.to_json_lines(links))


def write_link(process, *link):
    process.write_stdin(html_injection.to_json_lines([link]))


def assert_history_length(page, window_count):
    assert len(drawn_charts.read_series(page.locator("#history"))["actual"]) == window_count


def test_the_dashboard_follows_a_run_from_start_to_disconnection(start_server, page):
    process, client = start_server(
        "run", "-", "--window", "1h", "--lateness", "0", "--to", "out.csv"
    )
    open_dashboard(page, client.base_url)
    banner = page.locator("#banner")
    expect(banner).to_contain_text("No links have been received from standard input")
    write_hours(process, 1, first_hour=0)
    expect(banner).to_contain_text("first window closes, at 0 d 01:00")
    expect(page.locator("#verdict")).to_contain_text("No window has been scored yet")
    write_hours(process, 9, first_hour=1)
    wait_until_live(process, page, lambda: write_link(process, 10 * 3600 - 1, "ann", "bob"))
    expect(page.locator("#period")).to_contain_text("0 d 09:00 to 0 d 10:00")
    expect(page.locator("#verdict")).to_contain_text(re.compile("Over 8 windows.*persistence"))
    expect(page.locator(".off-note:visible code:first-child")).to_have_text(
        ["--horizon", "--groups FILE", "--alerts SINK", "--rank"]
    )
    expect(page.locator("#new-only")).to_be_hidden()
    expect(page.locator("#weight-terms")).to_contain_text("How often the pair has been active")

    first_row = page.locator("#top-pairs tbody tr").first
    expect(first_row.locator("td.text")).to_have_text(sorted(html_injection.NODE_IDS[:2]))
    first_row.click()
    expect(page.locator("#pair-title")).to_contain_text(html_injection.IMAGE_PAYLOAD)
    retry_assertions(assert_history_length, page, 8)
    expect(page.locator("#contributions tbody tr")).to_have_count(6)
    expect(page.locator("#reason-terms dt")).to_have_count(6)

    page.fill("#search", "AN ")
    expect(page.locator("#selected-node")).to_have_text("Node: ann")
    expect(page.locator("#neighbours td").first).to_have_text("bob")
    page.locator("#neighbours td").first.click()
    expect(page.locator("#pair-title")).to_have_text("ann and bob")
    page.fill("#search", "unseen")
    expect(page.locator("#neighbours")).to_contain_text("No known node")

    write_hours(process, 1, first_hour=10)
    retry_assertions(assert_history_length, page, 9)
    assert not page.locator("main img, main a, main script").count()
    assert not page.errors

    process.stop_gracefully()
    expect(page.locator("#state")).to_have_text("Disconnected")
    ignore_console_errors(page, "net::ERR_")


def test_the_demo_shows_every_panel_and_an_alert(start_server, page):
    process, client = start_server("demo")
    process.wait_until(lambda: client.get("/api/status").json()["alerts"], timeout_s=300)
    open_dashboard(page, client.base_url)
    expect(page.locator("#state")).to_have_text("Live")
    wait_for_charts(page, "network", "horizon", "groups", "alert-counts", "matrix")
    expect(page.locator("#clocks tbody tr").first).to_be_visible()
    expect(page.locator("#recommendations tbody tr")).to_have_count(8)
    assert not page.locator(".off").count()
    expect(page.locator("#period")).not_to_have_text(page.locator("#period").inner_text())
    ignore_console_errors(page, "503")  # a busy run does not answer for recommendations
    process.stop_gracefully(signal.SIGINT)


def test_the_panels_of_a_refresh_show_one_forecast(start_server, page):
    options = "--window", "1h", "--lateness", "0", "--model", "persistence", "--to", "out.csv"
    process, client = start_server("run", "-", *options)

    def write_hour(hour):
        links = [(hour * 3600 + t, f"u{hour}", f"v{hour}") for t in range(0, 3600, 600)]
        process.write_stdin(html_injection.to_json_lines(links))

    for hour in range(3):
        write_hour(hour)
    process.wait_until(lambda: client.get("/api/forecast?start=7200").is_success)
    held_routes = []
    page.route(re.compile("api/network"), lambda route: held_routes.append(route))
    with page.expect_request(re.compile("api/network.*view_id=")):
        open_dashboard(page, client.base_url)
    for _ in range(3):
        page.wait_for_event("response", lambda response: "api/status" in response.url)
    assert page.inner_text("#top-pairs") == ""  # it waits for the network
    write_hour(3)
    process.wait_until(lambda: client.get("/api/forecast?start=10800").is_success)
    page.unroute_all()  # which releases the held request
    expect(page.locator("#top-pairs td.text")).to_have_text(["u2", "v2"])
    assert drawn_charts.read_network(page.locator("#network"))["nodes"].keys() == {"u2", "v2"}


def test_rejected_rows_and_a_stopped_feed_are_explained(start_server, page):
    fields = "--time", "t", "--source", "u", "--target", "v"
    process, client = start_server("run", "-", "--window", "2s", "--model", "persistence", *fields)
    open_dashboard(page, client.base_url)
    state, banner = page.locator("#state"), page.locator("#banner")
    process.write_stdin('{"t": "day 1", "u": "a", "v": "b"}\n' * 5)
    expect(state).to_have_text("Rejecting rows")
    expect(banner).to_contain_text("rejected its last 5 rows")
    [reason] = client.get("/api/status").json()["reject_reasons"]
    expect(banner).to_contain_text(reason["reason"])
    expect(page.locator("#reject-reasons td")).to_have_text([reason["reason"], "5"])

    def send_link():
        write_link(process, time.time(), "a", "b")

    wait_until_live(process, page, send_link)
    expect(banner).to_contain_text("The latest forecast has expired")
    expect(state).to_have_attribute("data-tone", "bad")
    wait_until_live(process, page, send_link)


def test_a_slow_clock_and_a_node_outside_the_forecast_can_be_found(start_server, page):
    process, client = start_server("run", "-", "--window", "1h", "--model", "persistence")
    links = [(t, "Müller", "Zoë") for t in (1, 2, 3)]
    for t in range(3600, 4 * 3600, 20):
        links.append((t, f"p{t % 7}", f"q{t % 11}"))
        links += [(t - 600, "slow", f"q{t % 11}")] * (t % 100 == 0)
    process.write_stdin(html_injection.to_json_lines(links))
    open_dashboard(page, client.base_url)
    expect(page.locator("#period")).to_contain_text("0 d 03:00 to")
    expect(page.locator("#clocks td.text")).to_have_text(["slow", "10 min behind"])
    for text, node in (("zoe", "Zoë"), ("Müller ", "Müller")):
        page.fill("#search", text)
        expect(page.locator("#selected-node")).to_have_text(f"Node: {node}")
        expect(page.locator("#neighbours")).to_contain_text("in no pair of this forecast")


def test_a_kafka_outage_is_reported_until_it_ends(start_server, page, kafka):
    url = kafka.get_url(topic := kafka.create_topic())
    process, client = start_server("run", url, "--window", "1h", "--model", "persistence")
    kafka.send_values(topic, encode_times(*range(0, 5 * 3600, 600)))
    open_dashboard(page, client.base_url)
    wait_until_live(process, page, lambda: kafka.send_values(topic, encode_times(5 * 3600 - 1)))
    kafka.stop_process(signal.SIGTERM)  # a killed broker restarts only after its session timeout
    try:
        expect(page.locator("#state")).to_have_text("Source down")
        expect(page.locator("#banner")).to_contain_text(f"{url} is unreachable")
        expect(page.locator("#top-pairs td.text")).to_have_text(["a", "b"])
    finally:
        kafka.start_process()  # later tests share this broker
    kafka.send_values(topic, encode_links((t, "c", "d") for t in range(5 * 3600, 7 * 3600, 600)))
    expect(page.locator("#top-pairs td.text")).to_have_text(["c", "d"])
    wait_until_live(process, page, lambda: kafka.send_values(topic, encode_times(7 * 3600 - 1)))


def test_a_sink_outage_is_reported_until_it_ends(start_server, page, mosquitto):
    broker = mosquitto()
    url = broker.get_url("out")
    process, client = start_server("run", "-", *TEN_SECOND_PERSISTENCE, "--to", url)
    process.write_stdin("t,u,v\n1,a,b\n2,a,b\n12,a,b\n")
    process.wait_until(lambda: client.get("/ready").is_success)
    broker.stop_process()
    process.write_stdin("22,a,b\n")
    process.wait_until(lambda: client.get("/api/status").json()["blocked_sink"] == url)
    response = client.get("/ready")
    assert (response.status_code, "a sink has been blocked" in response.text) == (503, True)
    assert "streampred_sink_up 0" in client.get("/metrics").text
    page.goto(str(client.base_url))
    expect(page.locator("#state")).to_have_text("Sink blocked")
    expect(page.locator("#banner")).to_contain_text(url)
    page.close()
    broker.start_process()
    process.wait_until(lambda: client.get("/ready").is_success)
    assert "streampred_sink_up 1" in client.get("/metrics").text
