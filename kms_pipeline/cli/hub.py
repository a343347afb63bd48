"""`kms hub`: one staging area that feeds several warehouses."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kms_pipeline.cli.arguments import (
    JsonOption,
    ProjectOption,
    TableArgument,
    print_json,
    read_day,
    read_periods,
)
from kms_pipeline.cli.words import count, print_table, spans, tell
from kms_pipeline.spec.errors import KmsError, UsageError

if TYPE_CHECKING:
    from kms_pipeline.hub.refresh import Refreshed

app = typer.Typer()
hub = typer.Typer(help="One staging area that feeds several warehouses.", no_args_is_help=True)
app.add_typer(hub, name="hub")

Yes = Annotated[bool, typer.Option("--yes", help="Really do it.")]


@hub.command()
def apply(project: ProjectOption = None) -> None:
    """Create or update the hub's tables, views and grants from the spec. Safe to repeat."""
    from kms_pipeline.hub import admin
    from kms_pipeline.spec.project import load_project

    applied = admin.apply(load_project(project))
    tell(f"The hub holds {count(len(applied.hub.stores), 'table')}.")
    for name, instance in applied.hub.options.instances.items():
        views = count(sum(feed.instance == name for feed in applied.hub.feeds), "view")
        tell(f"{name}: {views} in hub_{name}, {instance.access} access for the role {instance.role}")
    for warning in applied.warnings:
        tell(warning, "yellow")


@hub.command()
def access(project: ProjectOption = None, as_json: JsonOption = False) -> None:
    """List which instance sees which column, and how. It needs no database."""
    from kms_pipeline.hub import admin
    from kms_pipeline.hub.access import access_of, access_warnings
    from kms_pipeline.spec.project import load_project

    definition = admin.definition_of(load_project(project))
    _print(access_of(definition), "The hub has no instance yet.", as_json=as_json)
    for warning in access_warnings(definition):
        tell(warning, "yellow", err=True)


@hub.command()
def push(
    table: TableArgument,
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="The delivery's parts, in order.")],
    day: Annotated[
        str, typer.Option("--day", metavar="DAY", help="The day or period that the data belongs to.")
    ],
    only: Annotated[
        str | None, typer.Option(metavar="INSTANCE", help="For this instance alone, as its starting state.")
    ] = None,
    accept: Annotated[bool, typer.Option("--accept", help="Lift max_rejects.")] = False,
    project: ProjectOption = None,
) -> None:
    """Push one delivery, whole or not at all. The same bytes twice count once."""
    from kms_pipeline.hub import admin
    from kms_pipeline.spec.project import load_project

    loaded = load_project(project)
    topic = admin.store_of(admin.definition_of(loaded), table).topic
    first, last = read_periods(topic, day)
    if first != last:
        raise UsageError(f"{day} is more than one {topic.every}. A push is for one, such as: --day {first}")
    pushed = admin.push(loaded, table, files, first, only=only, accept=accept)
    if not pushed:
        tell(f"The hub has these bytes for {table} already. Nothing was pushed.")
        return
    tell(f"Pushed {count(pushed.rows, 'row')} to {table} for {topic.calendar.label(pushed.day)}.")
    if pushed.rejected:
        tell(f"{pushed.rejected:,} of them will be rejected. The first: {pushed.first_reject}", "yellow")
    for note in pushed.notes:
        tell(note)


@hub.command()
def seed(
    instance: Annotated[str, typer.Argument(metavar="INSTANCE")],
    source: Annotated[
        str,
        typer.Option(
            "--from", metavar="PROJECT", help="A full instance: its folder, or its warehouse's URL."
        ),
    ],
    afresh: Annotated[
        bool, typer.Option("--afresh", help="Its warehouse is empty again: forget what it has pulled.")
    ] = False,
    project: ProjectOption = None,
) -> None:
    """Give an instance the current rows of a full one as its starting state, filtered and masked."""
    from kms_pipeline.hub import admin
    from kms_pipeline.spec.project import Project, Settings, load_project, load_settings
    from kms_pipeline.spec.secrets import conceal_passwords

    loaded = load_project(project)
    if "://" in source:
        conceal_passwords(source)
        giver = Project(loaded.root, Settings(warehouse=source), {})
    elif (Path(source) / "topics").is_dir() or (Path(source) / "kms.yaml").exists():
        giver = Project(Path(source).resolve(), load_settings(Path(source).resolve()), {})
    else:
        raise UsageError(f"--from takes a project's folder or a warehouse's URL, and {source} is neither.")
    results = admin.seed(loaded, instance, giver, afresh=afresh)
    for one in results:
        if one.period:
            tell(f"{one.table}: {count(one.rows, 'row')}, as at the end of {one.period}.")
        else:
            tell(f"{one.table} was left out, because {one.reason}.", "yellow")
    if not any(one.period for one in results):
        raise KmsError(f"Nothing was pushed for {instance}.")
    tell(f"{instance} gets its share of them with its next pull: kms run")


