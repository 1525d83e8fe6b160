"""Labelled fields of a form."""

from collections.abc import Mapping

from stallscope.app.views.elements import Element, el


def text_box(label: str, name: str, value: str, placeholder: str = "", look: str = "") -> Element:
    return el(f"label{look}", el("span", label), el("input", name=name, value=value, placeholder=placeholder))


def choice(label: str, name: str, options: Mapping[str, str], chosen: str) -> Element:
    entries = (el("option", text, value=value, selected=value == chosen) for value, text in options.items())
    return el("label", el("span", label), el("select", entries, name=name))
