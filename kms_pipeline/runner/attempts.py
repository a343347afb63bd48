"""A run's attempts in `etl.run_log`. Each is committed before its work starts, so that a killed one counts too."""

from contextlib import suppress

from kms_pipeline.planning.outcomes import Failure
from kms_pipeline.planning.planner import inputs_of
from kms_pipeline.sources.kinds import source_of
from kms_pipeline.spec.errors import KmsError
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.session import Session
from kms_pipeline.state import attempts
from kms_pipeline.state.log import Step
from kms_pipeline.state.rejects import RejectBuffer


class Attempts:
    def __init__(self, warehouse: Warehouse, run_id: str) -> None:
        self._warehouse, self._run_id = warehouse, run_id
        self._open: dict[Step, int] = {}

    def begin(self, session: Session, step: Step, etag: str | None = None) -> None:
        """`etag` is that of a stage's listing, if the caller has it."""
        if step not in self._open:
            inputs = inputs_of(
                session, self._warehouse.project, *step, self._etag(step) if etag is None else etag
            )
            self._open[step] = attempts.begin_attempt(session, *step, self._run_id, inputs)

    def id_of(self, session: Session, step: Step) -> int:
        """A step that is merely replayed has no attempt before its transaction."""
        return self._open.get(step) or attempts.log_attempt(session, *step, self._run_id)

    def close(self, step: Step) -> None:
        self._open.pop(step, None)

    def withdraw(self, session: Session) -> None:
        """Ends the attempts that found nothing to do after all, or that another step's failure rolled back."""
        while self._open:
            step, attempt = self._open.popitem()
            attempts.withdraw_attempt(session, *step, attempt)

    def has_committed(self, step: Step) -> bool:
        """After an error, says whether only the answer to the commit was lost. In an outage it is taken to be no."""
        with suppress(KmsError), self._warehouse.session() as session:
            return step in self._open and attempts.has_succeeded(session, self._open[step])
        return False

    def fail(self, failure: Failure, buffer: RejectBuffer | None = None, *, begin: bool = True) -> None:
        """Logs a failure, after the rollback. If the warehouse is gone, the next run finds the attempt open."""
        outcome = failure.outcome
        with suppress(KmsError), self._warehouse.session() as session:
            if begin:
                self.begin(session, outcome.step)
            with session.transaction():
                attempt = self.id_of(session, outcome.step)
                attempts.end_attempt(session, attempt, "failed", outcome.message, outcome.details or None)
                attempts.log_failure(session, *outcome.step, outcome.message, retryable=failure.retryable)
                (buffer or RejectBuffer(*outcome.step)).write(session, loaded=False)
        self.close(outcome.step)

    def _etag(self, step: Step) -> str:
        """As the sensor will see it when it asks whether the delivery has changed since a failure."""
        stage, day = step
        with suppress(KmsError):  # A source that is down has no etag for the sensor either.
            return (
                source_of(self._warehouse.project, stage).listings([day])[day].etag
                if stage.traits.reads_source
                else ""
            )
        return ""
