"""What the loading commands do once their arguments are checked. Each returns the exit status."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, date, datetime

from kms_pipeline.alerts.situation import Situation
from kms_pipeline.cli import dry_runs, summary
from kms_pipeline.cli.execution import DagsterRunner, progress_bar, show_in_dagster
from kms_pipeline.cli.recorder import Recorder
from kms_pipeline.cli.words import spans, tell
from kms_pipeline.hub.membership import check_instance
from kms_pipeline.planning.completion import checked
from kms_pipeline.planning.dry_run import DryRun
from kms_pipeline.planning.planner import Planner, always
from kms_pipeline.planning.request import Report, Request, steps_of
from kms_pipeline.planning.sequence import Group
from kms_pipeline.planning.series import AskedDays, CatchUp
from kms_pipeline.runner import repair
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.state.log import Step, read_log
from kms_pipeline.state.migrations import migrate
from kms_pipeline.state.topics import set_paused
from kms_pipeline.storage.archive import Archive


def run_due(
    project: Project, graphs: Sequence[Graph], until: date | None, *, dry: bool = False, quiet: bool = False
) -> int:
    """`quiet` leaves out the output of users' code."""
    if dry:
        return _dry_run_due(_opened(project, []), graphs, until)
    with Recorder(project) as recorder, progress_bar(quiet=quiet) as progress:
        warehouse = _opened(project, graphs)
        if not progress.bar.disable:
            with warehouse.session() as session:
                planned = list(Planner(session, project, graphs, until=until, retry=always).steps())
            runs = {
                (step.workflow.topic.name, step.day) for step in planned if step.state in ("due", "stale")
            }
            progress.bar.update(progress.days, total=len(runs))
        runner = DagsterRunner(warehouse, progress, recorder)
        catch_up = CatchUp(runner, graphs, until=until)
        report = runner.execute(catch_up, graphs)
    with _problems_on_error(report), warehouse.session() as session:
        # What is left is read from the log, as of the moment when the series found nothing more to run.
        planner = Planner(session, project, graphs, until=until, met=catch_up.met, now=catch_up.planned_at)
        situation = Situation(planner)
        left, notices = situation.planned, situation.notices()
        summary.print_report(session, project, report)
    if not report.outcomes and not left:
        tell(
            "Nothing is due."
            if graphs
            else "There is no topic yet. Draft one with: kms add TOPIC TABLE --file F"
        )
    summary.print_alerts(notices)
    summary.print_causes(situation.causes, err=True)
    status = summary.exit_status((step.cause or step).state for step in left)
    status = summary.finish(warehouse, graphs, report, status)
    if not status and any(step.state in ("due", "stale") for step in left):
        tell("More has become due meanwhile. Load it with: kms run", "yellow", err=True)
        return summary.WAITING
    return status


def _dry_run_due(warehouse: Warehouse, graphs: Sequence[Graph], until: date | None) -> int:
    dry_run = DryRun(warehouse)
    catch_up = CatchUp(dry_run, graphs, until=until)
    catch_up.run()
    with warehouse.session() as session:
        planner = Planner(
            session, warehouse.project, graphs, until=until, met=catch_up.met, reader=dry_run.log
        )
        left = list(planner.steps())
    if not dry_run.touched and not left:
        tell("Nothing is due.")
    dry_runs.print_touched(dry_run)
    summary.print_resent(planner.resent())
    summary.print_left(left)
    return 0


def run_days(project: Project, request: Request, *, dry: bool) -> int:
    if request.file:  # A wrong path is a wrong call, not a failure of the day.
        Archive(project).preview_file(request.file)
    if dry:
        dry_run = DryRun(_opened(project, []))
        dry_runs.print_asked(dry_run, AskedDays(dry_run, request).run())
        return 0
    with Recorder(project) as recorder:
        warehouse = _opened(project, [request.graph])
        report = _execute_days(warehouse, request, recorder)
    return _conclude(warehouse, request.graph, report, request.steps)


