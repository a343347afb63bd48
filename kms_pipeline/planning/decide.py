"""The one decision: whether a step is skipped, is blocked, runs, or is part of a replay.

It is a pure function of the spec, the log, what the sources were seen to hold, and the request.
"""

from kms_pipeline.planning.actions import Action, action_for, has_work, observation_of, stage_action
from kms_pipeline.planning.baselines import baseline_error
from kms_pipeline.planning.correction import correction_of
from kms_pipeline.planning.decisions import Blocked, Decision, Observe, Run, Skip
from kms_pipeline.planning.facts import Facts
from kms_pipeline.planning.gate import first_unmet
from kms_pipeline.planning.request import Outcome
from kms_pipeline.planning.sequence import head_of, is_behind, too_old
from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.state.log import Step
from kms_pipeline.state.versions import IDLE


def decide(facts: Facts, workflow: Workflow) -> Decision:
    """Decides about one workflow for the request's period."""
    step = workflow, facts.request.day
    if not workflow.is_due(step[1]):
        why = "it is outside of the workflow's days" if workflow.enabled else "the workflow is disabled"
        return Skip(Outcome(*step, "skipped", why))
    if unmet := _unmet(facts, step):
        reason = f"{unmet[0].topic.name}/{unmet[0].name} of {unmet[1]} has not loaded"
        return Blocked(Outcome(*step, "blocked", reason, unmet=unmet))
    if not workflow.traits.reads_source:
        return _decide(facts, action_for(facts, facts.log, step))
    if not (observation := observation_of(facts, step)):
        return Observe((step,))
    if observation.version is None:
        return Blocked(Outcome(*step, "late" if observation.is_late else "waiting", observation.waits_for))
    return _decide(facts, stage_action(facts, facts.log, step, observation))


def _unmet(facts: Facts, step: Step) -> Step | None:
    workflow, day = step
    # After a failed correction the log still shows the period as loaded, but this run has not loaded it.
    for name in workflow.depends_on:
        if (outcome := facts.outcomes.get((facts.graph[name], day))) and not outcome.ok:
            return outcome.unmet or outcome.step
    return first_unmet(facts.project.graphs, facts.log, workflow, day)


def _decide(facts: Facts, action: Action) -> Decision:
    workflow, entry = action.workflow, facts.log[action.step]
    works, mismatch = (
        has_work(facts, entry, action),
        workflow.is_layer and facts.mismatches.get(workflow.subtopic),
    )
    if mismatch and not (works and action.version == IDLE):
        return _refused(action, mismatch)
    if not works:
        reason = (entry.version and entry.version.reason) or ""
        return Skip(Outcome(*action.step, "unchanged", reason), action.accepted and not entry.accepted)
    if error := baseline_error(facts.graph, facts.baselines, *action.step):
        return _refused(action, error)
    # Stage goes into the correction that its raw needs.
    is_stage = workflow.traits.reads_source
    member = facts.graph.layer("raw", workflow) if is_stage else workflow
    if not member.is_undoable or (member, action.day) not in facts.request.steps:
        return Run(action)
    group, step = facts.graph.group(member), (member, action.day)
    if not is_behind(facts, head_of(facts, group), step) or (
        action.version == IDLE and not facts.log[step].loaded
    ):
        return Run(action)
    replay = correction_of(facts, group)
    if isinstance(replay, Observe) or (replay and any(part.step == action.step for part in replay.actions)):
        return replay
    refusal = too_old(facts, group, action.day)
    # New bytes are staged even for a period that is too old, so that a rebuild finds them.
    if is_stage and not (refusal and entry.loaded and action.version == entry.version):
        return Run(action)
    return _refused(action, refusal or TransientError("its correction could not start. Run it again"))


def _refused(action: Action, error: KmsError) -> Blocked:
    return Blocked(Outcome(*action.step, "failed", str(error)), error)
