"""Who may ask: WSGI middleware in front of every route. Other users of a login node can reach its loopback too."""

import hashlib
import hmac
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING
from urllib.parse import quote, urlencode, urlsplit

from werkzeug import Request, Response
from werkzeug.utils import redirect

from stallscope.app.dashboard.address import RUN_PAGE, TASK_PAGE

if TYPE_CHECKING:
    from _typeshed.wsgi import StartResponse, WSGIApplication, WSGIEnvironment

# A proxy may pass its path prefix on or strip it, so a route is known by its end.
_ROUTE = re.compile(rf"/(?:(?P<deep>{RUN_PAGE}|{TASK_PAGE})|(?:_dash-|_api/|_assets/).*|)\Z")
_SIGN_IN = """<!DOCTYPE html><html lang="en"><meta charset="utf-8"><title>stallscope</title>
<meta name="color-scheme" content="light dark"><link rel="icon" href="data:,">
<body style="font: 15px system-ui; max-width: 32em; margin: 20vh auto"><h1>stallscope</h1>
<p>Open the URL that <code>stallscope serve</code> printed, or enter the token from it.</p>
<form><input name="token" type="password" aria-label="Token" autofocus size="36"> <button>Open</button></form>"""


class Guard:
    def __init__(self, app: "WSGIApplication", token: str, policy: str) -> None:
        self._app, self._proof = app, _proof(token)
        self._headers = {
            "Content-Security-Policy": policy,
            "X-Content-Type-Options": "nosniff",
            "Referrer-Policy": "same-origin",
        }

    def __call__(self, environ: "WSGIEnvironment", start_response: "StartResponse") -> Iterable[bytes]:
        response = self._answer(Request(environ))
        response.headers.update(self._headers)
        response.headers.setdefault("Cache-Control", "no-store")
        return response(environ, start_response)

    def _answer(self, request: Request) -> Response:
        # Cookies do not tell ports apart, and one user may run two servers.
        cookie = f"stallscope-{request.environ['SERVER_PORT']}"
        token = request.args.get("token") or request.headers.get("Authorization", "").partition(" ")[2]
        has_token = hmac.compare_digest(_proof(token), self._proof)
        if not has_token and not hmac.compare_digest(request.cookies.get(cookie, "").encode(), self._proof.encode()):
            return Response(_SIGN_IN, 401, {"WWW-Authenticate": "Bearer"}, mimetype="text/html")
        if request.method not in ("GET", "HEAD") and _is_from_elsewhere(request):
            return Response("Another origin may not post here.\n", 403)
        if not (route := _ROUTE.search(request.path)):
            return redirect(f"./{quote(request.path.rpartition('/')[2])}/?{urlencode(request.args)}".rstrip("?"))
        signs_in = has_token and "token" in request.args
        if signs_in and route["deep"]:  # the cookie's path is that of the page that sets it
            query = urlencode({name: value for name, value in request.args.items() if name != "token"})
            onward = urlencode({"token": token, "next": f"{quote(route['deep'])}?{query}".rstrip("?")})
            return redirect(f"{'../' * route['deep'].count('/')}?{onward}", 303)
        response = Response.from_app(self._app, request.environ | {"PATH_INFO": route[0].encode().decode("latin-1")})
        if signs_in and route[0] == "/":
            response.set_cookie(cookie, self._proof, path=None, httponly=True, samesite="Lax")
        return response


def _proof(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _is_from_elsewhere(request: Request) -> bool:
    """Another port of this host is elsewhere too, though the browser sends it the cookie."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site != "same-origin"
    origin = request.headers.get("Origin")
    own = [request.headers.get("Host"), request.headers.get("X-Forwarded-Host", "").split(",")[0].strip()]
    try:
        return origin is not None and urlsplit(origin).netloc not in filter(None, own)
    except ValueError:
        return True
