"""`kms up` and `kms worker`: the processes that load unattended."""

import os
import signal
import socket
import sys
import threading
from contextlib import ExitStack, closing, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kms_pipeline.cli.arguments import ProjectOption
from kms_pipeline.spec.errors import KmsError, UsageError

if TYPE_CHECKING:
    from kms_pipeline.defs.services import Services
    from kms_pipeline.spec.project import Project

app = typer.Typer()

_POLL_SECONDS = 1  # between checks of the services and of the spec's files


@app.command()
def up(
    project: ProjectOption = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port of Dagster's UI.")] = 3000,
    dashboard_port: Annotated[int, typer.Option(min=1, max=65535, help="The port of the dashboard.")] = 3001,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Neither page has a login.")
    ] = "127.0.0.1",
) -> None:
    """Load each day when it is due: start Dagster's UI and daemon, and the dashboard."""
    from kms_pipeline.defs.services import Services

    if port == dashboard_port:
        raise UsageError(f"--port and --dashboard-port are both {port}. Give each its own.")
    stopping = threading.Event()
    with ExitStack() as stack:
        listening = stack.enter_context(_listen(host, dashboard_port, "--dashboard-port"))
        _listen(host, port, "--port").close()
        loaded = _ready_project(project)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: stopping.set())
        url = _url(host, port)
        print("Starting Dagster...", flush=True)
        services = Services(loaded, host, port, url)
        stack.callback(_record_stop, loaded)
        stack.callback(services.stop)
        dashboard = stack.enter_context(closing(_Dashboard(loaded, listening, url)))
        spec = _spec_files(loaded.root)
        while not services.have_ended and not services.answer() and not stopping.wait(_POLL_SECONDS):
            pass
        if not services.have_ended and not stopping.is_set():
            print(
                f"Dagster:   {url}\nDashboard: {_url(host, dashboard_port)}\nCtrl-C stops both.", flush=True
            )
        while not stopping.wait(_POLL_SECONDS):
            if services.have_ended:
                raise KmsError("Dagster has ended by itself. Its output above should say why.")
            if spec != (spec := _spec_files(loaded.root)):
                _follow_spec(loaded.root, services, dashboard)
    print("Stopped. A workflow that was loading has rolled back, and runs again after the next start.")


@app.command()
def worker(
    project: ProjectOption = None,
    runs: Annotated[int, typer.Option(min=1, help="How many runs it takes at once.")] = 1,
) -> None:
    """Take the runs that `kms up` hands out through KMS_BROKER_URL, on this or another machine."""
    from kms_pipeline.defs.services import environment

    if not os.environ.get("KMS_BROKER_URL"):
        raise UsageError(
            "Name the broker in KMS_BROKER_URL, such as redis://host:6379/0, here and for kms up."
        )
    os.environ.update(environment(_ready_project(project)))
    from kms_pipeline.defs.workers import serve_runs

    print("Waiting for runs. Ctrl-C stops once those under way have ended.", flush=True)
    serve_runs(runs)


def _ready_project(given: Path | None) -> "Project":
    """Reports a wrong spec, a wrong setting or an outage in one message. Dagster would print a traceback."""
    from kms_pipeline.defs.home import tick_seconds
    from kms_pipeline.defs.storage import ProjectStorage
    from kms_pipeline.hub.own_topics import without_hub_topics
    from kms_pipeline.spec.project import load_project
    from kms_pipeline.sql.connection import Warehouse
    from kms_pipeline.state.migrations import migrate

    if os.environ.get("KMS_BROKER_URL") and not find_spec("dagster_celery"):
        raise UsageError(
            "KMS_BROKER_URL needs the extra 'celery'. In the checkout of kms-pipeline, run: pip install '.[celery]'"
        )
    tick_seconds()
    project = without_hub_topics(load_project(given))
    with closing(Warehouse(project)) as warehouse, warehouse.session() as session:
        migrate(session)
    ProjectStorage(project.root)
    return project


def _record_stop(project: "Project") -> None:
    from kms_pipeline.sql.connection import Warehouse
    from kms_pipeline.state.ticks import record_stop

    # In an outage, the screens conclude the same a few minutes later, from the missing ticks.
    with suppress(KmsError), closing(Warehouse(project)) as warehouse, warehouse.session() as session:
        record_stop(session)


def _listen(host: str, port: int, option: str) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (")[0]
        raise KmsError(
            f"Cannot listen on port {port} of {host}: {reason}. "
            f"Is kms up running already? If not, choose another port with {option}."
        ) from None


def _url(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _spec_files(root: Path) -> dict[Path, bytes]:
    files = {}
    for path in [root / "kms.yaml", *(root / "topics").glob("[!.]*.y*ml")]:
        try:
            files[path] = path.read_bytes()
        except OSError:
            continue
    return files


def _follow_spec(root: Path, services: "Services", dashboard: "_Dashboard") -> None:
    from kms_pipeline.hub.own_topics import without_hub_topics
    from kms_pipeline.spec.project import load_project

    try:
        dashboard.show(without_hub_topics(load_project(root)))
    except KmsError as error:
        print(f"{error}\nNothing loads until the spec is fixed.", file=sys.stderr, flush=True)
        return
    done = services.reload()
    print("The spec has changed, and " + ("is in effect." if done else "needs a restart."), flush=True)


class _Dashboard:
    """Serves the dashboard from a thread, always for the newest valid spec."""

    def __init__(self, project: "Project", listening: socket.socket, dagster_url: str) -> None:
        import uvicorn

        self._dagster_url, self._warehouses = dagster_url, ExitStack()
        self.show(project)
        config = uvicorn.Config(self._answer, interface="asgi3", lifespan="off", log_level="warning")
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listening],), daemon=True)
        self._thread.start()

    def show(self, project: "Project") -> None:
        from kms_pipeline.dashboard import create_app
        from kms_pipeline.sql.connection import Warehouse

        self._warehouses.close()
        self._app = create_app(
            self._warehouses.enter_context(closing(Warehouse(project))), self._dagster_url, with_sensors=True
        )

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join(5)
        self._warehouses.close()

    async def _answer(self, scope: Any, receive: Any, send: Any) -> None:
        await self._app(scope, receive, send)
