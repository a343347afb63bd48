"""What the loading commands do once their arguments are checked. Each returns the exit status."""

import uuid
from collections.abc import Sequence
from datetime import date

from kms_pipeline.alerts.digests import send_digests
from kms_pipeline.cli import summary
from kms_pipeline.cli.execution import execute, progress_bar, show_in_dagster
from kms_pipeline.cli.words import by_workflow, path_of, print_table, spans, tell
from kms_pipeline.planning.planner import Planner
from kms_pipeline.planning.request import Report, Request
from kms_pipeline.planning.sequence import Group
from kms_pipeline.runner import repair
from kms_pipeline.runner.asked_days import AskedDays
from kms_pipeline.runner.catch_up import CatchUp, always
from kms_pipeline.runner.dry_run import DryRun, dry_run
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.relations import relation_of
from kms_pipeline.spec.secrets import redact
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.state.log import read_log
from kms_pipeline.state.migrations import migrate
from kms_pipeline.state.topics import set_paused
from kms_pipeline.storage.archive import Archive


def run_due(project: Project, graphs: Sequence[Graph], until: date | None, *, dry: bool = False) -> int:
    warehouse = Warehouse(project)
    with warehouse.session() as session:
        migrate(session)
        if dry:
            planned = list(Planner(session, project, graphs, until=until, retry=always).steps())
            days = by_workflow(step.step for step in planned if step.state in ("due", "stale"))
            print_table(
                ["workflow", "would", "days"], ((path_of(w), "run", spans(d)) for w, d in days.items())
            )
            summary.print_left(planned)
            return 0
        for graph in graphs:
            set_paused(session, graph.topic.name, False)
    with progress_bar() as progress:
        if not progress.bar.disable:
            with warehouse.session() as session:
                planned = list(Planner(session, project, graphs, until=until, retry=always).steps())
            runs = {
                (step.workflow.topic.name, step.day) for step in planned if step.state in ("due", "stale")
            }
            progress.bar.update(progress.days, total=len(runs))
        catch_up = CatchUp(warehouse, graphs, until=until, listener=progress)
        report = execute(warehouse, graphs, catch_up, progress)
    with warehouse.session() as session:
        planner = Planner(session, project, graphs, until=until, met=catch_up.met)
        left = list(planner.steps())
        summary.print_report(session, project, report)
    if not report.outcomes and not left:
        tell(
            "Nothing is due."
            if graphs
            else "There is no topic yet. Draft one with: kms add TOPIC TABLE --file F"
        )
    summary.print_resent(planner.resent())
    summary.print_left(left, err=True)
    _send_digests(warehouse, graphs)
    return summary.exit_status((step.cause or step).state for step in left)


def run_days(project: Project, request: Request, *, dry: bool) -> int:
    warehouse = Warehouse(project)
    with warehouse.session() as session:
        migrate(session)
        if dry:
            _print_dry_run(dry_run(session, project, request))
            return 0
        if request.file:  # A wrong path is a wrong call, not a failure of the day.
            stage = next(workflow for workflow in request.workflows if workflow.kind == "stage")
            Archive(project).store_file(stage.topic.name, stage.subtopic, request.day, request.file)
        set_paused(session, request.graph.topic.name, False)
    return _conclude(warehouse, request.graph, _execute_days(warehouse, request))


def skip_days(project: Project, request: Request) -> int:
    warehouse, stage = Warehouse(project), request.workflows[0]
    with progress_bar() as progress:
        repair.pin_skips(warehouse, request, progress)
    report = _execute_days(warehouse, request)
    with warehouse.session() as session:
        log = read_log(session, request.workflows, min(day for _, day in request.steps))
    # A day that is not loaded keeps its skip while it is blocked. One that is loaded still has its rows.
    failures = {
        step: outcome
        for step, outcome in report.outcomes.items()
        if outcome.result == "failed" or (not outcome.ok and log[step].loaded)
    }
    if not failures:
        days = spans(day for _, day in request.steps)
        tell(f"Skipped {stage.topic.name}/{stage.subtopic} of {days}. What has waited goes on with: kms run")
    return _conclude(warehouse, request.graph, Report(failures, report.corrections))


def rewind_topic(project: Project, graph: Graph, day: date) -> None:
    with progress_bar() as progress:
        undone = repair.rewind(Warehouse(project), graph, day, progress)
    name = graph.topic.name
    taken = (
        f"Took {spans(day for _, day in undone.replayed)} out" if undone.replayed else "Found no later day"
    )
    tell(f"{taken}: {name} is as it was at the end of {day}. Its sensor rests until the next: kms run {name}")
    summary.print_readers(undone.stale, undone.not_repeated)


def rebuild_groups(project: Project, graph: Graph, groups: Sequence[Group], *, accept: bool) -> int:
    warehouse = Warehouse(project)
    with progress_bar() as progress:
        report = repair.rebuild(warehouse, graph, groups, str(uuid.uuid4()), progress, accept=accept)
        show_in_dagster(warehouse, [graph])
    return _conclude(warehouse, graph, report)


def _execute_days(warehouse: Warehouse, request: Request) -> Report:
    with progress_bar() as progress:
        progress.bar.update(progress.days, total=len({day for _, day in request.steps}))
        return execute(warehouse, [request.graph], AskedDays(warehouse, request, progress), progress)


def _conclude(warehouse: Warehouse, graph: Graph, report: Report) -> int:
    try:
        with warehouse.session() as session:
            summary.print_report(session, warehouse.project, report)
    finally:  # What failed is told also where the cause is that the warehouse has gone.
        summary.print_problems(report.problems)
    _send_digests(warehouse, [graph])
    causes = {outcome.result for outcome in report.problems}
    return summary.exit_status(causes - {"blocked"} or causes)


def _print_dry_run(found: DryRun) -> None:
    if not found.touched:
        tell("Nothing has changed since these days were loaded, so nothing would be touched.")
        return
    rows = []
    for touch in dict.fromkeys(found.touched.values()):
        for workflow, days in by_workflow(
            step for step, how in found.touched.items() if how == touch
        ).items():
            table = relation_of(workflow)
            what = (
                table.label
                if table
                else ""
                if workflow.kind == "rules"
                else workflow.custom.python or " ".join(workflow.custom.command)
            )
            rows.append((path_of(workflow), touch, redact(what), spans(days)))
    print_table(["workflow", "would", "table or command", "days"], rows)
    for refusal in found.refusals:
        tell(refusal, "red")


def _send_digests(warehouse: Warehouse, graphs: Sequence[Graph]) -> None:
    for line in send_digests(warehouse, graphs):
        tell(line, "yellow", err=True)
