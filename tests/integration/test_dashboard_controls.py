"""Every control works by keyboard, survives a new forecast, and passes axe-core."""

import pytest
from playwright.sync_api import expect

from support import accessibility
from support.dashboard import open_dashboard, wait_for_charts
from support.dashboard_stream import HOUR_COUNT, RUN_OPTIONS, generate_links, write_inputs
from support.html_injection import to_json_lines

GET_FOCUS_SCRIPT = """() => {
    const element = document.activeElement;
    return [[...document.querySelectorAll("*")].indexOf(element), element.closest("[id]")?.id];
}"""


@pytest.fixture
def advance_forecast(start_server, page, tmp_path):
    """Opens the dashboard of a live run, and returns a function that closes one more window."""
    write_inputs(tmp_path, [])
    process, client = start_server("run", "-", *RUN_OPTIONS, "--lateness", "0")
    process.write_stdin(to_json_lines(generate_links(range(HOUR_COUNT))))

    def get_window_count():
        return (client.get("/api/status").json()["stream"] or {}).get("windows")

    process.wait_until(lambda: get_window_count() == HOUR_COUNT - 2)
    open_dashboard(page, client.base_url)
    expect(page.locator("#period")).to_contain_text("2024-10-27 08:00")
    wait_for_charts(page, "network", "matrix", "horizon", "groups", "alert-counts", "weights")
    expect(page.locator("#recommendations tbody tr")).to_have_count(8)
    hours = iter(range(HOUR_COUNT, 2 * HOUR_COUNT))

    def advance_forecast():
        window_count = get_window_count()
        process.write_stdin(to_json_lines(generate_links([next(hours)])))
        process.wait_until(lambda: get_window_count() > window_count)
        return window_count + 1

    return advance_forecast


def list_tab_stops(page):
    """Press Tab until the focus leaves the page, and return the nearest id of each stop."""
    page.locator("#pause").focus()
    stops = {}
    while not page.evaluate("document.activeElement === document.body"):
        index, nearest_id = page.evaluate(GET_FOCUS_SCRIPT)
        assert index not in stops, f"Tab returned to {nearest_id}"
        stops[index] = nearest_id
        page.keyboard.press("Tab")
    return list(stops.values())


def wait_for_polls(page):
    """Wait until the page has had the time to draw a new forecast."""
    for _ in range(4):
        page.wait_for_event("response", lambda response: "api/status" in response.url)


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def assert_keyboard_access(page):
    assert {
        *("network", "top-pairs", "horizon", "groups", "alerts", "search", "matches", "neighbours"),
        *("new-only", "matrix", "totals", "f-scores", "weights"),
    } <= set(list_tab_stops(page))

    title = page.locator("#pair-title")
    for panel in ("top-pairs", "network", "matrix", "neighbours", "alerts"):
        page.locator(f"#{panel} [tabindex='0']").first.focus()
        press_keys(page, "ArrowDown", "ArrowRight", "Enter")
        expect(title).to_be_focused()
        expect(title).to_be_in_viewport()
        page.keyboard.press("Escape")
        expect(title).to_be_hidden()
        expect(page.locator(f"#{panel} :focus")).to_have_count(1)

    page.locator("#search").focus()
    page.keyboard.type("l")
    expect(page.locator("#matches button")).to_have_count(4)
    press_keys(page, "Tab", "Tab", "Space")
    node = page.locator("#matches button:focus").inner_text()
    expect(page.locator("#selected-node")).to_have_text(f"Node: {node}")
    partners = page.locator("#recommendations tbody tr").first
    first_partner = partners.locator("td").first.inner_text()
    page.locator("#new-only").press("Space")
    expect(page.locator("#recommendations")).not_to_contain_text(first_partner)


def assert_updates_keep_interaction(page, advance_forecast):
    def wait_for_windows(window_count):
        expect(page.locator("#verdict")).to_contain_text(f"Over {window_count} windows")

    for selector in ("#top-pairs [tabindex='0']", "#matches button", "#matrix [tabindex='0']"):
        page.locator(selector).first.focus()
        _, focused_id = page.evaluate(GET_FOCUS_SCRIPT)
        section = page.locator("section", has=page.locator(f"#{focused_id}"))
        section.evaluate("section => section.scrollIntoView()")
        section_top = section.bounding_box()["y"]
        wait_for_windows(advance_forecast())
        assert page.evaluate(GET_FOCUS_SCRIPT)[1] == focused_id
        assert section.bounding_box()["y"] == pytest.approx(section_top, abs=1)

    row = page.locator("#top-pairs tbody tr").nth(3)
    row.hover()
    page.mouse.down()
    pair = " and ".join(row.locator("td.text").all_inner_texts())
    window_count = advance_forecast()
    wait_for_polls(page)
    page.mouse.up()
    expect(page.locator("#pair-title")).to_have_text(pair)
    wait_for_windows(window_count)

    page.locator("#pause").press("Enter")
    expect(page.locator("#pause")).to_have_text("Resume")
    advance_forecast()
    wait_for_polls(page)
    wait_for_windows(window_count)
    page.keyboard.press("Enter")
    wait_for_windows(window_count + 1)


def test_controls_work_by_keyboard_survive_updates_and_pass_axe(page, advance_forecast):
    assert_keyboard_access(page)
    assert_updates_keep_interaction(page, advance_forecast)
    expect(page.locator("#pair")).to_be_visible()
    page.evaluate("document.querySelectorAll('details').forEach((item) => item.open = true)")
    accessibility.assert_accessible(page)
