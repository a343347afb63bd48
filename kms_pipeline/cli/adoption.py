"""`kms adopt`."""

from typing import Annotated

import typer

from kms_pipeline.cli.arguments import ProjectOption, TableArgument
from kms_pipeline.cli.words import count, tell

app = typer.Typer()


@app.command()
def adopt(
    table: TableArgument,
    rows: Annotated[
        str, typer.Option("--from", metavar="SCHEMA.TABLE", help="The table or view with the current rows.")
    ],
    history: Annotated[
        str | None, typer.Option(metavar="SCHEMA.TABLE", help="Their versions, with valid_from and valid_to.")
    ] = None,
    project: ProjectOption = None,
) -> None:
    """Take existing rows, and their history, as the table's state before its start."""
    from kms_pipeline.cli.execution import progress_bar
    from kms_pipeline.runner import adoption
    from kms_pipeline.spec.project import load_project
    from kms_pipeline.sql.connection import Warehouse

    loaded = load_project(project)
    stage = loaded.table(table)
    with progress_bar() as progress:
        raw = loaded.graph(stage.topic.name).layer("raw", stage)
        adopted = adoption.adopt(Warehouse(loaded), raw, rows, history, progress)
    versions = f" with {count(adopted.versions, 'version')}" * bool(adopted.versions)
    tell(
        f"Adopted {count(adopted.rows, 'row')}{versions}. {table} goes on from {raw.start} with: kms run",
        "green",
    )
    for old, new in adopted.moved.items():
        tell(f"Your table {old.label} is now {new.label}, and views and grants have followed it.", "yellow")
