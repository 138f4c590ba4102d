"""Headless Chromium, with network access restricted to 127.0.0.1."""

import shutil
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
LAPTOP_VIEWPORT, PHONE_VIEWPORT = {"width": 1366, "height": 900}, {"width": 390, "height": 844}

_LOCAL_URL_PREFIXES = ("http://127.0.0.1:", "file:", "data:", "blob:", "about:")


@contextmanager
def launch_browser():
    arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=arguments)


@contextmanager
def open_monitored_page(browser, **settings):
    """Yield a page whose `errors` lists console errors, dialogs and non-local requests."""
    with closing(browser.new_context(**{"viewport": LAPTOP_VIEWPORT} | settings)) as context:
        page = context.new_page()
        page.set_default_timeout(90_000)
        errors = page.errors = []
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on(
            "dialog", lambda dialog: (errors.append("a script opened a dialog"), dialog.dismiss())
        )
        page.on(
            "request",
            lambda request: (
                request.url.startswith(_LOCAL_URL_PREFIXES) or errors.append(request.url)
            ),
        )
        yield page
