"""`etl.shapes` and `etl.staged`: how each table was last declared, and which delivery its stage table holds."""

from datetime import date
from typing import Any

from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import literal


def _table(workflow: Workflow) -> str:
    return f"{literal(workflow.topic.name)}, {literal(workflow.subtopic)}"


def read_shape(session: Session, workflow: Workflow) -> Any:
    return session.value(f"SELECT shape FROM etl.shapes WHERE (topic, table_name) = ({_table(workflow)})")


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
    session.run(
        f"""
        INSERT INTO etl.staged VALUES ({_table(stage)}, :token, :facts)
        ON CONFLICT (topic, table_name) DO UPDATE SET (token, facts) = (excluded.token, excluded.facts)
        """,
        token=token,
        facts=facts,
    )


def forgetting_staged(workflow: Workflow) -> str:
    """A statement, to run in one transaction with the DDL that replaces the stage table."""
    return f"DELETE FROM etl.staged WHERE (topic, table_name) = ({_table(workflow)})"


def newest_ever_loaded(session: Session, workflow: Workflow) -> date | None:
    """The newest period that the workflow has loaded, also if it has been rewound since."""
    day: date | None = session.value(
        """
        SELECT max(data_date) FROM (
            SELECT topic, workflow, data_date FROM etl.etl_log WHERE success
            UNION ALL SELECT topic, workflow, data_date FROM etl.run_log WHERE status = 'success'
        ) AS loaded
        WHERE topic = :topic AND workflow = :workflow
        """,
        topic=workflow.topic.name,
        workflow=workflow.name,
    )
    return day


def newest_of_topic(session: Session, workflow: Workflow) -> date | None:
    """The newest period that any workflow of its topic has loaded."""
    day: date | None = session.value(
        "SELECT max(data_date) FROM etl.etl_log WHERE topic = :topic AND success", topic=workflow.topic.name
    )
    return day
