"""Finds a user's Python function. As a program, it is the child process of a `python` workflow."""

import json
import logging
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from importlib import import_module
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.sql.connection import engine_for
from kms_pipeline.sql.session import Session


@dataclass(frozen=True)
class Context:
    """What the function of a `python` workflow gets."""

    day: date
    connection: Connection
    """To the warehouse. What it writes is committed when the function returns, and not if it raises."""
    logger: logging.Logger
    topic: str
    workflow: str


def load_function(name: str, root: Path) -> Callable[..., Any]:
    """Modules are looked for in the project's folder first."""
    module, _, attribute = name.partition(":")
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    try:
        function: Callable[..., Any] = getattr(import_module(module), attribute)
    except Exception as error:
        raise KmsError(f"cannot load {describe_exception(name, error, root)}") from None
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


def _main(name: str) -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s", stream=sys.stdout)
    root, variables = Path.cwd(), os.environ
    try:
        function = load_function(name, root)
        session = Session(engine_for(variables["KMS_WAREHOUSE_URL"]).connect())
        with session.transaction():
            session.run("SET LOCAL TimeZone = :zone", zone=variables["KMS_TIMEZONE"])
            topic, workflow = variables["KMS_TOPIC"], variables["KMS_WORKFLOW"]
            day = date.fromisoformat(variables["KMS_DAY"])
            metrics = function(Context(day, session.connection, logging.getLogger(workflow), topic, workflow))
            session.run("SELECT")  # Fails if the function swallowed an error that has voided its writes.
            Path(variables["KMS_METRICS"]).write_text(
                json.dumps({} if metrics is None else metrics, default=float)
            )
    except Exception as error:
        sys.stdout.flush()
        sys.exit(str(error) if isinstance(error, KmsError) else describe_exception(name, error, root))


if __name__ == "__main__":
    _main(sys.argv[1])
