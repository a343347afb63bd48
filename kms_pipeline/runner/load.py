"""What the steps of one run share: the request, connections, locks, attempts and outcomes."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime

from kms_pipeline.planning.gate import awaited
from kms_pipeline.planning.planner import inputs_of
from kms_pipeline.planning.request import Outcome, Report, Request, Result
from kms_pipeline.quality.limits import LimitError
from kms_pipeline.spec.errors import KmsError, TransientError
from kms_pipeline.spec.secrets import redact
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.locks import lock
from kms_pipeline.sql.session import Session
from kms_pipeline.state import attempts
from kms_pipeline.state.attempts import STOPPED
from kms_pipeline.state.log import Log, Step, read_spans
from kms_pipeline.state.versions import InputVersion, SourceState
from kms_pipeline.steps.base import Listener, Task, Work
from kms_pipeline.storage.archive import Archive


class Load:
    def __init__(self, warehouse: Warehouse, request: Request, run_id: str, listener: Listener) -> None:
        self.warehouse, self.project, self.graph = warehouse, warehouse.project, request.graph
        self.request, self.run_id, self.listener = request, run_id, listener
        self.archive = Archive(self.project)
        self.report = Report()
        self.since = request.since or datetime.now(UTC)
        self.mismatches: dict[str, KmsError] = {}
        """By table: why it cannot be loaded at all."""
        self.chosen: dict[Step, tuple[InputVersion, SourceState | None]] = {}
        """A run looks at a day's source once."""
        self._attempts: dict[Step, int] = {}
        self._sessions: set[Session] = set()
        self._stopped = False

    @contextmanager
    def session(self) -> Iterator[Session]:
        with self.warehouse.session() as session:
            self._sessions.add(session)
            try:
                if self._stopped:
                    raise TransientError(STOPPED)
                yield session
            finally:
                self._sessions.discard(session)

    def work(self, session: Session) -> Work:
        return Work(session, self.warehouse, self.graph, self.run_id, self.listener)

    def stop(self) -> None:
        """From another thread: rolls back whatever runs, and starts nothing more."""
        self._stopped = True
        for session in list(self._sessions):
            session.interrupt(STOPPED)

    def read_log(self, session: Session, first: date, last: date) -> Log:
        """All that the gate may ask about these days."""
        topic = self.graph.topic
        first = max(first, topic.start)
        spans = dict.fromkeys(self.graph.values(), (topic.calendar.previous(first), last))
        for earlier in (self.project.graphs[name] for name in topic.after):
            spans |= dict.fromkeys(earlier.values(), (awaited(topic, earlier.topic, first)[0], date.max))
        return read_spans(session, spans)

    @contextmanager
    def transaction(
        self, session: Session, workflows: list[Workflow], *, correcting: bool = False
    ) -> Iterator[None]:
        """A load transaction, with its locks: the topic's own may have been lost with its connection."""
        topic = self.graph.topic
        with session.transaction():
            # A day must not read a topic's old state while that topic is marking its readers stale.
            for name in sorted(topic.after):
                lock(session, f"correction/{name}", shared=True)
            if correcting:
                lock(session, f"correction/{topic.name}")
            for name in sorted({(self.graph.group(w)[0] if w.is_undoable else w).name for w in workflows}):
                lock(session, f"sequence/{topic.name}/{name}")
            session.run(
                "SET LOCAL TimeZone = :zone; SET LOCAL work_mem = '64MB'; SET LOCAL random_page_cost = 1.1",
                zone=topic.timezone,
            )
            yield

    def begin(self, session: Session, workflow: Workflow, day: date, etag: str = "") -> None:
        if (workflow, day) not in self._attempts:
            inputs = inputs_of(session, self.project, workflow, day, etag)
            self._attempts[workflow, day] = attempts.begin_attempt(
                session, workflow, day, self.run_id, inputs
            )

    def attempt(self, session: Session, task: Task) -> int:
        """A step that is merely replayed has no attempt before its transaction."""
        return self._attempts.get(task.step) or attempts.log_attempt(session, *task.step, self.run_id)

    def withdraw(self, session: Session, workflow: Workflow, day: date) -> None:
        if attempt := self._attempts.pop((workflow, day), None):
            attempts.withdraw_attempt(session, workflow, day, attempt)

    def conclude(self, workflow: Workflow, day: date, result: Result, message: str = "") -> None:
        self.report.outcomes[workflow, day] = Outcome(workflow, day, result, message)

    def succeed(self, task: Task) -> None:
        self._attempts.pop(task.step, None)
        result: Result = "skipped" if task.skipped else "success"
        reason = (task.version and task.version.reason) or ""
        self.report.outcomes[task.step] = Outcome(*task.step, result, reason, task.metrics, tuple(task.notes))

    def has_committed(self, task: Task) -> bool:
        """After an error: whether only the answer to the commit was lost."""
        with suppress(KmsError), self.warehouse.session() as session:
            return task.step in self._attempts and attempts.has_succeeded(session, self._attempts[task.step])
        return False

    def fail(self, task: Task, error: Exception, *, retryable: bool | None = None) -> None:
        """Logs a failure, after the rollback. If the warehouse is gone, the next run finds the attempt open."""
        message = explain(self.request, task, error)
        self.report.outcomes[task.step] = Outcome(*task.step, "failed", message, task.metrics)
        retryable = is_transient(error) if retryable is None else retryable
        with suppress(KmsError), self.warehouse.session() as session, session.transaction():
            attempts.end_attempt(session, self.attempt(session, task), "failed", message)
            attempts.log_failure(session, *task.step, message, retryable=retryable)
            task.buffer.write(session, loaded=False)
        self._attempts.pop(task.step, None)


def is_transient(error: Exception) -> bool:
    return isinstance(error, TransientError | OSError | MemoryError)


def explain(request: Request, task: Task, error: Exception) -> str:
    if not isinstance(error, KmsError):
        logging.getLogger(__name__).debug("Unexpected fault", exc_info=error)
        return redact(f"unexpected {type(error).__name__}: {error}")
    if isinstance(error, LimitError):
        return f"{error}. To load it all the same: {_command(request, task)} --accept"
    return str(error)


def _command(request: Request, task: Task) -> str:
    """The command that tries the task again, with the same delivery."""
    topic, subtopic = task.workflow.topic.name, task.workflow.subtopic
    if request.rebuild:
        return f"kms rebuild {topic} --yes"
    given = (
        request.file and task.day == request.day and any(w.subtopic == subtopic for w in request.workflows)
    )
    file = f" --file {shlex.quote(request.file or '')}{' --full' * request.full}" if given else ""
    return f"kms run {topic} --day {task.day} --only {subtopic}{file}"
