"""`kms hub`: one staging area that feeds several warehouses."""

from typing import Annotated

import typer

from kms_pipeline.cli.arguments import JsonOption, ProjectOption, TableArgument, print_json, read_day
from kms_pipeline.cli.words import count, print_table, spans, tell

app = typer.Typer()
hub = typer.Typer(help="One staging area that feeds several warehouses.", no_args_is_help=True)
app.add_typer(hub, name="hub")


@hub.command()
def apply(project: ProjectOption = None) -> None:
    """Create or update the hub's tables, views and grants from the spec. Safe to repeat."""
    from kms_pipeline.hub import admin
    from kms_pipeline.spec.project import load_project

    hub = admin.apply(load_project(project))
    tell(f"The hub holds {count(len(hub.stores), 'table')}.")
    for name, instance in hub.options.instances.items():
        views = count(sum(feed.instance == name for feed in hub.feeds), "view")
        tell(f"{name}: {views} in hub_{name}, {instance.access} access for the role {instance.role}")


@hub.command()
def push(
    table: TableArgument,
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="The delivery's parts, in order.")],
    day: Annotated[str, typer.Option("--day", metavar="DAY", help="The day that the data belongs to.")],
    only: Annotated[
        str | None, typer.Option(metavar="INSTANCE", help="For this instance alone, as its starting state.")
    ] = None,
    accept: Annotated[bool, typer.Option("--accept", help="Lift max_rejects.")] = False,
    project: ProjectOption = None,
) -> None:
    """Push one delivery, whole or not at all. The same bytes twice count once."""
    from kms_pipeline.hub import admin
    from kms_pipeline.spec.project import load_project

    pushed = admin.push(load_project(project), table, files, read_day(day), only=only, accept=accept)
    if not pushed:
        tell(f"The hub has these bytes for {table} already. Nothing was pushed.")
        return
    tell(f"Pushed {count(pushed.rows, 'row')} to {table} for {pushed.day}.")
    if pushed.rejected:
        tell(f"{pushed.rejected:,} of them will be rejected. The first: {pushed.first_reject}", "yellow")
    for note in pushed.notes:
        tell(note)


@hub.command()
def status(project: ProjectOption = None, as_json: JsonOption = False) -> None:
    """Rows received, delivered, faulty and suppressed, per instance, table and day."""
    from kms_pipeline.hub import admin
    from kms_pipeline.spec.project import load_project

    counts = admin.status(load_project(project))
    if as_json:
        print_json(counts)
    elif counts:
        print_table(list(counts[0]), (list(row.values()) for row in counts))
    else:
        tell("No instance has received a row yet.")


@hub.command()
def cleanup(
    today: Annotated[
        str | None,
        typer.Option(metavar="DAY", help="Count keep_days back from this day. Default: today, in UTC."),
    ] = None,
    project: ProjectOption = None,
) -> None:
    """Drop what every instance is done with and is older than keep_days. Faulty rows stay."""
    from kms_pipeline.hub import admin
    from kms_pipeline.spec.project import load_project

    for cleaned in admin.cleanup(load_project(project), read_day(today) if today else None):
        tell(f"{cleaned.table}: dropped {count(cleaned.dropped, 'row')}, kept {cleaned.kept:,} faulty.")
        for instance in sorted({name for names in cleaned.held.values() for name in names}):
            days = spans(day for day, names in cleaned.held.items() if instance in names)
            tell(f"  The rows that arrived on {days} stay until {instance} has loaded them.", "yellow")
