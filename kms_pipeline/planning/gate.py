"""The gate: whether a workflow may run for a day. Pure functions of the spec and the log."""

from collections.abc import Iterator, Mapping
from datetime import date

from kms_pipeline.spec.topic import Topic
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.state.log import Log, Step
from kms_pipeline.state.versions import IDLE, InputVersion


def first_unmet(
    graphs: Mapping[str, Graph], log: Log, workflow: Workflow, day: date, *, filling_in: bool = False
) -> Step | None:
    """The step that this one waits for, earlier days first. None if the gate is open.

    A step that is `filling_in` behind later ones waits for its own prior day only: the replay restores the
    order within its group, and other groups have gone on without it.
    """
    return next(
        (step for step in _needs(graphs, log, workflow, day, filling_in) if step[0].is_due(step[1])), None
    )


def _needs(
    graphs: Mapping[str, Graph], log: Log, workflow: Workflow, day: date, filling_in: bool
) -> Iterator[Step]:
    topic, prior = workflow.topic, workflow.topic.calendar.previous(day)
    graph = graphs[topic.name]
    # Numbered batches are divided among the periods in order.
    if workflow.traits.reads_source and workflow.table.is_numbered and not log[workflow, prior].loaded:
        yield workflow, prior
    if topic.prior_day != "none":
        # A stale day is loaded, and its replay will put the later days right. Custom code has no replay.
        if workflow.traits.is_external and not log[workflow, prior].fresh:
            yield workflow, prior
        if not log[workflow, day].loaded:
            earlier = graph.values() if topic.prior_day == "topic" and not filling_in else [workflow]
            yield from log.not_loaded(earlier, prior)
    for name in topic.after:
        periods = graphs[name].topic.calendar.between(*awaited(topic, graphs[name].topic, day))
        yield from (
            (other, on) for on in periods for other in graphs[name].values() if not log[other, on].fresh
        )
    yield from ((graph[name], day) for name in workflow.depends_on if not log[graph[name], day].fresh)


def awaited(topic: Topic, earlier: Topic, day: date) -> tuple[date, date]:
    """The first and the last period of an `after` topic that a period waits for.

    Those are the ones that end within it, or else the last that has ended before it.
    """
    own, other = topic.calendar, earlier.calendar
    last = other.ended_by(own, day)
    return min(other.next(other.ended_by(own, own.previous(day))), last), last


def is_idle(graph: Graph, log: Log, workflow: Workflow, day: date) -> bool:
    """Whether a raw or refined workflow has nothing to do, because nothing is delivered on that day."""
    if not workflow.traits.prior_layer or workflow.works_when_idle:
        return False
    if workflow.traits.loads_delivery:
        return log[graph.layer("stage", workflow), day].idle
    writers = [
        graph[f"raw/{table}"] for table in (workflow.subtopic, *graph.topic.embryo_makers(workflow.subtopic))
    ]
    return all(log[raw, day].idle or not raw.is_due(day) for raw in writers)


def holds_same(raw: InputVersion | None, stage: InputVersion | None) -> bool:
    """Whether two layers have one delivery. A raw that works in an idle period has no input version."""
    return (raw or IDLE) == (stage or IDLE)


def has_reached_raw(graph: Graph, log: Log, stage: Workflow, day: date) -> bool:
    """Whether raw holds the delivery that is staged. It may be stale all the same, for what it has read."""
    raw = log[graph.layer("raw", stage), day]
    return raw.fresh or (raw.loaded and holds_same(raw.version, log[stage, day].version))


def takes_redelivery(graph: Graph, log: Log, stage: Workflow, day: date) -> bool:
    """Whether other bytes for a staged period load by themselves."""
    entry = log[stage, day]
    if not entry.observed or not entry.observed.resent:
        return False
    return (
        entry.observed.change == "more batches"
        or (graph.topic.redelivery == "apply" and entry.observed.change != "lost parts")
        or (entry.version is not None and entry.version.skip in ("missed", "idle"))
        or not has_reached_raw(graph, log, stage, day)
        or any(
            log[other, day].status == "failed"
            for other in graph.values()
            if stage.name in graph.upstream[other.name]
        )
    )
