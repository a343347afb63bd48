"""`etl.monitoring_log`: each step's numbers."""

from datetime import date
from decimal import Decimal

from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import (
    NEWEST,
    STEP_COLUMNS,
    STEP_VALUES,
    THIS_STEP,
    THIS_WORKFLOW,
    period_is,
    step_values,
)

Metrics = dict[str, float | None]
"""Whole numbers are ints. None is an aggregate over no rows."""


def plain_number(value: Decimal | float | None) -> float | None:
    if value is None or not Decimal(value).is_finite():
        return None
    return int(value) if value == int(value) else float(value)


def write_metrics(session: Session, workflow: Workflow, day: date, metrics: Metrics) -> None:
    session.run(
        f"""
        INSERT INTO etl.monitoring_log ({STEP_COLUMNS}, subtopic, execution_date, key, value)
        SELECT {STEP_VALUES}, :subtopic, :due, * FROM unnest(:keys::text[], :values::numeric[])
        """,
        **step_values(workflow, day),
        subtopic=workflow.subtopic,
        due=workflow.topic.due_on(day),
        keys=list(metrics),
        values=list(metrics.values()),
    )


def read_metrics(session: Session, workflow: Workflow, day: date) -> Metrics:
    rows = session.rows(
        f"SELECT key, value FROM etl.monitoring_log WHERE {THIS_STEP} ORDER BY key",
        **step_values(workflow, day),
    )
    return {key: plain_number(value) for key, value in rows}


def logged_rows(session: Session, workflow: Workflow, before: date = date.max) -> int:
    """The table's number of rows, as counted on the last day before this one."""
    count = session.value(
        f"SELECT value FROM etl.monitoring_log "
        f"WHERE {THIS_WORKFLOW} AND {period_is('<', before)} AND key = :key {NEWEST}",
        **step_values(workflow, before),
        key=f"{workflow.kind}_after_count",
    )
    return int(count or 0)
