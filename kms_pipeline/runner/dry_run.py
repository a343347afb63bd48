"""What asking for some steps would touch. It reads the log and the sources, and writes nothing."""

from dataclasses import dataclass
from datetime import date
from functools import cache
from typing import Literal

from kms_pipeline.planning.request import Request
from kms_pipeline.planning.sequence import first_days, head_of, is_behind, place_of, too_old
from kms_pipeline.runner.staleness import readers_of
from kms_pipeline.runner.tasks import looks_again, runs_again
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import Log, Step, read_log
from kms_pipeline.storage.archive import checksums_of
from kms_pipeline.storage.listing import find

Touch = Literal["run", "replay", "stale", "not repeated"]


@dataclass(frozen=True)
class DryRun:
    touched: dict[Step, Touch]
    refusals: list[str]


def dry_run(session: Session, project: Project, request: Request) -> DryRun:
    graph = request.graph
    everything = [workflow for other in project.graphs.values() for workflow in other.values()]
    log = read_log(session, everything, min(day for _, day in request.steps))
    touched: dict[Step, Touch] = dict.fromkeys(_steps_with_work(session, project, request, log), "run")
    refusals = []
    for group in graph.groups:
        head = head_of(session, graph, group)
        behind = [step for step in touched if step[0] in group and is_behind(graph, log, head, step)]
        if not behind:
            continue
        if error := too_old(session, project, graph, group, behind[0][1]):
            refusals.append(str(error))
        firsts = first_days(graph, group, place_of(graph, *behind[0]))
        firsts |= readers_of(project, graph, dict(reversed(behind)))
        for (workflow, day), entry in log.entries.items():
            if entry.loaded and not entry.idle and day >= firsts.get(workflow, date.max):
                later: Touch = "stale" if workflow.repeats else "not repeated"
                touched.setdefault((workflow, day), "replay" if workflow in group else later)
    order = {workflow: number for number, workflow in enumerate(everything)}
    return DryRun(dict(sorted(touched.items(), key=lambda item: (order[item[0][0]], item[0][1]))), refusals)


def _steps_with_work(session: Session, project: Project, request: Request, log: Log) -> list[Step]:
    graph, now = request.graph, session.value("SELECT now()")

    @cache
    def is_delivered_anew(stage: Workflow, day: date) -> bool:
        return not log[stage, day].fresh or _has_other_bytes(session, project, request, log, (stage, day))

    return [
        (workflow, day)
        for workflow, day in sorted(request.steps, key=lambda step: place_of(graph, *step))
        if workflow.is_due(day)
        if runs_again(request, now, log[workflow, day], workflow)
        or (workflow.kind in ("stage", "raw") and is_delivered_anew(graph.layer("stage", workflow), day))
    ]


def _has_other_bytes(session: Session, project: Project, request: Request, log: Log, step: Step) -> bool:
    stage, day = step
    if request.file or request.skip is not None:
        return True
    if stage.is_day_off(day) or stage.topic.hub_of(stage.table):
        return False
    if stage.table.query:
        return request.refetch
    if not looks_again(request, session, log, stage, day):
        return False
    listing, observed = find(project, stage.topic, stage.table, [day])[day], log[step].observed
    return (
        not listing.waits_for
        and bool(listing.files)
        and (not observed or checksums_of(listing) != observed.checksums)
    )
