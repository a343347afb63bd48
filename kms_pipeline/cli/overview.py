"""`kms plan` and `kms status`: a survey in words."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

import typer

from kms_pipeline.cli import summary
from kms_pipeline.cli.arguments import print_json
from kms_pipeline.cli.words import COLOURS, by_workflow, path_of, print_table, spans, tell
from kms_pipeline.planning.plan import Planned
from kms_pipeline.planning.planner import Planner
from kms_pipeline.runner.watch import watch
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.topic import days_between
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import Step, read_log
from kms_pipeline.state.topics import paused_topics
from kms_pipeline.tables.shapes import ShapeError, pending_changes, stored_shape

_SIGNS = {
    "success": "#",
    "skipped": "-",
    "due": ".",
    "stale": "s",
    "running": ">",
    "waiting": "w",
    "late": "L",
    "failed": "F",
    "blocked": "b",
}


def show_plan(
    session: Session, project: Project, graphs: Sequence[Graph], until: date | None, *, as_json: bool
) -> None:
    for graph in graphs:
        watch(session, project, graph)
    planner = Planner(session, project, graphs, until=until)
    planned = list(planner.steps())
    raws = [w for graph in graphs for w in graph.values() if w.kind == "raw" and stored_shape(session, w)]
    changes = {raw: pending_changes(session, raw, project.settings.undo_days) for raw in raws}
    ddl = [
        sql
        for change in changes.values()
        if not change.problems
        for sql in change.statements
        if sql.startswith("ALTER")
    ]
    mismatches = [str(ShapeError(raw, change.problems)) for raw, change in changes.items() if change.problems]
    if as_json:
        print_json(
            {
                "steps": [_record(step.step, _state(step), step.reason) for step in planned],
                "ddl": ddl,
                "misfits": mismatches,
            }
        )
        return
    rows = [
        (path_of(workflow), state, spans(days))
        for state in ("stale", "due", "failed")
        for workflow, days in by_workflow(step.step for step in planned if step.state == state).items()
    ]
    if rows:
        print_table(["would run", "because it is", "days"], rows)
    elif all(step.can_run for step in planned):
        tell("Nothing is due.")
    summary.print_left(planned)
    summary.print_resent(planner.resent())
    for mismatch in (mismatch for mismatch in mismatches if all(step.reason != mismatch for step in planned)):
        tell(mismatch, "red")
    if ddl:
        tell("Before the next load:")
        for sql in ddl:
            tell(f"  {sql};")


def show_status(
    session: Session, project: Project, graphs: Sequence[Graph], days: int, *, as_json: bool
) -> int:
    planner = Planner(session, project, graphs)
    planned, paused = list(planner.steps()), paused_topics(session)
    cells: dict[Step, tuple[str, str]] = {}
    shown = {}
    for graph in graphs:
        last = planner.last_days[graph.topic.name]
        shown[graph.topic.name] = window = days_between(
            max(graph.topic.start, last - timedelta(days=days - 1)), last
        )
        log = read_log(session, graph.values(), last - timedelta(days=days - 1), last)
        cells |= {
            (workflow, day): (entry.status, (entry.version and entry.version.reason) or "")
            for day in window
            for workflow in graph.values()
            if (entry := log[workflow, day]).loaded
        }
    cells |= {step.step: (_state(step), step.reason) for step in planned}
    if as_json:
        print_json(
            [_record(step, *cell) for step, cell in sorted(cells.items(), key=lambda item: item[0][1])]
        )
    else:
        for graph in graphs:
            _print_grid(graph, shown[graph.topic.name], cells, paused=graph.topic.name in paused)
        seen = {state for state, _ in cells.values()}
        tell("  ".join(f"{sign} {state}" for state, sign in _SIGNS.items() if state in seen))
        if due := [step.day for step in planned if step.state in ("due", "stale")]:
            tell(f"Ready to run: {spans(due)}")
        summary.print_left(planned)
        summary.print_resent(planner.resent())
    return summary.exit_status((step.cause or step).state for step in planned)


def _print_grid(graph: Graph, days: list[date], cells: dict[Step, tuple[str, str]], *, paused: bool) -> None:
    topic = graph.topic
    remark = (
        " (disabled)" * (not topic.enabled) + " (rewound: its sensor rests until the next kms run)" * paused
    )
    typer.secho(f"{topic.name}  {spans(days) or f'starts on {topic.start}'}{remark}", bold=True)
    width = max(map(len, graph))
    tell(f"  {'':{width}} {''.join(f'{day.day:3}' for day in days)}")
    for workflow in sorted(graph.values(), key=lambda w: (not w.is_layer, w.subtopic if w.is_layer else "")):
        states = (cells.get((workflow, day), ("", ""))[0] for day in days)
        signs = "".join(typer.style(f"{_SIGNS.get(state, ''):>3}", fg=COLOURS.get(state)) for state in states)
        typer.echo(f"  {workflow.name:{width}} {signs}")
    tell()


def _state(step: Planned) -> str:
    return "skipped" if step.state == "idle" else step.state


def _record(step: tuple[Workflow, date], state: str, reason: str) -> dict[str, Any]:
    workflow, day = step
    return {
        "topic": workflow.topic.name,
        "workflow": workflow.name,
        "data_date": day,
        "status": state,
        "reason": reason or None,
    }
