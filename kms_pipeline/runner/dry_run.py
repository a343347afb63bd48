"""What asking for some steps would touch. It reads the log and the sources, and writes nothing."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

from kms_pipeline.deliveries.archive import checksums_of
from kms_pipeline.deliveries.sources import find
from kms_pipeline.runner.correction import first_days, head_of, place_of, too_old
from kms_pipeline.runner.request import Request
from kms_pipeline.runner.staleness import readers_of
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.warehouse.log import Entry, Log, Step, read_log
from kms_pipeline.warehouse.session import Session

Touch = Literal["run", "replay", "stale", "not repeated"]


@dataclass(frozen=True)
class DryRun:
    touched: dict[Step, Touch]
    refusals: list[str]


def dry_run(session: Session, project: Project, request: Request) -> DryRun:
    graph = request.graph
    everything = [workflow for other in project.graphs.values() for workflow in other.values()]
    log = read_log(session, everything, min(day for _, day in request.steps))
    touched: dict[Step, Touch] = {}
    for workflow, day in sorted(request.steps, key=lambda step: place_of(graph, *step)):
        if workflow.is_due(day) and _would_run(project, request, log, touched, workflow, day):
            touched[workflow, day] = "run"
    refusals = []
    for group in graph.groups:
        head = head_of(session, graph, group)
        behind = [s for s in touched if s[0] in group and (log[s].loaded or place_of(graph, *s) < head)]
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


def _would_run(
    project: Project, request: Request, log: Log, touched: dict[Step, Touch], workflow: Workflow, day: date
) -> bool:
    entry = log[workflow, day]
    if not entry.fresh or request.force or (entry.fingerprint != workflow.fingerprint and not entry.idle):
        return True
    if workflow.kind not in ("stage", "raw"):
        return request.picks_custom_code
    stage = request.graph.layer("stage", workflow)
    return (stage, day) in touched or _has_other_bytes(project, request, log[stage, day], stage, day)


def _has_other_bytes(project: Project, request: Request, entry: Entry, stage: Workflow, day: date) -> bool:
    refetches = request.refetch and stage.table.query and not stage.topic.hub_of(stage.table)
    if request.file or request.skip is not None or refetches:
        return True
    offer = find(project, stage.topic, stage.table, [day])[day]
    if offer.waits_for or not offer.files:
        return False
    return not entry.look or checksums_of(offer) != entry.look.checksums
