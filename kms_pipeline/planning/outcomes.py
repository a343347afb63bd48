"""The outcomes of a decision that has succeeded or failed, which a run and a dry run share. Pure functions."""

import shlex
import traceback
from dataclasses import dataclass

from kms_pipeline.planning.actions import Action
from kms_pipeline.planning.decisions import Replay
from kms_pipeline.planning.facts import Facts
from kms_pipeline.planning.request import Correction, Outcome, Request
from kms_pipeline.planning.staleness import outdated_by
from kms_pipeline.quality.limits import LimitError
from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.spec.secrets import redact
from kms_pipeline.state.log import Step
from kms_pipeline.state.versions import IDLE


@dataclass(frozen=True)
class Failure:
    outcome: Outcome
    retryable: bool


def success_of(action: Action) -> Outcome:
    version = action.version
    return Outcome(
        *action.step, "skipped" if version and version.skip else "success", (version and version.reason) or ""
    )


def correction_report(facts: Facts, replay: Replay, changed_rows: dict[Step, int] | None) -> Correction:
    replayed = [action.step for action in replay.sequence if action.version != IDLE]
    is_late = not facts.request.rebuild and not any(facts.log[action.step].loaded for action in replay.asked)
    outdated = outdated_by(facts, replay)
    return Correction(replayed, changed_rows, outdated.stale, outdated.not_repeated, is_late)


def failure_of(request: Request, step: Step, error: Exception) -> Failure:
    if not isinstance(error, KmsError):
        message = redact(f"unexpected {type(error).__name__}: {error}")
        details = redact("".join(traceback.format_exception(error)))
    elif isinstance(error, LimitError):
        message, details = f"{error}. To load it all the same: {_command(request, step)} --accept", ""
    else:
        message, details = str(error), error.details
    retryable = isinstance(error, TransientError | OSError | MemoryError)
    return Failure(Outcome(*step, "failed", message, details=details), retryable)


def mismatch_in(facts: Facts, replay: Replay) -> tuple[Exception, Step] | None:
    """The error of a replay that meets a table which does not fit its spec, and the step that meets it."""
    layers = (action for action in replay.sequence if action.workflow.is_layer)
    return next(
        (
            (facts.mismatches[a.workflow.subtopic], a.step)
            for a in layers
            if a.workflow.subtopic in facts.mismatches
        ),
        None,
    )


def rolled_back(facts: Facts, replay: Replay, error: Exception, culprit: Step | None) -> list[Failure]:
    """A step that had never loaded fails alone, so that the rest can go on without it. Any other fails all."""
    asked = replay.asked_actions
    if not culprit:
        blamed = [action.step for action in asked or replay.sequence[:1]] or [
            (replay.group[0], replay.group[0].start)
        ]
        return [failure_of(facts.request, step, error) for step in blamed]
    first = failure_of(facts.request, culprit, error)
    if not facts.log[culprit].loaded and not first.retryable:
        return [first]
    tables = ", ".join(dict.fromkeys(workflow.subtopic for workflow in replay.group))
    where = f" in {tables}" * (len(facts.graph.groups) > 1)
    message = f"nothing has changed{where}, because {culprit[0].name} of {culprit[1]} failed: {first.outcome.message}"
    # Where one of several periods that were sent again is the cause, the others deserve a try without it.
    guilty = next(
        (parts for a in replay.asked if culprit in (parts := [part.step for part in a.with_staging])), []
    )
    return [first] + [
        Failure(
            Outcome(*action.step, "failed", message),
            first.retryable or (bool(guilty) and action.step not in guilty),
        )
        for action in asked
        if action.step != culprit
    ]


def _command(request: Request, step: Step) -> str:
    """The command that tries the step again, with the same delivery."""
    workflow, day = step
    if request.rebuild:
        return f"kms rebuild {workflow.topic.name} --yes"
    given = (
        request.file
        and day == request.day
        and any(w.subtopic == workflow.subtopic for w in request.workflows)
    )
    file = f" --file {shlex.quote(request.file or '')}{' --full' * request.full}" if given else ""
    return f"kms run {workflow.topic.name} --day {day} --only {workflow.subtopic}{file}"
