"""The dashboard shows only the data of the selected key, and only with the right token."""

import re
import time
from urllib.parse import quote

from playwright.sync_api import expect

from ports import find_free_port
from support.dashboard import ignore_console_errors, open_dashboard
from support.sites import to_json_lines, to_keyed_csv

KEYED_PERSISTENCE = "--window", "1h", "--model", "persistence", "--key", "site", "--to", "out.csv"
LYON_LINKS = [("lyon", t, "amelie", "bastien") for t in range(0, 5 * 3600, 600)]
LYON_NAMES = re.compile("amelie|bastien")


def show_lyon_pair(page):
    page.locator("#top-pairs tbody tr", has_text="amelie").click()
    expect(page.locator("#pair-title")).to_have_text("amelie and bastien")
    expect(page.locator("#selected-node")).to_contain_text(LYON_NAMES)


def test_data_is_shown_only_with_the_current_token(start_process, page, write_file):
    url = f"http://{(address := f'127.0.0.1:{find_free_port()}')}/"
    arguments = "run", write_file(to_keyed_csv(LYON_LINKS)), *KEYED_PERSISTENCE, "--serve", address
    process = start_process(*arguments, "--token", "100%")
    process.wait_for_log("serving on")
    state = page.locator("#state")
    open_dashboard(page, url)
    expect(page.locator("#banner")).to_have_text("This server requires a token.")
    page.goto(f"{url}#token=100%")  # the same document, as when the address is pasted
    expect(state).to_have_text("Ended")
    assert "token" not in page.url
    show_lyon_pair(page)

    process.stop_gracefully()
    token = 'a%41"%zz'  # its raw form is also the encoding of another token
    start_process(*arguments, "--token", token)
    expect(state).to_have_text("Unauthorized")
    assert not re.search("amelie|bastien|lyon|links.csv", page.content())
    page.fill("#token", token)
    page.keyboard.press("Enter")
    expect(state).to_have_text("Ended")
    expect(page.locator("#login")).to_be_hidden()

    for fragment in (token, quote(token)):
        show_lyon_pair(page)
        page.goto(f"{url}?key=lyon#token=%")
        expect(page.locator("#banner")).to_contain_text("The token is invalid")
        assert not LYON_NAMES.search(page.content())
        page.goto(f"{url}?key=lyon#token={fragment}")
        expect(state).to_have_text("Ended")
    page.reload()
    expect(state).to_have_text("Ended")
    ignore_console_errors(page, "Failed to load resource")


def test_a_change_of_key_leaves_nothing_of_the_previous_key(start_server, page):
    process, client = start_server("run", "-", *KEYED_PERSISTENCE)
    oslo_links = [("oslo", t, "erik", "freya") for t in (1, 2, 3)]
    process.write_stdin(to_json_lines(*LYON_LINKS, *oslo_links, ("oslo", "never", "a", "b")))
    process.wait_until(lambda: client.get("/api/status").json()["keys"] == 2)
    open_dashboard(page, f"{client.base_url}?key=nowhere")
    expect(page.locator("#banner")).to_contain_text("There is no key 'nowhere'")
    expect(page.locator("#key option")).to_have_text(["Choose a key", "lyon", "oslo"])
    assert not LYON_NAMES.search(page.content())

    page.select_option("#key", "lyon")
    show_lyon_pair(page)
    expect(page.locator("#tiles")).to_contain_text(f"{len(LYON_LINKS)} in total")
    expect(page.locator("#run-title")).to_have_text("Whole run, all 2 keys")
    expect(page.locator("#run-counts")).to_contain_text("Rejected1invalid rows in the whole run")

    held_routes = []
    page.route(re.compile("api/.*key=lyon"), lambda route: held_routes.append(route))
    with page.expect_request(re.compile("api/nodes")):
        page.fill("#search", "amel")
    page.select_option("#key", "oslo")
    assert not LYON_NAMES.search(page.content())
    for route in held_routes:
        route.continue_()
    expect(page.locator("#top-pairs")).to_have_text("There is no forecast yet.")
    expect(page.locator("#tiles")).to_contain_text("3 in total")
    assert not LYON_NAMES.search(page.content())
    assert page.url.endswith("?key=oslo")
    ignore_console_errors(page, "404")


