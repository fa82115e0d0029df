"""The dashboard as an ASGI application: its routes, its errors and its guards."""

import ipaddress
import re
from collections.abc import Callable
from typing import Any

from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tracefleet.connections import Connections
from tracefleet.web.api import Api, json_response
from tracefleet.web.cache import Answer
from tracefleet.web.history import HistoryPages
from tracefleet.web.pages import Pages, StillReading, page
from tracefleet.web.sources import Sources
from tracefleet_shared.errors import InputError, TracefleetError, UnreachableError
from tracefleet_shared.render.pages import PACKAGE
from tracefleet_shared.store import MissingError

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; frame-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
_STATIC: list[str | tuple[str, str]] = [("tracefleet.report", "static"), (PACKAGE, "static")]
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:\[\]]+))(?::\d+)?")
_STATUSES = ((MissingError, 404), (InputError, 400), (UnreachableError, 503))
_TITLES = {400: "That cannot be shown", 404: "Not found", 503: "Not available just now"}


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _guarded(app: ASGIApp, loopback: bool) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        # A web page could otherwise point a name of its own at 127.0.0.1, and read the lab.
        host = _HOST.fullmatch(Headers(scope=scope).get("host", "").lower())
        if loopback and not (host and is_loopback(host[1] or host[2])):
            refusal = "This dashboard answers only to localhost and loopback addresses.\n"
            await PlainTextResponse(refusal, 403)(scope, receive, with_headers)
        else:
            await app(scope, receive, with_headers)

    return guard


def _error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, dict(error.headers or {})
    else:
        status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 500)
        message, headers = str(error), {"Retry-After": "2"} if status == 503 else {}
    if request.url.path.startswith("/api/"):
        response = json_response({"error": message}, status)
    elif isinstance(error, StillReading):
        response = page(request, "error.html", title="One moment", message=message)
    else:
        title = _TITLES.get(status, "Something went wrong")
        response = page(request, "error.html", status=status, title=title, message=message)
    response.headers.update(headers)
    return response


def dashboard(connections: Connections, metrics: Callable[[], bytes], *, loopback: bool) -> ASGIApp:
    sources = Sources(connections)

    def health(_: Request) -> Response:
        answers: dict[str, Answer[Any]] = {
            "redis": sources.live(),
            "store": sources.store_reachable(),
        }
        down = {
            name: str(answer.error or "no answer yet")
            for name, answer in answers.items()
            if answer.error or answer.value is None
        }
        return json_response(dict.fromkeys(answers, "ok") | down, 503 if down else 200)

    routes = [
        *Pages(sources).routes(),
        *HistoryPages(sources).routes(),
        Mount("/api/v1", routes=Api(sources.for_programs()).routes()),
        Mount("/static", StaticFiles(packages=_STATIC)),
        Route("/healthz", health),
        Route("/metrics", lambda _: Response(metrics(), media_type="text/plain")),
    ]
    handlers = {TracefleetError: _error, HTTPException: _error}
    app = Starlette(routes=routes, exception_handlers=handlers)
    app.state.sources = sources
    return _guarded(app, loopback)
