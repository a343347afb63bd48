"""Does the work of one decision's steps and logs it, inside a transaction that the caller owns.

A single period and a replay of many run this same code.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

from kms_pipeline import steps
from kms_pipeline.planning.actions import Action
from kms_pipeline.planning.outcomes import Failure, success_of
from kms_pipeline.planning.request import Outcome
from kms_pipeline.quality.anomalies import admit_delivery, score_step
from kms_pipeline.quality.limits import check_bounds
from kms_pipeline.runner.attempts import Attempts
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.session import Session
from kms_pipeline.state.attempts import end_attempt
from kms_pipeline.state.entries import clear_details, write_entry
from kms_pipeline.state.log import Step
from kms_pipeline.state.metrics import Metrics, write_metrics
from kms_pipeline.state.pasts import Pasts
from kms_pipeline.state.versions import IDLE
from kms_pipeline.steps.base import Listener, Task, Work


class Performer:
    def __init__(
        self,
        warehouse: Warehouse,
        graph: Graph,
        run_id: str,
        listener: Listener,
        attempts: Attempts,
        pasts: Pasts,
    ) -> None:
        self.listener, self.attempts = listener, attempts
        self.culprit: Step | None = None
        """The step that was at work when an error came."""
        self.work = partial(Work, warehouse=warehouse, graph=graph, run_id=run_id, listener=listener)
        self._graph, self._run_id, self._pasts = graph, run_id, pasts
        self._tasks: dict[Step, Task] = {}
        self._unreleased: dict[Step, Task] = {}

    @contextmanager
    def blaming(self, step: Step) -> Iterator[None]:
        self.culprit = step
        yield
        self.culprit = None

    def prepare(self, session: Session, action: Action) -> None:
        with self.blaming(action.step):
            steps.prepare(self.work(session), Task(*action.step, action.version))

    def perform(self, session: Session, action: Action, **options: Any) -> None:
        """The options are the task's."""
        (workflow, day), attempt, seconds = action.step, None, 0.0
        task = Task(workflow, day, action.version, action.accepted, **options)
        self._tasks[action.step] = self._unreleased[action.step] = task
        with self.blaming(action.step):
            if workflow.traits.loads_delivery and action.version:
                admit_delivery(
                    session,
                    self._graph,
                    *action.step,
                    action.version,
                    self._pasts,
                    accepted=task.accepted,
                    replayed=task.after_undo,
                )
            if action.version != IDLE:
                attempt, started = self.attempts.id_of(session, action.step), monotonic()
                with session.time_limit(workflow.timeout):
                    steps.run(self.work(session), task)
                seconds = monotonic() - started + (task.written.seconds if task.written else 0)
                if not task.accepted and not task.skipped:
                    check_bounds(workflow, task.metrics)
            with session.batch():
                if attempt:
                    end_attempt(session, attempt, "skipped" if task.skipped else "success")
                clear_details(session, workflow, day)
                write_metrics(session, workflow, day, task.metrics)
                task.buffer.write(session, loaded=True)
                if not task.skipped:
                    score_step(session, workflow, day, task.metrics, seconds, task.version, self._pasts)
                entry = replace(action.entry, run_id=self._run_id, notes=tuple(task.notes))
                write_entry(session, workflow, day, entry, seconds)

    def metrics(self, action: Action) -> Metrics:
        return self._tasks[action.step].metrics

    def release(self) -> None:
        """Frees the rejects that have been written, so that a long replay holds only one period's."""
        while self._unreleased:
            self._unreleased.popitem()[1].buffer.close()

    def succeed(self, action: Action) -> Outcome:
        self.attempts.close(action.step)
        task = self._tasks[action.step]
        return replace(success_of(action), metrics=task.metrics, notes=tuple(task.notes))

    def fail(self, failure: Failure, *, begin: bool = True) -> Outcome:
        """A step that failed keeps its rejects, and so does its stage, since those count toward its limit."""
        task = self._unreleased.get(failure.outcome.step)
        self.attempts.fail(failure, task.buffer if task else None, begin=begin)
        return replace(failure.outcome, metrics=task.metrics) if task else failure.outcome
