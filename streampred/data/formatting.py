"""Formatting of values for terminal and HTML tables."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape


def format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3f}"
    if isinstance(value, int):
        return f"{value:,}"
    text = "" if value is None else str(value)
    return text if text.isprintable() else ascii(text)  # prevents terminal escape injection


def render_html_table(caption: str, rows: Sequence[Mapping[str, object]]) -> str:
    """Return `rows` as an HTML table for a notebook, with MathJax disabled inside it."""
    head = _render_row("th", rows[0]) if rows else ""
    body = "".join(_render_row("td", row.values()) for row in rows)
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(caption)}</p>'
        f"<table><thead>{head}</thead><tbody>{body}</tbody></table></div>"
    )


def _render_row(tag: str, values: Iterable[object]) -> str:
    return (
        "<tr>"
        + "".join(f"<{tag}>{escape(format_cell(value))}</{tag}>" for value in values)
        + "</tr>"
    )
