"""The Swagger UI page at /docs."""

import json

from support import accessibility, html_injection

TOKEN = "s3cret"


def open_operation(page, path):
    operation = page.locator(".opblock", has=page.get_by_role("heading", name=path))
    operation.locator(".opblock-summary-control").press("Enter")
    return operation


def execute_operation(operation):
    """Send the operation's request, and return the locator of the response's body."""
    operation.get_by_role("button", name="Execute").press("Enter")
    return operation.locator(".live-responses-table .highlight-code pre")


def test_api_page_works_with_a_token_behind_a_path_prefix(start_server, page):
    process, client = start_server(
        "serve", "--window", "1h", "--model", "persistence", "--token", TOKEN
    )
    client.headers["Authorization"] = f"Bearer {TOKEN}"
    process.wait_until(lambda: client.get("/ready").is_success)
    links = [dict(zip("tuv", link, strict=True)) for link in html_injection.generate_links(60)]
    client.post("/api/links", json=links).raise_for_status()
    process.wait_until(
        lambda: (client.get("/api/status").json()["stream"] or {}).get("windows", 0) > 55
    )

    def remove_prefix(route):
        if "/prefix/" not in route.request.url:
            page.errors.append(f"{route.request.url} is outside the prefix")
        route.continue_(url=route.request.url.replace("/prefix/", "/"))

    page.route("**/*", remove_prefix)
    page.goto(str(client.base_url.join("/prefix/docs")))
    page.wait_for_selector(".opblock")
    page.errors[:] = [error for error in page.errors if "401" not in error]
    page.fill("#token", TOKEN)
    page.press("#token", "Enter")
    page.locator("#login").wait_for(state="hidden")

    scores = execute_operation(open_operation(page, "/api/scores")).inner_text()
    assert len(scores) > 4000
    assert json.loads(scores)["appeared"][:3] == [26, 27, 28]

    pair = open_operation(page, "/api/pair")
    pair.get_by_label("u", exact=True).fill(html_injection.IMAGE_PAYLOAD)
    pair.get_by_label("v", exact=True).fill(html_injection.SCRIPT_PAYLOAD)
    assert json.loads(execute_operation(pair).inner_text())["u"] == html_injection.IMAGE_PAYLOAD

    with page.expect_event("requestfailed", lambda request: request.url.endswith("/api/events")):
        events = execute_operation(open_operation(page, "/api/events")).inner_text()
    assert "event: forecast" in events

    pair.get_by_role("button", name="Expand all").first.click()

    page.route("**/api/pair?*", lambda route: route.abort())
    execute_operation(pair)
    pair.get_by_text("Failed to fetch").wait_for()
    assert "200" not in pair.locator(".live-responses-table").inner_text()
    page.errors[:] = [error for error in page.errors if "ERR_FAILED" not in error]

    posting = open_operation(page, "/api/links")
    posting.locator(".responses-wrapper").wait_for()
    assert not posting.get_by_role("button", name="Execute").count()
    assert TOKEN not in page.content()
    accessibility.assert_accessible(page)

    page.evaluate("location.hash = '#token=invalid'")
    page.locator("#login").wait_for()
    page.locator(".live-responses-table").first.wait_for(state="detached")
    page.errors[:] = [error for error in page.errors if "401" not in error]
