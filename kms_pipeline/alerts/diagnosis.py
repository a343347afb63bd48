"""A step's state, cause and remedy. The command line, the digest, the dashboard and Dagster all word this."""

import re
from dataclasses import dataclass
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


def diagnose(step: Planned | Outcome, *, loaded: bool = False) -> Diagnosis:
    """Explains a step of a plan or of a run. If it is `loaded` and has failed, a correction has failed."""
    workflow, day = step.workflow, step.day
    if isinstance(step, Planned) and step.cause:
        cause = diagnose(step.cause)
        return Diagnosis(workflow, day, step.state, cause.sentence, (), cause)
    state, text = (step.state, step.reason) if isinstance(step, Planned) else (step.result, step.message)
    reason, remedies = redact(text), []
    if acceptable := _ACCEPTABLE.fullmatch(reason):
        reason = acceptable[1]
        remedies.append(_accept(acceptable[2]))
    awaits_delivery = workflow.kind == "stage" and not reason.startswith("that day is due")
    if state == "late" or (state == "waiting" and awaits_delivery):
        remedies.append(Remedy("It loads by itself once it comes, under kms up or with the next kms run"))
    if state == "late":
        remedies.append(Remedy("If it will never come", _skip_command(workflow, day, "never delivered")))
    elif state == "failed" and _HELD in reason:
        remedies.append(Remedy("If it is wrong, ask for a new file, which loads by itself"))
        remedies.append(Remedy("To go on without it", _skip_command(workflow, day, "wrong contents")))
    elif state == "failed":
        command = rerun_command(workflow, day) if loaded else f"kms run {workflow.topic.name}"
        remedies.append(Remedy("Once the cause is fixed", command, "materialize this partition again"))
    return Diagnosis(workflow, day, _STATES.get(state, state), reason, tuple(remedies))


def diagnose_not_repeated(workflow: Workflow, day: date) -> Diagnosis:
    """Explains a step that does not run again by itself, although its input has been corrected."""
    remedy = Remedy("To repeat it", rerun_command(workflow, day), "materialize this asset alone")
    return Diagnosis(workflow, day, "not_repeated", "what it read has been corrected since it ran", (remedy,))


def rerun_command(workflow: Workflow, day: date) -> str:
    only = workflow.subtopic if workflow.is_layer else workflow.name
    return f"kms run {workflow.topic.name} --day {workflow.topic.calendar.label(day)} --only {only}"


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
