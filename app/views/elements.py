"""The tree. A string in it is always text, so a log can never become markup."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import plotly.graph_objects as go

from stallscope.app.inert import inert


@dataclass(frozen=True)
class Element:
    tag: str
    attributes: Mapping[str, str | bool]
    children: tuple["Element | Chart | str", ...]


@dataclass(frozen=True)
class Chart:
    name: str
    figure: go.Figure


Node = Element | Chart | str
Content = Node | Iterable["Content"] | None


def el(selector: str, *content: Content, **attributes: str | bool | None) -> Element:
    """`el("a.quiet", "text", href=url)`. Underscores in an attribute's name become hyphens."""
    tag, *classes = selector.split(".")
    named = {name.replace("_", "-"): value for name, value in attributes.items() if value not in (None, False)}
    return Element(tag or "div", named | ({"class": " ".join(classes)} if classes else {}), tuple(flattened(content)))


def flattened(content: Content) -> Iterator[Node]:
    if isinstance(content, str):
        yield from [inert(content.expandtabs(8))] if content else []
    elif isinstance(content, Element | Chart):
        yield content
    elif content is not None:
        for part in content:
            yield from flattened(part)


def link(href: str | None, *content: Content, look: str = "") -> Element:
    return el(f"a{look}", *content, href=href) if href else el(f"span{look}", *content)


def card(title: str, *content: Content, note: Content = None) -> Element:
    return el("section.card", el("header", el("h2", title), el("p.note", note) if note else None), *content)


def table(headings: Sequence[str], rows: Iterable[Sequence[Content] | Element], look: str = "") -> Element:
    """A heading that ends in `>` is that of a column of numbers."""
    looks = [".number" * heading.endswith(">") for heading in headings]
    head = el("tr", (el(f"th{kind}", heading.removesuffix(">")) for heading, kind in zip(headings, looks, strict=True)))
    body = (
        row if isinstance(row, Element) else el("tr", (el(f"td{k}", cell) for cell, k in zip(row, looks, strict=True)))
        for row in rows
    )
    return el(".scroll", el(f"table{look}", el("thead", head) if any(headings) else None, el("tbody", body)))


def wide(chart: Chart, pixels: Literal[640, 1100] = 640) -> Element:
    """A chart whose labels would overlap in less room scrolls sideways instead."""
    return el(".scroll", el(f".at-least-{pixels}", chart))


def badge(text: str, look: str = "") -> Element:
    return el(f"span.badge{look}", text)


def command(text: str) -> Element:
    return el("span.command", el("code", text), el("button.copy", "Copy", type="button", data_copy=inert(text)))


def with_commands(text: str) -> Iterator[Node]:
    """What advice puts between backticks can be copied."""
    for number, part in enumerate(text.split("`")):
        yield command(part) if number % 2 else part
