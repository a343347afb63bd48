"""What has read a corrected day, and so is due again."""

from collections.abc import Mapping
from datetime import date

from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.entries import mark_stale
from kms_pipeline.state.log import Step, newest_loaded, read_log
from kms_pipeline.state.topics import undo_reach


def outdate_readers(
    session: Session, project: Project, graph: Graph, changed: Mapping[Workflow, date], last: date = date.max
) -> tuple[list[Step], list[Step]]:
    """For workflows whose rows may have changed from a day on. Returns the stale steps and those not repeated.

    A group's own members are left out: they are replayed with it.
    """
    stale: list[Step] = []
    left: list[Step] = []
    for workflow, first in readers_of(project, graph, changed).items():
        # What cannot be undone any more would fail on every run, and hold up whatever waits for it.
        since = max(first, _reach(session, project, workflow)) if workflow.repeats else date.max
        stale += mark_stale(session, [workflow], since, last)
        entries = read_log(
            session,
            [workflow],
            first,
            min(last, since if since in (date.min, date.max) else workflow.topic.calendar.previous(since)),
        ).entries
        left += sorted(
            (step for step, e in entries.items() if e.loaded and not e.idle), key=lambda step: step[1]
        )
    return stale, left


def readers_of(project: Project, graph: Graph, changed: Mapping[Workflow, date]) -> dict[Workflow, date]:
    """Each with the first day on which it has read one of the changed workflows."""
    own, first = graph.topic.calendar, min(changed.values())
    readers = {later: later.topic.calendar.first_after(own, first) for later in _later_topics(project, graph)}
    for workflow in graph.values():
        days = [day for other, day in changed.items() if _reads(graph, workflow, other)]
        if days and workflow.kind != "stage":
            readers[workflow] = min(days)
    return readers


def _reach(session: Session, project: Project, workflow: Workflow) -> date:
    group = project.graphs[workflow.topic.name].group(workflow) if workflow.is_undoable else ()
    newest = newest_loaded(session, group).values()
    return undo_reach(session, group, max(newest), project.settings.undo_days) if newest else date.min


def _reads(graph: Graph, reader: Workflow, changed: Workflow) -> bool:
    if changed.is_undoable:
        # Embryos are written into the tables that a raw workflow refers to.
        referenced = changed.table.references.values() if changed.kind == "raw" else ()
        written = {
            changed.name,
            *(changed.depends_on[:1] if changed.kind == "raw" else ()),  # its stage
            *(f"raw/{reference.table}" for reference in referenced if reference.unknown == "embryo"),
        }
        return not reader.is_undoable and not written.isdisjoint(graph.upstream[reader.name])
    return changed.name in reader.depends_on


def _later_topics(project: Project, graph: Graph) -> list[Workflow]:
    later = [other for other in project.graphs.values() if graph.topic.name in other.topic.after]
    return [workflow for other in later for workflow in other.values() if workflow.kind != "stage"]
