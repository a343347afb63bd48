"""The data of the view Trace. It is read from the archive when someone asks, so a report has none."""

import json
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from kms_pipeline.spec.errors import KmsError, UsageError
from kms_pipeline.spec.project import Project
from kms_pipeline.sql.connection import Warehouse


def trace_route(warehouse: Warehouse, headers: dict[str, str]) -> Route:
    """A POST of JSON: the key then stands in no access log, and another site's page cannot send one."""

    async def answer(request: Request) -> Response:
        try:
            table, key = await _question(request)
            return JSONResponse(await run_in_threadpool(_read_trace, warehouse, table, key), 200, headers)
        except KmsError as error:
            return JSONResponse({"error": str(error)}, 400 if isinstance(error, UsageError) else 503, headers)

    return Route("/trace", answer, methods=["POST"])


async def _question(request: Request) -> tuple[str, str]:
    try:
        is_json = request.headers.get("content-type", "").startswith("application/json")
        asked = await request.json() if is_json else None
    except ValueError:
        asked = None
    match asked:
        case {"table": str(table), "key": str(key)}:
            return table, key
    raise UsageError('Send JSON such as {"table": "shop/customers", "key": "7"}.')


def _read_trace(warehouse: Warehouse, table: str, key: str) -> dict[str, Any]:
    """Values are text, since JavaScript would round a long number."""
    from kms_pipeline.tracing.keys import read_key  # They import Arrow, which is slow.
    from kms_pipeline.tracing.trace import trace

    stage = warehouse.project.table(table)
    with warehouse.session() as session:
        found = trace(session, warehouse.project, stage, read_key(stage, key))
    events = [
        event.to_json() | {"changes": [[name, *map(_text, pair)] for name, pair in event.changes.items()]}
        for event in found.events
    ]
    return {"events": events, "notes": found.notes}


def keyed_tables(project: Project) -> dict[str, list[str]]:
    """Each table that can be traced, with its key."""
    return {
        f"{topic}/{name}": list(table.key)
        for topic, graph in project.graphs.items()
        for name, table in graph.topic.tables.items()
        if table.key
    }


def _text(value: Any) -> str | None:
    if isinstance(value, bool | dict | list):
        return json.dumps(value, ensure_ascii=False)
    return None if value is None else str(value)
