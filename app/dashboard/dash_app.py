"""The Dash app. It has one callback for a page and one for a part of it; assets/navigation.js tells them the URL."""

import gzip
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import flask
from dash import ALL, ClientsideFunction, Dash, Input, Output, dcc, html

from stallscope.app import views
from stallscope.app.dashboard import api, pages
from stallscope.app.dashboard.address import Address
from stallscope.app.dashboard.components import to_dash
from stallscope.app.dashboard.guard import Guard
from stallscope.app.dashboard.state import State

# Dash insists on an absolute prefix. This one is swapped for a relative one in the index page.
_ROOT = "/stallscope-root/"
_SMALLEST_COMPRESSED = 4096


class _RelativeDash(Dash):
    def interpolate_index(self, *_: str, **parts: str) -> str:
        page: str = super().interpolate_index(**parts)  # type: ignore[no-untyped-call]
        for root in (_ROOT, _ROOT.replace("/", r"\u002f")):
            page = page.replace(root, "./")
        return page.replace("{%root%}", "../" * (flask.request.path.count("/") - 1) or "./")


def create(state: State, token: str) -> Guard:
    server = flask.Flask(__name__, static_folder=None)
    server.register_blueprint(api.routes(state))
    server.add_url_rule("/_assets/views/<any('style.css', 'copy.js'):name>", view_func=_shared_with_the_report)
    server.after_request(_compressed)
    app = _RelativeDash(
        __name__,
        server=server,  # type: ignore[arg-type]
        title="stallscope",
        update_title="",
        index_string=(files(__package__) / "index.html").read_text(encoding="utf-8"),
        assets_folder=str(Path(__file__).with_name("assets")),
        assets_url_path="_assets",
        routes_pathname_prefix="/",
        requests_pathname_prefix=_ROOT,
        suppress_callback_exceptions=True,
        serve_locally=True,
        enable_mcp=False,
    )
    app.layout = html.Div([dcc.Store(id="page-url"), dcc.Store(id="region-url"), html.Div(id="page")])

    @app.callback(Output("page", "children"), Input("page-url", "data"), prevent_initial_call=True)
    def show_page(asked: dict[str, Any]) -> html.Div:
        content = to_dash(pages.whole_page(state, Address.parse(str(asked["url"]))))
        return html.Div(content, key=str(asked["serial"]))  # a new key gives the controls their new values

    @app.callback(Output("region", "children"), Input("region-url", "data"), prevent_initial_call=True)
    def show_region(asked: dict[str, Any]) -> object:
        return to_dash(pages.page_region(state, Address.parse(str(asked["url"]))))

    for function, source in (
        ("start", Input("page", "id")),
        ("follow", Input({"chart": ALL}, "clickData")),
        ("zoom", Input({"chart": ALL}, "relayoutData")),
    ):
        app.clientside_callback(ClientsideFunction("stallscope", function), source)  # type: ignore[no-untyped-call]
    policy = (
        f"default-src 'self'; script-src 'self' {' '.join(app.csp_hashes())}; style-src 'self' 'unsafe-inline'; "
        "img-src 'self' data: blob:; base-uri 'self'; form-action 'self'; frame-ancestors 'self'"
    )
    return Guard(server, token, policy)


def _shared_with_the_report(name: str) -> flask.Response:
    return flask.send_from_directory(Path(views.__file__).parent, name)


def _compressed(response: flask.Response) -> flask.Response:
    """The app is often used through an ssh tunnel, and plotly.js alone is 5 MB."""
    if response.direct_passthrough or not flask.request.accept_encodings["gzip"]:
        return response
    if len(data := response.get_data()) >= _SMALLEST_COMPRESSED:
        is_library = flask.request.path.startswith("/_dash-component-suites/")
        response.set_data(_compressed_once(data) if is_library else gzip.compress(data, 1))
        response.headers.update({"Content-Encoding": "gzip", "Vary": "Accept-Encoding"})
    return response


@lru_cache(maxsize=32)
def _compressed_once(data: bytes) -> bytes:
    return gzip.compress(data, 1)
