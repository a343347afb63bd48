"""Plans a correction or a rebuild of one group: where to undo to, and what to run again. Pure functions."""

from collections import ChainMap
from collections.abc import Container
from dataclasses import replace
from datetime import date

from kms_pipeline.planning.actions import Action, action_for, has_work, is_asked, observation_of, stage_action
from kms_pipeline.planning.baselines import baseline_error, first_period
from kms_pipeline.planning.decisions import Observe, Replay
from kms_pipeline.planning.facts import Facts
from kms_pipeline.planning.gate import first_unmet, holds_same
from kms_pipeline.planning.sequence import (
    Group,
    first_days,
    head_of,
    is_behind,
    position_of,
    spare_baselines,
    undo_reach,
)
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.state.log import Log, Step
from kms_pipeline.state.versions import UNCHANGED


def correction_of(
    facts: Facts, group: Group, among: Container[Step] | None = None
) -> Replay | Observe | None:
    """All that the request asks of a group shares one undo and one replay. `among` limits it to these steps."""
    asked, unobserved = _asked(facts, group, among)
    if unobserved:
        return Observe(tuple(unobserved))
    if facts.request.rebuild:
        firsts = {workflow: first_period(facts.graph, facts.baselines, workflow) for workflow in group}
    elif asked:
        firsts = spare_baselines(
            facts, first_days(facts.graph, group, position_of(facts.graph, asked[0].step))
        )
    else:
        return None
    return Replay(tuple(group), firsts, tuple(asked), _sequence(facts, firsts, asked))


def _asked(facts: Facts, group: Group, among: Container[Step] | None) -> tuple[list[Action], list[Step]]:
    """The steps that are asked for, have work, are loaded or behind a loaded one, and are not blocked."""
    foreseen, head, graphs = facts.log.copy(), head_of(facts, group), facts.project.graphs
    reach = date.min if facts.request.rebuild else undo_reach(facts, group)
    last = max(
        [head[0], *(day for (w, day), entry in facts.log.entries.items() if entry.loaded and w in group)]
    )
    asked: list[Action] = []
    unobserved: list[Step] = []

    def may_run(step: Step) -> bool:
        outcome = facts.outcomes.get(step)
        return (
            step[0].is_due(step[1])
            and (among is None or step in among)
            and is_asked(facts, step)
            and step[1] >= first_period(facts.graph, facts.baselines, step[0])
            and (facts.request.rebuild or not baseline_error(facts.graph, facts.baselines, *step))
            and (not outcome or outcome.ok)
        )

    def staging_of(raw: Workflow, day: date) -> Action | None:
        """New bytes are staged inside the correction, so that its failure leaves the old input version too."""
        step = facts.graph.layer("stage", raw), day
        if not may_run(step) or first_unmet(graphs, foreseen, *step, filling_in=True):
            return None
        if not (observation := observation_of(facts, step)):
            unobserved.append(step)
        elif observation.version is not None:
            action = stage_action(facts, foreseen, step, observation)
            return action if has_work(facts, foreseen[step], action) else None
        return None

    for day in sorted({day for _, day in facts.request.steps if reach <= day <= last}):
        for step in ((workflow, day) for workflow in group):
            if not is_behind(facts, head, step) or not may_run(step):
                continue
            staging = staging_of(*step) if step[0].traits.loads_delivery else None
            trial = Log(ChainMap({staging.step: staging.entry}, foreseen.entries)) if staging else foreseen
            action = action_for(facts, trial, step)
            action = replace(action, staging=staging or action.staging)
            if not first_unmet(graphs, trial, *step, filling_in=True) and (
                staging or has_work(facts, foreseen[step], action)
            ):
                asked.append(action)
                foreseen.entries.update({part.step: part.entry for part in action.with_staging})
    return asked, unobserved


def _sequence(facts: Facts, firsts: dict[Workflow, date], asked: list[Action]) -> tuple[Action, ...]:
    actions, foreseen = {action.step: action for action in asked}, facts.log.copy()
    undone = {
        step
        for step, entry in facts.log.entries.items()
        if entry.loaded
        and step[1] >= firsts.get(step[0], date.max)
        and not (facts.request.rebuild and step[1] > (step[0].end or step[1]))
    }
    sequence = []
    for step in sorted(undone | actions.keys(), key=lambda step: position_of(facts.graph, step)):
        sequence.append(actions.get(step) or _replayed(facts, foreseen, step))
        foreseen.entries.update({part.step: part.entry for part in sequence[-1].with_staging})
    return tuple(sequence)


def _replayed(facts: Facts, log: Log, step: Step) -> Action:
    (workflow, day), entry = step, log[step]
    if not workflow.traits.loads_delivery:
        action, outdated = action_for(facts, log, step), False
    else:
        stage = facts.graph.layer("stage", workflow)
        if facts.request.rebuild and day == workflow.start and entry.version == UNCHANGED:
            return _with_last_file(facts, log, stage, step)
        action = action_for(
            facts, log, step, None if entry.idle and workflow.works_when_idle else entry.version
        )
        outdated = not holds_same(action.version, log[stage, day].version)
    if entry.status != "stale":
        return action
    return replace(action, stays_stale=outdated or bool(first_unmet(facts.project.graphs, log, *step)))


def _with_last_file(facts: Facts, log: Log, stage: Workflow, step: Step) -> Action:
    """A `start` that has moved may have left the bytes of a reference file behind."""
    earlier = {
        day: entry.version
        for (workflow, day), entry in log.entries.items()
        if workflow is stage and day < step[1] and entry.version and entry.version.parts
    }
    version = earlier[max(earlier)] if earlier else UNCHANGED
    return replace(
        action_for(facts, log, step, version), staging=action_for(facts, log, (stage, step[1]), version)
    )
