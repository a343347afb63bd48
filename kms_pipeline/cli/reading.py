"""The commands that only read: `plan`, `status`, `rejects`, `deliveries` and `sql`."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from typing import TYPE_CHECKING, Annotated

import typer

from kms_pipeline.cli.arguments import (
    JsonOption,
    ProjectOption,
    TableArgument,
    TopicsArgument,
    print_json,
    read_periods,
    read_until,
)
from kms_pipeline.cli.imports import lasting_objects
from kms_pipeline.cli.words import print_table, tell
from kms_pipeline.spec.project import Project, load_project

if TYPE_CHECKING:
    from psycopg2.extensions import cursor as Cursor

    from kms_pipeline.sql.session import Session

app = typer.Typer()

DayOption = Annotated[str | None, typer.Option("--day", metavar="DAY", help="Only this day.")]


@contextmanager
def _session(project: Project) -> Iterator["Session"]:
    from kms_pipeline.sql.connection import Warehouse
    from kms_pipeline.state.migrations import migrate

    with Warehouse(project).session() as session:
        migrate(session)
        yield session


@app.command()
def plan(
    topics: TopicsArgument = None,
    until: Annotated[str | None, typer.Option(metavar="DAY", help="Stop after this day.")] = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say what would run, what is blocked and why."""
    with lasting_objects():
        from kms_pipeline.cli.overview import show_plan
        from kms_pipeline.sql.connection import Warehouse

    loaded = load_project(project)
    graphs, last = loaded.select(topics), read_until(until)
    with _session(loaded) as session:
        show_plan(session, Warehouse(loaded), graphs, last, as_json=as_json)


@app.command()
def status(
    topics: TopicsArgument = None,
    days: Annotated[int, typer.Option(min=1, max=36500, metavar="N", help="How many days to show.")] = 14,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the grid of days, and the first cause of whatever has not loaded."""
    with lasting_objects():
        from kms_pipeline.cli.overview import show_status

    loaded = load_project(project)
    graphs = loaded.select(topics)
    with _session(loaded) as session:
        raise typer.Exit(show_status(session, loaded, graphs, days, as_json=as_json))


@app.command()
def rejects(
    table: TableArgument,
    day: DayOption = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="How many to show. Default: 1,000, or all as JSON.")
    ] = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the rejected rows, also those of a load that failed."""
    from kms_pipeline.state.rejects import read_rejects

    loaded = load_project(project)
    stage = loaded.table(table)
    first, last = read_periods(stage.topic, day) if day else (date.min, date.max)
    limit = limit or (None if as_json else 1000)
    with _session(loaded) as session:
        found = read_rejects(session, stage, first, last, limit and limit + 1)
    if as_json:
        print_json(found[:limit])
    elif found:
        rows = (
            [*list(row.values())[:-1], "" if row["loaded"] else "(the load failed)"] for row in found[:limit]
        )
        print_table(["day", "file", "line", "column", "reason", "record", ""], rows)
    else:
        tell("No row was rejected.")
    if limit and len(found) > limit:
        tell(f"There are more than these {limit:,}. Raise --limit, or name a --day.", err=True)


@app.command()
def deliveries(
    table: TableArgument, day: DayOption = None, project: ProjectOption = None, as_json: JsonOption = False
) -> None:
    """List the archived versions of a table's deliveries, and which are pinned."""
    from kms_pipeline.state.log import read_log
    from kms_pipeline.storage.archive import Archive

    loaded = load_project(project)
    stage = loaded.table(table)
    first, last = read_periods(stage.topic, day) if day else (date.min, date.max)
    with _session(loaded) as session:
        log = read_log(session, [stage], first, last)
    archive = Archive(loaded)
    found = [
        {
            "data_date": one.day,
            "name": one.part.name,
            "size": one.part.size,
            "pinned": bool((version := log[stage, one.day].version) and one.part.sha256 in version.checksums),
            "checksum": one.part.sha256,
            "path": archive.locate(one.part),
            "archived_at": one.at and one.at.isoformat(timespec="seconds"),
        }
        for one in archive.arrivals(stage.topic.name, stage.subtopic, [first] if first == last else None)
        if first <= one.day <= last
    ]
    if as_json:
        print_json(found)
    elif found:
        rows = (
            {**row, "pinned": "pinned" * bool(row["pinned"]), "checksum": str(row["checksum"])[:12]}
            for row in found
        )
        print_table(
            ["day", "name", "bytes", "in use", "sha256", "path", "archived at"],
            (list(row.values()) for row in rows),
        )
    else:
        tell("Nothing is archived.")


@app.command()
def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY")],
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a query on the warehouse."""
    with _session(load_project(project)) as session, session.cursor() as cursor:
        _leave_as_text(cursor, as_json=as_json)
        cursor.execute(query)
        names = [column.name for column in cursor.description or ()]
        rows, done = (cursor.fetchall() if cursor.description else []), cursor.statusmessage
    if as_json:
        # Two columns may share a name, and neither may get lost.
        names = [f"{name}_{i + 1}" if name in names[:i] else name for i, name in enumerate(names)]
        print_json([dict(zip(names, row, strict=True)) for row in rows])
    elif names:
        print_table(names, rows)
    else:
        tell(done or "")


def _leave_as_text(cursor: "Cursor", *, as_json: bool) -> None:
    """Python would print JSON with single quotes, a month as 30 days, and 'infinity' as the year 9999."""
    from psycopg2 import extensions as driver

    kept = {*driver.INTEGER.values, *driver.LONGINTEGER.values, *driver.DECIMAL.values, *driver.FLOAT.values}
    others = driver.string_types.keys() - kept - {*driver.BOOLEAN.values}
    oids = (*driver.INTERVAL.values, *driver.DATE.values) if as_json else tuple(others)
    driver.register_type(driver.new_type(oids, "AS_TEXT", lambda text, _: text), cursor)