def test_a_held_link_is_counted_for_its_key(start_server, page):
    process, client = start_server("serve", *KEYED_PERSISTENCE)
    process.wait_until(lambda: client.get("/ready").is_success)
    links = [[1_729_641_600 + 600 * index, "a", "b", "one"] for index in range(30)]
    client.post("/api/links", json=[*links, [1_729_660_000, "c", "d", "two"]])
    process.wait_until(lambda: client.get("/api/status").json()["keys"] == 2)
    open_dashboard(page, f"{client.base_url}?key=two")
    expect(page.locator("#banner")).to_contain_text("1 link has been received for this key")
    expect(page.locator("#tiles")).to_contain_text("1 in total, 1 held")
    expect(page.locator("#run-counts")).to_contain_text("31 links in the whole run")
    expect(page.locator("#summary")).to_contain_text("UTC")


def test_a_restart_clears_a_paused_page_which_then_waits_for_links(
    start_process, run_command, page
):
    url = f"http://{(address := f'127.0.0.1:{find_free_port()}')}/"
    options = "--window", "1h", "--model", "persistence", "--to", "out.csv", "--state", "state"
    process = start_process("serve", *options, "--serve", address)
    process.wait_for_log("serving on")
    open_dashboard(page, url)
    expect(page.locator("#state")).to_have_text("Waiting")
    links = [[t, u, "bastien"] for t in range(0, 6 * 3600, 600) for u in ("amelie", "claire")]
    page.request.post(f"{url}api/links", data=links)
    show_lyon_pair(page)
    page.click("#pause")
    process.stop_gracefully()
    assert run_command("forget", "amelie", "--state", "state").returncode == 0
    start_process("serve", *options, "--serve", address)
    expect(page.locator("#top-pairs td.text")).to_have_text(["bastien", "claire"])
    assert "amelie" not in page.content()
    state = page.locator("#state")
    expect(state).to_have_text(re.compile("Waiting|Stalled"))
    assert page.request.get(f"{url}api/status").json()["stream"]["restored"]
    page.request.post(f"{url}api/links", data=[[6 * 3600 - 1, "claire", "bastien"]])
    expect(state).to_have_text("Live")
    ignore_console_errors(page, "net::ERR_")


def test_a_retired_key_is_reported_and_the_list_follows_its_replacement(start_server, page):
    options = "--window", "1s", "--model", "persistence", "--key", "site", "--idle", "1s"
    process, client = start_server("serve", *options, "--retire", "4s")
    process.wait_until(lambda: client.get("/ready").is_success)

    def post_link(key):
        client.post("/api/links", json={"site": key, "t": time.time(), "u": key, "v": "hub"})
        page.wait_for_timeout(100)

    def post_until_listed(key):
        process.wait_until(lambda: post_link(key) or client.get("/api/keys").json() == [key])

    open_dashboard(page, client.base_url)
    # The first requests of the panels have no key, so they must precede the first link.
    expect(page.locator("#verdict")).to_contain_text("No window has been scored yet")
    process.wait_until(lambda: post_link("lyon") or page.locator("#top-pairs td").count())
    page.evaluate("Object.defineProperty(document, 'hidden', {value: true, configurable: true})")
    post_until_listed("oslo")  # the hidden page does not poll, so it never sees two keys
    page.evaluate("delete document.hidden")
    options = page.locator("#key option")
    process.wait_until(
        lambda: post_link("oslo") or options.all_inner_texts() == ["Choose a key", "oslo"]
    )
    expect(page.locator("#banner")).to_contain_text("The key 'lyon' was retired")
    expect(page.locator("#content")).to_be_hidden()
    ignore_console_errors(page, "404")
