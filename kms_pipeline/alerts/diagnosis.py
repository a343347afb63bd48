"""A step's state, cause and remedy. The command line, the digest, the dashboard and Dagster all word this."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Literal

from kms_pipeline.planning.plan import Planned
from kms_pipeline.planning.request import Outcome
from kms_pipeline.spec.secrets import redact
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.state.log import Step

Place = Literal["cli", "dagster"]

_STATES = {"idle": "skipped", "unchanged": "success"}
_VERBS = {
    "failed": "failed",
    "pending": "has not run",
    "waiting": "waits",
    "success": "is loaded",
    "not_repeated": "was not repeated",
}
# The log stores the error of a limit together with the command that lifts it.
_ACCEPTABLE = re.compile(r"(.*)\. To load it all the same: (kms .* --accept)", re.DOTALL)
_ONE_TABLE = re.compile(r"kms run (\S+) --day (\S+) --only (\S+) --accept")
_NAMED_STEP = re.compile(r"([\w/]+) of ([\w:+-]*\w)")
_HELD = "the delivery is held"


@dataclass(frozen=True)
class Remedy:
    advice: str
    """When or why to run the command. Without a command, it is a whole statement."""
    command: str = ""
    in_dagster: str = ""
    """How to do the same in Dagster's UI. It is empty if only the command line can do it."""

    def describe(self, place: Place = "cli") -> str:
        if place == "dagster" and self.in_dagster:
            return f"{self.advice}: {self.in_dagster}."
        return f"{self.advice}: {self.command}" if self.command else f"{self.advice}."


@dataclass(frozen=True)
class Diagnosis:
    workflow: Workflow
    day: date
    state: str
    reason: str = ""
    remedies: tuple[Remedy, ...] = ()
    cause: "Diagnosis | None" = None
    """The first cause, if another step holds this one up."""

    @property
    def step(self) -> Step:
        return self.workflow, self.day

    @property
    def first_cause(self) -> "Diagnosis":
        return self.cause or self

    @property
    def needs_attention(self) -> bool:
        """Whether it, or the step that holds it up, has failed or is late."""
        return self.first_cause.state in ("failed", "late")

    @property
    def sentence(self) -> str:
        topic, verb = self.workflow.topic, _VERBS.get(self.state, f"is {self.state}")
        label = f"{topic.name}/{self.workflow.name} of {topic.calendar.label(self.day)}"
        return f"{label} {verb}{': ' * bool(self.reason)}{self.reason}"

    def describe(self, place: Place) -> str:
        """Names the first cause, and then each of its remedies on a line of its own."""
        cause = self.first_cause
        return "\n".join([cause.sentence, *(remedy.describe(place) for remedy in cause.remedies)])


def diagnose(step: Planned | Outcome, *, loaded: bool = False, automatic: bool = False) -> Diagnosis:
    """Explains a step of a plan or of a run.

    If it is `loaded` and has failed, a correction has failed. `automatic` says that the topic's sensor ticks.
    """
    workflow, day = step.workflow, step.day
    if isinstance(step, Planned) and step.cause:
        cause = diagnose(step.cause)
        return Diagnosis(workflow, day, step.state, cause.sentence, (), cause)
    state, text = (step.state, step.reason) if isinstance(step, Planned) else (step.result, step.message)
    reason, remedies = redact(text), []
    if acceptable := _ACCEPTABLE.fullmatch(reason):
        reason = acceptable[1]
        remedies.append(_accept(acceptable[2]))
    awaits_delivery = workflow.traits.reads_source and not reason.startswith("that day is due")
    if state == "late" or (state == "waiting" and awaits_delivery):
        remedies.append(Remedy("It loads by itself once it comes, under kms up or with the next kms run"))
    if state == "late":
        remedies.append(Remedy("If it will never come", _skip_command(workflow, day, "never delivered")))
    elif state == "failed" and _HELD in reason and loaded:
        remedies.append(Remedy("If it is wrong, ask for a new file, and then", rerun_command(workflow, day)))
    elif state == "failed" and _HELD in reason:
        remedies.append(Remedy("If it is wrong, ask for a new file, which loads by itself"))
        remedies.append(Remedy("To go on without it", _skip_command(workflow, day, "wrong contents")))
    elif state == "failed":
        command = rerun_command(workflow, day) if loaded else f"kms run {workflow.topic.name}"
        remedies.append(Remedy("Once the cause is fixed", command, "materialize this partition again"))
    elif state in ("due", "stale") and automatic:
        remedies.append(Remedy("It will load at the next tick of the sensor"))
    elif state in ("due", "stale"):
        remedies.append(Remedy("To load it", f"kms run {workflow.topic.name}", "materialize this partition"))
    return Diagnosis(workflow, day, _STATES.get(state, state), reason, tuple(remedies))


