"""What is needed from the logs to keep Dagster in line with them."""

from collections.abc import Mapping
from datetime import date

from kms_pipeline.spec.calendar import hour_of
from kms_pipeline.spec.workflows import Graph
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import NEWEST, Entry, Step, period_is

_FRESH = "status IN ('success', 'skipped')"


def unshown_steps(session: Session, graph: Graph) -> set[Step]:
    """The loaded steps that Dagster has not recorded since they last ran."""
    rows = session.rows(
        "SELECT workflow, data_date, hour FROM etl.etl_log WHERE topic = :topic AND NOT shown AND success",
        topic=graph.topic.name,
    )
    return {(graph[name], graph.topic.calendar.period(*period)) for name, *period in rows if name in graph}


def mark_shown(session: Session, entries: Mapping[Step, Entry]) -> None:
    """Notes that Dagster has recorded these entries. It passes over a step that has run again meanwhile.

    It does not wait for the disk: a note that a crash loses only has the step recorded once more.
    """
    if entries:
        session.run(
            """
            SET LOCAL synchronous_commit = off;
            UPDATE etl.etl_log SET shown = true
            FROM unnest(:topics::text[], :names::text[], :days::date[], :hours::int[], :updates::timestamptz[])
                 AS step (its_topic, name, day, its_hour, updated)
            WHERE (topic, workflow, data_date, hour, update_date) = (its_topic, name, day, its_hour, updated)
              AND NOT shown
            """,
            topics=[workflow.topic.name for workflow, _ in entries],
            names=[workflow.name for workflow, _ in entries],
            days=[day for _, day in entries],
            hours=[hour_of(day) for _, day in entries],
            updates=[entry.updated for entry in entries.values()],
        )


def fresh_workflows(session: Session, graph: Graph) -> dict[date, list[str]]:
    """For each period, the workflows that are loaded and not stale."""
    rows = session.rows(
        f"SELECT data_date, hour, array_agg(workflow) FROM etl.etl_log WHERE topic = :topic AND {_FRESH} GROUP BY 1, 2",
        topic=graph.topic.name,
    )
    return {graph.topic.calendar.period(day, hour): names for day, hour, names in rows}


def newest_logged(session: Session, graph: Graph) -> date | None:
    rows = session.rows(
        f"SELECT data_date, hour FROM etl.etl_log WHERE topic = :topic {NEWEST}", topic=graph.topic.name
    )
    return graph.topic.calendar.period(*rows[0]) if rows else None


def log_summary(session: Session, graph: Graph, first: date) -> object:
    """Changes when a step from this period on changes its state, here or in a topic that this one runs after."""
    return session.rows(
        f"""
        SELECT count(*) FILTER (WHERE {_FRESH}), extract(epoch FROM max(update_date))
        FROM etl.etl_log WHERE topic = ANY(:topics) AND data_date >= :first
        """,
        topics=[graph.topic.name, *graph.topic.after],
        first=first,
    )


def last_attempt(session: Session, graph: Graph, day: date) -> int | None:
    """The id of the newest attempt at any step of this period."""
    attempt: int | None = session.value(
        f"SELECT max(id) FROM etl.run_log WHERE topic = :topic AND {period_is('=', day)} AND status <> 'withdrawn'",
        topic=graph.topic.name,
    )
    return attempt
