"""The one HTML page: bare for the server, or with all its data as the offline report."""

import gzip
import hashlib
import json
from base64 import b64encode
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment

from kms_pipeline.dashboard.board import Board
from kms_pipeline.spec.project import Project
from kms_pipeline.sql.connection import Warehouse

_ASSETS = Path(__file__).parent / "assets"
_SHARED = ("elements", "periods", "data", "charts", "alerts", "grid")
_SCRIPTS = (*_SHARED, "overview", "day", "workflow", "subtopic", "contents", "growth", "trace", "navigation")


def plotly_script() -> Path:
    return Path(str(files("plotly") / "package_data" / "plotly.min.js"))


def as_json(value: object) -> bytes:
    return json.dumps(value, default=str, separators=(",", ":"), allow_nan=False).encode()


def live_page(project: Project, dagster_url: str | None) -> str:
    return _render(project, dagster_url, {}, "'self'", "'self'")


def offline_report(warehouse: Warehouse, days: int, dagster_url: str | None = None) -> str:
    """Each part is packed by itself, and unpacked when a view asks for it. Base64 can hold no markup."""
    with warehouse.session() as session:
        board = Board(session, warehouse.project, days)
        parts = {name: as_json(board.read(name)) for name in board.names()}
    parts["plotly.js"] = plotly_script().read_bytes()
    packed = {name: b64encode(gzip.compress(part, 6, mtime=0)).decode() for name, part in parts.items()}
    return _render(warehouse.project, dagster_url, packed, "blob:", "'none'")


def _render(
    project: Project, dagster_url: str | None, packed: dict[str, str], scripts: str, data: str
) -> str:
    script = '"use strict";\n' + "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    checksum = b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return (
        Environment(autoescape=True)
        .from_string(_asset("page.html"))
        .render(
            project=project.root.name,
            dagster_url=(dagster_url or "").rstrip("/"),
            # The browser itself then refuses any other script, and any request to another host.
            policy=f"default-src 'none'; script-src 'sha256-{checksum}' {scripts}; connect-src {data}; "
            "style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'",
            style=_asset("style.css"),
            script=script,
            packed=packed,
        )
    )


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text("utf-8")
