"""What the digest has told, and the messages that have yet to reach a channel."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from kms_pipeline.alerts.digest_text import Digest
from kms_pipeline.alerts.warnings import Alert, warnings
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.workflows import Graph, digest
from kms_pipeline.sql.session import Session


@dataclass(frozen=True)
class Bookmark:
    read_until: datetime
    settled: str | None
    """Names the spec and the last due day, if nothing at all was left to do for them."""


@dataclass(frozen=True)
class Unsent:
    id: int
    digest: Digest
    reached: frozenset[str]
    tried_at: datetime | None


def notify_urls(project: Project, graph: Graph) -> list[str]:
    own = graph.topic.notify
    return list(dict.fromkeys(project.settings.notify if own is None else own))


def follow_notify(session: Session, project: Project, graph: Graph) -> None:
    """Before a run. What had loaded when `notify` was set counts as told, so no replay brings it up."""
    topic = graph.topic.name
    if not notify_urls(project, graph):
        session.run("DELETE FROM etl.digest_topics WHERE topic = :topic", topic=topic)
        return
    with session.transaction():
        if session.run(
            "INSERT INTO etl.digest_topics VALUES (:topic, clock_timestamp()) ON CONFLICT DO NOTHING",
            topic=topic,
        ):
            remember(session, topic, warnings(session, graph))


def read_bookmark(session: Session, topic: str) -> Bookmark:
    [row] = session.rows(
        "SELECT read_until, settled FROM etl.digest_topics WHERE topic = :topic", topic=topic
    )
    return Bookmark(*row)


def move_bookmark(session: Session, topic: str, bookmark: Bookmark) -> None:
    session.run(
        "UPDATE etl.digest_topics SET (read_until, settled) = (:read_until, :settled) WHERE topic = :topic",
        topic=topic,
        **vars(bookmark),
    )


def untold(session: Session, topic: str, news: Sequence[Alert]) -> list[Alert]:
    rows = session.rows(
        "SELECT mark FROM etl.digest_marks WHERE topic = :topic AND mark = ANY(:marks)",
        topic=topic,
        marks={digest(mark) for item in news for mark in item.marks},
    )
    told, fresh = {mark for (mark,) in rows}, []
    for item in news:
        marks = set(map(digest, item.marks))
        if marks and not marks & told:
            fresh.append(item)
            told |= marks
    return fresh


def remember(session: Session, topic: str, news: Sequence[Alert]) -> None:
    marked = [(digest(mark), item) for item in news for mark in item.marks]
    session.run(
        """
        INSERT INTO etl.digest_marks (topic, mark, workflow, data_date, is_fault)
        SELECT :topic, * FROM unnest(:marks::text[], :names::text[], :days::date[], :faults::boolean[])
        ON CONFLICT DO NOTHING
        """,
        topic=topic,
        marks=[mark for mark, _ in marked],
        names=[item.workflow.name for _, item in marked],
        days=[item.day for _, item in marked],
        faults=[item.is_fault for _, item in marked],
    )


def forget_fixed(session: Session, topic: str, standing: Sequence[Alert]) -> None:
    """If such a step fails once more, in a correction say, that is news."""
    step = "(topic, workflow, data_date) = (told.topic, told.workflow, told.data_date)"
    session.run(
        f"""
        DELETE FROM etl.digest_marks AS told
        WHERE topic = :topic AND is_fault
          AND EXISTS (
              SELECT FROM etl.etl_log WHERE {step} AND success AND (
                  update_date > told_at
                  OR mark <> ALL(:standing) AND NOT EXISTS (SELECT FROM etl.setbacks WHERE {step})))
        """,
        topic=topic,
        standing={digest(mark) for item in standing if item.is_fault for mark in item.marks},
    )


def post(session: Session, topic: str, message: Digest) -> None:
    session.run(
        """
        INSERT INTO etl.digests (topic, subject, body, is_fault)
        VALUES (:topic, :subject, :body, :is_fault)
        """,
        topic=topic,
        **vars(message),
    )


def read_unsent(session: Session, topic: str) -> list[Unsent]:
    rows = session.rows(
        """
        SELECT id, subject, body, is_fault, reached, tried_at FROM etl.digests
        WHERE topic = :topic AND sent_at IS NULL ORDER BY id
        """,
        topic=topic,
    )
    return [
        Unsent(number, Digest(subject, body, is_fault), frozenset(reached), tried_at)
        for number, subject, body, is_fault, reached, tried_at in rows
    ]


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
