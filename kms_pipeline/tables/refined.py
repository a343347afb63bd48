"""Refined: columns derived for the rows that a period has changed. Also the rows of a `sql` workflow."""

from datetime import date

from kms_pipeline.spec.errors import KmsError
from kms_pipeline.spec.relations import Relations, joined, listed, quote
from kms_pipeline.spec.table import Refined
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.catalog import Columns, stored_columns
from kms_pipeline.sql.layouts import BOOKKEEPING, period_column
from kms_pipeline.sql.session import Session
from kms_pipeline.sql.values import enclosed
from kms_pipeline.tables.changes import following_rows
from kms_pipeline.tables.form import form_of, is_portable
from kms_pipeline.tables.target import Target, as_delivered


def options(workflow: Workflow) -> Refined:
    assert workflow.table.refined
    return workflow.table.refined


def changed_rows(workflow: Workflow) -> str:
    """The raw rows that are derived in `:period`. Users' SQL knows them as `changed`."""
    if not workflow.watches:
        return f"({_own_rows(workflow)})"
    return f"({_own_rows(workflow)} UNION ALL ({_following(workflow)}))"


def gather_changed(session: Session, workflow: Workflow, day: date) -> str:
    """The same rows. Those that follow another table lie all over raw, so they are fetched only once."""
    if not workflow.watches:
        return changed_rows(workflow)
    form, parameters = form_of(session, workflow), workflow.topic.calendar.parameters(day)
    gathered = form.scratch("changed", stored_columns(session, form.names.raw))
    if not form.is_portable:
        session.run(
            f"INSERT INTO {gathered} {_following(workflow)}; {form.analyzing(gathered)}", **parameters
        )
        return f"({_own_rows(workflow)} UNION ALL (SELECT * FROM {gathered} ORDER BY {listed(workflow.key)}))"
    # Citus would collect a union on the coordinator, so all rows go to the scratch table, one query at a time.
    is_new = f"WHERE NOT EXISTS (SELECT FROM {gathered} AS _k WHERE {joined(workflow.key, '_k', '_f')})"
    for query in (
        _own_rows(workflow),
        *(f"{rows} {is_new}" for rows in following_rows(workflow, form.fence)),
    ):
        session.run(f"INSERT INTO {gathered} {query}", **parameters)
    return f"(SELECT * FROM {gathered})"


def _following(workflow: Workflow) -> str:
    rows = " UNION ALL ".join(following_rows(workflow, "" if is_portable(workflow) else "OFFSET 0"))
    return f"SELECT DISTINCT ON ({listed(workflow.key)}) * FROM ({rows}) AS _f"


def _own_rows(workflow: Workflow) -> str:
    rows = f"SELECT * FROM {Relations.of(workflow).raw}"
    return (
        rows
        if options(workflow).refresh == "all"
        else f"{rows} WHERE {period_column(workflow.topic)} = :period"
    )


def derivation(workflow: Workflow, changed: str) -> str | None:
    """The query behind a refined workflow. A Python function has none."""
    refined = options(workflow)
    if refined.python:
        return None
    if refined.sql:
        return f"(WITH changed AS NOT MATERIALIZED {changed} SELECT * FROM {enclosed(refined.sql)} AS _q)"
    select = ", ".join(f"{value} AS {quote(name)}" for name, value in derived_values(workflow).items())
    return f"(SELECT {select} FROM {changed} AS {quote(workflow.subtopic)})"


def derived_values(workflow: Workflow) -> dict[str, str]:
    """Each column's expression over a raw row, where no query or function derives them."""
    refined = options(workflow)
    values = {name: quote(name) for name in workflow.table.raw_columns if name not in refined.drop}
    values |= {name: enclosed(expression) for name, expression in refined.columns.items()}
    return values | ({"_embryo": "_embryo"} if workflow.topic.is_referenced(workflow.subtopic) else {})


def expression_columns(refined: Target) -> Columns:
    """The columns of `derived_values`, once the table has been given them."""
    return {
        name: refined.columns[name] for name in derived_values(refined.workflow) if name not in BOOKKEEPING
    }


def derived_columns(session: Session, workflow: Workflow, query: str, day: date) -> Columns:
    found = form_of(session, workflow).describe(
        f"SELECT * FROM {query} AS _q", **workflow.topic.calendar.parameters(day)
    )
    # json has no equality, so nothing could tell an update from an unchanged row.
    return check_columns(
        workflow, {name: "jsonb" if type_ == "json" else type_ for name, type_ in found.items()}
    )


def check_columns(workflow: Workflow, found: Columns) -> Columns:
    columns = {name: type_ for name, type_ in found.items() if name not in BOOKKEEPING}
    for name in columns:
        if name.startswith("_") or name == "?column?":
            raise KmsError(f"the result has a column '{name}'. Give it a name that starts with a letter.")
    for name in workflow.key:
        if name not in columns:
            raise KmsError(f"the result lacks the key column '{name}'. Return it too.")
    if shard := workflow.shard_column:
        if shard not in columns:
            raise KmsError(
                f"the result lacks the column '{shard}', by which the table is distributed. Return it too."
            )
        # A value of another type would lie on another shard than its row in raw.
        columns[shard] = workflow.table.columns[shard].type.sql
    return columns


