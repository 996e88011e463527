"""The HTML and the colours that tensors, tapes and models share in a notebook. All text is escaped here."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape
from typing import Final

#: The fill and the outline of each kind. They are light, and carry their own ink, so they suit any theme.
VARIABLE: Final = ("#d6e8fb", "#2f6fb3")
CONSTANT: Final = ("#eeeeee", "#8a8a8a")
INK: Final = "#1a1a1a"


def card(kind: str, colours: tuple[str, str], details: str, body: str) -> str:
    """Preformatted text, under a badge and a line of details."""
    fill, outline = colours
    badge = f"background:{fill};color:{INK};border:1px solid {outline};border-radius:4px;padding:0 6px"
    return (
        f'<div><span style="{badge}">{escape(kind)}</span> {escape(details)}'
        f'<pre style="margin:6px 0">{escape(body)}</pre></div>'
    )


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table that keeps the indentation of its cells, and scrolls if it is long."""

    def row(tag: str, cells: Sequence[str]) -> str:
        opening = f'<{tag} style="text-align:left;white-space:pre-wrap">'
        return f"<tr>{''.join(f'{opening}{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    body = "".join(row("td", cells) for cells in rows)
    return (
        '<div style="max-height:40em;overflow:auto"><table style="table-layout:auto">'
        f"<thead>{row('th', headings)}</thead><tbody>{body}</tbody></table></div>"
    )
