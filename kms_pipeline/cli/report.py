"""`kms report`: the dashboard as one file."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from kms_pipeline.cli.arguments import ProjectOption
from kms_pipeline.spec.errors import UsageError

app = typer.Typer()


@app.command()
def report(
    file: Annotated[Path, typer.Argument(metavar="FILE.html")],
    days: Annotated[int, typer.Option(min=1, metavar="N", help="How many days to look back.")] = 731,
    dagster_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Where Dagster's UI is, for links to its runs.")
    ] = None,
    project: ProjectOption = None,
) -> None:
    """Write the dashboard as one file that needs no server. It holds samples of rejected rows."""
    from kms_pipeline.dashboard import offline_report
    from kms_pipeline.spec.project import load_project
    from kms_pipeline.sql.connection import Warehouse

    if file.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"The report is a web page, so name it {file.stem or 'report'}.html.")
    if dagster_url and not dagster_url.startswith(("http://", "https://")):
        raise UsageError("--dagster-url should look like http://localhost:3000.")
    with closing(Warehouse(load_project(project))) as warehouse:
        page = offline_report(warehouse, days, dagster_url).encode()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(page)
    except OSError as error:
        raise UsageError(f"Cannot write {file}: {error.strerror}.") from None
    print(f"Wrote {file} ({len(page) / 1e6:.1f} MB).")
