"""`kms demo`: writes the KMS example, loads it, and says what to try next."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from kms_pipeline.cli.words import tell
from kms_pipeline.demo import DEFAULT_DAYS, Example, write_example

app = typer.Typer()


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("kms-demo"),
    days: Annotated[int, typer.Option(metavar="N", help="How many days, ending yesterday.")] = DEFAULT_DAYS,
) -> None:
    """Create the example, a railway's customer management system, and load it."""
    from kms_pipeline.cli.runs import run_due
    from kms_pipeline.spec.project import load_project

    example = write_example(folder, days=days)
    tell(
        f"The example is in {folder}, with synthetic deliveries from {example.first_day} to {example.last_day}."
    )
    project = load_project(folder)
    if project.settings.warehouse:
        tell("It loads into the warehouse that is configured, not into a private cluster.", "yellow")
    status = run_due(project, project.select(None), None, quiet=True)
    if not status:
        _suggest(folder, example)
    raise typer.Exit(status)


def _suggest(folder: Path, example: Example) -> None:
    if example.events:
        tell()
        tell("Planted in the files:")
    for event in example.events:
        tell(f"  {event.day}  {event.table}: {event.text}")
    tell()
    tell("Try next:")
    if not shutil.which("kms"):
        tell(f"  export PATH={shlex.quote(os.fspath(Path(sys.executable).parent))}:$PATH")
    tell(f"  cd {shlex.quote(os.fspath(folder))}")
    for command, why in [
        ("kms status", "the grid of days"),
        ("kms rejects kms/orders", "the rejected rows, and why"),
        ('kms sql "select * from kms_refined.orders limit 5"', "journeys, parsed from text"),
        ("kms up", "Dagster on :3000, the dashboard on :3001"),
        (f"kms run kms --day {example.first_day}", "corrects that day, once you edit its file"),
        ("kms db stop", "stops the private PostgreSQL"),
    ]:
        tell(f"  {command:52} # {why}")
