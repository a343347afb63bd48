"""Serves the page, its data, plotly's script, `/health` and `/metrics`."""

import time
from ipaddress import ip_address

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from kms_pipeline.dashboard.board import Board
from kms_pipeline.dashboard.monitoring import metrics_text, read_health
from kms_pipeline.dashboard.page import as_json, live_page, plotly_script
from kms_pipeline.dashboard.trace import trace_route
from kms_pipeline.spec.errors import KmsError, UsageError
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.state.ticks import GRACE_SECONDS

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def create_app(
    warehouse: Warehouse, dagster_url: str | None = None, *, with_sensors: bool = False
) -> Starlette:
    """It connects on the first request for data, so it starts while the warehouse is down.

    `with_sensors` says that the caller also starts the sensors. They get some time for their first tick.
    """
    project, html, started = warehouse.project, live_page(warehouse.project, dagster_url), time.monotonic()

    def is_starting() -> bool:
        return with_sensors and time.monotonic() < started + GRACE_SECONDS

    def page(_request: Request) -> Response:
        return HTMLResponse(html, headers=_HEADERS)

    def plotly(_request: Request) -> Response:
        return FileResponse(plotly_script(), media_type="text/javascript")

    def data(request: Request) -> Response:
        try:
            with warehouse.session() as session:
                board = Board(session, project, sensors_are_starting=is_starting())
                found = board.read(request.path_params["name"])
        except KmsError as error:
            return JSONResponse(
                {"error": str(error)}, 404 if isinstance(error, UsageError) else 503, _HEADERS
            )
        return Response(as_json(found), media_type="application/json", headers=_HEADERS)

    def health(_request: Request) -> Response:
        try:
            with warehouse.session() as session:
                found = read_health(session, project, sensors_are_due=with_sensors and not is_starting())
        except KmsError as error:
            found = {"status": "failing", "error": str(error), "warehouse": False, "sensors": {}}
        return JSONResponse(found, 503 if found["error"] else 200, _HEADERS)

    def metrics(_request: Request) -> Response:
        try:
            with warehouse.session() as session:
                text = metrics_text(Board(session, project).situation)
        except KmsError:  # The metric kms_warehouse_up reports it, and /health gives the error.
            text = metrics_text(None)
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4, headers=_HEADERS)

    routes = {
        "/": page,
        "/plotly.js": plotly,
        "/data/{name:path}": data,
        "/health": health,
        "/metrics": metrics,
    }
    return Starlette(
        routes=[Route(path, answer) for path, answer in routes.items()] + [trace_route(warehouse, _HEADERS)],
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