def diagnose_not_repeated(workflow: Workflow, day: date, since: date | None = None) -> Diagnosis:
    """Explains a step that does not run again by itself, although its input has been corrected."""
    remedy = Remedy("To repeat it", rerun_command(workflow, day, since), "materialize this asset alone")
    return Diagnosis(workflow, day, "not_repeated", "what it read has been corrected since it ran", (remedy,))


def link_failures(steps: Iterable[Diagnosis]) -> list[Diagnosis]:
    """A failed correction logs an error for each of its steps. This gives the others the culprit as cause."""
    steps = list(steps)
    failed = {
        (step.workflow.topic.name, step.workflow.name, name): step
        for step in steps
        if step.state == "failed"
        for name in (str(step.day), step.workflow.topic.calendar.label(step.day))
    }

    def linked(step: Diagnosis) -> Diagnosis:
        topic = step.workflow.topic.name
        for name, day in _NAMED_STEP.findall(step.reason) if step.state == "failed" else ():
            culprit = failed.get((topic, name.removeprefix(f"{topic}/"), day)) or failed.get(
                (topic, name, day)
            )
            if culprit and culprit.reason != step.reason and culprit.reason in step.reason:
                return replace(step, remedies=(), cause=culprit)
        return step

    return [linked(step) for step in steps]


def by_first_cause(steps: Sequence[Diagnosis]) -> dict[Diagnosis, list[Diagnosis]]:
    """Each first cause that keeps something from loading, with the other steps that it holds up."""
    known = {step.step: step for step in steps}
    causes: dict[Diagnosis, list[Diagnosis]] = {}
    for step in steps:
        cause = known.get(step.first_cause.step, step.first_cause).first_cause
        if cause.state not in ("due", "stale", "skipped", "success"):
            causes.setdefault(known.get(cause.step, cause), []).extend([step] if step.cause else [])
    return causes


def rerun_command(workflow: Workflow, day: date, since: date | None = None) -> str:
    label, only = workflow.topic.calendar.label, workflow.subtopic if workflow.is_layer else workflow.name
    days = f"{label(since)}..{label(day)}" if since and since != day else label(day)
    return f"kms run {workflow.topic.name} --day {days} --only {only}"


def _skip_command(workflow: Workflow, day: date, reason: str) -> str:
    topic = workflow.topic
    return f'kms skip {topic.name}/{workflow.subtopic} --day {topic.calendar.label(day)} --reason "{reason}"'


def _accept(command: str) -> Remedy:
    """A rebuild, or a file that was given with --file, can be accepted only on the command line."""
    in_dagster = ""
    if found := _ONE_TABLE.fullmatch(command):
        topic, day, table = found.groups()
        in_dagster = (
            f"materialize the assets of {topic}/{table} for {day} with the tag kms/accept set to true, "
            f"or with the run config ops: {{{topic}_day: {{config: {{accept: true}}}}}}"
        )
    return Remedy("To load it all the same", command, in_dagster)
