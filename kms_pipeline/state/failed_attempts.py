"""The failed attempts in `etl.run_log`, and whether `on_failure` has run for them."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date

from kms_pipeline.spec.topic import Topic
from kms_pipeline.sql.locks import topic_is_busy
from kms_pipeline.sql.session import Session
from kms_pipeline.state.attempts import KILLED, STOPPED


@dataclass(frozen=True)
class FailedAttempt:
    id: int
    run_id: str
    workflow: str
    day: date
    error: str
    is_repeat: bool
    """The attempt before it failed with the same error, and `on_failure` has heard of that."""


def unhandled_failures(session: Session, topic: Topic) -> list[FailedAttempt]:
    """Returns nothing while the topic loads. Otherwise an attempt that still counts as running was killed."""
    unhandled = "topic = :topic AND hook_ran IS NULL AND status IN ('failed', 'killed', 'running')"
    newest = session.value(f"SELECT max(id) FROM etl.run_log WHERE {unhandled}", topic=topic.name)
    if newest is None or topic_is_busy(session, topic.name):
        return []
    rows = session.rows(
        f"""
        SELECT id, run_id, workflow, data_date, hour, coalesce(error, :killed), (
            SELECT NOT success AND hook_ran IS NOT FALSE AND coalesce(error, :killed) = coalesce(bad.error, :killed)
            FROM etl.run_log
            WHERE (topic, workflow, data_date, hour) = (bad.topic, bad.workflow, bad.data_date, bad.hour)
              AND id < bad.id AND status <> 'withdrawn' AND error IS DISTINCT FROM :stopped
            ORDER BY id DESC LIMIT 1
        ) IS TRUE
        FROM etl.run_log AS bad WHERE {unhandled} AND id <= :newest ORDER BY id
        """,
        topic=topic.name,
        newest=newest,
        killed=KILLED,
        stopped=STOPPED,
    )
    return [
        FailedAttempt(number, run_id, workflow, topic.calendar.period(day, hour), *rest)
        for number, run_id, workflow, day, hour, *rest in rows
    ]


def mark_handled(session: Session, attempts: Collection[int], *, hook_ran: bool) -> None:
    session.run(
        "UPDATE etl.run_log SET hook_ran = :ran WHERE id = ANY(:ids::bigint[])",
        ids=set(attempts),
        ran=hook_ran,
    )
