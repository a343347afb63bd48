"""What the digest remembers: how far it has read the log, which alerts it has sent, and its unsent messages."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime

from kms_pipeline.spec.calendar import hour_of
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import Step


@dataclass(frozen=True)
class Progress:
    """How far the digest has read a topic's log, and what has happened since."""

    now: datetime
    read_until: datetime
    complete_for: str | None
    """Identifies the spec and the last due period, if nothing was left to do for them."""
    oldest_write: datetime | None
    newest_write: datetime | None
    has_open_matters: bool
    """A step has failed, or a loaded delivery has changed."""


@dataclass(frozen=True)
class Digest:
    subject: str
    body: str
    is_error: bool


@dataclass(frozen=True)
class Unsent:
    id: int
    digest: Digest
    reached: frozenset[str]
    """The ids of the recipients that have it."""
    tried_at: datetime | None


def start_reading(session: Session, topic: str) -> bool:
    """Returns False if the digest follows this topic already."""
    insert = "INSERT INTO etl.digest_topics VALUES (:topic, clock_timestamp()) ON CONFLICT DO NOTHING"
    return bool(session.run(insert, topic=topic))


def stop_reading(session: Session, topic: str) -> None:
    session.run("DELETE FROM etl.digest_topics WHERE topic = :topic", topic=topic)


def read_progress(session: Session, topic: str) -> Progress:
    [row] = session.rows(
        """
        SELECT now(), read_until, settled, writes.*,
               EXISTS (SELECT FROM etl.setbacks WHERE topic = :topic)
               OR EXISTS (SELECT FROM etl.etl_log WHERE topic = :topic AND (look -> 'resent')::boolean)
        FROM etl.digest_topics, LATERAL (
            SELECT min(update_date), max(update_date) FROM etl.etl_log
            WHERE topic = :topic AND update_date > read_until
        ) AS writes
        WHERE topic = :topic
        """,
        topic=topic,
    )
    return Progress(*row)


def write_progress(session: Session, topic: str, read_until: datetime, complete_for: str | None) -> None:
    session.run(
        "UPDATE etl.digest_topics SET (read_until, settled) = (:until, :complete) WHERE topic = :topic",
        topic=topic,
        until=read_until,
        complete=complete_for,
    )


def known_marks(session: Session, topic: str, marks: Collection[str]) -> set[str]:
    query = "SELECT mark FROM etl.digest_marks WHERE topic = :topic AND mark = ANY(:marks)"
    return {mark for (mark,) in session.rows(query, topic=topic, marks=set(marks))}


def write_marks(session: Session, topic: str, marks: Mapping[str, tuple[Step, bool]]) -> None:
    """Each mark comes with its step, and with whether its alert is an error."""
    session.run(
        """
        INSERT INTO etl.digest_marks (topic, mark, workflow, data_date, hour, is_fault)
        SELECT :topic, * FROM unnest(:marks::text[], :names::text[], :days::date[], :hours::int[], :errors::bool[])
        ON CONFLICT DO NOTHING
        """,
        topic=topic,
        marks=list(marks),
        names=[workflow.name for (workflow, _), _ in marks.values()],
        days=[day for (_, day), _ in marks.values()],
        hours=[hour_of(day) for (_, day), _ in marks.values()],
        errors=[is_error for _, is_error in marks.values()],
    )


def forget_fixed_errors(session: Session, topic: str, still_open: Collection[str]) -> None:
    """Deletes the marks of steps that have loaded since, so that their next failure is sent again."""
    step = "(topic, workflow, data_date, hour) = (sent.topic, sent.workflow, sent.data_date, sent.hour)"
    session.run(
        f"""
        DELETE FROM etl.digest_marks AS sent
        WHERE topic = :topic AND is_fault AND EXISTS (
            SELECT FROM etl.etl_log WHERE {step} AND success AND (
                update_date > told_at
                OR mark <> ALL(:open) AND NOT EXISTS (SELECT FROM etl.setbacks WHERE {step})))
        """,
        topic=topic,
        open=set(still_open),
    )


def post(session: Session, topic: str, message: Digest) -> None:
    session.run(
        "INSERT INTO etl.digests (topic, subject, body, is_fault) VALUES (:topic, :subject, :body, :is_error)",
        topic=topic,
        **vars(message),
    )


def read_unsent(session: Session, topic: str) -> list[Unsent]:
    rows = session.rows(
        """
        SELECT id, reached, tried_at, subject, body, is_fault FROM etl.digests
        WHERE topic = :topic AND sent_at IS NULL ORDER BY id
        """,
        topic=topic,
    )
    return [Unsent(number, Digest(*text), frozenset(reached), at) for number, reached, at, *text in rows]


def log_try(session: Session, message: Unsent, reached: Collection[str], *, sent: bool) -> None:
    session.run(
        """
        UPDATE etl.digests
        SET (reached, tried_at, sent_at) = (:reached, now(), CASE WHEN :sent THEN now() END) WHERE id = :id
        """,
        id=message.id,
        reached=sorted(reached),
        sent=sent,
    )
