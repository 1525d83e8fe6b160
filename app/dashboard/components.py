"""Elements as Dash components."""

from dash import dcc, html
from dash.development.base_component import Component

from stallscope.app.charts.style import CONFIG
from stallscope.app.views.elements import Chart, Content, Node, flattened

_PROPERTIES = {"class": "className"}


def to_dash(content: Content) -> list[Component | str]:
    return [_component(node) for node in flattened(content)]


def _component(node: Node) -> Component | str:
    if isinstance(node, str):
        return node
    if isinstance(node, Chart):
        height = {"height": f"{node.figure.layout.height}px"}
        graph = dcc.Graph(id={"chart": node.name}, figure=node.figure, config=CONFIG, style=height)  # type: ignore[arg-type]
        return html.Div(graph, style=height)  # the page has its full height before plotly is loaded
    properties = {_PROPERTIES.get(name, name): value for name, value in node.attributes.items()}
    if node.tag == "input":
        return dcc.Input(autoComplete="off", spellCheck=False, **properties)  # type: ignore[arg-type]
    made: Component = getattr(html, node.tag.capitalize())(to_dash(node.children) or None, **properties)
    return made
