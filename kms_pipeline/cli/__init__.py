"""The `kms` command.

Commands import what is slow to load inside their functions, so that `--help` and `status` stay quick.
"""

import atexit
import gc
import logging
import os
import sys
from typing import Annotated

import typer

from kms_pipeline.cli import (
    adoption,
    backtest,
    database,
    dbt,
    demo,
    drafting,
    hub,
    keys,
    loading,
    reading,
    report,
    up,
    validate,
)
from kms_pipeline.cli.arguments import ProjectOption
from kms_pipeline.cli.memory import reuse_freed_memory
from kms_pipeline.spec.errors import KmsError

app = typer.Typer(
    help="Load deliveries into a PostgreSQL warehouse, in order, and account for every row.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"kms-pipeline {version('kms-pipeline')}")
        raise typer.Exit


@app.callback()
def _choose_project(
    project: ProjectOption = None,
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the release.")
    ] = False,
) -> None:
    if project:
        os.environ["KMS_PROJECT"] = str(project.resolve())


for _commands in (
    demo,
    drafting,
    loading,
    adoption,
    keys,
    up,
    validate,
    reading,
    report,
    backtest,
    dbt,
    database,
    hub,
):
    app.add_typer(_commands.app)


def main() -> None:
    # The pool prints a traceback for a connection that has died. The statement that met it reports the error.
    logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)
    # Arrow's own allocator either keeps about 50 MB of freed batches, or pays for fresh pages with each batch.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    reuse_freed_memory()
    atexit.register(gc.freeze)  # Python would look for garbage among all imports as it exits.
    try:
        app(prog_name="kms")
    except KmsError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
