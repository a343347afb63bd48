"""Gives the table of a refined or `sql` workflow the columns that its query or function returns."""

from kms_pipeline.spec.relations import quote
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.catalog import (
    Columns,
    Layout,
    extend,
    holds,
    missing_lookups,
    primary_key,
    reshape,
    retyping,
    stored_columns,
)
from kms_pipeline.sql.layouts import derived_layouts, main_table
from kms_pipeline.sql.session import Session
from kms_pipeline.tables.placement import placed
from kms_pipeline.tables.shapes import ShapeError, apply, refuse_foreign


def fit_derived(session: Session, workflow: Workflow, columns: Columns) -> None:
    """An empty table takes any shape. One with rows takes new columns and wider types."""
    layouts = derived_layouts(workflow, columns)
    stored = [stored_columns(session, layout.relation) for layout in layouts]
    refuse_foreign(workflow, stored[0])

    def change(statements: list[str]) -> None:
        apply(
            session, placed(session, workflow, layouts, statements) if workflow.is_distributed else statements
        )

    existing = [layout for layout, found in zip(layouts, stored, strict=True) if found]
    if not _has_rows(session, existing, "true"):
        change([sql for layout in layouts for sql in reshape(session, layout)])
        return
    # A primary key on a table without before-images is the user's own.
    was_keyed = stored_columns(session, main_table(workflow).images)
    key = primary_key(session, layouts[0].relation)[1] if was_keyed else ()
    if set(key) != set(workflow.key):
        raise ShapeError(workflow, [f"the key was [{', '.join(key)}] and is now [{', '.join(workflow.key)}]"])
    shard = workflow.shard_column
    if shard and stored[0].get(shard, type_ := columns[shard]) != type_:
        change([retyping(one.relation, shard, type_, f" USING {quote(shard)}::{type_}") for one in existing])
        stored = [found and found | {shard: type_} for found in stored]
    for name, type_ in columns.items():
        # A function's column that has been null so far had to be given some type.
        if not holds(stored[0].get(name, type_), type_) and not _has_rows(
            session, existing, f"{quote(name)} IS NOT NULL"
        ):
            apply(session, [retyping(one.relation, name, type_, " USING NULL") for one in existing])
            stored = [found and found | {name: type_} for found in stored]
    changes = [extend(new, found, {}, derived=True) for new, found in zip(layouts, stored, strict=True)]
    if changes[0].problems:
        raise ShapeError(workflow, changes[0].problems)
    change([*(sql for one in changes for sql in one.statements), *missing_lookups(session, layouts[0])])


def _has_rows(session: Session, layouts: list[Layout], condition: str) -> bool:
    return any(session.rows(f"SELECT FROM {layout.relation} WHERE {condition} LIMIT 1") for layout in layouts)
