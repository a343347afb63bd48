"""A topic's `on_failure` commands."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.topic import Topic
from kms_pipeline.spec.workflows import digest
from kms_pipeline.sql.session import Session
from kms_pipeline.state.attempts import KILLED, STOPPED
from kms_pipeline.usercode.commands import run_command, with_day

TIME_LIMIT = 30  # seconds for each command


@dataclass(frozen=True)
class Failure:
    workflow: str
    day: date
    error: str
    last_success: int | None
    """The attempt at which this step had last loaded."""

    @property
    def identity(self) -> str:
        """The same for a retry that fails in the same way."""
        return digest([self.error, self.last_success])


def failures_of(session: Session, topic: str, run_id: str) -> list[Failure]:
    """Of a run that has ended. Not among them: steps that were blocked, have waited or were stopped."""
    rows = session.rows(
        """
        SELECT workflow, data_date, coalesce(error, :killed),
               (SELECT max(id) FROM etl.run_log AS good
                WHERE (good.topic, good.workflow, good.data_date) = (bad.topic, bad.workflow, bad.data_date)
                  AND good.success AND good.id < bad.id)
        FROM etl.run_log AS bad
        WHERE topic = :topic AND run_id = :run_id AND status IN ('failed', 'killed', 'running')
          AND error IS DISTINCT FROM :stopped
        ORDER BY id
        """,
        topic=topic,
        run_id=run_id,
        killed=KILLED,
        stopped=STOPPED,
    )
    return [Failure(*row) for row in rows]


def on_failure(
    project: Project, topic: Topic, failure: Failure, say: Callable[[str], None], warn: Callable[[str], None]
) -> None:
    """A command that fails or hangs does not keep the others from running."""
    variables = {
        "KMS_TOPIC": topic.name,
        "KMS_DAY": str(failure.day),
        "KMS_WORKFLOW": failure.workflow,
        "KMS_ERROR": failure.error[:10_000],  # A variable's size is limited.
    }
    for hook in topic.on_failure:
        try:
            run_command(with_day(hook.command, failure.day), project.root, variables, say, _timer())
        except KmsError as error:
            warn(f"on_failure of {topic.name}, {hook.command[0]}: {error}")


def _timer() -> Callable[[], None]:
    deadline = time.monotonic() + TIME_LIMIT

    def check() -> None:
        if time.monotonic() > deadline:
            raise KmsError(f"it was ended after {TIME_LIMIT} s")

    return check
