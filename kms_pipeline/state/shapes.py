"""Under which spec each table was loaded, and which delivery its stage table holds."""

from datetime import date
from typing import Any

from kms_pipeline.spec.topic import Topic
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import literal
from kms_pipeline.state.log import HAS_WORKED, NEWEST, THIS_WORKFLOW, period_is


def _table(workflow: Workflow) -> str:
    return f"{literal(workflow.topic.name)}, {literal(workflow.subtopic)}"


def is_table(workflow: Workflow) -> str:
    return f"(topic, table_name) = ({_table(workflow)})"


def read_shape(session: Session, workflow: Workflow) -> Any:
    return session.value(f"SELECT shape FROM etl.shapes WHERE {is_table(workflow)}")


def storing_shape(workflow: Workflow, shape: dict[str, Any]) -> str:
    """A statement, to run in one transaction with the DDL that it describes."""
    return (
        f"INSERT INTO etl.shapes VALUES ({_table(workflow)}, {literal(shape)}) "
        "ON CONFLICT (topic, table_name) DO UPDATE SET shape = excluded.shape"
    )


def read_staged(session: Session, stage: Workflow, token: str) -> Any:
    return session.value(
        f"SELECT facts FROM etl.staged WHERE (topic, table_name, token) = ({_table(stage)}, :token)",
        token=token,
    )


def write_staged(session: Session, stage: Workflow, token: str, facts: dict[str, Any]) -> None:
    """The hashes of the snapshot that raw has applied stay only if this delivery can be compared with them."""
    session.run(
        f"""
        DELETE FROM etl.snapshot_hashes WHERE {is_table(stage)} AND snapshot IS DISTINCT FROM
            (SELECT applied ->> 'snapshot' FROM etl.staged WHERE {is_table(stage)} AND :is_hashed);
        INSERT INTO etl.staged VALUES ({_table(stage)}, :token, :facts)
        ON CONFLICT (topic, table_name) DO UPDATE SET (token, facts) = (excluded.token, excluded.facts)
        """,
        token=token,
        facts=facts,
        is_hashed=bool(facts["snapshot"]),
    )


def forgetting_staged(workflow: Workflow) -> str:
    """A statement, to run in one transaction with the DDL that replaces the stage table."""
    return f"DELETE FROM etl.staged WHERE {is_table(workflow)}"


def newest_ever_loaded(session: Session, workflow: Workflow) -> date | None:
    """The newest period that the workflow has loaded, also if it has been rewound since."""
    rows = session.rows(
        f"""
        SELECT data_date, hour FROM (
            SELECT topic, workflow, data_date, hour FROM etl.etl_log WHERE success
            UNION ALL SELECT topic, workflow, data_date, hour FROM etl.run_log WHERE status = 'success'
        ) AS loaded
        WHERE {THIS_WORKFLOW} {NEWEST}
        """,
        topic=workflow.topic.name,
        workflow=workflow.name,
    )
    return workflow.topic.calendar.period(*rows[0]) if rows else None


def newest_of_topic(session: Session, topic: Topic, workflow: str | None = None) -> date | None:
    """The newest period that any workflow of the topic, or this one, has done. Idle periods count."""
    rows = session.rows(
        f"""
        SELECT data_date, hour FROM etl.etl_log
        WHERE topic = :topic AND workflow = coalesce(:workflow, workflow) AND success {NEWEST}
        """,
        topic=topic.name,
        workflow=workflow,
    )
    return topic.calendar.period(*rows[0]) if rows else None


def last_fingerprint(session: Session, workflow: Workflow, before: date) -> tuple[date, str] | None:
    """The last period before this one in which the workflow did work, and the fingerprint that it had then."""
    rows = session.rows(
        f"""
        SELECT data_date, hour, fingerprint FROM etl.etl_log
        WHERE {THIS_WORKFLOW} AND {period_is("<", before)} AND {HAS_WORKED} {NEWEST}
        """,
        topic=workflow.topic.name,
        workflow=workflow.name,
    )
    return next(((workflow.topic.calendar.period(day, hour), found) for day, hour, found in rows), None)
