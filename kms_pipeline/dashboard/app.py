"""Serves the page, its data and plotly's script."""

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from kms_pipeline.dashboard.board import Board
from kms_pipeline.dashboard.page import as_json, live_page, plotly_script
from kms_pipeline.spec.errors import KmsError, UsageError
from kms_pipeline.warehouse.connection import Warehouse

# A site that points its own name at loopback must not read rejected rows through a visitor's browser.
_HOSTS = ["localhost", "127.0.0.1", "[::1]"]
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
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=_HOSTS)],
    )
