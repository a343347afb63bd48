"""The plan: what is left to do, in order, and what holds it up. A pure function."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Literal

from kms_pipeline.planning.gate import first_unmet, is_idle, takes_redelivery
from kms_pipeline.spec.topic import days_between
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

    Steps that can run are taken to succeed. `hindrance` is asked about those whose gate is then open.
    """
    foreseen = log.copy()
    stuck: dict[Step, Planned] = {}
    # Raw goes with its stage's new bytes, so that both are one correction.
    carried: set[Step] = set()
    for graph, workflow, day in _candidates(graphs, log, last_days):
        entry, step = log[workflow, day], (workflow, day)
        resent = entry.fresh and workflow.kind == "stage" and takes_redelivery(graph, log, workflow, day)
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
    for day in _open_days(log, last_days):
        for name, graph in graphs.items():
            if day <= last_days[name]:
                yield from ((graph, workflow, day) for workflow in graph.values() if workflow.is_due(day))


def _open_days(log: Log, last_days: Mapping[str, date]) -> list[date]:
    firsts = [day for workflow, day in log.done_before.items() if day <= last_days[workflow.topic.name]]
    days = {day for (_, day), entry in log.entries.items() if entry.observed and entry.observed.resent}
    return sorted(days.union(days_between(min(firsts), max(last_days.values())) if firsts else ()))


def _why_due(entry: Entry, resent: bool) -> Blocker:
    if resent:
        return "stale", "its delivery has changed"
    return ("stale", "something that it read has been corrected") if entry.status == "stale" else ("due", "")


def _not_due(workflow: Workflow, day: date) -> Planned:
    return Planned(workflow, day, "waiting", f"that day is due on {workflow.topic.due_on(day)}")
