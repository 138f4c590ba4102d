"""Renders a report document as one self-contained HTML page."""

import base64
import functools
import gzip
import hashlib
import json
from html import escape
from pathlib import Path
from typing import Any

_STATIC_DIRECTORY = Path(__file__).with_name("static")
# Longer data is compressed.
_MAX_PLAIN_JSON_BYTES, _MAX_PLAIN_NOTEBOOK_JSON_BYTES = 1_000_000, 50_000
# The files of static/charts. The top-level code of each uses only those before it.
_CHART_MODULES = (
    "numbers",
    "times",
    "elements",
    "colours",
    "views",
    "tables",
    "cursor",
    "frame",
    "zoom",
    "time_series",
    "forecast_charts",
    "curves",
    "bars",
    "matrix",
    "network",
    "exports",
)


@functools.cache
def get_chart_script() -> str:
    """Return D3 and the chart code as one script, whose globals are those of `exports.js`."""
    paths = ["d3/d3.min.js", *(f"charts/{name}.js" for name in _CHART_MODULES)]
    source = "\n".join(map(_read_static_file, paths))
    notice = "Includes D3 (https://d3js.org), copyright Mike Bostock, under the ISC licence."
    return f'// {notice}\n(() => {{\n"use strict";\n{source}}})();\n'


def render_html(document: dict[str, Any]) -> str:
    """Return a page that embeds `document` as JSON, and the scripts that draw it."""
    return _render_page(document, _MAX_PLAIN_JSON_BYTES)


def render_iframe(document: dict[str, Any]) -> str:
    """Return the page in a sandboxed iframe, which isolates it from the enclosing notebook."""
    page = _render_page(document, _MAX_PLAIN_NOTEBOOK_JSON_BYTES)
    return (
        f'<iframe sandbox="allow-scripts" srcdoc="{escape(page)}"'
        ' title="streampred report" style="width: 100%; height: 720px; border: 0"></iframe>'
    )


def _render_data(document: dict[str, Any], max_plain_bytes: int) -> str:
    data = json.dumps(document, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
    if len(data) <= max_plain_bytes:
        return f'<script type="application/json" id="document">{data}</script>'
    data = base64.b64encode(gzip.compress(data.encode(), mtime=0)).decode()
    return f'<script type="text/plain" id="document" data-encoding="gzip">{data}</script>'


def _read_static_file(path: str) -> str:
    return (_STATIC_DIRECTORY / path).read_text("utf-8")


def _render_page(document: dict[str, Any], max_plain_bytes: int) -> str:
    scripts = get_chart_script(), _read_static_file("report.js")
    digests = (hashlib.sha256(script.encode()).digest() for script in scripts)
    policy = "default-src 'none'; style-src 'unsafe-inline'; script-src " + " ".join(
        f"'sha256-{base64.b64encode(digest).decode()}'" for digest in digests
    )
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f"<title>{escape(document['title'])}</title>"
        f"<style>{_read_static_file('style.css')}</style></head><body>"
        + _render_data(document, max_plain_bytes)
        + "".join(f"<script>{script}</script>" for script in scripts)
        + "</body></html>\n"
    )
