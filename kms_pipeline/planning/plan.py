"""The plan: what is left to do, in order, and what holds it up. A pure function."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Literal

from kms_pipeline.planning.gate import awaited, first_unmet, is_idle, takes_redelivery
from kms_pipeline.spec.calendar import hour_of
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.state.log import Entry, Log, Step
from kms_pipeline.state.versions import IDLE

State = Literal["due", "stale", "idle", "running", "pending", "waiting", "late", "failed", "blocked"]
Blocker = tuple[State, str]


@dataclass(frozen=True)
class Planned:
    workflow: Workflow
    day: date
    state: State
    reason: str = ""
    cause: "Planned | None" = None
    """For a blocked step, the first cause: a step that is not blocked itself."""

    @property
    def step(self) -> Step:
        return self.workflow, self.day

    @property
    def can_run(self) -> bool:
        return self.state in ("due", "stale", "idle")

    @property
    def label(self) -> str:
        return f"{self.workflow.topic.name}/{self.workflow.name} of {self.day}"

    @property
    def sentence(self) -> str:
        verb = {"failed": "failed", "pending": "has not run", "waiting": "waits"}.get(
            self.state, f"is {self.state}"
        )
        return f"{self.label} {verb}{': ' * bool(self.reason)}{self.reason}"


def plan(
    graphs: Mapping[str, Graph],
    log: Log,
    last_days: Mapping[str, date],
    blocker: Callable[[Workflow, date], Blocker | None],
) -> Iterator[Planned]:
    """Each missing, failed or stale step up to its topic's last day: by day, then by dependency.

    Steps that can run are taken to succeed. `blocker` is asked about those whose gate is then open.
    """
    foreseen = log.copy()
    stuck: dict[Step, Planned] = {}
    # Raw goes with its stage's new bytes, so that both are one correction.
    carried: set[Step] = set()
    for graph, workflow, day in _candidates(graphs, log, last_days):
        entry, step = log[workflow, day], (workflow, day)
        resent = entry.fresh and workflow.traits.reads_source and takes_redelivery(graph, log, workflow, day)
        if entry.fresh and not resent and step not in carried:
            continue
        if unmet := first_unmet(graphs, foreseen, workflow, day):
            nearest = stuck.get(unmet) or _not_due(*unmet)
            cause = nearest.cause or nearest
            planned = Planned(workflow, day, "blocked", cause.sentence, cause)
        elif is_idle(graph, foreseen, workflow, day):
            planned = Planned(workflow, day, "idle")
        elif step in carried:
            planned = Planned(workflow, day, *_why_due(entry, entry.loaded))
        else:
            planned = Planned(workflow, day, *(blocker(workflow, day) or _why_due(entry, resent)))
        if not planned.can_run:
            stuck[step] = planned
        else:
            foreseen.entries[step] = Entry("success", IDLE if planned.state == "idle" else None)
            carried.update([(graph.layer("raw", workflow), day)] if resent else [])
        yield planned


def _candidates(
    graphs: Mapping[str, Graph], log: Log, last_days: Mapping[str, date]
) -> Iterator[tuple[Graph, Workflow, date]]:
    """Period by period, the one that ends first, but never before a period of another topic that it awaits."""
    periods = {name: _open_periods(graph, log, last_days[name]) for name, graph in graphs.items()}
    coming = {name: day for name in graphs if (day := next(periods[name], None))}

    def order(name: str) -> tuple[bool, date, int]:
        topic, day = graphs[name].topic, coming[name]
        waits = any(
            coming[other] <= awaited(topic, graphs[other].topic, day)[1]
            for other in topic.after
            if other in coming
        )
        return waits, topic.calendar.last_day(day), hour_of(day)

    while coming:
        name = min(coming, key=order)
        graph, day = graphs[name], coming[name]
        yield from ((graph, workflow, day) for workflow in graph.values() if workflow.is_due(day))
        if following := next(periods[name], None):
            coming[name] = following
        else:
            del coming[name]


def _open_periods(graph: Graph, log: Log, last: date) -> Iterator[date]:
    """Those whose delivery was sent again, and all from the first that is not done."""
    calendar = graph.topic.calendar
    firsts = (
        log.done_before[w] for w in graph.values() if w in log.done_before and w.is_due(log.done_before[w])
    )
    day = min(firsts, default=date.max)
    resent = {
        on
        for (workflow, on), entry in log.entries.items()
        if workflow.topic is graph.topic and entry.is_resent
    }
    yield from sorted(on for on in resent if on < day and on <= last)
    while day <= last:
        yield day
        day = calendar.next(day)


def _why_due(entry: Entry, resent: bool) -> Blocker:
    if resent:
        return "stale", "its delivery has changed"
    return ("stale", "something that it read has been corrected") if entry.status == "stale" else ("due", "")


def _not_due(workflow: Workflow, day: date) -> Planned:
    return Planned(workflow, day, "waiting", f"that day is due on {workflow.topic.due_on(day)}")