@hub.command()
def status(project: ProjectOption = None, as_json: JsonOption = False) -> None:
    """Count each instance's rows by table and period. Exits with 1 if a subscription has stopped."""
    from kms_pipeline.hub import admin
    from kms_pipeline.spec.project import load_project

    loaded = load_project(project)
    _print(admin.status(loaded), "No instance has received a row yet.", as_json=as_json)
    stopped, exposures = admin.problems(loaded)
    for exposure in exposures:
        tell(str(exposure), "yellow", err=True)
    if stopped:
        raise KmsError("\n".join(stopped))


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
        if cleaned.note:
            tell(f"  {cleaned.note}", "yellow")


@hub.command()
def refresh(
    yes: Yes = False,
    accept: Annotated[bool, typer.Option("--accept", help="Lift the limits in the rebuild.")] = False,
    project: ProjectOption = None,
) -> None:
    """In an instance's project: replace or remove what it may no longer see, in its archive too."""
    from kms_pipeline.cli import summary
    from kms_pipeline.cli.execution import progress_bar
    from kms_pipeline.hub.connection import pulling_stages
    from kms_pipeline.runner import hub_refresh
    from kms_pipeline.spec.project import load_project
    from kms_pipeline.sql.connection import Warehouse

    loaded = load_project(project)
    if not any(map(pulling_stages, loaded.graphs.values())):
        raise UsageError("No topic here has a hub as its source. Run this in the project of an instance.")
    if not yes:
        raise UsageError(
            "This pulls again what the hub still has, removes for good what is exposed in the older pulls, "
            "and rebuilds those tables. Add --yes to go ahead."
        )
    with progress_bar() as progress:
        for graph, tables, report in hub_refresh.refresh(Warehouse(loaded), progress, accept=accept):
            if report and report.problems:
                summary.print_problems(report.problems)
                raise KmsError(
                    f"The rebuild of {graph.topic.name} failed, so its old rows and files are still there. "
                    "Fix that, and run kms hub refresh again. --accept lifts the limits."
                )
            for table in (table for table in tables if table.versions):
                _describe(table)
            tell(f"{graph.topic.name} {'was rebuilt, and ' * bool(report)}holds only what it may see.")
            if report and any(graph.topic.name in other.topic.after for other in loaded.graphs.values()):
                tell("The topics that read it follow with: kms run", "yellow")


def _describe(table: "Refreshed") -> None:
    stage, redaction = table.stage, table.redaction
    done = [f"pulled {count(table.pulled_again, stage.topic.every)} again"] * bool(table.pulled_again)
    done += [f"removed {count(redaction.removed, 'row')}"] * bool(redaction.removed)
    done += [f"emptied {', '.join(sorted(redaction.emptied))} in older rows"] * bool(redaction.emptied)
    tell(f"{stage.topic.name}/{stage.subtopic}: {', '.join(done) or 'rewrote its files'}.")
    if table.lost_values and (source := stage.topic.hub_of(stage.table)):
        tell(
            "  The hub has cleaned up the older rows. To get their current values, run in its project: "
            f"kms hub seed {source.instance} --from PROJECT",
            "yellow",
        )


@hub.command()
def detach(yes: Yes = False, project: ProjectOption = None) -> None:
    """In an instance's project: make its warehouse forget which instance it is. Its rows stay."""
    from kms_pipeline.spec.project import load_project
    from kms_pipeline.sql.connection import Warehouse
    from kms_pipeline.state.hub_instance import forget_instances
    from kms_pipeline.state.migrations import migrate

    warehouse = Warehouse(load_project(project))
    if not yes:
        raise UsageError(
            "After this, rows of another instance or from files can land beside those that the warehouse has. "
            "Add --yes to go ahead."
        )
    with warehouse.session() as session:
        migrate(session)
        names = " or ".join(f"'{name}'" for name in forget_instances(session))
    tell(f"This warehouse is no longer the instance {names}." if names else "This warehouse is no instance.")


def _print(records: list[dict[str, Any]], if_none: str, *, as_json: bool) -> None:
    if as_json:
        print_json(records)
    elif records:
        print_table(list(records[0]), (list(record.values()) for record in records))
    else:
        tell(if_none)
