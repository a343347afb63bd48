"""Takes a table back to the start of a period, in one pass, without locking its readers out."""

from collections.abc import Container, Mapping
from datetime import date

from kms_pipeline.spec.relations import Relations
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.catalog import stored_columns
from kms_pipeline.sql.layouts import main_table, period_column, tracked_tables
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import literal
from kms_pipeline.tables.history import undo_history
from kms_pipeline.tables.target import Target
from kms_pipeline.tables.user_objects import allow_deletes, take_out


def undo(session: Session, first_days: Mapping[Workflow, date], *, but: Container[Workflow] = ()) -> None:
    """Undoes each of a group's workflows from its period on."""
    for workflow, first in ((w, day) for w, day in first_days.items() if w not in but):
        period, is_raw = period_column(workflow.topic), workflow.traits.loads_delivery
        for tracked in tracked_tables(workflow):
            table = Target(session, workflow, first, "", table=tracked)
            if not table.columns:
                continue
            undone = f"{period} >= :period"
            makers = workflow.topic.embryo_makers(workflow.subtopic) if is_raw else []
            if makers and table.has_embryos:
                # An embryo is the work of the tables that refer to it, which come later in the period.
                made = min(
                    day for w, day in first_days.items() if w.traits.loads_delivery and w.subtopic in makers
                )
                since = literal(workflow.topic.calendar.parameters(made)["period"])
                undone = f"{period} >= {since} AND ({undone} OR _embryo IS TRUE)"
            _restore(table, undone)
            if (
                is_raw
                and tracked == main_table(workflow)
                and workflow.table.history
                and not workflow.table.dated_by
                and stored_columns(session, Relations.of(workflow).history)
            ):
                undo_history(table)


def _restore(table: Target, undone: str) -> None:
    take_out(table.session, table.relation, undone, **table.parameters)
    if not table.key or not stored_columns(table.session, table.images):
        return
    allow_deletes(table.session, table.images)
    # Of a key's undone images, only the earliest shows a row that an undone period has not written.
    table.check(table.form.restore(table, undone), "restored")


def prune_images(session: Session, workflow: Workflow, before: date, baseline: date | None) -> None:
    """The images of a baseline's rows stay, since a rebuild is undone to them."""
    parameters = workflow.topic.calendar.parameters
    limit, spared = parameters(before)["period"], ""
    if baseline and baseline < before:
        spared = f" AND {period_column(workflow.topic)} >= {literal(parameters(baseline)['period'])}"
    for images in (table.images for table in tracked_tables(workflow) if table.key):
        expired = f"FROM {images} WHERE _changed_on < :limit{spared}"
        if stored_columns(session, images) and session.rows(f"SELECT {expired} LIMIT 1", limit=limit):
            allow_deletes(session, images)
            session.run(f"DELETE {expired}", limit=limit)
