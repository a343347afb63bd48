"""The commands that change the warehouse: `run`, `skip`, `rewind` and `rebuild`."""

from datetime import UTC, date, datetime
from typing import Annotated

import typer

from kms_pipeline.cli.arguments import (
    ProjectOption,
    TableArgument,
    TopicsArgument,
    read_periods,
    read_until,
)
from kms_pipeline.cli.imports import lasting_objects
from kms_pipeline.cli.words import path_of
from kms_pipeline.spec.errors import UsageError
from kms_pipeline.spec.topic import Topic
from kms_pipeline.spec.workflows import Workflow

app = typer.Typer()

Yes = Annotated[bool, typer.Option("--yes", help="Really do it.")]


def _flag(name: str, text: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(name, help=text)
    return option


@app.command()
def run(
    topics: TopicsArgument = None,
    until: Annotated[str | None, typer.Option(metavar="DAY", help="Stop after this day.")] = None,
    day: Annotated[
        list[str] | None, typer.Option(metavar="DAY[..DAY]", help="Run these days, loaded or not.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A workflow (raw/orders) or a subtopic (orders).")
    ] = None,
    file: Annotated[
        str | None, typer.Option(metavar="F", help="Load this file as the day's delivery.")
    ] = None,
    full: Annotated[bool, _flag("--full", "The file holds all rows: delete the keys that it lacks.")] = False,
    force: Annotated[bool, _flag("--force", "Load again what is unchanged.")] = False,
    accept: Annotated[
        bool, _flag("--accept", "Load these days although they exceed a limit or break an 'error' rule.")
    ] = False,
    refetch: Annotated[bool, _flag("--refetch", "Run a 'query' or 'fetch' again.")] = False,
    dry_run: Annotated[bool, _flag("--dry-run", "List what would be touched, and stop.")] = False,
    project: ProjectOption = None,
) -> None:
    """Run all that is due, or the days that you name, as Dagster runs."""
    with lasting_objects():
        from kms_pipeline.cli import runs
        from kms_pipeline.planning.request import Request, choose_workflows, steps_of
        from kms_pipeline.spec.project import load_project

    loaded = load_project(project)
    graphs = loaded.select(topics)
    if not day:
        given = {
            "only": only,
            "file": file,
            "full": full,
            "force": force,
            "accept": accept,
            "refetch": refetch,
        }
        for option in (name for name, value in given.items() if value):
            raise UsageError(f"--{option} goes with --day: kms run TOPIC --day DAY --{option}")
        raise typer.Exit(runs.run_due(loaded, graphs, read_until(until), dry=dry_run))
    if len(graphs) != 1 or until:
        raise UsageError("--day takes one topic and no --until: kms run TOPIC --day DAY[..DAY]")
    days = sorted({one for span in day for one in _days(graphs[0].topic, span)})
    workflows = choose_workflows(graphs[0], only or ())
    stages = [workflow for workflow in workflows if workflow.traits.reads_source]
    tables = {workflow.subtopic for workflow in workflows if workflow.kind in ("stage", "raw")}
    if file and (len(days) > 1 or not stages or len(tables) > 1):
        raise UsageError(
            "--file is one table's delivery for one day: kms run TOPIC --day DAY --only TABLE --file F"
        )
    if full and not (file and stages[0].table.key):
        raise UsageError("--full goes with --file, for a table with a key.")
    _check_any_due(workflows, days)
    request = Request(
        graphs[0],
        days[0],
        steps_of(workflows, days),
        accept=accept,
        force=force,
        refetch=refetch,
        file=file,
        full=full,
        named=bool(only),
    )
    raise typer.Exit(runs.run_days(loaded, request, dry=dry_run))


@app.command()
def skip(
    table: TableArgument,
    day: Annotated[str, typer.Option(metavar="DAY[..DAY]", help="The day to pass over.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the log.")],
    project: ProjectOption = None,
) -> None:
    """Count a day as loaded with no change. A loaded day is taken out again."""
    from kms_pipeline.cli import runs
    from kms_pipeline.planning.request import Request, steps_of
    from kms_pipeline.spec.project import load_project

    loaded = load_project(project)
    stage = loaded.table(table)
    graph, days = loaded.graph(stage.topic.name), _days(stage.topic, day)
    layers = [
        workflow for workflow in graph.values() if workflow.is_layer and workflow.subtopic == stage.subtopic
    ]
    _check_any_due(layers, days)
    raise typer.Exit(runs.skip_days(loaded, Request(graph, days[0], steps_of(layers, days), skip=reason)))


@app.command()
def rewind(
    topic: Annotated[str, typer.Argument(metavar="TOPIC")],
    to: Annotated[str, typer.Option(metavar="DAY", help="The last day that stays.")],
    yes: Yes = False,
    project: ProjectOption = None,
) -> None:
    """Take a topic back to the end of a day. The sensor leaves it alone until the next 'kms run'."""
    from kms_pipeline.cli import runs
    from kms_pipeline.spec.project import load_project

    loaded = load_project(project)
    graph = loaded.graph(topic)
    day = read_periods(graph.topic, to)[1]
    if day > graph.topic.calendar.last_on(datetime.now(graph.topic.zone).date()):
        raise UsageError(f"{day} lies in the future. --to takes the last day that stays.")
    if not yes:
        raise UsageError(
            f"This takes every day after {day} out of the tables of {topic}. Add --yes to go ahead."
        )
    runs.rewind_topic(loaded, graph, day)


@app.command()
def rebuild(
    target: Annotated[str, typer.Argument(metavar="TOPIC[/TABLE]")],
    yes: Yes = False,
    accept: Annotated[
        bool, _flag("--accept", "Go ahead although days exceed a limit, or rows would be lost.")
    ] = False,
    project: ProjectOption = None,
) -> None:
    """Load everything again from the archive, under today's spec."""
    from kms_pipeline.cli import runs
    from kms_pipeline.spec.project import load_project

    loaded = load_project(project)
    topic, _, name = target.partition("/")
    graph = loaded.graph(topic)
    groups = graph.groups
    if name:
        is_sql = name in graph and graph[name].kind == "sql"
        groups = [graph.group(graph[name] if is_sql else graph.layer("raw", loaded.table(target)))]
    if not accept and (lost := runs.lost_in_rebuild(loaded, groups)):
        raise UsageError(
            f"This rebuild would lose rows: {'; '.join(lost)}. If that is meant, add --yes --accept."
        )
    if not yes:
        names = ", ".join(workflow.name for group in groups for workflow in group)
        raise UsageError(
            f"This empties {names} and loads them again from the archive. Add --yes to go ahead."
        )
    raise typer.Exit(runs.rebuild_groups(loaded, graph, groups, accept=accept))


def _check_any_due(workflows: list[Workflow], days: list[date]) -> None:
    """Otherwise the command would do nothing, and call it done."""
    if not workflows or any(workflow.is_due(day) for workflow in workflows for day in days):
        return
    first = workflows[0]
    if not first.topic.enabled:
        raise UsageError(f"The topic {first.topic.name} is disabled. Take 'enabled: false' out of its spec.")
    if not first.enabled:
        raise UsageError(f"{path_of(first)} is disabled. Take 'enabled: false' out of its spec.")
    raise UsageError(f"{days[-1]} is before the start of {path_of(first)}, {first.start}.")


def _days(topic: Topic, span: str) -> list[date]:
    first, dots, last = span.partition("..")
    first_day, last_day = read_periods(topic, first)[0], read_periods(topic, last if dots else first)[1]
    if last_day < first_day:
        raise UsageError(f"{span} runs backwards. Write the earlier day first.")
    due = topic.last_due_day(datetime.now(UTC))
    if not dots and first_day < last_day and first_day <= due and last_day >= topic.start:
        # A day of hours, or a month of days, means those of its periods that there are.
        first_day, last_day = max(first_day, topic.start), min(last_day, due)
    if first_day < topic.start:
        raise UsageError(f"{first_day} is before the start of {topic.name}, {topic.start}.")
    if topic.end and last_day > topic.end:
        raise UsageError(f"{last_day} is after the end of {topic.name}, {topic.end}.")
    if last_day > due:
        raise UsageError(f"{last_day} is not due yet. The last due day of {topic.name} is {due}.")
    return topic.calendar.between(first_day, last_day)
