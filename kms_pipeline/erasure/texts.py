"""Replaces a person's values in the logs, in Dagster's runs and events, and in the files under `.kms`."""

import json
import os
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from kms_pipeline.erasure.values import Values
from kms_pipeline.spec.project import Project
from kms_pipeline.spec.relations import Relation, quote
from kms_pipeline.spec.secrets import conceal_passwords
from kms_pipeline.sql.connection import Warehouse
from kms_pipeline.sql.session import Session
from kms_pipeline.state.quotations import KEY_COLUMNS, ROW_COLUMNS, TEXT_COLUMNS

# The members of Dagster's serialized objects that hold prose or metadata. All others may be names of its own.
_PROSE = {
    "message",
    "user_message",
    "description",
    "text",
    "md_str",
    "data",
    "stack",
    "skip_reason",
    "reason",
}


def clear_logs(session: Session, values: Values, own: Values) -> Counter[str]:
    """Other people's rejects and findings lose only the person's `own` values. Returns the changed rows by table."""
    changed: Counter[str] = Counter()
    for tables, sought in ((TEXT_COLUMNS, values), (ROW_COLUMNS, own)):
        for relation, columns in tables.items():
            # A row that is changed in two columns has a new place after the first, so the larger count is taken.
            changed[relation.label] = max(
                _update(session, relation, column, sought, partial(_replaced, sought)) for column in columns
            )
    for relation, column in KEY_COLUMNS.items():
        for place, text in _candidates(session, relation, column, values).items():
            if values.pattern.search(text.partition("_share:")[2]):
                changed[relation.label] += session.run(
                    f"DELETE FROM {relation} WHERE ctid = :place", place=place
                )
    return +changed


def _replaced(values: Values, stored: Any) -> Any:
    return [values.replaced(one) for one in stored] if isinstance(stored, list) else values.replaced(stored)


def clear_dagster(session: Session, project: Project, values: Values, *, keep: bool = True) -> Counter[str]:
    """In the warehouse it shares the caller's transaction."""
    changed = _clear_events(session, "dagster", values)
    if url := os.environ.get("KMS_DAGSTER_URL"):
        conceal_passwords(url)
        other = replace(project, settings=project.settings.model_copy(update={"warehouse": url}))
        with closing(Warehouse(other)) as server, server.session() as own, own.transaction(keep=keep):
            schema = own.value(
                "SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass('runs')"
            )
            changed += _clear_events(own, schema or "", values)
    return changed


def _clear_events(session: Session, schema: str, values: Values) -> Counter[str]:
    def within(value: Any, *, is_prose: bool) -> Any:
        if isinstance(value, dict):
            return {
                name: inner
                if name.startswith("__") and isinstance(inner, str)
                else within(inner, is_prose=is_prose or name in _PROSE)
                for name, inner in value.items()
            }
        if isinstance(value, list):
            return [within(inner, is_prose=is_prose) for inner in value]
        return values.replaced(value) if is_prose and isinstance(value, str) else value

    def replaced(text: str) -> str:
        with suppress(ValueError):  # A column that holds no JSON holds a name.
            stored = json.loads(text)
            return (
                text if (new := within(stored, is_prose=False)) == stored else json.dumps(new, sort_keys=True)
            )
        return text

    changed: Counter[str] = Counter()
    for table, column in session.rows(
        """
        SELECT table_name, column_name FROM information_schema.columns
        WHERE table_schema = :schema AND data_type = 'text'
          AND table_name IN ('event_logs', 'runs', 'job_ticks', 'asset_keys', 'asset_check_executions', 'bulk_actions')
        """,
        schema=schema,
    ):
        changed[f"{schema}.{table}"] += _update(session, Relation(schema, table), column, values, replaced)
    return +changed


def _candidates(session: Session, relation: Relation, column: str, values: Values) -> dict[str, Any]:
    query = f"SELECT ctid::text, {quote(column)} FROM {relation} WHERE {quote(column)}::text ~ :pattern FOR UPDATE"
    return {
        place: value for pattern in values.in_sql() for place, value in session.rows(query, pattern=pattern)
    }


def _update(
    session: Session, relation: Relation, column: str, values: Values, replaced: Callable[[Any], Any]
) -> int:
    changes = {
        place: new
        for place, old in _candidates(session, relation, column, values).items()
        if (new := replaced(old)) != old
    }
    for place, new in changes.items():
        session.run(f"UPDATE {relation} SET {quote(column)} = :new WHERE ctid = :place", place=place, new=new)
    return len(changes)


def state_files(project: Project, values: Values) -> list[Path]:
    """The files under `.kms` that hold a value, apart from PostgreSQL's own."""
    files = []
    for folder, folders, names in os.walk(project.state_dir):
        if Path(folder) == project.state_dir and "postgres" in folders:
            folders.remove("postgres")
        for path in (Path(folder, name) for name in names if not name.endswith(".yaml")):
            with suppress(FileNotFoundError):  # A sensor removes its old logs.
                if path.is_file() and values.are_in(path):
                    files.append(path)
    return files


def clear_file(path: Path, values: Values) -> None:
    """In place and at the same length, since a running process may be appending to it."""
    with suppress(FileNotFoundError), path.open("r+b") as file:
        text = file.read().decode(errors="surrogateescape")
        file.seek(0)
        cleared = values.pattern.sub(lambda found: "*" * len(found[0].encode(errors="surrogateescape")), text)
        file.write(cleared.encode(errors="surrogateescape"))
