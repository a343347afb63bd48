"""A group's sequence: where a step stands in it, and how far back it can be undone."""

from collections.abc import Sequence
from datetime import date

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import Log, Step, newest_loaded
from kms_pipeline.state.topics import undo_reach

Group = Sequence[Workflow]
Place = tuple[date, int]
"""Of a step in its group's sequence."""


def place_of(graph: Graph, workflow: Workflow, day: date) -> Place:
    return day, graph.position[workflow.name]


def head_of(session: Session, graph: Graph, group: Group) -> Place:
    """The last step that has left something in the warehouse."""
    return max(
        (place_of(graph, *step) for step in newest_loaded(session, group).items()), default=(date.min, 0)
    )


def is_behind(graph: Graph, log: Log, head: Place, step: Step) -> bool:
    """Whether it or a later step has run already, so that running it is a correction."""
    return log[step].loaded or place_of(graph, *step) < head


def too_old(session: Session, project: Project, graph: Graph, group: Group, day: date) -> KmsError | None:
    newest = head_of(session, graph, group)[0]
    if newest == date.min or day >= (reach := undo_reach(session, group, newest, project.settings.undo_days)):
        return None
    return KmsError(
        f"{day} is too old to undo: before-images reach back to {reach} (undo_days). "
        f"Load it all again from the archive with: kms rebuild {graph.topic.name} --yes"
    )


def first_days(graph: Graph, group: Group, cut: Place) -> dict[Workflow, date]:
    """The day from which each workflow is undone.

    An embryo does not say which table asked for it, so a day's makers of embryos are undone together.
    """
    day, position = cut
    makers = [
        graph.position[workflow.name]
        for workflow in group
        if workflow.kind == "raw" and any(r.unknown == "embryo" for r in workflow.table.references.values())
    ]
    if makers and position <= max(makers):
        position = min(position, *makers)
    return {
        workflow: day if graph.position[workflow.name] >= position else graph.topic.calendar.next(day)
        for workflow in group
    }
