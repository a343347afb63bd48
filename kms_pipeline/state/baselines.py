"""Baselines: the period from which a workflow is loaded again, because what came before is not in the archive.

A baseline needs no copy of the table. It is the rows, and the before-images, that carry an earlier period.
"""

from collections.abc import Iterable, Mapping
from datetime import date

from kms_pipeline.spec.calendar import hour_of
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import THIS_STEP, THIS_WORKFLOW, period_is, step_values
from kms_pipeline.state.metrics import write_metrics
from kms_pipeline.state.topics import marked_periods


def read_baselines(session: Session, workflows: Iterable[Workflow]) -> dict[Workflow, date]:
    return marked_periods(session, workflows, "baseline")[0]


def set_baselines(session: Session, firsts: Mapping[Workflow, date | None]) -> None:
    for workflow, first in firsts.items():
        session.run(
            f"UPDATE etl.workflows SET (baseline, baseline_hour) = (:first, :first_hour) WHERE {THIS_WORKFLOW}",
            topic=workflow.topic.name,
            workflow=workflow.name,
            first=first,
            first_hour=hour_of(first) if first else 0,
        )


def log_baseline(session: Session, workflow: Workflow, first: date, rows: int | None) -> None:
    """Logs the table's size before its first period, and takes all earlier periods to follow today's spec."""
    last, key = workflow.topic.calendar.previous(first), f"{workflow.kind}_after_count"
    session.run(
        f"""
        UPDATE etl.etl_log SET fingerprint = :fingerprint
        WHERE {THIS_WORKFLOW} AND {period_is("<", first)} AND fingerprint <> :fingerprint;
        DELETE FROM etl.monitoring_log WHERE {THIS_STEP} AND key = :key AND :is_counted
        """,
        **step_values(workflow, last),
        fingerprint=workflow.fingerprint,
        key=key,
        is_counted=rows is not None,
    )
    if rows is not None:
        write_metrics(session, workflow, last, {key: rows})
