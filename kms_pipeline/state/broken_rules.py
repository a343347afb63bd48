"""Reads `etl.findings` for the check of a step's rules."""

from datetime import date

from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import THIS_STEP, step_values


def read_broken_rules(
    session: Session, workflow: Workflow, day: date, *, loaded: bool
) -> list[tuple[str, str, int, list[str | None]]]:
    """For each rule that rows break: its name, its severity, the number of rows and the first three keys."""
    return session.rows(
        f"""
        SELECT rule, severity, count(*), (array_agg(row_key ORDER BY row_key))[:3] FROM etl.findings
        WHERE {THIS_STEP} AND loaded = :loaded GROUP BY rule, severity ORDER BY rule
        """,
        **step_values(workflow, day),
        loaded=loaded,
    )
