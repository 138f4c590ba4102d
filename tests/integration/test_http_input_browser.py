"""A page in Chromium can post links only if it comes from the service itself."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

import browsing
from brokers import wait_until

# The first key makes it valid JSON as a text/plain form too, which sends NAME=VALUE.
BODY_PARTS = '{"x": "', '", "links": [[1, "a", "b"], [2, "c", "d"], [3, "e", "f"]]}'
BODY = "=".join(BODY_PARTS)
FETCH_SCRIPT = """([url, options, body]) =>
    fetch(url, { method: "POST", body: new Blob([body]), ...options })
        .then((response) => response.status, () => 0)"""
FORM_SCRIPT = """([action, [name, value]]) => {
    const form = Object.assign(document.createElement("form"), { action, method: "post" });
    form.enctype = "text/plain";
    form.append(Object.assign(document.createElement("input"), { name, value }));
    document.body.appendChild(form).submit();
}"""


@pytest.fixture
def other_origin(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_only_a_page_of_the_same_origin_can_post(start_server, browser, other_origin):
    process, client = start_server("serve", "--window", "1h", "--model", "persistence")
    process.wait_until(lambda: client.get("/ready").is_success)
    assert "without --state" in process.log
    url = str(client.base_url.join("/api/links"))
    with browsing.open_monitored_page(browser) as page:
        page.goto(other_origin)
        for options in (
            {"mode": "no-cors"},  # without a content type, so only the origin check refuses it
            {"mode": "no-cors", "referrerPolicy": "no-referrer"},
            {"mode": "no-cors", "headers": {"Content-Type": "text/plain"}},
            {"headers": {"Content-Type": "application/json"}},
        ):
            assert page.evaluate(FETCH_SCRIPT, [url, options, BODY]) == 0
        with page.expect_response(url) as response:
            page.evaluate(FORM_SCRIPT, [url, BODY_PARTS])
        assert response.value.status == 403
        page.wait_for_url(url)

        page.goto(str(client.base_url.join("/docs")))
        expect(page.locator(".opblock-post", has_text="/api/links")).to_be_visible(timeout=90_000)
        own_body = json.dumps([[n, n, -n] for n in range(1, 11)])
        assert page.evaluate(FETCH_SCRIPT, [url, {}, own_body]) == 200
    assert wait_until(lambda: client.get("/api/status").json()["links"]) == 10
