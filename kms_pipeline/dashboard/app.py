"""Serves the page, its data and plotly's script."""

from ipaddress import ip_address

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from kms_pipeline.dashboard.board import Board
from kms_pipeline.dashboard.page import as_json, live_page, plotly_script
from kms_pipeline.spec.errors import KmsError, UsageError
from kms_pipeline.sql.connection import Warehouse

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def create_app(warehouse: Warehouse, dagster_url: str | None = None) -> Starlette:
    """It connects on the first request for data, so it starts while the warehouse is down."""
    html = live_page(warehouse.project, dagster_url)

    def page(_request: Request) -> Response:
        return HTMLResponse(html, headers=_HEADERS)

    def plotly(_request: Request) -> Response:
        return FileResponse(plotly_script(), media_type="text/javascript")

    def data(request: Request) -> Response:
        try:
            with warehouse.session() as session:
                found = Board(session, warehouse.project).read(request.path_params["name"])
        except KmsError as error:
            return JSONResponse(
                {"error": str(error)}, 404 if isinstance(error, UsageError) else 503, _HEADERS
            )
        return Response(as_json(found), media_type="application/json", headers=_HEADERS)

    return Starlette(
        routes=[Route("/", page), Route("/plotly.js", plotly), Route("/data/{name:path}", data)],
        middleware=[Middleware(_by_local_names_only)],
    )


def _by_local_names_only(app: ASGIApp) -> ASGIApp:
    """A site that points its own name at loopback must not read rejected rows through a visitor's browser."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        answer = app
        if scope["type"] == "http" and _is_loopback((scope.get("server") or [""])[0]):
            name = Request(scope).url.hostname or ""
            if name not in ("localhost", "0.0.0.0") and not _is_loopback(name):
                answer = PlainTextResponse("On loopback, open the dashboard as localhost or 127.0.0.1.", 400)
        await answer(scope, receive, send)

    return guarded


def _is_loopback(address: str) -> bool:
    try:
        return ip_address(address).is_loopback
    except ValueError:
        return False