def skip_days(project: Project, request: Request) -> int:
    warehouse, stage = Warehouse(project), request.workflows[0]
    with Recorder(project) as recorder:
        with progress_bar() as progress:
            repair.pin_skips(warehouse, request, progress)
        report = _execute_days(warehouse, request, recorder)
    with warehouse.session() as session:
        log = read_log(session, request.workflows, min(day for _, day in request.steps))
    # A day that is not loaded keeps its skip while it is blocked. One that is loaded still has its rows.
    failures = {
        step: outcome
        for step, outcome in report.outcomes.items()
        if outcome.result == "failed" or (not outcome.ok and log[step].loaded)
    }
    loaded = [step for step in request.steps if log[step].loaded]
    if not failures:
        days = spans((day for _, day in request.steps), stage.topic.calendar)
        tell(f"Skipped {stage.topic.name}/{stage.subtopic} of {days}. What has waited goes on with: kms run")
    return _conclude(warehouse, request.graph, replace(report, outcomes=failures), loaded)


def rewind_topic(project: Project, graph: Graph, day: date) -> None:
    with progress_bar() as progress:
        warehouse = Warehouse(project)
        undone = repair.rewind(warehouse, graph, day, progress)
    name = graph.topic.name
    taken = (
        f"Took {spans((day for _, day in undone.replayed), graph.topic.calendar)} out"
        if undone.replayed
        else "Found no later day"
    )
    tell(
        f"{taken}: {name} is as it was at the end of {day}. Its sensor leaves it alone until the next: kms run {name}"
    )
    summary.print_readers(undone.stale, undone.not_repeated)
    show_in_dagster(warehouse, list(project.graphs.values()))


def lost_in_rebuild(project: Project, groups: Sequence[Group]) -> list[str]:
    with _opened(project, []).session() as session:
        return repair.lost_in_rebuild(session, groups)


def rebuild_groups(project: Project, graph: Graph, groups: Sequence[Group], *, accept: bool) -> int:
    warehouse, run_id, topic = Warehouse(project), str(uuid.uuid4()), graph.topic
    with progress_bar() as progress:
        report = repair.rebuild(warehouse, graph, groups, run_id, progress, accept=accept)
        with _problems_on_error(report):
            show_in_dagster(warehouse, [graph])
    periods = topic.calendar.between(topic.start, topic.last_due_day(datetime.now(UTC)))
    asked = steps_of((workflow for group in groups for workflow in group), periods)
    return _conclude(warehouse, graph, report, asked, run_id)


def _opened(project: Project, resumed: Sequence[Graph]) -> Warehouse:
    """The sensors of the `resumed` topics go on, if a rewind has paused them."""
    warehouse = Warehouse(project)
    with warehouse.session() as session:
        migrate(session)
        for graph in project.graphs.values():
            check_instance(session, project, graph)
        for graph in resumed:
            set_paused(session, graph.topic.name, False)
    return warehouse


def _execute_days(warehouse: Warehouse, request: Request, recorder: Recorder) -> Report:
    with progress_bar() as progress:
        progress.bar.update(progress.days, total=len({day for _, day in request.steps}))
        runner = DagsterRunner(warehouse, progress, recorder)
        return runner.execute(AskedDays(runner, request), [request.graph])


def _conclude(
    warehouse: Warehouse, graph: Graph, report: Report, asked: Iterable[Step], run_id: str | None = None
) -> int:
    with _problems_on_error(report), warehouse.session() as session:
        report = checked(session, report, asked, run_id)
        summary.print_report(session, warehouse.project, report)
    summary.print_problems(report.problems)
    if report.problems and report.corrections:
        tables = dict.fromkeys(
            w.subtopic for correction in report.corrections for w, _ in correction.replayed
        )
        tell(f"The correction of {', '.join(tables)} is committed all the same.", "yellow", err=True)
    causes = {outcome.result for outcome in report.problems}
    return summary.finish(warehouse, [graph], report, summary.exit_status(causes - {"blocked"} or causes))


@contextmanager
def _problems_on_error(report: Report) -> Iterator[None]:
    """What has failed is told also where the warehouse has gone, so that nothing else can be."""
    try:
        yield
    except KmsError:
        summary.print_problems(report.problems)
        raise
