"""`kms db`: the private cluster."""

import os
import sys
from pathlib import Path

import typer

from kms_pipeline.cli.arguments import JsonOption, ProjectOption, print_json
from kms_pipeline.spec.secrets import redact

app = typer.Typer()
db = typer.Typer(help="The private cluster, which serves when no warehouse is named.", no_args_is_help=True)
app.add_typer(db, name="db")


@db.command()
def url(project: ProjectOption = None, as_json: JsonOption = False) -> None:
    """Start the private cluster and print its URL, for psql or a BI tool."""
    from kms_pipeline import cluster
    from kms_pipeline.spec.project import load_settings

    root, state_dir = _folders(project)
    named = load_settings(root).warehouse
    if named:
        print(f"{_origin()} names the warehouse, so there is no private cluster to start.", file=sys.stderr)
    shown = redact(named) if named else cluster.start(state_dir)
    if as_json:
        print_json({"url": shown, "private": not named})
    else:
        print(shown)


@db.command()
def stop(project: ProjectOption = None) -> None:
    """Stop the private cluster. Any command that needs it starts it again."""
    from kms_pipeline import cluster
    from kms_pipeline.spec.project import load_settings

    root, state_dir = _folders(project)
    if cluster.stop(state_dir):
        print("Stopped the private cluster.")
    elif named := load_settings(root).warehouse:
        print(f"No private cluster is running. {_origin()} names {redact(named)}, which is left alone.")
    else:
        print("The private cluster is not running.")


def _folders(given: Path | None) -> tuple[Path, Path]:
    """The topics are not read: a mistake in one must not keep anybody from their data."""
    from kms_pipeline.spec.project import Project, Settings, load_project, project_root

    root = project_root(given)
    state_dir = Project(root, Settings(), {}).state_dir
    if not any(path.exists() for path in (state_dir, root / "topics", root / "kms.yaml")):
        load_project(root)  # It says why this is no project.
    return root, state_dir


def _origin() -> str:
    return "KMS_WAREHOUSE_URL" if os.environ.get("KMS_WAREHOUSE_URL") else "kms.yaml"
