"""Finds a user's Python function. As a program, it is the child process of a `python` workflow."""

import json
import logging
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.sql.connection import engine_for
from kms_pipeline.sql.session import Session

if TYPE_CHECKING:  # The child process does not read the spec.
    from kms_pipeline.spec.workflows import Workflow


@dataclass(frozen=True)
class Context:
    """What the function of a `python` workflow or of a `fetch` table gets."""

    day: date
    """The period's first day."""
    connection: Connection
    """To the warehouse. A `python` workflow's writes are committed when it returns, and a `fetch`'s never."""
    logger: logging.Logger
    topic: str
    workflow: str
    start: datetime = datetime.min
    end: datetime = datetime.max
    """The period's first moment and the next one's. The defaults are for a Context that a user's test makes."""


def variables_of(workflow: "Workflow", day: date, warehouse_url: str) -> dict[str, str]:
    """The environment in which users' code runs for a period."""
    parameters = workflow.topic.calendar.parameters(day)
    return {
        "KMS_TOPIC": workflow.topic.name,
        "KMS_WORKFLOW": workflow.name,
        **{f"KMS_{name.upper()}": parameters[name].isoformat() for name in ("day", "start", "end")},
        "KMS_TIMEZONE": workflow.topic.timezone,
        "KMS_WAREHOUSE_URL": warehouse_url,
    }


@contextmanager
def open_context(*, commit: bool) -> Iterator[Context]:
    """In the child process: the Context that its environment describes, inside one transaction."""
    variables = os.environ
    session = Session(engine_for(variables["KMS_WAREHOUSE_URL"]).connect())
    with session.transaction(keep=commit):
        session.run("SET LOCAL TimeZone = :zone", zone=variables["KMS_TIMEZONE"])
        topic, workflow = variables["KMS_TOPIC"], variables["KMS_WORKFLOW"]
        day = date.fromisoformat(variables["KMS_DAY"])
        start, end = (datetime.fromisoformat(variables[name]) for name in ("KMS_START", "KMS_END"))
        yield Context(day, session.connection, logging.getLogger(workflow), topic, workflow, start, end)
        session.run("SELECT")  # Fails if the function swallowed an error that has voided its writes.


def load_function(name: str, root: Path) -> Callable[..., Any]:
    """Modules are looked for in the project's folder first."""
    module, _, attribute = name.partition(":")
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    try:
        function: Callable[..., Any] = getattr(import_module(module), attribute)
    except (Exception, SystemExit) as error:
        raise KmsError(
            f"cannot load {describe_exception(name, error, root)}", details=traceback.format_exc()
        ) from error
    return function


def describe_exception(name: str, error: BaseException, root: Path) -> str:
    """One line, with the last place in the user's own files."""
    own = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if Path(frame.filename).is_relative_to(root)
    ]
    own = [frame for frame in own if "site-packages" not in frame.filename]
    place = f" at {Path(own[-1].filename).relative_to(root)}:{own[-1].lineno}" if own else ""
    return f"{name}: {type(error).__name__}{place}: {' '.join(str(error).split())}"


def _call(function: Callable[..., Any], context: Context) -> Any:
    """`sys.exit(0)` counts as a return. Otherwise the step would succeed while its writes were rolled back."""
    try:
        return function(context)
    except SystemExit as end:
        if end.code not in (None, 0):
            raise
        return None


def _main(name: str, traceback_file: str) -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s", stream=sys.stdout)
    root = Path.cwd()
    try:
        function = load_function(name, root)
        with open_context(commit=True) as context:
            metrics = _call(function, context)
            text = json.dumps({} if metrics is None else metrics, default=float)
            Path(os.environ["KMS_METRICS"]).write_text(text)
    except Exception as error:
        sys.stdout.flush()
        Path(traceback_file).write_text(traceback.format_exc(), errors="backslashreplace")
        sys.exit(str(error) if isinstance(error, KmsError) else describe_exception(name, error, root))


if __name__ == "__main__":
    _main(*sys.argv[1:])
