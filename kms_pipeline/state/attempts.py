"""`etl.run_log`, and the retry states that limit the sensor's retries."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime

from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import (
    STEP_COLUMNS,
    STEP_VALUES,
    THIS_STEP,
    THIS_WORKFLOW,
    Step,
    period_is,
    step_values,
)

STOPPED = "the run was stopped"
KILLED = "the run was killed, or lost its connection to the warehouse"


@dataclass(frozen=True)
class RetryState:
    """The attempts at a step since it last succeeded, counted while its inputs stay the same."""

    inputs: str
    tries: int
    retryable: bool
    error: str | None
    """None while the attempt runs."""
    at: datetime


def begin_attempt(session: Session, workflow: Workflow, day: date, run_id: str, inputs: str) -> int:
    """Is committed before the work starts, so that a killed attempt counts too. A loaded day stays loaded."""
    with session.batch():  # Statements that are sent together are one transaction.
        session.run(
            f"""
            INSERT INTO etl.etl_log AS log (
                {STEP_COLUMNS}, subtopic, execution_date, success, status, attempts, run_id)
            VALUES ({STEP_VALUES}, :subtopic, :due, false, 'running', 1, :run_id)
            ON CONFLICT (topic, workflow, data_date, hour) DO UPDATE
            SET (status, attempts, run_id, error, update_date)
              = ('running', log.attempts + 1, :run_id, NULL, clock_timestamp())
            WHERE NOT log.success;

            INSERT INTO etl.setbacks AS old ({STEP_COLUMNS}, inputs, tries, may_pass)
            VALUES ({STEP_VALUES}, :inputs, 1, true)
            ON CONFLICT (topic, workflow, data_date, hour) DO UPDATE
            SET (inputs, may_pass, error, at) = (:inputs, true, NULL, clock_timestamp()),
                tries = CASE WHEN old.inputs = :inputs THEN old.tries + 1 ELSE 1 END
            """,
            **step_values(workflow, day),
            subtopic=workflow.subtopic,
            due=workflow.topic.due_on(day),
            run_id=run_id,
            inputs=inputs,
        )
        return log_attempt(session, workflow, day, run_id)


def log_attempt(session: Session, workflow: Workflow, day: date, run_id: str) -> int:
    queried = workflow.traits.reads_source and workflow.table.is_queried
    start, end = workflow.topic.calendar.window(day) if queried else (None, None)
    attempt: int = session.value(
        f"""
        INSERT INTO etl.run_log ({STEP_COLUMNS}, subtopic, execution_date, run_id, window_start, window_end)
        VALUES ({STEP_VALUES}, :subtopic, :due, :run_id, :start, :end)
        RETURNING id
        """,
        **step_values(workflow, day),
        subtopic=workflow.subtopic,
        due=workflow.topic.due_on(day),
        run_id=run_id,
        start=start,
        end=end,
    )
    return attempt


def end_attempt(
    session: Session, attempt: int, status: str, error: str | None = None, details: str | None = None
) -> bool:
    """False if it has ended already."""
    return bool(
        session.run(
            """
            UPDATE etl.run_log
            SET (status, error, details, finished_at) = (:status, :error, :details, clock_timestamp())
            WHERE id = :attempt AND status = 'running'
            """,
            attempt=attempt,
            status=status,
            error=error and session.loggable(error),
            details=details and session.loggable(details),
        )
    )


def log_failure(session: Session, workflow: Workflow, day: date, error: str, *, retryable: bool) -> None:
    session.run(
        f"""
        UPDATE etl.etl_log
        SET (status, error, seconds, update_date)
          = ('failed', :error, round(extract(epoch FROM clock_timestamp() - update_date), 3), clock_timestamp())
        WHERE {THIS_STEP} AND NOT success;
        UPDATE etl.setbacks SET (may_pass, error, at) = (:retryable, :error, clock_timestamp()) WHERE {THIS_STEP}
        """,
        **step_values(workflow, day),
        error=session.loggable(error),
        retryable=retryable,
    )


def drop_retry_state(session: Session, workflow: Workflow, day: date) -> None:
    session.run(f"DELETE FROM etl.setbacks WHERE {THIS_STEP}", **step_values(workflow, day))


def withdraw_attempt(session: Session, workflow: Workflow, day: date, attempt: int) -> None:
    """For an attempt that found nothing to do after all, or that another step's failure rolled back."""
    if end_attempt(session, attempt, "withdrawn"):
        session.run(
            f"UPDATE etl.etl_log SET status = 'rewound' WHERE {THIS_STEP} AND status = 'running';"
            f"DELETE FROM etl.etl_log WHERE {THIS_STEP} AND status = 'rewound' AND pin IS NULL",
            **step_values(workflow, day),
        )
        drop_retry_state(session, workflow, day)


def close_killed(session: Session, topic: str) -> None:
    """Only for the holder of the topic's lock: whatever still counts as running has died."""
    session.run(
        """
        UPDATE etl.run_log SET (status, error) = ('killed', :error) WHERE topic = :topic AND status = 'running';
        WITH killed AS (
            UPDATE etl.setbacks SET error = :error WHERE topic = :topic AND error IS NULL
            RETURNING topic, workflow, data_date, hour
        )
        UPDATE etl.etl_log SET (status, error) = ('failed', :error)
        WHERE (topic, workflow, data_date, hour) IN (TABLE killed) AND status = 'running'
        """,
        topic=topic,
        error=KILLED,
    )


def read_retry_states(session: Session, graphs: Iterable[Graph]) -> dict[Step, RetryState]:
    known = {(w.topic.name, w.name): w for graph in graphs for w in graph.values()}
    rows = session.rows(
        "SELECT topic, workflow, data_date, hour, inputs, tries, may_pass, error, at FROM etl.setbacks"
    )
    return {
        (workflow, workflow.topic.calendar.period(day, hour)): RetryState(*rest)
        for topic, name, day, hour, *rest in rows
        if (workflow := known.get((topic, name)))
    }


def has_succeeded(session: Session, attempt: int) -> bool:
    """Waits for a commit that is still under way."""
    return bool(
        session.value("SELECT success FROM etl.run_log WHERE id = :attempt FOR SHARE", attempt=attempt)
    )


def last_attempt_at(session: Session, workflow: Workflow, day: date) -> datetime | None:
    at: datetime | None = session.value(
        f"SELECT max(coalesce(finished_at, started_at)) FROM etl.run_log WHERE {THIS_STEP}",
        **step_values(workflow, day),
    )
    return at


def drop_earlier_retry_states(session: Session, workflow: Workflow, first: date) -> None:
    query = f"DELETE FROM etl.setbacks WHERE {THIS_WORKFLOW} AND {period_is('<', first)}"
    session.run(query, **step_values(workflow, first))
