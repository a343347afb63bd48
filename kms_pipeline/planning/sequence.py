"""A group's sequence: where a step stands in it, and how far back it can be undone."""

from collections.abc import Mapping, Sequence
from datetime import date

from kms_pipeline.planning.baselines import baseline_of
from kms_pipeline.planning.facts import Facts
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.state.log import Step

Group = Sequence[Workflow]
Position = tuple[date, int]
"""A step's period, and its workflow's place within the period."""


def position_of(graph: Graph, step: Step) -> Position:
    return step[1], graph.position[step[0].name]


def head_of(facts: Facts, group: Group) -> Position:
    """The last step that has left something in the warehouse. A rebuild counts all its periods as run."""
    if facts.request.rebuild:
        return facts.request.day, len(facts.graph)
    loaded = ((workflow, facts.newest[workflow]) for workflow in group if workflow in facts.newest)
    return max((position_of(facts.graph, step) for step in loaded), default=(date.min, 0))


def is_behind(facts: Facts, head: Position, step: Step) -> bool:
    """Whether it or a later step has run already, so that running it is a correction."""
    return facts.log[step].loaded or position_of(facts.graph, step) < head


def undo_reach(facts: Facts, group: Group) -> date:
    """The oldest period of a group that can be corrected. Raising `undo_days` brings no before-images back."""
    newest = max((facts.newest[workflow] for workflow in group if workflow in facts.newest), default=None)
    if newest is None:
        return date.min
    limit = group[0].topic.calendar.undo_limit(newest, facts.project.settings.undo_days)
    moved = (facts.baselines[w] for w in group if facts.baselines.get(w, date.min) > w.start)
    return max([limit, *moved, *(facts.pruned[workflow] for workflow in group if workflow in facts.pruned)])


def too_old(facts: Facts, group: Group, day: date) -> KmsError | None:
    if day >= (reach := undo_reach(facts, group)):
        return None
    return KmsError(
        f"{day} is too old to undo: before-images reach back to {reach} (undo_days). "
        f"Load it all again from the archive with: kms rebuild {facts.graph.topic.name} --yes"
    )


def spare_baselines(facts: Facts, firsts: Mapping[Workflow, date]) -> dict[Workflow, date]:
    """No undo reaches the rows of an adopted table that starts later than the others."""
    return {w: max(day, baseline_of(facts.graph, facts.baselines, w) or day) for w, day in firsts.items()}


def first_days(graph: Graph, group: Group, cut: Position) -> dict[Workflow, date]:
    """The day from which each workflow is undone.

    An embryo does not say which table asked for it, so a day's makers of embryos are undone together.
    """
    day, position = cut
    makers = [
        graph.position[workflow.name]
        for workflow in group
        if workflow.traits.loads_delivery
        and any(r.unknown == "embryo" for r in workflow.table.references.values())
    ]
    if makers and position <= max(makers):
        position = min(position, *makers)
    return {
        workflow: day if graph.position[workflow.name] >= position else graph.topic.calendar.next(day)
        for workflow in group
    }
