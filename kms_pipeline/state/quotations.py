"""The places where the logs quote delivered values: rejects, findings, error texts and digests."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from typing import Any

from kms_pipeline.spec.relations import Relation
from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import period_between

TEXT_COLUMNS = {
    Relation("etl", "etl_log"): ("error", "notes"),
    Relation("etl", "run_log"): ("error", "details"),
    Relation("etl", "setbacks"): ("error",),
    Relation("etl", "digests"): ("subject", "body"),
}
ROW_COLUMNS = {Relation("etl", "rejects"): ("reason", "record"), Relation("etl", "findings"): ("row_key",)}
KEY_COLUMNS = {
    Relation("etl", "monitoring_log"): "key",
    Relation("etl", "forecasts"): "key",
    Relation("etl", "digest_marks"): "mark",
}
"""These can name a frequent value of a column. They are part of a primary key, so such a row is deleted."""

_OF_TABLE = "topic = :topic AND table_name = :table"


def _table(workflow: Workflow) -> dict[str, str]:
    return {"topic": workflow.topic.name, "table": workflow.subtopic}


def errors_of(session: Session, workflow: Workflow, day: date) -> list[str]:
    """The error texts of all attempts at a table's period."""
    query = (
        "SELECT DISTINCT error FROM etl.run_log WHERE topic = :topic AND subtopic = :table "
        f"AND {period_between(day, day)} AND error IS NOT NULL"
    )
    return [error for (error,) in session.rows(query, **_table(workflow))]


def stored_rejects(session: Session, workflow: Workflow) -> Iterator[dict[str, Any]]:
    """Each has a `place`, by which it can be deleted in the same transaction."""
    days = session.rows(f"SELECT DISTINCT data_date FROM etl.rejects WHERE {_OF_TABLE}", **_table(workflow))
    for (day,) in days:
        for row in session.records(
            "SELECT ctid::text AS place, hour, file, line, reason, record, loaded FROM etl.rejects "
            f"WHERE {_OF_TABLE} AND data_date = :day",
            **_table(workflow),
            day=day,
        ):
            yield row | {"day": workflow.topic.calendar.period(day, row["hour"])}


def delete_rejects(session: Session, places: Iterable[str]) -> int:
    return session.run("DELETE FROM etl.rejects WHERE ctid = ANY(:places::tid[])", places=list(places))


def delete_failed_rejects(session: Session, workflow: Workflow, day: date) -> int:
    """Those of a load that failed."""
    condition = f"{_OF_TABLE} AND {period_between(day, day)} AND NOT loaded"
    return session.run(f"DELETE FROM etl.rejects WHERE {condition}", **_table(workflow))


def delete_findings(session: Session, workflow: Workflow, keys: Sequence[Sequence[str]]) -> int:
    """A key of one column is stored as its text, and one of several as a JSON object."""
    table = workflow.table
    types = [table.columns[name].type.sql for name in table.key]
    values = [f"(_k ->> {index})::{type_}" for index, type_ in enumerate(types)]
    pairs = ", ".join(f'{value} AS "{name}"' for name, value in zip(table.key, values, strict=True))
    text = (
        f"{values[0]}::text"
        if len(values) == 1
        else f"(SELECT row_to_json(_r)::text FROM (SELECT {pairs}) _r)"
    )
    return session.run(
        f"""
        DELETE FROM etl.findings
        WHERE {_OF_TABLE} AND row_key IN (SELECT {text} FROM jsonb_array_elements(:keys::jsonb) AS _k)
        """,
        **_table(workflow),
        keys=json.dumps(keys),
    )


def raw_rejects(session: Session, raw: Workflow, lines: Iterable[int]) -> dict[tuple[date, str, int], str]:
    """Why raw has rejected rows on these lines, by period, file and line."""
    rows = session.rows(
        """
        SELECT data_date, hour, file, line, concat_ws(': ', column_name, reason) FROM etl.rejects
        WHERE topic = :topic AND workflow = :workflow AND loaded AND line = ANY(:lines::bigint[])
        """,
        topic=raw.topic.name,
        workflow=raw.name,
        lines=set(lines),
    )
    return {(raw.topic.calendar.period(day, hour), file, line): why for day, hour, file, line, why in rows}
