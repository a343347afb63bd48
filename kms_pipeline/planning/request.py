"""What a run is asked to do, and what came of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cached_property
from typing import Literal

from kms_pipeline.spec.errors import UsageError, suggestion
from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.state.log import Step
from kms_pipeline.state.metrics import Metrics


@dataclass(frozen=True)
class Request:
    graph: Graph
    day: date
    steps: frozenset[Step]
    """Those of `day` run. Those of other days only share a correction with them."""
    unattended: bool = False
    """The steps come from the plan. Otherwise someone has asked for the day, and so its source is read again."""
    accept: bool = False
    force: bool = False
    refetch: bool = False
    since: datetime | None = None
    """When the series of runs began that this one belongs to. `force` repeats nothing that has run since."""
    file: str | None = None
    full: bool = False
    skip: str | None = None
    """The reason for counting the day as loaded with no change."""
    named: bool = False
    """The workflows were picked by name."""
    rebuild: bool = False

    @property
    def first_day(self) -> date:
        return min((day for _, day in self.steps), default=self.day)

    @cached_property
    def last_day(self) -> date:
        return max((day for _, day in self.steps), default=self.day)

    @property
    def overrules_source(self) -> bool:
        return self.file is not None or self.skip is not None

    @property
    def workflows(self) -> list[Workflow]:
        return [workflow for workflow in self.graph.values() if (workflow, self.day) in self.steps]

    @cached_property
    def picks_custom_code(self) -> bool:
        """Whether only functions and commands were picked, which then run also a second time."""
        picked = {workflow for workflow, _ in self.steps}
        custom = all(workflow.traits.is_external for workflow in picked)
        return not self.unattended and custom and (self.named or len(picked) < len(self.graph))


def steps_of(workflows: Iterable[Workflow], days: Iterable[date]) -> frozenset[Step]:
    chosen = list(workflows)
    return frozenset((workflow, day) for day in days for workflow in chosen)


def choose_workflows(graph: Graph, only: Sequence[str]) -> list[Workflow]:
    """Each name is a workflow or a subtopic. No name means all."""
    known = {*graph, *(workflow.subtopic for workflow in graph.values())}
    for name in only:
        if name not in known:
            raise UsageError(
                f"The topic {graph.topic.name} has no workflow or subtopic '{name}'.{suggestion(name, known)}"
            )
    return [
        workflow for workflow in graph.values() if not only or {workflow.name, workflow.subtopic} & set(only)
    ]


Result = Literal["success", "skipped", "unchanged", "waiting", "late", "blocked", "failed"]


@dataclass(frozen=True)
class Outcome:
    workflow: Workflow
    day: date
    result: Result
    message: str = ""
    metrics: Metrics = field(default_factory=dict)
    """Of a failed step, as far as it got."""
    notes: tuple[str, ...] = ()
    details: str = ""
    """The traceback of a failure in Python code."""
    unmet: Step | None = None
    """For a blocked step, the step that it waits for."""

    @property
    def step(self) -> Step:
        return self.workflow, self.day

    @property
    def ok(self) -> bool:
        return self.result in ("success", "skipped", "unchanged")


@dataclass(frozen=True)
class Correction:
    """One undo and replay."""

    replayed: list[Step]
    changed_rows: dict[Step, int] | None
    """Only the steps whose rows came out differently. A rebuild does not compare."""
    stale: list[Step]
    not_repeated: list[Step]
    is_late: bool = False
    """Nothing was wrong: steps that had never loaded took their place before later ones."""


@dataclass
class Report:
    outcomes: dict[Step, Outcome] = field(default_factory=dict)
    corrections: list[Correction] = field(default_factory=list)
    has_failed_clean_up: bool = False

    @property
    def problems(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes.values() if not outcome.ok]

    @property
    def has_loaded(self) -> bool:
        return any(outcome.result == "success" for outcome in self.outcomes.values())

    def add(self, later: "Report") -> None:
        """A step that a correction has run keeps that outcome when its own day then finds it unchanged."""
        self.corrections += later.corrections
        self.has_failed_clean_up |= later.has_failed_clean_up
        for step, outcome in later.outcomes.items():
            if outcome.result != "unchanged" or step not in self.outcomes:
                self.outcomes[step] = outcome
