"""Writes a large delivery's refined rows on a second connection, while raw is still being written.

They wait in an open transaction. The refined step takes that over once raw has committed, and is then decided,
checked and logged as always. If anything is amiss, they are rolled back and the step starts from nothing.
"""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from time import monotonic

from kms_pipeline.planning.decisions import Run
from kms_pipeline.planning.driver import next_run
from kms_pipeline.planning.facts import Facts
from kms_pipeline.runner.perform import Performer
from kms_pipeline.runner.transactions import Sessions, use_load_settings
from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.sql.session import Session
from kms_pipeline.steps.base import Task, Written
from kms_pipeline.steps.refined import RefinedStep
from kms_pipeline.tables.raw import Foreseen


def may_give_head_start(facts: Facts, decision: Run) -> bool:
    workflow = decision.action.workflow
    refined = workflow.table.refined if workflow.traits.loads_delivery else None
    # No other connection sees rows that are staged in raw's own transaction.
    is_visible = not decision.action.staging and not facts.graph.spans_nodes
    return bool(refined and refined.is_row_by_row) and is_visible and facts.project.settings.parallel > 1


class HeadStart(ExitStack):
    """Enter it around a raw step. Leaving it rolls back whatever was not taken over."""

    facts: Facts
    """As they will be after raw."""
    decision: Run
    """About refined."""
    _session: Session

    def __init__(self, sessions: Sessions, performer: Performer, facts: Facts, raw: Run) -> None:
        super().__init__()
        self._sessions, self._performer, self._before, self._raw = sessions, performer, facts, raw
        self._transaction = ExitStack()
        self._writing: Future[Written | None] | None = None

    def begin(self, foreseen: Foreseen) -> None:
        """Does nothing unless the run goes on with refined."""
        refined = self._before.graph.layer("refined", self._raw.action.workflow)
        if not (following := next_run(self._before, self._raw, refined)):
            return
        self.facts, self.decision = following
        with suppress(TransientError):  # The server may have no connection to spare.
            self._session = self.enter_context(self._sessions.open())
            self.callback(self._roll_back)
            pool = self.enter_context(ThreadPoolExecutor(1, thread_name_prefix="refined"))
            self._writing = pool.submit(self._write, foreseen)
            self.callback(self._stop, self._writing)

    def result(self) -> Written | None:
        """Waits for the rows, once raw has committed. It is None unless they can be taken over."""
        with suppress(Exception):  # The step will meet the error again, and report it.
            if self._writing and (written := self._writing.result()):
                counts = self._step.confirmed(written.counts, self._performer.metrics(self._raw.action))
                return replace(written, counts=counts) if counts else None
        return None

    @contextmanager
    def taken_over(self) -> Iterator[Session]:
        """Commits at its end."""
        with self._transaction:
            with self._sessions.open() as other:
                self._performer.attempts.begin(other, self.decision.action.step)
            yield self._session

    @property
    def _step(self) -> RefinedStep:
        action = self.decision.action
        return RefinedStep(self._performer.work(self._session), Task(*action.step, action.version))

    def _write(self, foreseen: Foreseen) -> Written | None:
        step, started = self._step, monotonic()
        if not step.can_start_early():
            return None
        step.prepare()
        self._transaction.enter_context(self._session.transaction())
        use_load_settings(self._session, step.workflow.topic)
        with self._session.time_limit(step.workflow.timeout):
            return replace(step.write_early(foreseen), seconds=monotonic() - started)

    def _stop(self, writing: Future[Written | None]) -> None:
        if not writing.done():
            self._session.interrupt("raw has not loaded")

    def _roll_back(self) -> None:
        """A transaction that is left by an error is rolled back. One that was taken over has ended already."""
        with suppress(KmsError), self._transaction:
            raise KmsError("not taken over")
