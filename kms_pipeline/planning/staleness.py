"""What has read a corrected period, and so is due again. Pure functions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

from kms_pipeline.planning.decisions import Replay, Run
from kms_pipeline.planning.facts import Facts
from kms_pipeline.planning.gate import holds_same
from kms_pipeline.planning.sequence import undo_reach
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.state.log import Step


@dataclass(frozen=True)
class Outdated:
    stale: list[Step] = field(default_factory=list)
    not_repeated: list[Step] = field(default_factory=list)
    """These do not run again by themselves: commands, and periods that are too old to undo."""


def outdated_by(facts: Facts, decision: Run | Replay) -> Outdated:
    if isinstance(decision, Replay):
        asked = {action.workflow: action.day for action in reversed(decision.asked)}
        return outdated_readers(facts, decision.first_days if facts.request.rebuild else asked)
    action, entry = decision.action, facts.log[decision.action.step]
    if action.workflow.traits.reads_source:
        raw = facts.graph.layer("raw", action.workflow), action.day
        differs = (
            not holds_same(facts.log[raw].version, action.version)
            or entry.fingerprint != action.workflow.fingerprint
        )
        return Outdated([raw] if differs and facts.log[raw].loaded else [])
    if entry.loaded and not action.workflow.traits.only_checks:
        return outdated_readers(facts, {action.workflow: action.day}, one_period=True)
    return Outdated()


def outdated_readers(facts: Facts, changed: Mapping[Workflow, date], *, one_period: bool = False) -> Outdated:
    """For workflows whose rows may have changed from a period on. A group's own members are replayed with it."""
    readers, outdated = readers_of(facts.project, facts.graph, changed), Outdated()
    # What cannot be undone any more would fail on every run, and hold up whatever waits for it.
    reach = {
        reader: undo_reach(facts, facts.project.graphs[reader.topic.name].group(reader))
        if reader.is_undoable
        else date.min
        for reader in readers
    }
    order = {reader: number for number, reader in enumerate(readers)}
    worked = (
        step
        for step, entry in facts.log.entries.items()
        if step[0] in readers and entry.loaded and not entry.idle
    )
    for reader, day in sorted(worked, key=lambda step: (order[step[0]], step[1])):
        if day == readers[reader] or (day > readers[reader] and not one_period):
            repeats = reader.repeats and day >= reach[reader]
            (outdated.stale if repeats else outdated.not_repeated).append((reader, day))
    return outdated


def readers_of(project: Project, graph: Graph, changed: Mapping[Workflow, date]) -> dict[Workflow, date]:
    """Each with the first day on which it has read one of the changed workflows."""
    own, first = graph.topic.calendar, min(changed.values())
    readers = {later: later.topic.calendar.first_after(own, first) for later in _later_topics(project, graph)}
    for workflow in graph.values():
        days = [day for other, day in changed.items() if _reads(graph, workflow, other)]
        if days and not workflow.traits.reads_source:
            readers[workflow] = min(days)
    return readers


def _reads(graph: Graph, reader: Workflow, changed: Workflow) -> bool:
    if changed.is_undoable:
        # Embryos are written into the tables that a raw workflow refers to.
        referenced = changed.table.references.values() if changed.traits.loads_delivery else ()
        written = {
            changed.name,
            *(changed.depends_on[:1] if changed.traits.loads_delivery else ()),  # its stage
            *(f"raw/{reference.table}" for reference in referenced if reference.unknown == "embryo"),
        }
        return not reader.is_undoable and not written.isdisjoint(graph.upstream[reader.name])
    return changed.name in reader.depends_on


def _later_topics(project: Project, graph: Graph) -> list[Workflow]:
    later = [other for other in project.graphs.values() if graph.topic.name in other.topic.after]
    return [workflow for other in later for workflow in other.values() if not workflow.traits.reads_source]
