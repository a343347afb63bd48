"""The one driver of a request. It asks the decision about each step, and has an executor carry out the answer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from itertools import pairwise

from kms_pipeline.planning.actions import is_asked
from kms_pipeline.planning.correction import correction_of
from kms_pipeline.planning.decide import decide
from kms_pipeline.planning.decisions import Decision, Observe, Replay, Run
from kms_pipeline.planning.facts import Facts
from kms_pipeline.planning.outcomes import success_of
from kms_pipeline.planning.request import Correction, Outcome, Report
from kms_pipeline.planning.sequence import Group
from kms_pipeline.planning.staleness import outdated_by
from kms_pipeline.sources.base import Observation
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.state.log import Step


@dataclass(frozen=True)
class Effect:
    """What came of one decision."""

    outcomes: Iterable[Outcome] = ()
    observations: Mapping[Step, Observation] = field(default_factory=dict)
    correction: Correction | None = None
    then: "tuple[Run, Effect] | None" = None
    """The group's next step, if the executor has gone on to it."""


class Executor(ABC):
    """The runner carries decisions out. A dry run assumes that they succeed."""

    @abstractmethod
    def execute(self, facts: Facts, decision: Decision) -> Effect:
        """Is called from several threads. A step's failure is an outcome, and is not raised."""

    def stop(self) -> None:
        """Ends whatever is being executed."""
        return


class Driver:
    """Only its own thread changes the facts. An executor gets them as they were, and returns an effect."""

    def __init__(self, facts: Facts, executor: Executor) -> None:
        self.facts, self._executor = facts, executor
        self._corrections: list[Correction] = []

    @property
    def report(self) -> Report:
        return Report(dict(self.facts.outcomes), self._corrections)

    def run(self, parallel: int) -> None:
        """Deals with each asked workflow as soon as those before it have ended."""
        day, order = self.facts.request.day, self._order()
        ready: list[Workflow] = []
        running: dict[Future[Effect], tuple[Decision, set[Workflow]]] = {}
        with ThreadPoolExecutor(parallel, thread_name_prefix="step") as pool:
            try:
                while order.is_active():
                    ready += order.get_ready()
                    for workflow in ready:
                        busy = set().union(*(claims for _, claims in running.values()))
                        if len(running) >= parallel:
                            break
                        if workflow in busy or (workflow, day) in self.facts.outcomes:
                            continue
                        decision = decide(self.facts, workflow)
                        if busy.isdisjoint(claims := self._claims(workflow, decision)):
                            running[pool.submit(self._executor.execute, self.facts, decision)] = (
                                decision,
                                claims,
                            )
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        self._apply(running.pop(future)[0], future.result())
                    order.done(*(workflow for workflow in ready if (workflow, day) in self.facts.outcomes))
                    ready = [workflow for workflow in ready if (workflow, day) not in self.facts.outcomes]
            except BaseException:
                self._executor.stop()
                raise

    def rebuild(self, group: Group) -> None:
        """A period that had never loaded fails alone, and the rebuild is tried again without it."""
        while decision := correction_of(self.facts, group):
            before, effect = self.facts, self._executor.execute(self.facts, decision)
            self._apply(decision, effect)
            fails_alone = all(
                o.step not in before.outcomes and not before.log[o.step].loaded for o in effect.outcomes
            )
            if isinstance(decision, Replay) and (effect.correction or not fails_alone):
                return

    def _order(self) -> TopologicalSorter[Workflow]:
        facts, graph = self.facts, self.facts.graph
        asked = {name: w for name, w in graph.items() if is_asked(facts, (w, facts.request.day))}
        order = TopologicalSorter(
            {w: [asked[n] for n in graph.upstream[name] if n in asked] for name, w in asked.items()}
        )
        for group in graph.groups:
            for earlier, later in pairwise(workflow for workflow in group if workflow.name in asked):
                order.add(later, earlier)
        order.prepare()
        return order

    def _claims(self, workflow: Workflow, decision: Decision) -> set[Workflow]:
        """The workflows that nothing else may touch meanwhile. A group runs one step at a time."""
        graph = self.facts.graph
        if isinstance(decision, Observe):
            return {workflow, *(stage for stage, _ in decision.steps)}
        if isinstance(decision, Replay):
            return {
                workflow,
                *decision.group,
                *(graph.layer("stage", w) for w in decision.group if w.is_layer),
            }
        return {workflow, *(graph.group(workflow) if workflow.is_undoable else ())}

    def _apply(self, decision: Decision, effect: Effect) -> None:
        self._corrections += [effect.correction] if effect.correction else []
        self.facts = facts_after(self.facts, decision, effect)
        if effect.then:
            self._apply(*effect.then)


def facts_after(facts: Facts, decision: Decision, effect: Effect) -> Facts:
    """Carries the facts forward as the executor has changed the log, which spares a read of it."""
    outcomes = {outcome.step: outcome for outcome in effect.outcomes}
    log, newest = facts.log, dict(facts.newest)
    if isinstance(decision, Run | Replay) and all(outcome.ok for outcome in outcomes.values()):
        log = log.copy()
        for action in decision.actions:
            log.entries[action.step] = replace(action.entry, updated=facts.now)
            if not action.entry.idle:
                newest[action.workflow] = max(action.day, newest.get(action.workflow, action.day))
        for step in outdated_by(facts, decision).stale:
            log.entries[step] = replace(log[step], status="stale")
    return replace(
        facts,
        log=log,
        newest=newest,
        outcomes={**facts.outcomes, **outcomes},
        observations={**facts.observations, **effect.observations},
    )


def next_run(facts: Facts, decision: Run, workflow: Workflow) -> tuple[Facts, Run] | None:
    """If this workflow would run next in the group once the decision has succeeded: the facts then, and its run."""
    graph, step = facts.graph, (workflow, facts.request.day)
    earlier = graph.group(workflow)[: graph.group(workflow).index(workflow)]
    after = facts_after(facts, decision, Effect([success_of(action) for action in decision.actions]))
    waits = (*earlier, *(graph[name] for name in graph.upstream[workflow.name]))
    if not is_asked(after, step) or any(
        is_asked(after, (other, step[1])) and (other, step[1]) not in after.outcomes for other in waits
    ):
        return None
    following = decide(after, workflow)
    return (after, following) if isinstance(following, Run) else None
