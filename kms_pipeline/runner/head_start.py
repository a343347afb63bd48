"""Writes a large delivery's refined rows on a second connection, while raw is still being written.

They wait in an open transaction. The refined step takes that over once raw has committed, and is then decided,
checked and logged as always. If anything is amiss, they are rolled back and the step starts from nothing.
"""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from time import monotonic

from kms_pipeline.planning.actions import Action
from kms_pipeline.runner.perform import Performer
from kms_pipeline.runner.transactions import Sessions, use_load_settings
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.sql.session import Session
from kms_pipeline.steps.base import Task, Written
from kms_pipeline.steps.refined import RefinedStep


class HeadStart(ExitStack):
    """Leaving it rolls back whatever was not taken over."""

    def __init__(self, sessions: Sessions, performer: Performer, action: Action, foreseen: str) -> None:
        super().__init__()
        self._sessions, self._performer, self._action = sessions, performer, action
        self._session = self.enter_context(sessions.open())
        self._transaction = ExitStack()
        self.callback(self._roll_back)
        pool = self.enter_context(ThreadPoolExecutor(1, thread_name_prefix="refined"))
        self._writing: Future[Written | None] = pool.submit(self._write, foreseen)
        self.callback(self._stop)

    def _write(self, foreseen: str) -> Written | None:
        session, workflow, started = self._session, self._action.workflow, monotonic()
        step = RefinedStep(self._performer.work(session), Task(*self._action.step, self._action.version))
        if not step.can_start_early():
            return None
        step.prepare()
        self._transaction.enter_context(session.transaction())
        use_load_settings(session, workflow.topic)
        with session.time_limit(workflow.timeout):
            counts = step.write_early(foreseen)
        return Written(counts, monotonic() - started)

    def result(self, raw: Action) -> Written | None:
        """Waits for the rows. It is None unless they are those that raw has written."""
        with suppress(KmsError):  # The step will meet the error again, and report it.
            if written := self._writing.result():
                step = RefinedStep(self._performer.work(self._session), Task(*self._action.step, raw.version))
                if counts := step.confirmed(written.counts, self._performer.metrics(raw)):
                    return Written(counts, written.seconds)
        return None

    @contextmanager
    def taken_over(self) -> Iterator[Session]:
        """Commits at its end."""
        with self._transaction:
            with self._sessions.open() as other:
                self._performer.attempts.begin(other, self._action.step)
            yield self._session

    def _stop(self) -> None:
        if not self._writing.done():
            self._session.interrupt("raw has not loaded")

    def _roll_back(self) -> None:
        with suppress(KmsError), self._transaction:
            raise KmsError("rolled back")
