"""`etl.erasures`: who erased which keys when. A key is stored only as keyed hashes."""

from collections.abc import Iterable, Mapping
from datetime import date

from kms_pipeline.spec.workflows import Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import THIS_WORKFLOW, period_is, step_values
from kms_pipeline.state.versions import Part

TableName = tuple[str, str]
"""A topic's name and a table's."""

_THIS_TABLE = "topic = :topic AND table_name = :table"


def name_of(workflow: Workflow) -> TableName:
    return workflow.topic.name, workflow.subtopic


def _table(name: TableName) -> dict[str, str]:
    return {"topic": name[0], "table": name[1]}


def read_secret(session: Session) -> bytes:
    return bytes(session.value("SELECT secret FROM etl.erasure_secret"))


def read_erased(session: Session, table: TableName, *, only_unfinished: bool = False) -> dict[str, int]:
    """The hashes of a table's erased keys, each with its quick hash."""
    query = f"SELECT key_hash, quick_hash FROM etl.erasures WHERE {_THIS_TABLE}"
    return dict(session.rows(query + " AND finished_at IS NULL" * only_unfinished, **_table(table)))


def tables_with_erasures(session: Session) -> dict[TableName, bool]:
    """For each, whether all its erasures have finished."""
    query = "SELECT topic, table_name, every(finished_at IS NOT NULL) FROM etl.erasures GROUP BY 1, 2"
    return {(topic, table): finished for topic, table, finished in session.rows(query)}


def record_erasures(session: Session, table: TableName, hashes: Mapping[str, int], user: str) -> list[str]:
    """Returns the hashes that are new. A key that is erased again keeps its first record."""
    new = session.rows(
        """
        INSERT INTO etl.erasures (topic, table_name, erased_by, key_hash, quick_hash)
        SELECT :topic, :table, :user || ' as ' || session_user, * FROM unnest(:hashes::text[], :quick::bigint[])
        ON CONFLICT DO NOTHING RETURNING key_hash
        """,
        **_table(table),
        user=user,
        hashes=list(hashes),
        quick=list(hashes.values()),
    )
    return [one for (one,) in new]


def set_finished(session: Session, table: TableName, hashes: Iterable[str], *, finished: bool) -> None:
    session.run(
        f"""
        UPDATE etl.erasures SET finished_at = CASE WHEN :finished THEN coalesce(finished_at, clock_timestamp()) END
        WHERE {_THIS_TABLE} AND key_hash = ANY(:hashes::text[])
        """,
        **_table(table),
        hashes=list(hashes),
        finished=finished,
    )


def checked_files(session: Session, table: TableName, paths: Iterable[str]) -> set[tuple[str, int]]:
    """Paths with their sizes, so that a file that was restored from a backup is checked again."""
    query = f"SELECT path, size FROM etl.checked_files WHERE {_THIS_TABLE} AND path = ANY(:paths::text[])"
    return set(session.rows(query, **_table(table), paths=list(paths)))


def mark_checked(session: Session, table: TableName, part: Part) -> None:
    session.run(
        """
        INSERT INTO etl.checked_files VALUES (:topic, :table, :path, :size)
        ON CONFLICT (topic, table_name, path) DO UPDATE SET size = excluded.size
        """,
        **_table(table),
        path=part.path,
        size=part.size,
    )


def count_as_deleted(session: Session, workflow: Workflow, since: date, rows: int) -> None:
    """Books rows as deleted in the first counted period from this one on, and carries that through the later ones."""
    session.run(
        f"""
        UPDATE etl.monitoring_log SET value = value + CASE key WHEN :delete THEN :rows ELSE -(:rows) END
        FROM (SELECT data_date AS first_date, hour AS first_hour FROM etl.monitoring_log
              WHERE {THIS_WORKFLOW} AND {period_is(">=", since)} AND key = :after
              ORDER BY data_date, hour LIMIT 1) AS first
        WHERE {THIS_WORKFLOW} AND {period_is(">=", since)} AND CASE key
            WHEN :delete THEN (data_date, hour) = (first_date, first_hour)
            WHEN :after THEN (data_date, hour) >= (first_date, first_hour)
            WHEN :before THEN (data_date, hour) > (first_date, first_hour) END
        """,
        **step_values(workflow, since),
        **{name: f"{workflow.kind}_{name}_count" for name in ("before", "delete", "after")},
        rows=rows,
    )
