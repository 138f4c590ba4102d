"""Accessibility checks of a page, with axe-core."""

from pathlib import Path

import browsing

_AXE_PATH = Path(__file__).with_name("axe-core") / "axe.min.js"
_VIEWPORTS = browsing.PHONE_VIEWPORT, {"width": 1280, "height": 900}
_LIST_VIOLATIONS = """async () => {
  const { violations } = await axe.run({ resultTypes: ["violations"], preload: false });
  return violations.filter(({ impact }) => ["serious", "critical"].includes(impact))
    .flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`));
}"""
_WAIT_FOR_FRAMES = """async () => {
  for (let index = 0; index < 3; index++) await new Promise(requestAnimationFrame);
}"""


def resize_page(page, viewport):
    """Set the viewport, and wait until the charts have been redrawn."""
    page.set_viewport_size(viewport)
    page.evaluate(_WAIT_FOR_FRAMES)


def assert_accessible(page):
    """Assert no serious violation or horizontal overflow, at both widths and in both schemes."""
    page.evaluate(_AXE_PATH.read_text())  # unlike a script element, this is exempt from the CSP
    original_viewport, violations = page.viewport_size, []
    for viewport in _VIEWPORTS:
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            resize_page(page, viewport)
            messages = page.evaluate(_LIST_VIOLATIONS)
            if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
                messages.append("the page scrolls horizontally")
            violations += [f"{viewport['width']} px, {scheme}: {text}" for text in messages]
    page.emulate_media(color_scheme="light")
    resize_page(page, original_viewport)
    assert not violations, "\n".join(violations)