def materialize(target: Target, query: str, columns: Columns) -> str:
    """Runs a user's query once, into a scratch table."""
    derived = target.form.scratch("derived", columns)
    target.run(f"INSERT INTO {derived} SELECT {listed(columns)} FROM {query} AS _q")
    return str(derived)


def one_row_per_key(refined: Target, derived: str, columns: Columns) -> int:
    """Drops identical copies and returns their number. A key with different values is an error in the query."""
    session, key = refined.session, listed(refined.key)
    refined.form.analyze(derived, refined.key)
    unnamed = " OR ".join(f"{quote(name)} IS NULL" for name in refined.key)
    invalid = f"""
        SELECT concat_ws(', ', {key}), {unnamed} FROM {derived}
        GROUP BY {key} HAVING count(*) > 1 OR {unnamed} ORDER BY {key} LIMIT 1
    """
    if not session.rows(invalid):
        return 0
    copies = refined.form.drop_copies(derived, columns)
    for value, is_null in session.rows(invalid):
        found = "a row without a key" if is_null else f"the key {value} twice, with different values"
        raise KmsError(
            f"the result has {found}. Make it return one row per {', '.join(refined.key)}; check its joins."
            + " A key column cannot be null, so give it a value with coalesce()." * is_null
        )
    return copies


def delete_refined(refined: Target, rows: str, changed: str, *, complete: bool) -> None:
    """Deletes the keys that raw has deleted, and the changed ones for which no row was derived."""
    names = Relations.of(refined.workflow)
    deleted = f"(SELECT * FROM {names.images('raw')} WHERE _changed_on = :period AND _deleted)"
    # An embryo may have taken a deleted row's place.
    refined.delete_keys(deleted, f"NOT {refined.among(str(names.raw))}" if refined.has_embryos else "true")
    if not complete:
        refined.delete(refined.among(f"(SELECT * FROM {changed} AS _t WHERE NOT {refined.among(rows)})"))


def write_refined(refined: Target, rows: str, columns: Columns, *, complete: bool, ordered: bool) -> None:
    """`complete` says that the rows are one for each changed raw row, with its `_embryo`."""
    values = _as_stored(refined, columns)
    if not refined.key:
        refined.append(rows, values)
        refined.refresh_statistics()
        return
    names, joins = Relations.of(refined.workflow), ""
    if refined.workflow.topic.is_referenced(names.name):
        values["_embryo"] = (
            "_s._embryo"
            if complete
            else f"CASE WHEN {refined.is_stored('_r')} THEN _r._embryo ELSE false END"
        )
        joins = "" if complete else f"LEFT JOIN {names.raw} AS _r ON {joined(refined.key, '_r', '_s')}"
    refined.upsert(rows, values, joins, ordered=ordered)
    if refined.workflow.is_watched:
        refined.refresh_statistics()


def has_updates_of_its_own(refined: Target) -> bool:
    """Whether the period has updated a row that it has not updated in raw."""
    own, of_raw = (
        f"SELECT {listed(refined.key)} FROM {images} WHERE _changed_on = :period AND NOT _deleted"
        for images in (refined.images, Relations.of(refined.workflow).images("raw"))
    )
    return bool(refined.rows(f"({own}) EXCEPT ({of_raw}) LIMIT 1"))


def write_result(target: Target, query: str, columns: Columns, scope: str) -> tuple[str, int]:
    """Makes the rows `_t` that meet `scope` equal those of a `sql` workflow's query that meet it.

    Returns the rows that were computed, and the number of identical copies that were dropped from them.
    """
    rows = materialize(target, f"(SELECT * FROM {query} AS _t WHERE {scope})", columns)
    copies = one_row_per_key(target, rows, columns)
    target.delete(f"{scope} AND NOT {target.among(rows)}")
    target.upsert(rows, _as_stored(target, columns))
    target.refresh_statistics()
    return rows, copies


def _as_stored(target: Target, columns: Columns) -> dict[str, str]:
    """Casts each value to its stored type, so that it is compared with its like."""
    return {name: f"{value}::{target.columns[name]}" for name, value in as_delivered(columns).items()}


def delivered(refined: Target, rows: str) -> str:
    """The derived rows without those of embryos and the singleton."""
    if not refined.workflow.topic.is_referenced(refined.workflow.subtopic):
        return rows
    placeholders = f"(SELECT * FROM {Relations.of(refined.workflow).raw} WHERE _embryo IS NOT FALSE)"
    return f"(SELECT * FROM {rows} AS _t WHERE NOT {refined.among(placeholders)})"
