"""Takes a table back to the start of a day, in one pass, without locking its readers out."""

from collections.abc import Mapping
from datetime import date

from kms_pipeline.spec.relations import Relations, listed
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.session import Session
from kms_pipeline.tables.history import undo_history
from kms_pipeline.tables.target import Target


def undo(session: Session, first_days: Mapping[Workflow, date]) -> None:
    """Undoes each of a group's workflows from its day on."""
    for workflow, first in first_days.items():
        table = Target(session, workflow, first, "")
        if not table.columns:
            continue
        undone = "_data_date >= :day"
        makers = workflow.topic.embryo_makers(workflow.subtopic) if workflow.traits.loads_delivery else []
        if makers:
            # An embryo is the work of the tables that refer to it, which come later in the day.
            made = min(
                day
                for other, day in first_days.items()
                if other.traits.loads_delivery and other.subtopic in makers
            )
            undone = f"_data_date >= '{made}' AND (_data_date >= :day OR _embryo IS TRUE)"
        session.run(f"DELETE FROM {table.relation} WHERE {undone}", day=first)
        if table.key:
            # Of a key's undone images, only the earliest shows a row that an undone day has not written.
            session.run(
                f"""
                WITH _images AS (DELETE FROM {table.images} WHERE _changed_on >= :day RETURNING *)
                INSERT INTO {table.relation} ({listed(table.columns)})
                SELECT {listed(table.columns)} FROM _images WHERE NOT ({undone})
                """,
                day=first,
            )
        if workflow.traits.loads_delivery and workflow.table.history:
            undo_history(session, workflow, first)


def prune_images(session: Session, workflow: Workflow, before: date) -> None:
    images = Relations.of(workflow).images(workflow.kind)
    if stored_columns(session, images):
        session.run(f"DELETE FROM {images} WHERE _changed_on < :before", before=before)
