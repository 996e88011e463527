"""How Graphviz draws the boxes and arrows of a tape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Final, NamedTuple

from mushin_py import _display as display
from mushin_py._shapes import format_shape

if TYPE_CHECKING:
    from graphviz import Digraph

_LONGEST_NAME: Final = 40


class Box(NamedTuple):
    identity: str
    #: "operation", "leaf", "constant", "omitted" or "result".
    role: str
    lines: tuple[str, ...]


class Arrow(NamedTuple):
    source: Box
    target: Box
    shape: tuple[int, ...] | None


def draw(arrows: Sequence[Arrow], across: bool) -> Digraph:
    """The graph, from left to right if `across`, and otherwise down the page."""
    import graphviz

    def filled(colours: tuple[str, str], style: str) -> dict[str, str]:
        return {"fillcolor": colours[0], "color": colours[1], "style": style}

    def plain(text: str) -> str:
        text = text if text.isprintable() else repr(text)
        text = text if len(text) <= _LONGEST_NAME else f"{text[:_LONGEST_NAME]}…"
        # Graphviz would read both backslashes and entities.
        return graphviz.escape(text.replace("&", "&amp;"))

    looks = {
        "operation": filled(display.VARIABLE, "filled,rounded"),
        "leaf": filled(display.VARIABLE, "filled,bold"),
        "constant": filled(display.CONSTANT, "filled,dashed"),
        "omitted": {"style": "dotted"},
        "result": {"shape": "plaintext"},
    }
    font = {"fontname": "Helvetica,Arial,sans-serif", "fontsize": "11", "fontcolor": display.INK}
    graph = graphviz.Digraph(
        "tape",
        graph_attr={"rankdir": "LR" if across else "TB", "ranksep": "0.25", "nodesep": "0.2", "pad": "0.1"},
        node_attr={**font, "shape": "box", "height": "0.35", "width": "0.5"},
        edge_attr={**font, "fontsize": "10", "arrowsize": "0.7"},
    )
    for box in dict.fromkeys(box for arrow in arrows for box in (arrow.source, arrow.target)):
        graph.node(box.identity, graphviz.nohtml("\\n".join(map(plain, box.lines))), **looks[box.role])
    for source, target, shape in arrows:
        look = (
            {"color": display.CONSTANT[1], "style": "dashed"}
            if source.role == "constant"
            else {"color": display.VARIABLE[1]}
        )
        graph.edge(
            source.identity, target.identity, "" if shape is None else f" {format_shape(shape)} ", **look
        )
    return graph
