"""Reads the logs over many periods, for the dashboard's pages and its metrics."""

from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any

from kms_pipeline.spec.workflows import Graph, Workflow
from kms_pipeline.sql.session import Session
from kms_pipeline.state.log import NEWEST, THIS_WORKFLOW, Step, period_between, period_is

# A skipped period's zeros are no measurements.
_MEASURED = "success AND pin ->> 'skip' IS NULL"
_OF_TOPIC = "topic = :topic AND workflow = ANY(:names)"
_OF_STEP = "(topic, workflow, data_date, hour) = (steps.topic, steps.workflow, steps.data_date, steps.hour)"


def _by_step(
    session: Session, graph: Graph, query: str, **values: object
) -> list[tuple[Step, dict[str, Any]]]:
    period = graph.topic.calendar.period
    return [
        ((graph[row.pop("workflow")], period(row.pop("data_date"), row.pop("hour"))), row)
        for row in session.records(query, topic=graph.topic.name, names=list(graph), **values)
    ]


def has_any_entry(session: Session) -> bool:
    return bool(session.value("SELECT true FROM etl.etl_log LIMIT 1"))


def read_runs(session: Session, graph: Graph, first: date, last: date) -> dict[Step, dict[str, Any]]:
    """Each step's `seconds`, `attempts` and `run`. If it has failed, the run and the `details` of that attempt."""
    periods = f"{_OF_TOPIC} AND {period_between(first, last)}"
    query = f"""
        SELECT workflow, data_date, hour, seconds, attempts, coalesce(failed.run_id, log.run_id) AS run, details
        FROM (SELECT * FROM etl.etl_log WHERE {periods} AND status <> 'rewound') AS log
        LEFT JOIN (
            SELECT workflow, data_date, hour, attempt.* FROM etl.setbacks AS steps,
            LATERAL (SELECT run_id, details FROM etl.run_log WHERE {_OF_STEP} ORDER BY id DESC LIMIT 1) AS attempt
            WHERE {periods}
        ) AS failed USING (workflow, data_date, hour)
    """
    return dict(_by_step(session, graph, query))


def read_reject_samples(
    session: Session, graph: Graph, first: date, last: date, *, rows: int, characters: int
) -> list[tuple[Step, dict[str, Any]]]:
    """Each step's `total` and first `rows`. Those of a failed attempt come apart, with `loaded` false."""
    query = f"""
        SELECT workflow, data_date, hour, loaded, total, (
            SELECT json_agg(json_build_array(file, line, column_name, reason, record) ORDER BY file, line)
            FROM (SELECT file, line, column_name, left(reason, :longest) AS reason, left(record, :longest) AS record
                  FROM etl.rejects WHERE {_OF_STEP} AND loaded = steps.loaded
                  ORDER BY file, line LIMIT :shown) AS sample
        ) AS rows
        FROM (SELECT topic, workflow, data_date, hour, loaded, count(*) AS total FROM etl.rejects
              WHERE {_OF_TOPIC} AND {period_between(first, last)} GROUP BY 1, 2, 3, 4, 5) AS steps
        ORDER BY data_date, hour, workflow DESC, loaded
    """
    return _by_step(session, graph, query, shown=rows, longest=characters)


def _by_period(session: Session, workflow: Workflow, query: str, **values: object) -> list[tuple[Any, ...]]:
    period = workflow.topic.calendar.period
    rows = session.rows(query, topic=workflow.topic.name, workflow=workflow.name, **values)
    return [(period(day, hour), *rest) for day, hour, *rest in rows]


def read_runtimes(session: Session, workflow: Workflow, first: date) -> dict[date, float | None]:
    """The seconds of each measured period from `first` on, in order."""
    query = f"""
        SELECT data_date, hour, seconds FROM etl.etl_log
        WHERE {THIS_WORKFLOW} AND {period_is(">=", first)} AND {_MEASURED} ORDER BY data_date, hour
    """
    return dict(_by_period(session, workflow, query))


def last_measured_before(session: Session, workflow: Workflow, first: date) -> date | None:
    query = f"""
        SELECT data_date, hour FROM etl.etl_log
        WHERE {THIS_WORKFLOW} AND {period_is("<", first)} AND {_MEASURED} {NEWEST}
    """
    return next((period for (period,) in _by_period(session, workflow, query)), None)


def read_values(
    session: Session, workflow: Workflow, first: date, prefixes: Sequence[str] = ()
) -> list[tuple[Any, ...]]:
    """Rows of period, key, value, expected, low, high and flagged. By default, all but those of contents."""
    wanted = "key ^@ ANY(:prefixes)" if prefixes else "NOT key ^@ 'content_'"
    own = f"WHERE {THIS_WORKFLOW} AND {period_is('>=', first)} AND {wanted}"
    query = f"""
        SELECT data_date, hour, key, coalesce(logged.value::float8, band.value), expected, low, high, flagged::int
        FROM (SELECT * FROM etl.monitoring_log {own}) AS logged
        FULL JOIN (SELECT * FROM etl.forecasts {own}) AS band USING (data_date, hour, key)
    """
    return _by_period(session, workflow, query, prefixes=prefixes)


def read_sizes(session: Session, graph: Graph, first: date) -> list[tuple[Step, dict[str, Any]]]:
    """The `seconds`, `bytes` and `rows` of each measured step from `first` on, and of each table's last before."""
    query = f"""
        WITH steps AS (
            SELECT topic, workflow, data_date, hour, seconds FROM etl.etl_log
            WHERE {_OF_TOPIC} AND {period_is(">=", first)} AND {_MEASURED}
            UNION ALL
            SELECT earlier.* FROM unnest(:tables::text[]) AS name, LATERAL (
                SELECT topic, workflow, data_date, hour, seconds FROM etl.etl_log
                WHERE topic = :topic AND workflow = name AND {period_is("<", first)} AND {_MEASURED} {NEWEST}
            ) AS earlier
        )
        SELECT workflow, data_date, hour, seconds, sizes.* FROM steps, LATERAL (
            SELECT max(value::float8) FILTER (WHERE key = ANY(:sizes)) AS bytes,
                   max(value::float8) FILTER (WHERE key = ANY(:counts)) AS rows
            FROM etl.monitoring_log
            WHERE {_OF_STEP} AND key = ANY(:sizes::text[] || :counts::text[]) AND steps.workflow = ANY(:tables)
        ) AS sizes
        ORDER BY data_date, hour
    """
    tables = [workflow for workflow in graph.values() if workflow.is_undoable]
    return _by_step(
        session,
        graph,
        query,
        tables=[workflow.name for workflow in tables],
        sizes={f"{workflow.kind}_size_bytes" for workflow in tables},
        counts={f"{workflow.kind}_after_count" for workflow in tables},
    )


def read_newest(session: Session, graphs: Iterable[Graph]) -> list[tuple[Step, dict[str, Any]]]:
    """For each workflow, the newest period that counts as loaded, and its last measured `seconds` and `metrics`."""
    own = "FROM etl.etl_log WHERE topic = :topic AND workflow = name"
    query = f"""
        SELECT name AS workflow, newest.*, seconds, (
            SELECT json_object_agg(key, value) FROM etl.monitoring_log WHERE {_OF_STEP} AND NOT key ^@ 'content_'
        ) AS metrics
        FROM unnest(:names::text[]) AS name
        CROSS JOIN LATERAL (SELECT data_date, hour {own} AND success {NEWEST}) AS newest
        LEFT JOIN LATERAL (SELECT * {own} AND {_MEASURED} {NEWEST}) AS steps ON true
    """
    return [row for graph in graphs for row in _by_step(session, graph, query)]
