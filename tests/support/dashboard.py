"""Waiting for the dashboard, whose panels load independently."""

import time

from playwright.sync_api import expect

TIMEOUT_S = 90

expect.set_options(timeout=TIMEOUT_S * 1000)


def open_dashboard(page, url):
    page.goto(str(url))
    expect(page.locator("#state")).not_to_have_text("Connecting")


def wait_for_charts(page, *panel_ids):
    for panel_id in panel_ids:
        expect(page.locator(f"#{panel_id} .data-table")).to_be_visible()


def wait_until_live(process, page, send_link):
    """Call `send_link` repeatedly, because a feed that stops is soon reported as stalled."""

    def check_state():
        send_link()
        page.wait_for_timeout(100)
        return page.inner_text("#state") == "Live"

    process.wait_until(check_state)


def retry_assertions(check, page, *arguments):
    """Call `check(page, *arguments)` until it passes. After TIMEOUT_S, raise its last error."""
    deadline = time.monotonic() + TIMEOUT_S
    while True:
        try:
            return check(page, *arguments)
        except AssertionError, LookupError, ValueError:
            if time.monotonic() > deadline:
                raise
            page.wait_for_timeout(200)


def ignore_console_errors(page, text):
    """Close `page`, and drop the errors that contain `text`, such as those of failed requests."""
    page.close()
    page.errors[:] = [error for error in page.errors if text not in error]
