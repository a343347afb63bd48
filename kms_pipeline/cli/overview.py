"""`kms plan` and `kms status`."""

from collections.abc import Sequence
from datetime import date
from typing import Any

from kms_pipeline.alerts.diagnosis import Diagnosis, diagnose
from kms_pipeline.alerts.situation import Situation, first_shown, not_repeated_alerts
from kms_pipeline.cli import summary
from kms_pipeline.cli.arguments import print_json
from kms_pipeline.cli.grid import print_grid, print_legend
from kms_pipeline.cli.words import by_workflow, path_of, print_table, spans, tell
from kms_pipeline.planning.dry_run import DryRun
from kms_pipeline.planning.plan import Planned
from kms_pipeline.planning.planner import Planner
from kms_pipeline.planning.request import Outcome
from kms_pipeline.planning.series import CatchUp
from kms_pipeline.runner.watch import watch
from kms_pipeline.spec.calendar import Hour, first_day
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.topic import Topic
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import Step, newest_loaded
from kms_pipeline.tables.dependent_views import foresee
from kms_pipeline.tables.renames import pending_renames
from kms_pipeline.tables.shapes import ShapeError, pending_changes


def show_plan(
    session: Session, warehouse: Warehouse, graphs: Sequence[Graph], until: date | None, *, as_json: bool
) -> None:
    project = warehouse.project
    for graph in graphs:
        for warning in watch(session, project, graph):
            tell(warning, "yellow", err=True)
    situation = Situation(Planner(session, project, graphs, until=until))
    planned = situation.planned
    replayed, refused = _foretold(session, warehouse, graphs, until, planned)
    raws = [w for graph in graphs for w in graph.values() if w.traits.loads_delivery]
    # What else a renamed table needs can be told only after the rename.
    renames = {graph.topic.name: pending_renames(session, graph) for graph in graphs}
    raws = [raw for raw in raws if not renames[raw.topic.name].statements]
    changes = {raw: pending_changes(session, raw, project.settings.undo_days) for raw in raws}
    ddl = [sql for one in renames.values() for sql in one.statements] + [
        sql
        for change in changes.values()
        if not change.problems
        for sql in change.statements
        if sql.startswith("ALTER") and "REPLICA IDENTITY" not in sql  # That is part of creating a table.
    ]
    mismatches = [str(ShapeError(raw, change.problems)) for raw, change in changes.items() if change.problems]
    views = [
        view
        for raw, change in changes.items()
        if not change.problems
        for view in foresee(session, project.graphs[raw.topic.name], raw, change.statements)
    ]
    if as_json:
        print_json(
            {
                "steps": [_record(diagnose(step)) for step in planned],
                "replayed": [_step_record(*step) for step in replayed],
                "refused": [_record(diagnose(outcome)) for outcome in refused],
                "ddl": ddl,
                "misfits": mismatches,
                "views": views,
            }
        )
        return
    rows = [
        (path_of(workflow), state, spans(days, workflow.topic.calendar))
        for state in ("stale", "due", "failed")
        for workflow, days in by_workflow(step.step for step in planned if step.state == state).items()
    ]
    rows += [
        (path_of(w), "replayed", spans(days, w.topic.calendar)) for w, days in by_workflow(replayed).items()
    ]
    if rows:
        print_table(["would run", "because it is", "periods"], rows)
    elif all(step.can_run for step in planned):
        tell("Nothing is due.")
    summary.print_causes(situation.causes)
    summary.print_problems(refused)
    summary.print_alerts(situation.notices())
    for remark in (remark for graph in graphs for remark in graph.remarks):
        tell(remark, "yellow")
    for mismatch in (mismatch for mismatch in mismatches if all(step.reason != mismatch for step in planned)):
        tell(mismatch, "red")
    if ddl:
        tell("Before the next load:")
        for sql in ddl:
            tell(f"  {sql};")
    for view in views:
        tell(str(view["message"]), "red" if view["blocks"] else "yellow")


def _foretold(
    session: Session,
    warehouse: Warehouse,
    graphs: Sequence[Graph],
    until: date | None,
    planned: Sequence[Planned],
) -> tuple[list[Step], list[Outcome]]:
    """What a run would replay or refuse besides the plan. That can concern only periods up to the newest loaded."""
    newest = newest_loaded(session, (workflow for graph in graphs for workflow in graph.values()))
    last = max((workflow.topic.calendar.last_day(day) for workflow, day in newest.items()), default=date.min)
    if not any(step.can_run and first_day(step.day) <= last for step in planned):
        return [], []
    dry_run = DryRun(warehouse)
    report = CatchUp(
        dry_run, graphs, until=until if until and first_day(until) <= last else last, watching=False
    ).run()
    can_run = {step.step for step in planned if step.can_run}
    replayed = [step for step, how in dry_run.touched.items() if how == "replay" and step not in can_run]
    return replayed, [
        outcome for outcome in report.problems if outcome.result == "failed" and outcome.step in can_run
    ]


def show_status(
    session: Session, project: Project, graphs: Sequence[Graph], days: int, *, as_json: bool
) -> int:
    """Shows each topic's newest periods, and every step that is open, however old it is."""
    situation = Situation(Planner(session, project, graphs))
    shown = [_newest(graph.topic, situation.planner.last_days[graph.topic.name], days) for graph in graphs]
    cells: dict[Step, Diagnosis] = {}
    for graph, periods in zip(graphs, shown, strict=True):
        cells |= situation.grid(graph, periods[0], periods[-1]) if periods else {}
    cells |= {step.step: step for step in situation.steps}
    if as_json:
        order = {workflow: n for n, workflow in enumerate(w for graph in graphs for w in graph.values())}
        print_json(
            [_record(cells[step]) for step in sorted(cells, key=lambda step: (step[1], order[step[0]]))]
        )
    else:
        for graph, periods in zip(graphs, shown, strict=True):
            print_grid(graph, periods, cells, paused=graph.topic.name in situation.paused)
        print_legend({cell.state for cell in cells.values()})
        _print_ready(situation.steps)
        summary.print_causes(situation.causes)
        summary.print_alerts([*situation.notices(), *not_repeated_alerts(cells.values())])
    return summary.exit_status(step.first_cause.state for step in situation.steps)


def _newest(topic: Topic, last: date, count: int) -> list[date]:
    return topic.calendar.between(first_shown(topic.calendar, topic.start, last, count), last)


def _print_ready(steps: Sequence[Diagnosis]) -> None:
    ready: dict[str, list[Diagnosis]] = {}
    for step in steps:
        if step.state in ("due", "stale"):
            ready.setdefault(step.workflow.topic.name, []).append(step)
    for topic, own in ready.items():
        periods = summary.periods_of(step.step for step in own)
        tell(f"Ready to run: {periods} of {topic}. {own[0].remedies[0].describe()}")


def _record(step: Diagnosis) -> dict[str, Any]:
    remedies = [remedy.describe() for remedy in step.first_cause.remedies]
    return _step_record(*step.step) | {
        "status": step.state,
        "reason": step.reason or None,
        "remedies": remedies,
    }


def _step_record(workflow: Workflow, day: date) -> dict[str, Any]:
    record = {"topic": workflow.topic.name, "workflow": workflow.name, "data_date": first_day(day)}
    return record | ({"period_start": day.start.isoformat()} if isinstance(day, Hour) else {})
